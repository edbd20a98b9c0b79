//! A right operand, laid out once for the kernels.

use std::ops::Range;
use std::sync::Arc;

use bandwise_simd::LANES;
use bandwise_storage::{Buffer, bf16, f16};
use bandwise_view::View;

use crate::compact::{
    Activations, BlockMatrix, BlockPanels, CompactColumns, CompactPanels, HalfPanels, RoundedPanels,
};
use crate::error::{Error, require};
use crate::kernel::panels_len;
use crate::product::{Dimensions, Right, RightOperand};
use crate::scalar::Scalar;

/// A constant right operand in the order that the kernel reads it.
///
/// It is cut into panels one vector wide, so the layout is the same on every instruction set.
///
/// A `Packed<f32>` can keep its weights [in half precision](Self::from_f16) or
/// [in blocks](Self::from_blocks) of 4 or 8 bits. A product with few rows is limited by the memory's
/// bandwidth, so it is faster by as much as the weights are smaller. Clones share their weights.
#[derive(Clone, Debug)]
pub struct Packed<T: Scalar> {
    storage: Storage<T>,
    depth: usize,
    columns: usize,
}

#[derive(Clone, Debug)]
enum Storage<T: Scalar> {
    Plain(Arc<Buffer<T>>),
    Compact(Arc<dyn CompactPanels<T>>, Activations),
}

impl<T: Scalar> Packed<T> {
    /// Packs a `[depth, columns]` matrix with any strides.
    ///
    /// # Errors
    /// If the view is not a matrix, or there is no memory.
    pub fn new(matrix: View<'_, T>) -> Result<Self, Error> {
        let [depth, columns] = matrix_shape(matrix.shape())?;
        let mut panels = Buffer::zeroed(panels_len::<T>(depth, columns))?;
        T::pack(&matrix, &mut panels);
        Ok(Self { storage: Storage::Plain(Arc::new(panels)), depth, columns })
    }

    /// The shape of the matrix: `[depth, columns]`.
    #[must_use]
    pub fn shape(&self) -> [usize; 2] {
        [self.depth, self.columns]
    }

    /// The bytes that each column takes, with its scales and zero points if it has any.
    #[must_use]
    pub fn column_bytes(&self) -> usize {
        match &self.storage {
            Storage::Plain(_) => self.depth * size_of::<T>(),
            Storage::Compact(panels, _) => panels.bytes() / self.columns.next_multiple_of(LANES),
        }
    }

    /// How products with this matrix treat their left operand, if its weights are in blocks.
    #[must_use]
    pub fn activations(&self) -> Activations {
        match self.storage {
            Storage::Plain(_) => Activations::Float,
            Storage::Compact(_, activations) => activations,
        }
    }

    /// The elements of scratch that suffice for a product of this many rows with this many of the
    /// columns.
    #[must_use]
    pub fn scratch_len(&self, rows: usize, columns: usize) -> usize {
        self.right(0..self.columns).0.scratch_len(Dimensions { rows, depth: self.depth, columns })
    }

    /// Borrows some of the columns, as the right operand of a product.
    ///
    /// # Errors
    /// Unless `range` lies within the columns and starts at a multiple of 16.
    pub fn columns(&self, range: Range<usize>) -> Result<Right<'_, T>, Error> {
        let is_within = range.start <= range.end && range.end <= self.columns;
        require!(
            is_within && range.start.is_multiple_of(LANES),
            "columns {range:?} must lie within 0..{} and start at a multiple of {LANES}",
            self.columns
        );
        Ok(self.right(range))
    }

    /// Copies one column of the matrix to `values`. An embedding that is tied to an output layer is
    /// looked up this way.
    ///
    /// # Errors
    /// Unless the column exists, and `values` is as long as the depth.
    pub fn read_column(&self, column: usize, values: &mut [T]) -> Result<(), Error> {
        require!(
            column < self.columns && values.len() == self.depth,
            "a {:?} matrix has no column {column} of {} values",
            self.shape(),
            values.len()
        );
        match &self.storage {
            Storage::Plain(panels) => {
                let panel = &panels[column / T::LANES * T::LANES * self.depth..];
                for (value, lanes) in values.iter_mut().zip(panel.chunks_exact(T::LANES)) {
                    *value = lanes[column % T::LANES];
                }
            }
            Storage::Compact(panels, _) => panels.read_column(column, values),
        }
        Ok(())
    }

    /// Borrows columns that exist and start at a panel.
    fn right(&self, range: Range<usize>) -> Right<'_, T> {
        let depth = self.depth;
        let columns = range.len();
        Right(match &self.storage {
            Storage::Plain(panels) => {
                RightOperand::Packed { panels: &panels[range.start * depth..], depth, columns }
            }
            Storage::Compact(panels, activations) => {
                let panels = CompactColumns {
                    panels: &**panels,
                    first_panel: range.start / LANES,
                    activations: *activations,
                };
                RightOperand::Compact { panels, depth, columns }
            }
        })
    }
}

