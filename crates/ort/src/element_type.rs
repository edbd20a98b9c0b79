//! `ONNXTensorElementDataType`, whose numbers are those of the ONNX format.

use std::ffi::c_int;

use bandwise::ElementType;

use crate::status::{Error, Result};

pub(crate) const UNDEFINED: c_int = 0;
const STRING: c_int = 8;

const NUMBERS: [(ElementType, c_int); 13] = [
    (ElementType::F32, 1),
    (ElementType::U8, 2),
    (ElementType::I8, 3),
    (ElementType::U16, 4),
    (ElementType::I16, 5),
    (ElementType::I32, 6),
    (ElementType::I64, 7),
    (ElementType::Bool, 9),
    (ElementType::F16, 10),
    (ElementType::F64, 11),
    (ElementType::U32, 12),
    (ElementType::U64, 13),
    (ElementType::BF16, 16),
];

pub(crate) fn to_number(element_type: ElementType) -> c_int {
    let row = NUMBERS.iter().find(|(known, _)| *known == element_type);
    row.map_or(UNDEFINED, |&(_, number)| number)
}

pub(crate) fn from_number(number: c_int) -> Result<ElementType> {
    match NUMBERS.iter().find(|(_, known)| *known == number) {
        Some(&(element_type, _)) => Ok(element_type),
        None if number == STRING => Err(Error::unsupported("tensors of strings are not supported")),
        None => Err(Error::unsupported(format!("element type {number} is not supported"))),
    }
}
