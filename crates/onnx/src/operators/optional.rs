//! Operators on optional values. Each is a sequence in the graph, as `Container` explains.

use bandwise_graph::op::Sequence;
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

use super::sequence::{apply_to_container, empty_container};
use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::proto::ValueKind;
use crate::recipe::{Recipe, single_output, with_inputs};

/// Optional, from opset 15. Without an input it gives an absent value.
pub(super) fn optional(node: &mut Node) -> Result<Recipe> {
    let declared = node.value_type("type")?;
    if node.has_input(0) {
        return with_inputs(|context, [value]| with_optionality(context, value, true));
    }
    let Some(declared) = declared else {
        invalid!("it needs an input or the attribute type");
    };
    if let Some(feature) = declared.unsupported_kind {
        node.report_unsupported(feature);
    }
    let element_type = node.decode_type(declared.data_type);
    let kind = ValueKind { is_optional: true, ..declared.kind };
    with_inputs(move |context, []| empty_container(context, element_type, kind))
}

/// OptionalHasElement, from opset 15. A value that is not optional is present, and an input that is
/// left out is absent.
pub(super) fn has_element(_: &mut Node) -> Result<Recipe> {
    single_output(|context| {
        let ([], [input]) = context.required_and_optional_inputs()?;
        match input {
            Some(value) if context.scope.kind(value).is_optional => {
                let len =
                    apply_to_container(context, Sequence::Length, &[value], ValueKind::TENSOR)?;
                context.apply(Op::Cast(ElementType::Bool), &[len])
            }
            _ => context.scalar(input.is_some()),
        }
    })
}

/// OptionalGetElement, from opset 15.
pub(super) fn get_element(_: &mut Node) -> Result<Recipe> {
    with_inputs(|context, [value]| with_optionality(context, value, false))
}

/// Wraps a value in an optional one or takes it out of one, unless it is as wanted already. A run
/// fails where it takes the contents of an absent value.
pub(crate) fn with_optionality(
    context: &mut ImportContext,
    value: Value,
    is_optional: bool,
) -> Result<Value> {
    let kind = context.scope.kind(value);
    if kind.is_optional == is_optional {
        return Ok(value);
    }
    let result_kind = ValueKind { is_optional, ..kind };
    match (kind.is_sequence, is_optional) {
        (false, true) => apply_to_container(context, Sequence::Of, &[value], result_kind),
        (false, false) => {
            let first = context.scalar(0i64)?;
            apply_to_container(context, Sequence::At, &[value, first], result_kind)
        }
        (true, true) => {
            let marker = AnyTensor::zeros(context.element_type(value)?, &[0])?;
            let marker = context.scope.graph.constant(marker);
            apply_to_container(context, Sequence::Insert, &[value, marker], result_kind)
        }
        (true, false) => apply_to_container(context, Sequence::Erase, &[value], result_kind),
    }
}
