//! Cutting operands of any layouts into tiles whose rows are contiguous in all of them.
//!
//! An operand that does not suit a tile goes through a small buffer. One that is the same for many
//! tiles, such as a scalar or a vector of channels, is copied there only once.
//!
//! Arrays of `N` items have one for each operand: first the output, and then the inputs.

use std::array::from_fn;
use std::mem::MaybeUninit;

use bandwise_simd::{Isa, LANES};
use bandwise_storage::ElementType;

use super::Zip;
use crate::checks::check_type;
use crate::copy::Plane;
use crate::error::{Result, refuse};
use crate::nest::{Axis, Nest, PlaneAxes, pieces};

/// The output's index among the operands.
const OUTPUT: usize = 0;
/// The first input's index among the operands.
const FIRST_INPUT: usize = 1;

/// The size of each operand's buffer.
const BUFFER_BYTES: usize = 8192;

/// Some rows of `columns` valid, contiguous elements in each operand.
///
/// An input is apart from the output, or is the very same elements where
/// [`TileNeeds::in_place_inputs`] allows.
pub(super) struct Tile<const N: usize> {
    starts: [*mut u8; N],
    /// Each operand's step from row to row, in elements.
    row_strides: [isize; N],
    pub(super) rows: usize,
    pub(super) columns: usize,
}

impl<const N: usize> Tile<N> {
    #[inline(always)]
    pub(super) fn output_row<T>(&self, row: usize) -> *mut T {
        self.row(OUTPUT, row)
    }

    #[inline(always)]
    pub(super) fn input_row<T>(&self, input: usize, row: usize) -> *const T {
        self.row(FIRST_INPUT + input, row)
    }

    #[inline(always)]
    fn row<T>(&self, operand: usize, row: usize) -> *mut T {
        self.starts[operand].cast::<T>().wrapping_offset(row as isize * self.row_strides[operand])
    }
}

/// What a kernel of `I` inputs needs of its tiles.
#[derive(Clone, Copy)]
pub(super) struct TileNeeds<const I: usize> {
    pub(super) input_types: [ElementType; I],
    pub(super) output_type: ElementType,
    /// The number of leading inputs that may be the output itself.
    pub(super) in_place_inputs: usize,
    /// Rows shorter than this are slow, and are joined into one long row through buffers.
    pub(super) shortest_row: usize,
    /// Whether a row of whole vectors is fast, however short it is.
    pub(super) whole_vectors_are_fast: bool,
}

impl<const I: usize> TileNeeds<I> {
    fn is_slow_row(&self, len: usize) -> bool {
        len < self.shortest_row && !(self.whole_vectors_are_fast && len.is_multiple_of(LANES))
    }
}

impl<const I: usize> Zip<'_, I> {
    /// Calls `kernel` on tiles that cover the output once. `N` is `I + 1`.
    #[inline(never)]
    pub(super) fn for_each_tile<const N: usize>(
        self,
        needs: TileNeeds<I>,
        kernel: &dyn Fn(&Tile<N>),
    ) -> Result<()> {
        const { assert!(N == I + 1) };
        self.check(&needs)?;
        let shape = self.output.shape();
        if shape.contains(&0) {
            return Ok(());
        }

        // Every operand starts as the output. An input that is `None` is the output, and so stays
        // that way.
        let mut operands = [self.output.as_input(); N];
        let mut is_output = [true; N];
        for (operand, input) in (FIRST_INPUT..).zip(self.inputs) {
            if let Some(input) = input {
                operands[operand] = input;
                is_output[operand] = false;
            }
        }

        let mut planes = Nest::in_memory_order(shape.iter().enumerate().map(|(axis, &len)| Axis {
            len,
            strides: from_fn(|operand| operands[operand].broadcast_stride(axis, shape.len())),
        }));
        let PlaneAxes { rows, columns } = planes.pop_plane();
        let joins_rows = rows.len > 1 && needs.is_slow_row(columns.len);
        let is_buffered = from_fn(|operand| {
            let is_scattered = columns.strides[operand] != 1;
            let cannot_join = joins_rows && rows.strides[operand] != columns.len as isize;
            let may_be_in_place = operand < FIRST_INPUT + needs.in_place_inputs;
            let must_be_apart = is_output[operand] && !may_be_in_place;
            is_scattered || cannot_join || must_be_apart
        });

        let tiling = Tiling {
            isa: self.isa,
            starts: operands.map(|operand| operand.address().cast_mut()),
            element_sizes: operands.map(|operand| operand.element_type().size()),
            rows,
            columns,
            joins_rows,
            is_buffered,
            is_output,
        };
        if is_buffered == [false; N] {
            tiling.compute_directly(&planes, kernel);
        } else {
            // SAFETY: the loops were made from the operands' own shapes and strides, and the output
            // is borrowed mutably.
            unsafe { tiling.compute_through_buffers(&planes, kernel) };
        }
        Ok(())
    }

    /// Checks that the operands have the kernel's types, and that the inputs broadcast.
    fn check(&self, needs: &TileNeeds<I>) -> Result<()> {
        let operation = self.operation;
        let output_type = self.output.element_type();
        check_type(operation, "output", output_type, needs.output_type)?;
        for (input, wanted) in self.inputs.iter().zip(needs.input_types) {
            if let Some(input) = input {
                check_type(operation, "input", input.element_type(), wanted)?;
            } else if output_type != wanted {
                refuse!(
                    operation,
                    "an output of {output_type} cannot serve as an input of {wanted}"
                );
            }
        }
        for input in self.inputs.iter().flatten() {
            input.check_broadcast(operation, self.output.shape())?;
        }
        Ok(())
    }
}

