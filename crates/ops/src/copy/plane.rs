//! The two inner loops of a copy, and the ways to run them that need no transposition in registers.

use bandwise_storage::Element;

use crate::nest::{Axis, pieces};

/// The index of the target's stride in an axis of a [`Plane`].
pub(super) const TARGET: usize = 0;
/// The index of the source's stride in an axis of a [`Plane`].
pub(super) const SOURCE: usize = 1;

/// The two inner loops of a copy.
///
/// # Validity
/// A plane is valid if its loops reach only valid elements from both pointers, the target's
/// elements may be written, and no target element is also a source element.
#[derive(Clone, Copy)]
pub(crate) struct Plane<T> {
    pub(crate) target: *mut T,
    pub(crate) source: *const T,
    pub(crate) rows: Axis<2>,
    pub(crate) columns: Axis<2>,
}

impl<T> Plane<T> {
    /// The target's element at a row and a column, which need not lie in the plane.
    #[inline(always)]
    pub(super) fn target_at(&self, row: usize, column: usize) -> *mut T {
        self.target.wrapping_offset(self.offset(TARGET, row, column))
    }

    /// The source's element at a row and a column, which need not lie in the plane.
    #[inline(always)]
    pub(super) fn source_at(&self, row: usize, column: usize) -> *const T {
        self.source.wrapping_offset(self.offset(SOURCE, row, column))
    }

    #[inline(always)]
    fn offset(&self, side: usize, row: usize, column: usize) -> isize {
        row as isize * self.rows.strides[side] + column as isize * self.columns.strides[side]
    }

    #[inline(always)]
    pub(super) fn cast<U>(self) -> Plane<U> {
        let Self { target, source, rows, columns } = self;
        Plane { target: target.cast(), source: source.cast(), rows, columns }
    }

    /// The copy in the opposite direction.
    #[inline]
    pub(crate) fn reversed(self) -> Self {
        let Self { target, source, mut rows, mut columns } = self;
        rows.strides.reverse();
        columns.strides.reverse();
        Self { target: source.cast_mut(), source: target, rows, columns }
    }
}

impl Plane<u8> {
    /// Copies rows of bytes. A short row is copied inline, since a call of `memcpy` would cost
    /// more.
    ///
    /// # Safety
    /// The plane must be valid, and its rows must be contiguous on both sides.
    #[inline(always)]
    pub(super) unsafe fn copy_contiguous_rows(self) {
        // SAFETY: the caller vouches for the plane, and each arm's rows suit its size of piece.
        unsafe {
            match self.columns.len {
                1 => self.copy_row_ends::<1>(),
                2..4 => self.copy_row_ends::<2>(),
                4..8 => self.copy_row_ends::<4>(),
                8..16 => self.copy_row_ends::<8>(),
                16..32 => self.copy_row_ends::<16>(),
                32..64 => self.copy_row_ends::<32>(),
                64..=128 => self.copy_row_ends::<64>(),
                129..=256 => self.copy_row_ends::<128>(),
                len => {
                    for row in 0..self.rows.len {
                        let source = self.source_at(row, 0);
                        self.target_at(row, 0).copy_from_nonoverlapping(source, len);
                    }
                }
            }
        }
    }

    /// Copies each row as its first and its last `N` bytes, which may overlap.
    ///
    /// # Safety
    /// The plane must be valid, with contiguous rows of `N` to `2 * N` bytes on both sides.
    #[inline(always)]
    unsafe fn copy_row_ends<const N: usize>(self) {
        let last_piece = self.columns.len - N;
        for row in 0..self.rows.len {
            let target = self.target_at(row, 0);
            let source = self.source_at(row, 0);
            // SAFETY: both pieces lie in the row.
            unsafe {
                target.copy_from_nonoverlapping(source, N);
                if last_piece != 0 {
                    target.add(last_piece).copy_from_nonoverlapping(source.add(last_piece), N);
                }
            }
        }
    }
}

