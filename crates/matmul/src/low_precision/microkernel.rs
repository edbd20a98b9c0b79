//! The microkernel in which low-precision products spend their time, unless AMX takes them.
//!
//! # Contract
//!
//! For one tile of `ROWS` rows and `PANELS` panels, the microkernel computes
//!
//! ```text
//! sums[row][column] = starts[column]
//! for each run, and each step in it:
//!     sums[row][column] += dot(word of the row, weights of the column)
//! ```
//!
//! The sums stay in registers throughout, and are then written whole to the buffer of sums. In a
//! depthwise product, each column has a word of its own. The instructions for `dot` come from a
//! [`Dot`], so the loop is written once for all of them.

use std::ops::Range;

use bandwise_simd::dot::{Dot, DotKernel, Lane, Line, Slider, TapPairs, Windows};
use bandwise_simd::{LANES, opaque, prefetch, prefetch_to_l1, unindexed};

use super::WORD_BYTES;
use super::grid::Grid;
use super::left::{Left, Words};
use super::panels::PanelGroup;
use crate::kernel::STREAM_DISTANCE;

/// The rows of a full tile.
pub(super) const TILE_ROWS: usize = 6;
/// The tiles at the top of a block that share the prefetching of the next panels. Memory would not
/// deliver them any faster.
const PREFETCHING_TILES: usize = 8;

/// A tile of up to this many rows uses weights faster than memory delivers them. It prefetches all
/// of them itself, a short way ahead.
const MAX_STREAMING_ROWS: usize = 2;

// The values of the parameter `FORM` of the loops below.
/// All columns share the word of a row.
const SHARED_WORD: u8 = 0;
/// All columns share the word of a row, and only the first half of the panel is wanted.
const HALF_PANEL: u8 = 1;
/// Each column has a word of its own.
const WORD_PER_COLUMN: u8 = 2;

/// Fills `sums` with the products of some rows and some panels, one row after another.
///
/// # Safety
/// `left` has these rows, and [holds](Left::holds) what the panels' columns read. `weights` has
/// the data of all its panels, which have no outliers, and `sums` has space for the rows. Unless
/// the words slide, `row_offsets` has the offset of every row of `left`.
pub(super) unsafe fn multiply(
    left: &Left<'_>,
    rows: Range<usize>,
    row_offsets: &[usize],
    weights: PanelGroup<'_>,
    sums: &mut [f32],
) {
    let panels = weights.panels;
    if let Words::Sliding { pixel_bytes } = left.words
        && let Some(slider) = panels.unit.slider()
    {
        // SAFETY: the conditions are the same.
        unsafe { multiply_sliding(slider, pixel_bytes, left, rows, weights, sums) };
        return;
    }

    let row_offsets = &row_offsets[rows.clone()];
    if left.words == Words::TapPairs
        && let Some(tap_pairs) = panels.unit.tap_pairs()
    {
        // SAFETY: the conditions are the same, and these are the offsets of the rows.
        unsafe { multiply_tap_pairs(tap_pairs, left, row_offsets, weights, sums) };
        return;
    }

    let mut strip = DotStrip {
        left: left.data.as_ptr(),
        row_offsets,
        runs: left.runs,
        is_depthwise: false,
        left_step: WORD_BYTES,
        right: weights.data.as_ptr(),
        run_steps: panels.run_steps,
        panel_bytes: panels.panel_bytes(),
        first_tile: rows.start / TILE_ROWS,
        starts: weights.starts.as_ptr(),
        sums: sums.as_mut_ptr(),
        width: weights.starts.len(),
        columns: weights.columns,
    };
    if let Words::PerColumn { step_bytes } = left.words {
        strip.left = strip.left.wrapping_add(WORD_BYTES * weights.first_column);
        strip.is_depthwise = true;
        strip.left_step = step_bytes;
    }
    panels.unit.select(strip);
}

