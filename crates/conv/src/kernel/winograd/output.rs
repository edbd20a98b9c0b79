//! The transform of sums into 4×4 output tiles, with the epilogue.

use std::ops::Range;

use bandwise_matmul::raw::Epilogue;
use bandwise_simd::{Kernel, LANES, Real, Simd, Vector, opaque};

use super::guard::TileSet;
use super::{Batch, SIDE, TILE, TILE_LEN, transform};
use crate::kernel::unrolled::unrolled;
use crate::kernel::{Job, Raster};

/// Adding it changes no value, not even a zero's sign.
const NO_BIAS: [f32; LANES] = [-0.0; LANES];

/// Writes the part of some `tiles` of a batch that lies in the region, from their sums in some
/// panels.
pub(super) fn transform(
    job: &Job<'_>,
    batch: &Batch,
    tiles: TileSet,
    panels: Range<usize>,
    sums: *const f32,
) {
    let bounds = job.layer.activation.and_then(|activation| activation.bounds());
    for run in batch.runs(tiles) {
        let [top, left] = batch.output_corner([run.row, run.columns.start]);
        let within = |range: &Range<usize>, first: usize| {
            range.start.saturating_sub(first)..range.end - first
        };
        let (rows, columns) = (within(&job.rows, top), within(&job.columns, left));
        let is_inside = rows.start + columns.start == 0
            && rows.end >= TILE
            && columns.end >= run.columns.len() * TILE;
        let lines = |raster: &Raster| Lines {
            starts: std::array::from_fn(|y| {
                raster.at((top + y).clamp(job.rows.start, job.rows.end - 1), left as isize)
            }),
            pixel_stride: raster.pixel_stride,
        };
        let mut strip = OutputStrip {
            sums: sums.wrapping_add(run.offset * TILE_LEN),
            out: lines(&job.out),
            residual: job.residual.as_ref().map(lines),
            tiles: run.columns.len(),
            rows,
            columns,
            channel: 0,
            bias: &[],
            bounds: bounds.unwrap_or((f32::NEG_INFINITY, f32::INFINITY)),
        };
        for first in panels.clone().map(|panel| panel * LANES) {
            let channels = first..job.channels.end.min(first + LANES);
            strip.channel = first - job.channels.start;
            strip.bias = job.layer.bias.map_or(&NO_BIAS[..channels.len()], |bias| &bias[channels]);
            match (job.isa.tuned(), is_inside, strip.residual.is_some()) {
                (Some(isa), true, false) => isa.run(Pass::<false, false>(&strip)),
                (Some(isa), true, true) => isa.run(Pass::<false, true>(&strip)),
                (Some(isa), false, false) => isa.run(Pass::<true, false>(&strip)),
                _ => job.isa.run(Pass::<true, true>(&strip)),
            }
            strip.sums = strip.sums.wrapping_add(batch.tiles.len() * TILE_LEN);
        }
    }
}

/// The four rows of a strip in some raster.
#[derive(Clone, Copy)]
struct Lines {
    starts: [*const f32; TILE],
    pixel_stride: isize,
}

impl Lines {
    #[inline(always)]
    fn at(&self, row: usize, column: usize, channel: usize) -> *const f32 {
        let offset = (column as isize).wrapping_mul(self.pixel_stride);
        self.starts[row].wrapping_offset(opaque(offset.wrapping_add_unsigned(channel)))
    }
}

/// Up to 16 channels of some tiles that lie side by side.
#[derive(Clone)]
struct OutputStrip<'a> {
    sums: *const f32,
    out: Lines,
    residual: Option<Lines>,
    tiles: usize,
    /// Those of the region, counted from the strip's corner.
    rows: Range<usize>,
    columns: Range<usize>,
    channel: usize,
    /// One for each channel.
    bias: &'a [f32],
    bounds: (f32, f32),
}

/// A `RAGGED` strip may overhang the region. Plain Rust has only the most general pass.
struct Pass<'a, const RAGGED: bool, const RESIDUAL: bool>(&'a OutputStrip<'a>);

