//! Simulates many cores. `cargo xtask bench --cores` runs this on the folders of the models.
//!
//! The plan for each number of workers is run on one thread, which times every task. Its task graph
//! is then replayed as the executor would take it: each task on its owner, or on a worker that has
//! waited, once all that it depends on has ended. Shared caches and memory bandwidth are not
//! modelled, and what cores pass to each other costs only a fixed latency.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use bandwise::band::raw::{Event, LOOKBACK, Program, Work};
use bandwise::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const WORKERS: [usize; 5] = [4, 8, 16, 32, 64];
const ROUNDS: usize = 5;
/// Seconds from the end of a task until another core knows of it, and until that core steals.
const LATENCY: f64 = 1e-6;
const PATIENCE: f64 = 2e-6;
/// Seconds to wake a worker. Each wakes two more.
const WAKE: f64 = 20e-6;

/// How long each task takes. The threads of a group finish each band together, so all their tasks
/// take as long as the slowest part of every band.
fn durations(program: &Program, events: &[(Event, Instant)]) -> Vec<f64> {
    let size = |step: usize| match &program.steps()[step].work {
        Work::Chain(schedule) => schedule.division().2,
        Work::Stage(..) => 1,
    };
    let mut bands = BTreeMap::<_, f64>::new();
    for (event, ended) in events {
        let slowest =
            bands.entry((event.step, event.task / size(event.step), event.round)).or_default();
        *slowest = slowest.max((*ended - event.started.unwrap_or(*ended)).as_secs_f64());
    }
    let mut durations = vec![0.0; program.tasks().after.len()];
    for ((step, group, _), time) in bands {
        let seats = &mut durations[program.tasks().steps[step].0.start + group * size(step)..];
        let meeting = if size(step) > 1 { LATENCY } else { 0.0 };
        seats[..size(step)].iter_mut().for_each(|duration| *duration += time + meeting);
    }
    durations
}

/// The time from start to end, if tasks start in the order in which they can.
fn replay(program: &Program, durations: &[f64], workers: usize) -> f64 {
    let tasks = program.tasks();
    let mut free: Vec<f64> = (1..=workers).map(|at| WAKE * f64::from(at.ilog2())).collect();
    // When each task ended, and on which worker. Then when each step, and all before it, had.
    let mut ends: Vec<Option<(f64, usize)>> = vec![None; durations.len()];
    let mut closed: Vec<f64> = Vec::new();
    while closed.len() < tasks.steps.len() {
        let mut first = (f64::INFINITY, 0, 0);
        for (step, (_, width)) in
            tasks.steps.iter().enumerate().skip(closed.len()).take(LOOKBACK + 1)
        {
            let floor = step.checked_sub(LOOKBACK + 1).map_or(0.0, |earlier| closed[earlier]);
            let idlest = (0..*width).min_by(|&a, &b| free[a].total_cmp(&free[b])).unwrap_or(0);
            for owner in 0..*width {
                for task in tasks.owned(step, owner).filter(|&task| ends[task].is_none()) {
                    let known = |earlier: usize| {
                        ends[earlier].map(|(end, by)| if by == owner { end } else { end + LATENCY })
                    };
                    let mut after = tasks.after[task].iter().cloned().flatten();
                    let Some(ready) =
                        after.try_fold(floor, |ready, it| Some(ready.max(known(it)?)))
                    else {
                        continue;
                    };
                    let stolen = (free[idlest] + PATIENCE).max(ready + LATENCY);
                    for offer in [(free[owner].max(ready), task, owner), (stolen, task, idlest)] {
                        first = if offer.0 < first.0 { offer } else { first };
                    }
                }
            }
        }
        let (start, task, worker) = first;
        free[worker] = start + durations[task];
        ends[task] = Some((free[worker], worker));
        while let Some((step, _)) = tasks.steps.get(closed.len())
            && let Some(end) =
                step.clone().try_fold(0.0, |end: f64, task| Some(end.max(ends[task]?.0)))
        {
            closed.push(end.max(closed.last().copied().unwrap_or(0.0)));
        }
    }
    closed.last().copied().unwrap_or(0.0)
}

fn row(folder: &Path) -> Result<String> {
    let model = Model::load(folder.join("model.onnx"))?;
    let inputs = bandwise::io::read(folder.join("inputs.npz"))?;
    let time = |workers: usize| -> Result<f64> {
        let mut time = 0.0;
        model.trace(
            inputs.iter().map(|(name, tensor)| (name, tensor)),
            workers,
            |program, events| {
                time += replay(program, &durations(program, events), workers);
            },
        )?;
        Ok(time)
    };
    let mut cells = vec![folder.file_name().unwrap_or_default().to_string_lossy().into_owned()];
    for workers in WORKERS {
        let efficiency = |_| Ok(time(1)? / time(workers)? / workers as f64);
        // The first round warms up.
        let mut rounds = (0..=ROUNDS).map(efficiency).collect::<Result<Vec<_>>>()?.split_off(1);
        rounds.sort_by(f64::total_cmp);
        cells.push(format!("{:.2}", rounds[ROUNDS / 2]));
    }
    Ok(format!("| {} |", cells.join(" | ")))
}

fn main() -> Result<()> {
    println!("| Model | {} |", WORKERS.map(|workers| workers.to_string()).join(" | "));
    println!("|---|{}", "---:|".repeat(WORKERS.len()));
    let alone = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
    // Cargo adds a flag of its own.
    for folder in std::env::args_os().skip(1).map(PathBuf::from).filter(|path| path.is_dir()) {
        println!("{}", alone.install(|| row(&folder))?);
    }
    Ok(())
}
