//! Weights in blocks and in half precision, and weights that are held once.

use bandwise_graph::op::{Activations, BlockQuantization, Quantization};
use bandwise_graph::{Graph, Op, Options, Port, Value};
use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::support::{Sketch, assert_mentions, list, noise, outputs_of, tensor, try_node};

const ROWS: usize = 80;
const ROW_LEN: usize = 64;
const BLOCK: usize = 32;
const BLOCKS: usize = ROW_LEN / BLOCK;
/// The bytes of a table of 4-bit levels with `f32` scales.
const PACKED_BYTES: usize = ROWS * (ROW_LEN / 2 + 4 * BLOCKS);

/// A `[ROWS, ROW_LEN]` table in blocks, with a byte for each level.
struct Table {
    levels: Vec<u8>,
    scales: Tensor,
}

impl Table {
    fn new() -> Self {
        let levels = (0..ROWS * ROW_LEN).map(|index| (index * index / 7 % 16) as u8).collect();
        let scales = noise(1, &[ROWS, BLOCKS]).iter().map(|scale| scale / 3.0).collect::<Vec<_>>();
        Self { levels, scales: tensor(&scales, &[ROWS, BLOCKS]) }
    }

    fn nibbles(&self) -> Tensor<u8> {
        let bytes: Vec<u8> = self.levels.chunks(2).map(|pair| pair[0] | (pair[1] << 4)).collect();
        tensor(&bytes, &[ROWS, BLOCKS, BLOCK / 2])
    }

    fn floats(&self) -> Tensor {
        let scales = self.scales.to_vec();
        let mut values = Vec::new();
        for (index, &level) in self.levels.iter().enumerate() {
            values.push((f32::from(level) - 8.0) * scales[index / BLOCK]);
        }
        tensor(&values, &[ROWS, ROW_LEN])
    }
}

/// The product of `x` and the transpose of `table`, by a plain loop.
fn times_transposed(x: &Tensor, table: &Tensor) -> Vec<f32> {
    let table = table.to_vec();
    let mut result = Vec::new();
    for row in x.to_vec().chunks(ROW_LEN) {
        for weights in table.chunks(ROW_LEN) {
            result.push(row.iter().zip(weights).fold(0.0, |sum, (x, w)| x.mul_add(*w, sum)));
        }
    }
    result
}

fn rows_of(table: &Tensor, rows: &[usize]) -> Tensor {
    let table = table.to_vec();
    let picked = rows.iter().flat_map(|row| &table[row * ROW_LEN..][..ROW_LEN]);
    tensor(&picked.copied().collect::<Vec<_>>(), &[rows.len(), ROW_LEN])
}

fn weight_bytes(sketch: &Sketch, output: Value) -> usize {
    sketch.model(&[output], Options::new()).unwrap().weight_bytes()
}

/// Adds the product of `x` with the table's transpose.
fn add_product(sketch: &mut Sketch, x: Value, table: &Table, activations: Activations) -> Value {
    let levels = sketch.graph.constant(table.nibbles());
    let scales = sketch.graph.constant(table.scales.clone());
    let options = BlockQuantization::new().activations(activations);
    sketch.op(Op::BlockMatMul(options), &[x, levels, scales])
}

/// Checks a language model in small: it looks up some rows of `table`, and multiplies them by the
/// table's transpose. `add_layers` adds both for the indices, and the model must hold `bytes`.
#[track_caller]
fn check_tied(table: &Tensor, bytes: usize, add_layers: impl Fn(&mut Sketch, Value) -> Value) {
    let mut sketch = Sketch::default();
    let indices = sketch.input(list(&[3, -1, 17]));
    let logits = add_layers(&mut sketch, indices);
    let expected = times_transposed(&rows_of(table, &[3, ROWS - 1, 17]), table);
    assert_eq!(sketch.run(logits).to_vec(), expected);
    assert_eq!(weight_bytes(&sketch, logits), bytes);

    sketch.inputs[0].1 = list(&[ROWS as i64]).into();
    assert_mentions(sketch.try_run(&[logits]), &["index 80 is out of range"]);
}

#[test]
fn a_product_in_blocks_stays_packed_and_takes_its_bias_and_residual() {
    let table = Table::new();
    let x = noise(2, &[2, 3, ROW_LEN]);
    let bias = noise(3, &[ROWS]);
    let residual = noise(4, &[2, 3, ROWS]);
    let mut sketch = Sketch::default();
    let input = sketch.input(x.clone());
    let product = add_product(&mut sketch, input, &table, Activations::Float);
    assert_eq!(weight_bytes(&sketch, product), PACKED_BYTES);

    let biased = sketch.with(Op::Add, product, bias.clone());
    let addend = sketch.input(residual.clone());
    let sum = sketch.op(Op::Add, &[biased, addend]);
    assert_eq!(sketch.steps(sum), ["MatMul"]);

    let mut expected = times_transposed(&x, &table.floats());
    for ((value, bias), residual) in
        expected.iter_mut().zip(bias.to_vec().repeat(6)).zip(residual.iter())
    {
        *value = *value + bias + residual;
    }
    assert_eq!(sketch.run(sum).to_vec(), expected);
}

