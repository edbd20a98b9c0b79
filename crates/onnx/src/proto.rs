//! The messages of `onnx.proto`, with the fields that matter here. Tensors stay in the file.

use bandwise_graph::Dim;

use crate::error::{Result, invalid};
use crate::source::{Source, Span};
use crate::wire::{Field, Reader};

const MAX_RANK: usize = 64;
/// The most subgraphs that may lie inside each other.
pub(crate) const MAX_NESTING: usize = 32;

#[derive(Default)]
pub(crate) struct ModelProto {
    pub(crate) opsets: Vec<Opset>,
    pub(crate) graph: Option<GraphProto>,
    pub(crate) functions: Vec<FunctionProto>,
    pub(crate) metadata: Vec<(String, String)>,
}

#[derive(Default)]
pub(crate) struct Opset {
    pub(crate) domain: String,
    pub(crate) version: i64,
}

#[derive(Clone, Default)]
pub(crate) struct GraphProto {
    pub(crate) nodes: Vec<NodeProto>,
    pub(crate) initializers: Vec<TensorProto>,
    pub(crate) inputs: Vec<ValueInfo>,
    pub(crate) outputs: Vec<ValueInfo>,
    /// Where it lies in the file. A message may come in several parts.
    pub(crate) spans: Vec<Span>,
    /// Whether it is a subgraph that was inlined from a function. Its initializers are then no weights.
    pub(crate) is_in_function: bool,
}

impl GraphProto {
    /// The names that its nodes and its outputs read.
    pub(crate) fn reads(&self) -> impl Iterator<Item = &String> {
        self.nodes.iter().flat_map(NodeProto::reads).chain(self.outputs.iter().map(|it| &it.name))
    }
}

#[derive(Default)]
pub(crate) struct FunctionProto {
    pub(crate) name: String,
    pub(crate) domain: String,
    pub(crate) overload: String,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
    pub(crate) defaults: Vec<Attribute>,
    pub(crate) nodes: Vec<NodeProto>,
    pub(crate) opsets: Vec<Opset>,
    /// Where it lies in the file.
    #[cfg_attr(not(feature = "write"), expect(dead_code))]
    pub(crate) span: Span,
}

#[derive(Clone, Default)]
pub(crate) struct NodeProto {
    pub(crate) name: String,
    pub(crate) op_type: String,
    pub(crate) domain: String,
    pub(crate) overload: String,
    /// An empty name leaves an optional input or output out.
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
    pub(crate) attributes: Vec<Attribute>,
    /// The version of the standard operators that it follows, if it came from a function.
    pub(crate) opset: Option<i64>,
    /// The outer values that its subgraphs read, once it is pruned.
    pub(crate) captures: Vec<String>,
    pub(crate) naming: Naming,
    /// Where it lies in the file. It is empty for a node that the file does not have.
    #[cfg_attr(not(feature = "write"), expect(dead_code))]
    pub(crate) span: Span,
}

/// Whether a node's result is a weight of the graph, under the name of that result.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Naming {
    #[default]
    None,
    /// An Identity of an initializer.
    Copy,
    /// A Constant node.
    Constant,
    /// A Constant node, unless its elements show that they were not learned.
    ConstantIfVaried,
}

impl NodeProto {
    /// Whether it is this standard operator.
    pub(crate) fn is(&self, op_type: &str) -> bool {
        self.domain.is_empty() && self.op_type == op_type
    }

    pub(crate) fn reads(&self) -> impl Iterator<Item = &String> {
        self.inputs.iter().chain(&self.captures)
    }

    pub(crate) fn subgraphs(&mut self) -> impl Iterator<Item = &mut GraphProto> {
        self.attributes.iter_mut().filter_map(|attribute| match &mut attribute.value {
            AttributeValue::Graph(graph) => Some(&mut **graph),
            _ => None,
        })
    }
}

#[derive(Clone)]
pub(crate) struct Attribute {
    pub(crate) name: String,
    pub(crate) value: AttributeValue,
}

