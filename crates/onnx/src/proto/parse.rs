//! Parses the messages of an ONNX file. Fields that play no part here are skipped unread.

use bandwise_graph::{Dim, Provenance};

use super::fields::{
    attribute, attribute_type, container_type, data_location, dimension, function, graph,
    key_value, model, node, opset, shape, sparse_tensor, tensor, tensor_type, value_info,
    value_type,
};
use super::{
    Attribute, AttributeValue, FunctionProto, GraphProto, KeyValue, MAX_NESTING, MAX_RANK,
    ModelProto, NodeProto, Opset, SparseData, TensorData, TensorProto, ValueInfo, ValueKind,
};
use crate::error::{Result, invalid};
use crate::source::{Source, Span};
use crate::wire::{Field, Reader};

/// Parses a whole file, except for the elements of its tensors.
pub(crate) fn parse_model(source: &Source) -> Result<ModelProto> {
    refuse_other_formats(source)?;

    let mut ir_version = 0;
    let mut graph = None;
    let mut opsets = Vec::new();
    let mut metadata = Vec::new();
    let mut functions = Vec::new();
    let mut provenance = Provenance::default();
    let message = Field::Bytes(source.whole());
    Reader::new(source).for_each_field(message, |reader, number, field| match number {
        model::IR_VERSION => {
            // A file in another format gets a clearer error for having no graph.
            ir_version = field.int().unwrap_or(0);
            Ok(())
        }
        model::GRAPH => {
            parse_main_graph_into(reader, field, graph.get_or_insert_default(), &mut provenance)
        }
        model::OPSET_IMPORT => reader.push_parsed(&mut opsets, field, parse_opset),
        model::METADATA_PROPS => reader.push_parsed(&mut metadata, field, parse_metadata_entry),
        model::FUNCTIONS => reader.push_parsed(&mut functions, field, parse_function),
        _ => parse_provenance_into(reader, number, field, &mut provenance),
    })?;

    let Some(graph) = graph else {
        invalid!("not an ONNX model, or a truncated one: it has no graph");
    };
    Ok(ModelProto { ir_version, opsets, graph, functions, metadata, provenance })
}

/// Parses a field of the model, if it says where the model comes from. Like metadata, it is parsed
/// leniently.
fn parse_provenance_into(
    reader: &mut Reader,
    number: u64,
    field: Field,
    provenance: &mut Provenance,
) -> Result<()> {
    let is_text = matches!(field, Field::Bytes(_));
    let text = match number {
        model::PRODUCER_NAME => &mut provenance.producer,
        model::PRODUCER_VERSION => &mut provenance.producer_version,
        model::DOMAIN => &mut provenance.domain,
        model::DOC_STRING => &mut provenance.description,
        model::MODEL_VERSION => {
            provenance.version = field.int().ok();
            return Ok(());
        }
        _ => return Ok(()),
    };
    if is_text {
        *text = reader.lossy_text(field)?;
    }
    Ok(())
}

/// Recognises the files that are commonly mistaken for a model, and says what to do instead.
fn refuse_other_formats(source: &Source) -> Result<()> {
    const SIGNATURE_BYTES: u64 = 32;

    let mut start = vec![0; source.len().min(SIGNATURE_BYTES) as usize];
    source.read_at(0, &mut start)?;
    if start.is_empty() {
        invalid!("not an ONNX model: it is empty");
    } else if start.starts_with(b"version https://git-lfs") {
        invalid!("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`");
    } else if start.starts_with(b"PK\x03\x04") {
        invalid!("not an ONNX model but a zip archive; export a PyTorch model with torch.onnx");
    } else if start.get(4..8) == Some(b"ORTM") {
        invalid!(
            "not an ONNX model but ONNX Runtime's own .ort format; use the .onnx file that it was \
             converted from"
        );
    } else if start.starts_with(b"<") {
        invalid!("not an ONNX model but a web page or other markup; download the raw file");
    }
    Ok(())
}

/// Parses the name of a domain. The standard domain has two spellings, `ai.onnx` and the empty
/// string, and both become the empty string.
fn parse_domain(reader: &mut Reader, field: Field) -> Result<String> {
    let name = reader.text(field)?;
    Ok(if name == "ai.onnx" { String::new() } else { name })
}

