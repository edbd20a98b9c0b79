//! Turns operands of any layouts into tiles whose rows are contiguous in all of them.
//!
//! An operand that does not suit a tile goes through a small buffer. One that is the same for many
//! tiles, such as a scalar or a vector of channels, is put there once.

use std::array::from_fn;
use std::mem::MaybeUninit;

use bandwise_simd::{Isa, LANES};
use bandwise_storage::ElementType;

use super::Zip;
use crate::copy::Plane;
use crate::error::{Result, refuse};
use crate::nest::{Axis, Nest, pieces};
use crate::operand::Input;

const BUFFER_BYTES: usize = 8192;

#[repr(align(64))]
struct Buffer(#[allow(dead_code)] [u8; BUFFER_BYTES]);

/// Rows of `columns` valid elements in each operand. Operand 0 is the output. An input is apart
/// from it, or is the very same elements where [`TileNeeds::in_place`] allows.
pub(super) struct Tile<const N: usize> {
    starts: [*mut u8; N],
    /// From row to row, in elements.
    pitches: [isize; N],
    pub(super) rows: usize,
    pub(super) columns: usize,
}

impl<const N: usize> Tile<N> {
    #[inline(always)]
    pub(super) fn row<T>(&self, operand: usize, row: usize) -> *mut T {
        self.starts[operand].cast::<T>().wrapping_offset(row as isize * self.pitches[operand])
    }
}

/// A closure on tiles. The table of a `dyn Fn` would hold a second copy of its loop, for `FnOnce`.
pub(super) trait TileKernel<const N: usize> {
    fn compute(&self, tile: &Tile<N>);
}

impl<F: Fn(&Tile<N>), const N: usize> TileKernel<N> for F {
    fn compute(&self, tile: &Tile<N>) {
        self(tile);
    }
}

/// What a kernel needs of its tiles.
#[derive(Clone, Copy)]
pub(super) struct TileNeeds {
    /// How many leading inputs may be the output itself.
    pub(super) in_place: usize,
    /// Rows shorter than this are slow, and are joined through buffers.
    pub(super) shortest_row: usize,
    /// Whether rows of whole vectors are fast however short.
    pub(super) whole_vectors: bool,
}

impl<const I: usize> Zip<'_, I> {
    /// Calls `kernel`, which takes these types, on tiles that cover the output once. `N` is `I + 1`.
    #[inline(never)]
    pub(super) fn for_each_tile<const N: usize>(
        self,
        (input_types, output_type): ([ElementType; I], ElementType),
        needs: TileNeeds,
        kernel: &dyn TileKernel<N>,
    ) -> Result<()> {
        const { assert!(N == I + 1) };
        let Self { operation, isa, inputs, output } = self;
        let (output, shape) = (output.as_input(), output.shape());
        assert_eq!(output.element(), output_type);
        for (input, wanted) in inputs.into_iter().zip(input_types) {
            let element = input.unwrap_or(output).element();
            if element != wanted {
                refuse!(operation, "an output of {element} cannot serve as an input of {wanted}");
            }
        }
        for input in inputs.iter().flatten() {
            input.check_stretch(operation, shape)?;
        }
        if shape.contains(&0) {
            return Ok(());
        }
        let given = |at: usize| at.checked_sub(1).and_then(|input| inputs[input]);
        let operands: [Input<'_>; N] = from_fn(|at| given(at).unwrap_or(output));
        let mut nest = Nest::in_memory_order(shape.iter().enumerate().map(|(axis, &len)| Axis {
            len,
            strides: from_fn(|at| operands[at].stretched_stride(axis, shape.len())),
        }));
        let [rows, columns] = nest.pop_plane();
        let sizes = operands.map(|operand| operand.element().size());
        let short = rows.len > 1
            && columns.len < needs.shortest_row
            && !(needs.whole_vectors && columns.len.is_multiple_of(LANES));
        let buffered = from_fn(|at| {
            columns.strides[at] != 1
                || (short && rows.strides[at] != columns.len as isize)
                || (at > needs.in_place && given(at).is_none())
        });
        let walk = Walk { isa, rows, columns, sizes, buffered, short };
        let starts = operands.map(|operand| operand.address().cast_mut());
        if buffered == [false; N] {
            nest.for_each(|offsets| {
                let starts = walk.moved(starts, offsets);
                let pitches = rows.strides;
                kernel.compute(&Tile { starts, pitches, rows: rows.len, columns: columns.len });
            });
        } else {
            walk.through_buffers(&nest, starts, from_fn(|at| given(at).is_some()), kernel);
        }
        Ok(())
    }
}

struct Walk<const N: usize> {
    isa: Isa,
    rows: Axis<N>,
    columns: Axis<N>,
    sizes: [usize; N],
    buffered: [bool; N],
    short: bool,
}

impl<const N: usize> Walk<N> {
    #[inline]
    fn moved(&self, starts: [*mut u8; N], offsets: [isize; N]) -> [*mut u8; N] {
        from_fn(|at| starts[at].wrapping_offset(offsets[at] * self.sizes[at] as isize))
    }

    /// The rows and columns of a full tile.
    fn tile_size(&self) -> [usize; 2] {
        let Self { rows, columns, .. } = self;
        let capacity =
            BUFFER_BYTES >> self.sizes.iter().fold(0, |most, size| size.ilog2().max(most));
        let turned =
            (0..N).any(|at| rows.strides[at] == 1 && columns.strides[at].unsigned_abs() > 1);
        let least_rows = if turned { rows.len.min(LANES).next_power_of_two() } else { 1 };
        let width = columns.len.min(capacity / least_rows);
        let height = capacity / width;
        [if height > LANES { height / LANES * LANES } else { height }, width]
    }

    /// `constant` marks the operands that the kernel never writes.
    #[inline(never)]
    fn through_buffers(
        &self,
        nest: &Nest<N>,
        starts: [*mut u8; N],
        constant: [bool; N],
        kernel: &dyn TileKernel<N>,
    ) {
        let mut buffers = [const { MaybeUninit::<Buffer>::uninit() }; N];
        let buffers: [*mut u8; N] = buffers.each_mut().map(|buffer| buffer.as_mut_ptr().cast());
        // What each buffer holds: its source, rows and columns.
        let mut held = [(std::ptr::null_mut(), 0, 0); N];
        let [height, width] = self.tile_size();
        if self.buffered[0] {
            // SAFETY: a tile fits a buffer. Zeros are valid elements, as a tile promises.
            unsafe { buffers[0].write_bytes(0, height.min(self.rows.len) * width * self.sizes[0]) };
        }
        nest.for_each(|offsets| {
            for rows in pieces(0..self.rows.len, height) {
                for columns in pieces(0..self.columns.len, width) {
                    let [row, column] = [rows.start as isize, columns.start as isize];
                    let within =
                        |at: usize| row * self.rows.strides[at] + column * self.columns.strides[at];
                    let corners = self.moved(starts, from_fn(|at| offsets[at] + within(at)));
                    let (rows, columns) = (rows.len(), columns.len());
                    let mut tile =
                        Tile { starts: corners, pitches: self.rows.strides, rows, columns };
                    for at in (0..N).filter(|&at| self.buffered[at]) {
                        let one_row = self.rows.strides[at] == 0 && !self.short;
                        tile.starts[at] = buffers[at];
                        tile.pitches[at] = if one_row { 0 } else { columns as isize };
                        let rows = if one_row { 1 } else { rows };
                        let (source, held_rows, held_columns) = held[at];
                        let fresh = constant[at]
                            && source == corners[at]
                            && held_rows >= rows
                            && held_columns == columns;
                        if at != 0 && !fresh {
                            held[at] = (corners[at], rows, columns);
                            self.transfer(at, buffers[at], corners[at], [rows, columns]);
                        }
                    }
                    if tile.pitches == [columns as isize; N] {
                        (tile.rows, tile.columns) = (1, rows * columns);
                    }
                    kernel.compute(&tile);
                    if self.buffered[0] {
                        self.transfer(0, buffers[0], corners[0], [rows, columns]);
                    }
                }
            }
        });
    }

    /// Copies a tile of an input into its buffer, or of the output out of its buffer.
    fn transfer(&self, at: usize, buffer: *mut u8, corner: *mut u8, [rows, columns]: [usize; 2]) {
        let mut plane = Plane {
            to: buffer,
            from: corner,
            rows: Axis { len: rows, strides: [columns as isize, self.rows.strides[at]] },
            columns: Axis { len: columns, strides: [1, self.columns.strides[at]] },
        };
        if at == 0 {
            (plane.to, plane.from) = (corner, buffer);
            plane.rows.strides.reverse();
            plane.columns.strides.reverse();
        }
        // SAFETY: the tile lies in the operand and fits the buffer.
        unsafe { plane.copy(self.isa, self.sizes[at]) };
    }
}
