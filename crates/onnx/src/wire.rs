//! The protocol buffer wire format, read through a small window.
//!
//! A length-delimited field is handed over as a [`Span`] and read only if asked for, so weights
//! and documentation cost nothing to pass.

use crate::error::{Result, invalid};
use crate::source::{Source, Span};

const WINDOW_BYTES: u64 = 16 << 10;
/// The most memory that a model's names, nodes and attributes may take.
pub(crate) const MAX_DESCRIPTION_BYTES: usize = 512 << 20;

/// The value of one field.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Field {
    Varint(u64),
    Fixed32(u32),
    Fixed64(u64),
    Bytes(Span),
}

pub(crate) struct Reader<'a> {
    source: &'a Source<'a>,
    window: Vec<u8>,
    window_start: u64,
    kept_bytes: usize,
    /// How many subgraphs it is inside.
    pub(crate) nesting: usize,
}

fn damaged<T>(cause: &str) -> Result<T> {
    invalid!("not an ONNX model, or a truncated or damaged one: {cause}")
}

impl Field {
    pub(crate) fn int(self) -> Result<i64> {
        let Self::Varint(bits) = self else { return damaged("a field should be an integer") };
        Ok(bits as i64)
    }

    pub(crate) fn float(self) -> Result<f32> {
        let Self::Fixed32(bits) = self else { return damaged("a field should be a float") };
        Ok(f32::from_bits(bits))
    }

    pub(crate) fn span(self) -> Result<Span> {
        let Self::Bytes(span) = self else { return damaged("a field should have a length") };
        Ok(span)
    }
}

impl<'a> Reader<'a> {
    pub(crate) fn new(source: &'a Source<'a>) -> Self {
        Self { source, window: Vec::new(), window_start: 0, kept_bytes: 0, nesting: 0 }
    }

    /// Calls `visit` with the number and value of each field of a message.
    pub(crate) fn fields(
        &mut self,
        message: Field,
        mut visit: impl FnMut(&mut Self, u64, Field) -> Result<()>,
    ) -> Result<()> {
        let mut rest = message.span()?;
        while rest.len > 0 {
            let (number, field) = self.field(&mut rest)?;
            visit(self, number, field)?;
        }
        Ok(())
    }

    /// Calls `visit` with each integer of a repeated field, packed or not.
    pub(crate) fn each_int(
        &mut self,
        field: Field,
        mut visit: impl FnMut(&mut Self, i64) -> Result<()>,
    ) -> Result<()> {
        let Field::Bytes(mut rest) = field else { return visit(self, field.int()?) };
        while rest.len > 0 {
            let bits = self.varint(&mut rest)?;
            visit(self, bits as i64)?;
        }
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn push_ints(&mut self, list: &mut Vec<i64>, field: Field) -> Result<()> {
        self.each_int(field, |reader, value| reader.push(list, value))
    }

    pub(crate) fn push_floats(&mut self, list: &mut Vec<f32>, field: Field) -> Result<()> {
        let Field::Bytes(mut rest) = field else { return self.push(list, field.float()?) };
        while rest.len > 0 {
            let bits = self.fixed(&mut rest, 4)?;
            self.push(list, f32::from_bits(bits as u32))?;
        }
        Ok(())
    }

    /// Adds to a list, within the limit on the model's description.
    fn push<T>(&mut self, list: &mut Vec<T>, item: T) -> Result<()> {
        self.keep(size_of::<T>() as u64)?;
        list.push(item);
        Ok(())
    }

    /// Reads a message with `parse`, and adds it to a list.
    pub(crate) fn push_with<T>(
        &mut self,
        list: &mut Vec<T>,
        field: Field,
        parse: fn(&mut Self, Field) -> Result<T>,
    ) -> Result<()> {
        let item = parse(self, field)?;
        self.push(list, item)
    }

    fn bytes(&mut self, field: Field) -> Result<Vec<u8>> {
        let span = field.span()?;
        self.keep(span.len)?;
        (span.start..span.start + span.len).map(|position| self.byte(position)).collect()
    }

    #[inline(never)]
    pub(crate) fn text(&mut self, field: Field) -> Result<String> {
        String::from_utf8(self.bytes(field)?).or_else(|_| damaged("a name is not UTF-8"))
    }

    #[inline(never)]
    pub(crate) fn lossy_text(&mut self, field: Field) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(field)?).into_owned())
    }

    pub(crate) fn keep(&mut self, bytes: u64) -> Result<()> {
        if bytes > (MAX_DESCRIPTION_BYTES - self.kept_bytes) as u64 {
            let limit = MAX_DESCRIPTION_BYTES >> 20;
            invalid!("the model's names, nodes and attributes are past the limit of {limit} MiB");
        }
        self.kept_bytes += bytes as usize;
        Ok(())
    }

    #[inline(never)]
    fn field(&mut self, rest: &mut Span) -> Result<(u64, Field)> {
        let key = self.varint(rest)?;
        let field = match key & 7 {
            _ if key >> 3 == 0 => return damaged("a field has no number"),
            0 => Field::Varint(self.varint(rest)?),
            1 => Field::Fixed64(self.fixed(rest, 8)?),
            2 => self.varint(rest).and_then(|len| take(rest, len)).map(Field::Bytes)?,
            5 => Field::Fixed32(self.fixed(rest, 4)? as u32),
            _ => return damaged("a field is of no known kind"),
        };
        Ok((key >> 3, field))
    }

    fn varint(&mut self, rest: &mut Span) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte(take(rest, 1)?.start)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        damaged("an integer does not end")
    }

    fn fixed(&mut self, rest: &mut Span, width: u64) -> Result<u64> {
        let start = take(rest, width)?.start;
        (0..width).try_fold(0, |low, at| Ok(low | u64::from(self.byte(start + at)?) << (8 * at)))
    }

    #[inline]
    fn byte(&mut self, position: u64) -> Result<u8> {
        let offset = position.wrapping_sub(self.window_start);
        if offset < self.window.len() as u64 {
            return Ok(self.window[offset as usize]);
        }
        self.move_window(position)
    }

    #[cold]
    fn move_window(&mut self, position: u64) -> Result<u8> {
        let len = self.source.len().saturating_sub(position).clamp(1, WINDOW_BYTES);
        self.window.resize(len as usize, 0);
        self.window_start = position;
        self.source.read_at(position, &mut self.window)?;
        Ok(self.window[0])
    }
}

fn take(rest: &mut Span, len: u64) -> Result<Span> {
    let Span { start, len: remaining } = *rest;
    if len > remaining {
        return damaged(&format!("byte {start} starts {len} bytes, but {remaining} remain"));
    }
    *rest = Span { start: start + len, len: remaining - len };
    Ok(Span { start, len })
}
