//! The results of a run.

use std::ops::Index;

use bandwise_storage::Element;
use bandwise_tensor::{AnyTensor, Tensor};

use super::packing;
use super::values::OutputValue;
use crate::error::{Error, Result};
use crate::ir::Port;

/// What a run gives back, before its tensors are named.
pub(super) struct FinishedRun {
    /// The outputs that have not been taken, and then the table of each one that is a container. It is
    /// empty if they went to the caller's own tensors.
    tensors: Vec<Option<AnyTensor>>,
    run_number: u64,
}

impl FinishedRun {
    pub(super) fn new(tensors: Vec<AnyTensor>, run_number: u64) -> Self {
        Self { tensors: tensors.into_iter().map(Some).collect(), run_number }
    }

    /// Takes the output at a position, which may have any strides.
    pub(super) fn take_output(&mut self, position: usize) -> AnyTensor {
        self.tensors[position].take().expect("each output is taken only once")
    }

    /// The outputs that are left, row-major and with the names of their `ports`.
    pub(super) fn into_outputs(mut self, ports: &[Port]) -> Result<Outputs> {
        let mut tables = self.tensors.split_off(ports.len()).into_iter().flatten();
        let mut values = Vec::with_capacity(ports.len());
        for (port, tensor) in ports.iter().zip(self.tensors) {
            let Some(mut tensor) = tensor else { continue };
            if !tensor.layout().is_row_major() {
                tensor = tensor.to_row_major().map_err(|error| Error::Memory(error.to_string()))?;
            }
            let value = if port.is_container() {
                let table = tables.next().expect("each container has a table");
                packing::unpack(port, &tensor, &table)?
            } else {
                OutputValue::Tensor(tensor)
            };
            values.push((port.name().to_owned(), value));
        }
        Ok(Outputs { values, run_number: self.run_number })
    }
}

/// The results of a run: named row-major tensors, in the order of the model's outputs.
///
/// A model may also give sequences, and leave optional outputs absent. [`value`](Self::value) and
/// [`into_values`](Self::into_values) give every kind of output.
#[derive(Clone, Debug)]
pub struct Outputs {
    values: Vec<(String, OutputValue)>,
    run_number: u64,
}

/// Outputs are equal if their names and values are, whichever runs they come from.
impl PartialEq for Outputs {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl Outputs {
    /// The output with this name, of whatever kind.
    pub fn value(&self, name: &str) -> Option<&OutputValue> {
        let (_, value) = self.values.iter().find(|(output_name, _)| output_name == name)?;
        Some(value)
    }

    /// The output with this name, if it is a tensor.
    pub fn get(&self, name: &str) -> Option<&AnyTensor> {
        self.value(name)?.as_tensor()
    }

    /// The output with this name, as a tensor of `T`.
    ///
    /// # Errors
    /// If there is no such output, or it is no tensor or holds another type.
    pub fn tensor<T: Element>(&self, name: &str) -> Result<&Tensor<T>> {
        let tensor = self.get(name).ok_or_else(|| self.mismatch(name, "a tensor"))?;
        tensor.typed().map_err(|error| Error::Output(format!("output {name:?}: {error}")))
    }

    /// The tensors of the sequence with this name.
    ///
    /// # Errors
    /// If there is no such output, or it is no sequence.
    pub fn sequence(&self, name: &str) -> Result<&[AnyTensor]> {
        match self.value(name) {
            Some(OutputValue::Sequence(tensors)) => Ok(tensors),
            _ => Err(self.mismatch(name, "a sequence")),
        }
    }

    /// Each output that is a tensor, with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &AnyTensor)> {
        let mut tensors = Vec::with_capacity(self.values.len());
        for (name, value) in &self.values {
            if let Some(tensor) = value.as_tensor() {
                tensors.push((name.as_str(), tensor));
            }
        }
        tensors.into_iter()
    }

    /// Every output with its name, of whatever kind.
    pub fn into_values(self) -> Vec<(String, OutputValue)> {
        self.values
    }

    /// Which of the model's runs this was, from 0. With it,
    /// [`RunOptions::run_number`](crate::RunOptions::run_number) asks for the same random numbers again.
    pub fn run_number(&self) -> u64 {
        self.run_number
    }

    /// The error for an output that does not exist, or is not of the `wanted` kind.
    fn mismatch(&self, name: &str, wanted: &str) -> Error {
        let found = match self.value(name) {
            Some(OutputValue::Tensor(_)) => "a tensor",
            Some(OutputValue::Sequence(_)) => "a sequence",
            Some(OutputValue::Absent) => "absent",
            None => {
                let names: Vec<_> = self.values.iter().map(|(name, _)| name).collect();
                let problem =
                    format!("the model has no output {name:?}; its outputs are {names:?}");
                return Error::Output(problem);
            }
        };
        Error::Output(format!("output {name:?} is {found}, and not {wanted}"))
    }
}

/// Panics if no output with this name is a tensor.
impl Index<&str> for Outputs {
    type Output = AnyTensor;

    #[track_caller]
    fn index(&self, name: &str) -> &AnyTensor {
        match self.get(name) {
            Some(tensor) => tensor,
            None => panic!("{}", self.mismatch(name, "a tensor")),
        }
    }
}

/// Panics if there are not that many outputs, or that one is no tensor.
impl Index<usize> for Outputs {
    type Output = AnyTensor;

    #[track_caller]
    fn index(&self, position: usize) -> &AnyTensor {
        let (name, value) = &self.values[position];
        match value.as_tensor() {
            Some(tensor) => tensor,
            None => panic!("{}", self.mismatch(name, "a tensor")),
        }
    }
}

/// Gives each output that is a tensor, with its name.
impl IntoIterator for Outputs {
    type Item = (String, AnyTensor);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        let mut tensors = Vec::with_capacity(self.values.len());
        for (name, value) in self.values {
            if let OutputValue::Tensor(tensor) = value {
                tensors.push((name, tensor));
            }
        }
        tensors.into_iter()
    }
}
