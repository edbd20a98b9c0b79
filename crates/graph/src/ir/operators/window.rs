//! Resolves the options of convolutions and pools into a window for each spatial axis.

use bandwise_view::Window;
use smallvec::{SmallVec, smallvec};

use super::axes::join_shapes;
use crate::error::{Fault, ensure};
use crate::ir::op::{self, Padding};
use crate::ir::{Id, Lowered, Lowering, Shape};

/// The most that a window's size, stride, dilation or padding may be.
const MAX_AMOUNT: usize = 1 << 24;

/// A value for each spatial axis.
pub(super) type PerAxis<T> = SmallVec<[T; 3]>;

/// Checks an option that lists a size or a step for each of `axes` axes. An empty list means ones.
/// `role` is the word for one entry in an error, such as "stride".
pub(super) fn positive_per_axis(
    role: &str,
    given: &[usize],
    axes: usize,
) -> Result<PerAxis<usize>, Fault> {
    per_axis(role, given, axes, 1)
}

/// Checks an option that lists some padding for each of `axes` axes. An empty list means zeros.
/// `role` is the word for one entry in an error.
pub(super) fn padding_per_axis(
    role: &str,
    given: &[usize],
    axes: usize,
) -> Result<PerAxis<usize>, Fault> {
    per_axis(role, given, axes, 0)
}

/// Checks a list of amounts, none of which may be under `least`. An empty list gives each axis that.
fn per_axis(
    role: &str,
    given: &[usize],
    axes: usize,
    least: usize,
) -> Result<PerAxis<usize>, Fault> {
    if given.is_empty() {
        return Ok(smallvec![least; axes]);
    }
    let allowed = least..=MAX_AMOUNT;
    let are_allowed = given.iter().all(|amount| allowed.contains(amount));
    ensure!(are_allowed, "each {role} in {given:?} must be in {allowed:?}");
    ensure!(given.len() == axes, "it needs one {role} for each of {axes} axes, but has {given:?}");
    Ok(PerAxis::from_slice(given))
}

/// The values of one to three spatial axes as `[depth, rows, columns]`, with `neutral` for the
/// leading axes that are missing.
pub(super) fn to_three_axes<T: Copy>(values: &[T], neutral: T) -> Result<[T; 3], Fault> {
    let axes = values.len();
    ensure!((1..=3).contains(&axes), "it has {axes} spatial axes, but only 1 to 3 are supported");
    let mut all = [neutral; 3];
    all[3 - axes..].copy_from_slice(values);
    Ok(all)
}

/// A window for each spatial axis, as yet without padding.
pub(super) fn unpadded_windows(
    sizes: &[usize],
    strides: &[usize],
    dilations: &[usize],
) -> Result<PerAxis<Window>, Fault> {
    let axes = sizes.len();
    ensure!(axes > 0, "its window has no axes");
    let sizes = positive_per_axis("window size", sizes, axes)?;
    let strides = positive_per_axis("stride", strides, axes)?;
    let dilations = positive_per_axis("dilation", dilations, axes)?;
    let window = |axis| Window::new(sizes[axis]).stride(strides[axis]).dilation(dilations[axis]);
    Ok((0..axes).map(window).collect())
}

/// A pool's window for each spatial axis, as yet without padding.
pub(super) fn unpadded_pool_windows(options: &op::Pool) -> Result<PerAxis<Window>, Fault> {
    let mut windows = unpadded_windows(&options.size, &options.strides, &options.dilations)?;
    for window in &mut windows {
        *window = window.ceil_mode(options.ceil_mode);
    }
    Ok(windows)
}

/// A pool's windows, with their padding over an input that has these spatial sizes.
pub(crate) fn pool_windows(options: &op::Pool, input_size: &[usize]) -> Result<Vec<Window>, Fault> {
    let mut windows = unpadded_pool_windows(options)?;
    pad_windows(&mut windows, &options.padding, input_size)?;
    Ok(windows.to_vec())
}

