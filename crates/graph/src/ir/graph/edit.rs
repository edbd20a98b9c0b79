//! Changes to a graph that has been built.

use super::{Graph, Port, Value};
use crate::error::{Error, Result};

impl Graph {
    /// Makes the output with this name give another value, such as a slice of what it gave. The
    /// output keeps its place among the others, and loses any declared shape.
    ///
    /// # Errors
    /// If no such output is a tensor, or the value belongs to another graph.
    pub fn replace_output(&mut self, name: &str, value: Value) -> Result<()> {
        let index = self.index(value)?;
        let Some(output) = self.outputs.iter_mut().find(|(port, _)| port.name() == name) else {
            return Err(Error::Graph(format!("it has no output {name:?}")));
        };
        if output.0.is_container() {
            return Err(Error::Graph(format!("its output {} is not a tensor", output.0)));
        }
        *output = (Port::new(name, self.types[index]), index);
        Ok(())
    }
}
