//! What the kernels share: the loop that takes one through a row, a vector at a time, and the
//! reductions of a vector's lanes.

use bandwise_simd::{F32x16, LANES};

/// Runs `$body` for each vector's worth of `0..$len`, with `$lanes` bound to that range.
///
/// This is a macro so that the body is compiled twice: once for whole vectors, which need no masks,
/// and once for the partial vector at the end.
macro_rules! for_each_vector {
    ($lanes:ident in $len:expr => $body:block) => {{
        use bandwise_simd::LANES;

        let len = $len;
        let whole_len = len / LANES * LANES;
        for first in (0..whole_len).step_by(LANES) {
            let $lanes = first..first + LANES;
            $body
        }
        if whole_len < len {
            let $lanes = whole_len..len;
            $body
        }
    }};
}

pub(super) use for_each_vector;

/// How many lanes are left after each round of a reduction, which folds the upper half onto the lower.
const HALVINGS: [usize; 4] = [LANES / 2, LANES / 4, LANES / 8, LANES / 16];

/// The sum of a vector's lanes, in the same order on every instruction set.
#[inline(always)]
pub(super) fn sum_of_lanes<V: F32x16>(vector: V) -> f32 {
    let mut lanes = vector.to_array();
    for half in HALVINGS {
        for lane in 0..half {
            lanes[lane] += lanes[half + lane];
        }
    }
    lanes[0]
}

/// The largest lane of a vector that holds no NaN.
#[inline(always)]
pub(super) fn largest_lane<V: F32x16>(vector: V) -> f32 {
    let mut lanes = vector.to_array();
    for half in HALVINGS {
        for lane in 0..half {
            let upper = lanes[half + lane];
            lanes[lane] = if upper > lanes[lane] { upper } else { lanes[lane] };
        }
    }
    lanes[0]
}
