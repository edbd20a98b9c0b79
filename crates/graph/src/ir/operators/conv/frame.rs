//! Works out how a convolution's kernel lies over its input, from its options and its shapes.

use bandwise_conv::Geometry;
use bandwise_tensor::stages::{VolumeFrame, VolumeGeometry};
use bandwise_view::Window;

use crate::error::{Fault, ensure, fail};
use crate::ir::operators::window::{
    fixed_padding, pad_windows, padding_per_axis, positive_per_axis, split_padding, to_three_axes,
    unpadded_windows,
};
use crate::ir::{Op, Shape, op};

/// The strides, dilations and groups of a convolution whose weights have this shape.
pub(crate) fn geometry(op: &Op, weights: &[usize]) -> Result<VolumeGeometry, Fault> {
    let (strides, dilations, groups) = match op.layer() {
        Op::Conv(options) | Op::ConvInteger(options) => {
            (&options.strides, &options.dilations, options.groups)
        }
        Op::ConvTranspose(options) => (&options.strides, &options.dilations, options.groups),
        _ => fail!("it is not a convolution"),
    };
    ensure!(matches!(weights.len(), 3..=5), "its weights {weights:?} must have 3 to 5 axes");
    ensure!(!weights.contains(&0), "its weights {weights:?} are empty");
    ensure!(
        groups > 0 && weights[0].is_multiple_of(groups),
        "{groups} groups do not divide the first axis of its weights {weights:?}"
    );

    let windows = unpadded_windows(&weights[2..], strides, dilations)?;
    let [depth, rows, columns] = to_three_axes(&windows, Window::new(1))?;
    let planar = Geometry::new()
        .groups(groups)
        .transposed(matches!(op.layer(), Op::ConvTranspose(_)))
        .stride([rows.stride, columns.stride])
        .dilation([rows.dilation, columns.dilation]);
    Ok(VolumeGeometry { planar, stride: depth.stride, dilation: depth.dilation })
}

/// How a kernel lies over an input of a known size, and the size of the output.
pub(crate) struct SizedFrame {
    /// The frame, which always has three spatial axes. Any that the convolution lacks come first.
    pub(crate) frame: VolumeFrame,
    /// The size of each of the output's own spatial axes.
    pub(crate) output_size: Shape,
}

/// Lays a convolution's kernel over its input, given the spatial sizes of both. `winograd` says
/// whether the layer may use Winograd's method.
pub(crate) fn frame(
    op: &Op,
    kernel_size: &[usize],
    input_size: &[usize],
    winograd: bool,
) -> Result<SizedFrame, Fault> {
    let mut padding = [[0; 2]; 3];
    let mut output_padding = [0; 3];
    let mut output_size = Shape::new();
    match op.layer() {
        Op::Conv(options) | Op::ConvInteger(options) => {
            let mut windows = unpadded_windows(kernel_size, &options.strides, &options.dilations)?;
            output_size = pad_windows(&mut windows, &options.padding, input_size)?;
            let windows = to_three_axes(&windows, Window::new(1))?;
            padding = windows.map(|window| [window.pad_before, window.pad_after]);
        }
        Op::ConvTranspose(options) => {
            let windows = unpadded_windows(kernel_size, &options.strides, &options.dilations)?;
            let missing_axes = 3 - windows.len();
            for (axis, &window) in windows.iter().enumerate() {
                let resolved = transposed_axis(options, input_size, axis, window)?;
                padding[missing_axes + axis] = [resolved.crop_before, resolved.crop_after];
                output_padding[missing_axes + axis] = resolved.output_padding;
                output_size.push(resolved.output_len);
            }
        }
        _ => fail!("it is not a convolution"),
    }
    let input = to_three_axes(input_size, 1)?;
    Ok(SizedFrame { frame: VolumeFrame { input, padding, output_padding, winograd }, output_size })
}

/// What a transposed convolution does at the ends of one axis of its output.
struct TransposedAxis {
    crop_before: usize,
    crop_after: usize,
    /// The number of elements that are added at the end of the axis.
    output_padding: usize,
    output_len: usize,
}

fn transposed_axis(
    options: &op::ConvTranspose,
    input_size: &[usize],
    axis: usize,
    window: Window,
) -> Result<TransposedAxis, Fault> {
    let axes = input_size.len();
    let input_len = input_size[axis];
    let output_padding = padding_per_axis("output padding", &options.output_padding, axes)?[axis];
    let last_start = input_len.saturating_sub(1).saturating_mul(window.stride);
    let uncropped_len = last_start.saturating_add(window.extent()).saturating_add(output_padding);

    // To reach a given length, an output that is too long is cropped, and one that is too short
    // gets more output padding.
    let with_output_len = |output_len: usize| {
        let excess = uncropped_len.saturating_sub(output_len);
        let shortfall = output_len.saturating_sub(uncropped_len);
        let (crop_before, crop_after) = split_padding(excess, &options.padding);
        let output_padding = output_padding + shortfall;
        TransposedAxis { crop_before, crop_after, output_padding, output_len }
    };
    let fixed = fixed_padding(&options.padding, axes)?;
    if !options.output_size.is_empty() {
        let output_size = positive_per_axis("output size", &options.output_size, axes)?;
        return Ok(with_output_len(output_size[axis]));
    }
    let Some(fixed) = fixed else {
        return Ok(with_output_len(input_len.saturating_mul(window.stride)));
    };

    let (crop_before, crop_after) = fixed[axis];
    let cropped = crop_before + crop_after;
    ensure!(
        cropped < uncropped_len,
        "padding {fixed:?} leaves nothing of an axis of {uncropped_len}"
    );
    let output_len = uncropped_len - cropped;
    Ok(TransposedAxis { crop_before, crop_after, output_padding, output_len })
}

/// How a kernel lies over images: a frame without its depth. Each pair is `[rows, columns]`.
#[derive(Clone, Copy)]
pub(super) struct PlanarFrame {
    pub(super) input: [usize; 2],
    /// The padding, as `[[top, bottom], [left, right]]`.
    pub(super) padding: [[usize; 2]; 2],
    pub(super) output_padding: [usize; 2],
    pub(super) winograd: bool,
}

impl From<VolumeFrame> for PlanarFrame {
    fn from(volume: VolumeFrame) -> Self {
        let [_, input @ ..] = volume.input;
        let [_, padding @ ..] = volume.padding;
        let [_, output_padding @ ..] = volume.output_padding;
        Self { input, padding, output_padding, winograd: volume.winograd }
    }
}
