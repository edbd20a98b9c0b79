//! Copying into memory that is too large for any cache.
#![allow(unsafe_code)]

use bandwise_storage::Element;

/// As `copy_from_slice`, but the lines of `to` are not read first, which halves the traffic.
pub(super) fn copy<T: Element>(to: &mut [T], from: &[T]) {
    assert_eq!(to.len(), from.len());
    #[cfg(target_arch = "x86_64")]
    // SAFETY: elements are plain bytes, and each gets those of its twin in `from`. SSE2 is part of
    // x86-64, the vectors of `lines` are aligned, and the fence comes before any other access.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

        #[repr(C, align(64))]
        struct Line([__m128i; 4]);

        let (head, lines, tail) = to.align_to_mut::<Line>();
        head.copy_from_slice(&from[..head.len()]);
        tail.copy_from_slice(&from[from.len() - tail.len()..]);
        let from = from[head.len()..].as_ptr().cast::<__m128i>();
        for (index, vector) in lines.iter_mut().flat_map(|line| &mut line.0).enumerate() {
            _mm_stream_si128(vector, from.add(index).read_unaligned());
        }
        _mm_sfence();
    }
    #[cfg(not(target_arch = "x86_64"))]
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_copies_at_every_alignment_and_touches_nothing_else() {
        let from: Vec<u8> = (1..=255).collect();
        for (start, len) in (0..64).flat_map(|start| [0, 5, 64, 127, 255].map(|len| (start, len))) {
            let (mut got, mut want) = ([0; 320], [0; 320]);
            super::copy(&mut got[start..][..len], &from[..len]);
            want[start..][..len].copy_from_slice(&from[..len]);
            assert_eq!(got, want);
        }
    }
}
