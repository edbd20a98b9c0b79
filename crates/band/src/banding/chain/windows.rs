//! Calls a node's stage on inputs that are in pieces, or that wrap round the end of a ring.
//!
//! A stage that [reads pieces](crate::Stage::reads_pieces) copes with both by itself. Any other
//! stage must see each input as one plain view, so its region is cut up: along the channels where a
//! piece ends, and along the rows where a ring wraps. That leaves the few output rows whose window
//! lies across a ring's end. Only their input is copied, into a window that is assembled in
//! scratch.

use std::ops::Range;

use bandwise_ops::dynamic;
use bandwise_simd::Isa;
use bandwise_view::{DynViewMut, Layout};
use smallvec::{SmallVec, smallvec};

use super::node::{Edge, Node};
use crate::axes::{CHANNELS, COLUMNS, IMAGES, ROWS};
use crate::banding::executor::aligned_size;
use crate::banding::stage::{Call, Input};
use crate::error::{Error, Result};

/// A box in a batch of images: a range for each of the four axes.
pub(super) type ImageRegion = [Range<usize>; 4];

/// The order of an assembled window's axes in memory, which is that of a ring.
const CHANNELS_LAST: [usize; 4] = [IMAGES, ROWS, COLUMNS, CHANNELS];

/// Whether the input that an edge belongs to may stay in pieces. It may if the stage reads them
/// itself, or if each channel of its result needs only the same channel of that input.
pub(super) fn takes_pieces(node: &Node<'_>, edge: &Edge) -> bool {
    if node.stage.reads_pieces() {
        return edge.input == 0;
    }
    node.stage.granularity(CHANNELS) == Some(1) && node.is_pointwise_along(edge, CHANNELS)
}

/// The scratch in which a node assembles a window of the ring that one of its edges reads.
pub(super) fn assembly_bytes(node: &Node<'_>, edge: &Edge, ring: &Layout) -> usize {
    if node.stage.reads_pieces() {
        return 0;
    }

    // A window is assembled for one unit of the result's rows at a time.
    let unit = node.units[ROWS];
    let height = node.shape[ROWS];
    let mut tallest_window = 0;
    for top in (0..height).step_by(unit) {
        let window = node.needs(edge, ROWS, top..height.min(top + unit));
        tallest_window = tallest_window.max(window.len());
    }
    // A single row cannot lie across the ring's end.
    if tallest_window <= 1 {
        return 0;
    }

    let pixels = tallest_window.min(ring.shape()[ROWS]) * ring.shape()[COLUMNS];
    aligned_size(pixels * edge.image.channels.len() * edge.image.element_type.size())
}

/// A node, with the inputs that one of its bands reads.
#[derive(Clone, Copy)]
pub(super) struct NodeInputs<'a> {
    pub(super) isa: Isa,
    pub(super) node: &'a Node<'a>,
    /// The inputs' pieces, in the order of the node's edges.
    pub(super) inputs: &'a [Input<'a>],
}

