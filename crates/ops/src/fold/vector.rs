//! The folds of `f32`, which have vector kernels.

use std::marker::PhantomData;
use std::ops::Range;

use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector};

use super::operations::VectorOperation;
use super::taps::Taps;
use super::{BLOCK, Fold};
use crate::block::Block;
use crate::dispatch::always_inline;

/// Folds `len` elements in the fixed order, merging partial results as `Op` does.
///
/// `step(lanes, first, count)` folds `count` elements, at most 16 from position `first` on, into
/// the lanes' partial results.
#[inline(always)]
pub(crate) fn fold_in_fixed_order<S: Simd, Op: VectorOperation>(
    simd: S,
    len: usize,
    mut step: impl FnMut(S::F32, usize, usize) -> S::F32,
) -> f32 {
    // The pairwise tree is built as a binary counter counts. The stack holds the result of a whole
    // subtree for each set bit of `blocks_done`, largest first, and each carry merges two of them.
    let mut subtrees = [0.0; usize::BITS as usize];
    let mut depth = 0;
    let mut blocks_done = 0usize;
    let mut start = 0;
    loop {
        let end = len.min(start + BLOCK);
        let mut result = merge_lanes::<_, Op>(fold_block::<S, Op>(simd, start..end, &mut step));
        blocks_done += 1;

        let is_last = end == len;
        // The last block merges with every waiting subtree, and any other with one for each carry.
        let merges = if is_last { depth } else { blocks_done.trailing_zeros() as usize };
        for _ in 0..merges {
            depth -= 1;
            result = Op::merge_scalars(subtrees[depth], result);
        }
        if is_last {
            return result;
        }
        subtrees[depth] = result;
        depth += 1;
        start = end;
    }
}

/// Folds the elements of one block into 16 lanes, and leaves those unmerged.
#[inline(always)]
fn fold_block<S: Simd, Op: VectorOperation>(
    simd: S,
    block: Range<usize>,
    step: &mut impl FnMut(S::F32, usize, usize) -> S::F32,
) -> S::F32 {
    const LANE_INDICES: [f32; LANES] =
        [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

    let mut lanes = simd.splat(Op::IDENTITY);
    let mut first = block.start;
    if const { S::IS_TUNED } {
        // With this end known beforehand, blocks of one length share the masks of their tails.
        let whole_end = block.end - block.len() % LANES;
        for vector in 0..block.len() / LANES {
            lanes = step(lanes, first + vector * LANES, LANES);
        }
        first = whole_end;
    }

    // On a tuned instruction set, at most one partial vector is left. The portable one skips the
    // loop above and folds every vector here, so that `step` is compiled only once for it.
    while first < block.end {
        let count = LANES.min(block.end - first);
        let has_element = simd.load(&LANE_INDICES).less(simd.splat(count as i32 as f32));
        lanes = S::F32::select(has_element, step(lanes, first, count), lanes);
        if const { S::IS_TUNED } {
            break;
        }
        first += LANES;
    }
    lanes
}

/// Merges the 16 lanes of a vector by halves.
#[inline(always)]
fn merge_lanes<V: F32x16, Op: VectorOperation>(mut lanes: V) -> f32 {
    lanes = merge_lanes_apart::<V, Op, 8>(lanes);
    lanes = merge_lanes_apart::<V, Op, 4>(lanes);
    lanes = merge_lanes_apart::<V, Op, 2>(lanes);
    lanes = merge_lanes_apart::<V, Op, 1>(lanes);
    lanes.to_array()[0]
}

/// Merges each lane with the one `DISTANCE` away.
#[inline(always)]
fn merge_lanes_apart<V: F32x16, Op: VectorOperation, const DISTANCE: usize>(vector: V) -> V {
    Op::merge(vector, swap_lanes::<V, DISTANCE>(vector))
}

/// Does one round of merging lanes `DISTANCE` apart in each of the first `2 * DISTANCE` vectors.
///
/// Only half of a vector's lanes hold results after that. So each of the first `DISTANCE` vectors
/// takes, in its other lanes, the results of the vector that is `DISTANCE` after it.
#[inline(always)]
fn merge_vectors_apart<V: F32x16, Op: VectorOperation, const DISTANCE: usize>(
    vectors: &mut [V; LANES],
) {
    let mut distance_bits = [0.0; LANES];
    for (lane, bit) in distance_bits.iter_mut().enumerate() {
        *bit = (lane & DISTANCE) as f32;
    }
    let is_own_lane = vectors[0].with_lanes(distance_bits).equal(vectors[0].filled(0.0));

    for index in 0..DISTANCE {
        let own = vectors[index];
        let other = vectors[index + DISTANCE];
        let earlier = V::select(is_own_lane, own, swap_lanes::<V, DISTANCE>(other));
        let later = V::select(is_own_lane, swap_lanes::<V, DISTANCE>(own), other);
        vectors[index] = Op::merge(earlier, later);
    }
}

/// Exchanges each lane with the one `DISTANCE` away. The compiler makes one shuffle of the loop.
#[inline(always)]
fn swap_lanes<V: F32x16, const DISTANCE: usize>(vector: V) -> V {
    let lanes = vector.to_array();
    let mut swapped = lanes;
    for lane in 0..LANES {
        swapped[lane] = lanes[lane ^ DISTANCE];
    }
    vector.with_lanes(swapped)
}

/// The [`Fold`] of a [`VectorOperation`] on one instruction set. Each method runs a kernel below.
pub(crate) struct VectorFold<Op> {
    isa: Isa,
    operation: PhantomData<Op>,
}

impl<Op> VectorFold<Op> {
    pub(crate) fn new(isa: Isa) -> Self {
        Self { isa, operation: PhantomData }
    }
}

impl<Op: VectorOperation> Fold<f32> for VectorFold<Op> {
    fn fold_run(&self, values: &[f32], centre: f32) -> f32 {
        self.isa.run(FoldRun { values, centre, operation: self.operation })
    }

    fn fold_short_runs(&self, runs: Block<'_, f32>, results: &mut [f32]) {
        if let Some(tuned) = self.isa.tuned() {
            tuned.run(FoldShortRuns { runs, results, operation: self.operation });
        } else {
            for (column, result) in results.iter_mut().enumerate() {
                *result = self.fold_run(runs.column(column), *result);
            }
        }
    }

    fn fold_taps(&self, taps: &Taps<'_, f32>) {
        self.isa.run(FoldTaps { taps, operation: self.operation });
    }

    fn merge(&self, earlier: f32, later: f32) -> f32 {
        Op::merge_scalars(earlier, later)
    }

    fn merge_all(&self, earlier: &mut [f32], later: &[f32]) {
        self.isa.run(MergeAll { earlier, later, operation: self.operation });
    }
}

struct FoldRun<'a, Op> {
    values: &'a [f32],
    centre: f32,
    operation: PhantomData<Op>,
}

