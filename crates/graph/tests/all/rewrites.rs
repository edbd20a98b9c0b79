//! Each rewrite happens where it should, only there, and gives the right values.

use bandwise_graph::op::{Conv, ConvTranspose, LayerNorm, Norm, PadMode, Reduce, Reduction};
use bandwise_graph::{Op, Options, Value};
use bandwise_simd::{Activation, Isa};
use bandwise_tensor::Tensor;

use crate::reference::{self, gelu, map, sigmoid, zip};
use crate::support::{RESHAPE, Sketch, assert_close, list, noise, tensor};

#[track_caller]
fn check(sketch: &Sketch, output: Value, steps: &[&str], want: &Tensor) {
    assert_eq!(sketch.steps(output), steps);
    assert_close(&sketch.run(output), want);
}

/// For nets of image nodes, which may run as fewer steps than they have nodes.
#[track_caller]
fn check_image(sketch: &Sketch, output: Value, most_steps: usize, want: &Tensor) {
    let steps = sketch.steps(output);
    assert!(steps.len() <= most_steps, "{steps:?}");
    assert_close(&sketch.run(output), want);
}

fn sum(left: &Tensor, right: &Tensor) -> Tensor {
    zip(left, right, |a, b| a + b)
}

#[test]
fn spelled_out_activations_become_one_step() {
    let data = map(&noise(1, &[5, 9]), |x| 4.0 * x);
    let mut s = Sketch::default();
    let x = s.input(data.clone());

    let gate = s.op(Activation::Sigmoid, &[x]);
    let silu = s.op(Op::Mul, &[gate, x]);
    check(&s, silu, &["Map"], &map(&data, |x| x * sigmoid(x)));

    let shifted = s.by(Op::Add, x, 3.0);
    let clamped = s.op(Activation::Relu6, &[shifted]);
    let product = s.op(Op::Mul, &[x, clamped]);
    let hard_swish = s.by(Op::Div, product, 6.0);
    check(&s, hard_swish, &["Map"], &map(&data, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0));
    let gate = s.by(Op::Div, clamped, 6.0);
    let hard_swish = s.op(Op::Mul, &[gate, x]);
    check(&s, hard_swish, &["Map"], &map(&data, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0));

    let scaled = s.by(Op::Div, x, std::f32::consts::SQRT_2);
    let curve = s.op(Op::Erf, &[scaled]);
    let gate = s.by(Op::Add, curve, 1.0);
    let product = s.op(Op::Mul, &[x, gate]);
    let half_last = s.by(Op::Mul, product, 0.5);
    check(&s, half_last, &["Map"], &map(&data, gelu));
    let not_gelu = s.by(Op::Mul, product, 0.4);
    assert_close(&s.run(not_gelu), &map(&data, |x| 0.8 * gelu(x)));

    let cube = s.by(Op::Pow, x, 3.0);
    let cube = s.by(Op::Mul, cube, 0.044715);
    let cubic = s.op(Op::Add, &[x, cube]);
    let cubic = s.by(Op::Mul, cubic, 0.797_884_6);
    let curve = s.op(Activation::Tanh, &[cubic]);
    let (gate, half) = (s.by(Op::Add, curve, 1.0), s.by(Op::Mul, x, 0.5));
    let approximate = s.op(Op::Mul, &[half, gate]);
    let want = map(&data, |x| x / 2.0 * (1.0 + (0.7978846 * (x + 0.044715 * x * x * x)).tanh()));
    check(&s, approximate, &["Map"], &want);
}

