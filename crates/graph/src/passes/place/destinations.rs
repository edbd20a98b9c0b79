//! Finds the values that can be written straight into an output, or into their part of a concat.

use std::borrow::Cow;

use super::Place;
use super::order::innermost;
use crate::error::Result;
use crate::ir::{Id, Kind, Net, Node};

/// For each value, the place that it should be written to, if that is not a slot of its own.
/// `natural` finds the places that values would have otherwise.
pub(super) fn find(
    net: &Net,
    nodes: &[Cow<'_, Node>],
    natural: impl FnOnce() -> Result<Vec<Option<Place>>>,
    outputs: &[Place],
) -> Result<Vec<Option<Place>>> {
    let (producers, uses) = (net.producers(nodes), net.uses(nodes));
    // Only concats and values with several readers ask.
    let shares = |node: &Cow<Node>| node.alias().is_some() && uses[node.inputs[0]] > 1;
    let asks = |node: &Cow<Node>| shares(node) || matches!(node.kind, Kind::Concat { .. });
    let is_plain = net.outputs.iter().all(|&it| uses[it] == 1) && !nodes.iter().any(asks);
    let natural = if is_plain { Vec::new() } else { natural()? };
    let mut destinations = vec![None; net.values.len()];
    let offer = |destinations: &mut [Option<Place>], value: Id, place: Place| {
        // Other readers would suffer from a layout that runs along another axis.
        let suits = |own: &Place| innermost(&own.layout) == innermost(&place.layout);
        let welcome = uses[value] == 1 || natural[value].as_ref().is_some_and(suits);
        if welcome && producers[value].is_some() && destinations[value].is_none() {
            destinations[value] = Some(place);
        }
    };

    for (&value, place) in net.outputs.iter().zip(outputs) {
        offer(&mut destinations, value, place.clone());
    }
    for node in nodes.iter().rev() {
        let result = node.outputs[0];
        match &node.kind {
            Kind::Concat { axis } => {
                let Some(whole) = destinations[result].take().or(natural[result].clone()) else {
                    continue;
                };
                let parts = super::walk::parts(net, node, *axis, &whole)
                    .map_err(|fault| fault.at(&node.name, "Concat"))?;
                for (&input, part) in node.inputs.iter().zip(parts) {
                    offer(&mut destinations, input, part);
                }
                destinations[result] = Some(whole);
            }
            Kind::Alias(alias) => {
                let source = node.inputs[0];
                if let Some(place) = &destinations[result]
                    && let Some(layout) = alias.undo(&place.layout, net.shape(source))
                {
                    let place = place.with_layout(layout);
                    offer(&mut destinations, source, place);
                }
            }
            Kind::Step(_) | Kind::Chain(_) => {}
        }
    }
    Ok(destinations)
}
