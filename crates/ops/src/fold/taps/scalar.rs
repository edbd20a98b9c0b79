//! The loops over taps for any element type and any operation, which the compiler vectorises.

use std::ops::Range;

use bandwise_simd::{LANES, opaque, unindexed};

use super::{INPUT, OUTPUT, Taps};
use crate::nest::pieces;

/// The number of outputs in a strip, which is so small that their results stay in the L1 cache from
/// tap to tap.
const STRIP: usize = 512;

/// Sets a strip's results from their first taps, which are `None` if the windows have no taps.
type StartStrip<'a, T> = dyn Fn(&mut [T], Option<&[T]>) + 'a;
/// Folds one more tap into each of a strip's results.
type StepStrip<'a, T> = dyn Fn(&mut [T], &[T]) + 'a;

impl<T: Copy + Default> Taps<'_, T> {
    /// Folds a strip of neighbouring outputs at a time, with functions of slices. It ignores the
    /// divisor.
    #[inline(never)]
    pub(crate) fn fold_in_strips(&self, start: &StartStrip<'_, T>, step: &StepStrip<'_, T>) {
        let line = self.line();
        let mut results = [T::default(); STRIP];
        let mut gathered = [T::default(); STRIP];
        self.for_each_line(|line_start| {
            for strip in pieces(0..line.len, STRIP) {
                let results = &mut results[..strip.len()];
                if self.tap_count == 0 {
                    start(results, None);
                }
                for tap in 0..self.tap_count as isize {
                    let input = line_start.input.wrapping_offset(tap * self.tap_stride);
                    // SAFETY: `Taps::new` checked that the loops reach only valid elements.
                    let values =
                        unsafe { read_strip(input, line.strides[INPUT], &strip, &mut gathered) };
                    if tap == 0 {
                        start(results, Some(values));
                    } else {
                        step(results, values);
                    }
                }
                // SAFETY: `Taps::new` checked that the loops reach only valid elements.
                unsafe {
                    write_strip(line_start.output, line.strides[OUTPUT], strip.start, results)
                };
            }
        });
    }

    /// Replaces each output by a function of it.
    #[inline(never)]
    pub(crate) fn map_outputs(&self, function: &dyn Fn(T) -> T) {
        let line = self.line();
        self.for_each_line(|line_start| {
            for index in 0..line.len as isize {
                // SAFETY: `Taps::new` checked that the loops reach only valid elements.
                unsafe {
                    let output = line_start.output.offset(index * line.strides[OUTPUT]);
                    *output = function(*output);
                }
            }
        });
    }

    /// Whether [`fold_in_chunks`](Self::fold_in_chunks) can do the job.
    pub(in crate::fold) fn can_fold_in_chunks(&self) -> bool {
        self.has_contiguous_lines() && self.line().len >= LANES && self.divisor.is_none()
    }

    /// Folds 16 outputs at a time, with `step` inlined. A line's last chunk overlaps the one
    /// before.
    #[inline(always)]
    pub(in crate::fold) fn fold_in_chunks(&self, identity: T, step: impl Fn(T, T) -> T) {
        assert!(self.can_fold_in_chunks());
        let len = self.line().len;
        self.for_each_line(|line_start| {
            for first in (0..len).step_by(LANES) {
                let first = first.min(len - LANES);
                // SAFETY: `Taps::new` checked that the loops reach only valid elements, and the
                // assertion above that their lines are contiguous.
                unsafe {
                    let output = line_start.output.add(first).cast::<[T; LANES]>();
                    output.write([identity; LANES]);
                    for tap in 0..self.tap_count as isize {
                        let input = line_start.input.offset(tap * self.tap_stride).add(first);
                        let values = input.cast::<[T; LANES]>().read();
                        // The optimiser vectorises the results only if they go through memory.
                        let mut results = unindexed(output).read();
                        for lane in 0..LANES {
                            results[lane] = step(results[lane], values[lane]);
                        }
                        output.write(results);
                    }
                }
            }
        });
    }
}

/// The elements of a strip of a line: in place if they are contiguous, and otherwise in `buffer`.
///
/// # Safety
/// For each index in `strip`, `line` must have a valid element at `index * stride`, which nothing
/// writes while the result lives.
#[inline(always)]
unsafe fn read_strip<'a, T: Copy>(
    line: *const T,
    stride: isize,
    strip: &Range<usize>,
    buffer: &'a mut [T; STRIP],
) -> &'a [T] {
    if stride == 1 {
        // SAFETY: the caller vouches for the strip, which is contiguous.
        return unsafe { std::slice::from_raw_parts(line.add(strip.start), strip.len()) };
    }
    let values = &mut buffer[..strip.len()];
    for (value, index) in values.iter_mut().zip(strip.start as isize..) {
        // SAFETY: the caller vouches for the strip.
        *value = unsafe { *unindexed(line.offset(index * stride)) };
    }
    values
}

/// Writes `values` to a line, from index `first` on.
///
/// # Safety
/// For each of those indices, `line` must have an element at `index * stride` that may be written.
#[inline(always)]
unsafe fn write_strip<T: Copy>(line: *mut T, stride: isize, first: usize, values: &[T]) {
    if stride == 1 {
        // SAFETY: the caller vouches for the strip, which is contiguous.
        unsafe { line.add(first).copy_from(values.as_ptr(), values.len()) };
        return;
    }
    for (&value, index) in values.iter().zip(first as isize..) {
        // SAFETY: the caller vouches for the strip.
        unsafe { *line.offset(opaque(index * stride)) = value };
    }
}
