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
