//! The options of the operations whose weights are quantised in blocks.

use bandwise_matmul::Activations;

use super::declare::options;

options! {
    /// Options of [`Op::BlockMatMul`](crate::Op::BlockMatMul) and
    /// [`Op::BlockGather`](crate::Op::BlockGather).
    ///
    /// Their weights are rows of unsigned levels, each standing for `(level - zero_point) * scale`.
    /// Three inputs hold them:
    ///
    /// - `levels` is `u8`, with the first level of each byte in its lowest bits. Every row starts a
    ///   new byte.
    /// - `scales` has a float for each block, row after row, in any shape.
    /// - `zero_points` has floats in the same order, or else is `u8` and is packed as the levels are.
    ///   Without it, each zero point is `2^(bits - 1)`.
    BlockQuantization {
        /// The bits of a level: 2, 4 or 8. The default is 4.
        bits: usize = 4,
        /// How many neighbours in a row share a scale and a zero point; 32 by default.
        block: usize = 32,
        /// The number of weights in a row. By default it is all that the row's bytes hold.
        row_len: Option<usize> = None => usize,
        /// How a product treats its left operand. By default that stays in floats.
        activations: Activations = Activations::Float,
    }
}
