//! Tables of the pixels that some outputs read along one axis, and of their weights.

use std::ops::Range;

use bandwise_storage::Element;
use num_traits::Float;

use super::NAME;
use super::axis::Axis;
use super::options::ResizeOptions;
use crate::error::{Result, require};
use crate::layout::region::Side;

/// The taps of some consecutive outputs along one axis of a resize, for writing a resize kernel of
/// your own.
///
/// An output is the weighted sum of its taps. They are consecutive input pixels, clamped to the
/// input, and they never move backwards from one output to the next.
///
/// ```
/// use bandwise_band::{ResizeOptions, ResizeTaps};
///
/// let taps = ResizeTaps::new(2, 4, ResizeOptions::linear(), 0..4)?;
/// assert_eq!(taps.indices(1..2), [0, 1]);
/// assert_eq!(taps.weights(1..2), Some(&[0.75, 0.25][..]));
/// # Ok::<(), bandwise_band::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct ResizeTaps {
    first_output: usize,
    per_output: usize,
    indices: Vec<u32>,
    /// The weight of each of `indices` in `f64`. It is empty if each output is a copy of its one
    /// tap.
    weights_f64: Vec<f64>,
    /// The weights of `weights_f64`, rounded to `f32`.
    weights_f32: Vec<f32>,
    /// The factor, if output `x` is a copy of input `x / factor`.
    pub(super) repeats: Option<usize>,
}

impl ResizeTaps {
    /// The taps of `outputs`, in a resize of an axis from `input_len` to `output_len` pixels. If
    /// the options hold scales or a crop, those of the rows apply.
    ///
    /// # Errors
    /// As for [`Resize::new`](crate::Resize::new), or if `outputs` is not a range of the output.
    pub fn new(
        input_len: usize,
        output_len: usize,
        options: ResizeOptions,
        outputs: Range<usize>,
    ) -> Result<Self> {
        options.check([input_len, 1], [output_len, 1])?;
        let fits = outputs.start <= outputs.end && outputs.end <= output_len;
        require!(fits, NAME, "pixels {outputs:?} are not among the output's {output_len}");
        Ok(Self::along(&Axis::new(Side::Rows, input_len, output_len, options), outputs))
    }

    /// The taps of some outputs of an axis.
    pub(super) fn along(axis: &Axis, outputs: Range<usize>) -> Self {
        let per_output = axis.taps_per_output();
        let mut indices = Vec::with_capacity(outputs.len() * per_output);
        for output in outputs.clone() {
            let first_tap = axis.first_tap(output);
            indices.extend((0..per_output).map(|tap| axis.clamp(first_tap + tap as f64)));
        }

        let mut weights_f64 = Vec::new();
        if per_output > 1 {
            weights_f64 = vec![0.0; indices.len()];
            for (output, weights) in outputs.clone().zip(weights_f64.chunks_exact_mut(per_output)) {
                axis.write_weights(output, weights);
            }
        }
        let weights_f32 = weights_f64.iter().map(|&weight| weight as f32).collect();

        Self {
            first_output: outputs.start,
            per_output,
            indices,
            weights_f64,
            weights_f32,
            repeats: axis.repeats,
        }
    }

    /// The number of taps that each output has.
    #[inline]
    pub fn per_output(&self) -> usize {
        self.per_output
    }

    /// The input pixel of each tap of `outputs`, one output after another.
    ///
    /// # Panics
    /// If the table was not made for these outputs.
    #[inline]
    pub fn indices(&self, outputs: Range<usize>) -> &[u32] {
        &self.indices[self.positions(outputs)]
    }

    /// The weight of each of those [`indices`](Self::indices), or `None` if each output is a copy
    /// of its one tap.
    ///
    /// # Panics
    /// If there are weights, but the table was not made for these outputs.
    #[inline]
    pub fn weights(&self, outputs: Range<usize>) -> Option<&[f32]> {
        self.weights_as(outputs)
    }

    /// As [`weights`](Self::weights), in the precision of `T`.
    #[inline]
    pub(super) fn weights_as<T: Interpolable>(&self, outputs: Range<usize>) -> Option<&[T]> {
        if self.per_output == 1 {
            return None;
        }
        Some(&T::weight_table(self)[self.positions(outputs)])
    }

    /// The memory that the table takes.
    pub(super) fn bytes(&self) -> usize {
        size_of_val(self.indices.as_slice())
            + size_of_val(self.weights_f64.as_slice())
            + size_of_val(self.weights_f32.as_slice())
    }

    /// Where the taps of `outputs` lie in the table.
    #[inline]
    fn positions(&self, outputs: Range<usize>) -> Range<usize> {
        let start = outputs.start - self.first_output;
        let end = outputs.end - self.first_output;
        start * self.per_output..end * self.per_output
    }
}

/// An element type that can be interpolated.
pub(super) trait Interpolable: Float + Element {
    /// Whether the type's loops are compiled for each instruction set, or only once.
    const IS_TUNED: bool;

    /// All of a table's weights, in this type.
    fn weight_table(taps: &ResizeTaps) -> &[Self];
}

impl Interpolable for f32 {
    const IS_TUNED: bool = true;

    #[inline]
    fn weight_table(taps: &ResizeTaps) -> &[Self] {
        &taps.weights_f32
    }
}

impl Interpolable for f64 {
    const IS_TUNED: bool = false;

    #[inline]
    fn weight_table(taps: &ResizeTaps) -> &[Self] {
        &taps.weights_f64
    }
}
