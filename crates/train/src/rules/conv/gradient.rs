//! The gradients of a planar convolution.

use bandwise_conv::{BatchSizes, WeightGradient};
use bandwise_graph::{Value, shaped};

use super::planar::PlanarConv;
use super::{COLUMN_AXIS, ROW_AXIS};
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::node::{CHANNEL_AXIS, Node};
use crate::positions::DATA;
use crate::positions::conv_input::{BIAS, WEIGHTS};
use crate::rules::context::RuleContext;
use crate::stages;

/// For `y = conv(x, weights) + bias`:
///
/// ```text
/// dbias         = the sum of dy over all images and pixels
/// dweights[tap] = the sum of dy[pixel] * x[what the tap reads for that pixel]
/// dx            = conv_transpose(dy, weights)
/// ```
///
/// For a transposed layer, `x` and `dy` trade places in `dweights`, and `dx = conv(dy, weights)`.
pub(in crate::rules) fn conv(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    let input_shape = cx.input_shape(node, DATA);
    let weights_shape = cx.input_shape(node, WEIGHTS);
    let conv = PlanarConv::new(&shaped::convolution(&node.op, &input_shape, &weights_shape)?);

    cx.add_gradient(node.input(BIAS), |cx| {
        let output_channels = cx.shape(output_grad)[CHANNEL_AXIS];
        let image_axis = 0;
        let sums = cx.sum(output_grad, &[image_axis, ROW_AXIS, COLUMN_AXIS])?;
        cx.reshape(sums, &[output_channels])
    })?;
    cx.add_gradient(node.input(WEIGHTS), |cx| {
        let x = cx.saved_input(node, DATA)?;
        if conv.geometry.transposed {
            weight_gradient(cx, conv, &weights_shape, output_grad, x)
        } else {
            weight_gradient(cx, conv, &weights_shape, x, output_grad)
        }
    })?;
    cx.add_gradient(node.input(DATA), |cx| {
        let weights = cx.saved_input(node, WEIGHTS)?;
        let input_size = [input_shape[ROW_AXIS], input_shape[COLUMN_AXIS]];
        input_gradient(cx, conv, weights, output_grad, input_size)
    })
}

/// The rows and columns of a batch of images, or of a filter.
fn spatial_size(builder: &Builder, value: Value) -> [usize; 2] {
    let shape = builder.shape(value);
    [shape[ROW_AXIS], shape[COLUMN_AXIS]]
}

/// Computes the gradient of the weights. The filter's windows slide over `windowed`, and `per_window`
/// has a pixel for each of them. In an ordinary convolution these are `x` and `dy`.
fn weight_gradient(
    builder: &mut Builder,
    conv: PlanarConv,
    weights_shape: &[usize],
    windowed: Value,
    per_window: Value,
) -> Result<Value> {
    let &[outputs, group_inputs, rows, columns] = weights_shape else {
        unreachable!("the weights of a planar convolution have four axes");
    };
    let sums = if takes_large_patches(conv, [rows, columns]) {
        sum_over_patches(builder, [rows, columns], windowed, per_window)?
    } else {
        sum_over_windows(builder, conv, weights_shape, windowed, per_window)?
    };
    // The sums have the taps first, and the weights have them last.
    let sums = builder.reshape(sums, &[rows, columns, group_inputs, outputs])?;
    builder.permute(sums, &[3, 2, 0, 1])
}

/// Computes the sums of [`weight_gradient`] for any convolution, as `[taps, group inputs, outputs]`.
fn sum_over_windows(
    builder: &mut Builder,
    conv: PlanarConv,
    weights_shape: &[usize],
    windowed: Value,
    per_window: Value,
) -> Result<Value> {
    let sizes = BatchSizes {
        images: builder.shape(windowed)[0],
        input: spatial_size(builder, windowed),
        output: spatial_size(builder, per_window),
        pad_before: conv.pad_before,
    };
    let kernel = WeightGradient::new(weights_shape, conv.geometry.transposed(false), sizes)
        .map_err(|error| Error::Invalid(format!("node {:?}: {error}", builder.node_name)))?
        .winograd(builder.allows_winograd());

    let windowed = builder.channels_last(windowed)?;
    let per_window = builder.channels_last(per_window)?;
    let parts_shape = kernel.shape();
    let stage = stages::weight_gradient(kernel);
    let parts = builder.apply_stage(stage, &[windowed, per_window], &parts_shape)?;
    builder.sum_to(parts, &parts_shape[1..])
}

/// Whether a convolution cuts its input into large patches that do not overlap, as the first layer of
/// a vision transformer does.
fn takes_large_patches(conv: PlanarConv, filter_size: [usize; 2]) -> bool {
    /// With fewer taps, the kernel for any convolution takes enough channels at a time.
    const MIN_TAPS: usize = 64;

    let [rows, columns] = filter_size;
    let geometry = conv.geometry;
    let windows_adjoin = geometry.stride == filter_size && geometry.dilation == [1, 1];
    let is_padded = conv.pad_before != [0, 0] || conv.pad_after != [0, 0];
    windows_adjoin && !is_padded && geometry.groups == 1 && rows * columns >= MIN_TAPS
}

