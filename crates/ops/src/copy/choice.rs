//! Choosing the loop that copies a plane, from its strides and lengths.

use bandwise_simd::Isa;
use bandwise_storage::Element;

use super::plane::{Plane, SOURCE, TARGET};
use super::transpose;
use crate::dispatch::{ClosureKernel, always_inline, vectorised};
use crate::nest::Axis;

/// The most channels that a pixel may have for the loops that interleave and deinterleave.
const FEW_CHANNELS: usize = 4;
/// A plane whose rows are shorter than this is copied column by column, if its columns are longer
/// than its rows.
const SHORT_ROW: usize = 8;

impl Plane<u8> {
    /// Copies elements of `element_size` bytes, in which the strides are counted.
    ///
    /// # Safety
    /// The plane must be [valid](Plane#validity) for elements of that size, which is 1, 2, 4 or 8.
    pub(crate) unsafe fn copy(self, isa: Isa, element_size: usize) {
        if self.columns.strides == [1, 1] {
            let row_strides =
                self.rows.strides.map(|step| step.wrapping_mul(element_size as isize));
            let bytes = Self {
                rows: Axis { strides: row_strides, ..self.rows },
                columns: Axis { len: self.columns.len * element_size, ..self.columns },
                ..self
            };
            // SAFETY: these are the bytes of the same plane, and their rows are contiguous.
            return vectorised(isa, always_inline!(|| unsafe { bytes.copy_contiguous_rows() }));
        }

        // SAFETY: the caller vouches for the plane, and each integer has the size of its elements.
        unsafe {
            match element_size {
                1 => self.copy_scattered(isa),
                2 => self.cast::<u16>().copy_scattered(isa),
                4 => self.cast::<u32>().copy_scattered(isa),
                8 => self.cast::<u64>().copy_scattered(isa),
                _ => unreachable!("an element has 1, 2, 4 or 8 bytes"),
            }
        }
    }
}

/// `T` is an unsigned integer that stands for every element type of its size.
impl<T: Element> Plane<T> {
    /// Copies a plane whose rows are not contiguous on both sides.
    ///
    /// # Safety
    /// The plane must be [valid](Plane#validity).
    #[inline(never)]
    unsafe fn copy_scattered(self, isa: Isa) {
        let Some(tuned) = isa.tuned() else {
            // SAFETY: the caller vouches for the plane.
            return unsafe { self.copy_each() };
        };
        let Self { rows, columns, .. } = self;
        let is_transposed = columns.strides[TARGET] == 1 && rows.strides[SOURCE] == 1;
        let is_broadcast = columns.strides[SOURCE] == 0;

        // SAFETY: the caller vouches for the plane, and each branch has checked the strides and the
        // lengths that its loop assumes.
        unsafe {
            if is_transposed && are_dense_pixels(columns.len, rows.strides[TARGET]) {
                tuned.run(ClosureKernel(always_inline!(|| match columns.len {
                    2 => self.interleave::<2>(),
                    3 => self.interleave::<3>(),
                    4 => self.interleave::<4>(),
                    _ => unreachable!("a dense pixel has 2 to 4 channels"),
                })));
            } else if is_transposed && are_dense_pixels(rows.len, columns.strides[SOURCE]) {
                tuned.run(ClosureKernel(always_inline!(|| match rows.len {
                    2 => self.deinterleave::<2>(),
                    3 => self.deinterleave::<3>(),
                    4 => self.deinterleave::<4>(),
                    _ => unreachable!("a dense pixel has 2 to 4 channels"),
                })));
            } else if is_transposed && !is_broadcast && rows.len.min(columns.len) > FEW_CHANNELS {
                transpose::copy(tuned, self);
            } else if columns.len < SHORT_ROW && rows.len > columns.len {
                Self { rows: columns, columns: rows, ..self }.copy_each();
            } else {
                // Each pattern is `[target stride, source stride]`.
                tuned.run(ClosureKernel(always_inline!(|| match columns.strides {
                    [1, 0] => self.fill_rows(),
                    [1, -1] => self.gather_rows::<-1>(),
                    [1, 2] => self.gather_rows::<2>(),
                    _ => self.copy_each(),
                })));
            }
        }
    }
}

/// Whether pixels have only a few channels, and follow each other without gaps.
#[inline]
fn are_dense_pixels(channels: usize, pixel_stride: isize) -> bool {
    (2..=FEW_CHANNELS).contains(&channels) && pixel_stride == channels as isize
}
