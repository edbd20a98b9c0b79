//! The loops that copy one plane into another.
//!
//! Items are often just a few bytes long, where a call of `memcpy` for each would cost far more
//! than the move. So the common widths have loops of their own, in which the width is a constant.
//! Elements are moved as unsigned integers, so that all types of one size share those loops.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::{ptr, slice};

use bandwise_storage::Element;

use super::{Plane, PlaneLayout, PlaneMut, streaming};

/// The number of bytes in the widest vector that every supported CPU has.
const SHORT_MOVE: usize = 16;

impl<T: Element> PlaneMut<'_, T> {
    /// Copies a plane of the same lengths.
    pub(crate) fn copy_from(&mut self, source: Plane<'_, T>) {
        // SAFETY: each integer has the element's size, and only the bits of elements are written.
        unsafe {
            match size_of::<T>() {
                1 => self.cast::<u8>().copy_bits(source.cast()),
                2 => self.cast::<u16>().copy_bits(source.cast()),
                4 => self.cast::<u32>().copy_bits(source.cast()),
                8 => self.cast::<u64>().copy_bits(source.cast()),
                _ => unreachable!("an element has 1, 2, 4 or 8 bytes"),
            }
        }
    }

    /// Sets each item `i` to the source's item `indices[i] - origin`.
    pub(crate) fn gather_from(&mut self, source: Plane<'_, T>, indices: &[u32], origin: usize) {
        // SAFETY: each integer has the element's size, and only the bits of elements are written.
        unsafe {
            match size_of::<T>() {
                1 => self.cast::<u8>().gather_bits(source.cast(), indices, origin),
                2 => self.cast::<u16>().gather_bits(source.cast(), indices, origin),
                4 => self.cast::<u32>().gather_bits(source.cast(), indices, origin),
                8 => self.cast::<u64>().gather_bits(source.cast(), indices, origin),
                _ => unreachable!("an element has 1, 2, 4 or 8 bytes"),
            }
        }
    }

    /// As [`copy_from`](Self::copy_from), for a plane that will leave the cache before it is read.
    pub(crate) fn stream_from(&mut self, source: Plane<'_, T>) {
        match (self.as_mut_slice(), source.as_slice()) {
            (Some(target), Some(source)) => streaming::copy(target, source),
            _ => self.copy_from(source),
        }
    }

    /// Whether [`repeat_from`](Self::repeat_from) can copy this source.
    #[inline(always)]
    pub(crate) fn can_repeat(&self, source: &Plane<'_, T>) -> bool {
        let item_bytes = self.layout.width * size_of::<T>();
        (1..=SHORT_MOVE).contains(&item_bytes) && self.layout.is_dense() && source.layout.is_dense()
    }

    /// Copies each of the source's items `times` times in a row.
    pub(crate) fn repeat_from(&mut self, source: Plane<'_, T>, times: usize) {
        let PlaneLayout { items, width, .. } = source.layout;
        assert!(self.can_repeat(&source) && self.layout.width == width);
        assert!(items.checked_mul(times) == Some(self.layout.items));

        let item_bytes = width * size_of::<T>();
        let read = source.first.cast::<u8>();
        let write = self.first.cast::<u8>();

        // All but the last few items are moved a whole vector at a time.
        let spilling_items = items.saturating_sub(SHORT_MOVE.div_ceil(item_bytes));
        // SAFETY: both planes are dense, and each has at least `SHORT_MOVE` more bytes after the
        // spilling items.
        unsafe {
            // The arms for common counts pass a constant, so that the compiler unrolls their loops.
            match times {
                2 => repeat_with_spill(read, write, spilling_items, item_bytes, 2),
                3 => repeat_with_spill(read, write, spilling_items, item_bytes, 3),
                4 => repeat_with_spill(read, write, spilling_items, item_bytes, 4),
                _ => repeat_with_spill(read, write, spilling_items, item_bytes, times),
            }
        }

        for copy in spilling_items * times..items * times {
            let item = copy / times;
            // SAFETY: these are items of the two dense planes.
            unsafe {
                ptr::copy(read.add(item * item_bytes), write.add(copy * item_bytes), item_bytes)
            };
        }
    }

    /// The same plane, with its elements seen as unsigned integers.
    ///
    /// # Safety
    /// `Bits` has the size of `T`, and only the bits of a `T` are written through the result.
    #[inline(always)]
    unsafe fn cast<Bits>(&mut self) -> PlaneMut<'_, Bits> {
        PlaneMut { first: self.first.cast(), layout: self.layout, borrow: PhantomData }
    }

    #[inline(never)]
    fn copy_bits(&mut self, source: Plane<'_, T>) {
        let from = source.layout;
        let to = self.layout;
        assert!(from.items == to.items && from.width == to.width, "planes differ in size");

        // If the source's items lie one element apart, it holds a contiguous run for each element
        // of an item, as a row of a planar image does for each channel.
        let can_interleave = to.is_dense() && from.item_stride == 1;
        let repeats_each_value = can_interleave && from.element_stride == 0;

        let read = source.first;
        let write = self.first;
        // SAFETY: each branch touches the indices within the lengths, at the strides that its
        // condition establishes. The borrows keep the two planes apart.
        unsafe {
            match to.width {
                _ if from.is_dense() && to.is_dense() => {
                    ptr::copy_nonoverlapping(read, write, to.len());
                }
                3 if repeats_each_value => triple(read, write, to.items),
                2 if can_interleave => interleave::<T, 2>(source, write),
                3 if can_interleave => interleave::<T, 3>(source, write),
                4 if can_interleave => interleave::<T, 4>(source, write),
                8 if can_interleave => interleave::<T, 8>(source, write),
                _ => self.copy_items(source, |item| item),
            }
        }
    }

    #[inline(never)]
    fn gather_bits(&mut self, source: Plane<'_, T>, indices: &[u32], origin: usize) {
        assert!(indices.len() == self.layout.items && source.layout.width == self.layout.width);
        let source_item = |item: usize| {
            let index = (indices[item] as usize).wrapping_sub(origin);
            assert!(index < source.layout.items, "an index leaves its plane");
            index
        };
        // SAFETY: the widths are equal, and `source_item` checks what it returns.
        unsafe { self.copy_items(source, source_item) }
    }

    /// Sets each item `i` to the source's item `source_item(i)`.
    ///
    /// # Safety
    /// The widths must be equal, and `source_item` must give items of `source`.
    #[inline(always)]
    unsafe fn copy_items(&mut self, source: Plane<'_, T>, source_item: impl Fn(usize) -> usize) {
        let from = source.layout;
        let to = self.layout;
        let first_target = self.first;
        let moves = (0..to.items).map(|item| ItemMove {
            read: source.first.wrapping_offset(source_item(item) as isize * from.item_stride),
            write: first_target.wrapping_offset(item as isize * to.item_stride),
        });

        let read_stride = from.element_stride;
        let write_stride = to.element_stride;
        // SAFETY: each move is between two items of `width` elements, which the borrows keep apart.
        unsafe {
            if read_stride == 1 && write_stride == 1 {
                copy_dense_items(moves, to.width);
                return;
            }
            match to.width {
                2 => copy_strided_items(moves, 2, read_stride, write_stride),
                3 => copy_strided_items(moves, 3, read_stride, write_stride),
                4 => copy_strided_items(moves, 4, read_stride, write_stride),
                width => copy_strided_items(moves, width, read_stride, write_stride),
            }
        }
    }
}

