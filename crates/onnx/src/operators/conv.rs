//! Convolutions.

use bandwise_graph::Op;
use bandwise_graph::op::{Conv, ConvTranspose};

use super::window::{MAX_SPATIAL_AXES, Window};
use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::recipe::{Recipe, direct, recipe};

/// Conv, in every opset.
pub(super) fn conv(node: &mut Node) -> Result<Recipe> {
    let ConvAttributes { options, kernel } = ConvAttributes::read(node)?;
    with_checked_kernel(Op::Conv(options), kernel)
}

/// ConvInteger, from opset 10.
pub(super) fn conv_integer(node: &mut Node) -> Result<Recipe> {
    let ConvAttributes { options, kernel } = ConvAttributes::read(node)?;
    with_checked_kernel(Op::ConvInteger(options), kernel)
}

/// DeformConv, from opset 19.
pub(super) fn deform_conv(node: &mut Node) -> Result<Recipe> {
    let ConvAttributes { options, kernel } = ConvAttributes::read(node)?;
    let offset_groups = node.size_or("offset_group", 1)?;
    with_checked_kernel(Op::DeformConv { conv: options, offset_groups }, kernel)
}

/// ConvTranspose, in every opset.
pub(super) fn conv_transpose(node: &mut Node) -> Result<Recipe> {
    let ConvAttributes { options: conv, kernel } = ConvAttributes::read(node)?;
    let output_shape = node.sizes("output_shape")?;
    let options = ConvTranspose::new()
        .strides(conv.strides)
        .dilations(conv.dilations)
        .padding(conv.padding)
        .groups(conv.groups)
        .output_padding(node.sizes("output_padding")?);
    recipe(move |context| {
        check_kernel(context, &kernel)?;
        let output_size = spatial_sizes(&output_shape, spatial_axes(context, &kernel));
        context.add_node_on_inputs(Op::ConvTranspose(options.output_size(output_size)))
    })
}

/// Col2Im, from opset 18.
pub(super) fn col2im(node: &mut Node) -> Result<Recipe> {
    let Window { strides, dilations, padding, .. } = Window::read(node)?;
    direct(Op::Col2Im(Conv::new().strides(strides).dilations(dilations).padding(padding)))
}

/// The attributes that all convolutions have.
struct ConvAttributes {
    options: Conv,
    /// The kernel's size, which is empty unless the node states it.
    kernel: Vec<usize>,
}

impl ConvAttributes {
    fn read(node: &mut Node) -> Result<Self> {
        let Window { kernel, strides, dilations, padding } = Window::read(node)?;
        let groups = node.size_or("group", 1)?;
        let options =
            Conv::new().strides(strides).dilations(dilations).padding(padding).groups(groups);
        Ok(Self { options, kernel })
    }
}

fn with_checked_kernel(op: Op, kernel: Vec<usize>) -> Result<Recipe> {
    recipe(move |context| {
        check_kernel(context, &kernel)?;
        context.add_node_on_inputs(op)
    })
}

/// Checks a stated kernel size against the weights, from which the graph takes the size.
fn check_kernel(context: &ImportContext, kernel: &[usize]) -> Result<()> {
    if let Some(shape) = constant_weight_shape(context)
        && !kernel.is_empty()
        && shape.get(2..) != Some(kernel)
    {
        invalid!("kernel_shape is {kernel:?}, but the weights have shape {shape:?}");
    }
    Ok(())
}

/// The shape of a convolution's weights, if they are constant. The kernel's size follows two axes
/// of channels.
fn constant_weight_shape<'a>(context: &'a ImportContext) -> Option<&'a [usize]> {
    context.constant_shape(context.input(1)?)
}

/// The number of spatial axes, if a stated kernel size or constant weights tell it.
fn spatial_axes(context: &ImportContext, kernel: &[usize]) -> Option<usize> {
    if !kernel.is_empty() {
        return Some(kernel.len());
    }
    constant_weight_shape(context)?.len().checked_sub(2)
}

/// The spatial part of an `output_shape`. Some exporters put the batch and the channels before it.
fn spatial_sizes(output_shape: &[usize], spatial_axes: Option<usize>) -> &[usize] {
    let has_batch_and_channels = match spatial_axes {
        Some(axes) => output_shape.len() == axes + 2,
        None => output_shape.len() > MAX_SPATIAL_AXES,
    };
    if has_batch_and_channels { &output_shape[2..] } else { output_shape }
}
