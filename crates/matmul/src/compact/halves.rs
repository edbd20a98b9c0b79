//! Weights in `f16` or `bf16`, laid out as those in `f32` are: `[panel][k][lane]`.

use std::ops::Range;

use bandwise_simd::{Isa, Kernel, LANES, Simd, Vector, prefetch_to_l1};
use bandwise_storage::{Buffer, bf16, f16};
use bandwise_view::View;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use super::float_format::FloatFormat;
use super::panels::{Activations, CompactPanels, Operands};
use super::tiles::{FloatTiles, LeftRows, Sums, TilePlace, multiply_floats, prefetch_ahead_of};
use crate::error::Error;
use crate::kernel::{self, CACHE_LINE, pack_view, panels_len};
use crate::low_precision::bf16::to_bf16;

/// The size of one `k` of a panel.
const STEP_BYTES: usize = LANES * size_of::<u16>();
/// The steps in a cache line.
const LINE_STEPS: usize = CACHE_LINE / STEP_BYTES;
/// The columns of floats that are packed and converted at once.
const CONVERTED_COLUMNS: usize = 8 * LANES;

/// The panels of a matrix in half precision.
#[derive(Debug)]
pub(crate) struct HalfPanels {
    bits: Buffer<u16>,
    /// One of the two formats of 16 bits.
    format: FloatFormat,
    depth: usize,
}

impl HalfPanels {
    /// Packs a `[depth, columns]` matrix that is not empty.
    pub(crate) fn of_f16(matrix: View<'_, f16>) -> Result<Self, Error> {
        Self::new(&matrix.reinterpret().expect("f16 has the size of u16"), FloatFormat::F16)
    }

    /// Packs a `[depth, columns]` matrix that is not empty.
    pub(crate) fn of_bf16(matrix: View<'_, bf16>) -> Result<Self, Error> {
        Self::new(&matrix.reinterpret().expect("bf16 has the size of u16"), FloatFormat::Bf16)
    }

    fn new(matrix: &View<'_, u16>, format: FloatFormat) -> Result<Self, Error> {
        let depth = matrix.shape()[0];
        let columns = matrix.shape()[1];
        let mut bits = Buffer::zeroed(panels_len::<f32>(depth, columns))?;
        let row_stride = matrix.strides()[0];
        let column_stride = matrix.strides()[1];
        for (panel, to) in bits.chunks_exact_mut(depth * LANES).enumerate() {
            let width = LANES.min(columns - panel * LANES);
            for (k, lanes) in to.chunks_exact_mut(LANES).enumerate() {
                for lane in 0..width {
                    let column = panel * LANES + lane;
                    let offset = k as isize * row_stride + column as isize * column_stride;
                    // SAFETY: the row and the column lie within the view.
                    lanes[lane] = unsafe { *matrix.as_ptr().offset(offset) };
                }
            }
        }
        Ok(Self { bits, format, depth })
    }

    /// Packs a `[depth, columns]` matrix that is not empty, if half precision holds all its values.
    pub(crate) fn of_exact_floats(matrix: &View<'_, f32>) -> Result<Option<Self>, Error> {
        for format in FloatFormat::HALVES {
            // For most matrices, the first value decides.
            if format.holds(&[matrix[[0, 0]]])
                && let Some(panels) = Self::convert_exactly(matrix, format)?
            {
                return Ok(Some(panels));
            }
        }
        Ok(None)
    }

    /// Packs floats in a format of 16 bits, if that holds them all.
    fn convert_exactly(matrix: &View<'_, f32>, format: FloatFormat) -> Result<Option<Self>, Error> {
        Self::convert(matrix, format, |floats, halves| {
            if !format.holds(floats) {
                return false;
            }
            if format == FloatFormat::F16 {
                halves.reinterpret_cast_mut::<f16>().convert_from_f32_slice(floats);
            } else {
                for (half, value) in halves.iter_mut().zip(floats) {
                    *half = (value.to_bits() >> 16) as u16;
                }
            }
            true
        })
    }

    /// Packs a `[depth, columns]` matrix that is not empty, and rounds it to `bf16`.
    pub(super) fn rounded_to_bf16(matrix: &View<'_, f32>) -> Result<Self, Error> {
        let panels = Self::convert(matrix, FloatFormat::Bf16, |floats, halves| {
            for (half, &value) in halves.iter_mut().zip(floats) {
                *half = to_bf16(value);
            }
            true
        })?;
        Ok(panels.expect("every float can be rounded"))
    }

    /// Packs floats in a format of 16 bits. They pass through a buffer of a few panels, so the matrix
    /// is never in memory twice. `narrow` converts those panels, and says whether it could.
    fn convert(
        matrix: &View<'_, f32>,
        format: FloatFormat,
        narrow: impl Fn(&[f32], &mut [u16]) -> bool,
    ) -> Result<Option<Self>, Error> {
        let depth = matrix.shape()[0];
        let columns = matrix.shape()[1];
        let mut bits = Buffer::<u16>::zeroed(panels_len::<f32>(depth, columns))?;
        let mut floats = Buffer::zeroed(panels_len::<f32>(depth, columns.min(CONVERTED_COLUMNS)))?;

        for (index, halves) in bits.chunks_mut(floats.len()).enumerate() {
            let first = index * CONVERTED_COLUMNS;
            let part = matrix.clone().narrow(1, first..columns.min(first + CONVERTED_COLUMNS));
            let floats = &mut floats[..halves.len()];
            pack_view(&part.expect("the matrix has these columns"), floats);
            if !narrow(floats, halves) {
                return Ok(None);
            }
        }
        Ok(Some(Self { bits, format, depth }))
    }

