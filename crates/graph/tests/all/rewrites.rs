//! Each rewrite happens where it should, only there, and gives the right values.

use bandwise_graph::op::{Conv, ConvTranspose, LayerNorm, Norm, PadMode, Reduce, Reduction};
use bandwise_graph::{Op, Options, Value};
use bandwise_simd::{Activation, Isa};
use bandwise_tensor::Tensor;

use crate::reference::{self, gelu, map, sigmoid, zip};
use crate::support::{RESHAPE, Sketch, assert_close, list, noise, tensor};

/// Asserts that `output` is computed by steps of just these kinds, and is close to `want`.
#[track_caller]
fn check(sketch: &Sketch, output: Value, steps: &[&str], want: &Tensor) {
    assert_eq!(sketch.steps(output), steps);
    assert_close(&sketch.run(output), want);
}

/// Asserts that `output` is computed by no more than one step of any kind, and is close to `want`.
#[track_caller]
fn check_one_step(sketch: &Sketch, output: Value, want: &Tensor) {
    let steps = sketch.steps(output);
    assert!(steps.len() <= 1, "{steps:?}");
    assert_close(&sketch.run(output), want);
}

fn sum(left: &Tensor, right: &Tensor) -> Tensor {
    zip(left, right, |a, b| a + b)
}

fn product(left: &Tensor, right: &Tensor) -> Tensor {
    zip(left, right, |a, b| a * b)
}

/// Values from -4 to 4, which reach every part of an activation's curve.
fn activation_arguments() -> Tensor {
    map(&noise(1, &[5, 9]), |x| 4.0 * x)
}

#[test]
fn spelled_out_silu_becomes_one_step() {
    let data = activation_arguments();
    let mut sketch = Sketch::default();
    let x = sketch.input(data.clone());
    let gate = sketch.op(Activation::Sigmoid, &[x]);
    let silu = sketch.op(Op::Mul, &[gate, x]);
    check(&sketch, silu, &["Map"], &map(&data, |x| x * sigmoid(x)));
}

#[test]
fn spelled_out_hard_swish_becomes_one_step() {
    let data = activation_arguments();
    let want = map(&data, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0);
    let mut sketch = Sketch::default();
    let x = sketch.input(data);
    let shifted = sketch.by(Op::Add, x, 3.0);
    let clamped = sketch.op(Activation::Relu6, &[shifted]);

    let gated = sketch.op(Op::Mul, &[x, clamped]);
    let divided_last = sketch.by(Op::Div, gated, 6.0);
    check(&sketch, divided_last, &["Map"], &want);

    let gate = sketch.by(Op::Div, clamped, 6.0);
    let divided_first = sketch.op(Op::Mul, &[gate, x]);
    check(&sketch, divided_first, &["Map"], &want);
}

#[test]
fn spelled_out_gelu_becomes_one_step() {
    let data = activation_arguments();
    let mut sketch = Sketch::default();
    let x = sketch.input(data.clone());
    let scaled = sketch.by(Op::Div, x, std::f32::consts::SQRT_2);
    let curve = sketch.op(Op::Erf, &[scaled]);
    let gate = sketch.by(Op::Add, curve, 1.0);
    let gated = sketch.op(Op::Mul, &[x, gate]);

    let halved = sketch.by(Op::Mul, gated, 0.5);
    check(&sketch, halved, &["Map"], &map(&data, gelu));

    let not_gelu = sketch.by(Op::Mul, gated, 0.4);
    assert_close(&sketch.run(not_gelu), &map(&data, |x| 0.8 * gelu(x)));
}

#[test]
fn spelled_out_approximate_gelu_becomes_one_step() {
    let data = activation_arguments();
    let mut sketch = Sketch::default();
    let x = sketch.input(data.clone());
    let cube = sketch.by(Op::Pow, x, 3.0);
    let cubic_term = sketch.by(Op::Mul, cube, 0.044715);
    let polynomial = sketch.op(Op::Add, &[x, cubic_term]);
    let scaled = sketch.by(Op::Mul, polynomial, 0.797_884_6);
    let curve = sketch.op(Activation::Tanh, &[scaled]);
    let gate = sketch.by(Op::Add, curve, 1.0);
    let half = sketch.by(Op::Mul, x, 0.5);
    let y = sketch.op(Op::Mul, &[half, gate]);

    let want = map(&data, |x| x / 2.0 * (1.0 + (0.7978846 * (x + 0.044715 * x * x * x)).tanh()));
    check(&sketch, y, &["Map"], &want);
}

