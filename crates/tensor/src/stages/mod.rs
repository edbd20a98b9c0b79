//! A [`Stage`](bandwise_band::Stage) for each operation, which eager methods and models both run.
//! Resizes and pixel shuffles are stages already. They may change in any release.

mod attention;
mod conv;
mod elementwise;
mod fused;
mod matmul;
mod narrow;
mod norm;
mod pad;
mod planes;
mod pool;
mod recurrent;
mod reduce;
mod simple;
mod volume;

// What every stage's file takes with `use super::*`.
use std::ops::{Deref, Range};
use std::sync::Arc;

pub use attention::{Adjustment, Attention};
use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_simd::Activation;
pub use conv::Conv;
pub use elementwise::Function;
pub(crate) use elementwise::operand;
pub use fused::{Fused, Part, Term, Value};
pub use matmul::MatMul;
pub use narrow::{Layer, Lookup, Narrow, Scale};
pub use norm::{LayerNorm, Softmax};
pub use pad::Pad;
pub use planes::Planes;
pub use pool::Pool;
pub use recurrent::{Cell, Gate, Recurrent};
pub use reduce::{Fold, Reduce, SplitReduce};
pub use simple::Simple;
pub use volume::{VolumeConv, VolumeFilter, VolumeFrame, VolumeGeometry};

/// Weights, which an eager call lends and a model's plans share.
#[derive(Debug)]
pub enum Held<'a, T: ?Sized> {
    Lent(&'a T),
    Shared(Arc<T>),
}

impl<T: ?Sized> Deref for Held<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        match self {
            Self::Lent(weights) => weights,
            Self::Shared(weights) => weights,
        }
    }
}

impl<T: ?Sized> Clone for Held<'_, T> {
    fn clone(&self) -> Self {
        match self {
            Self::Lent(weights) => Self::Lent(weights),
            Self::Shared(weights) => Self::Shared(weights.clone()),
        }
    }
}

/// What a convolution or a matrix product does to its sums before it stores them:
/// `activation(sum + bias + residual) + residual_after`, rounded as separate steps would round it.
///
/// Residuals have the output's shape. They follow the stage's other inputs, in this order.
#[derive(Clone, Debug, Default)]
pub struct Epilogue<'a, T = f32> {
    /// A value for each channel or column.
    pub bias: Option<Held<'a, [T]>>,
    pub residual: bool,
    pub activation: Option<Activation>,
    pub residual_after: bool,
}

impl<T> Epilogue<'_, T> {
    /// The inputs that are the two residuals, if `others` come before them.
    fn residuals(&self, others: usize) -> [Option<usize>; 2] {
        let after = others + usize::from(self.residual);
        [self.residual.then_some(others), self.residual_after.then_some(after)]
    }

    fn is_transcendental(&self) -> bool {
        self.activation.is_some_and(|kind| kind.bounds().is_none())
    }
}
