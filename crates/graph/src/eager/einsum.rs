//! Einstein's notation, as a function of tensors and views.

use bandwise_tensor::{AsView, Error, Executor, Number, Tensor};

use super::operator::run_operator;
use crate::ir::Op;

/// Computes sums of products in Einstein's notation, as NumPy's `einsum` does.
///
/// ```
/// use bandwise_graph::eager::einsum;
/// use bandwise_tensor::Tensor;
///
/// let matrix = Tensor::from([[1, 2], [3, 4]]);
/// assert_eq!(einsum("ij,ji->i", &[&matrix, &matrix])?, Tensor::from([7, 22]));
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
///
/// # Errors
/// If the equation does not suit the operands, or the memory cannot be had.
pub fn einsum<T: Number>(equation: &str, operands: &[impl AsView<T>]) -> Result<Tensor<T>, Error> {
    let inputs = operands.iter().map(AsView::to_any).collect::<Result<Vec<_>, _>>()?;
    let executor = match operands.first() {
        Some(first) => first.executor().clone(),
        None => Executor::new(),
    };
    run_operator("einsum", &executor, Op::Einsum(equation.to_owned()), &inputs)
}
