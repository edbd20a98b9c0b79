//! Convolution, ordinary and transposed, over one to three spatial axes.
//!
//! The form of the weights decides the stage. Most are packed when the graph is prepared, and
//! constants that appear later are packed here. Weights that a run computes get a step that packs
//! them, just before the convolution.

mod frame;

use std::sync::Arc;

use bandwise_conv::low_precision::{LowPrecisionConvolution, LowPrecisionFilter};
use bandwise_conv::{Convolution, Filter};
use bandwise_ops::Binary;
use bandwise_storage::ElementType;
use bandwise_tensor::stages::{
    Conv, Function, Held, Layer, RuntimeWeights, Simple, VolumeConv, VolumeFilter, VolumeFrame,
    VolumeGeometry,
};
use bandwise_view::View;

use self::frame::{PlanarFrame, SizedFrame};
pub(crate) use self::frame::{frame, geometry};
use super::elementwise::combine;
use super::quantized::{self, LowPrecisionStep};
use super::shape::concat;
use super::steps::{emit_as, output_rows};
use super::window::{Image, restore_spatial_axes};
use crate::error::{Fault, ensure, fail};
use crate::ir::weights::{Weights, flushed};
use crate::ir::{AxisSlice, Id, Ids, Lowered, Lowering, Op, Operation, Order, Shape, Traits};

/// The number of axes in the weights of a convolution of signals.
const SIGNAL_RANK: usize = 3;
/// The number of axes in the weights of a convolution of volumes.
const VOLUME_RANK: usize = 5;
/// The cost of packing one weight, in simple operations.
const PACK_OPERATIONS: f64 = 2.0;

/// A bias whose elements are known, as a stage's epilogue holds it.
type KnownBias = Held<'static, [f32]>;

/// Packs the `f32` weights of a convolution. Large ones take 16 bits if that changes none.
pub(crate) fn pack(weights: View<f32>, geometry: VolumeGeometry) -> Result<Weights, Fault> {
    if weights.rank() == VOLUME_RANK {
        return Ok(Weights::Volume(VolumeFilter::new(weights, geometry)?.into()));
    }
    let shape = weights.shape().into();
    // A signal is an image of one row.
    let planar = if weights.rank() == SIGNAL_RANK { weights.insert_axis(2)? } else { weights };
    Ok(Weights::Filter { filter: Filter::halved_if_exact(planar, geometry.planar)?.into(), shape })
}

/// Lowers every kind of convolution but the deformable one.
pub(super) fn conv(cx: &mut Lowering) -> Lowered {
    let weights_shape = match &cx.node.weights {
        Some(packed) => packed.shape(),
        None => cx.shape(1),
    };
    let geometry = geometry(&cx.node.op, &weights_shape)?;
    let packed = packed_weights(cx, geometry)?;
    let layer = ConvLayer::new(cx, weights_shape, geometry)?;
    let bias = layer.bias(cx)?;

    let output = match packed {
        Some(packed) => layer.emit_packed(cx, packed, bias)?,
        None => layer.emit_with_runtime_weights(cx, bias)?,
    };
    // A low-precision convolution of volumes has its five axes already.
    if cx.net.shape(output).len() == VOLUME_RANK {
        return Ok(output);
    }
    restore_spatial_axes(cx, output, &layer.output_size)
}

/// The node's weights in packed form, or `None` if a step is to pack them.
fn packed_weights(cx: &Lowering, geometry: VolumeGeometry) -> Result<Option<Weights>, Fault> {
    if let Some(packed) = &cx.node.weights {
        return Ok(Some(packed.clone()));
    }
    let is_int8 = matches!(cx.node.op, Op::ConvInteger(_) | Op::IntegerLayer(_));
    if cfg!(feature = "quantized") && is_int8 {
        return Ok(Some(quantized::pack_input(cx, Some(geometry.planar))?));
    }
    match cx.data::<f32>(cx.input(1)) {
        Ok(known) => Ok(Some(pack(flushed(known)?.view(), geometry)?)),
        // No step packs the weights of a volume, so such a node waits until a run knows them.
        Err(Fault::NeedsData) if cx.shape(1).len() < VOLUME_RANK => Ok(None),
        Err(fault) => Err(fault),
    }
}

/// The shapes of one convolution, which have been checked against each other.
struct ConvLayer {
    weights_shape: Shape,
    geometry: VolumeGeometry,
    image: Image,
    frame: VolumeFrame,
    output_channels: usize,
    /// The sizes of the output's spatial axes.
    output_size: Shape,
}

