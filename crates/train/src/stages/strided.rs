//! A stage's operands, read and written as slices along their last axis, which holds the channels.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use bandwise_band::{Call, Error};
use bandwise_simd::prefetch;
use bandwise_view::Layout;

/// A view of `f32` with `N` axes of any strides, followed by a contiguous axis of channels.
///
/// `Borrow` is a shared or a mutable reference. It gives the view its lifetime, and makes only an
/// input `Copy`.
#[derive(Clone, Copy)]
pub(super) struct Strided<Borrow, const N: usize> {
    start: *mut f32,
    shape: [usize; N],
    strides: [isize; N],
    channels: usize,
    borrow: PhantomData<Borrow>,
}

pub(super) type StridedInput<'a, const N: usize> = Strided<&'a f32, N>;
pub(super) type StridedOutput<'a, const N: usize> = Strided<&'a mut f32, N>;

impl<Borrow, const N: usize> Strided<Borrow, N> {
    /// # Safety
    /// `start` and `layout` must be those of a view that is borrowed as `Borrow` says.
    unsafe fn new(start: *mut f32, layout: &Layout) -> Result<Self, Error> {
        let shape = layout.shape();
        let strides = layout.strides();
        let has_contiguous_channels = shape.len() == N + 1 && (shape[N] <= 1 || strides[N] == 1);
        if !has_contiguous_channels {
            return Err(Error::invalid(
                "train",
                format_args!("an operand must have {} axes, and the last contiguous", N + 1),
            ));
        }
        Ok(Self {
            start,
            shape: std::array::from_fn(|axis| shape[axis]),
            strides: std::array::from_fn(|axis| strides[axis]),
            channels: shape[N],
            borrow: PhantomData,
        })
    }

    /// The sizes of the axes before the channels.
    #[inline(always)]
    pub(super) fn shape(&self) -> [usize; N] {
        self.shape
    }

    #[inline(always)]
    pub(super) fn channels(&self) -> usize {
        self.channels
    }

    /// Asks the cache for an element. The index may lie outside the view, which is harmless.
    #[inline(always)]
    pub(super) fn prefetch(&self, index: [usize; N], channel: usize) {
        prefetch(self.address(index, channel));
    }

    /// The address that an element would have, whether or not it lies in the view.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "a loop to a constant bound is unrolled")]
    fn address(&self, index: [usize; N], channel: usize) -> *mut f32 {
        let mut address = self.start.wrapping_add(channel);
        for axis in 0..N {
            let offset = (index[axis] as isize).wrapping_mul(self.strides[axis]);
            address = address.wrapping_offset(offset);
        }
        address
    }

    /// A pointer to some of the channels at `index`. It panics unless they lie in the view.
    #[inline(always)]
    fn checked_pointer(&self, index: [usize; N], channels: Range<usize>) -> *mut [f32] {
        assert!(
            (0..N).all(|axis| index[axis] < self.shape[axis])
                && channels.start <= channels.end
                && channels.end <= self.channels
        );
        let first = self.address(index, channels.start);
        std::ptr::slice_from_raw_parts_mut(first, channels.end - channels.start)
    }
}

impl<'a, const N: usize> StridedInput<'a, N> {
    /// The call's input at `position`.
    pub(super) fn from_call(call: &Call<'a>, position: usize) -> Result<Self, Error> {
        let view = call.input::<f32>(position)?;
        // SAFETY: the view is borrowed for `'a`, and an input never writes through the pointer.
        unsafe { Self::new(view.as_ptr().cast_mut(), view.layout()) }
    }

    /// Some of the channels at `index`.
    #[inline(always)]
    pub(super) fn slice(&self, index: [usize; N], channels: Range<usize>) -> &'a [f32] {
        // SAFETY: these are neighbouring elements of the view, which is borrowed for `'a`.
        unsafe { &*self.checked_pointer(index, channels) }
    }
}

impl<'a, const N: usize> StridedOutput<'a, N> {
    /// Takes the call's next output.
    pub(super) fn from_call(call: &mut Call<'a>) -> Result<Self, Error> {
        let mut view = call.output::<f32>()?;
        // SAFETY: the view is mutably borrowed for `'a`, and is given up here.
        unsafe { Self::new(view.as_mut_ptr(), view.layout()) }
    }

    /// Some of the channels at `index`.
    #[inline(always)]
    pub(super) fn slice_mut(&mut self, index: [usize; N], channels: Range<usize>) -> &mut [f32] {
        // SAFETY: these are neighbouring elements of the view, of which `self` is the only user.
        unsafe { &mut *self.checked_pointer(index, channels) }
    }
}
