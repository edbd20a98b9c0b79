//! Replaces a net's convolutions, and the local operations around them, by band chains.
//!
//! A chain runs its stages together, a band of rows at a time, so the images between them are never
//! whole in memory. The work has two parts:
//!
//! 1. Once for a net, [`sequences`] finds the nodes that may be chained. When a sequence is first
//!    worth planning, it is described to `bandwise-band` as one [`MaximalChain`].
//! 2. For each memory limit that is tried, the planner cuts every maximal chain into the chains and
//!    single stages that are to run. Each of those chains becomes one node.

mod analysis;
mod maximal;
mod sequences;

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};

use bandwise_plan::{ChainCutter, Planner};

use self::analysis::Analysis;
use self::maximal::{ImageTable, MaximalChain};
use self::sequences::Member;
use crate::error::Result;
use crate::ir::{Net, Node};
use crate::options::Options;

/// Chains the nodes of one net, under any memory limit.
pub(super) struct Chainer<'a> {
    net: &'a Net,
    options: &'a Options,
    /// What there is to chain, or `None` if the net has no convolution.
    chainable: Option<Chainable<'a>>,
}

/// A net's sequences of nodes that may be chained.
struct Chainable<'a> {
    analysis: Analysis<'a>,
    sequences: Vec<Sequence<'a>>,
    images: RefCell<ImageTable>,
}

struct Sequence<'a> {
    members: Vec<Member<'a>>,
    /// The members as one chain, once that has been asked for. It holds `None` if a chain cannot
    /// take them.
    maximal: OnceCell<Option<MaximalChain<'a>>>,
}

impl<'a> Chainable<'a> {
    fn new(net: &'a Net) -> Self {
        let analysis = Analysis::new(net);
        let mut sequences = Vec::new();
        for members in sequences::find(&analysis) {
            sequences.push(Sequence { members, maximal: OnceCell::new() });
        }
        Self { analysis, sequences, images: RefCell::default() }
    }

    /// A sequence as one chain, or `None` if a chain cannot hold it.
    fn maximal_chain<'s>(&self, sequence: &'s Sequence<'a>) -> Option<&'s MaximalChain<'a>> {
        let describe = || {
            let members = sequence.members.clone();
            MaximalChain::new(&self.analysis, members, &mut self.images.borrow_mut())
        };
        sequence.maximal.get_or_init(describe).as_ref()
    }

    /// Whether a chain could run some members faster than steps of their own would. It could if
    /// their inner results leave the cache, or if it would spare one of them the joining of a concat.
    fn may_save_time(&self, members: &[Member<'_>], planner: Planner<'_>) -> bool {
        let values = &self.analysis.net.values;
        let inner_members = &members[..members.len() - 1];
        let inner_bytes: f64 =
            inner_members.iter().map(|member| values[member.result()].bytes() as f64).sum();
        let mut inputs = members.iter().flat_map(|member| &member.node.inputs);
        inner_bytes > planner.cached_result_bytes()
            || inputs.any(|&input| self.analysis.is_in_pieces(input))
    }
}

impl<'a> Chainer<'a> {
    pub(super) fn new(net: &'a Net, options: &'a Options) -> Self {
        let chainable = sequences::has_convolution(net).then(|| Chainable::new(net));
        Self { net, options, chainable }
    }

    /// Whether the net has anything to chain. If it has not, every limit gives the same nodes.
    pub(super) fn has_choices(&self) -> bool {
        self.chainable.as_ref().is_some_and(|chainable| !chainable.sequences.is_empty())
    }

    /// The net's nodes, chained in the fastest way whose workspace is estimated at
    /// `workspace_limit` bytes or less, or else in the leanest way.
    pub(super) fn chained_nodes(
        &self,
        planner: Planner<'_>,
        workspace_limit: f64,
    ) -> Result<Vec<Cow<'a, Node>>> {
        let net = self.net;
        let Some(chainable) = &self.chainable else {
            return Ok(net.nodes.iter().map(Cow::Borrowed).collect());
        };
        let mut nodes: Vec<_> = net.nodes.iter().map(|node| Some(Cow::Borrowed(node))).collect();

        let only_time_counts = workspace_limit == f64::INFINITY && self.options.band_rows.is_none();
        for sequence in &chainable.sequences {
            if only_time_counts && !chainable.may_save_time(&sequence.members, planner) {
                continue;
            }
            let Some(maximal) = chainable.maximal_chain(sequence) else { continue };
            let cutter = ChainCutter {
                planner,
                chain: &maximal.chain,
                live_bytes: &maximal.live_bytes,
                result_bytes: &maximal.result_bytes,
                workspace_limit,
                layerwise: self.options.layerwise,
                band_rows: self.options.band_rows,
            };
            for planned in cutter.cut() {
                // The chain takes the position of its first member.
                let members = &maximal.members[planned.nodes.clone()];
                for member in members {
                    nodes[member.position] = None;
                }
                let chain_node = maximal.node_for(net, &planned)?;
                nodes[members[0].position] = Some(Cow::Owned(chain_node));
            }
        }

        // Chains read concats and slices from their pieces, which may leave those without readers.
        let mut nodes = nodes.into_iter().flatten().collect();
        net.retain_live(&mut nodes);
        Ok(nodes)
    }
}