impl ConvLayer {
    fn new(cx: &Lowering, weights_shape: Shape, geometry: VolumeGeometry) -> Result<Self, Fault> {
        // The weights are `[outputs, inputs / groups, ..]`. Those of a transposed convolution are
        // `[inputs, outputs / groups, ..]`.
        let mut output_channels = weights_shape[0];
        let mut input_channels = weights_shape[1] * geometry.planar.groups;
        if geometry.planar.transposed {
            std::mem::swap(&mut input_channels, &mut output_channels);
        }

        let kernel_size = &weights_shape[2..];
        let image = Image::of_input(cx, kernel_size.len())?;
        ensure!(
            image.channels == input_channels,
            "its input {:?} has {} channels, but its weights expect {input_channels}",
            cx.shape(0),
            image.channels
        );
        let SizedFrame { frame, output_size } =
            frame(&cx.node.op, kernel_size, &image.size, cx.target.options.winograd)?;
        Ok(Self { weights_shape, geometry, image, frame, output_channels, output_size })
    }

    /// The node's bias, if it has one.
    fn bias(&self, cx: &Lowering) -> Result<Option<Id>, Fault> {
        // `ConvInteger` has no bias: its third input is a zero point.
        if matches!(cx.node.op, Op::ConvInteger(_)) {
            return Ok(None);
        }
        let Some(bias) = cx.optional(2) else { return Ok(None) };
        let shape = cx.net.shape(bias);
        let channels = self.output_channels;
        ensure!(shape == [channels], "its bias has shape {shape:?}, for {channels} channels");
        Ok(Some(bias))
    }

    /// The four axes of a stage's output.
    fn output_shape(&self) -> [usize; 4] {
        self.image.stage_shape(self.output_channels, &self.output_size)
    }

