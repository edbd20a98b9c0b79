//! Resolves the options of convolutions and pools into a window for rows and one for columns.
//!
//! A one-dimensional operation works on an image of one row.

use bandwise_view::Window;

use super::*;

/// The most that a window's size, stride, dilation or padding may be.
const MAX_AMOUNT: usize = 1 << 24;

/// A value for rows and one for columns.
type Pair<T> = Result<[T; 2], Fault>;

/// From one value for each of `axes` axes or from none.
pub(super) fn per_axis(role: &str, given: &[usize], axes: usize, usual: usize) -> Pair<usize> {
    ensure!((1..=2).contains(&axes), "it has {axes} spatial axes, but only 1 and 2 are supported");
    let allowed = usual..=MAX_AMOUNT;
    let in_range = given.iter().all(|amount| allowed.contains(amount));
    ensure!(in_range, "each {role} in {given:?} must be in {allowed:?}");
    match (given, axes) {
        ([], _) => Ok([usual; 2]),
        (&[columns], 1) => Ok([usual, columns]),
        (&[rows, columns], 2) => Ok([rows, columns]),
        _ => fail!("it needs one {role} for each of {axes} axes, but has {given:?}"),
    }
}

/// Windows without padding.
pub(super) fn windows(size: &[usize], strides: &[usize], dilations: &[usize]) -> Pair<Window> {
    let axes = size.len();
    let size = per_axis("window size", size, axes, 1)?;
    let (strides, dilations) =
        (per_axis("stride", strides, axes, 1)?, per_axis("dilation", dilations, axes, 1)?);
    Ok([0, 1].map(|axis| Window::new(size[axis]).stride(strides[axis]).dilation(dilations[axis])))
}

/// The amounts before and after the rows and the columns, unless they depend on the image.
pub(super) fn fixed_padding(
    padding: &Padding,
    axes: usize,
) -> Result<Option<[(usize, usize); 2]>, Fault> {
    let (before, after): (Vec<_>, Vec<_>) = match padding {
        Padding::None => (Vec::new(), Vec::new()),
        Padding::Uniform(amount) => (vec![*amount; axes], vec![*amount; axes]),
        Padding::Explicit(amounts) => amounts.iter().copied().unzip(),
        Padding::SameUpper | Padding::SameLower => return Ok(None),
    };
    let (before, after) =
        (per_axis("padding", &before, axes, 0)?, per_axis("padding", &after, axes, 0)?);
    Ok(Some([0, 1].map(|axis| (before[axis], after[axis]))))
}

/// `total` shared between the two ends of an axis.
pub(super) fn halves(total: usize, padding: &Padding) -> (usize, usize) {
    let (less, more) = (total / 2, total.div_ceil(2));
    if *padding == Padding::SameUpper { (less, more) } else { (more, less) }
}

/// The input of a windowed operation, as an image.
pub(super) struct Image {
    pub(super) value: Id,
    pub(super) batch: usize,
    pub(super) channels: usize,
    pub(super) size: [usize; 2],
    axes: usize,
}

impl Image {
    /// The node's first input, which must have `axes` spatial axes.
    pub(super) fn of(cx: &mut Lowering, axes: usize) -> Result<Self, Fault> {
        let (batch, channels, size) = match (&cx.shape(0)[..], axes) {
            (&[batch, channels, columns], 1) => (batch, channels, [1, columns]),
            (&[batch, channels, rows, columns], 2) => (batch, channels, [rows, columns]),
            (shape, _) => fail!("its input has shape {shape:?}, but must have {} axes", axes + 2),
        };
        let value = cx.reshape(cx.input(0), &[batch, channels, size[0], size[1]])?;
        Ok(Self { value, batch, channels, size, axes })
    }

    /// The windows with their padding over this image, and the size of their output.
    pub(super) fn slide(
        &self,
        windows: [Window; 2],
        padding: &Padding,
    ) -> Result<([Window; 2], [usize; 2]), Fault> {
        let fixed = fixed_padding(padding, self.axes)?;
        let windows = [0, 1].map(|axis| {
            let (window, size) = (windows[axis], self.size[axis]);
            let last_start = size.div_ceil(window.stride).saturating_sub(1) * window.stride;
            let needed = last_start.saturating_add(window.extent()).saturating_sub(size);
            let (before, after) = fixed.map_or(halves(needed, padding), |fixed| fixed[axis]);
            window.padding(before, after)
        });
        Ok((windows, [windows[0].output_len(self.size[0])?, windows[1].output_len(self.size[1])?]))
    }

    /// A 4-D result, less its rows if the input had none.
    pub(super) fn restore_rank(&self, cx: &mut Lowering, result: Id) -> Lowered {
        let mut shape = cx.shape_of(result);
        if self.axes == 1 {
            shape.remove(2);
        }
        cx.reshape(result, &shape)
    }
}
