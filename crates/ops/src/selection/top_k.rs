//! The best few elements along an axis.
//!
//! Most elements fail one vectorised comparison with the *bar*, which is the worst of the best `k`
//! so far. The others gather in a buffer of candidates. Whenever that fills, it is cut back to the
//! best `k`, which raises the bar.

use bandwise_simd::Isa;
use bandwise_view::{DynView, DynViewMut};

use crate::checks::check_shape;
use crate::dispatch::{is_f32, vectorised_if};
use crate::error::{Result, refuse};
use crate::number::{Arithmetic, with_number};

const OPERATION: &str = "top_k";

/// The number of elements that are compared with the bar together.
const CHUNK: usize = 16;

/// The buffer holds `k` candidates and as many again, but at least this many more.
const LEAST_SPARE_CANDIDATES: usize = 4;

/// An element as `[key, position]`, where a lower key is better. It is an array, and not a struct,
/// so that it can lie in the caller's scratch.
type Candidate = [u64; 2];

/// A search for the best `k` elements along an axis, and their positions, best first. NaN is above
/// every number, and of equal elements the earlier comes first.
///
/// ```
/// use bandwise_ops::selection::TopK;
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let input = View::from_slice(&[3, 9, 1, 7], &[1, 4, 1])?;
/// let mut values = [0; 2];
/// let mut positions = [0i64; 2];
/// TopK { largest: true }.compute(
///     Isa::best(),
///     input.into(),
///     ViewMut::from_slice(&mut values, &[1, 2, 1])?.into(),
///     ViewMut::from_slice(&mut positions, &[1, 2, 1])?.into(),
///     &mut vec![0; TopK::scratch_len(4, 2)],
/// )?;
/// assert_eq!(values, [9, 7]);
/// assert_eq!(positions, [1, 3]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct TopK {
    /// Whether the best elements are the largest, rather than the smallest.
    pub largest: bool,
}

/// The lengths of a search: its input is `[outer, len, inner]`, and its outputs
/// `[outer, k, inner]`.
#[derive(Clone, Copy)]
struct SearchSize {
    outer: usize,
    len: usize,
    k: usize,
    inner: usize,
}

impl TopK {
    /// The elements of scratch that a search for the best `k` of `len` needs.
    #[must_use]
    pub fn scratch_len(len: usize, k: usize) -> usize {
        let candidates = len.min(k.saturating_add(k.max(LEAST_SPARE_CANDIDATES)));
        candidates.saturating_mul(2)
    }

    /// Searches along the middle axis of `input`, which is `[outer, len, inner]`. `values`, and
    /// `positions` of `i64`, are `[outer, k, inner]`.
    ///
    /// # Errors
    /// If the views are not row-major or have other shapes, `k` is above `len`, `input` and
    /// `values` do not hold one type of number, or `scratch` is shorter than
    /// [`scratch_len`](Self::scratch_len) says.
    pub fn compute(
        self,
        isa: Isa,
        input: DynView<'_>,
        values: DynViewMut<'_>,
        positions: DynViewMut<'_>,
        scratch: &mut [u64],
    ) -> Result<()> {
        let size = SearchSize::new(input.shape(), values.shape())?;
        check_shape(OPERATION, "positions", positions.shape(), values.shape())?;
        let needed = Self::scratch_len(size.len, size.k);
        if scratch.len() < needed {
            refuse!(OPERATION, "it needs {needed} elements of scratch, but has {}", scratch.len());
        }

        let (buffer, _) = scratch[..needed].as_chunks_mut();
        let positions = positions.into_elements()?;
        with_number!(OPERATION, input.element_type(), T => {
            let values = values.into_elements()?;
            self.search::<T>(isa, size, input.elements()?, values, positions, buffer)
        });
        Ok(())
    }

