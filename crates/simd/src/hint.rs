//! Hints to the cache and to the optimiser. None changes a result.
#![allow(unsafe_code)]

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use std::arch::asm;

use crate::Simd;

/// Hints that the cache line at `address` will be read in a while. Any address is harmless.
#[inline(always)]
#[allow(unused_variables, reason = "other architectures have no such hint")]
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
        asm!(
            "prfm pldl2keep, [{0}]",
            in(reg) address.addr(),
            options(nostack, nomem, preserves_flags),
        );
    }
}

/// Hints that the cache line at `address` will be read soon, so that it is brought all the way into
/// L1. Any address is harmless.
#[inline(always)]
#[allow(unused_variables, reason = "other architectures have no such hint")]
pub fn prefetch_to_l1<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes no state.
    unsafe {
        asm!(
            "prfm pldl1keep, [{0}]",
            in(reg) address.addr(),
            options(nostack, nomem, preserves_flags),
        );
    }
}

/// Hints that the cache line at `address` will be written in a while, so that this core takes it
/// from the others at once. Any address is harmless.
#[inline(always)]
pub fn prefetch_to_write<S: Simd, T>(_: S, address: *const T) {
    // On x86-64, the tuned instruction sets are AVX2 and AVX-512.
    #[cfg(target_arch = "x86_64")]
    if S::IS_TUNED {
        // SAFETY: a prefetch never faults, and every CPU with AVX2 decodes this one.
        unsafe {
            asm!(
                "prefetchw [{0}]",
                in(reg) address.addr(),
                options(nostack, nomem, preserves_flags),
            );
        }
        return;
    }
    prefetch(address);
}

/// Returns `offset`, with its origin hidden from the optimiser.
///
/// The optimiser would otherwise give each address in an unrolled loop a counter of its own, and
/// run out of registers.
#[inline(always)]
#[must_use]
#[allow(unused_mut, reason = "other architectures have no assembly here")]
pub fn opaque(mut offset: isize) -> isize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is a comment.
    unsafe {
        asm!("/* {0} */", inout(reg) offset, options(pure, nomem, nostack, preserves_flags));
    }
    offset
}

/// Returns `pointer`, with its origin hidden from the optimiser.
///
/// The optimiser would otherwise share one index among a loop's pointers, and Intel's cores split a
/// multiply-add with an indexed operand in two.
#[inline(always)]
#[must_use]
pub fn unindexed<T>(pointer: *const T) -> *const T {
    pointer.map_addr(|address| opaque(address.cast_signed()).cast_unsigned())
}
