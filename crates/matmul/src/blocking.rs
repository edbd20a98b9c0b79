//! Cuts a product into blocks that stay in cache, and packs the operands that need it.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use bandwise_simd::{Activation, Isa, Tuned};
use bandwise_view::ViewMut;

use crate::error::{Error, require};
use crate::product::{Operand, Product};
use crate::raw::{self, Block, Epilogue, MAX_SEGMENT, Matrix, Segment, even_parts};
use crate::scalar::Scalar;

/// The depth of a block whose right operand is packed on the way. Each block but the first starts
/// by waiting for its partial sums, so deep and narrow beats square.
const DEPTH: usize = 1024;
/// The depth of a block whose left operand is packed too. That happens again for each block of
/// columns, so these are shallow and wide.
const PACKED_LEFT_DEPTH: usize = 256;
/// The elements of the right operand that are packed at once.
const RIGHT_BLOCK: usize = DEPTH * 128;
/// The rows of a block whose right operand is in cache.
const ROWS: usize = 96;
/// The rows of a block whose right operand streams from memory.
const MOST_ROWS: usize = 384;
/// The most segments of one block.
const SEGMENTS: usize = 8;
/// The elements of the result that are staged at once, when its rows are not contiguous.
const STAGE: usize = 256 * 256;
/// Room to align each part of the scratch.
const SLACK: usize = 16;

/// The elements of scratch that suffice for a `[rows, depth]` by `[depth, columns]` product, or
/// any region of it, with any strides. It is never above 225,000.
#[must_use]
pub fn scratch_len(rows: usize, depth: usize, columns: usize) -> usize {
    scratch_parts([rows, depth, columns]).iter().sum::<usize>() + SLACK
}

/// For the right operand, the left operand and the result.
fn scratch_parts([rows, depth, columns]: [usize; 3]) -> [usize; 3] {
    let depth = depth.min(DEPTH);
    [
        (depth * columns.min(RIGHT_BLOCK).next_multiple_of(16)).min(RIGHT_BLOCK),
        rows.min(ROWS) * depth.min(PACKED_LEFT_DEPTH).next_multiple_of(16),
        rows.saturating_mul(columns).min(STAGE),
    ]
}

#[derive(Clone, Copy, Debug)]
enum Right<T> {
    Strided(Matrix<T>),
    Packed(*const T),
}

/// A product whose shapes have been checked: every matrix is valid over its dimensions.
#[derive(Clone, Copy, Debug)]
#[allow(unreachable_pub)]
pub struct CheckedProduct<'a, T> {
    isa: Isa,
    rows: usize,
    depth: usize,
    columns: usize,
    left: Matrix<T>,
    right: Right<T>,
    out: Matrix<T>,
    bias: Option<&'a [T]>,
    residual: Option<Matrix<T>>,
    activation: Option<Activation>,
    residual_after: Option<Matrix<T>>,
    borrows: PhantomData<&'a mut T>,
}

impl<'a, T: Scalar> CheckedProduct<'a, T> {
    pub(crate) fn new(
        isa: Isa,
        product: &Product<'a, T>,
        mut out: ViewMut<'a, T>,
        scratch: usize,
    ) -> Result<Self, Error> {
        let [rows, depth, columns] = product.dimensions()?;
        let shape = out.shape();
        require!(
            shape == [rows, columns],
            "the output is {shape:?}, but the result is [{rows}, {columns}]"
        );
        let needed = scratch_len(rows, depth, columns);
        require!(scratch >= needed, "the scratch has {scratch} elements, but {needed} are needed");
        Ok(Self {
            isa,
            rows,
            depth,
            columns,
            left: Matrix::of(&product.left),
            right: match &product.right {
                Operand::Strided(view) => Right::Strided(Matrix::of(view)),
                Operand::Packed { panels, .. } => Right::Packed(panels.as_ptr()),
            },
            out: Matrix { start: out.as_mut_ptr(), ..Matrix::of(&out.view()) },
            bias: product.bias,
            residual: product.residual.as_ref().map(Matrix::of),
            activation: product.activation,
            residual_after: product.residual_after.as_ref().map(Matrix::of),
            borrows: PhantomData,
        })
    }

