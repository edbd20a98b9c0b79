//! Values at the ends of their types' ranges, where a conversion or a fold can lose them.

use bandwise_graph::Op;
use bandwise_graph::op::{Conv, ConvTranspose, Interpolation, Norm, Resize};
use bandwise_storage::{Element, ElementType, f16};
use bandwise_tensor::Tensor;

use crate::support::{Sketch, list, node, tensor};

fn vector<T: Element>(values: &[T]) -> Tensor<T> {
    tensor(values, &[values.len()])
}

/// Asserts that each element is within a millionth of the wanted one, however large that is.
#[track_caller]
fn assert_relative(got: Tensor, want: &[f32]) {
    assert_eq!(got.len(), want.len());
    for (got, want) in got.iter().zip(want) {
        assert!((got - want).abs() <= 1e-6 * want.abs(), "{got} is not {want}");
    }
}

#[test]
fn tests_of_a_half_see_what_a_half_holds() {
    let halves = |values: [f32; 3]| vector(&values.map(f16::from_f32));
    let is_inf = Op::IsInf { positive: true, negative: true };
    let mut sketch = Sketch::default();
    // The squares are 90000, which overflows, 2209, which rounds to 2208, and 4.
    let x = sketch.input(halves([300.0, 47.0, 2.0]));
    // Each test reads squares of its own.
    let direct = sketch.op(Op::Mul, &[x, x]);
    let moved = sketch.op(Op::Mul, &[x, x]);
    let compared = sketch.op(Op::Mul, &[x, x]);
    let wide = sketch.op(Op::Cast(ElementType::F32), &[moved]);
    let wide = sketch.op(Op::Identity, &[wide]);
    let masks = [
        (sketch.op(is_inf.clone(), &[direct]), [true, false, false]),
        (sketch.op(is_inf, &[wide]), [true, false, false]),
        (sketch.with(Op::Equal, compared, halves([f32::INFINITY, 2208.0, 4.0])), [true; 3]),
    ];
    for (mask, want) in masks {
        let outputs = sketch.try_run(&[mask]).unwrap();
        assert_eq!(outputs.tensor::<bool>("y0").unwrap().to_vec(), want);
    }
}

#[test]
fn a_float_is_raised_to_the_whole_of_its_exponent() {
    let power_bits = |base: f32, exponent: i64| -> u32 {
        let result: Tensor = node!(Op::Pow, vector(&[base]), list(&[exponent]));
        result.to_vec()[0].to_bits()
    };
    for odd in [(1 << 24) + 1, (1 << 53) + 1, i64::MAX] {
        assert_eq!(power_bits(-1.0, odd), (-1.0f32).to_bits());
        assert_eq!(power_bits(-1.0, -odd), (-1.0f32).to_bits());
        assert_eq!(power_bits(-0.0, odd), (-0.0f32).to_bits());
        assert_eq!(power_bits(-0.0, -odd), f32::NEG_INFINITY.to_bits());
        assert_eq!(power_bits(-2.0, odd - 1), f32::INFINITY.to_bits());
    }

    let base = -1.0 - f32::EPSILON;
    let odd = (1i32 << 29) + 31;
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
    let linear = resize(Interpolation::Linear);
    let twice = vector(&[2.0f32]);
    assert_eq!(node!(linear.clone(), vector(&[0u8, 101]), twice), vector(&[0u8, 25, 76, 101]));

    let above_least = |offsets: &[i32]| -> Tensor<i32> {
        offsets.iter().map(|offset| i32::MIN + offset).collect()
    };
    assert_eq!(node!(linear.clone(), above_least(&[1, 5]), twice), above_least(&[1, 2, 4, 5]));
    assert_eq!(node!(linear, list(&[i64::MAX - 1]), vector(&[1.0f32])), list(&[i64::MAX - 1]));

    // The exact results are 255 times -0.105, 0.227, 0.773 and 1.105.
    let cubic = resize(Interpolation::Cubic { coefficient: -0.75, exclude_outside: false });
    assert_eq!(node!(cubic, vector(&[0u8, 255]), twice), vector(&[0u8, 58, 197, 255]));
}

