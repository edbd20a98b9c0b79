//! `OrtIoBinding`: inputs and outputs that are named once for many runs.

use std::ffi::c_char;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::allocator::Allocator;
use crate::boundary::{Out, catch_panic};
use crate::memory_info::MemoryInfo;
use crate::run::{Input, Output, Request};
use crate::run_options::RunOptions;
use crate::session::Session;
use crate::status::{Error, Result};
use crate::tensor::Tensor;
use crate::value::Value;

pub(crate) struct Binding {
    session: Session,
    /// The API passes a binding to a run as a constant, although the run leaves its results there.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    inputs: Vec<Input>,
    /// In the order in which they were first bound.
    outputs: Vec<BoundOutput>,
}

struct BoundOutput {
    output: Output,
    /// The destination, or else the last run's result. A later run never writes into a result.
    value: Option<Value>,
}

impl Binding {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn bind_output(&self, name: &str, destination: Option<Arc<Tensor>>) -> Result {
        let port = self.session.outputs.position(name)?;
        let value = destination.clone().map(Value::Tensor);
        let bound = BoundOutput { output: Output { port, destination }, value };
        let outputs = &mut self.state().outputs;
        match outputs.iter_mut().find(|earlier| earlier.output.port == port) {
            Some(earlier) => *earlier = bound,
            None => outputs.push(bound),
        }
        Ok(())
    }

    fn name_of(&self, bound: &BoundOutput) -> &str {
        self.session.model.outputs()[bound.output.port].name()
    }
}

pub(crate) fn create(session: &Session, out: Out<Box<Binding>>) -> Result {
    out.write(Box::new(Binding { session: Arc::clone(session), state: Mutex::default() }));
    Ok(())
}

pub(crate) fn bind_input(binding: &Binding, name: &str, value: &Value) -> Result {
    let port = binding.session.inputs.position(name)?;
    let inputs = &mut binding.state().inputs;
    inputs.retain(|earlier| earlier.port != port);
    inputs.push(Input { port, value: value.clone() });
    Ok(())
}

pub(crate) fn bind_output(binding: &Binding, name: &str, value: &Value) -> Result {
    binding.bind_output(name, Some(Arc::clone(value.tensor()?)))
}

pub(crate) fn bind_output_to_device(binding: &Binding, name: &str, _memory: &MemoryInfo) -> Result {
    binding.bind_output(name, None)
}

pub(crate) extern "system" fn clear_inputs(binding: Option<&Binding>) {
    clear(binding, |state| state.inputs.clear());
}

pub(crate) extern "system" fn clear_outputs(binding: Option<&Binding>) {
    clear(binding, |state| state.outputs.clear());
}

fn clear(binding: Option<&Binding>, clear: fn(&mut State)) {
    if let Some(binding) = binding {
        // There is no status to report a panic with, and the panic's hook has printed it.
        let _ = catch_panic(|| {
            clear(&mut binding.state());
            Ok(())
        });
    }
}

pub(crate) fn run(session: &Session, options: Option<&RunOptions>, binding: &Binding) -> Result {
    if !Arc::ptr_eq(session, &binding.session) {
        return Err(Error::invalid("the binding belongs to another session"));
    }
    let mut state = binding.state();
    let outputs = state.outputs.iter().map(|bound| bound.output.clone()).collect();
    let results = Request::new(session, options, state.inputs.clone(), outputs).run()?;
    for (bound, result) in state.outputs.iter_mut().zip(results) {
        bound.value = Some(result);
    }
    Ok(())
}

/// Gives the outputs' names in one buffer, without NULs, and the length of each.
pub(crate) fn output_names(
    binding: &Binding,
    allocator: Allocator,
    buffer: Out<*mut c_char>,
    lengths: Out<*mut usize>,
    count: Out<usize>,
) -> Result {
    let state = binding.state();
    let names: Vec<&str> = state.outputs.iter().map(|bound| binding.name_of(bound)).collect();
    let name_lengths: Vec<usize> = names.iter().map(|name| name.len()).collect();
    let text = allocator.copy(names.concat().as_bytes())?;
    lengths.write(allocator.copy(&name_lengths)?.into_raw());
    buffer.write(text.into_raw());
    count.write(names.len());
    Ok(())
}

pub(crate) fn output_values(
    binding: &Binding,
    allocator: Allocator,
    out: Out<*mut *mut Value>,
    count: Out<usize>,
) -> Result {
    let mut values = Vec::new();
    for bound in &binding.state().outputs {
        let Some(value) = &bound.value else {
            let name = binding.name_of(bound);
            return Err(Error::invalid(format!("output {name:?} has no value before a run")));
        };
        values.push(value.clone());
    }
    count.write(values.len());
    out.write(allocator.give_objects(values)?);
    Ok(())
}
