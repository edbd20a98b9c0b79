//! A panel of queries, and the parts of the softmax that its two kernels share.

use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_view::ViewMut;

use super::matrix::Matrix;
use super::query_rows::{QueryRows, QueryRowsMut};
use super::{PANEL_QUERIES, ScoreRegion, Undefined};
use crate::error::Result;

/// One value for each query of a panel, one head after the other. The rest of the array is spare.
pub(super) type PerQuery<T> = [T; PANEL_QUERIES];

/// Up to [`PANEL_QUERIES`] queries, with the span of keys from the first that one of them sees to
/// the last. Keys are counted from the start of that span.
pub(super) struct Panel<'a> {
    pub(super) isa: Isa,
    /// The panel's place among all the scores.
    pub(super) region: ScoreRegion,
    pub(super) queries: QueryRows<'a>,
    pub(super) keys: Matrix<'a>,
    pub(super) values: Matrix<'a>,
    pub(super) scale: f32,
    pub(super) mask: Option<QueryRows<'a>>,
    /// The keys that each query sees, or `None` if each sees the whole span.
    pub(super) seen: Option<PerQuery<Range<usize>>>,
    pub(super) sinks: Option<PerQuery<f32>>,
    pub(super) undefined: Undefined,
}

/// The steps of a panel's kernel. First comes either `score`, or `products` and `score_adjusted`.
pub(super) trait PanelKernel {
    /// Computes the scores from products that are not adjusted.
    fn score(&mut self);

    /// Computes the products of the queries and the keys, as `[heads, rows, len]`.
    fn products(&mut self) -> Result<ViewMut<'_, f32>>;

    /// Computes the scores from the products, which have been adjusted in place.
    fn score_adjusted(&mut self);

    /// Writes the values, weighed by the softmax of the scores. Returns whether a result is NaN.
    fn weigh_values(&mut self, out: QueryRowsMut<'_>) -> bool;
}

impl Panel<'_> {
    #[inline(always)]
    pub(super) fn query_count(&self) -> usize {
        self.region.heads.len() * self.region.rows.len()
    }

    /// The number of keys in the span.
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.keys.row_count()
    }

    /// The shape of the panel's scores.
    pub(super) fn shape(&self) -> [usize; 3] {
        [self.region.heads.len(), self.region.rows.len(), self.len()]
    }

    /// The keys that a query sees.
    #[inline(always)]
    pub(super) fn seen_by(&self, query: usize) -> Range<usize> {
        match &self.seen {
            Some(seen) => seen[query].clone(),
            None => 0..self.len(),
        }
    }

    /// The softmax of a query before it has any weight, given the largest of its scores that is
    /// not NaN.
    pub(super) fn start_softmax(&self, query: usize, largest_score: f32) -> Softmax {
        let sink = self.sinks.as_ref().map(|sinks| sinks[query]);
        let largest = sink.map_or(largest_score, |sink| sink.max(largest_score));
        // A wholly masked query gets weights of zero rather than NaN, by which it is known later.
        let offset = if largest == f32::NEG_INFINITY { 0.0 } else { largest };
        Softmax { offset, total: sink.map_or(0.0, |sink| libm::expf(sink - offset)) }
    }

    /// The factor of a query's weighted sums, or `None` if its results are zeros.
    pub(super) fn normaliser(&self, query: usize, total: f32) -> Option<f32> {
        let is_masked = total == 0.0;
        let gives_zeros = match self.undefined {
            Undefined::Stays => false,
            Undefined::Zero => is_masked || total.is_nan(),
            Undefined::ZeroIfMasked => is_masked,
        };
        if gives_zeros || self.seen_by(query).is_empty() { None } else { Some(1.0 / total) }
    }
}

/// The state of one query's softmax.
pub(super) struct Softmax {
    /// What is subtracted from each score, so that its exponential is at most 1.
    pub(super) offset: f32,
    /// The sum of the weights so far.
    pub(super) total: f32,
}

/// The smallest range that holds every element of the others.
pub(super) fn span(ranges: &[Range<usize>]) -> Range<usize> {
    let filled = ranges.iter().filter(|range| !range.is_empty());
    let start = filled.clone().map(|range| range.start).min().unwrap_or(0);
    let end = filled.map(|range| range.end).max().unwrap_or(0);
    start..end
}
