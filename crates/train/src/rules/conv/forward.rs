//! Rewrites a convolution of signals, images or volumes as planar convolutions.
//!
//! Each function's `inputs` are the convolution's input, its weights, and its bias if it has one.

use bandwise_conv::Geometry;
use bandwise_graph::shaped::{self, Convolution};
use bandwise_graph::{Op, Value};
use bandwise_tensor::stages::VolumeGeometry;

use super::planar::PlanarConv;
use super::{COLUMN_AXIS, ROW_AXIS};
use crate::builder::Builder;
use crate::error::Result;
use crate::node::CHANNEL_AXIS;
use crate::positions::DATA;
use crate::positions::conv_input::{BIAS, WEIGHTS};

/// Images are stacked only if they have at most this many rows.
const MAX_STACKED_ROWS: usize = 16;
/// Images are stacked only if the filter has at least this many weights.
const MIN_STACKED_WEIGHTS: usize = 1 << 18;
/// The number of output rows in one tile of Winograd's method.
const WINOGRAD_TILE_ROWS: usize = 4;

/// The rank of a batch of signals, which is `[batch, channels, length]`.
const SIGNALS_RANK: usize = 3;
/// The rank of a batch of volumes, which is `[batch, channels, depth, rows, columns]`.
const VOLUMES_RANK: usize = 5;
/// The axis of the depth, both in a batch of volumes and in their filter.
const DEPTH_AXIS: usize = 2;
/// The axis of the depth once it has been moved in front of the channels.
const PLANE_AXIS: usize = 1;

