//! Owned tensors and their operations.
#![forbid(unsafe_code)]

mod any;
mod any_view;
mod error;
mod tensor;

pub use any::AnyTensor;
pub use any_view::{AnyView, AnyViewMut};
pub use error::Error;
pub use tensor::Tensor;
