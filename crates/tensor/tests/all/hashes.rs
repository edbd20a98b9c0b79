//! Hashes of outputs, which hold the promise of the same bits across architectures and releases.
//!
//! The other tests say that these results are right; this one says that they never move. A change
//! that means to alter some rounding replaces `data/hashes.txt` with the text that the failure
//! prints.

use bandwise_conv::Geometry;
use bandwise_conv::low_precision::{LowPrecisionConvolution, LowPrecisionFilter};
use bandwise_matmul::low_precision::{Int8Addend, Int8Sum, Requantize};
use bandwise_simd::Isa;
use bandwise_simd::int8::{Levels, Origin};
use bandwise_storage::{Element, ElementType, bf16, f16};
use bandwise_tensor::prelude::*;
use bandwise_tensor::stages::{Held, Layer, LowPrecision, Scale};
use bandwise_tensor::{AnyTensor, Binary, Error, Executor, Reduction, Unary};
use bandwise_view::DynView;

use crate::random::Random;

const FNV_OFFSET_BASIS: u64 = 0xCBF2_9CE4_8422_2325;
const FNV_PRIME: u64 = 0x100_0000_01B3;

/// The hashes so far, as the lines of `data/hashes.txt`, and the executor that all cases run on.
struct Record {
    executor: Executor,
    text: String,
}

impl Record {
    /// Random values that depend on the shape alone, so that a new case changes no other.
    fn noise(&self, shape: &[usize]) -> Tensor {
        Random(shape.iter().product::<usize>() as u64).tensor(shape).with_executor(&self.executor)
    }

    /// Every kind of number: all signs and exponents, the special values, and many of middling
    /// size.
    fn numbers(&self) -> Tensor {
        let spread = (0..=u32::MAX).step_by(1_000_003).map(f32::from_bits);
        let special =
            [0.0, 0.5, 1.0, 2.5, f32::MAX, f32::INFINITY].into_iter().flat_map(|x| [x, -x]);
        let middling = (self.noise(&[3000]) * 8.0).to_vec();
        spread.chain(special).chain(middling).collect::<Tensor>().with_executor(&self.executor)
    }