/// Gives the windows their padding over an input of `input_size`, and returns the output's size.
pub(super) fn pad_windows(
    windows: &mut [Window],
    padding: &Padding,
    input_size: &[usize],
) -> Result<Shape, Fault> {
    let fixed = fixed_padding(padding, input_size.len())?;
    let mut output_size = Shape::new();
    for (axis, (window, &len)) in windows.iter_mut().zip(input_size).enumerate() {
        let (before, after) = match &fixed {
            Some(fixed) => fixed[axis],
            None => split_padding(same_padding(*window, len), padding),
        };
        *window = window.padding(before, after);
        output_size.push(window.output_len(len)?);
    }
    Ok(output_size)
}

/// The amounts before and after each axis, or `None` if they depend on the input's size.
pub(super) fn fixed_padding(
    padding: &Padding,
    axes: usize,
) -> Result<Option<PerAxis<(usize, usize)>>, Fault> {
    let amounts: PerAxis<(usize, usize)> = match padding {
        Padding::None => smallvec![(0, 0); axes],
        Padding::Uniform(amount) => smallvec![(*amount, *amount); axes],
        Padding::Explicit(amounts) => PerAxis::from_slice(amounts),
        Padding::SameUpper | Padding::SameLower => return Ok(None),
    };
    let (before, after): (PerAxis<usize>, PerAxis<usize>) = amounts.into_iter().unzip();
    let before = padding_per_axis("padding", &before, axes)?;
    let after = padding_per_axis("padding", &after, axes)?;
    Ok(Some(before.into_iter().zip(after).collect()))
}

/// The total padding with which an axis of `len` gives one output for each stride.
fn same_padding(window: Window, len: usize) -> usize {
    let output_len = len.div_ceil(window.stride);
    let last_start = output_len.saturating_sub(1) * window.stride;
    last_start.saturating_add(window.extent()).saturating_sub(len)
}

/// Splits `total` into the amounts before and after an axis. An odd unit goes after for
/// [`Padding::SameUpper`], and otherwise before.
pub(super) fn split_padding(total: usize, padding: &Padding) -> (usize, usize) {
    let smaller = total / 2;
    let larger = total.div_ceil(2);
    if *padding == Padding::SameUpper { (smaller, larger) } else { (larger, smaller) }
}

/// The shape of the first input of a convolution or a pool, which has any number of spatial axes.
///
/// Stages work on images of four axes. They see a signal as an image of one row, and a volume as an
/// image that has one of its planes in each row.
pub(super) struct Image {
    pub(super) batch: usize,
    pub(super) channels: usize,
    /// The sizes of the spatial axes.
    pub(super) size: Shape,
}

impl Image {
    /// Reads the shape of the node's first input, which must have this many spatial axes.
    pub(super) fn of_input(cx: &Lowering, spatial_axes: usize) -> Result<Self, Fault> {
        let shape = cx.shape(0);
        let rank = spatial_axes + 2;
        ensure!(shape.len() == rank, "its input has shape {shape:?}, but must have {rank} axes");
        Ok(Self { batch: shape[0], channels: shape[1], size: shape[2..].into() })
    }

    /// The node's first input, with the four axes that stages take.
    pub(super) fn stage_input(&self, cx: &mut Lowering) -> Lowered {
        if matches!(self.size.len(), 1 | 3) {
            return cx.image_form(cx.input(0));
        }
        cx.reshape(cx.input(0), &self.stage_shape(self.channels, &self.size))
    }

    /// The four axes in which a stage sees this batch, with these channels and spatial sizes.
    pub(super) fn stage_shape(&self, channels: usize, size: &[usize]) -> [usize; 4] {
        if let [len] = *size {
            return [self.batch, channels, 1, len];
        }
        let columns = size[1..].iter().copied().fold(1, usize::saturating_mul);
        [self.batch, channels, size[0], columns]
    }
}

/// Gives the four axes of a stage's output the spatial sizes that they stand for.
pub(super) fn restore_spatial_axes(cx: &mut Lowering, output: Id, size: &[usize]) -> Lowered {
    let batch_and_channels = &cx.net.shape(output)[..2];
    let shape = join_shapes(&[batch_and_channels, size]);
    cx.restore_form(output, &shape)
}
