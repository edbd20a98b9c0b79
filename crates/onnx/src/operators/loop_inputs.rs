//! Gives a Loop's body its counter and its condition in the ranks that it declares.
//!
//! The standard has them as scalars, but a body may declare vectors of one element, and ONNX Runtime
//! then gives it those. The shapes that the body computes follow from that.

use super::*;
use crate::proto::{Attribute, AttributeValue, GraphProto, NodeProto};

/// The first opset in which a Constant can be a list of integers.
const LIST_OPSET: i64 = 12;

pub(super) fn repeat(node: &mut Node) -> Result<Recipe> {
    for attribute in &mut node.proto.attributes {
        if let AttributeValue::Graph(body) = &mut attribute.value {
            reshape_counter_and_condition(body);
        }
    }
    control::repeat(node)
}

fn reshape_counter_and_condition(body: &mut GraphProto) {
    for input in body.inputs.iter_mut().take(2) {
        let rank = input.shape.as_ref().map_or(0, Vec::len);
        if rank == 0 || input.name.is_empty() {
            continue;
        }
        // No exporter puts a NUL into a name.
        let given = format!("{}\0given", input.name);
        let shape = format!("{}\0shape", input.name);
        let declared = std::mem::replace(&mut input.name, given.clone());
        let ones = AttributeValue::Ints(vec![1; rank]);
        body.nodes.push(NodeProto {
            name: declared.clone(),
            op_type: "Constant".to_owned(),
            outputs: vec![shape.clone()],
            attributes: vec![Attribute { name: "value_ints".to_owned(), value: ones }],
            opset: Some(LIST_OPSET),
            ..NodeProto::default()
        });
        body.nodes.push(NodeProto {
            name: declared.clone(),
            op_type: "Reshape".to_owned(),
            inputs: vec![given, shape],
            outputs: vec![declared],
            opset: Some(LIST_OPSET),
            ..NodeProto::default()
        });
    }
}
