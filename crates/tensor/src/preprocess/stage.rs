//! The stage that turns the bytes of a photo into a band of normalised rows.
//!
//! It goes down the band one output row at a time. The horizontal pass resizes the photo's rows, a
//! batch at a time and just before they are needed, into a small ring. The vertical pass blends
//! rows of the ring into the output row. So no copy of the whole photo is ever made.

use std::array;
use std::ops::Range;

use bandwise_band::{Call, Load, Operands, Resize, Stage, WHOLE_AXIS};
use bandwise_simd::Isa;
use bandwise_simd::resample::{
    BATCH_ROWS, HorizontalPass, MAX_CHANNELS, Normalization, PITCH_MULTIPLE, VerticalPass,
};
use bandwise_view::{View, ViewMut};
use smallvec::SmallVec;

use super::NAME;
use super::filter::{Curve, PlacedFilter, Placement};
use crate::Result;
use crate::error::require;

/// The axis of rows in `[images, channels, rows, columns]`.
const ROWS: usize = 2;
/// The axis of columns in `[images, channels, rows, columns]`.
const COLUMNS: usize = 3;
/// The permutation from `[channels, rows, columns]` to `[rows, columns, channels]`.
const CHANNELS_LAST: [usize; 3] = [1, 2, 0];
/// The axis of channels in `[rows, columns, channels]`.
const LAST_AXIS: usize = 2;
/// The rows of the ring that one batch fills. Each pairs two rows of the photo.
const BATCH_PAIRS: usize = BATCH_ROWS / 2;
/// The operations that add a pair of pixels to a sum: two multiplications and two additions.
const OPERATIONS_PER_PAIR: usize = 4;
/// About how many operations the horizontal pass takes to round, pack and store one result.
const OPERATIONS_PER_RESULT: usize = 8;

/// A value for each of the channels that are computed together.
type PerChannel<T> = SmallVec<[T; MAX_CHANNELS]>;

/// One channel of the output, which is `pixel[source] * scale + shift`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Channel {
    pub(super) source: usize,
    pub(super) scale: f32,
    pub(super) shift: f32,
}

/// Resizes and normalises a photo. Its input is `[1, channels, rows, columns]` of `u8`, and its
/// output has the same axes, of `f32`.
#[derive(Debug)]
pub(super) struct PhotoStage {
    vertical: PlacedFilter,
    horizontal: PlacedFilter,
    photo_width: usize,
    channels: Vec<Channel>,
    /// The grey level around the photo, before it is normalised.
    border: f32,
}

/// The parts of the stage's scratch: as lengths in 32-bit words, or as the slices themselves.
struct ScratchParts<Words, Floats> {
    /// The latest results of the horizontal pass.
    ring: Words,
    /// The horizontal pass's own scratch.
    transposed: Words,
    /// One row of the output, if the output's own rows are not dense.
    dense_output: Floats,
    /// A copy of a batch of the photo's rows, if the horizontal pass cannot read them in place.
    dense_rows: Words,
}

type Scratch<'a> = ScratchParts<&'a mut [u32], &'a mut [f32]>;

impl ScratchParts<usize, usize> {
    fn total_len(&self) -> usize {
        [self.ring, self.transposed, self.dense_output, self.dense_rows]
            .into_iter()
            .fold(0, usize::saturating_add)
    }

    /// Cuts `scratch` into parts of these lengths.
    fn split<'a>(&self, mut scratch: &'a mut [u32]) -> Scratch<'a> {
        let mut take = |len: usize| {
            scratch.split_off_mut(..len).expect("the scratch is as large as the stage asked for")
        };
        ScratchParts {
            ring: take(self.ring),
            transposed: take(self.transposed),
            dense_output: bytemuck::cast_slice_mut(take(self.dense_output)),
            dense_rows: take(self.dense_rows),
        }
    }
}

/// What one call of the stage works on.
struct Band<'a> {
    isa: Isa,
    /// The rows of the output.
    rows: Range<usize>,
    /// The rows of the photo that they read, as `[rows, columns, channels]`.
    photo: View<'a, u8>,
    /// The index of the first of those rows in the whole photo. It is even.
    photo_top: usize,
}

