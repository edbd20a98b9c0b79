//! An ONNX node, as an operator's translation reads its attributes.

use std::fmt::Display;

use bandwise_storage::ElementType;

use crate::error::{Result, invalid};
use crate::proto::{AttributeValue, GraphProto, NodeProto, TensorProto, ValueInfo};
use crate::translation::Translation;
use crate::types;

/// A node that is being translated.
///
/// Reading an attribute removes it from the node. Whatever is left over is reported as unsupported,
/// so that no attribute can be ignored by accident.
pub(crate) struct Node<'a> {
    /// The version of the standard operators whose rules the node follows.
    pub(crate) opset: i64,
    pub(crate) proto: &'a mut NodeProto,
    pub(crate) translation: &'a mut Translation,
}

/// Declares a method that takes an attribute of one kind, or returns `None` if the node has none by
/// that name. The text describes the kind in the error for an attribute of another kind.
macro_rules! attribute_getter {
    ($method:ident, $variant:ident, $type:ty, $kind:literal) => {
        pub(crate) fn $method(&mut self, name: &str) -> Result<Option<$type>> {
            match self.take_attribute(name) {
                Some(AttributeValue::$variant(value)) => Ok(Some(value)),
                Some(_) => invalid!("attribute {name} must be {}", $kind),
                None => Ok(None),
            }
        }
    };
}

