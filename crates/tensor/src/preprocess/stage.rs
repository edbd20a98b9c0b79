//! The stage that turns the bytes of a photo into a band of normalised rows.
//!
//! It goes down the band one output row at a time. The horizontal pass resizes the photo's rows,
//! 16 at a time and just before they are needed, into a small ring. The vertical pass blends rows
//! of the ring into the output row. So no copy of the whole photo is ever made.

use std::ops::Range;

use bandwise_band::{Call, Interpolation, Load, Operands, Resize, Stage, WHOLE_AXIS};
use bandwise_simd::{Isa, LANES};
use bandwise_view::{View, ViewMut};

use super::NAME;
use super::filter::{Filter, Placement};
use super::passes::{BLOCK_LEN, CHUNK_BYTES, Channel, HorizontalPass, VerticalPass};
use crate::Result;
use crate::error::require;

/// The axis of rows in `[images, channels, rows, columns]`.
const ROWS: usize = 2;
/// The axis of columns in `[images, channels, rows, columns]`.
const COLUMNS: usize = 3;
/// The permutation from `[channels, rows, columns]` to `[rows, columns, channels]`.
const CHANNELS_LAST: [usize; 3] = [1, 2, 0];
/// About how many operations the horizontal pass takes to round, transpose and store one result.
const OPERATIONS_PER_RESULT: usize = 8;

/// Resizes and normalises a photo. Its input is `[1, channels, rows, columns]` of `u8`, and its
/// output has the same axes, of `f32`.
#[derive(Debug)]
pub(super) struct PhotoStage {
    vertical: Filter,
    horizontal: Filter,
    photo_channels: usize,
    photo_width: usize,
    channels: Vec<Channel>,
    /// The grey level around the photo, before it is normalised.
    border: f32,
}

/// The parts of the stage's scratch: as lengths in floats, or as the slices themselves.
struct ScratchParts<T> {
    /// The latest results of the horizontal pass.
    ring: T,
    /// The run of transposed bytes that the horizontal pass works on.
    transposed: T,
    /// One row of the output, with its border.
    output_row: T,
    /// The scale of each element of a row of the ring.
    scales: T,
    /// The shift of each element of a row of the ring.
    shifts: T,
    /// A copy of 16 rows of the photo, if its pixels are not dense.
    dense_rows: T,
}

impl ScratchParts<usize> {
    fn total_len(&self) -> usize {
        [self.ring, self.transposed, self.output_row, self.scales, self.shifts, self.dense_rows]
            .into_iter()
            .fold(0, usize::saturating_add)
    }

    /// Cuts `scratch` into parts of these lengths.
    fn split<'a>(&self, mut scratch: &'a mut [f32]) -> ScratchParts<&'a mut [f32]> {
        let mut take = |len: usize| {
            scratch.split_off_mut(..len).expect("the scratch is as large as the stage asked for")
        };
        ScratchParts {
            ring: take(self.ring),
            transposed: take(self.transposed),
            output_row: take(self.output_row),
            scales: take(self.scales),
            shifts: take(self.shifts),
            dense_rows: take(self.dense_rows),
        }
    }
}

impl PhotoStage {
    /// The stage for a photo whose rows and columns have these placements in the output.
    pub(super) fn new(
        placements: [Placement; 2],
        interpolation: Interpolation,
        photo_channels: usize,
        channels: Vec<Channel>,
        border: u8,
    ) -> Result<Self> {
        let sides = placements.map(|axis| [axis.photo_len, axis.resized_len, axis.output_len]);
        require!(
            sides.as_flattened().iter().all(|side| (1..=Resize::MAX_SIDE).contains(side)),
            NAME,
            "the sides of the photo, resized and cut, {sides:?}, must be from 1 to 2^30"
        );
        let sources: Vec<usize> = channels.iter().map(|channel| channel.source).collect();
        require!(
            !sources.is_empty() && sources.iter().all(|&source| source < photo_channels),
            NAME,
            "channels {sources:?} are wanted of a photo that has {photo_channels}"
        );

        let [rows, columns] = placements;
        Ok(Self {
            vertical: Filter::new(rows, interpolation)?,
            horizontal: Filter::new(columns, interpolation)?,
            photo_channels,
            photo_width: columns.photo_len,
            channels,
            border: border.into(),
        })
    }

    /// The floats from one row of the ring to the next.
    fn pitch(&self) -> usize {
        (self.horizontal.shown.len() * self.channels.len()).next_multiple_of(BLOCK_LEN)
    }

    fn scratch_lens(&self, output_width: usize) -> ScratchParts<usize> {
        let pitch = self.pitch();
        // A window of rows may begin and end anywhere in a batch of 16.
        let ring_rows = (self.vertical.max_window_len + 2 * LANES).next_multiple_of(LANES);
        // With space for two windows and a few chunks, the horizontal pass seldom has to move the
        // transposed bytes back to the start of their buffer.
        let window_bytes = (self.horizontal.max_window_len + 2) * self.photo_channels;
        let transposed_vectors = 2 * window_bytes + 3 * CHUNK_BYTES;
        let dense_bytes = (LANES * self.photo_width).saturating_mul(self.photo_channels);
        ScratchParts {
            ring: ring_rows.saturating_mul(pitch),
            transposed: transposed_vectors * LANES,
            output_row: output_width * self.channels.len() + LANES,
            scales: pitch,
            shifts: pitch,
            dense_rows: dense_bytes.div_ceil(size_of::<f32>()),
        }
    }

    /// Writes the scale and the shift of each element of a row of pixels.
    fn fill_normalization(&self, scales: &mut [f32], shifts: &mut [f32]) {
        let channels = self.channels.iter().cycle();
        for ((scale, shift), channel) in scales.iter_mut().zip(shifts).zip(channels) {
            *scale = channel.scale;
            *shift = channel.shift;
        }
    }

