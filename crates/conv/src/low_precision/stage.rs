//! Copies what a rectangle of outputs reads to scratch, in the form that the microkernel takes.
//!
//! A *word* is the 32 bits of input that one step of a dot product takes. In most layers a word is
//! neighbouring channels of one pixel, so a plain copy will do. In a depthwise layer it is one
//! channel at neighbouring taps, so the words may have to be interleaved from several pixels.
#![allow(unsafe_code)]

use std::ops::Range;

use bandwise_matmul::low_precision::{Interleaving, Source, Staging, Words};
use bandwise_simd::LANES;
use bandwise_simd::dot::Lane;

use super::filter::LowPrecisionFilter;
use super::phase::{Copied, Span};
use super::request::Piece;
use super::sizes::{DepthwiseWords, pixel_pitch};
use crate::ranges::{Rectangle, intersection};

/// The bytes in a word.
const WORD_BYTES: usize = size_of::<u32>();

/// The input of a job.
///
/// # Validity
/// An input is *valid* if each piece is readable over the `needed` pixels of each image, and has
/// the type that the staging was made for.
pub(super) struct Input<'a> {
    pub(super) pieces: &'a [Piece<'a>],
    /// The pixels that the job's region reads. All others count as padding.
    pub(super) needed: Rectangle,
    pub(super) staging: Staging,
}

/// The part of the input that one rectangle of outputs reads.
pub(super) struct Footprint {
    pub(super) image: usize,
    pub(super) channels: Range<usize>,
    pub(super) rows: Span,
    pub(super) columns: Span,
}

/// A footprint in scratch, as lines of pixels.
pub(super) struct Staged<'a> {
    pub(super) data: &'a [u8],
    /// The bytes from one pixel to the next.
    pub(super) pixel_bytes: usize,
    /// The bytes from one line to the next.
    pub(super) line_bytes: usize,
    pub(super) words: Words,
}

/// How the elements of a footprint are copied.
#[derive(Clone, Copy)]
struct Format {
    staging: Staging,
    /// The pixels from one line to the next.
    width: usize,
    /// The elements from one pixel to the next.
    pitch: usize,
}