impl Node<'_> {
    attribute_getter!(int, Int, i64, "an integer");
    attribute_getter!(float, Float, f32, "a float");
    attribute_getter!(text, Text, String, "a string");
    attribute_getter!(ints, Ints, Vec<i64>, "a list of integers");
    attribute_getter!(floats, Floats, Vec<f32>, "a list of floats");
    attribute_getter!(texts, Texts, Vec<String>, "a list of strings");
    attribute_getter!(tensor, Tensor, Box<TensorProto>, "a tensor");
    attribute_getter!(graph, Graph, Box<GraphProto>, "a graph");
    attribute_getter!(value_type, Type, Box<ValueInfo>, "a type");

    /// Takes an attribute that must be present, with a getter such as `Node::int`.
    pub(crate) fn required<T>(
        &mut self,
        name: &str,
        getter: fn(&mut Self, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        match getter(self, name)? {
            Some(value) => Ok(value),
            None => invalid!("attribute {name} is missing"),
        }
    }

    pub(crate) fn int_or(&mut self, name: &str, default: i64) -> Result<i64> {
        Ok(self.int(name)?.unwrap_or(default))
    }

    pub(crate) fn float_or(&mut self, name: &str, default: f32) -> Result<f32> {
        Ok(self.float(name)?.unwrap_or(default))
    }

    /// Takes an integer attribute that stands for a boolean.
    pub(crate) fn flag_or(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    /// Takes an integer attribute that names an axis.
    pub(crate) fn axis(&mut self, name: &str) -> Result<Option<isize>> {
        Ok(self.int(name)?.map(to_axis))
    }

    pub(crate) fn axis_or(&mut self, name: &str, default: isize) -> Result<isize> {
        Ok(self.axis(name)?.unwrap_or(default))
    }

    /// Takes an integer attribute that cannot be negative.
    pub(crate) fn size(&mut self, name: &str) -> Result<Option<usize>> {
        let Some(value) = self.int(name)? else { return Ok(None) };
        let Ok(size) = usize::try_from(value) else {
            invalid!("attribute {name} cannot be {value}");
        };
        Ok(Some(size))
    }

    pub(crate) fn size_or(&mut self, name: &str, default: usize) -> Result<usize> {
        Ok(self.size(name)?.unwrap_or(default))
    }

    /// Takes a list of integers that cannot be negative. A missing list is an empty one.
    pub(crate) fn sizes(&mut self, name: &str) -> Result<Vec<usize>> {
        let values = self.ints(name)?.unwrap_or_default();
        let Ok(sizes) = values.iter().map(|&value| usize::try_from(value)).collect() else {
            invalid!("attribute {name} cannot be negative, but is {values:?}");
        };
        Ok(sizes)
    }

    /// Takes an integer attribute that names an element type.
    pub(crate) fn element_type(&mut self, name: &str) -> Result<Option<ElementType>> {
        Ok(self.int(name)?.map(|code| self.decode_type(code)))
    }

    /// The element type with this code. An unsupported type is reported, and `f32` stands in for it
    /// so that translation can go on.
    pub(crate) fn decode_type(&mut self, code: i64) -> ElementType {
        match types::element_type(code) {
            Ok(element_type) => element_type,
            Err(feature) => {
                self.translation.unsupported.add(feature, "node", &self.proto.name);
                ElementType::F32
            }
        }
    }

    /// Takes a string attribute, and returns its meaning among `choices`. The first choice is the
    /// default. It also stands in for any other string, which is reported as unsupported.
    pub(crate) fn choice<T: Clone>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        if let Some(text) = self.text(name)?
            && !text.is_empty()
        {
            match choices.iter().find(|(spelling, _)| *spelling == text) {
                Some((_, meaning)) => return Ok(meaning.clone()),
                None => self.report_unsupported(format_args!("{name} = {text:?}")),
            }
        }
        let (_, default) = &choices[0];
        Ok(default.clone())
    }

    /// Takes an integer attribute, and reports any value but its default as unsupported.
    pub(crate) fn require_default(&mut self, name: &str, default: i64) -> Result<()> {
        let value = self.int_or(name, default)?;
        if value != default {
            self.report_unsupported(format_args!("{name} = {value}"));
        }
        Ok(())
    }

    /// Drops attributes that cannot change a supported result.
    pub(crate) fn ignore(&mut self, names: &[&str]) {
        self.proto.attributes.retain(|attribute| !names.contains(&attribute.name.as_str()));
    }

    /// Asks for an attribute's tensor to be read with the weights, under the name of the node's
    /// result. Returns the position that it will have among the tensors that are read.
    pub(crate) fn request_tensor(&mut self, mut tensor: TensorProto) -> usize {
        tensor.name.clone_from(self.proto.outputs.first().unwrap_or(&self.proto.name));
        self.translation.request_tensor(tensor)
    }

    /// Whether the node is given an input at this position.
    pub(crate) fn has_input(&self, position: usize) -> bool {
        self.proto.inputs.get(position).is_some_and(|name| !name.is_empty())
    }

    /// Whether the node is asked for any output after the first.
    pub(crate) fn has_extra_outputs(&self) -> bool {
        self.proto.outputs.iter().skip(1).any(|name| !name.is_empty())
    }

    /// Reports that the operator is not supported with this feature.
    pub(crate) fn report_unsupported(&mut self, feature: impl Display) {
        let description = format!("{} with {feature}", self.proto.op_type);
        self.translation.unsupported.add(description, "node", &self.proto.name);
    }

    /// Ends the node's translation, and reports each attribute that it did not read as unsupported.
    pub(crate) fn report_unread_attributes(mut self) {
        let opset = self.opset;
        for attribute in std::mem::take(&mut self.proto.attributes) {
            let name = attribute.name;
            // ONNX leaves names with two leading underscores to tools, and its checker skips them.
            if !name.starts_with("__") {
                self.report_unsupported(format_args!("attribute {name:?} at opset {opset}"));
            }
        }
    }

    fn take_attribute(&mut self, name: &str) -> Option<AttributeValue> {
        let position = self.proto.attributes.iter().position(|attribute| attribute.name == name)?;
        Some(self.proto.attributes.swap_remove(position).value)
    }
}

/// Converts an axis to `isize`. On a 32-bit target it saturates, so that an axis which is out of
/// range stays out of range.
pub(crate) fn to_axis(value: i64) -> isize {
    value.clamp(isize::MIN as i64, isize::MAX as i64) as isize
}