impl<T: Element> Plane<T> {
    /// Copies `N` separate channels into pixels of `N` channels. Each row is a pixel.
    ///
    /// # Safety
    /// The plane must be valid and have `N` columns. The whole target must be contiguous, and so
    /// must each column of the source.
    #[inline(always)]
    pub(super) unsafe fn interleave<const N: usize>(self) {
        // SAFETY: the target is one contiguous run.
        let pixels =
            unsafe { std::slice::from_raw_parts_mut(self.target.cast::<[T; N]>(), self.rows.len) };
        for (index, pixel) in pixels.iter_mut().enumerate() {
            for (channel, value) in pixel.iter_mut().enumerate() {
                // SAFETY: the source's column is contiguous, with an element for each pixel.
                *value = unsafe { *self.source_at(0, channel).add(index) };
            }
        }
    }

    /// Copies pixels of `N` channels into `N` separate channels. Each column is a pixel.
    ///
    /// # Safety
    /// The plane must be valid and have `N` rows. The whole source must be contiguous, and so must
    /// each row of the target.
    #[inline(always)]
    pub(super) unsafe fn deinterleave<const N: usize>(self) {
        // SAFETY: the source is one contiguous run.
        let pixels =
            unsafe { std::slice::from_raw_parts(self.source.cast::<[T; N]>(), self.columns.len) };
        for (index, pixel) in pixels.iter().enumerate() {
            for (channel, &value) in pixel.iter().enumerate() {
                // SAFETY: the target's row is contiguous, with an element for each pixel.
                unsafe { *self.target_at(channel, 0).add(index) = value };
            }
        }
    }

    /// Fills each row of the target with the first element of the source's row.
    ///
    /// # Safety
    /// The plane must be valid, and the target's rows must be contiguous.
    #[inline(always)]
    pub(super) unsafe fn fill_rows(self) {
        const CHUNK: usize = 16;

        for row in 0..self.rows.len {
            // SAFETY: the element is in the plane.
            let value = unsafe { *self.source_at(row, 0) };
            // SAFETY: the target's row is contiguous.
            let target =
                unsafe { std::slice::from_raw_parts_mut(self.target_at(row, 0), self.columns.len) };
            if let Some(last_chunk) = target.last_chunk_mut::<CHUNK>() {
                // The last chunk overlaps the whole ones, so that no element is written singly.
                *last_chunk = [value; CHUNK];
                let (whole_chunks, _) = target.as_chunks_mut();
                whole_chunks.fill([value; CHUNK]);
            } else {
                target.fill(value);
            }
        }
    }

    /// Copies rows whose source has a constant stride, which the compiler turns into shuffles.
    ///
    /// # Safety
    /// The plane must be valid, with a column stride of 1 in the target and `STRIDE` in the source.
    #[inline(always)]
    pub(super) unsafe fn gather_rows<const STRIDE: isize>(self) {
        for row in 0..self.rows.len {
            let target = self.target_at(row, 0);
            let source = self.source_at(row, 0);
            for column in 0..self.columns.len {
                // SAFETY: the element is in the plane.
                unsafe { *target.add(column) = *source.offset(column as isize * STRIDE) };
            }
        }
    }

    /// Copies one element at a time, which suits any strides.
    ///
    /// # Safety
    /// The plane must be valid.
    #[inline(never)]
    pub(super) unsafe fn copy_each(self) {
        /// The plane is copied in strips of this many columns. A cache line that neighbouring rows
        /// share is then still in the cache when the next row needs it.
        const STRIP_COLUMNS: usize = 256;

        for strip in pieces(0..self.columns.len, STRIP_COLUMNS) {
            for row in 0..self.rows.len {
                for column in strip.clone() {
                    // SAFETY: the element is in the plane.
                    unsafe { *self.target_at(row, column) = *self.source_at(row, column) };
                }
            }
        }
    }
}
