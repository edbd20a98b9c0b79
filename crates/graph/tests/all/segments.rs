//! What follows a shape that depends on data is compiled like the rest.

use std::ops::ControlFlow;
use std::sync::Mutex;

use bandwise_graph::op::{BoxFormat, Conv};
use bandwise_graph::{Error, Op, Options, RunOptions, Value};
use bandwise_simd::Activation;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::reference;
use crate::support::{RESHAPE, Sketch, assert_close, list, noise, ramp, tensor};

fn flat_image() -> Tensor {
    noise(1, &[4 * 96 * 64])
}

fn filters() -> [Tensor; 2] {
    [noise(2, &[4, 4, 3, 3]), noise(3, &[4, 4, 3, 3])]
}

/// Two convolutions over an image whose shape is the second input, and their result.
fn reshaped_and_filtered() -> (Sketch, Value) {
    let mut sketch = Sketch::default();
    let x = sketch.input(flat_image());
    let shape = sketch.input(list(&[1, 4, 96, 64]));
    let mut y = sketch.op(RESHAPE, &[x, shape]);
    for filter in filters() {
        y = sketch.with(Op::Conv(Conv::new().padding(1)), y, filter);
        y = sketch.op(Activation::Relu, &[y]);
    }
    (sketch, y)
}

/// What [`reshaped_and_filtered`] should give for an image of this shape.
fn expected_result(shape: &[usize]) -> Tensor {
    let mut image = flat_image().reshape(shape).unwrap();
    for filter in filters() {
        image = reference::map(&reference::conv(&image, &filter, 1, 1), |x| x.max(0.0));
    }
    image
}

#[test]
fn a_later_segment_is_fused_and_follows_the_values_that_shape_it() {
    let (mut sketch, y) = reshaped_and_filtered();
    assert_eq!(sketch.steps(y), ["Conv"; 2]);

    let model = sketch.model(&[y], Options::new().winograd(false)).unwrap();
    for shape in [[1, 4, 96, 64], [2, 4, 8, 384], [1, 4, 64, 96], [1, 4, 96, 64]] {
        let (_, shape_input) = &mut sketch.inputs[1];
        *shape_input = list(&shape.map(|len| len as i64)).into();
        let outputs = model.run(sketch.feed()).unwrap();
        assert_close(outputs.tensor("y0").unwrap(), &expected_result(&shape));
    }
}

#[test]
fn a_later_segment_that_cannot_meet_the_limit_still_runs() {
    let (sketch, y) = reshaped_and_filtered();
    let model = sketch.model(&[y], Options::new().memory_limit(0)).unwrap();
    let outputs = model.run(sketch.feed()).unwrap();
    assert_eq!(outputs.tensor::<f32>("y0").unwrap(), &sketch.run(y));
}

#[test]
fn a_later_segment_reports_progress_and_can_be_cancelled() {
    let (sketch, y) = reshaped_and_filtered();
    let model = sketch.model(&[y], Options::new().band_rows(4)).unwrap();
    let reports = Mutex::new(Vec::new());
    let options = RunOptions::new().progress(|done| {
        reports.lock().unwrap().push(done);
        if done > 0.5 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    assert!(matches!(model.run_with(sketch.feed(), &options), Err(Error::Cancelled)));

    let reports = reports.lock().unwrap();
    assert!(reports.len() > 5 && reports.is_sorted(), "{reports:?}");
    assert!(reports[reports.len() - 1] < 0.7, "{reports:?}");
}

/// The corners of unit squares that lie apart from each other, along the diagonal.
fn disjoint_boxes(count: usize) -> Tensor {
    let mut corners = Vec::new();
    for index in 0..count {
        let low = (2 * index) as f32;
        corners.extend([low, low, low + 1.0, low + 1.0]);
    }
    tensor(&corners, &[1, count, 4])
}

/// The count of boxes is a constant of the second segment, and the third is compiled for it.
#[test]
fn more_counts_than_the_cache_holds_each_get_their_own_constants() {
    const BOXES: usize = 300;
    let suppress = Op::NonMaxSuppression(BoxFormat::Corners);
    let mut sketch = Sketch::default();
    let boxes = sketch.graph.constant(disjoint_boxes(BOXES));
    let scores = sketch.input(ramp(&[1, 1, BOXES]));
    let threshold = sketch.input(Tensor::scalar(0.0f32));
    let limit = sketch.graph.constant(list(&[1000]));
    let overlap = sketch.graph.constant(Tensor::scalar(0.5f32));
    let kept = sketch.op(suppress.clone(), &[boxes, scores, limit, overlap, threshold]);
    let kept_len = sketch.op(Op::Size, &[kept]);

    // This limit is 1 whatever the count, but it is known only once the first suppression has run.
    let zero = sketch.with(Op::Mul, kept_len, Tensor::scalar(0i64));
    let limit_of_one = sketch.with(Op::Add, zero, list(&[1]));
    let best = sketch.op(suppress, &[boxes, scores, limit_of_one, overlap]);
    let y = sketch.op(Op::Add, &[best, kept_len]);
    let model = sketch.model(&[y, kept], Options::new()).unwrap();

    for count in (0..BOXES).chain([7, 0, 7]) {
        // Each box's score is its index, so this threshold keeps the last `count` boxes.
        let (_, threshold) = &mut sketch.inputs[1];
        *threshold = AnyTensor::from(Tensor::scalar((BOXES - count) as f32 - 0.5));
        let outputs = model.run(sketch.feed()).unwrap();

        // A box is given by three indices: those of its image, its class and itself.
        let want_y = [0, 0, BOXES - 1].map(|index| (index + 3 * count) as i64);
        let want_kept: Vec<i64> =
            (BOXES - count..BOXES).rev().flat_map(|index| [0, 0, index as i64]).collect();
        assert_eq!(outputs.tensor::<i64>("y0").unwrap().to_vec(), want_y);
        assert_eq!(outputs.tensor::<i64>("y1").unwrap().to_vec(), want_kept);
    }
}

#[test]
fn a_large_value_reaches_a_later_segment_in_its_own_order() {
    let pixels = noise(1, &[96, 64, 4]);
    let mut sketch = Sketch::default();
    let x = sketch.input(pixels.clone());
    let shape = sketch.input(list(&[4, 96, 64]));
    let halved = sketch.by(Op::Mul, x, 0.5);
    let planes = sketch.transpose(halved, &[2, 0, 1]);
    let in_later_segment = sketch.op(Op::Expand, &[planes, shape]);
    let pixels_again = sketch.transpose(in_later_segment, &[1, 2, 0]);
    let y = sketch.op(Activation::Relu, &[pixels_again]);
    let z = sketch.op(Activation::Relu, &[in_later_segment]);

    let want = reference::map(&pixels, |x| (0.5 * x).max(0.0));
    assert_close(&sketch.run(y), &want);
    assert!(!sketch.steps(y).iter().any(|kind| kind == "Copy"));
    assert!(sketch.run(z).layout().is_row_major());
}
