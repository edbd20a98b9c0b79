//! Two registers side by side, as one of twice the width.
//!
//! An array would need loops, which the compiler unrolls again at each use in each kernel.

use super::{F32Register, Register};

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pair<R>(R, R);

/// Writes methods that apply the register's method of the same name to each half.
macro_rules! halfwise {
    ($(fn $name:ident($($operand:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name($($operand: $type),*) -> $result {
            Pair(R::$name($($operand.0),*), R::$name($($operand.1),*))
        }
    )*};
    (-> $result:ty: $($name:ident($($other:ident),*))*) => {$(
        #[inline(always)]
        fn $name(self $(, $other: Self)*) -> $result {
            Pair(self.0.$name($($other.0),*), self.1.$name($($other.1),*))
        }
    )*};
}

impl<R: Register> Register for Pair<R> {
    type Element = R::Element;
    const LANES: usize = 2 * R::LANES;

    halfwise! {
        -> Self: add(other) sub(other) mul(other) div(other) mul_add(factor, addend)
        at_least(bound) at_most(bound)
    }

    #[inline(always)]
    unsafe fn broadcast(value: R::Element) -> Self {
        // SAFETY: the caller vouches for the instruction set.
        let half = unsafe { R::broadcast(value) };
        Self(half, half)
    }

    #[inline(always)]
    unsafe fn read(from: *const R::Element) -> Self {
        // SAFETY: the caller vouches for both halves' lanes.
        unsafe { Self(R::read(from), R::read(from.add(R::LANES))) }
    }

    #[inline(always)]
    unsafe fn read_partial(from: *const R::Element, count: usize) -> Self {
        let (low, high) = (count.min(R::LANES), count.saturating_sub(R::LANES));
        // SAFETY: each half reads its share of the `count` lanes that the caller vouches for.
        unsafe {
            Self(R::read_partial(from, low), R::read_partial(from.wrapping_add(R::LANES), high))
        }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut R::Element) {
        // SAFETY: the caller vouches for both halves' lanes.
        unsafe {
            self.0.write(to);
            self.1.write(to.add(R::LANES));
        }
    }

    #[inline(always)]
    unsafe fn write_partial(self, to: *mut R::Element, count: usize) {
        // SAFETY: each half writes its share of the `count` lanes that the caller vouches for.
        unsafe {
            let (mut last, mut to, mut count) = (self.0, to, count);
            if count > R::LANES {
                last.write(to);
                (last, to, count) = (self.1, to.add(R::LANES), count - R::LANES);
            }
            last.write_partial(to, count);
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn transpose(square: &mut [Self; 16]) {
        let (mut left, mut right) = ([square[0].0; 16], [square[0].0; 16]);
        for lane in 0..R::LANES {
            left[lane] = square[lane].0;
        }
        R::transpose(&mut left);
        for lane in 0..R::LANES {
            square[lane].0 = left[lane];
            (left[lane], right[lane]) = (square[R::LANES + lane].0, square[lane].1);
        }
        R::transpose(&mut left);
        R::transpose(&mut right);
        for lane in 0..R::LANES {
            (square[lane].1, square[R::LANES + lane].0) = (left[lane], right[lane]);
            right[lane] = square[R::LANES + lane].1;
        }
        R::transpose(&mut right);
        for lane in 0..R::LANES {
            square[R::LANES + lane].1 = right[lane];
        }
    }
}

impl<R: F32Register> F32Register for Pair<R> {
    type Mask = Pair<R::Mask>;

    halfwise! {
        -> Self: sqrt() floor() ceil() round_ties_even() bits_and(other) bits_or(other)
        bits_xor(other) bits_add(other) bits_sub(other) bits_to_float()
    }
    halfwise! { -> Self::Mask: less(other) less_or_equal(other) equal(other) }
    halfwise! {
        fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
        fn mask_and(left: Self::Mask, right: Self::Mask) -> Self::Mask;
        fn mask_or(left: Self::Mask, right: Self::Mask) -> Self::Mask;
        fn mask_not(mask: Self::Mask) -> Self::Mask;
    }

    #[inline(always)]
    fn mask_bits(mask: Self::Mask) -> u16 {
        R::mask_bits(mask.0) | R::mask_bits(mask.1) << R::LANES
    }

    #[inline(always)]
    fn bits_shl(self, count: u32) -> Self {
        Self(self.0.bits_shl(count), self.1.bits_shl(count))
    }

    #[inline(always)]
    fn bits_sar(self, count: u32) -> Self {
        Self(self.0.bits_sar(count), self.1.bits_sar(count))
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        // SAFETY: the caller vouches for a byte for each lane of both halves.
        unsafe { Self(R::read_bytes(from), R::read_bytes(from.add(R::LANES))) }
    }

    #[inline(always)]
    unsafe fn write_bytes(pairs: &[Self], to: *mut u8) {
        // SAFETY: a pair is laid out as an array of two, and the caller vouches for the bytes.
        unsafe {
            R::write_bytes(std::slice::from_raw_parts(pairs.as_ptr().cast(), 2 * pairs.len()), to);
        }
    }
}
