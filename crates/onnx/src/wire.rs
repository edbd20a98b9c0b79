//! The protocol buffer wire format, read through a small window on the file.
//!
//! A message is a series of fields. Each field starts with a key, which holds the field's number
//! and its wire type. A length-delimited field is handed over as a [`Span`] and read only if asked
//! for, so weights and documentation cost nothing to pass.

use crate::error::{ErrorKind, Result, invalid};
use crate::source::{Source, Span};

const WINDOW_BYTES: u64 = 16 << 10;
/// The most memory that a model's description may take: its names, nodes and attributes.
pub(crate) const MAX_DESCRIPTION_BYTES: usize = 512 << 20;

/// The wire types, which say how a field's value is encoded.
pub(crate) mod wire_type {
    /// The number of low bits of a key that hold the wire type. The field's number is above them.
    pub(crate) const BITS: u32 = 3;

    pub(crate) const VARINT: u64 = 0;
    pub(crate) const FIXED64: u64 = 1;
    pub(crate) const LENGTH_DELIMITED: u64 = 2;
    pub(crate) const FIXED32: u64 = 5;
}

/// The value of one field.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Field {
    Varint(u64),
    Fixed32(u32),
    Fixed64(u64),
    /// A string, a nested message, or packed numbers.
    Bytes(Span),
}

impl Field {
    pub(crate) fn int(self) -> Result<i64> {
        match self {
            Self::Varint(bits) => Ok(bits as i64),
            _ => Err(damaged("a field should be an integer")),
        }
    }

    pub(crate) fn float(self) -> Result<f32> {
        match self {
            Self::Fixed32(bits) => Ok(f32::from_bits(bits)),
            _ => Err(damaged("a field should be a float")),
        }
    }

    pub(crate) fn span(self) -> Result<Span> {
        match self {
            Self::Bytes(span) => Ok(span),
            _ => Err(damaged("a field should have a length")),
        }
    }
}

