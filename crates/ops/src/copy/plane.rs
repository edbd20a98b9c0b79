//! Copying one plane: the choice among the loops, and those that need no transposition.

use bandwise_simd::Isa;
use bandwise_storage::Element;

use super::transpose;
use crate::dispatch::{Plain, always_inline, vectorised};
use crate::nest::Axis;

/// Two loops of a copy. Each axis holds the target's stride and then the source's.
///
/// Every method is unsafe on one condition: the loops reach only valid elements, and no target is
/// a source.
#[derive(Clone, Copy)]
pub(crate) struct Plane<T> {
    pub(crate) to: *mut T,
    pub(crate) from: *const T,
    pub(crate) rows: Axis<2>,
    pub(crate) columns: Axis<2>,
}

impl<T> Plane<T> {
    /// The target and the source at a place, which need not lie in the plane.
    #[inline(always)]
    pub(super) fn at(&self, row: usize, column: usize) -> (*mut T, *const T) {
        let offset = |side: usize| {
            row as isize * self.rows.strides[side] + column as isize * self.columns.strides[side]
        };
        (self.to.wrapping_offset(offset(0)), self.from.wrapping_offset(offset(1)))
    }

    #[inline(always)]
    pub(super) fn cast<U>(self) -> Plane<U> {
        Plane { to: self.to.cast(), from: self.from.cast(), rows: self.rows, columns: self.columns }
    }
}

impl Plane<u8> {
    /// Copies elements of `size` bytes, in which the strides are counted.
    pub(crate) unsafe fn copy(self, isa: Isa, size: usize) {
        // SAFETY: the caller's condition; every element type has one of these sizes.
        unsafe {
            if self.columns.strides == [1, 1] {
                let strides = self.rows.strides.map(|step| step.wrapping_mul(size as isize));
                let rows = Axis { strides, ..self.rows };
                let columns = Axis { len: self.columns.len * size, ..self.columns };
                let bytes = Self { rows, columns, ..self };
                return vectorised(isa, always_inline!(|| bytes.copy_runs()));
            }
            match size {
                1 => self.copy_scattered(isa),
                2 => self.cast::<u16>().copy_scattered(isa),
                4 => self.cast::<u32>().copy_scattered(isa),
                _ => self.cast::<u64>().copy_scattered(isa),
            }
        }
    }

    /// Rows that are contiguous on both sides. A call of `memcpy` would cost more than a short one.
    #[inline(always)]
    unsafe fn copy_runs(self) {
        // SAFETY: the caller's condition, and each arm's rows are as long as its pieces.
        unsafe {
            match self.columns.len {
                1 => self.copy_ends::<1>(),
                2..4 => self.copy_ends::<2>(),
                4..8 => self.copy_ends::<4>(),
                8..16 => self.copy_ends::<8>(),
                16..32 => self.copy_ends::<16>(),
                32..64 => self.copy_ends::<32>(),
                64..=128 => self.copy_ends::<64>(),
                129..=256 => self.copy_ends::<128>(),
                len => {
                    for row in 0..self.rows.len {
                        let (to, from) = self.at(row, 0);
                        to.copy_from_nonoverlapping(from, len);
                    }
                }
            }
        }
    }

    /// Copies the first and the last `N` bytes of each row, which has from `N` to `2 N`.
    #[inline(always)]
    unsafe fn copy_ends<const N: usize>(self) {
        let last = self.columns.len - N;
        for row in 0..self.rows.len {
            let (to, from) = self.at(row, 0);
            // SAFETY: both pieces lie in the row.
            unsafe {
                to.copy_from_nonoverlapping(from, N);
                if last != 0 {
                    to.add(last).copy_from_nonoverlapping(from.add(last), N);
                }
            }
        }
    }
}

/// Runs `$plane.$method::<N>()` with `N` equal to a length of two, three or four.
macro_rules! for_few {
    ($isa:expr, $len:expr, $plane:ident.$method:ident) => {{
        let copy = always_inline!(|| match $len {
            2 => $plane.$method::<2>(),
            3 => $plane.$method::<3>(),
            _ => $plane.$method::<4>(),
        });
        $isa.run(Plain(copy))
    }};
}

