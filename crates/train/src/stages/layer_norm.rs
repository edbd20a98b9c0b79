//! The stages for the gradients of a layer norm, `y = z * gain + bias`, where
//! `z = (x - mean) * inverse_std` along the last axis.
//!
//! `x` and `dy` are `[sequences, tokens, channels]`, so that neither is copied if its first two axes
//! have been transposed. Both stages compute a token's statistics again while it is in L1.

use std::sync::Arc;

use bandwise_band::{Call, Stage};
use bandwise_simd::{F32x16, Kernel, Simd, Vector};
use bandwise_tensor::stages::Simple;

use super::formula::parameters_from;
use super::strided::{StridedInput, StridedOutput};
use super::vectors::{for_each_vector, sum_of_lanes};

// The positions of the stages' inputs. Only `input_gradient` has the last two.
const OUTPUT_GRAD: usize = 0;
const INPUT: usize = 1;
const GAIN: usize = 2;
const EARLIER_TERMS: usize = 3;

/// The cost of either stage for one element of `x`, in simple operations.
const OPERATIONS_PER_ELEMENT: f64 = 6.0;
/// The number of tokens in each part of a sum but the last. Changing it changes the sum's bits.
const TOKENS_PER_PART: usize = 64;

/// The stage that computes `dx = (dz - mean(dz) - z * mean(dz * z)) * inverse_std`, where
/// `dz = dy * gain`. Its inputs are `dy`, `x`, the gain, and any earlier terms of `dx` to add to.
pub(crate) fn input_gradient(epsilon: f32) -> Arc<dyn Stage> {
    let compute = move |mut call: Call<'_>| {
        let [gain] = parameters_from(&call, GAIN)?;
        let mut earlier_terms = None;
        if call.optional_input(EARLIER_TERMS).is_some() {
            earlier_terms = Some(StridedInput::from_call(&call, EARLIER_TERMS)?);
        }
        let kernel = InputGradient {
            output_grad: StridedInput::from_call(&call, OUTPUT_GRAD)?,
            input: StridedInput::from_call(&call, INPUT)?,
            gain,
            earlier_terms,
            epsilon,
            input_grad: StridedOutput::from_call(&mut call)?,
        };
        call.isa().run(kernel);
        Ok(())
    };
    let channel_axis = 2..3;
    Arc::new(Simple::new("LayerNormGradient", OPERATIONS_PER_ELEMENT, compute).uncut(channel_axis))
}

/// The number of parts in which [`partial_sums`] takes its sums.
pub(crate) fn part_count(tokens: usize) -> usize {
    tokens.div_ceil(TOKENS_PER_PART)
}

/// The stage that sums `dgain = dy * z` and `dbias = dy` over each part of the tokens. Its inputs
/// are `dy` and `x`, and its two outputs are `[parts, channels]`.
pub(crate) fn partial_sums(epsilon: f32) -> Arc<dyn Stage> {
    let compute = move |mut call: Call<'_>| {
        let output_grad = StridedInput::from_call(&call, OUTPUT_GRAD)?;
        let input = StridedInput::from_call(&call, INPUT)?;
        let mut gain_grads = StridedOutput::from_call(&mut call)?;
        let mut bias_grads = StridedOutput::from_call(&mut call)?;
        for (row, part) in call.region()[0].clone().enumerate() {
            let gain_grad = gain_grads.slice_mut([row], 0..input.channels());
            let bias_grad = bias_grads.slice_mut([row], 0..input.channels());
            call.isa().run(PartSums { output_grad, input, epsilon, part, gain_grad, bias_grad });
        }
        Ok(())
    };
    let operations = OPERATIONS_PER_ELEMENT * TOKENS_PER_PART as f64;
    // The call sees all tokens, since a part finds its own. A row of output is never cut.
    Arc::new(Simple::new("LayerNormSums", operations, compute).reading_whole(0).uncut(1..2))
}

/// The statistics of one token, in every lane.
#[derive(Clone, Copy)]
struct Statistics<V> {
    mean: V,
    inverse_std: V,
}

