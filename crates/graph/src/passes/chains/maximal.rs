//! Describes a sequence of a net's nodes as one band chain, and makes nodes of its parts.

use std::sync::Arc;

use bandwise_band::chain::{Source, Target};
use bandwise_band::{Chain, Image, Schedule};
use bandwise_plan::PlannedChain;

use super::analysis::Analysis;
use super::sequences::Member;
use crate::error::{Fault, Result};
use crate::ir::{Chained, Id, Ids, Kind, Label, Net, Node};

/// A whole sequence of chainable nodes as one chain, which the planner then cuts into shorter ones.
pub(super) struct MaximalChain<'a> {
    pub(super) chain: Chain<'static>,
    /// The net's node for each of the chain's stages.
    pub(super) members: Vec<Member<'a>>,
    /// The net's value for each of the chain's inputs.
    inputs: Vec<Id>,
    /// The bytes of workspace that are alive before each member, and after the last.
    pub(super) live_bytes: Vec<f64>,
    /// The bytes of workspace that each member's result takes, if it is made whole.
    pub(super) result_bytes: Vec<f64>,
}

impl<'a> MaximalChain<'a> {
    /// Describes a sequence of one or more members, or returns `None` if a chain cannot hold them.
    pub(super) fn new(
        analysis: &Analysis<'a>,
        members: Vec<Member<'a>>,
        images: &mut ImageTable,
    ) -> Option<Self> {
        let net = analysis.net;
        images.start_chain(net);
        let mut builder = ChainBuilder { net, images, chain: Chain::new(), inputs: Vec::new() };
        for member in &members {
            builder.push(analysis, member)?;
        }
        let ChainBuilder { mut chain, inputs, .. } = builder;

        // The chain's edges do not show every reader. Some lie after the chain, and a member that
        // runs alone reads a concat whole, whichever of its pieces it needs.
        for (index, member) in members.iter().enumerate() {
            let last_reader = analysis.last_reader(member.result());
            let reader_index = members.partition_point(|other| other.position < last_reader);
            chain.set_last_reader(index, reader_index);
        }

        let end = members.last()?.position + 1;
        let positions = members.iter().map(|member| member.position).chain([end]);
        let live_bytes = positions.map(|position| analysis.live_bytes_before(position)).collect();
        let result_bytes =
            members.iter().map(|member| analysis.workspace_bytes(member.result())).collect();
        Some(Self { chain, members, inputs, live_bytes, result_bytes })
    }

    /// The node that runs some of the members as one chain, as the planner has cut and tiled it.
    pub(super) fn node_for(&self, net: &Net, planned: &PlannedChain) -> Result<Node> {
        let name = self.members[planned.nodes.start].node.name.clone();
        let schedule = Schedule::new(&self.chain, planned.nodes.clone(), &planned.tiling)
            .map_err(|error| Fault::from(error).at(&name, "Chain"))?;
        let inputs = schedule.inputs().iter().map(|image| self.value_of(image.source)).collect();

        let mut outputs = Ids::new();
        let mut labels = Vec::with_capacity(schedule.scheduled_nodes().len());
        for scheduled in schedule.scheduled_nodes() {
            let member = &self.members[scheduled.original];
            if matches!(scheduled.target, Target::Output(_)) {
                outputs.push(member.result());
            }
            if scheduled.is_copy {
                labels.push(Label::copy(&member.node.name));
            } else {
                let time = planned.node_times[scheduled.original - planned.nodes.start];
                labels.push(Label { time, ..member.operation.label(net, member.node) });
            }
        }

        let chained = Chained { labels, schedule: Arc::new(schedule) };
        Ok(Node { name, kind: Kind::Chain(Arc::new(chained)), inputs, outputs })
    }

    /// The net's value for one of the chain's inputs or results.
    fn value_of(&self, source: Source) -> Id {
        match source {
            Source::Input(index) => self.inputs[index],
            Source::Node(index) => self.members[index].result(),
        }
    }
}

/// A chain to which members are being added.
struct ChainBuilder<'a> {
    net: &'a Net,
    images: &'a mut ImageTable,
    chain: Chain<'static>,
    /// The net's value for each of the chain's inputs.
    inputs: Vec<Id>,
}

impl ChainBuilder<'_> {
    /// Adds a member's stage, or returns `None` if the chain refuses it.
    fn push(&mut self, analysis: &Analysis<'_>, member: &Member<'_>) -> Option<()> {
        let mut pieces = Vec::new();
        for (index, &input) in member.node.inputs.iter().enumerate() {
            for piece in analysis.pieces(input) {
                let image = Image { channels: piece.channels, ..self.image_of(piece.value) };
                pieces.push((index, image));
            }
        }

        let result = &self.net.values[member.result()];
        let stage = member.operation.stage();
        let shape = image_shape(&result.shape);
        let image = self.chain.push(stage, pieces, result.element_type, shape).ok()?;
        self.images.insert(member.result(), image);
        Some(())
    }

    /// The chain's image for a value. A value that the chain does not have yet becomes an input.
    fn image_of(&mut self, value: Id) -> Image {
        if let Some(image) = self.images.get(value) {
            return image.clone();
        }
        let info = &self.net.values[value];
        let image = self.chain.input(info.element_type, image_shape(&info.shape));
        self.inputs.push(value);
        self.images.insert(value, image.clone());
        image
    }
}

/// A shape of at most four axes, padded in front with ones as broadcasting does.
fn image_shape(shape: &[usize]) -> [usize; 4] {
    let mut padded = [1; 4];
    let missing_axes = padded.len() - shape.len();
    padded[missing_axes..].copy_from_slice(shape);
    padded
}

/// The image that stands for each of a net's values in the chain that is being built.
///
/// All the chains of a net use one table in turn. To clear it for each would take time in
/// proportion to the whole net, so each entry records which chain it belongs to.
#[derive(Default)]
pub(super) struct ImageTable {
    entries: Vec<Option<ImageEntry>>,
    current_chain: usize,
}

#[derive(Clone)]
struct ImageEntry {
    chain: usize,
    image: Image,
}

impl ImageTable {
    /// Forgets the images of earlier chains.
    fn start_chain(&mut self, net: &Net) {
        self.entries.resize(net.values.len(), None);
        self.current_chain += 1;
    }

    fn get(&self, value: Id) -> Option<&Image> {
        let entry = self.entries[value].as_ref()?;
        (entry.chain == self.current_chain).then_some(&entry.image)
    }

    fn insert(&mut self, value: Id, image: Image) {
        self.entries[value] = Some(ImageEntry { chain: self.current_chain, image });
    }
}
