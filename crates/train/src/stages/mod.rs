//! The stages that only training needs. Their operands, apart from masks, are of `f32` and have the
//! channels last.

mod activation;
pub(crate) mod attention;
pub(crate) mod batch_norm;
mod conv;
mod formula;
pub(crate) mod layer_norm;
mod operator;
mod pool;
mod strided;
mod vectors;

pub(crate) use self::activation::activation_gradient;
pub(crate) use self::conv::weight_gradient;
pub(crate) use self::operator::StageOperator;
pub(crate) use self::pool::{Tap, max_pool_gradient, weighted_sums};
