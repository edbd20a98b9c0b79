//! Runs closures as tasks of the library's executor, so that it is the executor that gets timed.

use std::ops::Range;

use bandwise::band::{self, Call, Grid, Load, Partition, Stage};
use bandwise::storage::ScratchPool;
use bandwise::{Isa, Tensor};

use crate::Result;

/// The number of floats in each task's row of the output, which is one cache line.
const ROW_LEN: usize = 16;

/// A step of some tasks, which can be run many times.
pub(super) struct Tasks {
    grid: Grid,
    /// A row for each task. No task writes to it.
    output: Tensor<f32>,
    scratch: ScratchPool,
}

impl Tasks {
    pub(super) fn new(count: usize) -> Result<Self> {
        Ok(Self {
            grid: Grid::whole().cut(0, Partition::even(count, count)),
            output: Tensor::zeros(&[count, ROW_LEN])?,
            scratch: ScratchPool::default(),
        })
    }

    /// Calls `task` once for each task, on the current rayon pool.
    pub(super) fn run(&mut self, task: impl Fn() + Send + Sync) -> Result<()> {
        let outputs = &mut [self.output.view_mut().into()];
        Ok(self.grid.run(Isa::best(), &ClosureStage(task), &[], outputs, &self.scratch)?)
    }
}

/// A stage that calls a closure for each tile.
struct ClosureStage<F>(F);

impl<F: Fn() + Send + Sync> Stage for ClosureStage<F> {
    fn name(&self) -> &'static str {
        "calibrate"
    }

    fn needs(&self, _input: usize, _axis: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn load(&self, _size: &[usize]) -> Load {
        Load::new()
    }

    fn compute(&self, _call: Call<'_>) -> std::result::Result<(), band::Error> {
        (self.0)();
        Ok(())
    }
}
