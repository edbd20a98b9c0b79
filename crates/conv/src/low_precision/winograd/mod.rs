//! Exact 3×3 convolution of int8 by Winograd's F(4×4, 3×3), in integers.
//!
//! A *tile* of 4×4 outputs takes 36 products of `i16` for each pair of channels, where a direct
//! convolution takes 144. [`transforms`] says why the result is exact. This module decides where
//! the method pays, and sizes its *batches*: the rectangles of tiles that are computed together.
//!
//! Transformed weights are eight times as large as the panels, so none are kept. Each batch makes
//! them as it needs them, from the panels that the direct kernel reads too.

mod batch;
mod kernels;
mod transforms;

use bandwise_matmul::low_precision::Panels;
use bandwise_simd::dot::{PairUnit, Unit};
use bandwise_simd::{Isa, LANES};

pub(super) use self::batch::Batch;
use self::batch::Buffers;
use self::kernels::REGISTERS;
pub(super) use self::transforms::TILE;
use self::transforms::{KERNEL, MAX_SUM, PAIR, POSITIONS};
use super::request::MAX_HEIGHT;
use crate::geometry::Geometry;
use crate::layout::FilterLayout;

/// The lengths that a chunk of channels may have, best first. The last is safe for all weights.
const CHUNK_LENS: [usize; 3] = [128, 64, 32];

/// The bytes of a batch's transformed input, which stays in L2.
const INPUT_BUDGET: usize = 336 << 10;
/// The tiles that repay the transform of the weights. A batch may have this many on any budget.
const MIN_BATCH_TILES: usize = 16;
/// The most tiles of a batch.
const MAX_BATCH_TILES: usize = 36;
/// The rows of tiles in a batch while its width is chosen.
const START_TILE_ROWS: usize = 3;

// The costs of transforming one register. Their unit is one step of a dot product on a register.
const INPUT_COST: f64 = 170.0;
const WEIGHT_COST: f64 = 130.0;
const OUTPUT_COST: f64 = 150.0;
/// The greatest [cost](Winograd::cost) at which the method is chosen.
const MAX_COST: f64 = 0.9;

/// Winograd's method for one filter.
#[derive(Clone, Copy, Debug)]
pub(super) struct Winograd {
    unit: PairUnit,
    inputs: usize,
    outputs: usize,
    /// The input channels of a *chunk*, whose products are added up before the output transform.
    /// No input can take the sum of a chunk beyond [`MAX_SUM`].
    chunk_len: usize,
}

impl Winograd {
    /// Whether the method can compute an int8 filter of this layout.
    pub(super) fn suits(isa: Isa, layout: &FilterLayout) -> bool {
        layout.kernel == [KERNEL; 2]
            && layout.geometry == Geometry::new()
            && layout.inputs.is_multiple_of(PAIR)
            && Unit::of_int8(isa).pairs().is_some()
    }

    /// The method for the unsplit panels of a filter that it [suits](Self::suits), unless it would
    /// not pay even on large images.
    pub(super) fn new(layout: &FilterLayout, panels: &Panels) -> Option<Self> {
        let best_case = Self {
            unit: Unit::of_int8(panels.isa()).pairs()?,
            inputs: layout.inputs,
            outputs: layout.outputs,
            chunk_len: CHUNK_LENS[0],
        };
        if !best_case.pays([START_TILE_ROWS * TILE, MAX_BATCH_TILES * TILE]) {
            return None;
        }
        let candidates = CHUNK_LENS.map(|chunk_len| Self { chunk_len, ..best_case });
        candidates.into_iter().find(|candidate| candidate.is_exact(panels))
    }

    /// Whether the sum of every chunk of every output is within [`MAX_SUM`], for all inputs.
    fn is_exact(&self, panels: &Panels) -> bool {
        for first_output in (0..self.outputs).step_by(LANES) {
            for first_input in (0..self.inputs).step_by(self.chunk_len) {
                let total = self.largest_total(panels, first_output, first_input);
                if total * i32::from(u8::MAX) > MAX_SUM {
                    return false;
                }
            }
        }
        true
    }

