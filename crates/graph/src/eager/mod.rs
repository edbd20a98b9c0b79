//! Methods of tensors and views that each run one of a graph's operators, with PyTorch's names and
//! meanings. An operand that is a view is copied first.

/// Implements a trait whose methods are all provided.
macro_rules! for_tensors_and_views {
    (<$($generic:ident: $bound:path)?> $name:path, $element:ty) => {
        impl<$($generic: $bound)?> $name for Tensor<$element> {}
        impl<$($generic: $bound)?> $name for bandwise_view::View<'_, $element> {}
        impl<$($generic: $bound)?> $name for bandwise_view::ViewMut<'_, $element> {}
    };
}

mod indexing;
mod layers;
mod sorting;

use bandwise_storage::Element;
use bandwise_tensor::prelude::*;
use bandwise_tensor::{AnyTensor, AsView, Error, Executor, Number};

pub use self::indexing::Indexing;
pub use self::layers::{AttentionOptions, Layers};
pub use self::sorting::Sorting;
use crate::error::Fault;
use crate::ir::operators::control;
use crate::ir::{Op, SourceNode, evaluate, op};
use crate::options::{Options, Target};

type Result<T> = std::result::Result<T, Error>;

fn invalid(operation: &'static str, reason: String) -> Error {
    Error::Invalid { operation, reason }
}

/// An axis as operators take it. One that is out of range stays so.
fn signed(axis: usize) -> isize {
    axis.min(isize::MAX as usize) as isize
}

fn integer(number: usize) -> AnyTensor {
    Tensor::scalar(signed(number) as i64).into()
}

/// The outputs of one operator. It is told that only the first is wanted.
fn run(
    name: &'static str,
    executor: &Executor,
    op: Op,
    inputs: &[AnyTensor],
) -> Result<Vec<AnyTensor>> {
    let types = Vec::from_iter(inputs.iter().map(|input| Some(input.element_type())));
    let target = Target { options: Options::new().isa(executor.isa()), executor: executor.clone() };
    let node =
        SourceNode::new(name.into(), op, (0..inputs.len()).map(Some).collect(), vec![inputs.len()]);
    let results = control::check(&node.op, &types)
        .map_err(|fault| node.blame(fault))
        .and_then(|_| evaluate(&target, &node, usize::MAX, |at| Some(inputs[at].clone())))
        .and_then(|results| results.ok_or_else(|| node.blame(Fault::NeedsData)));
    results.map_err(|error| match error {
        crate::error::Error::Node { cause, .. } => invalid(name, cause),
        other => invalid(name, other.to_string()),
    })
}

/// The first output, with its type.
fn apply<T: Element>(
    name: &'static str,
    executor: &Executor,
    op: Op,
    inputs: &[AnyTensor],
) -> Result<Tensor<T>> {
    Ok(run(name, executor, op, inputs)?.swap_remove(0).into_typed()?.with_executor(executor))
}

/// Sums of products in Einstein's notation, as NumPy's `einsum`.
///
/// ```
/// use bandwise_tensor::Tensor;
///
/// let matrix = Tensor::from([[1, 2], [3, 4]]);
/// assert_eq!(bandwise_graph::eager::einsum("ij,ji->i", &[&matrix, &matrix])?, Tensor::from([7, 22]));
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
///
/// # Errors
/// If the equation does not suit the operands, or the memory cannot be had.
pub fn einsum<T: Number>(equation: &str, operands: &[impl AsView<T>]) -> Result<Tensor<T>> {
    let inputs = operands.iter().map(AsView::to_any).collect::<Result<Vec<_>>>()?;
    let executor = operands.first().map_or_else(Executor::new, |first| first.executor().clone());
    apply("einsum", &executor, Op::Einsum(equation.to_owned()), &inputs)
}
