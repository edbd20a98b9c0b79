//! The work of a matrix product.

use std::ops::Range;

use bandwise_band::Load;

use crate::counts::{LANES, product, round_up};
use crate::operation::Operation;

/// The rows of a typical microkernel.
const MICROKERNEL_ROWS: usize = 6;

/// A matrix product, or a batch of them. Its output is split by matrices, by rows, and by columns
/// in multiples of 16; never along the depth, which would change the rounding.
///
/// A band of rows reads and packs all of the right operand, and a band of columns reads all of the
/// left operand, so the planner keeps tiles near to square.
#[derive(Clone, Debug)]
pub struct Matmul<'a> {
    shape: &'a [usize],
    depth: usize,
    element_size: usize,
    is_prepacked: bool,
    has_activation: bool,
}

/// The size of a product's output, or of a tile of it.
#[derive(Clone, Copy)]
struct Block {
    matrices: f64,
    rows: usize,
    columns: usize,
}

impl Block {
    /// A block with these lengths: any batch axes, then rows, then columns. A missing axis is 1.
    #[inline]
    fn new(lengths: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut innermost_first = lengths.rev();
        let columns = innermost_first.next().unwrap_or(1);
        let rows = innermost_first.next().unwrap_or(1);
        Self { matrices: product(innermost_first), rows, columns }
    }
}

impl<'a> Matmul<'a> {
    /// A product of `f32` matrices with dot products `depth` long. The output's `shape` is any
    /// batch axes, then rows, then columns.
    #[inline]
    pub fn new(shape: &'a [usize], depth: usize) -> Self {
        let element_size = size_of::<f32>();
        Self { shape, depth, element_size, is_prepacked: false, has_activation: false }
    }

    /// Sets the size of an element, in bytes.
    #[inline]
    #[must_use]
    pub fn element_size(self, element_size: usize) -> Self {
        Self { element_size, ..self }
    }

    /// Says whether the right operand is already packed.
    #[inline]
    #[must_use]
    pub fn prepacked(self, is_prepacked: bool) -> Self {
        Self { is_prepacked, ..self }
    }

    /// Says whether a transcendental activation follows.
    #[inline]
    #[must_use]
    pub fn activation(self, has_activation: bool) -> Self {
        Self { has_activation, ..self }
    }

    #[inline]
    fn whole(&self) -> Block {
        Block::new(self.shape.iter().copied())
    }

    #[inline]
    fn block_load(&self, block: Block) -> Load {
        let depth = self.depth as f64;
        let element_size = self.element_size as f64;
        let rows = block.rows as f64;
        let columns = block.columns as f64;

        // A product with a vector has kernels of its own, which neither pad nor pack.
        let whole = self.whole();
        let has_vector_operand = whole.rows == 1 || whole.columns == 1;

        let outputs = rows * columns;
        let padded_outputs = if has_vector_operand {
            outputs
        } else {
            round_up(block.rows, MICROKERNEL_ROWS) * round_up(block.columns, LANES)
        };
        let right_bytes = depth * columns * element_size;

        // A register holds half as many elements of twice the size, so those count double.
        let mut per_matrix = Load::new()
            .multiply_adds(padded_outputs * depth * element_size / size_of::<f32>() as f64)
            .bytes((rows * depth + outputs) * element_size + right_bytes);
        if !self.is_prepacked && !has_vector_operand {
            per_matrix.packed_bytes = right_bytes;
        }
        if self.has_activation {
            per_matrix.activations = outputs;
        }
        per_matrix * block.matrices
    }
}

impl Operation for Matmul<'_> {
    fn name(&self) -> &str {
        "matmul"
    }

    #[inline]
    fn shape(&self) -> &[usize] {
        self.shape
    }

    fn multiple(&self, axis: usize) -> Option<usize> {
        let place_from_end = self.shape.len().checked_sub(axis)?;
        Some(match place_from_end {
            1 => LANES,
            // With one column, the vectors run down the rows.
            2 if self.whole().columns == 1 => LANES,
            2 => MICROKERNEL_ROWS,
            _ => 1,
        })
    }

    #[inline]
    fn load(&self) -> Load {
        self.block_load(self.whole())
    }

    fn tile_load(&self, tile: &[Range<usize>]) -> Load {
        let block = Block::new(tile.iter().map(Range::len));
        let mut load = self.block_load(block);
        // Once the columns are cut, each row of the tile is a separate run of memory.
        if block.columns < self.whole().columns {
            load.runs = block.matrices * block.rows as f64;
        }
        load
    }

    fn input_bytes(&self) -> f64 {
        let whole = self.whole();
        whole.matrices * product([whole.rows, self.depth, self.element_size])
    }

    fn axis_name(&self, axis: usize) -> String {
        let place_from_end = self.shape.len().saturating_sub(axis);
        match place_from_end {
            1 => "columns".into(),
            2 => "rows".into(),
            _ => format!("batch axis {axis}"),
        }
    }
}