#[test]
fn spelled_out_layer_norm_becomes_one_step() {
    let mean = Op::Reduce(Reduction::Mean, Reduce::new());
    for (axis, parameter_shape) in [(2, vec![7]), (1, vec![5, 1])] {
        let data = noise(1, &[2, 5, 7]);
        let scale = noise(2, &parameter_shape);
        let bias = noise(3, &parameter_shape);

        let mut sketch = Sketch::default();
        let x = sketch.input(data.clone());
        let average = sketch.with(mean.clone(), x, list(&[axis]));
        let centred = sketch.op(Op::Sub, &[x, average]);
        let squares = sketch.by(Op::Pow, centred, 2.0);
        let variance = sketch.with(mean.clone(), squares, list(&[axis]));
        let variance = sketch.by(Op::Add, variance, 0.01);
        let deviation = sketch.op(Op::Sqrt, &[variance]);
        let y = sketch.op(Op::Div, &[centred, deviation]);
        let y = sketch.with(Op::Mul, y, scale.clone());
        let y = sketch.with(Op::Add, y, bias.clone());

        let normalised = reference::normalise(&data, axis as usize, 0.01);
        check(&sketch, y, &["LayerNorm"], &sum(&product(&normalised, &scale), &bias));
    }
}

#[test]
fn spelled_out_rms_norm_becomes_one_step() {
    let data = noise(1, &[2, 5, 7]);
    let scale = noise(2, &[7]);
    let want = reference::tabulate(data.shape(), |index| {
        let along_row = |column| reference::at(&data, &reference::moved(index, 2, column));
        let squares: f64 = (0..7).map(|column| along_row(column).powi(2)).sum();
        along_row(index[2]) / (squares / 7.0 + 0.01).sqrt()
    });

    let mut sketch = Sketch::default();
    let x = sketch.input(data.clone());
    let squares = sketch.by(Op::Pow, x, 2.0);
    let mean = sketch.with(Op::Reduce(Reduction::Mean, Reduce::new()), squares, list(&[2]));
    let radicand = sketch.by(Op::Add, mean, 0.01);
    let rms = sketch.op(Op::Sqrt, &[radicand]);
    let quotient = sketch.op(Op::Div, &[x, rms]);
    let y = sketch.with(Op::Mul, quotient, scale.clone());
    check(&sketch, y, &["LayerNorm"], &product(&want, &scale));

    for numerator in [1.0, 2.0] {
        let constant = sketch.graph.constant(tensor(&[numerator as f32], &[]));
        let factor = sketch.op(Op::Div, &[constant, rms]);
        let y = sketch.op(Op::Mul, &[x, factor]);
        assert_eq!(sketch.steps(y) == ["LayerNorm"], numerator == 1.0);
        assert_close(&sketch.run(y), &map(&want, |value| numerator * value));
    }
}

#[test]
fn a_spelled_out_rotary_embedding_becomes_one_step() {
    // The length of the lower part, the length of a row, and whether the parts are halves.
    for (cut, len, is_rotary) in [(1, 2, true), (21, 42, true), (32, 64, true), (3, 8, false)] {
        let data = noise(1, &[2, 5, 3, len]);
        let cosines = noise(2, &[2, 1, 5, len]);
        let sines = noise(3, &[5, len]);

        let mut sketch = Sketch::default();
        let by_token = sketch.input(data.clone());
        let x = sketch.transpose(by_token, &[0, 2, 1, 3]);
        let parts = sketch.split(x, 3, &[cut as i64, (len - cut) as i64]);
        let negated = sketch.op(Op::Neg, &[parts[1]]);
        let swapped = sketch.op(Op::Concat { axis: 3 }, &[negated, parts[0]]);
        let crossed = sketch.with(Op::Mul, swapped, sines.clone());
        let kept = sketch.with(Op::Mul, x, cosines.clone());
        let y = sketch.op(Op::Add, &[kept, crossed]);

        let want = reference::tabulate(&[2, 3, 5, len], |index| {
            let &[item, head, token, column] = index else { unreachable!() };
            let feature = |column| reference::at(&data, &[item, token, head, column]) as f32;
            let partner = feature((column + cut) % len);
            let partner = if column + cut < len { -partner } else { partner };
            let cosine = reference::at(&cosines, &[item, 0, token, column]) as f32;
            let sine = reference::at(&sines, &[token, column]) as f32;
            f64::from(feature(column) * cosine + partner * sine)
        });
        assert_eq!(sketch.steps(y) == ["Rotary"], is_rotary, "{:?}", sketch.steps(y));
        assert_eq!(sketch.run(y).to_vec(), want.to_vec());
    }
}

