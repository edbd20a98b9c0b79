//! Writes and reads a checkpoint, which is a tensor file as `docs/formats.md` describes it.

mod checksum;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use bandwise_io::Reader;
use bandwise_storage::{Buffer, Element, ElementType};
use bandwise_tensor::AnyView;
use bandwise_view::View;

use self::checksum::Checksum;
use crate::error::{Error, Result};
use crate::options::TrainOptions;
use crate::parameters::{Parameter, Parameters};
use crate::problem::Problem;
use crate::selection::{Choice, Selection};
use crate::state::{Progress, State};

/// The version that this release writes.
const VERSION: u64 = 2;
/// The largest count of steps, epochs or samples that is believed. It is far more than any training
/// takes, and far from overflow.
const MAX_COUNT: u64 = 1 << 48;

/// The names of a checkpoint's tensors.
mod names {
    pub(super) const VERSION: &str = "bandwise_checkpoint";
    pub(super) const CHECKSUM: &str = "checksum";
    /// The version that the training began with, which decides how its trained weights are chosen.
    pub(super) const FIRST_VERSION: &str = "first_version";
    pub(super) const STEPS: &str = "steps";
    pub(super) const EPOCHS: &str = "epochs";
    pub(super) const SAMPLES_TAKEN: &str = "samples_taken";
    pub(super) const SAMPLES: &str = "samples";
    pub(super) const SEED: &str = "seed";
    pub(super) const SHUFFLE: &str = "shuffle";
    pub(super) const LEARNING_RATE: &str = "learning_rate";
    pub(super) const LOSS_SUM: &str = "loss_sum";
    /// The group of the trained weights and the running averages. Each moment is another group.
    pub(super) const WEIGHT_GROUP: &str = "weight";
}

/// What stands between a group and a parameter in a tensor's name. No scalar's name holds it.
const GROUP_SEPARATOR: char = '/';

/// The name of a parameter's tensor in a group, such as `weight/fc.bias`.
fn tensor_name(group: &str, parameter: &Parameter) -> String {
    format!("{group}{GROUP_SEPARATOR}{}", parameter.name)
}

/// The options that decide the order of the samples, as a checkpoint stores them.
#[derive(PartialEq)]
struct SampleOrder {
    seed: u64,
    /// This is 1 with shuffling, and 0 without.
    shuffle: u64,
}

impl SampleOrder {
    fn new(options: &TrainOptions) -> Self {
        Self { seed: options.engine.chosen_seed(), shuffle: options.shuffle.into() }
    }
}

/// Writes a checkpoint of the current version, whole or not at all.
pub(crate) fn write(
    path: &Path,
    problem: &Problem,
    selection: &Selection,
    state: &State,
) -> Result<()> {
    let progress = &state.progress;
    let order = SampleOrder::new(&problem.options);
    let first_version = if selection.began_with_version_1 { 1 } else { VERSION };
    let integers = [
        (names::VERSION, VERSION),
        (names::FIRST_VERSION, first_version),
        (names::STEPS, progress.steps),
        (names::EPOCHS, progress.epochs),
        (names::SAMPLES_TAKEN, progress.samples_taken as u64),
        (names::SAMPLES, progress.data_len as u64),
        (names::SEED, order.seed),
        (names::SHUFFLE, order.shuffle),
    ];
    let floats = [
        (names::LEARNING_RATE, f64::from(progress.learning_rate)),
        (names::LOSS_SUM, progress.loss_sum),
    ];

    let mut tensors: Vec<(String, AnyView<'_>)> = Vec::new();
    for (name, integer) in &integers {
        tensors.push((name.to_string(), View::scalar(integer).into()));
    }
    for (name, float) in &floats {
        tensors.push((name.to_string(), View::scalar(float).into()));
    }
    tensors.extend(group_tensors(names::WEIGHT_GROUP, &selection.weights, &state.weights));
    tensors.extend(group_tensors(names::WEIGHT_GROUP, &selection.averages, &state.averages));
    for (group, moment) in problem.options.optimizer.moment_names().iter().zip(&state.moments) {
        tensors.extend(group_tensors(group, &selection.weights, moment));
    }

    let mut checksum = Checksum::default();
    for (name, view) in &tensors {
        checksum.add(name, view.clone())?;
    }
    let checksum = checksum.finish();
    tensors.push((names::CHECKSUM.to_owned(), View::scalar(&checksum).into()));
    Ok(bandwise_io::write(path, tensors)?)
}

/// The tensors in one buffer of the state, each with the name that it has in a checkpoint.
fn group_tensors<'a>(
    group: &'a str,
    parameters: &'a Parameters,
    buffer: &'a [f32],
) -> impl Iterator<Item = (String, AnyView<'a>)> {
    parameters.views(buffer).map(|(parameter, view)| (tensor_name(group, parameter), view.into()))
}

