//! Matrix products.

use super::*;

/// `alpha * A * B + beta * C`, spelled out. Compiling fuses it again.
pub(super) fn gemm(node: &mut Node) -> Result<Recipe> {
    let (alpha, beta) = (node.float("alpha", 1.0)?, node.float("beta", 1.0)?);
    product([alpha, beta], [node.flag("transA", false)?, node.flag("transB", false)?])
}

pub(super) fn product([alpha, beta]: [f32; 2], transposed: [bool; 2]) -> Result<Recipe> {
    let steps = move |site: &mut Site| {
        let mut factors: [Value; 2] = site.leading(1)?;
        for (factor, transposed) in factors.iter_mut().zip(transposed) {
            if transposed {
                *factor = site.apply(Op::MatrixTranspose, &[*factor])?;
            }
        }
        let product = site.apply(Op::MatMul, &factors)?;
        let product = scaled(site, product, alpha)?;
        let Some(addend) = site.input(2).filter(|_| beta != 0.0) else { return Ok(product) };
        let addend = scaled(site, addend, beta)?;
        site.apply(Op::Add, &[product, addend])
    };
    let scales = alpha != 1.0 || beta != 1.0;
    recipe(move |site| Ok(vec![if scales { site.widened(steps) } else { steps(site) }?]))
}

pub(super) fn scaled(site: &mut Site, x: Value, factor: f32) -> Result<Value> {
    if factor == 1.0 {
        return Ok(x);
    }
    let of = site.graph.element_type(x)?;
    let factor = if of.is_integer() && factor.fract() == 0.0 {
        // Its low bits, since the product wraps. A cast from a float would saturate.
        let low_bits = site.scalar(factor as i128 as i64)?;
        site.cast(low_bits, of)?
    } else {
        site.scalar_like(factor, x)?
    };
    site.apply(Op::Mul, &[x, factor])
}
