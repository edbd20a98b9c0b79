//! Folding a few evenly spaced inputs into each output, with vectors across the outputs. Pools,
//! sweeps and reductions over an outer axis all come down to this loop.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use bandwise_simd::{F32x16, LANES, Simd, Vector, opaque, prefetch, unindexed};

use super::vector::VectorFold;
use crate::block::{Block, BlockMut};
use crate::dispatch::always_inline;
use crate::nest::{Axis, pieces};

/// Along `axis`, output `o` folds inputs `first + o * stride + t * dilation` for `t < count`.
#[derive(Clone, Copy)]
pub(crate) struct Windows {
    pub(crate) axis: usize,
    pub(crate) first: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    pub(crate) count: usize,
}

/// What the vector loops of a pool ask the cache for. The hardware does not follow several rows
/// that share a page, nor writes that come in bursts.
#[derive(Clone, Copy)]
pub(crate) enum Ahead {
    Nothing,
    /// What lies `distance` elements beyond each of the last `taps` taps.
    Input {
        taps: usize,
        distance: isize,
    },
    /// What lies [`OUTPUT_AHEAD`] elements beyond each output.
    Output,
}

const OUTPUT_AHEAD: usize = 1024;

/// Three loops over outputs and one over taps, which reach only valid elements.
pub(crate) struct Taps<'a, T> {
    to: *mut T,
    from: *const T,
    centres: *const T,
    /// Outermost first, with the strides of the output, the input and the centres.
    loops: [Axis<3>; 3],
    count: usize,
    pitch: isize,
    /// Whether the inner loop reads every other element of a contiguous run, for a vector or more.
    every_other: bool,
    /// What each result is divided by.
    pub(crate) divisor: Option<T>,
    pub(crate) ahead: Ahead,
    borrow: PhantomData<&'a mut T>,
}

impl<'a, T: Copy> Taps<'a, T> {
    /// `centres` is empty or has one element for each index of the last axis. Panics if a tap lies
    /// outside `input`, or the blocks do not match.
    #[inline(never)]
    pub(crate) fn new(
        input: Block<'a, T>,
        windows: Windows,
        centres: &'a [T],
        output: BlockMut<'a, T>,
    ) -> Self {
        let Windows { axis, first, stride, dilation, count } = windows;
        let output = output.into_block();
        let (shape, step) = (output.shape(), input.strides()[axis]);
        let matches = |other: usize| other == axis || shape[other] == input.shape()[other];
        assert!(!shape.contains(&0) && (0..3).all(matches));
        assert!(centres.is_empty() || centres.len() == shape[2]);
        let reach = |len: usize, step: usize| (len - 1).saturating_mul(step);
        let last = first.saturating_add(reach(shape[axis], stride));
        assert!(count == 0 || last.saturating_add(reach(count, dilation)) < input.shape()[axis]);

        // These products wrap only where a loop of one step makes them irrelevant.
        let scaled = |by: usize| step.wrapping_mul(by as isize);
        let mut loops: [Axis<3>; 3] = std::array::from_fn(|at| {
            let from = if at == axis { scaled(stride) } else { input.strides()[at] };
            let centre = isize::from(at == 2 && !centres.is_empty());
            Axis { len: shape[at], strides: [output.strides()[at], from, centre] }
        });
        let swept = loops[axis];
        let order = |axis: &Axis<3>| {
            if axis.len == 1 { usize::MAX } else { axis.strides[0].unsigned_abs() }
        };
        for at in [0, 1, 0] {
            if order(&loops[at]) < order(&loops[at + 1]) {
                loops.swap(at, at + 1);
            }
        }
        // Joining lines could put a stranger's element between two that are read.
        let every_other = (step, stride) == (1, 2)
            && swept.strides[0] == 1
            && swept.len >= LANES
            && (loops[2].len, loops[2].strides) == (swept.len, swept.strides);
        for _ in 0..2 {
            if !every_other && loops[1].len > 1 && loops[1].continues(&loops[2]) {
                loops =
                    [Axis::ONCE, loops[0], Axis { len: loops[1].len * loops[2].len, ..loops[2] }];
            }
        }
        Self {
            to: output.first().cast_mut(),
            from: input.first().wrapping_offset(scaled(first)),
            centres: if centres.is_empty() { std::ptr::null() } else { centres.as_ptr() },
            loops,
            count,
            pitch: scaled(dilation),
            every_other,
            divisor: None,
            ahead: Ahead::Nothing,
            borrow: PhantomData,
        }
    }

    /// Calls `visit` on each inner loop.
    #[inline(always)]
    fn for_each_line(&self, mut visit: impl FnMut(Line<T>)) {
        let [outer, middle, _] = self.loops;
        for i in 0..outer.len as isize {
            for j in 0..middle.len as isize {
                let offset = |at: usize| i * outer.strides[at] + j * middle.strides[at];
                visit((
                    self.to.wrapping_offset(offset(0)),
                    self.from.wrapping_offset(offset(1)),
                    self.centres.wrapping_offset(offset(2)),
                ));
            }
        }
    }

