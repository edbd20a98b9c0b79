//! A model's inputs and outputs, as ONNX Runtime describes them.

use std::collections::HashMap;
use std::ffi::CString;

use bandwise::Model;
use bandwise::graph::{Dim, Port, Summary};

use crate::status::{Error, Result, c_string};
use crate::type_info::{Axis, TensorInfo, TypeInfo};

/// The sizes that are reported for the axes with these names.
type AxisSizes = HashMap<String, usize>;

pub(crate) struct PortInfo {
    pub(crate) port: Port,
    pub(crate) type_info: TypeInfo,
}

/// The inputs or the outputs.
pub(crate) struct Ports {
    /// What errors call one of them.
    noun: &'static str,
    all: Vec<PortInfo>,
    positions: HashMap<String, usize>,
}

impl Ports {
    pub(crate) fn inputs(model: &Model, sizes: &AxisSizes) -> Self {
        Self::new("input", model.inputs(), |port| declared_axes(port, sizes))
    }

    /// Shapes that the file leaves open are inferred, if all the inputs' shapes are fixed.
    pub(crate) fn outputs(model: &Model, sizes: &AxisSizes) -> Self {
        let is_open = model.outputs().iter().any(|port| fixed_shape(port, sizes).is_none());
        let plan = if is_open { plan_for_fixed_inputs(model, sizes) } else { None };
        Self::new("output", model.outputs(), |port| {
            match plan.as_ref().and_then(|plan| plan.output_shape(port.name())) {
                Some(shape) if !port.is_container() => {
                    Some(shape.iter().map(|&size| Axis::fixed(size as i64)).collect())
                }
                _ => declared_axes(port, sizes),
            }
        })
    }

    fn new(noun: &'static str, ports: &[Port], axes: impl Fn(&Port) -> Option<Vec<Axis>>) -> Self {
        let mut all = Vec::new();
        let mut positions = HashMap::new();
        for (position, port) in ports.iter().enumerate() {
            let mut type_info = TypeInfo::Tensor(TensorInfo::new(port.element_type(), axes(port)));
            if port.is_sequence() {
                type_info = TypeInfo::Sequence(Box::new(type_info));
            }
            if port.is_optional() {
                type_info = TypeInfo::Optional(Box::new(type_info));
            }
            all.push(PortInfo { port: port.clone(), type_info });
            positions.insert(port.name().to_owned(), position);
        }
        Self { noun, all, positions }
    }

    pub(crate) fn all(&self) -> &[PortInfo] {
        &self.all
    }

    pub(crate) fn get(&self, position: usize) -> Result<&PortInfo> {
        let Self { noun, all, .. } = self;
        all.get(position).ok_or_else(|| {
            Error::invalid(format!("there is no {noun} {position}; the model has {}", all.len()))
        })
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        self.positions.get(name).copied().ok_or_else(|| {
            let names: Vec<_> = self.all.iter().map(|info| info.port.name()).collect();
            Error::invalid(format!("{} {name:?} is unknown; the model has {names:?}", self.noun))
        })
    }
}

fn fixed_size(dim: &Dim, sizes: &AxisSizes) -> Option<usize> {
    match dim {
        Dim::Fixed(size) => Some(*size),
        Dim::Named(name) => sizes.get(name).copied(),
        _ => None,
    }
}

fn fixed_shape(port: &Port, sizes: &AxisSizes) -> Option<Vec<usize>> {
    port.shape()?.iter().map(|dim| fixed_size(dim, sizes)).collect()
}

fn declared_axes(port: &Port, sizes: &AxisSizes) -> Option<Vec<Axis>> {
    let axis = |dim: &Dim| match (fixed_size(dim, sizes), dim) {
        (Some(size), _) => Axis::fixed(size as i64),
        (None, Dim::Named(name)) => Axis::open(c_string(name)),
        (None, _) => Axis::open(CString::default()),
    };
    Some(port.shape()?.iter().map(axis).collect())
}

fn plan_for_fixed_inputs(model: &Model, sizes: &AxisSizes) -> Option<Summary> {
    let mut shapes = Vec::new();
    for port in model.inputs() {
        shapes.push((port.name(), fixed_shape(port, sizes)?));
    }
    // A model that cannot be planned can still be described. Its runs will say what is wrong.
    model.compile(shapes).ok()
}
