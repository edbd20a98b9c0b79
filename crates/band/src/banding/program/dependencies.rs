//! Finds which earlier tasks each task of a program must wait for.
//!
//! Dependencies follow from addresses alone. What a task touches of an operand is summed up as a
//! span: the bytes from the lowest element to the end of the highest. A task waits for each earlier
//! task that has a span which overlaps one of its own, unless both only read. That orders a reader
//! after the writer, and also a writer after the last readers of memory that it reuses.
//!
//! Comparing every task with every earlier one would take quadratic time. So a step's spans are
//! widened until they are sorted, and two binary searches then give a range of tasks to wait for.
//! Spans and ranges may hold more than they must, which can only add waiting.

use std::ops::Range;

use super::step::{Place, Step, Work};
use crate::axes::IMAGE_RANK;
use crate::banding::chain::{Operand, Schedule};
use crate::banding::executor::{Dependencies, LOOKBACK, TaskGraph};
use crate::banding::ranges::hull;
use crate::banding::stage::{Stage, needed_range};

/// Cuts the steps into tasks, and finds their dependencies. No step writes to the first
/// `read_only_memories` memories.
pub(super) fn task_graph(steps: &[Step], read_only_memories: usize) -> TaskGraph {
    // A lone worker runs the tasks in order, and so needs no dependencies.
    let is_parallel = steps.iter().any(|step| step.work.workers() > 1);

    let mut graph = TaskGraph::default();
    // The accesses of the latest steps, with the nearest step first.
    let mut recent_steps: [Vec<Access>; LOOKBACK] = Default::default();
    for step in steps {
        let first_task = graph.task_count();
        let dependencies = graph.add_step(step.work.tasks(), step.work.workers());
        if !is_parallel {
            continue;
        }

        let mut accesses = accesses_of(step, first_task, read_only_memories);
        for access in &accesses {
            add_dependencies(access, &recent_steps, dependencies);
        }

        for access in &mut accesses {
            access.widen_until_sorted();
        }
        recent_steps.rotate_right(1);
        recent_steps[0] = accesses;
    }
    graph
}

/// Makes each task of a step wait for the recent tasks that conflict with its part of `access`.
fn add_dependencies(
    access: &Access,
    recent_steps: &[Vec<Access>; LOOKBACK],
    dependencies: &mut [Dependencies],
) {
    for (steps_back, earlier_accesses) in recent_steps.iter().enumerate() {
        for earlier in earlier_accesses.iter().filter(|earlier| earlier.conflicts_with(access)) {
            for (span, task_dependencies) in access.task_spans.iter().zip(&mut *dependencies) {
                let known = task_dependencies[steps_back].clone();
                task_dependencies[steps_back] = hull(known, earlier.tasks_overlapping(span));
            }
        }
    }
}

/// What the tasks of one step touch of one operand.
struct Access {
    operand: Operand,
    memory: usize,
    /// The span of the whole operand.
    whole_span: Range<usize>,
    /// The span that each task touches.
    task_spans: Vec<Range<usize>>,
    /// The number of the step's first task in the whole program.
    first_task: usize,
}

impl Access {
    fn writes(&self) -> bool {
        matches!(self.operand, Operand::Output(_))
    }

    /// Whether the two may touch the same bytes, with at least one of them writing.
    fn conflicts_with(&self, other: &Self) -> bool {
        self.memory == other.memory
            && (self.writes() || other.writes())
            && self.whole_span.start < other.whole_span.end
            && other.whole_span.start < self.whole_span.end
    }

    /// Widens the spans until neither their starts nor their ends ever fall from one task to the
    /// next: each starts as early as any later one, and ends as late as any earlier one.
    fn widen_until_sorted(&mut self) {
        // Going backwards gives the least start of all later spans. Empty spans at the end keep the
        // start `usize::MAX`, which sorts them last and overlaps nothing.
        let mut earliest_start = usize::MAX;
        for span in self.task_spans.iter_mut().rev() {
            if span.start < span.end {
                earliest_start = earliest_start.min(span.start);
            }
            span.start = earliest_start;
        }

        let mut latest_end = 0;
        for span in &mut self.task_spans {
            latest_end = latest_end.max(span.end);
            span.end = latest_end;
        }
    }