#[test]
fn an_epilogue_gives_the_bits_of_separate_nodes() {
    let data = noise(1, &[2, 9, 20]);
    let weights = noise(2, &[20, 20]);
    let bias = noise(3, &[20]);
    let mut sketch = Sketch::default();
    let x = sketch.input(data.clone());
    let projected = sketch.with(Op::MatMul, x, weights.clone());
    let biased = sketch.with(Op::Add, projected, bias.clone());
    let joined = sketch.op(Op::Add, &[x, biased]);
    let activated = sketch.op(Activation::Gelu, &[joined]);
    let y = sketch.op(Op::Add, &[activated, x]);

    let want_joined = sum(&sum(&reference::matmul(&data, &weights), &bias), &data);
    check(&sketch, y, &["MatMul"], &sum(&map(&want_joined, gelu), &data));

    // Nothing fuses if every value on the way is an output.
    let separate = sketch.try_run(&[y, projected, biased, joined, activated]).unwrap();
    assert_eq!(*separate.tensor("y0").unwrap(), sketch.run(y));
    assert_close(separate.tensor("y3").unwrap(), &want_joined);
}

#[test]
fn padding_batch_norm_residual_and_activation_join_a_convolution() {
    let data = noise(1, &[2, 4, 5, 6]);
    let weights = noise(2, &[4, 4, 3, 3]);
    let gains = noise(3, &[4]);
    let mut sketch = Sketch::default();
    let x = sketch.input(data.clone());
    let y = sketch.with(Op::Pad(PadMode::Constant), x, list(&[0, 0, 1, 1, 0, 0, 1, 1]));
    let y = sketch.with(Op::Conv(Conv::new()), y, weights.clone());
    let bias = sketch.graph.constant(tensor(&[1.0f32; 4], &[4]));
    let mean = sketch.graph.constant(tensor(&[0.5f32; 4], &[4]));
    let variance = sketch.graph.constant(tensor(&[3.0f32; 4], &[4]));
    let gain = sketch.graph.constant(gains.clone());
    let y = sketch.op(Op::BatchNorm(Norm::new().epsilon(1.0)), &[y, gain, bias, mean, variance]);
    let y = sketch.op(Op::Add, &[y, x]);
    let y = sketch.op(Activation::Relu, &[y]);

    let filtered = reference::conv(&data, &weights, 1, 1);
    let gains = gains.reshape(&[4, 1, 1]).unwrap();
    let normalised = zip(&filtered, &gains, |x, gain| (x - 0.5) / 2.0 * gain + 1.0);
    check_one_step(&sketch, y, &zip(&normalised, &data, |a, b| (a + b).max(0.0)));
}

#[test]
fn a_scale_and_a_shift_join_the_next_convolution_unless_it_pads() {
    let data = noise(1, &[2, 4, 5, 6]);
    let weights = noise(2, &[3, 4, 3, 3]);
    let shifted = map(&data, |x| x.max(0.0) * 1.5 - 0.25);
    for (padding, steps) in [(0usize, ["Map", "Conv"]), (1, ["Elementwise", "Conv"])] {
        let mut sketch = Sketch::default();
        let x = sketch.input(data.clone());
        let y = sketch.op(Activation::Relu, &[x]);
        let y = sketch.by(Op::Mul, y, 1.5);
        let y = sketch.by(Op::Add, y, -0.25);
        let y = sketch.with(Op::Conv(Conv::new().padding(padding)), y, weights.clone());
        // The convolution's channels-last result may then be copied to the output.
        assert_eq!(sketch.steps(y)[..2], steps);
        assert_close(&sketch.run(y), &reference::conv(&shifted, &weights, 1, padding));
    }
}

