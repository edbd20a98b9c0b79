//! The loops that copy one plane into another.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::{ptr, slice};

use bandwise_storage::Element;

use super::{Plane, PlaneMut, Steps, streaming};

/// The bytes of a vector that every CPU has.
const SHORT_MOVE: usize = 16;

/// Calls a method on both planes as unsigned integers, so that all types of a size share its loops.
macro_rules! as_bits {
    ($to:ident.$method:ident($from:ident $(, $more:ident)*)) => {
        as_bits!(@each [u8 u16 u32 u64] $to.$method($from ($($more),*)))
    };
    (@each [$($bits:ty)*] $to:ident.$method:ident($from:ident $more:tt)) => {$(
        if const { size_of::<T>() == size_of::<$bits>() } {
            let mut to = PlaneMut::<$bits> { first: $to.first.cast(), steps: $to.steps, borrow: PhantomData };
            let from = Plane { first: $from.first.cast(), steps: $from.steps, borrow: PhantomData };
            as_bits!(@call to.$method(from $more));
        }
    )*};
    (@call $to:ident.$method:ident($from:ident ($($more:ident),*))) => { $to.$method($from $(, $more)*) };
}

impl<T: Element> PlaneMut<'_, T> {
    /// Copies a plane of the same lengths.
    pub(crate) fn copy_from(&mut self, source: Plane<'_, T>) {
        as_bits!(self.copy_bits(source));
    }

    #[inline(never)]
    fn copy_bits(&mut self, source: Plane<'_, T>) {
        let (from, to) = (source.steps, self.steps);
        assert!(from.count == to.count && from.width == to.width, "planes differ in size");
        let (read, write, count) = (source.first, self.first, to.count);
        // SAFETY: each branch touches the indices within the lengths, at the strides that its
        // condition establishes. The borrows keep the two planes apart.
        unsafe {
            match (from.is_dense(), to.is_dense(), to.width) {
                (true, true, width) => ptr::copy_nonoverlapping(read, write, count * width),
                (_, true, 3) if from.strides == [1, 0] => triple(read, count, write),
                (_, true, 2) if from.strides[0] == 1 => weave::<T, 2>(read, from, write),
                (_, true, 3) if from.strides[0] == 1 => weave::<T, 3>(read, from, write),
                (_, true, 4) if from.strides[0] == 1 => weave::<T, 4>(read, from, write),
                (_, true, 8) if from.strides[0] == 1 => weave::<T, 8>(read, from, write),
                _ => self.copy_items(source, |item| item),
            }
        }
    }

    /// As [`copy_from`](Self::copy_from), for a plane that will leave the cache before it is read.
    pub(crate) fn stream_from(&mut self, source: Plane<'_, T>) {
        match (self.as_mut_slice(), source.as_slice()) {
            (Some(to), Some(from)) => streaming::copy(to, from),
            _ => self.copy_from(source),
        }
    }

    /// Whether [`repeat_from`](Self::repeat_from) can copy this source.
    #[inline(always)]
    pub(crate) fn can_repeat(&self, source: &Plane<'_, T>) -> bool {
        let is_short = (1..=SHORT_MOVE).contains(&(self.steps.width * size_of::<T>()));
        is_short && self.steps.is_dense() && source.steps.is_dense()
    }

    /// Copies each of the source's items `times` times. Every move is [`SHORT_MOVE`] bytes, and
    /// what it spills is overwritten by the next.
    pub(crate) fn repeat_from(&mut self, source: Plane<'_, T>, times: usize) {
        let Steps { count, width, .. } = source.steps;
        assert!(self.can_repeat(&source) && self.steps.width == width);
        assert!(count.checked_mul(times) == Some(self.steps.count));
        let bytes = width * size_of::<T>();
        let spilling = count.saturating_sub(SHORT_MOVE.div_ceil(bytes));
        let (read, write) = (source.first.cast::<u8>(), self.first.cast::<u8>());
        let spill = |times: usize| {
            for item in 0..spilling {
                // SAFETY: both planes are dense, and a whole move's items follow this one in each.
                unsafe {
                    let value = read.add(item * bytes).cast::<[u8; SHORT_MOVE]>().read();
                    for copy in 0..times {
                        let to = write.add((item * times + copy) * bytes);
                        to.cast::<[u8; SHORT_MOVE]>().write(value);
                    }
                }
            }
        };
        match times {
            2 => spill(2),
            3 => spill(3),
            4 => spill(4),
            _ => spill(times),
        }
        for copy in spilling * times..count * times {
            // SAFETY: these are items of the two dense planes.
            unsafe { write.add(copy * bytes).copy_from(read.add(copy / times * bytes), bytes) };
        }
    }

    /// Sets each item `i` to the source's item `indices[i] - origin`.
    pub(crate) fn gather_from(&mut self, source: Plane<'_, T>, indices: &[u32], origin: usize) {
        as_bits!(self.gather_bits(source, indices, origin));
    }

    #[inline(never)]
    fn gather_bits(&mut self, source: Plane<'_, T>, indices: &[u32], origin: usize) {
        assert!(indices.len() == self.steps.count && source.steps.width == self.steps.width);
        let pick = |item: usize| {
            let index = (indices[item] as usize).wrapping_sub(origin);
            assert!(index < source.steps.count, "an index leaves its plane");
            index
        };
        // SAFETY: the widths are equal, and `pick` checks what it returns.
        unsafe { self.copy_items(source, pick) }
    }

    /// # Safety
    /// The widths must be equal, and `pick` must give items of `source`.
    #[inline(always)]
    unsafe fn copy_items(&mut self, source: Plane<'_, T>, pick: impl Fn(usize) -> usize) {
        let (from, to, first) = (source.steps, self.steps, self.first);
        let items = (0..to.count).map(|item| {
            let read = source.first.wrapping_offset(pick(item) as isize * from.strides[0]);
            (read, first.wrapping_offset(item as isize * to.strides[0]))
        });
        let steps = [from.strides[1], to.strides[1]];
        // SAFETY: each pair points at two items of `width` elements, which the borrows keep apart.
        unsafe {
            match (steps == [1, 1], to.width * size_of::<T>()) {
                (true, 1) => copy_short::<T, 1>(items, 1),
                (true, bytes @ 2..4) => copy_short::<T, 2>(items, bytes),
                (true, bytes @ 4..8) => copy_short::<T, 4>(items, bytes),
                (true, bytes @ 8..16) => copy_short::<T, 8>(items, bytes),
                (true, bytes @ 16..32) => copy_short::<T, 16>(items, bytes),
                (true, bytes @ 32..64) => copy_short::<T, 32>(items, bytes),
                (true, bytes @ 64..128) => copy_short::<T, 64>(items, bytes),
                (true, _) => items.for_each(|(read, write)| write.copy_from(read, to.width)),
                (false, _) => match to.width {
                    2 => copy_strided(items, 2, steps),
                    3 => copy_strided(items, 3, steps),
                    4 => copy_strided(items, 4, steps),
                    width => copy_strided(items, width, steps),
                },
            }
        }
    }
}

