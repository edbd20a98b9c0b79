//! Two registers side by side, as one of twice the width.
//!
//! An array would need loops, which the compiler unrolls again at each use in each kernel.

use std::slice;

use super::{F32Register, MAX_LANES, Register};

/// A register made of two of type `R`, or the mask of such a register.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pair<R> {
    low: R,
    high: R,
}

/// Writes each listed method, which applies `R`'s method of the same name to each half.
macro_rules! on_each_half {
    ($(fn $name:ident(self $(, $operand:ident: Self)*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name(self $(, $operand: Self)*) -> $result {
            let low = self.low.$name($($operand.low),*);
            let high = self.high.$name($($operand.high),*);
            Pair { low, high }
        }
    )*};
    // The second form is for functions that take no `self`.
    ($(fn $name:ident($($operand:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name($($operand: $type),*) -> $result {
            let low = R::$name($($operand.low),*);
            let high = R::$name($($operand.high),*);
            Pair { low, high }
        }
    )*};
}

impl<R: Register> Register for Pair<R> {
    type Element = R::Element;
    const LANES: usize = 2 * R::LANES;

    on_each_half! {
        fn add(self, other: Self) -> Self;
        fn sub(self, other: Self) -> Self;
        fn mul(self, other: Self) -> Self;
        fn div(self, other: Self) -> Self;
        fn mul_add(self, factor: Self, addend: Self) -> Self;
        fn at_least(self, bound: Self) -> Self;
        fn at_most(self, bound: Self) -> Self;
    }

    #[inline(always)]
    unsafe fn broadcast(value: R::Element) -> Self {
        // SAFETY: the caller vouches for the instruction set.
        let half = unsafe { R::broadcast(value) };
        Self { low: half, high: half }
    }

    #[inline(always)]
    unsafe fn read(from: *const R::Element) -> Self {
        // SAFETY: the caller vouches for both halves' lanes.
        unsafe { Self { low: R::read(from), high: R::read(from.add(R::LANES)) } }
    }

    #[inline(always)]
    unsafe fn read_partial(from: *const R::Element, count: usize) -> Self {
        let low_count = count.min(R::LANES);
        let high_count = count.saturating_sub(R::LANES);
        // SAFETY: each half reads its share of the `count` lanes that the caller vouches for.
        unsafe {
            let low = R::read_partial(from, low_count);
            let high = R::read_partial(from.wrapping_add(R::LANES), high_count);
            Self { low, high }
        }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut R::Element) {
        // SAFETY: the caller vouches for both halves' lanes.
        unsafe {
            self.low.write(to);
            self.high.write(to.add(R::LANES));
        }
    }

    #[inline(always)]
    unsafe fn write_partial(self, mut to: *mut R::Element, mut count: usize) {
        // Both cases end in the same partial write, so that its code is inlined only once.
        let mut last_half = self.low;
        // SAFETY: each half writes its share of the `count` lanes that the caller vouches for.
        unsafe {
            if count > R::LANES {
                self.low.write(to);
                last_half = self.high;
                to = to.add(R::LANES);
                count -= R::LANES;
            }
            last_half.write_partial(to, count);
        }
    }

    /// Transposes each quadrant of the square, and exchanges the two that lie off the diagonal.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn transpose(square: &mut [Self; MAX_LANES]) {
        let half = R::LANES;
        // These hold one quadrant each, from the left and from the right of the square. Their
        // first values are only fillers: every row that is used is overwritten.
        let mut left = [square[0].low; MAX_LANES];
        let mut right = [square[0].low; MAX_LANES];

        // The top left quadrant stays in its place.
        for row in 0..half {
            left[row] = square[row].low;
        }
        R::transpose(&mut left);

        // The bottom left and the top right quadrants change places.
        for row in 0..half {
            square[row].low = left[row];
            left[row] = square[half + row].low;
            right[row] = square[row].high;
        }
        R::transpose(&mut left);
        R::transpose(&mut right);

        // The bottom right quadrant stays in its place.
        for row in 0..half {
            square[row].high = left[row];
            square[half + row].low = right[row];
            right[row] = square[half + row].high;
        }
        R::transpose(&mut right);
        for row in 0..half {
            square[half + row].high = right[row];
        }
    }
}

impl<R: F32Register> F32Register for Pair<R> {
    type Mask = Pair<R::Mask>;

    on_each_half! {
        fn less(self, other: Self) -> Self::Mask;
        fn less_or_equal(self, other: Self) -> Self::Mask;
        fn equal(self, other: Self) -> Self::Mask;
        fn sqrt(self) -> Self;
        fn floor(self) -> Self;
        fn ceil(self) -> Self;
        fn round_ties_even(self) -> Self;
        fn bits_and(self, other: Self) -> Self;
        fn bits_or(self, other: Self) -> Self;
        fn bits_xor(self, other: Self) -> Self;
        fn bits_add(self, other: Self) -> Self;
        fn bits_sub(self, other: Self) -> Self;
        fn bits_to_float(self) -> Self;
    }

    on_each_half! {
        fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
        fn mask_and(left: Self::Mask, right: Self::Mask) -> Self::Mask;
        fn mask_or(left: Self::Mask, right: Self::Mask) -> Self::Mask;
        fn mask_not(mask: Self::Mask) -> Self::Mask;
    }

    #[inline(always)]
    fn mask_bits(mask: Self::Mask) -> u16 {
        R::mask_bits(mask.low) | (R::mask_bits(mask.high) << R::LANES)
    }

    #[inline(always)]
    fn bits_shl(self, count: u32) -> Self {
        Self { low: self.low.bits_shl(count), high: self.high.bits_shl(count) }
    }

    #[inline(always)]
    fn bits_sar(self, count: u32) -> Self {
        Self { low: self.low.bits_sar(count), high: self.high.bits_sar(count) }
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        // SAFETY: the caller vouches for a byte for each lane of both halves.
        unsafe { Self { low: R::read_bytes(from), high: R::read_bytes(from.add(R::LANES)) } }
    }

    #[inline(always)]
    unsafe fn read_bf16(from: *const u16) -> Self {
        // SAFETY: the caller vouches for an element for each lane of both halves.
        unsafe { Self { low: R::read_bf16(from), high: R::read_bf16(from.add(R::LANES)) } }
    }

    #[inline(always)]
    unsafe fn read_f16(from: *const u16) -> Self {
        // SAFETY: the caller vouches for an element for each lane of both halves.
        unsafe { Self { low: R::read_f16(from), high: R::read_f16(from.add(R::LANES)) } }
    }

    #[inline(always)]
    unsafe fn write_bytes(pairs: &[Self], to: *mut u8) {
        // SAFETY: a pair is laid out as an array of two.
        let halves = unsafe { slice::from_raw_parts(pairs.as_ptr().cast::<R>(), 2 * pairs.len()) };
        // SAFETY: the caller vouches for a byte for each lane.
        unsafe { R::write_bytes(halves, to) }
    }
}
