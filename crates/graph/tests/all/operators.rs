//! Each operator alone, against known values and plain loops.
//!
//! `node!` runs a node several times, with more and more of its inputs given at run time. So each
//! case covers the operator when it is folded, when it is planned, and when it waits for data.

use bandwise_graph::Op;
use bandwise_graph::op::{ArgExtreme, BoxFormat, CumSum, LayerNorm, Reduce, Reduction, TopK};
use bandwise_simd::Activation;
use bandwise_storage::{Element, ElementType, f16};
use bandwise_tensor::Tensor;

use crate::reference;
use crate::support::{RESHAPE, Sketch, assert_close, list, node, noise, outputs_of, ramp, tensor};

fn vector<T: Element>(values: &[T]) -> Tensor<T> {
    tensor(values, &[values.len()])
}

/// A tensor whose elements are the integers 0, 1, 2 and so on.
fn counting(shape: &[usize]) -> Tensor<i64> {
    node!(Op::Cast(ElementType::I64), ramp(shape))
}

/// Asserts that a tensor has exactly these elements and this shape.
#[track_caller]
fn check<T: Element>(got: Tensor<T>, values: &[T], shape: &[usize]) {
    assert_eq!(got.shape(), shape);
    assert_eq!(got.to_vec(), values);
}

#[test]
fn functions_of_one_element() {
    let x = reference::map(&noise(1, &[3, 7]), |x| 2.0 * x + 2.1);
    type Exact = fn(f64) -> f64;
    let cases: [(Op, Exact); 12] = [
        (Op::Abs, f64::abs),
        (Op::Neg, |x| -x),
        (Op::Sign, f64::signum),
        (Op::Ceil, f64::ceil),
        (Op::Floor, f64::floor),
        (Op::Round, f64::round_ties_even),
        (Op::Reciprocal, f64::recip),
        (Op::Sqrt, f64::sqrt),
        (Op::Exp, f64::exp),
        (Op::Log, f64::ln),
        (Op::Sin, f64::sin),
        (Op::Cos, f64::cos),
    ];
    for (op, function) in cases {
        assert_close(&node!(op, x), &reference::map(&x, function));
    }
    assert_close(&node!(Activation::Gelu, x), &reference::map(&x, reference::gelu));
}

#[test]
fn arithmetic_broadcasts() {
    let column = tensor(&[-7i64, 7], &[2, 1]);
    let row = list(&[2, -3]);
    let cases = [
        (Op::Add, [-5, -10, 9, 4]),
        (Op::Sub, [-9, -4, 5, 10]),
        (Op::Mul, [-14, 21, 14, -21]),
        (Op::Div, [-3, 2, 3, -2]),
        (Op::Rem, [-1, -1, 1, 1]),
        (Op::Mod, [1, -1, 1, -2]),
        (Op::Min, [-7, -7, 2, -3]),
        (Op::Max, [2, -3, 7, 7]),
        (Op::PRelu, [-14, 21, 7, 7]),
    ];
    for (op, want) in cases {
        check::<i64>(node!(op, column, row), &want, &[2, 2]);
    }
}

#[test]
fn a_power_has_the_type_of_its_base() {
    check(node!(Op::Pow, list(&[4, 9]), vector(&[0.5f32, 2.0])), &[2i64, 81], &[2]);
    check(node!(Op::Pow, vector(&[-2.0f32, 3.0]), Tensor::scalar(3i64)), &[-8.0f32, 27.0], &[2]);
}

#[test]
fn a_clip_raises_and_then_lowers() {
    let x = vector(&[-3.0f32, 0.5, 3.0]);
    let low = Tensor::scalar(-1.0f32);
    let high = Tensor::scalar(1.0f32);
    check(node!(Op::Clip, x, low, high), &[-1.0f32, 0.5, 1.0], &[3]);
    check(node!(Op::Clip, x, high, low), &[-1.0f32; 3], &[3]);
}

#[test]
fn half_precision_computes_by_way_of_f32() {
    let left = [1.5, -2.0].map(f16::from_f32);
    let right = [0.25, 8.0].map(f16::from_f32);
    let sum = [1.75, 6.0].map(f16::from_f32);
    check(node!(Op::Add, vector(&left), vector(&right)), &sum, &[2]);
    let product = [f16::from_f32(-15.625)];
    check(node!(Op::MatMul, vector(&left), tensor(&right, &[2, 1])), &product, &[1]);
}

