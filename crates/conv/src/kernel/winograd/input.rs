//! The transform of 6×6 input tiles.
//!
//! Tiles that lie side by side form a *strip*, and are transformed from left to right. Neighbours
//! share two columns, whose transforms are made only once.
//!
//! The transform also finds the inputs' largest magnitude, for the guard. It has them in registers
//! anyway, and a pass of its own would read them from the outer caches again.

use bandwise_simd::{Isa, Kernel, LANES, Real, Simd, Vector, opaque};

use super::batch::Batch;
use super::magnitude::{largest_lane, magnitudes};
use super::shared_blocks::{SharedBlocks, WRITTEN_LANES};
use super::{TILE_LEN, transform};
use crate::job::{Job, Raster};
use crate::kernel::unrolled::unrolled;
use crate::layer::Layer;
use crate::ranges::RowRun;
use crate::scheme::{SIDE, TILE};

// The values of the parameter `CUT` of `InputTransform`.
/// The strip lies inside the image.
const INSIDE_IMAGE: u8 = 0;
/// The strip's rows are in the image, but it may overhang the left or the right side.
const CUT_BY_SIDE: u8 = 1;
/// The strip may overhang any edge of the image.
const CUT_BY_EDGE: u8 = 2;
// The values of its parameter `WIDTH`.
/// The strip has 16 channels.
const ALL_LANES: u8 = 0;
/// The strip has up to 16 channels, and a block of its own.
const ANY_LANES: u8 = 1;
/// The strip has up to [`WRITTEN_LANES`] channels, and shares its block.
const FEW_LANES: u8 = 2;

/// Transforms a batch of tiles, in every phase and channel, into blocks of 16 channels that start
/// at `destination` and lie `block_stride` elements apart. Returns the largest of the inputs'
/// [`magnitudes`].
///
/// # Safety
/// The inputs are readable wherever the batch's tiles lie over the image. Each block is writable
/// over the batch's transformed tiles.
pub(super) unsafe fn transform(
    layer: &Layer<'_>,
    isa: Isa,
    inputs: &[Raster],
    batch: &Batch,
    mut destination: *mut f32,
    block_stride: usize,
) -> f32 {
    let mut largest = 0.0;
    for phase in 0..batch.phases.count() {
        for raster in inputs {
            for run in batch.runs() {
                let first_tile = destination.wrapping_add(run.offset * TILE_LEN);
                let mut strip = InputStrip::new(layer, batch, phase, raster, &run, first_tile);
                let cut = strip.cut();
                for channel in (0..raster.channels).step_by(LANES) {
                    strip.channel = channel;
                    strip.lanes = LANES.min(raster.channels - channel);
                    let largest_in_strip = match isa.tuned() {
                        Some(tuned) if cut == INSIDE_IMAGE && strip.lanes == LANES => {
                            tuned.run(InputTransform::<INSIDE_IMAGE, ALL_LANES>(&strip))
                        }
                        Some(tuned) if cut == CUT_BY_SIDE && strip.lanes == LANES => {
                            tuned.run(InputTransform::<CUT_BY_SIDE, ALL_LANES>(&strip))
                        }
                        Some(tuned) if cut != CUT_BY_EDGE => {
                            tuned.run(InputTransform::<CUT_BY_SIDE, ANY_LANES>(&strip))
                        }
                        _ => isa.run(InputTransform::<CUT_BY_EDGE, ANY_LANES>(&strip)),
                    };
                    largest = largest_in_strip.max(largest);
                    strip.destination = strip.destination.wrapping_add(block_stride);
                }
            }
            destination = destination.wrapping_add(raster.channels.div_ceil(LANES) * block_stride);
        }
    }
    largest
}

/// Transforms a batch as [`transform()`] does, but into blocks that its phases share.
///
/// # Safety
/// The job is valid, its instruction set is tuned, and its input is one raster with the channels of
/// `shared`. The blocks from `destination` on are writable over the batch's tiles, which are the
/// job's.
pub(super) unsafe fn transform_into_shared_blocks(
    job: &Job<'_>,
    batch: &Batch,
    shared: SharedBlocks,
    destination: *mut f32,
) -> f32 {
    let isa = job.isa.tuned().expect("only tuned instruction sets share blocks");
    let raster = &job.inputs[0];
    let mut largest = 0.0;
    for phase in 0..batch.phases.count() {
        let block = destination.wrapping_add(shared.block(phase) * batch.tiles.len() * TILE_LEN);
        for run in batch.runs() {
            let first_tile = block.wrapping_add(run.offset * TILE_LEN + shared.lane(phase));
            let mut strip = InputStrip::new(job.layer, batch, phase, raster, &run, first_tile);
            strip.lanes = raster.channels;
            let largest_in_strip = if strip.cut() == INSIDE_IMAGE {
                isa.run(InputTransform::<INSIDE_IMAGE, FEW_LANES>(&strip))
            } else {
                isa.run(InputTransform::<CUT_BY_EDGE, FEW_LANES>(&strip))
            };
            largest = largest_in_strip.max(largest);
        }
    }
    largest
}

