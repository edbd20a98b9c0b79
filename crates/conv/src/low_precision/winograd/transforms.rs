//! The three transforms of F(4, 3) along one axis, in integers.
//!
//! With the points 0, ±1, ±2 and ∞, the usual transform of the weights has the fractions 1/4, 1/6
//! and 1/24. Here they are multiplied through by 24, and the factors that remain are shared between
//! the weights and the outputs so that both operands of a product fit 16 bits:
//!
//! | Along both axes | Grows at most | From at most | To at most |
//! |---|---:|---:|---:|
//! | Inputs | 10² times | 255 | 25,500 |
//! | Weights, less their zero point | 7² times | 255 | 12,495 |
//!
//! The products and the output transform wrap, and give 24² = 9 × 2⁶ times the sum, modulo 2³². The
//! odd factor has an inverse, and a shift removes the other. So the sum is exact if it fits the 26
//! bits that are left.

use bandwise_simd::dot::PairDot;

/// The outputs along each side of a tile.
pub(in crate::low_precision) const TILE: usize = 4;
/// The taps along each side of the kernel.
pub(super) const KERNEL: usize = 3;
/// The inputs along each side of a tile, and its transformed values.
pub(super) const SIDE: usize = TILE + KERNEL - 1;
/// The transformed values of a tile.
pub(super) const POSITIONS: usize = SIDE * SIDE;

/// The input channels in a word, and in a step of the panels.
pub(super) const PAIR: usize = 2;

/// The power of two in the factor that the transforms leave.
const FACTOR_BITS: i32 = 6;
/// The inverse of the factor's odd part, 9, modulo 2³².
const INVERSE_OF_NINE: i32 = 0x38e3_8e39;
/// The greatest magnitude of a sum that is recovered exactly.
pub(super) const MAX_SUM: i32 = i32::MAX >> FACTOR_BITS;

/// Transforms six inputs of `i16`.
#[inline(always)]
pub(super) fn transform_inputs<D: PairDot>(dot: D, x: [D::Register; SIDE]) -> [D::Register; SIDE] {
    let even_at_one = dot.sub_i16(x[4], dot.mul_i16(x[2], 4));
    let odd_at_one = dot.sub_i16(x[3], dot.mul_i16(x[1], 4));
    let even_at_two = dot.sub_i16(x[4], x[2]);
    let odd_at_two = dot.mul_i16(dot.sub_i16(x[3], x[1]), 2);
    [
        dot.add_i16(dot.mul_i16(dot.sub_i16(x[0], x[2]), 4), even_at_two),
        dot.add_i16(even_at_one, odd_at_one),
        dot.sub_i16(even_at_one, odd_at_one),
        dot.add_i16(even_at_two, odd_at_two),
        dot.sub_i16(even_at_two, odd_at_two),
        dot.sub_i16(dot.sub_i16(x[5], x[3]), dot.mul_i16(odd_at_two, 2)),
    ]
}

/// Transforms three weights of `i16`.
#[inline(always)]
pub(super) fn transform_weights<D: PairDot>(
    dot: D,
    w: [D::Register; KERNEL],
) -> [D::Register; SIDE] {
    let even_at_one = dot.add_i16(w[0], w[2]);
    let even_at_two = dot.add_i16(w[0], dot.mul_i16(w[2], 4));
    let odd_at_two = dot.mul_i16(w[1], 2);
    [
        dot.mul_i16(w[0], 6),
        dot.add_i16(even_at_one, w[1]),
        dot.sub_i16(even_at_one, w[1]),
        dot.add_i16(even_at_two, odd_at_two),
        dot.sub_i16(even_at_two, odd_at_two),
        dot.mul_i16(w[2], 6),
    ]
}

/// Transforms six sums of products, in `i32`, to 24 times four outputs.
#[inline(always)]
pub(super) fn transform_products<D: PairDot>(
    dot: D,
    m: [D::Register; SIDE],
) -> [D::Register; TILE] {
    let even_at_one = dot.add_i32(m[1], m[2]);
    let odd_at_one = dot.sub_i32(m[1], m[2]);
    let even_at_two = dot.add_i32(m[3], m[4]);
    let odd_at_two = dot.mul_i32(dot.sub_i32(m[3], m[4]), 2);
    [
        dot.sub_i32(dot.add_i32(m[0], even_at_two), dot.mul_i32(even_at_one, 4)),
        dot.sub_i32(odd_at_two, dot.mul_i32(odd_at_one, 4)),
        dot.mul_i32(dot.sub_i32(even_at_two, even_at_one), 4),
        dot.mul_i32(dot.add_i32(dot.sub_i32(odd_at_two, odd_at_one), m[5]), 4),
    ]
}

/// Divides outputs by the factor that the transforms along both axes leave.
#[inline(always)]
pub(super) fn remove_factor<D: PairDot>(dot: D, outputs: D::Register) -> D::Register {
    dot.sar_i32(dot.mul_i32(outputs, INVERSE_OF_NINE), FACTOR_BITS)
}
