//! Which steps a quantised graph becomes, and that they give what its float nodes do.
//!
//! Scales are powers of two, so the floats are exact and the two must agree to the bit.

use bandwise_graph::op::{self, Padding, Quantization};
use bandwise_graph::{Op, Options, Precision, Value};
use bandwise_simd::{Activation, Isa};
use bandwise_storage::{Element, bf16};
use bandwise_tensor::prelude::*;

use crate::support::*;

/// A sketch whose scales are constants, or else inputs, which keeps every node in floats.
struct Quantized(Sketch, bool);

impl Quantized {
    fn scale(&mut self, scale: Tensor) -> Value {
        if self.1 { self.0.graph.constant(scale) } else { self.0.input(scale) }
    }

    /// Quantises and dequantises.
    fn rounded<T: Element>(&mut self, x: Value, scale: f32, zero: T) -> Value {
        let (scale, zero) =
            (self.scale(Tensor::scalar(scale)), self.0.graph.constant(Tensor::scalar(zero)));
        let bytes = self.0.op(Op::Quantize(Quantization::new()), &[x, scale, zero]);
        self.0.op(Op::Dequantize(Quantization::new()), &[bytes, scale, zero])
    }

    fn weights(&mut self, shape: &[usize], axis: usize) -> Value {
        let bytes = self.0.graph.constant((noise(3, shape) * 128.0).cast::<i8>().unwrap());
        let scales =
            self.scale((0..shape[axis]).map(|at| 0.5f32.powi(8 + at as i32 % 3)).collect());
        self.0.op(Op::Dequantize(Quantization::new().axis(axis as isize)), &[bytes, scales])
    }

    fn conv(&mut self, x: Value, shape: [usize; 4], groups: usize) -> Value {
        let options = op::Conv::new().padding(Padding::Uniform(shape[2] / 2)).groups(groups);
        let (weights, bias) =
            (self.weights(&shape, 0), self.0.graph.constant(ramp(&shape[..1]) / 64.0));
        self.0.op(Op::Conv(options), &[x, weights, bias])
    }
}

#[track_caller]
fn assert_becomes(shape: &[usize], steps: &[&str], build: impl Fn(&mut Quantized, Value) -> Value) {
    let [(floats, reference), (bytes, y)] = [false, true].map(|is_known| {
        let mut sketch = Quantized(Sketch::default(), is_known);
        let x = sketch.0.input(noise(1, shape));
        let x = sketch.rounded(x, 1.0 / 128.0, 121u8);
        let y = build(&mut sketch, x);
        (sketch.0, y)
    });
    let run = |sketch: &Sketch, y, options: Options| {
        sketch
            .model(&[y], options.winograd(false))
            .unwrap()
            .run(sketch.feed())
            .unwrap()
            .tensor::<f32>("y0")
            .unwrap()
            .to_vec()
    };
    let want = run(&floats, reference, Options::new());
    assert!(want.iter().any(|&value| value != want[0]));
    let plans =
        [Options::new().layerwise(true), Options::new().band_rows(1), Options::new().band_rows(3)];
    for options in plans.into_iter().chain(Isa::variants().map(|isa| Options::new().isa(isa))) {
        assert!(run(&bytes, y, options.clone()) == want, "{options:?}");
    }
    let mut found = bytes.steps(y);
    found.retain(|kind| kind != "Copy");
    assert_eq!(found[1..], *steps);
}

#[test]
fn a_residual_block_with_a_table_is_two_steps() {
    assert_becomes(&[2, 20, 9, 11], &["ConvInteger", "ConvInteger", "Dequantize"], |sketch, x| {
        let inner = sketch.conv(x, [70, 20, 3, 3], 1);
        let inner = sketch.rounded(inner, 1.0 / 32.0, -3i8);
        let gate = sketch.0.op(Activation::Sigmoid, &[inner]);
        let gate = sketch.rounded(gate, 1.0 / 256.0, 0u8);
        let silu = sketch.0.op(Op::Mul, &[inner, gate]);
        let silu = sketch.rounded(silu, 1.0 / 32.0, 9u8);
        let outer = sketch.conv(silu, [20, 70, 1, 1], 1);
        let outer = sketch.rounded(outer, 1.0 / 16.0, 131u8);
        let sum = sketch.0.op(Op::Add, &[x, outer]);
        let sum = sketch.0.op(Activation::Relu, &[sum]);
        sketch.rounded(sum, 1.0 / 32.0, -100i8)
    });
}