    /// Lays a filter of one or two spatial axes over the input.
    fn planar_convolution<'f>(&self, filter: &'f Filter) -> Result<Convolution<'f>, Fault> {
        let PlanarFrame { input, padding, output_padding, winograd } = self.frame.into();
        let convolution = Convolution::with_output_padding(filter, input, padding, output_padding)?;
        Ok(convolution.winograd(winograd))
    }

    /// Emits the convolution by packed weights. The stage adds a constant bias, and a further step
    /// adds one that a run computes.
    fn emit_packed(&self, cx: &mut Lowering, weights: Weights, bias: Option<Id>) -> Lowered {
        let Some(bias) = bias else { return self.emit_stage(cx, weights, None) };
        if cx.net.values[bias].constant.is_some() {
            let known_bias = Held::Shared(cx.data::<f32>(bias)?.to_vec().into());
            return self.emit_stage(cx, weights, Some(known_bias));
        }
        let sums = self.emit_stage(cx, weights, None)?;
        let bias = cx.reshape(bias, &[self.output_channels, 1, 1])?;
        combine(cx, Binary::Add, sums, bias)
    }

    /// Emits the stage that suits the form of the packed weights.
    fn emit_stage(&self, cx: &mut Lowering, weights: Weights, bias: Option<KnownBias>) -> Lowered {
        let input = self.image.stage_input(cx)?;
        let step = match weights {
            Weights::Filter { filter, .. } => {
                let descriptor = self.planar_convolution(&filter)?.descriptor();
                let mut stage = Conv::new(Held::Shared(filter), descriptor);
                stage.epilogue.bias = bias;
                Operation::Conv(stage.into())
            }
            Weights::Volume(filter) => {
                let mut stage = VolumeConv::new(Held::Shared(filter), self.frame)?;
                stage.epilogue.bias = bias;
                Operation::Volume(stage.into())
            }
            Weights::LowPrecisionFilter { filter, .. } if cfg!(feature = "quantized") => {
                return self.emit_low_precision(cx, input, filter, bias);
            }
            _ => fail!("its weights were not packed for a convolution"),
        };
        emit_as(cx, step, &[input], ElementType::F32, &self.output_shape())
    }

    /// Emits the convolution by int8 weights. Their kernel has two spatial axes, so it
    /// computes each plane of a volume as an image of its own.
    fn emit_low_precision(
        &self,
        cx: &mut Lowering,
        input: Id,
        filter: Arc<LowPrecisionFilter>,
        bias: Option<KnownBias>,
    ) -> Lowered {
        let frame = PlanarFrame::from(self.frame);
        let convolution =
            LowPrecisionConvolution::new(filter, frame.input, frame.padding, frame.output_padding)?;
        let zero_point = quantized::input_zero_point(cx);
        let mut step = LowPrecisionStep::new(cx, Layer::Conv(convolution), zero_point)?;
        step.stage.epilogue.bias = bias;

        let [planes, rows, columns] = self.output_size[..] else {
            return step.emit(cx, input, &self.output_shape());
        };
        let batch = self.image.batch;
        let channels = self.output_channels;
        let images = self.depth_as_channels(cx, zero_point, planes)?;
        let sums = step.emit(cx, images, &[batch * planes, channels, rows, columns])?;
        let sums = cx.reshape(sums, &[batch, planes, channels, rows, columns])?;
        cx.permute(sums, &[0, 2, 1, 3, 4])
    }

    /// The node's input volumes as a batch of images, with an image for each of the output's
    /// `planes`. Each channel becomes one channel for each of the kernel's taps along the depth.
    fn depth_as_channels(
        &self,
        cx: &mut Lowering,
        zero_point: Option<Id>,
        planes: usize,
    ) -> Lowered {
        let padded = self.pad_depth(cx, zero_point)?;
        let Image { batch, channels, .. } = self.image;
        let [_, rows, columns] = self.frame.input;
        let tap_count = self.weights_shape[2];

        let mut taps = Vec::new();
        for tap in 0..tap_count {
            let planes_read = AxisSlice {
                start: tap * self.geometry.dilation,
                step: self.geometry.stride as isize,
                len: planes,
            };
            let slice = cx.slice(padded, 2, planes_read)?;
            let slice = cx.permute(slice, &[0, 2, 1, 3, 4])?;
            taps.push(cx.reshape(slice, &[batch, planes, channels, 1, rows, columns])?);
        }
        let joined = concat(cx, &taps, 3)?;
        cx.reshape(joined, &[batch * planes, channels * tap_count, rows, columns])
    }

    /// The node's input volumes with their padding along the depth, which holds the zero point.
    fn pad_depth(&self, cx: &mut Lowering, zero_point: Option<Id>) -> Lowered {
        let volumes = cx.input(0);
        let zero_point = match zero_point {
            Some(zero_point) => zero_point,
            None => cx.constant_zeros(cx.type_of(volumes), &[])?,
        };
        let mut border = |planes: usize| {
            let mut shape = cx.shape_of(volumes);
            shape[2] = planes;
            let scalar = cx.reshape(zero_point, &[])?;
            cx.stretch(scalar, &shape)
        };
        let [depth_padding, _, _] = self.frame.padding;
        let [planes_before, planes_after] = depth_padding;
        let parts = [border(planes_before)?, volumes, border(planes_after)?];
        concat(cx, &parts, 2)
    }

    /// Emits the convolution by weights that a run computes, after a step that packs them.
    fn emit_with_runtime_weights(&self, cx: &mut Lowering, bias: Option<Id>) -> Lowered {
        let input = self.image.stage_input(cx)?;
        let mut planar_shape = self.weights_shape.clone();
        // A signal is an image of one row.
        if planar_shape.len() == SIGNAL_RANK {
            planar_shape.insert(2, 1);
        }
        let weights = cx.reshape(cx.input(1), &planar_shape)?;

        let filter = Arc::new(Filter::for_runtime_weights(&planar_shape, self.geometry.planar)?);
        let convolution = self.planar_convolution(&filter)?;
        let packed = emit_packing(cx, &convolution, filter.clone(), weights)?;

        let mut stage = Conv::new(Held::Shared(filter.clone()), convolution.descriptor());
        stage.runtime_weights = RuntimeWeights::Filter;
        let mut inputs = Ids::from_slice(&[input, packed]);
        if let Some(bias) = bias {
            // The stage reads its bias as a slice, so the bias is copied to make it contiguous.
            let copy = Traits::whole("Copy", Order::RowMajor).of(Function::Cast);
            inputs.push(cx.emit(copy, &[bias], &[self.output_channels])?);
            stage.runtime_weights = RuntimeWeights::FilterAndBias;
        }
        emit_as(cx, Operation::Conv(stage.into()), &inputs, ElementType::F32, &self.output_shape())
    }
}

/// Emits the step that packs run-time `weights` for `convolution`, whose filter is `filter`. Each
/// task packs some rows of its output.
fn emit_packing(
    cx: &mut Lowering,
    convolution: &Convolution<'_>,
    filter: Arc<Filter>,
    weights: Id,
) -> Lowered {
    let descriptor = convolution.descriptor();
    let stage = Simple::new("pack", PACK_OPERATIONS, move |mut call| {
        let first_row = call.region()[0].start;
        let rows = output_rows(&mut call)?;
        Convolution::from_descriptor(&descriptor, &filter)
            .pack(call.isa(), call.input(0)?, first_row, rows, call.scratch())
            .map_err(|error| bandwise_band::Error::invalid("conv", error))
    });
    let scratch_bytes = convolution.packing_scratch_len() * size_of::<f32>();
    let stage = stage.reading_whole(0).uncut(1..2).scratch(scratch_bytes);
    let step = Traits::whole("Pack", Order::RowMajor).of(stage);
    cx.emit(step, &[weights], &convolution.runtime_weights_shape())
}
