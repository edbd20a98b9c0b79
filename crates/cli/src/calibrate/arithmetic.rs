//! The prices of the kernels, on operands that stay in a core's caches.

use std::hint::black_box;

use bandwise::matmul::{Packed, Product, Right};
use bandwise::plan::Prices;
use bandwise::simd::Activation;
use bandwise::{Isa, Tensor};

use super::clock::{rounded, time};
use super::memory::floats;
use crate::Result;

const DEPTH: usize = 256;
const COLUMNS: usize = 128;

pub(super) fn measure(isa: Isa, prices: &mut Prices) -> Result<()> {
    let weights = Tensor::full(&[DEPTH, COLUMNS], 0.5f32)?;
    let packed = Packed::new(weights.view())?;
    let multiply = |rows: usize, right: Right<f32>| {
        let (left, mut out) = (Tensor::ones(&[rows, DEPTH])?, Tensor::zeros(&[rows, COLUMNS])?);
        let product = Product::new(left.view(), right);
        let mut scratch = floats(product.scratch_len() * size_of::<f32>())?;
        time(|| Ok(product.compute(isa, black_box(out.view_mut()), &mut scratch)?))
    };
    prices.multiply_add = rounded(multiply(96, (&packed).into())? / (96 * weights.len()) as f64);
    let packing = multiply(6, weights.view().into())? - multiply(6, (&packed).into())?;
    prices.pack_byte = rounded(packing / (weights.len() * size_of::<f32>()) as f64);

    let (input, mut output) = (floats(prices.l1_size / 4)?, floats(prices.l1_size / 4)?);
    let mut per_element = |function: Activation| {
        let whole = time(|| {
            function.apply(isa, &input, black_box(&mut output));
            Ok(())
        });
        whole.map(|whole| rounded(whole / input.len() as f64))
    };
    prices.operation = per_element(Activation::Relu)?;
    prices.activation = per_element(Activation::Silu)?;
    Ok(())
}