/// Reads messages from a source, and limits what is kept of them to [`MAX_DESCRIPTION_BYTES`].
pub(crate) struct Reader<'a> {
    source: &'a Source<'a>,
    /// A copy of the source's bytes from `window_start` on.
    window: Vec<u8>,
    window_start: u64,
    charged_bytes: usize,
    /// The number of subgraphs that enclose the message which is being read.
    pub(crate) subgraph_depth: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(source: &'a Source<'a>) -> Self {
        Self { source, window: Vec::new(), window_start: 0, charged_bytes: 0, subgraph_depth: 0 }
    }

    /// Calls `visit` with the number and the value of each field of a message.
    pub(crate) fn for_each_field(
        &mut self,
        message: Field,
        mut visit: impl FnMut(&mut Self, u64, Field) -> Result<()>,
    ) -> Result<()> {
        let mut rest = message.span()?;
        while rest.len > 0 {
            let (number, field) = self.take_field(&mut rest)?;
            visit(self, number, field)?;
        }
        Ok(())
    }

    /// Calls `visit` with each integer of a repeated field, packed or not.
    pub(crate) fn for_each_int(
        &mut self,
        field: Field,
        mut visit: impl FnMut(&mut Self, i64) -> Result<()>,
    ) -> Result<()> {
        let Field::Bytes(mut packed) = field else { return visit(self, field.int()?) };
        while packed.len > 0 {
            let bits = self.take_varint(&mut packed)?;
            visit(self, bits as i64)?;
        }
        Ok(())
    }

    /// Adds an item to a list, and charges for its memory.
    pub(crate) fn push<T>(&mut self, list: &mut Vec<T>, item: T) -> Result<()> {
        self.charge(size_of::<T>() as u64)?;
        list.push(item);
        Ok(())
    }

    /// Adds the integers of a repeated field, packed or not, to a list.
    pub(crate) fn push_ints(&mut self, list: &mut Vec<i64>, field: Field) -> Result<()> {
        self.for_each_int(field, |reader, value| reader.push(list, value))
    }

    /// Adds the floats of a repeated field, packed or not, to a list.
    pub(crate) fn push_floats(&mut self, list: &mut Vec<f32>, field: Field) -> Result<()> {
        let Field::Bytes(mut packed) = field else { return self.push(list, field.float()?) };
        while packed.len > 0 {
            let bytes = self.take_array(&mut packed)?;
            self.push(list, f32::from_le_bytes(bytes))?;
        }
        Ok(())
    }

    /// Reads a field with `parse`, and adds the result to a list.
    pub(crate) fn push_parsed<T>(
        &mut self,
        list: &mut Vec<T>,
        field: Field,
        parse: fn(&mut Self, Field) -> Result<T>,
    ) -> Result<()> {
        let item = parse(self, field)?;
        self.push(list, item)
    }

    /// Reads a string that must be UTF-8.
    pub(crate) fn text(&mut self, field: Field) -> Result<String> {
        String::from_utf8(self.bytes(field)?).map_err(|_| damaged("a name is not UTF-8"))
    }

    /// Reads a string, with replacement characters for whatever is not UTF-8.
    pub(crate) fn lossy_text(&mut self, field: Field) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(field)?).into_owned())
    }

    /// Counts memory that the model's description is about to take, and fails past the limit.
    pub(crate) fn charge(&mut self, bytes: u64) -> Result<()> {
        if bytes > (MAX_DESCRIPTION_BYTES - self.charged_bytes) as u64 {
            let limit = MAX_DESCRIPTION_BYTES >> 20;
            invalid!("the model's names, nodes and attributes are past the limit of {limit} MiB");
        }
        self.charged_bytes += bytes as usize;
        Ok(())
    }

    fn bytes(&mut self, field: Field) -> Result<Vec<u8>> {
        let span = field.span()?;
        self.charge(span.len)?;
        (span.start..span.start + span.len).map(|position| self.byte_at(position)).collect()
    }

    /// Takes a field from the front of `rest`, and returns its number and its value.
    fn take_field(&mut self, rest: &mut Span) -> Result<(u64, Field)> {
        let key = self.take_varint(rest)?;
        let number = key >> wire_type::BITS;
        if number == 0 {
            return Err(damaged("a field has no number"));
        }
        let field = match key % (1 << wire_type::BITS) {
            wire_type::VARINT => Field::Varint(self.take_varint(rest)?),
            wire_type::FIXED32 => Field::Fixed32(u32::from_le_bytes(self.take_array(rest)?)),
            wire_type::FIXED64 => Field::Fixed64(u64::from_le_bytes(self.take_array(rest)?)),
            wire_type::LENGTH_DELIMITED => {
                let len = self.take_varint(rest)?;
                Field::Bytes(take_span(rest, len)?)
            }
            _ => return Err(damaged("a field is of no known kind")),
        };
        Ok((number, field))
    }

    /// Takes a variable-length integer. Each byte holds seven bits, from the lowest up, and its top
    /// bit says whether another byte follows.
    fn take_varint(&mut self, rest: &mut Span) -> Result<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte_at(take_span(rest, 1)?.start)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(damaged("an integer does not end"))
    }

    fn take_array<const N: usize>(&mut self, rest: &mut Span) -> Result<[u8; N]> {
        let span = take_span(rest, N as u64)?;
        let mut bytes = [0; N];
        for (offset, byte) in bytes.iter_mut().enumerate() {
            *byte = self.byte_at(span.start + offset as u64)?;
        }
        Ok(bytes)
    }

    #[inline]
    fn byte_at(&mut self, position: u64) -> Result<u8> {
        // A position before the window wraps around to a huge offset.
        let offset = position.wrapping_sub(self.window_start);
        if offset < self.window.len() as u64 {
            return Ok(self.window[offset as usize]);
        }
        self.move_window(position)?;
        Ok(self.window[0])
    }

    /// Makes the window start at `position`. It gets at least one byte, so this fails past the end.
    #[cold]
    fn move_window(&mut self, position: u64) -> Result<()> {
        let len = self.source.len().saturating_sub(position).clamp(1, WINDOW_BYTES);
        self.window.resize(len as usize, 0);
        self.window_start = position;
        self.source.read_at(position, &mut self.window)?;
        Ok(())
    }
}

/// Takes the first `len` bytes off `rest`.
fn take_span(rest: &mut Span, len: u64) -> Result<Span> {
    let Span { start, len: remaining } = *rest;
    if len > remaining {
        return Err(damaged(&format!("byte {start} starts {len} bytes, but {remaining} remain")));
    }
    *rest = Span { start: start + len, len: remaining - len };
    Ok(Span { start, len })
}

#[cold]
fn damaged(cause: &str) -> ErrorKind {
    ErrorKind::Invalid(format!("not an ONNX model, or a truncated or damaged one: {cause}"))
}
