//! Encodes an edited model. Whatever the importer does not parse is copied from the original file.

use std::collections::HashMap;

use bandwise_tensor::AnyTensor;

use super::data_files::DataFiles;
use super::message::{Message, OutputFile, Piece};
use crate::error::{Result, invalid};
use crate::proto::fields::{
    attribute, data_location, function, graph, key_value, model, node, sparse_tensor, tensor,
};
use crate::proto::{
    self, AttributeValue, FunctionProto, GraphProto, KeyValue, ModelProto, NodeProto, SparseData,
    TensorData, TensorProto,
};
use crate::source::{Source, Span};
use crate::types::{self, SubByteType};
use crate::wire::{Field, Reader};
use crate::{node_weights, weights};

/// Smaller tensors stay in the model, where shape inference can read them.
const MIN_EXTERNAL_BYTES: u64 = 1024;

pub(super) struct Encoder<'a> {
    source: &'a Source<'a>,
    /// One reader serves all messages, so that neighbours share its window.
    reader: Reader<'a>,
    replacements: &'a HashMap<String, AnyTensor>,
    /// Whether a function is being encoded. The names in a function are local to it, so no
    /// replacement applies to them.
    is_in_function: bool,
    /// The files for large tensors. If there are none, all tensors go into the model's own file.
    data_files: Option<DataFiles<'a>>,
}

impl<'a> Encoder<'a> {
    pub(super) fn new(
        source: &'a Source<'a>,
        replacements: &'a HashMap<String, AnyTensor>,
    ) -> Self {
        let reader = Reader::new(source);
        Self { source, reader, replacements, is_in_function: false, data_files: None }
    }

    /// Puts the large tensors of whatever is encoded from now on into these files.
    pub(super) fn use_external_data(&mut self, data_files: DataFiles<'a>) {
        self.data_files = Some(data_files);
    }

    pub(super) fn into_data_files(self) -> Vec<OutputFile> {
        self.data_files.map_or(Vec::new(), DataFiles::into_files)
    }

    /// Encodes a whole model, and raises its version of the format to at least `min_ir_version`.
    pub(super) fn encode_model(
        &mut self,
        model: &ModelProto,
        min_ir_version: i64,
    ) -> Result<Message> {
        let mut message = Message::default();
        for (number, field) in self.original_fields(self.source.whole())? {
            match number {
                model::IR_VERSION => message.push_int(number, field.int()?.max(min_ir_version)),
                // These are encoded below.
                model::GRAPH | model::FUNCTIONS => {}
                // Steps of training have no place in a model that is in evaluation mode.
                model::TRAINING_INFO => {}
                _ => message.push_field(number, field),
            }
        }
        message.push_nested(model::GRAPH, self.encode_graph(&model.graph)?);
        for function in &model.functions {
            message.push_nested(model::FUNCTIONS, self.encode_function(function)?);
        }
        Ok(message)
    }

    fn encode_function(&mut self, function: &FunctionProto) -> Result<Message> {
        let mut message = self.copy_without(&[function.span], &[function::NODE])?;
        self.is_in_function = true;
        for node in &function.nodes {
            message.push_nested(function::NODE, self.encode_node(node)?);
        }
        self.is_in_function = false;
        Ok(message)
    }

    fn encode_graph(&mut self, graph: &GraphProto) -> Result<Message> {
        let edited_fields = [graph::NODE, graph::INITIALIZER, graph::SPARSE_INITIALIZER];
        let mut message = self.copy_without(&graph.spans, &edited_fields)?;
        for node in &graph.nodes {
            message.push_nested(graph::NODE, self.encode_node(node)?);
        }
        for tensor in &graph.initializers {
            let replacement = self.replacement(&tensor.name);
            let stays_sparse = tensor.is_sparse() && replacement.is_none();
            let number = if stays_sparse { graph::SPARSE_INITIALIZER } else { graph::INITIALIZER };
            message.push_nested(number, self.encode_tensor(tensor, replacement)?);
        }
        Ok(message)
    }