impl PhotoStage {
    /// The stage for a photo whose rows and columns have these placements in the output.
    pub(super) fn new(
        placements: [Placement; 2],
        curve: Curve,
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
            vertical: PlacedFilter::new(rows, curve),
            horizontal: PlacedFilter::new(columns, curve),
            photo_width: columns.photo_len,
            channels,
            border: border.into(),
        })
    }

    /// The most channels of the output that are computed together.
    fn group_len(&self) -> usize {
        self.channels.len().min(MAX_CHANNELS)
    }

    /// The length of a row of the ring.
    fn pitch(&self) -> usize {
        let results = self.horizontal.shown.len() * self.group_len();
        (results + MAX_CHANNELS).next_multiple_of(PITCH_MULTIPLE)
    }

    fn scratch_lens(&self, output_width: usize) -> ScratchParts<usize, usize> {
        let pitch = self.pitch();
        // A window's last pair of rows may be the first of a batch.
        let ring_rows = self.vertical.filter.max_pairs() + BATCH_PAIRS - 1;
        let dense_bytes = self.photo_width.saturating_mul(BATCH_ROWS * MAX_CHANNELS);
        ScratchParts {
            ring: ring_rows.next_multiple_of(BATCH_PAIRS).saturating_mul(pitch),
            transposed: HorizontalPass::scratch_len(&self.horizontal.filter),
            dense_output: output_width * self.group_len(),
            dense_rows: dense_bytes.div_ceil(size_of::<u32>()),
        }
    }

    /// Computes a band of up to [`MAX_CHANNELS`] channels into `[rows, columns, channels]`.
    fn compute_channels(
        &self,
        band: &Band<'_>,
        channels: &[Channel],
        mut output: ViewMut<'_, f32>,
        scratch: &mut Scratch<'_>,
    ) -> Result<(), bandwise_band::Error> {
        let scales: PerChannel<f32> = channels.iter().map(|channel| channel.scale).collect();
        let shifts: PerChannel<f32> = channels.iter().map(|channel| channel.shift).collect();
        let normalization = Normalization::new(&scales, &shifts);

        // The number of rows of `band.photo` that have been through the horizontal pass.
        let mut resized_rows = 0;
        for (row_in_band, row) in band.rows.clone().enumerate() {
            let needed_end = self.vertical.input_range(row..row + 1).end;
            while band.photo_top + resized_rows < needed_end {
                self.resize_batch(band, resized_rows, channels, scratch)?;
                resized_rows += BATCH_ROWS;
            }

            let mut output_row = output.reborrow().select(0, row_in_band)?;
            let Scratch { ring, dense_output, .. } = scratch;
            let blend = |pixels: &mut [f32]| {
                if !self.vertical.shown.contains(&row) {
                    self.fill_with_border(channels, pixels);
                    return;
                }
                let pass = VerticalPass {
                    filter: &self.vertical.filter,
                    row: row - self.vertical.shown.start,
                    ring,
                    pitch: self.pitch(),
                    first_pair: band.photo_top / 2,
                    normalization: &normalization,
                    output: self.fill_side_borders(channels, pixels),
                };
                pass.run(band.isa);
            };
            if let Some(pixels) = output_row.as_mut_slice() {
                blend(pixels);
            } else {
                let pixels = &mut dense_output[..output_row.len()];
                blend(pixels);
                let pixels = View::from_slice(pixels, output_row.shape())?;
                bandwise_ops::copy(band.isa, pixels, output_row)?;
            }
        }
        Ok(())
    }

    /// Fills pixels with the normalised border.
    fn fill_with_border(&self, channels: &[Channel], pixels: &mut [f32]) {
        for (index, channel) in channels.iter().enumerate() {
            let level = self.border.mul_add(channel.scale, channel.shift);
            for pixel in pixels.chunks_exact_mut(channels.len()) {
                pixel[index] = level;
            }
        }
    }

    /// Fills the border at both ends of a row, and returns the part between, which shows the photo.
    fn fill_side_borders<'a>(&self, channels: &[Channel], row: &'a mut [f32]) -> &'a mut [f32] {
        let columns = &self.horizontal.shown;
        let (left, rest) = row.split_at_mut(columns.start * channels.len());
        let (shown, right) = rest.split_at_mut(columns.len() * channels.len());
        for border in [left, right] {
            if !border.is_empty() {
                self.fill_with_border(channels, border);
            }
        }
        shown
    }

    /// Runs the horizontal pass on the batch of `band.photo` from `first_row` on, into the ring.
    fn resize_batch(
        &self,
        band: &Band<'_>,
        first_row: usize,
        channels: &[Channel],
        scratch: &mut Scratch<'_>,
    ) -> Result<(), bandwise_band::Error> {
        let end_row = band.photo.shape()[0].min(first_row + BATCH_ROWS);
        let mut rows = band.photo.clone().narrow(0, first_row..end_row)?;
        let mut sources: PerChannel<usize> =
            channels.iter().map(|channel| channel.source).collect();

        let dense_bytes = bytemuck::cast_slice_mut(scratch.dense_rows);
        if rows.shape()[LAST_AXIS] > MAX_CHANNELS {
            rows = copy_channels(band.isa, &rows, &sources, dense_bytes)?;
            sources = (0..channels.len()).collect();
        } else if rows.clone().select(0, 0)?.as_slice().is_none() {
            let mut copy = ViewMut::from_slice(&mut dense_bytes[..rows.len()], rows.shape())?;
            bandwise_ops::copy(band.isa, rows, copy.reborrow())?;
            rows = copy.into_view();
        }

        let pitch = self.pitch();
        let ring_row = first_row / 2 % (scratch.ring.len() / pitch);
        let pass = HorizontalPass {
            filter: &self.horizontal.filter,
            rows: rows_as_slices(&rows)?,
            source_channels: rows.shape()[LAST_AXIS],
            sources: &sources,
            scratch: scratch.transposed,
            results: &mut scratch.ring[ring_row * pitch..][..BATCH_PAIRS * pitch],
        };
        pass.run(band.isa);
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
        // A band also reads a window's halo, and on average wastes half of its last batch.
        let extra_rows = 2 * vertical.filter.max_pairs() + BATCH_ROWS / 2;
        let photo_rows = size[ROWS] as f64 * photo_rows_per_row + extra_rows as f64;

        // These two count the operations on one channel.
        let columns = horizontal.shown.len() as f64;
        let per_photo_row = OPERATIONS_PER_PAIR as f64 * horizontal.filter.total_pairs() as f64
            + OPERATIONS_PER_RESULT as f64 * columns;
        let per_row = OPERATIONS_PER_PAIR as f64 * vertical.filter.max_pairs() as f64 * columns;
        let per_channel = photo_rows * per_photo_row + size[ROWS] as f64 * per_row;
        Load::new().operations(per_channel * self.channels.len() as f64)
    }

    fn scratch_bytes(&self, size: &[usize], _operands: Operands) -> usize {
        self.scratch_lens(size[COLUMNS]).total_len().saturating_mul(size_of::<u32>())
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), bandwise_band::Error> {
        let mut output = call.output::<f32>()?.select(0, 0)?.permute(&CHANNELS_LAST)?;
        let band = Band {
            isa: call.isa(),
            rows: call.region()[ROWS].clone(),
            photo: call.input::<u8>(0)?.select(0, 0)?.permute(&CHANNELS_LAST)?,
            photo_top: call.input_start(0, ROWS),
        };
        let mut scratch = self.scratch_lens(output.shape()[1]).split(call.scratch());

        for (group, channels) in self.channels.chunks(MAX_CHANNELS).enumerate() {
            let first = group * MAX_CHANNELS;
            let output = output.reborrow().narrow(LAST_AXIS, first..first + channels.len())?;
            self.compute_channels(&band, channels, output, &mut scratch)?;
        }
        Ok(())
    }
}

