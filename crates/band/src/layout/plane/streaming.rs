//! Copying into memory that is too large for any cache.
#![allow(unsafe_code)]

use bandwise_storage::Element;

/// As `copy_from_slice`, but with non-temporal stores. The cache lines of `target` are then not
/// read before they are written, which halves the traffic.
#[cfg(target_arch = "x86_64")]
pub(super) fn copy<T: Element>(target: &mut [T], source: &[T]) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    #[repr(C, align(64))]
    struct CacheLine([__m128i; 4]);

    assert_eq!(target.len(), source.len());
    // SAFETY: elements are plain bytes, and each is overwritten with the bytes of the element at
    // the same index of `source`.
    let (head, lines, tail) = unsafe { target.align_to_mut::<CacheLine>() };
    head.copy_from_slice(&source[..head.len()]);
    tail.copy_from_slice(&source[source.len() - tail.len()..]);

    let source_vectors = source[head.len()..].as_ptr().cast::<__m128i>();
    let target_vectors = lines.iter_mut().flat_map(|line| &mut line.0);
    // SAFETY: SSE2 is part of x86-64, the target's vectors are aligned, the source holds as many,
    // and the fence comes before any other access.
    unsafe {
        for (index, vector) in target_vectors.enumerate() {
            _mm_stream_si128(vector, source_vectors.add(index).read_unaligned());
        }
        _mm_sfence();
    }
}

/// A plain copy, on targets where non-temporal stores are not used.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn copy<T: Element>(target: &mut [T], source: &[T]) {
    target.copy_from_slice(source);
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_copies_at_every_alignment_and_touches_nothing_else() {
        let source: Vec<u8> = (1..=255).collect();
        for start in 0..64 {
            for len in [0, 5, 64, 127, 255] {
                let mut actual = [0; 320];
                let mut expected = [0; 320];
                super::copy(&mut actual[start..][..len], &source[..len]);
                expected[start..][..len].copy_from_slice(&source[..len]);
                assert_eq!(actual, expected);
            }
        }
    }
}
