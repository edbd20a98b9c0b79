//! Operators over the spatial axes of an image.

use bandwise_graph::op::{
    Aspect, Blocks, Conv, ConvTranspose, Coordinates, Interpolation, PadMode, Padding, Pool,
    Resize, Rounding,
};
use bandwise_graph::{Op, Value};

use crate::error::{Result, invalid};
use crate::node::{Node, saturate};
use crate::site::{Recipe, Site, direct, recipe, with_inputs};

/// The attributes that convolutions and pools share.
struct Window {
    kernel: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    padding: Padding,
}

fn window(node: &mut Node) -> Result<Window> {
    let (kernel, pads) = (node.sizes("kernel_shape")?, node.sizes("pads")?);
    let (strides, dilations) = (node.sizes("strides")?, node.sizes("dilations")?);
    let axes = kernel.len().max(strides.len());
    if axes > 2 {
        node.lack(format_args!("{axes} spatial axes"));
    }
    let modes = [
        ("NOTSET", None),
        ("VALID", Some(Padding::None)),
        ("SAME_UPPER", Some(Padding::SameUpper)),
        ("SAME_LOWER", Some(Padding::SameLower)),
    ];
    let (before, after) = pads.split_at(pads.len() / 2);
    let padding = match node.choice("auto_pad", &modes)? {
        Some(_) if pads.iter().any(|&pad| pad > 0) => invalid!("it has both auto_pad and pads"),
        Some(automatic) => automatic,
        None if pads.is_empty() => Padding::None,
        None if before.len() != after.len() => invalid!("pads {pads:?} are not two for each axis"),
        None => Padding::Explicit(before.iter().copied().zip(after.iter().copied()).collect()),
    };
    Ok(Window { kernel, strides, dilations, padding })
}

pub(super) fn conv(node: &mut Node) -> Result<Recipe> {
    let Window { kernel, strides, dilations, padding } = window(node)?;
    let options = Conv::new().strides(strides).dilations(dilations).padding(padding);
    with_kernel(Op::Conv(options.groups(node.size("group")?.unwrap_or(1))), kernel)
}

pub(super) fn conv_transpose(node: &mut Node) -> Result<Recipe> {
    let Window { kernel, strides, dilations, padding } = window(node)?;
    let mut output_size = node.sizes("output_shape")?;
    if output_size.len() > 2 {
        // Some exporters put the batch and the channels first.
        output_size.drain(..2);
    }
    let options = ConvTranspose::new()
        .strides(strides)
        .dilations(dilations)
        .padding(padding)
        .groups(node.size("group")?.unwrap_or(1))
        .output_padding(node.sizes("output_padding")?)
        .output_size(output_size);
    with_kernel(Op::ConvTranspose(options), kernel)
}

/// The kernel's size comes from the weights. A stated one must agree with them.
fn with_kernel(op: Op, kernel: Vec<usize>) -> Result<Recipe> {
    recipe(move |site| {
        let weights = site.input(1).and_then(|weights| site.graph.constant_value(weights));
        if let Some(shape) = weights.map(|weights| weights.shape())
            && !kernel.is_empty()
            && shape.get(2..) != Some(&kernel)
        {
            invalid!("kernel_shape is {kernel:?}, but the weights have shape {shape:?}");
        }
        site.apply_to_inputs(op)
    })
}

fn pool(node: &mut Node) -> Result<Pool> {
    let Window { kernel, strides, dilations, padding } = window(node)?;
    let options = Pool::new().size(kernel).strides(strides).dilations(dilations).padding(padding);
    Ok(options.ceil_mode(node.flag("ceil_mode", false)?))
}

pub(super) fn average_pool(node: &mut Node) -> Result<Recipe> {
    direct(Op::AveragePool(pool(node)?.count_padding(node.flag("count_include_pad", false)?)))
}

pub(super) fn max_pool(node: &mut Node) -> Result<Recipe> {
    if node.has_extra_outputs() {
        node.lack("the output of indices");
    }
    node.without_effect(&["storage_order"]);
    direct(Op::MaxPool(pool(node)?))
}

