//! Windows that slide over any number of axes, and are visited one tap at a time.
//!
//! The operands are row-major stacks of *planes*. A plane has all the axes that the windows slide
//! over, so it may be a signal, an image or a volume.

use bandwise_view::{DynView, DynViewMut, Shape, Window};
use smallvec::{SmallVec, smallvec};

use crate::checks::{WholeResult, check_shape, product};
use crate::error::{Result, refuse};
use crate::number::{Arithmetic, with_number};

/// Windows that slide over a plane.
#[derive(Clone, Debug)]
pub struct SlidingWindows {
    /// The window along each axis of the plane. There is at least one.
    pub windows: Vec<Window>,
    /// The plane's length along each axis.
    pub input_size: Shape,
    /// The number of windows along each axis, as [`Window::output_len`] gives it.
    pub output_size: Shape,
}

/// How the elements of a plane are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexOrder {
    /// The last axis varies fastest.
    RowMajor,
    /// The first axis varies fastest.
    ColumnMajor,
}

/// A tap that lies inside the plane.
#[derive(Clone, Copy)]
struct Tap {
    /// The tap's row-major index in its window.
    in_window: usize,
    /// The row-major index of its element in the plane.
    in_plane: usize,
}

impl SlidingWindows {
    /// Finds the indices of a max pool: where in all of `input` each window's first largest element
    /// lies. NaN wins, and a window that holds only padding gives -1.
    ///
    /// The shape of `input` ends in the input size. `output` takes a row of indices, one for each
    /// window, for each of the planes from `first_plane` on. `order` applies within a plane.
    ///
    /// # Errors
    /// If the windows do not give the output size, `input` is not row-major numbers of such a
    /// shape, or `output` is not whole rows for planes that exist.
    pub fn argmax(
        &self,
        input: &DynView<'_>,
        first_plane: usize,
        order: IndexOrder,
        output: &mut [i64],
    ) -> Result<()> {
        const OPERATION: &str = "max_pool_indices";

        self.check(OPERATION)?;
        let Some(leading_axes) = input.shape().strip_suffix(&self.input_size[..]) else {
            refuse!(OPERATION, "input {:?} is not planes of {:?}", input.shape(), self.input_size);
        };
        let window_count = product(&self.output_size);
        let result = WholeResult { rows: product(leading_axes), row_len: window_count };
        result.check_part(OPERATION, first_plane, output.len())?;
        if output.is_empty() {
            return Ok(());
        }

        let key_of: &dyn Fn(usize) -> u64 = with_number!(OPERATION, input.element_type(), T => {
            let values = input.elements::<T>()?;
            &move |index| values[index].sort_key()
        });
        let plane_len = product(&self.input_size);
        for (indices, plane) in output.chunks_exact_mut(window_count).zip(first_plane..) {
            let plane_start = plane * plane_len;
            for (window, index) in indices.iter_mut().enumerate() {
                *index = match self.first_largest(window, |element| key_of(plane_start + element)) {
                    Some(element) => (plane_start + self.renumber(element, order)) as i64,
                    None => -1,
                };
            }
        }
        Ok(())
    }

    /// The index in the plane of a window's first element with the largest key.
    fn first_largest(&self, window: usize, key_of: impl Fn(usize) -> u64) -> Option<usize> {
        let mut best_element = None;
        let mut best_key = 0;
        self.for_each_tap(window, &mut |tap| {
            let key = key_of(tap.in_plane);
            if best_element.is_none() || key > best_key {
                best_element = Some(tap.in_plane);
                best_key = key;
            }
        });
        best_element
    }

    /// Turns a row-major index in the plane into one in `order`.
    fn renumber(&self, row_major: usize, order: IndexOrder) -> usize {
        if order == IndexOrder::RowMajor {
            return row_major;
        }
        let mut rest = row_major;
        let mut column_major = 0;
        // The last axis is the lowest digit of a row-major index, and the highest of a column-major
        // one.
        for &len in self.input_size.iter().rev() {
            column_major = column_major * len + rest % len;
            rest /= len;
        }
        column_major
    }

