//! ONNX's codes for element types: the values of `TensorProto.DataType`.

use bandwise_storage::ElementType;

/// The code of a type that is not declared.
pub(crate) const UNDEFINED: i64 = 0;

// The codes of the integer types of under 8 bits.
const UINT4: i64 = 21;
const INT4: i64 = 22;
const UINT2: i64 = 25;
const INT2: i64 = 26;

/// An integer type of under 8 bits. A file packs several of its elements into each byte, with the
/// first in the lowest bits.
#[derive(Clone, Copy)]
pub(crate) struct SubByteType {
    pub(crate) bits: u32,
    /// The 8-bit type that the elements are widened to when they are read.
    pub(crate) widened: ElementType,
}

impl SubByteType {
    pub(crate) fn elements_per_byte(self) -> usize {
        8 / self.bits as usize
    }
}

/// The element type with this code. The error is a phrase for the list of unsupported features.
pub(crate) fn element_type(code: i64) -> Result<ElementType, String> {
    match code {
        1 => Ok(ElementType::F32),
        2 => Ok(ElementType::U8),
        3 => Ok(ElementType::I8),
        4 => Ok(ElementType::U16),
        5 => Ok(ElementType::I16),
        6 => Ok(ElementType::I32),
        7 => Ok(ElementType::I64),
        9 => Ok(ElementType::Bool),
        10 => Ok(ElementType::F16),
        11 => Ok(ElementType::F64),
        12 => Ok(ElementType::U32),
        13 => Ok(ElementType::U64),
        16 => Ok(ElementType::BF16),
        _ => Err(describe_unsupported(code)),
    }
}

fn describe_unsupported(code: i64) -> String {
    let family = match code {
        UNDEFINED => "untyped",
        8 => "string",
        14 | 15 => "complex",
        17..=20 | 24 => "8-bit float",
        UINT4 | INT4 => "4-bit integer",
        23 => "4-bit float",
        UINT2 | INT2 => "2-bit integer",
        27 | 28 => "6-bit float",
        _ => return format!("tensors of type {code}"),
    };
    format!("{family} tensors")
}

/// The integer type of under 8 bits with this code, if it is one.
pub(crate) fn sub_byte_type(code: i64) -> Option<SubByteType> {
    match code {
        UINT4 => Some(SubByteType { bits: 4, widened: ElementType::U8 }),
        INT4 => Some(SubByteType { bits: 4, widened: ElementType::I8 }),
        UINT2 => Some(SubByteType { bits: 2, widened: ElementType::U8 }),
        INT2 => Some(SubByteType { bits: 2, widened: ElementType::I8 }),
        _ => None,
    }
}

/// The element type that a tensor of the file has once it is read. Unlike [`element_type`], this
/// accepts integers of under 8 bits.
pub(crate) fn stored_type(code: i64) -> Result<ElementType, String> {
    match sub_byte_type(code) {
        Some(sub_byte) => Ok(sub_byte.widened),
        None => element_type(code),
    }
}
