//! Aliases: changes of shape that need no computation, only other strides.

use bandwise_view::{Layout, Shape, Slice};

use crate::error::Fault;

/// How a value is viewed. The shape of the node's output completes the description.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Alias {
    /// The same elements in row-major order.
    Reshape,
    /// The source's axes in this order.
    Permute(Shape),
    /// The elements at `start`, `start + step` and so on along an axis.
    Slice { axis: usize, start: usize, step: isize },
    /// The source broadcast to a larger shape.
    Stretch,
}

impl Alias {
    /// The layout of a result of `shape` over the source's memory, or `None` if it takes a copy.
    pub(crate) fn apply(&self, source: &Layout, shape: &[usize]) -> Result<Option<Layout>, Fault> {
        let source = source.clone();
        match *self {
            Self::Reshape => Ok(source.reshape(shape).ok()),
            Self::Permute(ref order) => Ok(Some(source.permute(order)?)),
            Self::Slice { axis, start, step } => {
                let to_the_end =
                    source.slice(axis, Slice::new(Some(start as isize), None, step))?;
                Ok(Some(to_the_end.narrow(axis, 0..shape[axis])?))
            }
            Self::Stretch => Ok(Some(source.stretch(shape)?)),
        }
    }

    /// The layout in which to write a source of `shape`, so that the result comes out as `result`.
    pub(crate) fn undo(&self, result: &Layout, shape: &[usize]) -> Option<Layout> {
        match self {
            Self::Reshape => result.clone().reshape(shape).ok(),
            Self::Permute(order) => result.clone().permute(&inverse(order)).ok(),
            Self::Slice { .. } | Self::Stretch => None,
        }
    }

    /// Whether the result holds each element of the source exactly once.
    pub(crate) fn keeps_elements(&self) -> bool {
        matches!(self, Self::Reshape | Self::Permute(_))
    }
}

/// The permutation that undoes `order`.
fn inverse(order: &[usize]) -> Shape {
    let mut inverse = Shape::from_slice(order);
    for (position, &axis) in order.iter().enumerate() {
        inverse[axis] = position;
    }
    inverse
}

/// The order of `rank` axes in which `axis` comes last.
pub(crate) fn axis_last(rank: usize, axis: usize) -> Shape {
    (0..rank).filter(|&other| other != axis).chain([axis]).collect()
}
