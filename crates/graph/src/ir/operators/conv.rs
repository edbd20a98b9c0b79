//! Convolution, ordinary and transposed.

use bandwise_conv::narrow::NarrowConvolution;
use bandwise_conv::{Convolution, Error as ConvError, Filter, Geometry};

use bandwise_tensor::stages::{
    Conv, Held, Layer, VolumeConv, VolumeFilter, VolumeFrame, VolumeGeometry,
};
use bandwise_view::{View, Window};

use super::window::{Image, fixed_padding, halves, in_three, per_axis, slide, windows};
use super::*;
use crate::ir::weights::{Weights, flushed};

/// The geometry of a convolution whose weights have this shape.
pub(crate) fn geometry(op: &Op, weights: &[usize]) -> Result<VolumeGeometry, Fault> {
    let (strides, dilations, groups, transposed) = match op.layer() {
        Op::Conv(options) | Op::ConvInteger(options) => {
            (&options.strides, &options.dilations, options.groups, false)
        }
        Op::ConvTranspose(options) => (&options.strides, &options.dilations, options.groups, true),
        _ => fail!("it is not a convolution"),
    };
    ensure!(matches!(weights.len(), 3..=5), "its weights {weights:?} must have 3 to 5 axes");
    ensure!(!weights.contains(&0), "its weights {weights:?} are empty");
    let divides = groups > 0 && weights[0].is_multiple_of(groups);
    ensure!(divides, "{groups} groups do not divide the first axis of its weights {weights:?}");
    let [deep, down, along] =
        in_three(&windows(&weights[2..], strides, dilations)?, Window::new(1))?;
    let planar = Geometry::new().groups(groups).transposed(transposed);
    let planar =
        planar.stride([down.stride, along.stride]).dilation([down.dilation, along.dilation]);
    Ok(VolumeGeometry { planar, stride: deep.stride, dilation: deep.dilation })
}

pub(crate) fn pack(weights: View<f32>, geometry: VolumeGeometry) -> Result<Weights, Fault> {
    Ok(match weights.rank() {
        5 => Weights::Volume(VolumeFilter::new(weights, geometry)?.into()),
        _ => Weights::Filter(
            filter(weights.clone(), geometry.planar)?.into(),
            weights.shape().into(),
        ),
    })
}

/// Packs weights with one or two spatial axes.
fn filter(weights: View<f32>, geometry: Geometry) -> Result<Filter, ConvError> {
    let weights = if weights.rank() == 3 { weights.insert_axis(2)? } else { weights };
    Filter::new(weights, geometry)
}

/// The shape of the node's weights, and the weights packed if they are known.
fn weights(cx: &Lowering) -> Result<(Shape, Option<Weights>), Fault> {
    if let Some(packed) = &cx.node.weights {
        return Ok((packed.shape(), Some(packed.clone())));
    }
    let shape = cx.shape(1);
    let geometry = geometry(&cx.node.op, &shape)?;
    if family::QUANTIZED && matches!(cx.node.op, Op::ConvInteger(_) | Op::IntegerLayer(_)) {
        return Ok((shape, Some(quantized::pack_input(cx, Some(geometry.planar))?)));
    }
    match cx.data(cx.input(1)) {
        Ok(known) => Ok((shape, Some(pack(flushed(known)?.view(), geometry)?))),
        Err(Fault::NeedsData) if shape.len() < 5 => Ok((shape, None)),
        Err(fault) => Err(fault),
    }
}