/// Reads a checkpoint of any known version, and refuses one that is not of this problem.
pub(crate) fn read(path: &Path, problem: &Problem) -> Result<(Selection, State)> {
    let mut checkpoint = CheckpointReader { path, file: Reader::open(path)? };
    let selection = problem.select(&checkpoint.verify_and_read_choice()?)?;
    let progress = checkpoint.read_progress(&problem.options)?;

    let moment_names = problem.options.optimizer.moment_names();
    checkpoint.check_tensors_match(&selection, moment_names)?;
    let weights = checkpoint.read_group(names::WEIGHT_GROUP, &selection.weights)?;
    let averages = checkpoint.read_group(names::WEIGHT_GROUP, &selection.averages)?;
    let mut moments = Vec::new();
    for group in moment_names {
        moments.push(checkpoint.read_group(group, &selection.weights)?);
    }
    Ok((selection, State { weights, averages, moments, progress }))
}

/// An open file that is meant to be a checkpoint.
struct CheckpointReader<'a> {
    path: &'a Path,
    file: Reader,
}

impl CheckpointReader<'_> {
    fn refusal(&self, cause: impl Display) -> Error {
        Error::Checkpoint(format!("{}: {cause}", self.path.display()))
    }

    fn tensor_names(&self) -> impl Iterator<Item = &str> {
        self.file.entries().iter().map(|entry| entry.name())
    }

    /// Reads a tensor of one element. The result is `None` unless there is one, of type `T`.
    fn scalar<T: Element>(&mut self, name: &str) -> Option<T> {
        let tensor = self.file.read(name).ok()?;
        tensor.into_typed::<T>().ok()?.item().ok()
    }

    /// Checks the version and the checksum, and finds how the trained weights were chosen.
    fn verify_and_read_choice(&mut self) -> Result<Choice> {
        let Some(version) = self.scalar::<u64>(names::VERSION) else {
            return Err(self.refusal("it is not a checkpoint of training"));
        };
        if !(1..=VERSION).contains(&version) {
            return Err(self.refusal(format!(
                "the checkpoint has version {version}, and this release reads versions 1 to {VERSION}"
            )));
        }

        // Version 1 had no checksum. A file that has one and claims that version is still checked,
        // since its version may be what is damaged.
        let has_checksum = self.tensor_names().any(|name| name == names::CHECKSUM);
        if version == 1 && !has_checksum {
            return Ok(self.choice_of_version_1());
        }
        if !self.is_intact()? {
            return Err(self.refusal("the checkpoint is damaged: its checksum does not match"));
        }
        match self.scalar::<u64>(names::FIRST_VERSION) {
            Some(1) => Ok(self.choice_of_version_1()),
            _ => Ok(Choice::ByRole),
        }
    }

    /// The choice for a training that began with version 1: it goes on with the weights that the
    /// file holds, and no others.
    fn choice_of_version_1(&self) -> Choice {
        let prefix = format!("{}{GROUP_SEPARATOR}", names::WEIGHT_GROUP);
        let weight_names = self.tensor_names().filter_map(|name| name.strip_prefix(&prefix));
        Choice::Version1(weight_names.map(str::to_owned).collect())
    }

    /// Whether the file holds just what its checksum was made from.
    fn is_intact(&mut self) -> Result<bool> {
        let Some(stored_checksum) = self.scalar::<u64>(names::CHECKSUM) else {
            return Ok(false);
        };
        let tensor_names: Vec<String> = self.tensor_names().map(str::to_owned).collect();
        let mut checksum = Checksum::default();
        for name in &tensor_names {
            if name != names::CHECKSUM {
                checksum.add(name, self.file.read(name)?.view())?;
            }
        }
        Ok(self.file.skipped().len() == 0 && checksum.finish() == stored_checksum)
    }

    /// Reads the training's progress, and checks that `options` take the samples in its order.
    fn read_progress(&mut self, options: &TrainOptions) -> Result<Progress> {
        let (Some(progress), Some(order)) = (self.valid_progress(), self.sample_order()) else {
            return Err(self.refusal(
                "the checkpoint is damaged: its position or its learning rate is missing or out of \
                 range",
            ));
        };
        if order != SampleOrder::new(options) {
            let seed = order.seed;
            let with = if order.shuffle == 0 { "without" } else { "with" };
            let cause = format!("it was trained with the seed {seed}, {with} shuffling");
            return Err(self.refusal(cause));
        }
        Ok(progress)
    }

    /// The stored progress, or `None` if any of its numbers is missing or out of range.
    fn valid_progress(&mut self) -> Option<Progress> {
        let steps: u64 = self.scalar(names::STEPS)?;
        let epochs: u64 = self.scalar(names::EPOCHS)?;
        let samples_taken: u64 = self.scalar(names::SAMPLES_TAKEN)?;
        let data_len: u64 = self.scalar(names::SAMPLES)?;
        let learning_rate: f64 = self.scalar(names::LEARNING_RATE)?;
        let loss_sum: f64 = self.scalar(names::LOSS_SUM)?;

        let is_valid = steps.max(epochs).max(data_len) <= MAX_COUNT
            && samples_taken <= data_len
            && (0.0..=f64::from(f32::MAX)).contains(&learning_rate);
        is_valid.then_some(Progress {
            learning_rate: learning_rate as f32,
            steps,
            epochs,
            samples_taken: samples_taken as usize,
            data_len: data_len as usize,
            loss_sum,
        })
    }

    fn sample_order(&mut self) -> Option<SampleOrder> {
        Some(SampleOrder { seed: self.scalar(names::SEED)?, shuffle: self.scalar(names::SHUFFLE)? })
    }

    /// Checks that the file's groups hold exactly the tensors of this selection and these moments.
    fn check_tensors_match(&self, selection: &Selection, moment_names: &[&str]) -> Result<()> {
        let mut expected_shapes = BTreeMap::new();
        for parameter in selection.parameters() {
            expected_shapes.insert(tensor_name(names::WEIGHT_GROUP, parameter), parameter.shape());
        }
        for group in moment_names {
            for parameter in selection.weights.iter() {
                expected_shapes.insert(tensor_name(group, parameter), parameter.shape());
            }
        }

        for entry in self.file.entries() {
            if !entry.name().contains(GROUP_SEPARATOR) {
                continue;
            }
            let expected_shape = expected_shapes.remove(entry.name());
            if expected_shape != Some(entry.shape()) || entry.element_type() != ElementType::F32 {
                return Err(self.mismatch(entry.name()));
            }
        }
        match expected_shapes.keys().next() {
            Some(missing_name) => Err(self.mismatch(missing_name)),
            None => Ok(()),
        }
    }

    fn mismatch(&self, tensor_name: &str) -> Error {
        self.refusal(format!(
            "it is of another model, other frozen weights or another optimiser, since \
             {tensor_name:?} does not match"
        ))
    }

    /// Reads the tensors that a group has for some parameters into one buffer.
    fn read_group(&mut self, group: &str, parameters: &Parameters) -> Result<Buffer<f32>> {
        parameters.gather(|parameter| Ok(self.file.read(&tensor_name(group, parameter))?))
    }
}
