//! Convolution, ordinary and transposed.

use std::sync::Arc;

use bandwise_conv::{Convolution, Filter, Geometry};
use bandwise_tensor::Conv2d;
use bandwise_view::View;

use crate::Op;
use crate::compile::Site;
use crate::epilogue::Epilogue;
use crate::error::{Fault, ensure, fail};
use crate::net::{Net, Node};
use crate::op::ConvTranspose;
use crate::operators::Lowered;
use crate::operators::elementwise::{Binary, combine};
use crate::operators::window::{Image, fixed_padding, halves, per_axis, windows};
use crate::prepare::{Weights, flushed};
use crate::step::{Call, Order, Step};

/// The geometry of a convolution whose weights have this shape.
pub(crate) fn geometry(op: &Op, weights: &[usize]) -> Result<Geometry, Fault> {
    let (strides, dilations, groups, transposed) = match op {
        Op::Conv(options) => (&options.strides, &options.dilations, options.groups, false),
        Op::ConvTranspose(options) => (&options.strides, &options.dilations, options.groups, true),
        _ => fail!("it is not a convolution"),
    };
    ensure!(matches!(weights.len(), 3 | 4), "its weights {weights:?} must have 3 or 4 axes");
    ensure!(!weights.contains(&0), "its weights {weights:?} are empty");
    ensure!(
        groups > 0 && weights[0].is_multiple_of(groups),
        "{groups} groups do not divide the first axis of its weights {weights:?}"
    );
    let windows = windows(&weights[2..], strides, dilations)?;
    let geometry = Geometry::new().groups(groups).transposed(transposed);
    Ok(geometry
        .stride(windows.map(|window| window.stride))
        .dilation(windows.map(|window| window.dilation)))
}

/// Packs weights with one or two spatial axes.
pub(crate) fn filter(weights: View<f32>, geometry: Geometry) -> Result<Filter, Fault> {
    let weights = if weights.rank() == 3 { weights.insert_axis(2)? } else { weights };
    Ok(Filter::new(weights, geometry)?)
}

pub(crate) fn weight_count(filter: &Filter) -> usize {
    let [rows, columns] = filter.kernel();
    filter.input_channels() / filter.geometry().groups * filter.output_channels() * rows * columns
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
fn weights(site: &Site) -> Result<(Sizes, Option<Arc<Filter>>), Fault> {
    if let Some(Weights::Filter(filter, axes)) = &site.node.weights {
        let (inputs, outputs) = (filter.input_channels(), filter.output_channels());
        let sizes = Sizes {
            geometry: filter.geometry(),
            inputs,
            outputs,
            kernel: filter.kernel(),
            axes: *axes,
        };
        return Ok((sizes, Some(filter.clone())));
    }
    let shape = site.shape(1);
    let (geometry, axes) = (geometry(&site.node.op, &shape)?, shape.len() - 2);
    let (whole, grouped) = (shape[0], shape[1] * geometry.groups);
    let (inputs, outputs) = if geometry.transposed { (whole, grouped) } else { (grouped, whole) };
    let sizes =
        Sizes { geometry, inputs, outputs, kernel: per_axis("size", &shape[2..], axes, 1)?, axes };
    match site.data(site.input(1)) {
        Ok(known) => Ok((sizes, Some(filter(flushed(known)?.view(), geometry)?.into()))),
        Err(Fault::NeedsData) => Ok((sizes, None)),
        Err(fault) => Err(fault),
    }
}

pub(super) fn conv(site: &mut Site) -> Lowered {
    let (Sizes { geometry, inputs, outputs, kernel, axes }, filter) = weights(site)?;
    let image = Image::of(site, axes)?;
    ensure!(
        image.channels == inputs,
        "its input {:?} has {} channels, but its weights expect {inputs}",
        site.shape(0),
        image.channels
    );
    let windows = windows(&kernel, &geometry.stride, &geometry.dilation)?;
    let (mut padding, mut extra, mut size) = ([[0; 2]; 2], [0; 2], [0; 2]);
    match &site.node.op {
        Op::ConvTranspose(options) => {
            for axis in 0..2 {
                let spread =
                    (image.size[axis].saturating_sub(1).saturating_mul(windows[axis].stride))
                        .saturating_add(windows[axis].extent());
                let scaled = image.size[axis].saturating_mul(windows[axis].stride);
                (padding[axis], extra[axis], size[axis]) =
                    crop(options, axes, axis, spread, scaled)?;
            }
        }
        Op::Conv(options) => {
            let padded;
            (padded, size) = image.slide(windows, &options.padding)?;
            padding = padded.map(|window| [window.pad_before, window.pad_after]);
        }
        _ => fail!("it is not a convolution"),
    }

    let frame = Frame { input: image.size, padding, extra, winograd: site.target.options.winograd };
    let mut bias = site.optional(2);
    if let Some(shape) = bias.map(|bias| site.shape_of(bias)) {
        ensure!(shape[..] == [outputs], "its bias has shape {shape:?}, for {outputs} channels");
    }
    let shape = [image.batch, outputs, size[0], size[1]];
    let mut result = match filter {
        Some(filter) => {
            let known = bias.take_if(|&mut bias| site.net.values[bias].constant.is_some());
            let bias = known.map(|bias| site.data(bias)).transpose()?;
            let step = Conv { filter, frame, epilogue: Epilogue { bias, ..Epilogue::default() } };
            let _valid = step.convolution()?;
            site.emit(step, &[image.value], &shape)?
        }
        None => {
            site.emit(ConvByInput { geometry, frame }, &[image.value, site.input(1)], &shape)?
        }
    };
    if let Some(bias) = bias {
        let bias = site.reshape(bias, &[outputs, 1, 1])?;
        result = combine(site, Binary::Add, result, bias)?;
    }
    image.finish(site, result)
}

/// What a transposed convolution cuts from both ends of an axis, what it adds at the end, and the
/// size that results. `spread` is the size before either, and `scaled` the input's times the stride.
fn crop(
    options: &ConvTranspose,
    axes: usize,
    axis: usize,
    spread: usize,
    scaled: usize,
) -> Result<([usize; 2], usize, usize), Fault> {
    let extra = per_axis("output padding", &options.output_padding, axes, 0)?[axis];
    let whole = spread.saturating_add(extra);
    let size = match fixed_padding(&options.padding, axes)? {
        _ if !options.output_size.is_empty() => {
            per_axis("output size", &options.output_size, axes, 1)?[axis]
        }
        None => scaled,
        Some(fixed) => {
            let (before, after) = fixed[axis];
            ensure!(
                whole > before + after,
                "padding {fixed:?} leaves nothing of an axis of {whole}"
            );
            return Ok(([before, after], extra, whole - before - after));
        }
    };
    let (before, after) = halves(whole.saturating_sub(size), &options.padding);
    Ok(([before, after], extra + size.saturating_sub(whole), size))
}

/// How a filter lies over images of one size. Pairs are `[rows, columns]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub(crate) input: [usize; 2],
    /// `[[top, bottom], [left, right]]`.
    pub(crate) padding: [[usize; 2]; 2],
    /// The output padding of a transposed convolution.
    pub(crate) extra: [usize; 2],
    pub(crate) winograd: bool,
}

