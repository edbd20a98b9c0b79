//! Deformable convolution, whose taps are moved by offsets and scaled by factors.
//!
//! As in im2col, one step writes out what each tap of each window reads, and a matrix product then
//! applies the weights.

use bandwise_ops::Binary;
use bandwise_ops::sampling::Deformation;
use bandwise_ops::sliding::SlidingWindows;

use super::axes::join_shapes;
use super::elementwise::combine;
use super::matmul::multiply;
use super::sampling::{channels_last, rows_as_images};
use super::steps::{by_rows, output_rows};
use super::window::{Image, pad_windows, unpadded_windows};
use crate::error::ensure;
use crate::ir::{Id, Lowered, Lowering, checked_len, op};

// The positions of the node's inputs.
const IMAGES: usize = 0;
const WEIGHTS: usize = 1;
const OFFSETS: usize = 2;
const BIAS: usize = 3;
const FACTORS: usize = 4;

/// The cost of sampling one channel for one tap, in simple operations.
const SAMPLE_OPERATIONS: f64 = 16.0;

/// Lowers `Op::DeformConv`.
pub(super) fn deform_conv(cx: &mut Lowering, options: &op::Conv, offset_groups: usize) -> Lowered {
    let weights_shape = cx.shape(WEIGHTS);
    ensure!(
        matches!(weights_shape.len(), 3..=5),
        "its weights {weights_shape:?} must have 3 to 5 axes"
    );
    let output_channels = weights_shape[0];
    let kernel_size = &weights_shape[2..];
    let taps = checked_len(kernel_size)?;
    let groups = options.groups;
    let Image { batch, channels, size: input_size } = Image::of_input(cx, kernel_size.len())?;
    ensure!(
        divides(groups, output_channels)
            && divides(offset_groups, channels)
            && weights_shape[1] * groups == channels,
        "weights {weights_shape:?} in {groups} groups, with {offset_groups} of offsets, do not \
         suit {channels} channels"
    );

    let mut windows = unpadded_windows(kernel_size, &options.strides, &options.dilations)?;
    let output_size = pad_windows(&mut windows, &options.padding, &input_size)?;
    let pixels_shape = join_shapes(&[&[batch], &output_size]);
    let sliding = SlidingWindows { windows: windows.to_vec(), input_size, output_size };
    let kernel = Deformation { sliding, groups: offset_groups };

    let samples = sample_taps(cx, kernel, &pixels_shape, taps)?;
    let mut sums = apply_weights(cx, samples, groups, taps)?;
    if let Some(bias) = cx.optional(BIAS) {
        let shape = cx.net.shape(bias);
        ensure!(
            shape == [output_channels],
            "its bias is {shape:?}, for {output_channels} channels"
        );
        sums = combine(cx, Binary::Add, sums, bias)?;
    }
    rows_as_images(cx, sums, &pixels_shape)
}

/// Whether `channels` can be divided into this many groups, none of which is empty.
fn divides(groups: usize, channels: usize) -> bool {
    (1..=channels).contains(&groups) && channels.is_multiple_of(groups)
}

/// Emits the step that samples the images. It writes a row of `[taps, channels]` for each output
/// pixel. `pixels_shape` is the batch and then the output's spatial sizes.
fn sample_taps(
    cx: &mut Lowering,
    kernel: Deformation,
    pixels_shape: &[usize],
    taps: usize,
) -> Lowered {
    let (batch, output_size) = pixels_shape.split_at(1);
    let factors_per_pixel = checked_len(&[kernel.groups, taps])?;
    let offsets_per_pixel = factors_per_pixel * output_size.len();
    let factors_shape = join_shapes(&[batch, &[factors_per_pixel], output_size]);
    let offsets_shape = join_shapes(&[batch, &[offsets_per_pixel], output_size]);

    let one = cx.constant(&[1.0f32], &[])?;
    let factors = match cx.optional(FACTORS) {
        Some(factors) => factors,
        None => cx.stretch(one, &factors_shape)?,
    };
    let images = channels_last(cx, cx.input(IMAGES))?;
    let offsets = checked_channels_last(cx, cx.input(OFFSETS), &offsets_shape)?;
    let factors = checked_channels_last(cx, factors, &factors_shape)?;

    let step = by_rows("DeformConv", SAMPLE_OPERATIONS, move |mut call, first_pixel| {
        let images = call.input(0)?;
        let offsets = call.input(1)?;
        let factors = call.input(2)?;
        let output = output_rows(&mut call)?;
        Ok(kernel.compute(call.isa(), images, offsets, factors, first_pixel, output)?)
    });
    let channels = cx.shape(IMAGES)[1];
    let samples_shape = [checked_len(pixels_shape)?, checked_len(&[taps, channels])?];
    cx.emit(step, &[images, offsets, factors], &samples_shape)
}

/// Checks the shape of the offsets or the factors, and moves their channels last.
fn checked_channels_last(cx: &mut Lowering, value: Id, expected: &[usize]) -> Lowered {
    let shape = cx.net.shape(value);
    ensure!(shape == expected, "its offsets or factors are {shape:?}, but must be {expected:?}");
    channels_last(cx, value)
}

/// Multiplies each group's samples by its weights. The result has a row of channels for each pixel.
fn apply_weights(cx: &mut Lowering, samples: Id, groups: usize, taps: usize) -> Lowered {
    let pixels = cx.net.shape(samples)[0];
    let weights_shape = cx.shape(WEIGHTS);
    let output_channels = weights_shape[0];
    let group_inputs = weights_shape[1];
    let group_outputs = output_channels / groups;

    // Each sum runs over the taps, and within a tap over the group's channels.
    let samples = cx.reshape(samples, &[pixels, taps, groups, group_inputs])?;
    let samples = cx.permute(samples, &[2, 0, 1, 3])?; // [groups, pixels, taps, group_inputs]
    let weights = cx.reshape(cx.input(WEIGHTS), &[groups, group_outputs, group_inputs, taps])?;
    let weights = cx.permute(weights, &[0, 3, 2, 1])?; // [groups, taps, group_inputs, group_outputs]
    let depth = taps * group_inputs;
    let samples = cx.reshape(samples, &[groups, pixels, depth])?;
    let weights = cx.reshape(weights, &[groups, depth, group_outputs])?;

    let sums = multiply(cx, samples, weights)?;
    let sums = cx.permute(sums, &[1, 0, 2])?; // [pixels, groups, group_outputs]
    cx.reshape(sums, &[pixels, output_channels])
}
