//! The operations that return a new tensor, as traits that tensors and views share.

/// Implements a trait of operations for tensors and both kinds of view. Its methods are all
/// provided.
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

mod arithmetic;
mod convolutions;
mod elementwise;
mod functions;
mod indexing;
mod linear;
mod masks;
mod norms;
mod operators;
mod pools;
mod rearrange;
mod reductions;
mod reuse;
mod sorting;
mod statistics;
mod sweeps;
mod volumes;

pub use self::arithmetic::Arithmetic;
pub use self::convolutions::{ConvWeights, Convolutions};
pub use self::elementwise::Elementwise;
pub use self::functions::Functions;
pub use self::indexing::Indexing;
pub use self::linear::Linear;
pub use self::masks::Masks;
pub use self::norms::Norms;
pub use self::pools::Pools;
pub use self::rearrange::Rearrange;
pub use self::reductions::Reductions;
pub use self::sorting::Sorting;
pub use self::statistics::Statistics;
pub use self::sweeps::Sweeps;
