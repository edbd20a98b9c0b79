//! The gradients of one head of attention, as five matrix products for each block of its queries:
//!
//! ```text
//! P   = softmax(adjusted(Q Kᵀ))
//! dP  = dY Vᵀ
//! dS  = dP, taken back through the softmax and the adjustments
//! dQ  = dS K
//! dK += dSᵀ Q
//! dV += Pᵀ dY
//! ```
//!
//! A block leaves out the keys at either end that windows or a mask hide from all its queries. After
//! the softmax it also leaves out those that have no weight, as under a mask of a large finite number.

use std::ops::Range;

use bandwise_band::Error;
use bandwise_matmul::Product;
use bandwise_matmul::kernel::even_parts;
use bandwise_ops::{Binary, Operand, combine, fill};
use bandwise_simd::{Isa, LANES};
use bandwise_view::{DynView, View, ViewMut};

use super::softmax::{Block, ScoresToWeights, WeightsGradToProductsGrad};
use super::{
    AttentionGradient, FIRST_MASK, Gradients, HeadSize, KEYS, NAME, OUTPUT_GRAD, QUERIES, VALUES,
};

// The axes of a matrix.
const ROWS: usize = 0;
const COLUMNS: usize = 1;

/// The most queries in a block. Changing it changes the bits of the gradients.
fn max_block_queries(size: HeadSize) -> usize {
    /// This many weights and their gradients stay in L2.
    const SCORES: usize = 48 << 10;
    /// Each block packs the keys and the values again, which fewer queries would not repay.
    const MIN_QUERIES: usize = 96;
    (SCORES / size.keys).max(MIN_QUERIES).min(size.queries)
}

/// The number of elements of scratch that [`Head::compute`] needs.
pub(super) fn scratch_len(size: HeadSize) -> usize {
    let ScratchLens { scores, term, products } = ScratchLens::new(size);
    scores.saturating_mul(2).saturating_add(term).saturating_add(products)
}

/// The lengths of the parts of a [`Scratch`].
struct ScratchLens {
    /// The length of the weights, and of their gradients.
    scores: usize,
    term: usize,
    products: usize,
}

impl ScratchLens {
    fn new(size: HeadSize) -> Self {
        let block_queries = max_block_queries(size);
        let features = size.depth.max(size.width);
        let longest_side = block_queries.max(size.keys).max(features);
        Self {
            scores: block_queries.saturating_mul(size.keys.next_multiple_of(LANES)),
            term: size.keys.saturating_mul(features),
            products: bandwise_matmul::scratch_len(longest_side, longest_side, longest_side),
        }
    }
}

/// The memory that the blocks of a head work in, one after the other.
struct Scratch<'a> {
    /// The products of queries and keys, which become `P`.
    weights: &'a mut [f32],
    /// `dP`, which becomes `dS`.
    score_grads: &'a mut [f32],
    multiplier: Multiplier<'a>,
}

impl<'a> Scratch<'a> {
    fn new(isa: Isa, size: HeadSize, memory: &'a mut [f32]) -> Self {
        let lens = ScratchLens::new(size);
        let (weights, memory) = memory.split_at_mut(lens.scores);
        let (score_grads, memory) = memory.split_at_mut(lens.scores);
        let (term, scratch) = memory.split_at_mut(lens.term);
        Self { weights, score_grads, multiplier: Multiplier { isa, term, scratch } }
    }
}

/// The inputs of one head.
pub(super) struct Head<'a> {
    stage: &'a AttentionGradient,
    isa: Isa,
    queries: View<'a, f32>,
    keys: View<'a, f32>,
    values: View<'a, f32>,
    output_grad: View<'a, f32>,
    masks: &'a [DynView<'a>],
}

