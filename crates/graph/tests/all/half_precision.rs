//! Filters, recurrent weights and lookup tables that stay in 16 bits.

use bandwise_graph::op::{Cell, Conv, Recurrent};
use bandwise_graph::{Op, Options, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::support::{Sketch, assert_close, list, noise};

/// Seeded values in a type of 16 bits.
fn halves(shape: &[usize], half_type: ElementType) -> AnyTensor {
    AnyTensor::from(noise(1, shape)).cast(half_type).unwrap()
}

fn widened(halves: &AnyTensor) -> AnyTensor {
    halves.cast(ElementType::F32).unwrap()
}

fn add_widened(sketch: &mut Sketch, halves: &AnyTensor) -> Value {
    let constant = sketch.graph.constant(halves.clone());
    sketch.op(Op::Cast(ElementType::F32), &[constant])
}

fn weight_bytes(sketch: &Sketch, output: Value) -> usize {
    sketch.model(&[output], Options::new()).unwrap().weight_bytes()
}

/// Asserts that a layer's constant weights take 16 bits each, whether they are given so or in `f32`,
/// and that it computes what it does from `f32` weights that come at run time.
#[track_caller]
fn check_layer(shape: &[usize], add_layer: impl Fn(&mut Sketch, Value) -> Value) {
    for half_type in [ElementType::F16, ElementType::BF16] {
        let halves = halves(shape, half_type);
        let mut sketch = Sketch::default();
        let fed = sketch.input(widened(&halves));
        let reference = add_layer(&mut sketch, fed);
        let expected = sketch.run(reference);

        let floats = sketch.graph.constant(widened(&halves));
        for weights in [floats, add_widened(&mut sketch, &halves)] {
            let output = add_layer(&mut sketch, weights);
            assert_eq!(weight_bytes(&sketch, output), 2 * halves.len());
            assert!(sketch.run(output) == expected, "{half_type}");
        }
    }
}

#[test]
fn a_large_filter_stays_half() {
    let layers: [(&[usize], &[usize]); 3] = [
        (&[512, 256, 2], &[1, 256, 5]),
        (&[176, 176, 3, 3], &[1, 176, 10, 10]),
        (&[256, 128, 2, 2, 2], &[1, 128, 3, 3, 3]),
    ];
    for (weights_shape, input_shape) in layers {
        check_layer(weights_shape, |sketch, weights| {
            let x = sketch.input(noise(2, input_shape));
            sketch.op(Op::Conv(Conv::new()), &[x, weights])
        });
    }
}

#[test]
fn large_recurrent_weights_stay_half() {
    const SIZE: usize = 256;
    for batch in [1, 30] {
        check_layer(&[1, 3 * SIZE, SIZE], |sketch, weights| {
            let products = sketch.input(noise(2, &[2, batch, 3 * SIZE]));
            sketch.op(Op::Recurrent(Recurrent::new().cell(Cell::Gru)), &[products, weights])
        });
    }
}

#[test]
fn a_large_table_stays_half() {
    check_layer(&[1024, 256], |sketch, table| {
        let indices = sketch.input(list(&[1023, 0, -2]));
        sketch.op(Op::Gather { axis: 0 }, &[table, indices])
    });
}

#[test]
fn a_filter_that_absorbs_a_scale_becomes_floats() {
    let halves = halves(&[512, 512, 1, 1], ElementType::F16);
    let mut sketch = Sketch::default();
    let x = sketch.input(noise(2, &[1, 512, 2, 2]));
    let weights = add_widened(&mut sketch, &halves);
    let sums = sketch.op(Op::Conv(Conv::new()), &[x, weights]);
    let scaled = sketch.by(Op::Mul, sums, 0.01);

    let bias_len = 512;
    assert_eq!(weight_bytes(&sketch, scaled), 4 * (halves.len() + bias_len));
    let expected: Tensor = &sketch.run(sums) * 0.01;
    assert_close(&sketch.run(scaled), &expected);
}
