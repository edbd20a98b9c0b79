//! Reads the one kind of `.ort` file that programs load without knowing it.
//!
//! The `ort` crate copies a tensor, in `clone`, `to` and `copy_into`, by running a model of one
//! Identity node that it carries in ONNX Runtime's own format. That format is a FlatBuffer, and the
//! constants here are the positions of fields in its schema, `ort.fbs`.

use bandwise::Graph;
use bandwise::graph::Port;

use crate::element_type;
use crate::status::{Error, Result};

const SESSION_MODEL: usize = 1;
const MODEL_GRAPH: usize = 7;
const GRAPH_VALUES: usize = 1;
const GRAPH_NODES: usize = 2;
const GRAPH_INPUTS: usize = 5;
const GRAPH_OUTPUTS: usize = 6;
const NODE_DOMAIN: usize = 2;
const NODE_OPERATOR: usize = 5;
const NODE_INPUTS: usize = 8;
const NODE_OUTPUTS: usize = 9;
const VALUE_NAME: usize = 0;
const VALUE_TYPE: usize = 2;
const TYPE_KIND: usize = 1;
const TYPE_DETAILS: usize = 2;
const TENSOR_ELEMENT_TYPE: usize = 0;

const KIND_TENSOR: u8 = 1;
/// The bytes of an offset, and of a vector's length.
const WORD: usize = 4;

pub(crate) fn is_ort_format(bytes: &[u8]) -> bool {
    bytes.get(WORD..).is_some_and(|rest| rest.starts_with(b"ORTM"))
}

/// Reads a model in the `.ort` format, if it only passes one tensor through.
pub(crate) fn read(bytes: &[u8]) -> Result<Graph> {
    let Some(identity) = Identity::parse(bytes) else {
        return Err(Error::unsupported("the .ort format is not supported; load the .onnx file"));
    };
    let element_type = element_type::from_number(identity.element_type)?;
    let mut graph = Graph::new();
    let input = graph.input(Port::new(identity.input, element_type))?;
    graph.output(identity.output, input)?;
    Ok(graph)
}

struct Identity<'a> {
    input: &'a str,
    output: &'a str,
    element_type: i32,
}

impl<'a> Identity<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let session = Place { bytes, position: 0 }.follow()?;
        let graph = session.child(SESSION_MODEL)?.child(MODEL_GRAPH)?;
        let input = graph.child(GRAPH_INPUTS)?.only_element()?.text()?;
        let output = graph.child(GRAPH_OUTPUTS)?.only_element()?.text()?;

        let node = graph.child(GRAPH_NODES)?.only_element()?;
        let domain = node.child(NODE_DOMAIN).map_or(Some(""), Place::text)?;
        let is_identity = domain.is_empty()
            && node.child(NODE_OPERATOR)?.text()? == "Identity"
            && node.child(NODE_INPUTS)?.only_element()?.text()? == input
            && node.child(NODE_OUTPUTS)?.only_element()?.text()? == output;
        if !is_identity {
            return None;
        }

        let mut values = graph.child(GRAPH_VALUES)?.elements()?;
        let value =
            values.find(|value| value.child(VALUE_NAME).and_then(Place::text) == Some(input))?;
        let value_type = value.child(VALUE_TYPE)?;
        if value_type.field(TYPE_KIND)?.read()? != [KIND_TENSOR] {
            return None;
        }
        let element_type = value_type.child(TYPE_DETAILS)?.field(TENSOR_ELEMENT_TYPE)?;
        Some(Self { input, output, element_type: i32::from_le_bytes(element_type.read()?) })
    }
}

/// A position in a FlatBuffer. Every read is checked, and gives `None` outside the buffer.
#[derive(Clone, Copy)]
struct Place<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Place<'a> {
    fn skip(self, count: usize) -> Option<Self> {
        Some(Self { position: self.position.checked_add(count)?, ..self })
    }

    fn read<const N: usize>(self) -> Option<[u8; N]> {
        self.bytes.get(self.position..)?.first_chunk().copied()
    }

    fn word(self) -> Option<usize> {
        u32::from_le_bytes(self.read()?).try_into().ok()
    }

    /// The place that the offset here points to.
    fn follow(self) -> Option<Self> {
        self.skip(self.word()?)
    }

    /// A field of the table here. A table starts with the distance back to its vtable, which is a list
    /// of 16-bit numbers: its own size, the table's, and each field's offset, or 0 if that is absent.
    fn field(self, index: usize) -> Option<Self> {
        const ENTRY_BYTES: usize = 2;
        const SIZE_ENTRIES: usize = 2;

        let distance = i32::from_le_bytes(self.read()?).checked_neg()?;
        let vtable =
            Self { position: self.position.checked_add_signed(distance as isize)?, ..self };
        let entry = (SIZE_ENTRIES + index) * ENTRY_BYTES;
        if entry >= u16::from_le_bytes(vtable.read()?).into() {
            return None;
        }
        match u16::from_le_bytes(vtable.skip(entry)?.read()?) {
            0 => None,
            offset => self.skip(offset.into()),
        }
    }

    /// The table, vector or text that a field of the table here points to.
    fn child(self, index: usize) -> Option<Self> {
        self.field(index)?.follow()
    }

    /// The tables or texts in the vector here.
    fn elements(self) -> Option<impl Iterator<Item = Self>> {
        let positions = 1..=self.word()?;
        Some(positions.map_while(move |position| self.skip(position.checked_mul(WORD)?)?.follow()))
    }

    fn only_element(self) -> Option<Self> {
        if self.word()? == 1 { self.elements()?.next() } else { None }
    }

    fn text(self) -> Option<&'a str> {
        let bytes = self.bytes.get(self.skip(WORD)?.position..)?.get(..self.word()?)?;
        str::from_utf8(bytes).ok()
    }
}