impl<'a> Head<'a> {
    /// Takes the stage's inputs, once they are cut down to matrices.
    pub(super) fn new(
        stage: &'a AttentionGradient,
        isa: Isa,
        inputs: &'a [DynView<'a>],
    ) -> Result<Self, Error> {
        Ok(Self {
            stage,
            isa,
            queries: inputs[QUERIES].clone().typed()?,
            keys: inputs[KEYS].clone().typed()?,
            values: inputs[VALUES].clone().typed()?,
            output_grad: inputs[OUTPUT_GRAD].clone().typed()?,
            masks: &inputs[FIRST_MASK..],
        })
    }

    /// Overwrites the head's gradients, with their padding.
    pub(super) fn compute(
        &self,
        mut gradients: Gradients<'_>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        fill(self.isa, 0.0, gradients.queries.reborrow());
        fill(self.isa, 0.0, gradients.keys.reborrow());
        fill(self.isa, 0.0, gradients.values.reborrow());

        let size = self.stage.size;
        let mut scratch = Scratch::new(self.isa, size, scratch);
        for queries in even_parts(size.queries, max_block_queries(size)) {
            let first_window = self.stage.window.keys_of(queries.start, size.keys);
            let last_window = self.stage.window.keys_of(queries.end - 1, size.keys);
            let keys = first_window.start..last_window.end;
            let mut block = Block { stage: self.stage, masks: self.masks, queries, keys };
            block.keys = block.unmasked_keys();
            if !block.keys.is_empty() {
                self.add_block(&block, &mut gradients, &mut scratch)?;
            }
        }
        Ok(())
    }

    /// Adds the terms of one block to the gradients.
    fn add_block(
        &self,
        block: &Block<'_>,
        gradients: &mut Gradients<'_>,
        scratch: &mut Scratch<'_>,
    ) -> Result<(), Error> {
        let HeadSize { depth, width, .. } = self.stage.size;
        let Scratch { weights, score_grads, multiplier } = scratch;
        let queries = self.queries.clone().narrow(ROWS, block.queries.clone())?;
        let output_grad = self.output_grad.clone().narrow(ROWS, block.queries.clone())?;

        let keys = self.keys.clone().narrow(ROWS, block.keys.clone())?;
        let products = block.matrix(weights, &block.keys)?;
        multiplier.multiply(queries.clone(), transposed(keys)?, products)?;
        let Some(weighted) = self.isa.run(ScoresToWeights { block, scores: weights }) else {
            return Ok(());
        };

        let keys = self.keys.clone().narrow(ROWS, weighted.clone())?;
        let values = self.values.clone().narrow(ROWS, weighted.clone())?;
        let weights_grad = block.matrix(score_grads, &weighted)?;
        multiplier.multiply(output_grad.clone(), transposed(values)?, weights_grad)?;
        self.isa.run(WeightsGradToProductsGrad {
            block,
            keys: weighted.clone(),
            weights,
            gradients: score_grads,
        });

        let weights = block.matrix(weights, &weighted)?.into_view();
        let products_grad = block.matrix(score_grads, &weighted)?.into_view();
        let queries_grad = unpadded_rows(&mut gradients.queries, &block.queries, depth)?;
        multiplier.multiply(products_grad.clone(), keys, queries_grad)?;
        let keys_grad = unpadded_rows(&mut gradients.keys, &weighted, depth)?;
        multiplier.accumulate(transposed(products_grad)?, queries, keys_grad)?;
        let values_grad = unpadded_rows(&mut gradients.values, &weighted, width)?;
        multiplier.accumulate(transposed(weights)?, output_grad, values_grad)
    }
}

fn transposed(matrix: View<'_, f32>) -> Result<View<'_, f32>, Error> {
    Ok(matrix.transpose(ROWS, COLUMNS)?)
}

/// Some rows of a padded gradient, whose first `columns` are not padding.
fn unpadded_rows<'a>(
    gradient: &'a mut ViewMut<'_, f32>,
    rows: &Range<usize>,
    columns: usize,
) -> Result<ViewMut<'a, f32>, Error> {
    Ok(gradient.reborrow().narrow(ROWS, rows.clone())?.narrow(COLUMNS, 0..columns)?)
}

/// Computes matrix products, with the memory that they need.
struct Multiplier<'a> {
    isa: Isa,
    /// A product that is about to be added to a total.
    term: &'a mut [f32],
    scratch: &'a mut [f32],
}

impl Multiplier<'_> {
    /// Computes `out = left × right`.
    fn multiply(
        &mut self,
        left: View<'_, f32>,
        right: View<'_, f32>,
        out: ViewMut<'_, f32>,
    ) -> Result<(), Error> {
        Product::new(left, right).compute(self.isa, out, self.scratch).map_err(refused)
    }

    /// Computes `total += left × right`.
    fn accumulate(
        &mut self,
        left: View<'_, f32>,
        right: View<'_, f32>,
        total: ViewMut<'_, f32>,
    ) -> Result<(), Error> {
        let mut term = ViewMut::from_slice(&mut self.term[..total.len()], total.shape())?;
        let product = Product::new(left, right);
        product.compute(self.isa, term.reborrow(), self.scratch).map_err(refused)?;
        Ok(combine(self.isa, Binary::Add, Operand::Output, term.view(), total)?)
    }
}

fn refused(error: bandwise_matmul::Error) -> Error {
    Error::invalid(NAME, error)
}
