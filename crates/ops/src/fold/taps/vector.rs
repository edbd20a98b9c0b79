//! The loops over taps for `f32`, in which each lane of a vector is one output.

use bandwise_simd::{F32x16, LANES, Simd, Vector, prefetch};

use super::{CENTRES, INPUT, LineStart, OUTPUT, Prefetch, Taps};
use crate::dispatch::always_inline;
use crate::fold::operations::VectorOperation;
use crate::nest::pieces;

/// The value of a `STRIDE` parameter which says that the strides are known only at run time.
const ANY_STRIDE: isize = 0;
/// The value of a `STRIDE` parameter for a line whose inputs are adjacent.
const CONTIGUOUS: isize = 1;
/// The value of a `STRIDE` parameter for a line that reads every other input.
const EVERY_OTHER: isize = 2;

/// The vectors that are folded side by side, so that their chains of latency overlap.
const UNROLLED: usize = 4;

/// How many elements ahead [`Prefetch::Output`] reaches.
const OUTPUT_PREFETCH_DISTANCE: usize = 1024;

/// Whether an instruction set holds enough whole vectors for the unrolled and the shuffling loops.
const fn has_many_registers<S: Simd>() -> bool {
    // A tuning choice: the unrolled loop keeps a result and a tap for each of its vectors.
    S::REGISTERS >= 2 * UNROLLED
}

impl Taps<'_, f32> {
    /// Folds all outputs with `Op`, and divides them by the divisor if there is one.
    #[inline(always)]
    pub(in crate::fold) fn fold_in_vectors<S: Simd, Op: VectorOperation>(&self, simd: S) {
        assert!(!Op::IS_CENTRED || self.has_centres);
        let line = self.line();
        let is_contiguous =
            self.has_contiguous_lines() && (!Op::IS_CENTRED || line.strides[CENTRES] == 1);

        if const { S::IS_TUNED } && line.len >= LANES && is_contiguous {
            // SAFETY: the strides and the length have just been checked.
            unsafe { self.fold_whole_vectors::<S, Op, CONTIGUOUS>(simd) };
        } else if const { Op::IS_FOR_POOLS && !Op::IS_CENTRED && has_many_registers::<S>() }
            && self.reads_every_other
        {
            // SAFETY: `new` checked the strides and the length, and that the elements between
            // those that are read belong to the input too.
            unsafe { self.fold_whole_vectors::<S, Op, EVERY_OTHER>(simd) };
        } else {
            self.for_each_line(always_inline!(|start| {
                for lanes in pieces(0..line.len, LANES) {
                    // SAFETY: the lanes lie in the line.
                    unsafe {
                        self.fold_vectors::<S, Op, 1, ANY_STRIDE>(
                            simd,
                            start,
                            lanes.start,
                            lanes.len(),
                        );
                    }
                }
            }));
        }
    }

    /// Folds each line in whole vectors, of which the last overlaps the one before.
    ///
    /// # Safety
    /// A line must be at least a vector long, and must have the strides that
    /// [`fold_vectors`](Self::fold_vectors) assumes for `STRIDE`.
    #[inline(always)]
    unsafe fn fold_whole_vectors<S: Simd, Op: VectorOperation, const STRIDE: isize>(
        &self,
        simd: S,
    ) {
        let len = self.line().len;
        self.for_each_line(always_inline!(|start| {
            let mut first = 0;
            if const { has_many_registers::<S>() } {
                while first + UNROLLED * LANES <= len {
                    // SAFETY: the vectors lie in the line, whose strides the caller vouches for.
                    unsafe {
                        self.fold_vectors::<S, Op, UNROLLED, STRIDE>(simd, start, first, LANES)
                    };
                    first += UNROLLED * LANES;
                }
            }
            while first < len {
                let moved_back = first.min(len - LANES);
                // SAFETY: the vector lies in the line, whose strides the caller vouches for.
                unsafe { self.fold_vectors::<S, Op, 1, STRIDE>(simd, start, moved_back, LANES) };
                first += LANES;
            }
        }));
    }

    /// Computes `VECTORS` vectors of `lanes` outputs each, from index `first` of a line.
    ///
    /// # Safety
    /// Those outputs, at least one, must lie in the line, and a centred `Op` must have its centres.
    /// Unless `STRIDE` is [`ANY_STRIDE`], the vectors must be whole, the input's stride must be
    /// `STRIDE` with valid elements in any gaps, and the other strides must be one.
    #[inline(always)]
    unsafe fn fold_vectors<
        S: Simd,
        Op: VectorOperation,
        const VECTORS: usize,
        const STRIDE: isize,
    >(
        &self,
        simd: S,
        start: LineStart<f32>,
        first: usize,
        lanes: usize,
    ) {
        let strides = if STRIDE == ANY_STRIDE { self.line().strides } else { [1, STRIDE, 1] };
        let offset =
            |operand: usize, vector: usize| (first + vector * LANES) as isize * strides[operand];
        let read_tap = always_inline!(|tap: isize, vector: usize| {
            // SAFETY: the caller vouches for the outputs and the stride, and `new` for their taps.
            unsafe {
                let input = start.input.offset(tap * self.tap_stride + offset(INPUT, vector));
                match STRIDE {
                    CONTIGUOUS => Vector::read(input),
                    EVERY_OTHER => read_every_other(simd, input),
                    _ => read_strided(simd, input, strides[INPUT], lanes),
                }
            }
        });

        if const { Op::IS_FOR_POOLS && STRIDE != ANY_STRIDE } {
            let input = start.input.wrapping_offset(offset(INPUT, 0));
            self.prefetch_for::<VECTORS>(start.output.wrapping_add(first), input);
        }

        let mut results = [simd.splat(Op::IDENTITY); VECTORS];
        // An operation that is not centred ignores these values, and a centred one replaces them.
        let mut centres = results;
        for vector in 0..VECTORS {
            if Op::IS_CENTRED {
                // SAFETY: the caller vouches for the outputs, each of which has a centre.
                centres[vector] = unsafe {
                    let first_centre = start.centres.offset(offset(CENTRES, vector));
                    read_strided(simd, first_centre, strides[CENTRES], lanes)
                };
            }
            if Op::SELECTS_AN_ELEMENT && self.tap_count != 0 {
                results[vector] = read_tap(0, vector);
            }
        }

        let next_tap = if Op::SELECTS_AN_ELEMENT { 1 } else { 0 };
        for tap in next_tap..self.tap_count as isize {
            for vector in 0..VECTORS {
                results[vector] = Op::step(results[vector], read_tap(tap, vector), centres[vector]);
            }
        }

        for (vector, mut result) in results.into_iter().enumerate() {
            // Only the sums of average pools have a divisor.
            if const { Op::IS_FOR_POOLS && !Op::SELECTS_AN_ELEMENT }
                && let Some(divisor) = self.divisor
            {
                result = result / simd.splat(divisor);
            }
            // SAFETY: the caller vouches for the outputs and their stride.
            unsafe {
                let output = start.output.offset(offset(OUTPUT, vector));
                if STRIDE == ANY_STRIDE {
                    write_strided(result, output, strides[OUTPUT], lanes);
                } else {
                    result.write(output);
                }
            }
        }
    }

    /// Prefetches on behalf of `VECTORS` vectors of outputs, whose first taps start at `input`.
    #[inline(always)]
    fn prefetch_for<const VECTORS: usize>(&self, output: *const f32, input: *const f32) {
        match self.prefetch {
            Prefetch::Nothing => {}
            Prefetch::Output => {
                prefetch_vectors::<VECTORS>(output.wrapping_add(OUTPUT_PREFETCH_DISTANCE));
            }
            Prefetch::Input { last_taps, distance } => {
                for tap in self.tap_count.saturating_sub(last_taps)..self.tap_count {
                    let tap_start = input.wrapping_offset(tap as isize * self.tap_stride);
                    prefetch_vectors::<VECTORS>(tap_start.wrapping_offset(distance));
                }
            }
        }
    }
}

