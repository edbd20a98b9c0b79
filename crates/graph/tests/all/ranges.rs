//! Values at the ends of their types' ranges, where a conversion or a fold can lose them.

use bandwise_graph::op::{Conv, ConvTranspose, Interpolation, Norm, Resize};
use bandwise_graph::{Op, Value};
use bandwise_storage::{Element, ElementType, f16};
use bandwise_tensor::Tensor;

use crate::support::{Sketch, list, node, tensor};

fn vector<T: Element>(values: &[T]) -> Tensor<T> {
    tensor(values, &[values.len()])
}

#[track_caller]
fn assert_relative(got: Tensor, want: &[f32]) {
    let close = |(got, want): (&f32, &f32)| (got - want).abs() <= 1e-6 * want.abs();
    assert!(got.len() == want.len() && got.iter().zip(want).all(close), "{:?}", got.to_vec());
}

#[test]
fn tests_of_a_half_see_what_a_half_holds() {
    let halves = |values: [f32; 3]| vector(&values.map(f16::from_f32));
    let is_inf = Op::IsInf { positive: true, negative: true };
    let mut s = Sketch::default();
    // The squares are 90000, which overflows, 2209, which rounds to 2208, and 4.
    let x = s.input(halves([300.0, 47.0, 2.0]));
    let [direct, moved, compared] = [(); 3].map(|()| s.op(Op::Mul, &[x, x]));
    let wide = s.op(Op::Cast(ElementType::F32), &[moved]);
    let wide = s.op(Op::Identity, &[wide]);
    let masks = [
        (s.op(is_inf.clone(), &[direct]), [true, false, false]),
        (s.op(is_inf, &[wide]), [true, false, false]),
        (s.with(Op::Equal, compared, halves([f32::INFINITY, 2208.0, 4.0])), [true; 3]),
    ];
    for (mask, want) in masks {
        assert_eq!(s.try_run(&[mask]).unwrap().tensor::<bool>("y0").unwrap().to_vec(), want);
    }
}

#[test]
fn a_float_is_raised_to_the_whole_of_its_exponent() {
    let power = |base: f32, exponent: i64| -> u32 {
        let result: Tensor = node!(Op::Pow, vector(&[base]), list(&[exponent]));
        result.to_vec()[0].to_bits()
    };
    for odd in [(1 << 24) + 1, (1 << 53) + 1, i64::MAX] {
        for (base, up, down) in [(-1.0f32, -1.0f32, -1.0f32), (-0.0, -0.0, f32::NEG_INFINITY)] {
            assert_eq!([power(base, odd), power(base, -odd)], [up, down].map(f32::to_bits));
        }
        assert_eq!(power(-2.0, odd - 1), f32::INFINITY.to_bits());
    }
    let (base, odd) = (-1.0 - f32::EPSILON, (1i32 << 29) + 31);
    let want = [f64::from(base).powf(odd.into()) as f32];
    assert_relative(node!(Op::Pow, vector(&[base]), vector(&[odd])), &want);
    assert_relative(node!(Op::Pow, vector(&[base]), list(&[odd.into()])), &want);
    assert_relative(node!(Op::Pow, vector(&[base]), vector(&[f64::from(odd)])), &want);
    assert_eq!(node!(Op::Pow, vector(&[-1.0f64]), vector(&[u64::MAX])), vector(&[-1.0f64]));
}

#[test]
fn an_integer_is_raised_to_the_whole_of_its_exponent() {
    let exponents = list(&[1 << 32, 1 << 31, -1]);
    assert_eq!(node!(Op::Pow, vector(&[0i32, 3, 3]), exponents), vector(&[0i32, 1, 0]));
    let want = vector(&[3i8.wrapping_pow(201), -1]);
    assert_eq!(node!(Op::Pow, vector(&[3i8, -1]), vector(&[201u8])), want);
    let powers: Tensor<u64> = node!(Op::Pow, vector(&[u64::MAX, 1, 3]), list(&[-1, -1, 4]));
    assert_eq!(powers.to_vec(), [0, 1, 81]);
}

#[test]
fn a_range_counts_exactly() {
    // The f32 nearest to 1/49 is below it, so 49 steps stay below 1.
    let [start, limit, step] = [0.0f32, 1.0, 1.0 / 49.0].map(Tensor::scalar);
    let fractions: Tensor = node!(Op::Range, start, limit, step);
    assert_eq!(fractions.len(), 50);
    let [start, limit, step] = [1, u64::MAX, 1 << 63].map(Tensor::scalar);
    assert_eq!(node!(Op::Range, start, limit, step), vector(&[1, (1u64 << 63) + 1]));
}

