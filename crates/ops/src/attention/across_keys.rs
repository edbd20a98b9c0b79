//! The kernel for a panel of few queries, as when a token is decoded against a KV cache.
//!
//! Its time goes into reading the keys and the values, so it reads each once for all the queries,
//! and prefetches the two as one stream. Each query has a row of scores. To keep the order of each
//! product's sum, squares of the keys are transposed in registers.

use std::ops::Range;

use bandwise_simd::{F32x16, Kernel, LANES, Real, Simd, Tuned, Vector, prefetch, unindexed};
use bandwise_view::{Layout, ViewMut};

use super::chunks;
use super::matrix::Matrix;
use super::panel::{Panel, PanelKernel};
use super::query_rows::QueryRowsMut;
use super::weights::weights;
use crate::error::Result;

/// The most queries of this kernel. From here on, the other one is about as fast.
const MAX_QUERIES: usize = 8;
/// The most queries whose sums are held in registers together, where they hide each other's latency.
const GROUP_QUERIES: usize = 3;
/// The parts of vectors of each of those queries' results that are held in registers.
const BAND_PARTS: usize = 4;
/// The parts that a lone query holds where a part is half a vector. Longer runs of each row of the
/// values come faster from memory.
const WIDE_BAND_PARTS: usize = 2 * BAND_PARTS;
/// The number of keys, or of values, that each group of queries takes in turn while they are in L1.
const CHUNK_KEYS: usize = 2 * LANES;
/// How many rows ahead of their use the keys and the values are prefetched.
const PREFETCH_ROWS: usize = 64;

/// A panel, with its scratch.
pub(super) struct AcrossKeys<'a> {
    panel: &'a Panel<'a>,
    isa: Tuned,
    /// The length of a row of scores, padded to whole vectors.
    pitch: usize,
    /// A row for each query.
    queries: &'a mut [f32],
    /// A padded row for each query. The products become scores, and then weights.
    scores: &'a mut [f32],
    /// One padded row of the mask.
    addends: &'a mut [f32],
    /// A row for each query.
    results: &'a mut [f32],
    /// The sum of each query's weights.
    totals: [f32; MAX_QUERIES],
}

impl<'a> AcrossKeys<'a> {
    /// The kernel for a panel, unless its queries are many or its operands do not suit vectors.
    pub(super) fn new(panel: &'a Panel<'a>, scratch: &'a mut [f32]) -> Option<Self> {
        let isa = panel.isa.tuned()?;
        let count = panel.query_count();
        let depth = panel.keys.column_count();
        let suits_vectors = panel.keys.has_rows_of_vectors() && panel.values.has_rows_of_vectors();
        if count > MAX_QUERIES || !suits_vectors || depth == 0 || panel.len() == 0 {
            return None;
        }

        let pitch = panel.len().next_multiple_of(LANES);
        let (queries, scratch) = scratch.split_at_mut(count * depth);
        let (results, scratch) = scratch.split_at_mut(count * panel.values.column_count());
        let (scores, scratch) = scratch.split_at_mut(count * pitch);
        let addends = &mut scratch[..pitch];
        for (query, row) in queries.chunks_exact_mut(depth).enumerate() {
            panel.queries.copy_row(query, row);
        }
        Some(Self {
            panel,
            isa,
            pitch,
            queries,
            scores,
            addends,
            results,
            totals: [0.0; MAX_QUERIES],
        })
    }
}

impl PanelKernel for AcrossKeys<'_> {
    fn score(&mut self) {
        self.isa.run(MultiplyKeys(self));
    }

    fn products(&mut self) -> Result<ViewMut<'_, f32>> {
        self.isa.run(MultiplyKeys(self));
        let pitch = self.pitch as isize;
        let strides = [self.panel.region.rows.len() as isize * pitch, pitch, 1];
        Ok(ViewMut::from_layout(self.scores, Layout::new(&self.panel.shape(), &strides, 0)?)?)
    }

    /// This kernel scales and masks each row just before its softmax.
    fn score_adjusted(&mut self) {}

    fn weigh_values(&mut self, mut out: QueryRowsMut<'_>) -> bool {
        let has_nan = self.isa.run(WeighValues(self));
        for (query, row) in self.results.chunks_exact(self.panel.values.column_count()).enumerate()
        {
            out.set_row(query, row);
        }
        has_nan
    }
}

