//! What a task does with a region, and a stage run alone.
#![allow(unsafe_code)]

use std::ops::{ControlFlow, Range};
use std::time::Instant;

use bandwise_simd::Isa;
use bandwise_storage::{ALIGNMENT, ScratchPool};
use bandwise_view::{DynViewMut, Layout, Shape};

use super::tasks::{Body, Stop, Tasks};
use crate::call::{Input, is_channels_last};
use crate::stage::Region;
use crate::{Call, Grid, Operands, Result, Stage};

/// One region that a task has computed.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Event {
    pub step: usize,
    pub task: usize,
    /// Which stage of a chain.
    pub stage: usize,
    /// Counts a task's bands. The threads of a group finish each together.
    pub round: usize,
    /// How much of the step's outputs it wrote, from 0 to 1.
    pub share: f64,
    /// `None` in a browser, which gives Rust no clock.
    pub started: Option<Instant>,
}

/// Is told of each region as it ends, and may cancel the run.
pub type Observer<'a> = dyn Fn(Event) -> ControlFlow<()> + Sync + 'a;

/// A task as it runs.
#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    pub(crate) isa: Isa,
    pub(crate) step: usize,
    pub(crate) number: usize,
    pub(crate) inputs: &'a [Input<'a>],
    /// Shared with the step's other tasks.
    pub(crate) outputs: &'a [DynViewMut<'a>],
    pub(crate) observer: Option<&'a Observer<'a>>,
}

impl Task<'_> {
    /// Computes a region of one of the step's stages, and reports it.
    pub(crate) fn observed(
        &self,
        [stage, round]: [usize; 2],
        share: impl FnOnce() -> f64,
        compute: impl FnOnce() -> Result<()>,
    ) -> Result<(), Stop> {
        let (step, task) = (self.step, self.number);
        let observer = self
            .observer
            .map(|observer| (observer, cfg!(not(target_os = "unknown")).then(Instant::now)));
        compute().map_err(|error| Stop::Failed(step, error))?;
        let flow = observer.map(|(observer, started)| {
            observer(Event { step, task, stage, round, share: share(), started })
        });
        if flow.is_some_and(|flow| flow.is_break()) { Err(Stop::Cancelled) } else { Ok(()) }
    }

    /// Computes the tile of the grid that has the task's number.
    ///
    /// # Safety
    /// The grid fits the outputs, and nothing else uses that tile of them meanwhile.
    pub(crate) unsafe fn run_tile(
        &self,
        stage: &dyn Stage,
        grid: &Grid,
        scratch: &mut [u8],
    ) -> Result<(), Stop> {
        let (isa, inputs, whole) = (self.isa, self.inputs, self.outputs[0].layout());
        let region = &grid.tile(whole.shape(), self.number);
        // SAFETY: the caller's promise.
        let outputs = self.outputs.iter().rev().map(|it| unsafe { it.shared_region(region) });
        let call = Call { isa, stage, region, inputs, outputs: outputs.collect(), scratch };
        let share = || volume(region) / whole.len() as f64;
        self.observed([0, 0], share, || stage.compute(call))
    }
}

pub(crate) fn volume(region: &[Range<usize>]) -> f64 {
    region.iter().map(|range| range.len() as f64).product()
}

pub(crate) fn aligned(bytes: usize) -> usize {
    bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX / ALIGNMENT * ALIGNMENT)
}

/// Runs tasks that do not depend on each other, with `bytes` of scratch for each worker.
pub(crate) fn run_independent(
    [tasks, workers, bytes]: [usize; 3],
    pool: &ScratchPool,
    body: &Body<'_>,
) -> Result<()> {
    let mut scratch = pool.take::<u8>(bytes.saturating_mul(workers))?;
    let mut rooms: Vec<&mut [u8]> = scratch.chunks_mut(bytes.max(1)).collect();
    rooms.resize_with(workers, Default::default);
    let tasks = Tasks::independent(tasks, workers);
    match tasks.run(rooms, body) {
        Err(Stop::Failed(_, error)) => Err(error),
        Ok(()) | Err(Stop::Cancelled) => Ok(()),
    }
}

#[doc(hidden)]
impl Grid {
    /// The scratch that one worker needs for any tile. The first layout is the output's.
    pub fn scratch_bytes<'a>(
        &self,
        stage: &dyn Stage,
        mut layouts: impl Iterator<Item = &'a Layout> + Clone,
    ) -> usize {
        let mut size =
            layouts.clone().next().map_or_else(Shape::new, |it| Shape::from_slice(it.shape()));
        for (axis, partition) in self.cuts() {
            size[*axis] = partition.bands().map(|band| band.len()).max().unwrap_or(0);
        }
        aligned(stage.scratch_bytes(&size, Operands::new(layouts.all(is_channels_last), 1)))
    }

    /// Runs a stage, with a task for each tile. There is at least one output, all have one shape,
    /// and the inputs are in the order of their indices.
    pub fn run(
        &self,
        isa: Isa,
        stage: &dyn Stage,
        inputs: &[Input<'_>],
        outputs: &mut [DynViewMut<'_>],
        pool: &ScratchPool,
    ) -> Result<()> {
        outputs.iter().try_for_each(|output| self.check(output.shape()))?;
        let read = inputs.iter().map(|input| input.view.layout());
        let bytes = self.scratch_bytes(stage, outputs.iter().map(DynViewMut::layout).chain(read));
        let tiles = self.tiles();
        if tiles == 1 {
            let region: &Region = &outputs[0].shape().iter().map(|&len| 0..len).collect();
            let scratch = &mut pool.take(bytes)?;
            let outputs = outputs.iter_mut().rev().map(DynViewMut::reborrow).collect();
            return stage.compute(Call { isa, stage, region, inputs, outputs, scratch });
        }
        let (workers, outputs) = (tiles.min(rayon_core::current_num_threads()), &*outputs);
        run_independent([tiles, workers, bytes], pool, &|_, number, _, scratch| {
            let task = Task { isa, step: 0, number, inputs, outputs, observer: None };
            // SAFETY: the grid was checked, the outputs are ours, and each tile is run once.
            unsafe { task.run_tile(stage, self, scratch) }
        })
    }
}
