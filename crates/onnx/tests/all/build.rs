//! Writes small ONNX files, field by field.
//!
//! The field numbers come from `onnx.proto`, not from the importer, so that the tests check its
//! own.

// The codes of element types.
pub(crate) const FLOAT: i64 = 1;
pub(crate) const UINT8: i64 = 2;
pub(crate) const INT8: i64 = 3;
pub(crate) const UINT16: i64 = 4;
pub(crate) const INT32: i64 = 6;
pub(crate) const INT64: i64 = 7;
pub(crate) const STRING: i64 = 8;
pub(crate) const BOOL: i64 = 9;
pub(crate) const FLOAT16: i64 = 10;
pub(crate) const DOUBLE: i64 = 11;
pub(crate) const UINT32: i64 = 12;
pub(crate) const BFLOAT16: i64 = 16;

/// The field numbers and enum values, each named after its message and its field.
pub(crate) mod field {
    pub(super) const MODEL_IR_VERSION: u64 = 1;
    pub(super) const MODEL_PRODUCER_NAME: u64 = 2;
    pub(super) const MODEL_GRAPH: u64 = 7;
    pub(super) const MODEL_OPSET_IMPORT: u64 = 8;
    pub(super) const MODEL_METADATA: u64 = 14;
    pub(super) const MODEL_FUNCTION: u64 = 25;
    pub(super) const OPSET_VERSION: u64 = 2;
    pub(super) const ENTRY_KEY: u64 = 1;
    pub(super) const ENTRY_VALUE: u64 = 2;

    pub(super) const GRAPH_NODE: u64 = 1;
    pub(crate) const GRAPH_INITIALIZER: u64 = 5;
    pub(crate) const GRAPH_INPUT: u64 = 11;
    pub(crate) const GRAPH_OUTPUT: u64 = 12;
    pub(crate) const GRAPH_SPARSE_INITIALIZER: u64 = 15;

    pub(super) const FUNCTION_NAME: u64 = 1;
    pub(super) const FUNCTION_INPUT: u64 = 4;
    pub(super) const FUNCTION_OUTPUT: u64 = 5;
    pub(super) const FUNCTION_NODE: u64 = 7;
    pub(super) const FUNCTION_DOMAIN: u64 = 10;

    pub(super) const NODE_INPUT: u64 = 1;
    pub(super) const NODE_OUTPUT: u64 = 2;
    pub(super) const NODE_NAME: u64 = 3;
    pub(super) const NODE_OP_TYPE: u64 = 4;
    pub(super) const NODE_ATTRIBUTE: u64 = 5;
    pub(super) const NODE_DOMAIN: u64 = 7;

    pub(super) const ATTRIBUTE_NAME: u64 = 1;
    pub(super) const ATTRIBUTE_FLOAT: u64 = 2;
    pub(super) const ATTRIBUTE_INT: u64 = 3;
    pub(super) const ATTRIBUTE_STRING: u64 = 4;
    pub(super) const ATTRIBUTE_TENSOR: u64 = 5;
    pub(super) const ATTRIBUTE_GRAPH: u64 = 6;
    pub(super) const ATTRIBUTE_FLOATS: u64 = 7;
    pub(super) const ATTRIBUTE_INTS: u64 = 8;
    pub(super) const ATTRIBUTE_TYPE: u64 = 20;
    pub(super) const ATTRIBUTE_REFERENCE: u64 = 21;

    pub(super) const TENSOR_DIMS: u64 = 1;
    pub(super) const TENSOR_DATA_TYPE: u64 = 2;
    pub(crate) const TENSOR_FLOAT_DATA: u64 = 4;
    pub(super) const TENSOR_INT32_DATA: u64 = 5;
    pub(crate) const TENSOR_INT64_DATA: u64 = 7;
    pub(super) const TENSOR_NAME: u64 = 8;
    pub(super) const TENSOR_RAW_DATA: u64 = 9;
    pub(crate) const TENSOR_DOUBLE_DATA: u64 = 10;
    pub(crate) const TENSOR_UINT64_DATA: u64 = 11;
    pub(super) const TENSOR_EXTERNAL_DATA: u64 = 13;
    pub(super) const TENSOR_DATA_LOCATION: u64 = 14;
    pub(super) const DATA_LOCATION_EXTERNAL: i64 = 1;

