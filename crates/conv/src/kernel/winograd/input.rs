//! The transform of 6×6 input tiles.

use bandwise_simd::{Kernel, LANES, Real, Simd, Vector, opaque};

use super::{Batch, SIDE, TILE, TILE_LEN, transform};
use crate::kernel::unrolled::unrolled;
use crate::kernel::{Job, row_runs};

/// Transforms a batch of tiles, in every channel, into `to`, which has room for them in each of
/// its blocks of 16 channels.
pub(super) fn transform(job: &Job<'_>, batch: &Batch, to: *mut f32, block_stride: usize) {
    let layer = job.layer;
    let [height, width] = layer.input;
    let (step, mut to) = (batch.phases.stride as isize, to);
    for [down, across] in (0..batch.phases.count()).map(|phase| batch.phases.components(phase)) {
        for raster in job.inputs {
            for run in row_runs(&batch.tiles, batch.width) {
                let [top, left] = batch.input_corner(layer, [run.row, run.columns.start]);
                let (mut lines, mut is_held) = ([std::ptr::null(); SIDE], [false; SIDE]);
                for y in 0..SIDE {
                    // An input that no live position needs may not exist, so a neighbour stands in.
                    let row = top + down.offset(y.clamp(down.live().start, down.live().end - 1));
                    is_held[y] = row.cast_unsigned() < height;
                    if is_held[y] {
                        lines[y] = raster.at(row.cast_unsigned(), 0);
                    }
                }
                let last = (run.columns.len() - 1) * TILE + across.live().end - 1;
                let ends = [left + across.offset(across.live().start), left + across.offset(last)];
                let is_cut = is_held.contains(&false);
                let mut strip = InputStrip {
                    lines,
                    is_held,
                    has_outer_rows: down.live().start == 0,
                    zeros: layer.filter.zeros.as_ptr(),
                    pixel_stride: raster.pixel_stride,
                    width,
                    left: left + across.offset(0),
                    step,
                    ends,
                    tiles: run.columns.len(),
                    channel: 0,
                    lanes: LANES,
                    to: to.wrapping_add(run.offset * TILE_LEN),
                };
                for channel in (0..raster.channels).step_by(LANES) {
                    (strip.channel, strip.lanes) = (channel, LANES.min(raster.channels - channel));
                    match (job.isa.tuned().filter(|_| !is_cut), strip.lanes < LANES) {
                        (Some(isa), false) => isa.run(Passes::<false, false>(&strip)),
                        (Some(isa), true) => isa.run(Passes::<false, true>(&strip)),
                        (None, _) => job.isa.run(Passes::<true, true>(&strip)),
                    }
                    strip.to = strip.to.wrapping_add(block_stride);
                }
            }
            to = to.wrapping_add(raster.channels.div_ceil(LANES) * block_stride);
        }
    }
}

/// Up to 16 channels of some tiles that lie side by side.
#[derive(Clone, Copy)]
struct InputStrip {
    /// Column 0 of each row.
    lines: [*const f32; SIDE],
    /// Which rows are in the image.
    is_held: [bool; SIDE],
    /// Whether the first row of positions is live. If not, nor is the last.
    has_outer_rows: bool,
    zeros: *const f32,
    pixel_stride: isize,
    /// The image's.
    width: usize,
    /// The column of the first input, and the columns from one input to the next.
    left: isize,
    step: isize,
    /// The first and the last column that a live position needs.
    ends: [isize; 2],
    tiles: usize,
    channel: usize,
    lanes: usize,
    to: *mut f32,
}

/// A `CUT` strip may have rows outside the image, and a `THIN` one fewer than 16 channels.
struct Passes<'a, const CUT: bool, const THIN: bool>(&'a InputStrip);