    /// Exchanges each even row of the matrix with the next.
    pub(super) fn swap_pairs_of_rows(&mut self) {
        for panel in self.bits.chunks_exact_mut(self.depth * LANES) {
            for pair in panel.chunks_exact_mut(2 * LANES) {
                let (even_row, odd_row) = pair.split_at_mut(LANES);
                even_row.swap_with_slice(odd_row);
            }
        }
    }

    fn panel(&self, index: usize) -> &[u8] {
        let panel_bytes = self.depth * STEP_BYTES;
        &self.bits.as_bytes()[index * panel_bytes..][..panel_bytes]
    }

    /// Does the work of [`FloatTiles::sum_tile`].
    ///
    /// # Safety
    /// The conditions are those of that method, and `format` is the panels' own, as a constant.
    #[inline(always)]
    unsafe fn sum_tile_as<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        format: FloatFormat,
        place: TilePlace<'_>,
    ) -> Sums<S, ROWS, PANELS> {
        let rows = place.left_rows::<ROWS>();
        let panel_bytes = self.depth * STEP_BYTES;
        let panels = place.panels::<PANELS>(self.bits.as_bytes(), panel_bytes);
        let mut prefetches = place.prefetches::<ROWS>(panel_bytes);

        let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
        let whole_lines = self.depth / LINE_STEPS;
        // SAFETY: each `k` lies within the depth of each row and of each panel.
        unsafe {
            for line in 0..whole_lines {
                for panel in panels {
                    prefetch_to_l1(panel.wrapping_add(prefetches.offset));
                }
                prefetches.offset += prefetches.step;
                for step in 0..LINE_STEPS {
                    add_step(simd, format, &rows, panels, line * LINE_STEPS + step, &mut sums);
                }
            }
            for k in whole_lines * LINE_STEPS..self.depth {
                add_step(simd, format, &rows, panels, k, &mut sums);
            }
        }
        sums
    }
}

/// Adds the products at one `k` to a tile's sums.
///
/// # Safety
/// The rows and the panels are readable at `k`, and the panels have this format.
#[inline(always)]
unsafe fn add_step<S: Simd, const ROWS: usize, const PANELS: usize>(
    simd: S,
    format: FloatFormat,
    rows: &LeftRows<ROWS>,
    panels: [*const u8; PANELS],
    k: usize,
    sums: &mut Sums<S, ROWS, PANELS>,
) {
    let mut weights = [simd.splat(0.0); PANELS];
    // SAFETY: the caller vouches for both operands.
    unsafe {
        for panel in 0..PANELS {
            weights[panel] = format.read_vector(simd, panels[panel].add(k * STEP_BYTES));
        }
        rows.add_products(simd, k, weights, sums);
    }
}

impl CompactPanels<f32> for HalfPanels {
    fn bytes(&self) -> usize {
        self.bits.as_bytes().len()
    }

    fn read_column(&self, column: usize, values: &mut [f32]) {
        let panel = self.panel(column / LANES);
        for (k, value) in values.iter_mut().enumerate() {
            *value = self.format.read(panel, k * LANES + column % LANES);
        }
    }

    fn widen(&self, isa: Isa, panel: usize, first_k: usize, to: &mut [f32]) {
        let from = &self.panel(panel)[first_k * STEP_BYTES..];
        isa.run(Widen { format: self.format, from, to });
    }

    fn memory(&self, panel: usize, depths: &Range<usize>) -> &[u8] {
        &self.panel(panel)[depths.start * STEP_BYTES..depths.end * STEP_BYTES]
    }

    fn has_tall_tiles(&self, isa: Isa) -> bool {
        // Where the microkernel is one panel wide, so are the tiles that widen in registers.
        isa.tuned().is_some() && kernel::tile_columns(isa) == LANES
    }

    unsafe fn multiply(
        &self,
        first_panel: usize,
        _: Activations,
        operands: Operands<f32>,
        _: &mut [f32],
    ) {
        // SAFETY: the conditions are the same.
        unsafe { multiply_floats(self, first_panel, operands) }
    }
}

impl FloatTiles for HalfPanels {
    const WIDENS_IN_PLACE: bool = true;

    #[inline(always)]
    unsafe fn sum_tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        place: TilePlace<'_>,
    ) -> Sums<S, ROWS, PANELS> {
        // SAFETY: the conditions are the same, and the format is one of these two.
        unsafe {
            if self.format == FloatFormat::F16 {
                self.sum_tile_as(simd, FloatFormat::F16, place)
            } else {
                self.sum_tile_as(simd, FloatFormat::Bf16, place)
            }
        }
    }
}

/// Widens a panel, whose format has 16 bits.
struct Widen<'a> {
    format: FloatFormat,
    from: &'a [u8],
    to: &'a mut [f32],
}

impl Kernel for Widen<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for (from, to) in self.from.chunks_exact(STEP_BYTES).zip(self.to.chunks_exact_mut(LANES)) {
            prefetch_ahead_of(from.as_ptr());
            // SAFETY: the chunk is a vector of the panel, in the panel's format.
            unsafe { self.format.read_vector(simd, from.as_ptr()) }.store(to);
        }
    }
}