#[test]
fn a_scale_stays_out_of_weights_that_it_would_overflow_or_flush() {
    let kinds = [
        (Op::Conv(Conv::new()), [2, 1, 1, 1]),
        (Op::ConvTranspose(ConvTranspose::new()), [1, 2, 1, 1]),
    ];
    for (conv, shape) in kinds {
        for size in [1e30f32, 1e-30] {
            let mut sketch = Sketch::default();
            let x = sketch.input(tensor(&[1.0 / size], &[1, 1, 1, 1]));
            let y = sketch.with(conv.clone(), x, tensor(&[1.0, size], &shape));
            let once = sketch.by(Op::Mul, y, size);
            assert_relative(sketch.run(once), &[1.0, size]);

            let factor = size.powf(0.2);
            let first = sketch.by(Op::Mul, y, factor);
            let twice = sketch.by(Op::Mul, first, factor);
            assert_relative(sketch.run(twice), &[1.0 / size, 1.0].map(|y| y * factor.powi(2)));

            // Only the channel with the moderate weight is scaled, so this one folds.
            let harmless = sketch.with(Op::Mul, y, tensor(&[size, 1.0], &[2, 1, 1]));
            assert_eq!(sketch.steps(harmless).len(), 1);
        }
    }
}

#[test]
fn a_scale_stays_out_of_a_bias_that_it_would_overflow() {
    let mut sketch = Sketch::default();
    let x = sketch.input(tensor(&[-1e30f32], &[1, 1, 1, 1]));
    let weights = sketch.graph.constant(tensor(&[1.0f32], &[1, 1, 1, 1]));
    let bias = sketch.graph.constant(vector(&[1e30f32]));
    let y = sketch.op(Op::Conv(Conv::new()), &[x, weights, bias]);
    let y = sketch.by(Op::Mul, y, 1e20);
    assert_eq!(sketch.run(y).to_vec(), [0.0]);
}

#[test]
fn a_batch_norm_keeps_an_extreme_gain_apart_from_its_deviation() {
    struct Case {
        input: f32,
        gain: f32,
        bias: f32,
        mean: f32,
        variance: f32,
        want: f32,
    }
    let cases = [
        Case { input: 1e-20, gain: 1e30, bias: 0.0, mean: 0.0, variance: 1e-30, want: 1e25 },
        Case { input: 1e30, gain: 1e-30, bias: 0.0, mean: 0.0, variance: 1e30, want: 1e-15 },
        Case { input: 1e30, gain: 1e20, bias: 5.0, mean: 1e30, variance: 1.0, want: 5.0 },
    ];
    for case in cases {
        let mut sketch = Sketch::default();
        let input = sketch.input(tensor(&[case.input], &[1, 1, 1, 1]));
        // This convolution changes nothing, but offers the norm some weights to fold into.
        let convolved = sketch.with(Op::Conv(Conv::new()), input, tensor(&[1.0f32], &[1, 1, 1, 1]));
        for x in [input, convolved] {
            let mut inputs = vec![x];
            for parameter in [case.gain, case.bias, case.mean, case.variance] {
                inputs.push(sketch.graph.constant(vector(&[parameter])));
            }
            let y = sketch.op(Op::BatchNorm(Norm::new().epsilon(0.0)), &inputs);
            assert_relative(sketch.run(y), &[case.want]);
        }
    }
}

#[test]
fn attention_leaves_an_extreme_scale_on_its_queries() {
    let mut sketch = Sketch::default();
    let queries = sketch.input(tensor(&[1e30f32], &[1, 1]));
    let keys = sketch.input(tensor(&[1e10f32, -1e10], &[1, 2]));
    let values = sketch.input(tensor(&[3.0f32, 7.0], &[2, 1]));
    let queries = sketch.by(Op::Mul, queries, 1e-30);
    let scores = sketch.op(Op::MatMul, &[queries, keys]);
    let weights = sketch.op(Op::Softmax { axis: -1 }, &[scores]);
    let y = sketch.op(Op::MatMul, &[weights, values]);
    assert_eq!(sketch.run(y).to_vec(), [3.0]);
}
