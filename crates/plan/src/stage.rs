//! The work of a [`Stage`] that is run alone, over whole tensors.

use std::ops::Range;

use bandwise_band::Stage;
use bandwise_band::raw::needed;
use bandwise_view::{Layout, Shape};

use crate::operation::{LANES, float, product, runs};
use crate::{Load, Operation};

/// What the planner knows of an input or an output.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Operand<'a> {
    /// Which of the stage's inputs it is.
    pub index: usize,
    pub element_size: usize,
    pub shape: &'a [usize],
    pub strides: &'a [isize],
}

#[doc(hidden)]
impl<'a> Operand<'a> {
    #[inline]
    pub fn new(index: usize, element_size: usize, layout: &'a Layout) -> Self {
        Self { index, element_size, shape: layout.shape(), strides: layout.strides() }
    }

    /// The bytes in a region with these lengths. An axis that is stretched counts once.
    #[inline]
    fn bytes(&self, size: &[usize]) -> f64 {
        let moving = size.iter().zip(self.strides).filter(|(_, stride)| **stride != 0);
        float(moving.fold(self.element_size, |bytes, (&len, _)| bytes.saturating_mul(len)))
    }

    #[inline]
    fn all_bytes(&self) -> f64 {
        self.bytes(self.shape)
    }
}

/// A stage with its operands. The stage counts its arithmetic, and its regions give the traffic.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Staged<'a> {
    pub stage: &'a dyn Stage,
    pub inputs: &'a [Operand<'a>],
    pub output: Operand<'a>,
}

impl Operation for Staged<'_> {
    fn name(&self) -> &str {
        self.stage.name()
    }

    #[inline]
    fn shape(&self) -> &[usize] {
        self.output.shape
    }

    fn multiple(&self, axis: usize) -> Option<usize> {
        // Threads must not share a cache line, nor cut the first input's vectors.
        let is_innermost = |operand: &Operand| {
            let own = (axis + operand.shape.len()).checked_sub(self.shape().len());
            own.is_some_and(|own| operand.strides[own] == 1)
        };
        let unit = self.stage.granularity(axis)?.max(1);
        let is_innermost =
            is_innermost(&self.output) || self.inputs.first().is_some_and(is_innermost);
        Some(if is_innermost { LANES.next_multiple_of(unit) } else { unit })
    }

    #[inline]
    fn load(&self) -> Load {
        let mut load = self.stage.load(self.shape());
        load.bytes +=
            self.output.all_bytes() + self.inputs.iter().map(Operand::all_bytes).sum::<f64>();
        load
    }

    fn tile_load(&self, tile: &[Range<usize>]) -> Load {
        let mut size = Shape::from_slice(self.shape());
        size.iter_mut().zip(tile).for_each(|(len, range)| *len = range.len());
        let (mut load, written) = (self.stage.load(&size), self.output.bytes(&size));
        let share = written / self.output.all_bytes().max(1.0);
        // A tile may need a whole axis, as a gather's does, and yet read only what it works on.
        let most = load.multiply_adds + load.operations + product(size.iter().copied());
        load.bytes += written;
        load.runs += runs(self.shape(), self.output.strides, &size);
        for input in self.inputs {
            let (rank, mut size) = (input.shape.len(), Shape::from_slice(input.shape));
            for (axis, len) in size.iter_mut().enumerate() {
                *len = needed(self.stage, input.index, tile, [axis, rank], *len).len();
            }
            let read = input.bytes(&size).min(most * float(input.element_size));
            load.bytes += read;
            // What a tile reads beyond its share was written by another core.
            load.halo_bytes += (read - share * input.all_bytes()).max(0.0);
            if input.index == 0 {
                load.runs = load.runs.max(runs(input.shape, input.strides, &size));
            }
        }
        load
    }

    fn input_bytes(&self) -> f64 {
        self.inputs.first().map_or(0.0, Operand::all_bytes)
    }

    fn axis_name(&self, axis: usize) -> String {
        match (self.shape().len(), self.shape().len() - axis) {
            (4, 3) => "channels".into(),
            (2.., 2) => "rows".into(),
            (2.., 1) => "columns".into(),
            _ => format!("axis {axis}"),
        }
    }
}
