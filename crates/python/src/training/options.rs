//! The options of a training, as `bandwise._training` hands them over.

use bandwise::train::{AdamW, BatchNorms, CrossEntropy, Loss, Optimizer, Sgd, TrainOptions};
use pyo3::prelude::*;

use crate::errors::{Error, Result};

/// The keyword arguments of `bandwise.Trainer`, as a dictionary.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(super) struct Settings {
    loss: LossSetting,
    optimizer: OptimizerSetting,
    learning_rate: f32,
    target: String,
    batch_size: Option<usize>,
    shuffle: bool,
    drop_last: bool,
    clip_norm: Option<f32>,
    only: Vec<String>,
    unfreeze: Vec<String>,
    freeze: Vec<String>,
    batch_norms: String,
}

/// The name of a loss, or one of the classes `CrossEntropy` and `OutputLoss`.
#[derive(FromPyObject)]
enum LossSetting {
    Name(String),
    CrossEntropy { label_smoothing: f32, ignore_index: i64 },
    OutputLoss { output: String },
}

/// One of the classes `Sgd` and `AdamW`.
#[derive(FromPyObject)]
enum OptimizerSetting {
    Sgd { momentum: f32, nesterov: bool, weight_decay: f32 },
    AdamW { betas: [f64; 2], epsilon: f32, weight_decay: f32 },
}

impl Settings {
    pub(super) fn convert(self) -> Result<TrainOptions> {
        let batch_norms = match self.batch_norms.as_str() {
            "model" => BatchNorms::AsModel,
            "batch" => BatchNorms::Batch,
            "frozen" => BatchNorms::Frozen,
            other => {
                let problem =
                    format!("batch_norms is {other:?}, but must be model, batch or frozen");
                return Err(Error::input(problem));
            }
        };
        let mut options = TrainOptions::new(self.loss.convert()?, self.optimizer.convert())
            .learning_rate(self.learning_rate)
            .target(self.target)
            .shuffle(self.shuffle)
            .drop_last(self.drop_last)
            .batch_norms(batch_norms);
        if let Some(batch_size) = self.batch_size {
            options = options.batch_size(batch_size);
        }
        if let Some(norm) = self.clip_norm {
            options = options.clip_norm(norm);
        }

        // A later choice of weights overrides an earlier one.
        if !self.only.is_empty() {
            options = options.freeze("*");
        }
        for pattern in self.only.into_iter().chain(self.unfreeze) {
            options = options.unfreeze(pattern);
        }
        for pattern in self.freeze {
            options = options.freeze(pattern);
        }
        Ok(options)
    }
}

impl LossSetting {
    fn convert(self) -> Result<Loss> {
        Ok(match self {
            Self::Name(name) => match name.as_str() {
                "cross_entropy" => CrossEntropy::new().into(),
                "bce" => Loss::BinaryCrossEntropy,
                "mse" => Loss::MeanSquared,
                "mae" => Loss::MeanAbsolute,
                _ => {
                    let names = "cross_entropy, bce, mse or mae";
                    return Err(Error::input(format!("loss is {name:?}, but must be {names}")));
                }
            },
            Self::CrossEntropy { label_smoothing, ignore_index } => CrossEntropy::new()
                .label_smoothing(label_smoothing)
                .ignore_index(ignore_index)
                .into(),
            Self::OutputLoss { output } => Loss::Output(output),
        })
    }
}

impl OptimizerSetting {
    fn convert(self) -> Optimizer {
        match self {
            Self::Sgd { momentum, nesterov, weight_decay } => {
                Sgd::new().momentum(momentum).nesterov(nesterov).weight_decay(weight_decay).into()
            }
            Self::AdamW { betas, epsilon, weight_decay } => {
                AdamW::new().betas(betas).epsilon(epsilon).weight_decay(weight_decay).into()
            }
        }
    }
}