    /// A range that holds every task whose span overlaps `span`. The spans must be sorted.
    fn tasks_overlapping(&self, span: &Range<usize>) -> Range<usize> {
        let start = self.task_spans.partition_point(|other| other.end <= span.start);
        let end = self.task_spans.partition_point(|other| other.start < span.end);
        self.first_task + start..self.first_task + end
    }
}

/// The step's access to each operand. Operands in read-only memories cannot conflict, and are left
/// out.
fn accesses_of(step: &Step, first_task: usize, read_only_memories: usize) -> Vec<Access> {
    let tasks = step.work.tasks();
    let inputs = (0..step.inputs.len()).map(Operand::Input);
    let outputs = (0..step.outputs.len()).map(Operand::Output);

    let mut accesses = Vec::new();
    for operand in inputs.chain(outputs) {
        let place = place_of(step, operand);
        if place.memory >= read_only_memories {
            accesses.push(Access {
                operand,
                memory: place.memory,
                whole_span: whole_span(place),
                task_spans: Vec::with_capacity(tasks),
                first_task,
            });
        }
    }

    for task in 0..tasks {
        match &step.work {
            Work::Stage { stage, grid, .. } => {
                let tile = grid.tile(step.outputs[0].layout.shape(), task);
                for access in &mut accesses {
                    access.task_spans.push(tile_span(step, &**stage, &tile, access.operand));
                }
            }
            Work::Chain(schedule) => {
                for access in &mut accesses {
                    access.task_spans.push(chain_task_span(step, schedule, task, access.operand));
                }
            }
        }
    }
    accesses
}

fn place_of(step: &Step, operand: Operand) -> &Place {
    match operand {
        Operand::Input(input) => &step.inputs[input],
        Operand::Output(output) => &step.outputs[output],
    }
}

/// The span of an operand that one tile of a stage touches.
fn tile_span(
    step: &Step,
    stage: &dyn Stage,
    tile: &[Range<usize>],
    operand: Operand,
) -> Range<usize> {
    let place = place_of(step, operand);
    match operand {
        Operand::Input(input) => {
            region_span(place, |axis| needed_range(stage, input, tile, place.layout.shape(), axis))
        }
        Operand::Output(_) => region_span(place, |axis| tile[axis].clone()),
    }
}

/// The span of an operand that one task of a chain touches.
fn chain_task_span(
    step: &Step,
    schedule: &Schedule<'_>,
    task: usize,
    operand: Operand,
) -> Range<usize> {
    let place = place_of(step, operand);
    match schedule.touched_region(task, operand) {
        // The axes of an input of lower rank match the last axes of the region.
        Some(region) => {
            let rank = place.layout.rank();
            region_span(place, |axis| region[axis + IMAGE_RANK - rank].clone())
        }
        None => whole_span(place),
    }
}

fn whole_span(place: &Place) -> Range<usize> {
    region_span(place, |axis| 0..place.layout.shape()[axis])
}

/// The span of a region of a place, given a function from each axis to the region's range on it.
fn region_span(place: &Place, range_of: impl Fn(usize) -> Range<usize>) -> Range<usize> {
    let mut lowest = place.layout.offset();
    let mut highest = place.layout.offset();
    for (axis, &stride) in place.layout.strides().iter().enumerate() {
        let range = range_of(axis);
        if range.is_empty() {
            return 0..0;
        }
        // A stride may be negative, so either end of the range may be the lower in memory.
        let first = range.start as isize * stride;
        let last = (range.end - 1) as isize * stride;
        lowest = lowest.wrapping_add_signed(first.min(last));
        highest = highest.wrapping_add_signed(first.max(last));
    }

    let element_size = place.element_type.size();
    let byte_of =
        |position: usize| place.start.saturating_add(position.saturating_mul(element_size));
    byte_of(lowest)..byte_of(highest + 1)
}
