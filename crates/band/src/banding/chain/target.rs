//! Where the nodes of a schedule write: its outputs, and the rings in a thread group's memory.

use bandwise_storage::ALIGNMENT;
use bandwise_view::Layout;

use super::node::Node;
use crate::axes::CHANNELS;
use crate::error::Result;

/// Where a node of a [`Schedule`](crate::Schedule) writes its result.
#[derive(Clone, Debug)]
pub enum Target {
    /// The schedule's output that has this index.
    Output(usize),
    /// A rolling buffer, which holds the latest rows of one tile.
    Ring {
        /// The bytes from the start of the thread group's memory to the buffer.
        offset: usize,
        /// The buffer's layout, `[1, channels, rows, columns]` with the channels innermost.
        layout: Layout,
    },
}

/// Numbers the outputs, and lays out the rings one after another.
#[derive(Default)]
pub(super) struct TargetAllocator {
    outputs: usize,
    ring_bytes: usize,
}

impl TargetAllocator {
    /// The bytes in all the rings so far.
    pub(super) fn ring_bytes(&self) -> usize {
        self.ring_bytes
    }

    pub(super) fn next_output(&mut self) -> Target {
        let target = Target::Output(self.outputs);
        self.outputs += 1;
        target
    }

    /// A ring for `height` rows of `width` pixels of a node's result.
    pub(super) fn next_ring(
        &mut self,
        node: &Node<'_>,
        height: usize,
        width: usize,
    ) -> Result<Target> {
        let channels = node.shape[CHANNELS];
        let element_size = node.element_type.size();
        let pitch_bytes = ring_pitch(width * channels * element_size);
        let image_stride = 0;
        let channel_stride = 1;
        let row_stride = (pitch_bytes / element_size) as isize;
        let column_stride = channels as isize;
        let strides = [image_stride, channel_stride, row_stride, column_stride];
        let layout = Layout::new(&[1, channels, height, width], &strides, 0)?;

        let offset = self.ring_bytes;
        self.ring_bytes = offset.saturating_add(height * pitch_bytes);
        Ok(Target::Ring { offset, layout })
    }
}

/// The bytes from one row of a ring to the next, if a row holds `row_bytes`.
fn ring_pitch(row_bytes: usize) -> usize {
    /// Rows that lie a multiple of this many cache lines apart would fight over a few cache sets.
    const ALIASING_LINES: usize = 16;
    /// An odd number of lines between such rows spreads them over all sets.
    const PADDING_LINES: usize = 11;

    let mut lines = row_bytes.div_ceil(ALIGNMENT);
    if lines > 0 && lines.is_multiple_of(ALIASING_LINES) {
        lines += PADDING_LINES;
    }
    lines * ALIGNMENT
}
