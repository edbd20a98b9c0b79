//! The geometry of a sliding window along one axis.

use std::ops::Range;

use crate::Error;
use crate::error::require;

/// A window that slides along one axis, as in a convolution or a pool.
///
/// Tap `t` of output `o` reads input `o * stride + t * dilation - pad_before`.
///
/// ```
/// use bandwise_view::Window;
///
/// let window = Window::new(3).stride(2).padding(1, 1);
/// assert_eq!(window.output_len(10)?, 5);
/// assert_eq!(window.input_range(2..4, 10), 3..8);
/// # Ok::<(), bandwise_view::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Window {
    /// The number of taps.
    pub size: usize,
    /// The distance between neighbouring outputs' windows.
    pub stride: usize,
    /// The distance between neighbouring taps.
    pub dilation: usize,
    /// The padding before the input.
    pub pad_before: usize,
    /// The padding after the input.
    pub pad_after: usize,
    /// Whether a last window that overhangs the padded input counts.
    pub ceil_mode: bool,
}

impl Window {
    /// A window of adjacent taps, with stride 1 and no padding.
    pub const fn new(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, pad_before: 0, pad_after: 0, ceil_mode: false }
    }

    /// Sets the stride.
    #[must_use]
    pub const fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// Sets the dilation.
    #[must_use]
    pub const fn dilation(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    /// Sets the padding on each side.
    #[must_use]
    pub const fn padding(self, before: usize, after: usize) -> Self {
        Self { pad_before: before, pad_after: after, ..self }
    }

    /// Counts a last window that overhangs the padded input, provided that it starts before the
    /// input ends. This is PyTorch's rule.
    #[must_use]
    pub const fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// The distance from the first tap to just past the last. It saturates.
    #[inline]
    pub const fn extent(self) -> usize {
        self.size.saturating_sub(1).saturating_mul(self.dilation).saturating_add(1)
    }

    /// The number of outputs for an input of this length.
    ///
    /// # Errors
    /// If the size, stride or dilation is zero, a length is too large to address, or the window
    /// does not fit the padded input once.
    pub fn output_len(self, input_len: usize) -> Result<usize, Error> {
        let Self { size, stride, dilation, pad_before, pad_after, ceil_mode } = self;
        require!(
            size != 0 && stride != 0 && dilation != 0,
            "window",
            "size {size}, stride {stride} and dilation {dilation} must all be at least 1"
        );

        let padded = input_len.saturating_add(pad_before).saturating_add(pad_after);
        require!(
            padded.saturating_add(stride).saturating_add(dilation) <= isize::MAX as usize,
            "window",
            "length {input_len} with padding {pad_before} and {pad_after}, stride {stride} and \
             dilation {dilation} is too large to address"
        );

        // Rounding the count up is the same as letting a window overhang by less than a stride.
        let usable_len = if ceil_mode { padded + stride - 1 } else { padded };
        let extent = self.extent();
        require!(
            extent <= usable_len,
            "window",
            "{size} taps with dilation {dilation} span {extent}, but length {input_len} with \
             padding {pad_before} and {pad_after} is only {padded}"
        );

        let last_output = (usable_len - extent) / stride;
        // In ceil mode, a last window that starts after the input's end is dropped.
        let starts_after_input = ceil_mode && last_output * stride >= input_len + pad_before;
        Ok(if starts_after_input { last_output } else { last_output + 1 })
    }

    /// The inputs from the first to the last that `outputs` read, without the padding.
    #[inline]
    pub fn input_range(self, outputs: Range<usize>, input_len: usize) -> Range<usize> {
        // Converts a position in the padded input to the nearest one in the input itself.
        let unpad = |padded: usize| padded.saturating_sub(self.pad_before).min(input_len);

        let start = unpad(outputs.start.saturating_mul(self.stride));
        if outputs.is_empty() {
            return start..start;
        }
        let last_window = (outputs.end - 1).saturating_mul(self.stride);
        start..unpad(last_window.saturating_add(self.extent()))
    }
}
