//! The loop in which narrow products spend their time, unless there are tiles.

use std::ops::Range;

use bandwise_simd::dot::{Dot, DotKernel, Lane, Line};
use bandwise_simd::{LANES, prefetch};

use super::grid::{Grid, Left, Words};
use super::{Panels, SUMS, TILE_ROWS};

impl Left<'_> {
    /// Fills `sums`, whose rows are as long as `starts`, with the products of some rows and `right`.
    ///
    /// # Safety
    /// It was checked for the columns up to these, and `right` has their panels.
    pub(super) unsafe fn multiply(
        &self,
        rows: Range<usize>,
        column: usize,
        (panels, right): (&Panels, &[u8]),
        starts: &[i32],
        sums: &mut [f32],
    ) {
        if let (Words::Sliding(pixel), Some(slider)) = (self.words, panels.unit.slider()) {
            for piece in Grid::dense(self).pieces(rows).filter(|piece| piece.len != 0) {
                let first = piece.line * self.line_step + piece.start * self.step + column;
                let line = Line {
                    rows: std::array::from_fn(|row| {
                        self.data.as_ptr().wrapping_add(first + self.runs[row])
                    }),
                    pixel,
                    skips: self.step != pixel,
                    outputs: piece.len,
                    vectors: starts.len() / LANES,
                    right: right.as_ptr(),
                    starts: starts.as_ptr(),
                    sums: sums[piece.slot * starts.len()..][..piece.len * starts.len()]
                        .as_mut_ptr()
                        .cast(),
                };
                // SAFETY: the caller vouches for the rows and the panels.
                unsafe { slider.multiply(&line) };
            }
            return;
        }
        let depthwise_step = if let Words::Own(step) = self.words { Some(step) } else { None };
        let mut offsets = [0; SUMS / LANES];
        for piece in Grid::dense(self).pieces(rows.clone()) {
            let mut next = piece.line * self.line_step + piece.start * self.step;
            for offset in &mut offsets[piece.slot..][..piece.len] {
                (*offset, next) = (next, next.wrapping_add(self.step));
            }
        }
        let skip = if depthwise_step.is_some() { 4 * column } else { 0 };
        panels.unit.select(Strip {
            left: self.data.as_ptr().wrapping_add(skip),
            rows: &offsets[..rows.len()],
            first_tile: rows.start / TILE_ROWS,
            runs: self.runs,
            run_steps: panels.run_steps,
            depthwise_step,
            right: right.as_ptr(),
            panel_bytes: panels.panel_bytes(),
            starts: starts.as_ptr(),
            sums: sums.as_mut_ptr(),
            width: starts.len(),
        });
    }
}

/// Rows of sums, `width` apart. Only [`Left::multiply`] makes one, and vouches for its pointers.
#[derive(Clone, Copy)]
struct Strip<'a> {
    left: *const u8,
    rows: &'a [usize],
    /// The tiles of the block that came before.
    first_tile: usize,
    runs: &'a [usize],
    run_steps: usize,
    depthwise_step: Option<usize>,
    right: *const u8,
    panel_bytes: usize,
    starts: *const i32,
    sums: *mut f32,
    width: usize,
}

impl DotKernel for Strip<'_> {
    #[inline(always)]
    fn run<D: Dot>(self, dot: D) {
        let mut column = 0;
        while column < self.width {
            let skip = if self.depthwise_step.is_some() { 4 * column } else { 0 };
            let strip = Self {
                left: self.left.wrapping_add(skip),
                right: self.right.wrapping_add(column / LANES * self.panel_bytes),
                starts: self.starts.wrapping_add(column),
                sums: self.sums.wrapping_add(column),
                ..self
            };
            let panels = (self.width - column) / LANES;
            column += match self.depthwise_step {
                Some(_) if const { !D::LANE.is_float() } => strip.tiles::<D, 1, true>(dot),
                Some(_) => unreachable!("no layer of floats is depthwise"),
                None if const { D::IS_WIDE } && panels >= 4 => strip.tiles::<D, 4, false>(dot),
                None if const { D::IS_WIDE } && panels >= 2 => strip.tiles::<D, 2, false>(dot),
                None => strip.tiles::<D, 1, false>(dot),
            };
        }
    }
}