fn parse_opset(reader: &mut Reader, message: Field) -> Result<Opset> {
    let mut opset = Opset::default();
    reader.for_each_field(message, |reader, number, field| {
        match number {
            opset::DOMAIN => opset.domain = parse_domain(reader, field)?,
            opset::VERSION => opset.version = field.int()?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(opset)
}

/// Adds a message's fields to the main graph. Protocol buffers merge a message that occurs twice.
fn parse_main_graph_into(
    reader: &mut Reader,
    message: Field,
    graph: &mut GraphProto,
    provenance: &mut Provenance,
) -> Result<()> {
    reader.push(&mut graph.spans, message.span()?)?;
    reader.for_each_field(message, |reader, number, field| {
        match number {
            graph::NAME => provenance.graph_name = reader.lossy_text(field)?,
            graph::DOC_STRING => provenance.graph_description = reader.lossy_text(field)?,
            _ => parse_graph_field_into(reader, number, field, graph)?,
        }
        Ok(())
    })
}

fn parse_graph_field_into(
    reader: &mut Reader,
    number: u64,
    field: Field,
    graph: &mut GraphProto,
) -> Result<()> {
    match number {
        graph::NODE => reader.push_parsed(&mut graph.nodes, field, parse_node),
        graph::INITIALIZER => reader.push_parsed(&mut graph.initializers, field, parse_tensor),
        graph::INPUT => reader.push_parsed(&mut graph.inputs, field, parse_value_info),
        graph::OUTPUT => reader.push_parsed(&mut graph.outputs, field, parse_value_info),
        graph::SPARSE_INITIALIZER => {
            reader.push_parsed(&mut graph.initializers, field, parse_sparse_tensor)
        }
        _ => Ok(()),
    }
}

fn parse_subgraph(reader: &mut Reader, message: Field) -> Result<GraphProto> {
    if reader.subgraph_depth == MAX_NESTING {
        invalid!("its subgraphs nest more than {MAX_NESTING} deep");
    }
    reader.charge(size_of::<GraphProto>() as u64)?;

    let mut graph = GraphProto::default();
    reader.subgraph_depth += 1;
    reader.push(&mut graph.spans, message.span()?)?;
    reader.for_each_field(message, |reader, number, field| {
        parse_graph_field_into(reader, number, field, &mut graph)
    })?;
    reader.subgraph_depth -= 1;
    Ok(graph)
}

fn parse_function(reader: &mut Reader, message: Field) -> Result<FunctionProto> {
    let mut function = FunctionProto { span: message.span()?, ..FunctionProto::default() };
    reader.for_each_field(message, |reader, number, field| {
        match number {
            function::NAME => function.name = reader.text(field)?,
            function::DOMAIN => function.domain = parse_domain(reader, field)?,
            function::OVERLOAD => function.overload = reader.text(field)?,
            function::INPUT => reader.push_parsed(&mut function.inputs, field, Reader::text)?,
            function::OUTPUT => reader.push_parsed(&mut function.outputs, field, Reader::text)?,
            function::NODE => reader.push_parsed(&mut function.nodes, field, parse_node)?,
            function::OPSET_IMPORT => {
                reader.push_parsed(&mut function.opsets, field, parse_opset)?
            }
            function::ATTRIBUTE_PROTO => {
                reader.push_parsed(&mut function.defaults, field, parse_attribute)?;
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(function)
}

/// Parses a node. A node without a name takes the name of its first output.
fn parse_node(reader: &mut Reader, message: Field) -> Result<NodeProto> {
    let mut node = NodeProto { span: message.span()?, ..NodeProto::default() };
    reader.for_each_field(message, |reader, number, field| {
        match number {
            node::NAME => node.name = reader.text(field)?,
            node::OP_TYPE => node.op_type = reader.text(field)?,
            node::DOMAIN => node.domain = parse_domain(reader, field)?,
            node::OVERLOAD => node.overload = reader.text(field)?,
            node::INPUT => reader.push_parsed(&mut node.inputs, field, Reader::text)?,
            node::OUTPUT => reader.push_parsed(&mut node.outputs, field, Reader::text)?,
            node::ATTRIBUTE => reader.push_parsed(&mut node.attributes, field, parse_attribute)?,
            _ => {}
        }
        Ok(())
    })?;

    node.inputs.shrink_to_fit();
    node.outputs.shrink_to_fit();
    if node.name.is_empty()
        && let Some(output) = node.outputs.first()
    {
        node.name = output.clone();
    }
    Ok(node)
}

/// The fields that may hold an attribute's value. They come in any order, so which of them counts
/// is known only at the end. A field that has its type's default value may be left out of the file.
#[derive(Default)]
struct AttributeFields {
    attribute_type: i64,
    /// The name of the enclosing function's attribute that this one stands for, if not empty.
    reference: String,
    float: f32,
    int: i64,
    text: Option<Field>,
    /// A tensor, a graph or a type.
    message: Option<Field>,
    floats: Vec<f32>,
    ints: Vec<i64>,
    texts: Vec<String>,
}

fn parse_attribute(reader: &mut Reader, message: Field) -> Result<Attribute> {
    let mut name = String::new();
    let mut fields = AttributeFields::default();
    reader.for_each_field(message, |reader, number, field| {
        match number {
            attribute::NAME => name = reader.text(field)?,
            attribute::TYPE => fields.attribute_type = field.int()?,
            attribute::REF_ATTR_NAME => fields.reference = reader.text(field)?,
            attribute::FLOAT => fields.float = field.float()?,
            attribute::INT => fields.int = field.int()?,
            attribute::STRING => fields.text = Some(field),
            attribute::TENSOR
            | attribute::GRAPH
            | attribute::SPARSE_TENSOR
            | attribute::TYPE_PROTO => {
                fields.message = Some(field);
            }
            attribute::FLOATS => reader.push_floats(&mut fields.floats, field)?,
            attribute::INTS => reader.push_ints(&mut fields.ints, field)?,
            attribute::STRINGS => {
                reader.push_parsed(&mut fields.texts, field, Reader::lossy_text)?
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(Attribute { name, value: attribute_value(reader, fields)? })
}

fn attribute_value(reader: &mut Reader, fields: AttributeFields) -> Result<AttributeValue> {
    if !fields.reference.is_empty() {
        return Ok(AttributeValue::Reference(fields.reference));
    }
    let empty = Field::Bytes(Span::default());
    let message = fields.message.unwrap_or(empty);
    let value = match fields.attribute_type {
        attribute_type::FLOAT => AttributeValue::Float(fields.float),
        attribute_type::INT => AttributeValue::Int(fields.int),
        attribute_type::STRING => match reader.text(fields.text.unwrap_or(empty)) {
            Ok(text) => AttributeValue::Text(text),
            // Custom operators keep arbitrary bytes here. That is no error yet, so that the model
            // is refused later with the operator's name.
            Err(_) => AttributeValue::Other,
        },
        attribute_type::TENSOR => AttributeValue::Tensor(Box::new(parse_tensor(reader, message)?)),
        attribute_type::SPARSE_TENSOR => {
            AttributeValue::Tensor(Box::new(parse_sparse_tensor(reader, message)?))
        }
        attribute_type::GRAPH => AttributeValue::Graph(Box::new(parse_subgraph(reader, message)?)),
        attribute_type::TYPE_PROTO => {
            reader.charge(size_of::<ValueInfo>() as u64)?;
            let mut info = Box::default();
            parse_type_into(reader, message, &mut info)?;
            AttributeValue::Type(info)
        }
        attribute_type::FLOATS => AttributeValue::Floats(fields.floats),
        attribute_type::INTS => AttributeValue::Ints(fields.ints),
        attribute_type::STRINGS => AttributeValue::Texts(fields.texts),
        _ => AttributeValue::Other,
    };
    Ok(value)
}

fn parse_tensor(reader: &mut Reader, message: Field) -> Result<TensorProto> {
    reader.charge(size_of::<TensorProto>() as u64)?;

    // The elements are in the message's repeated fields, unless it turns out to have raw or
    // external data.
    let data = TensorData::Fields(message.span()?);
    let mut tensor = TensorProto { data, ..TensorProto::default() };
    let mut dims = Vec::new();
    let mut external_entries = Vec::new();
    let mut is_external = false;
    reader.for_each_field(message, |reader, number, field| {
        match number {
            tensor::NAME => tensor.name = reader.text(field)?,
            tensor::DIMS => reader.push_ints(&mut dims, field)?,
            tensor::DATA_TYPE => tensor.data_type = field.int()?,
            tensor::RAW_DATA => {
                if let Field::Bytes(span) = field
                    && span.len > 0
                {
                    tensor.data = TensorData::Raw(span);
                }
            }
            tensor::EXTERNAL_DATA => {
                reader.push_parsed(&mut external_entries, field, parse_external_entry)?;
            }
            tensor::DATA_LOCATION => is_external = field.int()? == data_location::EXTERNAL,
            _ => {}
        }
        Ok(())
    })?;

    if is_external {
        tensor.data = TensorData::External(external_entries);
    }
    tensor.shape = checked_shape(&tensor.name, &dims)?;
    Ok(tensor)
}

/// Parses a sparse tensor, which has the name and the type of its values.
fn parse_sparse_tensor(reader: &mut Reader, message: Field) -> Result<TensorProto> {
    let mut sparse = SparseData::default();
    let mut dims = Vec::new();
    reader.for_each_field(message, |reader, number, field| {
        match number {
            sparse_tensor::VALUES => sparse.values = parse_tensor(reader, field)?,
            sparse_tensor::INDICES => sparse.indices = parse_tensor(reader, field)?,
            sparse_tensor::DIMS => reader.push_ints(&mut dims, field)?,
            _ => {}
        }
        Ok(())
    })?;

    Ok(TensorProto {
        name: sparse.values.name.clone(),
        data_type: sparse.values.data_type,
        shape: checked_shape(&sparse.values.name, &dims)?,
        data: TensorData::Sparse(Box::new(sparse)),
    })
}

fn checked_shape(name: &str, dims: &[i64]) -> Result<Vec<usize>> {
    if dims.len() > MAX_RANK {
        invalid!("tensor {name:?} has {} axes, and the limit is {MAX_RANK}", dims.len());
    }
    let Ok(shape) = dims.iter().map(|&size| usize::try_from(size)).collect() else {
        invalid!("tensor {name:?} has the impossible shape {dims:?}");
    };
    Ok(shape)
}

fn parse_external_entry(reader: &mut Reader, message: Field) -> Result<KeyValue> {
    parse_key_value(reader, message, Reader::text)
}

/// Parses metadata leniently, so that no model is refused for what its author has attached.
fn parse_metadata_entry(reader: &mut Reader, message: Field) -> Result<KeyValue> {
    parse_key_value(reader, message, Reader::lossy_text)
}

fn parse_key_value<'a>(
    reader: &mut Reader<'a>,
    message: Field,
    parse_text: fn(&mut Reader<'a>, Field) -> Result<String>,
) -> Result<KeyValue> {
    let mut entry = KeyValue::default();
    reader.for_each_field(message, |reader, number, field| {
        match number {
            key_value::KEY => entry.key = parse_text(reader, field)?,
            key_value::VALUE => entry.value = parse_text(reader, field)?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(entry)
}

fn parse_value_info(reader: &mut Reader, message: Field) -> Result<ValueInfo> {
    let mut info = ValueInfo::default();
    reader.for_each_field(message, |reader, number, field| {
        match number {
            value_info::NAME => info.name = reader.text(field)?,
            value_info::TYPE => parse_type_into(reader, field, &mut info)?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(info)
}

fn parse_type_into(reader: &mut Reader, message: Field, info: &mut ValueInfo) -> Result<()> {
    reader.for_each_field(message, |reader, number, field| {
        match number {
            value_type::TENSOR => parse_tensor_type_into(reader, field, info)?,
            // Nothing is parsed past the supported nesting, which bounds the recursion.
            value_type::OPTIONAL if info.kind == ValueKind::TENSOR => {
                info.kind.is_optional = true;
                parse_contained_type_into(reader, field, info)?;
            }
            value_type::SEQUENCE if !info.kind.is_sequence => {
                info.kind.is_sequence = true;
                parse_contained_type_into(reader, field, info)?;
            }
            value_type::OPTIONAL | value_type::SEQUENCE => {
                info.unsupported_kind = Some("nested sequences or optional values");
            }
            value_type::MAP => info.unsupported_kind = Some("maps"),
            value_type::OPAQUE => info.unsupported_kind = Some("opaque values"),
            value_type::SPARSE_TENSOR => info.unsupported_kind = Some("sparse tensors"),
            _ => {}
        }
        Ok(())
    })
}

/// Parses the type of what a sequence or an optional value holds.
fn parse_contained_type_into(
    reader: &mut Reader,
    message: Field,
    info: &mut ValueInfo,
) -> Result<()> {
    reader.for_each_field(message, |reader, number, field| match number {
        container_type::ELEM_TYPE => parse_type_into(reader, field, info),
        _ => Ok(()),
    })
}

fn parse_tensor_type_into(reader: &mut Reader, message: Field, info: &mut ValueInfo) -> Result<()> {
    reader.for_each_field(message, |reader, number, field| {
        match number {
            tensor_type::ELEM_TYPE => info.data_type = field.int()?,
            tensor_type::SHAPE => info.shape = Some(parse_shape(reader, field)?),
            _ => {}
        }
        Ok(())
    })
}

fn parse_shape(reader: &mut Reader, message: Field) -> Result<Vec<Dim>> {
    let mut dims = Vec::new();
    reader.for_each_field(message, |reader, number, field| match number {
        shape::DIM => reader.push_parsed(&mut dims, field, parse_dim),
        _ => Ok(()),
    })?;
    Ok(dims)
}

fn parse_dim(reader: &mut Reader, message: Field) -> Result<Dim> {
    let mut dim = Dim::Any;
    reader.for_each_field(message, |reader, number, field| {
        match number {
            // Paddle2ONNX writes -1 for a dynamic size.
            dimension::VALUE => dim = usize::try_from(field.int()?).map_or(Dim::Any, Dim::Fixed),
            dimension::PARAM if field.span()?.len > 0 => dim = Dim::Named(reader.text(field)?),
            _ => {}
        }
        Ok(())
    })?;
    Ok(dim)
}
