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

use bandwise::graph::Dim;
use bandwise::prelude::*;
use bandwise::{AnyTensor, Isa};

const MODEL: &[u8] = include_bytes!("../../../crates/onnx/tests/fixtures/traced_17.onnx");
const MODEL_HASH: u64 = 0x6da3_733e_3c2a_ba70;

/// The FNV-1a hash of a model's first output, for seeded inputs in which open sizes are 1 for
/// the batch and 32 for the rest.
fn hash_of_run(model: &Model) -> u64 {
    let inputs = Vec::from_iter(model.inputs().iter().map(|port| {
        let sizes = port
            .shape()
            .unwrap()
            .iter()
            .zip(std::iter::once(1).chain(std::iter::repeat(32)))
            .map(|(dim, open)| if let Dim::Fixed(size) = dim { *size } else { open });
        let numbers =
            AnyTensor::from(Tensor::randn(&Vec::from_iter(sizes), 0).unwrap().abs().unwrap());
        (port.name(), numbers.cast(port.element_type()).unwrap())
    }));
    let options = RunOptions::new().progress(|_| ControlFlow::Continue(()));
    let outputs =
        model.run_with(inputs.iter().map(|(name, tensor)| (name, tensor)), &options).unwrap();
    let bytes = outputs[0].as_bytes().unwrap().iter();
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

#[cfg_attr(test, test)]
fn a_model_has_its_recorded_bits() {
    for isa in Isa::available() {
        let model = Model::load_bytes(MODEL, Options::new().isa(isa)).unwrap();
        assert_eq!(hash_of_run(&model), MODEL_HASH, "on {isa}");
    }
}

/// Sums that lie just off halfway between two floats, where rounding twice goes wrong.
#[cfg_attr(test, test)]
fn multiply_adds_round_once() {
    let (above, below) = (1.0 + f32::EPSILON, 1.0 - f32::EPSILON);
    let tiny = f32::from_bits(0x0040_0001);
    for [x, scale, shift, expected] in [
        [above / 16_777_216.0, below, above, above],
        [above * 2f32.powi(-75), below * 2f32.powi(-75), tiny, tiny],
    ] {
        let (mut result, executor) = ([0.0], bandwise::Executor::new());
        let [x, scale, shift] = [&x, &scale, &shift].map(View::scalar);
        executor
            .scale_and_shift(x, scale, shift, ViewMut::from_slice(&mut result, &[]).unwrap())
            .unwrap();
        assert_eq!(result, [expected]);
    }
}

fn main() {
    #[cfg(target_arch = "wasm32")]
    std::panic::set_hook(Box::new(|panic| host::say(&panic.to_string())));
    multiply_adds_round_once();
    a_model_has_its_recorded_bits();
    #[cfg(target_arch = "wasm32")]
    {
        hashes::outputs_have_their_recorded_bits();
        host::say(&format!("ok: {:?} give the recorded bits", Vec::from_iter(Isa::available())));
        if let bytes @ [_, ..] = &host::model()[..] {
            let model = Model::load_bytes(bytes, Options::new()).unwrap();
            let mut times = [0; 5].map(|_| {
                let started = host::milliseconds();
                hash_of_run(&model);
                host::milliseconds() - started
            });
            times.sort_by(f64::total_cmp);
            host::say(&format!("the model takes {:.1} ms, as the median of 5 runs", times[2]));
        }
    }
}
