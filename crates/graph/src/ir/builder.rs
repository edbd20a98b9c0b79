//! Adds nodes to a graph, after checking their inputs against the table of operators.

use super::graph::op::Op;
use super::graph::{Graph, Value};
use super::operators::{self, control};
use crate::error::Result;

impl Op {
    /// The name by which errors and profiles know this kind of operation, such as `Conv`.
    pub fn name(&self) -> &'static str {
        operators::lookup(self).name
    }
}

impl Graph {
    /// Adds a node named after its operation and position, and returns its first output.
    ///
    /// # Errors
    /// As [`Graph::node`].
    pub fn apply(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Value> {
        let op = op.into();
        let name = format!("{}_{}", op.name(), self.nodes.len());
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        Ok(self.node(&name, op, &inputs)?[0])
    }

    /// Adds a node, with `None` for each optional input that is left out, and returns all its
    /// outputs. The name appears in errors and profiles, and need not be unique.
    ///
    /// # Errors
    /// If the number or the types of the inputs do not suit the operation, an option is invalid,
    /// an input belongs to another graph, or the graph is full.
    pub fn node(&mut self, name: &str, op: Op, inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        let mut indices = Vec::with_capacity(inputs.len());
        let mut input_types = Vec::with_capacity(inputs.len());
        for &input in inputs {
            let index = match input {
                Some(value) => Some(self.index(value)?),
                None => None,
            };
            indices.push(index);
            input_types.push(index.map(|index| self.types[index]));
        }

        let output_types =
            control::check(&op, &input_types).map_err(|fault| fault.at(name, op.name()))?;
        self.push_node(name, op, indices, &output_types)
    }
}