/// Computes the sums of [`weight_gradient`] for a convolution that [`takes_large_patches`], as
/// `[taps * inputs, outputs]`. With a row for each patch, they are one matrix product.
fn sum_over_patches(
    builder: &mut Builder,
    [patch_rows, patch_columns]: [usize; 2],
    windowed: Value,
    per_window: Value,
) -> Result<Value> {
    let &[images, outputs, grid_rows, grid_columns] = builder.shape(per_window) else {
        unreachable!("a batch of images has four axes");
    };
    let patch_count = images * grid_rows * grid_columns;
    let patch_row_len = patch_columns * builder.shape(windowed)[CHANNEL_AXIS];

    let covered = builder.slice(windowed, ROW_AXIS, 0..grid_rows * patch_rows)?;
    let covered = builder.slice(covered, COLUMN_AXIS, 0..grid_columns * patch_columns)?;
    let pixels = builder.channels_last(covered)?;
    let by_image_row =
        builder.reshape(pixels, &[images * grid_rows, patch_rows, grid_columns, patch_row_len])?;
    let by_patch = builder.permute(by_image_row, &[0, 2, 1, 3])?;
    let patches = builder.reshape(by_patch, &[patch_count, patch_rows * patch_row_len])?;

    let per_patch = builder.channels_last(per_window)?;
    let per_patch = builder.reshape(per_patch, &[patch_count, outputs])?;
    builder.transposed_matmul(patches, per_patch)
}

/// Computes the gradient of an input that has `input_size` rows and columns.
fn input_gradient(
    builder: &mut Builder,
    conv: PlanarConv,
    weights: Value,
    output_grad: Value,
    input_size: [usize; 2],
) -> Result<Value> {
    let geometry = conv.geometry;
    if geometry.transposed {
        let ordinary =
            PlanarConv { geometry: geometry.transposed(false), output_padding: [0, 0], ..conv };
        let sums = ordinary.apply(builder, &[output_grad, weights])?;
        // Output padding may have made space for more windows than the input has pixels.
        let [input_rows, input_columns] = input_size;
        let sums = builder.slice(sums, ROW_AXIS, 0..input_rows)?;
        return builder.slice(sums, COLUMN_AXIS, 0..input_columns);
    }

    // The distance from the filter's first tap to its last, along each axis.
    let filter_size = spatial_size(builder, weights);
    let reach = [0, 1].map(|axis| (filter_size[axis] - 1) * geometry.dilation[axis]);

    let is_padding_within_reach =
        (0..2).all(|axis| conv.pad_before[axis].max(conv.pad_after[axis]) <= reach[axis]);
    if geometry.stride == [1, 1] && is_padding_within_reach {
        // The transposed convolution then equals an ordinary one, which can take Winograd's method.
        let ordinary = PlanarConv {
            pad_before: [0, 1].map(|axis| reach[axis] - conv.pad_before[axis]),
            pad_after: [0, 1].map(|axis| reach[axis] - conv.pad_after[axis]),
            ..conv
        };
        let adjoint = adjoint_filter(builder, weights, geometry.groups)?;
        return ordinary.apply(builder, &[output_grad, adjoint]);
    }

    // The windows may stop short of the input's end. Output padding restores the rest.
    let output_size = spatial_size(builder, output_grad);
    let output_padding = [0, 1].map(|axis| {
        let padded_len = input_size[axis] + conv.pad_before[axis] + conv.pad_after[axis];
        let covered_len = (output_size[axis] - 1) * geometry.stride[axis] + reach[axis] + 1;
        padded_len - covered_len
    });
    let transposed = PlanarConv { geometry: geometry.transposed(true), output_padding, ..conv };
    transposed.apply(builder, &[output_grad, weights])
}

/// Mirrors a filter along its rows and columns, and swaps the input and output channels of each group.
fn adjoint_filter(builder: &mut Builder, weights: Value, groups: usize) -> Result<Value> {
    let &[outputs, group_inputs, rows, columns] = builder.shape(weights) else {
        unreachable!("the weights of a planar convolution have four axes");
    };
    let group_outputs = outputs / groups;

    let mirrored = builder.flip(weights, ROW_AXIS)?;
    let mirrored = builder.flip(mirrored, COLUMN_AXIS)?;
    let by_group =
        builder.reshape(mirrored, &[groups, group_outputs, group_inputs, rows, columns])?;
    let swapped = builder.move_axis(by_group, 1, 2)?;
    builder.reshape(swapped, &[groups * group_inputs, group_outputs, rows, columns])
}
