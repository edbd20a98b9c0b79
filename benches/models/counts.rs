//! A detector's second stage, on a number of boxes that changes from frame to frame.
//! `cargo xtask bench --counts` runs this.
//!
//! The count depends on data, so what follows it is a segment of its own. Each frame is timed with
//! a count that the model has not met, and then again with the same one.

use std::time::Instant;

use bandwise::graph::op::{Conv, TopK};
use bandwise::graph::{Op, Port};
use bandwise::prelude::*;
use bandwise::{AnyTensor, ElementType};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const CANDIDATES: usize = 300;
const CHANNELS: usize = 32;
const ROUNDS: usize = 9;

fn wave(shape: &[usize]) -> Result<Tensor> {
    let values = (0..shape.iter().product()).map(|at: usize| (at * at % 1009) as f32 / 5e3 - 0.1);
    Ok(Tensor::from_vec(values.collect(), shape)?)
}

/// Picks the crops of the best `count` candidates, and classifies each with three convolutions.
fn second_stage() -> Result<Model> {
    let mut graph = Graph::new();
    let crops = graph.input(Port::new("crops", ElementType::F32))?;
    let scores = graph.input(Port::new("scores", ElementType::F32))?;
    let count = graph.input(Port::new("count", ElementType::I64))?;
    let best = graph.node("best", Op::TopK(TopK::new()), &[Some(scores), Some(count)])?[1];
    let mut x = graph.apply(Op::Gather { axis: 0 }, &[crops, best])?;
    for _ in 0..3 {
        let weights = graph.constant(wave(&[CHANNELS, CHANNELS, 3, 3])?);
        x = graph.apply(Op::Conv(Conv::new().padding(1)), &[x, weights])?;
        x = graph.apply(Activation::Relu, &[x])?;
    }
    x = graph.apply(Op::GlobalAveragePool, &[x])?;
    x = graph.apply(Op::Flatten { axis: 1 }, &[x])?;
    let weights = graph.constant(wave(&[CHANNELS, 80])?);
    x = graph.apply(Op::MatMul, &[x, weights])?;
    x = graph.apply(Op::Softmax { axis: 1 }, &[x])?;
    graph.output("classes", x)?;
    Ok(Model::new(graph, Options::new())?)
}

fn main() -> Result<()> {
    let crops = AnyTensor::from(wave(&[CANDIDATES, CHANNELS, 7, 7])?);
    let scores = AnyTensor::from(wave(&[CANDIDATES])?);
    println!("| Boxes | A new count, µs | A count met before, µs |\n|---|---:|---:|");
    for counts in [1..=10, 11..=40, 41..=100] {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            let model = second_stage()?;
            let time = |count: usize| -> Result<f64> {
                let (count, started) =
                    (AnyTensor::from(Tensor::from([count as i64])), Instant::now());
                model.run([("crops", &crops), ("scores", &scores), ("count", &count)])?;
                Ok(started.elapsed().as_secs_f64() * 1e6)
            };
            // The largest count sizes the workspace.
            time(CANDIDATES)?;
            for count in counts.clone() {
                times.iter_mut().try_for_each(|times| time(count).map(|time| times.push(time)))?;
            }
        }
        let [new, known] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        });
        println!("| {} to {} | {new:.0} | {known:.0} |", counts.start(), counts.end());
    }
    Ok(())
}