/// Computes the products of the queries and the keys.
struct MultiplyKeys<'a, 'b>(&'a mut AcrossKeys<'b>);

impl Kernel for MultiplyKeys<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let kernel = self.0;
        let panel = kernel.panel;
        panel.keys.existing_rows(0..PREFETCH_ROWS).prefetch();
        kernel.scores.fill(0.0);

        // The squares of a chunk's keys take turns, since those of the same keys form one chain.
        for chunk in chunks(panel.len(), CHUNK_KEYS) {
            for part in 0..panel.keys.column_count() / S::PART_LANES {
                let column = part * S::PART_LANES;
                for square_keys in chunks(chunk.len(), S::PART_LANES) {
                    let first_key = chunk.start + square_keys.start;
                    if column.is_multiple_of(LANES) {
                        prefetch_square::<S>(panel, first_key + PREFETCH_ROWS, column);
                    }
                    // SAFETY: the keys have rows of whole vectors, and this key and column exist.
                    let square = unsafe { Square::read(simd, panel.keys, first_key, column) };
                    for group in chunks(panel.query_count(), GROUP_QUERIES) {
                        match group.len() {
                            1 => kernel.add_square::<S, 1>(simd, &square, group.start),
                            2 => kernel.add_square::<S, 2>(simd, &square, group.start),
                            GROUP_QUERIES => {
                                kernel.add_square::<S, GROUP_QUERIES>(simd, &square, group.start)
                            }
                            len => unreachable!("a group does not have {len} queries"),
                        }
                    }
                }
            }
        }
    }
}

/// Prefetches a square of the stream that consists of a panel's keys and then its values.
#[inline(always)]
fn prefetch_square<S: Simd>(panel: &Panel<'_>, first_row: usize, column: usize) {
    let (matrix, first_row) = match first_row.checked_sub(panel.len()) {
        None => (panel.keys, first_row),
        Some(first_value) => (panel.values, first_value),
    };
    let mut row = matrix.address(first_row, column);
    for _ in 0..S::PART_LANES {
        prefetch(row);
        row = unindexed(matrix.in_next_row(row));
    }
}

/// A transposed square of the keys, whose side is one part of a vector.
struct Square<S: Simd> {
    first_key: usize,
    first_column: usize,
    /// A part for each column, with a lane for each key. The rest of the array is unused.
    columns: [S::F32Part; LANES],
}

impl<S: Simd> Square<S> {
    /// Reads a square. Where it runs past the last key, it repeats that key.
    ///
    /// # Safety
    /// The keys have contiguous rows, the row `first_key`, and a whole part from `first_column` on.
    #[inline(always)]
    unsafe fn read(simd: S, keys: Matrix<'_>, first_key: usize, first_column: usize) -> Self {
        let last_key = keys.row_count() - 1;
        let mut square = [0.0f32.splat_part(simd); LANES];
        // SAFETY: every key that is read exists, and the caller vouches for its columns.
        unsafe {
            if first_key + S::PART_LANES <= keys.row_count() {
                let mut row = keys.address(first_key, first_column);
                for elements in &mut square[..S::PART_LANES] {
                    *elements = Vector::read(row);
                    row = unindexed(keys.in_next_row(row));
                }
            } else {
                for (index, elements) in square[..S::PART_LANES].iter_mut().enumerate() {
                    let key = last_key.min(first_key + index);
                    *elements = Vector::read(unindexed(keys.address(key, first_column)));
                }
            }
        }
        Vector::transpose(&mut square);
        Self { first_key, first_column, columns: square }
    }
}