#[test]
fn a_row_has_the_same_bits_alone_and_among_others() {
    let table = Table::new();
    let x = noise(2, &[ROWS, ROW_LEN]);
    for activations in [Activations::Float, Activations::Int8] {
        let run = |x: Tensor, isa: Isa| {
            let mut sketch = Sketch::default();
            let input = sketch.input(x);
            let product = add_product(&mut sketch, input, &table, activations);
            let model = sketch.model(&[product], Options::new().isa(isa)).unwrap();
            model.run(sketch.feed()).unwrap().tensor::<f32>("y0").unwrap().to_vec()
        };
        let whole = run(x.clone(), Isa::best());
        let is_exact = whole == times_transposed(&x, &table.floats());
        assert_eq!(is_exact, activations == Activations::Float);
        for isa in Isa::variants() {
            assert_eq!(run(rows_of(&x, &[61]), isa), whole[61 * ROWS..][..ROWS], "{isa}");
        }
    }
}

#[test]
fn weights_in_blocks_may_come_at_run_time() {
    // The levels are 1, 2, 3, 0 and 3, 3, 0, 1 with the zero points 1, 2 and 0, 3.
    let levels: AnyTensor = tensor(&[0b00_11_10_01_u8, 0b01_00_11_11], &[2, 1]).into();
    let scales: AnyTensor = tensor(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2]).into();
    let zero_points: AnyTensor = tensor(&[0b10_01_u8, 0b11_00], &[2, 1]).into();
    let options = BlockQuantization::new().bits(2).block(2);
    let inputs = |first: AnyTensor| [first, levels.clone(), scales.clone(), zero_points.clone()];

    let rows = outputs_of(Op::BlockGather(options.clone()), &inputs(list(&[1, 0]).into()));
    let expected = Tensor::from([[9.0f32, 9.0, -12.0, -8.0], [0.0, 1.0, 2.0, -4.0]]);
    assert_eq!(rows, [expected.into()]);

    let x = Tensor::from([1.0f32, 10.0, 100.0, 1000.0]);
    let product = outputs_of(Op::BlockMatMul(options), &inputs(x.into()));
    assert_eq!(product, [Tensor::from([-3790.0f32, -9101.0]).into()]);
}

#[test]
fn blocks_that_do_not_fit_are_refused() {
    let table = Table::new();
    let inputs = [noise(2, &[ROW_LEN]).into(), table.nibbles().into(), table.scales.into()];
    let options = BlockQuantization::new;
    let cases = [
        (options().bits(3), "3 bits"),
        (options().block(0), "must not be empty"),
        (options().block(16), "160 scales"),
        (options().row_len(usize::MAX), "2560 bytes"),
        (options().row_len(40usize), "[40, 80]"),
    ];
    for (options, words) in cases {
        for fed in [1, 3] {
            assert_mentions(try_node(&Op::BlockMatMul(options.clone()), &inputs, fed), &[words]);
        }
    }
}

#[test]
fn a_table_in_blocks_is_shared_with_its_product() {
    let table = Table::new();
    let add_layers = |sketch: &mut Sketch, indices: Value, activations: Activations| {
        let levels = sketch.graph.constant(table.nibbles());
        let scales = sketch.graph.constant(table.scales.clone());
        let matrix =
            sketch.with(Op::Reshape { zero_copies: false }, levels, list(&[ROWS as i64, -1]));
        let rows = sketch.op(Op::BlockGather(BlockQuantization::new()), &[indices, matrix, scales]);
        let options = BlockQuantization::new().activations(activations);
        sketch.op(Op::BlockMatMul(options), &[rows, levels, scales])
    };
    check_tied(&table.floats(), PACKED_BYTES, |sketch, indices| {
        add_layers(sketch, indices, Activations::Float)
    });

    let mut sketch = Sketch::default();
    let indices = sketch.input(list(&[3]));
    let logits = add_layers(&mut sketch, indices, Activations::Int8);
    assert_eq!(weight_bytes(&sketch, logits), PACKED_BYTES);
}

#[test]
fn a_constant_that_is_dequantised_in_blocks_stays_packed() {
    let table = Table::new();
    let integers: Vec<i8> = table.levels.iter().map(|&level| level as i8 - 8).collect();
    check_tied(&table.floats(), PACKED_BYTES, |sketch, indices| {
        let integers = sketch.graph.constant(tensor(&integers, &[ROWS, ROW_LEN]));
        let dequantize = Op::Dequantize(Quantization::new().axis(1).block(BLOCK));
        let floats = sketch.with(dequantize, integers, table.scales.clone());
        let rows = sketch.op(Op::Gather { axis: 0 }, &[floats, indices]);
        let weights = sketch.transpose(floats, &[1, 0]);
        sketch.op(Op::MatMul, &[rows, weights])
    });
}

