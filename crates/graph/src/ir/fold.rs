//! Computes nodes whose inputs are all known.

use bandwise_storage::Element;
use bandwise_tensor::stages::Function;
use bandwise_tensor::{AnyTensor, Tensor};
use bandwise_view::DynViewMut;

use super::lowering;
use crate::error::{Fault, Result};
use crate::ir::{Alias, Info, Kind, Net, Node, Operation, Order, SourceNode};
use crate::options::Target;

type Folded<T> = Result<T, Fault>;

/// A constant may be larger than what it is computed from, up to this size.
const SMALL_BYTES: usize = 4 << 20;

/// Computes a node from the tensors that `known` gives for its inputs. It is `None` if one is
/// missing, or if it would blow a few constants up into a large one.
pub(crate) fn evaluate(
    target: &Target,
    node: &SourceNode,
    known: impl Fn(usize) -> Option<AnyTensor>,
) -> Result<Option<Vec<AnyTensor>>> {
    let mut net = Net::default();
    let add = |input: &Option<usize>| {
        input.map_or(Some(None), |it| Some(Some(net.push_value(Info::of(known(it)?)))))
    };
    let Some(inputs) = node.inputs.iter().map(add).collect() else { return Ok(None) };
    match lowering::lower(&mut net, target, node, inputs) {
        Ok(results) => {
            Ok(results.iter().map(|&id| net.values[id].constant.as_deref().cloned()).collect())
        }
        Err(Fault::NeedsValues(_) | Fault::NeedsData) => Ok(None),
        Err(fault) => Err(node.blame(fault)),
    }
}

/// Turns a node's outputs into constants if it can, and says whether it did.
pub(super) fn try_fold(net: &mut Net, target: &Target, node: &Node) -> Result<bool, Fault> {
    let constant = |&input: &usize| net.values[input].constant.as_deref().cloned();
    let Some(inputs) = node.inputs.iter().map(constant).collect::<Option<Vec<_>>>() else {
        return Ok(false);
    };
    let result = &net.values[node.outputs[0]];
    let stored = |tensor: &AnyTensor| tensor.len().min(tensor.layout().span().len());
    let grows = result.len() > inputs.iter().map(stored).fold(0, usize::saturating_add);
    let affordable = !grows || result.bytes() <= SMALL_BYTES;

    let outputs = match &node.kind {
        Kind::Alias(alias) => match alias.apply(inputs[0].layout(), &result.shape)? {
            Some(layout) => vec![tidied(inputs[0].with_layout(layout)?, alias)?],
            None if affordable => vec![inputs[0].reshape(&result.shape)?],
            None => return Ok(false),
        },
        _ if !affordable => return Ok(false),
        Kind::Concat { axis } => vec![concat(target, &inputs, *axis, result)?],
        Kind::Step(operation) => compute(net, target, operation, node, inputs)?,
        Kind::Chain(_) => return Ok(false),
    };
    for (&output, tensor) in node.outputs.iter().zip(outputs) {
        net.values[output].constant = Some(Box::new(tensor));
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
    if operation.traits().order == Order::OnlyRowMajor {
        inputs = inputs.iter().map(AnyTensor::to_row_major).collect::<Result<_, _>>()?;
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
