//! A low-precision filter applied to images of one size, and the check of each request.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use bandwise_matmul::low_precision::Staging;
use bandwise_view::{DynView, DynViewMut};

use super::filter::LowPrecisionFilter;
use super::job::Job;
use super::request::{Piece, Request};
use super::sizes;
use super::stage::Input;
use super::winograd::{self, Winograd};
use crate::descriptor::Descriptor;
use crate::error::{Error, require};
use crate::patch::Extent;
use crate::ranges::Rectangle;

/// A [`LowPrecisionFilter`] with its padding, for input images of one size.
#[derive(Clone, Debug)]
pub struct LowPrecisionConvolution {
    filter: Arc<LowPrecisionFilter>,
    descriptor: Descriptor,
    /// Whether Winograd's method pays for an output of this size. Each region then chooses again.
    winograd_pays: bool,
}

impl LowPrecisionConvolution {
    /// A convolution of an input of `[rows, columns]` with `[[top, bottom], [left, right]]`
    /// padding. If it is transposed, its output ends with `output_padding` more rows and columns.
    ///
    /// # Errors
    /// As for [`Convolution::with_output_padding`](crate::Convolution::with_output_padding).
    pub fn new(
        filter: Arc<LowPrecisionFilter>,
        input: [usize; 2],
        padding: [[usize; 2]; 2],
        output_padding: [usize; 2],
    ) -> Result<Self, Error> {
        let descriptor = Descriptor::direct(filter.layout, input, padding, output_padding)?;
        let winograd_pays =
            filter.winograd.is_some_and(|winograd| winograd.pays(descriptor.output));
        Ok(Self { filter, descriptor, winograd_pays })
    }

    /// The filter that is applied.
    #[must_use]
    pub fn filter(&self) -> &LowPrecisionFilter {
        &self.filter
    }

    /// The convolution without its weights, for a scheduler.
    #[must_use]
    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// The convolution that gives the same output from the input without a border of zeros, if
    /// there is one. [`Descriptor::padded_by`] has the details.
    #[must_use]
    pub fn padded_by(&self, border: [[usize; 2]; 2]) -> Option<Self> {
        Some(Self { descriptor: self.descriptor.padded_by(border)?, ..self.clone() })
    }

    /// The bytes of scratch for an output region of up to `[rows, columns]`.
    #[must_use]
    pub fn scratch_len(&self, region: [usize; 2]) -> usize {
        let direct = sizes::scratch_len(&self.filter, region);
        self.winograd().map_or(direct, |winograd| direct.max(winograd.scratch_len(region)))
    }

    /// The rows and the columns that are computed together. A region of whole tiles wastes no work.
    #[must_use]
    pub fn tile(&self) -> usize {
        if self.winograd_pays { winograd::TILE } else { 1 }
    }

    /// In an output region of `[rows, columns]`, the multiply-adds of a direct convolution that
    /// take the time of one in `f32`.
    #[must_use]
    pub fn speedup(&self, region: [usize; 2]) -> f64 {
        if self.filter.is_depthwise() {
            return 1.0;
        }
        let direct = self.filter.panels[0].speedup();
        self.winograd_for(region).map_or(direct, |winograd| direct / winograd.cost(region))
    }

    /// Winograd's method, if any region may take it.
    fn winograd(&self) -> Option<Winograd> {
        self.filter.winograd.filter(|_| self.winograd_pays)
    }

    /// Winograd's method, if it computes a region of `[rows, columns]`.
    fn winograd_for(&self, region: [usize; 2]) -> Option<Winograd> {
        self.winograd().filter(|winograd| winograd.pays(region))
    }

    /// Overwrites `out`, which is the same region of each image of a batch.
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
        let out = out.view();
        let region = self.check_region(request, &out)?;
        let needed = self.descriptor.input_rectangle(&region.pixels);
        self.check_input(request.input, region.images, &needed)?;
        for residual in [&request.residual, &request.residual_after].into_iter().flatten() {
            check_holds(residual, "residual", region.images, &region.pixels)?;
            require!(
                residual.channels() == region.channels.len()
                    && request.finish.admits(residual.view.element_type()),
                "the residual has other channels or another type than the output"
            );
        }

        let len = scratch.len();
        let size = [region.pixels.rows.len(), region.pixels.columns.len()];
        let wanted = self.scratch_len(size);
        require!(len >= wanted, "the scratch has {len} bytes, but {wanted} are needed");
        let input_type = request.input[0].view.element_type();
        let staging = Staging::new(&self.filter.panels[0], input_type, request.zero_point)?;
        if region.channels.is_empty() || region.pixels.is_empty() {
            return Ok(());
        }

        let [_, top, left] = request.origin;
        let job = Job {
            filter: &self.filter,
            pad_before: self.descriptor.pad_before,
            request,
            input: Input { pieces: request.input, needed, staging },
            out: Piece { view: out, origin: [top, left] },
            channels: region.channels,
            pixels: region.pixels,
        };
        // SAFETY: the checks above make the job valid, and its output came as a mutable view.
        unsafe {
            match self.winograd_for(size) {
                Some(winograd) => job.run_winograd(winograd, scratch),
                None => job.run(&mut scratch[..sizes::scratch_len(&self.filter, size)]),
            }
        }
        Ok(())
    }

    /// Checks the place, the shape and the type of the output, and returns its region.
    fn check_region(&self, request: &Request<'_>, out: &DynView<'_>) -> Result<Region, Error> {
        let origin = request.origin;
        let shape = out.shape();
        let [rows, columns] = self.descriptor.output;
        let whole = [self.filter.layout.outputs, rows, columns];
        let range = |axis: usize| origin[axis]..origin[axis].saturating_add(shape[axis + 1]);
        let is_inside = shape.len() == 4 && (0..3).all(|axis| range(axis).end <= whole[axis]);
        require!(
            is_inside
                && origin[0].is_multiple_of(self.filter.channel_step())
                && request.finish.admits(out.element_type()),
            "{} {shape:?} at {origin:?} is no region of the output {whole:?}",
            out.element_type()
        );
        let pixels = Rectangle { rows: range(1), columns: range(2) };
        Ok(Region { images: shape[0], channels: range(0), pixels })
    }

    /// Checks that the pieces have one type, and together all that is `needed` of the images.
    fn check_input(
        &self,
        pieces: &[Piece<'_>],
        images: usize,
        needed: &Rectangle,
    ) -> Result<(), Error> {
        for piece in pieces {
            check_holds(piece, "input", images, needed)?;
        }
        let channels = pieces.iter().map(Piece::channels).fold(0, usize::saturating_add);
        let expected = self.filter.layout.inputs;
        require!(
            channels == expected,
            "the input has {channels} channels, but the weights expect {expected}"
        );
        let first_type = pieces[0].view.element_type();
        let has_one_type = pieces.iter().all(|piece| piece.view.element_type() == first_type);
        require!(has_one_type, "the input mixes types");
        Ok(())
    }
}

/// The same part of each output image of a batch.
struct Region {
    images: usize,
    channels: Range<usize>,
    pixels: Rectangle,
}

/// Checks that a piece has the `needed` pixels of this many images. `role` names the piece in the
/// error.
fn check_holds(
    piece: &Piece<'_>,
    role: &str,
    images: usize,
    needed: &Rectangle,
) -> Result<(), Error> {
    let shape = piece.view.shape();
    require!(shape.first() == Some(&images), "the {role} has another number of images");
    Extent { shape: &shape[1..], origin: piece.origin, rolling: true }.check_holds(role, needed)
}
