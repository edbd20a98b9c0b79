//! The transform of 6×6 input tiles.

use bandwise_simd::{Kernel, LANES, Real, Simd, Vector, opaque};

use super::{Batch, SIDE, TILE, TILE_LEN, transform};
use crate::kernel::unrolled::unrolled;
use crate::kernel::{Job, row_runs};

/// Transforms a batch of tiles, in every channel, into `to`, which has room for them.
pub(super) fn transform(job: &Job<'_>, batch: &Batch, to: *mut f32) {
    let (layer, block_stride) = (job.layer, batch.tiles.len() * TILE_LEN);
    let [height, width] = layer.input;
    for run in row_runs(&batch.tiles, batch.width) {
        let [top, left] = batch.input_corner(layer, [run.row, run.columns.start]);
        let rows: [_; SIDE] = std::array::from_fn(|y| {
            Some((top + y as isize).cast_unsigned()).filter(|&row| row < height)
        });
        let end = left + (run.columns.len() * TILE + SIDE - TILE) as isize;
        let is_inside = left >= 0 && end <= width as isize && !rows.contains(&None);
        let mut to = to.wrapping_add(run.offset * TILE_LEN);
        for plane in job.inputs {
            let mut strip = Strip {
                lines: rows.map(|row| row.map_or(std::ptr::null(), |row| plane.at(row, 0))),
                is_held: rows.map(|row| row.is_some()),
                zeros: layer.filter.zeros.as_ptr(),
                pixel_stride: plane.pixel_stride,
                width,
                left,
                tiles: run.columns.len(),
                channel: 0,
                lanes: LANES,
                to,
            };
            for channel in (0..plane.channels).step_by(LANES) {
                (strip.channel, strip.lanes) = (channel, LANES.min(plane.channels - channel));
                if is_inside && strip.lanes == LANES {
                    job.isa.run(Passes::<false>(&strip));
                } else {
                    job.isa.run(Passes::<true>(&strip));
                }
                strip.to = strip.to.wrapping_add(block_stride);
            }
            to = strip.to;
        }
    }
}

/// Up to 16 channels of some tiles that lie side by side.
#[derive(Clone, Copy)]
struct Strip {
    /// Column 0 of each row.
    lines: [*const f32; SIDE],
    /// Which rows are in the image.
    is_held: [bool; SIDE],
    zeros: *const f32,
    pixel_stride: isize,
    /// The image's.
    width: usize,
    left: isize,
    tiles: usize,
    channel: usize,
    lanes: usize,
    to: *mut f32,
}

/// A `RAGGED` strip may overhang the image, or have fewer than 16 channels.
struct Passes<'a, const RAGGED: bool>(&'a Strip);

impl<const RAGGED: bool> Kernel for Passes<'_, RAGGED> {
    type Output = ();

    /// All 36 positions do not fit in the registers, so their rows go in two or three passes.
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut strip = *self.0;
        for part in 0..S::PARTS {
            strip.lanes = self.0.lanes.saturating_sub(part * S::PART_LANES).min(S::PART_LANES);
            if RAGGED && strip.lanes == 0 {
                return;
            }
            if S::PARTS == 1 {
                strip.pass::<S, 4, RAGGED>(simd, [0, 3, 4, 5]);
            } else {
                strip.pass::<S, 2, RAGGED>(simd, [0, 5]);
                strip.pass::<S, 2, RAGGED>(simd, [3, 4]);
            }
            strip.pass::<S, 2, RAGGED>(simd, [1, 2]);
            strip.channel += S::PART_LANES;
            strip.to = strip.to.wrapping_add(S::PART_LANES);
        }
    }
}

impl Strip {
    /// Some `rows` of the transform of a column of pixels.
    #[inline(always)]
    fn column<S: Simd, const ROWS: usize, const RAGGED: bool>(
        &self,
        simd: S,
        x: isize,
        rows: [usize; ROWS],
    ) -> [S::F32Part; ROWS] {
        let offset = opaque(x.wrapping_mul(self.pixel_stride).wrapping_add_unsigned(self.channel));
        let mut column = [0f32.splat_part(simd); SIDE];
        for y in 0..SIDE {
            let pixel = self.lines[y].wrapping_offset(offset);
            // SAFETY: a pixel of the image under one of the region's tiles is in its input range,
            // and has these lanes. So have the zeros.
            column[y] = unsafe {
                if RAGGED {
                    let is_held = self.is_held[y] & (x.cast_unsigned() < self.width);
                    Vector::read_partial(if is_held { pixel } else { self.zeros }, self.lanes)
                } else {
                    Vector::read(pixel)
                }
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
    fn pass<S: Simd, const ROWS: usize, const RAGGED: bool>(&self, simd: S, rows: [usize; ROWS]) {
        let (mut left, mut to) = (self.left, self.to);
        let mut columns = [[0f32.splat_part(simd); ROWS]; SIDE];
        unrolled!(x in [0, 1] {
            columns[TILE + x] = self.column::<S, ROWS, RAGGED>(simd, left + x as isize, rows);
        });
        for _ in 0..self.tiles {
            // A tile starts with the last two columns of its neighbour.
            (columns[0], columns[1]) = (columns[TILE], columns[TILE + 1]);
            unrolled!(x in [2, 3, 4, 5] {
                columns[x] = self.column::<S, ROWS, RAGGED>(simd, left + x as isize, rows);
            });
            unrolled!(y in [0, 1, 2, 3] {
                if y < ROWS {
                    let [a, b, c, d, e, f] = &columns;
                    let row = transform::input([a[y], b[y], c[y], d[y], e[y], f[y]]);
                    for x in 0..SIDE {
                        // SAFETY: `to` has room for the strip's transformed tiles.
                        unsafe { row[x].write(to.add((rows[y] * SIDE + x) * LANES)) };
                    }
                }
            });
            (left, to) = (left + TILE as isize, to.wrapping_add(TILE_LEN));
        }
    }
}