/// Turns the products into weights, and computes the results. Returns whether one is NaN.
struct WeighValues<'a, 'b>(&'a mut AcrossKeys<'b>);

impl Kernel for WeighValues<'_, '_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let kernel = self.0;
        let panel = kernel.panel;
        let width = panel.values.column_count();
        for query in 0..panel.query_count() {
            let largest_score = kernel.scale_and_mask(simd, query);
            let softmax = panel.start_softmax(query, largest_score);
            kernel.exponentiate(simd, query, softmax.offset);
            kernel.totals[query] = softmax.total;
        }

        kernel.results.fill(0.0);
        for keys in chunks(panel.len(), CHUNK_KEYS) {
            for group in chunks(panel.query_count(), GROUP_QUERIES) {
                match group.len() {
                    1 => kernel.add_values::<S, 1>(simd, &keys, group.start),
                    2 => kernel.add_values::<S, 2>(simd, &keys, group.start),
                    GROUP_QUERIES => {
                        kernel.add_values::<S, GROUP_QUERIES>(simd, &keys, group.start)
                    }
                    len => unreachable!("a group does not have {len} queries"),
                }
            }
        }

        let mut has_nan = false;
        for (query, results) in kernel.results.chunks_exact_mut(width).enumerate() {
            let Some(factor) = panel.normaliser(query, kernel.totals[query]) else {
                results.fill(0.0);
                continue;
            };
            for result in results {
                *result = result.mul_add(factor, 0.0);
                has_nan |= result.is_nan();
            }
        }
        has_nan
    }
}

#[allow(clippy::needless_range_loop)]
impl AcrossKeys<'_> {
    /// Adds a square's terms to the products of a group of queries.
    #[inline(always)]
    fn add_square<S: Simd, const QUERIES: usize>(
        &mut self,
        simd: S,
        square: &Square<S>,
        first_query: usize,
    ) {
        let depth = self.panel.keys.column_count();
        let mut sums = [0.0f32.splat_part(simd); QUERIES];
        let mut queries: [&[f32]; QUERIES] = [&[]; QUERIES];
        for index in 0..QUERIES {
            let query = first_query + index;
            queries[index] = &self.queries[query * depth + square.first_column..][..S::PART_LANES];
            let products = &self.scores[query * self.pitch + square.first_key..][..S::PART_LANES];
            // SAFETY: `products` is as long as a part.
            sums[index] = unsafe { Vector::read(products.as_ptr()) };
        }
        for column in 0..S::PART_LANES {
            for index in 0..QUERIES {
                let factor = queries[index][column].splat_part(simd);
                sums[index] = factor.mul_add(square.columns[column], sums[index]);
            }
        }
        for index in 0..QUERIES {
            sums[index]
                .store(&mut self.scores[(first_query + index) * self.pitch + square.first_key..]);
        }
    }

    /// Turns a query's products into scores, with minus infinity for hidden keys and for the
    /// padding. Returns the largest score that is not NaN.
    #[inline(always)]
    fn scale_and_mask<S: Simd>(&mut self, simd: S, query: usize) -> f32 {
        let scores = &mut self.scores[query * self.pitch..][..self.pitch];
        self.addends.fill(0.0);
        if let Some(mask) = &self.panel.mask {
            mask.copy_row(query, self.addends);
        }
        for (score, &addend) in scores.iter_mut().zip(&*self.addends) {
            *score = score.mul_add(self.panel.scale, addend);
        }

        let seen = self.panel.seen_by(query);
        scores[..seen.start].fill(f32::NEG_INFINITY);
        scores[seen.end..].fill(f32::NEG_INFINITY);
        let mut maxima = simd.splat(f32::NEG_INFINITY);
        for scores in scores.chunks_exact(LANES) {
            maxima = maxima.at_least(simd.load(scores));
        }
        let mut largest = f32::NEG_INFINITY;
        for lane in maxima.to_array() {
            if lane > largest {
                largest = lane;
            }
        }
        largest
    }

    /// Replaces each of a query's scores by its weight.
    #[inline(always)]
    fn exponentiate<S: Simd>(&mut self, simd: S, query: usize, offset: f32) {
        let offset = simd.splat(offset);
        for scores in self.scores[query * self.pitch..][..self.pitch].chunks_exact_mut(LANES) {
            let [powers] = weights([simd.load(scores)], offset);
            powers.store(scores);
        }
    }

    /// Adds the weighted values of some keys to the sums of a group of queries, and the weights to
    /// their totals.
    #[inline(always)]
    fn add_values<S: Simd, const QUERIES: usize>(
        &mut self,
        simd: S,
        keys: &Range<usize>,
        first_query: usize,
    ) {
        let mut weights: [&[f32]; QUERIES] = [&[]; QUERIES];
        let mut totals = [0.0; QUERIES];
        for index in 0..QUERIES {
            weights[index] =
                &self.scores[(first_query + index) * self.pitch + keys.start..][..keys.len()];
            totals[index] = self.totals[first_query + index];
        }
        for key in 0..keys.len() {
            for index in 0..QUERIES {
                totals[index] += weights[index][key];
            }
        }
        self.totals[first_query..][..QUERIES].copy_from_slice(&totals);

        let values = self.panel.values.rows(keys.clone());
        let width = values.column_count();
        let results = &mut self.results[first_query * width..][..QUERIES * width];
        let mut column = 0;
        if const { QUERIES == 1 && S::PARTS > 1 } {
            while column + WIDE_BAND_PARTS * S::PART_LANES <= width {
                add_band::<S, QUERIES, WIDE_BAND_PARTS>(simd, weights, values, column, results);
                column += WIDE_BAND_PARTS * S::PART_LANES;
            }
        }
        while column + BAND_PARTS * S::PART_LANES <= width {
            add_band::<S, QUERIES, BAND_PARTS>(simd, weights, values, column, results);
            column += BAND_PARTS * S::PART_LANES;
        }
        while column < width {
            add_band::<S, QUERIES, 1>(simd, weights, values, column, results);
            column += S::PART_LANES;
        }
    }
}

