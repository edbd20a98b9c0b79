//! Scratch on the stack, of which only the part in use costs any time.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use bandwise_storage::Element;

#[repr(align(64))]
struct CacheAligned<T, const N: usize>([MaybeUninit<T>; N]);

/// Calls `body` with a buffer of `len` zeros, which lies in a stack frame of its own.
///
/// # Panics
/// If `len` exceeds `CAPACITY`.
#[inline(never)]
pub(crate) fn with_buffer<T: Element, const CAPACITY: usize, R>(
    len: usize,
    body: impl FnOnce(&mut [T]) -> R,
) -> R {
    let mut memory = CacheAligned::<T, CAPACITY>([MaybeUninit::uninit(); CAPACITY]);
    let used = &mut memory.0[..len];
    used.fill(MaybeUninit::zeroed());
    // SAFETY: zero bits are a valid value of every element type.
    let buffer = unsafe { std::slice::from_raw_parts_mut(used.as_mut_ptr().cast(), len) };
    body(buffer)
}
