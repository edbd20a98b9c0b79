//! Applies rules to a net, and keeps the books that let them look upstream and replace nodes.
//!
//! A rule replaces only the last node of the pattern that it matches. The pattern's other nodes
//! stay in the net, so other readers of their results are not disturbed, and no node changes its
//! position. Those that have lost all their readers are dropped at the end.

use std::rc::Rc;

use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::ir::{Id, Ids, Info, Net, Node, Operation};

/// The most reshapes and transposes that a rule looks through.
const MAX_VIEWS: usize = 7;

/// Looks at a node, and returns what should take its place, if anything. That is a node with the
/// same outputs, whose inputs are all written before the old node's position.
pub(super) type Rule = fn(&mut Editor, &Node) -> Option<Node>;

/// Sweeps the net once for each set of rules, from the first node to the last. Each node that is
/// still read is replaced by the first rule of the set that matches it.
pub(super) fn apply_rules(net: &mut Net, rule_sets: &[&[Rule]]) {
    let producers = net.producers(&net.nodes);
    let uses = net.uses(&net.nodes);
    let mut nodes = std::mem::take(&mut net.nodes);
    let replacements = vec![None; nodes.len()];
    let mut editor = Editor { net, originals: &nodes, replacements, producers, uses };
    for rules in rule_sets {
        for position in 0..nodes.len() {
            editor.apply_first_match(rules, position);
        }
    }

    let replacements = editor.replacements;
    for (node, replacement) in nodes.iter_mut().zip(replacements) {
        if let Some(replacement) = replacement {
            *node = Rc::unwrap_or_clone(replacement);
        }
    }
    net.nodes = nodes;
    net.prune();
}

/// A net that rules are being applied to.
pub(super) struct Editor<'a> {
    /// The net without its nodes. They lie apart from it, so that a rule can be given a node and
    /// the editor at once, with no copy of the node.
    net: &'a mut Net,
    /// The nodes as they were before any rule was applied.
    originals: &'a [Node],
    /// For each position, the node that has taken the original's place.
    replacements: Vec<Option<Rc<Node>>>,
    /// For each value, the position of the node that writes it.
    producers: Vec<Option<usize>>,
    /// For each value, how many times it is the input of a live node or an output of the net.
    uses: Vec<usize>,
}

