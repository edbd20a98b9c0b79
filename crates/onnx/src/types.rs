//! ONNX's codes for element types.

use bandwise_storage::ElementType;

/// The type with this code, or else a phrase for the list of what is not supported.
pub(crate) fn element_type(code: i64) -> Result<ElementType, String> {
    let lacking = match code {
        1 => return Ok(ElementType::F32),
        2 => return Ok(ElementType::U8),
        3 => return Ok(ElementType::I8),
        4 => return Ok(ElementType::U16),
        5 => return Ok(ElementType::I16),
        6 => return Ok(ElementType::I32),
        7 => return Ok(ElementType::I64),
        9 => return Ok(ElementType::Bool),
        10 => return Ok(ElementType::F16),
        11 => return Ok(ElementType::F64),
        12 => return Ok(ElementType::U32),
        13 => return Ok(ElementType::U64),
        16 => return Ok(ElementType::BF16),
        0 => "untyped",
        8 => "string",
        14 | 15 => "complex",
        17..=20 | 24 => "8-bit float",
        21 | 22 => "4-bit integer",
        23 => "4-bit float",
        25 | 26 => "2-bit integer",
        27 | 28 => "6-bit float",
        _ => return Err(format!("tensors of type {code}")),
    };
    Err(format!("{lacking} tensors"))
}

/// For integers of under 8 bits: the bits, and the type that they are widened to when they are read.
pub(crate) fn sub_byte(code: i64) -> Option<(u32, ElementType)> {
    match code {
        21 => Some((4, ElementType::U8)),
        22 => Some((4, ElementType::I8)),
        25 => Some((2, ElementType::U8)),
        26 => Some((2, ElementType::I8)),
        _ => None,
    }
}

/// The type that a stored tensor has once it is read.
pub(crate) fn stored_type(code: i64) -> Result<ElementType, String> {
    sub_byte(code).map_or_else(|| element_type(code), |(_, of)| Ok(of))
}