/// How each plane of the operands is cut into tiles.
struct Tiling<const N: usize> {
    isa: Isa,
    /// The address of each operand's first element.
    starts: [*mut u8; N],
    element_sizes: [usize; N],
    rows: Axis<N>,
    columns: Axis<N>,
    /// Whether the rows are so short that a tile must be dense, to be taken as one long row.
    joins_rows: bool,
    is_buffered: [bool; N],
    /// Whether each operand is the output's memory, which the kernel changes.
    is_output: [bool; N],
}

#[derive(Clone, Copy)]
struct TileSize {
    rows: usize,
    columns: usize,
}

/// A tile's part of one operand, in the operand's own memory.
#[derive(Clone, Copy)]
struct Patch {
    start: *mut u8,
    size: TileSize,
}

impl Patch {
    /// Whether a dense copy of this patch begins with a dense copy of `other`.
    fn starts_with(&self, other: &Self) -> bool {
        self.start == other.start
            && self.size.rows >= other.size.rows
            && self.size.columns == other.size.columns
    }
}

#[repr(align(64))]
struct BufferMemory([MaybeUninit<u8>; BUFFER_BYTES]);

/// The buffer of one operand.
struct Buffer {
    start: *mut u8,
    /// The patch that was last copied into the buffer.
    contents: Option<Patch>,
}

impl<const N: usize> Tiling<N> {
    /// The address in each operand that lies some elements from its start.
    #[inline]
    fn addresses(&self, offsets: [isize; N]) -> [*mut u8; N] {
        from_fn(|operand| {
            let bytes = offsets[operand] * self.element_sizes[operand] as isize;
            self.starts[operand].wrapping_offset(bytes)
        })
    }

    /// Takes each whole plane as a tile, which serves if no operand needs a buffer.
    #[inline]
    fn compute_directly(&self, planes: &Nest<N>, kernel: &dyn Fn(&Tile<N>)) {
        planes.for_each(|offsets| {
            kernel(&Tile {
                starts: self.addresses(offsets),
                row_strides: self.rows.strides,
                rows: self.rows.len,
                columns: self.columns.len,
            });
        });
    }

    /// The largest tile that fits every operand's buffer.
    fn full_tile_size(&self) -> TileSize {
        let largest_element = self.element_sizes.into_iter().fold(1, usize::max);
        // Sizes are powers of two, and a shift is cheaper than a division.
        let capacity = BUFFER_BYTES >> largest_element.ilog2();

        // A transposition in registers wants a vector's worth of rows.
        let least_rows = if self.rows.transposes(&self.columns) {
            self.rows.len.min(LANES).next_power_of_two()
        } else {
            1
        };
        let columns = self.columns.len.min(capacity / least_rows);
        let most_rows = capacity / columns;
        let rows = if most_rows > LANES { most_rows / LANES * LANES } else { most_rows };
        TileSize { rows, columns }
    }

