//! Encodes an edited model. Whatever the importer does not parse is copied from the original file.
//!
//! The numbers are those of the fields in `onnx.proto`.

use std::collections::HashMap;

use bandwise_tensor::AnyTensor;

use super::data_files::DataFiles;
use super::message::{Message, Piece};
use crate::error::{Result, invalid};
use crate::proto::{AttributeValue, Data, GraphProto, ModelProto, NodeProto, TensorProto};
use crate::source::{Source, Span};
use crate::wire::{Field, Reader};
use crate::{named, types, weights};

/// Smaller tensors stay in the model, where shape inference can read them.
const MIN_EXTERNAL_BYTES: u64 = 1024;

pub(super) struct Encoder<'a> {
    source: &'a Source<'a>,
    /// One reader serves all messages, so that neighbours share its window.
    reader: Reader<'a>,
    replacements: &'a HashMap<String, AnyTensor>,
    /// A function's names are its own, whatever the model's weights are called.
    is_in_function: bool,
    /// Without these, all tensors go into the model's own file.
    pub(super) data_files: Option<DataFiles<'a>>,
}

impl<'a> Encoder<'a> {
    pub(super) fn new(
        source: &'a Source<'a>,
        replacements: &'a HashMap<String, AnyTensor>,
    ) -> Self {
        let reader = Reader::new(source);
        Self { source, reader, replacements, is_in_function: false, data_files: None }
    }

    /// The model's version of the format is raised to `min_ir_version`.
    pub(super) fn model(
        &mut self,
        model: &ModelProto,
        graph: &GraphProto,
        min_ir_version: i64,
    ) -> Result<Message> {
        let mut message = Message::default();
        for (number, field) in self.fields(Span { start: 0, len: self.source.len() })? {
            match number {
                1 => message.int(1, field.int()?.max(min_ir_version)),
                // The graph and the functions follow. Steps of training have no place here.
                7 | 20 | 25 => {}
                _ => message.field(number, field),
            }
        }
        message.nested(7, self.graph(graph)?);
        self.is_in_function = true;
        for function in &model.functions {
            let mut body = self.copy_without(&[function.span], &[7])?;
            for node in &function.nodes {
                body.nested(7, self.node(node)?);
            }
            message.nested(25, body);
        }
        self.is_in_function = false;
        Ok(message)
    }

