//! Loop and SequenceMap, and the building of the graph's loop, which Scan uses too.

use bandwise_graph::op::{Loop, Sequence};
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use super::subgraph::{SubgraphOutputs, add_loop_body, build_subgraph, translate_body};
use crate::body::Body;
use crate::context::{ImportContext, all_present};
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::operators::optional::with_optionality;
use crate::operators::sequence::{apply_to_sequence, empty_container};
use crate::proto::{Attribute, AttributeValue, GraphProto, NodeProto, ValueKind};
use crate::recipe::{Recipe, recipe};

/// The outer values that a loop starts from.
pub(super) struct LoopInputs<'a> {
    pub(super) max_iterations: Option<Value>,
    pub(super) condition: Option<Value>,
    /// The first values of what each iteration hands on to the next.
    pub(super) carried: &'a [Value],
    /// The values that are the same in every iteration.
    pub(super) fixed: &'a [Value],
}

/// The values that one iteration starts from, inside the loop's body.
pub(super) struct Iteration<'a> {
    pub(super) number: Value,
    pub(super) condition: Value,
    pub(super) carried: &'a [Value],
    pub(super) fixed: &'a [Value],
}

/// Adds a loop, and returns its last carried values followed by its stacked ones.
///
/// `add_iteration` adds the body's nodes. It returns the next condition, the next carried values,
/// and then the values that are to be stacked.
pub(super) fn add_loop(
    context: &mut ImportContext,
    inputs: LoopInputs,
    add_iteration: impl FnOnce(&mut ImportContext, Iteration) -> Result<SubgraphOutputs>,
) -> Result<Vec<Value>> {
    let scalar_types = [ElementType::I64, ElementType::Bool];
    let given = [inputs.carried, inputs.fixed].concat();
    let body = build_subgraph(context, &scalar_types, &given, |inner, values| {
        let (carried, fixed) = values[scalar_types.len()..].split_at(inputs.carried.len());
        let number = values[0];
        let condition = values[1];
        add_iteration(inner, Iteration { number, condition, carried, fixed })
    })?;
    check_output_kinds(context, inputs.carried, &body.output_kinds)?;

    let carried_count = context.scope.unpack_containers(inputs.carried).len();
    let mut operands = vec![inputs.max_iterations, inputs.condition];
    operands.extend(all_present(&body.arguments));
    let results = context.add_node(Op::Loop(Loop::new(body.graph, carried_count)), &operands)?;
    // The body's first output, the condition, is not an output of the loop.
    Ok(context.scope.pack_containers(&results, &body.output_kinds[1..]))
}

/// Checks that a body returns a condition, a value of the same kind for each carried one, and after
/// those only tensors.
fn check_output_kinds(
    context: &ImportContext,
    carried: &[Value],
    kinds: &[ValueKind],
) -> Result<()> {
    let mut expected = vec![ValueKind::TENSOR];
    expected.extend(carried.iter().map(|&value| context.scope.kind(value)));
    match kinds.strip_prefix(expected.as_slice()) {
        Some(stacked) if stacked.iter().all(|&kind| kind == ValueKind::TENSOR) => Ok(()),
        _ => invalid!(
            "its body must give a condition, {} values of the kinds that it takes, and tensors",
            carried.len()
        ),
    }
}

/// Loop, in every opset. Its inputs are the maximum number of iterations, the condition, and the
/// carried values.
pub(in crate::operators) fn generic_loop(node: &mut Node) -> Result<Recipe> {
    const MAX_ITERATIONS: usize = 0;
    const CONDITION: usize = 1;
    const FIRST_CARRIED: usize = 2;

    for body in node.proto.subgraphs_mut() {
        reshape_counter_and_condition(body);
    }
    let body = translate_body(node, "body")?;
    recipe(move |context| {
        // A body may take a carried value as optional and give it back plain, or the reverse. The
        // loop carries it as the body takes it, and ends with it as the body gives it.
        let mut carried = context.inputs_from(FIRST_CARRIED)?;
        for (value, declared) in carried.iter_mut().zip(body.inputs.iter().skip(FIRST_CARRIED)) {
            if declared.kind.is_optional {
                *value = with_optionality(context, *value, true)?;
            }
        }
        let mut given_kinds = Vec::new();
        let inputs = LoopInputs {
            max_iterations: context.input(MAX_ITERATIONS),
            condition: context.input(CONDITION),
            carried: &carried,
            fixed: &[],
        };
        let mut results = add_loop(context, inputs, |inner, iteration| {
            let body_inputs =
                [&[iteration.number, iteration.condition], iteration.carried].concat();
            // The condition and the carried values come before the stacked outputs.
            let first_stacked = 1 + iteration.carried.len();
            let mut outputs = add_loop_body(inner, body, &body_inputs, first_stacked)?;
            for (next, &taken) in outputs.values.iter_mut().skip(1).zip(iteration.carried) {
                given_kinds.push(inner.scope.kind(*next));
                let is_optional = inner.scope.kind(taken).is_optional;
                *next = with_optionality(inner, *next, is_optional)?;
            }
            Ok(outputs)
        })?;
        for (result, kind) in results.iter_mut().zip(given_kinds) {
            *result = with_optionality(context, *result, kind.is_optional)?;
        }
        Ok(results)
    })
}

