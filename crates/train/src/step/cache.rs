//! The compiled steps that a trainer keeps for the shapes of batch that it has met.

use bandwise_tensor::AnyView;

use super::compile::compile;
use super::{CompiledStep, Phase};
use crate::error::Result;
use crate::problem::Problem;
use crate::selection::Selection;

/// The most steps that are kept.
const CAPACITY: usize = 8;

/// The steps that were used most recently.
#[derive(Debug, Default)]
pub(crate) struct StepCache {
    /// The steps, oldest first. Only the last keeps a workspace.
    steps: Vec<CompiledStep>,
}

impl StepCache {
    /// Finds or compiles the step for a batch, and makes it the [prepared](Self::prepared) one.
    pub(crate) fn prepare(
        &mut self,
        problem: &Problem,
        selection: &Selection,
        batch: &[AnyView<'_>],
        phase: Phase,
    ) -> Result<()> {
        if self.steps.last().is_some_and(|step| step.serves(batch, phase)) {
            return Ok(());
        }
        for step in &self.steps {
            step.model.free_workspaces();
        }

        let step = match self.steps.iter().position(|step| step.serves(batch, phase)) {
            Some(index) => self.steps.remove(index),
            None => compile(problem, selection, batch, phase)?,
        };
        if self.steps.len() == CAPACITY {
            self.steps.remove(0);
        }
        self.steps.push(step);
        Ok(())
    }

    /// The step that was prepared last.
    pub(crate) fn prepared(&self) -> &CompiledStep {
        self.steps.last().expect("a step is prepared before it is used")
    }
}
