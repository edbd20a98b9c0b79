//! The header of an `.npy` file: a magic string, a version, the length of a Python dictionary, and
//! that dictionary as text.

use std::io::Read;

use bandwise_storage::ElementType;
use bandwise_view::Layout;

use super::dictionary::Dictionary;
use crate::elements::ByteOrder;
use crate::error::{Result, refuse, unsupported};

const MAGIC: &[u8] = b"\x93NUMPY";
/// A version is a byte for its major number and a byte for its minor number.
const VERSION_BYTES: usize = 2;

/// The major and minor version of the files that are written. Its length field is a `u16`.
const WRITTEN_VERSION: [u8; VERSION_BYTES] = [1, 0];

const MAX_HEADER_BYTES: usize = 1 << 20;

/// NumPy pads its headers to a multiple of this, so that the elements can be mapped.
const ALIGNMENT: usize = 64;

/// NumPy's code for each element type: its kind, and its size in bytes.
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

/// Whether a file starts with NumPy's magic string.
pub(crate) fn has_signature(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

/// What a header says about its array.
#[derive(Debug)]
pub(crate) struct Header {
    pub(super) element_type: ElementType,
    pub(super) byte_order: ByteOrder,
    pub(super) shape: Vec<usize>,
    is_column_major: bool,
    /// The offset of the first element in the file, in bytes.
    pub(super) data_start: usize,
}

impl Header {
    /// Reads a header, and leaves the reader at the first element.
    pub(crate) fn read(reader: &mut dyn Read) -> Result<Self> {
        let bytes = read_dictionary_bytes(reader)?;
        let text = String::from_utf8_lossy(&bytes.text);
        let Some(dictionary) = Dictionary::parse(&text) else {
            if text.contains("'descr': [") {
                unsupported!("structured arrays are not supported");
            }
            let text = text.trim().escape_debug().to_string();
            refuse!("the .npy header does not describe an array: {text:.120}");
        };

        let (byte_order, element_type) = parse_descr(dictionary.descr)?;
        Ok(Self {
            element_type,
            byte_order,
            shape: dictionary.shape,
            is_column_major: dictionary.fortran_order,
            data_start: bytes.end,
        })
    }

    /// The layout that the elements have in the file.
    pub(super) fn layout(&self) -> Result<Layout> {
        let mut axis_order: Vec<usize> = (0..self.shape.len()).collect();
        if self.is_column_major {
            axis_order.reverse();
        }
        Ok(Layout::dense(&self.shape, &axis_order)?)
    }

    /// The bytes of the header for a row-major array in this machine's byte order.
    pub(super) fn encode(element_type: ElementType, shape: &[usize]) -> Result<Vec<u8>> {
        let descr = format_descr(element_type)?;
        let tuple = format_tuple(shape);
        let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {tuple}, }}");

        // The text is padded with spaces, and ends in a newline.
        let text_start = MAGIC.len() + WRITTEN_VERSION.len() + size_of::<u16>();
        let header_len = (text_start + text.len() + 1).next_multiple_of(ALIGNMENT);
        let Ok(padded_text_len) = u16::try_from(header_len - text_start) else {
            refuse!("{} axes are too many for an .npy header", shape.len());
        };

        let mut bytes = MAGIC.to_vec();
        bytes.extend(WRITTEN_VERSION);
        bytes.extend(padded_text_len.to_le_bytes());
        bytes.extend(text.as_bytes());
        bytes.resize(header_len - 1, b' ');
        bytes.push(b'\n');
        Ok(bytes)
    }
}

/// A header's dictionary, before it is parsed.
struct DictionaryBytes {
    text: Vec<u8>,
    /// The offset in the file at which the text ends.
    end: usize,
}

fn read_dictionary_bytes(reader: &mut dyn Read) -> Result<DictionaryBytes> {
    let mut preamble = [0; MAGIC.len() + VERSION_BYTES];
    reader.read_exact(&mut preamble)?;
    if !has_signature(&preamble) {
        refuse!("not an .npy array");
    }

    let [.., major, minor] = preamble;
    let length_field_bytes = match major {
        1 => size_of::<u16>(),
        2 | 3 => size_of::<u32>(),
        _ => refuse!(".npy version {major}.{minor} is not supported; 1 to 3 are"),
    };
    let mut length_field = [0; size_of::<u32>()];
    reader.read_exact(&mut length_field[..length_field_bytes])?;
    let length = u32::from_le_bytes(length_field) as usize;
    if length > MAX_HEADER_BYTES {
        refuse!("the .npy header takes {length} bytes, and the limit is {MAX_HEADER_BYTES}");
    }

    let mut text = vec![0; length];
    reader.read_exact(&mut text)?;
    Ok(DictionaryBytes { text, end: preamble.len() + length_field_bytes + length })
}

/// Parses NumPy's name for an element type, such as `<f4`.
fn parse_descr(descr: &str) -> Result<(ByteOrder, ElementType)> {
    let (byte_order, code) = match descr.split_at_checked(1) {
        Some(("<", code)) => (ByteOrder::Little, code),
        Some((">", code)) => (ByteOrder::Big, code),
        Some(("|" | "=", code)) => (ByteOrder::NATIVE, code),
        _ => (ByteOrder::NATIVE, descr),
    };
    if let Some(&(_, element_type)) = TYPE_CODES.iter().find(|(known, _)| *known == code) {
        return Ok((byte_order, element_type));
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

/// NumPy's name for an element type in this machine's byte order.
fn format_descr(element_type: ElementType) -> Result<String> {
    let Some((code, _)) = TYPE_CODES.iter().find(|(_, known)| *known == element_type) else {
        refuse!("NumPy has no {element_type} type");
    };
    let byte_order = if element_type.size() == 1 {
        '|'
    } else if ByteOrder::NATIVE == ByteOrder::Little {
        '<'
    } else {
        '>'
    };
    Ok(format!("{byte_order}{code}"))
}

/// A shape as a Python tuple, which needs a comma after a lone item.
fn format_tuple(shape: &[usize]) -> String {
    if let [size] = shape {
        return format!("({size},)");
    }
    let sizes: Vec<String> = shape.iter().map(usize::to_string).collect();
    format!("({})", sizes.join(", "))
}
