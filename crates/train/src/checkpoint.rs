//! The checkpoint: a tensor file, as `docs/formats.md` describes it.

use std::path::Path;

use bandwise_graph::raw;
use bandwise_io::Reader;
use bandwise_storage::{Buffer, Element, ElementType};
use bandwise_tensor::AnyView;
use bandwise_view::View;

use crate::error::{Error, Result};
use crate::parameters::Parameters;
use crate::step::Problem;
use crate::trainer::State;

const VERSION: u64 = 1;
const VERSION_NAME: &str = "bandwise_checkpoint";
const COUNTS: [&str; 6] = ["steps", "epochs", "samples_taken", "samples", "seed", "shuffle"];
const AMOUNTS: [&str; 2] = ["learning_rate", "loss_sum"];
/// Far more than any training takes, and far from overflow.
const MOST_STEPS: u64 = 1 << 48;

/// What decides the order of the samples.
fn order(problem: &Problem) -> [u64; 2] {
    [raw::seed(&problem.options.engine), problem.options.shuffle.into()]
}

/// Each buffer's prefix and parameters: the weights, the averages, and the optimiser's states.
fn groups(problem: &Problem) -> Vec<(&'static str, &Parameters)> {
    let states = problem.options.optimizer.states().iter().map(|&state| (state, &problem.weights));
    [("weight", &problem.weights), ("weight", &problem.averages)]
        .into_iter()
        .chain(states)
        .collect()
}

pub(crate) fn write(path: &Path, problem: &Problem, state: &State) -> Result<()> {
    let [seed, shuffle] = order(problem);
    let counts =
        [state.steps, state.epochs, state.taken as u64, state.samples as u64, seed, shuffle];
    let amounts = [state.learning_rate.into(), state.loss_sum];
    let mut tensors = vec![(VERSION_NAME.to_owned(), AnyView::from(View::scalar(&VERSION)))];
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
    for ((prefix, group), buffer) in groups(problem)
        .into_iter()
        .zip([&state.weights, &state.averages].into_iter().chain(&state.moments))
    {
        tensors.extend(
            group
                .views(buffer)
                .map(|(parameter, view)| (format!("{prefix}/{}", parameter.name), view.into())),
        );
    }
    Ok(bandwise_io::write(path, tensors)?)
}

pub(crate) fn read(path: &Path, problem: &Problem) -> Result<State> {
    let (mut file, refusal) = (Reader::open(path)?, |cause: String| {
        Error::Checkpoint(format!("{}: {cause}", path.display()))
    });
    match scalars::<u64, 1>(&mut file, [VERSION_NAME]) {
        Some([VERSION]) => {}
        Some([other]) => {
            return Err(refusal(format!(
                "the checkpoint has version {other}, and this release reads version {VERSION}"
            )));
        }
        None => return Err(refusal("it is not a checkpoint of training".to_owned())),
    }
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
    let groups = groups(problem);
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
    Ok(State {
        weights: weights?,
        averages: averages?,
        moments: [first?, second?],
        learning_rate,
        steps,
        epochs,
        taken,
        samples,
        loss_sum,
    })
}

fn scalars<T: Element, const N: usize>(file: &mut Reader, names: [&str; N]) -> Option<[T; N]> {
    let found = names.iter().map(|name| file.read(name).ok()?.into_typed::<T>().ok()?.item().ok());
    found.collect::<Option<Vec<T>>>()?.try_into().ok()
}
