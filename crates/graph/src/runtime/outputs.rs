//! The results of a run.

use std::ops::Index;

use bandwise_storage::Element;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::error::{Error, Result};
use crate::ir::Port;

/// What a run gives back, before its tensors are named.
pub(super) struct FinishedRun {
    /// The outputs that have not been taken. It is empty if they went to the caller's own tensors.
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
    pub(super) fn into_outputs(self, ports: &[Port]) -> Result<Outputs> {
        let mut tensors = Vec::with_capacity(ports.len());
        for (port, tensor) in ports.iter().zip(self.tensors) {
            let Some(mut tensor) = tensor else { continue };
            if !tensor.layout().is_row_major() {
                tensor = tensor.to_row_major().map_err(|error| Error::Memory(error.to_string()))?;
            }
            tensors.push((port.name().to_owned(), tensor));
        }
        Ok(Outputs { tensors, run_number: self.run_number })
    }
}

/// The results of a run: named row-major tensors, in the order of the model's outputs.
#[derive(Clone, Debug)]
pub struct Outputs {
    tensors: Vec<(String, AnyTensor)>,
    run_number: u64,
}

/// Outputs are equal if their names and tensors are, whichever runs they come from.
impl PartialEq for Outputs {
    fn eq(&self, other: &Self) -> bool {
        self.tensors == other.tensors
    }
}

impl Outputs {
    /// The output with this name.
    pub fn get(&self, name: &str) -> Option<&AnyTensor> {
        let (_, tensor) = self.iter().find(|&(output_name, _)| output_name == name)?;
        Some(tensor)
    }

    /// The output with this name, as a tensor of `T`.
    ///
    /// # Errors
    /// If there is no such output, or it holds another type.
    pub fn tensor<T: Element>(&self, name: &str) -> Result<&Tensor<T>> {
        let tensor = self.get(name).ok_or_else(|| self.missing_output(name))?;
        tensor.typed().map_err(|error| Error::Output(format!("output {name:?}: {error}")))
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &AnyTensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// Which of the model's runs this was, from 0. With it,
    /// [`RunOptions::run_number`](crate::RunOptions::run_number) asks for the same random numbers again.
    pub fn run_number(&self) -> u64 {
        self.run_number
    }

    /// The error for a name that no output has.
    fn missing_output(&self, name: &str) -> Error {
        let names: Vec<_> = self.iter().map(|(name, _)| name).collect();
        Error::Output(format!("the model has no output {name:?}; its outputs are {names:?}"))
    }
}

/// Panics if there is no output with this name.
impl Index<&str> for Outputs {
    type Output = AnyTensor;

    #[track_caller]
    fn index(&self, name: &str) -> &AnyTensor {
        match self.get(name) {
            Some(tensor) => tensor,
            None => panic!("{}", self.missing_output(name)),
        }
    }
}

/// Panics if there are not that many outputs.
impl Index<usize> for Outputs {
    type Output = AnyTensor;

    #[track_caller]
    fn index(&self, position: usize) -> &AnyTensor {
        let (_, tensor) = &self.tensors[position];
        tensor
    }
}

impl IntoIterator for Outputs {
    type Item = (String, AnyTensor);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.tensors.into_iter()
    }
}