/// Copies the channels `sources` of `rows` into `scratch`, as dense pixels.
fn copy_channels<'a>(
    isa: Isa,
    rows: &View<'_, u8>,
    sources: &[usize],
    scratch: &'a mut [u8],
) -> Result<View<'a, u8>, bandwise_band::Error> {
    let shape = [rows.shape()[0], rows.shape()[1], sources.len()];
    let mut copy = ViewMut::from_slice(&mut scratch[..shape.iter().product()], &shape)?;
    for (channel, &source) in sources.iter().enumerate() {
        let plane = rows.clone().select(LAST_AXIS, source)?;
        bandwise_ops::copy(isa, plane, copy.reborrow().select(LAST_AXIS, channel)?)?;
    }
    Ok(copy.into_view())
}

/// Gives each dense row of a batch as one slice. If the batch is short, its last row is repeated.
fn rows_as_slices<'a>(rows: &View<'a, u8>) -> Result<[&'a [u8]; BATCH_ROWS], bandwise_band::Error> {
    let last_row = rows.shape()[0] - 1;
    if let Some(bytes) = rows.as_slice() {
        let row_len = bytes.len() / rows.shape()[0];
        return Ok(array::from_fn(|index| &bytes[index.min(last_row) * row_len..][..row_len]));
    }

    // The loop replaces every one of these empty slices.
    let mut slices: [&[u8]; BATCH_ROWS] = [&[]; BATCH_ROWS];
    for (index, slice) in slices.iter_mut().enumerate() {
        let row = rows.clone().select(0, index.min(last_row))?;
        *slice = row.as_slice().expect("all rows are as dense as the first");
    }
    Ok(slices)
}
