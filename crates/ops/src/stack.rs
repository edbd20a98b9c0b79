//! Working space on the stack that costs only as much as is used.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use bandwise_storage::Element;

#[repr(align(64))]
struct Aligned<T, const N: usize>([MaybeUninit<T>; N]);

/// Lends `len` zeros to `body`, in a stack frame of its own. Panics if `len` exceeds `CAPACITY`.
#[inline(never)]
pub(crate) fn with_buffer<T: Element, const CAPACITY: usize, R>(
    len: usize,
    body: impl FnOnce(&mut [T]) -> R,
) -> R {
    let mut space = Aligned::<T, CAPACITY>([MaybeUninit::uninit(); CAPACITY]);
    let used = &mut space.0[..len];
    used.fill(MaybeUninit::zeroed());
    // SAFETY: zero bits are a valid value of every element type.
    body(unsafe { std::slice::from_raw_parts_mut(used.as_mut_ptr().cast(), len) })
}
