//! Safe iteration over evenly spaced elements.
#![allow(unsafe_code)]

use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::slice;

use crate::error::require;
use crate::merge::RunOffsets;
use crate::{Error, View, ViewMut};

/// Evenly spaced elements of a [`View`]. It iterates over those that remain.
#[derive(Debug)]
pub struct Run<'a, T> {
    first: *const T,
    len: usize,
    stride: isize,
    borrow: PhantomData<&'a T>,
}

/// Evenly spaced elements of a [`ViewMut`]. It iterates over those that remain.
#[derive(Debug)]
pub struct RunMut<'a, T> {
    first: *mut T,
    len: usize,
    stride: isize,
    borrow: PhantomData<&'a mut T>,
}

// SAFETY: a `Run` is a set of `&T`.
unsafe impl<T: Sync> Send for Run<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Run<'_, T> {}
// SAFETY: a `RunMut` is a set of `&mut T`.
unsafe impl<T: Send> Send for RunMut<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for RunMut<'_, T> {}

impl<'a, T> Run<'a, T> {
    /// The step in elements. It is zero when one element repeats.
    #[inline(always)]
    pub fn stride(&self) -> isize {
        self.stride
    }

    /// The address of the first element.
    #[inline(always)]
    pub fn as_ptr(&self) -> *const T {
        self.first
    }

    /// The elements, if the stride is 1.
    #[inline(always)]
    pub fn as_slice(&self) -> Option<&'a [T]> {
        // SAFETY: with stride 1 the elements are adjacent, and `first` is at most just past them.
        (self.stride == 1).then(|| unsafe { slice::from_raw_parts(self.first, self.len) })
    }
}

impl<T> RunMut<'_, T> {
    /// The step in elements.
    #[inline(always)]
    pub fn stride(&self) -> isize {
        self.stride
    }

    /// The address of the first element.
    #[inline(always)]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.first
    }

    /// The elements, if the stride is 1.
    #[inline(always)]
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        // SAFETY: with stride 1 the elements are adjacent, and `first` is at most just past them.
        (self.stride == 1).then(|| unsafe { slice::from_raw_parts_mut(self.first, self.len) })
    }
}

impl<T> Clone for Run<'_, T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

macro_rules! iterate {
    ($run:ident $(, $mut:tt)?) => {
        impl<'a, T> Iterator for $run<'a, T> {
            type Item = &'a $($mut)? T;

            #[inline(always)]
            fn next(&mut self) -> Option<Self::Item> {
                self.len = self.len.checked_sub(1)?;
                // SAFETY: an element remained, and the run now moves past it.
                let element = unsafe { &$($mut)? *self.first };
                self.first = self.first.wrapping_offset(self.stride);
                Some(element)
            }

            #[inline(always)]
            fn size_hint(&self) -> (usize, Option<usize>) {
                (self.len, Some(self.len))
            }
        }

        impl<T> ExactSizeIterator for $run<'_, T> {}
        impl<T> FusedIterator for $run<'_, T> {}
    };
}

iterate!(Run);
iterate!(RunMut, mut);

mod sealed {
    /// A view that can be cut into runs.
    pub trait Operand {
        type Run;
        fn layout(&self) -> &crate::Layout;
        /// # Safety
        /// The elements must be the view's, and a mutable view may give each out only once.
        unsafe fn run(&mut self, offset: isize, len: usize, stride: isize) -> Self::Run;
    }

    pub trait Tuple {}
}
use sealed::Operand;

impl<'a, T> Operand for View<'a, T> {
    type Run = Run<'a, T>;

    fn layout(&self) -> &crate::Layout {
        self.layout()
    }

    #[inline(always)]
    unsafe fn run(&mut self, offset: isize, len: usize, stride: isize) -> Run<'a, T> {
        Run { first: self.as_ptr().wrapping_offset(offset), len, stride, borrow: PhantomData }
    }
}

impl<'a, T> Operand for ViewMut<'a, T> {
    type Run = RunMut<'a, T>;

    fn layout(&self) -> &crate::Layout {
        self.layout()
    }

    #[inline(always)]
    unsafe fn run(&mut self, offset: isize, len: usize, stride: isize) -> RunMut<'a, T> {
        let first = self.as_mut_ptr().wrapping_offset(offset);
        RunMut { first, len, stride, borrow: PhantomData }
    }
}

/// A tuple of one to four [`View`]s and [`ViewMut`]s, of any element types.
pub trait Operands<const N: usize>: sealed::Tuple {
    #[doc(hidden)]
    fn layouts(&self) -> [&crate::Layout; N];
}

