//! The prices of the kernels, on operands that stay in a core's caches.

use std::hint::black_box;

use bandwise::matmul::{Packed, Product, Right};
use bandwise::plan::Prices;
use bandwise::simd::Activation;
use bandwise::{Isa, Tensor};

use super::clock::{rounded, time_per_call};
use super::memory::floats;
use crate::Result;

const DEPTH: usize = 256;
const COLUMNS: usize = 128;
/// A product of this many rows runs at the core's peak.
const MANY_ROWS: usize = 96;
/// In a product of this many rows, packing the weights is much of the work.
const FEW_ROWS: usize = 6;

pub(super) fn measure(isa: Isa, prices: &mut Prices) -> Result<()> {
    let weights = Tensor::full(&[DEPTH, COLUMNS], 0.5f32)?;
    let packed = Packed::new(weights.view())?;

    let at_peak = time_per_product(isa, MANY_ROWS, Right::from(&packed))?;
    prices.multiply_add = rounded(at_peak / (MANY_ROWS * weights.len()) as f64);

    let with_packing = time_per_product(isa, FEW_ROWS, Right::from(weights.view()))?;
    let without_packing = time_per_product(isa, FEW_ROWS, Right::from(&packed))?;
    let weight_bytes = weights.len() * size_of::<f32>();
    prices.pack_byte = rounded((with_packing - without_packing) / weight_bytes as f64);

    // An input and an output of this size together fill half of the L1 cache.
    let bytes_in_l1 = prices.l1_size / 4;
    prices.operation = rounded(time_per_element(isa, Activation::Relu, bytes_in_l1)?);
    prices.activation = rounded(time_per_element(isa, Activation::Silu, bytes_in_l1)?);
    Ok(())
}

fn time_per_product(isa: Isa, rows: usize, weights: Right<f32>) -> Result<f64> {
    let left = Tensor::ones(&[rows, DEPTH])?;
    let mut output = Tensor::zeros(&[rows, COLUMNS])?;
    let product = Product::new(left.view(), weights);
    let mut scratch = floats(product.scratch_len() * size_of::<f32>())?;
    time_per_call(|| Ok(product.compute(isa, black_box(output.view_mut()), &mut scratch)?))
}

/// The time of a function for each element, on an input and an output of `bytes` each.
fn time_per_element(isa: Isa, function: Activation, bytes: usize) -> Result<f64> {
    let input = floats(bytes)?;
    let mut output = floats(bytes)?;
    let time = time_per_call(|| {
        function.apply(isa, &input, black_box(&mut output));
        Ok(())
    })?;
    Ok(time / input.len() as f64)
}
