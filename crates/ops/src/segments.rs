//! Cutting a window's outputs into runs that treat the padding alike.

use std::ops::Range;

use bandwise_view::Window;

use crate::fold::Windows;

/// The outputs whose taps all lie in the input, or one output at a border.
pub(crate) struct Segment {
    pub(crate) outputs: Range<usize>,
    /// The taps that lie in the input.
    pub(crate) taps: Range<usize>,
    /// How many taps lie in the input or the padding. Only ceil mode puts any beyond both.
    padded_taps: usize,
    window: Window,
}

/// Covers `outputs` in order. The window is valid on an axis of `input_len`, and has them.
#[inline]
pub(crate) fn segments(
    window: Window,
    input_len: usize,
    outputs: Range<usize>,
) -> impl Iterator<Item = Segment> {
    let input_end = window.pad_before + input_len;
    let interior_end =
        input_end.checked_sub(window.extent()).map_or(0, |room| room / window.stride + 1);
    let mut next = outputs.start;
    std::iter::from_fn(move || {
        let first = (next < outputs.end).then_some(next)?;
        let start = first * window.stride;
        let (taps, padded_taps);
        if start >= window.pad_before && first < interior_end {
            (taps, padded_taps) = (0..window.size, window.size);
            next = interior_end.min(outputs.end);
        } else {
            let before =
                |end: usize| end.saturating_sub(start).div_ceil(window.dilation).min(window.size);
            taps = before(window.pad_before)..before(input_end);
            padded_taps = before(input_end + window.pad_after);
            next += 1;
        }
        Some(Segment { outputs: first..next, taps, padded_taps, window })
    })
}

impl Segment {
    /// How many taps an average divides by.
    pub(crate) fn counted_taps(&self, count_padding: bool) -> usize {
        if count_padding { self.padded_taps } else { self.taps.len() }
    }

    /// The windows from output `first` on, along `axis` of a block that starts at input `origin`.
    #[inline]
    pub(crate) fn windows(&self, axis: usize, first: usize, origin: usize) -> Windows {
        let Window { stride, dilation, pad_before, .. } = self.window;
        let first =
            (first * stride + self.taps.start * dilation).saturating_sub(pad_before + origin);
        Windows { axis, first, stride, dilation, count: self.taps.len() }
    }
}