    fn encode_node(&mut self, node: &NodeProto) -> Result<Message> {
        let mut message = Message::default();
        for input in &node.inputs {
            message.push_text(node::INPUT, input);
        }
        for output in &node.outputs {
            message.push_text(node::OUTPUT, output);
        }
        message.push_text(node::OP_TYPE, &node.op_type);

        // Editing may have removed attributes, but has kept the order of the rest.
        let mut kept_attributes = node.attributes.iter().peekable();
        for (number, field) in self.original_fields(node.span)? {
            match number {
                node::INPUT | node::OUTPUT | node::OP_TYPE => {}
                node::ATTRIBUTE => {
                    let span = field.span()?;
                    let name = self.attribute_name(span)?;
                    if let Some(kept) = kept_attributes.next_if(|kept| kept.name == name) {
                        message
                            .push_nested(number, self.encode_attribute(node, &kept.value, span)?);
                    }
                }
                _ => message.push_field(number, field),
            }
        }
        Ok(message)
    }

    /// Encodes an attribute that lies at `span` in the original. Only a graph or a tensor in it can
    /// differ from the original's.
    fn encode_attribute(
        &mut self,
        node: &NodeProto,
        value: &AttributeValue,
        span: Span,
    ) -> Result<Message> {
        let (number, content) = match value {
            AttributeValue::Graph(graph) => (attribute::GRAPH, self.encode_graph(graph)?),
            AttributeValue::Tensor(tensor) if tensor.is_sparse() => {
                (attribute::SPARSE_TENSOR, self.encode_tensor(tensor, None)?)
            }
            AttributeValue::Tensor(tensor) => {
                let replacement =
                    node_weights::as_constant(node).and_then(|node| self.replacement(node.name));
                let content = self
                    .encode_tensor(tensor, replacement)
                    .map_err(|cause| cause.within(format_args!("node {:?}", node.name)))?;
                (attribute::TENSOR, content)
            }
            _ => return Ok(Piece::Copied(span).into()),
        };
        let mut message = self.copy_without(&[span], &[number])?;
        message.push_nested(number, content);
        Ok(message)
    }

    fn encode_tensor(
        &mut self,
        tensor: &TensorProto,
        replacement: Option<&AnyTensor>,
    ) -> Result<Message> {
        let message = match replacement {
            Some(replacement) => self.encode_replaced_tensor(tensor, replacement),
            None => self.encode_original_tensor(tensor),
        };
        message.map_err(|cause| cause.within(format_args!("tensor {:?}", tensor.name)))
    }

    fn encode_replaced_tensor(&mut self, old: &TensorProto, new: &AnyTensor) -> Result<Message> {
        let new = weights::checked_replacement(old, new)?.to_row_major()?;
        let elements = match types::sub_byte_type(old.data_type) {
            Some(sub_byte) => Piece::Bytes(pack_sub_bytes(&new, sub_byte)),
            None => Piece::Elements(new),
        };
        self.encode_dense(old, elements)
    }

    fn encode_original_tensor(&mut self, tensor: &TensorProto) -> Result<Message> {
        match &tensor.data {
            TensorData::Raw(span) => self.encode_dense(tensor, Piece::Copied(*span)),
            TensorData::External(entries) => {
                let len = external_byte_len(tensor, entries)?;
                self.encode_dense(tensor, Piece::External { entries: entries.clone(), len })
            }
            TensorData::Fields(span) => {
                // The tensor may be a copy of the original under another name.
                let mut message = self.copy_without(&[*span], &[tensor::NAME])?;
                message.push_text(tensor::NAME, &tensor.name);
                Ok(message)
            }
            TensorData::Sparse(sparse) => self.encode_sparse(tensor, sparse),
        }
    }

