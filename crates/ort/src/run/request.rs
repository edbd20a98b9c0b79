//! Runs a model on the API's values.
#![allow(unsafe_code)]

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bandwise::{AnyViewMut, InputValue, OutputValue, RunOptions, graph};

use crate::ports::PortInfo;
use crate::run_options;
use crate::session::Session;
use crate::status::{Error, Result};
use crate::tensor::{Elements, Tensor};
use crate::value::Value;

#[derive(Clone)]
pub(crate) struct Input {
    /// The position among the model's inputs.
    pub(crate) port: usize,
    pub(crate) value: Value,
}

#[derive(Clone)]
pub(crate) struct Output {
    /// The position among the model's outputs.
    pub(crate) port: usize,
    /// The caller's tensor for the result. Without one, the result is a new value.
    pub(crate) destination: Option<Arc<Tensor>>,
}

/// All that a run needs. It borrows nothing from the call, so another thread can take it over.
pub(crate) struct Request {
    session: Session,
    is_terminated: Option<Arc<AtomicBool>>,
    inputs: Vec<Input>,
    outputs: Vec<Output>,
}

impl Request {
    pub(crate) fn new(
        session: &Session,
        options: Option<&run_options::RunOptions>,
        inputs: Vec<Input>,
        outputs: Vec<Output>,
    ) -> Self {
        let is_terminated = options.map(|options| Arc::clone(&options.is_terminated));
        Self { session: Arc::clone(session), is_terminated, inputs, outputs }
    }

    /// Runs the model, and returns a value for each of the request's outputs.
    pub(crate) fn run(&self) -> Result<Vec<Value>> {
        if self.outputs.is_empty() {
            return Err(Error::invalid("no output is asked for"));
        }
        let mut options = RunOptions::new();
        if let Some(is_terminated) = &self.is_terminated {
            if is_terminated.load(Ordering::Relaxed) {
                return Err(graph::Error::Cancelled.into());
            }
            options = options.progress(|_| {
                if is_terminated.load(Ordering::Relaxed) {
                    return ControlFlow::Break(());
                }
                ControlFlow::Continue(())
            });
        }
        self.session.threads.run(|| self.run_with(&options))?
    }

    fn run_with(&self, options: &RunOptions<'_>) -> Result<Vec<Value>> {
        let model = &self.session.model;
        let elements = self.input_elements()?;
        let inputs = self.inputs.iter().zip(&elements).map(|(input, elements)| {
            let value = match input.value {
                Value::Tensor(_) => InputValue::Tensor(elements[0].view()),
                Value::Sequence { .. } => InputValue::sequence(elements.iter().map(Elements::view)),
                Value::Absent(_) => InputValue::Absent,
            };
            (model.inputs()[input.port].name(), value)
        });

        if let Some(views) = self.destination_views() {
            model.run_into_with(inputs, views, options)?;
            let destinations = self.outputs.iter().filter_map(|output| output.destination.clone());
            return Ok(destinations.map(Value::Tensor).collect());
        }
        let results = model.run_with(inputs, options)?.into_values();
        // A destination may be an input's memory, so the views of the inputs end first.
        drop(elements);
        self.deliver(results.into_iter().map(|(_, result)| result).collect())
    }

    /// The elements of each tensor of each input.
    fn input_elements(&self) -> Result<Vec<Vec<Elements<'_>>>> {
        let mut all = Vec::with_capacity(self.inputs.len());
        for input in &self.inputs {
            let elements = input.value.tensors().iter().map(|tensor| tensor.elements());
            all.push(elements.collect::<Result<_>>()?);
        }
        Ok(all)
    }

    /// A named view for each of the model's outputs, if the run can write them all in place.
    fn destination_views(&self) -> Option<Vec<(&str, AnyViewMut<'_>)>> {
        let ports = self.session.model.outputs();
        if self.outputs.len() != ports.len() {
            return None;
        }
        let mut is_taken = vec![false; ports.len()];
        let mut used: Vec<&Arc<Tensor>> =
            self.inputs.iter().flat_map(|input| input.value.tensors()).collect();
        let mut views = Vec::with_capacity(ports.len());
        for output in &self.outputs {
            let port = &ports[output.port];
            let destination = output.destination.as_ref()?;
            let overlaps = used.iter().any(|other| destination.overlaps(other));
            if overlaps || is_taken[output.port] || port.is_container() {
                return None;
            }
            // SAFETY: the destination overlaps no input and no other view that is made here.
            views.push((port.name(), unsafe { destination.view_mut() }?));
            used.push(destination);
            is_taken[output.port] = true;
        }
        Some(views)
    }

    /// Picks the request's outputs from the model's, and copies them to their destinations.
    fn deliver(&self, results: Vec<OutputValue>) -> Result<Vec<Value>> {
        let ports = self.session.outputs.all();
        let results = results.into_iter().zip(ports).map(|(result, port)| to_value(result, port));
        let results: Vec<Value> = results.collect::<Result<_>>()?;

        let mut values = Vec::with_capacity(self.outputs.len());
        for output in &self.outputs {
            let result = &results[output.port];
            let Some(destination) = &output.destination else {
                values.push(result.clone());
                continue;
            };
            // SAFETY: the run is over, and its views are gone.
            let copied =
                result.tensor().and_then(|source| unsafe { destination.copy_from(source) });
            let name = ports[output.port].port.name();
            copied.map_err(|error| error.within(format!("output {name:?}")))?;
            values.push(Value::Tensor(Arc::clone(destination)));
        }
        Ok(values)
    }
}

fn to_value(result: OutputValue, info: &PortInfo) -> Result<Value> {
    let share = |tensor| Tensor::from_output(tensor).map(Arc::new);
    Ok(match result {
        OutputValue::Tensor(tensor) => Value::Tensor(share(tensor)?),
        OutputValue::Sequence(tensors) => Value::Sequence {
            element_type: info.port.element_type(),
            tensors: tensors.into_iter().map(share).collect::<Result<_>>()?,
        },
        OutputValue::Absent => Value::Absent(info.type_info.clone()),
    })
}
