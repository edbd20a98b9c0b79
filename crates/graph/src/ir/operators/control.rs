//! Checks the element types of any node.
//!
//! Most operators have a signature that says what they take and give. The types of an `If` or a
//! `Loop` follow from its subgraphs, and a custom operator reports its own.

use bandwise_storage::ElementType;

use super::table::lookup;
use crate::error::{Fault, ensure};
use crate::ir::{Graph, Op, Port, op};

/// The types of the first inputs of a loop's body: the iteration's number, and the condition.
const LOOP_CONTROLS: [ElementType; 2] = [ElementType::I64, ElementType::Bool];

/// Checks the types of a node's inputs, and returns the types of its outputs. An input that is left
/// out is `None`.
pub(crate) fn check(op: &Op, inputs: &[Option<ElementType>]) -> Result<Vec<ElementType>, Fault> {
    let operator = lookup(op);
    operator.check_is_present()?;
    let outputs = match op {
        Op::If(then, otherwise) => check_if(then.graph(), otherwise.graph(), inputs)?,
        Op::Loop(options) => check_loop(options, inputs)?,
        Op::Custom(custom) => custom.checked_output_types(inputs)?,
        _ => operator.signature.check(inputs)?,
    };
    ensure!(!outputs.is_empty(), "it has no outputs");
    Ok(outputs)
}

fn check_if(
    then: &Graph,
    otherwise: &Graph,
    inputs: &[Option<ElementType>],
) -> Result<Vec<ElementType>, Fault> {
    for branch in [then, otherwise] {
        // The condition comes before the branch's own inputs.
        let mut expected = vec![ElementType::Bool];
        expected.extend(port_types(&branch.inputs));
        check_types("its inputs", inputs, &expected)?;
    }

    let outputs = port_types(&then.outputs);
    let other_outputs = all_present(&port_types(&otherwise.outputs));
    check_types("the second branch's outputs", &other_outputs, &outputs)?;
    Ok(outputs)
}

fn check_loop(
    options: &op::Loop,
    inputs: &[Option<ElementType>],
) -> Result<Vec<ElementType>, Fault> {
    let carried = options.carried;
    let body_inputs = port_types(&options.body.graph().inputs);
    let body_outputs = port_types(&options.body.graph().outputs);
    let is_well_formed = body_inputs.starts_with(&LOOP_CONTROLS)
        && carried <= body_inputs.len() - LOOP_CONTROLS.len()
        && carried < body_outputs.len();
    ensure!(
        is_well_formed,
        "its body must take an iteration number, a condition and {carried} values, and give the \
         last two"
    );

    // The node may leave out its number of iterations and its condition.
    let mut inputs = inputs.to_vec();
    for (input, control_type) in inputs.iter_mut().zip(LOOP_CONTROLS) {
        input.get_or_insert(control_type);
    }
    check_types("its inputs", &inputs, &body_inputs)?;

    // The condition and the carried values go from one iteration into the next. They are the
    // body's first outputs, and its inputs after the iteration's number.
    let passed_on = 1 + carried;
    let given_back = all_present(&body_outputs[..passed_on]);
    let taken_again = &body_inputs[1..][..passed_on];
    check_types("its body's first outputs", &given_back, taken_again)?;

    // The node has an output for each of the body's outputs except the first, the condition.
    Ok(body_outputs[1..].to_vec())
}

/// Checks that two lists of types are the same. An error calls the first of them `subject`.
fn check_types(
    subject: &str,
    found: &[Option<ElementType>],
    expected: &[ElementType],
) -> Result<(), Fault> {
    let expected = all_present(expected);
    ensure!(
        found == expected,
        "{subject} are [{}], but must be [{}]",
        describe_types(found),
        describe_types(&expected)
    );
    Ok(())
}

fn describe_types(types: &[Option<ElementType>]) -> String {
    let name = |element_type: &Option<ElementType>| match element_type {
        Some(element_type) => element_type.to_string(),
        None => "none".to_owned(),
    };
    types.iter().map(name).collect::<Vec<_>>().join(", ")
}

fn port_types(ports: &[(Port, usize)]) -> Vec<ElementType> {
    ports.iter().map(|(port, _)| port.element_type()).collect()
}

fn all_present(types: &[ElementType]) -> Vec<Option<ElementType>> {
    types.iter().copied().map(Some).collect()
}
