//! Cuts a product into blocks that stay in cache, and packs the operands that need it.
//!
//! Three loops surround the kernel. For a right operand that was packed ahead they are in
//! [`weights`]. For a strided one, from the outside in, they run over:
//!
//! 1. blocks of columns;
//! 2. blocks of the depth. Here the right operand is packed into panels;
//! 3. blocks of rows. Here a left operand whose rows are not contiguous is copied.
//!
//! Each block of the depth resumes from the partial sums of the one before, so every output is one
//! chain of multiply-adds however the product is cut.
//!
//! The kernel writes contiguous rows. A result with other strides, and the product of a few
//! vectors and a matrix, are summed in scratch first, by [`staged`]. Weights in half precision or in
//! blocks take the loops of [`compact`], unless there are rows enough to widen them into scratch. The
//! smallest products are computed [`whole`].
#![allow(unsafe_code)]

mod batch;
mod compact;
mod staged;
mod weights;
mod whole;

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use bandwise_simd::{Activation, Isa, LANES};

pub(crate) use self::batch::is_small;
pub(crate) use self::compact::compact_scratch_len;
use self::staged::STAGED_LEN;
use self::weights::MAX_LEFT_BLOCK_LEN;
use crate::compact::{CompactColumns, CopyLeft};
use crate::float::Float;
use crate::kernel::{
    self, Block, CACHE_LINE, Epilogue, MAX_SEGMENT, Matrix, Prefetcher, Segment, VectorProduct,
    even_parts, even_parts_in_units,
};

/// The depth of a block whose right operand is packed on the way. Each block but the first starts
/// by waiting for its partial sums, so a deep block of few columns beats a square one.
const BLOCK_DEPTH: usize = 1024;
/// The depth of a block whose left operand is packed too. That happens again for each block of
/// columns, so such blocks are shallow and wide.
const PACKED_LEFT_DEPTH: usize = 256;
/// The most segments of one block, which limits the depth of a block that packs nothing.
const MAX_SEGMENTS: usize = 8;

/// The elements of the right operand that are packed at once.
const RIGHT_BLOCK_LEN: usize = BLOCK_DEPTH * 128;
/// The most columns that are packed at once, however shallow the block.
const MAX_BLOCK_COLUMNS: usize = 1024;
/// Blocks of columns are cut at multiples of the widest tile.
const WIDEST_TILE: usize = 4 * LANES;

/// The rows of a block whose right operand is in cache.
const BLOCK_ROWS: usize = 96;
/// The rows of a block whose right operand streams from memory. No block has more.
const MAX_BLOCK_ROWS: usize = 384;
/// Blocks of rows are cut at multiples of the usual tile's height, so only the last is ragged.
const TILE_ROWS: usize = 6;

/// A right operand of fewer elements is packed even for a few rows, since that costs less than
/// staging their sums.
const MIN_UNPACKED_LEN: usize = 2048;

/// The elements that may be skipped, so that the scratch starts at a cache line.
const ALIGNMENT_SLACK: usize = CACHE_LINE / size_of::<f32>();

/// The elements of scratch that suffice for a `[rows, depth]` by `[depth, columns]` product, or
/// any region of it, with any strides. It is never above 225,000.
#[must_use]
pub fn scratch_len(rows: usize, depth: usize, columns: usize) -> usize {
    ALIGNMENT_SLACK + ScratchLens::new(rows, depth, columns).total()
}

/// The elements in each part of the scratch.
struct ScratchLens {
    packed_right: usize,
    packed_left: usize,
    staged_sums: usize,
}

impl ScratchLens {
    fn new(rows: usize, depth: usize, columns: usize) -> Self {
        let right_columns = columns.min(RIGHT_BLOCK_LEN).next_multiple_of(LANES);
        let left_columns = depth.min(PACKED_LEFT_DEPTH).next_multiple_of(LANES);
        Self {
            packed_right: (depth.min(BLOCK_DEPTH) * right_columns).min(RIGHT_BLOCK_LEN),
            packed_left: rows.min(BLOCK_ROWS) * left_columns,
            staged_sums: rows.saturating_mul(columns).min(STAGED_LEN),
        }
    }

    /// The lengths for compact weights that are widened into scratch.
    fn for_widening<T>(
        panels: CompactColumns<'_, T>,
        rows: usize,
        depth: usize,
        columns: usize,
    ) -> Self {
        let mut lens = Self::new(rows, depth, columns);
        lens.packed_right =
            depth.min(MAX_SEGMENT) * columns.min(WIDEST_TILE).next_multiple_of(LANES);
        if panels.panels.left_conversion().is_some() {
            let left_columns = depth.min(MAX_SEGMENT).next_multiple_of(LANES);
            lens.packed_left = (rows.min(MAX_BLOCK_ROWS) * left_columns).min(MAX_LEFT_BLOCK_LEN);
        }
        lens
    }

