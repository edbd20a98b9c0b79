//! The transform of 6×6 input tiles.

use bandwise_simd::{Kernel, LANES, Simd, Vector};

use super::transform::{self, unrolled};
use super::{Batch, SIDE, TILE, TILE_LEN};
use crate::kernel::{Job, row_runs};

/// Transforms a batch of tiles, in every channel, into `to`, which has room for them.
pub(super) struct Transform<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) batch: &'a Batch,
    pub(super) to: *mut f32,
}

impl Kernel for Transform<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (Self { job, batch, to }, layer) = (&self, self.job.layer);
        let block_stride = batch.tiles.len() * TILE_LEN;
        let corner = |axis: usize, tile: usize| {
            ((batch.corner[axis] + tile) * TILE) as isize - layer.pad_before[axis] as isize
        };
        // Bit `i` tells whether position `first + i` is in the image.
        let inside = |axis: usize, first: isize| {
            let clip = |position: isize| position.clamp(0, SIDE as isize);
            (1u32 << clip(layer.input[axis] as isize - first)) - (1 << clip(-first))
        };
        for run in row_runs(&batch.tiles, batch.width) {
            let top = corner(0, run.row);
            let rows_inside = inside(0, top);
            let mut plane_to = to.wrapping_add(run.offset * TILE_LEN);
            for plane in job.inputs {
                let mut lines = [plane.start; SIDE];
                for y in (0..SIDE).filter(|y| rows_inside >> y & 1 == 1) {
                    lines[y] = plane.at((top + y as isize) as usize, 0);
                }
                for (index, column) in run.columns.clone().enumerate() {
                    let left = corner(1, column);
                    let inside = [rows_inside, inside(1, left)];
                    let mut to = plane_to.wrapping_add(index * TILE_LEN);
                    for channel in (0..plane.channels).step_by(LANES) {
                        let tile = Tile {
                            lines: &lines,
                            offset: left
                                .wrapping_mul(plane.pixel_stride)
                                .wrapping_add(channel as isize),
                            pixel_stride: plane.pixel_stride,
                            inside,
                            lanes: LANES.min(plane.channels - channel),
                            to,
                        };
                        if inside == [WHOLE; 2] && tile.lanes == LANES {
                            tile.transform::<S, false>(simd);
                        } else {
                            simd.run(tile);
                        }
                        to = to.wrapping_add(block_stride);
                    }
                }
                plane_to = plane_to.wrapping_add(plane.channels.div_ceil(LANES) * block_stride);
            }
        }
    }
}

const WHOLE: u32 = (1 << SIDE) - 1;

/// Up to 16 channels of one tile. As a kernel, it may overhang the image.
struct Tile<'a> {
    lines: &'a [*const f32; SIDE],
    offset: isize,
    pixel_stride: isize,
    inside: [u32; 2],
    lanes: usize,
    to: *mut f32,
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
    fn transform<S: Simd, const RAGGED: bool>(&self, simd: S) {
        let mut columns = [[simd.splat(0.0); SIDE]; SIDE];
        unrolled!(x in [0, 1, 2, 3, 4, 5] {
            if !RAGGED || self.inside[1] >> x & 1 == 1 {
                let offset = self.offset.wrapping_add(x as isize * self.pixel_stride);
                for y in 0..SIDE {
                    let from = self.lines[y].wrapping_offset(offset);
                    // SAFETY: a pixel of the image under one of the region's tiles is in its input
                    // range, and has these lanes.
                    unsafe {
                        if !RAGGED {
                            columns[x][y] = Vector::read(from);
                        } else if self.inside[0] >> y & 1 == 1 {
                            columns[x][y] = Vector::read_partial(from, self.lanes);
                        }
                    }
                }
                columns[x] = transform::input(columns[x]);
            }
        });
        unrolled!(y in [0, 1, 2, 3, 4, 5] {
            let [a, b, c, d, e, f] = &columns;
            let row = transform::input([a[y], b[y], c[y], d[y], e[y], f[y]]);
            for x in 0..SIDE {
                // SAFETY: `to` has room for a transformed tile.
                unsafe { row[x].write(self.to.add((y * SIDE + x) * LANES)) };
            }
        });
    }
}
