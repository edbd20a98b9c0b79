//! Convolution of bytes and of `bf16`. Only the layers above use it, and it may change.
//!
//! The output is taken in small rectangles. What one reads is first staged in scratch, with its
//! padding, so every pixel's taps lie at the same offsets. Then it is a product of matrices.

mod block;
mod filter;
mod phase;

use std::ops::Range;
use std::sync::Arc;

use bandwise_matmul::raw::narrow::{Finish, Staging};
use bandwise_view::{DynView, DynViewMut};
pub use filter::NarrowFilter;

use crate::convolution::output_size;
use crate::error::{Error, require};
use crate::outline::Outline;
use crate::patch::check_holds;

/// Part of a batch of images, and the row and column at which it starts. Rows past its end are in
/// its first rows again.
pub type Piece<'a> = (DynView<'a>, [usize; 2]);

/// A filter with its padding, for images of one size.
#[derive(Clone, Debug)]
pub struct NarrowConvolution {
    filter: Arc<NarrowFilter>,
    outline: Outline,
}

/// What a region of the output is computed from.
#[derive(Debug)]
pub struct Request<'a> {
    /// The input's channels are those of the pieces, one after another.
    pub input: &'a [Piece<'a>],
    pub zero: i32,
    /// The channel, row and column at which the region starts.
    pub origin: [usize; 3],
    /// These have just the region's channels.
    pub finish: Finish<'a>,
    pub residuals: [Option<Piece<'a>>; 2],
}

impl NarrowConvolution {
    /// # Errors
    /// As [`Convolution::with_output_padding`](crate::Convolution::with_output_padding).
    pub fn new(
        filter: Arc<NarrowFilter>,
        input: [usize; 2],
        padding: [[usize; 2]; 2],
        extra: [usize; 2],
    ) -> Result<Self, Error> {
        let NarrowFilter { geometry, kernel, channels, .. } = *filter;
        let output = output_size(geometry, kernel, input, padding, extra)?;
        let windows = [0, 1].map(|axis| geometry.window(axis, kernel).padding(padding[axis][0], 0));
        Ok(Self {
            outline: Outline::direct(geometry, channels, windows, [input, output]).by_outputs(),
            filter,
        })
    }

    pub fn filter(&self) -> &NarrowFilter {
        &self.filter
    }

    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// The same, for its input without a border of `[before, after]` zeros on each axis.
    pub fn padded_by(&self, border: [[usize; 2]; 2]) -> Option<Self> {
        Some(Self { outline: self.outline.padded_by(border)?, filter: self.filter.clone() })
    }

    /// The bytes of scratch for a region of up to `[rows, columns]`.
    pub fn scratch_len(&self, region: [usize; 2]) -> usize {
        block::scratch_len(&self.filter, region)
    }

    /// Overwrites `out`, a batch of regions.
    ///
    /// # Errors
    /// If the region is not part of the output or does not start at the filter's channel step, an
    /// operand lacks what it needs or has the wrong type, or `scratch` is too short.
    pub fn compute(
        &self,
        request: &Request<'_>,
        out: DynViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<(), Error> {
        let (Request { input, origin, finish, .. }, [inputs, outputs]) =
            (request, self.filter.channels);
        let (shape, whole) =
            (out.shape(), [outputs, self.outline.output[0], self.outline.output[1]]);
        let range = |axis: usize| origin[axis]..origin[axis].saturating_add(shape[axis + 1]);
        let is_inside = shape.len() == 4 && (0..3).all(|axis| range(axis).end <= whole[axis]);
        require!(
            is_inside
                && origin[0].is_multiple_of(self.filter.channel_step())
                && finish.admits(out.element_type()),
            "{} {shape:?} at {origin:?} is no region of the output {whole:?}",
            out.element_type()
        );
        let holds = |role, (view, origin): &Piece, needed: &[Range<usize>; 2]| {
            require!(
                view.shape().first() == Some(&shape[0]),
                "the {role} has another number of images"
            );
            check_holds(role, (&view.shape()[1..], *origin, true), needed)
        };
        let needed = [0, 1].map(|axis| self.outline.input_range(axis, range(axis + 1)));
        input.iter().try_for_each(|piece| holds("input", piece, &needed))?;
        let channels = input.iter().map(|(view, _)| view.shape()[1]).fold(0, usize::saturating_add);
        require!(
            channels == inputs,
            "the input has {channels} channels, but the weights expect {inputs}"
        );
        let of = input[0].0.element_type();
        require!(input.iter().all(|(view, _)| view.element_type() == of), "the input mixes types");
        for residual in request.residuals.iter().flatten() {
            holds("residual", residual, &[range(1), range(2)])?;
            let fits =
                residual.0.shape()[1] == shape[1] && finish.admits(residual.0.element_type());
            require!(fits, "the residual has other channels or another type than the output");
        }
        let (len, wanted) = (scratch.len(), self.scratch_len([shape[2], shape[3]]));
        require!(len >= wanted, "the scratch has {len} bytes, but {wanted} are needed");
        let staging = Staging::new(&self.filter.panels[0], of, request.zero)?;
        let (region, out) = ([0, 1, 2].map(range), (out.view(), [origin[1], origin[2]]));
        if !region.iter().any(Range::is_empty) {
            block::Job { layer: self, request, staging, needed, region, out }
                .run(&mut scratch[..wanted]);
        }
        Ok(())
    }
}