pub(super) fn blocks(node: &mut Node) -> Result<Blocks> {
    let options = Blocks::new().size(node.required("blocksize", Node::size)?);
    Ok(options.channel_major(node.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

pub(super) fn pad(node: &mut Node) -> Result<Recipe> {
    let modes = [
        ("constant", PadMode::Constant),
        ("edge", PadMode::Edge),
        ("reflect", PadMode::Reflect),
        ("wrap", PadMode::Wrap),
    ];
    let op = Op::Pad(node.choice("mode", &modes)?);
    if node.opset >= 11 {
        return direct(op);
    }
    let (pads, value) = (node.required("pads", Node::ints)?, node.float("value", 0.0)?);
    with_inputs(move |site, [x]| {
        let inputs = [x, site.list(&pads)?, site.scalar_like(value, x)?];
        site.apply(op, &inputs)
    })
}

pub(super) fn resize(node: &mut Node) -> Result<Recipe> {
    if node.opset < 11 {
        return first_resize(node);
    }
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Floor),
        ("ceil", Rounding::Ceil),
    ];
    let nearest = Interpolation::Nearest(node.choice("nearest_mode", &roundings)?);
    let cubic = Interpolation::Cubic {
        coefficient: node.float("cubic_coeff_a", -0.75)?,
        exclude_outside: node.flag("exclude_outside", false)?,
    };
    let modes = [("nearest", nearest), ("linear", Interpolation::Linear), ("cubic", cubic)];
    let coordinates = [
        ("half_pixel", Coordinates::HalfPixel),
        ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
        ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
        ("tf_half_pixel_for_nn", Coordinates::TfHalfPixelForNearest),
        ("align_corners", Coordinates::AlignCorners),
        ("asymmetric", Coordinates::Asymmetric),
    ];
    let aspects = [
        ("stretch", Aspect::Stretch),
        ("not_larger", Aspect::NotLarger),
        ("not_smaller", Aspect::NotSmaller),
    ];
    let axes: Vec<_> = node.ints("axes")?.into_iter().flatten().map(saturate).collect();
    let options = Resize::new()
        .interpolation(node.choice("mode", &modes)?)
        .coordinates(node.choice("coordinate_transformation_mode", &coordinates)?)
        .aspect(node.choice("keep_aspect_ratio_policy", &aspects)?)
        .axes(axes);
    node.only("antialias", 0)?;
    // Only `tf_crop_and_resize` uses this and the region, which is input 1.
    node.without_effect(&["extrapolation_value"]);
    recipe(|site| {
        let [x] = site.leading(3)?;
        site.apply_optional(Op::Resize(options), &[Some(x), site.input(2), site.input(3)])
    })
}

/// Whether Upsample, or Resize in opset 10, is linear rather than nearest.
fn is_linear(node: &mut Node) -> Result<bool> {
    node.choice("mode", &[("nearest", false), ("linear", true), ("bilinear", true)])
}

fn asymmetric(site: &mut Site, how: Interpolation, x: Value, scales: Value) -> Result<Value> {
    let options = Resize::new().coordinates(Coordinates::Asymmetric).interpolation(how);
    site.apply(Op::Resize(options), &[x, scales])
}

pub(super) fn upsample(node: &mut Node) -> Result<Recipe> {
    let nearest = Interpolation::Nearest(Rounding::Floor);
    let how = if is_linear(node)? { Interpolation::Linear } else { nearest };
    if node.opset >= 9 {
        return with_inputs(move |site, [x, scales]| asymmetric(site, how, x, scales));
    }
    let scales = node.required("scales", Node::floats)?;
    with_inputs(move |site, [x]| site.list(&scales).and_then(|list| asymmetric(site, how, x, list)))
}

/// In opset 10 the nearest sample is the earlier on an axis that grows, and the later on one that
/// shrinks.
fn first_resize(node: &mut Node) -> Result<Recipe> {
    let linear = is_linear(node)?;
    with_inputs(move |site, [mut x, mut scales]| {
        if linear {
            return asymmetric(site, Interpolation::Linear, x, scales);
        }
        if site.constant::<f32>(scales).is_none_or(|known| known.iter().any(|&scale| scale < 1.0)) {
            let one = site.scalar(1.0f32)?;
            let shrinking = site.apply(Op::Min, &[scales, one])?;
            x = asymmetric(site, Interpolation::Nearest(Rounding::Ceil), x, shrinking)?;
            scales = site.apply(Op::Max, &[scales, one])?;
        }
        asymmetric(site, Interpolation::Nearest(Rounding::Floor), x, scales)
    })
}