    /// Folds a run of outputs at a time. `start` makes results from their first taps, or from `None`
    /// if there are none; `finish`, if given, is applied to each result at the end.
    #[inline(never)]
    pub(crate) fn fold_runs(
        &self,
        start: &Start<'_, T>,
        step: &Step<'_, T>,
        finish: Option<&dyn Fn(T) -> T>,
    ) where
        T: Default,
    {
        /// So many results stay in the first cache from tap to tap.
        const STRIP: usize = 512;
        let Axis { len, strides: [out, along, _] } = self.loops[2];
        let [mut results, mut values] = [[T::default(); STRIP]; 2];
        self.for_each_line(|(to, from, _)| {
            for strip in pieces(0..len, STRIP) {
                let (results, places) = (&mut results[..strip.len()], strip.start as isize..);
                for tap in 0..self.count as isize {
                    let from = from.wrapping_offset(tap * self.pitch);
                    // SAFETY: these are the loops that `new` checked.
                    let values: &[T] = unsafe {
                        if along == 1 {
                            std::slice::from_raw_parts(from.add(strip.start), strip.len())
                        } else {
                            let pairs = values[..strip.len()].iter_mut().zip(places.clone());
                            pairs.for_each(|(value, at)| {
                                *value = *unindexed(from.offset(at * along))
                            });
                            &values[..strip.len()]
                        }
                    };
                    if tap == 0 { start(results, Some(values)) } else { step(results, values) }
                }
                if self.count == 0 {
                    start(results, None);
                }
                // SAFETY: as above.
                unsafe {
                    if out == 1 {
                        to.add(strip.start).copy_from(results.as_ptr(), results.len());
                    } else {
                        results
                            .iter()
                            .zip(places)
                            .for_each(|(&result, at)| *to.offset(opaque(at * out)) = result);
                    }
                }
            }
        });
        if let Some(finish) = finish {
            self.finish_elements(finish);
        }
    }

    /// Whether [`fold_chunks`](Self::fold_chunks) can do the work.
    pub(super) fn has_chunks(&self) -> bool {
        let Axis { len, strides: [out, along, _] } = self.loops[2];
        [out, along] == [1, 1] && len >= LANES && self.divisor.is_none()
    }

    /// Folds 16 outputs at a time. The last of a line overlap those before.
    #[inline(always)]
    pub(super) fn fold_chunks(&self, identity: T, step: impl Fn(T, T) -> T) {
        assert!(self.has_chunks());
        let len = self.loops[2].len;
        self.for_each_line(|(to, from, _)| {
            for at in (0..len).step_by(LANES).map(|at| at.min(len - LANES)) {
                // SAFETY: these are the loops that `new` checked, and the inner one is dense.
                unsafe {
                    let to = to.add(at).cast::<[T; LANES]>();
                    to.write([identity; LANES]);
                    for tap in 0..self.count as isize {
                        let values =
                            from.offset(tap * self.pitch).add(at).cast::<[T; LANES]>().read();
                        // The optimiser makes vectors of these only if they go through memory.
                        let mut results = unindexed(to).read();
                        for lane in 0..LANES {
                            results[lane] = step(results[lane], values[lane]);
                        }
                        to.write(results);
                    }
                }
            }
        });
    }

    #[inline(never)]
    fn finish_elements(&self, finish: &dyn Fn(T) -> T) {
        let Axis { len, strides: [out, ..] } = self.loops[2];
        self.for_each_line(|(to, ..)| {
            for at in 0..len as isize {
                // SAFETY: these are the loops that `new` checked.
                unsafe { *to.offset(at * out) = finish(*to.offset(at * out)) };
            }
        });
    }
}

type Start<'a, T> = dyn Fn(&mut [T], Option<&[T]>) + 'a;
type Step<'a, T> = dyn Fn(&mut [T], &[T]) + 'a;

/// The starts of an inner loop in the output, the input and the centres.
type Line<T = f32> = (*mut T, *const T, *const T);

/// In place of a constant stride of the input: the inner loop's own strides.
const ANY: isize = 0;

