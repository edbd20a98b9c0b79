//! Writes ONNX files. The numbers are those of the fields in `onnx.proto`.

pub(crate) const FLOAT: i64 = 1;
pub(crate) const INT64: i64 = 7;
pub(crate) const BOOL: i64 = 9;
pub(crate) const FLOAT16: i64 = 10;

#[derive(Clone, Default)]
pub(crate) struct Message(Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    pub(crate) fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub(crate) fn int(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    pub(crate) fn ints(self, field: u64, values: &[i64]) -> Self {
        values.iter().fold(self, |message, &value| message.int(field, value))
    }

    pub(crate) fn floats(self, field: u64, values: &[f32]) -> Self {
        values.iter().fold(self, |message, value| {
            let mut message = message.varint(field << 3 | 5);
            message.0.extend(value.to_le_bytes());
            message
        })
    }

    pub(crate) fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }

    /// Names between spaces, with `_` for the empty one.
    pub(crate) fn names(self, field: u64, names: &str) -> Self {
        let names = names.split_whitespace();
        names.fold(self, |message, name| message.bytes(field, name.trim_start_matches('_')))
    }

    pub(crate) fn named(self, name: &str) -> Self {
        self.bytes(3, name)
    }

    pub(crate) fn with(self, name: &str, kind: i64, value: Self) -> Self {
        self.bytes(5, value.bytes(1, name).int(20, kind))
    }

    pub(crate) fn with_float(self, name: &str, value: f32) -> Self {
        self.with(name, 1, message().floats(2, &[value]))
    }

    pub(crate) fn with_int(self, name: &str, value: i64) -> Self {
        self.with(name, 2, message().int(3, value))
    }

    pub(crate) fn with_text(self, name: &str, value: &str) -> Self {
        self.with(name, 3, message().bytes(4, value))
    }

    pub(crate) fn with_graph(self, name: &str, graph: Self) -> Self {
        self.with(name, 5, message().bytes(6, graph))
    }

    pub(crate) fn with_floats(self, name: &str, values: &[f32]) -> Self {
        self.with(name, 6, message().floats(7, values))
    }

    pub(crate) fn with_ints(self, name: &str, values: &[i64]) -> Self {
        self.with(name, 7, message().ints(8, values))
    }
}

pub(crate) fn message() -> Message {
    Message::default()
}

pub(crate) fn node(op_type: &str, inputs: &str, outputs: &str) -> Message {
    message().names(1, inputs).names(2, outputs).bytes(4, op_type)
}

/// A tensor with no data yet.
pub(crate) fn tensor(name: &str, data_type: i64, dims: &[i64]) -> Message {
    message().ints(1, dims).int(2, data_type).bytes(8, name)
}

pub(crate) fn little_endian(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub(crate) fn port(name: &str, data_type: i64, dims: Option<&[i64]>) -> Message {
    let mut of = message().int(1, data_type);
    if let Some(dims) = dims {
        let add = |shape: Message, &size: &i64| shape.bytes(1, message().int(1, size));
        of = of.bytes(2, dims.iter().fold(message(), add));
    }
    message().bytes(1, name).bytes(2, message().bytes(1, of))
}

/// A model from the float input `x` to the float output `y`.
pub(crate) struct Net {
    model: Message,
    graph: Message,
    input: Message,
}

pub(crate) fn net(opset: i64, nodes: impl IntoIterator<Item = Message>) -> Net {
    let graph = nodes.into_iter().fold(message(), |graph, node| graph.bytes(1, node));
    let model = message().bytes(8, message().int(2, opset));
    Net { model, graph, input: port("x", FLOAT, None) }
}

impl Net {
    pub(crate) fn input_shape(self, dims: &[i64]) -> Self {
        Self { input: port("x", FLOAT, Some(dims)), ..self }
    }

    pub(crate) fn graph_field(self, field: u64, value: Message) -> Self {
        Self { graph: self.graph.bytes(field, value), ..self }
    }

    pub(crate) fn initializer(self, tensor: Message) -> Self {
        self.graph_field(5, tensor)
    }

    pub(crate) fn floats(self, name: &str, dims: &[i64], values: &[f32]) -> Self {
        self.initializer(tensor(name, FLOAT, dims).bytes(9, little_endian(values)))
    }

    pub(crate) fn ints(self, name: &str, values: &[i64]) -> Self {
        self.initializer(tensor(name, INT64, &[values.len() as i64]).ints(7, values))
    }

    pub(crate) fn function(self, function: Message) -> Self {
        Self { model: self.model.bytes(25, function), ..self }
    }

    pub(crate) fn metadata(self, key: &str, value: &str) -> Self {
        Self { model: self.model.bytes(14, message().bytes(1, key).bytes(2, value)), ..self }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let graph = self.graph.clone().bytes(11, &self.input).bytes(12, port("y", FLOAT, None));
        message().int(1, 8).bytes(7, graph).0.into_iter().chain(self.model.0.clone()).collect()
    }
}