    /// Encodes a tensor with these elements, as raw data or as external data.
    fn encode_dense(&mut self, tensor: &TensorProto, elements: Piece) -> Result<Message> {
        let mut message = Message::default();
        for &size in &tensor.shape {
            message.push_int(tensor::DIMS, size as i64);
        }
        message.push_int(tensor::DATA_TYPE, tensor.data_type);
        message.push_text(tensor::NAME, &tensor.name);

        if let Some(files) = &mut self.data_files
            && elements.len() >= MIN_EXTERNAL_BYTES
        {
            for entry in files.place(elements)? {
                message.push_nested(tensor::EXTERNAL_DATA, encode_key_value(&entry));
            }
            message.push_int(tensor::DATA_LOCATION, data_location::EXTERNAL);
        } else {
            message.push_nested(tensor::RAW_DATA, elements.into());
        }
        Ok(message)
    }

    fn encode_sparse(&mut self, tensor: &TensorProto, sparse: &SparseData) -> Result<Message> {
        // A sparse tensor goes by the name of its values.
        let values = TensorProto { name: tensor.name.clone(), ..sparse.values.clone() };
        let mut message = Message::default();
        message.push_nested(sparse_tensor::VALUES, self.encode_tensor(&values, None)?);
        message.push_nested(sparse_tensor::INDICES, self.encode_tensor(&sparse.indices, None)?);
        for &size in &tensor.shape {
            message.push_int(sparse_tensor::DIMS, size as i64);
        }
        Ok(message)
    }

    fn replacement(&self, name: &str) -> Option<&'a AnyTensor> {
        if self.is_in_function { None } else { self.replacements.get(name) }
    }

    /// Reads the name of the attribute that lies at `span` in the original.
    fn attribute_name(&mut self, span: Span) -> Result<String> {
        let mut name = String::new();
        self.reader.for_each_field(Field::Bytes(span), |reader, number, field| {
            if number == attribute::NAME {
                name = reader.text(field)?;
            }
            Ok(())
        })?;
        Ok(name)
    }

    /// Lists the number and the value of each field of a message in the original.
    fn original_fields(&mut self, message: Span) -> Result<Vec<(u64, Field)>> {
        let mut fields = Vec::new();
        self.reader.for_each_field(Field::Bytes(message), |_, number, field| {
            fields.push((number, field));
            Ok(())
        })?;
        Ok(fields)
    }

    /// Copies a message of the original, without the fields that have these numbers.
    fn copy_without(&mut self, spans: &[Span], numbers: &[u64]) -> Result<Message> {
        let mut message = Message::default();
        for &span in spans {
            for (number, field) in self.original_fields(span)? {
                if !numbers.contains(&number) {
                    message.push_field(number, field);
                }
            }
        }
        Ok(message)
    }
}

fn encode_key_value(entry: &KeyValue) -> Message {
    let mut message = Message::default();
    message.push_text(key_value::KEY, &entry.key);
    message.push_text(key_value::VALUE, &entry.value);
    message
}

/// Packs the low bits of a row-major tensor's bytes, as a file stores integers of under 8 bits.
fn pack_sub_bytes(tensor: &AnyTensor, sub_byte: SubByteType) -> Vec<u8> {
    let widened = tensor.as_bytes().expect("the tensor is row-major");
    let mask = (1 << sub_byte.bits) - 1;
    let mut packed = Vec::new();
    for elements in widened.chunks(sub_byte.elements_per_byte()) {
        let mut byte = 0;
        for (index, element) in elements.iter().enumerate() {
            byte |= (element & mask) << (index as u32 * sub_byte.bits);
        }
        packed.push(byte);
    }
    packed
}

/// The length of a tensor's external data. A tensor of an unsupported type can be copied too, if
/// its entries state the length.
fn external_byte_len(tensor: &TensorProto, entries: &[KeyValue]) -> Result<u64> {
    let count = tensor.element_count();
    if let Some(sub_byte) = types::sub_byte_type(tensor.data_type) {
        return Ok(count.div_ceil(sub_byte.elements_per_byte() as u64));
    }
    if let Ok(element_type) = types::element_type(tensor.data_type) {
        return Ok(count.saturating_mul(element_type.size() as u64));
    }
    match proto::find_value(entries, "length").map(str::parse) {
        Some(Ok(len)) => Ok(len),
        _ => invalid!("its type is not supported, and its external data states no length"),
    }
}
