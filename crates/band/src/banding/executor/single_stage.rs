//! Runs one stage by itself, with a task for each tile of a grid. Eager operations run this way.
#![allow(unsafe_code)]

use bandwise_simd::Isa;
use bandwise_storage::ScratchPool;
use bandwise_view::{DynViewMut, Layout, Shape};

use super::aligned_size;
use super::run::IndependentTasks;
use super::task::Task;
use crate::banding::grid::Grid;
use crate::banding::ranges::whole_region;
use crate::banding::stage::{Call, Input, Operands, Stage, is_channels_last};
use crate::banding::threads;
use crate::error::{Result, require};

impl Grid {
    /// The scratch that one worker needs for any tile of a stage's output, given the layouts of all
    /// the stage's inputs and outputs. It is a multiple of 64 bytes.
    ///
    /// # Panics
    /// If the grid cuts an axis that `output_shape` lacks.
    pub fn scratch_bytes<'a>(
        &self,
        stage: &dyn Stage,
        output_shape: &[usize],
        layouts: impl IntoIterator<Item = &'a Layout>,
    ) -> usize {
        let mut largest_tile = Shape::from_slice(output_shape);
        for (axis, partition) in self.cuts() {
            largest_tile[*axis] = partition.bands().map(|band| band.len()).max().unwrap_or(0);
        }
        let channels_last = layouts.into_iter().all(is_channels_last);
        aligned_size(stage.scratch_bytes(&largest_tile, Operands { channels_last, pieces: 1 }))
    }

    /// Runs a stage on the current rayon pool, with a task for each tile and scratch from `pool`.
    /// A lone tile runs on the calling thread.
    ///
    /// The inputs must be in the order of their indices, and the outputs must all have one shape.
    ///
    /// # Errors
    /// If there is no output, the grid does not fit the outputs, or the scratch cannot be had. An
    /// error from the stage is passed on.
    pub fn run(
        &self,
        isa: Isa,
        stage: &dyn Stage,
        inputs: &[Input<'_>],
        outputs: &mut [DynViewMut<'_>],
        pool: &ScratchPool,
    ) -> Result<()> {
        require!(!outputs.is_empty(), stage.name(), "there is no output to compute");
        for output in outputs.iter() {
            self.check_fits(output.shape())?;
        }

        let output_layouts = outputs.iter().map(DynViewMut::layout);
        let input_layouts = inputs.iter().map(|input| input.view.layout());
        let layouts = output_layouts.chain(input_layouts);
        let scratch_bytes = self.scratch_bytes(stage, outputs[0].shape(), layouts);

        let tiles = self.tiles();
        if tiles == 1 {
            let region = &whole_region(outputs[0].shape());
            let scratch = &mut pool.take(scratch_bytes)?;
            // A call pops its outputs off a stack, so the first output goes on last.
            let output_stack = outputs.iter_mut().rev().map(DynViewMut::reborrow).collect();
            return stage.compute(Call { isa, stage, region, inputs, output_stack, scratch });
        }

        let workers = tiles.min(threads::current_count());
        let outputs = &*outputs;
        IndependentTasks { tasks: tiles, workers, scratch_bytes }.run(pool, &|id, _, scratch| {
            let task = Task { id, isa, inputs, outputs, observer: None };
            // SAFETY: the grid was checked, the outputs are ours, and each tile is run once.
            unsafe { task.run_tile(stage, self, scratch) }
        })
    }
}
