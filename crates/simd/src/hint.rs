//! Hints to the cache and to the optimiser. None changes a result.
#![allow(unsafe_code)]

use crate::Simd;

/// Hints that the cache line at `address` will be read in a while. Any address is harmless.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes no state.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags));
    }
    let _ = address;
}

/// As [`prefetch`], for a line that will be written: it takes the line from other cores at once.
#[doc(hidden)]
#[inline(always)]
pub fn prefetch_to_write<S: Simd, T>(_: S, address: *const T) {
    #[cfg(target_arch = "x86_64")]
    if S::REGISTERS >= 8 {
        // SAFETY: a prefetch never faults, and every CPU with AVX2 decodes this one.
        return unsafe {
            std::arch::asm!("prefetchw [{0}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags));
        };
    }
    prefetch(address);
}

/// `offset`, with its origin hidden from the optimiser. That would otherwise give each address of an
/// unrolled loop a counter of its own, and run out of registers.
#[doc(hidden)]
#[inline(always)]
#[must_use]
#[allow(unused_mut, reason = "other architectures have no assembly here")]
pub fn opaque(mut offset: isize) -> isize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) offset, options(pure, nomem, nostack, preserves_flags));
    }
    offset
}

/// `pointer`, hidden as by [`opaque`]. The optimiser would otherwise share one index among a loop's
/// pointers, and Intel's cores split a multiply-add with an indexed operand in two.
#[doc(hidden)]
#[inline(always)]
#[must_use]
pub fn unindexed<T>(pointer: *const T) -> *const T {
    pointer.map_addr(|address| opaque(address.cast_signed()).cast_unsigned())
}
