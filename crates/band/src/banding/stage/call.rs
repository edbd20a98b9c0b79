//! What a stage is given to compute one region.

use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, View, ViewMut, elements_in};
use smallvec::SmallVec;

use super::Stage;
use super::input::Input;
use crate::axes::{COLUMNS, ROWS};
use crate::error::{Error, Result};

/// One region for a [`Stage`] to compute, with its operands.
#[derive(Debug)]
pub struct Call<'a> {
    pub(crate) isa: Isa,
    pub(crate) stage: &'a dyn Stage,
    pub(crate) region: &'a [Range<usize>],
    /// The inputs, sorted by index. The pieces of one input are in the order of their channels.
    pub(crate) inputs: &'a [Input<'a>],
    /// The outputs that have not been taken yet, with the next one at the end.
    pub(crate) output_stack: SmallVec<[DynViewMut<'a>; 1]>,
    pub(crate) scratch: &'a mut [u8],
}

/// Some channels of an input that is a batch of images, from [`Call::pieces`].
#[derive(Clone, Debug)]
pub struct InputPiece<'a> {
    /// The elements. If the piece wraps round a rolling buffer, the rows after the view's last are
    /// in its first rows again.
    pub view: DynView<'a>,
    /// The row and the column of the whole input at which the view starts.
    pub origin: [usize; 2],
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

    /// The needed part of an input, whatever its element type.
    ///
    /// # Errors
    /// If there is no such input.
    pub fn any_input(&self, input: usize) -> Result<DynView<'a>> {
        self.optional_input(input).ok_or_else(|| {
            Error::invalid(self.stage.name(), format_args!("it has no input {input}"))
        })
    }

    /// The needed part of an input, or `None` if the caller left that input out. A caller does so,
    /// for example, when the output already holds the input and the stage is to work in place.
    pub fn optional_input(&self, input: usize) -> Option<DynView<'a>> {
        let input = self.find_input(input)?;
        let part = input.view.clone().crop(|axis, _| {
            let needed = input.needed(self.stage, self.region, axis);
            input.range_in_view(axis, needed)
        });
        Some(part)
    }

    /// The index at which the needed part of an input starts, along an axis of the whole input.
    pub fn input_start(&self, input: usize, axis: usize) -> usize {
        match self.find_input(input) {
            Some(input) if axis < input.view.shape().len() => {
                input.needed(self.stage, self.region, axis).start
            }
            _ => 0,
        }
    }

    /// The needed parts of an input's pieces, in the order of their channels. This is how a stage
    /// that [reads pieces](Stage::reads_pieces) gets a batch of images.
    pub fn pieces(&self, input: usize) -> impl Iterator<Item = InputPiece<'a>> {
        let pieces = self.inputs.iter().filter(move |piece| piece.index == input);
        pieces.map(|piece| self.needed_part_of_piece(piece))
    }

    /// Takes the region of the next output, which may have any strides.
    ///
    /// # Errors
    /// If every output has been taken, or this one holds another type.
    #[inline]
    pub fn output<T: Element>(&mut self) -> Result<ViewMut<'a, T>> {
        Ok(self.any_output()?.typed()?)
    }

    /// Takes the region of the next output, whatever its element type.
    ///
    /// # Errors
    /// If every output has been taken.
    pub fn any_output(&mut self) -> Result<DynViewMut<'a>> {
        self.output_stack
            .pop()
            .ok_or_else(|| Error::invalid(self.stage.name(), "no output is left"))
    }

    /// Takes the scratch, which is aligned to 64 bytes and holds unspecified values.
    #[inline]
    pub fn scratch<T: Element>(&mut self) -> &'a mut [T] {
        elements_in(std::mem::take(&mut self.scratch))
    }

    /// The input that has this index, or its first piece.
    #[inline]
    fn find_input(&self, index: usize) -> Option<&'a Input<'a>> {
        let position = self.inputs.partition_point(|input| input.index < index);
        self.inputs.get(position).filter(|input| input.index == index)
    }

    #[inline]
    fn needed_part_of_piece(&self, piece: &Input<'a>) -> InputPiece<'a> {
        let mut top = 0;
        let mut left = 0;
        let view = piece.view.clone().crop(|axis, len| {
            let needed = piece.needed(self.stage, self.region, axis);
            let in_view = piece.range_in_view(axis, needed.clone());
            if axis == ROWS && in_view.end > len {
                // The needed rows wrap, so the stage gets the whole rolling buffer.
                top = needed.start.saturating_sub(in_view.start);
                return 0..len;
            }
            if axis == ROWS {
                top = needed.start;
            } else if axis >= COLUMNS {
                left = needed.start;
            }
            in_view
        });
        InputPiece { view, origin: [top, left] }
    }
}