impl Frame {
    fn around(self, filter: &Filter) -> Result<Convolution<'_>, Fault> {
        let layer = Convolution::with_output_padding(filter, self.input, self.padding, self.extra)?;
        Ok(layer.winograd(self.winograd))
    }
}

/// A convolution by packed weights. Its inputs are a 4-D image and the residuals.
#[derive(Clone, Debug)]
pub(crate) struct Conv {
    pub(crate) filter: Arc<Filter>,
    pub(crate) frame: Frame,
    pub(crate) epilogue: Epilogue,
}

impl Conv {
    /// The kernel's form of it, with the bias and the activation.
    pub(crate) fn convolution(&self) -> Result<Convolution<'_>, Fault> {
        let layer = self.frame.around(&self.filter)?;
        let layer = self
            .epilogue
            .bias
            .iter()
            .filter_map(|bias| bias.as_slice())
            .fold(layer, Convolution::bias);
        Ok(self.epilogue.activation.into_iter().fold(layer, Convolution::activation))
    }

    /// The same convolution, for its input without a border of zeros.
    pub(crate) fn padded_by(&self, border: [(usize, usize); 2]) -> Option<Self> {
        let mut conv = self.clone();
        for (axis, (before, after)) in border.into_iter().enumerate() {
            conv.frame.input[axis] -= before + after;
            conv.frame.padding[axis][0] += before;
            conv.frame.padding[axis][1] += after;
        }
        (!self.filter.geometry().transposed && conv.convolution().is_ok()).then_some(conv)
    }
}

/// The multiply-adds of `weights` weights, each of which meets each pixel of one side once.
fn multiply_adds(net: &Net, node: &Node, geometry: Geometry, weights: usize) -> u64 {
    let shape = net.shape(if geometry.transposed { node.inputs[0] } else { node.outputs[0] });
    ((shape[0] * shape[2] * shape[3]) as u64).saturating_mul(weights as u64)
}

impl Step for Conv {
    fn kind(&self) -> &'static str {
        if self.filter.geometry().transposed { "ConvTranspose" } else { "Conv" }
    }

    fn order(&self, _: usize) -> Order {
        Order::ChannelsLast
    }

    fn multiply_adds(&self, net: &Net, node: &Node) -> u64 {
        multiply_adds(net, node, self.filter.geometry(), weight_count(&self.filter))
    }

    fn run(&self, mut call: Call) -> Lowered {
        let (Frame { padding, extra, winograd, .. }, executor) = (self.frame, call.executor);
        let [residual, residual_after] = self.epilogue.residual_views(&call)?;
        let mut options =
            Conv2d::new().padding_sides(padding).output_padding(extra).winograd(winograd);
        options =
            self.epilogue.bias.iter().fold(options, |options, bias| options.bias(bias.view()));
        options = residual.into_iter().fold(options, Conv2d::residual);
        options = self.epilogue.activation.into_iter().fold(options, Conv2d::activation);
        options = residual_after.into_iter().fold(options, Conv2d::residual_after);
        executor.conv(call.input(0)?, &self.filter, &options, call.output()?)?;
        Ok(())
    }
}

/// A convolution whose weights are its second input, and are packed on every run.
#[derive(Debug)]
struct ConvByInput {
    geometry: Geometry,
    frame: Frame,
}

impl Step for ConvByInput {
    fn kind(&self) -> &'static str {
        "Conv"
    }

    fn order(&self, _: usize) -> Order {
        Order::ChannelsLast
    }

    fn multiply_adds(&self, net: &Net, node: &Node) -> u64 {
        multiply_adds(net, node, self.geometry, net.values[node.inputs[1]].len())
    }

    fn run(&self, call: Call) -> Lowered {
        let filter = filter(call.input(1)?, self.geometry)?.into();
        Conv { filter, frame: self.frame, epilogue: Epilogue::default() }.run(call)
    }
}
