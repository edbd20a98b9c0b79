//! The memory that one tiling of a chain takes: its rings and its scratch.

use bandwise_band::Operands;
use bandwise_band::chain::Tiling;

use super::subchain::{Subchain, TypicalTile};
use crate::axes::CHANNELS;
use crate::counts::{float, product};

/// The rows of a node's result that its readers need at one moment. Rows are counted from the place
/// in the image that the chain's outputs have come to.
#[derive(Clone, Copy)]
struct LiveRows {
    oldest: f64,
    newest: f64,
    /// The most rows that the readers ask for in one go.
    burst: f64,
}

impl LiveRows {
    /// The range before any reader has been included. The first reader's rows replace `oldest`.
    const NONE: Self = Self { oldest: f64::INFINITY, newest: 0.0, burst: 0.0 };

    /// Widens the range to hold `count` rows around `middle`.
    fn include(&mut self, middle: f64, count: f64) {
        self.oldest = self.oldest.min(middle - count / 2.0);
        self.newest = self.newest.max(middle + count / 2.0);
    }
}

/// About how many bytes each node keeps in its ring, given the height of each node's bands.
///
/// This walks from the outputs back to the inputs. A node must have computed whole grains up to the
/// newest row that any reader needs, and must still hold the oldest such row. If its bands are
/// taller than what its readers ask for in one go, it runs ahead by the difference. Its last band in
/// turn needs a window of rows from each of its producers.
pub(super) fn ring_bytes(
    subchain: &Subchain<'_>,
    band_heights: &[usize],
    tile: TypicalTile<'_>,
) -> Vec<f64> {
    let mut live_rows = vec![LiveRows::NONE; band_heights.len()];
    let mut rings = vec![0.0; band_heights.len()];
    for (index, profile) in subchain.profiles.iter().enumerate().rev() {
        let band = float(band_heights[index]);
        let columns = tile.columns[index].len();
        let grain = float(subchain.nodes[index].row_grain(band_heights[index], columns));
        let live = live_rows[index];

        let surplus_rows = (band - live.burst.max(grain)).max(0.0);
        let computed_until = round_up_to_grains(live.newest + surplus_rows, grain).max(band);
        let needed_rows = computed_until - live.oldest.min(computed_until);
        let kept_rows = round_up_to_grains(needed_rows, grain).min(float(tile.rows[index].len()));
        rings[index] = kept_rows * float(columns) * profile.pixel_bytes;

        let middle_of_last_band = computed_until - band / 2.0;
        for input in &profile.inputs {
            if let Some(producer) = subchain.producer_index(input) {
                let middle = middle_of_last_band * input.rows.scale;
                let burst = live.burst.max(band) * input.rows.scale;
                let produced = &mut live_rows[producer];
                produced.include(middle, input.rows.window(band));
                produced.burst = produced.burst.max(burst);
            }
        }
    }
    rings
}

/// `rows` rounded up to whole grains. This is not `ceil`, since `rows` is an estimate with rounding
/// errors, and a thousandth of a grain too much must not cost a whole grain more.
fn round_up_to_grains(rows: f64, grain: f64) -> f64 {
    const ALMOST_ONE: f32 = 0.999;

    let grains = ((rows / grain) as f32 + ALMOST_ONE) as usize;
    float(grains) * grain
}

/// The bytes of all groups' rings and all threads' scratch.
pub(super) fn total_bytes(
    subchain: &Subchain<'_>,
    tiling: &Tiling,
    tile: TypicalTile<'_>,
    rings: &[f64],
) -> f64 {
    // A thread runs one node at a time, so its scratch is that of the node that needs most.
    let mut thread_scratch = 0;
    for (index, node) in subchain.nodes.iter().enumerate() {
        let band_rows = tiling.bands[index].min(tile.rows[index].len());
        let band = [1, node.shape[CHANNELS], band_rows, tile.columns[index].len()];
        let channels_last = Operands::channels_last(node.pieces());
        thread_scratch = thread_scratch.max(node.stage.scratch_bytes(&band, channels_last));
    }

    let group_scratch = product([thread_scratch, tiling.group_size]);
    let group_rings: f64 = rings.iter().sum();
    (group_rings + group_scratch) * float(tiling.groups)
}
