//! What a task does with a region: it calls the stage, and reports to the run's observer.
#![allow(unsafe_code)]

use std::ops::ControlFlow;
use std::time::Instant;

use bandwise_simd::Isa;
use bandwise_view::DynViewMut;
use smallvec::SmallVec;

use super::run::TaskId;
use super::signals::Stop;
use crate::banding::grid::Grid;
use crate::banding::ranges::volume;
use crate::banding::stage::{Call, Input, Stage};
use crate::error::Result;

/// A report of one region that a task has computed.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// The position of the task's step in its program.
    pub step: usize,
    /// The task's number within its step.
    pub task: usize,
    /// In a chain, the position of the node that was computed. Outside a chain it is 0.
    pub stage: usize,
    /// In a chain, the number of this band among all the bands of its task, counted from 1. Each
    /// band is one round, which the threads of a group finish together. Outside a chain it is 0.
    pub round: usize,
    /// How much of the step's outputs the region wrote, from 0 to 1.
    pub share: f64,
    /// When the region was begun. It is `None` in a browser, which gives Rust no clock.
    pub started: Option<Instant>,
}

/// A function that is told of each region as it ends, and may cancel the run.
pub type Observer<'a> = dyn Fn(Event) -> ControlFlow<()> + Sync + 'a;

/// Names one of a task's regions, as [`Event::stage`] and [`Event::round`] do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RegionId {
    pub(crate) stage: usize,
    pub(crate) round: usize,
}

impl RegionId {
    /// The name of the only region of a task that is not part of a chain.
    const OUTSIDE_CHAIN: Self = Self { stage: 0, round: 0 };
}

/// A task as it runs, with the whole operands of its step.
pub(crate) struct Task<'a> {
    pub(crate) id: TaskId,
    pub(crate) isa: Isa,
    pub(crate) inputs: &'a [Input<'a>],
    /// The step's outputs, which its other tasks are writing too.
    pub(crate) outputs: &'a [DynViewMut<'a>],
    pub(crate) observer: Option<&'a Observer<'a>>,
}

impl Task<'_> {
    /// Calls `compute`, and reports its region to the observer if there is one. `share` gives
    /// [`Event::share`], and is called only if there is an observer.
    pub(crate) fn compute_and_report(
        &self,
        region: RegionId,
        share: impl FnOnce() -> f64,
        compute: impl FnOnce() -> Result<()>,
    ) -> Result<(), Stop> {
        let step = self.id.step;
        let has_clock = cfg!(not(target_os = "unknown"));
        let started =
            if has_clock && self.observer.is_some() { Some(Instant::now()) } else { None };

        compute().map_err(|error| Stop::Failed { step, error })?;

        if let Some(observer) = self.observer {
            let RegionId { stage, round } = region;
            let event = Event { step, task: self.id.number, stage, round, share: share(), started };
            if observer(event).is_break() {
                return Err(Stop::Cancelled);
            }
        }
        Ok(())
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
        let whole = self.outputs[0].layout();
        let region = &grid.tile(whole.shape(), self.id.number);
        // A call pops its outputs off a stack, so the first output goes on last.
        let mut output_stack = SmallVec::new();
        for output in self.outputs.iter().rev() {
            // SAFETY: the caller promises that this tile is ours alone.
            output_stack.push(unsafe { output.shared_region(region) });
        }

        let call =
            Call { isa: self.isa, stage, region, inputs: self.inputs, output_stack, scratch };
        let share = || volume(region) / whole.len() as f64;
        self.compute_and_report(RegionId::OUTSIDE_CHAIN, share, || stage.compute(call))
    }
}
