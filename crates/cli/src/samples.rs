//! Shapes and values for the inputs that no file gives.

use bandwise::graph::{Dim, Port};
use bandwise::{AnyTensor, Element, ElementType, Tensor, bf16, f16};
use clap::Args;

use crate::Result;
use crate::inputs::Named;

const IMAGE_SIDE: usize = 224;
const SEQUENCE_LENGTH: usize = 128;

#[derive(Args)]
pub(crate) struct Shapes {
    /// The shape of an input with dynamic axes, as in image=1,3,1080,1920; may be repeated
    /// [default: a batch of 1, images of 224 by 224, other axes of 128]
    #[arg(long = "shape", value_name = "[NAME=]SIZES", value_parser = parse_shape)]
    shapes: Vec<(Option<String>, Vec<usize>)>,
}

fn parse_shape(text: &str) -> Result<(Option<String>, Vec<usize>)> {
    let (name, sizes) = text.rsplit_once('=').map_or((None, text), |(n, sizes)| (Some(n), sizes));
    let sizes = sizes.split_terminator([',', 'x']).map(|size| size.trim().parse().ok());
    let sizes: Option<_> = sizes.collect();
    Ok((name.map(str::to_owned), sizes.ok_or("expected sizes such as 1,3,224,224")?))
}

impl Shapes {
    pub(crate) fn is_empty(&self) -> bool {
        self.shapes.is_empty()
    }

    /// The ports that files give nothing for.
    pub(crate) fn missing<T>(&self, ports: &[Port], given: &Named<T>) -> Result<Vec<Port>> {
        let mut missing = ports.to_vec();
        missing.retain(|port| given.iter().all(|(name, _)| name != port.name()));
        if missing.is_empty() && !self.is_empty() {
            return Err("--shape is for inputs that no file gives, but files give them all".into());
        }
        Ok(missing)
    }

    /// A shape for each port. One with no name is for every port that has none of its own.
    pub(crate) fn resolve(&self, ports: &[Port]) -> Result<Named<Vec<usize>>> {
        let names: Vec<_> = ports.iter().map(Port::name).collect();
        let mut given = self.shapes.iter().filter_map(|(name, _)| name.as_deref());
        if let Some(name) = given.find(|name| !names.contains(name)) {
            return Err(format!("--shape: {name:?} is none of the inputs {names:?}").into());
        }
        let find = |name| self.shapes.iter().rfind(|shape| shape.0.as_deref() == name);
        let resolve = |port: &Port, name| match find(Some(name)).or(find(None)) {
            Some((_, shape)) => Ok((port.name().to_owned(), shape.clone())),
            None => Ok((port.name().to_owned(), usual_shape(port)?)),
        };
        ports.iter().map(|port| resolve(port, port.name())).collect()
    }

    pub(crate) fn invent(&self, ports: &[Port]) -> Result<Named<AnyTensor>> {
        let invent = |((name, shape), port): ((String, Vec<_>), _)| match values(port, &shape) {
            Ok(tensor) => Ok((name, tensor)),
            Err(cause) => Err(format!("input {name:?}: {cause}").into()),
        };
        self.resolve(ports)?.into_iter().zip(ports).map(invent).collect()
    }
}

fn usual_shape(port: &Port) -> Result<Vec<usize>> {
    let Some(dims) = port.shape() else {
        return Err(format!("the model declares no shape for {port}; give one with --shape").into());
    };
    let size = |(axis, dim): (usize, &Dim)| match (dim, axis, dims.len()) {
        (Dim::Fixed(size), ..) => *size,
        (_, 0, _) => 1,
        (_, 1, 4) => 3,
        (_, _, 4) => IMAGE_SIDE,
        _ => SEQUENCE_LENGTH,
    };
    Ok(dims.iter().enumerate().map(size).collect())
}

/// Floats and bytes are noise. Other integers are likely indices, for which only zero is surely
/// valid, or masks, which are all ones.
fn values(port: &Port, shape: &[usize]) -> Result<AnyTensor> {
    let is_mask = port.name().contains("mask");
    match port.element_type() {
        ElementType::F32 => noise(shape, |x| x),
        ElementType::F64 => noise(shape, f64::from),
        ElementType::F16 => noise(shape, f16::from_f32),
        ElementType::BF16 => noise(shape, bf16::from_f32),
        ElementType::U8 => noise(shape, |x| (x * 256.0) as u8),
        ElementType::Bool => Ok(Tensor::full(shape, true)?.into()),
        ElementType::I32 if is_mask => Ok(Tensor::full(shape, 1i32)?.into()),
        ElementType::I64 if is_mask => Ok(Tensor::full(shape, 1i64)?.into()),
        other => Ok(AnyTensor::zeros(other, shape)?),
    }
}

/// The same values from 0 to 1 on every call, from a linear congruential generator.
fn noise<T: Element>(shape: &[usize], convert: fn(f32) -> T) -> Result<AnyTensor> {
    let mut tensor = Tensor::zeros(shape)?;
    let mut state = 1u32;
    for element in tensor.as_mut_slice().unwrap_or_default() {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        *element = convert((state >> 8) as f32 / (1 << 24) as f32);
    }
    Ok(tensor.into())
}
