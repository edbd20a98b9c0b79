//! Runs a loop's body, trip by trip.

use bandwise_ops::raw::{convert, mix};
use bandwise_simd::Isa;
use bandwise_tensor::{AnyTensor, Tensor};
use bandwise_view::DynViewMut;

use super::routine::Routine;
use super::run::Run;
use crate::error::{Fault, Result, ensure, fail};
use crate::ir::{Dim, Graph, SourceNode};
use crate::passes::segment::{Known, Request};

fn only<T: bandwise_storage::Element>(role: &str, tensor: &AnyTensor) -> Result<T, Fault> {
    let [value] = tensor.typed::<T>()?.to_vec()[..] else {
        fail!("its {role} has shape {:?}, but must be a scalar", tensor.shape())
    };
    Ok(value)
}

impl Run<'_, '_> {
    /// The outputs of a loop that carries this many values. `given` holds the node's inputs.
    pub(super) fn repeat(
        &mut self,
        node: &SourceNode,
        body: &Routine,
        carried: usize,
        given: Vec<Option<AnyTensor>>,
    ) -> Result<Vec<AnyTensor>> {
        let blame = |fault| node.blame(fault);
        let trips =
            given[0].as_ref().map_or(Ok(i64::MAX), |it| only("trip count", it)).map_err(blame)?;
        // PyTorch writes a `while` loop with the largest count.
        let is_unbounded = trips == i64::MAX;
        let has_condition = given[1].is_some() || is_unbounded;
        let usual = || Tensor::scalar(true).into();
        let mut inputs: Vec<AnyTensor> =
            given.into_iter().map(|it| it.unwrap_or_else(usual)).collect();
        let seed = inputs.last().filter(|_| body.graph.is_seeded).map(|it| only::<u64>("seed", it));
        let (seed, last) = (seed.transpose().map_err(blame)?, inputs.len() - 1);
        let mut stacks = vec![Vec::new(); body.graph.outputs.len() - 1 - carried];
        inputs[0] = Tensor::scalar(0i64).into();
        for trip in 0..trips {
            if has_condition && !only::<bool>("condition", &inputs[1]).map_err(blame)? {
                break;
            }
            // The body has now turned a true condition into a true one.
            if trip == 1 && is_unbounded && !condition_can_change(&body.graph, carried) {
                let cause = "it can never end: it has no trip count, and its condition holds and \
                             reads nothing that changes from one iteration to the next";
                return Err(blame(Fault::Invalid(cause.to_owned())));
            }
            inputs[0] = Tensor::scalar(trip).into();
            if let Some(seed) = seed {
                inputs[last] = Tensor::scalar(mix(seed, trip as u64)).into();
            }
            let views: Vec<_> = inputs.iter().map(AnyTensor::view).collect();
            let mut results = self.of_body(body, &views).all(&mut [])?.into_iter();
            inputs[1..2 + carried]
                .iter_mut()
                .zip(&mut results)
                .for_each(|(input, next)| *input = next);
            stacks.iter_mut().zip(results).for_each(|(stack, result)| stack.push(result));
        }
        let mut results = inputs[2..2 + carried].to_vec();
        for (at, stack) in stacks.into_iter().enumerate() {
            let result = match stack.is_empty() {
                true => self.empty_stack(body, &inputs, 1 + carried + at),
                false => stacked(stack),
            };
            results.push(result.map_err(blame)?);
        }
        Ok(results)
    }

    /// No trips of one of the body's outputs. Its shape is what a first trip would give, or else
    /// the declared one.
    fn empty_stack(
        &self,
        body: &Routine,
        inputs: &[AnyTensor],
        output: usize,
    ) -> Result<AnyTensor, Fault> {
        let known = &|value| Some(Known::Data(inputs[body.input_position(value)?].view()));
        let request = Request {
            rest: &body.whole,
            known,
            layouts: &[],
            workers: self.workers,
            is_first: false,
        };
        let (port, first) =
            (&body.graph.outputs[output].0, body.segment(&self.model.target, request).ok());
        let compiled = first.and_then(|it| {
            Some(
                it.executable.outputs[it.delivered.binary_search(&output).ok()?].1.shape().to_vec(),
            )
        });
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 0 };
        let shape =
            compiled.unwrap_or_else(|| port.shape().unwrap_or_default().iter().map(size).collect());
        Ok(AnyTensor::zeros(port.element_type(), &[&[0], &shape[..]].concat())?)
    }
}

/// Whether a body's condition reads the iteration's number, random numbers, or a carried value that
/// the body does not just hand on.
fn condition_can_change(body: &Graph, carried: usize) -> bool {
    let mut changes = vec![false; body.types.len()];
    let (_, iteration) = body.inputs[0];
    changes[iteration] = true;
    if body.is_seeded {
        let (_, seed) = body.inputs[body.inputs.len() - 1];
        changes[seed] = true;
    }
    for ((_, old), (_, new)) in body.inputs[2..2 + carried].iter().zip(&body.outputs[1..]) {
        changes[*old] = old != new;
    }
    for node in &body.nodes {
        let conditions = body.guards_of(node).map(|guard| guard.condition);
        let mut read = node.inputs.iter().flatten().copied().chain(conditions);
        if read.any(|value| changes[value]) {
            for &output in &node.outputs {
                changes[output] = true;
            }
        }
    }
    let (_, condition) = body.outputs[0];
    changes[condition]
}

/// Row-major tensors, of which there is at least one, along a new first axis.
fn stacked(parts: Vec<AnyTensor>) -> Result<AnyTensor, Fault> {
    let shape = [&[parts.len()], parts[0].shape()].concat();
    let mut whole = AnyTensor::zeros(parts[0].element_type(), &shape)?;
    for (trip, part) in parts.into_iter().enumerate() {
        let own = part.shape();
        ensure!(
            *own == shape[1..],
            "trip {trip} gives {own:?} to stack, but the first gave {:?}",
            &shape[1..]
        );
        let room = DynViewMut::from(whole.view_mut())
            .crop(|axis, len| if axis == 0 { trip..trip + 1 } else { 0..len });
        convert(Isa::best(), part.view().into(), room)?;
    }
    Ok(whole)
}