#[derive(Clone)]
pub(crate) enum AttributeValue {
    Float(f32),
    Int(i64),
    Text(String),
    Tensor(Box<TensorProto>),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
    Graph(Box<GraphProto>),
    /// The value of an attribute of the enclosing function.
    Reference(String),
    /// A type, or a list that no supported operator takes.
    Other,
}

#[derive(Clone, Default)]
pub(crate) struct TensorProto {
    pub(crate) name: String,
    pub(crate) data_type: i64,
    pub(crate) shape: Vec<usize>,
    pub(crate) data: Data,
}

/// Where a tensor's elements are.
#[derive(Clone)]
pub(crate) enum Data {
    /// Little-endian bytes in the model's file.
    Raw(Span),
    /// The repeated number fields of this message.
    Fields(Span),
    /// Another file, as keys and values say.
    External(Vec<(String, String)>),
    /// Zeros, but for some values at some indices.
    Sparse(Box<[TensorProto; 2]>),
}

impl Default for Data {
    fn default() -> Self {
        Self::Raw(Span::default())
    }
}

#[derive(Clone, Default)]
pub(crate) struct ValueInfo {
    pub(crate) name: String,
    /// Zero if none is declared.
    pub(crate) data_type: i64,
    pub(crate) shape: Option<Vec<Dim>>,
    /// Whether it is a sequence, map, optional or sparse tensor.
    pub(crate) is_container: bool,
}

pub(crate) fn model(source: &Source) -> Result<ModelProto> {
    let mut model = ModelProto::default();
    let whole = Field::Bytes(Span { start: 0, len: source.len() });
    Reader::new(source).fields(whole, |reader, number, field| match number {
        7 => graph(reader, field, model.graph.get_or_insert_default()),
        8 => reader.push_with(&mut model.opsets, field, opset),
        14 => reader.push_with(&mut model.metadata, field, metadata),
        25 => reader.push_with(&mut model.functions, field, function),
        _ => Ok(()),
    })?;
    Ok(model)
}

/// The standard operators' domain has two spellings.
fn domain(reader: &mut Reader, field: Field) -> Result<String> {
    reader.text(field).map(|name| if name == "ai.onnx" { String::new() } else { name })
}

fn opset(reader: &mut Reader, message: Field) -> Result<Opset> {
    let mut opset = Opset::default();
    reader.fields(message, |reader, number, field| match number {
        1 => domain(reader, field).map(|name| opset.domain = name),
        2 => field.int().map(|version| opset.version = version),
        _ => Ok(()),
    })?;
    Ok(opset)
}

fn graph(reader: &mut Reader, message: Field, graph: &mut GraphProto) -> Result<()> {
    reader.push_with(&mut graph.spans, message, |_, message| message.span())?;
    reader.fields(message, |reader, number, field| match number {
        1 => reader.push_with(&mut graph.nodes, field, node),
        5 => reader.push_with(&mut graph.initializers, field, tensor),
        11 => reader.push_with(&mut graph.inputs, field, value_info),
        12 => reader.push_with(&mut graph.outputs, field, value_info),
        15 => reader.push_with(&mut graph.initializers, field, sparse_tensor),
        _ => Ok(()),
    })
}

fn subgraph(reader: &mut Reader, message: Field) -> Result<AttributeValue> {
    if reader.nesting == MAX_NESTING {
        invalid!("its subgraphs nest more than {MAX_NESTING} deep");
    }
    let mut inner = Box::default();
    reader.keep(size_of::<GraphProto>() as u64)?;
    reader.nesting += 1;
    graph(reader, message, &mut inner)?;
    reader.nesting -= 1;
    Ok(AttributeValue::Graph(inner))
}

