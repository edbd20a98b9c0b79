//! Tensors in assorted memory layouts, and seeded generators.

use std::ops::Range;

use bandwise_storage::Element;
use bandwise_view::{Layout, View, ViewMut};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Runs this many cases, which are the same on every run.
pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(7);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

pub(crate) fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

/// How a test lays a tensor out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Memory {
    channels_last: bool,
    /// An axis that is part of a longer one, so that there are gaps.
    gapped_axis: Option<usize>,
    /// An axis whose stride is negative.
    flipped_axis: Option<usize>,
}

impl Memory {
    pub(crate) const ROW_MAJOR: Self =
        Self { channels_last: false, gapped_axis: None, flipped_axis: None };
    pub(crate) const CHANNELS_LAST: Self = Self { channels_last: true, ..Self::ROW_MAJOR };
}

pub(crate) fn memory() -> impl Strategy<Value = Memory> {
    let maybe_an_axis = |probability| prop::option::weighted(probability, 0..4_usize);
    (any::<bool>(), maybe_an_axis(0.3), maybe_an_axis(0.15)).prop_map(
        |(channels_last, gapped_axis, flipped_axis)| Memory {
            channels_last,
            gapped_axis,
            flipped_axis,
        },
    )
}

/// Picks a range of an axis whose length is not known yet.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    Whole,
    /// The range between two numbers, once they are wrapped to the axis's length.
    Between(usize, usize),
}

impl Part {
    pub(crate) fn range_in(self, len: usize) -> Range<usize> {
        match self {
            Self::Whole => 0..len,
            Self::Between(one, other) => {
                let one = one % (len + 1);
                let other = other % (len + 1);
                one.min(other)..one.max(other)
            }
        }
    }
}

pub(crate) fn part() -> impl Strategy<Value = Part> {
    prop::option::weighted(0.6, (0..10_000_usize, 0..10_000_usize)).prop_map(|ends| match ends {
        Some((one, other)) => Part::Between(one, other),
        None => Part::Whole,
    })
}

/// The layouts of an image kernel's views, and the part of the output that it computes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub(crate) input_memory: Memory,
    pub(crate) output_memory: Memory,
    pub(crate) rows: Part,
    pub(crate) columns: Part,
}

pub(crate) fn placement() -> impl Strategy<Value = Placement> {
    (memory(), memory(), part(), part()).prop_map(|(input_memory, output_memory, rows, columns)| {
        Placement { input_memory, output_memory, rows, columns }
    })
}

/// A tensor of rank 4 whose gaps hold `T::default()`.
pub(crate) struct Owned<T> {
    data: Vec<T>,
    layout: Layout,
}

impl<T: Element> Owned<T> {
    /// A tensor that holds `value(index)` at each index.
    pub(crate) fn new(shape: [usize; 4], memory: Memory, value: impl Fn([usize; 4]) -> T) -> Self {
        let mut allocated_shape = shape;
        if let Some(axis) = memory.gapped_axis {
            allocated_shape[axis] += 3;
        }
        let mut layout = if memory.channels_last {
            Layout::channels_last(&allocated_shape).unwrap()
        } else {
            Layout::row_major(&allocated_shape).unwrap()
        };
        let data = vec![T::default(); layout.len()];

        if let Some(axis) = memory.gapped_axis {
            layout = layout.narrow(axis, 1..1 + shape[axis]).unwrap();
        }
        if let Some(axis) = memory.flipped_axis {
            layout = layout.flip(axis).unwrap();
        }

        let mut owned = Self { data, layout };
        let mut view = owned.view_mut();
        for index in indices(shape) {
            view[index] = value(index);
        }
        owned
    }

    pub(crate) fn zeros(shape: [usize; 4], memory: Memory) -> Self {
        Self::new(shape, memory, |_| T::default())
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
        // Each element is cleared as it is checked, so that whatever is left lies in a gap.
        let mut view = self.view_mut();
        for index in indices(view.shape().try_into().unwrap()) {
            assert_eq!(std::mem::take(&mut view[index]), expected(index), "at {index:?}");
        }
        assert!(self.data.iter().all(|value| *value == T::default()), "a gap was written");
    }
}

/// Every index of a shape, in row-major order.
pub(crate) fn indices(shape: [usize; 4]) -> impl Iterator<Item = [usize; 4]> {
    let [_, channels, rows, columns] = shape;
    (0..shape.iter().product()).map(move |position: usize| {
        let row = position / columns;
        let plane = row / rows;
        [plane / channels, plane % channels, row % rows, position % columns]
    })
}

/// A different number for each index, and never zero.
pub(crate) fn label([image, channel, row, column]: [usize; 4]) -> u32 {
    (1 + column + 5003 * (row + 61 * (channel + 2003 * image))) as u32
}

/// The index in a whole image of an element of a view that starts at this row and column.
pub(crate) fn shifted(index: [usize; 4], [top, left]: [usize; 2]) -> [usize; 4] {
    let [image, channel, row, column] = index;
    [image, channel, row + top, column + left]
}
