//! What follows a shape that depends on data is compiled like the rest.

use std::ops::ControlFlow;
use std::sync::Mutex;

use bandwise_graph::op::{BoxFormat, Conv};
use bandwise_graph::{Error, Op, Options, RunOptions, Value};
use bandwise_simd::Activation;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::reference;
use crate::support::{RESHAPE, Sketch, assert_close, list, noise, ramp, tensor};

/// Two convolutions over an image whose shape is the second input.
fn reshaped_and_filtered() -> (Sketch, Value) {
    let mut s = Sketch::default();
    let (x, shape) = (s.input(noise(1, &[4 * 96 * 64])), s.input(list(&[1, 4, 96, 64])));
    let mut y = s.op(RESHAPE, &[x, shape]);
    for seed in [2, 3] {
        y = s.with(Op::Conv(Conv::new().padding(1)), y, noise(seed, &[4, 4, 3, 3]));
        y = s.op(Activation::Relu, &[y]);
    }
    (s, y)
}

fn filtered(shape: &[usize]) -> Tensor {
    let layer = |x: Tensor, seed| {
        reference::map(&reference::conv(&x, &noise(seed, &[4, 4, 3, 3]), 1, 1), |x| x.max(0.0))
    };
    [2, 3].into_iter().fold(noise(1, &[4 * 96 * 64]).reshape(shape).unwrap(), layer)
}

#[test]
fn a_later_segment_is_fused_and_follows_the_values_that_shape_it() {
    let (mut s, y) = reshaped_and_filtered();
    assert_eq!(s.steps(y), ["Conv"; 2]);
    let model = s.model(&[y], Options::new().winograd(false)).unwrap();
    for shape in [[1, 4, 96, 64], [2, 4, 8, 384], [1, 4, 64, 96], [1, 4, 96, 64]] {
        s.inputs[1].1 = list(&shape.map(|size| size as i64)).into();
        assert_close(model.run(s.feed()).unwrap().tensor("y0").unwrap(), &filtered(&shape));
    }
}

#[test]
fn a_later_segment_that_cannot_meet_the_limit_still_runs() {
    let (s, y) = reshaped_and_filtered();
    let model = s.model(&[y], Options::new().memory_limit(0)).unwrap();
    assert_eq!(model.run(s.feed()).unwrap().tensor::<f32>("y0").unwrap(), &s.run(y));
}

#[test]
fn a_later_segment_reports_progress_and_can_be_cancelled() {
    let (s, y) = reshaped_and_filtered();
    let (model, seen) =
        (s.model(&[y], Options::new().band_rows(4)).unwrap(), Mutex::new(Vec::new()));
    let options = RunOptions::new().progress(|done| {
        seen.lock().unwrap().push(done);
        if done > 0.5 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    assert!(matches!(model.run_with(s.feed(), &options), Err(Error::Cancelled)));
    let seen = seen.lock().unwrap();
    assert!(seen.len() > 5 && seen.is_sorted() && seen[seen.len() - 1] < 0.7, "{seen:?}");
}

/// The count of boxes is a constant of the second segment, and the third is compiled for it.
#[test]
fn more_counts_than_the_cache_holds_each_get_their_own_constants() {
    const BOXES: usize = 300;
    let apart = (0..4 * BOXES).map(|at| (at / 4 * 2 + at % 4 / 2) as f32).collect::<Vec<_>>();
    let mut s = Sketch::default();
    let boxes = s.graph.constant(tensor(&apart, &[1, BOXES, 4]));
    let (scores, threshold) = (s.input(ramp(&[1, 1, BOXES])), s.input(Tensor::scalar(0.0f32)));
    let (limit, overlap) =
        (s.graph.constant(list(&[1000])), s.graph.constant(Tensor::scalar(0.5f32)));
    let suppress = Op::NonMaxSuppression(BoxFormat::Corners);
    let kept = s.op(suppress.clone(), &[boxes, scores, limit, overlap, threshold]);
    let count = s.op(Op::Size, &[kept]);
    // One box whatever the count, but only once the first suppression has run.
    let (zero, one) = (s.graph.constant(Tensor::scalar(0i64)), s.graph.constant(list(&[1])));
    let none = s.op(Op::Mul, &[count, zero]);
    let limit = s.op(Op::Add, &[none, one]);
    let best = s.op(suppress, &[boxes, scores, limit, overlap]);
    let y = s.op(Op::Add, &[best, count]);
    let model = s.model(&[y, kept], Options::new()).unwrap();

    for count in (0..BOXES).chain([7, 0, 7]) {
        s.inputs[1].1 = AnyTensor::from(Tensor::scalar((BOXES - count) as f32 - 0.5));
        let outputs = model.run(s.feed()).unwrap();
        let want = [0, 0, BOXES - 1].map(|index| (index + 3 * count) as i64);
        assert_eq!(outputs.tensor::<i64>("y0").unwrap().to_vec(), want);
        let kept = (BOXES - count..BOXES).rev().flat_map(|at| [0, 0, at as i64]);
        assert_eq!(outputs.tensor::<i64>("y1").unwrap().to_vec(), kept.collect::<Vec<_>>());
    }
}
