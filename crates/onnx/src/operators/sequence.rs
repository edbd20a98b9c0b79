//! Operators on sequences of tensors. Each sequence is two values in the graph, as `Scope`
//! explains.

use bandwise_graph::op::Sequence;
use bandwise_graph::{Container, Op, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

use crate::context::{ImportContext, all_present};
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::proto::ValueKind;
use crate::recipe::{Recipe, single_output, with_inputs};

/// SequenceAt, SequenceConstruct, SequenceErase, SequenceInsert and SequenceLength, from opset 11.
pub(super) fn operation(action: Sequence) -> Result<Recipe> {
    single_output(move |context| {
        let inputs = context.inputs_from(0)?;
        apply_to_sequence(context, action, &inputs)
    })
}

/// SequenceEmpty, from opset 11.
pub(super) fn empty(node: &mut Node) -> Result<Recipe> {
    let element_type = node.element_type("dtype")?.unwrap_or(ElementType::F32);
    with_inputs(move |context, []| empty_container(context, element_type, ValueKind::SEQUENCE))
}

/// SplitToSequence, from opset 11.
pub(super) fn split(node: &mut Node) -> Result<Recipe> {
    let axis = node.axis_or("axis", 0)?;
    let keep_axis = node.flag_or("keepdims", true)?;
    operation(Sequence::Split { axis, keep_axis })
}

/// ConcatFromSequence, from opset 11.
pub(super) fn concat(node: &mut Node) -> Result<Recipe> {
    let axis = node.required("axis", Node::axis)?;
    let new_axis = node.flag_or("new_axis", false)?;
    operation(Sequence::Concat { axis, new_axis })
}

/// Adds a sequence of no tensors, or an absent value.
pub(super) fn empty_container(
    context: &mut ImportContext,
    element_type: ElementType,
    kind: ValueKind,
) -> Result<Value> {
    let elements = context.scope.graph.constant(AnyTensor::zeros(element_type, &[0])?);
    let table = context.list::<i64>(&[])?;
    Ok(context.scope.define_container(Container { elements, table }, kind))
}

/// Adds an operation on a sequence, and returns its result, which may be a tensor or a sequence.
pub(super) fn apply_to_sequence(
    context: &mut ImportContext,
    action: Sequence,
    inputs: &[Value],
) -> Result<Value> {
    // `Of` and `Split` take only tensors. The other actions take a sequence as their first input.
    let takes_sequence = !matches!(action, Sequence::Of | Sequence::Split { .. });
    for (position, &input) in inputs.iter().enumerate() {
        let must_be_sequence = takes_sequence && position == 0;
        let kind = if must_be_sequence { ValueKind::SEQUENCE } else { ValueKind::TENSOR };
        if context.scope.kind(input) != kind {
            invalid!("input {position} must be {}", kind.label());
        }
    }
    apply_to_container(context, action, inputs, ValueKind::SEQUENCE)
}

/// Adds an operation on any container, and returns its result. If that is a container, it is of the
/// kind `result_kind`.
pub(super) fn apply_to_container(
    context: &mut ImportContext,
    action: Sequence,
    inputs: &[Value],
    result_kind: ValueKind,
) -> Result<Value> {
    let operands = context.scope.unpack_containers(inputs);
    let results = context.add_node(Op::Sequence(action), &all_present(&operands))?;
    if let [elements, table] = results[..] {
        context.scope.define_container(Container { elements, table }, result_kind);
    }
    Ok(results[0])
}