impl Strip<'_> {
    /// Computes the first `PANELS` panels of every row, and returns the number of their columns.
    #[inline(never)]
    fn tiles<D: Dot, const PANELS: usize, const DEPTHWISE: bool>(mut self, dot: D) -> usize {
        macro_rules! heights {
            ($($rows:expr),*) => {$(
                if self.rows.len() >= $rows {
                    dot.run(Tiles::<{ $rows }, PANELS, DEPTHWISE>(self));
                    let done = self.rows.len() / $rows * $rows;
                    (self.rows, self.sums) = (&self.rows[done..], self.sums.wrapping_add(done * self.width));
                }
            )*};
        }
        if const { D::IS_NATIVE } {
            heights!(TILE_ROWS, 4, 2, 1);
        } else {
            heights!(TILE_ROWS, 1);
        }
        PANELS * LANES
    }
}

/// As many whole tiles as the strip has.
struct Tiles<'a, const ROWS: usize, const PANELS: usize, const DEPTHWISE: bool>(Strip<'a>);

impl<const ROWS: usize, const PANELS: usize, const DEPTHWISE: bool> DotKernel
    for Tiles<'_, ROWS, PANELS, DEPTHWISE>
{
    #[inline(always)]
    fn run<D: Dot>(self, dot: D) {
        let (Strip { runs, run_steps, panel_bytes, width, .. }, strip) = (self.0, self.0);
        let step = if DEPTHWISE { strip.depthwise_step.unwrap_or(0) } else { 4 };
        let swap = if matches!(D::LANE, Lane::WideBf16) { 4 } else { 0 };
        // Eight tiles fetch the next panels between them. Memory is no faster.
        let mut ahead =
            strip.right.wrapping_add(PANELS * panel_bytes / 8 * (8 + strip.first_tile.min(8)));
        for (tile, rows) in strip.rows.as_chunks::<ROWS>().0.iter().enumerate() {
            // SAFETY: the strip has these rows and panels, and `Words` are any 64 bytes.
            unsafe {
                let mut sums = [strip.starts.cast::<[D::Words; PANELS]>().read_unaligned(); ROWS];
                let (mut right, mut left) = (strip.right, [strip.left; ROWS]);
                for row in 0..ROWS {
                    left[row] = strip.left.wrapping_add(rows[row]);
                }
                for &run in runs {
                    let (mut at, end) = (run, right.add(run_steps * D::LANE.step_bytes()));
                    while right != end {
                        let mut weights = sums[0];
                        for panel in 0..PANELS {
                            weights[panel] = dot.right(right.add(panel * panel_bytes));
                        }
                        for row in 0..ROWS {
                            let words = match DEPTHWISE {
                                true => left[row].add(at).cast::<D::Words>().read_unaligned(),
                                false => dot
                                    .splat(left[row].add(at ^ swap).cast::<u32>().read_unaligned()),
                            };
                            for panel in 0..PANELS {
                                sums[row][panel] =
                                    dot.step(sums[row][panel], words, weights[panel]);
                            }
                        }
                        if !DEPTHWISE {
                            prefetch(ahead);
                            ahead = ahead.wrapping_add(PANELS * D::LANE.step_bytes() / 8);
                        }
                        (at, right) = (at.wrapping_add(step), right.add(D::LANE.step_bytes()));
                    }
                }
                for row in 0..ROWS {
                    let to = strip.sums.add((tile * ROWS + row) * width);
                    to.cast::<[D::Words; PANELS]>().write_unaligned(sums[row]);
                }
            }
        }
    }
}
