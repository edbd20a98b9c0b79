//! The results of a run.

use std::ops::Index;

use bandwise_storage::Element;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::error::{Error, Result};

/// The results of a run: named row-major tensors, in the order of the model's outputs.
#[derive(Clone, Debug)]
pub struct Outputs {
    pub(super) tensors: Vec<(String, AnyTensor)>,
    pub(super) run_number: u64,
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
