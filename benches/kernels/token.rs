//! Products of one row with weights that come from main memory, as a decoder's token has them.
//!
//! Such a product reads each weight once, so its rate is the weights' bytes over its time.

use bandwise_matmul::{Activations, BlockMatrix, Packed};
use bandwise_tensor::Executor;
use bandwise_tensor::prelude::*;

use crate::harness::{BANDWISE, Harness, noise};

const DEPTH: usize = 2048;
const COLUMNS: usize = 8192;
const BLOCK_LEN: usize = 32;
/// The bytes of weights that a case goes through, which is far more than any cache holds.
const WEIGHT_BYTES: usize = 256 << 20;

pub(crate) fn run(harness: &mut Harness) {
    let cases = [
        ("4 bits, int8 activations", 4, Activations::Int8),
        ("4 bits, f32 activations", 4, Activations::Float),
        ("8 bits, int8 activations", 8, Activations::Int8),
    ];
    for (name, bits, activations) in cases {
        let levels: Vec<u8> = (0..DEPTH * COLUMNS * bits / 8).map(|index| index as u8).collect();
        let scales = noise(&[DEPTH * COLUMNS / BLOCK_LEN]);
        let matrix = BlockMatrix {
            depth: DEPTH,
            columns: COLUMNS,
            bits,
            block_len: BLOCK_LEN,
            levels: &levels,
            scales: scales.as_slice().unwrap(),
            zero_points: None,
        };
        time_layers(harness, name, || Packed::from_blocks(&matrix, activations).unwrap());
    }

    let floats = noise(&[DEPTH, COLUMNS]);
    let halves = floats.cast().unwrap();
    time_layers(harness, "f16", || Packed::from_f16(halves.view()).unwrap());
    time_layers(harness, "f32", || Packed::new(floats.view()).unwrap());
}

/// Times the products of a row with as many matrices from `pack` as make up [`WEIGHT_BYTES`].
fn time_layers(harness: &mut Harness, name: &str, pack: impl Fn() -> Packed<f32>) {
    let layer_bytes = COLUMNS * pack().column_bytes();
    let layer_count = WEIGHT_BYTES.div_ceil(layer_bytes);
    let layers: Vec<Packed<f32>> = (0..layer_count).map(|_| pack()).collect();
    let row = noise(&[1, DEPTH]);
    let mut out = Tensor::zeros(&[1, COLUMNS]).unwrap();

    let mut case = harness.traffic("token", name, layer_count * layer_bytes / size_of::<f32>());
    case.time(BANDWISE, || {
        for weights in &layers {
            Executor::new().matmul(row.view(), weights, &Matmul::new(), out.view_mut()).unwrap();
        }
    });
}