impl<V: F32x16> Statistics<V> {
    #[inline(always)]
    fn of<S: Simd<F32 = V>>(simd: S, token: &[f32], epsilon: f32) -> Self {
        let zero = simd.splat(0.0);
        let count = token.len() as f32;
        let mut sums = zero;
        for_each_vector!(lanes in token.len() => {
            sums = sums + simd.load_partial(&token[lanes]);
        });
        let mean = simd.splat(sum_of_lanes(sums) / count);

        let mut squares = zero;
        for_each_vector!(lanes in token.len() => {
            // In a partial vector, the spare lanes of both the elements and the means are zero.
            let means = simd.load_partial(&mean.to_array()[..lanes.len()]);
            let deviations = simd.load_partial(&token[lanes]) - means;
            squares = deviations.mul_add(deviations, squares);
        });
        let variance = sum_of_lanes(squares) / count;
        Self { mean, inverse_std: simd.splat(1.0 / (variance + epsilon).sqrt()) }
    }

    /// Computes `z` from `x`.
    #[inline(always)]
    fn standardize(self, x: V) -> V {
        (x - self.mean) * self.inverse_std
    }
}

/// The kernel of [`input_gradient`].
struct InputGradient<'a> {
    output_grad: StridedInput<'a, 2>,
    input: StridedInput<'a, 2>,
    gain: &'a [f32],
    earlier_terms: Option<StridedInput<'a, 2>>,
    epsilon: f32,
    input_grad: StridedOutput<'a, 2>,
}

impl Kernel for InputGradient<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let [sequences, tokens] = self.input_grad.shape();
        for sequence in 0..sequences {
            for token in 0..tokens {
                self.compute_token(simd, [sequence, token]);
            }
        }
    }
}

impl InputGradient<'_> {
    #[inline(always)]
    fn compute_token<S: Simd>(&mut self, simd: S, index: [usize; 2]) {
        let channels = self.gain.len();
        let x = self.input.slice(index, 0..channels);
        let output_grad = self.output_grad.slice(index, 0..channels);
        let input_grad = self.input_grad.slice_mut(index, 0..channels);
        let statistics = Statistics::of(simd, x, self.epsilon);

        // Until the last loop, `input_grad` holds `dz`.
        let mut sums = simd.splat(0.0);
        let mut products = simd.splat(0.0);
        for_each_vector!(lanes in channels => {
            let z = statistics.standardize(simd.load_partial(&x[lanes.clone()]));
            let gain = simd.load_partial(&self.gain[lanes.clone()]);
            let z_grad = simd.load_partial(&output_grad[lanes.clone()]) * gain;
            sums = sums + z_grad;
            products = z_grad.mul_add(z, products);
            z_grad.store_partial(&mut input_grad[lanes]);
        });
        let mean_grad = simd.splat(sum_of_lanes(sums) / channels as f32);
        let mean_product = simd.splat(sum_of_lanes(products) / channels as f32);

        for_each_vector!(lanes in channels => {
            let z = statistics.standardize(simd.load_partial(&x[lanes.clone()]));
            let centred_grad = simd.load_partial(&input_grad[lanes.clone()]) - mean_grad;
            let mut term = (-z).mul_add(mean_product, centred_grad) * statistics.inverse_std;
            if let Some(earlier_terms) = &self.earlier_terms {
                term = term + simd.load_partial(earlier_terms.slice(index, lanes.clone()));
            }
            term.store_partial(&mut input_grad[lanes]);
        });
    }
}

/// The kernel of [`partial_sums`], for one part.
struct PartSums<'a> {
    output_grad: StridedInput<'a, 2>,
    input: StridedInput<'a, 2>,
    epsilon: f32,
    part: usize,
    gain_grad: &'a mut [f32],
    bias_grad: &'a mut [f32],
}

impl Kernel for PartSums<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { output_grad, input, epsilon, part, gain_grad, bias_grad } = self;
        let channels = input.channels();
        let [sequences, sequence_len] = input.shape();
        let first_token = part * TOKENS_PER_PART;
        let end_token = (first_token + TOKENS_PER_PART).min(sequences * sequence_len);

        gain_grad.fill(0.0);
        bias_grad.fill(0.0);
        for token in first_token..end_token {
            let index = [token / sequence_len, token % sequence_len];
            let x = input.slice(index, 0..channels);
            let output_grad = output_grad.slice(index, 0..channels);
            let statistics = Statistics::of(simd, x, epsilon);
            for_each_vector!(lanes in channels => {
                let z = statistics.standardize(simd.load_partial(&x[lanes.clone()]));
                let output_grad = simd.load_partial(&output_grad[lanes.clone()]);
                let gain_grad = &mut gain_grad[lanes.clone()];
                let bias_grad = &mut bias_grad[lanes];
                output_grad.mul_add(z, simd.load_partial(gain_grad)).store_partial(gain_grad);
                (output_grad + simd.load_partial(bias_grad)).store_partial(bias_grad);
            });
        }
    }
}
