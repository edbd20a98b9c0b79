//! The checkpoint: a tensor file, as `docs/formats.md` describes it.

use std::path::Path;

use bandwise_graph::raw;
use bandwise_io::Reader;
use bandwise_storage::{Buffer, Element, ElementType};
use bandwise_tensor::AnyView;
use bandwise_view::View;

use crate::checksum::Checksum;
use crate::error::{Error, Result};
use crate::parameters::Parameters;
use crate::selection::{Choice, Selection};
use crate::state::State;
use crate::step::Problem;

const VERSION: u64 = 2;
const VERSION_NAME: &str = "bandwise_checkpoint";
const CHECKSUM_NAME: &str = "checksum";
/// The version that the training began with, which decides how its trained weights are chosen.
const FIRST_VERSION_NAME: &str = "first_version";
const COUNTS: [&str; 6] = ["steps", "epochs", "samples_taken", "samples", "seed", "shuffle"];
const AMOUNTS: [&str; 2] = ["learning_rate", "loss_sum"];
/// Far more than any training takes, and far from overflow.
const MOST_STEPS: u64 = 1 << 48;

/// What decides the order of the samples.
fn order(problem: &Problem) -> [u64; 2] {
    [raw::seed(&problem.options.engine), problem.options.shuffle.into()]
}

/// Each buffer's prefix and parameters: the weights, the averages, and the optimiser's states.
fn groups<'a>(problem: &Problem, selection: &'a Selection) -> Vec<(&'static str, &'a Parameters)> {
    let states =
        problem.options.optimizer.states().iter().map(|&state| (state, &selection.weights));
    [("weight", &selection.weights), ("weight", &selection.averages)]
        .into_iter()
        .chain(states)
        .collect()
}

pub(crate) fn write(
    path: &Path,
    problem: &Problem,
    selection: &Selection,
    state: &State,
) -> Result<()> {
    let [seed, shuffle] = order(problem);
    let counts =
        [state.steps, state.epochs, state.taken as u64, state.samples as u64, seed, shuffle];
    let amounts = [state.learning_rate.into(), state.loss_sum];
    let mut tensors = vec![(VERSION_NAME.to_owned(), AnyView::from(View::scalar(&VERSION)))];
    let first_version = if selection.began_with_version_1 { 1 } else { VERSION };
    tensors.push((FIRST_VERSION_NAME.to_owned(), View::scalar(&first_version).into()));
    tensors.extend(
        COUNTS
            .iter()
            .zip(&counts)
            .map(|(name, count)| (name.to_string(), View::scalar(count).into())),
    );
    tensors.extend(
        AMOUNTS
            .iter()
            .zip(&amounts)
            .map(|(name, amount)| (name.to_string(), View::scalar(amount).into())),
    );
    for ((prefix, group), buffer) in groups(problem, selection)
        .into_iter()
        .zip([&state.weights, &state.averages].into_iter().chain(&state.moments))
    {
        tensors.extend(
            group
                .views(buffer)
                .map(|(parameter, view)| (format!("{prefix}/{}", parameter.name), view.into())),
        );
    }
    let mut checksum = Checksum::default();
    for (name, view) in &tensors {
        checksum.add(name, view.clone())?;
    }
    let checksum = checksum.finish();
    tensors.push((CHECKSUM_NAME.to_owned(), View::scalar(&checksum).into()));
    Ok(bandwise_io::write(path, tensors)?)
}

/// Whether a file holds just what its checksum was made from.
fn is_intact(file: &mut Reader) -> Result<bool> {
    let Some([stored]) = scalars::<u64, 1>(file, [CHECKSUM_NAME]) else { return Ok(false) };
    let names: Vec<String> = file.entries().iter().map(|entry| entry.name().to_owned()).collect();
    let mut checksum = Checksum::default();
    for name in names.iter().filter(|name| *name != CHECKSUM_NAME) {
        checksum.add(name, file.read(name)?.view())?;
    }
    Ok(file.skipped().len() == 0 && checksum.finish() == stored)
}

