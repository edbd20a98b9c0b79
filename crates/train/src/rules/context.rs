//! The state of a backward pass, through which a rule reads values and adds gradients.

use std::collections::{HashMap, HashSet};
use std::ops::{Deref, DerefMut};

use bandwise_graph::Value;

use super::batch_norm::FusedBatchNorm;
use super::slices::Slices;
use crate::builder::Builder;
use crate::error::Result;
use crate::node::Node;

/// What a rule works with: the [`Builder`], to which it dereferences, and the gradients so far.
pub(crate) struct RuleContext<'a> {
    builder: &'a mut Builder,
    /// The fused batch norms, by their results.
    norms: &'a HashMap<Value, FusedBatchNorm>,
    /// The node that computes each value, if that is its first output.
    producers: HashMap<Value, &'a Node>,
    /// The values that vary smoothly with those whose gradients were asked for.
    active: HashSet<Value>,
    /// For each value that a gradient has reached, the sum of its terms so far.
    gradients: HashMap<Value, Value>,
    /// For some values, further terms that each cover only a slice, and that are still to be joined.
    slices: HashMap<Value, Slices>,
    /// The values that are computed again rather than kept.
    recomputable: HashSet<Value>,
    /// For each value that has been computed again, its new copy.
    recomputed: HashMap<Value, Value>,
}

impl Deref for RuleContext<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl DerefMut for RuleContext<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.builder
    }
}

impl<'a> RuleContext<'a> {
    pub(crate) fn new(
        builder: &'a mut Builder,
        norms: &'a HashMap<Value, FusedBatchNorm>,
        nodes: &'a [Node],
        active: HashSet<Value>,
        recomputable: HashSet<Value>,
    ) -> Self {
        Self {
            builder,
            norms,
            producers: nodes.iter().map(|node| (node.outputs[0], node)).collect(),
            active,
            gradients: HashMap::new(),
            slices: HashMap::new(),
            recomputable,
            recomputed: HashMap::new(),
        }
    }

    /// The node that computes a value as its first output. A fused batch norm's result has none,
    /// since its gradient does not follow its nodes.
    pub(super) fn producer(&self, value: Value) -> Option<&'a Node> {
        if self.norms.contains_key(&value) {
            return None;
        }
        self.producers.get(&value).copied()
    }

    pub(super) fn needs_gradient(&self, value: Value) -> bool {
        self.active.contains(&value) && self.element_count(value) > 0
    }

    /// Adds a term to the gradient of `target`. The term may have any shape that the target broadcasts
    /// to. It is not built if the target needs no gradient, or is an input that was left out.
    pub(crate) fn add_gradient(
        &mut self,
        target: impl Into<Option<Value>>,
        build_term: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<()> {
        let Some(target) = target.into() else {
            return Ok(());
        };
        if !self.needs_gradient(target) {
            return Ok(());
        }

        let term = build_term(self)?;
        let shape = self.owned_shape(target);
        let term = self.sum_to(term, &shape)?;
        let total = match self.gradient(target) {
            Some(earlier_terms) => self.add(earlier_terms, term)?,
            None => term,
        };
        self.gradients.insert(target, total);
        Ok(())
    }

    /// Adds a term that is zero outside a slice of `target`, which lies from `start` on along `axis`.
    /// `part` is the rest of that term. It waits, so that it can be concatenated with its neighbours.
    pub(super) fn add_slice_gradient(
        &mut self,
        target: Value,
        axis: usize,
        start: usize,
        part: Value,
    ) -> Result<()> {
        if !self.needs_gradient(target) {
            return Ok(());
        }
        let range = start..start + self.shape(part)[axis];
        if self.slices.get(&target).is_some_and(|slices| !slices.has_space_for(axis, &range)) {
            self.join_slices(target)?;
        }
        self.slices.entry(target).or_insert_with(|| Slices::new(axis)).insert(range, part);
        Ok(())
    }

    /// Adds any terms that [`add_slice_gradient`](Self::add_slice_gradient) has left waiting.
    pub(crate) fn join_slices(&mut self, target: Value) -> Result<()> {
        let Some(slices) = self.slices.remove(&target) else {
            return Ok(());
        };
        let shape = self.owned_shape(target);
        self.add_gradient(target, |cx| slices.join(cx, &shape))
    }

    /// Removes the sum of a gradient's terms so far, for a rule that includes it in its own term.
    pub(super) fn take_gradient(&mut self, value: Value) -> Option<Value> {
        self.gradients.remove(&value)
    }

    /// The gradient of a value whose slices have been joined, if any term has been added to it.
    pub(crate) fn gradient(&self, value: Value) -> Option<Value> {
        self.gradients.get(&value).copied()
    }

    pub(crate) fn gradient_or_zeros(&mut self, value: Value) -> Result<Value> {
        self.join_slices(value)?;
        if let Some(gradient) = self.gradient(value) {
            return Ok(gradient);
        }
        let shape = self.owned_shape(value);
        self.full(0.0, &shape)
    }

    /// A value of the forward pass, for a gradient to read. If it is cheap, it is computed again, so
    /// that the original need not stay in memory.
    pub(super) fn saved(&mut self, value: Value) -> Result<Value> {
        if let Some(&copy) = self.recomputed.get(&value) {
            return Ok(copy);
        }
        if !self.recomputable.contains(&value) {
            return Ok(value);
        }
        let copy = self.recompute(self.producers[&value])?;
        self.recomputed.insert(value, copy);
        Ok(copy)
    }

    /// Adds a copy of a node of the forward pass, and returns its first output.
    fn recompute(&mut self, node: &Node) -> Result<Value> {
        if let Some(norm) = self.norms.get(&node.outputs[0]) {
            let input = self.saved(norm.input)?;
            return norm.forward(self.builder, input);
        }

        let mut inputs = node.inputs.clone();
        for input in inputs.iter_mut().flatten() {
            *input = self.saved(*input)?;
        }
        Ok(self.add_node(node.op.clone(), &inputs)?[0])
    }

    /// One of a node's required inputs, as [`saved`](Self::saved) gives it.
    pub(super) fn saved_input(&mut self, node: &Node, position: usize) -> Result<Value> {
        self.saved(required_input(node, position))
    }

    /// The shape of one of a node's required inputs.
    pub(super) fn input_shape(&self, node: &Node, position: usize) -> Vec<usize> {
        self.owned_shape(required_input(node, position))
    }
}

pub(super) fn required_input(node: &Node, position: usize) -> Value {
    node.input(position).expect("the graph checked that required inputs are present")
}
