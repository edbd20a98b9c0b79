//! Replaces a net's convolutions, and the local operations around them, by band chains.

mod analysis;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bandwise_band::raw::{Source, Target};
use bandwise_band::{Chain, Image, Schedule};
use bandwise_plan::Planner;
use bandwise_plan::raw::{Cutter, Tiled};

use self::analysis::Analysis;
use crate::error::{Fault, Result};
use crate::ir::{Chained, Id, Kind, Label, Net, Node, Operation};
use crate::options::Options;

/// Nodes that follow each other, with nothing but views between them, as one long chain.
struct Run<'a> {
    chain: Chain<'static>,
    /// The position of each of its nodes in the net, and what it does.
    members: Vec<(usize, &'a Operation)>,
    /// The values that are its inputs.
    inputs: Vec<Id>,
}

pub(super) struct Chainer<'a> {
    analysis: Analysis<'a>,
    options: &'a Options,
    runs: Vec<Run<'a>>,
}

impl<'a> Chainer<'a> {
    pub(super) fn new(net: &'a Net, options: &'a Options) -> Self {
        let analysis = Analysis::new(net);
        let mut images = Vec::new();
        let runs =
            analysis.runs().into_iter().filter_map(|it| Run::new(&analysis, it, &mut images));
        Self { runs: runs.collect(), analysis, options }
    }

    pub(super) fn net(&self) -> &'a Net {
        self.analysis.net
    }

    /// Whether there is no choice to make.
    pub(super) fn is_idle(&self) -> bool {
        self.runs.is_empty()
    }

    /// The fastest nodes whose workspace is estimated at `limit` bytes or less, or else the leanest.
    pub(super) fn chained(&self, planner: Planner<'_>, limit: f64) -> Result<Vec<Cow<'a, Node>>> {
        let (net, &Options { layerwise, band_rows, .. }) = (self.net(), self.options);
        let mut nodes: Vec<_> = net.nodes.iter().map(|node| Some(Cow::Borrowed(node))).collect();
        for run @ Run { chain, members, .. } in &self.runs {
            let positions = || members.iter().map(|&(position, _)| position);
            let ends = positions().chain([members[members.len() - 1].0 + 1]);
            let alive = &ends.map(|position| self.analysis.alive[position]).collect::<Vec<_>>();
            let results =
                positions().map(|position| self.analysis.bytes(net.nodes[position].outputs[0]));
            let results = &results.collect::<Vec<_>>();
            let cutter = Cutter { planner, chain, alive, results, limit, layerwise, band_rows };
            for (range, tiled) in cutter.cut() {
                let first = members[range.start].0;
                members[range.clone()].iter().for_each(|&(position, _)| nodes[position] = None);
                nodes[first] = Some(Cow::Owned(run.node(net, range, &tiled)?));
            }
        }
        // Concats and slices that only chains read are not made.
        let mut nodes = nodes.into_iter().flatten().collect();
        net.retain_live(&mut nodes);
        Ok(nodes)
    }
}

impl<'a> Run<'a> {
    /// `None` if a chain cannot hold it. `images` is room for what each value is in the chain.
    fn new(
        analysis: &Analysis<'a>,
        members: Vec<(usize, &'a Operation)>,
        images: &mut Vec<Option<(usize, Image)>>,
    ) -> Option<Self> {
        let (net, first) = (analysis.net, members[0].0);
        let (mut chain, mut inputs) = (Chain::new(), Vec::new());
        let shape = |value: Id| {
            let (own, mut shape) = (net.shape(value), [1; 4]);
            shape[4 - own.len()..].copy_from_slice(own);
            shape
        };
        images.resize(net.values.len(), None);
        for &(position, operation) in &members {
            let (node, mut pieces) = (&net.nodes[position], Vec::new());
            for (index, &value) in node.inputs.iter().enumerate() {
                for (value, channels) in analysis.pieces(value) {
                    images[value].take_if(|(run, _)| *run != first);
                    let (_, image) = images[value].get_or_insert_with(|| {
                        inputs.push(value);
                        (first, chain.input(net.values[value].element_type, shape(value)))
                    });
                    pieces.push((index, Image { channels, ..image.clone() }));
                }
            }
            let (result, of) = (node.outputs[0], net.values[node.outputs[0]].element_type);
            let image = chain.push(operation.stage(), pieces, of, shape(result));
            images[result] = Some((first, image.ok()?));
        }
        // A node that runs alone reads a concat whole, whichever pieces it needs.
        for (node, &(position, _)) in chain.nodes.iter_mut().zip(&members) {
            let reader = analysis.last_reader(net.nodes[position].outputs[0]);
            node.read_until = members.partition_point(|&(position, _)| position < reader);
        }
        Some(Self { chain, members, inputs })
    }

    /// Some of its members as one node.
    fn node(&self, net: &Net, range: Range<usize>, tiled: &Tiled) -> Result<Node> {
        let source = |at: usize| &net.nodes[self.members[at].0];
        let name = source(range.start).name.clone();
        let schedule = Schedule::new(&self.chain, range.clone(), &tiled.tiling);
        let schedule = schedule.map_err(|error| Fault::from(error).at(&name, "Chain"))?;
        let inputs = schedule.inputs().iter().map(|image| match image.source {
            Source::Input(at) => self.inputs[at],
            Source::Node(at) => source(at).outputs[0],
        });
        let outputs = schedule.placed().iter().filter(|it| matches!(it.target, Target::Output(_)));
        let (inputs, outputs) =
            (inputs.collect(), outputs.map(|it| source(it.original).outputs[0]).collect());
        let labels = schedule.placed().iter().map(|placed| {
            let (at, time) = (placed.original, tiled.times[placed.original - range.start]);
            let own = || Label { time, ..self.members[at].1.label(net, source(at)) };
            if placed.is_copy { Label::copy(&source(at).name) } else { own() }
        });
        let chained = Chained { labels: labels.collect(), schedule: Arc::new(schedule) };
        Ok(Node { name, kind: Kind::Chain(Arc::new(chained)), inputs, outputs })
    }
}