#[test]
fn a_tied_embedding_is_held_once() {
    let table = Table::new().floats();
    for is_copied in [false, true] {
        check_tied(&table, 4 * ROWS * ROW_LEN, |sketch, indices| {
            let embedding = sketch.graph.constant(table.clone());
            let rows = sketch.op(Op::Gather { axis: 0 }, &[embedding, indices]);
            let weights = if is_copied {
                sketch
                    .graph
                    .constant(table.clone().permute(&[1, 0]).unwrap().to_row_major().unwrap())
            } else {
                sketch.transpose(embedding, &[1, 0])
            };
            sketch.op(Op::MatMul, &[rows, weights])
        });
    }
}

#[test]
fn a_table_that_differs_in_one_value_is_not_tied() {
    let table = Table::new().floats();
    let mut values = table.to_vec();
    values[ROWS * ROW_LEN - 1] += 1.0;
    let other = tensor(&values, &[ROWS, ROW_LEN]);

    let mut sketch = Sketch::default();
    let indices = sketch.input(list(&[-1]));
    let embedding = sketch.graph.constant(other.clone());
    let rows = sketch.op(Op::Gather { axis: 0 }, &[embedding, indices]);
    let logits = sketch.with(Op::MatMul, rows, table.clone().permute(&[1, 0]).unwrap());
    assert_eq!(
        sketch.run(logits).to_vec(),
        times_transposed(&rows_of(&other, &[ROWS - 1]), &table)
    );
}

#[test]
fn half_precision_weights_stay_half() {
    for half_type in [ElementType::F16, ElementType::BF16] {
        let halves = AnyTensor::from(Table::new().floats()).cast(half_type).unwrap();
        let widened = halves.cast(ElementType::F32).unwrap().into_typed().unwrap();
        check_tied(&widened, 2 * ROWS * ROW_LEN, |sketch, indices| {
            let embedding = sketch.graph.constant(halves.clone());
            let rows = sketch.op(Op::Gather { axis: 0 }, &[embedding, indices]);
            let weights = sketch.transpose(embedding, &[1, 0]);
            let logits = sketch.op(Op::MatMul, &[rows, weights]);
            sketch.op(Op::Cast(ElementType::F32), &[logits])
        });
    }
}

#[test]
fn large_float_weights_that_fit_half_precision_are_halved() {
    let values: Vec<f32> = (0..1024 * ROW_LEN).map(|index| (index % 251) as f32).collect();
    let table = tensor(&values, &[1024, ROW_LEN]);
    let x = noise(2, &[ROWS, ROW_LEN]);
    let mut sketch = Sketch::default();
    let input = sketch.input(x.clone());
    let product = sketch.with(Op::MatMul, input, table.clone().permute(&[1, 0]).unwrap());
    assert_eq!(weight_bytes(&sketch, product), 2 * values.len());
    assert_eq!(sketch.run(product).to_vec(), times_transposed(&x, &table));
}

#[test]
fn subnormal_bf16_weights_are_flushed() {
    let halves = AnyTensor::from(Tensor::from([[1e-39f32, 2.0]])).cast(ElementType::BF16).unwrap();
    let mut sketch = Sketch::default();
    let input = sketch.input(Tensor::from([[1.0f32]]));
    let halves = sketch.graph.constant(halves);
    let weights = sketch.op(Op::Cast(ElementType::F32), &[halves]);
    let product = sketch.op(Op::MatMul, &[input, weights]);
    assert_eq!(sketch.run(product).to_vec(), [0.0, 2.0]);
}

#[test]
fn weights_that_both_branches_read_are_held_once() {
    let table = Table::new().floats();
    let branch = || {
        let mut graph = Graph::new();
        let indices = graph.input(Port::new("indices", ElementType::I64)).unwrap();
        let embedding = graph.constant(table.clone());
        let rows = graph.apply(Op::Gather { axis: 0 }, &[embedding, indices]).unwrap();
        let weights = graph.apply(Op::MatrixTranspose, &[embedding]).unwrap();
        let logits = graph.apply(Op::MatMul, &[rows, weights]).unwrap();
        graph.output("logits", logits).unwrap();
        graph
    };
    for holds in [false, true] {
        check_tied(&table, 4 * ROWS * ROW_LEN, |sketch, indices| {
            let condition = sketch.input(Tensor::scalar(holds));
            sketch.op(Op::If(branch().into(), branch().into()), &[condition, indices])
        });
    }
}