/// Multiplies line by line with the kernel for 3×3 depthwise layers, which makes its own words.
///
/// # Safety
/// The arguments meet the conditions of [`multiply`], and `left` has sliding words.
#[inline]
unsafe fn multiply_sliding(
    slider: Slider,
    pixel_bytes: usize,
    left: &Left<'_>,
    rows: Range<usize>,
    weights: PanelGroup<'_>,
    sums: &mut [f32],
) {
    let width = weights.starts.len();
    for span in Grid::dense(left).spans(rows) {
        if span.rows == 0 {
            continue;
        }
        let window_offset = left.offset(span.line, span.first_row) + weights.first_column;
        let window = left.data.as_ptr().wrapping_add(window_offset);
        let line = Line {
            rows: std::array::from_fn(|window_row| window.wrapping_add(left.runs[window_row])),
            pixel_step: pixel_bytes,
            has_stride_two: left.row_step != pixel_bytes,
            outputs: span.rows,
            vectors: width / LANES,
            right: weights.data.as_ptr(),
            starts: weights.starts.as_ptr(),
            sums: sums[span.first_slot * width..][..span.rows * width].as_mut_ptr().cast(),
        };
        // SAFETY: the line is not empty, the caller vouches for its rows and the panels, and the
        // sums were just sliced.
        unsafe { slider.multiply(&line) };
    }
}

/// Multiplies panel by panel with the depthwise kernel that pairs its own taps.
///
/// # Safety
/// The arguments meet the conditions of [`multiply`], for the rows at these offsets. The words of
/// `left` are pairs of taps.
#[inline]
unsafe fn multiply_tap_pairs(
    tap_pairs: TapPairs,
    left: &Left<'_>,
    row_offsets: &[usize],
    weights: PanelGroup<'_>,
    sums: &mut [f32],
) {
    let width = weights.starts.len();
    let sums = &mut sums[..row_offsets.len() * width];
    for column in (0..width).step_by(LANES) {
        let windows = Windows {
            pixels: left.data.as_ptr().wrapping_add(weights.first_column + column),
            window_offsets: row_offsets,
            taps: left.runs,
            panel: weights.data[column / LANES * weights.panels.panel_bytes()..].as_ptr(),
            starts: weights.starts[column..].as_ptr(),
            sums: sums[column..].as_mut_ptr().cast(),
            pitch: width,
        };
        // SAFETY: the caller vouches for the rows and the panels, and the sums were sliced above.
        unsafe { tap_pairs.multiply(&windows) };
    }
}

/// Some rows times some panels. Only [`multiply`] makes one, and vouches for its pointers.
#[derive(Clone, Copy)]
struct DotStrip<'a> {
    left: *const u8,
    /// The offset in bytes of each row from `left`.
    row_offsets: &'a [usize],
    /// The offset in bytes of each run within a row.
    runs: &'a [usize],
    /// Whether each column has a word of its own.
    is_depthwise: bool,
    /// The bytes from one step's words to the next's.
    left_step: usize,
    /// The first panel.
    right: *const u8,
    run_steps: usize,
    panel_bytes: usize,
    /// The number of the block's tiles above these rows.
    first_tile: usize,
    /// The value that each column's sums start from.
    starts: *const i32,
    sums: *mut f32,
    /// The sums from one row to the next.
    width: usize,
    /// The columns whose sums are wanted.
    columns: usize,
}