impl<const CUT: bool, const THIN: bool> Kernel for Passes<'_, CUT, THIN> {
    type Output = ();

    /// All 36 positions do not fit in the registers, so their rows go in two or three passes.
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut strip = *self.0;
        for part in 0..S::PARTS {
            strip.lanes = self.0.lanes.saturating_sub(part * S::PART_LANES).min(S::PART_LANES);
            if THIN && strip.lanes == 0 {
                return;
            }
            if const { !S::IS_TUNED } {
                let inner = usize::from(!strip.has_outer_rows);
                for row in inner..SIDE - inner {
                    strip.pass::<S, 1, CUT, THIN>(simd, [row]);
                }
            } else {
                if const { S::PARTS == 1 } && strip.has_outer_rows {
                    strip.pass::<S, 4, CUT, THIN>(simd, [0, 3, 4, 5]);
                } else {
                    if const { S::PARTS > 1 } && strip.has_outer_rows {
                        strip.pass::<S, 2, CUT, THIN>(simd, [0, 5]);
                    }
                    strip.pass::<S, 2, CUT, THIN>(simd, [3, 4]);
                }
                strip.pass::<S, 2, CUT, THIN>(simd, [1, 2]);
            }
            strip.channel += S::PART_LANES;
            strip.to = strip.to.wrapping_add(S::PART_LANES);
        }
    }
}

impl InputStrip {
    /// Some `rows` of the transform of a column of pixels.
    #[inline(always)]
    fn column<S: Simd, const ROWS: usize, const CUT: bool, const THIN: bool>(
        &self,
        simd: S,
        x: isize,
        rows: [usize; ROWS],
    ) -> [S::F32Part; ROWS] {
        let mut column = [0f32.splat_part(simd); SIDE];
        if x.cast_unsigned() >= self.width {
            return [column[0]; ROWS];
        }
        let offset = opaque(x.wrapping_mul(self.pixel_stride).wrapping_add_unsigned(self.channel));
        for y in 0..SIDE {
            let is_held = !CUT || self.is_held[y];
            let pixel = if is_held { self.lines[y].wrapping_offset(offset) } else { self.zeros };
            // SAFETY: a pixel of the image under one of the region's tiles is in its input range,
            // and has these lanes. So have the zeros.
            column[y] = unsafe {
                if THIN { Vector::read_partial(pixel, self.lanes) } else { Vector::read(pixel) }
            };
        }
        let (all, mut chosen) = (transform::input(column), [column[0]; ROWS]);
        for y in 0..ROWS {
            chosen[y] = all[rows[y]];
        }
        chosen
    }

    /// Writes some `rows` of positions.
    #[inline(always)]
    fn pass<S: Simd, const ROWS: usize, const CUT: bool, const THIN: bool>(
        &self,
        simd: S,
        rows: [usize; ROWS],
    ) {
        let (mut left, mut to) = (self.left, self.to);
        let mut columns = [[0f32.splat_part(simd); ROWS]; SIDE];
        unrolled!(x in [0, 1] {
            let at = (left + x as isize * self.step).max(self.ends[0]);
            columns[TILE + x] = self.column::<S, ROWS, CUT, THIN>(simd, at, rows);
        });
        for _ in 0..self.tiles {
            // A tile starts with the last two columns of its neighbour.
            (columns[0], columns[1]) = (columns[TILE], columns[TILE + 1]);
            unrolled!(x in [2, 3, 4, 5] {
                let at = left + x as isize * self.step;
                let at = if x == SIDE - 1 { at.min(self.ends[1]) } else { at };
                columns[x] = self.column::<S, ROWS, CUT, THIN>(simd, at, rows);
            });
            unrolled!(const Y in [0, 1, 2, 3] {
                if const { Y < ROWS } {
                    let y = Y;
                    let [a, b, c, d, e, f] = &columns;
                    let row = transform::input([a[y], b[y], c[y], d[y], e[y], f[y]]);
                    for x in 0..SIDE {
                        // SAFETY: `to` has room for the strip's transformed tiles.
                        unsafe { row[x].write(to.add((rows[y] * SIDE + x) * LANES)) };
                    }
                }
            });
            (left, to) = (left + TILE as isize * self.step, to.wrapping_add(TILE_LEN));
        }
    }
}
