//! Compiles as much of a graph as is possible with what is known of its values.
//!
//! A node has to wait if its shape depends on values that the segment itself computes, and so does
//! everything downstream of it. The waiting nodes form the next segments, which are compiled when a
//! run reaches them.
//!
//! Values and nodes are numbered as in the graph, except where the type is `Id`, which numbers the
//! values of the net that the segment is lowered to.

mod builder;
mod ids;
mod repeats;

use std::sync::Arc;

use bandwise_tensor::{AnyTensor, AnyView};
use bandwise_view::{DynView, Layout};

use self::builder::NetBuilder;
use self::ids::NetIds;
use super::budget::Budget;
use super::place::{Permission, PortLayouts, natural_output_layouts, same_strides};
use super::program::Executable;
use super::rewrite::rewrite;
use crate::error::{Error, Result};
use crate::ir::{Graph, Id, Net, Node, Operation, stored_len};
use crate::options::Target;

/// A value for later segments that has fewer elements than this is made row-major, which takes less
/// time than finding its own order.
const FEW_KEPT_ELEMENTS: usize = 1 << 14;

/// The part of a graph that a run has still to compute.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Rest {
    /// The positions of the nodes that have not run.
    pub(crate) nodes: Vec<usize>,
    /// The positions of the graph's outputs that have not been delivered.
    pub(crate) outputs: Vec<usize>,
    /// For a piece of a split graph, the values that it must leave for what follows.
    pub(crate) wanted: Vec<usize>,
}

impl Rest {
    /// Whether this is a piece of a split graph.
    pub(crate) fn is_piece(&self) -> bool {
        !self.wanted.is_empty()
    }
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

impl<'a> Known<'a> {
    pub(crate) fn shape(&self) -> &[usize] {
        match self {
            Self::Layout(layout) => layout.shape(),
            Self::Data(view) => view.shape(),
            Self::Constant(tensor) => tensor.shape(),
        }
    }

    /// The value's elements, if they are known.
    pub(crate) fn view(self) -> Option<AnyView<'a>> {
        match self {
            Self::Layout(_) => None,
            Self::Data(view) => Some(view),
            Self::Constant(tensor) => Some(tensor.view()),
        }
    }
}

/// Everything that a segment depends on, besides the model.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    /// The part of the graph to take the segment from.
    pub(crate) rest: &'a Arc<Rest>,
    /// Tells what is known of a value. It returns `None` for a value that has not been computed,
    /// and for the graph's own constants.
    pub(crate) known: &'a dyn Fn(usize) -> Option<Known<'a>>,
    /// Tells whether a value is carried from run to run, so that an output may take over its memory.
    pub(crate) is_carried: &'a dyn Fn(usize) -> bool,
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
    /// What the executable was allowed to do with each of its inputs.
    pub(crate) permissions: Vec<Permission>,
    /// The values whose elements were compiled in, from the smallest to the largest.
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
    /// The bytes of the biases that the executable's stages hold.
    bias_bytes: usize,
}

impl Segment {
    /// About how many bytes the segment takes, without the model's weights.
    pub(crate) fn bytes(&self) -> usize {
        let mut bytes = size_of::<Self>() + self.executable.bytes() + self.bias_bytes;
        bytes += size_of_val(&self.rest.nodes[..]);
        let fixed = self.fixed.iter().map(|fixed| &fixed.tensor);
        for tensor in fixed.chain(self.folded.iter().map(|(_, tensor)| tensor)) {
            bytes += stored_len(tensor) * tensor.element_type().size();
        }
        bytes
    }
}

/// A segment as a net, before it is planned.
pub(crate) struct Draft {
    pub(super) net: Net,
    /// The graph's nodes that were lowered, in order.
    pub(super) nodes: Vec<LoweredNode>,
    /// For each of the graph's values, its id in the net, if it is there.
    ids: NetIds,
    /// The layout of each of the net's inputs.
    pub(super) input_layouts: Vec<Layout>,
    /// The layout of each of the net's outputs.
    output_layouts: Vec<Layout>,

    // These become the fields of `Segment` that have the same names.
    pub(super) inputs: Vec<usize>,
    permissions: Vec<Permission>,
    pub(super) fixed: Vec<Fixed>,
    delivered: Vec<usize>,
    kept: Vec<usize>,
    folded: Vec<(usize, AnyTensor)>,
    pub(super) dynamic: Vec<usize>,
    pub(super) rest: Rest,
    released: Vec<usize>,
}