impl Input<'_> {
    /// Stages a footprint in `scratch`, for this filter.
    ///
    /// # Safety
    /// The input is valid, and has the footprint's image.
    #[inline]
    pub(super) unsafe fn stage<'a>(
        &self,
        filter: &LowPrecisionFilter,
        footprint: &Footprint,
        scratch: &'a mut [u8],
    ) -> Staged<'a> {
        let channels = footprint.channels.len();
        let mut staging = self.staging;
        let (pitch, words) = if filter.is_depthwise() {
            // Words are made in registers from unsigned bytes, so the pitch in elements is also the
            // pitch in bytes.
            staging.lane = Lane::U8;
            let pitch = channels.next_multiple_of(LANES);
            match DepthwiseWords::choose(filter) {
                DepthwiseWords::Sliding => (pitch, Words::Sliding { pixel_bytes: pitch }),
                DepthwiseWords::TapPairs => (pitch, Words::TapPairs),
                source @ (DepthwiseWords::EveryOtherPixel | DepthwiseWords::EveryPixel) => {
                    // SAFETY: the caller vouches that the input is valid and has the image.
                    return unsafe { self.stage_words(filter.lane(), source, footprint, scratch) };
                }
            }
        } else {
            (pixel_pitch(filter, channels), Words::Shared)
        };

        let width = footprint.columns.len;
        // SAFETY: the caller vouches that the input is valid and has the footprint's image. The
        // lane changes only for int8, of which every lane is staged from bytes.
        unsafe { self.copy(footprint, Format { staging, width, pitch }, scratch) };
        let pixel_bytes = pitch * staging.lane.size();
        Staged { data: scratch, pixel_bytes, line_bytes: width * pixel_bytes, words }
    }

    /// Stages a footprint in `scratch` as unsigned bytes, with nothing between the pixels.
    ///
    /// # Safety
    /// The input is valid, is int8, and has the footprint's image.
    pub(super) unsafe fn stage_bytes(&self, footprint: &Footprint, scratch: &mut [u8]) {
        let format = Format {
            staging: Staging { lane: Lane::U8, ..self.staging },
            width: footprint.columns.len,
            pitch: footprint.channels.len(),
        };
        // SAFETY: the caller vouches for the input, and every lane of int8 is staged from bytes.
        unsafe { self.copy(footprint, format, scratch) };
    }

    /// Stages the footprint of a depthwise layer as bytes, and then interleaves those into words.
    ///
    /// # Safety
    /// The input is valid, and has the footprint's image.
    unsafe fn stage_words<'a>(
        &self,
        lane: Lane,
        source: DepthwiseWords,
        footprint: &Footprint,
        scratch: &'a mut [u8],
    ) -> Staged<'a> {
        // Bytes are widened to 16 bits only as they are interleaved.
        let byte_lane = if lane == Lane::I16 { Lane::U8 } else { lane };
        let staging = Staging { lane: byte_lane, ..self.staging };
        let pitch = footprint.channels.len().next_multiple_of(LANES);

        let even_pixels_only = source == DepthwiseWords::EveryOtherPixel;
        // Only one pixel in `pixel_step` gets words, and `pixel_bytes` is the average over all.
        let pixel_step = if even_pixels_only { 2 } else { 1 };
        let width = footprint.columns.len.next_multiple_of(pixel_step);
        let pixel_bytes = pitch * WORD_BYTES / pixel_step;
        let pixels = footprint.rows.len * width;
        let (words, rest) = scratch.split_at_mut(pixels * pixel_bytes);
        let bytes = &mut rest[..pixels * pitch];

        // SAFETY: the caller vouches that the input is valid and has the footprint's image. The input
        // suits `staging` too, since both `lane` and `byte_lane` are staged from bytes.
        unsafe { self.copy(footprint, Format { staging, width, pitch }, bytes) };

        // The pixels from one tap to the next. A word holds `lane.group()` taps.
        let tap_pitch = footprint.columns.tap_pitch.max(1);
        Interleaving { lane, bytes, pitch, gap: tap_pitch, even_pixels_only, words }
            .compute(staging.isa);
        Staged {
            data: words,
            pixel_bytes,
            line_bytes: width * pixel_bytes,
            words: Words::PerColumn { step_bytes: lane.group() * tap_pitch * pixel_bytes },
        }
    }

    /// Copies a footprint to `destination`, with the staged zero for its padding.
    ///
    /// # Safety
    /// The input is valid for the format's staging, and has the footprint's image.
    unsafe fn copy(&self, footprint: &Footprint, format: Format, destination: &mut [u8]) {
        let Footprint { rows, columns, .. } = *footprint;
        let pixel_bytes = format.pitch * format.staging.lane.size();
        let run_height = rows.run_len();
        let run_width = columns.run_len();

        for row_run in 0..rows.runs {
            let copied_rows = rows.copied(row_run, &self.needed.rows);
            for column_run in 0..columns.runs {
                let copied_columns = columns.copied(column_run, &self.needed.columns);
                for position in 0..run_height {
                    let line = row_run * run_height + position;
                    let first_pixel = line * format.width + column_run * run_width;
                    let run =
                        &mut destination[first_pixel * pixel_bytes..][..run_width * pixel_bytes];
                    if !copied_rows.positions.contains(&position)
                        || copied_columns.positions.is_empty()
                    {
                        format.staging.clear(run);
                        continue;
                    }
                    let rows_before = position - copied_rows.positions.start;
                    let row = copied_rows.first_input + rows_before * rows.step;
                    // SAFETY: the row and the copied columns are among those that are needed.
                    unsafe { self.copy_run(footprint, format, row, &copied_columns, run) };
                }
            }
        }
    }

    /// Fills one run of pixels from a row of the input, with padding on either side of `columns`.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy), and the row and the columns are among those that are needed.
    #[inline(always)]
    unsafe fn copy_run(
        &self,
        footprint: &Footprint,
        format: Format,
        row: usize,
        columns: &Copied,
        run: &mut [u8],
    ) {
        let Format { staging, pitch, .. } = format;
        let element_bytes = staging.lane.size();
        let first_byte = columns.positions.start * pitch * element_bytes;
        let end_byte = columns.positions.end * pitch * element_bytes;
        staging.clear(&mut run[..first_byte]);
        staging.clear(&mut run[end_byte..]);

        let mut next_channel = 0;
        for piece in self.pieces {
            let piece_channels = next_channel..next_channel + piece.channels();
            next_channel = piece_channels.end;
            let shared = intersection(&piece_channels, &footprint.channels);
            if shared.is_empty() {
                continue;
            }

            let channel = shared.start - piece_channels.start;
            // A `Source` is a matrix, here with a row for each pixel and a column for each channel.
            let pixel_count = columns.positions.len();
            let pixel_stride = piece.column_stride().wrapping_mul(footprint.columns.step as isize);
            let source = Source {
                first: piece.address([footprint.image, channel, row, columns.first_input]),
                rows: pixel_count,
                row_stride: pixel_stride,
                columns: shared.len(),
                column_stride: piece.channel_stride(),
            };
            let skipped_bytes = (shared.start - footprint.channels.start) * element_bytes;
            // SAFETY: these pixels are among those needed, and these channels are the piece's.
            unsafe { staging.copy(source, &mut run[first_byte + skipped_bytes..], pitch) };
        }
    }
}
