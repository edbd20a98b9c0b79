//! The `--shape` option: shapes for the inputs that no file gives.

use bandwise::graph::{Dim, Port};
use clap::Args;

use crate::Result;
use crate::inputs::Named;

const BATCH_AXIS: usize = 0;
const CHANNEL_AXIS: usize = 1;
const IMAGE_RANK: usize = 4;
const IMAGE_CHANNELS: usize = 3;
const IMAGE_SIDE: usize = 224;
const SEQUENCE_LENGTH: usize = 128;

#[derive(Args)]
pub(crate) struct Shapes {
    /// The shape of an input with dynamic axes, as in image=1,3,1080,1920; may be repeated
    /// [default: a batch of 1, images of 224 by 224, other axes of 128]
    #[arg(long = "shape", value_name = "[NAME=]SIZES", value_parser = parse_shape)]
    shapes: Vec<GivenShape>,
}

/// An argument of the form `SIZES` or `NAME=SIZES`.
#[derive(Clone)]
struct GivenShape {
    /// A shape with no name is for every input that has no shape of its own.
    name: Option<String>,
    sizes: Vec<usize>,
}

fn parse_shape(text: &str) -> Result<GivenShape> {
    let (name, list) = match text.rsplit_once('=') {
        Some((name, list)) => (Some(name.to_owned()), list),
        None => (None, text),
    };
    let mut sizes = Vec::new();
    for size in list.split_terminator([',', 'x']) {
        sizes.push(size.trim().parse().map_err(|_| "expected sizes such as 1,3,224,224")?);
    }
    Ok(GivenShape { name, sizes })
}

impl Shapes {
    pub(crate) fn is_empty(&self) -> bool {
        self.shapes.is_empty()
    }

    /// The ports that have no value in `given`, which holds what the input files provide.
    pub(crate) fn missing_ports<T>(&self, ports: &[Port], given: &Named<T>) -> Result<Vec<Port>> {
        let mut missing = ports.to_vec();
        missing.retain(|port| given.iter().all(|(name, _)| name != port.name()));
        if missing.is_empty() && !self.is_empty() {
            return Err("--shape is for inputs that no file gives, but files give them all".into());
        }
        Ok(missing)
    }

    /// A shape for each port, in order.
    pub(crate) fn resolve(&self, ports: &[Port]) -> Result<Named<Vec<usize>>> {
        let names: Vec<&str> = ports.iter().map(Port::name).collect();
        for shape in &self.shapes {
            if let Some(name) = shape.name.as_deref()
                && !names.contains(&name)
            {
                return Err(format!("--shape: {name:?} is none of the inputs {names:?}").into());
            }
        }

        let mut shapes = Vec::new();
        for port in ports {
            let sizes = match self.last_named(Some(port.name())).or(self.last_named(None)) {
                Some(given) => given.sizes.clone(),
                None => default_shape(port)?,
            };
            shapes.push((port.name().to_owned(), sizes));
        }
        Ok(shapes)
    }

    /// The last shape that was given with this name or, for `None`, without a name.
    fn last_named(&self, name: Option<&str>) -> Option<&GivenShape> {
        self.shapes.iter().rfind(|shape| shape.name.as_deref() == name)
    }
}

/// The declared shape of a port, with a usual size for each of its dynamic axes.
fn default_shape(port: &Port) -> Result<Vec<usize>> {
    let Some(dims) = port.shape() else {
        return Err(format!("the model declares no shape for {port}; give one with --shape").into());
    };
    let is_image = dims.len() == IMAGE_RANK;
    let mut sizes = Vec::new();
    for (axis, dim) in dims.iter().enumerate() {
        sizes.push(match dim {
            Dim::Fixed(size) => *size,
            _ if axis == BATCH_AXIS => 1,
            _ if is_image && axis == CHANNEL_AXIS => IMAGE_CHANNELS,
            _ if is_image => IMAGE_SIDE,
            _ => SEQUENCE_LENGTH,
        });
    }
    Ok(sizes)
}