    fn total(&self) -> usize {
        self.packed_right + self.packed_left + self.staged_sums
    }
}

/// The scratch into which a block of each operand is packed.
struct PackingBuffers<'a, T> {
    right: &'a mut [T],
    left: &'a mut [T],
}

/// The most that one block holds along each axis.
struct BlockSizes {
    rows: usize,
    depth: usize,
    columns: usize,
}

/// The panels of one block of the right operand.
#[derive(Clone, Copy)]
struct BlockPanels<T> {
    start: *const T,
    /// The elements from one panel to the next.
    stride: usize,
}

/// Space for a pointer to each row of a block.
type RowPointers<T> = [MaybeUninit<*const T>; MAX_BLOCK_ROWS];

/// The right operand of a [`CheckedProduct`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum CheckedRight<'a, T> {
    Strided(Matrix<T>),
    /// The start of panels that span the whole depth.
    Packed(*const T),
    Compact(CompactColumns<'a, T>),
}

/// A product whose shapes have been checked.
///
/// Every matrix is valid over its dimensions for `'a`. The output is writable, and overlaps no
/// operand.
#[derive(Clone, Copy, Debug)]
pub struct CheckedProduct<'a, T> {
    pub(crate) isa: Isa,
    pub(crate) rows: usize,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    pub(crate) left: Matrix<T>,
    pub(crate) right: CheckedRight<'a, T>,
    pub(crate) out: Matrix<T>,
    pub(crate) bias: Option<&'a [T]>,
    pub(crate) residual: Option<Matrix<T>>,
    pub(crate) activation: Option<Activation>,
    pub(crate) residual_after: Option<Matrix<T>>,
    pub(crate) borrows: PhantomData<&'a mut T>,
}