impl Editor<'_> {
    pub(super) fn shape(&self, value: Id) -> &[usize] {
        self.net.shape(value)
    }

    pub(super) fn element_type(&self, value: Id) -> ElementType {
        self.net.values[value].element_type
    }

    /// How many times a value is read.
    pub(super) fn uses(&self, value: Id) -> usize {
        self.uses[value]
    }

    /// The position of the node that writes a value. Inputs and constants have `None`, which
    /// compares as earlier than any position.
    pub(super) fn producer_position(&self, value: Id) -> Option<usize> {
        self.producers[value]
    }

    /// The node that writes a value.
    pub(super) fn producer(&self, value: Id) -> Option<&Node> {
        Some(self.node(self.producers[value]?))
    }

    /// The node that writes a value, if that is read only once. Its reader may then absorb the
    /// node.
    pub(super) fn unshared_producer(&self, value: Id) -> Option<&Node> {
        if self.uses[value] == 1 { self.producer(value) } else { None }
    }

    pub(super) fn constant(&self, value: Id) -> Option<&AnyTensor> {
        self.net.values[value].constant.as_ref()
    }

    /// The elements of an `f32` constant, if they lie in one slice.
    pub(super) fn floats(&self, value: Id) -> Option<&[f32]> {
        self.float_constant(value)?.as_slice()
    }

    /// A constant's tensor, if its elements are `f32`.
    fn float_constant(&self, value: Id) -> Option<&Tensor<f32>> {
        if self.element_type(value) != ElementType::F32 {
            return None;
        }
        self.constant(value)?.typed().ok()
    }

    /// The element of an `f32` constant that has only one.
    pub(super) fn scalar(&self, value: Id) -> Option<f32> {
        let &[scalar] = self.floats(value)? else { return None };
        Some(scalar)
    }

    /// An `f32` constant as a vector, if it varies along `axis` alone when it is broadcast to
    /// `shape`, and has that axis in full.
    pub(super) fn vector_along(&self, value: Id, shape: &[usize], axis: usize) -> Option<Tensor> {
        let tensor = self.float_constant(value)?;
        let first_axis = shape.len().checked_sub(tensor.rank())?;
        let mut axes = (first_axis..).zip(tensor.shape());
        if axes.any(|(other_axis, &len)| other_axis != axis && len != 1) {
            return None;
        }
        let vector = tensor.reshape(&[shape[axis]]).ok()?;
        if vector.layout().is_row_major() { Some(vector) } else { vector.to_row_major().ok() }
    }

    pub(super) fn add_constant(&mut self, tensor: Tensor<f32>) -> Id {
        self.producers.push(None);
        self.uses.push(0);
        self.net.push_value(Info::of(tensor.into()))
    }

    /// The value that `value` is made from by reshapes and transposes that nothing else reads. It
    /// is `value` itself if there are none.
    pub(super) fn behind_views(&self, value: Id) -> Id {
        self.path_through_views(value).last().unwrap_or(value)
    }

    /// Moves the work of `node` upstream, past the views that lead to its first input.
    ///
    /// `fused` does that work together with its own, and replaces the producer of the value
    /// [behind the views](Self::behind_views). Returns the node that should replace `node`, which
    /// is the last of the views, or `fused` if there are none.
    pub(super) fn fuse_behind_views(&mut self, node: &Node, fused: Node) -> Option<Node> {
        // The views now carry the result of `node`, whose type may differ from its argument's.
        let argument = node.inputs[0];
        let result_type = self.element_type(node.outputs[0]);
        let path: Ids = self.path_through_views(argument).collect();
        for value in path {
            self.net.values[value].element_type = result_type;
        }

        self.replace(self.producer_position(fused.outputs[0])?, fused);
        Some(Node { outputs: node.outputs.clone(), ..self.producer(argument)?.clone() })
    }

    /// A value, and then the source of each unshared reshape or transpose that leads to it.
    fn path_through_views(&self, value: Id) -> impl Iterator<Item = Id> {
        let source_of = |&value: &Id| {
            let view = self.unshared_producer(value)?;
            view.alias()?.keeps_elements().then_some(view.inputs[0])
        };
        std::iter::successors(Some(value), source_of).take(1 + MAX_VIEWS)
    }

    /// The node that is now at a position.
    fn node(&self, position: usize) -> &Node {
        self.replacements[position].as_deref().unwrap_or(&self.originals[position])
    }

    fn apply_first_match(&mut self, rules: &[Rule], position: usize) {
        let earlier_replacement = self.replacements[position].clone();
        let node = earlier_replacement.as_deref().unwrap_or(&self.originals[position]);
        if self.uses[node.outputs[0]] == 0 {
            return;
        }
        if let Some(replacement) = rules.iter().find_map(|rule| rule(self, node)) {
            self.replace(position, replacement);
        }
    }

    /// Replaces a node, and updates the counts of uses. A node that thereby loses its last reader
    /// no longer counts as a reader of its own inputs, and so on upstream.
    fn replace(&mut self, position: usize, replacement: Node) {
        for &input in &replacement.inputs {
            self.uses[input] += 1;
        }
        let mut released = Ids::from_slice(&self.node(position).inputs);
        self.replacements[position] = Some(Rc::new(replacement));
        while let Some(value) = released.pop() {
            self.uses[value] -= 1;
            if let Some(producer) = self.producer(value)
                && producer.outputs.iter().all(|&output| self.uses[output] == 0)
            {
                released.extend_from_slice(&producer.inputs);
            }
        }
    }
}

/// The node that replaces `reader` when `producer` absorbs it. It has the producer's name and
/// inputs and the reader's outputs, and `operation` does the work of both.
pub(super) fn merged(producer: &Node, reader: &Node, operation: Operation) -> Node {
    Node {
        name: producer.name.clone(),
        kind: operation.into(),
        inputs: Ids::from_slice(&producer.inputs),
        outputs: Ids::from_slice(&reader.outputs),
    }
}
