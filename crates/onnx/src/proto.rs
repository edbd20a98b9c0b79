//! The messages of `onnx.proto`, with the fields that matter here.
//!
//! A tensor's elements are not part of these. Its message records where they lie in the file.

pub(crate) mod fields;
mod parse;

use bandwise_graph::{Dim, Provenance};

pub(crate) use self::parse::parse_model;
use crate::source::Span;

/// The most axes that a tensor may have.
pub(crate) const MAX_RANK: usize = 64;
/// The most subgraphs that may lie inside each other.
pub(crate) const MAX_NESTING: usize = 32;
/// Before this version of the format, every initializer must also be an input.
pub(crate) const IR_VERSION_OF_CONSTANT_INITIALIZERS: i64 = 4;

pub(crate) struct ModelProto {
    /// The version of the format.
    pub(crate) ir_version: i64,
    pub(crate) opsets: Vec<Opset>,
    pub(crate) graph: GraphProto,
    pub(crate) functions: Vec<FunctionProto>,
    pub(crate) metadata: Vec<KeyValue>,
    pub(crate) provenance: Provenance,
}

impl ModelProto {
    /// Whether any tensor lies in another file.
    pub(crate) fn has_external_data(&self) -> bool {
        let mut function_nodes = self.functions.iter().flat_map(|function| &function.nodes);
        self.graph.has_external_data() || function_nodes.any(NodeProto::has_external_data)
    }
}

/// The version of one domain's operators that a model or a function uses.
#[derive(Default)]
pub(crate) struct Opset {
    /// The domain's name, which is empty for the standard operators.
    pub(crate) domain: String,
    pub(crate) version: i64,
}

/// The version of the standard operators among these opsets.
pub(crate) fn standard_opset(opsets: &[Opset]) -> Option<i64> {
    opsets.iter().filter(|opset| opset.domain.is_empty()).map(|opset| opset.version).max()
}

/// An entry of a model's metadata, or of the description of a tensor's external data.
#[derive(Clone, Default)]
pub(crate) struct KeyValue {
    pub(crate) key: String,
    pub(crate) value: String,
}

/// The value of the first entry with this key.
pub(crate) fn find_value<'a>(entries: &'a [KeyValue], key: &str) -> Option<&'a str> {
    let entry = entries.iter().find(|entry| entry.key == key)?;
    Some(&entry.value)
}

#[derive(Clone, Default)]
pub(crate) struct GraphProto {
    pub(crate) nodes: Vec<NodeProto>,
    pub(crate) initializers: Vec<TensorProto>,
    pub(crate) inputs: Vec<ValueInfo>,
    pub(crate) outputs: Vec<ValueInfo>,
    /// Where the graph lies in the file. A message may come in several parts.
    pub(crate) spans: Vec<Span>,
    /// Whether this is a subgraph of a node that was inlined from a function.
    pub(crate) is_in_function: bool,
}

impl GraphProto {
    /// The names that the graph's nodes and outputs read.
    pub(crate) fn names_read(&self) -> impl Iterator<Item = &String> {
        let output_names = self.outputs.iter().map(|output| &output.name);
        self.nodes.iter().flat_map(NodeProto::names_read).chain(output_names)
    }

    /// The names that have values before any node runs: those of the inputs and the initializers.
    pub(crate) fn names_given(&self) -> impl Iterator<Item = &String> {
        let input_names = self.inputs.iter().map(|input| &input.name);
        input_names.chain(self.initializers.iter().map(|tensor| &tensor.name))
    }

    /// Lists this graph and its subgraphs at any depth, each before the graphs inside it.
    pub(crate) fn all_graphs(&self) -> Vec<&Self> {
        let mut graphs = vec![self];
        for subgraph in self.nodes.iter().flat_map(NodeProto::subgraphs) {
            graphs.extend(subgraph.all_graphs());
        }
        graphs
    }

    fn has_external_data(&self) -> bool {
        self.initializers.iter().any(TensorProto::is_external)
            || self.nodes.iter().any(NodeProto::has_external_data)
    }

    /// Calls `edit` with this graph, and then with its subgraphs at any depth.
    pub(crate) fn edit_all_graphs(&mut self, edit: &mut impl FnMut(&mut Self)) {
        edit(self);
        for subgraph in self.nodes.iter_mut().flat_map(NodeProto::subgraphs_mut) {
            subgraph.edit_all_graphs(edit);
        }
    }
}

#[derive(Default)]
pub(crate) struct FunctionProto {
    pub(crate) name: String,
    pub(crate) domain: String,
    pub(crate) overload: String,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
    /// The values of the attributes that a call leaves out.
    pub(crate) defaults: Vec<Attribute>,
    pub(crate) nodes: Vec<NodeProto>,
    pub(crate) opsets: Vec<Opset>,
    /// Where the function lies in the file.
    #[cfg_attr(not(feature = "write"), expect(dead_code))]
    pub(crate) span: Span,
}

#[derive(Clone, Default)]
pub(crate) struct NodeProto {
    pub(crate) name: String,
    pub(crate) op_type: String,
    pub(crate) domain: String,
    pub(crate) overload: String,
    /// The names of the inputs. An empty name leaves an optional input out.
    pub(crate) inputs: Vec<String>,
    /// The names of the outputs. An empty name leaves an optional output out.
    pub(crate) outputs: Vec<String>,
    pub(crate) attributes: Vec<Attribute>,
    /// The version of the standard operators that the node follows, if it came from a function.
    pub(crate) opset: Option<i64>,
    /// The names of the outer values that the node's subgraphs read. Pruning fills this in.
    pub(crate) captures: Vec<String>,
    /// Why the node's result is a weight of the graph, if it is one.
    pub(crate) weight_kind: Option<WeightKind>,
    /// Where the node lies in the file. The span is empty for a node that the file does not have.
    #[cfg_attr(not(feature = "write"), expect(dead_code))]
    pub(crate) span: Span,
}

