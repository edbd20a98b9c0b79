//! Each operator alone: folded, planned, and waiting for data.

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

fn counting(shape: &[usize]) -> Tensor<i64> {
    node!(Op::Cast(ElementType::I64), ramp(shape))
}

#[track_caller]
fn check<T: Element>(got: Tensor<T>, values: &[T], shape: &[usize]) {
    assert_eq!((got.shape(), &got.to_vec()[..]), (shape, values));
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
    let (a, b) = (tensor(&[-7i64, 7], &[2, 1]), list(&[2, -3]));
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
        check::<i64>(node!(op, a, b), &want, &[2, 2]);
    }
    check(node!(Op::Pow, list(&[4, 9]), vector(&[0.5f32, 2.0])), &[2i64, 81], &[2]);
    check(node!(Op::Pow, vector(&[-2.0f32, 3.0]), Tensor::scalar(3i64)), &[-8.0f32, 27.0], &[2]);
    let (x, [low, high]) = (vector(&[-3.0f32, 0.5, 3.0]), [-1.0f32, 1.0].map(Tensor::scalar));
    check(node!(Op::Clip, x, low, high), &[-1.0f32, 0.5, 1.0], &[3]);
    check(node!(Op::Clip, x, high, low), &[-1.0f32; 3], &[3]);
}

#[test]
fn half_precision_computes_by_way_of_f32() {
    let [a, b, sum] = [[1.5, -2.0], [0.25, 8.0], [1.75, 6.0]].map(|pair| pair.map(f16::from_f32));
    check(node!(Op::Add, vector(&a), vector(&b)), &sum, &[2]);
    check(node!(Op::MatMul, vector(&a), tensor(&b, &[2, 1])), &[f16::from_f32(-15.625)], &[1]);
}

#[test]
fn half_precision_is_not_rounded_by_moving_it() {
    let [large, one] = [2048.0, 1.0].map(|value| vector(&[f16::from_f32(value)]));
    let mut s = Sketch::default();
    let x = s.input(large.clone());
    let odd = s.with(Op::Add, x, one.clone());
    let moved = s.op(Op::Flatten { axis: 0 }, &[odd]);
    let moved = s.op(Op::Concat { axis: 0 }, &[moved, moved]);
    let kept = s.with(Op::Sub, moved, large);
    let wide = s.op(Op::Cast(ElementType::F32), &[odd]);
    let narrow = s.op(Op::Cast(ElementType::F16), &[wide]);
    let rounded = s.op(Op::Cast(ElementType::F32), &[narrow]);
    let outputs = s.try_run(&[kept, wide, rounded]).unwrap();
    assert_eq!(outputs.tensor::<f16>("y0").unwrap().to_vec(), [f16::ONE; 2]);
    assert_eq!(outputs.tensor::<f32>("y1").unwrap().to_vec(), [2049.0]);
    assert_eq!(outputs.tensor::<f32>("y2").unwrap().to_vec(), [2048.0]);
}

#[test]
fn a_scattered_mean_counts_the_old_element() {
    let (mean, rows) = (Op::ScatterNd(Some(Reduction::Mean)), tensor(&[0i64, -2], &[2, 1]));
    let [data, updates] =
        [[1.0f32, 2.0, 3.0, 4.0], [3.0, 4.0, 5.0, 6.0]].map(|v| tensor(&v, &[2, 2]));
    check(node!(mean.clone(), data, rows, updates), &[3.0f32, 4.0, 3.0, 4.0], &[2, 2]);
    check(node!(mean.clone(), list(&[-1, 7]), rows, list(&[0, 0])), &[-1i64, 7], &[2]);
    let largest = vector(&[i64::MAX; 2]);
    check(node!(mean, largest, rows, largest), &[i64::MAX; 2], &[2]);
}

#[test]
fn masks() {
    let (x, zero) = (vector(&[f32::NEG_INFINITY, 0.0, f32::INFINITY]), Tensor::scalar(0.0f32));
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
    let (p, q) = (vector(&[true, true, false]), vector(&[true, false, false]));
    check(node!(Op::And, p, q), &[true, false, false], &[3]);
    check(node!(Op::Or, p, q), &[true, true, false], &[3]);
    check(node!(Op::Xor, p, q), &[false, true, false], &[3]);
    check(node!(Op::Equal, p, q), &[true, false, true], &[3]);
    check(node!(Op::Not, p), &[false, false, true], &[3]);
    check(node!(Op::Where, q, list(&[1, 2, 3]), Tensor::scalar(9i64)), &[1i64, 9, 9], &[3]);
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
        let [start, end, axis, step] = [start, end, 0, step].map(|one| list(&[one]));
        let sliced: Tensor<i64> = node!(Op::Slice, counting(&[5]), start, end, axis, step);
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
    check(
        node!(Op::GatherElements { axis: 0 }, x, tensor(&[1i64, 0], &[1, 2])),
        &[3i64, 1],
        &[1, 2],
    );
    let rows = tensor(&[1i64, 1], &[2, 1]);
    check(node!(Op::GatherNd { batch_axes: 0 }, x, rows), &[3i64, 4, 5, 3, 4, 5], &[2, 3]);
    check(node!(Op::GatherNd { batch_axes: 1 }, x, rows), &[1i64, 4], &[2]);
    check(node!(Op::ScatterNd(Some(Reduction::Sum)), x, rows, x), &[0i64, 1, 2, 6, 9, 12], &[2, 3]);
    let corner = tensor(&[0i64, -1], &[1, 2]);
    check(node!(Op::ScatterNd(None), x, corner, list(&[9])), &[0i64, 1, 9, 3, 4, 5], &[2, 3]);
    check(
        node!(Op::Triangle { upper: true }, x, Tensor::scalar(1i64)),
        &[0i64, 1, 2, 0, 0, 5],
        &[2, 3],
    );
    check(node!(Op::Triangle { upper: false }, x), &[0i64, 0, 0, 3, 4, 0], &[2, 3]);
}