#[test]
fn spelled_out_layer_norm_becomes_one_step() {
    for (axis, vector) in [(2, &[7][..]), (1, &[5, 1])] {
        let (data, scale, bias) = (noise(1, &[2, 5, 7]), noise(2, vector), noise(3, vector));
        let mut s = Sketch::default();
        let x = s.input(data.clone());
        let mean = |s: &mut Sketch, x| {
            s.with(Op::Reduce(Reduction::Mean, Reduce::new()), x, list(&[axis]))
        };
        let average = mean(&mut s, x);
        let centred = s.op(Op::Sub, &[x, average]);
        let squares = s.by(Op::Pow, centred, 2.0);
        let variance = mean(&mut s, squares);
        let variance = s.by(Op::Add, variance, 0.01);
        let deviation = s.op(Op::Sqrt, &[variance]);
        let y = s.op(Op::Div, &[centred, deviation]);
        let y = s.with(Op::Mul, y, scale.clone());
        let y = s.with(Op::Add, y, bias.clone());
        let want = zip(&reference::normalise(&data, axis as usize, 0.01), &scale, |a, b| a * b);
        check(&s, y, &["LayerNorm"], &sum(&want, &bias));
    }
}

#[test]
fn an_epilogue_gives_the_bits_of_separate_nodes() {
    let (data, weights, bias) = (noise(1, &[2, 9, 20]), noise(2, &[20, 20]), noise(3, &[20]));
    let mut s = Sketch::default();
    let x = s.input(data.clone());
    let product = s.with(Op::MatMul, x, weights.clone());
    let biased = s.with(Op::Add, product, bias.clone());
    let joined = s.op(Op::Add, &[x, biased]);
    let active = s.op(Activation::Gelu, &[joined]);
    let y = s.op(Op::Add, &[active, x]);
    let want = sum(&sum(&reference::matmul(&data, &weights), &bias), &data);
    check(&s, y, &["MatMul"], &sum(&map(&want, gelu), &data));
    let separate = s.try_run(&[y, product, biased, joined, active]).unwrap();
    assert_eq!(*separate.tensor("y0").unwrap(), s.run(y));
    assert_close(separate.tensor("y3").unwrap(), &want);
}

#[test]
fn padding_batch_norm_residual_and_activation_join_a_convolution() {
    let (data, weights, gain) = (noise(1, &[2, 4, 5, 6]), noise(2, &[4, 4, 3, 3]), noise(3, &[4]));
    let mut s = Sketch::default();
    let x = s.input(data.clone());
    let y = s.with(Op::Pad(PadMode::Constant), x, list(&[0, 0, 1, 1, 0, 0, 1, 1]));
    let y = s.with(Op::Conv(Conv::new()), y, weights.clone());
    let [bias, mean, variance] =
        [1.0f32, 0.5, 3.0].map(|all| s.graph.constant(tensor(&[all; 4], &[4])));
    let scale = s.graph.constant(gain.clone());
    let y = s.op(Op::BatchNorm(Norm::new().epsilon(1.0)), &[y, scale, bias, mean, variance]);
    let y = s.op(Op::Add, &[y, x]);
    let y = s.op(Activation::Relu, &[y]);
    let want = reference::conv(&data, &weights, 1, 1);
    let want =
        zip(&want, &gain.reshape(&[4, 1, 1]).unwrap(), |x, gain| (x - 0.5) / 2.0 * gain + 1.0);
    check_image(&s, y, 1, &zip(&want, &data, |a, b| (a + b).max(0.0)));
}

#[test]
fn a_scale_joins_a_grouped_transposed_convolution() {
    let (mut s, scale) = (Sketch::default(), noise(3, &[6, 1, 1]));
    let x = s.input(noise(1, &[1, 4, 3, 3]));
    let spread =
        s.with(Op::ConvTranspose(ConvTranspose::new().groups(2)), x, noise(2, &[4, 3, 2, 2]));
    let y = s.with(Op::Mul, spread, scale.clone());
    check_image(&s, y, 1, &zip(&s.run(spread), &scale, |a, b| a * b));
}