#[test]
fn interpolated_integers_round_and_saturate() {
    let resize = |interpolation| Op::Resize(Resize::new().interpolation(interpolation));
    let (linear, twice) = (resize(Interpolation::Linear), vector(&[2.0f32]));
    assert_eq!(node!(linear.clone(), vector(&[0u8, 101]), twice), vector(&[0u8, 25, 76, 101]));
    let far = |steps: &[i32]| vector(&steps.iter().map(|by| i32::MIN + by).collect::<Vec<_>>());
    assert_eq!(node!(linear.clone(), far(&[1, 5]), twice), far(&[1, 2, 4, 5]));
    assert_eq!(node!(linear, list(&[i64::MAX - 1]), vector(&[1.0f32])), list(&[i64::MAX - 1]));
    // Of 255 times -0.105, 0.227, 0.773 and 1.105.
    let cubic = resize(Interpolation::Cubic { coefficient: -0.75, exclude_outside: false });
    assert_eq!(node!(cubic, vector(&[0u8, 255]), twice), vector(&[0u8, 58, 197, 255]));
}

fn batch_norm(s: &mut Sketch, x: Value, parameters: [f32; 4]) -> Value {
    let [gain, bias, mean, variance] = parameters.map(|value| s.graph.constant(vector(&[value])));
    s.op(Op::BatchNorm(Norm::new().epsilon(0.0)), &[x, gain, bias, mean, variance])
}

#[test]
fn a_scale_stays_out_of_weights_that_it_would_overflow_or_flush() {
    let kinds = [
        (Op::Conv(Conv::new()), [2, 1, 1, 1]),
        (Op::ConvTranspose(ConvTranspose::new()), [1, 2, 1, 1]),
    ];
    for (conv, shape) in kinds {
        for size in [1e30f32, 1e-30] {
            let mut s = Sketch::default();
            let x = s.input(tensor(&[1.0 / size], &[1, 1, 1, 1]));
            let y = s.with(conv.clone(), x, tensor(&[1.0, size], &shape));
            let once = s.by(Op::Mul, y, size);
            assert_relative(s.run(once), &[1.0, size]);
            let twice = (0..2).fold(y, |y, _| s.by(Op::Mul, y, size.powf(0.2)));
            assert_relative(s.run(twice), &[1.0 / size, 1.0].map(|y| y * size.powf(0.2).powi(2)));
            // Only the channel with the moderate weight is scaled, so this one folds.
            let harmless = s.with(Op::Mul, y, tensor(&[size, 1.0], &[2, 1, 1]));
            assert_eq!(s.steps(harmless).len(), 1);
        }
    }
}

#[test]
fn a_scale_stays_out_of_a_bias_that_it_would_overflow() {
    let mut s = Sketch::default();
    let x = s.input(tensor(&[-1e30f32], &[1, 1, 1, 1]));
    let weights = s.graph.constant(tensor(&[1.0f32], &[1, 1, 1, 1]));
    let bias = s.graph.constant(vector(&[1e30f32]));
    let y = s.op(Op::Conv(Conv::new()), &[x, weights, bias]);
    let y = s.by(Op::Mul, y, 1e20);
    assert_eq!(s.run(y).to_vec(), [0.0]);
}

#[test]
fn a_batch_norm_keeps_an_extreme_gain_apart_from_its_deviation() {
    let cases = [
        (1e-20f32, [1e30, 0.0, 0.0, 1e-30], 1e25),
        (1e30, [1e-30, 0.0, 0.0, 1e30], 1e-15),
        (1e30, [1e20, 5.0, 1e30, 1.0], 5.0),
    ];
    for (input, parameters, want) in cases {
        let mut s = Sketch::default();
        let x = s.input(tensor(&[input], &[1, 1, 1, 1]));
        let same = s.with(Op::Conv(Conv::new()), x, tensor(&[1.0f32], &[1, 1, 1, 1]));
        for x in [x, same] {
            let y = batch_norm(&mut s, x, parameters);
            assert_relative(s.run(y), &[want]);
        }
    }
}

#[test]
fn attention_leaves_an_extreme_scale_on_its_queries() {
    let mut s = Sketch::default();
    let queries = s.input(tensor(&[1e30f32], &[1, 1]));
    let keys = s.input(tensor(&[1e10f32, -1e10], &[1, 2]));
    let values = s.input(tensor(&[3.0f32, 7.0], &[2, 1]));
    let queries = s.by(Op::Mul, queries, 1e-30);
    let scores = s.op(Op::MatMul, &[queries, keys]);
    let weights = s.op(Op::Softmax { axis: -1 }, &[scores]);
    let y = s.op(Op::MatMul, &[weights, values]);
    assert_eq!(s.run(y).to_vec(), [3.0]);
}
