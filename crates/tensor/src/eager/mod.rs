//! The operations that return a new tensor, as traits that tensors and views share.

/// Implements a trait whose methods are all provided.
macro_rules! for_tensors_and_views {
    ($name:ident<T: $bound:path>) => {
        impl<T: $bound> $name<T> for $crate::Tensor<T> {}
        impl<T: $bound> $name<T> for bandwise_view::View<'_, T> {}
        impl<T: $bound> $name<T> for bandwise_view::ViewMut<'_, T> {}
    };
    ($name:ident for $element:ty) => {
        impl $name for $crate::Tensor<$element> {}
        impl $name for bandwise_view::View<'_, $element> {}
        impl $name for bandwise_view::ViewMut<'_, $element> {}
    };
}

/// Declares methods that only call a more general one, and share their result and their errors.
macro_rules! shorthands {
    (
        result: $result:ty, errors: $errors:literal;
        $($(#[$doc:meta])* $name:ident($($input:ident: $type:ty),*) => $general:ident $call:tt;)*
    ) => {$(
        $(#[$doc])*
        ///
        /// # Errors
        #[doc = $errors]
        fn $name(&self, $($input: $type),*) -> $crate::Result<$result> {
            self.$general $call
        }
    )*};
}

mod arithmetic;
mod convolutions;
mod elementwise;
mod functions;
mod linear;
mod masks;
mod norms;
mod operators;
mod pools;
mod rearrange;
mod reductions;
mod reuse;
mod statistics;
mod sweeps;
mod volumes;

use bandwise_view::{Layout, Shape, broadcast_shapes};

pub use self::arithmetic::Arithmetic;
pub use self::convolutions::{ConvWeights, Convolutions};
pub use self::elementwise::Elementwise;
pub use self::functions::Functions;
pub use self::linear::Linear;
pub use self::masks::Masks;
pub use self::norms::Norms;
pub use self::pools::Pools;
pub use self::rearrange::Rearrange;
pub use self::reductions::Reductions;
pub use self::statistics::Statistics;
pub use self::sweeps::Sweeps;
use crate::Result;
use crate::error::invalid;
use crate::tensor::layout_like;

/// The layout of a result to which all the operands broadcast.
fn broadcast_layout(operation: &'static str, operands: &[&Layout]) -> Result<Layout> {
    let mut shape = Shape::from_slice(operands[0].shape());
    for operand in operands.iter().filter(|operand| operand.shape() != operands[0].shape()) {
        shape = broadcast_shapes(&shape, operand.shape()).map_err(|_| {
            let shapes: Vec<_> =
                operands.iter().map(|layout| format!("{:?}", layout.shape())).collect();
            let rule = "counted from the last, their axes must be equal or 1";
            invalid(operation, format_args!("{} do not broadcast: {rule}", shapes.join(" and ")))
        })?;
    }
    layout_like(&shape, operands)
}

/// A dense layout for a result of the input's rank, with its axes in the input's order in memory.
fn layout_in_order_of(input: &Layout, shape: &[usize]) -> Result<Layout> {
    if input.is_row_major() || input.may_overlap() {
        return Ok(Layout::row_major(shape)?);
    }
    Ok(Layout::dense(shape, &input.memory_order())?)
}
