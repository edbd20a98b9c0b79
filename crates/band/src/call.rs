//! What a stage is given to compute one region.

use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, Layout, View, ViewMut, elements_in};
use smallvec::SmallVec;

use crate::stage::needed;
use crate::{Error, Result, Stage};

/// The axis along which a chain's buffers roll.
pub(crate) const ROWS: usize = 2;

/// One of a stage's inputs, or a piece of one. A stage sees only what its region needs of it.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Input<'a> {
    pub index: usize,
    pub view: DynView<'a>,
    /// `None` if the view is the whole input.
    pub(crate) piece: Option<Piece>,
}

/// Where a view lies in a batch of images. Rows past its end are in its first rows again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub(crate) origin: [usize; 4],
    pub(crate) whole: [usize; 4],
}

impl<'a> Input<'a> {
    #[inline]
    pub fn new(index: usize, view: impl Into<DynView<'a>>) -> Self {
        Self { index, view: view.into(), piece: None }
    }

    pub(crate) fn needed(
        &self,
        stage: &dyn Stage,
        region: &[Range<usize>],
        axis: usize,
    ) -> Range<usize> {
        let whole = self.piece.as_ref().map_or(self.view.shape(), |piece| &piece.whole);
        needed(stage, self.index, region, [axis, whole.len()], whole[axis])
    }

    /// Where the view holds a range of the whole input. Rows that wrap reach past its end.
    pub(crate) fn held(&self, axis: usize, range: Range<usize>) -> Range<usize> {
        let Some(Piece { origin, .. }) = self.piece else { return range };
        let [start, end] = [range.start, range.end].map(|at| at.saturating_sub(origin[axis]));
        let first = if axis == ROWS { start % self.view.shape()[ROWS].max(1) } else { start };
        first..first + (end - start)
    }
}

/// Whether axis 1 is innermost.
pub(crate) fn is_channels_last(layout: &Layout) -> bool {
    layout.rank() < 2 || layout.shape()[1] <= 1 || layout.strides()[1] == 1
}

/// One region for a [`Stage`] to compute, with its operands.
#[derive(Debug)]
pub struct Call<'a> {
    pub(crate) isa: Isa,
    pub(crate) stage: &'a dyn Stage,
    pub(crate) region: &'a [Range<usize>],
    /// In the order of their indices.
    pub(crate) inputs: &'a [Input<'a>],
    /// Those not yet taken, last first.
    pub(crate) outputs: SmallVec<[DynViewMut<'a>; 1]>,
    pub(crate) scratch: &'a mut [u8],
}

impl<'a> Call<'a> {
    /// The instruction set to use.
    #[inline]
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The region of the output, as a range for each axis.
    #[inline]
    pub fn region(&self) -> &'a [Range<usize>] {
        self.region
    }

    /// Just the part of an input that the region [needs](Stage::needs). It may have any strides.
    ///
    /// # Errors
    /// If there is no such input, or it holds another type.
    #[inline]
    pub fn input<T: Element>(&self, input: usize) -> Result<View<'a, T>> {
        Ok(self.any_input(input)?.typed()?)
    }

    /// The index at which that part starts along an axis of the whole input.
    pub fn input_start(&self, input: usize, axis: usize) -> usize {
        let input = self.find(input).filter(|input| axis < input.view.shape().len());
        input.map_or(0, |input| input.needed(self.stage, self.region, axis).start)
    }

    /// Takes the region of the output, which may have any strides.
    ///
    /// # Errors
    /// If it has been taken, or holds another type.
    #[inline]
    pub fn output<T: Element>(&mut self) -> Result<ViewMut<'a, T>> {
        Ok(self.any_output()?.typed()?)
    }

    /// Takes the scratch, which is aligned to 64 bytes and holds unspecified values.
    #[inline]
    pub fn scratch<T: Element>(&mut self) -> &'a mut [T] {
        elements_in(std::mem::take(&mut self.scratch))
    }

    #[inline]
    fn find(&self, index: usize) -> Option<&'a Input<'a>> {
        let at = self.inputs.partition_point(|input| input.index < index);
        self.inputs.get(at).filter(|input| input.index == index)
    }
}

#[doc(hidden)]
impl<'a> Call<'a> {
    /// `None` if the input was left out, as one is that a stage finds in its output.
    pub fn optional_input(&self, index: usize) -> Option<DynView<'a>> {
        let input = self.find(index)?;
        let held = |axis, _| input.held(axis, input.needed(self.stage, self.region, axis));
        Some(input.view.clone().crop(held))
    }

    pub fn any_input(&self, index: usize) -> Result<DynView<'a>> {
        let missing = || Error::invalid(self.stage.name(), format_args!("it has no input {index}"));
        self.optional_input(index).ok_or_else(missing)
    }

    /// Takes the next output.
    pub fn any_output(&mut self) -> Result<DynViewMut<'a>> {
        self.outputs.pop().ok_or_else(|| Error::invalid(self.stage.name(), "no output is left"))
    }

    /// The pieces of a batch of images, in the order of their channels, each with the row and
    /// column at which it starts. Rows past a piece's end are in its first rows again.
    pub fn pieces(&self, index: usize) -> impl Iterator<Item = (DynView<'a>, [usize; 2])> {
        self.inputs.iter().filter(move |input| input.index == index).map(|input| {
            let mut origin = [0; 4];
            let view = input.view.clone().crop(|axis, len| {
                let needed = input.needed(self.stage, self.region, axis);
                let held = input.held(axis, needed.clone());
                let wraps = axis == ROWS && held.end > len;
                origin[axis.min(3)] =
                    needed.start.saturating_sub(if wraps { held.start } else { 0 });
                if wraps { 0..len } else { held }
            });
            (view, [origin[2], origin[3]])
        })
    }
}
