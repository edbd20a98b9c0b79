//! Compiles as much of a graph as is possible with what is known of its values.
//!
//! A node has to wait if its shape depends on values that the segment itself computes, and so does
//! everything downstream of it. The waiting nodes form the next segments, which are compiled when a
//! run reaches them.
//!
//! Values and nodes are numbered as in the graph, except where the type is `Id`, which numbers the
//! values of the net that the segment is lowered to.

mod builder;

use std::sync::Arc;

use bandwise_tensor::{AnyTensor, AnyView};
use bandwise_view::Layout;

use self::builder::{LoweredSegment, NetBuilder};
use super::budget::Budget;
use super::place::PortLayouts;
use super::program::Executable;
use super::rewrite::rewrite;
use crate::error::{Error, Result};
use crate::ir::Graph;
use crate::options::Target;

/// The part of a graph that a run has still to compute.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Rest {
    /// The positions of the nodes that have not run.
    pub(crate) nodes: Vec<usize>,
    /// The positions of the graph's outputs that have not been delivered.
    pub(crate) outputs: Vec<usize>,
}

/// What is known of one of the graph's values when a segment is compiled.
pub(crate) enum Known<'a> {
    /// Only the value's layout is known.
    Layout(&'a Layout),
    /// The value has these elements in this run, and may have others in the next.
    Data(AnyView<'a>),
    /// The value follows from constants and shapes.
    Constant(&'a AnyTensor),
}

/// Everything that a segment depends on, besides the model.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    /// The part of the graph to take the segment from.
    pub(crate) rest: &'a Arc<Rest>,
    /// Tells what is known of a value. It returns `None` for a value that has not been computed,
    /// and for the graph's own constants.
    pub(crate) known: &'a dyn Fn(usize) -> Option<Known<'a>>,
    /// The layouts of the caller's tensors for all of the graph's outputs, or `None` if the results
    /// go to new tensors.
    pub(crate) output_layouts: Option<&'a [Layout]>,
    /// The number of workers to plan for.
    pub(crate) workers: usize,
    /// Whether nothing has run yet.
    pub(crate) is_first: bool,
}

/// A value whose elements were compiled into a segment, which is valid only for those elements.
#[derive(Debug)]
pub(crate) struct Fixed {
    pub(crate) value: usize,
    pub(crate) tensor: AnyTensor,
    /// Whether the value was given as [`Known::Constant`], rather than as [`Known::Data`].
    pub(crate) was_constant: bool,
}

/// A part of a graph, compiled for certain shapes.
#[derive(Debug)]
pub(crate) struct Segment {
    pub(crate) executable: Executable,
    /// The value that each of the executable's inputs reads.
    pub(crate) inputs: Vec<usize>,
    /// The values whose elements were compiled in.
    pub(crate) fixed: Vec<Fixed>,
    /// The positions of the graph's outputs that the executable's first outputs deliver.
    pub(crate) delivered: Vec<usize>,
    /// The values in the executable's remaining outputs, which are kept for later nodes.
    pub(crate) kept: Vec<usize>,
    /// The values that later nodes read and that were folded to constants, with their elements.
    pub(crate) folded: Vec<(usize, AnyTensor)>,
    /// The nodes to compute after the executable, each on its own, since their shapes depend on all
    /// their data.
    pub(crate) dynamic: Vec<usize>,
    /// What is left for later segments.
    pub(crate) rest: Arc<Rest>,
    /// The values that this segment is the last to read.
    pub(crate) released: Vec<usize>,
}

/// Compiles the next segment of `request.rest`.
pub(crate) fn compile(graph: &Graph, target: &Target, request: Request<'_>) -> Result<Segment> {
    let mut lowered = NetBuilder::new(graph, target, request).build()?;
    lowered.net.prune();
    rewrite(&mut lowered.net, request.workers);
    let executable = plan(&lowered, target, &request)?;

    Ok(Segment {
        executable,
        inputs: lowered.inputs,
        fixed: lowered.fixed,
        delivered: lowered.delivered,
        kept: lowered.kept,
        folded: lowered.folded,
        dynamic: lowered.dynamic,
        rest: Arc::new(lowered.rest),
        released: lowered.released,
    })
}

/// Plans a segment's net within the memory limit.
///
/// Only a first segment is refused if it cannot meet the limit. A later one is met in the middle of
/// a run, and takes its leanest plan.
fn plan(lowered: &LoweredSegment, target: &Target, request: &Request<'_>) -> Result<Executable> {
    let layouts = PortLayouts { inputs: &lowered.input_layouts, outputs: &lowered.output_layouts };
    let plan = Budget::new(&lowered.net, &target.options, request.workers, layouts).best_plan()?;
    if request.is_first
        && let Some(limit) = target.options.memory_limit
        && plan.total_bytes > limit
    {
        return Err(Error::MemoryLimit { limit, least: plan.total_bytes });
    }
    plan.into_executable()
}