impl<Op: VectorOperation> Kernel for FoldRun<'_, Op> {
    type Output = f32;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> f32 {
        let Self { values, centre, .. } = self;
        let step = always_inline!(|lanes, first: usize, count: usize| {
            Op::step(lanes, simd.load_partial(&values[first..first + count]), simd.splat(centre))
        });
        fold_in_fixed_order::<S, Op>(simd, values.len(), step)
    }
}

struct FoldShortRuns<'a, Op> {
    runs: Block<'a, f32>,
    /// The centre of each run, which its result replaces.
    results: &'a mut [f32],
    operation: PhantomData<Op>,
}

impl<Op: VectorOperation> Kernel for FoldShortRuns<'_, Op> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { runs, results, .. } = self;
        let mut vectors = [simd.splat(0.0); LANES];
        for (group, results) in results.chunks_mut(LANES).enumerate() {
            for (index, (vector, &centre)) in vectors.iter_mut().zip(&*results).enumerate() {
                let values = runs.column(group * LANES + index);
                let mut step = always_inline!(|lanes, first: usize, count: usize| {
                    let value = simd.load_partial(&values[first..first + count]);
                    Op::step(lanes, value, simd.splat(centre))
                });
                *vector = fold_block::<S, Op>(simd, 0..values.len(), &mut step);
            }

            // Each round halves the vectors, until one is left that has a lane for each run.
            merge_vectors_apart::<_, Op, 8>(&mut vectors);
            merge_vectors_apart::<_, Op, 4>(&mut vectors);
            merge_vectors_apart::<_, Op, 2>(&mut vectors);
            merge_vectors_apart::<_, Op, 1>(&mut vectors);
            vectors[0].store_partial(results);
        }
    }
}

struct FoldTaps<'a, Op> {
    taps: &'a Taps<'a, f32>,
    operation: PhantomData<Op>,
}

impl<Op: VectorOperation> Kernel for FoldTaps<'_, Op> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        self.taps.fold_in_vectors::<S, Op>(simd);
    }
}

struct MergeAll<'a, Op> {
    earlier: &'a mut [f32],
    later: &'a [f32],
    operation: PhantomData<Op>,
}

impl<Op: VectorOperation> Kernel for MergeAll<'_, Op> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (earlier_chunks, earlier_rest) = self.earlier.as_chunks_mut::<LANES>();
        let (later_chunks, later_rest) = self.later.as_chunks::<LANES>();
        for (earlier, later) in earlier_chunks.iter_mut().zip(later_chunks) {
            Op::merge(simd.load(earlier), simd.load(later)).store(earlier);
        }
        if !earlier_rest.is_empty() {
            let merged = Op::merge(simd.load_partial(earlier_rest), simd.load_partial(later_rest));
            merged.store_partial(earlier_rest);
        }
    }
}
