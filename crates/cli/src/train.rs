//! `bandwise train`.

mod overview;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use bandwise::graph::Port;
use bandwise::io::Format;
use bandwise::onnx::WriteOptions;
use bandwise::train::{
    AdamW, BatchNorms, CrossEntropy, Dataset, Error, Loss, Optimizer, Sgd, TrainOptions, Trainer,
};
use clap::{Args, ValueEnum, value_parser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use crate::Result;
use crate::bench::peak_resident_bytes;
use crate::engine::Engine;
use crate::inputs::{self, InputFile};
use crate::statistics::milliseconds;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LossName {
    /// Of logits with their classes on axis 1, against integer labels or probabilities
    CrossEntropy,
    /// Binary cross-entropy of logits
    Bce,
    /// The mean squared error
    Mse,
    /// The mean absolute error
    Mae,
    /// The mean of the first output, which is the model's own loss
    Model,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OptimizerName {
    Sgd,
    Adamw,
}

#[derive(Clone, Copy, ValueEnum)]
enum Statistics {
    /// As each norm's training_mode says
    Model,
    /// The batch's, which update the running averages
    Batch,
    /// The running averages, which stay as they are
    Frozen,
}

/// Train or fine-tune a model's parameters
#[derive(Args)]
#[command(after_help = "\
Examples:
  bandwise train net.onnx --input data.npz --target label --output tuned.onnx --epochs 5
  bandwise train resnet.onnx -i pets.npz --target label -o head.safetensors --only fc --validation test.npz
  bandwise train unet.onnx -i scans.npz --target mask -o unet.safetensors --loss bce --checkpoint state.safetensors --resume")]
pub(crate) struct Train {
    /// The ONNX file
    model: PathBuf,
    /// A file of tensors, or one array, named as the model's inputs and the target. The first axis
    /// counts samples. May be repeated
    #[arg(short, long = "input", value_name = "[NAME=]FILE", required = true)]
    inputs: Vec<InputFile>,
    /// The tensor of the data that the model's first output should match
    #[arg(long, value_name = "NAME", default_value = "target")]
    target: String,
    /// An .onnx file for the tuned model, in evaluation mode. Or a .safetensors or .npz file for all
    /// float weights, as `run --weights` takes them
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Data as for --input, to measure the loss on after each epoch
    #[arg(long, value_name = "[NAME=]FILE")]
    validation: Vec<InputFile>,
    /// What to make small
    #[arg(long, default_value = "cross-entropy")]
    loss: LossName,
    /// The share of each target that cross-entropy spreads over all classes [default: 0]
    #[arg(long, value_name = "X")]
    label_smoothing: Option<f32>,
    /// The label that cross-entropy ignores [default: -100]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    ignore_index: Option<i64>,
    /// How the weights follow their gradients
    #[arg(long, default_value = "adamw")]
    optimizer: OptimizerName,
    /// The size of a step. A resumed run keeps its checkpoint's
    #[arg(long, value_name = "X", default_value_t = 1e-3)]
    learning_rate: f32,
    /// The momentum of sgd [default: 0]
    #[arg(long, value_name = "X")]
    momentum: Option<f32>,
    /// The weight decay [default: 0 for sgd, 0.01 for adamw]
    #[arg(long, value_name = "X")]
    weight_decay: Option<f32>,
    /// The epsilon of adamw [default: 1e-8]
    #[arg(long, value_name = "X")]
    epsilon: Option<f32>,
    /// Scale each step's gradients down to at most this norm
    #[arg(long, value_name = "X")]
    clip_norm: Option<f32>,
    /// The samples of one step [default: the model's batch size if that is fixed, or else 32]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    batch_size: Option<u32>,
    /// How many times to go through the data, counting those of a checkpoint
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    epochs: u32,
    /// Take the samples in the data's order
    #[arg(long)]
    no_shuffle: bool,
    /// Leave out each epoch's last batch if it is short
    #[arg(long)]
    drop_last: bool,
    /// Train only the weights with this name or under it, as fc.weight is under fc. A * at the end
    /// matches any rest. May be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Also train such weights. One that is kept as a constant, such as a scalar, needs its whole
    /// name; may be repeated
    #[arg(long, value_name = "NAME")]
    unfreeze: Vec<String>,
    /// Keep such weights as they are; may be repeated
    #[arg(long, value_name = "NAME")]
    freeze: Vec<String>,
    /// The statistics that batch norms use
    #[arg(long, value_name = "WHICH", default_value = "model")]
    batch_norms: Statistics,
    /// A .safetensors file to write the state of the training to, after each epoch
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Also write it every N steps
    #[arg(long, value_name = "N", requires = "checkpoint", value_parser = value_parser!(u64).range(1..))]
    checkpoint_every: Option<u64>,
    /// Go on from that file, if it exists
    #[arg(long, requires = "checkpoint")]
    resume: bool,
    /// Print one JSON object, with trained, averaged, kept, batch_size, losses, steps_ms, epochs and peak_rss_mib
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: Engine,
}

impl Train {
    pub(crate) fn execute(&self) -> Result<String> {
        self.engine.in_pool(|| self.train())
    }

    fn loss(&self, first_output: &str) -> Result<Loss> {
        if self.loss != LossName::CrossEntropy
            && (self.label_smoothing.is_some() || self.ignore_index.is_some())
        {
            return Err("--label-smoothing and --ignore-index are for --loss cross-entropy".into());
        }
        Ok(match self.loss {
            LossName::CrossEntropy => {
                let options = self
                    .label_smoothing
                    .into_iter()
                    .fold(CrossEntropy::new(), CrossEntropy::label_smoothing);
                self.ignore_index.into_iter().fold(options, CrossEntropy::ignore_index).into()
            }
            LossName::Bce => Loss::BinaryCrossEntropy,
            LossName::Mse => Loss::MeanSquared,
            LossName::Mae => Loss::MeanAbsolute,
            LossName::Model => Loss::Output(first_output.to_owned()),
        })
    }

    fn optimizer(&self) -> Result<Optimizer> {
        let decay = self.weight_decay.into_iter();
        match (self.optimizer, self.momentum, self.epsilon) {
            (OptimizerName::Sgd, momentum, None) => Ok(decay
                .fold(Sgd::new().momentum(momentum.unwrap_or(0.0)), Sgd::weight_decay)
                .into()),
            (OptimizerName::Adamw, None, epsilon) => Ok(epsilon
                .into_iter()
                .fold(decay.fold(AdamW::new(), AdamW::weight_decay), AdamW::epsilon)
                .into()),
            _ => {
                Err("--momentum is for --optimizer sgd, and --epsilon for --optimizer adamw".into())
            }
        }
    }

    fn trainer(&self) -> Result<(Trainer, Vec<Port>)> {
        let graph = self.engine.read_options()?.evaluation_mode(false).read(&self.model)?;
        let first_output = graph.outputs().next().map_or("", |(port, _)| port.name());
        let mut options = TrainOptions::new(self.loss(first_output)?, self.optimizer()?)
            .learning_rate(self.learning_rate)
            .target(&self.target)
            .shuffle(!self.no_shuffle)
            .drop_last(self.drop_last)
            .batch_norms(match self.batch_norms {
                Statistics::Model => BatchNorms::AsModel,
                Statistics::Batch => BatchNorms::Batch,
                Statistics::Frozen => BatchNorms::Frozen,
            })
            .engine(self.engine.options()?);
        options = self.clip_norm.into_iter().fold(options, TrainOptions::clip_norm);
        if let Some(batch_size) = self.batch_size {
            options = options.batch_size(batch_size as usize);
        }
        if !self.only.is_empty() {
            options = self.only.iter().fold(options.freeze("*"), TrainOptions::unfreeze);
        }
        options = self.unfreeze.iter().fold(options, TrainOptions::unfreeze);
        options = self.freeze.iter().fold(options, TrainOptions::freeze);
        let ports = graph.inputs().map(|(port, _)| port.clone()).collect();
        let trainer = match &self.checkpoint {
            Some(path) if path.exists() && self.resume => {
                Trainer::from_checkpoint(graph, options, path)
            }
            Some(path) if path.exists() => {
                return Err(format!(
                    "{}: it exists; add --resume to go on from it, or remove it",
                    path.display()
                )
                .into());
            }
            _ => Trainer::new(graph, options),
        };
        match trainer {
            Ok(trainer) => Ok((trainer, ports)),
            // These name their own file.
            Err(cause @ (Error::Checkpoint(_) | Error::File(_))) => Err(cause.into()),
            Err(cause) => Err(format!("{}: {cause}", self.model.display()).into()),
        }
    }

    fn save(&self, trainer: Trainer) -> Result<()> {
        if !is_onnx(&self.output) {
            return Ok(trainer.save_weights(&self.output)?);
        }
        let tuned = trainer.tuned_weights()?;
        drop(trainer);
        // With `--compute`, some of the weights that were given may lie outside the trained part.
        let options = WriteOptions::new().weights(self.engine.weights()?).weights(tuned);
        Ok(options.write(&self.model, &self.output)?)
    }

    fn train(&self) -> Result<String> {
        if !is_onnx(&self.output) {
            check_tensor_format(
                &self.output,
                "the output must be an .onnx, .safetensors or .npz file",
            )?;
        }
        check_destination(&self.output)?;
        if let Some(path) = &self.checkpoint {
            check_tensor_format(path, "a checkpoint must be a .safetensors or .npz file")?;
            check_destination(path)?;
        }
        if self.checkpoint.as_ref() == Some(&self.output) {
            return Err("--output and --checkpoint must be different files".into());
        }
        let (mut trainer, ports) = self.trainer()?;
        let read = |files: &[InputFile]| -> Result<Dataset> {
            let files = Vec::from_iter(files.iter().map(|file| file.or_named(&self.target)));
            Ok(Dataset::new(inputs::read_all(&files, &ports)?)?)
        };
        let (data, validation) = (
            read(&self.inputs)?,
            (!self.validation.is_empty()).then(|| read(&self.validation)).transpose()?,
        );
        if !self.json {
            _ = write!(io::stdout(), "{}", overview::text(&trainer));
        }
        let style =
            ProgressStyle::with_template("{wide_bar} step {pos} of {len}, loss {msg}, {eta} left")?;
        let bar =
            ProgressBar::new(trainer.steps_per_epoch(&data).saturating_mul(self.epochs.into()));
        let bar = bar
            .with_style(style)
            .with_position(trainer.steps())
            .with_finish(ProgressFinish::AndClear);
        let (mut losses, mut steps_ms, mut epochs) = (Vec::new(), Vec::new(), Vec::new());
        let mut report = |trainer: &mut Trainer, loss: Option<f32>| -> Result<()> {
            let evaluation = validation.as_ref().map(|data| trainer.evaluate(data)).transpose();
            let evaluation =
                evaluation.map_err(|cause| format!("in the validation data: {cause}"))?;
            let (epoch, validation_loss, accuracy) = (
                trainer.epochs(),
                evaluation.map(|it| it.loss),
                evaluation.and_then(|it| it.accuracy),
            );
            epochs.push(json!({ "epoch": epoch, "loss": loss, "validation_loss": validation_loss, "validation_accuracy": accuracy }));
            let parts = [
                loss.map(|loss| format!("loss {loss:.5}")),
                validation_loss.map(|loss| format!("validation loss {loss:.5}")),
                accuracy.map(|share| format!("accuracy {:.2}%", 100.0 * share)),
            ];
            if !self.json {
                _ = bar.suspend(|| {
                    writeln!(
                        io::stdout(),
                        "Epoch {epoch}: {}",
                        Vec::from_iter(parts.into_iter().flatten()).join(", ")
                    )
                });
            }
            Ok(())
        };
        // Faults of the validation data show now, and not after an epoch.
        if validation.is_some() {
            report(&mut trainer, None)?;
        }
        while trainer.epochs() < self.epochs.into() {
            let started = Instant::now();
            let step = trainer.advance(&data)?;
            steps_ms.push(milliseconds(started.elapsed()));
            losses.push(step.loss);
            bar.set_message(format!("{:.4}", step.loss));
            bar.inc(1);
            let is_due = step.epoch_loss.is_some()
                || self.checkpoint_every.is_some_and(|steps| trainer.steps().is_multiple_of(steps));
            self.checkpoint
                .iter()
                .filter(|_| is_due)
                .try_for_each(|path| trainer.save_checkpoint(path))?;
            if step.epoch_loss.is_some() {
                report(&mut trainer, step.epoch_loss)?;
            }
        }
        let mut report = overview::json(&trainer);
        self.save(trainer)?;
        let peak_rss_mib = peak_resident_bytes().map(|bytes| bytes as f64 / f64::from(1 << 20));
        report["losses"] = json!(losses);
        report["steps_ms"] = json!(steps_ms);
        report["epochs"] = json!(epochs);
        report["peak_rss_mib"] = json!(peak_rss_mib);
        Ok(if self.json { format!("{report}\n") } else { String::new() })
    }
}

fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

/// Refuses a file that cannot hold several tensors.
fn check_tensor_format(path: &Path, refusal: &str) -> Result<()> {
    match Format::for_writing(path) {
        Ok(Format::Npz | Format::Safetensors) => Ok(()),
        _ => Err(format!("{}: {refusal}", path.display()).into()),
    }
}

/// Refuses now what would otherwise fail after hours of training.
fn check_destination(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    if path.is_dir() || folder.is_some_and(|folder| !folder.is_dir()) {
        Err(format!("{}: it is a folder, or its folder does not exist", path.display()).into())
    } else {
        Ok(())
    }
}