/// One of a graph's nodes that is in a [`Draft`].
pub(super) struct LoweredNode {
    /// The node's position in the graph.
    pub(super) position: usize,
    /// Whether the node added more than views to the net.
    pub(super) computes: bool,
}

impl Draft {
    /// Lowers the next segment of `request.rest`.
    pub(crate) fn lower(graph: &Graph, target: &Target, request: Request<'_>) -> Result<Self> {
        NetBuilder::new(graph, target, request).build()
    }

    /// The net's id for a value that a lowered node reads or writes.
    pub(super) fn id_of(&self, value: usize) -> Id {
        self.ids.get(value).expect("the operands of a lowered node are in the net")
    }

    /// Drops what no output needs, and applies every rewrite for this many workers.
    pub(crate) fn rewrite(&mut self, workers: usize) {
        self.net.prune();
        rewrite(&mut self.net, workers);
    }

    /// Plans the net, which must have been [rewritten](Self::rewrite).
    pub(crate) fn into_segment(
        mut self,
        target: &Target,
        request: &Request<'_>,
    ) -> Result<Segment> {
        self.net.compact();
        // The results of a piece may be outputs of the graph, which are row-major.
        if !request.rest.is_piece() {
            self.keep_values_in_their_order()?;
        }
        let executable = self.plan(target, request)?;
        // A search of the cache compares these in order, and it is usually a counter that differs.
        self.fixed.sort_by_key(|fixed| fixed.tensor.len());
        let operations = self.net.nodes.iter().filter_map(Node::operation);
        Ok(Segment {
            bias_bytes: operations.map(Operation::bias_bytes).sum(),
            executable,
            inputs: self.inputs,
            permissions: self.permissions,
            fixed: self.fixed,
            delivered: self.delivered,
            kept: self.kept,
            folded: self.folded,
            dynamic: self.dynamic,
            rest: Arc::new(self.rest),
            released: self.released,
        })
    }

    /// Leaves the large values for later segments in the order in which they are computed. A
    /// detector's channels-last features then reach its heads without being transposed twice.
    fn keep_values_in_their_order(&mut self) -> Result<()> {
        let is_large = |layout: &Layout| layout.rank() > 1 && layout.len() >= FEW_KEPT_ELEMENTS;
        let first_kept = self.delivered.len();
        let kept_layouts = &mut self.output_layouts[first_kept..];
        if !kept_layouts.iter().any(is_large) {
            return Ok(());
        }

        let natural_layouts = natural_output_layouts(&self.net, &self.input_layouts)?;
        for (layout, natural) in kept_layouts.iter_mut().zip(&natural_layouts[first_kept..]) {
            if is_large(layout) {
                *layout = natural.clone();
            }
        }
        Ok(())
    }

    /// Plans the net within the memory limit.
    ///
    /// Only a first segment is refused if it cannot meet the limit. A later one is met in the middle
    /// of a run, and takes its leanest plan.
    fn plan(&self, target: &Target, request: &Request<'_>) -> Result<Executable> {
        let layouts = PortLayouts {
            inputs: &self.input_layouts,
            outputs: &self.output_layouts,
            permissions: if request.output_layouts.is_none() { &self.permissions } else { &[] },
        };
        let is_piece = request.rest.is_piece();
        let plan =
            Budget::new(&self.net, target, request.workers, layouts, is_piece).best_plan()?;
        if request.is_first
            && let Some(limit) = target.options.memory_limit
            && plan.total_bytes > limit
        {
            return Err(Error::MemoryLimit { limit, least: plan.total_bytes });
        }
        plan.into_executable()
    }
}

/// Whether two views of one element type have the same shape, and elements with the same bits.
pub(crate) fn same_bits(left: AnyView<'_>, right: AnyView<'_>) -> bool {
    if left.shape() != right.shape() {
        return false;
    }
    let address = |view: &AnyView<'_>| DynView::from(view.clone()).first();
    if address(&left) == address(&right) && same_strides(left.layout(), right.layout()) {
        return true;
    }
    if let (Some(left), Some(right)) = (left.as_bytes(), right.as_bytes()) {
        return left == right;
    }
    match (AnyTensor::from_view(left), AnyTensor::from_view(right)) {
        (Ok(left), Ok(right)) => left.as_bytes() == right.as_bytes(),
        _ => false,
    }
}