#[test]
fn a_shift_that_may_cancel_an_input_stays_out_of_the_next_convolution() {
    let mut sketch = Sketch::default();
    let x = sketch.input(tensor(&[1e6f32 + 0.5], &[1, 1, 1, 1]));
    let y = sketch.op(Activation::Relu, &[x]);
    let y = sketch.by(Op::Mul, y, 2.0);
    let y = sketch.by(Op::Add, y, -2e6);
    let y = sketch.with(Op::Conv(Conv::new()), y, tensor(&[0.3f32], &[1, 1, 1, 1]));
    assert_eq!(sketch.run(y).to_vec(), [0.3]);
}

#[test]
fn squeeze_and_excite_join_the_convolutions_around_them() {
    // The second image is taller than a block of rows, in both convolutions.
    for [rows, columns] in [[7, 9], [50, 40]] {
        let data = noise(1, &[2, 3, rows, columns]);
        let first_weights = noise(2, &[20, 3, 1, 1]);
        let last_weights = noise(3, &[3, 20, 1, 1]);

        let mut sketch = Sketch::default();
        let x = sketch.input(data.clone());
        let image = sketch.with(Op::Conv(Conv::new()), x, first_weights.clone());
        let means = sketch.op(Op::GlobalAveragePool, &[image]);
        let gates = sketch.op(Activation::Sigmoid, &[means]);
        let gated = sketch.op(Op::Mul, &[gates, image]);
        let y = sketch.with(Op::Conv(Conv::new()), gated, last_weights.clone());
        let y = sketch.op(Op::Add, &[y, x]);

        let model = sketch.model(&[y], Options::new().layerwise(true)).unwrap();
        let steps = model.profile(sketch.feed()).unwrap();
        let kinds: Vec<&str> = steps.iter().map(|step| step.kind()).collect();
        assert_eq!(kinds[..4], ["Conv", "Reduce", "Map", "Conv"]);
        assert_eq!(steps[0].shape(), [2, 20, rows, columns + 1]);

        let image = reference::conv(&data, &first_weights, 1, 0);
        let gates = reference::tabulate(&[2, 20, 1, 1], |index| {
            let pixel = |n| reference::at(&image, &[index[0], index[1], n / columns, n % columns]);
            let total: f64 = (0..rows * columns).map(pixel).sum();
            sigmoid(total / (rows * columns) as f64)
        });
        let projected = reference::conv(&product(&image, &gates), &last_weights, 1, 0);
        assert_close(&sketch.run(y), &sum(&projected, &data));
    }
}

#[test]
fn a_scale_joins_a_grouped_transposed_convolution() {
    let scale = noise(3, &[6, 1, 1]);
    let mut sketch = Sketch::default();
    let x = sketch.input(noise(1, &[1, 4, 3, 3]));
    let conv = Op::ConvTranspose(ConvTranspose::new().groups(2));
    let filtered = sketch.with(conv, x, noise(2, &[4, 3, 2, 2]));
    let y = sketch.with(Op::Mul, filtered, scale.clone());
    check_one_step(&sketch, y, &product(&sketch.run(filtered), &scale));
}

#[test]
fn an_activation_moves_up_through_views() {
    let data = noise(1, &[4, 5]);
    let weights = noise(2, &[5, 6]);
    let mut sketch = Sketch::default();
    let x = sketch.input(data.clone());
    let y = sketch.with(Op::MatMul, x, weights.clone());
    let y = sketch.with(RESHAPE, y, list(&[2, 2, 6]));
    let y = sketch.transpose(y, &[2, 0, 1]);
    let y = sketch.op(Activation::Sigmoid, &[y]);

    let projected = reference::matmul(&data, &weights);
    let viewed = projected.reshape(&[2, 2, 6]).unwrap().permute(&[2, 0, 1]).unwrap();
    check(&sketch, y, &["MatMul"], &map(&viewed, sigmoid));
}

#[test]
fn subnormal_weights_become_zero() {
    let mut sketch = Sketch::default();
    let x = sketch.input(tensor(&[1e30f32], &[1, 1]));
    let y = sketch.with(Op::MatMul, x, tensor(&[1e-39f32, 2.0], &[1, 2]));
    assert_eq!(sketch.run(y).to_vec(), [0.0, 2e30]);
}

