//! What a product asks of compact weights, whatever their form.

use std::fmt::Debug;
use std::ops::Range;
use std::panic::RefUnwindSafe;

use bandwise_simd::{Isa, LANES};

use crate::kernel::{Matrix, Prefetcher};

/// With more rows than this, it pays to widen the weights into scratch.
const MAX_UNWIDENED_ROWS: usize = 24;
/// With more rows than this, widening into scratch pays even beside tall tiles.
const MAX_ROWS_IN_TALL_TILES: usize = 96;

/// How a product with weights in blocks treats its left operand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activations {
    /// The left operand is used as it is. The product equals that with the dequantised weights, bit
    /// for bit.
    #[default]
    Float,
    /// Each block of each row is rounded to int8, with a scale of its own, and its products are
    /// summed in integers. That is several times faster for many rows.
    Int8,
}

/// The left operand and the output of a product with compact weights.
#[derive(Clone, Copy)]
pub(crate) struct Operands<T> {
    pub(crate) isa: Isa,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) left: Matrix<T>,
    pub(crate) out: Matrix<T>,
}

/// A function that copies some rows of a left operand over some of the depth. Its arguments are those
/// of [`copy`](crate::kernel::copy).
///
/// # Safety
/// They meet the conditions of that function, and the copy has contiguous rows.
pub(crate) type CopyLeft<T> = unsafe fn(Isa, Matrix<T>, Matrix<T>, usize, usize);

/// A matrix of compact weights, cut into panels of 16 columns.
///
/// It is used as a trait object, so a program links only the kernels of the forms that it packs.
pub(crate) trait CompactPanels<T>: Debug + Send + Sync + RefUnwindSafe {
    /// The size of the panels in memory.
    fn bytes(&self) -> usize;

    /// Writes the weights of one column, for which `values` has as many elements as the depth.
    fn read_column(&self, column: usize, values: &mut [T]);

    /// Writes part of one panel as the microkernel reads it: a vector for each `k` from `first_k`
    /// on, as many as `to` holds.
    fn widen(&self, isa: Isa, panel: usize, first_k: usize, to: &mut [T]);

    /// The memory that [`widen`](Self::widen) reads for one panel over `depths`.
    fn memory(&self, panel: usize, depths: &Range<usize>) -> &[u8];

    /// How the left operand must be converted before it meets widened panels, if at all. Each part
    /// that is converted starts at a `k` that is a multiple of 16.
    fn left_conversion(&self) -> Option<CopyLeft<T>> {
        None
    }

    /// Whether [`multiply`](Self::multiply) has tiles of the microkernel's own size, and so nearly
    /// its speed.
    fn has_tall_tiles(&self, _isa: Isa) -> bool {
        false
    }

    /// The elements of scratch that [`multiply`](Self::multiply) needs for this many rows.
    fn scratch_len(&self, _rows: usize, _activations: Activations) -> usize {
        0
    }

    /// Overwrites the output with the product of the left operand and the columns from
    /// `first_panel` on.
    ///
    /// # Safety
    /// Those columns are among the matrix's, and there is at least one. The left operand is readable
    /// over its rows and the depth. The output has contiguous rows, is writable over its rows and
    /// columns, and overlaps nothing else.
    unsafe fn multiply(
        &self,
        first_panel: usize,
        activations: Activations,
        operands: Operands<T>,
        scratch: &mut [T],
    );
}

/// The columns of compact weights from some panel on, as the right operand of a product.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CompactColumns<'a, T> {
    pub(crate) panels: &'a dyn CompactPanels<T>,
    pub(crate) first_panel: usize,
    pub(crate) activations: Activations,
}

impl<T> CompactColumns<'_, T> {
    /// Leaves out the first `columns`, which are whole panels.
    pub(crate) fn skip(self, columns: usize) -> Self {
        Self { first_panel: self.first_panel + columns / LANES, ..self }
    }

    /// Whether some instruction set would [widen](Self::widen) the weights for this many rows.
    pub(crate) fn may_widen_for(&self, rows: usize) -> bool {
        self.activations != Activations::Int8 && rows > MAX_UNWIDENED_ROWS
    }

    /// Whether a product of this many rows is for [`multiply`](Self::multiply). If not, the weights
    /// are to be [widened](Self::widen).
    pub(crate) fn has_kernel_for(&self, isa: Isa, rows: usize) -> bool {
        !self.may_widen_for(rows)
            || (rows <= MAX_ROWS_IN_TALL_TILES && self.panels.has_tall_tiles(isa))
    }

    /// The elements of scratch that [`multiply`](Self::multiply) needs for this many rows.
    pub(crate) fn scratch_len(&self, rows: usize) -> usize {
        self.panels.scratch_len(rows, self.activations)
    }

    /// Fills `to` with as many widened panels over `depths` as it holds.
    pub(crate) fn widen(&self, isa: Isa, depths: &Range<usize>, to: &mut [T]) {
        for (index, panel) in to.chunks_exact_mut(depths.len() * LANES).enumerate() {
            self.panels.widen(isa, self.first_panel + index, depths.start, panel);
        }
    }

    /// Queues the memory that widening will read for these depths and columns.
    pub(crate) fn queue(&self, depths: &Range<usize>, columns: Range<usize>, to: &mut Prefetcher) {
        for column in columns.step_by(LANES) {
            let memory = self.panels.memory(self.first_panel + column / LANES, depths);
            to.add(memory.as_ptr().cast(), memory.len() / size_of::<f32>());
        }
    }

    /// Overwrites the output with the product.
    ///
    /// # Safety
    /// The operands meet the conditions of [`CompactPanels::multiply`].
    pub(crate) unsafe fn multiply(&self, operands: Operands<T>, scratch: &mut [T]) {
        // SAFETY: the conditions are the same.
        unsafe { self.panels.multiply(self.first_panel, self.activations, operands, scratch) }
    }
}