    /// Fills a row of pixels with the normalised border.
    fn fill_with_border(&self, row: &mut [f32]) {
        for (value, channel) in row.iter_mut().zip(self.channels.iter().cycle()) {
            *value = self.border.mul_add(channel.scale, channel.shift);
        }
    }

    /// Runs the horizontal pass on the 16 rows of `photo` from `first_row` on, into the ring.
    fn resize_rows(
        &self,
        isa: Isa,
        photo: &View<'_, u8>,
        first_row: usize,
        scratch: &mut ScratchParts<&mut [f32]>,
    ) -> Result<(), bandwise_band::Error> {
        let end_row = photo.shape()[0].min(first_row + LANES);
        let rows = photo.clone().narrow(0, first_row..end_row)?;
        let pitch = self.pitch();
        let ring_start = first_row * pitch % scratch.ring.len();
        isa.run(HorizontalPass {
            filter: &self.horizontal,
            photo_channels: self.photo_channels,
            channels: &self.channels,
            rows: rows_as_slices(isa, rows, scratch.dense_rows)?,
            transposed: scratch.transposed,
            results: &mut scratch.ring[ring_start..][..LANES * pitch],
            pitch,
        });
        Ok(())
    }
}

impl Stage for PhotoStage {
    fn name(&self) -> &'static str {
        NAME
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if axis == ROWS { self.vertical.input_range(outputs) } else { WHOLE_AXIS }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        if axis == ROWS { Some(1) } else { None }
    }

    fn load(&self, size: &[usize]) -> Load {
        let Self { vertical, horizontal, .. } = self;
        let all_photo_rows = vertical.input_range(vertical.shown.clone()).len();
        let photo_rows_per_row = all_photo_rows as f64 / vertical.shown.len().max(1) as f64;
        // A band also reads a window's halo, and on average wastes half of its last 16 rows.
        let extra_rows = vertical.max_window_len + LANES / 2;
        let photo_rows = size[ROWS] as f64 * photo_rows_per_row + extra_rows as f64;

        let operations_per_channel =
            horizontal.weight_count() + OPERATIONS_PER_RESULT * horizontal.shown.len();
        let horizontal_operations =
            photo_rows * (operations_per_channel * self.channels.len()) as f64;
        let vertical_operations = (size[ROWS] * vertical.max_window_len * self.pitch()) as f64;
        Load::new().operations(horizontal_operations + vertical_operations)
    }

    fn scratch_bytes(&self, size: &[usize], _operands: Operands) -> usize {
        self.scratch_lens(size[COLUMNS]).total_len().saturating_mul(size_of::<f32>())
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), bandwise_band::Error> {
        let isa = call.isa();
        let mut output = call.output::<f32>()?.select(0, 0)?.permute(&CHANNELS_LAST)?;
        let photo = call.input::<u8>(0)?.select(0, 0)?.permute(&CHANNELS_LAST)?;
        let photo_top = call.input_start(0, ROWS);
        let width = output.shape()[1];
        let channels = output.shape()[2];

        let mut scratch = self.scratch_lens(width).split(call.scratch());
        self.fill_normalization(scratch.scales, scratch.shifts);
        // The vertical pass writes only the columns that show the photo, so the rest stay border.
        self.fill_with_border(scratch.output_row);
        let shown_columns = &self.horizontal.shown;
        let shown_elements = shown_columns.start * channels..shown_columns.end * channels;

        // The number of rows of `photo` that have been through the horizontal pass.
        let mut resized_rows = 0;
        for (row_in_band, row) in call.region()[ROWS].clone().enumerate() {
            if self.vertical.shown.contains(&row) {
                let window = self.vertical.window(row);
                while resized_rows < window.pixels().end - photo_top {
                    self.resize_rows(isa, &photo, resized_rows, &mut scratch)?;
                    resized_rows += LANES;
                }
                isa.run(VerticalPass {
                    ring: scratch.ring,
                    first_row: window.first_pixel - photo_top,
                    weights: window.weights,
                    scales: scratch.scales,
                    shifts: scratch.shifts,
                    output: &mut scratch.output_row[shown_elements.clone()],
                });
            } else if row == self.vertical.shown.end {
                self.fill_with_border(scratch.output_row);
            }

            let pixels = &scratch.output_row[..width * channels];
            let pixels = View::from_slice(pixels, &[width, channels])?;
            bandwise_ops::copy(isa, pixels, output.reborrow().select(0, row_in_band)?)?;
        }
        Ok(())
    }
}

/// Gives each of up to 16 rows as one slice. Rows whose pixels are not dense are first copied into
/// `scratch`. If there are fewer than 16 rows, the last is repeated.
fn rows_as_slices<'a>(
    isa: Isa,
    mut rows: View<'a, u8>,
    scratch: &'a mut [f32],
) -> Result<[&'a [u8]; LANES], bandwise_band::Error> {
    let are_dense = rows.clone().select(0, 0)?.as_slice().is_some();
    if !are_dense {
        let bytes = &mut bytemuck::cast_slice_mut(scratch)[..rows.len()];
        let mut copy = ViewMut::from_slice(bytes, rows.shape())?;
        bandwise_ops::copy(isa, rows, copy.reborrow())?;
        rows = copy.into_view();
    }

    let last_row = rows.shape()[0] - 1;
    // The loop replaces every one of these empty slices.
    let mut slices: [&[u8]; LANES] = [&[]; LANES];
    for (index, slice) in slices.iter_mut().enumerate() {
        let row = rows.clone().select(0, index.min(last_row))?;
        *slice = row.as_slice().expect("all rows are as dense as the first");
    }
    Ok(slices)
}
