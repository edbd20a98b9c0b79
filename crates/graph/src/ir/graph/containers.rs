//! Inputs and outputs that are sequences or optional values.
//!
//! Such a port has two tensors. Its elements take its place among the inputs or the outputs. Its table
//! is kept aside until the model is made, and then follows all the declared ports. So the passes see
//! only tensors, and each declared port keeps its position.

use std::collections::HashMap;

use bandwise_storage::ElementType;

use super::{Graph, Port, Value};
use crate::error::{Error, Result};

/// A sequence or an optional value in a [`Graph`], as the two values that
/// [`Op::Sequence`](crate::Op::Sequence) works on.
///
/// An optional value is a sequence that is empty if the value is absent. Otherwise it holds the one
/// tensor or, for an optional sequence, that sequence's tensors and then one more of shape `[0]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Container {
    /// The elements of all the tensors, as one vector.
    pub elements: Value,
    /// The table of the tensors' shapes.
    pub table: Value,
}

impl Graph {
    /// Declares an input that is a [sequence](Port::sequence) or is [optional](Port::optional).
    ///
    /// # Errors
    /// If another input has the same name, or the port is neither.
    pub fn container_input(&mut self, port: Port) -> Result<Container> {
        require_container(&port)?;
        let elements = self.push_input(port)?;
        let table = self.push_value(ElementType::I64, None);
        self.input_tables.push(table);
        Ok(Container { elements, table: self.value(table) })
    }

    /// Declares an output that is a [sequence](Port::sequence) or is [optional](Port::optional).
    ///
    /// # Errors
    /// If another output has the same name, the port is neither, or a value has another type than it
    /// should or belongs to another graph.
    pub fn container_output(&mut self, port: Port, container: Container) -> Result<()> {
        require_container(&port)?;
        let elements_type = self.element_type(container.elements)?;
        let table_type = self.element_type(container.table)?;
        if elements_type != port.element_type() || table_type != ElementType::I64 {
            return Err(Error::Graph(format!(
                "the output {port} is given elements of {elements_type} and a table of {table_type}"
            )));
        }
        self.push_output(port, container.elements)?;
        self.output_tables.push(container.table.index);
        Ok(())
    }

    pub(super) fn has_container_ports(&self) -> bool {
        !self.input_tables.is_empty() || !self.output_tables.is_empty()
    }

    /// Makes the tables inputs and outputs, after the declared ones and in the same order.
    pub(crate) fn expose_tables(&mut self) {
        let output_tables = std::mem::take(&mut self.output_tables);
        let ports = table_ports(&self.outputs);
        self.outputs.extend(ports.into_iter().zip(output_tables));

        // Inputs must be listed in the order of their values, so each table moves to a new value.
        let mut moved = HashMap::new();
        let input_tables = std::mem::take(&mut self.input_tables);
        for (port, table) in table_ports(&self.inputs).into_iter().zip(input_tables) {
            let input = self.push_value(ElementType::I64, None);
            self.inputs.push((port, input));
            moved.insert(table, input);
        }
        if moved.is_empty() {
            return;
        }
        let operands = self.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().flatten());
        for value in operands.chain(self.outputs.iter_mut().map(|(_, value)| value)) {
            if let Some(&input) = moved.get(value) {
                *value = input;
            }
        }
    }
}

fn require_container(port: &Port) -> Result<()> {
    if !port.is_container() {
        return Err(Error::Graph(format!("{port} is neither a sequence nor optional")));
    }
    Ok(())
}

/// A port for the table of each container. It counts as a container too, so that it is never
/// reported as a tensor of the model's.
fn table_ports(ports: &[(Port, usize)]) -> Vec<Port> {
    let containers = ports.iter().filter(|(port, _)| port.is_container());
    containers.map(|(port, _)| Port::new(port.name(), ElementType::I64).sequence(true)).collect()
}
