//! Invented values for the inputs that no file gives.

use bandwise::graph::Port;
use bandwise::{AnyTensor, Element, ElementType, Tensor, bf16, f16};

use crate::Result;

/// A tensor for a port.
///
/// Floats and `u8` are noise. Other integers are likely indices, for which only zero is surely
/// valid, or masks, which are all ones.
pub(crate) fn invent(port: &Port, shape: &[usize]) -> Result<AnyTensor> {
    let is_mask = port.name().contains("mask");
    match port.element_type() {
        ElementType::F32 => noise(shape, |x| x),
        ElementType::F64 => noise(shape, f64::from),
        ElementType::F16 => noise(shape, f16::from_f32),
        ElementType::BF16 => noise(shape, bf16::from_f32),
        ElementType::U8 => noise(shape, |x| (x * 256.0) as u8),
        ElementType::Bool => Ok(Tensor::full(shape, true)?.into()),
        ElementType::I32 if is_mask => Ok(Tensor::full(shape, 1i32)?.into()),
        ElementType::I64 if is_mask => Ok(Tensor::full(shape, 1i64)?.into()),
        other => Ok(AnyTensor::zeros(other, shape)?),
    }
}

/// The same values from 0 to 1 on every call, from a linear congruential generator.
fn noise<T: Element>(shape: &[usize], convert: fn(f32) -> T) -> Result<AnyTensor> {
    let mut tensor = Tensor::zeros(shape)?;
    let mut state = 1u32;
    for element in tensor.as_mut_slice().expect("a new tensor is dense") {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        // The top 24 bits are the most random, and an `f32` holds them exactly.
        *element = convert((state >> 8) as f32 / (1 << 24) as f32);
    }
    Ok(tensor.into())
}