    pub(super) const SPARSE_VALUES: u64 = 1;
    pub(super) const SPARSE_INDICES: u64 = 2;
    pub(super) const SPARSE_DIMS: u64 = 3;

    pub(super) const VALUE_INFO_NAME: u64 = 1;
    pub(super) const VALUE_INFO_TYPE: u64 = 2;
    pub(super) const TYPE_TENSOR: u64 = 1;
    pub(crate) const TYPE_SEQUENCE: u64 = 4;
    pub(crate) const TYPE_OPTIONAL: u64 = 9;
    pub(super) const CONTAINER_ELEMENT: u64 = 1;
    pub(super) const TENSOR_TYPE_ELEMENT: u64 = 1;
    pub(super) const TENSOR_TYPE_SHAPE: u64 = 2;
    pub(super) const SHAPE_DIM: u64 = 1;
    pub(super) const DIM_VALUE: u64 = 1;
}

#[derive(Clone, Copy)]
enum WireType {
    Varint = 0,
    LengthDelimited = 2,
    Fixed32 = 5,
}

#[derive(Clone, Copy)]
enum AttributeType {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
}

/// An encoded protocol buffer message. Each method appends to it.
#[derive(Clone, Default)]
pub(crate) struct Message(Vec<u8>);

pub(crate) fn message() -> Message {
    Message::default()
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The fields of any message.
impl Message {
    pub(crate) fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn key(self, field: u64, wire_type: WireType) -> Self {
        self.varint((field << 3) | wire_type as u64)
    }

    fn int(self, field: u64, value: i64) -> Self {
        self.key(field, WireType::Varint).varint(value as u64)
    }

    /// Appends a repeated field of integers, which are not packed.
    pub(crate) fn ints(mut self, field: u64, values: &[i64]) -> Self {
        for &value in values {
            self = self.int(field, value);
        }
        self
    }

    /// Appends a repeated field of floats, which are not packed.
    fn floats(mut self, field: u64, values: &[f32]) -> Self {
        for value in values {
            self = self.key(field, WireType::Fixed32);
            self.0.extend(value.to_le_bytes());
        }
        self
    }

    /// Appends a string, a nested message, or packed numbers.
    pub(crate) fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        let mut message = self.key(field, WireType::LengthDelimited).varint(bytes.len() as u64);
        message.0.extend(bytes);
        message
    }

    fn messages(mut self, field: u64, messages: &[Message]) -> Self {
        for message in messages {
            self = self.bytes(field, message);
        }
        self
    }

    /// Appends names that are separated by spaces, with `_` for the empty name.
    fn names(mut self, field: u64, names: &str) -> Self {
        for name in names.split_whitespace() {
            self = self.bytes(field, name.trim_start_matches('_'));
        }
        self
    }
}

/// A node. The names of its inputs and outputs are separated by spaces, and `_` leaves one out.
pub(crate) fn node(op_type: &str, inputs: &str, outputs: &str) -> Message {
    message()
        .names(field::NODE_INPUT, inputs)
        .names(field::NODE_OUTPUT, outputs)
        .bytes(field::NODE_OP_TYPE, op_type)
}

/// The fields of a node.
impl Message {
    pub(crate) fn named(self, name: &str) -> Self {
        self.bytes(field::NODE_NAME, name)
    }

    pub(crate) fn in_domain(self, domain: &str) -> Self {
        self.bytes(field::NODE_DOMAIN, domain)
    }

    fn with_attribute(self, name: &str, attribute_type: AttributeType, value: Self) -> Self {
        let attribute = value
            .bytes(field::ATTRIBUTE_NAME, name)
            .int(field::ATTRIBUTE_TYPE, attribute_type as i64);
        self.bytes(field::NODE_ATTRIBUTE, attribute)
    }

    pub(crate) fn with_float(self, name: &str, value: f32) -> Self {
        self.with_attribute(
            name,
            AttributeType::Float,
            message().floats(field::ATTRIBUTE_FLOAT, &[value]),
        )
    }

    pub(crate) fn with_int(self, name: &str, value: i64) -> Self {
        self.with_attribute(name, AttributeType::Int, message().int(field::ATTRIBUTE_INT, value))
    }

    pub(crate) fn with_text(self, name: &str, value: &str) -> Self {
        self.with_attribute(
            name,
            AttributeType::String,
            message().bytes(field::ATTRIBUTE_STRING, value),
        )
    }