fn function(reader: &mut Reader, message: Field) -> Result<FunctionProto> {
    let mut function = FunctionProto { span: message.span()?, ..FunctionProto::default() };
    reader.fields(message, |reader, number, field| match number {
        1 => reader.text(field).map(|name| function.name = name),
        4 => reader.push_with(&mut function.inputs, field, Reader::text),
        5 => reader.push_with(&mut function.outputs, field, Reader::text),
        7 => reader.push_with(&mut function.nodes, field, node),
        9 => reader.push_with(&mut function.opsets, field, opset),
        10 => domain(reader, field).map(|name| function.domain = name),
        11 => reader.push_with(&mut function.defaults, field, attribute),
        13 => reader.text(field).map(|name| function.overload = name),
        _ => Ok(()),
    })?;
    Ok(function)
}

fn node(reader: &mut Reader, message: Field) -> Result<NodeProto> {
    let mut node = NodeProto { span: message.span()?, ..NodeProto::default() };
    reader.fields(message, |reader, number, field| match number {
        1 => reader.push_with(&mut node.inputs, field, Reader::text),
        2 => reader.push_with(&mut node.outputs, field, Reader::text),
        3 => reader.text(field).map(|name| node.name = name),
        4 => reader.text(field).map(|name| node.op_type = name),
        5 => reader.push_with(&mut node.attributes, field, attribute),
        7 => domain(reader, field).map(|name| node.domain = name),
        8 => reader.text(field).map(|name| node.overload = name),
        _ => Ok(()),
    })?;
    node.inputs.shrink_to_fit();
    node.outputs.shrink_to_fit();
    if node.name.is_empty() {
        node.name = node.outputs.first().cloned().unwrap_or_default();
    }
    Ok(node)
}

fn attribute(reader: &mut Reader, message: Field) -> Result<Attribute> {
    // A value that equals its type's default may be left out of the file.
    let (mut name, mut reference, mut kind) = (String::new(), String::new(), 0);
    let (mut float, mut int, mut floats, mut ints) = (0.0, 0, Vec::new(), Vec::new());
    let mut texts = Vec::new();
    let [mut text, mut content] = [Field::Bytes(Span::default()); 2];
    reader.fields(message, |reader, number, field| {
        match number {
            1 => name = reader.text(field)?,
            2 => float = field.float()?,
            3 => int = field.int()?,
            4 => text = field,
            5 | 6 | 22 => content = field,
            9 => reader.push_with(&mut texts, field, Reader::lossy_text)?,
            7 => reader.push_floats(&mut floats, field)?,
            8 => reader.push_ints(&mut ints, field)?,
            20 => kind = field.int()?,
            21 => reference = reader.text(field)?,
            _ => {}
        }
        Ok(())
    })?;
    let value = match kind {
        _ if !reference.is_empty() => AttributeValue::Reference(reference),
        1 => AttributeValue::Float(float),
        2 => AttributeValue::Int(int),
        // Custom operators keep arbitrary bytes here, and should be refused by name.
        3 => reader.text(text).map_or(AttributeValue::Other, AttributeValue::Text),
        4 => AttributeValue::Tensor(Box::new(tensor(reader, content)?)),
        5 => subgraph(reader, content)?,
        6 => AttributeValue::Floats(floats),
        7 => AttributeValue::Ints(ints),
        8 => AttributeValue::Texts(texts),
        11 => AttributeValue::Tensor(Box::new(sparse_tensor(reader, content)?)),
        _ => AttributeValue::Other,
    };
    Ok(Attribute { name, value })
}

fn tensor(reader: &mut Reader, message: Field) -> Result<TensorProto> {
    reader.keep(size_of::<TensorProto>() as u64)?;
    let mut tensor = TensorProto { data: Data::Fields(message.span()?), ..TensorProto::default() };
    let (mut dims, mut external, mut is_external) = (Vec::new(), Vec::new(), false);
    reader.fields(message, |reader, number, field| {
        match (number, field) {
            (1, _) => reader.push_ints(&mut dims, field)?,
            (2, _) => tensor.data_type = field.int()?,
            (8, _) => tensor.name = reader.text(field)?,
            (9, Field::Bytes(span)) if span.len > 0 => tensor.data = Data::Raw(span),
            (13, _) => reader.push_with(&mut external, field, key_and_value)?,
            (14, _) => is_external = field.int()? == 1,
            _ => {}
        }
        Ok(())
    })?;
    if is_external {
        tensor.data = Data::External(external);
    }
    tensor.shape = shape(&tensor.name, &dims)?;
    Ok(tensor)
}

