//! The weights of layers: their packed forms, and helpers that keep subnormal numbers out of them.

use std::sync::Arc;

use bandwise_conv::Filter;
use bandwise_conv::low_precision::LowPrecisionFilter;
use bandwise_matmul::Packed;
use bandwise_matmul::low_precision::Panels;
use bandwise_simd::dot::Lane;
use bandwise_tensor::Tensor;
use bandwise_tensor::stages::VolumeFilter;
use bandwise_view::Shape;

use crate::error::Fault;

/// The second input of a node, packed for its kernel. Where a variant has a `shape`, that is
/// the shape before packing.
#[derive(Clone, Debug)]
pub(crate) enum Weights {
    /// The right operand of a matrix product, or a table whose rows are its columns.
    Matrix(Arc<Packed<f32>>),
    /// The weights of a convolution over one or two spatial axes.
    Filter { filter: Arc<Filter>, shape: Box<[usize]> },
    /// The weights of a convolution over three spatial axes.
    Volume(Arc<VolumeFilter>),
    /// The matrices that multiply a recurrent layer's state, for each of its directions.
    Recurrent { directions: Arc<[Vec<Packed<f32>>]>, shape: Box<[usize]> },
    /// The right operand of a matrix product, in int8 or `bf16`.
    LowPrecisionMatrix(Arc<Panels>),
    /// The weights of a convolution, in int8.
    LowPrecisionFilter { filter: Arc<LowPrecisionFilter>, shape: Box<[usize]> },
}

impl Weights {
    /// The address of the packed weights, which is the same for all nodes that share them.
    pub(crate) fn address(&self) -> usize {
        match self {
            Self::Matrix(packed) => Arc::as_ptr(packed).addr(),
            Self::Filter { filter, .. } => Arc::as_ptr(filter).addr(),
            Self::Volume(filter) => Arc::as_ptr(filter).addr(),
            Self::Recurrent { directions, .. } => Arc::as_ptr(directions).addr(),
            Self::LowPrecisionMatrix(panels) => Arc::as_ptr(panels).addr(),
            Self::LowPrecisionFilter { filter, .. } => Arc::as_ptr(filter).addr(),
        }
    }

    /// The size of the weights in bytes, without the padding that packing adds.
    pub(crate) fn bytes(&self) -> usize {
        let count: usize = self.shape().iter().product();
        let matrix_bytes = |packed: &Packed<f32>| packed.shape()[1] * packed.column_bytes();
        match self {
            Self::Matrix(packed) => matrix_bytes(packed),
            Self::Filter { filter, .. } => count * filter.weight_size(),
            Self::Volume(filter) => filter.bytes(),
            Self::Recurrent { directions, .. } => {
                directions.iter().flatten().map(matrix_bytes).sum()
            }
            Self::LowPrecisionMatrix(panels) => count * low_precision_size(panels.lane()),
            Self::LowPrecisionFilter { filter, .. } => count * low_precision_size(filter.lane()),
        }
    }

    /// The shape that the weights had before packing.
    pub(crate) fn shape(&self) -> Shape {
        match self {
            Self::Matrix(packed) => Shape::from_slice(&packed.shape()),
            Self::Volume(filter) => Shape::from_slice(&filter.shape()),
            Self::LowPrecisionMatrix(panels) => Shape::from_slice(&panels.shape()),
            Self::Filter { shape, .. }
            | Self::Recurrent { shape, .. }
            | Self::LowPrecisionFilter { shape, .. } => Shape::from_slice(shape),
        }
    }
}

/// The bytes that one weight counts for. An integer weight counts as one byte, whatever its lane.
fn low_precision_size(lane: Lane) -> usize {
    if lane.is_float() { lane.size() } else { 1 }
}

/// The elements of a tensor in row-major order, to change in place. The tensor is copied first if it
/// is shared or lies in another order.
pub(crate) fn elements(tensor: &mut Tensor<f32>) -> Result<&mut [f32], Fault> {
    if !tensor.layout().is_row_major() {
        *tensor = tensor.to_row_major()?;
    }
    Ok(tensor.try_view_mut()?.into_slice().expect("a row-major tensor is one slice"))
}

/// Whether a parameter that was `old` can be stored as `new`, without overflowing or being flushed
/// to zero.
pub(crate) fn survives(old: f32, new: f64) -> bool {
    let stored = new as f32;
    if old.is_normal() {
        stored.is_normal() || new == 0.0
    } else {
        stored.is_finite() || !old.is_finite()
    }
}

/// The tensor with zeros in place of subnormal numbers, which many CPUs multiply very slowly.
pub(crate) fn flushed(mut tensor: Tensor<f32>) -> Result<Tensor<f32>, Fault> {
    if has_subnormal(&tensor) {
        for value in elements(&mut tensor)? {
            if is_subnormal(*value) {
                *value = 0.0;
            }
        }
    }
    Ok(tensor)
}

/// Whether any element of a tensor is a subnormal number.
pub(crate) fn has_subnormal(tensor: &Tensor<f32>) -> bool {
    let in_memory_order = tensor.view().permute(&tensor.layout().memory_order());
    let Some(values) = in_memory_order.ok().and_then(|view| view.as_slice()) else {
        return tensor.iter().any(|&value| is_subnormal(value));
    };

    // This loop has no early exit, so that it vectorises.
    let mut found = false;
    for &value in values {
        found |= is_subnormal(value);
    }
    found
}

/// Tests the bits, so that no floating-point instruction meets the slow operand.
fn is_subnormal(value: f32) -> bool {
    const SIGN_BIT: u32 = 1 << 31;
    let magnitude = value.to_bits() & !SIGN_BIT;
    (1..f32::MIN_POSITIVE.to_bits()).contains(&magnitude)
}
