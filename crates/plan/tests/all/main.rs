//! The planner's choices, checked without a clock.

mod chains;
mod choices;
mod conv;
mod costs;
mod explanation;
mod stages;

use bandwise_plan::{Conv, Plan, Planner, Prices, Workers};
use bandwise_view::Window;

fn planner(workers: usize) -> Planner<'static> {
    Planner::new(&Prices::DEFAULT, Workers::inside(workers))
}

/// A 3×3 convolution that keeps the size and the channels.
fn layer(channels: usize, [rows, columns]: [usize; 2]) -> Conv {
    let shape = [1, channels, rows, columns];
    Conv::new(shape, shape, [Window::new(3).padding(1, 1); 2])
}

/// The axes that a plan cuts, from the first cut to the last.
fn cut_axes(plan: &Plan) -> Vec<usize> {
    plan.grid().cuts().iter().map(|(axis, _)| *axis).collect()
}
