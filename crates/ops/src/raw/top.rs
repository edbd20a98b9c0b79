//! The best few elements along an axis.
//!
//! Most elements fail one vectorised comparison with the worst of the best so far. The others gather
//! in a buffer, which is cut back to the best whenever it fills.

use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_view::{DynView, DynViewMut};
use num_traits::AsPrimitive;

use super::gather::{elements, elements_mut};
use crate::dispatch::{is_f32, vectorised_if};
use crate::error::{Result, refuse};
use crate::number::{Arithmetic, with_number};

/// The elements that are compared together.
const CHUNK: usize = 16;

/// A key that ascends with the value, NaN last.
pub(super) fn key<T: Arithmetic + AsPrimitive<f64>>(value: T) -> u64 {
    const SIGN: u64 = 1 << 63;
    if !T::TYPE.is_float() {
        let wide = AsPrimitive::<i128>::as_(value);
        return wide as u64 ^ if T::TYPE == ElementType::U64 { 0 } else { SIGN };
    }
    let wide = AsPrimitive::<f64>::as_(value);
    // Adding zero makes the two zeros equal.
    let bits = (wide + 0.0).to_bits();
    if value.is_nan() {
        u64::MAX
    } else if bits < SIGN {
        bits | SIGN
    } else {
        !bits
    }
}

/// The best elements along the middle of three axes and their positions, best first. NaN is above
/// every number, and of equal elements the earlier comes first. Operands are row-major.
#[derive(Clone, Copy, Debug)]
pub struct TopK {
    pub largest: bool,
}

impl TopK {
    /// The scratch for the best `k` of `size`.
    pub fn scratch_len(size: usize, k: usize) -> usize {
        2 * size.min(k + k.max(4))
    }

    pub fn compute(
        self,
        isa: Isa,
        input: DynView<'_>,
        [values, positions]: [DynViewMut<'_>; 2],
        scratch: &mut [u64],
    ) -> Result<()> {
        let (&[_, size, inner], &[_, k @ (1..), _]) = (input.shape(), values.shape()) else {
            refuse!("top_k", "its operands must have three axes");
        };
        let (positions, found) = (
            elements_mut::<i64>(positions)?,
            scratch[..Self::scratch_len(size, k)].as_chunks_mut().0,
        );
        with_number!(input.element_type(), T => {
            let (data, values) = (elements::<T>(&input)?, elements_mut::<T>(values)?);
            for (outer, column) in (0..values.len() / k).map(|lane| (lane / inner, lane % inner)) {
                let lane = &data[outer * size * inner + column..][..(size - 1) * inner + 1];
                let count = vectorised_if!(is_f32::<T>(), isa, self.candidates(lane, inner, k, found));
                sort_best(&mut found[..count], k);
                for (place, &[_, at]) in found[..k].iter().enumerate() {
                    let to = (outer * k + place) * inner + column;
                    (values[to], positions[to]) = (lane[at as usize * inner], at as i64);
                }
            }
        });
        Ok(())
    }

    /// Leaves the key and the position of at least the best `k` in `found`, and counts them.
    #[inline(always)]
    fn candidates<T: Arithmetic + AsPrimitive<f64>>(
        self,
        lane: &[T],
        step: usize,
        k: usize,
        found: &mut [[u64; 2]],
    ) -> usize {
        let entry =
            |at: usize| [key(lane[at * step]) ^ if self.largest { u64::MAX } else { 0 }, at as u64];
        let (size, room) = (lane.len().div_ceil(step), found.len());
        found.iter_mut().enumerate().for_each(|(at, slot)| *slot = entry(at));
        let (mut count, mut at, mut bar) = (room, room, T::ZERO);
        while at < size {
            if count == room {
                (count, bar) = (k, lane[select_best(found, k) * step]);
            }
            // A NaN on either side leaves it to the keys.
            let fails = |value: T| if self.largest { value <= bar } else { value >= bar };
            while let Some(chunk) =
                lane[at * step..].first_chunk::<CHUNK>().filter(|_| step == 1 && at + CHUNK < size)
                && chunk.iter().fold(true, |all, &value| all & fails(value))
            {
                at += CHUNK;
            }
            let end = size.min(at + CHUNK);
            while at < end && count < room {
                if !fails(lane[at * step]) {
                    (found[count], count) = (entry(at), count + 1);
                }
                at += 1;
            }
        }
        count
    }
}

/// Puts the best `k` first, and gives the position of the worst of those.
#[inline(never)]
fn select_best(found: &mut [[u64; 2]], k: usize) -> usize {
    found.select_nth_unstable_by_key(k - 1, wide).1[1] as usize
}

#[inline(never)]
fn sort_best(found: &mut [[u64; 2]], k: usize) {
    select_best(found, k);
    found[..k].sort_unstable_by_key(wide);
}

fn wide(&[key, position]: &[u64; 2]) -> u128 {
    u128::from(key) << 64 | u128::from(position)
}
