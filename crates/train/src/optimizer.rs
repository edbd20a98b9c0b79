//! The optimisers and their options.
//!
//! All weights lie in one buffer, and so do their gradients. So the norm of the gradients and the
//! update of the weights are one stage each.

mod gradient_norm;
mod update;

pub(crate) use self::gradient_norm::GradientNorm;
pub(crate) use self::update::Update;
use crate::error::{Result, require};

/// How weights follow their gradients. Names, meanings and defaults are PyTorch's.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Optimizer {
    /// Stochastic gradient descent.
    Sgd(Sgd),
    /// Adam, with a weight decay that is decoupled from the gradient.
    AdamW(AdamW),
}

/// The options of [`Optimizer::Sgd`].
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Sgd {
    momentum: f32,
    nesterov: bool,
    weight_decay: f32,
}

impl Sgd {
    /// Plain gradient descent, with no momentum and no weight decay.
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

    /// Chooses the multiple of each weight that is added to its gradient.
    pub fn weight_decay(self, weight_decay: f32) -> Self {
        Self { weight_decay, ..self }
    }
}

/// The options of [`Optimizer::AdamW`].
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
    /// The defaults: betas of 0.9 and 0.999, an epsilon of 1e-8, and a weight decay of 0.01.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the decay rates of the moving averages of the gradient and of its square.
    pub fn betas(self, betas: [f64; 2]) -> Self {
        Self { betas, ..self }
    }

    /// Chooses what is added to the root of the average square, before dividing by it.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Chooses the weight decay. Each step shrinks a weight by this fraction times the learning rate.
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

impl Optimizer {
    /// Refuses options that are out of range.
    pub(crate) fn check(&self) -> Result<()> {
        match *self {
            Self::Sgd(Sgd { momentum, weight_decay, .. }) => {
                check_amount("momentum", momentum)?;
                check_amount("weight decay", weight_decay)
            }
            Self::AdamW(AdamW { betas, epsilon, weight_decay }) => {
                require!(
                    betas.iter().all(|beta| (0.0..1.0).contains(beta)),
                    Invalid,
                    "the betas are {betas:?}, but must be from 0 up to 1"
                );
                require!(epsilon > 0.0, Invalid, "the epsilon is {epsilon}, but must be positive");
                check_amount("epsilon", epsilon)?;
                check_amount("weight decay", weight_decay)
            }
        }
    }

    /// The moments that the optimiser keeps for each weight, as a checkpoint names them.
    pub(crate) fn moment_names(&self) -> &'static [&'static str] {
        match self {
            Self::Sgd(sgd) if sgd.momentum == 0.0 => &[],
            Self::Sgd(_) => &["momentum"],
            Self::AdamW(_) => &["average", "average_square"],
        }
    }
}

/// Refuses an option, such as a learning rate, that is negative or not finite.
pub(crate) fn check_amount(name: &str, amount: f32) -> Result<()> {
    require!(
        amount.is_finite() && amount >= 0.0,
        Invalid,
        "the {name} is {amount}, but must be finite and not negative"
    );
    Ok(())
}
