//! Cuts a region into rectangles, and stages and multiplies each.
#![allow(unsafe_code)]

use std::ops::Range;

use bandwise_matmul::raw::even_parts;
use bandwise_matmul::raw::narrow::{
    BLOCK_SCRATCH, Block, Interleaving, Left, Lines, MAX_ROWS, Source, Staging, Words,
};
use bandwise_simd::LANES;
use bandwise_simd::dot::{Lane, TILE};
use smallvec::SmallVec;

use super::filter::Run;
use super::phase::{Phase, Span};
use super::{NarrowConvolution, NarrowFilter, Piece, Request};
use crate::Geometry;

/// A rectangle's input takes at most this, unless [`LEAST`] needs more.
const STAGED_BYTES: usize = 64 << 10;
const TILED_BYTES: usize = 512 << 10;
/// Enough rows and columns to repay the reading of the weights.
const LEAST: [usize; 2] = [7, 8];
/// The channels of a depthwise layer that are staged together.
const DEPTHWISE_CHANNELS: usize = 64;
/// What the microkernel may read past the staged pixels, to multiply by zeros.
const SLACK: usize = 64;
/// The most rows of a rectangle.
const MAX_LINES: usize = 32;

/// The elements from one staged pixel to the next.
fn pitch(filter: &NarrowFilter, channels: usize) -> usize {
    // Pixels a multiple of 512 bytes apart would share a few sets of the cache.
    let may_pad = filter.run == Run::Tap || filter.kernel[1] == 1;
    channels + if may_pad && (channels * filter.lane().size()).is_multiple_of(512) { 64 } else { 0 }
}

/// Whether a depthwise layer reads words at every other staged pixel.
fn halves(NarrowFilter { geometry, kernel, .. }: &NarrowFilter) -> bool {
    !geometry.transposed && (geometry.stride[1], geometry.dilation[1]) == (2, 1) && kernel[1] > 1
}

/// Whether it makes them on the way.
fn slides(filter: &NarrowFilter) -> bool {
    let Geometry { stride, dilation, transposed, .. } = filter.geometry;
    !transposed && stride[1] <= 2 && dilation[1] == 1 && filter.panels[0].can_slide()
}

/// The most scratch for the input of a rectangle.
fn staged_bytes(filter: &NarrowFilter, size: [usize; 2]) -> usize {
    let [rows, columns] = [0, 1].map(|axis| filter.taps[axis].extent(size[axis]));
    let pixels = rows.saturating_mul(columns);
    let bytes = match filter.run {
        // Bytes, and words for all of them or for every other. Bytes alone count twice, to stay in L1.
        Run::Depthwise => (rows.saturating_mul(columns.saturating_add(1)))
            .saturating_mul(if slides(filter) {
                2
            } else if halves(filter) {
                3
            } else {
                5
            })
            .saturating_mul(filter.channels[0].min(DEPTHWISE_CHANNELS).next_multiple_of(LANES)),
        // The last tile reads on past the last pixel.
        _ => (pixels.saturating_add(filter.taps[1].extent(TILE).min(4 * TILE))).saturating_mul(
            (filter.channels[0] + 64).min(filter.channels[0] * 5 / 4) * filter.lane().size(),
        ),
    };
    bytes.saturating_add(2 * SLACK)
}

fn budget(filter: &NarrowFilter, region: [usize; 2]) -> usize {
    // Tiles and floats use weights faster than memory gives them, so it takes more rows to hide that.
    let is_hungry = filter.panels[0].has_tiles() || filter.lane().is_float();
    let weights = if is_hungry { filter.weight_count() } else { 0 };
    let wanted = (2 * weights).clamp(STAGED_BYTES, TILED_BYTES);
    staged_bytes(filter, region).min(staged_bytes(filter, LEAST).max(wanted))
}

pub(super) fn scratch_len(filter: &NarrowFilter, region: [usize; 2]) -> usize {
    budget(filter, region).saturating_add(BLOCK_SCRATCH)
}

/// The largest rectangle of a phase that fits: a few rows high, then as wide as can be, then as high.
fn rectangle(filter: &NarrowFilter, [rows, columns]: [usize; 2], budget: usize) -> [usize; 2] {
    let largest = |most: usize, size: &dyn Fn(usize) -> [usize; 2]| {
        let (mut fitting, mut too_large) = (1, most + 1);
        while too_large - fitting > 1 {
            let tried = if too_large > most { most } else { fitting.midpoint(too_large) };
            *(if staged_bytes(filter, size(tried)) <= budget {
                &mut fitting
            } else {
                &mut too_large
            }) = tried;
        }
        fitting
    };
    let low = if filter.kernel[0] == 1 { 1 } else { rows.min(4) };
    let width = largest(columns.min(MAX_ROWS / low), &|width| [low, width]);
    let width = columns.div_ceil(columns.div_ceil(width));
    [largest(rows.min(MAX_ROWS / width).min(MAX_LINES), &|height| [height, width]), width]
}