pub(super) fn conv(cx: &mut Lowering) -> Lowered {
    let (weights, packed) = weights(cx)?;
    let VolumeGeometry { planar: geometry, stride, dilation } = geometry(&cx.node.op, &weights)?;
    let axes = weights.len() - 2;
    let (whole, grouped) = (weights[0], weights[1] * geometry.groups);
    let (inputs, outputs) = if geometry.transposed { (whole, grouped) } else { (grouped, whole) };
    let image = Image::of(cx, axes)?;
    let (shape, has) = (cx.shape(0), image.channels);
    ensure!(
        has == inputs,
        "its input {shape:?} has {has} channels, but its weights expect {inputs}"
    );
    let (volume, size) =
        frame(&cx.node.op, &weights[2..], &image.size, cx.target.options.winograd)?;
    let mut bias = cx.optional(2).filter(|_| !matches!(cx.node.op, Op::ConvInteger(_)));
    if let Some(shape) = bias.map(|bias| cx.shape_of(bias)) {
        ensure!(shape[..] == [outputs], "its bias has shape {shape:?}, for {outputs} channels");
    }
    let known =
        bias.take_if(|&mut bias| packed.is_some() && cx.net.values[bias].constant.is_some());
    let known = known.map(|bias| cx.data::<f32>(bias)).transpose()?;
    let known = known.map(|bias| Held::Shared(bias.to_vec().into()));
    let (frame, mut operands) = (Frame::of(volume), Ids::from_elem(image.value(cx)?, 1));
    let mut of = ElementType::F32;
    let operation = match packed {
        Some(Weights::Filter(filter, _)) => {
            let mut conv =
                Conv::new(Held::Shared(filter.clone()), frame.around(&filter)?.outline());
            conv.epilogue.bias = known;
            Operation::Conv(conv.into())
        }
        Some(Weights::Volume(filter)) => {
            let mut conv = VolumeConv::new(Held::Shared(filter), volume)?;
            conv.epilogue.bias = known;
            Operation::Volume(conv.into())
        }
        Some(Weights::NarrowFilter(filter, _)) if family::QUANTIZED => {
            let layer = NarrowConvolution::new(filter, frame.input, frame.padding, frame.extra)?;
            let mut narrow;
            let zero = quantized::input_zero(cx);
            (narrow, of) = quantized::stage(cx, Layer::Conv(layer), zero, &mut operands)?;
            narrow.epilogue.bias = known;
            if let [planes, rows, columns] = size[..] {
                let [before, after] = volume.padding[0];
                let window = Window::new(weights[2])
                    .stride(stride)
                    .dilation(dilation)
                    .padding(before, after);
                operands[0] = quantized::depth_as_channels(cx, window, planes)?;
                let (step, shape) = (
                    Operation::Narrow(narrow.into()),
                    [image.batch * planes, outputs, rows, columns],
                );
                let sums = cx.emit_typed(step.into(), &operands, &[of], &shape)?[0];
                let sums = cx.reshape(sums, &[image.batch, planes, outputs, rows, columns])?;
                return cx.permute(sums, &[0, 2, 1, 3, 4]);
            }
            Operation::Narrow(narrow.into())
        }
        _ => by_input(cx, geometry, frame, &mut operands, bias.take())?,
    };
    let mut result =
        cx.emit_typed(operation.into(), &operands, &[of], &image.shape(outputs, &size))?[0];
    if let Some(bias) = bias {
        let bias = cx.reshape(bias, &[outputs, 1, 1])?;
        result = combine(cx, Binary::Add, result, bias)?;
    }
    image.restored(cx, result, &size)
}

/// How the node's kernel lies over its input, and the size of its output.
pub(crate) fn frame(
    op: &Op,
    kernel: &[usize],
    input: &[usize],
    winograd: bool,
) -> Result<(VolumeFrame, Shape), Fault> {
    let (mut padding, mut extra, mut size) = ([[0; 2]; 3], [0; 3], Shape::new());
    let first = 3 - kernel.len();
    match op.layer() {
        Op::ConvTranspose(options) => {
            for (axis, window) in
                windows(kernel, &options.strides, &options.dilations)?.into_iter().enumerate()
            {
                let len;
                (padding[first + axis], extra[first + axis], len) =
                    crop(options, input, axis, window)?;
                size.push(len);
            }
        }
        Op::Conv(options) | Op::ConvInteger(options) => {
            let mut windows = windows(kernel, &options.strides, &options.dilations)?;
            size = slide(&mut windows, &options.padding, input)?;
            padding = in_three(&windows, Window::new(1))?.map(|it| [it.pad_before, it.pad_after]);
        }
        _ => fail!("it is not a convolution"),
    }
    Ok((VolumeFrame { input: in_three(input, 1)?, padding, extra, winograd }, size))
}

