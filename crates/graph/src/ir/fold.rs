//! Computes nodes whose inputs are all known.

use bandwise_storage::Element;
use bandwise_tensor::stages::Function;
use bandwise_tensor::{AnyTensor, Tensor};
use bandwise_view::DynViewMut;

use super::lowering;
use crate::error::{Fault, Result};
use crate::ir::{Alias, Info, Kind, Net, Node, Operation, SourceNode};
use crate::options::Target;

type Folded<T> = Result<T, Fault>;

/// The elements that folding may add to a model, and to each plan. Anything larger is a step.
pub(crate) const FOLDED_LEN: usize = 1 << 20;
/// Results this short are always folded, since shapes follow from them.
const SHORT: usize = 1 << 10;

/// The elements that a tensor keeps in memory.
pub(crate) fn stored(tensor: &AnyTensor) -> usize {
    tensor.len().min(tensor.layout().span().len())
}

/// Computes a node from the tensors that `known` gives for its inputs. It is `None` if one is
/// missing, or unless `room` is `usize::MAX`, if it would make more elements than that or blow a few
/// constants up into a large one.
pub(crate) fn evaluate(
    target: &Target,
    node: &SourceNode,
    room: usize,
    known: impl Fn(usize) -> Option<AnyTensor>,
) -> Result<Option<Vec<AnyTensor>>> {
    let mut net = Net { room, ..Net::default() };
    let add = |input: &Option<usize>| {
        input.map_or(Some(None), |it| Some(Some(net.push_value(Info::of(known(it)?)))))
    };
    let Some(inputs) = node.inputs.iter().map(add).collect() else { return Ok(None) };
    match lowering::lower(&mut net, target, node, inputs) {
        Ok(results) => Ok(results.iter().map(|&id| net.values[id].constant.clone()).collect()),
        Err(Fault::NeedsValues(_) | Fault::NeedsData) => Ok(None),
        Err(fault) => Err(node.blame(fault)),
    }
}

/// Turns a node's outputs into constants if it can, and says whether it did.
pub(super) fn try_fold(net: &mut Net, target: &Target, node: &Node) -> Result<bool, Fault> {
    let constant = |&input: &usize| net.values[input].constant.clone();
    let Some(inputs) = node.inputs.iter().map(constant).collect::<Option<Vec<_>>>() else {
        return Ok(false);
    };
    let result = &net.values[node.outputs[0]];
    let (len, read) =
        (result.len(), inputs.iter().map(stored).fold(FOLDED_LEN, usize::saturating_add));
    let affordable = len <= SHORT || net.room == usize::MAX || len <= net.room.min(read);
    let mut held = None;

    let outputs = match &node.kind {
        Kind::Alias(alias) => match alias.apply(inputs[0].layout(), &result.shape)? {
            Some(layout) => {
                held = Some(net.held.get(&node.inputs[0]).copied().unwrap_or(0));
                vec![tidied(inputs[0].with_layout(layout)?, alias)?]
            }
            None if affordable => vec![inputs[0].reshape(&result.shape)?],
            None => return Ok(false),
        },
        _ if !affordable => return Ok(false),
        Kind::Concat { axis } => vec![concat(target, &inputs, *axis, result)?],
        Kind::Step(operation) => compute(net, target, operation, node, inputs)?,
        Kind::Chain(_) => return Ok(false),
    };
    for (&output, tensor) in node.outputs.iter().zip(outputs) {
        net.holding(output, held.unwrap_or(net.values[output].bytes()));
        net.values[output].constant = Some(tensor);
    }
    if held.is_none() && len > SHORT && net.room != usize::MAX {
        net.room -= len;
    }
    Ok(true)
}

/// Small constants are kept row-major, where rules can read them. Large ones stay views, so that
/// transposed weights are never held twice.
fn tidied(view: AnyTensor, alias: &Alias) -> Result<AnyTensor, Fault> {
    let is_small = view.len() <= 1 << 12 && *alias != Alias::Stretch;
    Ok(if is_small { view.to_row_major()? } else { view })
}

fn concat(target: &Target, parts: &[AnyTensor], axis: usize, info: &Info) -> Folded<AnyTensor> {
    let mut whole = AnyTensor::zeros(info.element_type, &info.shape)?;
    let mut start = 0;
    for part in parts {
        let range = start..start + part.shape()[axis];
        start = range.end;
        let room = DynViewMut::from(whole.view_mut())
            .crop(|at, len| if at == axis { range.clone() } else { 0..len });
        target.executor.run(&Function::Cast, &mut [Some(part.view().into())], &mut [room])?;
    }
    Ok(whole)
}

fn compute(
    net: &Net,
    target: &Target,
    operation: &Operation,
    node: &Node,
    mut inputs: Vec<AnyTensor>,
) -> Result<Vec<AnyTensor>, Fault> {
    for input in inputs.iter_mut().filter(|input| !operation.traits().order.admits(input.layout()))
    {
        *input = input.to_row_major()?;
    }
    let zeros =
        |&output: &usize| AnyTensor::zeros(net.values[output].element_type, net.shape(output));
    let mut outputs = node.outputs.iter().map(zeros).collect::<Result<Vec<_>, _>>()?;
    let mut read: Vec<_> = inputs.iter().map(|input| Some(input.view().into())).collect();
    let mut written: Vec<_> = outputs.iter_mut().map(|output| output.view_mut().into()).collect();
    target.executor.run(&*operation.stage(), &mut read, &mut written)?;
    Ok(outputs)
}

/// A tensor as a row-major one of `T`.
pub(crate) fn converted<T: Element>(target: &Target, tensor: &AnyTensor) -> Folded<Tensor<T>> {
    if let Ok(typed) = tensor.typed::<T>() {
        return Ok(typed.to_row_major()?);
    }
    let mut converted = Tensor::zeros(tensor.shape())?;
    target.executor.cast(tensor, converted.view_mut())?;
    Ok(converted)
}
