//! The three one-dimensional transforms, for the points 0, ±1, ±2 and infinity.

use bandwise_simd::F32x16;

/// Six inputs to six positions. Positions 1 and 2 share no arithmetic with the others.
#[inline(always)]
pub(super) fn input<V: F32x16>(d: [V; 6]) -> [V; 6] {
    let (two, minus_two, minus_four) = (d[0].filled(2.0), d[0].filled(-2.0), d[0].filled(-4.0));
    let (even_step, odd_step) = (d[4] - d[2], d[3] - d[1]);
    let (even, odd) = (d[2].mul_add(minus_four, d[4]), d[1].mul_add(minus_four, d[3]));
    [
        (d[2] - d[0]).mul_add(minus_four, even_step),
        even + odd,
        even - odd,
        odd_step.mul_add(two, even_step),
        odd_step.mul_add(minus_two, even_step),
        odd_step.mul_add(minus_four, d[5] - d[3]),
    ]
}

/// Three taps to six positions, which still lack their [`scale`].
#[inline(always)]
pub(super) fn weights<V: F32x16>(g: [V; 3]) -> [V; 6] {
    let (at_one, at_two) = (g[0] + g[2], g[2].mul_add(g[0].filled(4.0), g[0]));
    [
        g[0],
        at_one + g[1],
        at_one - g[1],
        g[1].mul_add(g[0].filled(2.0), at_two),
        g[1].mul_add(g[0].filled(-2.0), at_two),
        g[2],
    ]
}

/// The factor of one of the 36 positions. Cached weights hold it. Weights that are transformed on
/// the fly leave it to their sums, which are fewer.
#[inline(always)]
pub(super) fn scale(position: usize) -> f32 {
    const SCALES: [f32; 36] = {
        let divisors = [4.0, -6.0, -6.0, 24.0, 24.0, 1.0];
        let (mut scales, mut position) = ([0.0; 36], 0);
        while position < 36 {
            scales[position] = 1.0 / (divisors[position / 6] * divisors[position % 6]);
            position += 1;
        }
        scales
    };
    SCALES[position]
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

/// The transpose of [`output`]: the gradients of four outputs to those of six positions.
#[cfg(feature = "train")]
#[inline(always)]
pub(super) fn output_transposed<V: F32x16>(g: [V; 4]) -> [V; 6] {
    let (two, minus_two, four) = (g[0].filled(2.0), g[0].filled(-2.0), g[0].filled(4.0));
    let (even, odd) = (g[0] + g[2], g[1] + g[3]);
    let (even_two, odd_two) = (g[2].mul_add(four, g[0]), g[3].mul_add(four, g[1]));
    [
        g[0],
        even + odd,
        even - odd,
        odd_two.mul_add(two, even_two),
        odd_two.mul_add(minus_two, even_two),
        g[3],
    ]
}

/// The transpose of [`weights`]: the gradients of six positions to those of three taps.
#[cfg(feature = "train")]
#[inline(always)]
pub(super) fn weights_transposed<V: F32x16>(u: [V; 6]) -> [V; 3] {
    let (at_one, at_two) = (u[1] + u[2], u[3] + u[4]);
    [
        u[0] + at_one + at_two,
        (u[3] - u[4]).mul_add(u[0].filled(2.0), u[1] - u[2]),
        at_two.mul_add(u[0].filled(4.0), at_one) + u[5],
    ]
}
