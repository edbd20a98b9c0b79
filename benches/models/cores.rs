//! Simulates many cores. `cargo xtask bench --cores` runs this on the folders of the models.
//!
//! The plan for each number of workers is run on one thread, which times every task. Its task graph
//! is then replayed as the executor would take it: each task on its owner, or on a worker that has
//! waited, once all that it depends on has ended. Shared caches and memory bandwidth are not
//! modelled, and what cores pass to each other costs only a fixed latency.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Instant;

use bandwise::band::executor::{Event, LOOKBACK, StepTasks};
use bandwise::band::program::{Program, Work};
use bandwise::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const WORKER_COUNTS: [usize; 5] = [4, 8, 16, 32, 64];
const ROUNDS: usize = 5;

/// The seconds from the end of a task until another core knows of it.
const LATENCY: f64 = 1e-6;
/// The seconds for which a worker waits before it steals a task.
const STEAL_DELAY: f64 = 2e-6;
/// The seconds that it takes to wake a worker. Each worker then wakes two more.
const WAKE_TIME: f64 = 20e-6;

fn main() -> Result<()> {
    println!("| Model | {} |", WORKER_COUNTS.map(|workers| workers.to_string()).join(" | "));
    println!("|---|{}", "---:|".repeat(WORKER_COUNTS.len()));

    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
    for argument in std::env::args_os().skip(1) {
        let folder = PathBuf::from(argument);
        // Cargo adds a flag of its own to the arguments.
        if folder.is_dir() {
            println!("{}", one_thread.install(|| table_row(&folder))?);
        }
    }
    Ok(())
}

/// Writes one model's row, with its speed-up divided by the number of workers in each cell.
fn table_row(folder: &Path) -> Result<String> {
    let model = Model::load(folder.join("model.onnx"))?;
    let inputs = bandwise::io::read(folder.join("inputs.npz"))?;
    let simulate = |workers: usize| -> Result<f64> {
        let mut seconds = 0.0;
        let inputs = inputs.iter().map(|(name, tensor)| (name, tensor));
        model.trace(inputs, workers, |program, events| {
            seconds += Replay::new(program, events, workers).run();
        })?;
        Ok(seconds)
    };

    let name = folder.file_name().ok_or("a model's folder has no name")?;
    let mut row = format!("| {} |", name.display());
    for workers in WORKER_COUNTS {
        // Both plans are warmed up first.
        simulate(1)?;
        simulate(workers)?;

        let mut efficiencies = Vec::new();
        for _ in 0..ROUNDS {
            let speed_up = simulate(1)? / simulate(workers)?;
            efficiencies.push(speed_up / workers as f64);
        }
        efficiencies.sort_by(f64::total_cmp);
        row += &format!(" {:.2} |", efficiencies[ROUNDS / 2]);
    }
    Ok(row)
}

/// What the simulation needs to know about one step of a program.
struct Step {
    /// The step's tasks, which are numbered through all steps.
    tasks: Range<usize>,
    /// The number of workers that may run those tasks.
    workers: usize,
    /// The number of consecutive tasks that form a thread group, which finishes each band together.
    group_size: usize,
}

fn steps_of(program: &Program) -> Vec<Step> {
    let mut steps = Vec::new();
    for (step, StepTasks { tasks, workers }) in program.steps().iter().zip(program.tasks().steps())
    {
        let group_size = match &step.work {
            Work::Chain(schedule) => schedule.group_size(),
            Work::Stage { .. } => 1,
        };
        steps.push(Step { tasks: tasks.clone(), workers: *workers, group_size });
    }
    steps
}

/// One band of one thread group in one step.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Band {
    step: usize,
    group: usize,
    index: usize,
}

/// Works out each task's seconds from the events of a run. The threads of a group meet at a barrier
/// after each band, so each of their tasks takes as long as the slowest part of every band.
fn task_durations(steps: &[Step], events: &[(Event, Instant)]) -> Vec<f64> {
    let mut slowest_parts = BTreeMap::<Band, f64>::new();
    for (event, ended) in events {
        let started = event.started.expect("only a browser has no clock");
        let group = event.task / steps[event.step].group_size;
        let band = Band { step: event.step, group, index: event.round };
        let slowest = slowest_parts.entry(band).or_default();
        *slowest = slowest.max(ended.duration_since(started).as_secs_f64());
    }

    let task_count = steps.iter().map(|step| step.tasks.len()).sum();
    let mut durations = vec![0.0; task_count];
    for (band, seconds) in slowest_parts {
        let step = &steps[band.step];
        let barrier = if step.group_size > 1 { LATENCY } else { 0.0 };
        let first_task = step.tasks.start + band.group * step.group_size;
        for duration in &mut durations[first_task..first_task + step.group_size] {
            *duration += seconds + barrier;
        }
    }
    durations
}