impl<'a, T: Element> Plane<'a, T> {
    /// The same plane, with its elements seen as unsigned integers.
    ///
    /// # Safety
    /// `Bits` has the size of `T`.
    #[inline(always)]
    unsafe fn cast<Bits>(self) -> Plane<'a, Bits> {
        Plane { first: self.first.cast(), layout: self.layout, borrow: PhantomData }
    }
}

/// The first elements of an item to read, and of the item that it is copied to.
struct ItemMove<T> {
    read: *const T,
    write: *mut T,
}

/// Copies items whose elements are not adjacent.
///
/// # Safety
/// The items of each move must be valid for `width` elements at these strides, and not overlap.
#[inline(always)]
unsafe fn copy_strided_items<T: Copy>(
    moves: impl Iterator<Item = ItemMove<T>>,
    width: usize,
    read_stride: isize,
    write_stride: isize,
) {
    for ItemMove { read, write } in moves {
        for element in 0..width as isize {
            // SAFETY: the element is within the width.
            unsafe { *write.offset(element * write_stride) = *read.offset(element * read_stride) };
        }
    }
}

/// Copies items whose elements are adjacent.
///
/// # Safety
/// The items of each move must be valid for `width` elements, and not overlap.
#[inline(always)]
unsafe fn copy_dense_items<T>(moves: impl Iterator<Item = ItemMove<T>>, width: usize) {
    let bytes = width * size_of::<T>();
    // SAFETY: the caller vouches for the items, and in each arm `bytes` lies in `SIZE..2 * SIZE`.
    unsafe {
        match bytes {
            1 => copy_short_items::<T, 1>(moves, 1),
            2..4 => copy_short_items::<T, 2>(moves, bytes),
            4..8 => copy_short_items::<T, 4>(moves, bytes),
            8..16 => copy_short_items::<T, 8>(moves, bytes),
            16..32 => copy_short_items::<T, 16>(moves, bytes),
            32..64 => copy_short_items::<T, 32>(moves, bytes),
            64..128 => copy_short_items::<T, 64>(moves, bytes),
            _ => {
                for ItemMove { read, write } in moves {
                    ptr::copy(read, write, width);
                }
            }
        }
    }
}

