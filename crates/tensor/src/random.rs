//! Seeded random tensors, which are the same on every machine.

use bandwise_ops::raw::{mix, uniform};

use crate::{Arithmetic, Functions, Result, Tensor};

impl Tensor {
    /// Uniform numbers from 0 up to 1. Each follows from the seed and its row-major position alone.
    ///
    /// # Errors
    /// If the shape is too large or the memory cannot be had.
    pub fn rand(shape: &[usize], seed: u64) -> Result<Self> {
        Self::uniform(shape, mix(seed, 0))
    }

    /// Normal numbers with mean 0 and deviation 1, by Box and Muller's method.
    ///
    /// # Errors
    /// If the shape is too large or the memory cannot be had.
    pub fn randn(shape: &[usize], seed: u64) -> Result<Self> {
        let (radius, angle) =
            (Self::uniform(shape, mix(seed, 1))?, Self::uniform(shape, mix(seed, 2))?);
        ((1.0 - radius).log()? * -2.0).sqrt()?.try_mul((angle * std::f32::consts::TAU).cos()?)
    }

    fn uniform(shape: &[usize], key: u64) -> Result<Self> {
        let mut numbers = Self::zeros(shape)?;
        uniform(key, 0, numbers.parts_mut()?.0);
        Ok(numbers)
    }
}

impl Tensor<i64> {
    /// The numbers below `len` in a random order.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn randperm(len: usize, seed: u64) -> Result<Self> {
        let (mut order, key) = (Self::arange(len)?, mix(seed, 3));
        let numbers = order.parts_mut()?.0;
        for at in 1..len {
            numbers.swap(at, ((u128::from(mix(key, at as u64)) * (at as u128 + 1)) >> 64) as usize);
        }
        Ok(order)
    }
}
