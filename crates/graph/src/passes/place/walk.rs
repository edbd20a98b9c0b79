//! A walk over a net, from the first node to the last, that places each value and turns the nodes
//! into steps.
//!
//! Aliases and concats are treated as copies to wherever their results belong. A copy whose source
//! is at its target already is left out, and that is the usual case.

use std::borrow::Cow;
use std::sync::Arc;

use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_tensor::stages::Function;
use bandwise_view::Layout;
use smallvec::{SmallVec, smallvec};

use super::{Computation, Place, Root, Step, order, prefix, same_strides};
use crate::error::{Fault, Result, fail};
use crate::ir::{Alias, Chained, Id, Kind, Label, Net, Node, Operation, Order};

/// The steps of a net, with the constants and the slots that their places refer to.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) steps: Vec<Step>,
    pub(super) constants: Vec<AnyTensor>,
    /// The size of each slot. A value's own slot has the value's id. The slots for temporary copies
    /// and for the shared memory of chains come after those.
    pub(super) slot_bytes: Vec<usize>,
}

/// Finds where each value would be if none had a destination. `inputs` are the places of the net's
/// inputs.
pub(super) fn natural_places(
    net: &Net,
    nodes: &[Cow<'_, Node>],
    inputs: &[Place],
) -> Result<Vec<Option<Place>>> {
    let places = vec![None; net.values.len()];
    let mut walk = Walk { net, places, lists_steps: false, listing: Listing::default() };
    walk.visit_all(nodes, inputs)?;
    Ok(walk.places)
}

/// Lists the steps that compute a net's `outputs` from its `inputs`, and write each value that has
/// a destination to it.
pub(super) fn list_steps(
    net: &Net,
    nodes: &[Cow<'_, Node>],
    inputs: &[Place],
    outputs: &[Place],
    destinations: Vec<Option<Place>>,
) -> Result<Listing> {
    let listing = Listing { steps: Vec::with_capacity(nodes.len()), ..Listing::default() };
    let mut walk = Walk { net, places: destinations, lists_steps: true, listing };
    walk.visit_all(nodes, inputs)?;
    walk.copy_to_outputs(outputs);
    Ok(walk.listing)
}

/// The place of each input of a concat within `whole`, the place of its result.
pub(super) fn concat_parts(
    net: &Net,
    concat: &Node,
    axis: usize,
    whole: &Place,
) -> Result<Vec<Place>, Fault> {
    let mut parts = Vec::with_capacity(concat.inputs.len());
    let mut start = 0;
    for &input in &concat.inputs {
        let end = start + net.shape(input)[axis];
        parts.push(whole.with_layout(whole.layout.clone().narrow(axis, start..end)?));
        start = end;
    }
    Ok(parts)
}

/// The state of one walk over a net's nodes.
struct Walk<'a> {
    net: &'a Net,
    /// Where each value is. For a value that the walk has not reached, it holds the destination.
    places: Vec<Option<Place>>,
    /// Whether the steps are wanted, and not only the places.
    lists_steps: bool,
    listing: Listing,
}

/// Where a computation reads and writes.
struct OperandPlaces {
    inputs: Vec<Place>,
    outputs: Vec<Place>,
    /// The copies that must follow the computation, for results that it cannot write in place.
    copies_after: Vec<PendingCopy>,
}

struct PendingCopy {
    from: Place,
    to: Place,
}

impl Walk<'_> {
    fn visit_all(&mut self, nodes: &[Cow<'_, Node>], inputs: &[Place]) -> Result<()> {
        self.listing.slot_bytes.extend(self.net.values.iter().map(|info| info.bytes()));
        self.place_inputs_and_constants(inputs);
        for node in nodes {
            self.visit(node).map_err(|fault| fault.at(&node.name, "Placement"))?;
        }
        Ok(())
    }

    fn place_inputs_and_constants(&mut self, inputs: &[Place]) {
        for (&value, place) in self.net.inputs.iter().zip(inputs) {
            self.places[value] = Some(place.clone());
        }
        let mut constant_count = 0;
        for (value, info) in self.net.values.iter().enumerate() {
            let Some(tensor) = &info.constant else { continue };
            self.places[value] = Some(Place {
                root: Root::Constant(constant_count),
                element_type: info.element_type,
                layout: tensor.layout().clone(),
            });
            constant_count += 1;
            if self.lists_steps {
                self.listing.constants.push(tensor.clone());
            }
        }
    }

    fn visit(&mut self, node: &Node) -> Result<(), Fault> {
        match &node.kind {
            Kind::Alias(alias) => self.visit_alias(node, alias),
            Kind::Concat { axis } => self.visit_concat(node, *axis),
            Kind::Step(operation) => self.visit_operation(node, operation),
            Kind::Chain(chained) => self.visit_chain(node, chained),
        }
    }

    fn visit_alias(&mut self, node: &Node, alias: &Alias) -> Result<(), Fault> {
        let source = self.place_of(node.inputs[0])?;
        let result = node.outputs[0];
        let shape = self.net.shape(result);

        // If strides can express the alias, the result is a view of the source, which is copied
        // only if it has a destination elsewhere.
        if let Some(layout) = alias.apply(&source.layout, shape)? {
            let view = source.with_layout(layout);
            match &self.places[result] {
                Some(destination) => self.copy(&node.name, view, destination.clone()),
                None => self.places[result] = Some(view),
            }
            return Ok(());
        }

        // This is a reshape that has to move its elements. One copy does it if the target can be
        // viewed in the source's shape. Otherwise the elements go by way of a row-major copy,
        // which can be viewed in any shape.
        let source = source.clone();
        let target = self.assign_place(result, order::for_reshape(shape, &source.layout)?).clone();
        match alias.undo(&target.layout, source.layout.shape()) {
            Some(layout) => self.copy(&node.name, source, target.with_layout(layout)),
            None => {
                let dense = self.row_major_copy(&node.name, source)?;
                self.copy(&node.name, dense.with_layout(Layout::row_major(shape)?), target);
            }
        }
        Ok(())
    }

    fn visit_concat(&mut self, node: &Node, axis: usize) -> Result<(), Fault> {
        let inputs = self.input_places(&node.inputs)?;
        let result = node.outputs[0];
        let layout = order::for_concat(self.net.shape(result), &inputs)?;
        let whole = self.assign_place(result, layout).clone();
        let parts = concat_parts(self.net, node, axis, &whole)?;
        for (input, part) in inputs.into_iter().zip(parts) {
            self.copy(&node.name, input, part);
        }
        Ok(())
    }

    fn visit_operation(&mut self, node: &Node, operation: &Operation) -> Result<(), Fault> {
        let traits = operation.traits();
        if !self.lists_steps {
            let inputs = if traits.updates_first_input { &node.inputs[1..] } else { &node.inputs };
            return self.place_results(node, inputs, traits.order);
        }

        let OperandPlaces { inputs, outputs, copies_after } = if traits.updates_first_input {
            self.place_update(node, traits.order)?
        } else {
            self.place_operands(node, self.input_places(&node.inputs)?, traits.order)?
        };
        let computation = Computation::Stage(operation.stage());
        let labels = smallvec![operation.label(self.net, node)];
        self.listing.steps.push(Step { computation, labels, inputs, outputs });
        self.copy_all(&node.name, copies_after);
        Ok(())
    }

    /// Places only the results of a computation that reads `inputs`, for a walk that lists no steps.
    fn place_results(&mut self, node: &Node, inputs: &[Id], order: Order) -> Result<(), Fault> {
        for &result in &node.outputs {
            let layout = self.preferred_layout(result, inputs, order)?;
            self.assign_place(result, layout);
        }
        Ok(())
    }

    /// The layout that a computation on `inputs` prefers for one of its results.
    fn preferred_layout(&self, result: Id, inputs: &[Id], order: Order) -> Result<Layout, Fault> {
        let mut input_places = SmallVec::<[&Place; 4]>::new();
        for &input in inputs {
            input_places.push(self.place_of(input)?);
        }
        order::for_step(order, self.net.shape(result), &input_places)
    }

    fn visit_chain(&mut self, node: &Node, chained: &Chained) -> Result<(), Fault> {
        let OperandPlaces { inputs, mut outputs, copies_after } =
            self.place_operands(node, self.input_places(&node.inputs)?, Order::ChannelsLast)?;
        if self.lists_steps {
            // The memory that the chain's threads share is given to it as a last output.
            let shared_bytes = chained.schedule.shared_bytes();
            if shared_bytes > 0 {
                outputs.push(self.temporary(ElementType::U8, &[shared_bytes])?);
            }
            let computation = Computation::Chain(Arc::clone(&chained.schedule));
            let labels = chained.labels[..].into();
            self.listing.steps.push(Step { computation, labels, inputs, outputs });
            self.copy_all(&node.name, copies_after);
        }
        Ok(())
    }

    /// Places the operands of a stage that changes its output in place, and copies the node's first
    /// input to the start of that output.
    fn place_update(&mut self, node: &Node, order: Order) -> Result<OperandPlaces, Fault> {
        let original = self.place_of(node.inputs[0])?.clone();
        let operands = self.place_operands(node, self.input_places(&node.inputs[1..])?, order)?;
        let output = &operands.outputs[0];
        let start = output.with_layout(prefix(&output.layout, original.layout.shape()));
        self.copy(&node.name, original, start);
        Ok(operands)
    }

    /// Places the operands of a computation. An operand whose layout `order` does not admit is
    /// replaced by a row-major temporary, which is copied in beforehand or copied out afterwards.
    fn place_operands(
        &mut self,
        node: &Node,
        mut inputs: Vec<Place>,
        order: Order,
    ) -> Result<OperandPlaces, Fault> {
        for input in &mut inputs {
            if !order.admits(&input.layout) {
                *input = self.row_major_copy(&node.name, input.clone())?;
            }
        }

        let mut outputs = Vec::with_capacity(node.outputs.len());
        let mut copies_after = Vec::new();
        for &value in &node.outputs {
            let shape = self.net.shape(value);
            let place = self.assign_place(value, order::for_step(order, shape, &inputs)?).clone();
            if order.admits(&place.layout) {
                outputs.push(place);
            } else {
                let temporary = self.temporary(place.element_type, shape)?;
                outputs.push(temporary.clone());
                copies_after.push(PendingCopy { from: temporary, to: place });
            }
        }
        Ok(OperandPlaces { inputs, outputs, copies_after })
    }

    /// Copies those of the net's outputs that were not written in place.
    fn copy_to_outputs(&mut self, outputs: &[Place]) {
        let name = Arc::from("output");
        for (&value, output) in self.net.outputs.iter().zip(outputs) {
            if let Some(place) = self.places[value].clone() {
                self.copy(&name, place, output.clone());
            }
        }
    }

    fn place_of(&self, value: Id) -> Result<&Place, Fault> {
        let Some(place) = &self.places[value] else {
            fail!("it reads a value that nothing has written");
        };
        Ok(place)
    }

    fn input_places(&self, inputs: &[Id]) -> Result<Vec<Place>, Fault> {
        let mut places = Vec::with_capacity(inputs.len());
        for &input in inputs {
            places.push(self.place_of(input)?.clone());
        }
        Ok(places)
    }

    /// Places a value at its destination if it has one, and else in its own slot with this layout.
    fn assign_place(&mut self, value: Id, layout: Layout) -> &Place {
        let element_type = self.net.values[value].element_type;
        let own_slot = Place { root: Root::Slot(value), element_type, layout };
        self.places[value].get_or_insert(own_slot)
    }

    /// A row-major place in a new slot.
    fn temporary(&mut self, element_type: ElementType, shape: &[usize]) -> Result<Place, Fault> {
        let layout = Layout::row_major(shape)?;
        let root = Root::Slot(self.listing.slot_bytes.len());
        self.listing.slot_bytes.push(layout.len() * element_type.size());
        Ok(Place { root, element_type, layout })
    }

    /// Copies `from` to a new row-major place, and returns that.
    fn row_major_copy(&mut self, name: &Arc<str>, from: Place) -> Result<Place, Fault> {
        let temporary = self.temporary(from.element_type, from.layout.shape())?;
        self.copy(name, from, temporary.clone());
        Ok(temporary)
    }

    fn copy_all(&mut self, name: &Arc<str>, copies: Vec<PendingCopy>) {
        for PendingCopy { from, to } in copies {
            self.copy(name, from, to);
        }
    }

    /// Adds a step that copies `from` to `to`, unless the elements are there already.
    fn copy(&mut self, name: &Arc<str>, from: Place, to: Place) {
        if self.lists_steps && !same_elements(&from, &to) {
            self.listing.steps.push(Step {
                computation: Computation::Stage(Arc::new(Function::Cast)),
                labels: smallvec![Label::copy(name)],
                inputs: vec![from],
                outputs: vec![to],
            });
        }
    }
}

/// Whether two places of one shape have each element at the same address.
fn same_elements(left: &Place, right: &Place) -> bool {
    let same_start = left.root == right.root && left.layout.offset() == right.layout.offset();
    left.layout.is_empty() || (same_start && same_strides(&left.layout, &right.layout))
}
