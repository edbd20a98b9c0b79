//! A detector's second stage, on a number of boxes that changes from frame to frame.
//!
//! The count depends on data, so what follows it is a segment of its own. Each frame is timed with
//! a count that the model has not met, and then again with the same one.

use std::time::Instant;

use bandwise::graph::op::{Conv, TopK};
use bandwise::graph::{Op, Port};
use bandwise::prelude::*;
use bandwise::{AnyTensor, ElementType};

use crate::support::{Result, median, noise};

const CANDIDATES: usize = 300;
const CHANNELS: usize = 32;
const CLASSES: usize = 80;
const ROUNDS: usize = 9;

/// Builds a model that picks the crops of the best `count` candidates, and classifies each with
/// three convolutions.
fn second_stage() -> Result<Model> {
    let mut graph = Graph::new();
    let crops = graph.input(Port::new("crops", ElementType::F32))?;
    let scores = graph.input(Port::new("scores", ElementType::F32))?;
    let count = graph.input(Port::new("count", ElementType::I64))?;

    let values_and_indices =
        graph.node("best", Op::TopK(TopK::new()), &[Some(scores), Some(count)])?;
    let best = values_and_indices[1];
    let mut x = graph.apply(Op::Gather { axis: 0 }, &[crops, best])?;
    for _ in 0..3 {
        let weights = graph.constant(noise(&[CHANNELS, CHANNELS, 3, 3])?);
        x = graph.apply(Op::Conv(Conv::new().padding(1)), &[x, weights])?;
        x = graph.apply(Activation::Relu, &[x])?;
    }

    x = graph.apply(Op::GlobalAveragePool, &[x])?;
    x = graph.apply(Op::Flatten { axis: 1 }, &[x])?;
    let weights = graph.constant(noise(&[CHANNELS, CLASSES])?);
    x = graph.apply(Op::MatMul, &[x, weights])?;
    x = graph.apply(Op::Softmax { axis: 1 }, &[x])?;
    graph.output("classes", x)?;
    Ok(Model::new(graph, Options::new())?)
}

/// The inputs that stay the same from frame to frame.
struct Candidates {
    crops: AnyTensor,
    scores: AnyTensor,
}

/// Runs the model on the best `count` candidates, and returns the microseconds that it took.
fn time_frame(model: &Model, candidates: &Candidates, count: usize) -> Result<f64> {
    let count = AnyTensor::from(Tensor::from([count as i64]));
    let start = Instant::now();
    model.run([("crops", &candidates.crops), ("scores", &candidates.scores), ("count", &count)])?;
    Ok(start.elapsed().as_secs_f64() * 1e6)
}

pub(crate) fn print_table() -> Result<()> {
    let candidates = Candidates {
        crops: noise(&[CANDIDATES, CHANNELS, 7, 7])?.into(),
        scores: noise(&[CANDIDATES])?.into(),
    };

    println!("| Boxes | A new count, µs | A count met before, µs |");
    println!("|---|---:|---:|");
    for counts in [1..=10, 11..=40, 41..=100] {
        let mut first_times = Vec::new();
        let mut repeat_times = Vec::new();
        for _ in 0..ROUNDS {
            let model = second_stage()?;
            // The largest count sizes the workspace.
            time_frame(&model, &candidates, CANDIDATES)?;
            for count in counts.clone() {
                first_times.push(time_frame(&model, &candidates, count)?);
                repeat_times.push(time_frame(&model, &candidates, count)?);
            }
        }

        let first = median(first_times);
        let repeat = median(repeat_times);
        println!("| {} to {} | {first:.0} | {repeat:.0} |", counts.start(), counts.end());
    }
    Ok(())
}
