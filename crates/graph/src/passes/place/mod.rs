//! Placement: gives every value of a net an address and a layout, and lists the steps to run.
//!
//! A first walk finds the layout that each value would have if left alone. Going backwards, outputs
//! and concats then offer their memory to the values that end up in them. A second walk takes those
//! offers into account, and the blocks that remain are laid out in one arena.

mod arena;
mod bounds;
mod destinations;
mod order;
mod walk;

use std::borrow::Cow;
use std::sync::Arc;

use bandwise_band::{Schedule, Stage};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_view::Layout;
use smallvec::SmallVec;

use crate::error::Result;
use crate::ir::{Label, Net, Node};
use arena::Block;
use walk::Walk;

pub(super) use bounds::check_bounds;

/// A stretch of memory that layouts point into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Root {
    Input(usize),
    Output(usize),
    /// An index into [`Placement::constants`].
    Constant(usize),
    /// An index into [`Placement::offsets`].
    Slot(usize),
}

/// Where a value is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place {
    pub(crate) root: Root,
    pub(crate) element_type: ElementType,
    pub(crate) layout: Layout,
}

impl Place {
    fn with_layout(&self, layout: Layout) -> Self {
        Self { root: self.root, element_type: self.element_type, layout }
    }
}

/// A step with its operands placed. No element that it writes is one that it reads, or writes
/// through another place, and every element that it reads has been written.
#[derive(Debug)]
pub(crate) struct Step {
    pub(crate) what: What,
    /// One for each of its stages.
    pub(crate) labels: SmallVec<[Label; 1]>,
    pub(crate) inputs: Vec<Place>,
    pub(crate) outputs: Vec<Place>,
}

#[derive(Debug)]
pub(crate) enum What {
    Stage(Arc<dyn Stage>),
    Chain(Arc<Schedule<'static>>),
}

#[derive(Debug)]
pub(crate) struct Placement {
    pub(crate) steps: Vec<Step>,
    pub(crate) constants: Vec<AnyTensor>,
    /// Where each slot starts in the arena, in bytes.
    pub(crate) offsets: Vec<usize>,
    pub(crate) arena_bytes: usize,
    /// The layouts that the inputs and outputs must have.
    pub(crate) inputs: Vec<(ElementType, Layout)>,
    pub(crate) outputs: Vec<(ElementType, Layout)>,
}

/// Places `nodes`, over the values of a net whose inputs and outputs have the given layouts.
pub(crate) fn place(
    net: &Net,
    nodes: &[Cow<'_, Node>],
    [inputs, outputs]: [&[Layout]; 2],
) -> Result<Placement> {
    let outside = |values: &[usize], layouts: &[Layout], root: fn(usize) -> Root| -> Vec<Place> {
        let place = |(at, (&value, layout)): (usize, (&usize, &Layout))| {
            let element_type = net.values[value].element_type;
            Place { root: root(at), element_type, layout: layout.clone() }
        };
        values.iter().zip(layouts).enumerate().map(place).collect()
    };
    let inputs = outside(&net.inputs, inputs, Root::Input);
    let outputs = outside(&net.outputs, outputs, Root::Output);

    let natural = || Walk::through(net, nodes, &inputs, None).map(|walk| walk.places);
    let destinations = destinations::find(net, nodes, natural, &outputs)?;
    let mut walk = Walk::through(net, nodes, &inputs, Some(destinations))?;
    walk.deliver(&outputs);

    let (steps, constants) = (walk.steps.unwrap_or_default(), walk.constants);
    let (offsets, arena_bytes) = arena::lay_out(&lifetimes(&steps, &walk.slot_bytes));
    let [inputs, outputs] = [inputs, outputs]
        .map(|places| places.into_iter().map(|it| (it.element_type, it.layout)).collect());
    Ok(Placement { steps, constants, offsets, arena_bytes, inputs, outputs })
}

/// A block for each slot. One that no step touches takes no room.
fn lifetimes(steps: &[Step], slot_bytes: &[usize]) -> Vec<Block> {
    let mut blocks = vec![Block { bytes: 0, first: 0, last: 0 }; slot_bytes.len()];
    for (time, step) in steps.iter().enumerate() {
        for place in step.inputs.iter().chain(&step.outputs) {
            if let Root::Slot(slot) = place.root {
                let first = if blocks[slot].bytes == 0 { time } else { blocks[slot].first };
                blocks[slot] = Block { bytes: slot_bytes[slot], first, last: time };
            }
        }
    }
    blocks
}

/// Whether two layouts reach the same elements from their first.
pub(crate) fn same_steps(left: &Layout, right: &Layout) -> bool {
    let agrees = |axis| left.shape()[axis] == 1 || left.strides()[axis] == right.strides()[axis];
    left.shape() == right.shape() && (left.is_empty() || (0..left.rank()).all(agrees))
}
