//! A plan's reasons, in words and figures.

use std::fmt;

use bandwise_band::Grid;

use crate::cost_model::CostModel;
use crate::operation::Operation;
use crate::plan::{Plan, Reason};
use crate::split::PricedOperation;

/// The width of a column of times in the table of candidates.
const COLUMN_WIDTH: usize = 11;

/// A plan with the alternatives that it beat. Its `Display` form is a short report.
#[derive(Clone, Debug)]
pub struct Explanation {
    plan: Plan,
    headline: String,
    candidates: Vec<Candidate>,
    /// The time that the slowest leaf spends on each kind of work, under that kind's name.
    slowest_leaf: [(&'static str, f64); 8],
}

/// A plan that was priced, with its grid in words.
#[derive(Clone, Debug)]
struct Candidate {
    description: String,
    plan: Plan,
}

impl Explanation {
    pub(crate) fn new(priced: PricedOperation<'_>, plan: Plan, priced_plans: Vec<Plan>) -> Self {
        let operation = priced.operation;
        let headline = format!(
            "{} {:?}: {}, about {}, because {}",
            operation.name(),
            operation.shape(),
            describe_grid(operation, &plan.grid),
            Time(plan.time()),
            describe_reason(plan.reason, priced.costs)
        );

        let mut candidates = Vec::new();
        for plan in priced_plans {
            candidates.push(Candidate { description: describe_grid(operation, &plan.grid), plan });
        }

        let leaf_load = if plan.is_parallel() {
            operation.tile_load(&priced.largest_tile(&plan.grid))
        } else {
            *priced.load
        };
        let slowest_leaf = priced.costs.prices.itemise(&leaf_load, priced.footprint());
        Self { plan, headline, candidates, slowest_leaf }
    }

    /// The plan that was chosen.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Writes a table with a row for each candidate, and a star at the chosen one.
    fn write_candidates(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.candidates.iter().map(|candidate| candidate.description.len());
        let Some(width) = widths.max() else {
            return Ok(());
        };

        write!(formatter, "  {:width$}", "partition")?;
        for heading in ["work", "span", "wake", "move", "time"] {
            write!(formatter, "{heading:>COLUMN_WIDTH$}")?;
        }
        writeln!(formatter)?;

        for Candidate { description, plan } in &self.candidates {
            let mark = if *plan == self.plan { '*' } else { ' ' };
            write!(formatter, "{mark} {description:width$}")?;
            let cost = plan.cost;
            for time in [cost.work, cost.span, plan.waking_time, plan.moving_time, plan.time()] {
                write!(formatter, "{:>COLUMN_WIDTH$}", Time(time))?;
            }
            writeln!(formatter)?;
        }
        Ok(())
    }

    fn write_slowest_leaf(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut items = Vec::new();
        for (name, time) in self.slowest_leaf {
            if time > 0.0 {
                items.push(format!("{name} {}", Time(time)));
            }
        }
        let summary = if items.is_empty() { "no work".to_owned() } else { items.join(", ") };
        write!(formatter, "  slowest leaf: {summary}")
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}", self.headline)?;
        self.write_candidates(formatter)?;
        self.write_slowest_leaf(formatter)
    }
}

/// A grid in words, such as "4 bands of rows by 2 bands of columns".
fn describe_grid(operation: &dyn Operation, grid: &Grid) -> String {
    let mut cuts = Vec::new();
    for (axis, partition) in grid.cuts() {
        cuts.push(format!("{} bands of {}", partition.bands().len(), operation.axis_name(*axis)));
    }
    if cuts.is_empty() { "this thread".to_owned() } else { cuts.join(" by ") }
}

/// A reason as the words that follow "because".
fn describe_reason(reason: Reason, costs: &CostModel<'_>) -> String {
    match reason {
        Reason::BelowGrain => format!("the work is below the grain of {}", Time(costs.grain())),
        Reason::OneWorker => "there is no second worker".into(),
        Reason::NotWorthWaking => "no partition wins back the cost of waking workers".into(),
        Reason::Kept => "keeping the previous partition moves nothing".into(),
        Reason::Split => format!("it is the cheapest for {} workers", costs.workers.count),
    }
}

/// Nanoseconds, printed in the unit that suits them.
struct Time(f64);

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanoseconds = self.0;
        let text = if nanoseconds < 1e3 {
            format!("{nanoseconds:.0} ns")
        } else if nanoseconds < 1e6 {
            format!("{:.1} µs", nanoseconds / 1e3)
        } else if nanoseconds < 1e9 {
            format!("{:.2} ms", nanoseconds / 1e6)
        } else {
            format!("{:.2} s", nanoseconds / 1e9)
        };
        formatter.pad(&text)
    }
}