    /// Adds each tap of each window to the element that it lies on, as ONNX's `Col2Im` and
    /// PyTorch's `fold` do.
    ///
    /// `columns` is `[planes, taps, windows]`. `output` takes whole planes of the input size, from
    /// `first_plane` on, in any shape.
    ///
    /// # Errors
    /// If the windows do not give the output size, the views are not row-major numbers of one type,
    /// `columns` has another shape, or `output` is not whole planes that exist.
    pub fn fold(
        &self,
        columns: &DynView<'_>,
        first_plane: usize,
        output: DynViewMut<'_>,
    ) -> Result<()> {
        const OPERATION: &str = "col2im";

        self.check(OPERATION)?;
        let Some(&planes) = columns.shape().first() else {
            refuse!(OPERATION, "the columns must be [planes, taps, windows], not a scalar");
        };
        let expected = [planes, self.tap_count(), product(&self.output_size)];
        check_shape(OPERATION, "columns", columns.shape(), &expected)?;
        let result = WholeResult { rows: planes, row_len: product(&self.input_size) };
        result.check_part(OPERATION, first_plane, output.layout().len())?;

        with_number!(OPERATION, columns.element_type(), T => {
            self.add_columns::<T>(columns.elements()?, first_plane, output.into_elements()?)
        });
        Ok(())
    }

    fn add_columns<T: Arithmetic>(&self, columns: &[T], first_plane: usize, output: &mut [T]) {
        if output.is_empty() {
            return;
        }
        let window_count = product(&self.output_size);
        let terms_per_plane = self.tap_count() * window_count;
        output.fill(T::ZERO);
        for (sums, plane) in output.chunks_exact_mut(product(&self.input_size)).zip(first_plane..) {
            let terms = &columns[plane * terms_per_plane..];
            for window in 0..window_count {
                self.for_each_tap(window, &mut |tap| {
                    let term = terms[tap.in_window * window_count + window];
                    sums[tap.in_plane] = sums[tap.in_plane].plus(term);
                });
            }
        }
    }

    /// Checks that the windows, the input size and the output size fit each other.
    pub(crate) fn check(&self, operation: &'static str) -> Result<()> {
        let Self { windows, input_size, output_size } = self;
        if windows.is_empty() || windows.len() != input_size.len() {
            refuse!(
                operation,
                "there are {} windows for size {input_size:?}, which needs one for each axis \
                 and at least one",
                windows.len()
            );
        }
        let mut expected = Shape::new();
        for (window, &len) in windows.iter().zip(input_size) {
            expected.push(window.output_len(len)?);
        }
        if expected != *output_size {
            refuse!(
                operation,
                "size {input_size:?} gives {expected:?} windows, but the output size is \
                 {output_size:?}"
            );
        }
        Ok(())
    }

    /// The number of taps in a window. It saturates.
    pub(crate) fn tap_count(&self) -> usize {
        self.windows.iter().fold(1, |count, window| count.saturating_mul(window.size))
    }

    /// Visits, in row-major order, the taps that lie inside the plane for the window at a row-major
    /// index of the output.
    fn for_each_tap(&self, window_index: usize, visit: &mut dyn FnMut(Tap)) {
        let mut starts: SmallVec<[isize; 4]> = smallvec![0; self.windows.len()];
        let mut rest = window_index;
        // The index is row-major, so division takes off the last axis first.
        for (axis, window) in self.windows.iter().enumerate().rev() {
            let coordinate = rest % self.output_size[axis];
            let padded_start = coordinate * window.stride;
            starts[axis] = padded_start as isize - window.pad_before as isize;
            rest /= self.output_size[axis];
        }
        self.visit_taps_from(0, Tap { in_window: 0, in_plane: 0 }, &starts, visit);
    }

    /// Loops over the taps along `axis`, and recurses for the later axes. `outer` holds the indices
    /// that the earlier axes give, and `starts` where the window starts along each axis.
    fn visit_taps_from(
        &self,
        axis: usize,
        outer: Tap,
        starts: &[isize],
        visit: &mut dyn FnMut(Tap),
    ) {
        let Window { size, dilation, .. } = self.windows[axis];
        let len = self.input_size[axis];
        let start = starts[axis];
        let taps_before = |position: isize| ((position - start).max(0) as usize).div_ceil(dilation);

        for index in taps_before(0)..taps_before(len as isize).min(size) {
            let position = (start + (index * dilation) as isize) as usize;
            let tap = Tap {
                // This index wraps only for the huge windows that a max pool allows, and a max pool
                // never reads `in_window`.
                in_window: outer.in_window.wrapping_mul(size).wrapping_add(index),
                in_plane: outer.in_plane * len + position,
            };
            if axis + 1 == starts.len() {
                visit(tap);
            } else {
                self.visit_taps_from(axis + 1, tap, starts, visit);
            }
        }
    }
}
