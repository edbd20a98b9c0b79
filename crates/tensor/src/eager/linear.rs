//! Matrix products.

use bandwise_matmul::Scalar;
use bandwise_view::Layout;

use crate::{AsView, Matmul, MatmulRight, Result, Tensor, matmul_shape};

/// Matrix products, for `f32` and `f64`.
///
/// ```
/// use bandwise_tensor::prelude::*;
/// use bandwise_tensor::Packed;
///
/// let batch = Tensor::from([[[1.0f32, 2.0]], [[3.0, 4.0]]]);
/// let weights = Tensor::from([[1.0, 1.0], [1.0, -1.0], [0.0, 2.0]]); // [outputs, inputs]
/// let plain = batch.matmul(&weights.transpose(0, 1)?)?;
/// assert_eq!(plain, Tensor::from([[[3.0, -1.0, 4.0]], [[7.0, -1.0, 8.0]]]));
///
/// let packed = Packed::new(weights.view().transpose(0, 1)?)?;
/// let fused = batch.matmul_with(&packed, Matmul::new().activation(Activation::Relu))?;
/// assert_eq!(fused, plain.relu()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Linear<T: Scalar>: AsView<T> {
    /// NumPy's `self @ right`: leading axes broadcast, and either side may be a vector. Each result
    /// equals the plain `mul_add` loop exactly.
    ///
    /// # Errors
    /// If the shapes do not fit each other, or the memory cannot be had.
    fn matmul<'a>(&'a self, right: impl Into<MatmulRight<'a, T>>) -> Result<Tensor<T>> {
        self.matmul_with(right, Matmul::new())
    }

    /// The product of [`matmul`](Self::matmul), with a bias, an activation or a residual fused in.
    ///
    /// # Errors
    /// If the shapes do not fit each other, or the memory cannot be had.
    fn matmul_with<'a>(
        &'a self,
        right: impl Into<MatmulRight<'a, T>>,
        options: Matmul<'a, T>,
    ) -> Result<Tensor<T>> {
        let executor = self.executor();
        let left = self.as_view();
        let right = right.into();
        let layout = Layout::row_major(&matmul_shape(left.shape(), &right.shape())?)?;
        Tensor::computed(executor, layout, |out| executor.matmul(left, right, &options, out))
    }
}

for_tensors_and_views!(Linear<T: Scalar>);

impl<'a, T: Scalar> From<&'a Tensor<T>> for MatmulRight<'a, T> {
    fn from(tensor: &'a Tensor<T>) -> Self {
        tensor.view().into()
    }
}