    fn replacement(&self, name: &str) -> Option<&'a AnyTensor> {
        if self.is_in_function { None } else { self.replacements.get(name) }
    }

    fn graph(&mut self, graph: &GraphProto) -> Result<Message> {
        let mut message = self.copy_without(&graph.spans, &[1, 5, 15])?;
        for node in &graph.nodes {
            message.nested(1, self.node(node)?);
        }
        for tensor in &graph.initializers {
            let replacement = self.replacement(&tensor.name);
            let is_sparse = replacement.is_none() && matches!(tensor.data, Data::Sparse(_));
            message.nested(if is_sparse { 15 } else { 5 }, self.tensor(tensor, replacement)?);
        }
        Ok(message)
    }

    fn node(&mut self, node: &NodeProto) -> Result<Message> {
        let mut message = Message::default();
        for input in &node.inputs {
            message.text(1, input);
        }
        for output in &node.outputs {
            message.text(2, output);
        }
        message.text(4, &node.op_type);
        // Editing may have removed attributes, but has kept the order of the rest.
        let mut attributes = node.attributes.iter().peekable();
        for (number, field) in self.fields(node.span)? {
            match number {
                1 | 2 | 4 => {}
                5 => {
                    let span = field.span()?;
                    let name = self.attribute_name(span)?;
                    if let Some(attribute) = attributes.next_if(|it| it.name == name) {
                        message.nested(5, self.attribute(node, &attribute.value, span)?);
                    }
                }
                _ => message.field(number, field),
            }
        }
        Ok(message)
    }

    fn attribute_name(&mut self, attribute: Span) -> Result<String> {
        let mut name = String::new();
        self.reader.fields(Field::Bytes(attribute), |reader, number, field| {
            if number == 1 {
                name = reader.text(field)?;
            }
            Ok(())
        })?;
        Ok(name)
    }

    fn attribute(
        &mut self,
        node: &NodeProto,
        value: &AttributeValue,
        span: Span,
    ) -> Result<Message> {
        let (number, content) = match value {
            AttributeValue::Graph(graph) => (6, self.graph(graph)?),
            AttributeValue::Tensor(tensor) if matches!(tensor.data, Data::Sparse(_)) => {
                (22, self.tensor(tensor, None)?)
            }
            AttributeValue::Tensor(tensor) => {
                let name = named::constant(node).map(|(name, _)| name);
                let replacement = name.and_then(|name| self.replacement(name));
                let content = self.tensor(tensor, replacement);
                (5, content.map_err(|cause| cause.within(format_args!("node {:?}", node.name)))?)
            }
            _ => return Ok(Piece::Copied(span).into()),
        };
        let mut message = self.copy_without(&[span], &[number])?;
        message.nested(number, content);
        Ok(message)
    }

    fn tensor(&mut self, tensor: &TensorProto, replacement: Option<&AnyTensor>) -> Result<Message> {
        let message = match (replacement, &tensor.data) {
            (Some(new), _) => new_elements(tensor, new).and_then(|it| self.dense(tensor, it)),
            (None, Data::Raw(span)) => self.dense(tensor, Piece::Copied(*span)),
            (None, Data::External(entries)) => {
                external_elements(tensor, entries).and_then(|it| self.dense(tensor, it))
            }
            (None, Data::Fields(span)) => {
                let mut message = self.copy_without(&[*span], &[8])?;
                message.text(8, &tensor.name);
                Ok(message)
            }
            (None, Data::Sparse(parts)) => self.sparse(tensor, parts),
        };
        message.map_err(|cause| cause.within(format_args!("tensor {:?}", tensor.name)))
    }

    fn dense(&mut self, tensor: &TensorProto, elements: Piece) -> Result<Message> {
        let mut message = Message::default();
        for &size in &tensor.shape {
            message.int(1, size as i64);
        }
        message.int(2, tensor.data_type);
        message.text(8, &tensor.name);
        match &mut self.data_files {
            Some(files) if elements.len() >= MIN_EXTERNAL_BYTES => {
                for (key, value) in files.place(elements)? {
                    let mut entry = Message::default();
                    entry.text(1, key);
                    entry.text(2, &value);
                    message.nested(13, entry);
                }
                message.int(14, 1);
            }
            _ => message.nested(9, elements.into()),
        }
        Ok(message)
    }

    fn sparse(&mut self, tensor: &TensorProto, parts: &[TensorProto; 2]) -> Result<Message> {
        let [values, indices] = parts;
        let values = TensorProto { name: tensor.name.clone(), ..values.clone() };
        let mut message = Message::default();
        message.nested(1, self.tensor(&values, None)?);
        message.nested(2, self.tensor(indices, None)?);
        for &size in &tensor.shape {
            message.int(3, size as i64);
        }
        Ok(message)
    }

    fn fields(&mut self, message: Span) -> Result<Vec<(u64, Field)>> {
        let mut fields = Vec::new();
        self.reader.fields(Field::Bytes(message), |_, number, field| {
            fields.push((number, field));
            Ok(())
        })?;
        Ok(fields)
    }

    /// A message of the original file, without the fields that have these numbers.
    fn copy_without(&mut self, spans: &[Span], numbers: &[u64]) -> Result<Message> {
        let mut message = Message::default();
        for &span in spans {
            for (number, field) in self.fields(span)? {
                if !numbers.contains(&number) {
                    message.field(number, field);
                }
            }
        }
        Ok(message)
    }
}

fn new_elements(old: &TensorProto, new: &AnyTensor) -> Result<Piece> {
    let new = weights::replaced(old, new)?.to_row_major()?;
    let Some((bits, _)) = types::sub_byte(old.data_type) else { return Ok(Piece::Elements(new)) };
    // The first element of a byte lies in its lowest bits.
    let mut packed = Vec::new();
    for elements in new.as_bytes().expect("the tensor is row-major").chunks(8 / bits as usize) {
        let mut byte = 0;
        for element in elements.iter().rev() {
            byte = byte << bits | element & ((1 << bits) - 1);
        }
        packed.push(byte);
    }
    Ok(Piece::Bytes(packed))
}

fn external_elements(tensor: &TensorProto, entries: &[(String, String)]) -> Result<Piece> {
    let count = tensor.shape.iter().fold(1u64, |count, &size| count.saturating_mul(size as u64));
    let len = if let Some((bits, _)) = types::sub_byte(tensor.data_type) {
        count.div_ceil(u64::from(8 / bits))
    } else if let Ok(of) = types::element_type(tensor.data_type) {
        count.saturating_mul(of.size() as u64)
    } else {
        let stated = entries.iter().find(|(key, _)| key == "length");
        let Some(len) = stated.and_then(|(_, text)| text.parse().ok()) else {
            invalid!("its type is not supported, and its external data states no length");
        };
        len
    };
    Ok(Piece::External { entries: entries.to_vec(), len })
}
