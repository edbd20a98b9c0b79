//! Reads arithmetic out of a net, whichever way round its operands were written.

use super::*;

/// A constant times some values.
pub(super) struct Product {
    pub(super) coefficient: f32,
    pub(super) factors: SmallVec<[Id; 4]>,
}

/// Whether a constant is `exact`, to the precision that people write constants in.
pub(super) fn is_near(constant: f32, exact: f32) -> bool {
    (constant - exact).abs() <= 2e-5 * exact.abs()
}

/// The operands of a node, if it applies `operation`.
pub(super) fn operands(node: &Node, operation: Binary) -> Option<[Id; 2]> {
    (node.function()? == Function::Combine(operation)).then(|| [node.inputs[0], node.inputs[1]])
}

pub(super) fn activation_of(node: &Node) -> Option<Activation> {
    let Function::Map(Unary::Activation(activation)) = node.function()? else { return None };
    Some(activation)
}

pub(super) fn both_ways([left, right]: [Id; 2]) -> impl Iterator<Item = (Id, Id)> {
    [(left, right), (right, left)].into_iter()
}

impl Editor<'_> {
    pub(super) fn binary(&self, value: Id, operation: Binary) -> Option<[Id; 2]> {
        operands(self.producer(value)?, operation)
    }

    /// The `x` of `value = function(x)`.
    pub(super) fn argument(&self, value: Id, function: Unary) -> Option<Id> {
        let node = self.producer(value)?;
        (node.function()? == Function::Map(function)).then(|| node.inputs[0])
    }

    /// The activation that gives `value`, and its argument.
    pub(super) fn activation(&self, value: Id) -> Option<(Activation, Id)> {
        let node = self.producer(value)?;
        Some((activation_of(node)?, node.inputs[0]))
    }

    /// The `x` and the constant of `value = x + constant`.
    pub(super) fn offset(&self, value: Id) -> Option<(Id, f32)> {
        let mut ways = both_ways(self.binary(value, Binary::Add)?);
        let (x, constant) = ways.find_map(|(x, other)| Some((x, self.scalar(other)?)))?;
        (self.shape(x) == self.shape(value)).then_some((x, constant))
    }

    /// A value as a product, looking through the multiplications and the divisions by constants
    /// that nothing else reads.
    pub(super) fn product(&self, value: Id) -> Product {
        let mut product = Product { coefficient: 1.0, factors: SmallVec::new() };
        self.gather(value, 0, &mut product);
        product
    }

    fn gather(&self, value: Id, depth: usize, product: &mut Product) {
        const MAX_DEPTH: usize = 4;
        let node = self.producer(value).filter(|_| depth == 0 || self.uses(value) == 1);
        let node = node.filter(|_| depth < MAX_DEPTH);
        if let Some(constant) = self.scalar(value) {
            product.coefficient *= constant;
        } else if let Some(factors) = node.and_then(|node| operands(node, Binary::Mul)) {
            factors.into_iter().for_each(|factor| self.gather(factor, depth + 1, product));
        } else if let Some([dividend, divisor]) = node.and_then(|node| operands(node, Binary::Div))
            && let Some(divisor) = self.scalar(divisor)
        {
            self.gather(dividend, depth + 1, product);
            product.coefficient /= divisor;
        } else {
            product.factors.push(value);
        }
    }

    /// `value` as a constant times one value of the same shape. The constant may be 1.
    pub(super) fn scaled(&self, value: Id) -> (f32, Id) {
        let Product { coefficient, factors } = self.product(value);
        match factors[..] {
            [factor] if self.shape(factor) == self.shape(value) => (coefficient, factor),
            _ => (1.0, value),
        }
    }
}
