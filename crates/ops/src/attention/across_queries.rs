//! The kernel for a panel of many queries, each of which has one lane.
//!
//! The scores have a line for each key, and the results a line for each column of the values. So
//! the softmax never combines lanes, and both products broadcast the elements of the keys or the
//! values from where they lie. Only the queries, a mask and the results are transposed.

use std::ops::Range;

use bandwise_simd::{F32x16, Kernel, LANES, LARGE_REGISTER_FILE, Mask, Simd, Vector};
use bandwise_view::{View, ViewMut};

use super::matrix::Matrix;
use super::panel::{Panel, PanelKernel, PerQuery, Softmax};
use super::product::Product;
use super::query_rows::{QueryRows, QueryRowsMut};
use super::weights::weights;
use super::{AttentionSize, PANEL_QUERIES, chunks};
use crate::error::Result;

/// The number of keys whose scores stay in L1 between two passes. Every height of tile divides it.
const CHUNK_KEYS: usize = 96;

/// The vectors of scores that become weights together, with the registers of AVX-512.
const LARGE_BATCH: usize = 6;
/// The vectors of scores that become weights together, with fewer registers.
const SMALL_BATCH: usize = 2;

/// A panel, with its scratch. A line has one element for each query, padded to whole vectors.
pub(super) struct AcrossQueries<'a> {
    panel: &'a Panel<'a>,
    /// The length of a line.
    pitch: usize,
    /// A line for each element of a query.
    queries: &'a mut [f32],
    /// A line for each key. The products become scores, and then weights.
    scores: &'a mut [f32],
    /// The mask of a chunk of keys, with a line for each.
    addends: &'a mut [f32],
    /// A line for each element of a result.
    results: &'a mut [f32],
    /// The products with a row for each query, if they are adjusted.
    adjusted: &'a mut [f32],
    /// The largest score so far of each query.
    maxima: PerQuery<f32>,
    /// The keys that every query sees.
    seen_by_all: Range<usize>,
}

impl<'a> AcrossQueries<'a> {
    /// The scratch for a panel of this size. Each count of lines is rounded up to whole vectors,
    /// which makes this enough for the padded rows of the kernel for few queries too.
    pub(super) fn scratch_len(size: AttentionSize) -> usize {
        let AttentionSize { queries, depth, len, width, is_adjusted } = size;
        let adjusted = if is_adjusted { len } else { 0 };
        let mut lines = 0usize;
        for count in [depth, len, CHUNK_KEYS, width, adjusted] {
            lines = lines.saturating_add(count.div_ceil(LANES).saturating_mul(LANES));
        }
        lines.saturating_mul(queries.next_multiple_of(LANES))
    }

    pub(super) fn new(panel: &'a Panel<'a>, scratch: &'a mut [f32]) -> Self {
        let pitch = panel.query_count().next_multiple_of(LANES);
        let (queries, scratch) = scratch.split_at_mut(panel.keys.column_count() * pitch);
        let (addends, scratch) = scratch.split_at_mut(CHUNK_KEYS * pitch);
        let (results, scratch) = scratch.split_at_mut(panel.values.column_count() * pitch);
        let (scores, adjusted) = scratch.split_at_mut(panel.len() * pitch);
        panel.queries.copy_to_lanes(panel.isa, queries);

        let mut seen_by_all = 0..panel.len();
        if let Some(seen) = &panel.seen {
            for keys in &seen[..panel.query_count()] {
                seen_by_all = seen_by_all.start.max(keys.start)..seen_by_all.end.min(keys.end);
            }
        }
        let maxima = [f32::NEG_INFINITY; PANEL_QUERIES];
        Self { panel, pitch, queries, scores, addends, results, adjusted, maxima, seen_by_all }
    }

    /// The place in `scores` of the lines of some keys.
    fn lines(&self, keys: &Range<usize>) -> Range<usize> {
        keys.start * self.pitch..keys.end * self.pitch
    }

    /// Computes the products of the queries and a chunk of the keys.
    fn multiply_keys(&mut self, keys: Range<usize>) {
        let upcoming = if keys.end < self.panel.len() {
            chunk_from(self.panel.keys, keys.end)
        } else {
            chunk_from(self.panel.values, 0)
        };
        let lines = self.lines(&keys);
        self.panel.isa.run(Product {
            left: self.panel.keys.rows(keys),
            right: self.queries,
            sums: &mut self.scores[lines],
            pitch: self.pitch,
            resumes: false,
            upcoming,
        });
    }

