//! Computes nodes whose inputs are all known.

use bandwise_storage::{Buffer, Element, with_element_type};
use bandwise_tensor::{AnyTensor, AnyView, AnyViewMut, Tensor};

use super::site;
use crate::alias::{Alias, copy};
use crate::error::{Fault, Result};
use crate::graph::SourceNode;
use crate::monitor::Meter;
use crate::net::{Info, Kind, Net, Node};
use crate::options::Target;
use crate::step::{Call, Need, Step};

/// A constant may be larger than what it is computed from, up to this size.
const SMALL_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Folding {
    /// Leaves alone what would blow a few constants up into a large one.
    WhereSmall,
    Always,
}

/// Computes a node from the tensors that `known` gives for its inputs. It is `None` if one is
/// missing, or if `folding` advises against it.
pub(crate) fn evaluate<'a>(
    target: &Target,
    folding: Folding,
    node: &SourceNode,
    known: impl Fn(usize) -> Option<&'a AnyTensor>,
) -> Result<Option<Vec<AnyTensor>>> {
    if !node.inputs.iter().flatten().all(|&value| known(value).is_some()) {
        return Ok(None);
    }
    let mut net = Net::default();
    let add = |input: &Option<usize>| Some(net.push_value(Info::of(known((*input)?)?.clone())));
    let inputs = node.inputs.iter().map(add).collect();
    match site::lower(&mut net, target, folding, node, inputs) {
        Ok(results) => {
            Ok(results.iter().map(|&id| net.values[id].constant.as_deref().cloned()).collect())
        }
        Err(Fault::NeedsData) => Ok(None),
        Err(fault) => Err(node.blame(fault)),
    }
}

/// Turns a node's outputs into constants if it can, and says whether it did.
pub(super) fn try_fold(
    net: &mut Net,
    target: &Target,
    folding: Folding,
    node: &Node,
) -> Result<bool, Fault> {
    let constant = |&input: &usize| net.values[input].constant.as_deref().cloned();
    let Some(inputs) = node.inputs.iter().map(constant).collect::<Option<Vec<_>>>() else {
        return Ok(false);
    };
    let result = &net.values[node.outputs[0]];
    let stored = |tensor: &AnyTensor| tensor.len().min(tensor.layout().span().len());
    let grows = result.len() > inputs.iter().map(stored).fold(0, usize::saturating_add);
    let affordable = folding == Folding::Always || !grows || result.bytes() <= SMALL_BYTES;

    let outputs = match &node.kind {
        Kind::Alias(alias) => match alias.apply(inputs[0].layout(), &result.shape)? {
            Some(layout) => vec![tidied(inputs[0].with_layout(layout)?, alias)?],
            None if affordable => vec![inputs[0].reshape(&result.shape)?],
            None => return Ok(false),
        },
        _ if !affordable => return Ok(false),
        Kind::Concat { axis } => vec![concat(target, &inputs, *axis, result)?],
        Kind::Step(step) => compute(net, target, &**step, node, inputs)?,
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

fn concat(
    target: &Target,
    parts: &[AnyTensor],
    axis: usize,
    info: &Info,
) -> Result<AnyTensor, Fault> {
    let mut whole = AnyTensor::zeros(info.element_type, &info.shape)?;
    let mut start = 0;
    for part in parts {
        let range = start..start + part.shape()[axis];
        start = range.end;
        let room: AnyViewMut = with_element_type!(info.element_type, T => {
            whole.view_mut().typed::<T>()?.narrow(axis, range)?.into()
        });
        copy(&target.executor, part.view(), room)?;
    }
    Ok(whole)
}

fn compute(
    net: &Net,
    target: &Target,
    step: &dyn Step,
    node: &Node,
    mut inputs: Vec<AnyTensor>,
) -> Result<Vec<AnyTensor>, Fault> {
    if step.need() == Need::RowMajor {
        inputs = inputs.iter().map(AnyTensor::to_row_major).collect::<Result<_, _>>()?;
    }
    let zeros =
        |&output: &usize| AnyTensor::zeros(net.values[output].element_type, net.shape(output));
    let mut outputs = node.outputs.iter().map(zeros).collect::<Result<Vec<_>, _>>()?;
    step.run(Call {
        executor: &target.executor,
        inputs: &inputs.iter().map(AnyTensor::view).collect::<Vec<AnyView>>(),
        outputs: &mut outputs.iter_mut().map(AnyTensor::view_mut).collect::<Vec<_>>(),
        scratch: &mut Buffer::zeroed(step.scratch_len())?,
        meter: Meter::default(),
    })?;
    Ok(outputs)
}

/// A tensor as a row-major one of `T`.
pub(crate) fn converted<T: Element>(
    target: &Target,
    tensor: &AnyTensor,
) -> Result<Tensor<T>, Fault> {
    if let Ok(typed) = tensor.typed::<T>() {
        return Ok(typed.to_row_major()?);
    }
    let mut converted = Tensor::zeros(tensor.shape())?;
    copy(&target.executor, tensor.view(), converted.view_mut().into())?;
    Ok(converted)
}
