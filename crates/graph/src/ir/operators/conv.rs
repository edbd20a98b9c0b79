//! Convolution, ordinary and transposed.

use bandwise_band::Load;
use bandwise_conv::{Convolution, Error as ConvError, Filter, Geometry, Patch, Target};
use bandwise_storage::Buffer;
use bandwise_tensor::stages::{Conv, Held};
use bandwise_view::{View, Window};

use super::window::{Image, fixed_padding, halves, per_axis, windows};
use super::*;
use crate::ir::weights::{Weights, flushed};

/// The geometry of a convolution whose weights have this shape.
pub(crate) fn geometry(op: &Op, weights: &[usize]) -> Result<Geometry, Fault> {
    let (strides, dilations, groups, transposed) = match op {
        Op::Conv(options) => (&options.strides, &options.dilations, options.groups, false),
        Op::ConvTranspose(options) => (&options.strides, &options.dilations, options.groups, true),
        _ => fail!("it is not a convolution"),
    };
    ensure!(matches!(weights.len(), 3 | 4), "its weights {weights:?} must have 3 or 4 axes");
    ensure!(!weights.contains(&0), "its weights {weights:?} are empty");
    let divides = groups > 0 && weights[0].is_multiple_of(groups);
    ensure!(divides, "{groups} groups do not divide the first axis of its weights {weights:?}");
    let windows = windows(&weights[2..], strides, dilations)?;
    let (strides, dilations) = (windows.map(|it| it.stride), windows.map(|it| it.dilation));
    Ok(Geometry::new().groups(groups).transposed(transposed).stride(strides).dilation(dilations))
}

/// Packs weights with one or two spatial axes.
pub(crate) fn filter(weights: View<f32>, geometry: Geometry) -> Result<Filter, ConvError> {
    let weights = if weights.rank() == 3 { weights.insert_axis(2)? } else { weights };
    Filter::new(weights, geometry)
}

/// The sizes of a filter, packed or not.
struct Sizes {
    geometry: Geometry,
    inputs: usize,
    outputs: usize,
    kernel: [usize; 2],
    axes: usize,
}

/// The sizes of the node's weights, and the weights packed if they are known.
fn weights(cx: &Lowering) -> Result<(Sizes, Option<Arc<Filter>>), Fault> {
    if let Some(Weights::Filter(filter, axes)) = &cx.node.weights {
        let (inputs, outputs) = (filter.input_channels(), filter.output_channels());
        let (geometry, kernel) = (filter.geometry(), filter.kernel());
        let sizes = Sizes { geometry, inputs, outputs, kernel, axes: *axes };
        return Ok((sizes, Some(filter.clone())));
    }
    let shape = cx.shape(1);
    let (geometry, axes) = (geometry(&cx.node.op, &shape)?, shape.len() - 2);
    let (whole, grouped) = (shape[0], shape[1] * geometry.groups);
    let (inputs, outputs) = if geometry.transposed { (whole, grouped) } else { (grouped, whole) };
    let sizes =
        Sizes { geometry, inputs, outputs, kernel: per_axis("size", &shape[2..], axes, 1)?, axes };
    match cx.data(cx.input(1)) {
        Ok(known) => Ok((sizes, Some(filter(flushed(known)?.view(), geometry)?.into()))),
        Err(Fault::NeedsData) => Ok((sizes, None)),
        Err(fault) => Err(fault),
    }
}