#[inline(always)]
fn prefetch_vectors<const VECTORS: usize>(first: *const f32) {
    for vector in 0..VECTORS {
        prefetch(first.wrapping_add(vector * LANES));
    }
}

/// Reads `lanes` elements that lie `stride` apart.
///
/// # Safety
/// `lanes` must be from 1 to 16, and all those elements must be valid.
#[inline(always)]
unsafe fn read_strided<S: Simd>(simd: S, first: *const f32, stride: isize, lanes: usize) -> S::F32 {
    if stride == 1 {
        // SAFETY: the `Simd` token exists only if the CPU has its instructions. The caller vouches
        // for the lanes.
        return unsafe { Vector::read_partial(first, lanes) };
    }
    let mut values = [0.0; LANES];
    for (lane, value) in values.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the lanes, and spare ones repeat the last element.
        *value = unsafe { *first.offset(lane.min(lanes - 1) as isize * stride) };
    }
    simd.load(&values)
}

/// Writes the first `lanes` lanes of a vector to elements that lie `stride` apart.
///
/// # Safety
/// `lanes` must be at most 16, and all those elements must be valid for writing.
#[inline(always)]
unsafe fn write_strided<V: F32x16>(vector: V, first: *mut f32, stride: isize, lanes: usize) {
    if stride == 1 {
        // SAFETY: the caller vouches for the lanes.
        unsafe { vector.write_partial(first, lanes) };
        return;
    }
    for (lane, &value) in vector.to_array()[..lanes].iter().enumerate() {
        // SAFETY: the caller vouches for the lanes.
        unsafe { *first.offset(lane as isize * stride) = value };
    }
}

/// Reads the elements at the even indices from 0 to 30.
///
/// # Safety
/// All 31 elements from `first` on must be valid.
#[inline(always)]
unsafe fn read_every_other<S: Simd>(simd: S, first: *const f32) -> S::F32 {
    // SAFETY: the `Simd` token exists only if the CPU has its instructions. The caller vouches for
    // the elements.
    let low = unsafe { S::F32::read(first) }.to_array();
    // SAFETY: the `Simd` token exists only if the CPU has its instructions. This vector holds the
    // elements from 15 to 30, for which the caller vouches.
    let high = unsafe { S::F32::read(first.add(LANES - 1)) }.to_array();

    let mut values = [0.0; LANES];
    for lane in 0..LANES / 2 {
        values[lane] = low[2 * lane];
        // `high` starts at an odd index, so the wanted elements are in its odd lanes.
        values[lane + LANES / 2] = high[2 * lane + 1];
    }
    simd.load(&values)
}
