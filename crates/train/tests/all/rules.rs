//! Each rule, against central differences of the operator itself.

use std::ops::Range;

use bandwise_graph::op::{
    self, Coordinates, Elementary, Interpolation, PadMode, Padding, Reduction, Rounding,
};
use bandwise_graph::{Graph, Op, Options, Port, Value};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use self::Operand::{Absent, Floats, Positive, Small};
use crate::support::Function;

/// An input of a node. The gradients of the first three kinds are checked.
#[derive(Clone)]
enum Operand {
    /// Numbers from -4 to 4, in this shape.
    Floats(&'static [usize]),
    /// Numbers from 1.2 to 3.2, in this shape.
    Positive(&'static [usize]),
    /// Numbers from -0.8 to 0.8, in this shape.
    Small(&'static [usize]),
    Constant(AnyTensor),
    Absent,
}

/// A constant vector of integers.
fn list(values: &[i64]) -> Operand {
    indices(values, &[values.len()])
}

/// A constant tensor of integers.
fn indices(values: &[i64], shape: &[usize]) -> Operand {
    Operand::Constant(Tensor::from_slice(values, shape).unwrap().into())
}

/// A constant vector of floats.
fn constant_floats(values: &[f32]) -> Operand {
    Operand::Constant(Tensor::from_slice(values, &[values.len()]).unwrap().into())
}

/// Evenly spaced numbers in a random order, so that no small change reaches a tie or a kink.
fn spaced(shape: &[usize], range: Range<f32>, seed: u64) -> Tensor {
    let len: usize = shape.iter().product();
    let width = range.end - range.start;
    let mut values = Vec::new();
    for &rank in Tensor::randperm(len, seed).unwrap().iter() {
        // The offset keeps the numbers away from round ones, and from those of other seeds.
        let position = rank as f32 + 0.37 + 0.11 * seed as f32;
        values.push(range.start + width * position / len as f32);
    }
    Tensor::from_vec(values, shape).unwrap()
}

/// A copy of the inputs in which one element of one of them has been moved by `step`.
fn nudged(inputs: &[Tensor], input: usize, element: usize, step: f32) -> Vec<Tensor> {
    let mut values = inputs[input].to_vec();
    values[element] += step;
    let mut nudged = inputs.to_vec();
    nudged[input] = Tensor::from_vec(values, inputs[input].shape()).unwrap();
    nudged
}

/// Compares a function's gradients with central differences, at up to 40 elements of each input.
#[track_caller]
fn check_function(
    name: &str,
    inputs: &[Tensor],
    build: impl FnOnce(&mut Graph, &[Value]) -> Value,
) {
    const STEP: f32 = 1.0 / 512.0;
    let function = Function::new(inputs.len(), build);
    let forward = function.forward();
    let output_grad = Tensor::randn(forward(inputs).shape(), 7).unwrap();
    let gradients = function.gradients(inputs, &output_grad, Options::new());

    let central_difference = |input: usize, element: usize| {
        let above = forward(&nudged(inputs, input, element, STEP));
        let below = forward(&nudged(inputs, input, element, -STEP));
        let mut change = 0.0;
        for ((above, below), weight) in above.iter().zip(below.iter()).zip(output_grad.iter()) {
            change += (above - below) * weight;
        }
        change / (2.0 * STEP)
    };

    for (input, gradient) in gradients.iter().enumerate() {
        assert_eq!(gradient.shape(), inputs[input].shape(), "{name}");
        let largest = gradient.iter().map(|value| value.abs()).fold(1.0, f32::max);
        for (element, &found) in gradient.iter().enumerate().step_by(gradient.len() / 40 + 1) {
            let expected = central_difference(input, element);
            assert!(
                (found - expected).abs() <= 4e-3 * largest,
                "{name}: input {input} has {found} at {element}, not {expected}"
            );
        }
    }
}

/// Checks the gradients of a single node.
#[track_caller]
fn check(op: impl Into<Op>, operands: &[Operand]) {
    let op = op.into();
    let mut inputs = Vec::new();
    for (seed, operand) in (0..).zip(operands) {
        match *operand {
            Floats(shape) => inputs.push(spaced(shape, -4.0..4.0, seed)),
            Positive(shape) => inputs.push(spaced(shape, 1.2..3.2, seed)),
            Small(shape) => inputs.push(spaced(shape, -0.8..0.8, seed)),
            Operand::Constant(_) | Absent => {}
        }
    }

    check_function(&format!("{op:?}"), &inputs, |graph, variables| {
        let mut variables = variables.iter().copied();
        let mut node_inputs = Vec::new();
        for operand in operands {
            node_inputs.push(match operand {
                Floats(_) | Positive(_) | Small(_) => variables.next(),
                Operand::Constant(tensor) => Some(graph.constant(tensor.clone())),
                Absent => None,
            });
        }
        graph.node("node", op, &node_inputs).unwrap()[0]
    });
}

#[test]
fn functions_of_one_element() {
    let activations = [
        Activation::Relu,
        Activation::Relu6,
        Activation::Clamp { min: -1.1, max: 2.0 },
        Activation::HardSigmoid { alpha: 0.2, beta: 0.5 },
        Activation::HardSwish,
        Activation::LeakyRelu(0.1),
        Activation::Sigmoid,
        Activation::Silu,
        Activation::Gelu,
        Activation::GeluTanh,
        Activation::Tanh,
        Activation::Elu(0.7),
        Activation::Softplus,
        Activation::Mish,
    ];
    for activation in activations {
        check(activation, &[Floats(&[3, 11])]);
    }

    let defined_everywhere = [
        Op::Abs,
        Op::Neg,
        Op::Exp,
        Op::Erf,
        Op::Sin,
        Op::Cos,
        Op::Identity,
        Op::Cast(ElementType::F32),
    ];
    for op in defined_everywhere {
        check(op, &[Floats(&[3, 11])]);
    }

    for op in [Op::Reciprocal, Op::Sqrt, Op::Log, Op::Elementary(Elementary::Acosh)] {
        check(op, &[Positive(&[7])]);
    }

    let defined_near_zero = [
        Elementary::Tan,
        Elementary::Asin,
        Elementary::Acos,
        Elementary::Atan,
        Elementary::Sinh,
        Elementary::Cosh,
        Elementary::Asinh,
        Elementary::Atanh,
        Elementary::Expm1,
        Elementary::Log1p,
    ];
    for function in defined_near_zero {
        check(Op::Elementary(function), &[Small(&[7])]);
    }
}

#[test]
fn the_derivative_of_gelu_is_accurate_far_from_zero_too() {
    let function = Function::new(1, |graph, x| graph.apply(Activation::Gelu, x).unwrap());
    let mut arguments = spaced(&[4000], -16.0..16.0, 0).to_vec();
    arguments.extend([0.0, 1e30, -1e30]);
    let x = Tensor::from_slice(&arguments, &[arguments.len()]).unwrap();
    let gradients = function.gradients(&[x], &Tensor::scalar(1.0), Options::new());

    for (&found, x) in gradients[0].iter().zip(arguments) {
        let x = f64::from(x);
        let cdf = 0.5 * libm::erfc(-x / 2f64.sqrt());
        let pdf = (-0.5 * x * x).exp() / std::f64::consts::TAU.sqrt();
        let expected = x * pdf + cdf;
        assert!((f64::from(found) - expected).abs() < 5e-7, "{found} at {x}, not {expected}");
    }
}

#[test]
fn arithmetic_that_broadcasts() {
    for op in [Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Min, Op::Max, Op::PRelu, Op::Rem, Op::Mod] {
        check(op, &[Floats(&[2, 1, 3]), Positive(&[2, 1])]);
    }
    check(Op::Pow, &[Positive(&[2, 3]), Small(&[3])]);
    check(Op::Pow, &[Floats(&[5]), constant_floats(&[3.0])]);
    check(Op::Clip, &[Floats(&[9]), Small(&[]), Positive(&[1])]);
    check(Op::Clip, &[Floats(&[9]), Absent, constant_floats(&[1.0])]);
    let condition = Operand::Constant(Tensor::from([[true], [false]]).into());
    check(Op::Where, &[condition, Floats(&[3]), Floats(&[2, 1])]);
    check(Op::Dropout { stream: 1 }, &[Floats(&[4, 5]), constant_floats(&[0.25])]);
}

#[test]
fn products() {
    check(Op::MatMul, &[Small(&[2, 3]), Small(&[3, 4])]);
    check(Op::MatMul, &[Small(&[3]), Small(&[2, 3, 4])]);
    check(Op::MatMul, &[Small(&[2, 4, 3]), Small(&[3])]);
    check(Op::MatMul, &[Small(&[3]), Small(&[3])]);
    check(Op::MatMul, &[Small(&[2, 1, 2, 3]), Small(&[3, 3, 2])]);
    check(Op::MatMul, &[Small(&[2, 2, 3]), Small(&[3, 4])]);
    // The gradient of the right operand is summed in several parts.
    check(Op::MatMul, &[Small(&[4, 771, 3]), Small(&[3, 2])]);

    check(Op::Einsum("bij,bjk->bik".into()), &[Small(&[2, 3, 4]), Small(&[2, 4, 2])]);
    check(Op::Einsum("...ij, ...j".into()), &[Small(&[2, 2, 3, 4]), Small(&[2, 4])]);
    check(Op::Einsum("ij,k,jl->l".into()), &[Small(&[2, 3]), Small(&[4]), Small(&[3, 2])]);
}

#[test]
fn convolutions_of_signals_and_volumes() {
    let conv = op::Conv::new().padding(1).groups(2);
    check(
        Op::Conv(conv.clone().strides([2])),
        &[Small(&[2, 4, 9]), Small(&[6, 2, 3]), Small(&[6])],
    );
    check(
        Op::Conv(conv.strides([2, 1, 2]).dilations([2, 1, 1])),
        &[Small(&[2, 2, 6, 3, 4]), Small(&[4, 1, 3, 2, 3]), Small(&[4])],
    );
    check(
        Op::Conv(op::Conv::new().padding(Padding::SameLower).strides([2, 2])),
        &[Small(&[1, 2, 6, 5]), Small(&[3, 2, 3, 2])],
    );

    let transposed = op::ConvTranspose::new().padding(1);
    check(
        Op::ConvTranspose(transposed.clone().strides([3]).output_padding([2])),
        &[Small(&[2, 3, 4]), Small(&[3, 2, 4]), Small(&[2])],
    );
    check(
        Op::ConvTranspose(transposed.strides([2, 2, 1]).output_padding([1, 0, 0])),
        &[Small(&[2, 2, 3, 2, 3]), Small(&[2, 3, 3, 2, 3]), Small(&[3])],
    );
}

#[test]
fn pools_resizes_and_padding() {
    let image = || Floats(&[2, 2, 7, 6]);
    let overlapping = op::Pool::new().size([3, 2]).strides([2, 1]).padding(1);
    for pool in [
        op::Pool::new().size([2, 2]).strides([2, 3]).ceil_mode(true),
        overlapping.clone().dilations([1, 2]).count_padding(true),
        overlapping,
    ] {
        check(Op::MaxPool(pool.clone()), &[image()]);
        check(Op::AveragePool(pool), &[image()]);
    }
    for (size, shape) in [(vec![3], &[2, 3, 8][..]), (vec![2; 3], &[1, 2, 3, 4, 3])] {
        check(Op::MaxPool(op::Pool::new().size(size.clone())), &[Floats(shape)]);
        check(Op::AveragePool(op::Pool::new().size(size).padding(1)), &[Floats(shape)]);
    }

    let cubic = Interpolation::Cubic { coefficient: -0.75, exclude_outside: false };
    for interpolation in [Interpolation::Nearest(Rounding::HalfDown), Interpolation::Linear, cubic]
    {
        let resize = op::Resize::new().interpolation(interpolation);
        check(Op::Resize(resize.clone()), &[image(), constant_floats(&[1.0, 1.0, 1.5, 2.0])]);
        check(
            Op::Resize(resize.clone().coordinates(Coordinates::AlignCorners).axes([-1, 2])),
            &[image(), Absent, list(&[11, 3])],
        );
        check(
            Op::Resize(resize.antialias(true)),
            &[Small(&[1, 1, 300]), Absent, list(&[1, 2, 130])],
        );
    }

    for mode in [PadMode::Constant, PadMode::Edge, PadMode::Reflect] {
        check(Op::Pad(mode), &[image(), list(&[0, 1, 2, -1, 0, 0, 1, 3])]);
        check(Op::Pad(mode), &[image(), list(&[2, 1]), Absent, list(&[-1])]);
    }
}

#[test]
fn norms_and_softmax() {
    let x = || Floats(&[3, 4, 2, 3]);
    let per_channel = || Positive(&[4]);
    let mean = || constant_floats(&[0.5, -1.0, 0.0, 2.0]);
    let variance = || constant_floats(&[1.0, 0.5, 2.0, 3.0]);
    let batch_norms =
        [Op::BatchNorm(op::Norm::new()), Op::TrainingBatchNorm(op::TrainingBatchNorm::new())];
    for op in batch_norms {
        check(op.clone(), &[x(), per_channel(), per_channel(), mean(), variance()]);
        // Here the gain and the bias are constants too.
        check(op, &[Floats(&[5, 4]), mean(), variance(), mean(), variance()]);
    }

    check(Op::InstanceNorm(op::Norm::new()), &[x(), per_channel(), per_channel()]);
    check(Op::GroupNorm(op::GroupNorm::new().groups(2)), &[x(), per_channel(), Small(&[2])]);
    check(Op::LayerNorm(op::LayerNorm::new().axis(2)), &[x(), Positive(&[2, 3]), Small(&[3])]);
    check(Op::LayerNorm(op::LayerNorm::new().axis(2)), &[x(), Positive(&[2, 3]), Small(&[2, 3])]);
    check(Op::LayerNorm(op::LayerNorm::new()), &[Floats(&[2, 9])]);
    check(Op::LayerNorm(op::LayerNorm::new()), &[Floats(&[19]), Positive(&[19])]);
    check(Op::LocalResponseNorm(op::LocalResponseNorm::new().size(2).alpha(0.5)), &[x()]);
    for axis in [1, -1] {
        check(Op::Softmax { axis }, &[x()]);
        check(Op::LogSoftmax { axis }, &[x()]);
    }
}

#[test]
fn a_layer_norm_and_a_linear_layer_with_a_residual_round_them() {
    const CHANNELS: usize = 21;
    // There are more tokens than one part of the norm's sums takes.
    let inputs = [
        spaced(&[35, 2, CHANNELS], -4.0..4.0, 0),
        spaced(&[CHANNELS], 0.5..2.0, 1),
        spaced(&[CHANNELS], -0.5..0.5, 2),
        spaced(&[CHANNELS, CHANNELS], -0.3..0.3, 3),
    ];
    check_function("a residual block", &inputs, |graph, inputs| {
        let &[x, gain, bias, weights] = inputs else { unreachable!() };
        let tokens = graph.apply(Op::Transpose(vec![1, 0, 2]), &[x]).unwrap();
        let norm = Op::LayerNorm(op::LayerNorm::new());
        let normalized = graph.apply(norm, &[tokens, gain, bias]).unwrap();
        let weights = graph.apply(Op::Transpose(vec![1, 0]), &[weights]).unwrap();
        let product = graph.apply(Op::MatMul, &[normalized, weights]).unwrap();
        let biased = graph.add(bias, product).unwrap();
        graph.add(tokens, biased).unwrap()
    });
}

#[test]
fn several_slices_of_one_value() {
    // Each slice is an axis and a start, and is two elements long.
    let adjoining = [(1, 2), (1, 0), (1, 4)];
    let with_gaps = [(1, 1), (1, 4), (1, -2)];
    let overlapping = [(1, 0), (1, 1), (1, 1)];
    let on_two_axes = [(1, 3), (0, 1), (1, 0)];
    for slices in [adjoining, with_gaps, overlapping, on_two_axes] {
        check_function(&format!("{slices:?}"), &[spaced(&[9, 9], -1.0..1.0, 0)], |graph, x| {
            let mut parts = Vec::new();
            for (axis, start) in slices {
                let end = if start == -2 { i64::MAX } else { start + 2 };
                let [start, end, axis] =
                    [start, end, axis].map(|number: i64| graph.constant(Tensor::from([number])));
                let slice = graph.apply(Op::Slice, &[x[0], start, end, axis]).unwrap();
                parts.push(graph.apply(Op::Flatten { axis: 0 }, &[slice]).unwrap());
            }
            parts.push(graph.apply(Op::Flatten { axis: 0 }, x).unwrap());
            graph.apply(Op::Concat { axis: 1 }, &parts).unwrap()
        });
    }
}

#[test]
fn attention_whose_weights_have_another_reader() {
    let inputs = [0, 1, 2].map(|seed| spaced(&[2, 3, 3], -1.0..1.0, seed));
    check_function("attention plus its weights", &inputs, |graph, inputs| {
        let &[queries, transposed_keys, values] = inputs else { unreachable!() };
        let products = graph.apply(Op::MatMul, &[queries, transposed_keys]).unwrap();
        let divisor = graph.constant(Tensor::scalar(0.7f32));
        let scores = graph.apply(Op::Div, &[products, divisor]).unwrap();
        let weights = graph.apply(Op::Softmax { axis: -1 }, &[scores]).unwrap();
        let result = graph.apply(Op::MatMul, &[weights, values]).unwrap();
        graph.add(result, weights).unwrap()
    });
}

#[test]
fn attention() {
    let options = op::Attention::new();
    check(
        Op::Attention(options.clone().cap(0.5)),
        &[Small(&[2, 4, 3, 2]), Small(&[2, 2, 5, 2]), Small(&[2, 2, 5, 3]), Small(&[3, 5])],
    );
    check(
        Op::Attention(options.heads([4, 2]).after(0).scale(2.0)),
        &[Small(&[2, 3, 8]), Small(&[2, 3, 4]), Small(&[2, 3, 6])],
    );
    let angles = |seed| Operand::Constant(Tensor::randn(&[1, 3, 2], seed).unwrap().into());
    for interleaved in [false, true] {
        check(
            Op::RotaryEmbedding(op::RotaryEmbedding::new().features(4).interleaved(interleaved)),
            &[Floats(&[2, 2, 3, 5]), angles(1), angles(2)],
        );
    }
}

#[test]
fn attention_where_only_some_operands_have_an_axis_of_heads() {
    check(
        Op::Attention(op::Attention::new().heads([4, 0])),
        &[Small(&[2, 3, 8]), Small(&[2, 2, 5, 2]), Small(&[2, 2, 5, 3])],
    );
    check(
        Op::Attention(op::Attention::new().heads([0, 2])),
        &[Small(&[2, 4, 3, 2]), Small(&[2, 5, 4]), Small(&[2, 5, 6])],
    );
}

#[test]
fn reductions() {
    for reduction in [
        Reduction::Sum,
        Reduction::Mean,
        Reduction::Max,
        Reduction::Min,
        Reduction::L2,
        Reduction::Product,
    ] {
        check(
            Op::Reduce(reduction, op::Reduce::new().keep_axes(false)),
            &[Floats(&[2, 3, 2]), list(&[-1, 0])],
        );
        check(Op::Reduce(reduction, op::Reduce::new()), &[Positive(&[2, 2])]);
    }

    let rows_with_zeros = Tensor::from([[0.0, 2.0, 3.0], [0.0, 0.0, 1.0]]);
    check_function("a product of zeros", &[rows_with_zeros], |graph, x| {
        let axes = graph.constant(Tensor::from([1i64]));
        graph.apply(Op::Reduce(Reduction::Product, op::Reduce::new()), &[x[0], axes]).unwrap()
    });

    check(Op::GlobalAveragePool, &[Floats(&[2, 3, 2, 2])]);
    check(Op::GlobalMaxPool, &[Floats(&[2, 3, 2, 2])]);
    check(Op::CumSum(op::CumSum::new().exclusive(true)), &[Small(&[2, 4]), indices(&[1], &[])]);
    check(Op::TopK(op::TopK::new()), &[Floats(&[3, 5]), list(&[2])]);
}

#[test]
fn views_and_indices() {
    let x = || Floats(&[2, 4, 2, 6]);
    check(Op::Flatten { axis: 2 }, &[x()]);
    check(Op::Transpose(vec![2, 0, 3, 1]), &[x()]);
    check(Op::Transpose(vec![]), &[x()]);
    check(Op::MatrixTranspose, &[x()]);
    check(Op::MoveAxis { from: -1, to: 1 }, &[x()]);
    check(Op::DepthToSpace(op::Blocks::new().channel_major(true)), &[x()]);
    check(Op::SpaceToDepth(op::Blocks::new()), &[x()]);
    check(Op::Split { axis: -1, parts: 3 }, &[x()]);
    check(Op::Reshape { zero_copies: true }, &[x(), list(&[0, -1, 3])]);
    check(Op::Unsqueeze, &[x(), list(&[1])]);
    check(Op::Squeeze, &[Floats(&[2, 1, 3])]);
    check(Op::Expand, &[Floats(&[3, 1]), list(&[2, 1, 4])]);
    check(Op::Tile, &[Floats(&[3, 2]), list(&[2, 3])]);
    check(Op::Triangle { upper: true }, &[Floats(&[3, 4]), indices(&[1], &[])]);
    check(Op::Slice, &[x(), list(&[1, 9]), list(&[99, 0]), list(&[1, -1]), list(&[2, -2])]);
    check(Op::Slice, &[x(), list(&[-1, 1]), list(&[2, 3])]);
    check(Op::Concat { axis: -2 }, &[Floats(&[2, 1, 3]), Small(&[2, 2, 3]), Floats(&[2, 3, 3])]);

    check(Op::Gather { axis: 1 }, &[x(), indices(&[3, -1, 0, 3], &[2, 2])]);
    check(Op::Gather { axis: 0 }, &[x(), indices(&[1], &[])]);
    let picks = || indices(&[2, 0, 1, -1], &[2, 2]);
    check(Op::GatherElements { axis: 1 }, &[Floats(&[2, 3]), picks()]);
    check(Op::GatherNd { batch_axes: 0 }, &[Floats(&[3, 3, 2]), picks()]);
    check(Op::GatherNd { batch_axes: 1 }, &[Floats(&[2, 3, 3]), picks()]);
    for reduction in [None, Some(Reduction::Sum)] {
        check(
            Op::ScatterElements { axis: 1, reduction },
            &[Floats(&[2, 3]), picks(), Floats(&[2, 2])],
        );
        check(Op::ScatterNd(reduction), &[Floats(&[3, 3, 2]), picks(), Floats(&[2, 2])]);
    }
}

#[test]
fn activations_that_are_spelled_out_or_follow_a_batch_norm() {
    let image = spaced(&[3, 2, 2, 3], -4.0..4.0, 0);
    let gain = spaced(&[2], 0.5..2.0, 1);
    let bias = spaced(&[2], -0.5..0.5, 2);
    let inputs = [image, gain, bias];
    let batch_norm = |graph: &mut Graph, inputs: &[Value]| {
        // The running averages do not affect the result, so the gain and the bias stand in for them.
        let operands = [inputs[0], inputs[1], inputs[2], inputs[1], inputs[2]];
        graph.apply(Op::TrainingBatchNorm(op::TrainingBatchNorm::new()), &operands).unwrap()
    };

    for reads_gate_again in [false, true] {
        check_function("silu", &inputs, |graph, inputs| {
            let normalized = batch_norm(graph, inputs);
            let gate = graph.apply(Activation::Sigmoid, &[normalized]).unwrap();
            let silu = graph.apply(Op::Mul, &[normalized, gate]).unwrap();
            let factor = if reads_gate_again { gate } else { silu };
            graph.apply(Op::Mul, &[silu, factor]).unwrap()
        });
    }
    check_function("clip", &inputs, |graph, inputs| {
        let normalized = batch_norm(graph, inputs);
        let min = graph.constant(Tensor::scalar(-0.6f32));
        let max = graph.constant(Tensor::scalar(0.9f32));
        graph.apply(Op::Clip, &[normalized, min, max]).unwrap()
    });
}

#[test]
fn a_batch_norm_refuses_an_empty_batch_as_empty() {
    let mut graph = Graph::new();
    let x = graph.input(Port::new("x", ElementType::F32)).unwrap();
    let ones = graph.constant(Tensor::from([1.0f32, 1.0]));
    let norm = Op::TrainingBatchNorm(op::TrainingBatchNorm::new());
    let y = graph.apply(norm, &[x, ones, ones, ones, ones]).unwrap();
    graph.output("y", y).unwrap();

    let result = bandwise_train::gradients(&graph, "y", ["x"], [("x", [0, 2])], &Options::new());
    let message = result.unwrap_err().to_string();
    assert!(message.contains("its input [0, 2] is empty"), "{message}");
}

#[test]
fn the_branch_that_shapes_choose() {
    let branch = |op: Op| {
        let mut graph = Graph::new();
        let x = graph.input(Port::new("x", ElementType::F32)).unwrap();
        let y = graph.apply(op, &[x]).unwrap();
        graph.output("y", y).unwrap();
        graph.into()
    };
    check_function("If", &[spaced(&[3], -1.0..1.0, 0)], |graph, x| {
        let size = graph.apply(Op::Size, &[x[0]]).unwrap();
        let two = graph.constant(Tensor::scalar(2i64));
        let condition = graph.apply(Op::Less, &[size, two]).unwrap();
        graph.apply(Op::If(branch(Op::Exp), branch(Op::Sin)), &[condition, x[0]]).unwrap()
    });
}

#[test]
fn a_tie_in_a_max_pool_goes_to_the_first() {
    let function = Function::new(1, |graph, x| graph.max_pool2d(x[0], 2, 1, 0).unwrap());
    let x = Tensor::zeros(&[1, 1, 2, 3]).unwrap();
    let output_grad = Tensor::from([2.0f32, 3.0]);
    let gradients = function.gradients(&[x], &output_grad, Options::new());
    assert_eq!(gradients[0].to_vec(), [2.0, 3.0, 0.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_clip_passes_no_gradient_at_its_bounds() {
    let function = Function::new(1, |graph, x| {
        let min = graph.constant(Tensor::scalar(0.0f32));
        let max = graph.constant(Tensor::scalar(6.0f32));
        graph.apply(Op::Clip, &[x[0], min, max]).unwrap()
    });
    let x = Tensor::from([-1.0f32, 0.0, 1.0, 6.0, 7.0]);
    let gradients = function.gradients(&[x], &Tensor::scalar(1.0), Options::new());
    assert_eq!(gradients[0].to_vec(), [0.0, 0.0, 1.0, 0.0, 0.0]);
}

#[test]
fn a_wholly_masked_query_has_no_gradient() {
    let mask = Tensor::from([[0.0, 0.0], [f32::NEG_INFINITY; 2]]);
    let output_grad = Tensor::from([1.0f32, 0.0]);
    // As PyTorch exports attention: the NaN of such a row is replaced afterwards.
    for (op, expected) in [(Op::Softmax { axis: -1 }, 0.25), (Op::LogSoftmax { axis: -1 }, 0.5)] {
        let function = Function::new(1, |graph, x| {
            let mask = graph.constant(mask.clone());
            let zero = graph.constant(Tensor::scalar(0.0f32));
            let scores = graph.add(x[0], mask).unwrap();
            let shares = graph.apply(op, &[scores]).unwrap();
            let is_nan = graph.apply(Op::IsNan, &[shares]).unwrap();
            graph.apply(Op::Where, &[is_nan, zero, shares]).unwrap()
        });
        let scores = Tensor::zeros(&[2, 2]).unwrap();
        let gradient = &function.gradients(&[scores], &output_grad, Options::new())[0];
        for (found, wanted) in gradient.iter().zip([expected, -expected, 0.0, 0.0]) {
            assert!((found - wanted).abs() < 1e-6, "{gradient:?}");
        }
    }

    let queries_keys_values = [0, 1, 2].map(|seed| spaced(&[1, 1, 2, 3], -1.0..1.0, seed));
    let boolean_mask = Tensor::from([[true; 2], [false; 2]]);
    for mask in [AnyTensor::from(mask), AnyTensor::from(boolean_mask)] {
        check_function("Attention", &queries_keys_values, |graph, x| {
            let mask = graph.constant(mask);
            graph.apply(Op::Attention(op::Attention::new()), &[x[0], x[1], x[2], mask]).unwrap()
        });
    }
}
