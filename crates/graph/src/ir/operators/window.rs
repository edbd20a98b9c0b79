//! Resolves the options of convolutions and pools into a window for each spatial axis.

use bandwise_view::Window;
use smallvec::SmallVec;

use super::*;

/// The most that a window's size, stride, dilation or padding may be.
const MAX_AMOUNT: usize = 1 << 24;

/// A value for each spatial axis.
pub(super) type PerAxis<T> = SmallVec<[T; 3]>;

/// From one value for each of `axes` axes, or from none.
pub(super) fn per_axis(
    role: &str,
    given: &[usize],
    axes: usize,
    usual: usize,
) -> Result<PerAxis<usize>, Fault> {
    let allowed = usual..=MAX_AMOUNT;
    let in_range = given.iter().all(|amount| allowed.contains(amount));
    ensure!(in_range, "each {role} in {given:?} must be in {allowed:?}");
    let fits = given.is_empty() || given.len() == axes;
    ensure!(fits, "it needs one {role} for each of {axes} axes, but has {given:?}");
    Ok((0..axes).map(|axis| given.get(axis).copied().unwrap_or(usual)).collect())
}

/// The depth, rows and columns, of which the first may be missing.
pub(super) fn in_three<T: Copy>(values: &[T], neutral: T) -> Result<[T; 3], Fault> {
    let axes = values.len();
    ensure!((1..=3).contains(&axes), "it has {axes} spatial axes, but only 1 to 3 are supported");
    Ok([0, 1, 2].map(|axis| (axis + axes).checked_sub(3).map_or(neutral, |own| values[own])))
}

/// Windows without padding.
pub(crate) fn windows(
    size: &[usize],
    strides: &[usize],
    dilations: &[usize],
) -> Result<PerAxis<Window>, Fault> {
    let axes = size.len();
    ensure!(axes > 0, "its window has no axes");
    let (size, strides) =
        (per_axis("window size", size, axes, 1)?, per_axis("stride", strides, axes, 1)?);
    let dilations = per_axis("dilation", dilations, axes, 1)?;
    Ok((0..axes)
        .map(|at| Window::new(size[at]).stride(strides[at]).dilation(dilations[at]))
        .collect())
}

/// The amounts before and after each axis, unless they depend on the image.
pub(super) fn fixed_padding(
    padding: &Padding,
    axes: usize,
) -> Result<Option<PerAxis<(usize, usize)>>, Fault> {
    let (before, after): (PerAxis<_>, PerAxis<_>) = match padding {
        Padding::None => Default::default(),
        Padding::Uniform(amount) => std::iter::repeat_n((*amount, *amount), axes).unzip(),
        Padding::Explicit(amounts) => amounts.iter().copied().unzip(),
        Padding::SameUpper | Padding::SameLower => return Ok(None),
    };
    let (before, after) =
        (per_axis("padding", &before, axes, 0)?, per_axis("padding", &after, axes, 0)?);
    Ok(Some(before.into_iter().zip(after).collect()))
}

/// `total` shared between the two ends of an axis.
pub(super) fn halves(total: usize, padding: &Padding) -> (usize, usize) {
    let (less, more) = (total / 2, total.div_ceil(2));
    if *padding == Padding::SameUpper { (less, more) } else { (more, less) }
}

/// Gives the windows their padding over an image of `size`, and returns the size of their output.
pub(crate) fn slide(
    windows: &mut [Window],
    padding: &Padding,
    size: &[usize],
) -> Result<Shape, Fault> {
    let fixed = fixed_padding(padding, size.len())?;
    let each = windows.iter_mut().zip(size).enumerate().map(|(axis, (window, &size))| {
        let last_start = size.div_ceil(window.stride).saturating_sub(1) * window.stride;
        let needed = last_start.saturating_add(window.extent()).saturating_sub(size);
        let (before, after) = fixed.as_ref().map_or(halves(needed, padding), |fixed| fixed[axis]);
        *window = window.padding(before, after);
        Ok(window.output_len(size)?)
    });
    each.collect()
}

/// The input of a windowed operation.
pub(super) struct Image {
    pub(super) batch: usize,
    pub(super) channels: usize,
    pub(super) size: Shape,
}

impl Image {
    /// The node's first input, which must have `axes` spatial axes.
    pub(super) fn of(cx: &Lowering, axes: usize) -> Result<Self, Fault> {
        let shape = cx.shape(0);
        ensure!(
            shape.len() == axes + 2,
            "its input has shape {shape:?}, but must have {} axes",
            axes + 2
        );
        Ok(Self { batch: shape[0], channels: shape[1], size: shape[2..].into() })
    }

    /// The input with four axes: a signal is one row, and each plane of a volume is a row.
    pub(super) fn value(&self, cx: &mut Lowering) -> Lowered {
        match self.size[..] {
            [_, _, _] => cx.flattened(cx.input(0)),
            _ => cx.reshape(cx.input(0), &self.shape(self.channels, &self.size)),
        }
    }

    /// The four axes of a result with these channels and this size.
    pub(super) fn shape(&self, channels: usize, size: &[usize]) -> [usize; 4] {
        let (rows, row) = size.split_at(usize::from(size.len() > 1));
        [
            self.batch,
            channels,
            rows.iter().product(),
            row.iter().copied().fold(1, usize::saturating_mul),
        ]
    }

    /// Such a result with its own axes.
    pub(super) fn restored(&self, cx: &mut Lowering, result: Id, size: &[usize]) -> Lowered {
        let shape: Shape = cx.net.shape(result)[..2].iter().chain(size).copied().collect();
        cx.unflattened(result, &shape)
    }
}
