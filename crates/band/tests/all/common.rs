//! Tensors in assorted memory layouts, and seeded generators.

use std::ops::Range;

use bandwise_storage::Element;
use bandwise_view::{Layout, View, ViewMut};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(7);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// How a test lays a tensor out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Memory {
    pub(crate) channels_last: bool,
    /// An axis that is part of a longer one, so that there are gaps.
    pub(crate) gapped: Option<usize>,
    pub(crate) flipped: Option<usize>,
}

impl Memory {
    pub(crate) const ROW_MAJOR: Self = Self { channels_last: false, gapped: None, flipped: None };
    pub(crate) const CHANNELS_LAST: Self = Self { channels_last: true, ..Self::ROW_MAJOR };
}

pub(crate) fn memory() -> impl Strategy<Value = Memory> {
    let sometimes = |chance| prop::option::weighted(chance, 0..4_usize);
    (any::<bool>(), sometimes(0.3), sometimes(0.15))
        .prop_map(|(channels_last, gapped, flipped)| Memory { channels_last, gapped, flipped })
}

/// Picks a range of an axis whose length is not known yet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part(Option<(usize, usize)>);

impl Part {
    pub(crate) fn of(self, len: usize) -> Range<usize> {
        let (a, b) = self.0.map_or((0, len), |(a, b)| (a % (len + 1), b % (len + 1)));
        a.min(b)..a.max(b)
    }
}

pub(crate) fn part() -> impl Strategy<Value = Part> {
    prop::option::weighted(0.6, (0..10_000_usize, 0..10_000_usize)).prop_map(Part)
}

/// A tensor of rank 4 whose gaps hold `T::default()`.
pub(crate) struct Owned<T> {
    data: Vec<T>,
    layout: Layout,
}

impl<T: Element> Owned<T> {
    pub(crate) fn new(shape: [usize; 4], memory: Memory, value: impl Fn([usize; 4]) -> T) -> Self {
        let mut outer = shape;
        let gapped = memory.gapped.inspect(|&axis| outer[axis] += 3);
        let dense = if memory.channels_last { Layout::channels_last } else { Layout::row_major };
        let mut layout = dense(&outer).unwrap();
        let data = vec![T::default(); layout.len()];
        if let Some(axis) = gapped {
            layout = layout.narrow(axis, 1..1 + shape[axis]).unwrap();
        }
        if let Some(axis) = memory.flipped {
            layout = layout.flip(axis).unwrap();
        }
        let mut owned = Self { data, layout };
        let mut view = owned.view_mut();
        indices(shape).for_each(|index| view[index] = value(index));
        owned
    }

    pub(crate) fn view(&self) -> View<'_, T> {
        View::from_layout(&self.data, self.layout.clone()).unwrap()
    }

    pub(crate) fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::from_layout(&mut self.data, self.layout.clone()).unwrap()
    }

    /// Checks every element, and that nothing was written between them.
    #[track_caller]
    pub(crate) fn assert_holds(mut self, expected: impl Fn([usize; 4]) -> T) {
        let mut view = self.view_mut();
        for index in indices(view.shape().try_into().unwrap()) {
            assert_eq!(std::mem::take(&mut view[index]), expected(index), "at {index:?}");
        }
        assert!(self.data.iter().all(|value| *value == T::default()), "a gap was written");
    }
}

pub(crate) fn indices([n, c, h, w]: [usize; 4]) -> impl Iterator<Item = [usize; 4]> {
    (0..n * c * h * w).map(move |i| [i / (c * h * w), i / (h * w) % c, i / w % h, i % w])
}

/// A different number for each index, and never zero.
pub(crate) fn label([n, c, y, x]: [usize; 4]) -> u32 {
    (1 + x + 5003 * (y + 61 * (c + 2003 * n))) as u32
}

pub(crate) fn shifted([n, c, y, x]: [usize; 4], [top, left]: [usize; 2]) -> [usize; 4] {
    [n, c, y + top, x + left]
}
