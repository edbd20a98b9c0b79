//! The loop that takes a kernel through a pixel's channels, one vector at a time.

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