pub(super) fn conv(cx: &mut Lowering) -> Lowered {
    let (Sizes { geometry, inputs, outputs, kernel, axes }, filter) = weights(cx)?;
    let image = Image::of(cx, axes)?;
    let (shape, has) = (cx.shape(0), image.channels);
    ensure!(
        has == inputs,
        "its input {shape:?} has {has} channels, but its weights expect {inputs}"
    );
    let windows = windows(&kernel, &geometry.stride, &geometry.dilation)?;
    let (mut padding, mut extra, mut size) = ([[0; 2]; 2], [0; 2], [0; 2]);
    match &cx.node.op {
        Op::ConvTranspose(options) => {
            for axis in 0..2 {
                (padding[axis], extra[axis], size[axis]) =
                    crop(options, axes, axis, windows[axis], image.size[axis])?;
            }
        }
        Op::Conv(options) => {
            let padded;
            (padded, size) = image.slide(windows, &options.padding)?;
            padding = padded.map(|window| [window.pad_before, window.pad_after]);
        }
        _ => fail!("it is not a convolution"),
    }

    let frame = Frame { input: image.size, padding, extra, winograd: cx.target.options.winograd };
    let mut bias = cx.optional(2);
    if let Some(shape) = bias.map(|bias| cx.shape_of(bias)) {
        ensure!(shape[..] == [outputs], "its bias has shape {shape:?}, for {outputs} channels");
    }
    let shape = [image.batch, outputs, size[0], size[1]];
    let mut result = match filter {
        Some(filter) => {
            let known = bias.take_if(|&mut bias| cx.net.values[bias].constant.is_some());
            let bias = known.map(|bias| cx.data::<f32>(bias)).transpose()?;
            let outline = frame.around(&filter)?.outline();
            let mut conv = Conv::new(Held::Shared(filter), outline);
            conv.epilogue.bias = bias.map(|bias| Held::Shared(bias.to_vec().into()));
            cx.emit(Operation::Conv(Arc::new(conv)), &[image.value], &shape)?
        }
        None => {
            let operation = by_input(geometry, frame, cx.net.values[cx.input(1)].len(), outputs);
            cx.emit(operation, &[image.value, cx.input(1)], &shape)?
        }
    };
    if let Some(bias) = bias {
        let bias = cx.reshape(bias, &[outputs, 1, 1])?;
        result = combine(cx, Binary::Add, result, bias)?;
    }
    image.restore_rank(cx, result)
}

/// What a transposed convolution cuts from both ends of an axis, what it adds at the end, and the
/// size that results. `len` is the input's.
fn crop(
    options: &op::ConvTranspose,
    axes: usize,
    axis: usize,
    window: Window,
    len: usize,
) -> Result<([usize; 2], usize, usize), Fault> {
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
    fn around(self, filter: &Filter) -> Result<Convolution<'_>, ConvError> {
        let layer = Convolution::with_output_padding(filter, self.input, self.padding, self.extra)?;
        Ok(layer.winograd(self.winograd))
    }
}

/// A convolution whose second input is its weights, this many of them. Each task packs them.
fn by_input(geometry: Geometry, frame: Frame, weights: usize, outputs: usize) -> Operation {
    let phases = if geometry.transposed { geometry.stride[0] * geometry.stride[1] } else { 1 };
    let each = (weights / outputs) as f32 / phases as f32;
    let stage = Simple::new("conv", 0.0, move |mut call| {
        let refused = |error| bandwise_band::Error::invalid("conv", error);
        let (filter, images) = (filter(call.input(1)?, geometry).map_err(refused)?, call.input(0)?);
        let (layer, mut output) = (frame.around(&filter).map_err(refused)?, call.output()?);
        let len = layer.scratch_len([1, 2, 3].map(|axis| output.shape()[axis]));
        let mut scratch = Buffer::for_overwrite(len)?;
        let origin = [1, 2, 3].map(|axis| call.region()[axis].start);
        call.region()[0].clone().enumerate().try_for_each(|(at, image)| {
            let target = Target::new(output.reborrow().select(0, at)?).at(origin);
            let patch = Patch::new(images.clone().select(0, image)?);
            layer.compute(call.isa(), &[patch], target, &mut scratch).map_err(refused)
        })
    });
    let packing = Load::new().packed_bytes((weights * size_of::<f32>()) as f64);
    let stage = (0..4)
        .fold(stage.uncut(1..2), Simple::reading_whole)
        .costing(Load::new().multiply_adds(each.into()), packing);
    Traits { multiply_adds: each, ..Traits::whole("Conv", Order::ChannelsLast) }.of(stage)
}