    fn search<T: Arithmetic>(
        self,
        isa: Isa,
        size: SearchSize,
        input: &[T],
        values: &mut [T],
        positions: &mut [i64],
        buffer: &mut [Candidate],
    ) {
        if values.is_empty() {
            return;
        }
        let SearchSize { outer, len, k, inner } = size;
        for plane in 0..outer {
            for column in 0..inner {
                // The line's elements are every `inner`th of these.
                let line = &input[plane * len * inner + column..][..(len - 1) * inner + 1];
                let count = vectorised_if!(
                    is_f32::<T>(),
                    isa,
                    self.find_candidates(line, inner, k, buffer)
                );
                sort_best(&mut buffer[..count], k);

                for (rank, &[_, position]) in buffer[..k].iter().enumerate() {
                    let target = (plane * k + rank) * inner + column;
                    values[target] = line[position as usize * inner];
                    positions[target] = position as i64;
                }
            }
        }
    }

    /// Goes through every `stride`th element of `line`, and leaves candidates at the start of
    /// `buffer` that include the best `k`. Returns their number.
    #[inline(always)]
    fn find_candidates<T: Arithmetic>(
        self,
        line: &[T],
        stride: usize,
        k: usize,
        buffer: &mut [Candidate],
    ) -> usize {
        let len = line.len().div_ceil(stride);
        let capacity = buffer.len();
        for (position, slot) in buffer.iter_mut().enumerate() {
            *slot = self.candidate(line[position * stride], position);
        }

        let mut count = capacity;
        let mut position = capacity;
        // The buffer starts full, so the bar is set before it is first used.
        let mut bar = T::ZERO;
        while position < len {
            if count == capacity {
                bar = line[select_best(buffer, k) * stride];
                count = k;
            }
            if stride == 1 {
                position = self.skip_failing_chunks(line, position, bar);
            }

            let chunk_end = len.min(position + CHUNK);
            while position < chunk_end && count < capacity {
                let value = line[position * stride];
                if !self.fails(value, bar) {
                    buffer[count] = self.candidate(value, position);
                    count += 1;
                }
                position += 1;
            }
        }
        count
    }

    /// Moves `position` past whole chunks that fail, but never to the end of `line`.
    #[inline(always)]
    fn skip_failing_chunks<T: Arithmetic>(self, line: &[T], mut position: usize, bar: T) -> usize {
        while position + CHUNK < line.len() {
            // Without an early exit, this loop becomes vector code.
            let mut all_fail = true;
            for &value in &line[position..][..CHUNK] {
                all_fail &= self.fails(value, bar);
            }
            if !all_fail {
                break;
            }
            position += CHUNK;
        }
        position
    }

    /// Whether `value` is surely no better than the bar. If either is NaN, their keys decide later.
    #[inline(always)]
    fn fails<T: Arithmetic>(self, value: T, bar: T) -> bool {
        if self.largest { value <= bar } else { value >= bar }
    }

    #[inline(always)]
    fn candidate<T: Arithmetic>(self, value: T, position: usize) -> Candidate {
        let ascending = value.sort_key();
        let key = if self.largest { !ascending } else { ascending };
        [key, position as u64]
    }
}

impl SearchSize {
    /// Reads the lengths from the shapes of the input and the values, which it checks.
    fn new(input: &[usize], values: &[usize]) -> Result<Self> {
        let (&[outer, len, inner], &[_, k, _]) = (input, values) else {
            refuse!(OPERATION, "input {input:?} and values {values:?} must have three axes");
        };
        check_shape(OPERATION, "values", values, &[outer, k, inner])?;
        if k > len {
            refuse!(OPERATION, "k is {k}, but the axis has only {len} elements");
        }
        Ok(Self { outer, len, k, inner })
    }
}

/// Moves the best `k` candidates to the front, and returns the position of the worst of those.
#[inline(never)]
fn select_best(candidates: &mut [Candidate], k: usize) -> usize {
    let (_, &mut [_, position], _) = candidates.select_nth_unstable_by_key(k - 1, as_one_number);
    position as usize
}

/// Moves the best `k` candidates to the front, in order.
#[inline(never)]
fn sort_best(candidates: &mut [Candidate], k: usize) {
    select_best(candidates, k);
    candidates[..k].sort_unstable_by_key(as_one_number);
}

/// A number that orders candidates by key and then by position, in one comparison with no branch.
fn as_one_number(&[key, position]: &Candidate) -> u128 {
    (u128::from(key) << 64) | u128::from(position)
}
