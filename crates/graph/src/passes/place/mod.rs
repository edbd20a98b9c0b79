//! Placement: gives every value of a net a layout and an address, and lists the steps to run.
//!
//! The aim is to copy nothing. A reshape, a transpose or a slice becomes another layout over its
//! source's memory, and a value that ends up in an output or in a concat is written there directly.
//! That takes four phases:
//!
//! 1. A [`walk`] from the first node to the last finds the layout that each value would have if it
//!    were left alone.
//! 2. Going backwards, outputs and concats offer their memory to the values that end up in them,
//!    which gives those values their [`destinations`].
//! 3. A second walk lists the steps. Each value goes to its destination, or else to a slot of its
//!    own, and a copy is added wherever a value is not where its reader needs it.
//! 4. The slots are laid out in one [`arena`], where those that are never alive together share
//!    memory.
//!
//! Before all that, an output that starts as a copy of an input may [take over](takeover) its
//! memory.

mod arena;
mod bounds;
mod destinations;
mod order;
mod takeover;
mod walk;

use std::borrow::Cow;
use std::sync::Arc;

use bandwise_band::{Schedule, Stage};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_view::Layout;
use smallvec::SmallVec;

use self::arena::Block;
pub(super) use self::bounds::check_bounds;
pub(crate) use self::takeover::{Permission, Takeover, prefix};
use crate::error::{Error, Result};
use crate::ir::{Id, Label, Net, Node};

/// A stretch of memory that layouts point into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Root {
    /// The tensor that is given for the net's input of this index.
    Input(usize),
    /// The tensor that is given for the net's output of this index.
    Output(usize),
    /// The tensor at this index of [`Placement::constants`].
    Constant(usize),
    /// The part of the arena that starts at this entry of [`Placement::slot_offsets`].
    Slot(usize),
}

/// Where a value's elements are.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Place {
    pub(super) root: Root,
    pub(super) element_type: ElementType,
    pub(super) layout: Layout,
}

impl Place {
    /// Another view of the same root.
    fn with_layout(&self, layout: Layout) -> Self {
        Self { root: self.root, element_type: self.element_type, layout }
    }

    fn into_tensor_type(self) -> TensorType {
        TensorType { element_type: self.element_type, layout: self.layout }
    }
}

/// The element type and the layout that a tensor must have to be an input or an output of a net.
#[derive(Clone, Debug)]
pub(crate) struct TensorType {
    pub(crate) element_type: ElementType,
    pub(crate) layout: Layout,
}

/// The layouts of the tensors that a net reads its inputs from and writes its outputs to.
#[derive(Clone, Copy)]
pub(super) struct PortLayouts<'a> {
    pub(super) inputs: &'a [Layout],
    /// An output that takes over an input's memory gets another layout than this.
    pub(super) outputs: &'a [Layout],
    /// What a run may do with each input. It is empty if the outputs must keep their layouts.
    pub(super) permissions: &'a [Permission],
}

/// A computation with its operands placed.
///
/// Each of its outputs is disjoint from its inputs and from its other outputs. Every element that
/// it reads has been written.
#[derive(Debug)]
pub(super) struct Step {
    pub(super) computation: Computation,
    /// A label for each of the step's stages.
    pub(super) labels: SmallVec<[Label; 1]>,
    pub(super) inputs: Vec<Place>,
    pub(super) outputs: Vec<Place>,
}

impl Step {
    /// The places of the inputs, and then of the outputs.
    fn places(&self) -> impl Iterator<Item = &Place> {
        self.inputs.iter().chain(&self.outputs)
    }
}

