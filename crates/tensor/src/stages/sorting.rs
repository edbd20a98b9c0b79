//! Operations that go along an axis in order: running totals and top-k.

use bandwise_band::Stage;
use bandwise_ops::scan::Cumulative;
use bandwise_ops::selection::TopK;

use super::simple::Simple;

/// The cost of looking at one input of a top-k search, in simple operations.
const TOP_K_OPERATIONS: f64 = 4.0;

/// A stage that writes the running totals of its one input. It is one task.
pub fn cumulative(name: &'static str, kernel: Cumulative) -> impl Stage {
    let stage = Simple::new(name, 1.0, move |mut call| {
        Ok(kernel.compute(call.any_input(0)?, call.any_output()?)?)
    });
    stage.uncut(..)
}

/// A stage that finds the best `k` elements along the second axis of an input of
/// `[outer, len, inner…]`.
///
/// Its outputs are the values and their `i64` indices, both `[outer, k, inner…]`. Workers share
/// every axis but the second.
pub fn top_k(name: &'static str, kernel: TopK, len: usize, k: usize) -> impl Stage {
    let operations_per_output = TOP_K_OPERATIONS * len as f64 / k.max(1) as f64;
    let stage = Simple::new(name, operations_per_output, move |mut call| {
        let input = call.any_input(0)?;
        let values = call.any_output()?;
        let indices = call.any_output()?;
        Ok(kernel.compute(call.isa(), input, values, indices, call.scratch())?)
    });
    stage.uncut(1..2).scratch(TopK::scratch_len(len, k).saturating_mul(size_of::<u64>()))
}
