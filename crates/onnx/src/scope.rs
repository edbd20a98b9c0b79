//! A graph under construction, with the values that ONNX's names stand for in it.

use std::collections::HashMap;

use bandwise_graph::op::Deferred;
use bandwise_graph::{Container, Graph, Op, Value};
use bandwise_tensor::AnyTensor;

use crate::error::Result;
use crate::proto::ValueKind;

/// What goes with the elements of a sequence or an optional value.
struct Contents {
    table: Value,
    kind: ValueKind,
}

/// The main graph or a subgraph, while its nodes are being added.
///
/// A graph has only tensors, so it holds an ONNX sequence or optional value as a [`Container`]: the
/// elements of all its tensors, and a table of their shapes. The importer passes the elements around
/// as the value, and looks up the table here.
#[derive(Default)]
pub(crate) struct Scope {
    pub(crate) graph: Graph,
    values: HashMap<String, Value>,
    /// The table and the kind of each container, by the value of its elements.
    containers: HashMap<Value, Contents>,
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

    pub(crate) fn kind(&self, value: Value) -> ValueKind {
        self.containers.get(&value).map_or(ValueKind::TENSOR, |contents| contents.kind)
    }

    /// The table of a value that is a sequence or is optional.
    pub(crate) fn table(&self, value: Value) -> Option<Value> {
        Some(self.containers.get(&value)?.table)
    }

    /// Records that two values form a sequence or an optional value, which the elements then stand
    /// for. Returns the elements.
    pub(crate) fn define_container(&mut self, container: Container, kind: ValueKind) -> Value {
        self.containers.insert(container.elements, Contents { table: container.table, kind });
        container.elements
    }

    /// Lists ONNX values as the graph takes them: one value for a tensor, and two for a container.
    pub(crate) fn unpack_containers(&self, values: &[Value]) -> Vec<Value> {
        let mut parts = Vec::new();
        for &value in values {
            parts.push(value);
            if let Some(table) = self.table(value) {
                parts.push(table);
            }
        }
        parts
    }

    /// Undoes [`unpack_containers`](Self::unpack_containers), given the kind of each ONNX value.
    pub(crate) fn pack_containers(&mut self, parts: &[Value], kinds: &[ValueKind]) -> Vec<Value> {
        let mut parts = parts.iter().copied();
        let mut values = Vec::new();
        for &kind in kinds {
            let Some(value) = parts.next() else { break };
            if kind != ValueKind::TENSOR {
                let Some(table) = parts.next() else { break };
                self.define_container(Container { elements: value, table }, kind);
            }
            values.push(value);
        }
        values
    }
}