impl Taps<'_, f32> {
    #[inline(always)]
    pub(super) fn fold_vectors<S: Simd, F: VectorFold>(&self, simd: S) {
        assert!(!F::CENTRED || !self.centres.is_null());
        let Axis { len, strides } = self.loops[2];
        // SAFETY: each branch has checked the strides and the length that it assumes.
        unsafe {
            let is_dense = strides[..2] == [1, 1] && (!F::CENTRED || strides[2] == 1);
            if const { S::IS_TUNED } && len >= LANES && is_dense {
                self.fold_whole_vectors::<S, F, 1>(simd);
            } else if const { F::POOLS && !F::CENTRED && S::REGISTERS >= 8 } && self.every_other {
                self.fold_whole_vectors::<S, F, 2>(simd);
            } else {
                self.for_each_line(always_inline!(|line| {
                    for lanes in pieces(0..len, LANES) {
                        self.fold_lanes::<S, F, 1, ANY>(simd, line, lanes.start, lanes.len());
                    }
                }));
            }
        }
    }

    /// The inner loop must be at least a vector long. The last vector overlaps the one before.
    #[inline(always)]
    unsafe fn fold_whole_vectors<S: Simd, F: VectorFold, const STRIDE: isize>(&self, simd: S) {
        let len = self.loops[2].len;
        self.for_each_line(always_inline!(|line| {
            let mut at = 0;
            // SAFETY: the vectors lie in the inner loop, whose strides the caller vouches for.
            unsafe {
                if const { S::REGISTERS >= 8 } {
                    while at + 4 * LANES <= len {
                        self.fold_lanes::<S, F, 4, STRIDE>(simd, line, at, LANES);
                        at += 4 * LANES;
                    }
                }
                while at < len {
                    self.fold_lanes::<S, F, 1, STRIDE>(simd, line, at.min(len - LANES), LANES);
                    at += LANES;
                }
            }
        }));
    }

    #[inline(always)]
    fn fetch<const WIDTH: usize>(&self, to: *const f32, from: *const f32) {
        let vectors =
            |first: *const f32| (0..WIDTH).for_each(|at| prefetch(first.wrapping_add(at * LANES)));
        match self.ahead {
            Ahead::Nothing => {}
            Ahead::Output => vectors(to.wrapping_add(OUTPUT_AHEAD)),
            Ahead::Input { taps, distance } => {
                for tap in self.count.saturating_sub(taps)..self.count {
                    let tap = from.wrapping_offset(tap as isize * self.pitch);
                    vectors(tap.wrapping_offset(distance));
                }
            }
        }
    }

    /// Computes `WIDTH` vectors of `lanes` outputs each, from place `at` of a line. Unless `STRIDE`
    /// is [`ANY`], it is that of the input, the other strides are one, and the vectors are whole.
    #[inline(always)]
    unsafe fn fold_lanes<S: Simd, F: VectorFold, const WIDTH: usize, const STRIDE: isize>(
        &self,
        simd: S,
        (to, from, centres): Line,
        at: usize,
        lanes: usize,
    ) {
        let strides = if STRIDE == ANY { self.loops[2].strides } else { [1, STRIDE, 1] };
        let offset = |vector: usize, side: usize| (at + vector * LANES) as isize * strides[side];
        let mut results = [simd.splat(F::IDENTITY); WIDTH];
        let mut centre = results;
        if const { F::POOLS && STRIDE != ANY } {
            self.fetch::<WIDTH>(to.wrapping_add(at), from.wrapping_offset(offset(0, 1)));
        }
        // SAFETY: the caller vouches for the lanes, and `new` for their taps.
        unsafe {
            let read = always_inline!(|tap: isize, vector: usize| {
                let from = from.offset(tap * self.pitch + offset(vector, 1));
                match STRIDE {
                    1 => Vector::read(from),
                    2 => read_every_other(simd, from),
                    _ => read_strided(simd, from, strides[1], lanes),
                }
            });
            for vector in 0..WIDTH {
                if F::CENTRED {
                    centre[vector] =
                        read_strided(simd, centres.offset(offset(vector, 2)), strides[2], lanes);
                }
                if F::SELECTS && self.count != 0 {
                    results[vector] = read(0, vector);
                }
            }
            for tap in isize::from(F::SELECTS)..self.count as isize {
                for vector in 0..WIDTH {
                    results[vector] = F::step(results[vector], read(tap, vector), centre[vector]);
                }
            }
            for (vector, mut result) in results.into_iter().enumerate() {
                if let (true, Some(divisor)) = (F::POOLS && !F::SELECTS, self.divisor) {
                    result = result / simd.splat(divisor);
                }
                let to = to.offset(offset(vector, 0));
                if STRIDE != ANY {
                    result.write(to);
                } else if strides[0] == 1 {
                    result.write_partial(to, lanes);
                } else {
                    for (lane, &value) in result.to_array()[..lanes].iter().enumerate() {
                        *to.offset(lane as isize * strides[0]) = value;
                    }
                }
            }
        }
    }
}

/// Reads `lanes` elements, at least one, which must be valid.
#[inline(always)]
unsafe fn read_strided<S: Simd>(simd: S, from: *const f32, stride: isize, lanes: usize) -> S::F32 {
    // SAFETY: the token proves the instruction set, and spare lanes repeat the last element.
    unsafe {
        if stride == 1 {
            return Vector::read_partial(from, lanes);
        }
        let mut values = [0.0; LANES];
        for (lane, value) in values.iter_mut().enumerate() {
            *value = *from.offset(lane.min(lanes - 1) as isize * stride);
        }
        simd.load(&values)
    }
}

/// Reads the even ones of `2 * LANES - 1` elements, which must all be valid.
#[inline(always)]
unsafe fn read_every_other<S: Simd>(simd: S, from: *const f32) -> S::F32 {
    // SAFETY: the token proves the instruction set, and the second read ends at the last element.
    let (low, high) =
        unsafe { (S::F32::read(from).to_array(), S::F32::read(from.add(LANES - 1)).to_array()) };
    let mut values = [0.0; LANES];
    for lane in 0..LANES / 2 {
        (values[lane], values[lane + LANES / 2]) = (low[2 * lane], high[2 * lane + 1]);
    }
    simd.load(&values)
}