/// Checks a file's version and checksum, and finds how its trained weights were chosen.
fn verify(file: &mut Reader, refusal: &dyn Fn(String) -> Error) -> Result<Choice> {
    let has_checksum = file.entries().iter().any(|entry| entry.name() == CHECKSUM_NAME);
    let first_version = match scalars::<u64, 1>(file, [VERSION_NAME]) {
        Some([1]) if !has_checksum => Some([1]),
        Some([1 | VERSION]) if is_intact(file)? => scalars::<u64, 1>(file, [FIRST_VERSION_NAME]),
        Some([1 | VERSION]) => {
            return Err(refusal(
                "the checkpoint is damaged: its checksum does not match".to_owned(),
            ));
        }
        Some([other]) => {
            return Err(refusal(format!(
                "the checkpoint has version {other}, and this release reads versions 1 to {VERSION}"
            )));
        }
        None => return Err(refusal("it is not a checkpoint of training".to_owned())),
    };
    if first_version != Some([1]) {
        return Ok(Choice::ByRole);
    }
    let names = file.entries().iter().filter_map(|entry| entry.name().strip_prefix("weight/"));
    Ok(Choice::Version1(names.map(str::to_owned).collect()))
}

pub(crate) fn read(path: &Path, problem: &Problem) -> Result<(Selection, State)> {
    let mut file = Reader::open(path)?;
    let refusal = |cause: String| Error::Checkpoint(format!("{}: {cause}", path.display()));
    let selection = problem.select(&verify(&mut file, &refusal)?)?;
    let numbers = scalars::<u64, 6>(&mut file, COUNTS).zip(scalars::<f64, 2>(&mut file, AMOUNTS));
    let is_sound = |&([steps, epochs, taken, samples, ..], [rate, _]): &([u64; 6], [f64; 2])| {
        steps.max(epochs).max(samples) <= MOST_STEPS
            && taken <= samples
            && (0.0..=f32::MAX.into()).contains(&rate)
    };
    let Some(([steps, epochs, taken, samples, seed, shuffle], [rate, loss_sum])) =
        numbers.filter(is_sound)
    else {
        return Err(refusal("the checkpoint is damaged: its position or its learning rate is missing or out of range".to_owned()));
    };
    if [seed, shuffle] != order(problem) {
        return Err(refusal(format!(
            "it was trained with the seed {seed}, {} shuffling",
            if shuffle == 0 { "without" } else { "with" }
        )));
    }
    let groups = groups(problem, &selection);
    let wanted = groups.iter().flat_map(|(prefix, group)| {
        group.all.iter().map(move |it| (format!("{prefix}/{}", it.name), it.layout.shape()))
    });
    let mut wanted = std::collections::BTreeMap::from_iter(wanted);
    let mut fits = |entry: &bandwise_io::Entry| {
        wanted.remove(entry.name()) == Some(entry.shape())
            && entry.element_type() == ElementType::F32
    };
    let mut held = file.entries().iter().filter(|entry| entry.name().contains('/'));
    let stray = held.find(|entry| !fits(entry)).map(|entry| entry.name().to_owned());
    if let Some(name) = stray.or(wanted.into_keys().next()) {
        return Err(refusal(format!(
            "it is of another model, other frozen weights or another optimiser, since {name:?} does not match"
        )));
    }
    let mut buffers = groups.iter().map(|(prefix, group)| {
        group.gathered(|it| Ok(file.read(&format!("{prefix}/{}", it.name))?))
    });
    let [weights, averages, first, second] =
        [(); 4].map(|()| buffers.next().unwrap_or(Ok(Buffer::default())));
    let (learning_rate, taken, samples) = (rate as f32, taken as usize, samples as usize);
    let state = State {
        weights: weights?,
        averages: averages?,
        moments: [first?, second?],
        learning_rate,
        steps,
        epochs,
        taken,
        samples,
        loss_sum,
    };
    Ok((selection, state))
}

fn scalars<T: Element, const N: usize>(file: &mut Reader, names: [&str; N]) -> Option<[T; N]> {
    let found = names.iter().map(|name| file.read(name).ok()?.into_typed::<T>().ok()?.item().ok());
    found.collect::<Option<Vec<T>>>()?.try_into().ok()
}