impl DotKernel for DotStrip<'_> {
    /// Cuts the columns into the widest tiles that the registers hold.
    #[inline(always)]
    fn run<D: Dot>(self, dot: D) {
        let mut column = 0;
        while column < self.width {
            let mut strip = self.starting_at(column);
            let panels = (self.width - column) / LANES;
            // SAFETY: each call takes no more panels than remain.
            unsafe {
                if self.is_depthwise {
                    if const { D::LANE.is_float() } {
                        unreachable!("no layer of floats is depthwise");
                    } else {
                        strip.multiply_panels::<D, 1, WORD_PER_COLUMN>(dot);
                        column += LANES;
                    }
                } else if const { D::HAS_HALF_STEP } && self.columns - column <= LANES / 2 {
                    strip.multiply_panels::<D, 1, HALF_PANEL>(dot);
                    column += LANES;
                } else if const { D::IS_WIDE } && panels >= 4 {
                    strip.multiply_panels::<D, 4, SHARED_WORD>(dot);
                    column += 4 * LANES;
                } else if const { D::IS_WIDE } && panels >= 2 {
                    strip.multiply_panels::<D, 2, SHARED_WORD>(dot);
                    column += 2 * LANES;
                } else {
                    strip.multiply_panels::<D, 1, SHARED_WORD>(dot);
                    column += LANES;
                }
            }
        }
    }
}

impl DotStrip<'_> {
    /// Moves the strip's pointers on to a column that starts a panel.
    #[inline(always)]
    fn starting_at(self, column: usize) -> Self {
        let skipped_words = if self.is_depthwise { column } else { 0 };
        Self {
            left: self.left.wrapping_add(WORD_BYTES * skipped_words),
            right: self.right.wrapping_add(column / LANES * self.panel_bytes),
            starts: self.starts.wrapping_add(column),
            sums: self.sums.wrapping_add(column),
            ..self
        }
    }

    /// Computes the first `PANELS` panels of every row, in the tallest tiles that fit.
    ///
    /// # Safety
    /// The strip has that many panels, and `FORM` is [`WORD_PER_COLUMN`] just if it is depthwise.
    #[inline(never)]
    unsafe fn multiply_panels<D: Dot, const PANELS: usize, const FORM: u8>(&mut self, dot: D) {
        // SAFETY: the conditions are the same.
        unsafe {
            self.take_tiles::<D, TILE_ROWS, PANELS, FORM>(dot);
            if const { D::IS_NATIVE } {
                self.take_tiles::<D, 4, PANELS, FORM>(dot);
                self.take_tiles::<D, 2, PANELS, FORM>(dot);
            }
            self.take_tiles::<D, 1, PANELS, FORM>(dot);
        }
    }

    /// Computes as many tiles of `ROWS` rows as the strip has, and removes their rows from it.
    ///
    /// # Safety
    /// The strip meets the conditions of [`multiply_panels`](Self::multiply_panels).
    #[inline(always)]
    unsafe fn take_tiles<D: Dot, const ROWS: usize, const PANELS: usize, const FORM: u8>(
        &mut self,
        dot: D,
    ) {
        if self.row_offsets.len() < ROWS {
            return;
        }
        dot.run(DotMicrokernel::<ROWS, PANELS, FORM> { strip: self });

        let done_rows = self.row_offsets.len() / ROWS * ROWS;
        self.row_offsets = &self.row_offsets[done_rows..];
        self.sums = self.sums.wrapping_add(done_rows * self.width);
    }
}

/// All the whole tiles of one shape that a strip has.
struct DotMicrokernel<'a, const ROWS: usize, const PANELS: usize, const FORM: u8> {
    strip: &'a DotStrip<'a>,
}