#[test]
fn pools_resizes_and_concats_stay_in_bytes() {
    let steps = ["ConvInteger", "MaxPool", "Resize", "Lookup", "ConvInteger"];
    assert_becomes(&[1, 18, 12, 10], &steps, |sketch, x| {
        let low = sketch.conv(x, [18, 1, 3, 3], 18);
        let low = sketch.0.op(Activation::Relu6, &[low]);
        let low = sketch.rounded(low, 1.0 / 256.0, 1u8);
        let low = sketch.0.op(Op::MaxPool(op::Pool::new().size([2, 2]).strides([2, 2])), &[low]);
        let low = sketch.rounded(low, 1.0 / 256.0, 1u8);
        let grown = sketch.0.with(
            Op::Resize(op::Resize::new()),
            low,
            tensor(&[1.0f32, 1.0, 2.0, 2.0], &[4]),
        );
        let grown = sketch.rounded(grown, 1.0 / 256.0, 1u8);
        let joined = sketch.0.op(Op::Concat { axis: 1 }, &[grown, x]);
        let joined = sketch.rounded(joined, 1.0 / 256.0, 1u8);
        sketch.conv(joined, [5, 36, 3, 3], 1)
    });
}

#[test]
fn transposed_layers_and_products_are_in_integers_too() {
    assert_becomes(&[2, 6, 5, 4], &["ConvInteger", "MatMulInteger", "Dequantize"], |sketch, x| {
        let weights = sketch.weights(&[6, 4, 3, 2], 1);
        let grown = sketch.0.op(
            Op::ConvTranspose(op::ConvTranspose::new().strides([2, 2]).groups(2)),
            &[x, weights],
        );
        let rows = sketch.0.op(Op::Flatten { axis: 2 }, &[grown]);
        let (rows, weights) = (sketch.rounded(rows, 1.0 / 64.0, 0i8), sketch.weights(&[19, 88], 0));
        let weights = sketch.0.op(Op::MatrixTranspose, &[weights]);
        let product = sketch.0.op(Op::MatMul, &[rows, weights]);
        let product = sketch.0.with(Op::Add, product, ramp(&[19]) / 8.0);
        sketch.rounded(product, 1.0 / 16.0, 0i8)
    });
}

#[test]
fn scales_along_the_depth_stay_in_floats() {
    assert_becomes(&[3, 8], &["MatMul"], |sketch, x| {
        let weights = sketch.weights(&[8, 8], 0);
        sketch.0.op(Op::MatMul, &[x, weights])
    });
}

#[test]
fn a_scale_from_the_run_joins_the_product() {
    let (mut sketch, left) =
        (Sketch::default(), (noise(1, &[2, 5, 7]) * 128.0).cast::<i8>().unwrap());
    let (right, scales) = ((noise(2, &[7, 33]) * 128.0).cast::<i8>().unwrap(), noise(3, &[33]));
    let inputs = [
        sketch.input(left.clone()),
        sketch.graph.constant(right.clone()),
        sketch.input(Tensor::scalar(-4i8)),
    ];
    let (sums, scale) = (sketch.op(Op::MatMulInteger, &inputs), sketch.input(scales.clone()));
    let floats = sketch.op(Op::Cast(f32::TYPE), &[sums]);
    let y = sketch.op(Op::Mul, &[scale, floats]);
    let want = (left.cast::<f32>().unwrap() + 4.0).matmul(&right.cast::<f32>().unwrap()).unwrap()
        * &scales;
    assert_eq!(
        (sketch.run(y).to_vec(), sketch.steps(y)),
        (want.to_vec(), vec!["MatMulInteger".to_owned()])
    );
}

#[test]
fn layers_of_two_constants_fold_to_what_their_floats_give() {
    let layers: [(Op, &[usize], &[usize], usize); 3] = [
        (Op::MatMul, &[2, 3, 8], &[8, 5], 1),
        (Op::Conv(op::Conv::new().padding(1)), &[1, 4, 5, 5], &[3, 4, 3, 3], 0),
        (Op::ConvTranspose(op::ConvTranspose::new()), &[1, 4, 5], &[4, 3, 2], 1),
    ];
    for (layer, input_shape, weight_shape, axis) in layers {
        let [floats, folded] = [false, true].map(|is_known| {
            let mut sketch = Quantized(Sketch::default(), is_known);
            let x = sketch.0.graph.constant(noise(1, input_shape));
            let x = sketch.rounded(x, 1.0 / 128.0, 121u8);
            let weights = sketch.weights(weight_shape, axis);
            let y = sketch.0.op(layer.clone(), &[x, weights]);
            let model = sketch.0.model(&[y], Options::new().winograd(false)).unwrap();
            model.run(sketch.0.feed()).unwrap()
        });
        assert_eq!(folded, floats, "{layer:?}");
    }
}