/// A time at which a worker could start a task.
struct Start {
    time: f64,
    task: usize,
    worker: usize,
}

/// When a task ended, and on which worker.
#[derive(Clone, Copy)]
struct End {
    time: f64,
    worker: usize,
}

/// The simulation of one program. It always starts the task that can start earliest.
struct Replay<'a> {
    program: &'a Program,
    steps: Vec<Step>,
    durations: Vec<f64>,
    /// The time from which each worker is free.
    free_from: Vec<f64>,
    /// The end of each task that has been run.
    ends: Vec<Option<End>>,
    /// For each of the leading steps whose tasks have all been run, the time by which that step and
    /// all before it have ended.
    step_ends: Vec<f64>,
}

impl<'a> Replay<'a> {
    fn new(program: &'a Program, events: &[(Event, Instant)], workers: usize) -> Self {
        let steps = steps_of(program);
        let durations = task_durations(&steps, events);
        let ends = vec![None; durations.len()];
        // Workers wake each other in a binary tree.
        let free_from = (1..=workers).map(|nth| WAKE_TIME * f64::from(nth.ilog2())).collect();
        Self { program, steps, durations, free_from, ends, step_ends: Vec::new() }
    }

    /// Returns the seconds from the program's start to its end.
    fn run(mut self) -> f64 {
        self.record_finished_steps();
        while let Some(Start { time, task, worker }) = self.earliest_start() {
            let end = time + self.durations[task];
            self.free_from[worker] = end;
            self.ends[task] = Some(End { time: end, worker });
            self.record_finished_steps();
        }
        self.end_of_finished_steps()
    }

    /// Finds the earliest start of any task that is left, on its owner or on a thief.
    fn earliest_start(&self) -> Option<Start> {
        let first_open_step = self.step_ends.len();
        let last_open_step = first_open_step + LOOKBACK;

        let mut starts = Vec::new();
        for step in first_open_step..self.steps.len().min(last_open_step + 1) {
            let thief = self.longest_idle_worker(step);
            for owner in 0..self.steps[step].workers {
                for task in self.program.tasks().owned(step, owner) {
                    if self.ends[task].is_none()
                        && let Some(ready) = self.ready_time(step, task, owner)
                    {
                        let by_owner = self.free_from[owner].max(ready);
                        let by_thief = (self.free_from[thief] + STEAL_DELAY).max(ready + LATENCY);
                        starts.push(Start { time: by_owner, task, worker: owner });
                        starts.push(Start { time: by_thief, task, worker: thief });
                    }
                }
            }
        }
        starts.into_iter().min_by(|a, b| a.time.total_cmp(&b.time))
    }

    fn longest_idle_worker(&self, step: usize) -> usize {
        let workers = 0..self.steps[step].workers;
        let longest_idle = workers.min_by(|&a, &b| self.free_from[a].total_cmp(&self.free_from[b]));
        longest_idle.expect("every step has a worker")
    }

    /// Returns when `owner` knows that all that a task waits for has ended, or `None` if some of it
    /// has not been run. A task waits for certain tasks in the `LOOKBACK` steps before its own, and
    /// for the whole of all earlier steps.
    fn ready_time(&self, step: usize, task: usize, owner: usize) -> Option<f64> {
        let mut ready = match step.checked_sub(LOOKBACK + 1) {
            Some(earlier_step) => self.step_ends[earlier_step],
            None => 0.0,
        };
        for dependencies in self.program.tasks().dependencies(task) {
            for dependency in dependencies.clone() {
                let end = self.ends[dependency]?;
                let known = if end.worker == owner { end.time } else { end.time + LATENCY };
                ready = ready.max(known);
            }
        }
        Some(ready)
    }

    /// Extends `step_ends` up to the first step that still has a task to run.
    fn record_finished_steps(&mut self) {
        while let Some(step) = self.steps.get(self.step_ends.len()) {
            let mut step_end = self.end_of_finished_steps();
            for task in step.tasks.clone() {
                let Some(end) = self.ends[task] else { return };
                step_end = step_end.max(end.time);
            }
            self.step_ends.push(step_end);
        }
    }

    fn end_of_finished_steps(&self) -> f64 {
        self.step_ends.last().copied().unwrap_or(0.0)
    }
}
