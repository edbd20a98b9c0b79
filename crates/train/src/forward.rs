//! Copies a graph for concrete shapes, in the form in which it is differentiated.
//!
//! A batch norm waits for its reader, since a sum and a clamp after it join its one pass.

use std::collections::HashMap;

use bandwise_graph::{Op, Value, op};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use crate::builder::Builder;
use crate::error::{Result, require};
use crate::rules::batch_norm::Norm;
use crate::rules::conv;
use crate::source::{Node, Source, with_subgraphs_for_inference};

/// How the layers that differ in training are to be copied.
pub(crate) struct Mode<'a> {
    pub(crate) has_dropout: bool,
    /// For a batch norm that takes the batch's statistics, its momentum.
    pub(crate) momentum: &'a dyn Fn(&Node) -> Option<f32>,
}

pub(crate) struct Forward {
    pub(crate) builder: Builder,
    /// The batch norms, by their results.
    pub(crate) norms: HashMap<Value, Norm>,
    /// What each running average becomes.
    pub(crate) averages: HashMap<Value, Value>,
}

/// One graph as it is copied. The keys are its values.
struct Scope<'a> {
    source: &'a Source,
    values: HashMap<Value, Value>,
    waiting: HashMap<Value, Norm>,
    uses: HashMap<Value, usize>,
}

impl Forward {
    pub(crate) fn new(builder: Builder) -> Self {
        Self { builder, norms: HashMap::new(), averages: HashMap::new() }
    }

    /// Adds what `results` need of a graph, given what stands for its inputs and taken weights.
    pub(crate) fn copy(
        &mut self,
        source: &Source,
        given: HashMap<Value, Value>,
        results: &[Value],
        mode: &Mode,
    ) -> Result<Vec<Value>> {
        let (nodes, mut uses) = (source.nodes_for(results), HashMap::new());
        for &value in nodes.iter().flat_map(|node| node.inputs.iter().flatten()).chain(results) {
            *uses.entry(value).or_default() += 1;
        }
        let scope = &mut Scope { source, values: given, waiting: HashMap::new(), uses };
        for node in nodes {
            if self.is_taken(scope, node)? && !self.joins_norm(scope, node)? {
                self.node(scope, node, mode)?;
            }
        }
        results.iter().map(|&result| self.value(scope, result)).collect()
    }

    /// Whether a node lies in no branch, or in those that these shapes take.
    fn is_taken(&mut self, scope: &mut Scope, node: &Node) -> Result<bool> {
        for guard in &node.guards {
            let condition = self.value(scope, guard.condition)?;
            let condition = self.builder.list::<bool>(Some(condition))?;
            require!(
                condition.len() == 1,
                Invalid,
                "node {:?}: in training, a branch must follow from shapes and constants",
                guard.node_name
            );
            if condition[0] != guard.wanted {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn value(&mut self, scope: &mut Scope, value: Value) -> Result<Value> {
        let copy = if let Some(norm) = scope.waiting.remove(&value) {
            let result = norm.result(&mut self.builder, norm.x)?;
            self.norms.insert(result, norm);
            result
        } else if let Some(&copy) = scope.values.get(&value) {
            copy
        } else {
            self.builder.constant(scope.source.constants[&value].clone())
        };
        scope.values.insert(value, copy);
        Ok(copy)
    }

    /// The one element of an input if that is a constant, or `usual` if it is left out.
    fn known(
        &mut self,
        scope: &mut Scope,
        input: Option<Value>,
        usual: f32,
    ) -> Result<Option<f32>> {
        let Some(input) = input else { return Ok(Some(usual)) };
        let copy = self.value(scope, input)?;
        Ok(if self.builder.len(copy) == 1 { self.builder.list(Some(copy))?.pop() } else { None })
    }

    /// Makes a node part of the batch norm before it, if it can be.
    fn joins_norm(&mut self, scope: &mut Scope, node: &Node) -> Result<bool> {
        let is_open = |at: usize| {
            node.input(at).is_some_and(|it| {
                scope.uses[&it] == 1
                    && scope.waiting.get(&it).is_some_and(|norm| norm.bounds.is_none())
            })
        };
        let Some((at, input)) =
            (0..2).find(|&at| is_open(at)).and_then(|at| Some((at, node.input(at)?)))
        else {
            return Ok(false);
        };
        let (mut residual, mut bounds) = (scope.waiting[&input].residual, None);
        match (&node.op, node.input(1 - at)) {
            (Op::Activation(activation), _) if activation.bounds().is_some() => {
                bounds = activation.bounds()
            }
            // As exporters write ReLU6.
            (Op::Clip, _) if at == 0 => {
                bounds = self.known(scope, node.input(1), f32::NEG_INFINITY)?.zip(self.known(
                    scope,
                    node.input(2),
                    f32::INFINITY,
                )?);
                if bounds.is_none() {
                    return Ok(false);
                }
            }
            (Op::Add, Some(other)) if residual.is_none() => {
                let other = self.value(scope, other)?;
                if self.builder.shape(other) != self.builder.shape(scope.waiting[&input].x) {
                    return Ok(false);
                }
                residual = Some(other);
            }
            _ => return Ok(false),
        }
        let joined = scope.waiting.remove(&input).map(|norm| Norm { residual, bounds, ..norm });
        scope.waiting.extend(joined.map(|norm| (node.outputs[0], norm)));
        Ok(true)
    }

    fn node(&mut self, scope: &mut Scope, node: &Node, mode: &Mode) -> Result<()> {
        let inputs =
            node.inputs.iter().map(|input| input.map(|it| self.value(scope, it)).transpose());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let (given, b) = (Vec::from_iter(inputs.iter().flatten().copied()), &mut self.builder);
        b.name.clone_from(&node.name);
        let are_constant = |values: &[Value]| values.iter().all(|&it| b.known(it).is_some());
        let outputs = match &node.op {
            &Op::BatchNorm(op::Norm { epsilon, .. })
            | &Op::TrainingBatchNorm(op::TrainingBatchNorm { epsilon, .. }) => {
                // With constant weights, it folds into the convolution before it.
                if (mode.momentum)(node).is_none()
                    && (are_constant(&given[1..]) || b.type_of(given[0]) != ElementType::F32)
                {
                    let result =
                        b.apply(Op::BatchNorm(op::Norm::new().epsilon(epsilon)), &given)?;
                    scope
                        .values
                        .extend(node.outputs.iter().copied().zip([result, given[3], given[4]]));
                    return Ok(());
                }
                let (norm, statistics) =
                    Norm::new(b, &given, epsilon, (mode.momentum)(node), &mut self.averages)?;
                scope.values.extend(node.outputs[1..].iter().copied().zip(statistics));
                scope.waiting.insert(node.outputs[0], norm);
                return Ok(());
            }
            Op::Dropout { .. } if !mode.has_dropout || b.list::<f32>(inputs[1])? == [0.0] => {
                let (kept, shape) = (b.constant(Tensor::scalar(true).into()), b.size(given[0]));
                vec![given[0], b.expand(kept, &shape)?]
            }
            Op::Conv(_) | Op::ConvTranspose(_) => vec![conv::planar(b, &node.op, &given)?],
            // The result of a branch.
            Op::Identity if !node.guards.is_empty() => given,
            Op::Loop(_) if !mode.has_dropout => {
                b.several(with_subgraphs_for_inference(&node.op, &HashMap::new())?, &inputs)?
            }
            op => b.several(op.clone(), &inputs)?,
        };
        scope.values.extend(node.outputs.iter().copied().zip(outputs));
        Ok(())
    }
}