/// Gives a Loop's body its counter and its condition in the ranks that it declares.
///
/// The standard has them as scalars, but a body may declare vectors of one element, and ONNX
/// Runtime then passes such vectors. The shapes that the body computes depend on those ranks. So
/// such an input is renamed here, and a Reshape node defines its old name.
fn reshape_counter_and_condition(body: &mut GraphProto) {
    /// The first opset in which a Constant can be a list of integers.
    const OPSET: i64 = 12;

    // The counter and the condition are the body's first two inputs.
    for input in body.inputs.iter_mut().take(2) {
        let rank = input.shape.as_ref().map_or(0, Vec::len);
        if rank == 0 || input.name.is_empty() {
            continue;
        }
        // No exporter puts a NUL into a name, so these names are free.
        let scalar_name = format!("{}\0given", input.name);
        let shape_name = format!("{}\0shape", input.name);
        let declared_name = std::mem::replace(&mut input.name, scalar_name.clone());

        let ones = AttributeValue::Ints(vec![1; rank]);
        body.nodes.push(NodeProto {
            name: declared_name.clone(),
            op_type: "Constant".to_owned(),
            outputs: vec![shape_name.clone()],
            attributes: vec![Attribute { name: "value_ints".to_owned(), value: ones }],
            opset: Some(OPSET),
            ..NodeProto::default()
        });
        body.nodes.push(NodeProto {
            name: declared_name.clone(),
            op_type: "Reshape".to_owned(),
            inputs: vec![scalar_name, shape_name],
            outputs: vec![declared_name],
            opset: Some(OPSET),
            ..NodeProto::default()
        });
    }
}

/// SequenceMap, from opset 17: a loop over the positions of the first input, which carries a
/// growing sequence for each of the body's outputs.
pub(in crate::operators) fn sequence_map(node: &mut Node) -> Result<Recipe> {
    let body = translate_body(node, "body")?;
    let output_types: Vec<_> =
        body.outputs.iter().map(|output| node.decode_type(output.data_type)).collect();
    recipe(move |context| {
        let first = context.required_input(0)?;
        let length = apply_to_sequence(context, Sequence::Length, &[first])?;
        let mut results = Vec::new();
        for element_type in output_types {
            results.push(empty_container(context, element_type, ValueKind::SEQUENCE)?);
        }

        let fixed = context.inputs_from(0)?;
        let inputs = LoopInputs {
            max_iterations: Some(length),
            condition: None,
            carried: &results,
            fixed: &fixed,
        };
        add_loop(context, inputs, |inner, iteration| map_one_position(inner, body, iteration))
    })
}

/// Adds one iteration of a SequenceMap. The body gets one tensor of each sequence and the whole of
/// each other input, and its outputs are appended to the carried sequences.
fn map_one_position(
    context: &mut ImportContext,
    body: Body,
    iteration: Iteration,
) -> Result<SubgraphOutputs> {
    let mut body_inputs = iteration.fixed.to_vec();
    for input in &mut body_inputs {
        if context.scope.kind(*input).is_sequence {
            *input = apply_to_sequence(context, Sequence::At, &[*input, iteration.number])?;
        }
    }
    let body_outputs = body.add_to(context.scope, context.tensors, &body_inputs)?;

    let mut values = vec![iteration.condition];
    for (&sequence, output) in iteration.carried.iter().zip(body_outputs) {
        values.push(apply_to_sequence(context, Sequence::Insert, &[sequence, output])?);
    }
    Ok(SubgraphOutputs::without_shapes(values))
}