#[test]
fn reductions() {
    let (x, rows) = (tensor(&[3.0f32, -4.0, 12.0, 5.0], &[2, 2]), list(&[-1]));
    let cases = [
        (Reduction::Sum, [-1.0f32, 17.0]),
        (Reduction::Mean, [-0.5, 8.5]),
        (Reduction::Product, [-12.0, 60.0]),
        (Reduction::Max, [3.0, 12.0]),
        (Reduction::Min, [-4.0, 5.0]),
        (Reduction::L2, [5.0, 13.0]),
    ];
    for (reduction, want) in cases {
        check(node!(Op::Reduce(reduction, Reduce::new().keep_axes(false)), x, rows), &want, &[2]);
    }
    check(node!(Op::Reduce(Reduction::Sum, Reduce::new()), x), &[16.0f32], &[1, 1]);
    let over_none = Op::Reduce(Reduction::L2, Reduce::new().empty_means_none(true));
    check(node!(over_none, x), &[3.0f32, 4.0, 12.0, 5.0], &[2, 2]);
    let largest = Op::Reduce(Reduction::Max, Reduce::new());
    check(node!(largest.clone(), ramp(&[1, 0]), rows), &[f32::NEG_INFINITY], &[1, 1]);
    check(node!(largest, vector(&[false, true])), &[true], &[1]);
    let ties = list(&[1, 5, 1, 5]);
    check(node!(Op::ArgMax(ArgExtreme::new()), ties), &[1i64], &[1]);
    check(node!(Op::ArgMin(ArgExtreme::new().last(true).keep_axis(false)), ties), &[2i64], &[]);
}

#[test]
fn sequences() {
    let [start, limit, step] = [10i32, 3, -3].map(Tensor::scalar);
    check(node!(Op::Range, start, limit, step), &[10i32, 7, 4], &[3]);
    let (x, axis) = (counting(&[3, 2]), Tensor::scalar(0i64));
    check(node!(Op::CumSum(CumSum::new()), x, axis), &[0i64, 1, 2, 4, 6, 9], &[3, 2]);
    let backwards = Op::CumSum(CumSum::new().exclusive(true).reverse(true));
    check(node!(backwards, x, axis), &[6i64, 8, 4, 5, 0, 0], &[3, 2]);
    let inputs = [tensor(&[1i64, 8, 7, 2, 7, 9], &[3, 2]).into(), list(&[2]).into()];
    let want = [[7i64, 9, 7, 8], [1, 2, 2, 0]].map(|values| tensor(&values, &[2, 2]).into());
    assert_eq!(outputs_of(Op::TopK(TopK::new().axis(0)), &inputs), want);
}

#[test]
fn suppression_keeps_the_best_of_overlapping_boxes() {
    let boxes =
        tensor(&[0.0f32, 0.0, 1.0, 1.0, 1.0, 1.1, 0.0, 0.1, 5.0, 5.0, 6.0, 6.0], &[1, 3, 4]);
    let scores = tensor(&[0.8f32, 0.9, 0.5, 0.7, 0.1, 0.2], &[1, 2, 3]);
    let [overlap, threshold] = [0.5f32, 0.3].map(Tensor::scalar);
    let kept = node!(
        Op::NonMaxSuppression(BoxFormat::Corners),
        boxes,
        scores,
        list(&[9]),
        overlap,
        threshold
    );
    check(kept, &[0i64, 0, 1, 0, 0, 2, 0, 1, 0], &[3, 3]);
}

#[test]
fn matrix_products() {
    let (left, right) = (noise(1, &[2, 5, 19]), noise(2, &[19, 33]));
    assert_close(&node!(Op::MatMul, left, right), &reference::matmul(&left, &right));
    check(node!(Op::MatMul, ramp(&[2, 0]), ramp(&[0, 1])), &[0.0f32; 2], &[2, 1]);
    check(node!(Op::MatMul, counting(&[2, 3]), counting(&[3, 2])), &[10i64, 13, 28, 40], &[2, 2]);
    check(node!(Op::MatMul, counting(&[3]), counting(&[2, 3, 1])), &[5i64, 14], &[2, 1]);
    check(node!(Op::MatMul, counting(&[3]), counting(&[3])), &[5i64], &[]);
}

#[test]
fn softmax_and_layer_norm() {
    let x = noise(1, &[2, 3, 5]);
    assert_close(&node!(Op::Softmax { axis: 1 }, x), &reference::softmax(&x, 1));
    let logs = reference::map(&reference::softmax(&x, 2), f64::ln);
    assert_close(&node!(Op::LogSoftmax { axis: -1 }, x), &logs);

    let (scale, bias) = (noise(2, &[3, 5]), noise(3, &[5]));
    let want =
        reference::normalise(&x.reshape(&[2, 15]).unwrap(), 1, 1e-5).reshape(&[2, 3, 5]).unwrap();
    let want = reference::zip(&reference::zip(&want, &scale, |a, b| a * b), &bias, |a, b| a + b);
    assert_close(&node!(Op::LayerNorm(LayerNorm::new().axis(1)), x, scale, bias), &want);
    let outputs =
        outputs_of(Op::LayerNorm(LayerNorm::new().epsilon(0.0)), &[vector(&[1.0f32, 5.0]).into()]);
    assert_eq!(outputs[1..], [vector(&[3.0f32]).into(), vector(&[0.5f32]).into()]);
}