/// Up to 16 channels of one phase of some tiles that lie side by side.
#[derive(Clone, Copy)]
struct InputStrip {
    /// The address of column 0 in each of the six rows that is in the image.
    row_starts: [*const f32; SIDE],
    /// Which of the six rows are in the image.
    is_in_image: [bool; SIDE],
    /// Whether the first row of positions is live. The last row is live only if the first is.
    has_outer_rows: bool,
    zeros: *const f32,
    pixel_stride: isize,
    image_width: usize,
    /// The column of the first input.
    left: isize,
    /// The columns from one input to the next.
    step: isize,
    /// The first column that a live position needs. It stands in for any before it.
    first_needed: isize,
    /// The last column that a live position needs. It stands in for any after it.
    last_needed: isize,
    tiles: usize,
    /// The first channel, and the number of channels.
    channel: usize,
    lanes: usize,
    /// Where the first transformed tile goes.
    destination: *mut f32,
}

/// The transform of a strip, as a kernel. It returns the largest of the inputs' [`magnitudes`].
///
/// # Invariant
/// The strip is [valid](InputStrip::pass). It overhangs the image only where `CUT` allows.
/// Its channels are as `WIDTH` says.
struct InputTransform<'a, const CUT: u8, const WIDTH: u8>(&'a InputStrip);

impl<const CUT: u8, const WIDTH: u8> Kernel for InputTransform<'_, CUT, WIDTH> {
    type Output = f32;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> f32 {
        let mut strip = *self.0;
        let mut largest = 0f32.splat_part(simd);
        for part in 0..S::PARTS {
            strip.lanes = self.0.lanes.saturating_sub(part * S::PART_LANES).min(S::PART_LANES);
            if WIDTH != ALL_LANES && strip.lanes == 0 {
                break;
            }
            // SAFETY: this is the kernel's invariant, for the channels of one part of a vector.
            largest = largest.at_least(unsafe { strip.all_passes::<S, CUT, WIDTH>(simd) });
            strip.channel += S::PART_LANES;
            strip.destination = strip.destination.wrapping_add(S::PART_LANES);
        }
        largest_lane(largest)
    }
}

impl InputStrip {
    /// The first 16 channels of one phase of a run of tiles.
    #[inline(always)]
    fn new(
        layer: &Layer<'_>,
        batch: &Batch,
        phase: usize,
        raster: &Raster,
        run: &RowRun,
        destination: *mut f32,
    ) -> Self {
        let [image_height, image_width] = layer.input;
        let [top, left] = batch.input_corner(layer, run);
        let [vertical, horizontal] = batch.phases.components(phase);
        let live_rows = vertical.live();
        let live_columns = horizontal.live();

        let mut row_starts = [std::ptr::null(); SIDE];
        let mut is_in_image = [false; SIDE];
        for y in 0..SIDE {
            // An input that no live position needs may not exist, so a neighbour stands in.
            let needed_y = y.clamp(live_rows.start, live_rows.end - 1);
            // A row before the image wraps round, to far beyond its end.
            let row = (top + vertical.offset(needed_y)).cast_unsigned();
            is_in_image[y] = row < image_height;
            if is_in_image[y] {
                row_starts[y] = raster.pixel(row, 0);
            }
        }

        let tiles = run.columns.len();
        let last_needed_x = (tiles - 1) * TILE + live_columns.end - 1;
        Self {
            row_starts,
            is_in_image,
            has_outer_rows: live_rows.start == 0,
            zeros: layer.filter.zeros.as_ptr(),
            pixel_stride: raster.pixel_stride,
            image_width,
            left: left + horizontal.offset(0),
            step: batch.phases.stride as isize,
            first_needed: left + horizontal.offset(live_columns.start),
            last_needed: left + horizontal.offset(last_needed_x),
            tiles,
            channel: 0,
            lanes: LANES,
            destination,
        }
    }

    /// The least value of `CUT` that suits the strip.
    #[inline(always)]
    fn cut(&self) -> u8 {
        if self.is_in_image.contains(&false) {
            CUT_BY_EDGE
        } else if self.first_needed < 0 || self.last_needed >= self.image_width as isize {
            CUT_BY_SIDE
        } else {
            INSIDE_IMAGE
        }
    }

    /// Writes every live row of positions. All 36 positions do not fit in the registers, so their
    /// rows go in two or three passes. Returns each lane's largest magnitude.
    ///
    /// # Safety
    /// As for [`pass`](Self::pass).
    #[inline(always)]
    unsafe fn all_passes<S: Simd, const CUT: u8, const WIDTH: u8>(&self, simd: S) -> S::F32Part {
        // SAFETY: the caller vouches that the strip is valid, and that `CUT` and `WIDTH` suit it.
        unsafe {
            if const { !S::IS_TUNED } {
                let rows: &[usize] = if self.has_outer_rows { &[0, 3, 4, 5] } else { &[3, 4] };
                for &row in rows {
                    self.pass::<S, 1, CUT, WIDTH>(simd, [row]);
                }
            } else if const { S::PARTS == 1 } && self.has_outer_rows {
                self.pass::<S, 4, CUT, WIDTH>(simd, [0, 3, 4, 5]);
            } else {
                if const { S::PARTS > 1 } && self.has_outer_rows {
                    self.pass::<S, 2, CUT, WIDTH>(simd, [0, 5]);
                }
                self.pass::<S, 2, CUT, WIDTH>(simd, [3, 4]);
            }
            // Only this pass's magnitudes are used, so the compiler drops those of the others.
            self.pass::<S, 2, CUT, WIDTH>(simd, [1, 2])
        }
    }