#[test]
fn half_precision_is_not_rounded_by_moving_it() {
    // An `f16` holds 2048, but not 2049.
    let large = vector(&[f16::from_f32(2048.0)]);
    let mut sketch = Sketch::default();
    let x = sketch.input(large.clone());
    let odd = sketch.with(Op::Add, x, vector(&[f16::ONE]));
    let moved = sketch.op(Op::Flatten { axis: 0 }, &[odd]);
    let moved = sketch.op(Op::Concat { axis: 0 }, &[moved, moved]);
    let difference = sketch.with(Op::Sub, moved, large);
    let single = sketch.op(Op::Cast(ElementType::F32), &[odd]);
    let half = sketch.op(Op::Cast(ElementType::F16), &[single]);
    let rounded = sketch.op(Op::Cast(ElementType::F32), &[half]);

    let outputs = sketch.try_run(&[difference, single, rounded]).unwrap();
    assert_eq!(outputs.tensor::<f16>("y0").unwrap().to_vec(), [f16::ONE; 2]);
    assert_eq!(outputs.tensor::<f32>("y1").unwrap().to_vec(), [2049.0]);
    assert_eq!(outputs.tensor::<f32>("y2").unwrap().to_vec(), [2048.0]);
}

#[test]
fn a_scattered_mean_counts_the_old_element() {
    let mean = Op::ScatterNd(Some(Reduction::Mean));
    // Both indices name the first row.
    let rows = tensor(&[0i64, -2], &[2, 1]);
    let data = tensor(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2]);
    let updates = tensor(&[3.0f32, 4.0, 5.0, 6.0], &[2, 2]);
    check(node!(mean.clone(), data, rows, updates), &[3.0f32, 4.0, 3.0, 4.0], &[2, 2]);
    check(node!(mean.clone(), list(&[-1, 7]), rows, list(&[0, 0])), &[-1i64, 7], &[2]);
    let largest = vector(&[i64::MAX; 2]);
    check(node!(mean, largest, rows, largest), &[i64::MAX; 2], &[2]);
}

#[test]
fn comparisons() {
    let x = vector(&[f32::NEG_INFINITY, 0.0, f32::INFINITY]);
    let zero = Tensor::scalar(0.0f32);
    let cases = [
        (Op::Less, [true, false, false]),
        (Op::LessOrEqual, [true, true, false]),
        (Op::Equal, [false, true, false]),
        (Op::GreaterOrEqual, [false, true, true]),
        (Op::Greater, [false, false, true]),
    ];
    for (op, want) in cases {
        check(node!(op, x, zero), &want, &[3]);
    }
    for (positive, negative) in [(true, true), (true, false), (false, true), (false, false)] {
        check(node!(Op::IsInf { positive, negative }, x), &[negative, false, positive], &[3]);
    }
    check(node!(Op::IsNan, vector(&[1.0, f32::NAN])), &[false, true], &[2]);
}

#[test]
fn logic() {
    let left = vector(&[true, true, false]);
    let right = vector(&[true, false, false]);
    check(node!(Op::And, left, right), &[true, false, false], &[3]);
    check(node!(Op::Or, left, right), &[true, true, false], &[3]);
    check(node!(Op::Xor, left, right), &[false, true, false], &[3]);
    check(node!(Op::Equal, left, right), &[true, false, true], &[3]);
    check(node!(Op::Not, left), &[false, false, true], &[3]);
    check(node!(Op::Where, right, list(&[1, 2, 3]), Tensor::scalar(9i64)), &[1i64, 9, 9], &[3]);
}

#[test]
fn shapes() {
    let x = counting(&[2, 1, 3]);
    let same = [0i64, 1, 2, 3, 4, 5];
    check(node!(RESHAPE, x, list(&[0, -1])), &same, &[2, 3]);
    check(node!(Op::Flatten { axis: 3 }, x), &same, &[6, 1]);
    check(node!(Op::Squeeze, x), &same, &[2, 3]);
    check(node!(Op::Unsqueeze, x, list(&[-1, 0])), &same, &[1, 2, 1, 3, 1]);
    check(node!(Op::Transpose(vec![]), x), &[0i64, 3, 1, 4, 2, 5], &[3, 1, 2]);
    check(node!(Op::Expand, list(&[1, 2]), list(&[2, 1])), &[1i64, 2, 1, 2], &[2, 2]);
    check(node!(Op::Tile, counting(&[2, 1]), list(&[2, 2])), &[0i64, 0, 1, 1, 0, 0, 1, 1], &[4, 2]);
    check(node!(Op::Shape { start: -2, end: isize::MAX }, x), &[1i64, 3], &[2]);
    check(node!(Op::Size, x), &[6i64], &[]);
    check(node!(Op::Concat { axis: 0 }, list(&[1]), list(&[]), list(&[2, 3])), &[1i64, 2, 3], &[3]);
    let parts = outputs_of(Op::Split { axis: 0, parts: 2 }, &[counting(&[5]).into()]);
    assert_eq!(parts, [list(&[0, 1, 2]).into(), list(&[3, 4]).into()]);
}

