//! The transform of sums into 4×4 output tiles, with the epilogue.

use std::ops::Range;

use bandwise_matmul::raw::Epilogue;
use bandwise_simd::{Kernel, LANES, Simd, Vector};

use super::transform::{self, unrolled};
use super::{Batch, SIDE, TILE, TILE_LEN};
use crate::kernel::{Job, Plane, row_runs};

/// Writes the part of a batch of tiles that lies in the region, from their sums in some panels.
pub(super) struct Transform<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) batch: &'a Batch,
    pub(super) panels: Range<usize>,
    pub(super) from: *const f32,
}

const WHOLE: u32 = (1 << TILE) - 1;

/// Bit `i` tells whether `first + i` is in `range`.
#[inline(always)]
fn inside(range: &Range<usize>, first: usize) -> u32 {
    let clip = |position: usize| position.saturating_sub(first).min(TILE);
    (1 << clip(range.end)) - (1 << clip(range.start))
}

impl Kernel for Transform<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (job, batch) = (self.job, self.batch);
        let bounds = job.layer.activation.and_then(|activation| activation.bounds());
        let (min, max) = bounds.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
        for run in row_runs(&batch.tiles, batch.width) {
            let top = (batch.corner[0] + run.row) * TILE;
            let rows_inside = inside(&job.rows, top);
            let lines = |plane: &Plane| {
                let line =
                    |y: usize| plane.at((top + y).clamp(job.rows.start, job.rows.end - 1), 0);
                ([line(0), line(1), line(2), line(3)], plane.pixel_stride)
            };
            let (out, residual) = (lines(&job.out), job.residual.as_ref().map(lines));
            for (index, column) in run.columns.clone().enumerate() {
                let left = (batch.corner[1] + column) * TILE;
                let inside = [rows_inside, inside(&job.columns, left)];
                for (slot, panel) in self.panels.clone().enumerate() {
                    let channels = panel * LANES..job.channels.end.min((panel + 1) * LANES);
                    let tile = Tile {
                        from: self.from.wrapping_add(
                            (slot * batch.tiles.len() + run.offset + index) * TILE_LEN,
                        ),
                        out: &out,
                        residual: residual.as_ref(),
                        left: left as isize,
                        channel: channels.start - job.channels.start,
                        lanes: channels.len(),
                        inside,
                        bias: job.layer.bias.map_or(&NO_BIAS[..], |bias| &bias[channels]),
                        bounds: [min, max],
                    };
                    if inside == [WHOLE; 2] && S::REGISTERS >= 8 {
                        tile.transform::<S, false>(simd);
                    } else {
                        simd.run(tile);
                    }
                }
            }
        }
    }
}

/// Adding it changes no value, not even a zero's sign.
const NO_BIAS: [f32; LANES] = [-0.0; LANES];

/// The four rows of a tile in some plane, and its pixel stride.
type Lines = ([*const f32; TILE], isize);

/// Up to 16 channels of one tile. As a kernel, it may overhang the region.
struct Tile<'a> {
    from: *const f32,
    out: &'a Lines,
    residual: Option<&'a Lines>,
    left: isize,
    channel: usize,
    lanes: usize,
    inside: [u32; 2],
    bias: &'a [f32],
    bounds: [f32; 2],
}

impl Kernel for Tile<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        self.transform::<S, true>(simd);
    }
}

impl Tile<'_> {
    #[inline(always)]
    fn pixel(&self, &(lines, stride): &Lines, y: usize, x: usize) -> *const f32 {
        lines[y]
            .wrapping_offset((self.left + x as isize).wrapping_mul(stride))
            .wrapping_add(self.channel)
    }

    #[inline(always)]
    fn transform<S: Simd, const RAGGED: bool>(&self, simd: S) {
        let bias = simd.load_partial(self.bias);
        let (min, max) = (simd.splat(self.bounds[0]), simd.splat(self.bounds[1]));
        let (out, residual) = (*self.out, self.residual.copied());
        let mut columns = [[bias; TILE]; SIDE];
        unrolled!(x in [0, 1, 2, 3, 4, 5] {
            let mut column = [bias; SIDE];
            for y in 0..SIDE {
                // SAFETY: `from` is a whole transformed tile.
                column[y] = unsafe { Vector::read(self.from.add((y * SIDE + x) * LANES)) };
            }
            columns[x] = transform::output(column);
        });
        unrolled!(y in [0, 1, 2, 3] {
            if !RAGGED || self.inside[0] >> y & 1 == 1 {
                let [a, b, c, d, e, f] = &columns;
                let row = transform::output([a[y], b[y], c[y], d[y], e[y], f[y]]);
                for x in 0..TILE {
                    if !RAGGED || self.inside[1] >> x & 1 == 1 {
                        let mut value = row[x] + bias;
                        // SAFETY: the pixel and these lanes are in the region.
                        unsafe {
                            if let Some(residual) = &residual {
                                value = value + Vector::read_partial(self.pixel(residual, y, x), self.lanes);
                            }
                            value.at_least(min).at_most(max).write_partial(self.pixel(&out, y, x).cast_mut(), self.lanes);
                        }
                    }
                }
            }
        });
    }
}

/// Applies the steps of the epilogue that [`Transform`] leaves, once all panels are written.
pub(super) fn finish(job: &Job<'_>, batch: &Batch) {
    const AT_ONCE: usize = 32;
    let activation = job.layer.activation.filter(|activation| activation.bounds().is_none());
    if activation.is_none() && job.residual_after.is_none() {
        return;
    }
    let clipped = |range: &Range<usize>, axis: usize, tiles: Range<usize>| {
        range.start.max((batch.corner[axis] + tiles.start) * TILE)
            ..range.end.min((batch.corner[axis] + tiles.end) * TILE)
    };
    for run in row_runs(&batch.tiles, batch.width) {
        let columns = clipped(&job.columns, 1, run.columns);
        for row in clipped(&job.rows, 0, run.row..run.row + 1) {
            for first in columns.clone().step_by(AT_ONCE) {
                let count = AT_ONCE.min(columns.end - first);
                let pixels = |plane: &Plane| -> [*const f32; AT_ONCE] {
                    let start = plane.at(row, first as isize);
                    std::array::from_fn(|index| {
                        start.wrapping_offset((index as isize).wrapping_mul(plane.pixel_stride))
                    })
                };
                let (out, after) = (
                    pixels(&job.out).map(<*const f32>::cast_mut),
                    job.residual_after.as_ref().map(pixels),
                );
                let residual_after = after.as_ref().map_or(&[][..], |after| &after[..count]);
                let rest = Epilogue { activation, residual_after, ..Epilogue::default() };
                // SAFETY: the first `count` pixels are in the region.
                unsafe { rest.finish(job.isa, &out[..count], job.channels.len()) };
            }
        }
    }
}
