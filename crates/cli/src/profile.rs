//! Where a run's time goes, by step and by kind of step.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use bandwise::graph::StepInfo;
use serde_json::{Value, json};

use crate::measure::{median, milliseconds};
use crate::table::Align::{Left, Right};
use crate::table::table;

/// The steps of a model's run, in order, with their times.
pub(crate) struct Profile {
    steps: Vec<TimedStep>,
}

struct TimedStep {
    info: StepInfo,
    cost: Cost,
}

/// The time and the arithmetic of one step, or of several together.
#[derive(Clone, Copy, Default)]
struct Cost {
    steps: usize,
    ms: f64,
    multiply_adds: u64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.ms += other.ms;
        self.multiply_adds = self.multiply_adds.saturating_add(other.multiply_adds);
    }
}

impl Cost {
    /// The speed in GFLOP/s, if there was both arithmetic and time.
    fn gflops(self) -> Option<f64> {
        if self.multiply_adds == 0 || self.ms <= 0.0 {
            return None;
        }
        // A multiply-add is two operations, and 10⁶ operations a millisecond are one GFLOP/s.
        Some(2e-6 * self.multiply_adds as f64 / self.ms)
    }

    /// A table's cells for the time, its share of the total, and the speed.
    fn cells(self, total: Self) -> [String; 3] {
        let share = 100.0 * self.ms / total.ms.max(f64::MIN_POSITIVE);
        let speed = self.gflops().map_or_else(String::new, |gflops| format!("{gflops:.1}"));
        [format!("{:.3}", self.ms), format!("{share:.1}%"), speed]
    }
}

impl Profile {
    /// Gives each step the median of its times. The runs had the same inputs, and so the same steps.
    pub(crate) fn from_runs(runs: &[Vec<StepInfo>]) -> Self {
        let Some(first_run) = runs.first() else { return Self { steps: Vec::new() } };
        let mut steps = Vec::new();
        for (position, info) in first_run.iter().enumerate() {
            let times = runs.iter().filter_map(|run| run.get(position)?.time());
            let ms = median(times.map(milliseconds).collect());
            let cost = Cost { steps: 1, ms, multiply_adds: info.multiply_adds() };
            steps.push(TimedStep { info: info.clone(), cost });
        }
        Self { steps }
    }

    pub(crate) fn to_json(&self) -> Value {
        let describe = |step: &TimedStep| {
            json!({
                "name": step.info.name(),
                "kind": step.info.kind(),
                "shape": step.info.shape(),
                "ms": step.cost.ms,
                "gflops": step.cost.gflops(),
            })
        };
        self.steps.iter().map(describe).collect()
    }

    pub(crate) fn to_text(&self) -> String {
        let mut total = Cost::default();
        for step in &self.steps {
            total += step.cost;
        }
        format!("{}\n{}", self.table_of_steps(total), self.table_of_kinds(total))
    }

    fn table_of_steps(&self, total: Cost) -> String {
        let columns = [
            ("ms", Right),
            ("Share", Right),
            ("GFLOP/s", Right),
            ("Kind", Left),
            ("Result", Left),
            ("Name", Left),
        ];
        let rows = self.steps.iter().map(|step| {
            let [time, share, speed] = step.cost.cells(total);
            let shape = format!("{:?}", step.info.shape());
            [time, share, speed, step.info.kind().into(), shape, step.info.name().into()]
        });
        table(columns, rows)
    }

    /// A row for each kind of step, the slowest first, and one for the total.
    fn table_of_kinds(&self, total: Cost) -> String {
        let mut by_kind = BTreeMap::<&str, Cost>::new();
        for step in &self.steps {
            *by_kind.entry(step.info.kind()).or_default() += step.cost;
        }
        let mut kinds: Vec<(&str, Cost)> = by_kind.into_iter().collect();
        kinds.sort_by(|(_, one), (_, other)| other.ms.total_cmp(&one.ms));
        kinds.push(("all", total));

        let columns =
            [("ms", Right), ("Share", Right), ("GFLOP/s", Right), ("Kind", Left), ("Steps", Right)];
        let rows = kinds.into_iter().map(|(kind, cost)| {
            let [time, share, speed] = cost.cells(total);
            [time, share, speed, kind.into(), cost.steps.to_string()]
        });
        table(columns, rows)
    }
}
