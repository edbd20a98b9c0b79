//! The optimisers, each one pass over all weights.

use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector};

use crate::error::{Result, require};

/// The most weights of one task.
const RUN: usize = 1 << 14;

/// How weights follow their gradients. Names, meanings and defaults are PyTorch's.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Optimizer {
    /// Stochastic gradient descent.
    Sgd(Sgd),
    /// Adam, with its weight decay apart from the gradient.
    AdamW(AdamW),
}

/// Options of [`Optimizer::Sgd`].
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Sgd {
    momentum: f32,
    nesterov: bool,
    weight_decay: f32,
}

impl Sgd {
    /// No momentum and no weight decay.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses how much of the last step's direction stays.
    pub fn momentum(self, momentum: f32) -> Self {
        Self { momentum, ..self }
    }

    /// Says whether the momentum looks a step ahead.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    /// Adds each weight, times this, to its gradient.
    pub fn weight_decay(self, weight_decay: f32) -> Self {
        Self { weight_decay, ..self }
    }
}

/// Options of [`Optimizer::AdamW`].
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct AdamW {
    betas: [f64; 2],
    epsilon: f32,
    weight_decay: f32,
}

impl Default for AdamW {
    fn default() -> Self {
        Self { betas: [0.9, 0.999], epsilon: 1e-8, weight_decay: 0.01 }
    }
}

impl AdamW {
    /// Betas of 0.9 and 0.999, an epsilon of 1e-8, and a weight decay of 0.01.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses how much stays of the averages of the gradient and of its square.
    pub fn betas(self, betas: [f64; 2]) -> Self {
        Self { betas, ..self }
    }

    /// Chooses what is added to the root of the second average.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Each step takes this, times the learning rate, of each weight away.
    pub fn weight_decay(self, weight_decay: f32) -> Self {
        Self { weight_decay, ..self }
    }
}

impl From<Sgd> for Optimizer {
    fn from(options: Sgd) -> Self {
        Self::Sgd(options)
    }
}

impl From<AdamW> for Optimizer {
    fn from(options: AdamW) -> Self {
        Self::AdamW(options)
    }
}

/// What one step does, besides what the optimiser's options say.
#[derive(Clone, Copy)]
pub(crate) struct Update {
    pub(crate) isa: Isa,
    pub(crate) learning_rate: f32,
    /// The factor by which gradients are clipped.
    pub(crate) factor: f32,
    /// Counted from 1.
    pub(crate) step: u64,
}

pub(crate) fn check_amount(name: &str, amount: f32) -> Result<()> {
    require!(
        amount.is_finite() && amount >= 0.0,
        Invalid,
        "the {name} is {amount}, but must be finite and not negative"
    );
    Ok(())
}

impl Optimizer {
    pub(crate) fn check(&self) -> Result<()> {
        match self {
            Self::Sgd(sgd) => check_amount("momentum", sgd.momentum)
                .and(check_amount("weight decay", sgd.weight_decay)),
            Self::AdamW(AdamW { betas, epsilon, weight_decay }) => {
                require!(
                    betas.iter().all(|beta| (0.0..1.0).contains(beta)),
                    Invalid,
                    "the betas are {betas:?}, but must be from 0 up to 1"
                );
                require!(*epsilon > 0.0, Invalid, "the epsilon is {epsilon}, but must be positive");
                check_amount("epsilon", *epsilon).and(check_amount("weight decay", *weight_decay))
            }
        }
    }

    /// What it keeps for each weight, as a checkpoint names it.
    pub(crate) fn states(&self) -> &'static [&'static str] {
        match self {
            Self::Sgd(sgd) if sgd.momentum == 0.0 => &[],
            Self::Sgd(_) => &["momentum"],
            Self::AdamW(_) => &["average", "average_square"],
        }
    }

    /// All slices are whole vectors. A state that it does not keep is empty.
    pub(crate) fn update(
        &self,
        update: Update,
        weights: &mut [f32],
        gradients: &[f32],
        [first, second]: [&mut [f32]; 2],
    ) {
        let len = weights.len();
        if len > RUN {
            let half = (len / 2).next_multiple_of(LANES);
            let (weights, [first, second]) = (
                weights.split_at_mut(half),
                [first, second].map(|it| it.split_at_mut(half.min(it.len()))),
            );
            rayon_core::join(
                || self.update(update, weights.0, &gradients[..half], [first.0, second.0]),
                || self.update(update, weights.1, &gradients[half..], [first.1, second.1]),
            );
        } else {
            update.isa.run(Pass { optimizer: self, update, weights, gradients, first, second });
        }
    }
}