/// A checked request: the input is readable over `needed`, the residuals are readable and `out` is
/// writable over `region`, which is not empty, and all have their proper types.
pub(super) struct Job<'a> {
    pub(super) layer: &'a NarrowConvolution,
    pub(super) request: &'a Request<'a>,
    pub(super) staging: Staging,
    pub(super) needed: [Range<usize>; 2],
    pub(super) region: [Range<usize>; 3],
    pub(super) out: Piece<'a>,
}

/// What one rectangle after another is worked in.
struct Room<'a> {
    staged: &'a mut [u8],
    rooms: &'a mut [u8],
    /// The address of each row in the output and in the residuals.
    starts: [[*mut u8; MAX_LINES]; 3],
}

/// The address of an element, which need not exist.
#[inline]
fn address((view, [top, left]): &Piece<'_>, [image, channel, row, column]: [usize; 4]) -> *mut u8 {
    let (held, rows) = (row - top, view.shape()[2]);
    let index = [image, channel, if held < rows { held } else { held % rows }, column - left];
    let terms = index
        .into_iter()
        .zip(view.layout().strides())
        .map(|(at, &stride)| (at as isize).wrapping_mul(stride));
    view.first().wrapping_offset(
        terms.fold(0, isize::wrapping_add).wrapping_mul(view.element_type().size() as isize),
    )
}

