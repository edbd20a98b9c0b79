//! NumPy's arrays as views, and tensors as NumPy's arrays, both without a copy.
//!
//! Both ways go through Python's buffer protocol, so the module depends on no version of NumPy's C API.

mod buffer;
mod input;
mod numpy;
mod output;

pub(crate) use self::input::{Array, ArrayMut};
pub(crate) use self::numpy::dtype_name;
pub(crate) use self::output::OutputMemory;