#[test]
fn a_subnormal_bias_becomes_zero_but_other_readers_keep_it() {
    let mut sketch = Sketch::default();
    let x = sketch.input(tensor(&[0.0f32, 0.0], &[1, 2]));
    let tiny = sketch.graph.constant(tensor(&[1e-39f32, 2.0], &[2]));
    let projected = sketch.with(Op::MatMul, x, noise(1, &[2, 2]));
    let as_bias = sketch.op(Op::Add, &[projected, tiny]);
    let as_addend = sketch.op(Op::Add, &[x, tiny]);

    let outputs = sketch.try_run(&[as_bias, as_addend]).unwrap();
    assert_eq!(outputs.tensor::<f32>("y0").unwrap().to_vec(), [0.0, 2.0]);
    assert_eq!(outputs.tensor::<f32>("y1").unwrap().to_vec(), [1e-39, 2.0]);
}

/// Which of PyTorch's exporters has spelled out an attention layer.
#[derive(Clone, Copy, PartialEq)]
enum Exporter {
    /// It divides the scores by the scale.
    Older,
    /// It scales the queries and the keys, transposes the keys through a merged batch, and guards
    /// the weights against NaN.
    Newer,
}

/// Adds self-attention with 3 heads of 8 elements. The `inputs` are the queries, the keys and the
/// values, each `[batch, len, 24]`.
fn attention(
    sketch: &mut Sketch,
    inputs: [Value; 3],
    mask: Value,
    len: i64,
    exporter: Exporter,
) -> Value {
    let [queries, keys, values] = inputs.map(|input| {
        let heads = sketch.with(RESHAPE, input, list(&[0, 0, 3, 8]));
        sketch.transpose(heads, &[0, 2, 1, 3])
    });
    let scores = match exporter {
        Exporter::Older => {
            let keys = sketch.transpose(keys, &[0, 1, 3, 2]);
            let scores = sketch.op(Op::MatMul, &[queries, keys]);
            sketch.by(Op::Div, scores, 4.0)
        }
        Exporter::Newer => {
            let keys = sketch.with(RESHAPE, keys, list(&[-1, len, 8]));
            let keys = sketch.transpose(keys, &[0, 2, 1]);
            let keys = sketch.with(RESHAPE, keys, list(&[-1, 3, 8, len]));
            let queries = sketch.by(Op::Mul, queries, 0.5);
            let keys = sketch.by(Op::Mul, keys, 0.5);
            sketch.op(Op::MatMul, &[queries, keys])
        }
    };
    let scores = sketch.op(Op::Add, &[scores, mask]);

    // For an even length the softmax is over a flattened tensor, as ONNX had it before opset 13.
    let mut weights = sketch.op(Op::Softmax { axis: -1 }, &[scores]);
    if len % 2 == 0 {
        let rows = sketch.op(Op::Flatten { axis: 3 }, &[scores]);
        let rows = sketch.op(Op::Softmax { axis: -1 }, &[rows]);
        weights = sketch.with(RESHAPE, rows, list(&[-1, 3, len, len]));
    }
    if exporter == Exporter::Newer {
        let is_nan = sketch.op(Op::IsNan, &[weights]);
        let zero = sketch.graph.constant(Tensor::scalar(0.0f32));
        weights = sketch.op(Op::Where, &[is_nan, zero, weights]);
    }

    let mixed = sketch.op(Op::MatMul, &[weights, values]);
    let mixed = sketch.transpose(mixed, &[0, 2, 1, 3]);
    sketch.with(RESHAPE, mixed, list(&[0, 0, -1]))
}

/// What [`attention`] should give.
fn plain_attention([queries, keys, values]: &[Tensor; 3], mask: &Tensor) -> Tensor {
    let shape = queries.shape();
    let heads = |input: &Tensor, order: &[usize]| {
        input.reshape(&[shape[0], shape[1], 3, 8]).unwrap().permute(order).unwrap()
    };
    let scores = reference::matmul(&heads(queries, &[0, 2, 1, 3]), &heads(keys, &[0, 2, 3, 1]));
    let weights = reference::softmax(&zip(&scores, mask, |score, mask| score / 4.0 + mask), 3);
    let mixed = reference::matmul(&weights, &heads(values, &[0, 2, 1, 3]));
    mixed.permute(&[0, 2, 1, 3]).unwrap().reshape(shape).unwrap()
}