#[test]
fn a_product_takes_a_zero_point_for_each_row_or_matrix() {
    let left = (noise(1, &[2, 3, 7]) * 128.0).cast::<i8>().unwrap();
    let right = (noise(2, &[7, 19]) * 128.0).cast::<i8>().unwrap();
    let right_zeros = (noise(3, &[19]) * 128.0).cast::<i8>().unwrap();
    let floats = |bytes: &Tensor<i8>| bytes.cast::<f32>().unwrap();
    let centred_right = floats(&right) - &floats(&right_zeros);
    let shapes: [(&[usize], &[usize]); 3] =
        [(&[3], &[3, 1]), (&[2, 3, 1], &[2, 3, 1]), (&[2, 1, 1], &[2, 1, 1])];
    for (given, broadcast) in shapes {
        let zeros = (noise(4, given) * 128.0).cast::<i8>().unwrap();
        let centred_left = floats(&left) - &floats(&zeros).reshape(broadcast).unwrap();
        let want = centred_left.matmul(&centred_right).unwrap().cast::<i32>().unwrap();
        let folded: Tensor<i32> = node!(Op::MatMulInteger, left, right, zeros, right_zeros);
        assert_eq!(folded, want);

        let mut sketch = Sketch::default();
        let inputs = [
            sketch.input(left.clone()),
            sketch.graph.constant(right.clone()),
            sketch.input(zeros),
            sketch.graph.constant(right_zeros.clone()),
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
    let bytes: Tensor<i8> = node!(quantize, x, Tensor::scalar(0.0f32), Tensor::scalar(3i8));
    assert_eq!(bytes.to_vec(), [-128, 127, -128]);
}

#[test]
fn bad_scales_and_depths_are_refused() {
    let quantize = |scale: Tensor| {
        let inputs = [ramp(&[2, 3]).into(), scale.into(), Tensor::scalar(0u8).into()];
        try_node(&Op::Quantize(Quantization::new()), &inputs, 1).unwrap_err().to_string()
    };
    assert!(quantize(Tensor::scalar(f32::INFINITY)).contains("scale is inf"));
    assert!(quantize(Tensor::scalar(f32::NAN)).contains("scale is NaN"));
    assert!(quantize(tensor(&[1.0, 2.0], &[2])).contains("needs [3]"));
    let sides = [[1, 70_000], [70_000, 1]].map(|shape| tensor(&vec![255u8; 70_000], &shape).into());
    for fed in [1, 2] {
        assert!(
            try_node(&Op::MatMulInteger, &sides, fed).unwrap_err().to_string().contains("overflow")
        );
    }
}

#[test]
fn bf16_rounds_both_operands_of_the_layers_that_it_suits() {
    let rounded = |x: &Tensor| x.cast::<bf16>().unwrap().cast::<f32>().unwrap();
    let (mut sketch, image, filter, matrix) =
        (Sketch::default(), noise(1, &[1, 16, 4, 9]), noise(2, &[3, 16, 1, 1]), noise(3, &[9, 20]));
    let x = sketch.input(image.clone());
    let ys = [
        sketch.with(Op::Conv(op::Conv::new()), x, filter.clone()),
        sketch.with(Op::MatMul, x, matrix.clone()),
    ];
    let wanted = [
        rounded(&image).conv2d(&rounded(&filter), Conv2d::new()),
        rounded(&image).matmul(&rounded(&matrix)),
    ];
    let outputs = sketch
        .model(&ys, Options::new().precision(Precision::Bf16))
        .unwrap()
        .run(sketch.feed())
        .unwrap();
    for (name, want) in ["y0", "y1"].into_iter().zip(wanted) {
        assert_close(outputs.tensor(name).unwrap(), &want.unwrap());
    }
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
    for x in inputs {
        let [low, high] = [f32::min, f32::max].map(|bound| x.iter().copied().fold(0.0, bound));
        let scale = if high == low { 1.0 } else { (high - low) / 255.0 };
        let mut sketch = Sketch::default();
        let x = sketch.input(x);
        let both = sketch.graph.node("bounds", Op::ScaleAndZero, &[Some(x)]).unwrap();
        let outputs = sketch.model(&both, Options::new()).unwrap().run(sketch.feed()).unwrap();
        assert_eq!(outputs.tensor::<f32>("y0").unwrap().to_vec(), [scale]);
        let zero = (-low / scale).round_ties_even() as u8;
        assert_eq!(outputs.tensor::<u8>("y1").unwrap().to_vec(), [zero]);
    }
}

#[test]
fn bf16_rounds_special_values_alike_in_vectors_and_alone() {
    let tie = |odd: u32| f32::from_bits(0x3f80_8000 | odd << 16);
    let least = 0.5f32.powi(56);
    let values = [tie(0), tie(1), f32::MAX, f32::NAN, -least, least * 0.999, f32::NEG_INFINITY];
    let wanted = [1.0, 1.015_625, f32::INFINITY, f32::NAN, -least, 0.0, f32::NEG_INFINITY];
    for (isa, depth) in Isa::variants().flat_map(|isa| [(isa, 3), (isa, 19)]) {
        let row = |value| (0..depth).map(move |at| if at == 2 { value } else { 0.0 });
        let mut sketch = Sketch::default();
        let x =
            sketch.input(tensor(&Vec::from_iter(values.into_iter().flat_map(row)), &[7, depth]));
        let y = sketch.with(Op::MatMul, x, tensor(&vec![1.0f32; depth], &[depth, 1]));
        let model = sketch.model(&[y], Options::new().precision(Precision::Bf16).isa(isa)).unwrap();
        let found = model.run(sketch.feed()).unwrap().tensor::<f32>("y0").unwrap().to_vec();
        assert_eq!(format!("{found:?}"), format!("{wanted:?}"), "{isa}");
    }
}