/// What a transposed convolution cuts from both ends of an axis, what it adds at the end, and the
/// size that results.
fn crop(
    options: &op::ConvTranspose,
    input: &[usize],
    axis: usize,
    window: Window,
) -> Result<([usize; 2], usize, usize), Fault> {
    let (axes, len) = (input.len(), input[axis]);
    let extra = per_axis("output padding", &options.output_padding, axes, 0)?[axis];
    let last_start = len.saturating_sub(1).saturating_mul(window.stride);
    let whole = last_start.saturating_add(window.extent()).saturating_add(extra);
    let size = match fixed_padding(&options.padding, axes)? {
        _ if !options.output_size.is_empty() => {
            per_axis("output size", &options.output_size, axes, 1)?[axis]
        }
        None => len.saturating_mul(window.stride),
        Some(fixed) => {
            let (before, after) = fixed[axis];
            let remains = whole > before + after;
            ensure!(remains, "padding {fixed:?} leaves nothing of an axis of {whole}");
            return Ok(([before, after], extra, whole - before - after));
        }
    };
    let (before, after) = halves(whole.saturating_sub(size), &options.padding);
    Ok(([before, after], extra + size.saturating_sub(whole), size))
}

/// How a filter lies over images of one size. Pairs are `[rows, columns]`.
#[derive(Clone, Copy, Debug)]
struct Frame {
    input: [usize; 2],
    /// `[[top, bottom], [left, right]]`.
    padding: [[usize; 2]; 2],
    /// The output padding of a transposed convolution.
    extra: [usize; 2],
    winograd: bool,
}

impl Frame {
    fn of(VolumeFrame { input, padding, extra, winograd }: VolumeFrame) -> Self {
        let ([_, input @ ..], [_, padding @ ..], [_, extra @ ..]) = (input, padding, extra);
        Self { input, padding, extra, winograd }
    }

    fn around(self, filter: &Filter) -> Result<Convolution<'_>, ConvError> {
        let layer = Convolution::with_output_padding(filter, self.input, self.padding, self.extra)?;
        Ok(layer.winograd(self.winograd))
    }
}

/// A convolution whose weights are computed. A step before it packs them into the workspace.
fn by_input(
    cx: &mut Lowering,
    geometry: Geometry,
    frame: Frame,
    operands: &mut Ids,
    bias: Option<Id>,
) -> Result<Operation, Fault> {
    let mut shape = cx.shape(1);
    if shape.len() == 3 {
        shape.insert(2, 1);
    }
    let (weights, filter) =
        (cx.reshape(cx.input(1), &shape)?, Arc::new(Filter::blank(&shape, geometry)?));
    let layer = frame.around(&filter)?;
    let (outline, packed, scratch) =
        (layer.outline(), layer.lent_shape(), layer.packing_scratch_len());
    let mut conv = Conv::new(Held::Shared(filter.clone()), outline);
    let pack = Simple::new("pack", 2.0, move |mut call| {
        let (first, runs) = (call.region()[0].start, rows_of(&mut call)?);
        let packed =
            outline.with(&filter).pack(call.isa(), call.input(0)?, first, runs, call.scratch());
        packed.map_err(|error| bandwise_band::Error::invalid("conv", error))
    });
    let pack = pack.reading_whole(0).uncut(1..2).scratch(scratch * size_of::<f32>());
    operands.push(cx.emit(Traits::whole("Pack", Order::RowMajor).of(pack), &[weights], &packed)?);
    if let Some(bias) = bias {
        operands.push(cx.emit(
            Traits::whole("Copy", Order::RowMajor).of(Function::Cast),
            &[bias],
            &cx.shape_of(bias),
        )?);
        // No other may take its place.
        conv.epilogue.bias = Some(Held::Shared([].into()));
    }
    conv.lent = operands.len() - 1;
    Ok(Operation::Conv(conv.into()))
}