/// Adds each row of `values`, times each query's weight for it, to that query's row of `results`,
/// in a band of `PARTS` parts of vectors from `column` on.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn add_band<S: Simd, const QUERIES: usize, const PARTS: usize>(
    simd: S,
    weights: [&[f32]; QUERIES],
    values: Matrix<'_>,
    column: usize,
    results: &mut [f32],
) {
    let width = values.column_count();
    assert!(values.has_rows_of_vectors() && column + PARTS * S::PART_LANES <= width);
    assert!(results.len() == QUERIES * width);
    assert!(weights.iter().all(|weights| weights.len() == values.row_count()));
    let results = results[column..].as_mut_ptr();

    let mut sums = [[0.0f32.splat_part(simd); PARTS]; QUERIES];
    // SAFETY: as asserted, the band lies within each contiguous row of the values and the results,
    // and each query has a weight for each key.
    unsafe {
        for query in 0..QUERIES {
            for part in 0..PARTS {
                sums[query][part] = Vector::read(results.add(query * width + part * S::PART_LANES));
            }
        }
        for key in 0..values.row_count() {
            let row = values.address(key, column);
            let upcoming_row = values.address(key + PREFETCH_ROWS, column);
            for part in 0..PARTS {
                let offset = part * S::PART_LANES;
                if offset.is_multiple_of(LANES) {
                    prefetch(upcoming_row.wrapping_add(offset));
                }
                let elements = Vector::read(row.add(offset));
                for query in 0..QUERIES {
                    let weight = weights[query].get_unchecked(key).splat_part(simd);
                    sums[query][part] = weight.mul_add(elements, sums[query][part]);
                }
            }
        }
        for query in 0..QUERIES {
            for part in 0..PARTS {
                sums[query][part].write(results.add(query * width + part * S::PART_LANES));
            }
        }
    }
}