#[test]
fn an_activation_moves_up_through_views() {
    let (data, weights) = (noise(1, &[4, 5]), noise(2, &[5, 6]));
    let mut s = Sketch::default();
    let x = s.input(data.clone());
    let y = s.with(Op::MatMul, x, weights.clone());
    let y = s.with(RESHAPE, y, list(&[2, 2, 6]));
    let y = s.transpose(y, &[2, 0, 1]);
    let y = s.op(Activation::Sigmoid, &[y]);
    let want = reference::matmul(&data, &weights)
        .reshape(&[2, 2, 6])
        .unwrap()
        .permute(&[2, 0, 1])
        .unwrap();
    check(&s, y, &["MatMul"], &map(&want, sigmoid));
}

#[test]
fn subnormal_weights_become_zero() {
    let mut s = Sketch::default();
    let x = s.input(tensor(&[1e30f32], &[1, 1]));
    let y = s.with(Op::MatMul, x, tensor(&[1e-39f32, 2.0], &[1, 2]));
    assert_eq!(s.run(y).to_vec(), [0.0, 2e30]);
}

#[test]
fn a_subnormal_bias_becomes_zero_but_other_readers_keep_it() {
    let mut s = Sketch::default();
    let x = s.input(tensor(&[0.0f32, 0.0], &[1, 2]));
    let tiny = s.graph.constant(tensor(&[1e-39f32, 2.0], &[2]));
    let product = s.with(Op::MatMul, x, noise(1, &[2, 2]));
    let (biased, guarded) = (s.op(Op::Add, &[product, tiny]), s.op(Op::Add, &[x, tiny]));
    let outputs = s.try_run(&[biased, guarded]).unwrap();
    assert_eq!(outputs.tensor::<f32>("y0").unwrap().to_vec(), [0.0, 2.0]);
    assert_eq!(outputs.tensor::<f32>("y1").unwrap().to_vec(), [1e-39, 2.0]);
}

/// Self-attention over `[batch, len, 3 * 8]`, in the form of PyTorch's newer or older exporter.
fn attention(s: &mut Sketch, inputs: [Value; 3], mask: Value, len: i64, newer: bool) -> Value {
    let [queries, keys, values] = inputs.map(|x| {
        let heads = s.with(RESHAPE, x, list(&[0, 0, 3, 8]));
        s.transpose(heads, &[0, 2, 1, 3])
    });
    let scores = if newer {
        let keys = s.with(RESHAPE, keys, list(&[-1, len, 8]));
        let keys = s.transpose(keys, &[0, 2, 1]);
        let keys = s.with(RESHAPE, keys, list(&[-1, 3, 8, len]));
        let factors = [queries, keys].map(|factor| s.by(Op::Mul, factor, 0.5));
        s.op(Op::MatMul, &factors)
    } else {
        let keys = s.transpose(keys, &[0, 1, 3, 2]);
        let scores = s.op(Op::MatMul, &[queries, keys]);
        s.by(Op::Div, scores, 4.0)
    };
    let scores = s.op(Op::Add, &[scores, mask]);
    let mut weights = s.op(Op::Softmax { axis: -1 }, &[scores]);
    if len % 2 == 0 {
        let rows = s.op(Op::Flatten { axis: 3 }, &[scores]);
        let rows = s.op(Op::Softmax { axis: -1 }, &[rows]);
        weights = s.with(RESHAPE, rows, list(&[-1, 3, len, len]));
    }
    if newer {
        let (undefined, zero) =
            (s.op(Op::IsNan, &[weights]), s.graph.constant(Tensor::scalar(0.0f32)));
        weights = s.op(Op::Where, &[undefined, zero, weights]);
    }
    let mixed = s.op(Op::MatMul, &[weights, values]);
    let mixed = s.transpose(mixed, &[0, 2, 1, 3]);
    s.with(RESHAPE, mixed, list(&[0, 0, -1]))
}

