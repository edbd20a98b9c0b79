//! Finds the values that can be written straight into an output, or into their part of a concat.
//!
//! Each output offers its memory to the value that it delivers. The nodes are then visited from the
//! last to the first, and each passes the memory of its result on to its inputs: a concat offers
//! each input its part, and a reshape or a transpose offers its source the same memory under the
//! inverse view. An offer thus travels upstream until it reaches a node that computes. A scatter
//! offers its result's memory to the step that computes its data, and then has nothing to copy.

use std::borrow::Cow;

use bandwise_view::Layout;

use super::order::innermost_axis;
use super::{Place, Root, Takeover, prefix, walk};
use crate::error::Result;
use crate::ir::{Alias, Id, Kind, Net, Node};

/// For each value, the place that it should be written to, if that is not a slot of its own.
/// `inputs` and `outputs` are the places of the net's inputs and outputs.
pub(super) fn find(
    net: &Net,
    nodes: &[Cow<'_, Node>],
    inputs: &[Place],
    outputs: &[Place],
    takeovers: &[Takeover],
) -> Result<Vec<Option<Place>>> {
    let uses = net.uses(nodes);
    let natural_places = if needs_natural_places(net, nodes, &uses) {
        Some(walk::natural_places(net, nodes, inputs)?)
    } else {
        None
    };
    let mut search = Search {
        net,
        producers: net.producers(nodes),
        uses,
        natural_places,
        destinations: vec![None; net.values.len()],
    };

    // Written anywhere else, these values would be copied whole, there and back again.
    for takeover in takeovers {
        let output = &outputs[takeover.output];
        for &version in &takeover.versions {
            let layout = prefix(&output.layout, net.shape(version));
            search.destinations[version] = Some(output.with_layout(layout));
        }
    }
    for (&value, place) in net.outputs.iter().zip(outputs) {
        search.offer(value, place.clone());
    }
    for node in nodes.iter().rev() {
        match &node.kind {
            Kind::Concat { axis } => search.offer_parts(node, *axis)?,
            Kind::Alias(alias) => search.offer_to_source(node, alias),
            Kind::Step(operation) if operation.traits().updates_first_input => {
                search.offer_to_updated(nodes, node);
            }
            Kind::Step(_) | Kind::Chain(_) => {}
        }
    }
    Ok(search.destinations)
}

/// Whether the search may ask where a value would be without a destination, which takes a walk of
/// the net to find out. It asks only about concats, and about values with several readers that may
/// get an offer.
fn needs_natural_places(net: &Net, nodes: &[Cow<'_, Node>], uses: &[usize]) -> bool {
    let has_shared_output = net.outputs.iter().any(|&output| uses[output] > 1);
    has_shared_output
        || nodes.iter().any(|node| match node.kind {
            Kind::Concat { .. } => true,
            Kind::Alias(_) => uses[node.inputs[0]] > 1,
            Kind::Step(_) | Kind::Chain(_) => false,
        })
}

/// The state of the search. Each of its vectors has an entry for each value.
struct Search<'a> {
    net: &'a Net,
    producers: Vec<Option<usize>>,
    uses: Vec<usize>,
    /// Where each value would be without a destination, if [`needs_natural_places`] holds.
    natural_places: Option<Vec<Option<Place>>>,
    destinations: Vec<Option<Place>>,
}

impl Search<'_> {
    fn natural_place(&self, value: Id) -> Option<&Place> {
        self.natural_places.as_ref()?[value].as_ref()
    }

    /// Offers a place to a value. A value that some node writes takes the first offer that suits
    /// it.
    fn offer(&mut self, value: Id, place: Place) {
        let is_open = self.producers[value].is_some() && self.destinations[value].is_none();
        if is_open && self.suits_all_readers(value, &place) {
            self.destinations[value] = Some(place);
        }
    }

    /// Whether a place is good for all of a value's readers. The readers that did not make the
    /// offer would be slowed if the place's innermost axis differed from the natural layout's.
    fn suits_all_readers(&self, value: Id, place: &Place) -> bool {
        if self.uses[value] == 1 {
            return true;
        }
        let Some(natural) = self.natural_place(value) else { return false };
        innermost_axis(&natural.layout) == innermost_axis(&place.layout)
    }

    /// Settles where a concat's result goes, and offers each input its part of that.
    fn offer_parts(&mut self, concat: &Node, axis: usize) -> Result<()> {
        let result = concat.outputs[0];
        let destination = self.destinations[result].take();
        let Some(whole) = destination.or_else(|| self.natural_place(result).cloned()) else {
            return Ok(());
        };

        let parts = walk::concat_parts(self.net, concat, axis, &whole)
            .map_err(|fault| fault.at(&concat.name, "Concat"))?;
        for (&input, part) in concat.inputs.iter().zip(parts) {
            self.offer(input, part);
        }
        self.destinations[result] = Some(whole);
        Ok(())
    }

    /// Offers the place of an update's result to the value that it updates, if no other node can see
    /// that value's elements.
    fn offer_to_updated(&mut self, nodes: &[Cow<'_, Node>], update: &Node) {
        let original = update.inputs[0];
        let result = update.outputs[0];
        let Some(producer) = self.producers[original] else { return };
        // An alias or a concat shares its memory with its inputs, which may have other readers.
        let has_own_memory = matches!(nodes[producer].kind, Kind::Step(_) | Kind::Chain(_));
        let shape = self.net.shape(result);
        if !has_own_memory || self.uses[original] > 1 || self.net.shape(original) != shape {
            return;
        }

        let Ok(layout) = Layout::row_major(shape) else { return };
        let element_type = self.net.values[result].element_type;
        let own_slot = Place { root: Root::Slot(result), element_type, layout };
        let place = self.destinations[result].get_or_insert(own_slot).clone();
        if place.layout.is_row_major() {
            self.offer(original, place);
        }
    }

    /// Passes the destination of an alias on to its source, if strides can express the inverse
    /// view.
    fn offer_to_source(&mut self, node: &Node, alias: &Alias) {
        let source = node.inputs[0];
        if let Some(destination) = &self.destinations[node.outputs[0]]
            && let Some(layout) = alias.undo(&destination.layout, self.net.shape(source))
        {
            let place = destination.with_layout(layout);
            self.offer(source, place);
        }
    }
}
