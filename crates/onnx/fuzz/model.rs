//! Any bytes give a model or an error, and a small model then gives results or an error.
//!
//! `docs/formats.md` has the command.
#![no_main]

use std::error::Error;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use bandwise_graph::{Dim, Model, Options, Port, RunOptions};
use bandwise_onnx::Load;
use bandwise_tensor::AnyTensor;

// A valid model may ask for any amount of work, which would look like a hang. So work is limited.
const MAX_ELEMENTS: usize = 1 << 16;
const MAX_PREDICTED_TIME: Duration = Duration::from_millis(1);
const MAX_RUN_TIME: Duration = Duration::from_millis(20);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(load_and_run(bytes)));

fn load_and_run(bytes: &[u8]) -> Result<(), Box<dyn Error>> {
    let model = Model::load_bytes(bytes, Options::new().memory_limit(16 << 20))?;
    let input_shapes: Vec<_> =
        model.inputs().iter().map(|port| (port, input_shape(port))).collect();
    let plan = model.compile(input_shapes.iter().map(|(port, shape)| (port.name(), shape)))?;

    let inputs_are_small = input_shapes.iter().all(|(_, shape)| is_small(shape));
    let outputs_are_small =
        model.outputs().iter().filter_map(|port| plan.output_shape(port.name())).all(is_small);
    if plan.predicted_time() > MAX_PREDICTED_TIME || !inputs_are_small || !outputs_are_small {
        return Ok(());
    }

    let mut inputs = Vec::new();
    for (port, shape) in &input_shapes {
        let mut tensor = AnyTensor::zeros(port.element_type(), shape)?;
        fill_input(&mut tensor, bytes);
        inputs.push((port.name(), tensor));
    }

    // A loop need not end, and the plan does not price what follows a shape that depends on data.
    let start = Instant::now();
    let options = RunOptions::new().progress(|_| {
        if start.elapsed() < MAX_RUN_TIME {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    model.run_with(inputs.iter().map(|(name, tensor)| (name, tensor)), &options)?;
    Ok(())
}

/// The declared shape of an input, with 3 for each dynamic size, or else that of a small image.
fn input_shape(port: &Port) -> Vec<usize> {
    let Some(dims) = port.shape() else { return vec![1, 3, 8, 8] };
    dims.iter().map(|dim| if let Dim::Fixed(size) = dim { *size } else { 3 }).collect()
}

fn is_small(shape: &[usize]) -> bool {
    shape.iter().fold(1usize, |len, &size| len.saturating_mul(size)) <= MAX_ELEMENTS
}

/// Fills an input with bytes below 5 that come from the end of the model's file.
///
/// A file of odd length sets only the first byte of each element, which makes integers small, as
/// sizes and indices are. A file of even length sets every byte, which makes them huge.
fn fill_input(tensor: &mut AnyTensor, file: &[u8]) {
    let step = if file.len() % 2 == 1 { tensor.element_type().size() } else { 1 };
    // A tensor of `bool` does not give its bytes out, and stays all false.
    let Some(bytes) = tensor.as_bytes_mut() else { return };
    for (byte, file_byte) in bytes.iter_mut().step_by(step).zip(file.iter().rev()) {
        *byte = file_byte % 5;
    }
}
