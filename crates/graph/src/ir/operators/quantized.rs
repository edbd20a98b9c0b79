//! What convolutions and matrix products of low-precision weights share: packing their int8 or
//! `bf16` weights, and making their stage from the node's zero points and scales.

use std::sync::Arc;

use bandwise_conv::Geometry;
use bandwise_conv::low_precision::LowPrecisionFilter;
use bandwise_matmul::low_precision::{Connectivity, Panels};
use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_tensor::stages::{Layer, LowPrecision, Scale};
use bandwise_tensor::{AnyTensor, matmul_shape};
use bandwise_view::DynView;

use super::steps::emit_as;
use crate::error::{Fault, ensure};
use crate::ir::weights::Weights;
use crate::ir::{Id, Ids, Lowered, Lowering, Op, Operation};

/// Where an integer layer has its quantisation parameters among its inputs. Any may be left out.
pub(crate) struct ParameterPositions {
    pub(crate) input_zero_point: usize,
    pub(crate) weight_zero_points: usize,
    pub(crate) scales: usize,
}

/// Where a node of this operator has its quantisation parameters.
pub(crate) fn parameter_positions(op: &Op) -> ParameterPositions {
    match op {
        Op::ConvInteger(_) | Op::MatMulInteger => {
            ParameterPositions { input_zero_point: 2, weight_zero_points: 3, scales: 4 }
        }
        // The other layers have a bias before their parameters.
        _ => ParameterPositions { input_zero_point: 3, weight_zero_points: 4, scales: 5 },
    }
}

/// The zero point of the node's first input, if it has one.
pub(super) fn input_zero_point(cx: &Lowering) -> Option<Id> {
    cx.optional(parameter_positions(&cx.node.op).input_zero_point)
}

/// Packs int8 weights, or an `f32` matrix as `bf16`. With a `geometry` they are a convolution's
/// filter, and without one they are a matrix. `zero_points` holds one zero point for all output
/// channels, or one for each.
pub(crate) fn pack(
    isa: Isa,
    weights: &AnyTensor,
    geometry: Option<Geometry>,
    zero_points: &[i32],
) -> Result<Weights, Fault> {
    match geometry {
        Some(geometry) => pack_filter(isa, weights, geometry, zero_points),
        None => pack_matrix(isa, weights, zero_points),
    }
}

fn pack_matrix(isa: Isa, weights: &AnyTensor, zero_points: &[i32]) -> Result<Weights, Fault> {
    let depth = weights.shape()[0];
    let columns = weights.shape()[1];
    let zero_points = zero_point_per_channel(zero_points, columns)?;
    let transposed = DynView::from(weights.view()).permute(&[1, 0])?;
    let panels = Panels::new(isa, &transposed, depth.max(1), &zero_points, Connectivity::Dense)?;
    Ok(Weights::LowPrecisionMatrix(panels.into()))
}

fn pack_filter(
    isa: Isa,
    weights: &AnyTensor,
    geometry: Geometry,
    zero_points: &[i32],
) -> Result<Weights, Fault> {
    let shape = weights.shape();
    let output_channels = if geometry.transposed { shape[1] * geometry.groups } else { shape[0] };
    let zero_points = zero_point_per_channel(zero_points, output_channels)?;

    // The kernel has two spatial axes. A signal is an image of one row, and the depth of a volume's
    // filter becomes part of its input channels.
    let planar = match *shape {
        [_, _, _] => weights.with_layout(weights.layout().clone().insert_axis(2)?)?,
        [outputs, inputs, depth, rows, columns] => {
            weights.to_row_major()?.reshape(&[outputs, inputs * depth, rows, columns])?
        }
        _ => weights.clone(),
    };
    let filter = LowPrecisionFilter::new(isa, planar.view().into(), geometry, &zero_points)?;
    Ok(Weights::LowPrecisionFilter { filter: filter.into(), shape: shape.into() })
}