impl NodeInputs<'_> {
    /// Writes `region` of the node's result to `output`, which holds just that.
    pub(super) fn compute(
        self,
        region: &ImageRegion,
        output: DynViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        if self.node.stage.reads_pieces() {
            return self.call_stage(region, output, scratch);
        }
        let has_pieces = self.inputs.windows(2).any(|pair| pair[0].index == pair[1].index);
        if has_pieces {
            self.compute_by_channels(region, output, scratch)
        } else {
            self.compute_by_rows(region, output, scratch)
        }
    }

    /// Cuts the region into runs of channels that each lie in just one piece of every input.
    fn compute_by_channels(
        self,
        region: &ImageRegion,
        mut output: DynViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        let mut start = region[CHANNELS].start;
        while start < region[CHANNELS].end {
            let mut end = region[CHANNELS].end;
            let mut inputs: SmallVec<[Input<'_>; 3]> = SmallVec::new();
            for pieces in self.inputs.chunk_by(|one, other| one.index == other.index) {
                // The run lies in the last piece that starts at or before `start`. It must end
                // where the following piece starts.
                let next = pieces.partition_point(|piece| first_channel(piece) <= start);
                inputs.push(pieces[next - 1].clone());
                if let Some(next_piece) = pieces.get(next) {
                    end = end.min(first_channel(next_piece));
                }
            }

            let mut part = region.clone();
            part[CHANNELS] = start..end;
            let part_output = crop_output(&mut output, region, &part);
            NodeInputs { inputs: &inputs, ..self }.compute_by_rows(&part, part_output, scratch)?;
            start = end;
        }
        Ok(())
    }

    /// Cuts the region into the longest runs of rows whose inputs do not wrap. Where even one unit
    /// of rows has an input that wraps, its window is assembled.
    fn compute_by_rows(
        self,
        region: &ImageRegion,
        mut output: DynViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        let unit = self.node.units[ROWS];
        let mut start = region[ROWS].start;
        while start < region[ROWS].end {
            let mut part = region.clone();
            part[ROWS].start = start;
            let mut wraps = self.any_input_wraps(&part);
            while wraps && part[ROWS].len() > unit {
                // Step back to the previous multiple of the unit.
                part[ROWS].end = (part[ROWS].end - 1) / unit * unit;
                wraps = self.any_input_wraps(&part);
            }

            let part_output = crop_output(&mut output, region, &part);
            if wraps {
                self.compute_with_assembled_windows(&part, part_output, scratch)?;
            } else {
                self.call_stage(&part, part_output, scratch)?;
            }
            start = part[ROWS].end;
        }
        Ok(())
    }

    fn any_input_wraps(self, region: &ImageRegion) -> bool {
        self.inputs.iter().any(|input| self.wraps(input, region))
    }

    /// Whether the rows that a region needs of an input lie across the end of its ring.
    fn wraps(self, input: &Input<'_>, region: &ImageRegion) -> bool {
        if input.placement.is_none() {
            return false;
        }
        let needed = input.needed(&*self.node.stage, region, ROWS);
        input.range_in_view(ROWS, needed).end > input.view.shape()[ROWS]
    }

    /// Calls the stage with a copy in place of each input that wraps.
    fn compute_with_assembled_windows(
        self,
        region: &ImageRegion,
        output: DynViewMut<'_>,
        mut scratch: &mut [u8],
    ) -> Result<()> {
        let mut inputs: SmallVec<[Input<'_>; 3]> = SmallVec::new();
        for input in self.inputs {
            if self.wraps(input, region) {
                inputs.push(self.assemble_window(input, region, &mut scratch)?);
            } else {
                inputs.push(input.clone());
            }
        }
        NodeInputs { inputs: &inputs, ..self }.call_stage(region, output, scratch)
    }

    /// Copies the rows that a region needs of a ring into one window, for which it takes memory
    /// from the front of `scratch`.
    fn assemble_window<'s>(
        self,
        ring: &Input<'_>,
        region: &ImageRegion,
        scratch: &mut &'s mut [u8],
    ) -> Result<Input<'s>> {
        let needed_rows = ring.needed(&*self.node.stage, region, ROWS);
        let first_row_in_ring = ring.range_in_view(ROWS, needed_rows.clone()).start;
        let ring_shape = ring.view.shape();
        let height = needed_rows.len();

        let element_type = ring.view.element_type();
        let shape = [1, ring_shape[CHANNELS], height, ring_shape[COLUMNS]];
        let bytes = aligned_size(shape.iter().product::<usize>() * element_type.size());
        let Some(memory) = scratch.split_off_mut(..bytes) else {
            let reason = format!("the scratch cannot hold a window of {shape:?}");
            return Err(Error::invalid(self.node.stage.name(), reason));
        };
        let mut window = DynViewMut::dense(element_type, memory, &shape, &CHANNELS_LAST)?;

        // The window's upper rows are at the ring's end, and its lower rows at the ring's start.
        let upper_height = ring_shape[ROWS] - first_row_in_ring;
        let upper = ring.view.clone().crop(only_rows(first_row_in_ring..ring_shape[ROWS]));
        let lower = ring.view.clone().crop(only_rows(0..height - upper_height));
        dynamic::cast(self.isa, upper, window.reborrow().crop(only_rows(0..upper_height)))?;
        dynamic::cast(self.isa, lower, window.reborrow().crop(only_rows(upper_height..height)))?;

        let mut placement = ring.placement.expect("only a piece can wrap");
        placement.origin[ROWS] = needed_rows.start;
        Ok(Input { index: ring.index, view: window.into_view(), placement: Some(placement) })
    }

    fn call_stage(
        self,
        region: &ImageRegion,
        output: DynViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        let stage = &*self.node.stage;
        let output_stack = smallvec![output];
        stage.compute(Call {
            isa: self.isa,
            stage,
            region,
            inputs: self.inputs,
            output_stack,
            scratch,
        })
    }
}

/// Where a piece starts among the channels of its input.
fn first_channel(piece: &Input<'_>) -> usize {
    piece.placement.map_or(0, |placement| placement.origin[CHANNELS])
}

/// Crops an output that holds `region` to a `part` of that region.
fn crop_output<'a>(
    output: &'a mut DynViewMut<'_>,
    region: &ImageRegion,
    part: &ImageRegion,
) -> DynViewMut<'a> {
    output.reborrow().crop(|axis, _| {
        let origin = region[axis].start;
        part[axis].start - origin..part[axis].end - origin
    })
}

/// The argument for `crop` that keeps these rows, and the whole of every other axis.
fn only_rows(rows: Range<usize>) -> impl Fn(usize, usize) -> Range<usize> {
    move |axis, len| if axis == ROWS { rows.clone() } else { 0..len }
}
