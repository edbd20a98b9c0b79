//! The fixed-point weights that resize one axis, laid out by pairs of pixels.

use std::ops::Range;

/// The number of bits after the point in a weight.
pub const WEIGHT_BITS: u32 = 22;
/// The number of bits in the low part of a weight. It is the most that a positive `i16` holds.
pub(super) const LOW_BITS: u32 = 15;

/// The weights of a pair of pixels. Each is `(high << LOW_BITS) + low`.
#[derive(Clone, Copy, Debug)]
pub(super) struct PairWeights {
    /// The high parts, as two `i16`. The even pixel's is in the lower half.
    pub(super) high: u32,
    /// The low parts, in the same form.
    pub(super) low: u32,
}

impl PairWeights {
    #[inline]
    fn new(even: i32, odd: i32) -> Self {
        let join = |even: i32, odd: i32| u32::from(even as u16) | u32::from(odd as u16) << 16;
        let low_mask = (1 << LOW_BITS) - 1;
        Self {
            high: join(even >> LOW_BITS, odd >> LOW_BITS),
            low: join(even & low_mask, odd & low_mask),
        }
    }
}

/// The consecutive pairs of pixels that one output is a weighted sum of.
#[derive(Clone, Debug)]
struct Window {
    first_pair: usize,
    /// Where the window's weights lie in [`Filter::weights`].
    weights: Range<usize>,
}

/// A window as the passes read it: the weights of consecutive pairs of pixels.
pub(super) struct PairWindow<'a> {
    pub(super) first_pair: usize,
    pub(super) weights: &'a [PairWeights],
}

/// A filter along one axis: for each output, a window of consecutive pixels and their weights.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    windows: Vec<Window>,
    /// The weights of all windows, one after another. Where only one pixel of a pair is in the
    /// window, the other's weight is zero.
    weights: Vec<PairWeights>,
    max_pairs: usize,
    /// The pair after the last that any window reads.
    end_pair: usize,
}

impl Filter {
    /// Adds an output, which weighs the pixels from `first_pixel` on.
    ///
    /// The magnitudes of the weights must sum to less than 2, which is `2 << WEIGHT_BITS`, or the
    /// output may wrap round.
    ///
    /// # Panics
    /// If the window has no weights, or starts before the previous one.
    #[inline]
    pub fn push(&mut self, first_pixel: usize, weights: &[i32]) {
        let first_pair = first_pixel / 2;
        let is_in_order = self.windows.last().is_none_or(|last| last.first_pair <= first_pair);
        assert!(is_in_order, "a window starts before the previous one");
        assert!(!weights.is_empty(), "a window has no weights");

        let start = self.weights.len();
        let mut unpaired = weights;
        if !first_pixel.is_multiple_of(2)
            && let Some(&first) = unpaired.split_off_first()
        {
            self.weights.push(PairWeights::new(0, first));
        }
        let (pairs, remainder) = unpaired.as_chunks();
        self.weights.extend(pairs.iter().map(|&[even, odd]| PairWeights::new(even, odd)));
        if let &[last] = remainder {
            self.weights.push(PairWeights::new(last, 0));
        }

        let end = self.weights.len();
        self.max_pairs = self.max_pairs.max(end - start);
        self.end_pair = self.end_pair.max(first_pair + end - start);
        self.windows.push(Window { first_pair, weights: start..end });
    }

    /// The pixels that an output reads, widened to whole pairs.
    ///
    /// # Panics
    /// If there is no such output.
    #[inline]
    #[must_use]
    pub fn pixels(&self, output: usize) -> Range<usize> {
        let Window { first_pair, weights } = &self.windows[output];
        2 * first_pair..2 * (first_pair + weights.len())
    }

    /// The most pairs of pixels that one output reads.
    #[inline]
    #[must_use]
    pub fn max_pairs(&self) -> usize {
        self.max_pairs
    }

    /// The sum, over all outputs, of the pairs of pixels that each reads.
    #[inline]
    #[must_use]
    pub fn total_pairs(&self) -> usize {
        self.weights.len()
    }

    /// The pair after the last that any output reads.
    #[inline]
    pub(super) fn end_pair(&self) -> usize {
        self.end_pair
    }

    /// The window of an output, or `None` just after the last output.
    #[inline(always)]
    pub(super) fn window(&self, output: usize) -> Option<PairWindow<'_>> {
        self.windows_from(output).next()
    }

    /// The windows of an output and of all after it.
    #[inline(always)]
    pub(super) fn windows_from(&self, output: usize) -> impl Iterator<Item = PairWindow<'_>> {
        let all_weights = self.weights.as_slice();
        self.windows[output..].iter().map(|window| PairWindow {
            first_pair: window.first_pair,
            weights: &all_weights[window.weights.clone()],
        })
    }
}
