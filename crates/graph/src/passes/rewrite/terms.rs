//! Reads arithmetic out of a net, in whichever order its operands were written.

use bandwise_ops::{Binary, Unary};
use bandwise_simd::Activation;
use bandwise_tensor::stages::Function;
use smallvec::SmallVec;

use super::editor::Editor;
use crate::ir::{Id, Node};

/// The relative error that is allowed in a constant which people write out by its first digits.
const CONSTANT_TOLERANCE: f32 = 2e-5;
/// The most levels of multiplications and divisions that are read as one product.
const MAX_PRODUCT_DEPTH: usize = 4;

/// A constant times some values.
pub(super) struct Product {
    pub(super) coefficient: f32,
    pub(super) factors: SmallVec<[Id; 4]>,
}

/// A constant times one value.
pub(super) struct Scaled {
    pub(super) scale: f32,
    pub(super) value: Id,
}

/// A value plus a constant.
pub(super) struct Shifted {
    pub(super) value: Id,
    pub(super) shift: f32,
}

/// Whether a constant is `exact`, to the precision that people write constants in.
pub(super) fn is_near(constant: f32, exact: f32) -> bool {
    (constant - exact).abs() <= CONSTANT_TOLERANCE * exact.abs()
}

/// The operands of a node, if it applies `operation`.
pub(super) fn operands(node: &Node, operation: Binary) -> Option<[Id; 2]> {
    (node.function()? == Function::Combine(operation)).then(|| [node.inputs[0], node.inputs[1]])
}

/// The activation that a node applies, if it applies one.
pub(super) fn activation_of(node: &Node) -> Option<Activation> {
    let Function::Map(Unary::Activation(activation)) = node.function()? else { return None };
    Some(activation)
}

/// The operands of a commutative operation as they are given, and then swapped.
pub(super) fn both_orders([left, right]: [Id; 2]) -> impl Iterator<Item = (Id, Id)> {
    [(left, right), (right, left)].into_iter()
}

impl Editor<'_> {
    /// Matches `value = operation(left, right)`, and returns the operands.
    pub(super) fn match_binary(&self, value: Id, operation: Binary) -> Option<[Id; 2]> {
        operands(self.producer(value)?, operation)
    }

    /// Matches `value = function(x)`, and returns `x`.
    pub(super) fn match_unary(&self, value: Id, function: Unary) -> Option<Id> {
        let node = self.producer(value)?;
        (node.function()? == Function::Map(function)).then(|| node.inputs[0])
    }

    /// Matches `value = activation(x)` for any activation, and returns the activation and `x`.
    pub(super) fn match_activation(&self, value: Id) -> Option<(Activation, Id)> {
        let node = self.producer(value)?;
        Some((activation_of(node)?, node.inputs[0]))
    }

    /// Matches `value = x + constant`, where `x` has the shape of `value`.
    pub(super) fn match_shifted(&self, value: Id) -> Option<Shifted> {
        let addends = self.match_binary(value, Binary::Add)?;
        let shifted = both_orders(addends)
            .find_map(|(x, constant)| Some(Shifted { value: x, shift: self.scalar(constant)? }))?;
        (self.shape(shifted.value) == self.shape(value)).then_some(shifted)
    }

    /// Reads a value as a constant times one value of the same shape. Any value that is no such
    /// product is 1 times itself.
    pub(super) fn as_scaled(&self, value: Id) -> Scaled {
        let Product { coefficient, factors } = self.as_product(value);
        match factors[..] {
            [factor] if self.shape(factor) == self.shape(value) => {
                Scaled { scale: coefficient, value: factor }
            }
            _ => Scaled { scale: 1.0, value },
        }
    }

    /// Reads a value as a product. It looks through multiplications, and divisions by constants,
    /// whose results nothing else reads.
    pub(super) fn as_product(&self, value: Id) -> Product {
        let mut product = Product { coefficient: 1.0, factors: SmallVec::new() };
        self.multiply_into(&mut product, value, 0);
        product
    }

    /// Multiplies `product` by a value that lies `depth` levels below the product's result.
    fn multiply_into(&self, product: &mut Product, value: Id, depth: usize) {
        if let Some(constant) = self.scalar(value) {
            product.coefficient *= constant;
            return;
        }

        let may_expand = depth < MAX_PRODUCT_DEPTH && (depth == 0 || self.uses(value) == 1);
        if !may_expand {
            product.factors.push(value);
        } else if let Some([left, right]) = self.match_binary(value, Binary::Mul) {
            self.multiply_into(product, left, depth + 1);
            self.multiply_into(product, right, depth + 1);
        } else if let Some([dividend, divisor]) = self.match_binary(value, Binary::Div)
            && let Some(divisor) = self.scalar(divisor)
        {
            self.multiply_into(product, dividend, depth + 1);
            product.coefficient /= divisor;
        } else {
            product.factors.push(value);
        }
    }
}
