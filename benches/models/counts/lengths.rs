//! The cost of a new length to a decoder, an encoder, a line reader and a loop.
//!
//! Each call is timed at a length that the model has not met, and then again at the same one. The
//! difference is what compiling cost.

use std::time::Instant;

use bandwise::AnyTensor;
use bandwise::prelude::*;

use crate::networks::{self, DECODER, ENCODER, LINE_HEIGHT, ROW_LEN};
use crate::support::{Result, median, noise};

/// How many lengths are timed for each row of the table.
const TIMED_LENGTHS: usize = 41;
/// The first lengths size the workspace, and show the model which of its values vary.
const UNTIMED_LENGTHS: usize = 3;
const LOOP_ITERATIONS: usize = 200;

type Inputs = Vec<(String, AnyTensor)>;

/// The microseconds that calls took, at each of some lengths.
#[derive(Default)]
struct Timings {
    /// The time of a call at a length that the model has met.
    runs: Vec<f64>,
    /// How much longer the first call at that length took.
    surcharges: Vec<f64>,
}

impl Timings {
    /// Times two calls on the same inputs, each of which meets `lengths_per_call` lengths.
    fn measure(&mut self, model: &Model, inputs: &Inputs, lengths_per_call: usize) -> Result<()> {
        let first = time_call(model, inputs)? / lengths_per_call as f64;
        let repeat = time_call(model, inputs)? / lengths_per_call as f64;
        self.runs.push(repeat);
        self.surcharges.push(first - repeat);
        Ok(())
    }

    fn print_row(self, name: &str) {
        let run = median(self.runs);
        let surcharge = median(self.surcharges);
        println!("| {name} | {run:.1} | {surcharge:.1} | {:.1}% |", 100.0 * surcharge / run);
    }
}

/// Runs the model, and returns the microseconds that it took.
fn time_call(model: &Model, inputs: &Inputs) -> Result<f64> {
    let start = Instant::now();
    model.run(inputs.iter().map(|(name, tensor)| (name, tensor)))?;
    Ok(start.elapsed().as_secs_f64() * 1e6)
}

/// Times a model at each of a series of lengths. They fall, so that the workspace never grows.
fn time_series(model: &Model, inputs_at: impl Fn(usize) -> Result<Inputs>) -> Result<Timings> {
    for index in (TIMED_LENGTHS..TIMED_LENGTHS + UNTIMED_LENGTHS).rev() {
        time_call(model, &inputs_at(index)?)?;
    }
    let mut timings = Timings::default();
    for index in (0..TIMED_LENGTHS).rev() {
        timings.measure(model, &inputs_at(index)?, 1)?;
    }
    Ok(timings)
}

fn named_noise(name: &str, shape: &[usize]) -> Result<(String, AnyTensor)> {
    Ok((name.to_owned(), noise(shape)?.into()))
}

fn time_decoder() -> Result<Timings> {
    const SHORTEST_PAST: usize = 64;
    time_series(&networks::decoder()?, |index| {
        let past_shape = [1, DECODER.heads, SHORTEST_PAST + index, DECODER.head_width()];
        let mut inputs = vec![named_noise("x", &[1, 1, DECODER.width])?];
        for cache in 0..2 * DECODER.layers {
            inputs.push(named_noise(&format!("past{cache}"), &past_shape)?);
        }
        Ok(inputs)
    })
}

fn time_encoder() -> Result<Timings> {
    const LARGEST_BATCH: usize = 4;
    const FEWEST_TOKENS: usize = 16;
    time_series(&networks::encoder()?, |index| {
        let batch = 1 + index % LARGEST_BATCH;
        let tokens = FEWEST_TOKENS + index / LARGEST_BATCH;
        Ok(vec![named_noise("x", &[batch, tokens, ENCODER.width])?])
    })
}

fn time_line_reader() -> Result<Timings> {
    const LEAST_WIDTH: usize = 160;
    const WIDTH_STEP: usize = 8;
    time_series(&networks::line_reader()?, |index| {
        let width = LEAST_WIDTH + index * WIDTH_STEP;
        Ok(vec![named_noise("line", &[1, 3, LINE_HEIGHT, width])?])
    })
}

/// Every iteration of a new model's first call is at a new length.
fn time_loop() -> Result<Timings> {
    let inputs = vec![named_noise("rows", &[LOOP_ITERATIONS, ROW_LEN])?];
    let mut timings = Timings::default();
    for _ in 0..TIMED_LENGTHS {
        timings.measure(&networks::prefix_loop(LOOP_ITERATIONS)?, &inputs, LOOP_ITERATIONS)?;
    }
    Ok(timings)
}

pub(crate) fn print_table() -> Result<()> {
    println!("| Model | A run, µs | A new length adds, µs | Share |");
    println!("|---|---:|---:|---:|");
    time_decoder()?.print_row("A decoder's token");
    time_encoder()?.print_row("An encoder's batch");
    time_line_reader()?.print_row("An OCR line");
    time_loop()?.print_row("An iteration that slices at its counter");
    Ok(())
}