#[test]
fn slices_clamp_their_bounds() {
    let slice = |start, end, step| -> Vec<i64> {
        let x = counting(&[5]);
        let axes = list(&[0]);
        let sliced: Tensor<i64> =
            node!(Op::Slice, x, list(&[start]), list(&[end]), axes, list(&[step]));
        sliced.to_vec()
    };
    assert_eq!(slice(1, i64::MAX, 2), [1, 3]);
    assert_eq!(slice(-1, i64::MIN, -2), [4, 2, 0]);
    assert_eq!(slice(9, 2, -1), [4, 3]);
    assert_eq!(slice(0, 5, -1), []);
    assert_eq!(slice(3, -9, i64::MIN), [3]);
}

#[test]
fn gathers_and_scatters() {
    let x = counting(&[2, 3]);
    check(node!(Op::Gather { axis: 1 }, x, vector(&[-1i32, 0])), &[2i64, 0, 5, 3], &[2, 2]);
    check(node!(Op::Gather { axis: 1 }, x, Tensor::scalar(1i64)), &[1i64, 4], &[2]);
    let indices = tensor(&[1i64, 0], &[1, 2]);
    check(node!(Op::GatherElements { axis: 0 }, x, indices), &[3i64, 1], &[1, 2]);

    let rows = tensor(&[1i64, 1], &[2, 1]);
    check(node!(Op::GatherNd { batch_axes: 0 }, x, rows), &[3i64, 4, 5, 3, 4, 5], &[2, 3]);
    check(node!(Op::GatherNd { batch_axes: 1 }, x, rows), &[1i64, 4], &[2]);
    check(node!(Op::ScatterNd(Some(Reduction::Sum)), x, rows, x), &[0i64, 1, 2, 6, 9, 12], &[2, 3]);
    let corner = tensor(&[0i64, -1], &[1, 2]);
    check(node!(Op::ScatterNd(None), x, corner, list(&[9])), &[0i64, 1, 9, 3, 4, 5], &[2, 3]);
}

#[test]
fn triangles() {
    let x = counting(&[2, 3]);
    let diagonal = Tensor::scalar(1i64);
    check(node!(Op::Triangle { upper: true }, x, diagonal), &[0i64, 1, 2, 0, 0, 5], &[2, 3]);
    check(node!(Op::Triangle { upper: false }, x), &[0i64, 0, 0, 3, 4, 0], &[2, 3]);
}

#[test]
fn reductions() {
    let x = tensor(&[3.0f32, -4.0, 12.0, 5.0], &[2, 2]);
    let last_axis = list(&[-1]);
    let cases = [
        (Reduction::Sum, [-1.0f32, 17.0]),
        (Reduction::Mean, [-0.5, 8.5]),
        (Reduction::Product, [-12.0, 60.0]),
        (Reduction::Max, [3.0, 12.0]),
        (Reduction::Min, [-4.0, 5.0]),
        (Reduction::L2, [5.0, 13.0]),
    ];
    for (reduction, want) in cases {
        let op = Op::Reduce(reduction, Reduce::new().keep_axes(false));
        check(node!(op, x, last_axis), &want, &[2]);
    }

    check(node!(Op::Reduce(Reduction::Sum, Reduce::new()), x), &[16.0f32], &[1, 1]);
    let over_none = Op::Reduce(Reduction::L2, Reduce::new().empty_means_none(true));
    check(node!(over_none, x), &[3.0f32, 4.0, 12.0, 5.0], &[2, 2]);
    let largest = Op::Reduce(Reduction::Max, Reduce::new());
    check(node!(largest.clone(), ramp(&[1, 0]), last_axis), &[f32::NEG_INFINITY], &[1, 1]);
    check(node!(largest, vector(&[false, true])), &[true], &[1]);
}

#[test]
fn the_first_or_the_last_of_equal_extremes_wins() {
    let ties = list(&[1, 5, 1, 5]);
    check(node!(Op::ArgMax(ArgExtreme::new()), ties), &[1i64], &[1]);
    check(node!(Op::ArgMin(ArgExtreme::new().last(true).keep_axis(false)), ties), &[2i64], &[]);
}

