//! Checks that WebAssembly gives the recorded bits. As a test, it checks the same natively.

#[cfg(target_arch = "wasm32")]
#[path = "../../../crates/tensor/tests/all/hashes.rs"]
mod hashes;
#[cfg(target_arch = "wasm32")]
mod host;
#[cfg(target_arch = "wasm32")]
#[path = "../../../crates/tensor/tests/all/random.rs"]
mod random;

use std::ops::ControlFlow;

use bandwise::graph::{Dim, Port};
use bandwise::prelude::*;
use bandwise::{AnyTensor, Executor, Isa};

const MODEL: &[u8] = include_bytes!("../../../crates/onnx/tests/fixtures/traced_17.onnx");
const MODEL_HASH: u64 = 0xe6c8_f2af_903d_dae4;

/// The size of each axis that a model leaves open, except the batch, whose size is 1.
const OPEN_AXIS_SIZE: usize = 32;

const FNV_OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x0100_0000_01b3;

/// Makes an input for a port from seeded numbers that are not negative.
fn seeded_input(port: &Port) -> AnyTensor {
    let mut shape = Vec::new();
    for (axis, dim) in port.shape().unwrap().iter().enumerate() {
        shape.push(match dim {
            Dim::Fixed(size) => *size,
            _ if axis == 0 => 1,
            _ => OPEN_AXIS_SIZE,
        });
    }
    let numbers = Tensor::randn(&shape, 0).unwrap().abs().unwrap();
    AnyTensor::from(numbers).cast(port.element_type()).unwrap()
}

/// Runs a model on seeded inputs, and returns the FNV-1a hash of its first output.
fn hash_of_run(model: &Model) -> u64 {
    let inputs: Vec<_> =
        model.inputs().iter().map(|port| (port.name(), seeded_input(port))).collect();
    // Reporting progress must work without a clock.
    let options = RunOptions::new().progress(|_| ControlFlow::Continue(()));
    let outputs =
        model.run_with(inputs.iter().map(|(name, tensor)| (name, tensor)), &options).unwrap();

    let mut hash = FNV_OFFSET_BASIS;
    for &byte in outputs[0].as_bytes().unwrap() {
        hash = (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
    }
    hash
}

#[cfg_attr(test, test)]
fn a_model_has_its_recorded_bits() {
    for isa in Isa::available() {
        let model = Model::load_bytes(MODEL, Options::new().isa(isa)).unwrap();
        assert_eq!(hash_of_run(&model), MODEL_HASH, "on {isa}");
    }
}

/// Computes `x * scale + shift` with the library's kernel.
fn multiply_add(x: f32, scale: f32, shift: f32) -> f32 {
    let mut result = [0.0];
    let out = ViewMut::from_slice(&mut result, &[]).unwrap();
    Executor::new()
        .scale_and_shift(View::scalar(&x), View::scalar(&scale), View::scalar(&shift), out)
        .unwrap();
    result[0]
}

/// Each exact sum here lies just off halfway between two floats, where rounding twice goes wrong.
#[cfg_attr(test, test)]
fn multiply_adds_round_once() {
    let above_one = 1.0 + f32::EPSILON;
    let below_one = 1.0 - f32::EPSILON;
    assert_eq!(multiply_add(above_one / 16_777_216.0, below_one, above_one), above_one);

    let subnormal = f32::from_bits(0x0040_0001);
    let scale = 2f32.powi(-75);
    assert_eq!(multiply_add(above_one * scale, below_one * scale, subnormal), subnormal);
}

#[cfg(target_arch = "wasm32")]
fn time_model(onnx_file: &[u8]) {
    const RUNS: usize = 5;

    let model = Model::load_bytes(onnx_file, Options::new()).unwrap();
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let start = host::milliseconds();
        hash_of_run(&model);
        times.push(host::milliseconds() - start);
    }

    times.sort_by(f64::total_cmp);
    let median = times[RUNS / 2];
    host::print_line(&format!("the model takes {median:.1} ms, as the median of {RUNS} runs"));
}

#[cfg(target_arch = "wasm32")]
fn main() {
    std::panic::set_hook(Box::new(|panic| host::print_line(&panic.to_string())));

    multiply_adds_round_once();
    a_model_has_its_recorded_bits();
    hashes::outputs_have_their_recorded_bits();
    host::print_line(&format!("ok: {:?} give the recorded bits", Vec::from_iter(Isa::available())));

    if let Some(onnx_file) = host::model() {
        time_model(&onnx_file);
    }
}

#[cfg(not(target_arch = "wasm32"))]
fn main() {
    multiply_adds_round_once();
    a_model_has_its_recorded_bits();
}
