//! Resizing images of bytes in fixed point: a [`HorizontalPass`], and then a [`VerticalPass`].
//!
//! The arithmetic is Pillow's. A weight has [`WEIGHT_BITS`] bits after the point, a sum is exact,
//! and each pass rounds its sums to bytes, halves upwards.
//!
//! Both passes work on *pairs*: two neighbouring pixels' bytes, in the two 16-bit halves of a `u32`.
//! A pair starts at an even pixel. One instruction multiplies a register of pairs by two 16-bit
//! weights, so each weight is cut into a high and a low part, which are summed apart.
//!
//! | Module | Job |
//! |---|---|
//! | `filter` | The weights, as the passes read them |
//! | `horizontal`, `vertical` | The passes, each written once |
//! | `transpose` | Lays the rows out for the horizontal pass |
//! | `instructions` | The operations on registers that they need, for each instruction set |

mod filter;
mod horizontal;
mod instructions;
mod transpose;
mod vertical;

pub use filter::{Filter, WEIGHT_BITS};
pub use horizontal::HorizontalPass;
pub use transpose::{BATCH_ROWS, MAX_CHANNELS};
pub use vertical::{Normalization, PITCH_MULTIPLE, VerticalPass};