impl<const RAGGED: bool, const RESIDUAL: bool> Kernel for Pass<'_, RAGGED, RESIDUAL> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for (part, bias) in self.0.bias.chunks(S::PART_LANES).enumerate() {
            if const { S::PARTS > 1 && S::IS_TUNED } && bias.len() == S::PART_LANES {
                self.part(simd, part * S::PART_LANES, S::PART_LANES);
            } else {
                self.part(simd, part * S::PART_LANES, bias.len());
            }
        }
    }
}

impl<const RAGGED: bool, const RESIDUAL: bool> Pass<'_, RAGGED, RESIDUAL> {
    /// Some of the strip's channels, which fit in a part of a vector.
    #[inline(always)]
    fn part<S: Simd>(&self, simd: S, first: usize, lanes: usize) {
        let OutputStrip { sums, out, residual, tiles, rows, columns, channel, bias, bounds } =
            self.0.clone();
        let (sums, channel) = (sums.wrapping_add(first), channel + first);
        // SAFETY: the slice has these lanes.
        let bias = unsafe { S::F32Part::read_partial(bias[first..][..lanes].as_ptr(), lanes) };
        let adds_residual = RESIDUAL && (S::IS_TUNED || residual.is_some());
        let residual = residual.unwrap_or(out);
        let (min, max) = (bounds.0.splat_part(simd), bounds.1.splat_part(simd));
        for tile in 0..tiles {
            let mut halfway = [[bias; TILE]; SIDE];
            unrolled!(x in [0, 1, 2, 3, 4, 5] {
                let mut column = [bias; SIDE];
                for y in 0..SIDE {
                    let at = tile * TILE_LEN + (y * SIDE + x) * LANES;
                    // SAFETY: `sums` holds the strip's tiles whole.
                    column[y] = unsafe { Vector::read(sums.add(at)) };
                }
                if x == 1 {
                    // Position (1, 1) goes into every output with a factor of one.
                    column[1] = column[1] + bias;
                }
                halfway[x] = transform::output(column);
            });
            unrolled!(y in [0, 1, 2, 3] {
                if !RAGGED || rows.contains(&y) {
                    let [a, b, c, d, e, f] = &halfway;
                    let row = transform::output([a[y], b[y], c[y], d[y], e[y], f[y]]);
                    for x in 0..TILE {
                        let (column, mut value) = (tile * TILE + x, row[x]);
                        if RAGGED && !columns.contains(&column) {
                            continue;
                        }
                        // SAFETY: the pixel and these lanes are in the region.
                        unsafe {
                            if const { RESIDUAL } && adds_residual {
                                let addend = residual.at(y, column, channel);
                                value = value + Vector::read_partial(addend, lanes);
                            }
                            let to = out.at(y, column, channel).cast_mut();
                            value.at_least(min).at_most(max).write_partial(to, lanes);
                        }
                    }
                }
            });
        }
    }
}

/// Applies the steps of the epilogue that [`transform`] leaves, once all panels are written.
pub(super) fn finish(job: &Job<'_>, batch: &Batch, tiles: TileSet) {
    const AT_ONCE: usize = 32;
    let activation = job.layer.activation.filter(|activation| activation.bounds().is_none());
    if activation.is_none() && job.residual_after.is_none() {
        return;
    }
    for run in batch.runs(tiles) {
        let [rows, columns] = batch.outputs_in_region(job, &run);
        for row in rows {
            for first in columns.clone().step_by(AT_ONCE) {
                let count = AT_ONCE.min(columns.end - first);
                let pixels = |raster: &Raster| -> [*const f32; AT_ONCE] {
                    let start = raster.at(row, first as isize);
                    std::array::from_fn(|index| {
                        start.wrapping_offset((index as isize).wrapping_mul(raster.pixel_stride))
                    })
                };
                let out = pixels(&job.out).map(<*const f32>::cast_mut);
                let after = job.residual_after.as_ref().map(pixels);
                let residual_after = after.as_ref().map_or(&[][..], |after| &after[..count]);
                let rest = Epilogue { activation, residual_after, ..Epilogue::default() };
                // SAFETY: the first `count` pixels are in the region.
                unsafe { rest.finish(job.isa, &out[..count], job.channels.len()) };
            }
        }
    }
}
