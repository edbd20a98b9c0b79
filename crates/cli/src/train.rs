//! `bandwise train`.

mod destinations;
mod overview;
mod progress;

use std::io::{self, Write};
use std::path::PathBuf;

use bandwise::graph::{Graph, Port};
use bandwise::onnx::WriteOptions;
use bandwise::train::{
    AdamW, BatchNorms, CrossEntropy, Dataset, Error, Evaluation, Loss, Optimizer, Sgd,
    TrainOptions, Trainer,
};
use clap::{Args, ValueEnum, value_parser};
use serde_json::json;

use self::progress::Progress;
use crate::Result;
use crate::engine::Engine;
use crate::error::in_file;
use crate::inputs::{self, InputFile};
use crate::measure::{mebibytes, peak_resident_bytes, timed};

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

    fn train(&self) -> Result<String> {
        destinations::check(&self.output, self.checkpoint.as_deref())?;
        let graph = self.engine.read_options()?.evaluation_mode(false).read(&self.model)?;
        let ports: Vec<Port> = graph.inputs().map(|(port, _)| port.clone()).collect();
        let mut trainer = self.start_or_resume(graph)?;
        let data = self.read_dataset(&self.inputs, &ports)?;
        let mut validation_data = None;
        if !self.validation.is_empty() {
            validation_data = Some(self.read_dataset(&self.validation, &ports)?);
        }

        if !self.json {
            // A closed pipe must not end the training.
            _ = write!(io::stdout(), "{}", overview::text(&trainer));
        }
        let progress = self.run_epochs(&mut trainer, &data, validation_data.as_ref())?;

        let mut report = overview::json(&trainer);
        progress.add_to_report(&mut report);
        self.save(trainer)?;
        report["peak_rss_mib"] = json!(peak_resident_bytes().map(mebibytes));
        // Without `--json`, the progress has been printed already, and nothing is left to print.
        Ok(if self.json { format!("{report}\n") } else { String::new() })
    }

    fn start_or_resume(&self, graph: Graph) -> Result<Trainer> {
        let options = self.train_options(&graph)?;
        let existing_checkpoint = self.checkpoint.as_ref().filter(|path| path.exists());
        let trainer = match existing_checkpoint {
            None => Trainer::new(graph, options),
            Some(path) if self.resume => Trainer::from_checkpoint(graph, options, path),
            Some(path) => {
                return Err(in_file(
                    path,
                    "it exists; add --resume to go on from it, or remove it",
                ));
            }
        };
        trainer.map_err(|cause| match cause {
            // These errors name their own file.
            Error::Checkpoint(_) | Error::File(_) => cause.into(),
            _ => in_file(&self.model, cause),
        })
    }

    fn train_options(&self, graph: &Graph) -> Result<TrainOptions> {
        let first_output = graph.outputs().next().map_or("", |(port, _)| port.name());
        let batch_norms = match self.batch_norms {
            Statistics::Model => BatchNorms::AsModel,
            Statistics::Batch => BatchNorms::Batch,
            Statistics::Frozen => BatchNorms::Frozen,
        };
        let mut options = TrainOptions::new(self.loss(first_output)?, self.optimizer()?)
            .learning_rate(self.learning_rate)
            .target(&self.target)
            .shuffle(!self.no_shuffle)
            .drop_last(self.drop_last)
            .batch_norms(batch_norms)
            .engine(self.engine.options()?);
        if let Some(norm) = self.clip_norm {
            options = options.clip_norm(norm);
        }
        if let Some(batch_size) = self.batch_size {
            options = options.batch_size(batch_size as usize);
        }

        // A later choice of weights overrides an earlier one.
        if !self.only.is_empty() {
            options = options.freeze("*");
        }
        for name in self.only.iter().chain(&self.unfreeze) {
            options = options.unfreeze(name);
        }
        for name in &self.freeze {
            options = options.freeze(name);
        }
        Ok(options)
    }

    fn loss(&self, first_output: &str) -> Result<Loss> {
        let has_cross_entropy_option =
            self.label_smoothing.is_some() || self.ignore_index.is_some();
        if has_cross_entropy_option && self.loss != LossName::CrossEntropy {
            return Err("--label-smoothing and --ignore-index are for --loss cross-entropy".into());
        }
        Ok(match self.loss {
            LossName::CrossEntropy => self.cross_entropy().into(),
            LossName::Bce => Loss::BinaryCrossEntropy,
            LossName::Mse => Loss::MeanSquared,
            LossName::Mae => Loss::MeanAbsolute,
            LossName::Model => Loss::Output(first_output.to_owned()),
        })
    }

    fn cross_entropy(&self) -> CrossEntropy {
        let mut loss = CrossEntropy::new();
        if let Some(share) = self.label_smoothing {
            loss = loss.label_smoothing(share);
        }
        if let Some(label) = self.ignore_index {
            loss = loss.ignore_index(label);
        }
        loss
    }

    fn optimizer(&self) -> Result<Optimizer> {
        match self.optimizer {
            OptimizerName::Sgd if self.epsilon.is_none() => Ok(self.sgd().into()),
            OptimizerName::Adamw if self.momentum.is_none() => Ok(self.adamw().into()),
            _ => {
                Err("--momentum is for --optimizer sgd, and --epsilon for --optimizer adamw".into())
            }
        }
    }

    fn sgd(&self) -> Sgd {
        let mut sgd = Sgd::new();
        if let Some(momentum) = self.momentum {
            sgd = sgd.momentum(momentum);
        }
        if let Some(decay) = self.weight_decay {
            sgd = sgd.weight_decay(decay);
        }
        sgd
    }

    fn adamw(&self) -> AdamW {
        let mut adamw = AdamW::new();
        if let Some(decay) = self.weight_decay {
            adamw = adamw.weight_decay(decay);
        }
        if let Some(epsilon) = self.epsilon {
            adamw = adamw.epsilon(epsilon);
        }
        adamw
    }

    fn read_dataset(&self, files: &[InputFile], ports: &[Port]) -> Result<Dataset> {
        let files: Vec<InputFile> = files.iter().map(|file| file.or_named(&self.target)).collect();
        Ok(Dataset::new(inputs::read_tensors(&files, ports)?)?)
    }

    /// Takes steps until the last epoch has ended, with checkpoints and validation on the way.
    fn run_epochs(
        &self,
        trainer: &mut Trainer,
        data: &Dataset,
        validation_data: Option<&Dataset>,
    ) -> Result<Progress> {
        let epochs = u64::from(self.epochs);
        let prints_epochs = !self.json;
        let mut progress = Progress::new(trainer, data, epochs, prints_epochs)?;
        // Faults of the validation data show now, and not after an epoch.
        if let Some(validation) = validate(trainer, validation_data)? {
            progress.add_epoch(trainer.epochs(), None, Some(validation));
        }

        while trainer.epochs() < epochs {
            let (step, ms) = timed(|| Ok(trainer.advance(data)?))?;
            progress.add_step(step.loss, ms);

            let ends_epoch = step.epoch_loss.is_some();
            let ends_interval =
                self.checkpoint_every.is_some_and(|steps| trainer.steps().is_multiple_of(steps));
            if let Some(path) = &self.checkpoint
                && (ends_epoch || ends_interval)
            {
                trainer.save_checkpoint(path)?;
            }
            if ends_epoch {
                let validation = validate(trainer, validation_data)?;
                progress.add_epoch(trainer.epochs(), step.epoch_loss, validation);
            }
        }
        Ok(progress)
    }

    fn save(&self, trainer: Trainer) -> Result<()> {
        if !destinations::is_onnx(&self.output) {
            return Ok(trainer.save_weights(&self.output)?);
        }
        let tuned = trainer.tuned_weights()?;
        drop(trainer);
        // With `--compute`, some of the weights that were given may lie outside the trained part.
        let options = WriteOptions::new().weights(self.engine.weights()?).weights(tuned);
        Ok(options.write(&self.model, &self.output)?)
    }
}

/// Evaluates the weights on the validation data, if there is any.
fn validate(trainer: &mut Trainer, data: Option<&Dataset>) -> Result<Option<Evaluation>> {
    let Some(data) = data else { return Ok(None) };
    match trainer.evaluate(data) {
        Ok(evaluation) => Ok(Some(evaluation)),
        Err(cause) => Err(format!("in the validation data: {cause}").into()),
    }
}
