//! The description of one step of a program: its work, and where its operands lie.

use std::sync::Arc;

use bandwise_storage::ElementType;
use bandwise_view::Layout;

use crate::banding::chain::Schedule;
use crate::banding::grid::Grid;
use crate::banding::stage::Stage;

/// Where an operand lies in the memories of a run.
#[derive(Clone, Debug)]
pub struct Place {
    /// The index of its memory. Places in different memories never overlap.
    pub memory: usize,
    /// The bytes from the memory's address to position 0 of the layout.
    pub start: usize,
    /// The type of its elements.
    pub element_type: ElementType,
    /// Its shape, and the positions of its elements.
    pub layout: Layout,
}

/// What a step computes, and how that is cut into tasks.
#[derive(Clone, Debug)]
pub enum Work {
    /// One stage, with a task for each tile of a grid.
    Stage {
        /// The operation.
        stage: Arc<dyn Stage>,
        /// The tiles, which must fit the step's outputs.
        grid: Grid,
        /// How many workers share the tiles.
        workers: usize,
    },
    /// A chain. If it has [shared memory](Schedule::shared_bytes), that is the step's last output.
    Chain(Arc<Schedule<'static>>),
}

impl Work {
    /// The number of tasks that the work is cut into.
    pub fn tasks(&self) -> usize {
        match self {
            Self::Stage { grid, .. } => grid.tiles(),
            Self::Chain(schedule) => schedule.tasks(),
        }
    }

    /// The number of workers that share the tasks.
    pub fn workers(&self) -> usize {
        match self {
            Self::Stage { workers, .. } => *workers,
            Self::Chain(schedule) => schedule.workers(),
        }
    }

    /// The number of counters through which the tasks synchronise with each other.
    pub(super) fn counters(&self) -> usize {
        match self {
            Self::Stage { .. } => 0,
            Self::Chain(schedule) => schedule.counters(),
        }
    }
}

/// One step of a [`Program`](super::Program).
#[derive(Debug)]
pub struct Step {
    /// What the step computes.
    pub work: Work,
    /// The places that it reads, in the order of its inputs.
    pub inputs: Vec<Place>,
    /// The places that it writes, in the order of its outputs.
    pub outputs: Vec<Place>,
    /// The bytes of scratch that each of its workers needs, a multiple of 64.
    pub scratch_bytes: usize,
}
