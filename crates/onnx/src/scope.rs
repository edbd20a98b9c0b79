//! A graph under construction, with the values that ONNX's names stand for in it.

use std::collections::HashMap;

use bandwise_graph::op::Deferred;
use bandwise_graph::{Graph, Op, Value};
use bandwise_tensor::AnyTensor;

use crate::error::Result;

/// What an ONNX value is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ValueKind {
    Tensor,
    Sequence,
}

/// The main graph or a subgraph, while its nodes are being added.
///
/// A graph has only tensors, so it holds an ONNX sequence as two values: the elements of all the
/// sequence's tensors, and their shapes. The importer passes the elements around as the sequence,
/// and looks up the shapes here.
#[derive(Default)]
pub(crate) struct Scope {
    pub(crate) graph: Graph,
    values: HashMap<String, Value>,
    /// The shapes of each sequence, by the value of its elements.
    sequence_shapes: HashMap<Value, Value>,
    /// The name that each weight has in the graph. A node that passes its input on, such as
    /// Identity, gives the same value a further name in `values`.
    weight_names: HashMap<Value, String>,
    /// The tensor behind each value that is a deferred constant.
    deferred: HashMap<Value, Deferred>,
}

impl Scope {
    /// The value with this name. The empty name marks an input that is left out, and has no value.
    pub(crate) fn lookup(&self, name: &str) -> Option<Value> {
        if name.is_empty() {
            return None;
        }
        self.values.get(name).copied()
    }

    /// Gives a value a name, in place of any other value with that name.
    pub(crate) fn define(&mut self, name: String, value: Value) {
        self.values.insert(name, value);
    }

    /// Adds a weight to the graph. If a subgraph reuses the name of an outer weight, against the
    /// format's rules, its own tensor becomes a constant without a name.
    pub(crate) fn add_weight(&mut self, name: &str, tensor: AnyTensor) -> Value {
        let Ok(weight) = self.graph.weight(name, tensor.clone()) else {
            return self.graph.constant(tensor);
        };
        self.weight_names.insert(weight, name.to_owned());
        weight
    }

    /// Adds a constant that is still in its file. Errors in reading it will give this name.
    pub(crate) fn add_deferred(&mut self, name: &str, tensor: Deferred) -> Result<Value> {
        let value = self.graph.node(name, Op::Deferred(tensor.clone()), &[])?[0];
        self.deferred.insert(value, tensor);
        Ok(value)
    }

    /// The tensor behind a value that is a deferred constant.
    pub(crate) fn deferred(&self, value: Value) -> Option<&Deferred> {
        self.deferred.get(&value)
    }

    /// The name of a value that is a weight.
    pub(crate) fn weight_name(&self, value: Value) -> Option<&str> {
        self.weight_names.get(&value).map(String::as_str)
    }

    pub(crate) fn is_sequence(&self, value: Value) -> bool {
        self.sequence_shapes.contains_key(&value)
    }

    pub(crate) fn kind(&self, value: Value) -> ValueKind {
        if self.is_sequence(value) { ValueKind::Sequence } else { ValueKind::Tensor }
    }

    /// The shapes of a value that is a sequence.
    pub(crate) fn sequence_shapes(&self, value: Value) -> Option<Value> {
        self.sequence_shapes.get(&value).copied()
    }

    /// Records that two values form a sequence, which `elements` then stands for.
    pub(crate) fn define_sequence(&mut self, elements: Value, shapes: Value) {
        self.sequence_shapes.insert(elements, shapes);
    }

    /// Lists ONNX values as the graph takes them: one value for a tensor, and two for a sequence.
    pub(crate) fn unpack_sequences(&self, values: &[Value]) -> Vec<Value> {
        let mut parts = Vec::new();
        for &value in values {
            parts.push(value);
            if let Some(shapes) = self.sequence_shapes(value) {
                parts.push(shapes);
            }
        }
        parts
    }

    /// Undoes [`unpack_sequences`](Self::unpack_sequences), given the kind of each ONNX value.
    pub(crate) fn pack_sequences(&mut self, parts: &[Value], kinds: &[ValueKind]) -> Vec<Value> {
        let mut parts = parts.iter().copied();
        let mut values = Vec::new();
        for &kind in kinds {
            let Some(value) = parts.next() else { break };
            if kind == ValueKind::Sequence {
                let Some(shapes) = parts.next() else { break };
                self.define_sequence(value, shapes);
            }
            values.push(value);
        }
        values
    }
}