    /// Adds the FNV-1a hash of the result, in which every NaN counts as the same.
    fn add<T: Element>(&mut self, name: &str, result: Result<Tensor<T>, Error>) {
        let wide = result.and_then(|result| result.cast::<f64>()).unwrap();
        let mut hash = FNV_OFFSET_BASIS;
        for value in &wide {
            let bits = if value.is_nan() { u64::MAX } else { value.to_bits() };
            for byte in bits.to_le_bytes() {
                hash = (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
            }
        }
        self.text += &format!("{hash:016x} {name}\n");
    }
}

fn elementwise(record: &mut Record) {
    use Activation::{
        Elu, Gelu, GeluTanh, HardSigmoid, HardSwish, LeakyRelu, Mish, Relu, Relu6, Sigmoid, Silu,
        Softplus, Tanh,
    };
    use Binary::{Add, Div, Max, Min, Mul, Pow, Rem, Sub};
    use Unary::{Ceil, Cos, Erf, Exp, Floor, Log, Reciprocal, Round, Sin, Sqrt};

    let x = record.numbers();
    for function in [Exp, Log, Sqrt, Erf, Sin, Cos, Reciprocal, Floor, Ceil, Round] {
        record.add(&format!("{function:?}"), x.apply(function));
    }
    let shaped = [LeakyRelu(0.1), Elu(0.7), HardSigmoid { alpha: 0.2, beta: 0.5 }];
    let fixed = [Relu, Relu6, Sigmoid, Silu, HardSwish, Gelu, GeluTanh, Tanh, Softplus, Mish];
    for function in fixed.into_iter().chain(shaped) {
        record.add(&format!("{function:?}"), x.apply(function));
    }
    let column = Tensor::from([[0.0], [-0.0], [0.37], [-3.0], [1e-40], [f32::NAN]]);
    for function in [Add, Sub, Mul, Div, Rem, Pow, Min, Max] {
        record.add(&format!("{function:?}"), x.combine(function, &column));
    }
    record.add("cast to f16", x.cast::<f16>());
    record.add("cast to bf16", x.cast::<bf16>());
    record.add("cast to i32", x.cast::<i32>());
    record.add("cast to u8", x.cast::<u8>());
}

fn reductions(record: &mut Record) {
    use Reduction::{Max, Mean, Min, Product, Sum, SumOfSquares};

    let x = record.noise(&[3, 24, 1031]);
    let vector = record.noise(&[24]);
    for reduction in [Sum, Mean, Max, Min, Product, SumOfSquares] {
        record.add(&format!("{reduction:?} of columns"), x.reduce(reduction, 1));
    }
    record.add("sum of rows", x.sum(2));
    record.add("sum of all", x.sum(..));
    record.add("sum in f64", x.cast::<f64>().and_then(|x| (x / 3.0).sum(2)));
    record.add("argmax", x.argmax(2));
    record.add("softmax", x.softmax(2));
    record.add("log_softmax", x.log_softmax(1));
    record.add("layer_norm", x.layer_norm(2, Norm::new().weight(&record.noise(&[1031]))));
    record.add("group_norm", x.group_norm(4, Norm::new().bias(&vector)));
    record.add("batch_norm", x.batch_norm(&vector, &vector + 2.0, Norm::new().weight(&vector)));
}

fn images(record: &mut Record) {
    let x = record.noise(&[2, 19, 23, 37]);
    let window = Pool2d::new(3).stride(2).padding(1).ceil_mode(true);
    record.add("max_pool2d", x.max_pool2d(window));
    record.add("avg_pool2d", x.avg_pool2d(window));
    record.add("linear resize", x.resize2d([31, 20], ResizeOptions::linear()));
    record.add("cubic resize", x.resize2d([17, 50], ResizeOptions::cubic()));
}

fn products(record: &mut Record) {
    let left = record.noise(&[37, 600]);
    let right = record.noise(&[600, 83]);
    let bias = record.noise(&[83]);
    record.add(
        "matmul",
        left.matmul_with(&right, Matmul::new().bias(&bias).activation(Activation::Gelu)),
    );
    record.add("matrix by vector", left.matmul(&record.noise(&[600])));
    let wide = |matrix: &Tensor| matrix.cast::<f64>().unwrap() / 3.0;
    record.add("matmul in f64", wide(&left).matmul(&wide(&right)));
}

fn convolutions(record: &mut Record) {
    let x = record.noise(&[1, 32, 29, 34]);
    let bias = record.noise(&[32]);
    let options = Conv2d::new().padding(1).bias(&bias).activation(Activation::Silu);
    for (name, weights, options) in [
        ("direct", [32, 32, 3, 3], options.clone().winograd(false)),
        ("Winograd", [32, 32, 3, 3], options.clone()),
        ("strided and grouped", [32, 8, 3, 3], options.clone().stride(2).groups(4)),
        ("depthwise", [32, 1, 5, 5], options.clone().groups(32)),
        ("transposed", [32, 32, 4, 4], options.clone().stride(2).transposed(true)),
        ("strided Winograd", [32, 32, 3, 3], options.stride(2)),
    ] {
        record.add(&format!("{name} convolution"), x.conv2d(&record.noise(&weights), options));
    }
}

/// The input of each low-precision convolution, and its output.
const LOW_PRECISION_SHAPE: [usize; 4] = [1, 32, 11, 13];

/// A 3×3 convolution with a bias, which keeps the size of its input.
fn low_precision_stage(
    record: &Record,
    filter: LowPrecisionFilter,
    zero_point: i32,
    scale: Scale,
) -> LowPrecision {
    let [_, channels, rows, columns] = LOW_PRECISION_SHAPE;
    let layer = LowPrecisionConvolution::new(filter.into(), [rows, columns], [[1; 2]; 2], [0; 2]);
    let mut stage = LowPrecision::new(Layer::Conv(layer.unwrap()), Some(zero_point), scale);
    stage.epilogue.bias = Some(Held::Shared(record.noise(&[channels]).to_vec().into()));
    stage
}

fn int8_stage(record: &Record, groups: usize) -> LowPrecision {
    let weights = (record.noise(&[32, 32 / groups, 3, 3]) * 60.0).cast::<i8>().unwrap();
    let geometry = Geometry::new().groups(groups);
    let filter =
        LowPrecisionFilter::new(record.executor.isa(), weights.view().into(), geometry, &[1; 32]);
    let scale = record.noise(&[32]) / 999.0;
    low_precision_stage(record, filter.unwrap(), -5, Scale::Known(scale.to_vec().into()))
}

/// Runs a stage on `input`, which is also its residual if it has one.
fn add_low_precision(record: &mut Record, name: &str, stage: &LowPrecision, input: DynView<'_>) {
    let element_type = if stage.gives_floats() { ElementType::F32 } else { ElementType::I8 };
    let mut result = AnyTensor::zeros(element_type, &LOW_PRECISION_SHAPE).unwrap();
    let inputs = &mut [Some(input.clone()), Some(input)];
    record.executor.run(stage, inputs, &mut [result.view_mut().into()]).unwrap();
    let wide = result.cast(ElementType::F64).and_then(AnyTensor::into_typed::<f64>);
    record.add(&format!("convolution of {name}"), wide);
}

fn int8_convolutions(record: &mut Record) {
    let input = (record.noise(&LOW_PRECISION_SHAPE) * 60.0).cast::<i8>().unwrap();
    let to_floats = int8_stage(record, 1);
    add_low_precision(record, "int8 to floats", &to_floats, input.view().into());

    let levels = Levels { zero: 3, low: -128, high: 127 };
    let mut requantized = int8_stage(record, 2);
    requantized.requantize = Some(Requantize { levels, table: None, sum: None });
    add_low_precision(record, "int8", &requantized, input.view().into());

    let table = std::array::from_fn(|bits| (bits * bits / 64) as u8);
    let origin = Origin { zero: -5, is_signed: true };
    let sum = Int8Sum {
        product: Int8Addend { origin, factor: 0.37 },
        residual: Int8Addend { origin, factor: 0.81 },
        levels,
    };
    let mut depthwise = int8_stage(record, 32);
    depthwise.epilogue.residual = true;
    depthwise.requantize = Some(Requantize { levels, table: Some(table), sum: Some(sum) });
    let name = "depthwise int8 with a table and a residual";
    add_low_precision(record, name, &depthwise, input.view().into());
}

/// `cargo xtask wasm` calls this too.
#[cfg_attr(test, test)]
pub(crate) fn outputs_have_their_recorded_bits() {
    let recorded = Vec::from_iter(include_str!("data/hashes.txt").lines());
    for isa in Isa::variants() {
        let mut record = Record { executor: Executor::new().with_isa(isa), text: String::new() };
        elementwise(&mut record);
        reductions(&mut record);
        images(&mut record);
        products(&mut record);
        convolutions(&mut record);
        int8_convolutions(&mut record);

        let text = record.text;
        let found = Vec::from_iter(text.lines());
        let moved = Vec::from_iter(found.iter().filter(|line| !recorded.contains(line)));
        assert!(found == recorded, "on {isa}, {moved:#?} differ. All are now:\n{text}");
    }
}