    pub(crate) fn with_tensor(self, name: &str, tensor: Self) -> Self {
        self.with_attribute(
            name,
            AttributeType::Tensor,
            message().bytes(field::ATTRIBUTE_TENSOR, tensor),
        )
    }

    pub(crate) fn with_graph(self, name: &str, graph: Self) -> Self {
        self.with_attribute(
            name,
            AttributeType::Graph,
            message().bytes(field::ATTRIBUTE_GRAPH, graph),
        )
    }

    pub(crate) fn with_floats(self, name: &str, values: &[f32]) -> Self {
        self.with_attribute(
            name,
            AttributeType::Floats,
            message().floats(field::ATTRIBUTE_FLOATS, values),
        )
    }

    pub(crate) fn with_ints(self, name: &str, values: &[i64]) -> Self {
        self.with_attribute(
            name,
            AttributeType::Ints,
            message().ints(field::ATTRIBUTE_INTS, values),
        )
    }

    /// Appends a float attribute that stands for the enclosing function's attribute `outer_name`.
    pub(crate) fn with_float_reference(self, name: &str, outer_name: &str) -> Self {
        let reference = message().bytes(field::ATTRIBUTE_REFERENCE, outer_name);
        self.with_attribute(name, AttributeType::Float, reference)
    }
}

/// A tensor with no data yet.
pub(crate) fn tensor(name: &str, data_type: i64, dims: &[i64]) -> Message {
    message()
        .ints(field::TENSOR_DIMS, dims)
        .int(field::TENSOR_DATA_TYPE, data_type)
        .bytes(field::TENSOR_NAME, name)
}

/// The fields that hold a tensor's data.
impl Message {
    pub(crate) fn raw_data(self, bytes: impl AsRef<[u8]>) -> Self {
        self.bytes(field::TENSOR_RAW_DATA, bytes)
    }

    pub(crate) fn float_data(self, values: &[f32]) -> Self {
        self.floats(field::TENSOR_FLOAT_DATA, values)
    }

    pub(crate) fn int32_data(self, values: &[i64]) -> Self {
        self.ints(field::TENSOR_INT32_DATA, values)
    }

    pub(crate) fn int64_data(self, values: &[i64]) -> Self {
        self.ints(field::TENSOR_INT64_DATA, values)
    }

    /// Says that the data is in another file, which these keys and values describe.
    pub(crate) fn external_data(self, entries: &[(&str, &str)]) -> Self {
        let mut tensor = self.int(field::TENSOR_DATA_LOCATION, field::DATA_LOCATION_EXTERNAL);
        for (key, value) in entries {
            tensor = tensor.bytes(field::TENSOR_EXTERNAL_DATA, entry(key, value));
        }
        tensor
    }
}

pub(crate) fn float_tensor(name: &str, dims: &[i64], values: &[f32]) -> Message {
    tensor(name, FLOAT, dims).raw_data(little_endian(values))
}

/// The scalar `true`.
pub(crate) fn true_tensor(name: &str) -> Message {
    tensor(name, BOOL, &[]).raw_data([1])
}

pub(crate) fn sparse_tensor(values: Message, indices: Message, dims: &[i64]) -> Message {
    message()
        .bytes(field::SPARSE_VALUES, values)
        .bytes(field::SPARSE_INDICES, indices)
        .ints(field::SPARSE_DIMS, dims)
}