/// The kinds of node whose result becomes a weight, under the name of that result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WeightKind {
    /// An Identity of an initializer.
    Copy,
    /// A Constant node.
    Constant,
    /// A Constant node, unless its elements show that they were not learned.
    ConstantIfVaried,
}

impl NodeProto {
    /// An Identity node, which is named after its output.
    pub(crate) fn identity(input: &str, output: &str, opset: Option<i64>) -> Self {
        Self {
            name: output.to_owned(),
            op_type: "Identity".to_owned(),
            inputs: vec![input.to_owned()],
            outputs: vec![output.to_owned()],
            opset,
            ..Self::default()
        }
    }

    /// Whether the node is this standard operator.
    pub(crate) fn is(&self, op_type: &str) -> bool {
        self.domain.is_empty() && self.op_type == op_type
    }

    /// Whether the node was inlined from a function.
    pub(crate) fn is_inlined(&self) -> bool {
        self.opset.is_some()
    }

    /// How an error message refers to the node.
    pub(crate) fn label(&self) -> String {
        format!("node {:?} ({})", self.name, self.op_type)
    }

    /// The names that the node and its subgraphs read.
    pub(crate) fn names_read(&self) -> impl Iterator<Item = &String> {
        self.inputs.iter().chain(&self.captures)
    }

    fn has_external_data(&self) -> bool {
        self.attributes.iter().any(|attribute| match &attribute.value {
            AttributeValue::Tensor(tensor) => tensor.is_external(),
            AttributeValue::Graph(graph) => graph.has_external_data(),
            _ => false,
        })
    }

    pub(crate) fn subgraphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attributes.iter().filter_map(|attribute| match &attribute.value {
            AttributeValue::Graph(graph) => Some(graph.as_ref()),
            _ => None,
        })
    }

    pub(crate) fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut GraphProto> {
        self.attributes.iter_mut().filter_map(|attribute| match &mut attribute.value {
            AttributeValue::Graph(graph) => Some(graph.as_mut()),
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
    /// A type. It has no name.
    Type(Box<ValueInfo>),
    /// The value of the enclosing function's attribute with this name.
    Reference(String),
    /// A kind of value that no supported operator takes, such as a list of graphs.
    Other,
}

#[derive(Clone, Default)]
pub(crate) struct TensorProto {
    pub(crate) name: String,
    /// The code of the element type.
    pub(crate) data_type: i64,
    pub(crate) shape: Vec<usize>,
    pub(crate) data: TensorData,
}

impl TensorProto {
    /// The number of elements. It saturates, since a file may state any shape.
    pub(crate) fn element_count(&self) -> u64 {
        self.shape.iter().fold(1, |count: u64, &size| count.saturating_mul(size as u64))
    }

    fn is_external(&self) -> bool {
        match &self.data {
            TensorData::External(_) => true,
            TensorData::Sparse(sparse) => {
                sparse.values.is_external() || sparse.indices.is_external()
            }
            TensorData::Raw(_) | TensorData::Fields(_) => false,
        }
    }

    pub(crate) fn is_sparse(&self) -> bool {
        matches!(self.data, TensorData::Sparse(_))
    }
}

/// Where a tensor's elements are.
#[derive(Clone)]
pub(crate) enum TensorData {
    /// The elements are little-endian bytes in the model's file.
    Raw(Span),
    /// The elements are in a repeated field, such as `float_data`, of the message with this span.
    Fields(Span),
    /// The elements are in another file, which these entries describe.
    External(Vec<KeyValue>),
    /// The elements are zeros, except at some indices.
    Sparse(Box<SparseData>),
}

impl Default for TensorData {
    fn default() -> Self {
        Self::Raw(Span::default())
    }
}

/// The elements of a sparse tensor that are not zero.
#[derive(Clone, Default)]
pub(crate) struct SparseData {
    pub(crate) values: TensorProto,
    pub(crate) indices: TensorProto,
}

/// An input or output of a graph.
#[derive(Clone, Default)]
pub(crate) struct ValueInfo {
    pub(crate) name: String,
    /// The code of the element type, which may be `UNDEFINED`.
    pub(crate) data_type: i64,
    pub(crate) shape: Option<Vec<Dim>>,
    pub(crate) kind: ValueKind,
    /// What the value is, if it is of no supported kind, as a phrase such as `maps`.
    pub(crate) unsupported_kind: Option<&'static str>,
}

/// What an ONNX value is: a tensor or a sequence of tensors, which may be optional.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ValueKind {
    pub(crate) is_sequence: bool,
    pub(crate) is_optional: bool,
}

impl ValueKind {
    pub(crate) const TENSOR: Self = Self { is_sequence: false, is_optional: false };
    pub(crate) const SEQUENCE: Self = Self { is_sequence: true, is_optional: false };

    /// How an error message refers to a value of this kind.
    pub(crate) fn label(self) -> &'static str {
        match (self.is_optional, self.is_sequence) {
            (false, false) => "a tensor",
            (false, true) => "a sequence",
            (true, false) => "an optional tensor",
            (true, true) => "an optional sequence",
        }
    }
}
