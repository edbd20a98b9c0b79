//! The folds of `f32`, in vectors.

use std::ops::Range;

use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector, math};

use super::{BLOCK, Fold, Taps};
use crate::dispatch::always_inline;
use crate::number::Arithmetic;

pub(crate) trait VectorFold: Copy {
    /// Merging with this changes no partial result. That holds for sums because they start from
    /// `+0.0`, and so are never `-0.0`.
    const IDENTITY: f32;
    /// Whether `step` uses the centre.
    const CENTRED: bool = false;
    /// Whether the result is one of the elements, so that a fold can start from the first.
    const SELECTS: bool = false;
    /// Whether pools use it, so that it is worth a loop for a stride of two.
    const POOLS: bool = false;

    fn merge<V: F32x16>(earlier: V, later: V) -> V;
    fn merge_one(earlier: f32, later: f32) -> f32;
    fn step<V: F32x16>(result: V, value: V, centre: V) -> V;
}

macro_rules! folds {
    ($($(#[$doc:meta])* $name:ident $(($($flag:ident),*))?: from $identity:expr, $merge:ident or $merge_one:ident,
        |$result:ident, $value:ident, $centre:tt| $step:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name;

        impl VectorFold for $name {
            const IDENTITY: f32 = $identity;
            $($(const $flag: bool = true;)*)?

            #[inline(always)]
            fn merge<V: F32x16>(earlier: V, later: V) -> V {
                earlier.$merge(later)
            }

            #[inline(always)]
            fn merge_one(earlier: f32, later: f32) -> f32 {
                earlier.$merge_one(later)
            }

            #[inline(always)]
            fn step<V: F32x16>($result: V, $value: V, $centre: V) -> V {
                $step
            }
        }
    )*};
}

folds! {
    Sum(POOLS): from 0.0, add or plus, |sum, x, _| sum + x;
    SumOfSquares: from 0.0, add or plus, |sum, x, _| x.mul_add(x, sum);
    Max(SELECTS, POOLS): from f32::NEG_INFINITY, maximum or larger, |most, x, _| most.maximum(x);
    Min(SELECTS): from f32::INFINITY, minimum or smaller, |least, x, _| least.minimum(x);
    /// A cheaper `Max`, for callers that need neither NaN nor the sign of zero.
    Greatest: from f32::NEG_INFINITY, at_least or larger, |most, x, _| most.at_least(x);
    /// The sum of `(x - centre)^2`.
    SquaredDeviations(CENTRED): from 0.0, add or plus, |sum, x, mean| (x - mean).mul_add(x - mean, sum);
    /// The sum of `e^(x - centre)`, where no `x` is above the centre.
    ExpSum(CENTRED): from 0.0, add or plus, |sum, x, most| sum + math::exp_of_negative(x - most);
}

/// Folds `len` elements in the shape of a reduction, merging as `F` does. `step` takes the lanes'
/// results, a position and a count of at most 16, and folds the elements from there into them.
#[inline(always)]
pub(crate) fn fold_run<S: Simd, F: VectorFold>(
    simd: S,
    len: usize,
    mut step: impl FnMut(S::F32, usize, usize) -> S::F32,
) -> f32 {
    // The results of whole subtrees, largest first: one for each set bit of `blocks`.
    let mut subtrees = [0.0; usize::BITS as usize];
    let (mut depth, mut blocks, mut at) = (0, 0usize, 0);
    loop {
        let end = len.min(at + BLOCK);
        let mut lanes = fold_block::<S, F>(simd, at..end, &mut step);
        at = end;
        lanes = merge_halves::<_, F, 4>(merge_halves::<_, F, 8>(lanes));
        lanes = merge_halves::<_, F, 1>(merge_halves::<_, F, 2>(lanes));
        let mut result = lanes.to_array()[0];

        blocks += 1;
        let finished = if end == len { depth } else { blocks.trailing_zeros() as usize };
        for _ in 0..finished {
            depth -= 1;
            result = F::merge_one(subtrees[depth], result);
        }
        if end == len {
            return result;
        }
        subtrees[depth] = result;
        depth += 1;
    }
}

/// The lanes of one block, before they merge.
#[inline(always)]
fn fold_block<S: Simd, F: VectorFold>(
    simd: S,
    Range { start: mut at, end }: Range<usize>,
    step: &mut impl FnMut(S::F32, usize, usize) -> S::F32,
) -> S::F32 {
    const INDICES: [f32; LANES] =
        [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    let mut lanes = simd.splat(F::IDENTITY);
    while const { S::IS_TUNED } && at + LANES <= end {
        lanes = step(lanes, at, LANES);
        at += LANES;
    }
    while at < end {
        let count = LANES.min(end - at);
        let present = simd.load(&INDICES).less(simd.splat(count as i32 as f32));
        lanes = S::F32::select(present, step(lanes, at, count), lanes);
        if const { S::IS_TUNED } {
            break;
        }
        at += LANES;
    }
    lanes
}

/// Merges each lane with the one `HALF` away. The compiler makes one shuffle of the loop.
#[inline(always)]
fn merge_halves<V: F32x16, F: VectorFold, const HALF: usize>(vector: V) -> V {
    let lanes = vector.to_array();
    let mut swapped = lanes;
    for lane in 0..LANES {
        swapped[lane] = lanes[lane ^ HALF];
    }
    F::merge(vector, vector.with_lanes(swapped))
}

/// A [`VectorFold`] with an instruction set.
pub(crate) struct Vectors<F>(pub(crate) Isa, pub(crate) F);

impl<F: VectorFold> Fold<f32> for Vectors<F> {
    fn run(&self, values: &[f32], centre: f32) -> f32 {
        struct Run<'a, F>(&'a [f32], f32, F);

        impl<F: VectorFold> Kernel for Run<'_, F> {
            type Output = f32;

            #[inline(always)]
            fn run<S: Simd>(self, simd: S) -> f32 {
                let Self(values, centre, _) = self;
                let step = always_inline!(|lanes, at: usize, count: usize| {
                    F::step(lanes, simd.load_partial(&values[at..at + count]), simd.splat(centre))
                });
                fold_run::<S, F>(simd, values.len(), step)
            }
        }

        self.0.run(Run(values, centre, self.1))
    }

    /// The runs' lanes are transposed, so that all of them merge at once.
    fn runs(&self, runs: &[&[f32]], results: &mut [f32]) {
        struct Runs<'a, F>(&'a [&'a [f32]], &'a mut [f32], F);

        impl<F: VectorFold> Kernel for Runs<'_, F> {
            type Output = ();

            #[inline(always)]
            fn run<S: Simd>(self, simd: S) {
                let (Self(runs, results, _), mut square) = (self, [simd.splat(0.0); LANES]);
                for ((lanes, values), &centre) in square.iter_mut().zip(runs).zip(&*results) {
                    let step = &mut always_inline!(|lanes, at: usize, count: usize| {
                        F::step(
                            lanes,
                            simd.load_partial(&values[at..at + count]),
                            simd.splat(centre),
                        )
                    });
                    *lanes = fold_block::<S, F>(simd, 0..values.len(), step);
                }
                Vector::transpose(&mut square);
                for half in [8, 4, 2, 1] {
                    for lane in 0..half {
                        square[lane] = F::merge(square[lane], square[lane + half]);
                    }
                }
                square[0].store_partial(results);
            }
        }

        match self.0.tuned() {
            Some(isa) => isa.run(Runs(runs, results, self.1)),
            None => results
                .iter_mut()
                .zip(runs)
                .for_each(|(result, run)| *result = self.run(run, *result)),
        }
    }

    fn taps(&self, taps: &Taps<'_, f32>) {
        struct FoldTaps<'a, F>(&'a Taps<'a, f32>, F);

        impl<F: VectorFold> Kernel for FoldTaps<'_, F> {
            type Output = ();

            #[inline(always)]
            fn run<S: Simd>(self, simd: S) {
                self.0.fold_vectors::<S, F>(simd);
            }
        }

        self.0.run(FoldTaps(taps, self.1));
    }

    fn merge(&self, earlier: f32, later: f32) -> f32 {
        F::merge_one(earlier, later)
    }

    fn merge_all(&self, earlier: &mut [f32], later: &[f32]) {
        struct Merge<'a, F>(&'a mut [f32], &'a [f32], F);

        impl<F: VectorFold> Kernel for Merge<'_, F> {
            type Output = ();

            #[inline(always)]
            fn run<S: Simd>(self, simd: S) {
                let (chunks, rest) = self.0.as_chunks_mut::<LANES>();
                let (later_chunks, later_rest) = self.1.as_chunks::<LANES>();
                for (chunk, later) in chunks.iter_mut().zip(later_chunks) {
                    F::merge(simd.load(chunk), simd.load(later)).store(chunk);
                }
                if !rest.is_empty() {
                    F::merge(simd.load_partial(rest), simd.load_partial(later_rest))
                        .store_partial(rest);
                }
            }
        }

        self.0.run(Merge(earlier, later, self.1));
    }
}
