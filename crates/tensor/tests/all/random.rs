//! Seeded operands.

use bandwise_tensor::Tensor;

/// A linear congruential generator, whose state starts as its seed.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    /// A number from 0 up to `bound`.
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    /// Values in `-2..2` that use all their bits, so that any change of rounding shows.
    pub(crate) fn tensor(&mut self, shape: &[usize]) -> Tensor {
        let mut value = || self.below(1 << 30) as f64 / f64::from(1 << 28) - 2.0;
        Tensor::from_fn(shape, |_| value() as f32).unwrap()
    }
}