/// Adds any convolution to the graph, as convolutions over two axes.
pub(crate) fn add_planar(builder: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Value> {
    let input_shape = builder.shape(inputs[DATA]);
    let weights_shape = builder.shape(inputs[WEIGHTS]);
    let Ok(convolution) = shaped::convolution(op, input_shape, weights_shape) else {
        // Adding the node fails for the same reason, and that error has the node's name.
        return builder.apply(op.clone(), inputs);
    };

    let conv = PlanarConv::new(&convolution);
    match input_shape.len() {
        SIGNALS_RANK => convolve_signals(builder, conv, inputs),
        VOLUMES_RANK => convolve_volumes(builder, &convolution, inputs),
        _ if stacking_pays(builder, conv, inputs) => convolve_stacked(builder, conv, inputs),
        _ => conv.apply(builder, inputs),
    }
}

/// Convolves signals as images of one row.
fn convolve_signals(builder: &mut Builder, conv: PlanarConv, inputs: &[Value]) -> Result<Value> {
    // The input and the weights each get an axis of one row. The bias needs none.
    let mut inputs = inputs.to_vec();
    for operand in &mut inputs[DATA..=WEIGHTS] {
        let mut shape = builder.owned_shape(*operand);
        shape.insert(ROW_AXIS, 1);
        *operand = builder.reshape(*operand, &shape)?;
    }

    let images = conv.apply(builder, &inputs)?;
    let mut shape = builder.owned_shape(images);
    shape.remove(ROW_AXIS);
    builder.reshape(images, &shape)
}

/// Whether [`convolve_stacked`] suits a convolution, and is faster than taking each image alone.
fn stacking_pays(builder: &Builder, conv: PlanarConv, inputs: &[Value]) -> bool {
    let &[images, _, rows, _] = builder.shape(inputs[DATA]) else {
        return false;
    };
    let weights = inputs[WEIGHTS];

    let is_dominated_by_weights = images > 1
        && rows <= MAX_STACKED_ROWS
        && builder.element_count(weights) >= MIN_STACKED_WEIGHTS;
    let is_plain_winograd = builder.allows_winograd()
        && conv.geometry == Geometry::new()
        && builder.shape(weights)[ROW_AXIS..] == [3, 3];
    // The zeros between two images stand in for their padding, and cost nothing if they fit in the
    // rest of an image's last tile.
    let [pad_top, _] = conv.pad_before;
    let [pad_bottom, _] = conv.pad_after;
    let zeros_fit = pad_top == 1 && pad_bottom == 1 && rows % WINOGRAD_TILE_ROWS != 0;
    is_dominated_by_weights && is_plain_winograd && zeros_fit
}

/// Convolves small images as one tall image, with rows of zeros between them. A large filter is then
/// fetched and transformed once for many images, rather than once for each.
fn convolve_stacked(builder: &mut Builder, conv: PlanarConv, inputs: &[Value]) -> Result<Value> {
    let &[images, channels, rows, columns] = builder.shape(inputs[DATA]) else {
        unreachable!("only images are stacked");
    };
    let padded_rows = rows.next_multiple_of(WINOGRAD_TILE_ROWS);

    let padded = builder.pad(inputs[DATA], ROW_AXIS, 0, (padded_rows - rows) as i64)?;
    let by_channel = builder.move_axis(padded, 0, 1)?;
    let mut inputs = inputs.to_vec();
    inputs[DATA] = builder.reshape(by_channel, &[1, channels, images * padded_rows, columns])?;
    let tall_output = conv.apply(builder, &inputs)?;

    let output_channels = builder.shape(tall_output)[CHANNEL_AXIS];
    let output_columns = builder.shape(tall_output)[COLUMN_AXIS];
    let by_channel =
        builder.reshape(tall_output, &[output_channels, images, padded_rows, output_columns])?;
    let by_image = builder.move_axis(by_channel, 1, 0)?;
    builder.slice(by_image, ROW_AXIS, 0..rows)
}

/// Convolves volumes as a sum over the filter's taps along the depth. For each tap, the planes that it
/// reads are a batch of images.
fn convolve_volumes(
    builder: &mut Builder,
    convolution: &Convolution,
    inputs: &[Value],
) -> Result<Value> {
    let is_transposed = convolution.geometry.planar.transposed;
    let [[pad_before, pad_after], _rows, _columns] = convolution.frame.padding;
    let weights = inputs[WEIGHTS];
    let depth_taps = builder.shape(weights)[DEPTH_AXIS];

    // Until the end, the axes are `[volumes, depth, channels, rows, columns]`.
    let mut planes = builder.move_axis(inputs[DATA], DEPTH_AXIS as isize, PLANE_AXIS as isize)?;
    if !is_transposed {
        planes = builder.pad(planes, PLANE_AXIS, pad_before as i64, pad_after as i64)?;
    }

    let mut total = convolve_depth_tap(builder, convolution, planes, weights, 0)?;
    for tap in 1..depth_taps {
        let term = convolve_depth_tap(builder, convolution, planes, weights, tap)?;
        total = builder.add(total, term)?;
    }

    if is_transposed {
        // The padding of a transposed convolution crops its output.
        let end = builder.shape(total)[PLANE_AXIS] - pad_after;
        total = builder.slice(total, PLANE_AXIS, pad_before..end)?;
    }
    if let Some(&bias) = inputs.get(BIAS) {
        let channels = builder.element_count(bias);
        let bias = builder.reshape(bias, &[channels, 1, 1])?;
        total = builder.add(total, bias)?;
    }
    builder.move_axis(total, PLANE_AXIS as isize, DEPTH_AXIS as isize)
}

/// The term that one tap along the depth adds to a convolution of volumes. Both `planes` and the
/// result are `[volumes, depth, channels, rows, columns]`.
fn convolve_depth_tap(
    builder: &mut Builder,
    convolution: &Convolution,
    planes: Value,
    weights: Value,
    tap: usize,
) -> Result<Value> {
    let VolumeGeometry { planar, stride, dilation } = convolution.geometry;
    let conv = PlanarConv::new(convolution);
    let input_depth = builder.shape(planes)[PLANE_AXIS];
    let tap_offset = tap * dilation;

    let mut filter_shape = builder.owned_shape(weights);
    let depth_taps = filter_shape.remove(DEPTH_AXIS);
    let filter_extent = (depth_taps - 1) * dilation + 1;
    let tap_weights = builder.slice(weights, DEPTH_AXIS, tap..tap + 1)?;
    let tap_weights = builder.reshape(tap_weights, &filter_shape)?;

    if planar.transposed {
        // The tap reads every plane, and writes every `stride`th.
        let term = convolve_planes(builder, conv, planes, tap_weights)?;
        let [extra_planes, _rows, _columns] = convolution.frame.output_padding;
        let output_depth = (input_depth - 1) * stride + filter_extent + extra_planes;
        builder.spread(term, PLANE_AXIS, tap_offset as i64, stride, output_depth)
    } else {
        // The tap reads every `stride`th plane, and writes every one.
        let window_starts = (input_depth + 1).saturating_sub(filter_extent);
        let range = tap_offset..tap_offset + window_starts;
        let read_planes = builder.strided_slice(planes, PLANE_AXIS, range, stride)?;
        convolve_planes(builder, conv, read_planes, tap_weights)
    }
}

/// Convolves each plane of `[volumes, depth, channels, rows, columns]` as an image.
fn convolve_planes(
    builder: &mut Builder,
    conv: PlanarConv,
    planes: Value,
    weights: Value,
) -> Result<Value> {
    let &[volumes, depth, channels, rows, columns] = builder.shape(planes) else {
        unreachable!("a batch of volumes has five axes");
    };
    let images = builder.reshape(planes, &[volumes * depth, channels, rows, columns])?;
    let outputs = conv.apply(builder, &[images, weights])?;

    let mut output_shape = vec![volumes, depth];
    output_shape.extend(&builder.shape(outputs)[1..]);
    builder.reshape(outputs, &output_shape)
}
