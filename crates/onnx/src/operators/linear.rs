//! Matrix products.

use bandwise_graph::{Op, Value};

use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, direct, single_output};

/// Einsum, from opset 12.
pub(super) fn einsum(node: &mut Node) -> Result<Recipe> {
    direct(Op::Einsum(node.required("equation", Node::text)?))
}

/// Gemm, from opset 7.
pub(super) fn gemm(node: &mut Node) -> Result<Recipe> {
    let gemm = Gemm {
        alpha: node.float_or("alpha", 1.0)?,
        beta: node.float_or("beta", 1.0)?,
        transpose_a: node.flag_or("transA", false)?,
        transpose_b: node.flag_or("transB", false)?,
    };
    gemm.into_recipe()
}

/// The formula `alpha * A * B + beta * C`, in which `C` is optional. It is spelled out in simpler
/// operations, which compiling fuses again.
pub(super) struct Gemm {
    pub(super) alpha: f32,
    pub(super) beta: f32,
    pub(super) transpose_a: bool,
    pub(super) transpose_b: bool,
}

impl Gemm {
    pub(super) fn into_recipe(self) -> Result<Recipe> {
        single_output(move |context| {
            if self.alpha == 1.0 && self.beta == 1.0 {
                self.add(context)
            } else {
                context.with_halves_widened(|context| self.add(context))
            }
        })
    }

    fn add(&self, context: &mut ImportContext) -> Result<Value> {
        let ([mut a, mut b], [c]) = context.required_and_optional_inputs()?;
        if self.transpose_a {
            a = context.apply(Op::MatrixTranspose, &[a])?;
        }
        if self.transpose_b {
            b = context.apply(Op::MatrixTranspose, &[b])?;
        }
        let product = context.apply(Op::MatMul, &[a, b])?;
        let scaled_product = context.scale(product, self.alpha)?;

        match c {
            Some(c) if self.beta != 0.0 => {
                let scaled_c = context.scale(c, self.beta)?;
                context.apply(Op::Add, &[scaled_product, scaled_c])
            }
            _ => Ok(scaled_product),
        }
    }
}
