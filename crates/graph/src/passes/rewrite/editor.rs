//! A net with the bookkeeping that lets rules look upstream and replace nodes.

use super::*;

/// Looks at the node at a position, and returns what should take its place: a node with the same
/// outputs, whose inputs are all written before that position.
pub(super) type Rule = fn(&mut Editor, &Node) -> Option<Node>;

pub(super) struct Editor<'a> {
    pub(super) net: &'a mut Net,
    producers: Vec<Option<usize>>,
    uses: Vec<usize>,
}

/// Offers each node that is still read to each set of rules, from the first node to the last.
pub(super) fn sweep(net: &mut Net, sets: &[&[Rule]]) {
    let (producers, uses, count) =
        (net.producers(&net.nodes), net.uses(&net.nodes), net.nodes.len());
    let mut editor = Editor { net, producers, uses };
    for (rules, position) in sets.iter().flat_map(|it| (0..count).map(move |at| (it, at))) {
        let node = &editor.net.nodes[position];
        let Some(node) = (editor.uses[node.outputs[0]] > 0).then(|| node.clone()) else { continue };
        let replacement = rules.iter().find_map(|rule| rule(&mut editor, &node));
        replacement.into_iter().for_each(|it| editor.replace(position, it));
    }
    net.prune();
}

impl Editor<'_> {
    pub(super) fn shape(&self, value: Id) -> &[usize] {
        self.net.shape(value)
    }

    pub(super) fn position(&self, value: Id) -> Option<usize> {
        self.producers[value]
    }

    pub(super) fn uses(&self, value: Id) -> usize {
        self.uses[value]
    }

    pub(super) fn producer(&self, value: Id) -> Option<&Node> {
        Some(&self.net.nodes[self.producers[value]?])
    }

    /// The node that writes `value`, if there is just one reader.
    pub(super) fn private(&self, value: Id) -> Option<&Node> {
        self.producer(value).filter(|_| self.uses[value] == 1)
    }

    /// The elements of an `f32` constant.
    pub(super) fn floats(&self, value: Id) -> Option<&[f32]> {
        self.net.values[value].constant.as_ref()?.typed().ok()?.as_slice()
    }

    /// The value of an `f32` constant with one element.
    pub(super) fn scalar(&self, value: Id) -> Option<f32> {
        let &[scalar] = self.floats(value)? else { return None };
        Some(scalar)
    }

    /// An `f32` constant as a vector, if it varies along `axis` alone when it is broadcast to
    /// `shape`, and has that axis in full.
    pub(super) fn vector_along(&self, value: Id, shape: &[usize], axis: usize) -> Option<Tensor> {
        let tensor: &Tensor<f32> = self.net.values[value].constant.as_ref()?.typed().ok()?;
        let first_axis = shape.len().checked_sub(tensor.rank())?;
        let is_flat = (first_axis..).zip(tensor.shape()).all(|(at, &size)| at == axis || size == 1);
        tensor.reshape(&[shape[axis]]).ok().filter(|_| is_flat)?.to_row_major().ok()
    }

    pub(super) fn add_constant(&mut self, tensor: Tensor<f32>) -> Id {
        self.producers.push(None);
        self.uses.push(0);
        self.net.push_value(Info::of(tensor.into()))
    }

    pub(super) fn replace(&mut self, position: usize, replacement: Node) {
        replacement.inputs.iter().for_each(|&input| self.uses[input] += 1);
        let mut released = std::mem::replace(&mut self.net.nodes[position], replacement).inputs;
        while let Some(value) = released.pop() {
            self.uses[value] -= 1;
            if let Some(node) = self.producer(value)
                && node.outputs.iter().all(|&output| self.uses[output] == 0)
            {
                released.extend_from_slice(&node.inputs);
            }
        }
    }
}
