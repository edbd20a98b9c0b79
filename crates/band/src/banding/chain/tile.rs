//! Computes one part of one band of a tile: finds its region, and its views of rings and operands.
#![allow(unsafe_code)]

use std::ops::Range;

use bandwise_view::DynViewMut;
use smallvec::SmallVec;

use super::node::{Edge, Node, Source};
use super::schedule::Schedule;
use super::target::Target;
use super::windows::{ImageRegion, NodeInputs};
use crate::axes::{CHANNELS, COLUMNS, IMAGE_RANK, ROWS};
use crate::banding::executor::{RegionId, Stop, Task};
use crate::banding::ranges::{share, volume};
use crate::banding::stage::{Input, PiecePlacement};

/// One tile of one image, as a task runs it.
pub(super) struct Tile<'a> {
    pub(super) schedule: &'a Schedule<'a>,
    pub(super) task: &'a Task<'a>,
    pub(super) image: usize,
    /// The rows that the tile computes of each node.
    pub(super) rows: &'a [Range<usize>],
    /// The columns that the tile computes of each node.
    pub(super) columns: &'a [Range<usize>],
    /// The start of the memory that holds the thread group's rings.
    pub(super) rings: *mut u8,
}

/// Some rows of one node's result, which a thread group computes together.
pub(super) struct Band {
    /// The position of the node.
    pub(super) node: usize,
    pub(super) rows: Range<usize>,
    /// The number of this band among all the bands of its task, counted from 1.
    pub(super) round: usize,
}

impl Tile<'_> {
    /// Cuts a band of the node at `position` at the end of the node's ring. The second part is empty
    /// unless the band reaches round that end.
    pub(super) fn cut_at_ring_end(&self, position: usize, band: Range<usize>) -> [Range<usize>; 2] {
        let cut = match self.schedule.scheduled[position].ring() {
            Some(ring) => {
                let height = ring.shape()[ROWS];
                let row_in_ring = (band.start - self.rows[position].start) % height;
                band.end.min(band.start + height - row_in_ring)
            }
            None => band.end,
        };
        [band.start..cut, cut..band.end]
    }

    /// Computes one part of a band.
    ///
    /// # Safety
    /// `rings` and the task's operands are those of the schedule. All earlier bands of the tile are
    /// finished, and meanwhile the group computes nothing but other parts of this band.
    pub(super) unsafe fn compute_part(
        &self,
        band: &Band,
        part: usize,
        scratch: &mut [u8],
    ) -> Result<(), Stop> {
        let node = &self.schedule.chain.nodes[band.node];
        let region = self.region_of_part(band, part);
        if region.iter().any(Range::is_empty) {
            return Ok(());
        }

        let mut inputs: SmallVec<[Input<'_>; 3]> = SmallVec::new();
        for edge in &node.edges {
            // SAFETY: only this node's own target is being written.
            inputs.push(unsafe { self.input(edge) });
        }
        // SAFETY: the parts of a band do not overlap, and tiles have their own shares of outputs.
        let output = unsafe { self.output(band.node, &region) };

        let node_inputs = NodeInputs { isa: self.task.isa, node, inputs: &inputs };
        self.task.compute_and_report(
            RegionId { stage: band.node, round: band.round },
            || self.share_of_outputs(node, &region),
            || node_inputs.compute(&region, output, scratch),
        )
    }

    /// The region of the node's result that is one part of a band.
    fn region_of_part(&self, band: &Band, mut part: usize) -> ImageRegion {
        let node = &self.schedule.chain.nodes[band.node];
        let split = self.schedule.scheduled[band.node].split;
        let mut region = [
            self.image..self.image + 1,
            0..node.shape[CHANNELS],
            band.rows.clone(),
            self.columns[band.node].clone(),
        ];
        // Columns change most slowly, so that a thread keeps its part of the image from band to
        // band.
        for (axis, count) in [CHANNELS, ROWS, COLUMNS].into_iter().zip(split) {
            if count > 1 {
                region[axis] = share(&region[axis], node.units[axis], part % count, count);
                part /= count;
            }
        }
        region
    }

    /// The piece of an input that an edge reads.
    ///
    /// # Safety
    /// If the edge comes from a node, nothing writes to that node's ring while the result lives.
    unsafe fn input(&self, edge: &Edge) -> Input<'_> {
        let view = match edge.image.source {
            Source::Input(input) => self.task.inputs[input].view.clone(),
            // SAFETY: the ring is only read, and the caller promises that nothing writes it.
            Source::Node(producer) => unsafe { self.ring(producer) }.into_view(),
        };
        // An input with fewer axes is broadcast, and is never in pieces.
        if view.shape().len() < IMAGE_RANK {
            return Input::new(edge.input, view);
        }

        let channels = &edge.image.channels;
        let view = view.crop(|axis, len| if axis == CHANNELS { channels.clone() } else { 0..len });
        let mut origin = match edge.image.source {
            Source::Input(_) => [0; IMAGE_RANK],
            Source::Node(producer) => self.ring_origin(producer),
        };
        origin[CHANNELS] = edge.first_channel;
        let placement = PiecePlacement { origin, whole_shape: edge.shape };
        Input { index: edge.input, view, placement: Some(placement) }
    }

    /// The memory to which the node at `position` writes a region of one band.
    ///
    /// # Safety
    /// Nothing else uses that memory while the result lives.
    unsafe fn output(&self, position: usize, region: &ImageRegion) -> DynViewMut<'_> {
        if let Target::Output(output) = self.schedule.scheduled[position].target {
            // SAFETY: the caller promises that nothing else uses this region of the output.
            return unsafe { self.task.outputs[output].shared_region(region) };
        }

        // SAFETY: the view is cropped to the caller's region before it is used.
        let ring = unsafe { self.ring(position) };
        let origin = self.ring_origin(position);
        // Bands are cut at the ring's end, so the region never reaches round it.
        ring.crop(|axis, len| {
            let from_origin = region[axis].start - origin[axis];
            let start = if axis == ROWS { from_origin % len } else { from_origin };
            start..start + region[axis].len()
        })
    }

    /// The whole ring of the node at `position`, which must not be an output.
    ///
    /// # Safety
    /// The view may be used only where no other thread writes meanwhile.
    unsafe fn ring(&self, position: usize) -> DynViewMut<'_> {
        let Target::Ring { offset, layout } = &self.schedule.scheduled[position].target else {
            unreachable!("a result that is read is copied to its output, and so has a ring");
        };
        let element_type = self.schedule.chain.nodes[position].element_type;
        let address = self.rings.wrapping_add(*offset);
        // SAFETY: the rings lie apart, aligned, in the group's memory, and none holds `bool`.
        unsafe { DynViewMut::from_raw(element_type, address, layout.clone()) }
    }

    /// The index, in the node's whole result, of the element that goes first into its ring.
    fn ring_origin(&self, position: usize) -> [usize; 4] {
        [self.image, 0, self.rows[position].start, self.columns[position].start]
    }

    /// How much of the chain's outputs a region of a node is, from 0 to 1.
    fn share_of_outputs(&self, node: &Node<'_>, region: &ImageRegion) -> f64 {
        if !node.is_output {
            return 0.0;
        }
        let outputs = self.schedule.chain.nodes.iter().filter(|node| node.is_output);
        let all_elements: f64 =
            outputs.map(|node| node.shape.iter().product::<usize>() as f64).sum();
        volume(region) / all_elements
    }
}
