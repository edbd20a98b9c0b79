//! A node's attributes, as an operator's translation reads them.

use std::fmt::Display;

use bandwise_storage::ElementType;

use crate::body::{Body, Translation};
use crate::error::{Result, invalid};
use crate::proto::{AttributeValue, GraphProto, NodeProto, TensorProto};
use crate::types;

/// Reading an attribute takes it. Whatever is left over is reported as unsupported, so that no
/// attribute can be ignored by accident.
pub(crate) struct Node<'a> {
    pub(crate) opset: i64,
    pub(crate) proto: &'a mut NodeProto,
    pub(crate) translation: &'a mut Translation,
}

/// Declares a method that takes an attribute of one kind, if it is there.
macro_rules! getter {
    ($method:ident, $variant:ident, $type:ty, $kind:literal) => {
        #[inline(never)]
        pub(crate) fn $method(&mut self, name: &str) -> Result<Option<$type>> {
            match self.take(name) {
                Some(AttributeValue::$variant(value)) => Ok(Some(value)),
                Some(_) => invalid!("attribute {name} must be {}", $kind),
                None => Ok(None),
            }
        }
    };
}

impl Node<'_> {
    getter!(optional_int, Int, i64, "an integer");
    getter!(optional_float, Float, f32, "a float");
    getter!(optional_text, Text, String, "a string");
    getter!(ints, Ints, Vec<i64>, "a list of integers");
    getter!(floats, Floats, Vec<f32>, "a list of floats");
    getter!(tensor, Tensor, Box<TensorProto>, "a tensor");
    getter!(texts, Texts, Vec<String>, "a list of strings");
    getter!(graph, Graph, Box<GraphProto>, "a graph");

    pub(crate) fn body(&mut self, name: &str) -> Result<Body> {
        let graph = self.required(name, Self::graph)?;
        Ok(Body::new(*graph, Some(self.opset), true, self.translation))
    }

    /// The element type that an attribute names, if it is there.
    pub(crate) fn optional_type(&mut self, name: &str) -> Result<Option<ElementType>> {
        Ok(self.optional_int(name)?.map(|code| self.element_type(code)))
    }

    /// Fails with a message unless `get` finds the attribute.
    #[inline(never)]
    pub(crate) fn required<T>(
        &mut self,
        name: &str,
        get: fn(&mut Self, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        let Some(value) = get(self, name)? else { invalid!("attribute {name} is missing") };
        Ok(value)
    }

    #[inline(never)]
    pub(crate) fn float(&mut self, name: &str, default: f32) -> Result<f32> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    #[inline(never)]
    pub(crate) fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.optional_int(name)?.map_or(default, |value| value != 0))
    }

    #[inline(never)]
    pub(crate) fn axis(&mut self, name: &str, default: isize) -> Result<isize> {
        Ok(self.optional_int(name)?.map_or(default, saturate))
    }

    #[inline(never)]
    pub(crate) fn size(&mut self, name: &str) -> Result<Option<usize>> {
        let Some(value) = self.optional_int(name)? else { return Ok(None) };
        value.try_into().map(Some).or_else(|_| invalid!("attribute {name} cannot be {value}"))
    }

    /// A list of sizes; empty if it is not there.
    #[inline(never)]
    pub(crate) fn sizes(&mut self, name: &str) -> Result<Vec<usize>> {
        let values = self.ints(name)?.unwrap_or_default();
        let sizes: Result<_, _> = values.iter().map(|&value| usize::try_from(value)).collect();
        sizes.or_else(|_| invalid!("attribute {name} cannot be negative, but is {values:?}"))
    }

    /// The meaning of a string attribute. The first choice is the default.
    pub(crate) fn choice<T: Clone>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let position = |text: &str| choices.iter().position(|choice| choice.0 == text);
        Ok(choices[self.chosen(name, &position)?].1.clone())
    }

    #[inline(never)]
    fn chosen(&mut self, name: &str, position: &dyn Fn(&str) -> Option<usize>) -> Result<usize> {
        let Some(text) = self.optional_text(name)?.filter(|text| !text.is_empty()) else {
            return Ok(0);
        };
        Ok(position(&text).unwrap_or_else(|| {
            self.lack(format_args!("{name} = {text:?}"));
            0
        }))
    }

    /// Takes an integer attribute of which only the default is supported.
    #[inline(never)]
    pub(crate) fn only(&mut self, name: &str, default: i64) -> Result<()> {
        if let Some(value) = self.optional_int(name)?.filter(|&value| value != default) {
            self.lack(format_args!("{name} = {value}"));
        }
        Ok(())
    }

    /// Takes attributes that cannot change a supported result.
    pub(crate) fn without_effect(&mut self, names: &[&str]) {
        self.proto.attributes.retain(|attribute| !names.contains(&attribute.name.as_str()));
    }

    pub(crate) fn element_type(&mut self, code: i64) -> ElementType {
        types::element_type(code).unwrap_or_else(|lack| {
            self.translation.lacks.add(lack, "node", &self.proto.name);
            ElementType::F32
        })
    }

    /// Asks for a tensor to be read with the weights, and returns its position among them.
    pub(crate) fn store(&mut self, mut tensor: TensorProto) -> usize {
        tensor.name.clone_from(self.proto.outputs.first().unwrap_or(&self.proto.name));
        self.translation.tensors.push(tensor);
        self.translation.tensors.len() - 1
    }

    /// Whether any output but the first has a name.
    pub(crate) fn has_extra_outputs(&self) -> bool {
        self.proto.outputs.iter().skip(1).any(|name| !name.is_empty())
    }

    pub(crate) fn lack(&mut self, feature: impl Display) {
        self.translation.lacks.add(
            format!("{} with {feature}", self.proto.op_type),
            "node",
            &self.proto.name,
        );
    }

    pub(crate) fn report_unread_attributes(mut self) {
        let (opset, unread) = (self.opset, std::mem::take(&mut self.proto.attributes));
        // ONNX leaves names with two leading underscores to tools, and its checker skips them.
        for attribute in unread.iter().filter(|attribute| !attribute.name.starts_with("__")) {
            self.lack(format_args!("attribute {:?} at opset {opset}", attribute.name));
        }
    }

    #[inline(never)]
    fn take(&mut self, name: &str) -> Option<AttributeValue> {
        let position = self.proto.attributes.iter().position(|attribute| attribute.name == name)?;
        Some(self.proto.attributes.swap_remove(position).value)
    }
}

pub(crate) fn saturate(value: i64) -> isize {
    value.try_into().unwrap_or(if value < 0 { isize::MIN } else { isize::MAX })
}
