//! Runs the pieces of a split graph, and leaves the run to the whole graph's plan if they fail.

use std::sync::Arc;

use bandwise_tensor::AnyTensor;

use super::{Execution, Intermediate};
use crate::error::{Error, Result};
use crate::passes::segment::{Request, Rest};
use crate::passes::split::{Piece, Split};

/// Why the pieces of a split did not compute the graph's outputs.
enum Setback {
    /// A piece could not be lowered in full, since the run takes another branch than the split.
    Unfit,
    Failed(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Execution<'_, '_> {
    /// Computes the outputs of `rest` by the pieces of a split, and returns them in its order.
    ///
    /// If that fails, it returns `None` and leaves the execution as it was, but for updates of
    /// inputs that can be repeated. The whole graph's plan then either succeeds or gives its own
    /// error, which names the node at fault and not its counterpart in a template.
    pub(super) fn run_split(
        &mut self,
        split: &Arc<Split>,
        rest: &Rest,
        is_first: bool,
    ) -> Result<Option<Vec<AnyTensor>>> {
        let earlier_intermediates = self.intermediates.clone();
        match self.run_pieces(split, rest, is_first) {
            Ok(outputs) => return Ok(Some(outputs)),
            Err(Setback::Failed(Error::Cancelled)) => return Err(Error::Cancelled),
            Err(Setback::Failed(_)) => {}
            Err(Setback::Unfit) => self.routine.forget(split),
        }
        self.intermediates = earlier_intermediates;
        Ok(None)
    }

    fn run_pieces(
        &mut self,
        split: &Split,
        rest: &Rest,
        is_first: bool,
    ) -> Result<Vec<AnyTensor>, Setback> {
        for &value in &split.fixed {
            let tensor = self.tensor(value).ok_or(Setback::Unfit)?;
            self.intermediates.insert(value, Intermediate::Constant(tensor));
        }

        let nodes_done = self.routine.whole.nodes.len() - rest.nodes.len();
        let share_of_piece = self.share_of_run(rest.nodes.len()) / split.pieces.len() as f64;
        for (index, piece) in split.pieces.iter().enumerate() {
            self.report_progress(self.share_of_run(nodes_done) + index as f64 * share_of_piece)?;
            self.run_piece(piece, is_first, share_of_piece)?;
        }

        let mut outputs = Vec::with_capacity(rest.outputs.len());
        for &position in &rest.outputs {
            let (_, value) = self.routine.graph.outputs[position];
            outputs.push(self.tensor(value).ok_or(Setback::Unfit)?);
        }
        Ok(outputs)
    }

    fn run_piece(
        &mut self,
        piece: &Piece,
        is_first: bool,
        progress_share: f64,
    ) -> Result<(), Setback> {
        let own_value = |template_value| piece.own_value(template_value);
        let request = Request {
            rest: &piece.template,
            known: &|value| self.known(own_value(value)),
            is_carried: &|value| self.is_carried(own_value(value)),
            output_layouts: None,
            workers: self.context.workers,
            is_first,
        };
        let segment = self.routine.segment(self.context.plans, self.context.target, request)?;
        if segment.kept.len() + segment.folded.len() < piece.template.wanted.len() {
            return Err(Setback::Unfit);
        }

        let kept = self.run_segment(&segment, &own_value, None, progress_share)?;
        self.store_results(&segment, &own_value, kept.into_iter());
        for value in &piece.released {
            self.intermediates.remove(value);
        }
        Ok(())
    }
}
