//! Replaces a net's convolutions, and the local operations around them, by band chains.
//!
//! A chain runs its stages together, a band of rows at a time, so the images between them are never
//! whole in memory. The work has two parts:
//!
//! 1. Once for a net, [`sequences`] finds the nodes that may be chained, and each sequence of them
//!    is described to `bandwise-band` as one [`MaximalChain`].
//! 2. For each memory limit that is tried, the planner cuts every maximal chain into the chains and
//!    single stages that are to run. Each of those chains becomes one node.

mod analysis;
mod maximal;
mod sequences;

use std::borrow::Cow;

use bandwise_plan::{ChainCutter, Planner};

use self::analysis::Analysis;
use self::maximal::{ImageTable, MaximalChain};
use crate::error::Result;
use crate::ir::{Net, Node};
use crate::options::Options;

/// Chains the nodes of one net, under any memory limit.
pub(super) struct Chainer<'a> {
    net: &'a Net,
    options: &'a Options,
    maximal_chains: Vec<MaximalChain<'a>>,
}

impl<'a> Chainer<'a> {
    pub(super) fn new(net: &'a Net, options: &'a Options) -> Self {
        let mut maximal_chains = Vec::new();
        if sequences::has_convolution(net) {
            let analysis = Analysis::new(net);
            let mut images = ImageTable::default();
            for members in sequences::find(&analysis) {
                maximal_chains.extend(MaximalChain::new(&analysis, members, &mut images));
            }
        }
        Self { net, options, maximal_chains }
    }

    /// Whether the net has anything to chain. If it has not, every limit gives the same nodes.
    pub(super) fn has_choices(&self) -> bool {
        !self.maximal_chains.is_empty()
    }

    /// The net's nodes, chained in the fastest way whose workspace is estimated at
    /// `workspace_limit` bytes or less, or else in the leanest way.
    pub(super) fn chained_nodes(
        &self,
        planner: Planner<'_>,
        workspace_limit: f64,
    ) -> Result<Vec<Cow<'a, Node>>> {
        let net = self.net;
        if !self.has_choices() {
            return Ok(net.nodes.iter().map(Cow::Borrowed).collect());
        }
        let mut nodes: Vec<_> = net.nodes.iter().map(|node| Some(Cow::Borrowed(node))).collect();

        for maximal in &self.maximal_chains {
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
