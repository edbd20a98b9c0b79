//! PyTorch's names for element types. A tensor gives its type as a `torch.dtype`, such as
//! `float32`, or as the class of its storage, such as `FloatStorage`.

use bandwise_storage::ElementType;

use crate::error::{Result, refuse, unsupported};

/// The element type that a `torch.dtype` or a storage class stands for.
pub(super) fn element_type(name: &str) -> Result<ElementType> {
    Ok(match name {
        "float32" | "FloatStorage" => ElementType::F32,
        "float64" | "DoubleStorage" => ElementType::F64,
        "float16" | "HalfStorage" => ElementType::F16,
        "bfloat16" | "BFloat16Storage" => ElementType::BF16,
        "int8" | "CharStorage" => ElementType::I8,
        "int16" | "ShortStorage" => ElementType::I16,
        "int32" | "IntStorage" => ElementType::I32,
        "int64" | "LongStorage" => ElementType::I64,
        "uint8" | "ByteStorage" => ElementType::U8,
        "uint16" => ElementType::U16,
        "uint32" => ElementType::U32,
        "uint64" => ElementType::U64,
        "bool" | "BoolStorage" => ElementType::Bool,
        _ => unsupported!("the element type torch.{name} is not supported"),
    })
}

/// The bytes of one element of a storage. This is also known for classes whose tensors are skipped.
pub(super) fn storage_element_size(class: &str) -> Result<u64> {
    if let Ok(element_type) = element_type(class) {
        return Ok(element_type.size() as u64);
    }
    Ok(match class {
        "UntypedStorage" | "_UntypedStorage" => 1,
        "QInt8Storage" | "QUInt8Storage" | "QUInt4x2Storage" | "QUInt2x4Storage" => 1,
        "QInt32Storage" => 4,
        "ComplexFloatStorage" => 8,
        "ComplexDoubleStorage" => 16,
        _ => refuse!("the checkpoint has a storage of the unknown class torch.{class}"),
    })
}