impl<T: Float> CheckedProduct<'_, T> {
    /// Computes the product. `scratch` has at least [`scratch_len`] elements, or
    /// [`compact_scratch_len`] for compact weights.
    pub(crate) fn compute(&self, scratch: &mut [T]) {
        if self.rows == 0 || self.columns == 0 {
            return;
        }

        let skipped = scratch.as_ptr().align_offset(CACHE_LINE).min(ALIGNMENT_SLACK);
        let scratch = &mut scratch[skipped..];
        if self.try_to_multiply_whole(scratch) {
            return;
        }

        let lens = match self.right {
            CheckedRight::Compact(panels) if panels.has_kernel_for(self.isa, self.rows) => {
                return self.multiply_compact(panels, scratch);
            }
            CheckedRight::Compact(panels) => {
                ScratchLens::for_widening(panels, self.rows, self.depth, self.columns)
            }
            CheckedRight::Strided(_) | CheckedRight::Packed(_) => {
                ScratchLens::new(self.rows, self.depth, self.columns)
            }
        };
        let (right, rest) = scratch.split_at_mut(lens.packed_right);
        let (left, staged_sums) = rest.split_at_mut(lens.packed_left);
        let mut buffers = PackingBuffers { right, left };

        if self.has_contiguous_result_rows() && self.as_vector_product().is_none() {
            // SAFETY: the rows were just found to be contiguous.
            unsafe { self.multiply_in_blocks(&mut buffers) };
        } else {
            self.multiply_staged(staged_sums, &mut buffers);
        }
    }

    /// Whether the output and the residuals all have contiguous rows.
    fn has_contiguous_result_rows(&self) -> bool {
        self.out.has_contiguous_rows()
            && self.residual.is_none_or(Matrix::has_contiguous_rows)
            && self.residual_after.is_none_or(Matrix::has_contiguous_rows)
    }

    /// Restates the product as a few vectors times a matrix that is read in place, if it is that.
    fn as_vector_product(&self) -> Option<VectorProduct<T>> {
        let CheckedRight::Strided(right) = self.right else { return None };
        let has_few_rows = self.rows <= VectorProduct::<T>::MAX_COUNT
            && self.depth.saturating_mul(self.columns) >= MIN_UNPACKED_LEN;
        let mut product = VectorProduct {
            isa: self.isa.tuned()?,
            vectors: self.left,
            count: self.rows,
            matrix: right,
            depth: self.depth,
        };
        if self.columns == 1 && self.rows > 1 {
            product.vectors = right.transposed();
            product.count = 1;
            product.matrix = self.left.transposed();
        } else if self.rows > 1 && !has_few_rows {
            return None;
        }
        let matrix = product.matrix;
        (matrix.has_contiguous_rows() || matrix.has_contiguous_columns()).then_some(product)
    }

    /// Narrows the product to a region of its result.
    ///
    /// # Safety
    /// The region lies within the result, and `columns` starts at a panel.
    unsafe fn region(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let right = match self.right {
            CheckedRight::Strided(matrix) => {
                CheckedRight::Strided(matrix.starting_at(0, columns.start))
            }
            CheckedRight::Packed(panels) => {
                CheckedRight::Packed(panels.wrapping_add(columns.start * self.depth))
            }
            CheckedRight::Compact(panels) => CheckedRight::Compact(panels.skip(columns.start)),
        };
        let cropped = |matrix: Matrix<T>| matrix.starting_at(rows.start, columns.start);
        Self {
            rows: rows.len(),
            columns: columns.len(),
            left: self.left.starting_at(rows.start, 0),
            right,
            out: cropped(self.out),
            bias: self.bias.map(|bias| &bias[columns.clone()]),
            residual: self.residual.map(cropped),
            residual_after: self.residual_after.map(cropped),
            ..*self
        }
    }

    /// Computes the product straight into its output, which is not empty.
    ///
    /// # Safety
    /// The output and the residuals have contiguous rows.
    unsafe fn multiply_in_blocks(&self, buffers: &mut PackingBuffers<'_, T>) {
        if self.depth != 0 && !matches!(self.right, CheckedRight::Strided(_)) {
            // SAFETY: the conditions are the same.
            return unsafe { self.multiply_by_weights(buffers) };
        }

        let sizes = self.block_sizes();
        for first_column in (0..self.columns).step_by(sizes.columns) {
            let columns = first_column..self.columns.min(first_column + sizes.columns);
            // SAFETY: these columns start at a panel, the depths lie within the product's, and
            // the caller vouches for the rows.
            unsafe {
                let product = self.region(0..self.rows, columns);
                if self.depth == 0 {
                    // There is nothing to sum, but the zeros still need their epilogue.
                    product.multiply_depths(0..0, sizes.rows, buffers);
                }
                for depths in even_parts(self.depth, sizes.depth) {
                    product.multiply_depths(depths, sizes.rows, buffers);
                }
            }
        }
    }

    /// Chooses the size of a block whose right operand is packed on the way.
    fn block_sizes(&self) -> BlockSizes {
        let depth = if self.left.has_contiguous_rows() { BLOCK_DEPTH } else { PACKED_LEFT_DEPTH };
        let fitting_columns = RIGHT_BLOCK_LEN / self.depth.clamp(1, depth);
        let columns = fitting_columns.min(MAX_BLOCK_COLUMNS) / WIDEST_TILE * WIDEST_TILE;
        BlockSizes { rows: BLOCK_ROWS, depth, columns }
    }

    /// Adds the products over `depths` to every output, `block_rows` rows at a time.
    ///
    /// # Safety
    /// `depths` lies within the depth, and the output and the residuals have contiguous rows.
    unsafe fn multiply_depths(
        &self,
        depths: Range<usize>,
        block_rows: usize,
        buffers: &mut PackingBuffers<'_, T>,
    ) {
        // SAFETY: the caller vouches for the depths and the strides. Each region lies within the
        // result and has all its columns, so the same panels serve them all.
        unsafe {
            let panels = self.right_panels(&depths, buffers.right);
            for rows in even_parts_in_units(self.rows, TILE_ROWS, block_rows / TILE_ROWS) {
                let block = self.region(rows, 0..self.columns);
                let left = block.contiguous_left(&depths, buffers.left);
                block.multiply_block(&depths, left, panels, None);
            }
        }
    }

    /// Returns the right operand's panels over `depths`, after packing a strided operand or
    /// widening a compact one into `buffer`.
    ///
    /// # Safety
    /// `depths` lies within the depth.
    unsafe fn right_panels(&self, depths: &Range<usize>, buffer: &mut [T]) -> BlockPanels<T> {
        match self.right {
            CheckedRight::Packed(panels) => BlockPanels {
                start: panels.wrapping_add(depths.start * T::LANES),
                stride: self.depth * T::LANES,
            },
            CheckedRight::Strided(matrix) => {
                let from = matrix.starting_at(depths.start, 0);
                let stride = depths.len() * T::LANES;
                let to = buffer[..self.columns.div_ceil(T::LANES) * stride].as_mut_ptr();
                // SAFETY: the block is part of the operand, and its panels were just sliced.
                unsafe { kernel::pack_panels(self.isa, from, to, depths.len(), self.columns) };
                BlockPanels { start: to, stride }
            }
            CheckedRight::Compact(panels) => {
                let stride = depths.len() * T::LANES;
                let widened = &mut buffer[..self.columns.div_ceil(T::LANES) * stride];
                panels.widen(self.isa, depths, widened);
                BlockPanels { start: widened.as_ptr(), stride }
            }
        }
    }

    /// Returns the left operand over `depths` with contiguous rows, after copying it into `buffer`
    /// if it has other strides or the weights want it converted.
    ///
    /// # Safety
    /// `depths` lies within the depth.
    unsafe fn contiguous_left(&self, depths: &Range<usize>, buffer: &mut [T]) -> Matrix<T> {
        let left = self.left.starting_at(0, depths.start);
        let copy = match self.left_conversion() {
            Some(conversion) => conversion,
            None if left.has_contiguous_rows() => return left,
            None => kernel::copy,
        };
        let stride = depths.len().next_multiple_of(LANES);
        let packed = Matrix::row_major(buffer[..self.rows * stride].as_mut_ptr(), stride);
        // SAFETY: the block is part of the operand, and its copy was just sliced.
        unsafe { copy(self.isa, left, packed, self.rows, depths.len()) };
        packed
    }

    /// How the weights want the left operand converted, if at all.
    fn left_conversion(&self) -> Option<CopyLeft<T>> {
        let CheckedRight::Compact(columns) = self.right else { return None };
        columns.panels.left_conversion()
    }

    /// Hands one block to the kernel. The last block of the depth also applies the epilogue.
    ///
    /// # Safety
    /// `depths` lies within the depth. Over it, `left` holds this product's rows and `panels` its
    /// columns. `left`, the output and the residuals have contiguous rows.
    unsafe fn multiply_block(
        &self,
        depths: &Range<usize>,
        left: Matrix<T>,
        panels: BlockPanels<T>,
        prefetcher: Option<&Prefetcher>,
    ) {
        let mut left_rows = [MaybeUninit::uninit(); MAX_BLOCK_ROWS];
        let left = self.row_pointers(left, &mut left_rows);

        let mut segments = [Segment::default(); MAX_SEGMENTS];
        let segment_count = depths.len().div_ceil(MAX_SEGMENT);
        for (segment, part) in segments.iter_mut().zip(even_parts(depths.len(), MAX_SEGMENT)) {
            *segment = Segment {
                first_pointer: 0,
                left_offset: part.start,
                len: part.len(),
                unused_right_rows: 0,
            };
        }

        let mut out_rows = [MaybeUninit::uninit(); MAX_BLOCK_ROWS];
        let out = self.out_pointers(&mut out_rows);

        let mut residual_rows = [MaybeUninit::uninit(); MAX_BLOCK_ROWS];
        let mut residual_after_rows = [MaybeUninit::uninit(); MAX_BLOCK_ROWS];
        let mut epilogue = Epilogue::default();
        if depths.end == self.depth {
            epilogue.bias = self.bias;
            epilogue.activation = self.activation;
            if let Some(matrix) = self.residual {
                epilogue.residual = Some(self.row_pointers(matrix, &mut residual_rows));
            }
            if let Some(matrix) = self.residual_after {
                epilogue.residual_after = Some(self.row_pointers(matrix, &mut residual_after_rows));
            }
        }

        let block = Block {
            left,
            segments: &segments[..segment_count],
            right: panels.start,
            panel_stride: panels.stride,
            out,
            columns: self.columns,
            resume: depths.start != 0,
            prefetcher,
            epilogue,
        };
        // SAFETY: every pointer is to a contiguous row of a matrix that is valid over these
        // dimensions, and the caller vouches for the panels.
        unsafe { kernel::multiply(self.isa, &block) };
    }

    /// Fills `buffer` with the address of each row of the output, and returns those addresses.
    fn out_pointers<'buffer>(&self, buffer: &'buffer mut RowPointers<T>) -> &'buffer [*mut T] {
        let rows = self.row_pointers(self.out, buffer);
        // SAFETY: `*const T` and `*mut T` have one layout, and the output is writable.
        unsafe { slice::from_raw_parts(rows.as_ptr().cast(), rows.len()) }
    }

    /// Fills `buffer` with the address of each row of `matrix`, and returns those addresses.
    fn row_pointers<'buffer>(
        &self,
        matrix: Matrix<T>,
        buffer: &'buffer mut RowPointers<T>,
    ) -> &'buffer [*const T] {
        for (row, pointer) in buffer[..self.rows].iter_mut().enumerate() {
            pointer.write(matrix.address(row, 0));
        }
        // SAFETY: these entries were just written.
        unsafe { slice::from_raw_parts(buffer.as_ptr().cast(), self.rows) }
    }
}
