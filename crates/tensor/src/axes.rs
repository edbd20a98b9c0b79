//! The axes that a reduction runs over.

use std::ops::RangeFull;

use bandwise_view::Shape;

/// The axes that a reduction runs over: one axis, an array or slice of them, or `..` for all.
/// They leave the result, unless they are given through [`Axes::keep`].
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let block = Tensor::<f32>::ones(&[2, 3, 4])?;
/// assert_eq!(block.sum(1)?.shape(), [2, 4]);
/// assert_eq!(block.sum(Axes::keep([0, 2]))?.shape(), [1, 3, 1]);
/// assert_eq!(block.sum(..)?.item()?, 24.0);
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axes {
    /// The axes, or `None` for all that the input has.
    named: Option<Shape>,
    /// Whether the axes stay in the result, with length one.
    pub(crate) kept: bool,
}

impl Axes {
    /// These axes stay in the result with length one, as with NumPy's `keepdims`.
    pub fn keep(axes: impl Into<Self>) -> Self {
        Self { kept: true, ..axes.into() }
    }

    /// The list of axes, for an input that has `rank` of them.
    pub(crate) fn resolve(&self, rank: usize) -> Shape {
        self.named.clone().unwrap_or_else(|| (0..rank).collect())
    }
}

impl From<&[usize]> for Axes {
    fn from(axes: &[usize]) -> Self {
        Self { named: Some(Shape::from_slice(axes)), kept: false }
    }
}

impl<const N: usize> From<[usize; N]> for Axes {
    fn from(axes: [usize; N]) -> Self {
        axes[..].into()
    }
}

impl From<usize> for Axes {
    fn from(axis: usize) -> Self {
        [axis].into()
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self { named: None, kept: false }
    }
}
