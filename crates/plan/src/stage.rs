//! The work of a [`Stage`] that is run alone, over whole tensors.

use std::ops::Range;

use bandwise_band::needed_range;
use bandwise_band::{Load, Stage};

use crate::operation::Operation;
use crate::traffic::{KernelModel, Operand, Traffic};

/// A [`Stage`] with its operands, as an operation that can be planned.
///
/// The stage counts its arithmetic and its weights. The traffic and the halos of a tile follow from
/// the operands' layouts and from [`Stage::needs`].
#[derive(Clone, Copy, Debug)]
pub struct StageOperation<'a> {
    /// What is computed.
    pub stage: &'a dyn Stage,
    /// The stage's inputs.
    pub inputs: &'a [Operand<'a>],
    /// The stage's output, which is what the planner cuts.
    pub output: Operand<'a>,
}

impl StageOperation<'_> {
    #[inline]
    fn traffic(&self) -> Traffic<'_> {
        Traffic { inputs: self.inputs, output: &self.output }
    }
}

impl KernelModel for StageOperation<'_> {
    #[inline]
    fn region_load(&self, size: &[usize]) -> Load {
        self.stage.load(size)
    }

    fn needed_len(&self, input: &Operand<'_>, axis: usize, tile: &[Range<usize>]) -> usize {
        needed_range(self.stage, input.index, tile, input.shape, axis).len()
    }
}

impl Operation for StageOperation<'_> {
    fn name(&self) -> &str {
        self.stage.name()
    }

    #[inline]
    fn shape(&self) -> &[usize] {
        self.output.shape
    }

    fn multiple(&self, axis: usize) -> Option<usize> {
        let granularity = self.stage.granularity(axis)?;
        Some(self.traffic().cut_multiple(axis, granularity))
    }

    #[inline]
    fn load(&self) -> Load {
        self.traffic().whole_load(self)
    }

    fn tile_load(&self, tile: &[Range<usize>]) -> Load {
        self.traffic().tile_load(self, tile)
    }

    fn input_bytes(&self) -> f64 {
        self.traffic().first_input_bytes()
    }

    fn axis_name(&self, axis: usize) -> String {
        let rank = self.shape().len();
        let is_batch_of_images = rank == 4;
        match rank - axis {
            3 if is_batch_of_images => "channels".into(),
            2 => "rows".into(),
            1 if rank >= 2 => "columns".into(),
            _ => format!("axis {axis}"),
        }
    }
}
