//! The product of the states and their weights, which every time step repeats.
//!
//! If weights that do not quite fit a cache are read in one order each time, each is evicted just
//! before it is needed. So the columns are cut into parts, and every other step takes them from the
//! last to the first. A step then starts with the weights that the step before left in the cache.

use bandwise_band::Error;
use bandwise_matmul::{Packed, SliceProduct, SliceRows};
use bandwise_simd::{Isa, LANES};
use smallvec::SmallVec;

use super::NAME;

/// The bytes of weights in a part, about. That is a quarter of a small L2.
const PART_BYTES: usize = 128 << 10;
/// A part has a multiple of the columns of the widest tile.
const PART_COLUMN_UNIT: usize = 4 * LANES;

/// `states × weights + bias`, for some neighbouring gates.
pub(super) struct StateProduct<'a> {
    parts: SmallVec<[Part<'a>; 2]>,
}

/// The product for some of the columns.
struct Part<'a> {
    product: SliceProduct<'a, f32>,
    /// The column among all the gates at which the part starts.
    first_column: usize,
}

impl<'a> StateProduct<'a> {
    /// Describes the product for the gates from `first_column` on. `bias` is that of all gates.
    pub(super) fn new(
        rows: SliceRows,
        weights: &'a Packed<f32>,
        bias: &'a [f32],
        first_column: usize,
    ) -> Result<Self, Error> {
        let refused = |error| Error::invalid(NAME, error);
        let [_, column_count] = weights.shape();
        let part_columns =
            PART_BYTES.div_ceil(weights.column_bytes().max(1)).next_multiple_of(PART_COLUMN_UNIT);

        let mut parts = SmallVec::new();
        for start in (0..column_count).step_by(part_columns) {
            let columns = start..column_count.min(start + part_columns);
            let part_bias = &bias[first_column..][columns.clone()];
            let part_weights = weights.columns(columns).map_err(refused)?;
            let product = SliceProduct::new(rows, part_weights, part_bias).map_err(refused)?;
            parts.push(Part { product, first_column: first_column + start });
        }
        Ok(Self { parts })
    }

    /// Writes the product's columns of `sums`, for the time step with this number.
    pub(super) fn compute(
        &self,
        isa: Isa,
        step: usize,
        states: &[f32],
        sums: &mut [f32],
        scratch: &mut [f32],
    ) {
        let count = self.parts.len();
        for turn in 0..count {
            let index = if step.is_multiple_of(2) { turn } else { count - 1 - turn };
            let part = &self.parts[index];
            part.product.compute(isa, states, &mut sums[part.first_column..], scratch);
        }
    }
}