    /// Turns the products of a chunk of the keys into scores.
    fn scale_and_mask(&mut self, keys: Range<usize>) {
        let panel = self.panel;
        let addends = match panel.mask {
            None => Addends::Zeros,
            Some(mask) if mask.repeats_one_row() => {
                mask.columns(keys.clone()).copy_row(0, self.addends);
                Addends::PerKey(self.addends)
            }
            Some(mask) => {
                mask.columns(keys.clone()).copy_to_lanes(panel.isa, self.addends);
                Addends::Lines(self.addends)
            }
        };

        let mut bounds = None;
        let hides_some = keys.start < self.seen_by_all.start || self.seen_by_all.end < keys.end;
        if let Some(seen) = &panel.seen
            && hides_some
        {
            bounds = Some(Bounds::new(seen, &keys));
        }

        let lines = self.lines(&keys);
        panel.isa.run(ScaleAndMask {
            scores: &mut self.scores[lines],
            pitch: self.pitch,
            scale: panel.scale,
            addends,
            bounds: bounds.as_ref(),
            maxima: &mut self.maxima,
        });
    }
}

impl PanelKernel for AcrossQueries<'_> {
    fn score(&mut self) {
        for keys in chunks(self.panel.len(), CHUNK_KEYS) {
            self.multiply_keys(keys.clone());
            self.scale_and_mask(keys);
        }
    }

    fn products(&mut self) -> Result<ViewMut<'_, f32>> {
        for keys in chunks(self.panel.len(), CHUNK_KEYS) {
            self.multiply_keys(keys);
        }
        let products = &mut self.adjusted[..self.panel.query_count() * self.panel.len()];
        let mut products = ViewMut::from_slice(products, &self.panel.shape())?;
        QueryRowsMut::new(&mut products).copy_from_lanes(self.panel.isa, self.scores);
        Ok(products)
    }

    fn score_adjusted(&mut self) {
        let products = &self.adjusted[..self.panel.query_count() * self.panel.len()];
        let products = View::from_slice(products, &self.panel.shape());
        let products = products.expect("the products were given out in this shape");
        QueryRows::new(&products).copy_to_lanes(self.panel.isa, self.scores);
        for keys in chunks(self.panel.len(), CHUNK_KEYS) {
            self.scale_and_mask(keys);
        }
    }

    fn weigh_values(&mut self, mut out: QueryRowsMut<'_>) -> bool {
        let Self { panel, pitch, .. } = *self;
        let mut offsets = [0.0; PANEL_QUERIES];
        let mut totals = [0.0; PANEL_QUERIES];
        for query in 0..pitch {
            let Softmax { offset, total } = panel.start_softmax(query, self.maxima[query]);
            offsets[query] = offset;
            totals[query] = total;
        }

        for keys in chunks(panel.len(), CHUNK_KEYS) {
            let upcoming = chunk_from(panel.values, keys.end);
            let lines = self.lines(&keys);
            let scores = &mut self.scores[lines];
            panel.isa.run(Exponentiate { scores, pitch, offsets: &offsets, totals: &mut totals });
            panel.isa.run(Product {
                left: panel.values.rows(keys.clone()).transposed(),
                right: scores,
                sums: self.results,
                pitch,
                resumes: keys.start > 0,
                upcoming,
            });
        }

        let mut factors = [0.0; PANEL_QUERIES];
        for query in 0..panel.query_count() {
            factors[query] = panel.normaliser(query, totals[query]).unwrap_or(0.0);
        }
        let has_nan = panel.isa.run(Normalise { results: self.results, pitch, factors: &factors });
        out.copy_from_lanes(panel.isa, self.results);
        has_nan
    }
}

