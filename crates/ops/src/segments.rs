//! Cutting a window's outputs into runs that meet the padding in the same way.

use std::ops::Range;

use bandwise_view::Window;

use crate::fold::Windows;

/// Either a run of outputs whose taps all lie in the input, or one output at a border.
pub(crate) struct Segment {
    pub(crate) outputs: Range<usize>,
    /// The taps of each window that lie in the input.
    pub(crate) taps: Range<usize>,
    /// The number of taps that lie in the input or its padding. This is less than the window's size
    /// only in ceil mode, where the last window may reach past the end of the padding.
    pub(crate) padded_taps: usize,
    window: Window,
}

/// Covers `outputs` with segments, in order. The window must give those outputs on an axis of
/// `input_len`.
#[inline]
pub(crate) fn segments(
    window: Window,
    input_len: usize,
    outputs: Range<usize>,
) -> impl Iterator<Item = Segment> {
    // Positions here are counted from the start of the padding.
    let input_end = window.pad_before + input_len;
    let interior_outputs_end = match input_end.checked_sub(window.extent()) {
        Some(last_start) => last_start / window.stride + 1,
        None => 0,
    };

    let mut next_output = outputs.start;
    std::iter::from_fn(move || {
        if next_output >= outputs.end {
            return None;
        }
        let first = next_output;
        let window_start = first * window.stride;
        let is_interior = window_start >= window.pad_before && first < interior_outputs_end;
        let segment = if is_interior {
            Segment {
                outputs: first..interior_outputs_end.min(outputs.end),
                taps: 0..window.size,
                padded_taps: window.size,
                window,
            }
        } else {
            // The number of this window's taps that lie before a position.
            let taps_before = |position: usize| {
                position.saturating_sub(window_start).div_ceil(window.dilation).min(window.size)
            };
            Segment {
                outputs: first..first + 1,
                taps: taps_before(window.pad_before)..taps_before(input_end),
                padded_taps: taps_before(input_end + window.pad_after),
                window,
            }
        };
        next_output = segment.outputs.end;
        Some(segment)
    })
}

impl Segment {
    /// The segment's windows from `first_output` on, less their padding. They lie along `axis` of a
    /// block that starts at index `input_origin` of the whole input.
    #[inline]
    pub(crate) fn windows(&self, axis: usize, first_output: usize, input_origin: usize) -> Windows {
        let Window { stride, dilation, pad_before, .. } = self.window;
        let first_tap = first_output * stride + self.taps.start * dilation;
        // The subtraction saturates only for a window that lies wholly in the padding, and reads
        // nothing.
        let first = first_tap.saturating_sub(pad_before + input_origin);
        Windows { axis, first, stride, dilation, taps: self.taps.len() }
    }
}