    /// Cuts each plane into tiles that fit the buffers.
    ///
    /// # Safety
    /// From `self.starts`, the loops of `planes`, the rows and the columns must reach only valid
    /// elements, and nothing else may use those of the output.
    #[inline(never)]
    unsafe fn compute_through_buffers(&self, planes: &Nest<N>, kernel: &dyn Fn(&Tile<N>)) {
        let mut memory = [const { BufferMemory([MaybeUninit::uninit(); BUFFER_BYTES]) }; N];
        let mut buffers = memory
            .each_mut()
            .map(|memory| Buffer { start: memory.0.as_mut_ptr().cast(), contents: None });

        let full = self.full_tile_size();
        if self.is_buffered[OUTPUT] {
            let bytes = full.rows.min(self.rows.len) * full.columns * self.element_sizes[OUTPUT];
            // SAFETY: a tile fits a buffer. A `Tile` must hold valid elements, and zero bits are
            // valid for every element type.
            unsafe { buffers[OUTPUT].start.write_bytes(0, bytes) };
        }

        planes.for_each(|plane_offsets| {
            for rows in pieces(0..self.rows.len, full.rows) {
                for columns in pieces(0..self.columns.len, full.columns) {
                    let starts = self.addresses(from_fn(|operand| {
                        plane_offsets[operand]
                            + rows.start as isize * self.rows.strides[operand]
                            + columns.start as isize * self.columns.strides[operand]
                    }));
                    let size = TileSize { rows: rows.len(), columns: columns.len() };
                    // SAFETY: the tile lies in the plane, and is no larger than a full one.
                    unsafe { self.compute_tile(starts, size, &mut buffers, kernel) };
                }
            }
        });
    }

    /// Fills the inputs' buffers, runs the kernel, and empties the output's buffer.
    ///
    /// # Safety
    /// A tile of `size` must lie in each operand at `starts`, and must fit `buffers`. If the
    /// output is buffered, its buffer must hold valid elements.
    #[inline(always)]
    unsafe fn compute_tile(
        &self,
        starts: [*mut u8; N],
        size: TileSize,
        buffers: &mut [Buffer; N],
        kernel: &dyn Fn(&Tile<N>),
    ) {
        let TileSize { rows, columns } = size;
        let mut tile = Tile { starts, row_strides: self.rows.strides, rows, columns };
        for (operand, buffer) in buffers.iter_mut().enumerate() {
            if !self.is_buffered[operand] {
                continue;
            }
            let mut patch = Patch { start: starts[operand], size };
            tile.starts[operand] = buffer.start;
            if self.rows.strides[operand] == 0 && !self.joins_rows {
                // All rows are the same, so one copy serves them all.
                patch.size.rows = 1;
            } else {
                tile.row_strides[operand] = columns as isize;
            }
            if operand != OUTPUT {
                // SAFETY: the caller vouches for the patch and the buffer.
                unsafe { self.fill_buffer(operand, patch, buffer) };
            }
        }

        let is_dense = tile.row_strides == [columns as isize; N];
        if is_dense {
            tile.rows = 1;
            tile.columns = rows * columns;
        }
        kernel(&tile);

        if self.is_buffered[OUTPUT] {
            let patch = Patch { start: starts[OUTPUT], size };
            let plane = self.copy_into_buffer(OUTPUT, patch, &buffers[OUTPUT]).reversed();
            // SAFETY: the caller vouches for the patch and the buffer.
            unsafe { plane.copy(self.isa, self.element_sizes[OUTPUT]) };
        }
    }

    /// Copies a patch of an input into its buffer, unless it is there already.
    ///
    /// # Safety
    /// The patch must lie in the operand, and must fit the buffer.
    #[inline(always)]
    unsafe fn fill_buffer(&self, operand: usize, patch: Patch, buffer: &mut Buffer) {
        let is_there = buffer.contents.is_some_and(|contents| contents.starts_with(&patch));
        if is_there && !self.is_output[operand] {
            return;
        }
        let plane = self.copy_into_buffer(operand, patch, buffer);
        // SAFETY: the caller vouches for the patch and the buffer.
        unsafe { plane.copy(self.isa, self.element_sizes[operand]) };
        buffer.contents = Some(patch);
    }

    /// Describes a copy from a patch of an operand to dense rows in its buffer.
    fn copy_into_buffer(&self, operand: usize, patch: Patch, buffer: &Buffer) -> Plane<u8> {
        let TileSize { rows, columns } = patch.size;
        Plane {
            target: buffer.start,
            source: patch.start,
            rows: Axis { len: rows, strides: [columns as isize, self.rows.strides[operand]] },
            columns: Axis { len: columns, strides: [1, self.columns.strides[operand]] },
        }
    }
}
