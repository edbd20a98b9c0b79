//! Convolutions, and the operators that rearrange or pad an image.

use super::*;

/// The attributes that convolutions and pools share.
pub(super) struct Window {
    pub(super) kernel: Vec<usize>,
    pub(super) strides: Vec<usize>,
    pub(super) dilations: Vec<usize>,
    pub(super) padding: Padding,
}

pub(super) fn window(node: &mut Node) -> Result<Window> {
    let (kernel, pads) = (node.sizes("kernel_shape")?, node.sizes("pads")?);
    let (strides, dilations) = (node.sizes("strides")?, node.sizes("dilations")?);
    let axes = kernel.len().max(strides.len());
    // Unpooling only scatters, which any rank can.
    if axes > 3 && node.proto.op_type != "MaxUnpool" {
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

/// The options that convolutions share, and the kernel's size if it is stated.
fn conv_options(node: &mut Node) -> Result<(Conv, Vec<usize>)> {
    let Window { kernel, strides, dilations, padding } = window(node)?;
    let options = Conv::new().strides(strides).dilations(dilations).padding(padding);
    Ok((options.groups(node.size("group")?.unwrap_or(1)), kernel))
}

pub(super) fn conv(node: &mut Node) -> Result<Recipe> {
    let (options, kernel) = conv_options(node)?;
    with_kernel(kernel, |_| Op::Conv(options))
}

pub(super) fn conv_integer(node: &mut Node) -> Result<Recipe> {
    let (options, kernel) = conv_options(node)?;
    with_kernel(kernel, |_| Op::ConvInteger(options))
}

pub(super) fn conv_transpose(node: &mut Node) -> Result<Recipe> {
    let ((conv, kernel), size) = (conv_options(node)?, node.sizes("output_shape")?);
    let options = ConvTranspose::new()
        .strides(conv.strides)
        .dilations(conv.dilations)
        .padding(conv.padding)
        .groups(conv.groups)
        .output_padding(node.sizes("output_padding")?);
    with_kernel(kernel, move |axes| {
        // Some exporters put the batch and the channels first.
        let has_more = axes.map_or(size.len() > 3, |axes| size.len() == axes + 2);
        Op::ConvTranspose(options.output_size(&size[2 * usize::from(has_more)..]))
    })
}

pub(super) fn deform_conv(node: &mut Node) -> Result<Recipe> {
    let ((conv, kernel), offset_groups) =
        (conv_options(node)?, node.size("offset_group")?.unwrap_or(1));
    with_kernel(kernel, move |_| Op::DeformConv { conv, offset_groups })
}

pub(super) fn col2im(node: &mut Node) -> Result<Recipe> {
    let Window { strides, dilations, padding, .. } = window(node)?;
    direct(Op::Col2Im(Conv::new().strides(strides).dilations(dilations).padding(padding)))
}

/// The kernel's size comes from the weights, and a stated one must agree with them. `op` is told
/// how many spatial axes there are, if that is known.
fn with_kernel(
    kernel: Vec<usize>,
    op: impl FnOnce(Option<usize>) -> Op + 'static,
) -> Result<Recipe> {
    recipe(move |site| {
        let weights = site.input(1).and_then(|weights| site.graph.constant_value(weights));
        let (shape, stated) =
            (weights.map(|it| it.shape()), Some(&kernel[..]).filter(|it| !it.is_empty()));
        if let Some(shape) = shape.filter(|shape| stated.is_some() && shape.get(2..) != stated) {
            invalid!("kernel_shape is {kernel:?}, but the weights have shape {shape:?}");
        }
        let axes = stated.or(shape.and_then(|shape| shape.get(2..))).map(<[usize]>::len);
        site.apply_to_inputs(op(axes))
    })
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

pub(super) fn center_crop_pad(node: &mut Node) -> Result<Recipe> {
    let axes = node.ints("axes")?;
    with_inputs(move |site, [x, sizes]| {
        let axes = if let Some(axes) = axes { site.list(&axes)? } else { site.axes_from(x, 0)? };
        let (shape, sizes) = (site.shape_of(x)?, site.cast(sizes, ElementType::I64)?);
        let own = site.apply(Op::Gather { axis: 0 }, &[shape, axes])?;
        let growth = site.apply(Op::Sub, &[sizes, own])?;
        let before = site.by(Op::Div, growth, 2.0)?;
        let after = site.apply(Op::Sub, &[growth, before])?;
        let pads = site.apply(Op::Concat { axis: 0 }, &[before, after])?;
        Ok(site
            .apply_optional(Op::Pad(PadMode::Constant), &[Some(x), Some(pads), None, Some(axes)])?
            [0])
    })
}
