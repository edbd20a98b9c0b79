//! An optimiser's step, as a stage that updates all weights in place.

use std::ops::Range;

use bandwise_band::{Call, Load, Stage};
use bandwise_simd::{F32x16, Kernel, LANES, Simd, Vector};
use bandwise_storage::Buffer;
use bandwise_tensor::Executor;
use bandwise_view::{DynView, DynViewMut, View, ViewMut};
use smallvec::SmallVec;

use super::{AdamW, Optimizer, Sgd};
use crate::error::Result;

/// A moment below this becomes zero. One that decays with no gradient would otherwise turn
/// subnormal, and then be slow for many steps.
const SMALLEST_MOMENT: f32 = 1e-34;

/// The most outputs of an update: the weights, and AdamW's two moments.
const MAX_OUTPUTS: usize = 3;

/// One step of an optimiser.
///
/// As a stage, its input is the gradients. Its outputs, which it also reads, are the weights and
/// then the optimiser's moments. All have one axis, which holds whole vectors. Each element is
/// updated by itself, so where that axis is cut changes no bit.
#[derive(Clone, Copy)]
pub(crate) struct Update<'a> {
    pub(crate) optimizer: &'a Optimizer,
    pub(crate) learning_rate: f32,
    /// The factor by which gradients are clipped, which is 1 if they are not.
    pub(crate) gradient_scale: f32,
    /// The number of this step, counted from 1.
    pub(crate) step: u64,
}

impl Update<'_> {
    /// Updates `weights`, and the `moments` that [`Optimizer::moment_names`] lists.
    pub(crate) fn apply(
        &self,
        executor: &Executor,
        gradients: &[f32],
        weights: &mut [f32],
        moments: &mut [Buffer<f32>],
    ) -> Result<()> {
        let shape = [gradients.len()];
        let gradients = DynView::from(View::from_slice(gradients, &shape)?);
        let mut outputs = SmallVec::<[DynViewMut<'_>; MAX_OUTPUTS]>::new();
        outputs.push(ViewMut::from_slice(weights, &shape)?.into());
        for moment in moments {
            outputs.push(ViewMut::from_slice(moment, &shape)?.into());
        }
        executor.run(self, &mut [Some(gradients)], &mut outputs)?;
        Ok(())
    }
}

