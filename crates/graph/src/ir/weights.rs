//! The weights of layers: their packed forms, and the values that they may take.

use std::sync::Arc;

use bandwise_conv::Filter;
use bandwise_conv::narrow::NarrowFilter;
use bandwise_matmul::Packed;
use bandwise_matmul::raw::narrow::Panels;
use bandwise_tensor::Tensor;
use bandwise_tensor::stages::VolumeFilter;
use bandwise_view::Shape;

use crate::error::Fault;

/// The second input of a node, packed.
#[derive(Clone, Debug)]
pub(crate) enum Weights {
    Matrix(Arc<Packed<f32>>),
    /// With the shape that the weights had.
    Filter(Arc<Filter>, Box<[usize]>),
    Volume(Arc<VolumeFilter>),
    /// For each direction, with the shape that the weights had.
    Recurrent(Arc<[Vec<Packed<f32>>]>, Box<[usize]>),
    /// Of bytes or of `bf16`.
    NarrowMatrix(Arc<Panels>),
    NarrowFilter(Arc<NarrowFilter>, Box<[usize]>),
}

impl Weights {
    /// Tells shared weights from equal ones.
    pub(crate) fn address(&self) -> usize {
        match self {
            Self::Matrix(packed) => Arc::as_ptr(packed).addr(),
            Self::Filter(filter, _) => Arc::as_ptr(filter).addr(),
            Self::Volume(filter) => Arc::as_ptr(filter).addr(),
            Self::Recurrent(packed, _) => Arc::as_ptr(packed).addr(),
            Self::NarrowMatrix(panels) => Arc::as_ptr(panels).addr(),
            Self::NarrowFilter(filter, _) => Arc::as_ptr(filter).addr(),
        }
    }

    /// Without the little that packing adds.
    pub(crate) fn bytes(&self) -> usize {
        let lane = match self {
            Self::NarrowMatrix(panels) => Some(panels.lane()),
            Self::NarrowFilter(filter, _) => Some(filter.lane()),
            _ => None,
        };
        let size =
            lane.map_or(size_of::<f32>(), |lane| if lane.is_float() { lane.size() } else { 1 });
        self.shape().iter().product::<usize>() * size
    }

    /// That before packing.
    pub(crate) fn shape(&self) -> Shape {
        match self {
            Self::Matrix(packed) => packed.shape()[..].into(),
            Self::Volume(filter) => filter.shape()[..].into(),
            Self::NarrowMatrix(panels) => panels.shape()[..].into(),
            Self::Filter(_, shape) | Self::Recurrent(_, shape) | Self::NarrowFilter(_, shape) => {
                shape[..].into()
            }
        }
    }
}

pub(crate) fn weight_count(filter: &Filter) -> usize {
    let [rows, columns] = filter.kernel();
    filter.input_channels() / filter.geometry().groups * filter.output_channels() * rows * columns
}

/// The elements of a tensor, to change in place. It is copied first if it is shared.
pub(crate) fn elements(tensor: &mut Tensor<f32>) -> Result<&mut [f32], Fault> {
    if !tensor.layout().is_row_major() {
        *tensor = tensor.to_row_major()?;
    }
    Ok(tensor.try_view_mut()?.into_slice().unwrap_or_default())
}

/// Whether a parameter can be stored as `new` without overflowing or being flushed to zero.
pub(crate) fn survives(old: f32, new: f64) -> bool {
    match old.is_normal() {
        true => (new as f32).is_normal() || new == 0.0,
        false => (new as f32).is_finite() || !old.is_finite(),
    }
}

/// The tensor with zeros in place of subnormal numbers.
pub(crate) fn flushed(mut tensor: Tensor<f32>) -> Result<Tensor<f32>, Fault> {
    if has_subnormal(&tensor) {
        let subnormals = elements(&mut tensor)?.iter_mut().filter(|value| is_subnormal(**value));
        subnormals.for_each(|value| *value = 0.0);
    }
    Ok(tensor)
}

pub(crate) fn has_subnormal(tensor: &Tensor<f32>) -> bool {
    let in_memory_order = tensor.view().permute(&tensor.layout().memory_order());
    match in_memory_order.ok().and_then(|view| view.as_slice()) {
        // With no early exit, so that it vectorises.
        Some(values) => values.iter().fold(false, |any, &value| any | is_subnormal(value)),
        None => tensor.iter().any(|&value| is_subnormal(value)),
    }
}

/// On the bits, so that it never meets a slow operand.
fn is_subnormal(value: f32) -> bool {
    (value.to_bits() & 0x7fff_ffff).wrapping_sub(1) < 0x007f_ffff
}
