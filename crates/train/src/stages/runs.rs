//! Views whose last axis is contiguous, read and written a run of it at a time.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use bandwise_band::{Call, Error};
use bandwise_simd::prefetch;
use bandwise_view::Layout;

/// The elements of a view with `N` axes before the last, which it borrows as `B`.
#[derive(Clone, Copy)]
pub(super) struct Strided<B, const N: usize> {
    start: *mut f32,
    pub(super) shape: [usize; N],
    strides: [isize; N],
    /// That of the last axis.
    pub(super) len: usize,
    borrow: PhantomData<B>,
}

pub(super) type Runs<'a, const N: usize> = Strided<&'a f32, N>;
pub(super) type RunsMut<'a, const N: usize> = Strided<&'a mut f32, N>;

impl<B, const N: usize> Strided<B, N> {
    fn new(start: *mut f32, layout: &Layout) -> Result<Self, Error> {
        let (shape, strides) = (layout.shape(), layout.strides());
        if shape.len() != N + 1 || shape[N] > 1 && strides[N] != 1 {
            return Err(Error::invalid(
                "train",
                format_args!("an operand must have {} axes, and the last contiguous", N + 1),
            ));
        }
        Ok(Self {
            start,
            shape: std::array::from_fn(|at| shape[at]),
            strides: std::array::from_fn(|at| strides[at]),
            len: shape[N],
            borrow: PhantomData,
        })
    }

    #[inline(always)]
    fn address(&self, index: [usize; N], first: usize) -> *mut f32 {
        (0..N).fold(self.start.wrapping_add(first), |at, axis| {
            at.wrapping_offset((index[axis] as isize).wrapping_mul(self.strides[axis]))
        })
    }

    #[inline(always)]
    fn checked(&self, index: [usize; N], run: Range<usize>) -> *mut [f32] {
        assert!(
            (0..N).all(|axis| index[axis] < self.shape[axis])
                && run.start <= run.end
                && run.end <= self.len
        );
        std::ptr::slice_from_raw_parts_mut(self.address(index, run.start), run.end - run.start)
    }

    /// Any place is harmless.
    #[inline(always)]
    pub(super) fn prefetch(&self, index: [usize; N], first: usize) {
        prefetch(self.address(index, first));
    }
}

impl<'a, const N: usize> Runs<'a, N> {
    pub(super) fn input(call: &Call<'a>, input: usize) -> Result<Self, Error> {
        let view = call.input::<f32>(input)?;
        Self::new(view.as_ptr().cast_mut(), view.layout())
    }

    #[inline(always)]
    pub(super) fn run(&self, index: [usize; N], run: Range<usize>) -> &'a [f32] {
        // SAFETY: these are neighbouring elements of the view, which is borrowed for `'a`.
        unsafe { &*self.checked(index, run) }
    }
}

impl<'a, const N: usize> RunsMut<'a, N> {
    pub(super) fn output(call: &mut Call<'a>) -> Result<Self, Error> {
        let mut view = call.output::<f32>()?;
        Self::new(view.as_mut_ptr(), view.layout())
    }

    #[inline(always)]
    pub(super) fn run(&mut self, index: [usize; N], run: Range<usize>) -> &mut [f32] {
        // SAFETY: these are neighbouring elements of the view, of which `self` is the only user.
        unsafe { &mut *self.checked(index, run) }
    }
}
