//! What pricing needs to know of each node of a chain. It is worked out once, and serves every
//! shorter chain that holds the node.

use bandwise_band::Chain;
use bandwise_band::chain::{Edge, Node, Source};
use smallvec::SmallVec;

use crate::axes::{CHANNELS, COLUMNS, ROWS};
use crate::counts::{float, product};
use crate::prices::Prices;

/// The sizes and the work of one node.
pub(super) struct NodeProfile {
    /// The bytes of one pixel of the node's result, with all its channels.
    pub(super) pixel_bytes: f64,
    /// The bytes of the node's whole result.
    pub(super) result_bytes: f64,
    pub(super) weight_bytes: f64,
    /// The bytes of everything that the node touches when it runs alone.
    pub(super) footprint: f64,
    /// The time of the node's arithmetic on one thread.
    pub(super) arithmetic_time: f64,
    /// The position in the chain of the first node that reads the result, if any does.
    pub(super) first_reader: Option<usize>,
    pub(super) inputs: SmallVec<[InputProfile; 2]>,
}

/// How a node reads one of its inputs, or one piece of an input.
pub(super) struct InputProfile {
    /// The position in the chain of the node that makes the input. An input of the chain has none.
    pub(super) producer: Option<usize>,
    /// The bytes of one pixel of the input.
    pub(super) pixel_bytes: f64,
    /// Whether a channel of the result needs only the same channel of the input.
    pub(super) is_channelwise: bool,
    pub(super) rows: AxisProfile,
    pub(super) columns: AxisProfile,
}

/// A linear model of what a node reads along one axis of an input: `n` outputs need about
/// `scale × n + halo` inputs.
pub(super) struct AxisProfile {
    pub(super) scale: f64,
    halo: f64,
    input_len: f64,
}

/// The profile of each node of a chain.
pub(super) fn profile_nodes(chain: &Chain<'_>, prices: &Prices) -> Vec<NodeProfile> {
    let mut profiles: Vec<NodeProfile> = Vec::with_capacity(chain.nodes().len());
    for (position, node) in chain.nodes().iter().enumerate() {
        for (_, producer) in node.producers() {
            profiles[producer].first_reader.get_or_insert(position);
        }
        profiles.push(NodeProfile::new(node, prices));
    }
    profiles
}

impl NodeProfile {
    /// The profile of a node whose readers are not known yet.
    fn new(node: &Node<'_>, prices: &Prices) -> Self {
        let [images, channels, rows, columns] = node.shape;
        let pixel_bytes = product([channels, node.element_type.size()]);
        let result_bytes = pixel_bytes * product([images, rows, columns]);

        let mut load = node.stage.load(&node.shape);
        let weight_bytes = load.weight_bytes;
        load.weight_bytes = 0.0;
        let arithmetic_time = prices.time(&load, 0.0);

        let inputs: SmallVec<[InputProfile; 2]> =
            node.edges.iter().map(|edge| InputProfile::new(node, edge)).collect();
        let input_bytes_per_image: f64 = inputs.iter().map(InputProfile::image_bytes).sum();
        let footprint = result_bytes + weight_bytes + input_bytes_per_image * float(images);

        Self {
            pixel_bytes,
            result_bytes,
            weight_bytes,
            footprint,
            arithmetic_time,
            first_reader: None,
            inputs,
        }
    }
}

impl InputProfile {
    fn new(node: &Node<'_>, edge: &Edge) -> Self {
        let producer = match edge.image.source {
            Source::Node(position) => Some(position),
            Source::Input(_) => None,
        };
        Self {
            producer,
            pixel_bytes: product([edge.image.channels.len(), edge.image.element_type.size()]),
            is_channelwise: node.needs(edge, CHANNELS, 0..1).len() < edge.shape[CHANNELS],
            rows: AxisProfile::new(node, edge, ROWS),
            columns: AxisProfile::new(node, edge, COLUMNS),
        }
    }

    /// The bytes of one whole image of the input.
    fn image_bytes(&self) -> f64 {
        self.pixel_bytes * self.rows.input_len * self.columns.input_len
    }
}

impl AxisProfile {
    fn new(node: &Node<'_>, edge: &Edge, axis: usize) -> Self {
        let input_len = float(edge.shape[axis]);
        let output_len = node.shape[axis];
        let scale = input_len / float(output_len);

        // The halo is measured on one unit of outputs in the middle, where no edge clips it.
        let unit = node.units[axis];
        let middle_unit = output_len / 2 / unit;
        let start = middle_unit * unit;
        let needed = node.needs(edge, axis, start..output_len.min(start + unit));
        let halo = float(needed.len()) - scale * float(unit);
        Self { scale, halo, input_len }
    }

    /// The number of inputs that this many outputs need.
    pub(super) fn window(&self, outputs: f64) -> f64 {
        (self.scale * outputs + self.halo).min(self.input_len)
    }
}