/// What a step runs.
#[derive(Debug)]
pub(super) enum Computation {
    Stage(Arc<dyn Stage>),
    Chain(Arc<Schedule<'static>>),
}

/// The steps of a net in the order in which they run, and the memory that they work in.
#[derive(Debug)]
pub(super) struct Placement {
    pub(super) steps: Vec<Step>,
    pub(super) constants: Vec<AnyTensor>,
    /// Where each slot starts in the arena, in bytes.
    pub(super) slot_offsets: Vec<usize>,
    /// The size of the arena, which saturates rather than overflows.
    pub(super) arena_bytes: usize,
    pub(super) inputs: Vec<TensorType>,
    pub(super) outputs: Vec<TensorType>,
    pub(super) takeovers: Vec<Takeover>,
}

/// Places `nodes`, which stand in for the nodes of `net` and work on its values.
pub(super) fn place(
    net: &Net,
    nodes: &[Cow<'_, Node>],
    layouts: PortLayouts<'_>,
) -> Result<Placement> {
    let mut inputs = port_places(net, &net.inputs, layouts.inputs, Root::Input);
    let mut outputs = port_places(net, &net.outputs, layouts.outputs, Root::Output);
    let input_types = inputs.iter().cloned().map(Place::into_tensor_type).collect();

    let takeovers = takeover::find(net, nodes, layouts.permissions);
    for takeover in &takeovers {
        let buffer = Layout::row_major(&takeover.capacity)
            .map_err(|error| Error::Memory(error.to_string()))?;
        let input = &mut inputs[takeover.input];
        let output = &mut outputs[takeover.output];
        output.layout = prefix(&buffer, output.layout.shape());
        *input = output.with_layout(prefix(&buffer, input.layout.shape()));
        for &repeat in &takeover.repeats {
            outputs[repeat] = outputs[takeover.output].clone();
        }
    }

    let destinations = destinations::find(net, nodes, &inputs, &outputs, &takeovers)?;
    let listing = walk::list_steps(net, nodes, &inputs, &outputs, destinations)?;
    let arena = arena::lay_out(&slot_lifetimes(&listing.steps, &listing.slot_bytes));

    Ok(Placement {
        steps: listing.steps,
        constants: listing.constants,
        slot_offsets: arena.offsets,
        arena_bytes: arena.bytes,
        inputs: input_types,
        outputs: outputs.into_iter().map(Place::into_tensor_type).collect(),
        takeovers,
    })
}

/// For each of a net's outputs, the dense layout whose axes are in the order in which it is computed.
pub(super) fn natural_output_layouts(net: &Net, input_layouts: &[Layout]) -> Result<Vec<Layout>> {
    let nodes: Vec<_> = net.nodes.iter().map(Cow::Borrowed).collect();
    let inputs = port_places(net, &net.inputs, input_layouts, Root::Input);
    let places = walk::natural_places(net, &nodes, &inputs)?;

    let mut layouts = Vec::with_capacity(net.outputs.len());
    for &output in &net.outputs {
        let place = places[output].as_ref().expect("a walk places every value of a net");
        let layout = order::ordered_like(net.shape(output), &place.layout);
        layouts.push(layout.map_err(|fault| fault.at("output", "Placement"))?);
    }
    Ok(layouts)
}

/// The places of a net's inputs or of its outputs. `root` makes the root for each index.
fn port_places(
    net: &Net,
    values: &[Id],
    layouts: &[Layout],
    root: fn(usize) -> Root,
) -> Vec<Place> {
    let mut places = Vec::with_capacity(values.len());
    for (index, (&value, layout)) in values.iter().zip(layouts).enumerate() {
        let element_type = net.values[value].element_type;
        places.push(Place { root: root(index), element_type, layout: layout.clone() });
    }
    places
}

/// A block for each slot, which lives from the first step that touches the slot to the last. The
/// block of a slot that no step touches is empty.
fn slot_lifetimes(steps: &[Step], slot_bytes: &[usize]) -> Vec<Block> {
    let mut blocks = vec![Block::default(); slot_bytes.len()];
    for (position, step) in steps.iter().enumerate() {
        for place in step.places() {
            let Root::Slot(slot) = place.root else { continue };
            let block = &mut blocks[slot];
            // A block stays empty until the first step that touches its slot.
            if block.bytes == 0 {
                block.bytes = slot_bytes[slot];
                block.first_step = position;
            }
            block.last_step = position;
        }
    }
    blocks
}

/// Whether two layouts have the same shape and the same strides, whatever their offsets. The
/// stride of an axis of length 1 is never used, so it may differ.
pub(crate) fn same_strides(left: &Layout, right: &Layout) -> bool {
    let agrees = |axis| left.shape()[axis] == 1 || left.strides()[axis] == right.strides()[axis];
    left.shape() == right.shape() && (left.is_empty() || (0..left.rank()).all(agrees))
}