fn plain_attention(inputs: &[Tensor; 3], mask: &Tensor) -> Tensor {
    let shape = inputs[0].shape();
    let heads = |at: usize, order: &[usize]| {
        inputs[at].reshape(&[shape[0], shape[1], 3, 8]).unwrap().permute(order).unwrap()
    };
    let scores = reference::matmul(&heads(0, &[0, 2, 1, 3]), &heads(1, &[0, 2, 3, 1]));
    let weights = reference::softmax(&zip(&scores, mask, |score, mask| score / 4.0 + mask), 3);
    let mixed = reference::matmul(&weights, &heads(2, &[0, 2, 1, 3]));
    mixed.permute(&[0, 2, 1, 3]).unwrap().reshape(shape).unwrap()
}

#[test]
fn attention_is_one_step_with_no_copies() {
    for (newer, len, mask_shape) in [
        (true, 17, &[17, 17][..]),
        (false, 16, &[2, 1, 1, 16]),
        (false, 5, &[3, 5, 1]),
        (true, 37, &[3, 37, 37]),
    ] {
        let (data, mask) = ([1, 2, 3].map(|seed| noise(seed, &[2, len, 24])), noise(4, mask_shape));
        let mut s = Sketch::default();
        let (inputs, added) = (data.clone().map(|x| s.input(x)), s.input(mask.clone()));
        let y = attention(&mut s, inputs, added, len as i64, newer);
        check(&s, y, &["Attention"], &plain_attention(&data, &mask));
    }
}

#[test]
fn long_attention_has_the_same_bits_however_it_runs() {
    let mut s = Sketch::default();
    let (inputs, mask) =
        ([1, 2, 3].map(|seed| s.input(noise(seed, &[1, 300, 24]))), s.input(noise(4, &[300, 300])));
    let y = attention(&mut s, inputs, mask, 300, false);
    let want = s.run(y);
    for (threads, isa) in [1, 7, 2, 3].into_iter().zip(Isa::available()) {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let got = pool.install(|| s.model(&[y], Options::new().isa(isa))?.run(s.feed())).unwrap();
        assert_eq!(*got.tensor("y0").unwrap(), want, "{threads} threads, {isa}");
    }
}

#[test]
fn a_wholly_masked_row_is_zero_only_behind_a_guard() {
    for guarded in [true, false] {
        let mut s = Sketch::default();
        let (x, mask) =
            (s.input(noise(1, &[1, 2, 24])), s.input(tensor(&[0.0, f32::NEG_INFINITY], &[2, 1])));
        let y = attention(&mut s, [x; 3], mask, 2, guarded);
        let rows = s.run(y).to_vec();
        assert!(rows[..24].iter().all(|value| value.is_finite() && *value != 0.0));
        assert!(rows[24..].iter().all(|value| if guarded {
            *value == 0.0
        } else {
            value.is_nan()
        }));
    }
}

#[test]
fn only_the_token_that_is_kept_goes_through_the_last_layer() {
    let mut s = Sketch::default();
    let (x, mask) = (s.input(noise(1, &[2, 10, 24])), s.input(noise(2, &[10, 10])));
    let project = |s: &mut Sketch, x, seed| s.with(Op::MatMul, x, noise(seed, &[24, 24]));
    let inputs = [3, 4, 5].map(|seed| project(&mut s, x, seed));
    let mixed = attention(&mut s, inputs, mask, 10, false);
    let mixed = s.op(Op::Add, &[mixed, x]);
    let normal = s.with(Op::LayerNorm(LayerNorm::new()), mixed, noise(6, &[24]));
    let all = project(&mut s, normal, 7);
    let all = s.op(Op::Add, &[all, mixed]);
    let token = s.with(Op::Gather { axis: 1 }, all, Tensor::scalar(3i64));

    assert_eq!(s.run(token), s.run(all).select(1, 3).unwrap());
    let steps = s.model(&[token], Options::new()).unwrap().profile(s.feed()).unwrap();
    let (keys_and_values, one_token) = (2 * 10 * 24 * 24, 2 * 24 * 24 + 2 * 10 * 24);
    assert_eq!(
        steps.iter().map(|step| step.multiply_adds()).sum::<u64>(),
        2 * (keys_and_values + one_token)
    );
}
