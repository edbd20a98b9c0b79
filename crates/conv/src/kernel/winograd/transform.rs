//! The three one-dimensional transforms, for the points 0, ±1, ±2 and infinity.

use bandwise_simd::F32x16;

/// Six inputs to six positions.
#[inline(always)]
pub(super) fn input<V: F32x16>(d: [V; 6]) -> [V; 6] {
    let (two, minus_two, minus_four) = (d[0].filled(2.0), d[0].filled(-2.0), d[0].filled(-4.0));
    let (even, odd) = (d[2].mul_add(minus_four, d[4]), d[1].mul_add(minus_four, d[3]));
    let (even_step, odd_step) = (d[4] - d[2], d[3] - d[1]);
    [
        (d[2] - d[0]).mul_add(minus_four, even_step),
        even + odd,
        even - odd,
        odd_step.mul_add(two, even_step),
        odd_step.mul_add(minus_two, even_step),
        odd_step.mul_add(minus_four, d[5] - d[3]),
    ]
}

/// Three taps to six positions.
#[inline(always)]
pub(super) fn weights<V: F32x16>(g: [V; 3]) -> [V; 6] {
    let [quarter, sixth, twelfth] =
        [g[0].filled(0.25), g[0].filled(1.0 / 6.0), g[0].filled(1.0 / 12.0)];
    let first = g[0] * quarter;
    let (at_one, at_two) = ((g[0] + g[2]) * -sixth, (first + g[2]) * sixth);
    [
        first,
        g[1].mul_add(-sixth, at_one),
        g[1].mul_add(sixth, at_one),
        g[1].mul_add(twelfth, at_two),
        g[1].mul_add(-twelfth, at_two),
        g[2],
    ]
}

/// Six positions to four outputs.
#[inline(always)]
pub(super) fn output<V: F32x16>(m: [V; 6]) -> [V; 4] {
    let (sum_one, gap_one) = (m[1] + m[2], m[1] - m[2]);
    let (sum_two, gap_two) = (m[3] + m[4], m[3] - m[4]);
    [
        m[0] + sum_one + sum_two,
        gap_two.mul_add(m[0].filled(2.0), gap_one),
        sum_two.mul_add(m[0].filled(4.0), sum_one),
        gap_two.mul_add(m[0].filled(8.0), gap_one) + m[5],
    ]
}

/// Repeats a block for each listed value of a counter. The loops of a 2-D transform are too long
/// for the compiler to unroll by itself, and rolled they keep their vectors in memory.
macro_rules! unrolled {
    ($counter:ident in [$($value:literal),*] $body:block) => {
        $({
            let $counter: usize = $value;
            $body
        })*
    };
}
pub(super) use unrolled;