impl Stage for Update<'_> {
    fn name(&self) -> &'static str {
        match self.optimizer {
            Optimizer::Sgd(_) => "SGD",
            Optimizer::AdamW(_) => "AdamW",
        }
    }

    fn needs(&self, _input: usize, _axis: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn granularity(&self, _axis: usize) -> Option<usize> {
        Some(LANES)
    }

    fn load(&self, size: &[usize]) -> Load {
        let operations_per_weight = match self.optimizer {
            Optimizer::Sgd(_) => 4.0,
            Optimizer::AdamW(_) => 16.0,
        };
        // The planner counts reading the gradient and writing the weight. Besides that, the weight
        // is read, and each moment is read and written.
        let other_accesses = 1 + 2 * self.optimizer.moment_names().len();
        let other_bytes = other_accesses * size_of::<f32>();
        Load::new().operations(operations_per_weight).bytes(other_bytes as f64).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), bandwise_band::Error> {
        let update = *self;
        let gradients = call.any_input(0)?.elements()?;
        let weights = call.any_output()?.into_elements()?;
        match self.optimizer {
            Optimizer::Sgd(options) => {
                let velocities = if self.optimizer.moment_names().is_empty() {
                    None
                } else {
                    Some(call.any_output()?.into_elements()?)
                };
                call.isa().run(SgdKernel { options, update, gradients, weights, velocities });
            }
            Optimizer::AdamW(options) => {
                let averages = call.any_output()?.into_elements()?;
                let average_squares = call.any_output()?.into_elements()?;
                let kernel =
                    AdamWKernel { options, update, gradients, weights, averages, average_squares };
                call.isa().run(kernel);
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn flush_to_zero<V: F32x16>(moment: V) -> V {
    let is_tiny = moment.abs().less(moment.filled(SMALLEST_MOMENT));
    V::select(is_tiny, moment.filled(0.0), moment)
}

/// A step of stochastic gradient descent, for some whole vectors of weights.
struct SgdKernel<'a> {
    options: &'a Sgd,
    update: Update<'a>,
    gradients: &'a [f32],
    weights: &'a mut [f32],
    /// The momentum's buffer, if there is any momentum.
    velocities: Option<&'a mut [f32]>,
}

impl Kernel for SgdKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { options, update, gradients, weights, velocities } = self;
        let nesterov = options.nesterov;
        let momentum = simd.splat(options.momentum);
        let weight_decay = simd.splat(options.weight_decay);
        let gradient_scale = simd.splat(update.gradient_scale);
        let step_size = simd.splat(-update.learning_rate);

        let vectors = weights.chunks_exact_mut(LANES).zip(gradients.chunks_exact(LANES));
        let mut velocities = velocities.map(|velocities| velocities.chunks_exact_mut(LANES));
        for (weights, gradients) in vectors {
            let weight = simd.load(weights);
            let gradient = weight.mul_add(weight_decay, simd.load(gradients) * gradient_scale);

            let mut direction = gradient;
            if let Some(velocities) = velocities.as_mut().and_then(Iterator::next) {
                let velocity = flush_to_zero(simd.load(velocities).mul_add(momentum, gradient));
                velocity.store(velocities);
                direction = if nesterov { velocity.mul_add(momentum, gradient) } else { velocity };
            }
            direction.mul_add(step_size, weight).store(weights);
        }
    }
}

/// A step of AdamW, for some whole vectors of weights.
struct AdamWKernel<'a> {
    options: &'a AdamW,
    update: Update<'a>,
    gradients: &'a [f32],
    weights: &'a mut [f32],
    /// The moving averages of the gradients.
    averages: &'a mut [f32],
    /// The moving averages of the gradients' squares.
    average_squares: &'a mut [f32],
}

impl Kernel for AdamWKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { options, update, gradients, weights, averages, average_squares } = self;
        let [beta1, beta2] = options.betas;
        let average_rate = simd.splat((1.0 - beta1) as f32);
        let square_rate = simd.splat((1.0 - beta2) as f32);
        let epsilon = simd.splat(options.epsilon);
        let gradient_scale = simd.splat(update.gradient_scale);
        let decay = simd.splat(-update.learning_rate * options.weight_decay);

        // Both averages start at zero, and are divided by these corrections to undo that bias. The
        // divisions are folded into the step size and into a factor of the square root.
        let average_correction = 1.0 - libm::pow(beta1, update.step as f64);
        let square_correction = 1.0 - libm::pow(beta2, update.step as f64);
        let step_size = simd.splat((-f64::from(update.learning_rate) / average_correction) as f32);
        let root_correction = simd.splat(square_correction.sqrt().recip() as f32);

        let weights_and_gradients =
            weights.chunks_exact_mut(LANES).zip(gradients.chunks_exact(LANES));
        let moments = averages.chunks_exact_mut(LANES).zip(average_squares.chunks_exact_mut(LANES));
        for ((weights, gradients), (averages, squares)) in weights_and_gradients.zip(moments) {
            let gradient = simd.load(gradients) * gradient_scale;
            let average = move_towards(simd.load(averages), gradient, average_rate);
            let square = move_towards(simd.load(squares), gradient * gradient, square_rate);
            average.store(averages);
            square.store(squares);

            let direction = average / square.sqrt().mul_add(root_correction, epsilon);
            let weight = simd.load(weights);
            let decayed_weight = weight.mul_add(decay, weight);
            direction.mul_add(step_size, decayed_weight).store(weights);
        }
    }
}

/// The next value of a moving average, which goes the fraction `rate` of the way to `sample`.
#[inline(always)]
fn move_towards<V: F32x16>(average: V, sample: V, rate: V) -> V {
    flush_to_zero((sample - average).mul_add(rate, average))
}