    pub(crate) fn run(self, scratch: &mut [T]) {
        if self.rows == 0 || self.columns == 0 {
            return;
        }
        let [right_len, left_len, _] = scratch_parts([self.rows, self.depth, self.columns]);
        let aligned = scratch.as_ptr().align_offset(64).min(SLACK);
        let (right_room, rest) = scratch[aligned..].split_at_mut(right_len);
        let (left_room, stage) = rest.split_at_mut(left_len);
        let mut rows_of_result = [Some(self.out), self.residual, self.residual_after].into_iter();
        let contiguous = rows_of_result.all(|matrix| matrix.is_none_or(|m| m.column_stride == 1));
        if contiguous && self.as_vector_product().is_none() {
            return self.multiply(right_room, left_room);
        }
        let most_columns = if self.rows == 1 { 4096 } else { 256 };
        for column in (0..self.columns).step_by(most_columns) {
            let columns = column..self.columns.min(column + most_columns);
            for rows in even_parts(self.rows, STAGE / columns.len()) {
                let part = self.region(rows, columns.clone());
                part.through(&mut stage[..part.rows * part.columns], right_room, left_room);
            }
        }
    }

    /// `columns` starts at a panel.
    fn region(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let corner = |matrix: Matrix<T>| matrix.from(rows.start, columns.start);
        Self {
            rows: rows.len(),
            columns: columns.len(),
            left: self.left.from(rows.start, 0),
            right: match self.right {
                Right::Strided(matrix) => Right::Strided(matrix.from(0, columns.start)),
                Right::Packed(panels) => {
                    Right::Packed(panels.wrapping_add(columns.start * self.depth))
                }
            },
            out: corner(self.out),
            residual: self.residual.map(corner),
            residual_after: self.residual_after.map(corner),
            bias: self.bias.map(|bias| &bias[columns.clone()]),
            ..self
        }
    }

    /// The vector and the matrix, if the product is one that reads its matrix in place.
    fn as_vector_product(&self) -> Option<(Tuned, Matrix<T>, Matrix<T>)> {
        let Right::Strided(right) = self.right else { return None };
        let (vector, matrix) = match (self.rows, self.columns) {
            (1, _) => (self.left, right),
            (_, 1) => (right.transposed(), self.left.transposed()),
            _ => return None,
        };
        (matrix.row_stride == 1 || matrix.column_stride == 1).then_some((
            self.isa.tuned()?,
            vector,
            matrix,
        ))
    }

    /// Computes the sums in `stage`, and finishes them on their way out.
    fn through(self, stage: &mut [T], right_room: &mut [T], left_room: &mut [T]) {
        if let Some((isa, vector, matrix)) = self.as_vector_product() {
            // SAFETY: both are valid over the depth, and the stage has one sum for each output.
            unsafe { raw::vector_product(isa, vector, matrix, self.depth, stage) };
        } else {
            let out = Matrix::rows(stage.as_mut_ptr(), self.columns);
            let sums = Self {
                out,
                bias: None,
                residual: None,
                activation: None,
                residual_after: None,
                ..self
            };
            sums.multiply(right_room, left_room);
        }
        let add = |stage: &mut [T], addend: Option<Matrix<T>>| {
            let Some(addend) = addend else { return };
            for (row, sums) in stage.chunks_exact_mut(self.columns).enumerate() {
                for (column, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: the addend has the result's shape.
                    *sum = *sum + unsafe { *addend.at(row, column) };
                }
            }
        };
        add(stage, self.bias.map(|bias| Matrix::rows(bias.as_ptr(), 0)));
        add(stage, self.residual);
        if let Some(activation) = self.activation {
            T::activate(self.isa, activation, stage);
        }
        add(stage, self.residual_after);
        let (from, to, shape) = if self.columns == 1 {
            (Matrix::rows(stage.as_ptr(), 0), self.out.transposed(), [1, self.rows])
        } else {
            (Matrix::rows(stage.as_ptr(), self.columns), self.out, [self.rows, self.columns])
        };
        // SAFETY: both have the result's shape.
        unsafe { raw::copy(self.isa, from, to, shape) };
    }

