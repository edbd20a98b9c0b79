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

/// A valid model may ask for any amount of work, which would look like a hang.
const MAX_ELEMENTS: usize = 1 << 16;
const MAX_TIME: Duration = Duration::from_millis(1);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(load_and_run(bytes)));

fn load_and_run(bytes: &[u8]) -> Result<(), Box<dyn Error>> {
    let model = Model::load_bytes(bytes, Options::new().memory_limit(16 << 20))?;
    let shapes = model.inputs().iter().map(|port| (port, shape(port))).collect::<Vec<_>>();
    let plan = model.compile(shapes.iter().map(|(port, shape)| (port.name(), shape)))?;
    let outputs = model.outputs().iter().filter_map(|port| plan.output_shape(port.name()));
    let mut all = shapes.iter().map(|(_, shape)| &shape[..]).chain(outputs);
    if plan.predicted_time() > MAX_TIME || !all.all(is_small) {
        return Ok(());
    }
    let mut inputs = Vec::new();
    for (port, shape) in &shapes {
        let mut tensor = AnyTensor::zeros(port.element_type(), shape)?;
        // Some integers are then small, such as sizes and indices, and others are huge.
        let elements = tensor.as_bytes_mut().unwrap_or_default().iter_mut();
        let step = port.element_type().size().pow(bytes.len() as u32 % 2);
        elements.step_by(step).zip(bytes.iter().rev()).for_each(|(to, from)| *to = from % 5);
        inputs.push((port.name(), tensor));
    }
    // A loop need not end, and the plan does not price what follows a shape that depends on data.
    let start = Instant::now();
    let options = RunOptions::new().progress(|_| match start.elapsed() < 20 * MAX_TIME {
        true => ControlFlow::Continue(()),
        false => ControlFlow::Break(()),
    });
    model.run_with(inputs.iter().map(|(name, tensor)| (name, tensor)), &options)?;
    Ok(())
}

fn shape(port: &Port) -> Vec<usize> {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 3 };
    port.shape().map_or(vec![1, 3, 8, 8], |dims| dims.iter().map(size).collect())
}

fn is_small(shape: &[usize]) -> bool {
    shape.iter().fold(1usize, |len, &size| len.saturating_mul(size)) <= MAX_ELEMENTS
}
