//! The Euclidean norm of all gradients, by which they are clipped and checked.
//!
//! The order of the additions must not depend on the threads. So the gradients are halved, again
//! and again, into blocks that follow from their number alone. A stage sums the squares of each
//! block, and those sums are added up along the same tree of halves.

use std::ops::Range;

use bandwise_band::{Call, Load, Stage};
use bandwise_simd::{F32x16, Kernel, LANES, Simd, Vector};
use bandwise_tensor::Executor;
use bandwise_view::{View, ViewMut};

use crate::error::Result;

/// The most gradients in a block. Changing it changes the bits of a training that clips.
const MAX_BLOCK_LEN: usize = 1 << 14;

/// Computes the norm of a fixed number of gradients. That number must be a multiple of [`LANES`].
#[derive(Debug)]
pub(crate) struct GradientNorm {
    stage: BlockSquares,
    /// The stage's output, which is kept so that a step need not allocate it.
    block_sums: Vec<f64>,
}

impl GradientNorm {
    pub(crate) fn new(gradient_count: usize) -> Self {
        let mut block_bounds = vec![0];
        push_block_ends(0..gradient_count, &mut block_bounds);
        let block_sums = vec![0.0; block_bounds.len() - 1];
        Self { stage: BlockSquares { block_bounds }, block_sums }
    }

    pub(crate) fn compute(&mut self, executor: &Executor, gradients: &[f32]) -> Result<f64> {
        let block_count = self.block_sums.len();
        let input = View::from_slice(gradients, &[gradients.len()])?;
        let output = ViewMut::from_slice(&mut self.block_sums, &[block_count])?;
        executor.run(&self.stage, &mut [Some(input.into())], &mut [output.into()])?;

        let sum_of_squares = add_up(0..gradients.len(), &mut self.block_sums.iter().copied());
        Ok(sum_of_squares.sqrt())
    }
}

/// Where a range of gradients is halved, or `None` if it is short enough to be a block.
fn middle(range: &Range<usize>) -> Option<usize> {
    if range.len() <= MAX_BLOCK_LEN {
        return None;
    }
    Some(range.start + (range.len() / 2).next_multiple_of(LANES))
}

/// Appends the end of each block of a range, in order.
fn push_block_ends(range: Range<usize>, ends: &mut Vec<usize>) {
    match middle(&range) {
        Some(middle) => {
            push_block_ends(range.start..middle, ends);
            push_block_ends(middle..range.end, ends);
        }
        None => ends.push(range.end),
    }
}

/// Takes the sum of each block of a range from `block_sums`, and adds them up half by half.
fn add_up(range: Range<usize>, block_sums: &mut impl Iterator<Item = f64>) -> f64 {
    match middle(&range) {
        Some(middle) => {
            let first_half = add_up(range.start..middle, block_sums);
            let second_half = add_up(middle..range.end, block_sums);
            first_half + second_half
        }
        None => block_sums.next().expect("each block has a sum"),
    }
}

/// The stage whose input is the gradients, and whose output is each block's sum of squares.
#[derive(Debug)]
struct BlockSquares {
    /// Block `i` is the gradients `block_bounds[i]..block_bounds[i + 1]`.
    block_bounds: Vec<usize>,
}

impl Stage for BlockSquares {
    fn name(&self) -> &'static str {
        "GradientNorm"
    }

    fn needs(&self, _input: usize, _axis: usize, blocks: Range<usize>) -> Range<usize> {
        self.block_bounds[blocks.start]..self.block_bounds[blocks.end]
    }

    fn load(&self, size: &[usize]) -> Load {
        // The blocks are nearly equal, so the first stands for all.
        let block_len = self.block_bounds[1];
        Load::new().operations(block_len as f64).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), bandwise_band::Error> {
        let blocks = call.region()[0].clone();
        let mut gradients: &[f32] = call.any_input(0)?.elements()?;
        let sums: &mut [f64] = call.any_output()?.into_elements()?;
        for (block, sum) in blocks.zip(sums) {
            let block_len = self.block_bounds[block + 1] - self.block_bounds[block];
            let (block_gradients, later_gradients) = gradients.split_at(block_len);
            *sum = call.isa().run(SumOfSquares(block_gradients));
            gradients = later_gradients;
        }
        Ok(())
    }
}

/// The kernel that sums the squares of some whole vectors: each lane in `f32`, and then the lanes
/// in `f64`.
struct SumOfSquares<'a>(&'a [f32]);

impl Kernel for SumOfSquares<'_> {
    type Output = f64;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> f64 {
        let mut sums = simd.splat(0.0);
        for values in self.0.chunks_exact(LANES) {
            let values = simd.load(values);
            sums = values.mul_add(values, sums);
        }
        sums.to_array().into_iter().map(f64::from).sum()
    }
}