struct Pass<'a> {
    optimizer: &'a Optimizer,
    update: Update,
    weights: &'a mut [f32],
    gradients: &'a [f32],
    first: &'a mut [f32],
    second: &'a mut [f32],
}

/// A state that decays with no gradient would turn subnormal, and then be slow for many steps.
#[inline(always)]
fn flushed<V: F32x16>(state: V) -> V {
    V::select(state.abs().less(state.filled(1e-34)), state.filled(0.0), state)
}

impl Kernel for Pass<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self {
            optimizer,
            update: Update { learning_rate: rate, factor, step, .. },
            weights,
            gradients,
            first,
            second,
        } = self;
        let pairs = weights.chunks_exact_mut(LANES).zip(gradients.chunks_exact(LANES));
        let mut first = first.chunks_exact_mut(LANES);
        match *optimizer {
            Optimizer::Sgd(Sgd { momentum, nesterov, weight_decay }) => {
                for (weights, gradients) in pairs {
                    let weight = simd.load(weights);
                    let mut direction = weight.mul_add(
                        simd.splat(weight_decay),
                        simd.load(gradients) * simd.splat(factor),
                    );
                    if let Some(state) = first.next() {
                        let velocity =
                            flushed(simd.load(state).mul_add(simd.splat(momentum), direction));
                        velocity.store(state);
                        direction = if nesterov {
                            velocity.mul_add(simd.splat(momentum), direction)
                        } else {
                            velocity
                        };
                    }
                    direction.mul_add(simd.splat(-rate), weight).store(weights);
                }
            }
            Optimizer::AdamW(AdamW { betas, epsilon, weight_decay }) => {
                let (corrections, shares) = (
                    betas.map(|beta| 1.0 - libm::pow(beta, step as f64)),
                    betas.map(|beta| (1.0 - beta) as f32),
                );
                let (stride, unbias) = (
                    (-f64::from(rate) / corrections[0]) as f32,
                    corrections[1].sqrt().recip() as f32,
                );
                for ((weights, gradients), (first, second)) in
                    pairs.zip(first.zip(second.chunks_exact_mut(LANES)))
                {
                    let (gradient, weight) =
                        (simd.load(gradients) * simd.splat(factor), simd.load(weights));
                    let average = flushed(
                        (gradient - simd.load(first))
                            .mul_add(simd.splat(shares[0]), simd.load(first)),
                    );
                    let square = flushed(
                        (gradient * gradient - simd.load(second))
                            .mul_add(simd.splat(shares[1]), simd.load(second)),
                    );
                    average.store(first);
                    square.store(second);
                    let direction =
                        average / square.sqrt().mul_add(simd.splat(unbias), simd.splat(epsilon));
                    direction
                        .mul_add(
                            simd.splat(stride),
                            weight.mul_add(simd.splat(-rate * weight_decay), weight),
                        )
                        .store(weights);
                }
            }
        }
    }
}

/// The sum of the squares of some whole vectors, by a tree that follows from their number alone.
pub(crate) fn sum_of_squares(isa: Isa, values: &[f32]) -> f64 {
    struct Squares<'a>(&'a [f32]);

    impl Kernel for Squares<'_> {
        type Output = f64;

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) -> f64 {
            let mut sum = simd.splat(0.0);
            for values in self.0.chunks_exact(LANES) {
                sum = simd.load(values).mul_add(simd.load(values), sum);
            }
            sum.to_array().into_iter().map(f64::from).sum()
        }
    }

    if values.len() <= RUN {
        return isa.run(Squares(values));
    }
    let (earlier, later) = values.split_at((values.len() / 2).next_multiple_of(LANES));
    let (earlier, later) =
        rayon_core::join(|| sum_of_squares(isa, earlier), || sum_of_squares(isa, later));
    earlier + later
}
