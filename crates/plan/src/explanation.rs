//! A plan's reasons, in words and figures.

use std::fmt;

use bandwise_band::Grid;

use crate::split::Priced;
use crate::{Operation, Plan, Reason};

/// A plan with the alternatives that it beat. Its `Display` form is a short report.
#[derive(Clone, Debug)]
pub struct Explanation {
    plan: Plan,
    headline: String,
    candidates: Vec<(String, Plan)>,
    slowest_leaf: [(&'static str, f64); 8],
}

impl Explanation {
    pub(crate) fn new(priced: Priced<'_>, plan: Plan, candidates: &[Plan]) -> Self {
        let Priced { operation, planner, .. } = priced;
        let why = match plan.reason {
            Reason::BelowGrain => {
                format!("the work is below the grain of {}", Time(planner.grain()))
            }
            Reason::OneWorker => "there is no second worker".into(),
            Reason::NotWorthWaking => "no partition wins back the cost of waking workers".into(),
            Reason::Kept => "keeping the previous partition moves nothing".into(),
            Reason::Split => format!("it is the cheapest for {} workers", planner.workers.count),
        };
        let (name, shape, time) = (operation.name(), operation.shape(), Time(plan.time()));
        let grid = describe(operation, &plan.grid);
        let headline = format!("{name} {shape:?}: {grid}, about {time}, because {why}");
        let largest = || operation.tile_load(&priced.largest(&plan.grid));
        let leaf = if plan.is_parallel() { largest() } else { operation.load() };
        let named = |candidate: &Plan| (describe(operation, &candidate.grid), candidate.clone());
        let slowest_leaf = planner.prices.itemise(&leaf, priced.footprint);
        Self { plan, headline, candidates: candidates.iter().map(named).collect(), slowest_leaf }
    }

    /// The plan that was chosen.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    fn write_candidates(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(width) = self.candidates.iter().map(|(name, _)| name.len()).max() else {
            return Ok(());
        };
        write!(f, "  {:width$}", "partition")?;
        ["work", "span", "wake", "move", "time"].iter().try_for_each(|h| write!(f, "{h:>11}"))?;
        for (name, plan) in &self.candidates {
            let mark = if *plan == self.plan { '*' } else { ' ' };
            write!(f, "\n{mark} {name:width$}")?;
            for time in [plan.cost.work, plan.cost.span, plan.waking, plan.moving, plan.time()] {
                write!(f, "{:>11}", Time(time))?;
            }
        }
        writeln!(f)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.headline)?;
        self.write_candidates(f)?;
        let paid = self.slowest_leaf.iter().filter(|(_, time)| *time > 0.0);
        let items: Vec<_> = paid.map(|(name, time)| format!("{name} {}", Time(*time))).collect();
        let items = if items.is_empty() { "no work".into() } else { items.join(", ") };
        write!(f, "  slowest leaf: {items}")
    }
}

fn describe(operation: &dyn Operation, grid: &Grid) -> String {
    let cuts = grid.cuts().iter().map(|(axis, partition)| {
        format!("{} bands of {}", partition.bands().len(), operation.axis_name(*axis))
    });
    cuts.reduce(|all, next| format!("{all} by {next}")).unwrap_or_else(|| "this thread".into())
}

/// Nanoseconds, printed in the unit that suits them.
struct Time(f64);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self.0 {
            time if time < 1e3 => format!("{time:.0} ns"),
            time if time < 1e6 => format!("{:.1} µs", time / 1e3),
            time if time < 1e9 => format!("{:.2} ms", time / 1e6),
            time => format!("{:.2} s", time / 1e9),
        })
    }
}
