//! Seeded random tensors, which are the same on every machine.

use std::f32::consts::TAU;

use bandwise_ops::random::{mix, uniform};

use crate::{Arithmetic, Functions, Result, Tensor};

// Each use of a seed has a sequence of its own, so that the results are independent of each other.
const UNIFORM_SEQUENCE: u64 = 0;
const RADIUS_SEQUENCE: u64 = 1;
const ANGLE_SEQUENCE: u64 = 2;
const SHUFFLE_SEQUENCE: u64 = 3;

impl Tensor {
    /// Uniform numbers from 0 up to 1. Each follows from the seed and its row-major position alone.
    ///
    /// # Errors
    /// If the shape is too large or the memory cannot be had.
    pub fn rand(shape: &[usize], seed: u64) -> Result<Self> {
        Self::uniform(shape, mix(seed, UNIFORM_SEQUENCE))
    }

    /// Normal numbers with mean 0 and deviation 1, by Box and Muller's method.
    ///
    /// # Errors
    /// If the shape is too large or the memory cannot be had.
    pub fn randn(shape: &[usize], seed: u64) -> Result<Self> {
        let above_zero = 1.0 - Self::uniform(shape, mix(seed, RADIUS_SEQUENCE))?;
        let radius = (above_zero.log()? * -2.0).sqrt()?;
        let angle = Self::uniform(shape, mix(seed, ANGLE_SEQUENCE))? * TAU;
        radius.try_mul(angle.cos()?)
    }

    fn uniform(shape: &[usize], key: u64) -> Result<Self> {
        let mut numbers = Self::zeros(shape)?;
        let (storage, _) = numbers.storage_and_layout_mut()?;
        uniform(key, 0, storage);
        Ok(numbers)
    }
}

impl Tensor<i64> {
    /// The numbers below `len` in a random order, by Fisher and Yates's shuffle.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn randperm(len: usize, seed: u64) -> Result<Self> {
        let key = mix(seed, SHUFFLE_SEQUENCE);
        let mut order = Self::arange(len)?;
        let (numbers, _) = order.storage_and_layout_mut()?;
        for position in 1..len {
            let other = scale_below(mix(key, position as u64), position + 1);
            numbers.swap(position, other);
        }
        Ok(order)
    }
}

/// Turns 64 random bits into a number below `bound`, by reading them as a fraction of it.
fn scale_below(bits: u64, bound: usize) -> usize {
    ((u128::from(bits) * bound as u128) >> u64::BITS) as usize
}
