//! The model that computes one batch's loss and gradients, and how it is run.

mod cache;
mod compile;

use bandwise_graph::{Dim, Model, Port, RunOptions};
use bandwise_storage::Buffer;
use bandwise_tensor::{AnyView, AnyViewMut};
use bandwise_view::ViewMut;
use smallvec::SmallVec;

pub(crate) use self::cache::StepCache;
use crate::error::Result;
use crate::selection::Selection;
use crate::state::State;

/// The most scalar outputs of a step: the loss, and the two [`LabelCounts`].
const MAX_SCALARS: usize = 3;

/// What a step is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The step computes gradients, with dropout and perhaps the batch's statistics.
    Training,
    /// The step computes only its scores, with running averages and without dropout.
    Evaluation,
}

/// The numbers that a step reports about its batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scores {
    pub(crate) loss: f32,
    /// The counts of labels, if the target is labels.
    pub(crate) labels: Option<LabelCounts>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LabelCounts {
    /// How many labels are not ignored.
    pub(crate) counted: f32,
    /// How many of the counted labels the largest logit gets right.
    pub(crate) correct: f32,
}

/// Where a training step writes its tensors. They are apart from the [`State`], so that a step that
/// fails changes nothing.
#[derive(Debug)]
pub(crate) struct StepBuffers {
    pub(crate) gradients: Buffer<f32>,
    /// What the running averages become if the step succeeds.
    pub(crate) next_averages: Buffer<f32>,
}

impl StepBuffers {
    pub(crate) fn new(selection: &Selection) -> Result<Self> {
        let gradients = selection.weights.zeros()?;
        let next_averages = selection.averages.zeros()?;
        Ok(Self { gradients, next_averages })
    }
}

/// A model for batches of one type and shape.
///
/// Its inputs are the batch, the trained weights and the running averages. Its outputs are the
/// loss, the two [`LabelCounts`] if the target is labels, and in training the gradients and the
/// next running averages. All are in that order.
#[derive(Debug)]
pub(crate) struct CompiledStep {
    model: Model,
    phase: Phase,
    classes: Option<usize>,
}

impl CompiledStep {
    /// The number of classes, if the target is labels.
    pub(crate) fn classes(&self) -> Option<usize> {
        self.classes
    }

    /// Whether the step was compiled for this phase, and for the types and shapes of this batch.
    fn serves(&self, batch: &[AnyView<'_>], phase: Phase) -> bool {
        self.phase == phase
            && batch.iter().zip(self.model.inputs()).all(|(view, port)| is_exactly_for(port, view))
    }

    /// Runs the step, with `seed` for its random numbers. In training it fills `buffers`.
    pub(crate) fn run(
        &self,
        batch: &[AnyView<'_>],
        selection: &Selection,
        state: &State,
        buffers: &mut StepBuffers,
        seed: u64,
    ) -> Result<Scores> {
        let weights = selection.weights.views(&state.weights);
        let averages = selection.averages.views(&state.averages);
        let parameters = weights.chain(averages).map(|(_, view)| AnyView::from(view));
        let inputs = batch.iter().cloned().chain(parameters);

        let mut scores = Scores { loss: 0.0, labels: self.classes.map(|_| LabelCounts::default()) };
        let mut scalars = SmallVec::<[AnyViewMut<'_>; MAX_SCALARS]>::new();
        scalars.push(scalar_view(&mut scores.loss)?);
        if let Some(labels) = &mut scores.labels {
            scalars.push(scalar_view(&mut labels.counted)?);
            scalars.push(scalar_view(&mut labels.correct)?);
        }
        let gradients = selection.weights.views_mut(&mut buffers.gradients);
        let next_averages = selection.averages.views_mut(&mut buffers.next_averages);
        let tensors = gradients.chain(next_averages).map(|(_, view)| AnyViewMut::from(view));
        let outputs = scalars.into_iter().chain(tensors);

        // In evaluation the model has only the scalar outputs, so the zip below drops the buffers.
        let input_names = self.model.inputs().iter().map(Port::name);
        let output_names = self.model.outputs().iter().map(Port::name);
        let options = RunOptions::new().seed(seed);
        self.model.run_into_with(input_names.zip(inputs), output_names.zip(outputs), &options)?;
        Ok(scores)
    }
}

/// Whether a port has a view's type, and its shape with every length fixed.
fn is_exactly_for(port: &Port, view: &AnyView<'_>) -> bool {
    let port_dims = port.shape().expect("a step's inputs have shapes");
    let view_dims = view.shape().iter().map(|&len| Dim::Fixed(len));
    port.element_type() == view.element_type() && view_dims.eq(port_dims.iter().cloned())
}

fn scalar_view(number: &mut f32) -> Result<AnyViewMut<'_>> {
    Ok(ViewMut::from_slice(std::slice::from_mut(number), &[])?.into())
}
