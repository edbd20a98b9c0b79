//! The planner's choices, checked without a clock.

mod choices;
mod costs;
mod explanation;

use bandwise_plan::{Conv, Load, Plan, Planner, Prices, Stream, Workers};
use bandwise_view::Window;

fn planner(workers: usize) -> Planner<'static> {
    Planner::new(&Prices::DEFAULT, Workers::inside(workers))
}

/// A 3×3 convolution that keeps the size and the channels.
fn layer(channels: usize, [rows, columns]: [usize; 2]) -> Conv {
    let shape = [1, channels, rows, columns];
    Conv::new(shape, shape, [Window::new(3).padding(1, 1); 2])
}

fn add<'a>(shape: &'a [usize], strides: &'a [isize]) -> Stream<'a> {
    Stream::new("add", shape, strides, Load::new().bytes(12.0).operations(1.0))
}

fn cut_axes(plan: &Plan) -> Vec<usize> {
    plan.grid().cuts().iter().map(|(axis, _)| *axis).collect()
}