impl Job<'_> {
    pub(super) fn run(&self, scratch: &mut [u8]) {
        /// The phases of this many input rows run in turn, while those are in cache.
        const SLAB: usize = 8;
        let (filter, [channels, rows, columns]) = (&*self.layer.filter, &self.region);
        let (staged, rooms) = scratch.split_at_mut(scratch.len() - BLOCK_SCRATCH);
        let room = &mut Room { staged, rooms, starts: [[std::ptr::null_mut(); MAX_LINES]; 3] };
        let taps = &filter.taps;
        let phases = |axis: usize, outputs: Range<usize>| {
            let pad_before = self.layer.outline.windows[axis].pad_before;
            outputs
                .clone()
                .take(taps[axis].phases())
                .map(move |first| taps[axis].phase(first..outputs.end, pad_before))
        };
        let slab = if filter.geometry.transposed { SLAB * taps[0].phases() } else { rows.len() };
        let slice = if filter.is_depthwise() { DEPTHWISE_CHANNELS } else { channels.len() };
        let slabs = rows.clone().step_by(slab).map(|top| top..rows.end.min(top + slab));
        for (image, slab) in (0..self.out.0.shape()[0])
            .flat_map(|image| slabs.clone().map(move |slab| (image, slab)))
        {
            for (down, across) in phases(0, slab)
                .flat_map(|down| phases(1, columns.clone()).map(move |across| (down, across)))
            {
                let [height, width] =
                    rectangle(filter, [down.count, across.count], room.staged.len());
                for down in even_parts(down.count, height).map(|part| down.part(part)) {
                    for across in even_parts(across.count, width).map(|part| across.part(part)) {
                        for first in channels.clone().step_by(slice) {
                            self.rectangle(
                                image,
                                first..channels.end.min(first + slice),
                                [down, across],
                                room,
                            );
                        }
                    }
                }
            }
        }
    }

    fn rectangle(
        &self,
        image: usize,
        outputs: Range<usize>,
        phases: [Phase; 2],
        Room { staged, rooms, starts }: &mut Room<'_>,
    ) {
        let (filter, [down, across], spans) =
            (&*self.layer.filter, phases, phases.map(Phase::span));
        let (parts, lane) = (filter.parts(), filter.lane());
        let [part_inputs, part_outputs] = filter.channels.map(|all| all / parts);
        let groups = outputs.start / part_outputs..outputs.end.div_ceil(part_outputs);
        let inputs = if filter.is_depthwise() {
            outputs.clone()
        } else {
            groups.start * part_inputs..groups.end * part_inputs
        };
        // The bytes from one staged pixel to the next, and from one line of them to the next.
        let (data, pixel, line, words) = if filter.is_depthwise() && slides(filter) {
            let pitch = inputs.len().next_multiple_of(LANES);
            self.stage(self.staging, image, &inputs, [spans[1].len, pitch], spans, staged);
            (&**staged, pitch, spans[1].len * pitch, Words::Sliding(pitch))
        } else if filter.is_depthwise() {
            let staging =
                Staging { lane: if lane == Lane::I16 { Lane::U8 } else { lane }, ..self.staging };
            let (halves, pitch) = (halves(filter), inputs.len().next_multiple_of(LANES));
            let (width, pixel) = match halves {
                true => (spans[1].len.next_multiple_of(2), 2 * pitch),
                false => (spans[1].len, 4 * pitch),
            };
            let (words, bytes) = staged.split_at_mut(spans[0].len * width * pixel);
            let (bytes, gap) =
                (&mut bytes[..spans[0].len * width * pitch], spans[1].tap_pitch.max(1));
            self.stage(staging, image, &inputs, [width, pitch], spans, bytes);
            Interleaving { lane, bytes, pitch, gap, halves, words }.compute(staging.isa);
            (&*words, pixel, width * pixel, Words::Own(lane.group() * gap * pixel))
        } else {
            let pitch = pitch(filter, inputs.len());
            self.stage(self.staging, image, &inputs, [spans[1].len, pitch], spans, staged);
            (&**staged, pitch * lane.size(), spans[1].len * pitch * lane.size(), Words::Shared)
        };

        let class = down.class * filter.taps[1].classes() + across.class;
        let runs_across = if filter.run == Run::Tap { across.taps } else { across.taps.min(1) };
        let mut runs = SmallVec::<[usize; 32]>::new();
        for group in groups.clone() {
            let own = outputs.start.max(group * part_outputs)
                ..outputs.end.min((group + 1) * part_outputs);
            let skip = (group - groups.start) * part_inputs * lane.size();
            runs.clear();
            for row in (0..down.taps).map(|tap| skip + tap * spans[0].tap_pitch * line) {
                runs.extend((0..runs_across).map(|tap| row + tap * spans[1].tap_pitch * pixel));
            }
            let (channel, [before, after], mut starts) =
                (own.start - self.region[0].start, &self.request.residuals, starts.iter_mut());
            let [Some(out), before, after] = [Some(&self.out), before.as_ref(), after.as_ref()]
                .map(|piece| {
                    let (starts, piece) = (&mut starts.next()?[..down.count], piece?);
                    let (strides, size) =
                        (piece.0.layout().strides(), piece.0.element_type().size());
                    for (row, start) in starts.iter_mut().enumerate() {
                        let row = down.out_start + row * down.out_step;
                        *start = address(piece, [image, channel, row, across.out_start]);
                    }
                    let row_step = strides[3].wrapping_mul((across.out_step * size) as isize);
                    Some(Lines { starts, row_step, step: strides[1] })
                })
            else {
                unreachable!("there is an output")
            };
            let block = Block {
                left: Left {
                    data,
                    lines: down.count,
                    line_step: spans[0].out_pitch * line,
                    len: across.count,
                    step: spans[1].out_pitch * pixel,
                    runs: &runs,
                    words,
                },
                zero: self.staging.zero(),
                panels: &filter.panels[class * parts + group],
                columns: [own.start - group * part_outputs, own.len()],
                finish: self.request.finish.columns(channel..channel + own.len()),
                out,
                residuals: [before, after],
            };
            // SAFETY: the lines are pixels of the job's region, from one of its channels on.
            // Runs ascend, since none spans more than a staged line.
            unsafe { block.compute(rooms) };
        }
    }

    /// Copies some channels of what a rectangle reads, in lines of `width` pixels of `pitch` elements.
    fn stage(
        &self,
        staging: Staging,
        image: usize,
        channels: &Range<usize>,
        [width, pitch]: [usize; 2],
        [down, across]: [Span; 2],
        to: &mut [u8],
    ) {
        let (size, pixel) = (staging.lane.size(), pitch * staging.lane.size());
        for (run, tap) in (0..down.runs).flat_map(|run| (0..across.runs).map(move |tap| (run, tap)))
        {
            let ((rows, top), (columns, left)) =
                (down.inside(run, &self.needed[0]), across.inside(tap, &self.needed[1]));
            for row in 0..down.run_len() {
                let start = (run * down.run_len() + row) * width + tap * across.run_len();
                let line = &mut to[start * pixel..][..across.run_len() * pixel];
                if !rows.contains(&row) || columns.is_empty() {
                    staging.clear(line);
                    continue;
                }
                staging.clear(&mut line[..columns.start * pixel]);
                staging.clear(&mut line[columns.end * pixel..]);
                let (row, mut first) = (top + (row - rows.start) * down.step, 0);
                for piece in self.request.input {
                    let (own, strides) =
                        (first..first + piece.0.shape()[1], piece.0.layout().strides());
                    let shared = own.start.max(channels.start)..own.end.min(channels.end);
                    first = own.end;
                    if shared.is_empty() {
                        continue;
                    }
                    let first = address(piece, [image, shared.start - own.start, row, left]);
                    let line_step = strides[3].wrapping_mul(across.step as isize);
                    let source = Source {
                        first,
                        lines: columns.len(),
                        line_step,
                        len: shared.len(),
                        step: strides[1],
                    };
                    let to =
                        &mut line[columns.start * pixel + (shared.start - channels.start) * size..];
                    // SAFETY: these pixels are among those needed, and these channels are the piece's.
                    unsafe { staging.copy(source, to, pitch) };
                }
            }
        }
    }
}