impl<const ROWS: usize, const PANELS: usize, const FORM: u8> DotKernel
    for DotMicrokernel<'_, ROWS, PANELS, FORM>
{
    #[inline(always)]
    fn run<D: Dot>(self, dot: D) {
        let strip = *self.strip;
        let DotStrip { runs, run_steps, panel_bytes, width, .. } = strip;
        let left_step = if FORM == WORD_PER_COLUMN { strip.left_step } else { WORD_BYTES };
        let right_step = D::LANE.step_bytes();

        // The next panels start after these, and each tile above has fetched its share of them.
        let share = PANELS * panel_bytes / PREFETCHING_TILES;
        let earlier_shares = strip.first_tile.min(PREFETCHING_TILES);
        let mut upcoming = strip.right.wrapping_add(share * (PREFETCHING_TILES + earlier_shares));

        let (tiles, _) = strip.row_offsets.as_chunks::<ROWS>();
        let mut out = strip.sums;
        for row_offsets in tiles {
            // SAFETY: the strip has these rows and panels, and any 64 bytes are valid `Words`.
            unsafe {
                let mut sums = [strip.starts.cast::<[D::Words; PANELS]>().read_unaligned(); ROWS];
                let mut left = [strip.left; ROWS];
                for row in 0..ROWS {
                    left[row] = strip.left.wrapping_add(row_offsets[row]);
                }

                let mut right = strip.right;
                for &run_offset in runs {
                    let mut offset = run_offset;
                    let run_end = right.add(run_steps * right_step);
                    while right != run_end {
                        Self::step(dot, &left, offset, right, panel_bytes, &mut sums);
                        if FORM != WORD_PER_COLUMN && ROWS <= MAX_STREAMING_ROWS {
                            Self::prefetch_streams(strip.right, right, panel_bytes);
                        } else if FORM != WORD_PER_COLUMN {
                            prefetch(upcoming);
                            upcoming =
                                upcoming.wrapping_add(PANELS * right_step / PREFETCHING_TILES);
                        }
                        offset = offset.wrapping_add(left_step);
                        if D::LANE == Lane::I16 {
                            // The optimiser would add each run's offset to every row, and spill.
                            offset = opaque(offset.cast_signed()).cast_unsigned();
                        }
                        right = right.add(right_step);
                    }
                }

                for row in 0..ROWS {
                    out.cast::<[D::Words; PANELS]>().write_unaligned(sums[row]);
                    out = unindexed(out.wrapping_add(width)).cast_mut();
                }
            }
        }
    }
}

impl<const ROWS: usize, const PANELS: usize, const FORM: u8>
    DotMicrokernel<'_, ROWS, PANELS, FORM>
{
    /// Prefetches ahead of the step at `right` in each of the panels that start at `first_panel`.
    /// Beyond the end of a panel, it goes on in the panel that takes its place in the next tile.
    #[inline(always)]
    fn prefetch_streams(first_panel: *const u8, right: *const u8, panel_bytes: usize) {
        let mut ahead = right.wrapping_add(STREAM_DISTANCE);
        if ahead >= first_panel.wrapping_add(panel_bytes) {
            ahead = ahead.wrapping_add((PANELS - 1) * panel_bytes);
        }
        for panel in 0..PANELS {
            prefetch_to_l1(ahead.wrapping_add(panel * panel_bytes));
        }
    }

    /// Adds the products of one step to a tile's sums.
    ///
    /// # Safety
    /// Each row of `left` has the step's words at `offset`. `right` points at the step in the
    /// first of `PANELS` panels.
    #[inline(always)]
    unsafe fn step<D: Dot>(
        dot: D,
        left: &[*const u8; ROWS],
        offset: usize,
        right: *const u8,
        panel_bytes: usize,
        sums: &mut [[D::Words; PANELS]; ROWS],
    ) {
        // Widened `bf16` takes the two words of each pair in reverse.
        let pair_swap = if matches!(D::LANE, Lane::WideBf16) { WORD_BYTES } else { 0 };
        // Any words will do to start with, since each is overwritten.
        let mut weights = sums[0];
        // SAFETY: the caller vouches for both operands.
        unsafe {
            for panel in 0..PANELS {
                weights[panel] = dot.right(right.add(panel * panel_bytes));
            }
            for row in 0..ROWS {
                let words = if FORM == WORD_PER_COLUMN {
                    left[row].add(offset).cast::<D::Words>().read_unaligned()
                } else {
                    dot.splat(left[row].add(offset ^ pair_swap).cast::<u32>().read_unaligned())
                };
                for panel in 0..PANELS {
                    sums[row][panel] = if FORM == HALF_PANEL {
                        dot.half_step(sums[row][panel], words, weights[panel])
                    } else {
                        dot.step(sums[row][panel], words, weights[panel])
                    };
                }
            }
        }
    }
}