impl Packed<f32> {
    /// Packs a `[depth, columns]` matrix of `f16`, which keeps its size. Products have the same bits
    /// as with the matrix widened to `f32`.
    ///
    /// # Errors
    /// If the view is not a matrix or is empty, or there is no memory.
    pub fn from_f16(matrix: View<'_, f16>) -> Result<Self, Error> {
        let shape = filled_matrix_shape(matrix.shape())?;
        Ok(Self::compact(HalfPanels::of_f16(matrix)?, shape, Activations::Float))
    }

    /// Packs a `[depth, columns]` matrix of `bf16`, which keeps its size. Products have the same
    /// bits as with the matrix widened to `f32`.
    ///
    /// # Errors
    /// If the view is not a matrix or is empty, or there is no memory.
    pub fn from_bf16(matrix: View<'_, bf16>) -> Result<Self, Error> {
        let shape = filled_matrix_shape(matrix.shape())?;
        Ok(Self::compact(HalfPanels::of_bf16(matrix)?, shape, Activations::Float))
    }

    /// Packs a `[depth, columns]` matrix for products in `bf16`, in half its size. It is rounded to
    /// `bf16`, and so is the left operand of each product. The sums are in `f32`, with the bits of
    /// [`low_precision`](crate::low_precision)'s on a CPU that multiplies `bf16` itself.
    ///
    /// # Errors
    /// If the view is not a matrix or is empty, or there is no memory.
    pub fn for_bf16_products(matrix: View<'_, f32>) -> Result<Self, Error> {
        let shape = filled_matrix_shape(matrix.shape())?;
        Ok(Self::compact(RoundedPanels::new(&matrix)?, shape, Activations::Float))
    }

    /// Packs a matrix that is quantised in blocks. Its levels keep their size, except that those of
    /// 2 bits take 4.
    ///
    /// # Errors
    /// If the parts of the matrix do not fit together, its blocks are longer than
    /// [`BlockMatrix::MAX_INT8_BLOCK_LEN`] with int8 activations, or there is no memory.
    pub fn from_blocks(matrix: &BlockMatrix<'_>, activations: Activations) -> Result<Self, Error> {
        let block_len = matrix.block_len.min(matrix.depth);
        let limit = BlockMatrix::MAX_INT8_BLOCK_LEN;
        require!(
            activations == Activations::Float || block_len <= limit,
            "int8 activations need blocks of at most {limit}, not {block_len}"
        );
        Ok(Self::compact(BlockPanels::new(matrix)?, [matrix.depth, matrix.columns], activations))
    }

    /// Packs a matrix as [`new`](Self::new) does, but in `bf16` or `f16` if one of those holds every
    /// weight exactly, as it does for a model that was trained in half precision. No product changes
    /// by a bit.
    ///
    /// # Errors
    /// If the view is not a matrix, or there is no memory.
    pub fn halved_if_exact(matrix: View<'_, f32>) -> Result<Self, Error> {
        let shape = matrix_shape(matrix.shape())?;
        if !matrix.is_empty()
            && let Some(halves) = HalfPanels::of_exact_floats(&matrix)?
        {
            return Ok(Self::compact(halves, shape, Activations::Float));
        }
        Self::new(matrix)
    }

    fn compact(
        panels: impl CompactPanels<f32> + 'static,
        [depth, columns]: [usize; 2],
        activations: Activations,
    ) -> Self {
        Self { storage: Storage::Compact(Arc::new(panels), activations), depth, columns }
    }
}

fn matrix_shape(shape: &[usize]) -> Result<[usize; 2], Error> {
    shape.try_into().map_err(|_| Error::Invalid(format!("only a matrix packs, not {shape:?}")))
}

/// The shape of a matrix that has elements.
fn filled_matrix_shape(shape: &[usize]) -> Result<[usize; 2], Error> {
    require!(!shape.contains(&0), "a matrix of shape {shape:?} has no weights");
    matrix_shape(shape)
}

impl<'a, T: Scalar> From<&'a Packed<T>> for Right<'a, T> {
    fn from(packed: &'a Packed<T>) -> Self {
        packed.right(0..packed.columns)
    }
}
