//! Finds the outputs that can take over the memory of an input.
//!
//! A cache of keys, a loop's carried value and a growing sequence all leave one run as an output,
//! and enter the next as an input. If the output starts as a copy of the input, the two can share
//! their memory. The input's place is then a part of the output's, and the copy is left out like any
//! other whose source is at its target already.

use std::borrow::Cow;
use std::collections::HashMap;

use bandwise_view::Layout;

use crate::ir::{Id, Kind, Net, Node, Shape};

/// What a run may do with the tensor of an input, besides reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Permission {
    /// The tensor is only borrowed.
    Read,
    /// The run may write to the spare capacity around the tensor's elements.
    Append,
    /// The run may also change the elements, which nothing reads afterwards.
    Overwrite,
}

/// An output that lies in the memory of an input.
///
/// The program never reads that input's own memory. It expects to find the input's elements at the
/// start of each of the output's axes when it begins.
#[derive(Clone, Debug)]
pub(crate) struct Takeover {
    /// The position among the net's inputs.
    pub(crate) input: usize,
    /// The position among the net's outputs.
    pub(crate) output: usize,
    /// What the program does with the input's tensor.
    pub(crate) needs: Permission,
    /// The shape of the row-major buffer that the output is the start of.
    pub(crate) capacity: Shape,
}

/// The part of a layout that has `shape`, and starts where the layout does.
///
/// # Panics
/// If `shape` is larger than the layout's on some axis.
pub(crate) fn prefix(layout: &Layout, shape: &[usize]) -> Layout {
    let mut part = layout.clone();
    for (axis, &len) in shape.iter().enumerate() {
        part = part.narrow(axis, 0..len).expect("a prefix lies inside the whole");
    }
    part
}

/// The takeovers that the `permissions` for the net's inputs allow, in the order of their outputs.
/// No two of them share an input or an output.
pub(super) fn find(
    net: &Net,
    nodes: &[Cow<'_, Node>],
    permissions: &[Permission],
) -> Vec<Takeover> {
    // The position of each input that is still on offer, by its value.
    let mut on_offer = HashMap::new();
    for (input, (&value, &permission)) in net.inputs.iter().zip(permissions).enumerate() {
        if permission > Permission::Read {
            on_offer.insert(value, input);
        }
    }
    if on_offer.is_empty() {
        return Vec::new();
    }

    let producers = net.producers(nodes);
    let uses = net.uses(nodes);
    let mut takeovers = Vec::new();
    for (output, &value) in net.outputs.iter().enumerate() {
        let producer = producers[value].map(|position| &*nodes[position]);
        let Some(Origin { source, needs, capacity }) = Origin::of(net, value, producer) else {
            continue;
        };
        let Some(&input) = on_offer.get(&source) else { continue };

        let disturbs_readers = needs == Permission::Overwrite && uses[source] > 1;
        if needs <= permissions[input] && !disturbs_readers {
            on_offer.remove(&source);
            takeovers.push(Takeover { input, output, needs, capacity });
        }
    }
    takeovers
}

/// The value that an output starts as a copy of, and what sharing its memory would take.
struct Origin {
    source: Id,
    needs: Permission,
    capacity: Shape,
}

impl Origin {
    fn of(net: &Net, output: Id, producer: Option<&Node>) -> Option<Self> {
        let mut capacity = Shape::from_slice(net.shape(output));
        let Some(node) = producer else {
            // The output hands a value on as it is.
            return Some(Self { source: output, needs: Permission::Append, capacity });
        };

        let needs = match &node.kind {
            // Doubling the capacity copies each element less than once, on average. It also makes
            // the strides follow from the length alone, so that they add no plans to the cache.
            Kind::Concat { axis } => {
                capacity[*axis] = capacity[*axis].next_power_of_two();
                Permission::Append
            }
            Kind::Step(operation) if operation.traits().updates_first_input => {
                Permission::Overwrite
            }
            _ => return None,
        };
        Some(Self { source: node.inputs[0], needs, capacity })
    }
}