fn zero_point_per_channel(zero_points: &[i32], channels: usize) -> Result<Vec<i32>, Fault> {
    if let [shared] = *zero_points {
        return Ok(vec![shared; channels]);
    }
    let count = zero_points.len();
    ensure!(count == channels, "its weights have {count} zero points for {channels} channels");
    Ok(zero_points.to_vec())
}

/// Packs the weights of an integer layer that were not known when the graph was prepared.
pub(super) fn pack_input(cx: &Lowering, geometry: Option<Geometry>) -> Result<Weights, Fault> {
    let zero_points = match cx.optional(parameter_positions(&cx.node.op).weight_zero_points) {
        Some(zero_points) => cx.data::<i32>(zero_points)?.to_vec(),
        None => vec![0],
    };
    let weights = cx.net.values[cx.input(1)].constant.as_ref().ok_or(Fault::NeedsData)?;
    pack(cx.target.options.isa, weights, geometry, &zero_points)
}

/// A low-precision layer that is ready to be emitted.
pub(super) struct LowPrecisionStep {
    pub(super) stage: LowPrecision,
    /// The zero point of the layer's input, if only a run will give it.
    runtime_zero_point: Option<Id>,
}

impl LowPrecisionStep {
    /// The step that runs `layer` on an input with this zero point, and applies the node's scales.
    pub(super) fn new(
        cx: &mut Lowering,
        layer: Layer,
        zero_point: Option<Id>,
    ) -> Result<Self, Fault> {
        let default_zero_point = Some(0);
        let mut stage = LowPrecision::new(layer, default_zero_point, Scale::None);
        let mut runtime_zero_point = None;
        if let Some(zero_point) = zero_point {
            ensure!(
                cx.net.values[zero_point].len() == 1,
                "its zero point has shape {:?}, but must be a scalar",
                cx.net.shape(zero_point)
            );
            if let Ok(known) = cx.data::<i32>(zero_point) {
                stage.zero_point = Some(known.to_vec()[0]);
            } else {
                stage.zero_point = None;
                runtime_zero_point = Some(cx.reshape(zero_point, &[])?);
            }
        }
        if let Some(scales) = cx.optional(parameter_positions(&cx.node.op).scales) {
            stage.scale = Scale::Known(cx.values(scales)?.into());
        }
        Ok(Self { stage, runtime_zero_point })
    }

    /// Emits the step for `input`. Its output holds floats, or else exact `i32` sums.
    pub(super) fn emit(self, cx: &mut Lowering, input: Id, output_shape: &[usize]) -> Lowered {
        let mut inputs = Ids::from_elem(input, 1);
        if let Some(zero_point) = self.runtime_zero_point {
            inputs.push(zero_point);
        }
        let output_type =
            if self.stage.gives_floats() { ElementType::F32 } else { ElementType::I32 };
        emit_as(cx, Operation::LowPrecision(self.stage.into()), &inputs, output_type, output_shape)
    }
}

/// The product of `left - zero_point` and packed weights.
pub(super) fn multiply(
    cx: &mut Lowering,
    left: Id,
    zero_point: Option<Id>,
    panels: &Arc<Panels>,
) -> Lowered {
    let mut left_shape = cx.shape_of(left);
    let [depth, columns] = panels.shape();
    let result_shape = matmul_shape(&left_shape, &[depth, columns])?;
    // A vector is a matrix of one row.
    if left_shape.len() == 1 {
        left_shape.insert(0, 1);
    }
    let left = cx.reshape(left, &left_shape)?;

    let rank = left_shape.len();
    let mut product_shape = left_shape;
    product_shape[rank - 1] = columns;
    let layer = Layer::MatMul { panels: panels.clone(), rank };
    let product = LowPrecisionStep::new(cx, layer, zero_point)?.emit(cx, left, &product_shape)?;
    cx.reshape(product, &result_shape)
}
