//! The best few elements along an axis.
//!
//! Most elements fail one vectorised comparison with the *bar*, which is the worst of the best `k`
//! so far. The others gather in a buffer of candidates. Whenever that fills, it is cut back to the
//! best `k`, which raises the bar.

use bandwise_simd::Isa;
use bandwise_view::{DynView, DynViewMut, Shape, View, ViewMut};

use crate::checks::check_shape;
use crate::dispatch::{is_f32, vectorised_if};
use crate::error::{Result, refuse};
use crate::lines::{Line, Planes};
use crate::number::{Arithmetic, with_number};

const OPERATION: &str = "top_k";

/// The axis that is searched.
const AXIS: usize = 1;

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

impl TopK {
    /// The elements of scratch that a search for the best `k` of `len` needs.
    #[must_use]
    pub fn scratch_len(len: usize, k: usize) -> usize {
        let candidates = len.min(k.saturating_add(k.max(LEAST_SPARE_CANDIDATES)));
        candidates.saturating_mul(2)
    }

    /// Searches along the second axis of `input`, which is `[outer, len, inner…]` with any number
    /// of inner axes. `values`, and `positions` of `i64`, are `[outer, k, inner…]`.
    ///
    /// # Errors
    /// If the views have other shapes, `k` is above `len`, `input` and `values` do not hold one
    /// type of number, or `scratch` is shorter than [`scratch_len`](Self::scratch_len) says.
    pub fn compute(
        self,
        isa: Isa,
        input: DynView<'_>,
        values: DynViewMut<'_>,
        positions: DynViewMut<'_>,
        scratch: &mut [u64],
    ) -> Result<()> {
        check_values(input.shape(), values.shape())?;
        check_shape(OPERATION, "positions", positions.shape(), values.shape())?;
        let needed = Self::scratch_len(input.shape()[AXIS], values.shape()[AXIS]);
        if scratch.len() < needed {
            refuse!(OPERATION, "it needs {needed} elements of scratch, but has {}", scratch.len());
        }

        let (buffer, _) = scratch[..needed].as_chunks_mut();
        let positions = positions.typed()?;
        with_number!(OPERATION, input.element_type(), T => {
            self.search::<T>(isa, input.typed()?, values.typed()?, positions, buffer)
        });
        Ok(())
    }

    fn search<T: Arithmetic>(
        self,
        isa: Isa,
        input: View<'_, T>,
        mut values: ViewMut<'_, T>,
        mut positions: ViewMut<'_, i64>,
        buffer: &mut [Candidate],
    ) {
        if values.is_empty() {
            return;
        }
        let k = values.shape()[AXIS];
        let input_planes = Planes::of_input(&input, AXIS..AXIS + 1);
        let value_planes = Planes::of_output(&mut values, AXIS..AXIS + 1);
        let position_planes = Planes::of_output(&mut positions, AXIS..AXIS + 1);

        for plane in 0..input_planes.count() {
            let input = input_planes.plane(plane);
            let values = value_planes.plane(plane);
            let positions = position_planes.plane(plane);
            for column in 0..input.column_count() {
                let line = input.column(column);
                let count =
                    vectorised_if!(is_f32::<T>(), isa, self.find_candidates(line, k, buffer));
                sort_best(&mut buffer[..count], k);

                let best_values = values.column(column);
                let best_positions = positions.column(column);
                for (rank, &[_, position]) in buffer[..k].iter().enumerate() {
                    best_values.element(rank).set(*line.element(position as usize));
                    best_positions.element(rank).set(position as i64);
                }
            }
        }
    }

    /// Goes through `line`, and leaves candidates at the start of `buffer` that include the best
    /// `k`. Returns their number.
    #[inline(always)]
    fn find_candidates<T: Arithmetic>(
        self,
        line: Line<'_, T>,
        k: usize,
        buffer: &mut [Candidate],
    ) -> usize {
        let len = line.len();
        let capacity = buffer.len();
        for (position, slot) in buffer.iter_mut().enumerate() {
            *slot = self.candidate(*line.element(position), position);
        }

        let mut count = capacity;
        let mut position = capacity;
        // The buffer starts full, so the bar is set before it is first used.
        let mut bar = T::ZERO;
        while position < len {
            if count == capacity {
                bar = *line.element(select_best(buffer, k));
                count = k;
            }
            if let Some(elements) = line.as_slice() {
                position = self.skip_failing_chunks(elements, position, bar);
            }

            let chunk_end = len.min(position + CHUNK);
            while position < chunk_end && count < capacity {
                let value = *line.element(position);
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

/// Checks that the values have the input's shape, with at most its length along the searched axis.
fn check_values(input: &[usize], values: &[usize]) -> Result<()> {
    let (Some(&len), Some(&k)) = (input.get(AXIS), values.get(AXIS)) else {
        refuse!(OPERATION, "input {input:?} and values {values:?} must have at least two axes");
    };
    let mut expected = Shape::from_slice(input);
    expected[AXIS] = k;
    check_shape(OPERATION, "values", values, &expected)?;
    if k > len {
        refuse!(OPERATION, "k is {k}, but the axis has only {len} elements");
    }
    Ok(())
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
