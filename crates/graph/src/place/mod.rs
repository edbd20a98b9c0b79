//! Placement: gives every value of a net an address and a layout, and lists the tasks to run.
//!
//! A first walk finds the layout that each value would have if left alone. Going backwards, outputs
//! and concats then offer their memory to the values that end up in them. A second walk takes those
//! offers into account, and the blocks that remain are laid out in one workspace.

mod arena;
mod destinations;
mod order;
mod walk;

use std::any::Any;
use std::sync::Arc;

use bandwise_plan::Prices;
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_view::Layout;
use smallvec::SmallVec;

use crate::chain::{Chain, overlapped};
use crate::error::Result;
use crate::net::Net;
use crate::step::Step;
use arena::Block;
use walk::Walk;

/// A stretch of memory that layouts point into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Root {
    Input(usize),
    Output(usize),
    /// An index into [`Schedule::constants`].
    Constant(usize),
    /// An index into [`Schedule::offsets`].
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
pub(crate) struct Task {
    pub(crate) name: Arc<str>,
    pub(crate) step: Arc<dyn Step>,
    pub(crate) inputs: Box<[Place]>,
    pub(crate) outputs: Box<[Place]>,
    /// The slot and the length of its scratch.
    pub(crate) scratch: Option<(usize, usize)>,
    pub(crate) multiply_adds: u64,
    /// The predicted time, in nanoseconds.
    pub(crate) time: f64,
}

impl Task {
    fn new(
        name: Arc<str>,
        step: Arc<dyn Step>,
        inputs: SmallVec<[Place; 2]>,
        outputs: SmallVec<[Place; 1]>,
    ) -> Self {
        let (inputs, outputs) = (inputs.into_boxed_slice(), outputs.into_boxed_slice());
        Self { name, step, inputs, outputs, scratch: None, multiply_adds: 0, time: 0.0 }
    }

    pub(crate) fn chain(&self) -> Option<&Chain> {
        (&*self.step as &dyn Any).downcast_ref()
    }

    /// Prices the task. A chain knows its own time; the rest go by arithmetic and traffic alone.
    pub(crate) fn predict(&mut self, prices: &Prices, workers: usize) {
        let places = self.inputs.iter().chain(&self.outputs);
        let bytes: f64 =
            places.map(|place| (place.layout.len() * place.element_type.size()) as f64).sum();
        let written: f64 = self.outputs.iter().map(|place| place.layout.len() as f64).sum();
        let arithmetic =
            self.multiply_adds as f64 * prices.multiply_add + written * prices.operation;
        let alone = overlapped(arithmetic, bytes * prices.byte(bytes));
        let shared = alone.min(prices.wake + alone * (1.0 + prices.jitter) / workers as f64);
        self.time = self.chain().map_or(prices.leaf + shared, |chain| chain.time);
    }

    /// Whether it takes some tens of microseconds at least.
    fn is_heavy(&self) -> bool {
        let mut places = self.inputs.iter().take(1).chain(&self.outputs);
        self.multiply_adds > 1 << 21 || places.any(|place| place.layout.len() > 1 << 17)
    }
}

/// Everything that a run of a net needs, but for the memory itself.
#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) tasks: Vec<Task>,
    pub(crate) constants: Vec<AnyTensor>,
    /// Where each slot starts in the workspace, in bytes.
    pub(crate) offsets: Vec<usize>,
    pub(crate) workspace_bytes: usize,
    /// Whether there is enough work to be worth handing the whole run to the thread pool.
    pub(crate) is_heavy: bool,
    /// The layouts that the inputs and outputs must have.
    pub(crate) inputs: Vec<(ElementType, Layout)>,
    pub(crate) outputs: Vec<(ElementType, Layout)>,
}

impl Schedule {
    /// The predicted time, in nanoseconds.
    pub(crate) fn time(&self) -> f64 {
        self.tasks.iter().map(|task| task.time).sum()
    }
}

/// Schedules a net whose inputs and outputs have the given layouts.
pub(crate) fn place(net: &Net, inputs: &[Layout], outputs: &[Layout]) -> Result<Schedule> {
    let outside = |values: &[usize], layouts: &[Layout], root: fn(usize) -> Root| -> Vec<Place> {
        let place = |(at, (&value, layout)): (usize, (&usize, &Layout))| {
            let element_type = net.values[value].element_type;
            Place { root: root(at), element_type, layout: layout.clone() }
        };
        values.iter().zip(layouts).enumerate().map(place).collect()
    };
    let inputs = outside(&net.inputs, inputs, Root::Input);
    let outputs = outside(&net.outputs, outputs, Root::Output);

    let natural = Walk::through(net, &inputs, vec![None; net.values.len()])?.places;
    let destinations = destinations::find(net, &natural, &outputs)?;
    drop(natural);
    let mut walk = Walk::through(net, &inputs, destinations)?;
    walk.deliver(&outputs);
    drop(walk.places);
    walk.tasks.shrink_to_fit();

    let (offsets, workspace_bytes) = arena::lay_out(&lifetimes(&walk.tasks, &walk.slot_bytes));
    let describe = |places: Vec<Place>| {
        places.into_iter().map(|place| (place.element_type, place.layout)).collect()
    };
    Ok(Schedule {
        is_heavy: walk.tasks.iter().any(Task::is_heavy),
        tasks: walk.tasks,
        constants: walk.constants,
        offsets,
        workspace_bytes,
        inputs: describe(inputs),
        outputs: describe(outputs),
    })
}

/// A block for each slot. One that no task touches takes no room.
fn lifetimes(tasks: &[Task], slot_bytes: &[usize]) -> Vec<Block> {
    let mut blocks = vec![Block { bytes: 0, first: 0, last: 0 }; slot_bytes.len()];
    for (time, task) in tasks.iter().enumerate() {
        let roots = task.inputs.iter().chain(&task.outputs).map(|place| place.root);
        for root in roots.chain(task.scratch.map(|(slot, _)| Root::Slot(slot))) {
            if let Root::Slot(slot) = root {
                let first = if blocks[slot].bytes == 0 { time } else { blocks[slot].first };
                blocks[slot] = Block { bytes: slot_bytes[slot], first, last: time };
            }
        }
    }
    blocks
}
