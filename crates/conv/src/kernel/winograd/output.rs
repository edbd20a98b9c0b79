//! The transform of sums into 4×4 output tiles, with the epilogue.
//!
//! The bias, the first residual and an activation that is a clamp are applied in registers. Any
//! other activation, and the residual after it, take a second pass.

use std::array;
use std::ops::Range;

use bandwise_matmul::kernel::Epilogue;
use bandwise_simd::{Kernel, LANES, Real, Simd, Vector, opaque};

use super::batch::{Batch, TileSet};
use super::{TILE_LEN, transform};
use crate::job::{Job, Raster};
use crate::kernel::unrolled::unrolled;
use crate::ranges::{Rectangle, chunks};
use crate::scheme::{SIDE, TILE};

/// The bias of a layer that has none. Adding it changes no value, not even a zero's sign.
const NO_BIAS: [f32; LANES] = [-0.0; LANES];
/// The pixels of a row that the second pass takes at once.
const FINISHED_AT_ONCE: usize = 32;

// The values of the parameter `RAGGED` of `OutputTransform`.
const INSIDE_REGION: bool = false;
const MAY_OVERHANG: bool = true;
// The values of its parameter `RESIDUAL`.
const NO_RESIDUAL: bool = false;
const WITH_RESIDUAL: bool = true;

/// Writes the part of some `tiles` of a batch that lies in the region, from their sums in some
/// panels.
///
/// # Safety
/// The job is valid, and each of the tiles and panels touches its region. `sums` holds all the
/// batch's tiles in each of the panels.
pub(super) unsafe fn transform(
    job: &Job<'_>,
    batch: &Batch,
    tiles: TileSet,
    panels: Range<usize>,
    sums: *const f32,
) {
    let bounds = job.layer.activation.and_then(|activation| activation.bounds());
    // A layer without a clamp gets infinite bounds, which change no value.
    let (min, max) = bounds.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));

    for run in batch.runs_of(tiles) {
        let [top, left] = batch.output_corner(&run);
        let rows = job.rows.start.saturating_sub(top)..job.rows.end - top;
        let columns = job.columns.start.saturating_sub(left)..job.columns.end - left;
        let has_all_rows = rows.start == 0 && rows.end >= TILE;
        let has_all_columns = columns.start == 0 && columns.end >= run.columns.len() * TILE;
        let is_whole = has_all_rows && has_all_columns;

        let strip_rows = |raster: &Raster| StripRows::new(raster, &job.rows, top, left);
        // The channel and the bias are set for each panel, in the loop below.
        let mut strip = OutputStrip {
            sums: sums.wrapping_add(run.offset * TILE_LEN),
            out: strip_rows(&job.out),
            residual: job.residual.as_ref().map(strip_rows),
            tiles: run.columns.len(),
            rows,
            columns,
            channel: 0,
            bias: &[],
            min,
            max,
        };
        let has_residual = strip.residual.is_some();

        for panel in panels.clone() {
            let channels = panel * LANES..job.channels.end.min((panel + 1) * LANES);
            strip.channel = channels.start - job.channels.start;
            strip.bias = match job.layer.bias {
                Some(bias) => &bias[channels],
                None => &NO_BIAS[..channels.len()],
            };
            match job.isa.tuned() {
                Some(isa) if is_whole && !has_residual => {
                    isa.run(OutputTransform::<INSIDE_REGION, NO_RESIDUAL>(&strip));
                }
                Some(isa) if is_whole => {
                    isa.run(OutputTransform::<INSIDE_REGION, WITH_RESIDUAL>(&strip))
                }
                Some(isa) if !has_residual => {
                    isa.run(OutputTransform::<MAY_OVERHANG, NO_RESIDUAL>(&strip))
                }
                _ => job.isa.run(OutputTransform::<MAY_OVERHANG, WITH_RESIDUAL>(&strip)),
            }
            strip.sums = strip.sums.wrapping_add(batch.tiles.len() * TILE_LEN);
        }
    }
}

/// The four rows of a strip, in the output or in the residual.
#[derive(Clone, Copy)]
struct StripRows {
    /// The address of the strip's first column in each row.
    starts: [*const f32; TILE],
    pixel_stride: isize,
}

impl StripRows {
    /// For a row that is not among `region_rows`, and so is never used, the nearest one stands in.
    #[inline(always)]
    fn new(raster: &Raster, region_rows: &Range<usize>, top: usize, left: usize) -> Self {
        let starts = array::from_fn(|y| {
            let row = (top + y).clamp(region_rows.start, region_rows.end - 1);
            raster.pixel(row, left as isize)
        });
        Self { starts, pixel_stride: raster.pixel_stride }
    }

    /// The address of an element, by its place in the strip.
    #[inline(always)]
    fn element(&self, row: usize, column: usize, channel: usize) -> *const f32 {
        let offset = (column as isize).wrapping_mul(self.pixel_stride);
        self.starts[row].wrapping_offset(opaque(offset.wrapping_add_unsigned(channel)))
    }
}

/// Up to 16 channels of some tiles that lie side by side.
#[derive(Clone)]
struct OutputStrip<'a> {
    sums: *const f32,
    out: StripRows,
    residual: Option<StripRows>,
    tiles: usize,
    /// The rows of the job's region, counted from the strip's top.
    rows: Range<usize>,
    /// The columns of the job's region, counted from the strip's left side.
    columns: Range<usize>,
    /// The first channel, counted from the job's first.
    channel: usize,
    /// A value for each of the strip's channels.
    bias: &'a [f32],
    /// The bounds that each output is clamped to.
    min: f32,
    max: f32,
}