/// The iterator of [`runs`]. It yields a tuple with a [`Run`] or a [`RunMut`] for each view.
#[derive(Debug)]
pub struct Runs<V, const N: usize> {
    views: V,
    offsets: RunOffsets<N>,
}

/// Walks views of one shape together, in the order of the first one's memory, with their axes
/// merged into runs as long as all of them allow.
///
/// ```
/// use bandwise_view::{View, ViewMut, runs};
///
/// let mut sums = [10; 6];
/// let row = View::from_slice(&[1, 2, 3], &[3])?.stretch(&[2, 3])?;
/// for (sums, row) in runs((ViewMut::from_slice(&mut sums, &[2, 3])?, row))? {
///     sums.zip(row).for_each(|(sum, value)| *sum += value);
/// }
/// assert_eq!(sums, [11, 12, 13, 11, 12, 13]);
/// # Ok::<(), bandwise_view::Error>(())
/// ```
///
/// # Errors
/// If the shapes differ.
#[inline]
pub fn runs<V: Operands<N>, const N: usize>(views: V) -> Result<Runs<V, N>, Error> {
    let layouts = views.layouts();
    let shape = layouts[0].shape();
    for other in layouts[1..].iter().map(|layout| layout.shape()) {
        require!(other == shape, "runs", "shapes {shape:?} and {other:?} differ");
    }
    let offsets = RunOffsets::new(shape, layouts.map(|layout| layout.strides()), true);
    Ok(Runs { views, offsets })
}

impl<V, const N: usize> Runs<V, N> {
    /// The number of elements in every run.
    #[inline]
    pub fn run_len(&self) -> usize {
        self.offsets.run_len
    }

    /// Each view's stride along a run.
    #[inline]
    pub fn run_strides(&self) -> [isize; N] {
        self.offsets.run_strides
    }
}

macro_rules! tuple {
    ($count:literal: $($view:ident $index:tt),*) => {
        impl<$($view: Operand),*> sealed::Tuple for ($($view,)*) {}

        impl<$($view: Operand),*> Operands<$count> for ($($view,)*) {
            #[inline]
            fn layouts(&self) -> [&crate::Layout; $count] {
                [$(self.$index.layout()),*]
            }
        }

        impl<$($view: Operand),*> Iterator for Runs<($($view,)*), $count> {
            type Item = ($($view::Run,)*);

            #[inline(always)]
            fn next(&mut self) -> Option<Self::Item> {
                let offsets = self.offsets.next()?;
                let (len, strides) = (self.run_len(), self.run_strides());
                // SAFETY: the offsets come from these views' layouts and visit each index once.
                Some(unsafe { ($(self.views.$index.run(offsets[$index], len, strides[$index]),)*) })
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                self.offsets.size_hint()
            }
        }
    };
}

tuple!(1: A 0);
tuple!(2: A 0, B 1);
tuple!(3: A 0, B 1, C 2);
tuple!(4: A 0, B 1, C 2, D 3);

/// The elements of a [`View`] in row-major order.
#[derive(Debug, Clone)]
pub struct Iter<'a, T> {
    runs: Runs<View<'a, T>, 1>,
    run: Run<'a, T>,
}

impl<T> Clone for Runs<View<'_, T>, 1> {
    fn clone(&self) -> Self {
        Self { views: self.views.clone(), offsets: self.offsets.clone() }
    }
}

impl<'a, T> Iter<'a, T> {
    pub(crate) fn new(view: &View<'a, T>) -> Self {
        let offsets = RunOffsets::new(view.shape(), [view.strides()], false);
        let run = Run { first: view.as_ptr(), len: 0, stride: 0, borrow: PhantomData };
        Self { runs: Runs { views: view.clone(), offsets }, run }
    }
}

impl<'a, T> Iterator for Iter<'a, T> {
    type Item = &'a T;

    #[inline]
    fn next(&mut self) -> Option<&'a T> {
        if self.run.len == 0 {
            let [offset] = self.runs.offsets.next()?;
            let (len, [stride]) = (self.runs.run_len(), self.runs.run_strides());
            // SAFETY: the offsets come from this view's layout.
            self.run = unsafe { self.runs.views.run(offset, len, stride) };
        }
        self.run.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.run.len + self.runs.offsets.len() * self.runs.run_len();
        (len, Some(len))
    }
}

impl<T> ExactSizeIterator for Iter<'_, T> {}
impl<T> FusedIterator for Iter<'_, T> {}