fn sparse_tensor(reader: &mut Reader, message: Field) -> Result<TensorProto> {
    let [mut values, mut indices] = Default::default();
    let mut dims = Vec::new();
    reader.fields(message, |reader, number, field| match number {
        1 => tensor(reader, field).map(|part| values = part),
        2 => tensor(reader, field).map(|part| indices = part),
        3 => reader.push_ints(&mut dims, field),
        _ => Ok(()),
    })?;
    let TensorProto { name, data_type, .. } = TensorProto::clone(&values);
    let shape = shape(&name, &dims)?;
    Ok(TensorProto { name, data_type, shape, data: Data::Sparse(Box::new([values, indices])) })
}

fn shape(name: &str, dims: &[i64]) -> Result<Vec<usize>> {
    if dims.len() > MAX_RANK {
        invalid!("tensor {name:?} has {} axes, and the limit is {MAX_RANK}", dims.len());
    }
    let sizes: Result<_, _> = dims.iter().map(|&size| usize::try_from(size)).collect();
    sizes.or_else(|_| invalid!("tensor {name:?} has the impossible shape {dims:?}"))
}

fn key_and_value(reader: &mut Reader, message: Field) -> Result<(String, String)> {
    pair(reader, message, Reader::text)
}

/// No model is refused for what its author has attached.
fn metadata(reader: &mut Reader, message: Field) -> Result<(String, String)> {
    pair(reader, message, Reader::lossy_text)
}

fn pair<'a>(
    reader: &mut Reader<'a>,
    message: Field,
    text: fn(&mut Reader<'a>, Field) -> Result<String>,
) -> Result<(String, String)> {
    let mut pair = (String::new(), String::new());
    reader.fields(message, |reader, number, field| match number {
        1 => text(reader, field).map(|key| pair.0 = key),
        2 => text(reader, field).map(|value| pair.1 = value),
        _ => Ok(()),
    })?;
    Ok(pair)
}

fn value_info(reader: &mut Reader, message: Field) -> Result<ValueInfo> {
    let mut info = ValueInfo::default();
    reader.fields(message, |reader, number, field| match number {
        1 => reader.text(field).map(|name| info.name = name),
        2 => reader.fields(field, |reader, number, field| {
            info.is_container |= matches!(number, 4 | 5 | 7..=9);
            if number == 1 { tensor_type(reader, field, &mut info) } else { Ok(()) }
        }),
        _ => Ok(()),
    })?;
    Ok(info)
}

fn tensor_type(reader: &mut Reader, message: Field, info: &mut ValueInfo) -> Result<()> {
    reader.fields(message, |reader, number, field| match number {
        1 => field.int().map(|code| info.data_type = code),
        2 => {
            let dims = info.shape.insert(Vec::new());
            reader.fields(field, |reader, number, field| match number {
                1 => reader.push_with(dims, field, dim),
                _ => Ok(()),
            })
        }
        _ => Ok(()),
    })
}

fn dim(reader: &mut Reader, message: Field) -> Result<Dim> {
    let mut dim = Dim::Any;
    reader.fields(message, |reader, number, field| match number {
        // Paddle2ONNX writes -1 for a dynamic size.
        1 => field.int().map(|size| dim = size.try_into().map_or(Dim::Any, Dim::Fixed)),
        2 if field.span()?.len > 0 => reader.text(field).map(|name| dim = Dim::Named(name)),
        _ => Ok(()),
    })?;
    Ok(dim)
}