pub(crate) fn little_endian(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn entry(key: &str, value: &str) -> Message {
    message().bytes(field::ENTRY_KEY, key).bytes(field::ENTRY_VALUE, value)
}

/// An input or output of a graph, with a shape if `dims` are given.
pub(crate) fn port(name: &str, data_type: i64, dims: Option<&[i64]>) -> Message {
    let mut tensor_type = message().int(field::TENSOR_TYPE_ELEMENT, data_type);
    if let Some(dims) = dims {
        let mut shape = message();
        for &size in dims {
            shape = shape.bytes(field::SHAPE_DIM, message().int(field::DIM_VALUE, size));
        }
        tensor_type = tensor_type.bytes(field::TENSOR_TYPE_SHAPE, shape);
    }
    let value_type = message().bytes(field::TYPE_TENSOR, tensor_type);
    message().bytes(field::VALUE_INFO_NAME, name).bytes(field::VALUE_INFO_TYPE, value_type)
}

/// A port for floats within containers, which are listed by their fields from the outermost in.
pub(crate) fn container_port(name: &str, containers: &[u64]) -> Message {
    let tensor_type = message().int(field::TENSOR_TYPE_ELEMENT, FLOAT);
    let mut value_type = message().bytes(field::TYPE_TENSOR, tensor_type);
    for &container in containers.iter().rev() {
        let contents = message().bytes(field::CONTAINER_ELEMENT, value_type);
        value_type = message().bytes(container, contents);
    }
    message().bytes(field::VALUE_INFO_NAME, name).bytes(field::VALUE_INFO_TYPE, value_type)
}

pub(crate) fn graph(inputs: &[Message], nodes: &[Message], outputs: &[Message]) -> Message {
    message()
        .messages(field::GRAPH_INPUT, inputs)
        .messages(field::GRAPH_NODE, nodes)
        .messages(field::GRAPH_OUTPUT, outputs)
}

/// A branch of an If, with one float output.
pub(crate) fn branch(nodes: &[Message], output: &str) -> Message {
    graph(&[], nodes, &[port(output, FLOAT, None)])
}

/// A function in the domain `local`, from the input `in` to the output `out`.
pub(crate) fn function(name: &str, nodes: &[Message]) -> Message {
    message()
        .bytes(field::FUNCTION_NAME, name)
        .bytes(field::FUNCTION_INPUT, "in")
        .bytes(field::FUNCTION_OUTPUT, "out")
        .bytes(field::FUNCTION_DOMAIN, "local")
        .messages(field::FUNCTION_NODE, nodes)
}

/// A model from the float input `x` to the float output `y`.
pub(crate) struct Net {
    /// The model's fields that follow its graph.
    model_fields: Message,
    /// The graph's fields, without `x` and `y`.
    graph_fields: Message,
    input: Message,
}

pub(crate) fn net(opset: i64, nodes: impl IntoIterator<Item = Message>) -> Net {
    let nodes: Vec<_> = nodes.into_iter().collect();
    let opset = message().int(field::OPSET_VERSION, opset);
    Net {
        model_fields: message().bytes(field::MODEL_OPSET_IMPORT, opset),
        graph_fields: graph(&[], &nodes, &[]),
        input: port("x", FLOAT, None),
    }
}

impl Net {
    pub(crate) fn input_shape(self, dims: &[i64]) -> Self {
        Self { input: port("x", FLOAT, Some(dims)), ..self }
    }

    pub(crate) fn graph_field(self, field: u64, value: Message) -> Self {
        Self { graph_fields: self.graph_fields.bytes(field, value), ..self }
    }

    fn model_field(self, field: u64, value: Message) -> Self {
        Self { model_fields: self.model_fields.bytes(field, value), ..self }
    }

    pub(crate) fn initializer(self, tensor: Message) -> Self {
        self.graph_field(field::GRAPH_INITIALIZER, tensor)
    }

    /// Adds an initializer of floats.
    pub(crate) fn floats(self, name: &str, dims: &[i64], values: &[f32]) -> Self {
        self.initializer(float_tensor(name, dims, values))
    }

    /// Adds an initializer that is a vector of `i64`.
    pub(crate) fn ints(self, name: &str, values: &[i64]) -> Self {
        self.initializer(tensor(name, INT64, &[values.len() as i64]).int64_data(values))
    }

    pub(crate) fn function(self, function: Message) -> Self {
        self.model_field(field::MODEL_FUNCTION, function)
    }

    pub(crate) fn metadata(self, key: &str, value: &str) -> Self {
        self.model_field(field::MODEL_METADATA, entry(key, value))
    }

    pub(crate) fn producer(self, name: &str) -> Self {
        let model_fields = self.model_fields.bytes(field::MODEL_PRODUCER_NAME, name);
        Self { model_fields, ..self }
    }

    /// The bytes of the model's file.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let graph = self
            .graph_fields
            .clone()
            .bytes(field::GRAPH_INPUT, &self.input)
            .bytes(field::GRAPH_OUTPUT, port("y", FLOAT, None));
        let head = message().int(field::MODEL_IR_VERSION, 8).bytes(field::MODEL_GRAPH, graph);
        [head.as_ref(), self.model_fields.as_ref()].concat()
    }
}