    /// The rows of the output and the residuals are contiguous.
    fn multiply(self, right_room: &mut [T], left_room: &mut [T]) {
        let in_place = matches!(self.right, Right::Packed(_)) && self.left.column_stride == 1;
        let most_depth = match self.left.column_stride {
            1 if in_place => SEGMENTS * MAX_SEGMENT,
            1 => DEPTH,
            _ => PACKED_LEFT_DEPTH,
        };
        let most_panels = match self.right {
            Right::Packed(_) => usize::MAX,
            Right::Strided(_) => {
                (RIGHT_BLOCK / self.depth.clamp(1, most_depth)).min(1024) / 64 * 64 / T::LANES
            }
        };
        let streams = in_place && self.depth * self.columns > RIGHT_BLOCK;
        let most_rows = if streams { MOST_ROWS } else { ROWS };
        let step = most_panels.saturating_mul(T::LANES);
        for column in (0..self.columns).step_by(step) {
            let columns = column..self.columns.min(column.saturating_add(step));
            for depths in
                even_parts(self.depth, most_depth).chain((self.depth == 0).then_some(0..0))
            {
                let (right, panel_stride) = match self.right {
                    Right::Packed(panels) => {
                        (panels.wrapping_add(depths.start * T::LANES), self.depth * T::LANES)
                    }
                    Right::Strided(matrix) => {
                        let (from, stride) =
                            (matrix.from(depths.start, column), depths.len() * T::LANES);
                        let room =
                            right_room[..columns.len().div_ceil(T::LANES) * stride].as_mut_ptr();
                        let shape = [depths.len(), columns.len()];
                        // SAFETY: the block is part of the operand, and its room was just sliced.
                        unsafe { raw::pack_panels(self.isa, from, shape, room, stride) };
                        (room.cast_const(), stride)
                    }
                };
                // Cut at multiples of the tile's height, so that only the last block is ragged.
                for sixes in even_parts(self.rows.div_ceil(6), most_rows / 6) {
                    let part =
                        self.region(6 * sixes.start..self.rows.min(6 * sixes.end), columns.clone());
                    part.multiply_block(depths.clone(), right, panel_stride, left_room);
                }
            }
        }
    }

    /// `right` holds the panels of this product's columns over `depths`.
    fn multiply_block(
        &self,
        depths: Range<usize>,
        right: *const T,
        panel_stride: usize,
        left_room: &mut [T],
    ) {
        let mut left = self.left.from(0, depths.start);
        if left.column_stride != 1 {
            let stride = depths.len().next_multiple_of(16);
            let packed = Matrix::rows(left_room[..self.rows * stride].as_mut_ptr(), stride);
            // SAFETY: the block is part of the operand, and its room was just sliced.
            unsafe { raw::copy(self.isa, left, packed, [self.rows, depths.len()]) };
            left = packed;
        }
        let mut segments = [Segment::default(); SEGMENTS];
        let count = depths.len().div_ceil(MAX_SEGMENT);
        for (segment, part) in segments.iter_mut().zip(even_parts(depths.len(), MAX_SEGMENT)) {
            *segment = Segment { table: 0, skip: part.start, len: part.len(), gap: 0 };
        }
        let mut buffers = [[MaybeUninit::uninit(); MOST_ROWS]; 4];
        let [left_rows, out_rows, residual_rows, after_rows] = &mut buffers;
        let out = self.indirection(Some(self.out), out_rows);
        let last = Epilogue {
            bias: self.bias,
            residual: self.indirection(self.residual, residual_rows),
            activation: self.activation,
            residual_after: self.indirection(self.residual_after, after_rows),
        };
        let block = Block {
            left: self.indirection(Some(left), left_rows),
            segments: &segments[..count],
            right,
            panel_stride,
            // SAFETY: both kinds of pointer have one layout, and these came from a `ViewMut`.
            out: unsafe { std::slice::from_raw_parts(out.as_ptr().cast(), out.len()) },
            columns: self.columns,
            resume: depths.start != 0,
            ahead: None,
            epilogue: if depths.end == self.depth { last } else { Epilogue::default() },
        };
        // SAFETY: every buffer points at rows of a matrix that is valid over these dimensions.
        unsafe { block.multiply(self.isa) };
    }

    fn indirection<'t>(
        &self,
        matrix: Option<Matrix<T>>,
        buffer: &'t mut [MaybeUninit<*const T>],
    ) -> &'t [*const T] {
        let Some(matrix) = matrix else { return &[] };
        for (row, pointer) in buffer[..self.rows].iter_mut().enumerate() {
            pointer.write(matrix.at(row, 0));
        }
        // SAFETY: these entries were just written.
        unsafe { std::slice::from_raw_parts(buffer.as_ptr().cast(), self.rows) }
    }
}