/// # Safety
/// Each pair must be valid for `width` elements at `steps`, and not overlap.
#[inline(always)]
unsafe fn copy_strided<T: Copy>(
    items: impl Iterator<Item = (*const T, *mut T)>,
    width: usize,
    steps: [isize; 2],
) {
    for (read, write) in items {
        for element in 0..width as isize {
            // SAFETY: the element is within the width.
            unsafe { *write.offset(element * steps[1]) = *read.offset(element * steps[0]) };
        }
    }
}

/// Copies items of `bytes` bytes as one or two overlapping moves of `MOVE`, which is far quicker
/// than a call of `memcpy` for each.
///
/// # Safety
/// `bytes` must be in `MOVE..2 * MOVE`, and each pair must be valid for it and not overlap.
#[inline(always)]
unsafe fn copy_short<T, const MOVE: usize>(
    items: impl Iterator<Item = (*const T, *mut T)>,
    bytes: usize,
) {
    if MOVE < size_of::<T>() {
        unreachable!("an item holds at least one element");
    }
    let rest = bytes - MOVE;
    for (read, write) in items {
        let (read, write) = (read.cast::<u8>(), write.cast::<u8>());
        // SAFETY: both moves end within `bytes`.
        unsafe {
            ptr::copy_nonoverlapping(read, write, MOVE);
            if rest > 0 {
                ptr::copy_nonoverlapping(read.add(rest), write.add(rest), MOVE);
            }
        }
    }
}

/// Interleaves `WIDTH` runs, which may all be the same run. The compiler turns it into shuffles.
///
/// # Safety
/// `read` and `from` must be a plane of `WIDTH` elements whose items are one element apart, and
/// `write` must be valid for as many elements, apart from it.
unsafe fn weave<T: Copy, const WIDTH: usize>(read: *const T, from: Steps, write: *mut T) {
    // SAFETY: the caller vouches for `count * WIDTH` elements.
    let items = unsafe { slice::from_raw_parts_mut(write.cast::<[T; WIDTH]>(), from.count) };
    // SAFETY: each element of the plane's first item starts a run of `count`.
    let runs: [&[T]; WIDTH] = std::array::from_fn(|run| unsafe {
        slice::from_raw_parts(read.offset(run as isize * from.strides[1]), from.count)
    });
    if from.strides[1] == 0 {
        items.iter_mut().zip(runs[0]).for_each(|(item, value)| *item = [*value; WIDTH]);
    } else {
        for (index, item) in items.iter_mut().enumerate() {
            *item = std::array::from_fn(|run| runs[run][index]);
        }
    }
}

/// Writes each element three times. Four at once is one shuffle, and the next covers the spill.
///
/// # Safety
/// `read` must be valid for `count` elements, and `write` for three times as many, apart from it.
unsafe fn triple<T: Copy>(read: *const T, count: usize, write: *mut T) {
    let Some(last) = count.checked_sub(1) else { return };
    // SAFETY: only the last element's copies reach the end, and they do not spill.
    unsafe {
        for index in 0..last {
            write.add(3 * index).cast::<[T; 4]>().write([*read.add(index); 4]);
        }
        write.add(3 * last).cast::<[T; 3]>().write([*read.add(last); 3]);
    }
}
