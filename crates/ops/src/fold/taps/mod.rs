//! Folding a few evenly spaced inputs, called taps, into each output.
//!
//! Pools, sweeps and reductions over an outer axis all come down to this job. [`Taps::new`] checks
//! it once, and the loops in [`scalar`] and [`vector`] then run across the outputs with pointers.
#![allow(unsafe_code)]

mod scalar;
mod vector;

use std::cmp::Reverse;
use std::marker::PhantomData;

use bandwise_simd::LANES;

use crate::block::{Block, BlockMut};
use crate::nest::Axis;

// The index of each operand's stride in a loop.
const OUTPUT: usize = 0;
const INPUT: usize = 1;
const CENTRES: usize = 2;

/// The index of the last of three axes, or of the innermost of three loops.
const INNERMOST: usize = 2;

/// Evenly spaced windows along one axis of a block.
///
/// Output `o` folds the inputs at `first + o * stride + t * dilation`, for each `t` below `taps`.
#[derive(Clone, Copy)]
pub(crate) struct Windows {
    pub(crate) axis: usize,
    pub(crate) first: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    pub(crate) taps: usize,
}

impl Windows {
    /// Whether all taps of the first `window_count` windows lie in an axis of `input_len`. The
    /// count must be at least one.
    fn fit(self, window_count: usize, input_len: usize) -> bool {
        if self.taps == 0 {
            return true;
        }
        let last_window = self.first.saturating_add((window_count - 1).saturating_mul(self.stride));
        let last_tap = last_window.saturating_add((self.taps - 1).saturating_mul(self.dilation));
        last_tap < input_len
    }
}

/// What the vector loops of a pool ask the cache for in advance. The hardware's own prefetcher
/// follows neither several rows that share a page, nor writes that come in bursts.
#[derive(Clone, Copy)]
pub(crate) enum Prefetch {
    Nothing,
    /// The input that lies `distance` elements beyond each of a window's `last_taps`.
    Input {
        last_taps: usize,
        distance: isize,
    },
    /// The output that lies a fixed distance ahead.
    Output,
}

/// Three loops over outputs and one over their taps, which reach only valid elements.
///
/// One run of the innermost loop over outputs is called a line.
pub(crate) struct Taps<'a, T> {
    first_line: LineStart<T>,
    /// The loops over outputs, outermost first.
    loops: [Axis<3>; 3],
    tap_count: usize,
    /// The step in the input from one tap to the next.
    tap_stride: isize,
    has_centres: bool,
    /// Whether a line reads every other element of a contiguous run, and is at least a vector long.
    reads_every_other: bool,
    /// The number that each result is divided by.
    pub(crate) divisor: Option<T>,
    pub(crate) prefetch: Prefetch,
    borrow: PhantomData<&'a mut T>,
}

/// Where a line starts in each operand.
#[derive(Clone, Copy)]
struct LineStart<T> {
    output: *mut T,
    /// The first tap of the line's first output.
    input: *const T,
    /// The centre of the line's first output. It must not be read unless the job has centres.
    centres: *const T,
}

impl<'a, T: Copy> Taps<'a, T> {
    /// Describes the job of folding `windows` of `input` into `output`, which must have at least
    /// one element. If `centres` is given, it has one element for each index of the last axis.
    ///
    /// # Panics
    /// If a tap lies outside `input`, or the operands' shapes do not match.
    #[inline(never)]
    pub(crate) fn new(
        input: Block<'a, T>,
        windows: Windows,
        centres: Option<&'a [T]>,
        output: BlockMut<'a, T>,
    ) -> Self {
        let output = output.into_block();
        let shape = output.shape();
        assert!(!shape.contains(&0));
        assert!((0..3).all(|axis| axis == windows.axis || shape[axis] == input.shape()[axis]));
        assert!(centres.is_none_or(|centres| centres.len() == shape[INNERMOST]));
        assert!(windows.fit(shape[windows.axis], input.shape()[windows.axis]));

        // An offset can wrap only as the stride of a loop that runs once, and is then never used.
        let input_stride = input.strides()[windows.axis];
        let input_offset = |elements: usize| input_stride.wrapping_mul(elements as isize);

        let mut loops: [Axis<3>; 3] = std::array::from_fn(|axis| Axis {
            len: shape[axis],
            strides: [output.strides()[axis], input.strides()[axis], 0],
        });
        loops[windows.axis].strides[INPUT] = input_offset(windows.stride);
        if centres.is_some() {
            loops[INNERMOST].strides[CENTRES] = 1;
        }
        let windowed = loops[windows.axis];

        sort_loops(&mut loops);

        let line = loops[INNERMOST];
        let line_is_windowed = line.len == windowed.len && line.strides == windowed.strides;
        let reads_every_other = line_is_windowed
            && input_stride == 1
            && windows.stride == 2
            && line.strides[OUTPUT] == 1
            && line.len >= LANES;
        // The loop for a stride of two also loads the elements that it skips. If two lines were
        // joined, the element between them might not belong to the input, so such lines stay apart.
        if !reads_every_other {
            loops = join_lines(loops);
        }

        Self {
            first_line: LineStart {
                output: output.first().cast_mut(),
                input: input.first().wrapping_offset(input_offset(windows.first)),
                centres: centres.map_or(std::ptr::null(), <[T]>::as_ptr),
            },
            loops,
            tap_count: windows.taps,
            tap_stride: input_offset(windows.dilation),
            has_centres: centres.is_some(),
            reads_every_other,
            divisor: None,
            prefetch: Prefetch::Nothing,
            borrow: PhantomData,
        }
    }

    /// The innermost loop over outputs.
    #[inline(always)]
    fn line(&self) -> Axis<3> {
        self.loops[INNERMOST]
    }

    /// Whether each line is contiguous in both the output and the input.
    #[inline(always)]
    fn has_contiguous_lines(&self) -> bool {
        self.line().strides[OUTPUT] == 1 && self.line().strides[INPUT] == 1
    }

    /// Runs the two outer loops, and calls `visit` with the start of each line.
    #[inline(always)]
    fn for_each_line(&self, mut visit: impl FnMut(LineStart<T>)) {
        let [outer, middle, _] = self.loops;
        let first = self.first_line;
        for outer_index in 0..outer.len as isize {
            for middle_index in 0..middle.len as isize {
                let offset = |operand: usize| {
                    outer_index * outer.strides[operand] + middle_index * middle.strides[operand]
                };
                visit(LineStart {
                    output: first.output.wrapping_offset(offset(OUTPUT)),
                    input: first.input.wrapping_offset(offset(INPUT)),
                    centres: first.centres.wrapping_offset(offset(CENTRES)),
                });
            }
        }
    }
}

/// Merges the outer loops into the innermost one as far as they continue it, to make lines long.
#[inline]
fn join_lines(loops: [Axis<3>; 3]) -> [Axis<3>; 3] {
    let [mut outer, mut middle, mut line] = loops;
    while middle.len > 1 && middle.continues(&line) {
        line.len *= middle.len;
        middle = outer;
        outer = Axis::ONCE;
    }
    [outer, middle, line]
}

/// Puts the loops that run once outermost, and the others in the order of the output's memory.
fn sort_loops(loops: &mut [Axis<3>; 3]) {
    loops.sort_by_key(|axis| Reverse((axis.len == 1, axis.distance())));
}