#[test]
fn attention_is_one_step_with_no_copies() {
    for (exporter, len, mask_shape) in [
        (Exporter::Newer, 17, vec![17, 17]),
        (Exporter::Older, 16, vec![2, 1, 1, 16]),
        (Exporter::Older, 5, vec![3, 5, 1]),
        (Exporter::Newer, 37, vec![3, 37, 37]),
    ] {
        let data = [1, 2, 3].map(|seed| noise(seed, &[2, len, 24]));
        let mask_data = noise(4, &mask_shape);
        let mut sketch = Sketch::default();
        let inputs = data.clone().map(|input| sketch.input(input));
        let mask = sketch.input(mask_data.clone());
        let y = attention(&mut sketch, inputs, mask, len as i64, exporter);
        check(&sketch, y, &["Attention"], &plain_attention(&data, &mask_data));
    }
}

#[test]
fn long_attention_has_the_same_bits_however_it_runs() {
    let mut sketch = Sketch::default();
    let inputs = [1, 2, 3].map(|seed| sketch.input(noise(seed, &[1, 300, 24])));
    let mask = sketch.input(noise(4, &[300, 300]));
    let y = attention(&mut sketch, inputs, mask, 300, Exporter::Older);
    let want = sketch.run(y);

    for (threads, isa) in [1, 7, 2, 3].into_iter().zip(Isa::available()) {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let got = pool.install(|| {
            let model = sketch.model(&[y], Options::new().isa(isa)).unwrap();
            model.run(sketch.feed()).unwrap()
        });
        assert_eq!(*got.tensor("y0").unwrap(), want, "{threads} threads, {isa}");
    }
}

#[test]
fn a_wholly_masked_row_is_zero_only_behind_a_guard() {
    for exporter in [Exporter::Newer, Exporter::Older] {
        let mut sketch = Sketch::default();
        let x = sketch.input(noise(1, &[1, 2, 24]));
        let mask = sketch.input(tensor(&[0.0, f32::NEG_INFINITY], &[2, 1]));
        let y = attention(&mut sketch, [x; 3], mask, 2, exporter);

        let elements = sketch.run(y).to_vec();
        let (open_row, masked_row) = elements.split_at(24);
        assert!(open_row.iter().all(|&value| value.is_finite() && value != 0.0));
        match exporter {
            Exporter::Newer => assert!(masked_row.iter().all(|&value| value == 0.0)),
            Exporter::Older => assert!(masked_row.iter().all(|value| value.is_nan())),
        }
    }
}

#[test]
fn only_the_token_that_is_kept_goes_through_the_last_layer() {
    let project = |sketch: &mut Sketch, x, seed| sketch.with(Op::MatMul, x, noise(seed, &[24, 24]));
    let mut sketch = Sketch::default();
    let x = sketch.input(noise(1, &[2, 10, 24]));
    let mask = sketch.input(noise(2, &[10, 10]));
    let inputs = [3, 4, 5].map(|seed| project(&mut sketch, x, seed));
    let mixed = attention(&mut sketch, inputs, mask, 10, Exporter::Older);
    let mixed = sketch.op(Op::Add, &[mixed, x]);
    let normalised = sketch.with(Op::LayerNorm(LayerNorm::new()), mixed, noise(6, &[24]));
    let projected = project(&mut sketch, normalised, 7);
    let all_tokens = sketch.op(Op::Add, &[projected, mixed]);
    let token = sketch.with(Op::Gather { axis: 1 }, all_tokens, Tensor::scalar(3i64));
    assert_eq!(sketch.run(token), sketch.run(all_tokens).select(1, 3).unwrap());

    // In each of the two samples, all 10 tokens need a key and a value. Only the one that is kept
    // needs a query, the last projection, and the two products of attention.
    let keys_and_values = 2 * 10 * 24 * 24;
    let one_token = 2 * 24 * 24 + 2 * 10 * 24;
    let steps = sketch.model(&[token], Options::new()).unwrap().profile(sketch.feed()).unwrap();
    let multiply_adds: u64 = steps.iter().map(|step| step.multiply_adds()).sum();
    assert_eq!(multiply_adds, 2 * (keys_and_values + one_token));
}
