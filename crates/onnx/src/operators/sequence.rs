//! Operators on sequences of tensors. Each sequence is two values in the graph, as `Scope`
//! explains.

use bandwise_graph::op::Sequence;
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

use crate::context::{ImportContext, all_present};
use crate::error::{Result, invalid};
use crate::node::Node;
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
    with_inputs(move |context, []| empty_sequence(context, element_type))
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

/// Adds a sequence of no tensors.
pub(super) fn empty_sequence(
    context: &mut ImportContext,
    element_type: ElementType,
) -> Result<Value> {
    let elements = context.scope.graph.constant(AnyTensor::zeros(element_type, &[0])?);
    let shapes = context.list::<i64>(&[])?;
    context.scope.define_sequence(elements, shapes);
    Ok(elements)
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
        if context.scope.is_sequence(input) != must_be_sequence {
            let kind = if must_be_sequence { "sequence" } else { "tensor" };
            invalid!("input {position} must be a {kind}");
        }
    }

    let operands = context.scope.unpack_sequences(inputs);
    let results = context.add_node(Op::Sequence(action), &all_present(&operands))?;
    if let [elements, shapes] = results[..] {
        context.scope.define_sequence(elements, shapes);
    }
    Ok(results[0])
}