    /// Writes some `rows` of positions, for every tile. Returns each lane's largest magnitude.
    ///
    /// # Safety
    /// The strip is *valid*: its needed pixels that are in the image have its channels, and its
    /// destination is writable over its tiles. It overhangs the image only where `CUT` allows.
    /// With [`ALL_LANES`], its channels fill a part of a vector.
    #[inline(always)]
    unsafe fn pass<S: Simd, const ROWS: usize, const CUT: u8, const WIDTH: u8>(
        &self,
        simd: S,
        rows: [usize; ROWS],
    ) -> S::F32Part {
        let mut largest = 0f32.splat_part(simd);
        let mut left = self.left;
        let mut destination = self.destination;
        let mut columns = [[0f32.splat_part(simd); ROWS]; SIDE];

        // Each tile starts with the last two columns of the one before, so the first tile's are
        // put in that place.
        unrolled!(x in [0, 1] {
            let column = (left + x as isize * self.step).max(self.first_needed);
            // SAFETY: the strip is valid, and needs this column.
            columns[TILE + x] = unsafe {
                self.column::<S, ROWS, CUT, WIDTH>(simd, column, rows, &mut largest)
            };
        });
        for _ in 0..self.tiles {
            columns[0] = columns[TILE];
            columns[1] = columns[TILE + 1];
            unrolled!(x in [2, 3, 4, 5] {
                let column = left + x as isize * self.step;
                let column = if x == SIDE - 1 { column.min(self.last_needed) } else { column };
                // SAFETY: the strip is valid, and needs this column.
                columns[x] = unsafe {
                    self.column::<S, ROWS, CUT, WIDTH>(simd, column, rows, &mut largest)
                };
            });

            unrolled!(const INDEX in [0, 1, 2, 3] {
                if const { INDEX < ROWS } {
                    let positions = transform::input(transform::across(&columns, INDEX));
                    for x in 0..SIDE {
                        let offset = (rows[INDEX] * SIDE + x) * LANES;
                        // SAFETY: the destination is writable over the strip's tiles.
                        unsafe {
                            if WIDTH == FEW_LANES {
                                positions[x].write_partial(destination.add(offset), WRITTEN_LANES);
                            } else {
                                positions[x].write(destination.add(offset));
                            }
                        }
                    }
                }
            });
            left += TILE as isize * self.step;
            destination = destination.wrapping_add(TILE_LEN);
        }
        largest
    }

    /// Some `rows` of the transform of one column of the strip's pixels. It raises `largest` to the
    /// pixels' magnitudes.
    ///
    /// # Safety
    /// As for [`pass`](Self::pass), and a live position needs the column.
    #[inline(always)]
    unsafe fn column<S: Simd, const ROWS: usize, const CUT: u8, const WIDTH: u8>(
        &self,
        simd: S,
        column: isize,
        rows: [usize; ROWS],
        largest: &mut S::F32Part,
    ) -> [S::F32Part; ROWS] {
        let zero = 0f32.splat_part(simd);
        if CUT != INSIDE_IMAGE && column.cast_unsigned() >= self.image_width {
            return [zero; ROWS];
        }

        let offset = column.wrapping_mul(self.pixel_stride).wrapping_add_unsigned(self.channel);
        let offset = opaque(offset);
        let mut pixels = [zero; SIDE];
        for y in 0..SIDE {
            let is_in_image = CUT != CUT_BY_EDGE || self.is_in_image[y];
            let pixel =
                if is_in_image { self.row_starts[y].wrapping_offset(offset) } else { self.zeros };
            // SAFETY: these lanes are readable, both in a needed pixel and in the buffer of zeros.
            pixels[y] = unsafe {
                if WIDTH == ALL_LANES {
                    Vector::read(pixel)
                } else {
                    Vector::read_partial(pixel, self.lanes)
                }
            };
        }

        // The column's own maximum comes first, so that only one step waits for the column before.
        let mut largest_in_column = magnitudes(pixels[0]);
        for y in 1..SIDE {
            largest_in_column = largest_in_column.at_least(magnitudes(pixels[y]));
        }
        *largest = largest.at_least(largest_in_column);

        let transformed = transform::input(pixels);
        let mut chosen = [zero; ROWS];
        for index in 0..ROWS {
            chosen[index] = transformed[rows[index]];
        }
        chosen
    }
}