/// The chunk of the keys or the values that starts at `first_key`, as far as it exists.
fn chunk_from(matrix: Matrix<'_>, first_key: usize) -> Matrix<'_> {
    matrix.existing_rows(first_key..first_key + CHUNK_KEYS)
}

/// The first and the end of the keys that each query sees, counted from the start of a chunk. They
/// are floats, so that vectors can compare them.
struct Bounds {
    starts: PerQuery<f32>,
    ends: PerQuery<f32>,
}

impl Bounds {
    fn new(seen: &PerQuery<Range<usize>>, chunk: &Range<usize>) -> Self {
        let within_chunk = |key: usize| key.saturating_sub(chunk.start).min(CHUNK_KEYS) as u8;
        Self {
            starts: seen.each_ref().map(|keys| within_chunk(keys.start).into()),
            ends: seen.each_ref().map(|keys| within_chunk(keys.end).into()),
        }
    }
}

/// The mask of a chunk of keys.
#[derive(Clone, Copy)]
enum Addends<'a> {
    Zeros,
    /// One addend for each key, which all the queries share, as with a mask of padding.
    PerKey(&'a [f32]),
    /// A line for each key.
    Lines(&'a [f32]),
}

/// Scales and masks a chunk of scores, gives hidden keys minus infinity, and raises each query's
/// maximum. The maximum ignores NaN, which still makes the query's total NaN.
struct ScaleAndMask<'a> {
    scores: &'a mut [f32],
    pitch: usize,
    scale: f32,
    addends: Addends<'a>,
    /// The keys that each query sees, unless each sees the whole chunk.
    bounds: Option<&'a Bounds>,
    maxima: &'a mut PerQuery<f32>,
}

impl Kernel for ScaleAndMask<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let scale = simd.splat(self.scale);
        let hidden = simd.splat(f32::NEG_INFINITY);
        for first_query in (0..self.pitch).step_by(LANES) {
            let queries = first_query..first_query + LANES;
            let mut maxima = simd.load(&self.maxima[queries.clone()]);
            for (key, line) in self.scores.chunks_exact_mut(self.pitch).enumerate() {
                let scores = &mut line[queries.clone()];
                let addend = match self.addends {
                    Addends::Zeros => simd.splat(0.0),
                    Addends::PerKey(addends) => simd.splat(addends[key]),
                    Addends::Lines(lines) => simd.load(&lines[key * self.pitch + first_query..]),
                };
                let mut score = simd.load(scores).mul_add(scale, addend);
                if let Some(Bounds { starts, ends }) = self.bounds {
                    let key = simd.splat(f32::from(key as u8));
                    let from_start = simd.load(&starts[queries.clone()]).less_or_equal(key);
                    let before_end = key.less(simd.load(&ends[queries.clone()]));
                    score = F32x16::select(from_start & before_end, score, hidden);
                }
                maxima = maxima.at_least(score);
                score.store(scores);
            }
            maxima.store(&mut self.maxima[queries]);
        }
    }
}

/// Replaces each score of a chunk by its weight, and adds that to its query's total.
struct Exponentiate<'a> {
    scores: &'a mut [f32],
    pitch: usize,
    offsets: &'a PerQuery<f32>,
    totals: &'a mut PerQuery<f32>,
}

impl Kernel for Exponentiate<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let key_count = self.scores.len() / self.pitch;
        let batched_keys = if const { S::REGISTERS >= LARGE_REGISTER_FILE } {
            self.take_batches::<S, LARGE_BATCH>(simd, 0..key_count)
        } else {
            self.take_batches::<S, SMALL_BATCH>(simd, 0..key_count)
        };
        self.take_batches::<S, 1>(simd, batched_keys..key_count);
    }
}

impl Exponentiate<'_> {
    /// Takes as many whole batches of `keys` as there are, and returns the first key that is left.
    #[inline(always)]
    fn take_batches<S: Simd, const BATCH: usize>(&mut self, simd: S, keys: Range<usize>) -> usize {
        let pitch = self.pitch;
        let end = keys.end - keys.len() % BATCH;
        for first_query in (0..pitch).step_by(LANES) {
            let queries = first_query..first_query + LANES;
            let offsets = simd.load(&self.offsets[queries.clone()]);
            let mut totals = simd.load(&self.totals[queries.clone()]);
            for lines in
                self.scores[keys.start * pitch..end * pitch].chunks_exact_mut(BATCH * pitch)
            {
                let mut scores = [simd.splat(0.0); BATCH];
                for (key, vector) in scores.iter_mut().enumerate() {
                    *vector = simd.load(&lines[key * pitch + first_query..]);
                }
                for (key, vector) in weights(scores, offsets).into_iter().enumerate() {
                    totals = totals + vector;
                    vector.store(&mut lines[key * pitch + first_query..]);
                }
            }
            totals.store(&mut self.totals[queries]);
        }
        end
    }
}

/// Multiplies each query's sums by its factor, and returns whether a result is NaN. A factor of
/// zero gives zeros, whatever the sums are.
struct Normalise<'a> {
    results: &'a mut [f32],
    pitch: usize,
    factors: &'a PerQuery<f32>,
}

impl Kernel for Normalise<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let zero = simd.splat(0.0);
        let mut nan_lanes = zero.is_nan();
        for first_query in (0..self.pitch).step_by(LANES) {
            let queries = first_query..first_query + LANES;
            let factors = simd.load(&self.factors[queries.clone()]);
            for line in self.results.chunks_exact_mut(self.pitch) {
                let sums = &mut line[queries.clone()];
                let scaled = simd.load(sums).mul_add(factors, zero);
                let results = F32x16::select(factors.equal(zero), zero, scaled);
                nan_lanes = nan_lanes | results.is_nan();
                results.store(sums);
            }
        }
        nan_lanes.any()
    }
}
