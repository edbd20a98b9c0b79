//! Walking several views together, one run of evenly spaced elements at a time.
#![allow(unsafe_code)]

use self::sealed::{Operand, OperandTuple};
use crate::error::require;
use crate::merge::{RunOffsets, VisitOrder};
use crate::{Error, Layout, Run, RunMut, View, ViewMut};

/// Walks views of one shape together, in the order of the first one's memory. Their axes are
/// merged into the longest runs that all the views allow.
///
/// ```
/// use bandwise_view::{View, ViewMut, runs};
///
/// let mut sums = [10; 6];
/// let rows = View::from_slice(&[1, 2, 3], &[3])?.stretch(&[2, 3])?;
/// for (sum_run, value_run) in runs((ViewMut::from_slice(&mut sums, &[2, 3])?, rows))? {
///     for (sum, value) in sum_run.zip(value_run) {
///         *sum += value;
///     }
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
    for layout in &layouts[1..] {
        let other = layout.shape();
        require!(other == shape, "runs", "shapes {shape:?} and {other:?} differ");
    }
    let offsets = RunOffsets::new(shape, layouts.map(Layout::strides), VisitOrder::Memory);
    Ok(Runs { views, offsets })
}

/// The iterator of [`runs`]. It yields a tuple with a [`Run`] or a [`RunMut`] for each view.
#[derive(Debug)]
pub struct Runs<V, const N: usize> {
    views: V,
    offsets: RunOffsets<N>,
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

/// A tuple of one to four [`View`]s and [`ViewMut`]s, of any element types.
pub trait Operands<const N: usize>: OperandTuple<N> {}

/// The traits behind [`Operands`], which other crates can neither name nor implement.
mod sealed {
    use crate::Layout;

    /// A view that can be cut into runs.
    pub trait Operand {
        type Run;

        fn layout(&self) -> &Layout;

        /// The run that starts `offset` elements from the view's first element.
        ///
        /// # Safety
        /// The elements must be the view's, and a mutable view may give each out only once.
        unsafe fn run(&mut self, offset: isize, len: usize, stride: isize) -> Self::Run;
    }

    /// A tuple of `N` operands.
    pub trait OperandTuple<const N: usize> {
        fn layouts(&self) -> [&Layout; N];
    }
}

impl<'a, T> Operand for View<'a, T> {
    type Run = Run<'a, T>;

    fn layout(&self) -> &Layout {
        View::layout(self)
    }

    #[inline(always)]
    unsafe fn run(&mut self, offset: isize, len: usize, stride: isize) -> Run<'a, T> {
        // SAFETY: the caller vouches that the elements are this view's.
        unsafe { Run::new(self.as_ptr().wrapping_offset(offset), len, stride) }
    }
}

impl<'a, T> Operand for ViewMut<'a, T> {
    type Run = RunMut<'a, T>;

    fn layout(&self) -> &Layout {
        ViewMut::layout(self)
    }

    #[inline(always)]
    unsafe fn run(&mut self, offset: isize, len: usize, stride: isize) -> RunMut<'a, T> {
        // SAFETY: the caller vouches that the elements are this view's, and given out only once.
        unsafe { RunMut::new(self.as_mut_ptr().wrapping_offset(offset), len, stride) }
    }
}

/// Lets a tuple of `$count` views be walked. Each view is given as a type name and its index.
macro_rules! walk_tuple {
    ($count:literal: $($view:ident $index:tt),*) => {
        impl<$($view: Operand),*> Operands<$count> for ($($view,)*) {}

        impl<$($view: Operand),*> OperandTuple<$count> for ($($view,)*) {
            #[inline]
            fn layouts(&self) -> [&Layout; $count] {
                [$(self.$index.layout()),*]
            }
        }

        impl<$($view: Operand),*> Iterator for Runs<($($view,)*), $count> {
            type Item = ($($view::Run,)*);

            #[inline(always)]
            fn next(&mut self) -> Option<Self::Item> {
                let offsets = self.offsets.next()?;
                let len = self.run_len();
                let strides = self.run_strides();
                // SAFETY: the offsets come from these views' layouts and visit each index once.
                let runs = unsafe {
                    ($(self.views.$index.run(offsets[$index], len, strides[$index]),)*)
                };
                Some(runs)
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                self.offsets.size_hint()
            }
        }
    };
}

walk_tuple!(1: A 0);
walk_tuple!(2: A 0, B 1);
walk_tuple!(3: A 0, B 1, C 2);
walk_tuple!(4: A 0, B 1, C 2, D 3);

impl<T: Copy> ViewMut<'_, T> {
    /// Sets every element to `value`.
    pub fn fill(&mut self, value: T) {
        let offsets = RunOffsets::new(self.shape(), [self.strides()], VisitOrder::Memory);
        let runs = Runs { views: (self.reborrow(),), offsets };
        for (mut run,) in runs {
            if let Some(elements) = run.as_mut_slice() {
                elements.fill(value);
            } else {
                for element in run {
                    *element = value;
                }
            }
        }
    }
}