/// Copies items of `bytes` bytes as one or two overlapping copies of `SIZE` bytes each.
///
/// # Safety
/// `bytes` must be in `SIZE..2 * SIZE`, and the items of each move must be valid for that many and
/// not overlap.
#[inline(always)]
unsafe fn copy_short_items<T, const SIZE: usize>(
    moves: impl Iterator<Item = ItemMove<T>>,
    bytes: usize,
) {
    // This lets the compiler drop the loops that a type cannot reach.
    if SIZE < size_of::<T>() {
        unreachable!("an item holds at least one element");
    }
    let rest = bytes - SIZE;
    for item in moves {
        let read = item.read.cast::<u8>();
        let write = item.write.cast::<u8>();
        // SAFETY: both copies end within `bytes`.
        unsafe {
            ptr::copy_nonoverlapping(read, write, SIZE);
            if rest > 0 {
                ptr::copy_nonoverlapping(read.add(rest), write.add(rest), SIZE);
            }
        }
    }
}

/// Writes each of `items` items `times` times in a row. Every write is [`SHORT_MOVE`] bytes, and
/// what it spills past its item is overwritten by the next.
///
/// # Safety
/// `read` must be valid for the items, and `write` for their copies, apart from it. Each must be
/// valid for `SHORT_MOVE` more bytes after that.
#[inline(always)]
unsafe fn repeat_with_spill(
    read: *const u8,
    write: *mut u8,
    items: usize,
    item_bytes: usize,
    times: usize,
) {
    for item in 0..items {
        // SAFETY: the read starts at an item, and so ends within the extra bytes.
        let value = unsafe { read.add(item * item_bytes).cast::<[u8; SHORT_MOVE]>().read() };
        for copy in 0..times {
            let offset = (item * times + copy) * item_bytes;
            // SAFETY: the write starts at a copy, and so ends within the extra bytes.
            unsafe { write.add(offset).cast::<[u8; SHORT_MOVE]>().write(value) };
        }
    }
}

/// Interleaves `WIDTH` runs, which may all be the same run. The compiler turns it into shuffles.
///
/// # Safety
/// The source's items must have `WIDTH` elements and lie one element apart. `write` must be valid
/// for as many elements as the source has, apart from it.
unsafe fn interleave<T: Copy, const WIDTH: usize>(source: Plane<'_, T>, write: *mut T) {
    let PlaneLayout { items, element_stride, .. } = source.layout;
    // SAFETY: the caller vouches for `items * WIDTH` elements.
    let targets = unsafe { slice::from_raw_parts_mut(write.cast::<[T; WIDTH]>(), items) };
    // SAFETY: each element of the source's first item starts a run of `items` elements.
    let runs: [&[T]; WIDTH] = std::array::from_fn(|run| unsafe {
        slice::from_raw_parts(source.first.offset(run as isize * element_stride), items)
    });

    if element_stride == 0 {
        for (target, &value) in targets.iter_mut().zip(runs[0]) {
            *target = [value; WIDTH];
        }
    } else {
        for (index, target) in targets.iter_mut().enumerate() {
            *target = std::array::from_fn(|run| runs[run][index]);
        }
    }
}

/// Writes each of `count` elements three times. Making four copies takes only one shuffle, so it
/// writes four, and the next element's copies overwrite the extra one.
///
/// # Safety
/// `read` must be valid for `count` elements, and `write` for three times as many, apart from it.
unsafe fn triple<T: Copy>(read: *const T, write: *mut T, count: usize) {
    let Some(last) = count.checked_sub(1) else {
        return;
    };
    // SAFETY: only the last element's copies reach the end, and they do not spill.
    unsafe {
        for index in 0..last {
            write.add(3 * index).cast::<[T; 4]>().write([*read.add(index); 4]);
        }
        write.add(3 * last).cast::<[T; 3]>().write([*read.add(last); 3]);
    }
}
