//! Goes through a graph from its end, and has each node's rule add the gradients of its inputs.

use std::collections::{HashMap, HashSet};
use std::ops::{Deref, DerefMut};

use bandwise_graph::{Op, Value};

use crate::builder::Builder;
use crate::error::Result;
use crate::forward::Forward;
use crate::rules::batch_norm::Norm;
use crate::source::{Node, active};
use crate::stages;

/// What a rule works with.
pub(crate) struct Backward<'a> {
    builder: &'a mut Builder,
    norms: &'a HashMap<Value, Norm>,
    active: HashSet<Value>,
    gradients: HashMap<Value, Value>,
    /// The values that are computed again rather than kept, by their nodes, and those that have been.
    cheap: HashMap<Value, &'a Node>,
    repeated: HashMap<Value, Value>,
}

impl Deref for Backward<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl DerefMut for Backward<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.builder
    }
}

/// Adds the gradients of a scalar with respect to `roots`.
pub(crate) fn differentiate(
    forward: &mut Forward,
    scalar: Value,
    roots: &[Value],
) -> Result<Vec<Value>> {
    let Forward { builder, norms, .. } = forward;
    let (mut nodes, activations) = (Node::all(&builder.graph), builder.activations(scalar));
    // What an exporter has spelled out has one rule, and keeps nothing in between.
    for node in nodes.iter_mut().filter(|node| matches!(node.op, Op::Mul | Op::Div)) {
        if let Some(&(activation, x)) = activations.get(&node.outputs[0]) {
            (node.op, node.inputs) = (activation.into(), vec![Some(x)]);
        }
    }
    let active = active(&nodes, roots.iter().copied(), |value| builder.type_of(value).is_float());
    let cheap = cheap_values(builder, &nodes, norms);
    let b = &mut Backward {
        builder,
        norms,
        active,
        cheap,
        gradients: HashMap::new(),
        repeated: HashMap::new(),
    };
    b.give(scalar, |b| {
        let shape = b.size(scalar);
        b.full(1.0, &shape)
    })?;
    for node in nodes.iter().rev() {
        let Some(first) = node.outputs.iter().position(|output| b.gradients.contains_key(output))
        else {
            continue;
        };
        let g = b.gradients[&node.outputs[first]];
        b.name = format!("gradient of {}", node.name);
        let has_several = node.outputs[1..].iter().any(|output| b.gradients.contains_key(output));
        if has_several && !matches!(node.op, Op::Split { .. }) {
            return Err(node.refusal("only its first output has a rule"));
        }
        match norms.get(&node.outputs[0]) {
            Some(norm) => norm.backward(b, node.outputs[0], g),
            None => node.rule()?(b, node, g),
        }?;
    }
    roots.iter().map(|&root| b.gradient_or_zeros(root)).collect()
}

/// The values that cost less to compute again than to keep. Either way they have the same bits.
fn cheap_values<'a>(
    b: &Builder,
    nodes: &'a [Node],
    norms: &HashMap<Value, Norm>,
) -> HashMap<Value, &'a Node> {
    /// A convolution is repeated if its result is this large, this many times its input, and takes
    /// no more multiply-adds than this for each element: a stem, or the expansion of a mobile block.
    const LEAST_LEN: usize = 1 << 20;
    const LEAST_GROWTH: usize = 4;
    const MOST_DEPTH: usize = 160;
    /// The most nodes that are repeated for one value.
    const LONGEST_CHAIN: usize = 8;
    let (mut cheap, mut chains) = (HashMap::new(), HashMap::new());
    for node in nodes {
        let (result, len) =
            (node.outputs[0], |position| node.input(position).map_or(0, |it| b.len(it)));
        let is_cheap = match (norms.get(&result), &node.op) {
            // The rules of norms and of such activations need their inputs anyway. This halves what
            // is kept of most networks.
            (Some(norm), _) => norm.residual.is_none(),
            (_, Op::Conv(_)) => {
                b.len(result) >= LEAST_LEN.max(LEAST_GROWTH * len(0))
                    && len(1) <= MOST_DEPTH * b.shape(result)[1]
            }
            (_, &Op::Activation(activation)) => stages::activation_gradient(activation).is_some(),
            (_, Op::Pad(_)) => b.len(result) >= len(0),
            (_, Op::Reshape { .. } | Op::MoveAxis { .. } | Op::Transpose(_)) => {
                node.input(0).is_some_and(|it| cheap.contains_key(&it))
            }
            _ => false,
        };
        let read = norms
            .get(&result)
            .map(|norm| norm.x)
            .into_iter()
            .chain(node.inputs.iter().flatten().copied());
        let chain = 1 + read.filter_map(|it| chains.get(&it).copied()).max().unwrap_or(0);
        if is_cheap && chain <= LONGEST_CHAIN {
            cheap.insert(result, node);
            chains.insert(result, chain);
        }
    }
    cheap
}

impl Backward<'_> {
    pub(crate) fn wants(&self, value: Value) -> bool {
        self.active.contains(&value) && self.len(value) > 0
    }

    /// Adds a term to a value's gradient, if that is wanted. The term may have any shape that the
    /// value broadcasts to.
    pub(crate) fn give(
        &mut self,
        to: impl Into<Option<Value>>,
        term: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<()> {
        let Some(value) = to.into().filter(|&value| self.wants(value)) else { return Ok(()) };
        let (term, shape) = (term(self)?, self.size(value));
        let mut sum = self.sum_to(term, &shape)?;
        if let Some(&earlier) = self.gradients.get(&value) {
            sum = self.add(earlier, sum)?;
        }
        self.gradients.insert(value, sum);
        Ok(())
    }

    pub(crate) fn gradient_or_zeros(&mut self, value: Value) -> Result<Value> {
        let shape = self.size(value);
        self.gradients.get(&value).copied().map_or_else(|| self.full(0.0, &shape), Ok)
    }

    /// A value of the forward pass, which is computed again if that is cheap.
    pub(crate) fn saved(&mut self, value: Value) -> Result<Value> {
        let (Some(&node), None) = (self.cheap.get(&value), self.repeated.get(&value)) else {
            return Ok(*self.repeated.get(&value).unwrap_or(&value));
        };
        let again = match self.norms.get(&value) {
            Some(norm) => self.saved(norm.x).and_then(|x| norm.result(self.builder, x))?,
            None => {
                let inputs = node
                    .inputs
                    .iter()
                    .map(|input| input.map(|it| self.saved(it)).transpose())
                    .collect::<Result<Vec<_>>>()?;
                self.several(node.op.clone(), &inputs)?[0]
            }
        };
        self.repeated.insert(value, again);
        Ok(again)
    }

    /// The elements of one of a node's inputs, which it is sure to have.
    pub(crate) fn operand(&mut self, node: &Node, position: usize) -> Result<Value> {
        self.saved(
            node.input(position).expect("the graph checked that required inputs are present"),
        )
    }

    pub(crate) fn input_shape(&self, node: &Node, position: usize) -> Vec<usize> {
        node.input(position).map_or_else(Vec::new, |input| self.size(input))
    }
}