/// `T` is an unsigned integer that stands for every element type of its size.
impl<T: Element> Plane<T> {
    #[inline(never)]
    unsafe fn copy_scattered(self, isa: Isa) {
        let Some(tuned) = isa.tuned() else {
            // SAFETY: the caller's condition.
            return unsafe { self.copy_each() };
        };
        let Self { rows, columns, .. } = self;
        let turned = columns.strides[0] == 1 && rows.strides[1] == 1;
        let few = |len: usize, stride: isize| (2..=4).contains(&len) && stride == len as isize;
        // SAFETY: the caller's condition, and each branch has checked the strides that it assumes.
        unsafe {
            if turned && few(columns.len, rows.strides[0]) {
                for_few!(tuned, columns.len, self.interleave);
            } else if turned && few(rows.len, columns.strides[1]) {
                for_few!(tuned, rows.len, self.deinterleave);
            } else if turned && columns.strides[1] != 0 && rows.len.min(columns.len) > 4 {
                transpose::copy(tuned, self);
            } else if columns.len < 8 && rows.len > columns.len {
                Self { rows: columns, columns: rows, ..self }.copy_each();
            } else {
                let copy = always_inline!(|| match columns.strides {
                    [1, 0] => self.fill_rows(),
                    [1, -1] => self.gather_rows::<-1>(),
                    [1, 2] => self.gather_rows::<2>(),
                    _ => self.copy_each(),
                });
                tuned.run(Plain(copy));
            }
        }
    }

    /// `N` planes into pixels of `N` channels.
    #[inline(always)]
    unsafe fn interleave<const N: usize>(self) {
        // SAFETY: the target is one run, and each source column is one.
        unsafe {
            let pixels = std::slice::from_raw_parts_mut(self.to.cast::<[T; N]>(), self.rows.len);
            for (index, pixel) in pixels.iter_mut().enumerate() {
                for (channel, value) in pixel.iter_mut().enumerate() {
                    *value = *self.at(0, channel).1.add(index);
                }
            }
        }
    }

    /// Pixels of `N` channels into `N` planes.
    #[inline(always)]
    unsafe fn deinterleave<const N: usize>(self) {
        // SAFETY: the source is one run, and each target row is one.
        unsafe {
            let pixels = std::slice::from_raw_parts(self.from.cast::<[T; N]>(), self.columns.len);
            for (index, pixel) in pixels.iter().enumerate() {
                for (channel, &value) in pixel.iter().enumerate() {
                    *self.at(channel, 0).0.add(index) = value;
                }
            }
        }
    }

    /// Each contiguous target row from one source element.
    #[inline(always)]
    unsafe fn fill_rows(self) {
        const PIECE: usize = 16;
        let len = self.columns.len;
        for row in 0..self.rows.len {
            let (to, from) = self.at(row, 0);
            // SAFETY: the target row is one run.
            let (run, value) = unsafe { (std::slice::from_raw_parts_mut(to, len), *from) };
            match run.last_chunk_mut::<PIECE>() {
                Some(last) => {
                    *last = [value; PIECE];
                    run.as_chunks_mut().0.fill([value; PIECE]);
                }
                None => run.fill(value),
            }
        }
    }

    /// Contiguous target rows from a constant source stride, which the compiler turns to shuffles.
    #[inline(always)]
    unsafe fn gather_rows<const STRIDE: isize>(self) {
        for row in 0..self.rows.len {
            let (to, from) = self.at(row, 0);
            for column in 0..self.columns.len {
                // SAFETY: the place is in the plane.
                unsafe { *to.add(column) = *from.offset(column as isize * STRIDE) };
            }
        }
    }

    /// Any strides, in strips short enough that rows which share cache lines find them there.
    #[inline(never)]
    pub(super) unsafe fn copy_each(self) {
        for strip in crate::nest::pieces(0..self.columns.len, 256) {
            for row in 0..self.rows.len {
                for column in strip.clone() {
                    let (to, from) = self.at(row, column);
                    // SAFETY: the place is in the plane.
                    unsafe { *to = *from };
                }
            }
        }
    }
}
