//! Changes of shape that need no computation, and the copy that stands in when strides fall short.

use bandwise_view::{Layout, Slice};

use crate::error::Fault;
use crate::ir::Shape;

/// How a value is seen. The shape of the node's output completes the description.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Alias {
    Reshape,
    Permute(Shape),
    Slice { axis: usize, start: usize, step: isize },
    Stretch,
}

impl Alias {
    /// The layout of the result over the source's memory, or `None` if it takes a copy.
    pub(crate) fn apply(&self, source: &Layout, shape: &[usize]) -> Result<Option<Layout>, Fault> {
        let source = source.clone();
        Ok(Some(match *self {
            Self::Reshape => return Ok(source.reshape(shape).ok()),
            Self::Permute(ref order) => source.permute(order)?,
            Self::Slice { axis, start, step } => {
                let onwards = Slice::new(Some(start as isize), None, step);
                source.slice(axis, onwards)?.narrow(axis, 0..shape[axis])?
            }
            Self::Stretch => source.stretch(shape)?,
        }))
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

fn inverse(order: &[usize]) -> Shape {
    let mut inverse = Shape::from(order);
    order.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
    inverse
}

/// The order of `rank` axes in which `axis` comes last.
pub(crate) fn axis_last(rank: usize, axis: usize) -> Shape {
    (0..rank).filter(|&other| other != axis).chain([axis]).collect()
}