    /// The most that the weights of one sign add up to, in one chunk of any column of one panel.
    /// The weights count from their zero points.
    fn largest_total(&self, panels: &Panels, first_output: usize, first_input: usize) -> i32 {
        const STEP_BYTES: usize = PAIR * LANES;

        let mut zero_points = [0i16; STEP_BYTES];
        for (byte, zero_point) in zero_points.iter_mut().enumerate() {
            *zero_point = panels.zero_points()[first_output + byte / PAIR] as i16;
        }

        let chunk_len = self.chunk_len.min(self.inputs - first_input);
        let mut positive = [0; LANES];
        let mut negative = [0; LANES];
        for tap in panels.panel_of(first_output).chunks(self.inputs * LANES) {
            // One tap of a chunk has at most 64 steps, so its totals fit 16 bits.
            let mut tap_positive = [0i16; STEP_BYTES];
            let mut tap_negative = [0i16; STEP_BYTES];
            for step in tap[first_input * LANES..][..chunk_len * LANES].as_chunks::<STEP_BYTES>().0
            {
                for (byte, &weight) in step.iter().enumerate() {
                    let centred = i16::from(weight.cast_signed()) - zero_points[byte];
                    tap_positive[byte] += centred.max(0);
                    tap_negative[byte] -= centred.min(0);
                }
            }
            for column in 0..LANES {
                for byte in column * PAIR..(column + 1) * PAIR {
                    positive[column] += i32::from(tap_positive[byte]);
                    negative[column] += i32::from(tap_negative[byte]);
                }
            }
        }
        positive.into_iter().chain(negative).fold(0, i32::max)
    }

    /// Whether the method is faster than the direct one, for a region of `[rows, columns]`.
    pub(super) fn pays(&self, region: [usize; 2]) -> bool {
        !region.contains(&0) && self.cost(region) < MAX_COST
    }

    /// The time for a region of `[rows, columns]` that is not empty, as a share of the direct
    /// method's.
    pub(super) fn cost(&self, region: [usize; 2]) -> f64 {
        let [rows, columns] = region;
        let [batch_down, batch_across] = self.batch_tiles(region);
        let tiles = rows.div_ceil(TILE) as f64 * columns.div_ceil(TILE) as f64;
        let batches =
            rows.div_ceil(TILE * batch_down) as f64 * columns.div_ceil(TILE * batch_across) as f64;

        let words = self.unit.words();
        let pairs = (self.inputs / 2) as f64;
        let input_registers = self.inputs.div_ceil(2 * words) as f64;
        let output_registers = (self.outputs.div_ceil(REGISTERS * words) * REGISTERS) as f64;
        let chunks = self.inputs.div_ceil(self.chunk_len) as f64;
        let products = tiles * POSITIONS as f64 * pairs * output_registers;
        let transforms = INPUT_COST * tiles * input_registers
            + WEIGHT_COST * batches * pairs * output_registers
            + OUTPUT_COST * tiles * chunks * output_registers;

        let direct_steps = (KERNEL * KERNEL * self.inputs / PAIR) as f64;
        let direct_registers = (self.outputs.next_multiple_of(LANES) / words) as f64;
        (products + transforms) / (rows as f64 * columns as f64 * direct_steps * direct_registers)
    }

    /// The most tiles of a batch.
    fn max_tiles(&self) -> usize {
        let tile_bytes = POSITIONS * size_of::<i16>() * self.inputs.max(1);
        (INPUT_BUDGET / tile_bytes).clamp(MIN_BATCH_TILES, MAX_BATCH_TILES)
    }

    /// The tiles `[down, across]` of the batches that a region of `[rows, columns]` is cut into.
    pub(super) fn batch_tiles(&self, [rows, columns]: [usize; 2]) -> [usize; 2] {
        let region_down = rows.div_ceil(TILE);
        let region_across = columns.div_ceil(TILE);
        let widest = self.max_tiles() / region_down.min(START_TILE_ROWS);
        let across = region_across.div_ceil(region_across.div_ceil(widest));
        let down = region_down.min(self.max_tiles() / across).min(MAX_HEIGHT / TILE);
        [down, across]
    }

    /// The bytes of scratch for a region of up to `[rows, columns]`.
    pub(super) fn scratch_len(&self, [rows, columns]: [usize; 2]) -> usize {
        let tiles = rows.div_ceil(TILE).saturating_mul(columns.div_ceil(TILE));
        Buffers::new(self, tiles.min(self.max_tiles())).len
    }
}
