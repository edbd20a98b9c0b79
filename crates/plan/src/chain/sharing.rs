//! The ways in which the threads of a group can share one band of a node.

use std::iter::successors;

use bandwise_band::chain::Node;

use crate::axes::{CHANNELS, COLUMNS, ROWS};

/// A number for each axis of a band: its size, or the parts that it is cut into.
#[derive(Clone, Copy)]
pub(super) struct PerAxis {
    pub(super) channels: usize,
    pub(super) rows: usize,
    pub(super) columns: usize,
}

impl PerAxis {
    pub(super) const ONES: Self = Self { channels: 1, rows: 1, columns: 1 };
}

/// The splits of a band of size `band` among `threads`, each as its number of parts on each axis.
///
/// The first cuts the channels into the fewest parts that keep all threads busy. Each later one
/// cuts them into twice as many, and the pixels into fewer.
pub(super) fn band_splits(
    node: &Node<'_>,
    band: PerAxis,
    threads: usize,
) -> impl Iterator<Item = PerAxis> {
    let most_parts = if threads > 1 { units_in(node, band) } else { PerAxis::ONES };
    let most_channel_parts = threads.min(most_parts.channels);
    let most_pixel_parts = most_parts.rows * most_parts.columns;
    let fewest_channel_parts = threads.div_ceil(most_pixel_parts).min(most_parts.channels);

    let channel_parts = successors(Some(fewest_channel_parts), move |&parts| {
        if parts < most_channel_parts { Some((2 * parts).min(most_channel_parts)) } else { None }
    });
    let is_whole_height = band.rows >= node.shape[ROWS];
    channel_parts.map(move |channels| {
        let pixel_parts = threads / channels;
        if is_whole_height {
            let rows = pixel_parts.min(most_parts.rows);
            PerAxis { channels, rows, columns: (pixel_parts / rows).min(most_parts.columns) }
        } else {
            // Columns are cut first, so that each thread finds the halo of its part of the next
            // band in its own cache.
            let columns = pixel_parts.min(most_parts.columns);
            PerAxis { channels, rows: (pixel_parts / columns).min(most_parts.rows), columns }
        }
    })
}

/// The size of the largest part of a band of size `band` that is cut into `parts`.
pub(super) fn largest_part(node: &Node<'_>, band: PerAxis, parts: PerAxis) -> PerAxis {
    PerAxis {
        channels: largest_share(band.channels, parts.channels, node.units[CHANNELS]),
        rows: largest_share(band.rows, parts.rows, node.units[ROWS]),
        columns: largest_share(band.columns, parts.columns, node.units[COLUMNS]),
    }
}

/// The longest piece of `len` indices that are cut into `parts`, at multiples of `unit`.
fn largest_share(len: usize, parts: usize, unit: usize) -> usize {
    if parts <= 1 {
        return len;
    }
    (len.div_ceil(unit * parts) * unit).min(len)
}

/// How many of the node's indivisible units a band of size `band` has on each axis.
fn units_in(node: &Node<'_>, band: PerAxis) -> PerAxis {
    PerAxis {
        channels: band.channels.div_ceil(node.units[CHANNELS]),
        rows: band.rows.div_ceil(node.units[ROWS]),
        columns: band.columns.div_ceil(node.units[COLUMNS]),
    }
}
