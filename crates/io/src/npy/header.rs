//! The header of an `.npy` file: a magic string, a version, and a Python dictionary.

use std::io::Read;

use bandwise_storage::ElementType;

use crate::elements::ByteOrder;
use crate::error::{Result, refuse, unsupported};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: usize = 1 << 20;
/// NumPy pads its headers to this, so that the elements can be mapped.
const ALIGNMENT: usize = 64;

const TYPE_CODES: [(&str, ElementType); 12] = [
    ("b1", ElementType::Bool),
    ("i1", ElementType::I8),
    ("i2", ElementType::I16),
    ("i4", ElementType::I32),
    ("i8", ElementType::I64),
    ("u1", ElementType::U8),
    ("u2", ElementType::U16),
    ("u4", ElementType::U32),
    ("u8", ElementType::U64),
    ("f2", ElementType::F16),
    ("f4", ElementType::F32),
    ("f8", ElementType::F64),
];

#[derive(Debug, PartialEq)]
pub(crate) struct Header {
    pub(crate) element_type: ElementType,
    pub(crate) byte_order: ByteOrder,
    pub(crate) column_major: bool,
    pub(crate) shape: Vec<usize>,
    /// Where the elements start.
    pub(crate) data_start: usize,
}

impl Header {
    /// Leaves the reader at the first element.
    pub(crate) fn read(reader: &mut dyn Read) -> Result<Self> {
        let mut start = [0; 8];
        reader.read_exact(&mut start)?;
        if !start.starts_with(MAGIC) {
            refuse!("not an .npy array");
        }
        let length_bytes = match start[6] {
            1 => 2,
            2 | 3 => 4,
            major => refuse!(".npy version {major}.{} is not supported; 1 to 3 are", start[7]),
        };
        let mut length = [0; 4];
        reader.read_exact(&mut length[..length_bytes])?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_HEADER_BYTES {
            refuse!("the .npy header takes {length} bytes, and the limit is {MAX_HEADER_BYTES}");
        }
        let mut text = vec![0; length];
        reader.read_exact(&mut text)?;

        let text = String::from_utf8_lossy(&text);
        let Some((descr, column_major, shape)) = parse_dictionary(&text) else {
            if text.contains("'descr': [") {
                unsupported!("structured arrays are not supported");
            }
            let text = text.trim().escape_debug().to_string();
            refuse!("the .npy header does not describe an array: {text:.120}");
        };
        let (byte_order, element_type) = parse_type(descr)?;
        let data_start = start.len() + length_bytes + length;
        Ok(Self { element_type, byte_order, column_major, shape, data_start })
    }

    /// The header of a row-major array in this machine's byte order.
    pub(crate) fn encode(element_type: ElementType, shape: &[usize]) -> Result<Vec<u8>> {
        let Some((code, _)) = TYPE_CODES.iter().find(|(_, known)| *known == element_type) else {
            refuse!("NumPy has no {element_type} type");
        };
        let order = match ByteOrder::NATIVE {
            _ if element_type.size() == 1 => '|',
            ByteOrder::Little => '<',
            ByteOrder::Big => '>',
        };
        let sizes = match shape {
            [only] => format!("{only},"),
            _ => shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
        };
        let text =
            format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}), }}");

        let text_start = MAGIC.len() + 4;
        let total = (text_start + text.len() + 1).next_multiple_of(ALIGNMENT);
        let Ok(length) = u16::try_from(total - text_start) else {
            refuse!("{} axes are too many for an .npy header", shape.len());
        };
        let mut bytes = [MAGIC, &[1, 0], &length.to_le_bytes(), text.as_bytes()].concat();
        bytes.resize(total - 1, b' ');
        bytes.push(b'\n');
        Ok(bytes)
    }
}

fn parse_type(descr: &str) -> Result<(ByteOrder, ElementType)> {
    let (order, code) = match descr.split_at_checked(1) {
        Some(("<", code)) => (ByteOrder::Little, code),
        Some((">", code)) => (ByteOrder::Big, code),
        Some(("|" | "=", code)) => (ByteOrder::NATIVE, code),
        _ => (ByteOrder::NATIVE, descr),
    };
    if let Some(&(_, element_type)) = TYPE_CODES.iter().find(|(known, _)| *known == code) {
        return Ok((order, element_type));
    }
    let kind = match code.chars().next() {
        Some('O') => "pickled Python objects",
        Some('U' | 'S') => "strings",
        Some('c') => "complex numbers",
        Some('M' | 'm') => "dates or times",
        _ => "elements",
    };
    let descr = format!("{descr:.40}");
    unsupported!(
        "{kind} of NumPy type {descr:?} are not supported; floats, integers and booleans are"
    )
}

/// The values of `descr`, `fortran_order` and `shape`.
fn parse_dictionary(text: &str) -> Option<(&str, bool, Vec<usize>)> {
    let (mut descr, mut column_major, mut shape) = (None, None, None);
    let mut text = Literal(text);
    text.take("{")?;
    while text.take("}").is_none() {
        let key = text.string()?;
        text.take(":")?;
        match key {
            "descr" => descr = Some(text.string()?),
            "fortran_order" => column_major = Some(text.boolean()?),
            "shape" => shape = Some(text.sizes()?),
            _ => return None,
        }
        text.take(",");
    }
    Some((descr?, column_major?, shape?))
}

/// The unread rest of a Python literal.
struct Literal<'a>(&'a str);

impl<'a> Literal<'a> {
    fn take(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(token)?;
        Some(())
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, after) = self.0.split_once(end)?;
        self.0 = after;
        Some(before)
    }

    fn string(&mut self) -> Option<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.take(quote).is_some())?;
        self.until(quote)
    }

    fn boolean(&mut self) -> Option<bool> {
        self.take("True").map(|()| true).or_else(|| self.take("False").map(|()| false))
    }

    fn sizes(&mut self) -> Option<Vec<usize>> {
        self.take("(")?;
        // Python 2 wrote an `L` after long integers.
        let sizes = self.until(")")?.trim().split_terminator(',');
        sizes.map(|size| size.trim().trim_end_matches('L').parse().ok()).collect()
    }
}
