//! What is gathered while a model's nodes are translated, before any weight is read.

use std::collections::HashMap;

use crate::error::{ErrorKind, Result};
use crate::proto::{TensorProto, ValueInfo};
use crate::types::{self, UNDEFINED};
use crate::unsupported::UnsupportedFeatures;

/// The state that the main graph and all its subgraphs share during translation.
///
/// Translation goes on after an error, so that it finds every unsupported feature.
#[derive(Default)]
pub(crate) struct Translation {
    pub(crate) unsupported: UnsupportedFeatures,
    /// The tensors that are to be read from the file.
    tensors: Vec<TensorProto>,
    /// The width of each constant whose integers have under 8 bits, by the constant's name.
    sub_byte_bits: HashMap<String, u32>,
    /// For each name, the number of random operators so far whose result has that name.
    pub(crate) random_results: HashMap<String, usize>,
    first_error: Option<ErrorKind>,
}

impl Translation {
    /// Asks for a tensor to be read, and returns the position that it will have among those read.
    pub(crate) fn request_tensor(&mut self, tensor: TensorProto) -> usize {
        self.tensors.push(tensor);
        self.tensors.len() - 1
    }

    /// Remembers a constant's width if it has under 8 bits, since reading widens it.
    pub(crate) fn record_constant_type(&mut self, name: &str, code: i64) {
        if let Some(sub_byte) = types::sub_byte_type(code) {
            self.sub_byte_bits.insert(name.to_owned(), sub_byte.bits);
        }
    }

    /// The width of a named value, if it is a constant whose integers have under 8 bits.
    pub(crate) fn sub_byte_bits(&self, name: &str) -> Option<u32> {
        self.sub_byte_bits.get(name).copied()
    }

    /// Keeps an error for [`finish`](Self::finish), unless an earlier one is kept already.
    pub(crate) fn record_error(&mut self, error: ErrorKind) {
        self.first_error.get_or_insert(error);
    }

    /// Checks the types of the tensors and of the model's inputs and outputs, and returns the
    /// tensors that are to be read. Unsupported features are reported in preference to any other
    /// error.
    pub(crate) fn finish(
        mut self,
        inputs: &[ValueInfo],
        outputs: &[ValueInfo],
    ) -> Result<Vec<TensorProto>> {
        for tensor in &self.tensors {
            if let Err(feature) = types::stored_type(tensor.data_type) {
                self.unsupported.add(feature, "constant", &tensor.name);
            }
        }
        for input in inputs {
            self.check_port("input", input);
        }
        for output in outputs {
            // An output need not declare its type.
            if output.unsupported_kind.is_some() || output.data_type != UNDEFINED {
                self.check_port("output", output);
            }
        }

        self.unsupported.refuse_any()?;
        match self.first_error {
            Some(error) => Err(error),
            None => Ok(self.tensors),
        }
    }

    fn check_port(&mut self, place_kind: &str, port: &ValueInfo) {
        if let Some(feature) = port.unsupported_kind {
            self.unsupported.add(feature.to_owned(), place_kind, &port.name);
        } else if let Err(feature) = types::element_type(port.data_type) {
            self.unsupported.add(feature, place_kind, &port.name);
        }
    }
}
