//! Many small groups, as a depthwise convolution with more taps.
//!
//! For each input of a group there is a *plane* in scratch, in which every output channel has its
//! own group's value of that input. Each output channel then reads only its own lane of the planes.

use std::ops::Range;

use smallvec::SmallVec;

use super::depthwise;
use crate::geometry::{HORIZONTAL, MAX_BUFFER_LEN, VERTICAL};
use crate::job::{Job, Raster};
use crate::layer::Layer;
use crate::layout::MAX_SMALL_GROUP_OUTPUTS;
use crate::ranges::{Rectangle, chunks, groups_touching};

/// The most rows of outputs that go through the planes together.
const MAX_ROWS: usize = 8;
/// The most columns of outputs that go through the planes together.
const MAX_COLUMNS: usize = 32;
/// The most output channels in a plane. It is a multiple of 1, 2, 3 and 4, so that every plane
/// starts with the first output of a group.
const MAX_CHANNELS: usize = 48;

const _: () = assert!(
    MAX_SMALL_GROUP_OUTPUTS == 4,
    "`MAX_CHANNELS` and the match in `copy_from_raster` must cover every size of group"
);

/// The elements of scratch for a region. They hold the planes.
pub(crate) fn scratch_len(layer: &Layer<'_>, [channels, rows, columns]: [usize; 3]) -> usize {
    let height = layer.max_inputs(VERTICAL, rows.min(MAX_ROWS));
    let width = layer.max_inputs(HORIZONTAL, columns.min(MAX_COLUMNS));
    let elements_per_pixel = layer.layout().group_inputs() * channels.min(MAX_CHANNELS);
    height.saturating_mul(width).saturating_mul(elements_per_pixel).min(MAX_BUFFER_LEN)
}

/// Computes the job's region.
///
/// # Safety
/// The job is valid, and its filter's vectors run across groups.
pub(crate) unsafe fn run(job: &Job<'_>, scratch: &mut [f32]) {
    let descriptor = job.layer.descriptor();
    let group_inputs = job.layer.layout().group_inputs();
    let group_outputs = job.layer.layout().group_outputs();

    for outputs in job.rectangle().parts([MAX_ROWS, MAX_COLUMNS]) {
        let pixels = descriptor.input_rectangle(&outputs);
        for channels in chunks(&job.channels, MAX_CHANNELS) {
            let planes = Planes { group_inputs, group_outputs, channels, pixels: &pixels };
            // SAFETY: these pixels are among the inputs of the job's region.
            let rasters = unsafe { planes.fill(job.inputs, scratch) };

            let skipped = planes.channels.start - job.channels.start;
            let job_on_planes = Job {
                inputs: &rasters,
                out: job.out.skip_channels(skipped),
                residual: job.residual.map(|raster| raster.skip_channels(skipped)),
                residual_after: job.residual_after.map(|raster| raster.skip_channels(skipped)),
                channels: planes.channels,
                rows: outputs.rows.clone(),
                columns: outputs.columns.clone(),
                ..*job
            };
            // SAFETY: this is a part of the job, and the planes hold all that the part reads.
            unsafe { depthwise::run_on_planes(&job_on_planes) };
        }
    }
}

/// The planes for some output channels, over some pixels of the input.
struct Planes<'a> {
    group_inputs: usize,
    group_outputs: usize,
    /// The output channels. They start with the first of a group.
    channels: Range<usize>,
    pixels: &'a Rectangle,
}

impl Planes<'_> {
    /// Makes a plane in `scratch` for each input of a group.
    ///
    /// # Safety
    /// The inputs are readable over the pixels.
    #[inline]
    unsafe fn fill(&self, inputs: &[Raster], mut scratch: &mut [f32]) -> SmallVec<[Raster; 8]> {
        let plane_len = self.pixels.pixel_count() * self.channels.len();
        let mut planes = SmallVec::new();
        for input_in_group in 0..self.group_inputs {
            let plane = scratch.split_off_mut(..plane_len).expect("the scratch holds each plane");
            let mut first_channel = 0;
            for raster in inputs {
                // SAFETY: the caller vouches for the raster.
                unsafe { self.copy_from_raster(raster, first_channel, input_in_group, plane) };
                first_channel += raster.channels;
            }
            planes.push(Raster::dense(plane.as_ptr(), self.channels.len(), self.pixels));
        }
        planes
    }

    /// Copies to `plane` what one raster holds of it. The plane takes input `input_in_group` of
    /// every group, and the raster holds the layer's input channels from `first_channel` on.
    ///
    /// # Safety
    /// The raster is readable over the pixels.
    unsafe fn copy_from_raster(
        &self,
        raster: &Raster,
        first_channel: usize,
        input_in_group: usize,
        plane: &mut [f32],
    ) {
        let Self { group_inputs, group_outputs, .. } = *self;
        let all_groups = groups_touching(&self.channels, group_outputs);
        // Group `g` reads input channel `g * group_inputs + input_in_group`. This finds the first
        // of the plane's groups that reads `channel` or a later one.
        let first_group_from = |channel: usize| {
            let group = channel.saturating_sub(input_in_group).div_ceil(group_inputs);
            group.clamp(all_groups.start, all_groups.end)
        };
        let end_channel = first_channel + raster.channels;
        let groups = first_group_from(first_channel)..first_group_from(end_channel);
        if groups.is_empty() || plane.is_empty() {
            return;
        }

        let pixel_len = self.channels.len();
        let first_lane = (groups.start - all_groups.start) * group_outputs;
        let end_lane = pixel_len.min((groups.end - all_groups.start) * group_outputs);
        let channel_in_layer = groups.start * group_inputs + input_in_group;
        let channel_in_raster = channel_in_layer - first_channel;

        let Rectangle { rows, columns } = self.pixels;
        for (plane_row, row) in plane.chunks_mut(columns.len() * pixel_len).zip(rows.clone()) {
            let mut source =
                raster.pixel(row, columns.start as isize).wrapping_add(channel_in_raster);
            for pixel in plane_row.chunks_exact_mut(pixel_len) {
                let lanes = &mut pixel[first_lane..end_lane];
                // SAFETY: the raster has this pixel, and this input of each of the groups.
                unsafe {
                    match group_outputs {
                        1 => repeat::<1>(source, group_inputs, lanes),
                        2 => repeat::<2>(source, group_inputs, lanes),
                        3 => repeat::<3>(source, group_inputs, lanes),
                        4 => repeat::<4>(source, group_inputs, lanes),
                        _ => unreachable!("a small group has at most four outputs"),
                    }
                }
                source = source.wrapping_offset(raster.pixel_stride);
            }
        }
    }
}

/// Fills `lanes` with every `step`th element of `source`, each repeated `COPIES` times. The last
/// element is repeated fewer times if the lanes run out.
///
/// # Safety
/// Those elements are readable.
#[inline(always)]
unsafe fn repeat<const COPIES: usize>(source: *const f32, step: usize, lanes: &mut [f32]) {
    let (groups, rest) = lanes.as_chunks_mut::<COPIES>();
    // SAFETY: the caller vouches for these elements.
    unsafe {
        for (index, group) in groups.iter_mut().enumerate() {
            *group = [*source.add(index * step); COPIES];
        }
        for lane in rest {
            *lane = *source.add(groups.len() * step);
        }
    }
}
