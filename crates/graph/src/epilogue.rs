//! What a convolution or a matrix product does to its results before it stores them.

use bandwise_simd::Activation;
use bandwise_tensor::Tensor;
use bandwise_view::View;

use crate::error::Fault;
use crate::step::Call;

/// `activation(sum + bias + residual) + residual_after`, rounded as separate nodes would round it.
///
/// Residuals have the output's shape. They are the node's last inputs, in this order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Epilogue {
    /// A row-major vector, with a value for each channel or column.
    pub(crate) bias: Option<Tensor<f32>>,
    pub(crate) residual: bool,
    pub(crate) activation: Option<Activation>,
    pub(crate) residual_after: bool,
}

impl Epilogue {
    /// The residuals before and after the activation, among a node's inputs.
    pub(crate) fn residuals<'a, T>(&self, inputs: &'a [T]) -> [Option<&'a T>; 2] {
        let mut from_end = inputs.iter().rev();
        let after = self.residual_after.then(|| from_end.next()).flatten();
        [self.residual.then(|| from_end.next()).flatten(), after]
    }

    pub(crate) fn residual_views<'a>(
        &self,
        call: &Call<'_, 'a>,
    ) -> Result<[Option<View<'a, f32>>; 2], Fault> {
        let [before, after] = self
            .residuals(call.inputs)
            .map(|view| view.map(|view| view.clone().typed()).transpose());
        Ok([before?, after?])
    }
}