#[test]
fn a_range_may_fall() {
    let [start, limit, step] = [10i32, 3, -3].map(Tensor::scalar);
    check(node!(Op::Range, start, limit, step), &[10i32, 7, 4], &[3]);
}

#[test]
fn running_sums() {
    let x = counting(&[3, 2]);
    let axis = Tensor::scalar(0i64);
    check(node!(Op::CumSum(CumSum::new()), x, axis), &[0i64, 1, 2, 4, 6, 9], &[3, 2]);
    let backwards = Op::CumSum(CumSum::new().exclusive(true).reverse(true));
    check(node!(backwards, x, axis), &[6i64, 8, 4, 5, 0, 0], &[3, 2]);
}

#[test]
fn top_k_gives_values_and_positions() {
    let inputs = [tensor(&[1i64, 8, 7, 2, 7, 9], &[3, 2]).into(), list(&[2]).into()];
    let values = tensor(&[7i64, 9, 7, 8], &[2, 2]);
    let positions = tensor(&[1i64, 2, 2, 0], &[2, 2]);
    let outputs = outputs_of(Op::TopK(TopK::new().axis(0)), &inputs);
    assert_eq!(outputs, [values.into(), positions.into()]);
}

#[test]
fn suppression_keeps_the_best_of_overlapping_boxes() {
    let corners = [[0.0f32, 0.0, 1.0, 1.0], [1.0, 1.1, 0.0, 0.1], [5.0, 5.0, 6.0, 6.0]];
    let boxes = tensor(corners.as_flattened(), &[1, 3, 4]);
    let scores = tensor(&[0.8f32, 0.9, 0.5, 0.7, 0.1, 0.2], &[1, 2, 3]);
    let limit = list(&[9]);
    let overlap = Tensor::scalar(0.5f32);
    let threshold = Tensor::scalar(0.3f32);
    let op = Op::NonMaxSuppression(BoxFormat::Corners);
    let kept = node!(op, boxes, scores, limit, overlap, threshold);
    check(kept, &[0i64, 0, 1, 0, 0, 2, 0, 1, 0], &[3, 3]);
}

#[test]
fn matrix_products() {
    let left = noise(1, &[2, 5, 19]);
    let right = noise(2, &[19, 33]);
    assert_close(&node!(Op::MatMul, left, right), &reference::matmul(&left, &right));
    check(node!(Op::MatMul, ramp(&[2, 0]), ramp(&[0, 1])), &[0.0f32; 2], &[2, 1]);
    check(node!(Op::MatMul, counting(&[2, 3]), counting(&[3, 2])), &[10i64, 13, 28, 40], &[2, 2]);
    check(node!(Op::MatMul, counting(&[3]), counting(&[2, 3, 1])), &[5i64, 14], &[2, 1]);
    check(node!(Op::MatMul, counting(&[3]), counting(&[3])), &[5i64], &[]);
}

#[test]
fn softmax() {
    let x = noise(1, &[2, 3, 5]);
    assert_close(&node!(Op::Softmax { axis: 1 }, x), &reference::softmax(&x, 1));
    let logs = reference::map(&reference::softmax(&x, 2), f64::ln);
    assert_close(&node!(Op::LogSoftmax { axis: -1 }, x), &logs);
}

#[test]
fn layer_norm() {
    let x = noise(1, &[2, 3, 5]);
    let scale = noise(2, &[3, 5]);
    let bias = noise(3, &[5]);
    let rows = x.reshape(&[2, 15]).unwrap();
    let normalised = reference::normalise(&rows, 1, 1e-5).reshape(&[2, 3, 5]).unwrap();
    let scaled = reference::zip(&normalised, &scale, |value, scale| value * scale);
    let want = reference::zip(&scaled, &bias, |value, bias| value + bias);
    assert_close(&node!(Op::LayerNorm(LayerNorm::new().axis(1)), x, scale, bias), &want);
}

#[test]
fn a_layer_norm_gives_its_statistics() {
    let op = Op::LayerNorm(LayerNorm::new().epsilon(0.0));
    let outputs = outputs_of(op, &[vector(&[1.0f32, 5.0]).into()]);
    let mean = vector(&[3.0f32]);
    let inverse_deviation = vector(&[0.5f32]);
    assert_eq!(outputs[1..], [mean.into(), inverse_deviation.into()]);
}
