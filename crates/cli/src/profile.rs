//! Where a run's time goes, by step and by kind of step.

use std::collections::BTreeMap;

use bandwise::graph::StepInfo;
use serde_json::{Value, json};

use crate::statistics::{median, milliseconds};
use crate::table::Align::{Left, Right};
use crate::table::table;

/// Each step with the median of its times, in milliseconds.
pub(crate) struct Profile(Vec<(StepInfo, f64)>);

#[derive(Clone, Copy, Default)]
struct Cost {
    steps: usize,
    ms: f64,
    multiply_adds: u64,
}

impl Cost {
    fn and(self, (step, ms): &(StepInfo, f64)) -> Self {
        let multiply_adds = self.multiply_adds.saturating_add(step.multiply_adds());
        Self { steps: self.steps + 1, ms: self.ms + ms, multiply_adds }
    }

    fn gflops(self) -> Option<f64> {
        (self.multiply_adds > 0 && self.ms > 0.0)
            .then(|| 2e-6 * self.multiply_adds as f64 / self.ms)
    }

    /// The time, its share of the whole, and the speed.
    fn cells(self, whole: Self) -> [String; 3] {
        let share = 100.0 * self.ms / whole.ms.max(f64::MIN_POSITIVE);
        let speed = self.gflops().map_or_else(String::new, |gflops| format!("{gflops:.1}"));
        [format!("{:.3}", self.ms), format!("{share:.1}%"), speed]
    }
}

impl Profile {
    /// The runs had the same inputs, and so the same steps.
    pub(crate) fn of(runs: &[Vec<StepInfo>]) -> Self {
        let time = |position: usize| {
            let times = runs.iter().filter_map(|run| run.get(position)?.time());
            median(times.map(milliseconds).collect())
        };
        let steps = runs.first().into_iter().flatten().enumerate();
        Self(steps.map(|(position, step)| (step.clone(), time(position))).collect())
    }

    pub(crate) fn to_json(&self) -> Value {
        let describe = |timed @ (step, ms): &(StepInfo, f64)| {
            json!({
                "name": step.name(),
                "kind": step.kind(),
                "shape": step.shape(),
                "ms": ms,
                "gflops": Cost::default().and(timed).gflops(),
            })
        };
        self.0.iter().map(describe).collect()
    }

    pub(crate) fn to_text(&self) -> String {
        let whole = self.0.iter().fold(Cost::default(), Cost::and);
        let [time, share, speed] = [("ms", Right), ("Share", Right), ("GFLOP/s", Right)];
        let steps = self.0.iter().map(|timed @ (step, _)| {
            let [time, share, speed] = Cost::default().and(timed).cells(whole);
            let shape = format!("{:?}", step.shape());
            [time, share, speed, step.kind().into(), shape, step.name().into()]
        });
        let steps =
            table([time, share, speed, ("Kind", Left), ("Result", Left), ("Name", Left)], steps);

        let mut kinds = BTreeMap::<&str, Cost>::new();
        for timed in &self.0 {
            let cost = kinds.entry(timed.0.kind()).or_default();
            *cost = cost.and(timed);
        }
        let mut kinds: Vec<_> = kinds.into_iter().collect();
        kinds.sort_by(|a, b| b.1.ms.total_cmp(&a.1.ms));
        let kinds = kinds.into_iter().chain([("all", whole)]).map(|(kind, cost)| {
            let [time, share, speed] = cost.cells(whole);
            [time, share, speed, kind.into(), cost.steps.to_string()]
        });
        steps + "\n" + &table([time, share, speed, ("Kind", Left), ("Steps", Right)], kinds)
    }
}
