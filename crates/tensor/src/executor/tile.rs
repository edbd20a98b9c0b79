use std::ops::Range;

use bandwise_ops::Operand;
use bandwise_plan::Plan;
use bandwise_storage::Element;
use bandwise_view::{Shape, View, ViewMut};

use crate::Error;

/// Computes one tile of an output.
pub(super) type Leaf<'a, T> = dyn Fn(&Tile<'_>, ViewMut<'_, T>) -> Result<(), Error> + Sync + 'a;

/// Where a leaf's part lies in the whole output. All three are empty if it is the whole.
#[derive(Default)]
pub(super) struct Tile<'a> {
    origin: &'a [usize],
    lengths: &'a [usize],
    whole: &'a [usize],
}

impl Tile<'_> {
    /// Calls `leaf` on each tile of the plan, and hands the plan back.
    pub(super) fn walk<T: Element>(
        plan: Plan,
        out: ViewMut<'_, T>,
        leaf: &Leaf<'_, T>,
    ) -> Result<Plan, Error> {
        if plan.is_parallel() {
            let whole = Shape::from_slice(out.shape());
            plan.grid().walk(out, |origin, out| {
                leaf(&Tile { origin, lengths: &Shape::from_slice(out.shape()), whole: &whole }, out)
            })?;
        } else {
            leaf(&Tile::default(), out)?;
        }
        Ok(plan)
    }

    /// The index at which the tile starts on an axis.
    pub(super) fn start(&self, axis: usize) -> usize {
        self.origin.get(axis).copied().unwrap_or(0)
    }

    /// The axes that are cut, with the tile's range on each.
    fn cuts(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let is_cut = |&axis: &usize| self.lengths[axis] != self.whole[axis];
        let range = |axis: usize| (axis, self.origin[axis]..self.origin[axis] + self.lengths[axis]);
        (0..self.whole.len()).filter(is_cut).map(range)
    }

    /// The tile's part of a view whose last axes match the output's. An axis that is not cut may
    /// have any length, and one that is cut may have length 1, to broadcast.
    pub(super) fn of<'a, T>(&self, view: &View<'a, T>) -> Result<View<'a, T>, Error> {
        let mut view = view.clone();
        for (axis, range) in self.cuts() {
            if let Some(axis) = (axis + view.rank()).checked_sub(self.whole.len())
                && view.shape()[axis] != 1
            {
                view = view.narrow(axis, range)?;
            }
        }
        Ok(view)
    }

    pub(super) fn of_operand<'a, T>(
        &self,
        operand: &Operand<'a, T>,
    ) -> Result<Operand<'a, T>, Error> {
        Ok(match operand {
            Operand::View(view) => Operand::View(self.of(view)?),
            Operand::Output => Operand::Output,
        })
    }

    /// The tile's part of a view, cut only on the first `axes` axes.
    pub(super) fn of_leading<'a, T>(
        &self,
        view: &View<'a, T>,
        axes: usize,
    ) -> Result<View<'a, T>, Error> {
        self.of_axes(view, |axis| axis < axes)
    }

    /// The tile's part of a view, cut only on the axes that it shares with the output.
    pub(super) fn of_axes<'a, T>(
        &self,
        view: &View<'a, T>,
        shared: impl Fn(usize) -> bool,
    ) -> Result<View<'a, T>, Error> {
        let mut cuts = self.cuts().filter(|(axis, _)| shared(*axis));
        Ok(cuts.try_fold(view.clone(), |view, (axis, range)| view.narrow(axis, range))?)
    }
}
