//! The work of a matrix product.

use std::ops::Range;

use crate::operation::{LANES, TILE_ROWS, padded, product};
use crate::{Load, Operation};

/// Declares builder methods that each set one field.
macro_rules! setters {
    (
        $($(#[$doc:meta])* $name:ident($($input:ident: $type:ty),*) => $field:ident: $value:expr;)*
    ) => {$(
        $(#[$doc])*
        #[inline]
        #[must_use]
        pub fn $name(self, $($input: $type),*) -> Self {
            Self { $field: $value, ..self }
        }
    )*};
}
pub(crate) use setters;

/// A matrix product, or a batch of them. Its output is split by matrices, by rows, and by columns
/// in multiples of 16; never along the depth, which would change the rounding.
///
/// Bands of rows each read and pack all of the right operand, and bands of columns each read all
/// of the left, so the planner keeps tiles near to square.
#[derive(Clone, Debug)]
pub struct Matmul<'a> {
    shape: &'a [usize],
    depth: usize,
    element_size: usize,
    prepacked: bool,
    activation: bool,
}

impl<'a> Matmul<'a> {
    /// A product of `f32` matrices with dot products `depth` long. The output's `shape` is any
    /// batch axes, then rows, then columns.
    #[inline]
    pub fn new(shape: &'a [usize], depth: usize) -> Self {
        Self { shape, depth, element_size: size_of::<f32>(), prepacked: false, activation: false }
    }

    setters! {
        /// Sets the size of an element, in bytes.
        element_size(element_size: usize) => element_size: element_size;
        /// Says whether the right operand is already packed.
        prepacked(prepacked: bool) => prepacked: prepacked;
        /// Says whether a transcendental activation follows.
        activation(activation: bool) => activation: activation;
    }

    /// The number of matrices, rows and columns in a block with these lengths.
    #[inline]
    fn block(lengths: impl DoubleEndedIterator<Item = usize>) -> (f64, usize, usize) {
        let mut lengths = lengths.rev();
        let (columns, rows) = (lengths.next().unwrap_or(1), lengths.next().unwrap_or(1));
        (product(lengths), rows, columns)
    }

    #[inline]
    fn whole(&self) -> (f64, usize, usize) {
        Self::block(self.shape.iter().copied())
    }

    #[inline]
    fn block_load(&self, (matrices, rows, columns): (f64, usize, usize)) -> Load {
        let (_, all_rows, all_columns) = self.whole();
        let by_vector = all_rows == 1 || all_columns == 1;
        let (depth, size) = (self.depth as f64, self.element_size as f64);
        let outputs = rows as f64 * columns as f64;
        let positions =
            if by_vector { outputs } else { padded(rows, TILE_ROWS) * padded(columns, LANES) };
        let right_bytes = depth * columns as f64 * size;
        let each = Load::new()
            // A register holds half as many elements of twice the size.
            .multiply_adds(positions * depth * size / size_of::<f32>() as f64)
            .bytes((rows as f64 * depth + outputs) * size + right_bytes)
            .packed_bytes(if self.prepacked || by_vector { 0.0 } else { right_bytes })
            .activations(if self.activation { outputs } else { 0.0 });
        each * matrices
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
        let (_, _, columns) = self.whole();
        Some(match self.shape.len().checked_sub(axis)? {
            1 => LANES,
            // With one column, the vectors run down the rows.
            2 if columns == 1 => LANES,
            2 => TILE_ROWS,
            _ => 1,
        })
    }

    #[inline]
    fn load(&self) -> Load {
        self.block_load(self.whole())
    }

    fn tile_load(&self, tile: &[Range<usize>]) -> Load {
        let block @ (matrices, rows, columns) = Self::block(tile.iter().map(Range::len));
        let splits_rows = columns < self.whole().2;
        self.block_load(block).runs(if splits_rows { matrices * rows as f64 } else { 0.0 })
    }

    fn input_bytes(&self) -> f64 {
        let (matrices, rows, _) = self.whole();
        matrices * product([rows, self.depth, self.element_size])
    }

    fn axis_name(&self, axis: usize) -> String {
        match self.shape.len().saturating_sub(axis) {
            1 => "columns".into(),
            2 => "rows".into(),
            _ => format!("batch axis {axis}"),
        }
    }
}