/// The transform of a strip, as a kernel.
///
/// # Invariant
/// The sums hold the strip's tiles. Within the region, the output is writable and the residual
/// readable in the strip's channels. Only a `RAGGED` strip overhangs the region. With a tuned
/// instruction set, `RESIDUAL` says whether there is a residual. The portable instruction set has
/// only the most general kernel, which looks at the strip to see whether it has a residual.
struct OutputTransform<'a, const RAGGED: bool, const RESIDUAL: bool>(&'a OutputStrip<'a>);

impl<const RAGGED: bool, const RESIDUAL: bool> Kernel for OutputTransform<'_, RAGGED, RESIDUAL> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for (part, bias) in self.0.bias.chunks(S::PART_LANES).enumerate() {
            // A constant number of lanes spares the masks.
            if const { S::PARTS > 1 && S::IS_TUNED } && bias.len() == S::PART_LANES {
                self.part(simd, part * S::PART_LANES, S::PART_LANES);
            } else {
                self.part(simd, part * S::PART_LANES, bias.len());
            }
        }
    }
}

impl<const RAGGED: bool, const RESIDUAL: bool> OutputTransform<'_, RAGGED, RESIDUAL> {
    /// Transforms `lanes` of the strip's channels, from `first_lane` on: one part of a vector.
    #[inline(always)]
    fn part<S: Simd>(&self, simd: S, first_lane: usize, lanes: usize) {
        let OutputStrip { sums, out, residual, tiles, rows, columns, channel, bias, min, max } =
            self.0.clone();
        let sums = sums.wrapping_add(first_lane);
        let channel = channel + first_lane;
        // SAFETY: the slice has these lanes.
        let bias = unsafe { S::F32Part::read_partial(bias[first_lane..][..lanes].as_ptr(), lanes) };
        let adds_residual = RESIDUAL && (S::IS_TUNED || residual.is_some());
        // Without a residual, these rows are never read.
        let residual = residual.unwrap_or(out);
        let min = min.splat_part(simd);
        let max = max.splat_part(simd);

        for tile in 0..tiles {
            // `bias` only fills the two arrays at first. Every element is overwritten.
            let mut transformed_columns = [[bias; TILE]; SIDE];
            unrolled!(x in [0, 1, 2, 3, 4, 5] {
                let mut column = [bias; SIDE];
                for y in 0..SIDE {
                    let offset = tile * TILE_LEN + (y * SIDE + x) * LANES;
                    // SAFETY: the sums hold the strip's tiles whole.
                    column[y] = unsafe { Vector::read(sums.add(offset)) };
                }
                if x == 1 {
                    // Position (1, 1) goes into every output with a factor of one.
                    column[1] = column[1] + bias;
                }
                transformed_columns[x] = transform::output(column);
            });

            unrolled!(y in [0, 1, 2, 3] {
                if !RAGGED || rows.contains(&y) {
                    let row = transform::output(transform::across(&transformed_columns, y));
                    for x in 0..TILE {
                        let column = tile * TILE + x;
                        if RAGGED && !columns.contains(&column) {
                            continue;
                        }
                        let mut value = row[x];
                        // SAFETY: the pixel and these lanes are in the region.
                        unsafe {
                            if const { RESIDUAL } && adds_residual {
                                let addend = residual.element(y, column, channel);
                                value = value + Vector::read_partial(addend, lanes);
                            }
                            let destination = out.element(y, column, channel).cast_mut();
                            value.at_least(min).at_most(max).write_partial(destination, lanes);
                        }
                    }
                }
            });
        }
    }
}

/// Applies the steps of the epilogue that [`transform()`] leaves, once all panels are written.
///
/// # Safety
/// The job is valid, and each of the tiles touches its region.
pub(super) unsafe fn finish(job: &Job<'_>, batch: &Batch, tiles: TileSet) {
    let activation = job.layer.activation.filter(|activation| activation.bounds().is_none());
    if activation.is_none() && job.residual_after.is_none() {
        return;
    }
    for run in batch.runs_of(tiles) {
        let Rectangle { rows, columns } = batch.outputs_in_region(job, &run);
        for row in rows {
            for columns in chunks(&columns, FINISHED_AT_ONCE) {
                let pixels_of = |raster: &Raster| pixel_pointers(raster, row, columns.start);
                let out = pixels_of(&job.out).map(<*const f32>::cast_mut);
                let residual_after = job.residual_after.as_ref().map(pixels_of);

                let mut epilogue = Epilogue { activation, ..Epilogue::default() };
                if let Some(pixels) = &residual_after {
                    epilogue.residual_after = Some(&pixels[..columns.len()]);
                }
                // SAFETY: the first `columns.len()` of the pixels are in the region.
                unsafe { epilogue.finish(job.isa, &out[..columns.len()], job.channels.len()) };
            }
        }
    }
}

/// The addresses of neighbouring pixels of a row, which need not exist.
#[inline]
fn pixel_pointers(raster: &Raster, row: usize, left: usize) -> [*const f32; FINISHED_AT_ONCE] {
    let first = raster.pixel(row, left as isize);
    array::from_fn(|index| {
        first.wrapping_offset((index as isize).wrapping_mul(raster.pixel_stride))
    })
}
