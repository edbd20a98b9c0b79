//! Where a resized photo lies along one axis of the output, and the filter that resizes it there.

use std::ops::Range;

use bandwise_band::{Interpolation, ResizeOptions, ResizeTaps};

use crate::Result;

/// Where the resized photo lies along one axis of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Placement {
    /// The length of the photo.
    pub(super) photo_len: usize,
    /// The length of the whole resized photo, before any crop.
    pub(super) resized_len: usize,
    /// The length of the output.
    pub(super) output_len: usize,
    /// The output index at which the resized photo starts. It is negative for a crop.
    pub(super) offset: isize,
}

impl Placement {
    /// The outputs that show the photo. The others are its border.
    fn shown(&self) -> Range<usize> {
        let start = self.offset.max(0).unsigned_abs();
        let end = self.resized_len.saturating_add_signed(self.offset);
        start..end.min(self.output_len)
    }

    /// The indices, in the whole resized photo, of the outputs that show it.
    fn resized_range(&self) -> Range<usize> {
        let shown = self.shown();
        shown.start.wrapping_add_signed(-self.offset)..shown.end.wrapping_add_signed(-self.offset)
    }
}

/// The consecutive pixels of the photo that one output is a weighted sum of.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window<'a> {
    pub(super) first_pixel: usize,
    pub(super) weights: &'a [f32],
}

impl Window<'_> {
    /// The pixels that the window covers.
    #[inline(always)]
    pub(super) fn pixels(&self) -> Range<usize> {
        self.first_pixel..self.first_pixel + self.weights.len()
    }
}

/// A [`Window`] whose weights are a range of [`Filter::weights`].
#[derive(Debug)]
struct StoredWindow {
    first_pixel: usize,
    weights: Range<usize>,
}

/// An antialiasing filter along one axis: a window for each output that shows the photo.
#[derive(Debug)]
pub(super) struct Filter {
    /// The outputs that show the photo.
    pub(super) shown: Range<usize>,
    /// The most pixels that a window can cover.
    pub(super) max_window_len: usize,
    windows: Vec<StoredWindow>,
    /// The weights of all windows, one after another.
    weights: Vec<f32>,
}

impl Filter {
    /// The filter that Pillow and torchvision use for this placement.
    pub(super) fn new(placement: Placement, interpolation: Interpolation) -> Result<Self> {
        let options = ResizeOptions::new(interpolation).antialias(true).exclude_outside(true);
        let outputs = placement.resized_range();
        let taps =
            ResizeTaps::new(placement.photo_len, placement.resized_len, options, outputs.clone())?;

        let mut windows = Vec::new();
        let mut weights = Vec::new();
        for output in outputs {
            // A filter with a single tap has no weights, and copies its pixel.
            let tap_weights = taps.weights(output..output + 1).unwrap_or(&[1.0]);

            // Trimming the taps of no weight also drops all that lie outside the photo.
            let first_tap = tap_weights.iter().position(|&weight| weight != 0.0).unwrap_or(0);
            let last_tap = tap_weights.iter().rposition(|&weight| weight != 0.0).unwrap_or(0);
            let first_pixel = taps.indices(output..output + 1)[first_tap] as usize;

            let start = weights.len();
            weights.extend_from_slice(&tap_weights[first_tap..=last_tap]);
            windows.push(StoredWindow { first_pixel, weights: start..weights.len() });
        }

        let max_window_len = taps.per_output().min(placement.photo_len);
        Ok(Self { shown: placement.shown(), max_window_len, windows, weights })
    }

    /// The number of weights in all windows together.
    pub(super) fn weight_count(&self) -> usize {
        self.weights.len()
    }

    /// The window of an output that shows the photo.
    #[inline(always)]
    pub(super) fn window(&self, output: usize) -> Window<'_> {
        let stored = &self.windows[output - self.shown.start];
        Window { first_pixel: stored.first_pixel, weights: &self.weights[stored.weights.clone()] }
    }

    /// The pixels of the photo that these outputs read. Outputs in the border read none.
    pub(super) fn input_range(&self, outputs: Range<usize>) -> Range<usize> {
        let shown = outputs.start.max(self.shown.start)..outputs.end.min(self.shown.end);
        if shown.is_empty() {
            return 0..0;
        }

        // Trimmed windows do not always move forwards, so the range must take in every window, not
        // just the first and the last.
        let mut range = self.window(shown.start).pixels();
        for output in shown {
            let pixels = self.window(output).pixels();
            range = range.start.min(pixels.start)..range.end.max(pixels.end);
        }
        range
    }
}
