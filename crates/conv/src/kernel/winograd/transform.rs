//! The three one-dimensional transforms, for the points 0, ±1, ±2 and infinity.
//!
//! Each two-dimensional transform applies one of them to the columns of a tile or a kernel, and
//! then to the rows of the result. The letters are the usual ones: `d` for data, `g` for the
//! filter, `u` for the transformed filter, `m` for the products and `y` for the output.

use bandwise_simd::F32x16;

use crate::scheme::{POSITIONS, SIDE, TILE};

/// Transforms six inputs to six positions. Positions 1 and 2 share no arithmetic with the others.
#[inline(always)]
pub(super) fn input<V: F32x16>(d: [V; SIDE]) -> [V; SIDE] {
    let two = d[0].filled(2.0);
    let minus_two = d[0].filled(-2.0);
    let minus_four = d[0].filled(-4.0);
    let even_step = d[4] - d[2];
    let odd_step = d[3] - d[1];
    let even = d[2].mul_add(minus_four, d[4]);
    let odd = d[1].mul_add(minus_four, d[3]);
    [
        (d[2] - d[0]).mul_add(minus_four, even_step),
        even + odd,
        even - odd,
        odd_step.mul_add(two, even_step),
        odd_step.mul_add(minus_two, even_step),
        odd_step.mul_add(minus_four, d[5] - d[3]),
    ]
}

/// Transforms three taps to six positions, which still lack their [`scale`].
#[inline(always)]
pub(super) fn weights<V: F32x16>(g: [V; 3]) -> [V; SIDE] {
    let even_at_one = g[0] + g[2];
    let even_at_two = g[2].mul_add(g[0].filled(4.0), g[0]);
    [
        g[0],
        even_at_one + g[1],
        even_at_one - g[1],
        g[1].mul_add(g[0].filled(2.0), even_at_two),
        g[1].mul_add(g[0].filled(-2.0), even_at_two),
        g[2],
    ]
}

/// What each of the six positions of [`weights`] must still be divided by.
pub(super) const DIVISORS: [f32; SIDE] = [4.0, -6.0, -6.0, 24.0, 24.0, 1.0];

/// The factor of one of the 36 positions. Cached weights hold it. Weights that are transformed on
/// the fly leave it to their sums, which are fewer.
#[inline(always)]
pub(super) fn scale(position: usize) -> f32 {
    const SCALES: [f32; POSITIONS] = {
        let mut scales = [0.0; POSITIONS];
        let mut position = 0;
        while position < POSITIONS {
            scales[position] = 1.0 / (DIVISORS[position / SIDE] * DIVISORS[position % SIDE]);
            position += 1;
        }
        scales
    };
    SCALES[position]
}

/// Transforms six positions to four outputs.
#[inline(always)]
pub(super) fn output<V: F32x16>(m: [V; SIDE]) -> [V; TILE] {
    let sum_at_one = m[1] + m[2];
    let difference_at_one = m[1] - m[2];
    let sum_at_two = m[3] + m[4];
    let difference_at_two = m[3] - m[4];
    [
        m[0] + sum_at_one + sum_at_two,
        difference_at_two.mul_add(m[0].filled(2.0), difference_at_one),
        sum_at_two.mul_add(m[0].filled(4.0), sum_at_one),
        difference_at_two.mul_add(m[0].filled(8.0), difference_at_one) + m[5],
    ]
}

/// The transpose of [`output`]: from the gradients of four outputs to those of six positions.
#[cfg(feature = "train")]
#[inline(always)]
pub(super) fn output_transposed<V: F32x16>(y: [V; TILE]) -> [V; SIDE] {
    let two = y[0].filled(2.0);
    let minus_two = y[0].filled(-2.0);
    let four = y[0].filled(4.0);
    let even_at_one = y[0] + y[2];
    let odd_at_one = y[1] + y[3];
    let even_at_two = y[2].mul_add(four, y[0]);
    let half_odd_at_two = y[3].mul_add(four, y[1]);
    [
        y[0],
        even_at_one + odd_at_one,
        even_at_one - odd_at_one,
        half_odd_at_two.mul_add(two, even_at_two),
        half_odd_at_two.mul_add(minus_two, even_at_two),
        y[3],
    ]
}

/// The transpose of [`weights`]: from the gradients of six positions to those of three taps.
#[cfg(feature = "train")]
#[inline(always)]
pub(super) fn weights_transposed<V: F32x16>(u: [V; SIDE]) -> [V; 3] {
    let sum_at_one = u[1] + u[2];
    let sum_at_two = u[3] + u[4];
    [
        u[0] + sum_at_one + sum_at_two,
        (u[3] - u[4]).mul_add(u[0].filled(2.0), u[1] - u[2]),
        sum_at_two.mul_add(u[0].filled(4.0), sum_at_one) + u[5],
    ]
}

/// Element `index` of each of six lines: a row of six columns, or a column of six rows.
#[inline(always)]
pub(super) fn across<V: Copy, const LEN: usize>(
    lines: &[[V; LEN]; SIDE],
    index: usize,
) -> [V; SIDE] {
    let [a, b, c, d, e, f] = lines;
    [a[index], b[index], c[index], d[index], e[index], f[index]]
}
