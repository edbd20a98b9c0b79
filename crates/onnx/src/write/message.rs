//! A protocol buffer message whose length is known before its large parts are read.

use std::path::PathBuf;

use bandwise_tensor::AnyTensor;

use crate::error::{Result, invalid};
use crate::external::{self, ModelFolder};
use crate::proto::KeyValue;
use crate::source::{Source, Span};
use crate::wire::{Field, wire_type};

/// The file that a model is copied from.
pub(super) struct Original<'a> {
    pub(super) source: &'a Source<'a>,
    pub(super) folder: &'a ModelFolder,
}

/// A file that is to be written.
pub(super) struct OutputFile {
    pub(super) path: PathBuf,
    pub(super) content: Message,
}

/// Bytes that are to be written.
pub(super) enum Piece {
    /// Bytes that are in memory already.
    Bytes(Vec<u8>),
    /// A range of the original file.
    Copied(Span),
    /// A tensor's external data, in a file beside the original.
    External { entries: Vec<KeyValue>, len: u64 },
    /// The elements of a row-major tensor, in little-endian order.
    Elements(AnyTensor),
}

impl Piece {
    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Copied(span) => span.len,
            Self::External { len, .. } => *len,
            Self::Elements(tensor) => (tensor.len() * tensor.element_type().size()) as u64,
        }
    }

    /// Copies the piece's bytes into a buffer of the same length.
    fn read(&self, original: &Original, buffer: &mut [u8]) -> Result<()> {
        match self {
            Self::Bytes(bytes) => buffer.copy_from_slice(bytes),
            Self::Copied(span) => original.source.read_at(span.start, buffer)?,
            Self::External { entries, len } => {
                let data = external::open_data(Some(original.folder), entries, *len)?;
                data.file.read_at(data.offset, buffer)?;
            }
            Self::Elements(tensor) => {
                buffer.copy_from_slice(tensor.as_bytes().expect("the tensor is row-major"));
                if cfg!(target_endian = "big") {
                    for element in buffer.chunks_exact_mut(tensor.element_type().size()) {
                        element.reverse();
                    }
                }
            }
        }
        Ok(())
    }
}

/// An encoded message, or the content of a data file, as a list of pieces.
#[derive(Default)]
pub(super) struct Message {
    pieces: Vec<Piece>,
    len: u64,
}

impl From<Piece> for Message {
    fn from(piece: Piece) -> Self {
        let mut message = Self::default();
        message.push(piece);
        message
    }
}

impl Message {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    /// Appends a piece. Neighbouring pieces of bytes are merged.
    pub(super) fn push(&mut self, piece: Piece) {
        self.len = self.len.saturating_add(piece.len());
        match (self.pieces.last_mut(), piece) {
            (Some(Piece::Bytes(earlier)), Piece::Bytes(bytes)) => earlier.extend(bytes),
            (_, piece) => self.pieces.push(piece),
        }
    }

    pub(super) fn push_int(&mut self, number: u64, value: i64) {
        self.push_field(number, Field::Varint(value as u64));
    }

    pub(super) fn push_text(&mut self, number: u64, text: &str) {
        self.push_nested(number, Piece::Bytes(text.into()).into());
    }

    pub(super) fn push_nested(&mut self, number: u64, message: Self) {
        self.push_key(number, wire_type::LENGTH_DELIMITED);
        self.push_varint(message.len);
        for piece in message.pieces {
            self.push(piece);
        }
    }

    /// Adds a field as the original file has it.
    pub(super) fn push_field(&mut self, number: u64, field: Field) {
        match field {
            Field::Varint(value) => {
                self.push_key(number, wire_type::VARINT);
                self.push_varint(value);
            }
            Field::Fixed64(bits) => {
                self.push_key(number, wire_type::FIXED64);
                self.push(Piece::Bytes(bits.to_le_bytes().into()));
            }
            Field::Bytes(span) => self.push_nested(number, Piece::Copied(span).into()),
            Field::Fixed32(bits) => {
                self.push_key(number, wire_type::FIXED32);
                self.push(Piece::Bytes(bits.to_le_bytes().into()));
            }
        }
    }

    fn push_key(&mut self, number: u64, wire_type: u64) {
        self.push_varint((number << wire_type::BITS) | wire_type);
    }

    /// Appends an integer, seven bits to a byte. The top bit of a byte says that another follows.
    fn push_varint(&mut self, mut value: u64) {
        let mut bytes = Vec::new();
        while value >= 0x80 {
            bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        bytes.push(value as u8);
        self.push(Piece::Bytes(bytes));
    }

    /// Reads all the pieces into memory.
    pub(super) fn to_bytes(&self, original: &Original) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        // A length that does not fit `usize` becomes one that cannot be allocated.
        let len = usize::try_from(self.len).unwrap_or(usize::MAX);
        if bytes.try_reserve_exact(len).is_err() {
            invalid!("out of memory: cannot allocate {} bytes for the new file", self.len);
        }
        for piece in &self.pieces {
            let start = bytes.len();
            bytes.resize(start + piece.len() as usize, 0);
            piece.read(original, &mut bytes[start..])?;
        }
        Ok(bytes)
    }
}
