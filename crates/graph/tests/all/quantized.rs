//! Which steps a quantised graph becomes, and that they give what its float nodes do.
//!
//! Scales are powers of two, so the floats are exact and the two must agree to the bit.

use bandwise_graph::op::{self, Padding, Quantization};
use bandwise_graph::{Op, Options, Outputs, Precision, Value};
use bandwise_simd::{Activation, Isa};
use bandwise_storage::{Element, bf16};
use bandwise_tensor::prelude::*;

use crate::support::{Sketch, assert_close, assert_mentions, node, noise, ramp, tensor, try_node};

/// Where the scales of a quantised graph come from.
#[derive(Clone, Copy)]
enum Scales {
    /// They are constants, so layers can be computed in integers.
    Constants,
    /// They are inputs, which keeps every node in floats.
    Inputs,
}

/// A graph in which quantising and dequantising nodes stand around the layers.
struct Quantized {
    sketch: Sketch,
    scales: Scales,
}

impl Quantized {
    fn new(scales: Scales) -> Self {
        Self { sketch: Sketch::default(), scales }
    }

    fn op(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Value {
        self.sketch.op(op, inputs)
    }

    fn scale(&mut self, scale: Tensor) -> Value {
        match self.scales {
            Scales::Constants => self.sketch.graph.constant(scale),
            Scales::Inputs => self.sketch.input(scale),
        }
    }

    /// Quantises `x`, and dequantises it again.
    fn rounded<T: Element>(&mut self, x: Value, scale: f32, zero_point: T) -> Value {
        let scale = self.scale(Tensor::scalar(scale));
        let zero_point = self.sketch.graph.constant(Tensor::scalar(zero_point));
        let levels = self.op(Op::Quantize(Quantization::new()), &[x, scale, zero_point]);
        self.op(Op::Dequantize(Quantization::new()), &[levels, scale, zero_point])
    }

    /// Dequantised weights, with a scale for each position along `axis`.
    fn weights(&mut self, shape: &[usize], axis: usize) -> Value {
        let levels = self.sketch.graph.constant(int8_noise(3, shape));
        let scales = (0..shape[axis]).map(|position| 0.5f32.powi(8 + position as i32 % 3));
        let scales = self.scale(scales.collect());
        self.op(Op::Dequantize(Quantization::new().axis(axis as isize)), &[levels, scales])
    }

    /// A convolution that keeps the image's size, by dequantised weights of this shape and a bias.
    fn conv(&mut self, x: Value, shape: [usize; 4], groups: usize) -> Value {
        let options = op::Conv::new().padding(Padding::Uniform(shape[2] / 2)).groups(groups);
        let weights = self.weights(&shape, 0);
        let bias = self.sketch.graph.constant(ramp(&shape[..1]) / 64.0);
        self.op(Op::Conv(options), &[x, weights, bias])
    }
}

/// Seeded values over the whole range of `i8`.
fn int8_noise(seed: u64, shape: &[usize]) -> Tensor<i8> {
    (noise(seed, shape) * 128.0).cast().unwrap()
}

fn to_floats(levels: &Tensor<i8>) -> Tensor {
    levels.cast().unwrap()
}

/// Computes some values of a sketch under these options.
fn run_with(sketch: &Sketch, values: &[Value], options: Options) -> Outputs {
    sketch.model(values, options).unwrap().run(sketch.feed()).unwrap()
}

/// The elements of one `f32` value. Winograd's method is off, since its floats are not exact.
fn exact_elements(sketch: &Sketch, value: Value, options: Options) -> Vec<f32> {
    run_with(sketch, &[value], options.winograd(false)).tensor::<f32>("y0").unwrap().to_vec()
}

/// Builds a graph on a quantised input of `shape`. With constant scales, it must become these
/// `steps` after the one that quantises the input, and give under every plan and instruction set
/// what it gives in floats.
#[track_caller]
fn assert_becomes(shape: &[usize], steps: &[&str], build: impl Fn(&mut Quantized, Value) -> Value) {
    let build_with = |scales| {
        let mut graph = Quantized::new(scales);
        let x = graph.sketch.input(noise(1, shape));
        let x = graph.rounded(x, 1.0 / 128.0, 121u8);
        let y = build(&mut graph, x);
        (graph.sketch, y)
    };
    let (in_floats, y) = build_with(Scales::Inputs);
    let want = exact_elements(&in_floats, y, Options::new());
    assert!(want.iter().any(|&value| value != want[0]));

    let (in_integers, y) = build_with(Scales::Constants);
    let plans =
        [Options::new().layerwise(true), Options::new().band_rows(1), Options::new().band_rows(3)];
    let instruction_sets = Isa::variants().map(|isa| Options::new().isa(isa));
    for options in plans.into_iter().chain(instruction_sets) {
        assert!(exact_elements(&in_integers, y, options.clone()) == want, "{options:?}");
    }

    let mut found = in_integers.steps(y);
    found.retain(|kind| kind != "Copy");
    assert_eq!(found[1..], *steps);
}

#[test]
fn a_residual_block_with_a_table_is_two_steps() {
    assert_becomes(&[2, 20, 9, 11], &["ConvInteger", "ConvInteger", "Dequantize"], |graph, x| {
        let inner = graph.conv(x, [70, 20, 3, 3], 1);
        let inner = graph.rounded(inner, 1.0 / 32.0, -3i8);
        let gate = graph.op(Activation::Sigmoid, &[inner]);
        let gate = graph.rounded(gate, 1.0 / 256.0, 0u8);
        let silu = graph.op(Op::Mul, &[inner, gate]);
        let silu = graph.rounded(silu, 1.0 / 32.0, 9u8);
        let outer = graph.conv(silu, [20, 70, 1, 1], 1);
        let outer = graph.rounded(outer, 1.0 / 16.0, 131u8);
        let sum = graph.op(Op::Add, &[x, outer]);
        let sum = graph.op(Activation::Relu, &[sum]);
        graph.rounded(sum, 1.0 / 32.0, -100i8)
    });
}

#[test]
fn pools_resizes_and_concats_stay_in_int8() {
    let steps = ["ConvInteger", "MaxPool", "Resize", "Lookup", "ConvInteger"];
    assert_becomes(&[1, 18, 12, 10], &steps, |graph, x| {
        let features = graph.conv(x, [18, 1, 3, 3], 18);
        let features = graph.op(Activation::Relu6, &[features]);
        let features = graph.rounded(features, 1.0 / 256.0, 1u8);
        let pool = Op::MaxPool(op::Pool::new().size([2, 2]).strides([2, 2]));
        let pooled = graph.op(pool, &[features]);
        let pooled = graph.rounded(pooled, 1.0 / 256.0, 1u8);
        let scales = tensor(&[1.0f32, 1.0, 2.0, 2.0], &[4]);
        let grown = graph.sketch.with(Op::Resize(op::Resize::new()), pooled, scales);
        let grown = graph.rounded(grown, 1.0 / 256.0, 1u8);
        let joined = graph.op(Op::Concat { axis: 1 }, &[grown, x]);
        let joined = graph.rounded(joined, 1.0 / 256.0, 1u8);
        graph.conv(joined, [5, 36, 3, 3], 1)
    });
}

#[test]
fn transposed_layers_and_products_are_in_integers_too() {
    assert_becomes(&[2, 6, 5, 4], &["ConvInteger", "MatMulInteger", "Dequantize"], |graph, x| {
        let filter = graph.weights(&[6, 4, 3, 2], 1);
        let transposed = Op::ConvTranspose(op::ConvTranspose::new().strides([2, 2]).groups(2));
        let grown = graph.op(transposed, &[x, filter]);
        let rows = graph.op(Op::Flatten { axis: 2 }, &[grown]);
        let rows = graph.rounded(rows, 1.0 / 64.0, 0i8);
        let matrix = graph.weights(&[19, 88], 0);
        let matrix = graph.op(Op::MatrixTranspose, &[matrix]);
        let product = graph.op(Op::MatMul, &[rows, matrix]);
        let product = graph.sketch.with(Op::Add, product, ramp(&[19]) / 8.0);
        graph.rounded(product, 1.0 / 16.0, 0i8)
    });
}

#[test]
fn scales_along_the_depth_stay_in_floats() {
    assert_becomes(&[3, 8], &["MatMul"], |graph, x| {
        let weights = graph.weights(&[8, 8], 0);
        graph.op(Op::MatMul, &[x, weights])
    });
}

#[test]
fn a_scale_from_the_run_joins_the_product() {
    let left = int8_noise(1, &[2, 5, 7]);
    let right = int8_noise(2, &[7, 33]);
    let scales = noise(3, &[33]);
    let want = (to_floats(&left) + 4.0).matmul(&to_floats(&right)).unwrap() * &scales;

    let mut sketch = Sketch::default();
    let left = sketch.input(left);
    let right = sketch.graph.constant(right);
    let zero_point = sketch.input(Tensor::scalar(-4i8));
    let sums = sketch.op(Op::MatMulInteger, &[left, right, zero_point]);
    let scales = sketch.input(scales);
    let floats = sketch.op(Op::Cast(f32::TYPE), &[sums]);
    let y = sketch.op(Op::Mul, &[scales, floats]);

    assert_eq!(sketch.run(y).to_vec(), want.to_vec());
    assert_eq!(sketch.steps(y), ["MatMulInteger"]);
}

/// Checks a layer whose input and weights are both constants. The weights have a scale for each
/// position along `scale_axis`.
#[track_caller]
fn assert_folds(layer: Op, input_shape: &[usize], weights_shape: &[usize], scale_axis: usize) {
    let outputs_with = |scales| {
        let mut graph = Quantized::new(scales);
        let x = graph.sketch.graph.constant(noise(1, input_shape));
        let x = graph.rounded(x, 1.0 / 128.0, 121u8);
        let weights = graph.weights(weights_shape, scale_axis);
        let y = graph.op(layer.clone(), &[x, weights]);
        run_with(&graph.sketch, &[y], Options::new().winograd(false))
    };
    assert_eq!(outputs_with(Scales::Constants), outputs_with(Scales::Inputs), "{layer:?}");
}

#[test]
fn layers_of_two_constants_fold_to_what_their_floats_give() {
    assert_folds(Op::MatMul, &[2, 3, 8], &[8, 5], 1);
    assert_folds(Op::Conv(op::Conv::new().padding(1)), &[1, 4, 5, 5], &[3, 4, 3, 3], 0);
    assert_folds(Op::ConvTranspose(op::ConvTranspose::new()), &[1, 4, 5], &[4, 3, 2], 1);
}

#[test]
fn a_product_takes_a_zero_point_for_each_row_or_matrix() {
    let left = int8_noise(1, &[2, 3, 7]);
    let right = int8_noise(2, &[7, 19]);
    let right_zero_points = int8_noise(3, &[19]);
    let centred_right = to_floats(&right) - &to_floats(&right_zero_points);

    let shapes: [(&[usize], &[usize]); 3] =
        [(&[3], &[3, 1]), (&[2, 3, 1], &[2, 3, 1]), (&[2, 1, 1], &[2, 1, 1])];
    for (given_shape, broadcast_shape) in shapes {
        let zero_points = int8_noise(4, given_shape);
        let offsets = to_floats(&zero_points).reshape(broadcast_shape).unwrap();
        let centred_left = to_floats(&left) - &offsets;
        let want = centred_left.matmul(&centred_right).unwrap().cast::<i32>().unwrap();
        let got: Tensor<i32> =
            node!(Op::MatMulInteger, left, right, zero_points, right_zero_points);
        assert_eq!(got, want);

        // With the right side constant, the int8 kernel does the work.
        let mut sketch = Sketch::default();
        let inputs = [
            sketch.input(left.clone()),
            sketch.graph.constant(right.clone()),
            sketch.input(zero_points),
            sketch.graph.constant(right_zero_points.clone()),
        ];
        let y = sketch.op(Op::MatMulInteger, &inputs);
        assert_eq!(sketch.try_run(&[y]).unwrap().tensor::<i32>("y0").unwrap(), &want);
        assert!(sketch.steps(y).iter().any(|kind| kind == "MatMulInteger"));
    }
}

#[test]
fn a_scale_of_zero_saturates() {
    let x = tensor(&[0.0f32, 1.0, -1.0], &[3]);
    let quantize = Op::Quantize(Quantization::new());
    let levels: Tensor<i8> = node!(quantize, x, Tensor::scalar(0.0f32), Tensor::scalar(3i8));
    assert_eq!(levels.to_vec(), [-128, 127, -128]);
}

#[test]
fn bad_scales_are_refused() {
    let quantize = |scale: Tensor| {
        let inputs = [ramp(&[2, 3]).into(), scale.into(), Tensor::scalar(0u8).into()];
        try_node(&Op::Quantize(Quantization::new()), &inputs, 1)
    };
    assert_mentions(quantize(Tensor::scalar(f32::INFINITY)), &["scale is inf"]);
    assert_mentions(quantize(Tensor::scalar(f32::NAN)), &["scale is NaN"]);
    assert_mentions(quantize(tensor(&[1.0, 2.0], &[2])), &["needs [3]"]);
}

#[test]
fn a_depth_whose_sums_could_overflow_is_refused() {
    let depth = 70_000;
    let levels = vec![255u8; depth];
    let operands = [tensor(&levels, &[1, depth]).into(), tensor(&levels, &[depth, 1]).into()];
    for fed in [1, 2] {
        assert_mentions(try_node(&Op::MatMulInteger, &operands, fed), &["overflow"]);
    }
}

fn rounded_to_bf16(x: &Tensor) -> Tensor {
    x.cast::<bf16>().unwrap().cast::<f32>().unwrap()
}

#[test]
fn bf16_rounds_both_operands_of_large_products_alike_on_every_instruction_set() {
    let large = noise(1, &[259, 260]);
    let small = noise(2, &[259, 20]);
    for rows in [1, 30, 100] {
        let input = noise(3, &[rows, 259]);
        let want_large = rounded_to_bf16(&input).matmul(&rounded_to_bf16(&large)).unwrap();
        let want_small = input.matmul(&small).unwrap();

        let mut sketch = Sketch::default();
        let x = sketch.input(input);
        let by_large = sketch.with(Op::MatMul, x, large.clone());
        let by_small = sketch.with(Op::MatMul, x, small.clone());
        let options = Options::new().precision(Precision::Bf16);
        let first = run_with(&sketch, &[by_large], options.clone());
        assert_close(first.tensor("y0").unwrap(), &want_large);

        for isa in Isa::variants() {
            let outputs = run_with(&sketch, &[by_large, by_small], options.clone().isa(isa));
            assert_eq!(outputs.tensor::<f32>("y0").unwrap(), first.tensor::<f32>("y0").unwrap());
            assert_eq!(outputs.tensor::<f32>("y1").unwrap(), &want_small);
        }
    }
}

#[test]
fn bf16_rounds_only_large_filters_of_convolutions() {
    let image = noise(1, &[1, 512, 2, 3]);
    let large = noise(2, &[512, 512, 1, 1]);
    let small = noise(3, &[3, 512, 1, 1]);
    let want_large = image.conv2d(&rounded_to_bf16(&large), Conv2d::new()).unwrap();
    let want_small = image.conv2d(&small, Conv2d::new()).unwrap();

    let mut sketch = Sketch::default();
    let x = sketch.input(image);
    let by_large = sketch.with(Op::Conv(op::Conv::new()), x, large);
    let by_small = sketch.with(Op::Conv(op::Conv::new()), x, small);
    let options = Options::new().precision(Precision::Bf16);
    let outputs = run_with(&sketch, &[by_large, by_small], options);
    assert_eq!(outputs.tensor::<f32>("y0").unwrap().to_vec(), want_large.to_vec());
    assert_eq!(outputs.tensor::<f32>("y1").unwrap().to_vec(), want_small.to_vec());
}

#[test]
fn a_dynamic_scale_spans_the_values_and_zero() {
    let images = || noise(5, &[2, 7, 90, 33]);
    let inputs = [
        images(),
        images().to_channels_last().unwrap(),
        images() - 3.0,
        noise(6, &[37]) + 2.0,
        noise(7, &[3, 5]) * 0.0,
        Tensor::scalar(-2.0),
        noise(8, &[0, 4]),
    ];
    for input in inputs {
        let low = input.iter().copied().fold(0.0, f32::min);
        let high = input.iter().copied().fold(0.0, f32::max);
        let scale = if high == low { 1.0 } else { (high - low) / 255.0 };
        let zero_point = (-low / scale).round_ties_even() as u8;

        let mut sketch = Sketch::default();
        let x = sketch.input(input);
        let parameters = sketch.graph.node("bounds", Op::ScaleAndZero, &[Some(x)]).unwrap();
        let outputs = sketch.try_run(&parameters).unwrap();
        assert_eq!(outputs.tensor::<f32>("y0").unwrap().to_vec(), [scale]);
        assert_eq!(outputs.tensor::<u8>("y1").unwrap().to_vec(), [zero_point]);
    }
}

#[test]
fn bf16_rounds_special_values_alike_in_vectors_and_alone() {
    // These lie halfway between two neighbours in `bf16`.
    let tie_above_even = f32::from_bits(0x3f80_8000);
    let tie_above_odd = f32::from_bits(0x3f81_8000);
    let least_kept = 0.5f32.powi(56);
    let cases = [
        (tie_above_even, 1.0),
        (tie_above_odd, 1.015_625),
        (f32::MAX, f32::INFINITY),
        (f32::NAN, f32::NAN),
        (-least_kept, -least_kept),
        (least_kept * 0.999, 0.0),
        (f32::NEG_INFINITY, f32::NEG_INFINITY),
    ];
    let depth = 259;
    let columns = 256;
    let wanted = Vec::from_iter(cases.iter().flat_map(|&(_, rounded)| vec![rounded; columns]));

    // The first position is in a whole vector, and the second is among the elements left over.
    for position in [2, depth - 1] {
        // Each row holds one value among zeros, so its product with ones is that value, rounded.
        let mut rows = vec![0.0; cases.len() * depth];
        for (row, (value, _)) in rows.chunks_mut(depth).zip(cases) {
            row[position] = value;
        }
        let mut sketch = Sketch::default();
        let x = sketch.input(tensor(&rows, &[cases.len(), depth]));
        let y =
            sketch.with(Op::MatMul, x, tensor(&vec![1.0f32; depth * columns], &[depth, columns]));

        for isa in Isa::variants() {
            let outputs =
                run_with(&sketch, &[y], Options::new().precision(Precision::Bf16).isa(isa));
            let found = outputs.tensor::<f32>("y0").unwrap().to_vec();
            // As text, NaN is equal to itself.
            assert_eq!(format!("{found:?}"), format!("{wanted:?}"), "{isa}");
        }
    }
}
