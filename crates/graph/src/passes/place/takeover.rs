//! Finds the outputs that can take over the memory of an input.
//!
//! A cache of keys, a loop's carried value and a growing sequence all leave one run as an output,
//! and enter the next as an input. If the output starts as a copy of the input, the two can share
//! their memory. The input's place is then a part of the output's, and the copy is left out like any
//! other whose source is at its target already.

use std::borrow::Cow;
use std::collections::HashMap;

use bandwise_view::Layout;

use crate::ir::{Id, Ids, Kind, Net, Node, Shape};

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
    /// The positions of the later outputs that are the same value. The program does not write them.
    pub(crate) repeats: Vec<usize>,
    /// The values that lie in the memory in turn, from the output back to the first that is computed
    /// from the input. There are none if the output is the input itself.
    pub(crate) versions: Ids,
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

    let lineage = Lineage { nodes, producers: net.producers(nodes), uses: net.uses(nodes) };
    let mut takeovers: Vec<Takeover> = Vec::new();
    // The position of each takeover, by the value of its output.
    let mut positions: HashMap<Id, usize> = HashMap::new();
    for (output, &value) in net.outputs.iter().enumerate() {
        if let Some(&position) = positions.get(&value) {
            takeovers[position].repeats.push(output);
            continue;
        }
        let Some(Origin { source, versions, needs }) = lineage.origin(value) else { continue };
        let Some(&input) = on_offer.get(&source) else { continue };

        let disturbs_readers = needs == Permission::Overwrite && lineage.uses[source] > 1;
        if needs <= permissions[input] && !disturbs_readers {
            on_offer.remove(&source);
            positions.insert(value, takeovers.len());
            let capacity = capacity(net.shape(source), net.shape(value));
            let repeats = Vec::new();
            takeovers.push(Takeover { input, output, repeats, versions, needs, capacity });
        }
    }
    takeovers
}

/// The shape of the buffer in which an input becomes an output.
///
/// Doubling it along each axis that grows copies each element less than once, on average. It also
/// makes the strides follow from the length alone, so that they add no plans to the cache.
fn capacity(input: &[usize], output: &[usize]) -> Shape {
    let along_axis =
        |(&old, &new): (&usize, &usize)| if new > old { new.next_power_of_two() } else { new };
    input.iter().zip(output).map(along_axis).collect()
}

/// The value that an output starts as a copy of, and what sharing its memory would take.
struct Origin {
    source: Id,
    versions: Ids,
    needs: Permission,
}

/// Which node writes each of a net's values, and how many read it.
struct Lineage<'a> {
    nodes: &'a [Cow<'a, Node>],
    producers: Vec<Option<usize>>,
    uses: Vec<usize>,
}

impl Lineage<'_> {
    /// Follows an output back through concats and updates, to a value that no node writes. Gives
    /// `None` if another node lies on the way, or if something else reads one of the versions between.
    fn origin(&self, output: Id) -> Option<Origin> {
        let mut origin = Origin { source: output, versions: Ids::new(), needs: Permission::Append };
        while let Some(position) = self.producers[origin.source] {
            if origin.source != output && self.uses[origin.source] > 1 {
                return None;
            }
            let node = &self.nodes[position];
            match &node.kind {
                // The other parts of a concat lie in its memory too, where an update that follows
                // would disturb their readers.
                Kind::Concat { .. } if origin.needs == Permission::Append => {}
                Kind::Step(operation) if operation.traits().updates_first_input => {
                    origin.needs = Permission::Overwrite;
                }
                _ => return None,
            }
            origin.versions.push(origin.source);
            origin.source = node.inputs[0];
        }
        Some(origin)
    }
}
