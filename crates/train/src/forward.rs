//! Copies a graph for concrete shapes, in the form in which it is differentiated.
//!
//! A batch norm is not added where it stands. It is pending until its result is read, so that a sum
//! and a clamp after it can be fused into its one pass.

use std::collections::{HashMap, HashSet};

use bandwise_graph::{Op, Value, op};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::node::Node;
use crate::positions::operand::{LEFT, RIGHT};
use crate::positions::{DATA, dropout_input, norm_input};
use crate::rules::batch_norm::{FusedBatchNorm, Statistics};
use crate::rules::conv;
use crate::source::{Source, with_subgraphs_for_inference};

/// How the layers that differ between training and inference are to be copied.
#[derive(Clone, Copy)]
pub(crate) struct Mode<'a> {
    pub(crate) has_dropout: bool,
    /// Gives a batch norm's momentum if it takes the batch's statistics, and otherwise `None`.
    pub(crate) momentum_of: &'a dyn Fn(&Node) -> Option<f32>,
}

/// A forward pass that has been added to a builder. All its values are the builder's.
pub(crate) struct ForwardPass {
    pub(crate) result: Value,
    /// The batch norms, by their results.
    pub(crate) norms: HashMap<Value, FusedBatchNorm>,
    /// For each running average that is updated, its next value.
    pub(crate) next_averages: HashMap<Value, Value>,
}

/// Adds the nodes of `source` that `result` depends on.
///
/// `given` holds the builder's value for each of the source's inputs, and for each weight that is
/// not to become a constant.
pub(crate) fn add_forward_pass(
    builder: &mut Builder,
    source: &Source,
    given: HashMap<Value, Value>,
    result: Value,
    mode: Mode<'_>,
) -> Result<ForwardPass> {
    let nodes = source.nodes_for(result);
    let mut reader_counts = HashMap::from([(result, 1)]);
    for node in &nodes {
        for &input in node.inputs.iter().flatten() {
            *reader_counts.entry(input).or_default() += 1;
        }
    }

    let mut copier = Copier {
        builder,
        source,
        mode,
        copies: given,
        reader_counts,
        products: HashSet::new(),
        pending_norms: HashMap::new(),
        norms: HashMap::new(),
        next_averages: HashMap::new(),
    };
    for node in nodes {
        if !copier.is_on_taken_branch(node)? {
            continue;
        }
        let is_fused = copier.try_to_fuse(node)?;
        if !is_fused {
            copier.copy_node(node)?;
        }
    }
    let result = copier.copy_of(result)?;
    Ok(ForwardPass { result, norms: copier.norms, next_averages: copier.next_averages })
}

/// What a node after a batch norm adds to the norm's pass.
enum Fusion {
    /// A sum with this value of the builder.
    Residual(Value),
    /// A clamp to these lower and upper bounds.
    Clamp((f32, f32)),
}

/// The state of a copy from a source into a builder.
struct Copier<'a> {
    builder: &'a mut Builder,
    source: &'a Source,
    mode: Mode<'a>,
    /// The builder's value for each of the source's values that has been copied.
    copies: HashMap<Value, Value>,
    /// How often each of the source's values is read.
    reader_counts: HashMap<Value, usize>,
    /// The results of the matrix products that have been added, as values of the builder.
    products: HashSet<Value>,
    /// The batch norms that have not been added yet, by the source's values for their results.
    pending_norms: HashMap<Value, FusedBatchNorm>,
    /// What becomes [`ForwardPass::norms`].
    norms: HashMap<Value, FusedBatchNorm>,
    /// What becomes [`ForwardPass::next_averages`].
    next_averages: HashMap<Value, Value>,
}

impl Copier<'_> {
    /// The builder's value for a value of the source. A pending batch norm or a constant is added
    /// when it is first asked for.
    fn copy_of(&mut self, value: Value) -> Result<Value> {
        let copy = if let Some(norm) = self.pending_norms.remove(&value) {
            let result = norm.forward(self.builder, norm.input)?;
            self.norms.insert(result, norm);
            result
        } else if let Some(&copy) = self.copies.get(&value) {
            copy
        } else {
            self.builder.constant(self.source.constants[&value].clone())
        };
        self.copies.insert(value, copy);
        Ok(copy)
    }

    /// Notes the builder's values for some of the source's.
    fn record_copies(&mut self, originals: &[Value], copies: &[Value]) {
        for (&original, &copy) in originals.iter().zip(copies) {
            self.copies.insert(original, copy);
        }
    }

    /// Whether a node lies in no branch, or only in branches that these shapes take.
    fn is_on_taken_branch(&mut self, node: &Node) -> Result<bool> {
        for guard in &node.guards {
            let condition = self.copy_of(guard.condition)?;
            let elements = self.builder.known_elements::<bool>(condition)?;
            let Some(&[holds]) = elements.as_deref() else {
                return Err(Error::Invalid(format!(
                    "node {:?}: in training, a branch must follow from shapes and constants",
                    guard.node_name
                )));
            };
            if holds != guard.wanted {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Makes a node part of the pending batch norm that it reads, if it can be, and says whether it
    /// was. A norm takes at most one residual sum, and after that at most one clamp.
    fn try_to_fuse(&mut self, node: &Node) -> Result<bool> {
        let Some((position, norm_result)) = self.fusable_input(node) else {
            return Ok(false);
        };
        let has_residual = self.pending_norms[&norm_result].residual.is_some();
        let fusion = match &node.op {
            Op::Activation(activation) => activation.bounds().map(Fusion::Clamp),
            // This is how exporters write ReLU6.
            Op::Clip if position == 0 => self.constant_clip_bounds(node)?.map(Fusion::Clamp),
            Op::Add if !has_residual => {
                let other_position = 1 - position;
                let addend = node.input(other_position).expect("a sum has two inputs");
                self.copy_as_residual(addend, norm_result)?.map(Fusion::Residual)
            }
            _ => None,
        };
        let Some(fusion) = fusion else {
            return Ok(false);
        };

        let mut norm = self.pending_norms.remove(&norm_result).expect("the norm is pending");
        match fusion {
            Fusion::Residual(addend) => norm.residual = Some(addend),
            Fusion::Clamp(bounds) => norm.bounds = Some(bounds),
        }
        self.pending_norms.insert(node.outputs[0], norm);
        Ok(true)
    }

    /// Finds an operand that is the result of a pending batch norm with no clamp yet and no other
    /// reader, and returns its position and value.
    fn fusable_input(&self, node: &Node) -> Option<(usize, Value)> {
        /// A sum has two operands, and a clamp has one. Any later input is a bound of a Clip.
        const MAX_OPERANDS: usize = 2;

        node.present_inputs().find(|(position, input)| {
            let is_operand = *position < MAX_OPERANDS;
            let has_one_reader = self.reader_counts[input] == 1;
            let is_unclamped_norm =
                self.pending_norms.get(input).is_some_and(|norm| norm.bounds.is_none());
            is_operand && has_one_reader && is_unclamped_norm
        })
    }

    /// The lower and upper bounds of a Clip, if both are constant numbers.
    fn constant_clip_bounds(&mut self, clip: &Node) -> Result<Option<(f32, f32)>> {
        const MIN: usize = 1;
        const MAX: usize = 2;

        let low = self.constant_number(clip.input(MIN), f32::NEG_INFINITY)?;
        let high = self.constant_number(clip.input(MAX), f32::INFINITY)?;
        Ok(low.zip(high))
    }

    /// The one element of an input if that is a constant, or `default` if the input is left out.
    fn constant_number(&mut self, input: Option<Value>, default: f32) -> Result<Option<f32>> {
        let Some(input) = input else {
            return Ok(Some(default));
        };
        let copy = self.copy_of(input)?;
        if self.builder.element_count(copy) != 1 {
            return Ok(None);
        }
        Ok(self.builder.known_elements::<f32>(copy)?.map(|elements| elements[0]))
    }

    /// The copy of what is added to a pending norm's result, unless either would be broadcast.
    fn copy_as_residual(&mut self, addend: Value, norm_result: Value) -> Result<Option<Value>> {
        let addend = self.copy_of(addend)?;
        let norm_input = self.pending_norms[&norm_result].input;
        let shapes_match = self.builder.shape(addend) == self.builder.shape(norm_input);
        Ok(shapes_match.then_some(addend))
    }

    fn copy_node(&mut self, node: &Node) -> Result<()> {
        let mut inputs = Vec::new();
        for &input in &node.inputs {
            inputs.push(match input {
                Some(input) => Some(self.copy_of(input)?),
                None => None,
            });
        }
        let present_inputs: Vec<Value> = inputs.iter().flatten().copied().collect();
        self.builder.node_name.clone_from(&node.name);

        let outputs = match &node.op {
            Op::BatchNorm(options) => {
                return self.copy_batch_norm(node, &present_inputs, options.epsilon);
            }
            Op::TrainingBatchNorm(options) => {
                return self.copy_batch_norm(node, &present_inputs, options.epsilon);
            }
            Op::Dropout { .. } if self.drops_nothing(&inputs)? => {
                let data = present_inputs[DATA];
                vec![data, self.mask_that_keeps_all(data)?]
            }
            Op::Conv(_) | Op::ConvTranspose(_) => {
                vec![conv::add_planar(self.builder, &node.op, &present_inputs)?]
            }
            Op::MatMul => vec![self.add_product(present_inputs[LEFT], present_inputs[RIGHT])?],
            Op::Add => vec![self.add_sum(present_inputs[LEFT], present_inputs[RIGHT])?],
            // An Identity in a branch, such as the one that hands out its result, needs no node.
            Op::Identity if !node.guards.is_empty() => present_inputs,
            Op::Loop(_) if !self.mode.has_dropout => {
                let op = with_subgraphs_for_inference(&node.op, &HashMap::new())?;
                self.builder.add_node(op, &inputs)?
            }
            op => self.builder.add_node(op.clone(), &inputs)?,
        };
        self.record_copies(&node.outputs, &outputs);
        Ok(())
    }

    /// Adds a matrix product. Weights that are trained are packed for each product, so a batch that
    /// shares them is first laid out as one tall matrix. That copies it only if it is transposed.
    fn add_product(&mut self, mut left: Value, right: Value) -> Result<Value> {
        let shape = self.builder.owned_shape(left);
        let has_runtime_matrix =
            self.builder.rank(right) == 2 && self.builder.known(right).is_none();
        if has_runtime_matrix
            && let [batch @ .., depth] = &shape[..]
            && batch.len() > 1
        {
            let tall = self.builder.reshape(left, &[batch.iter().product(), *depth])?;
            left = self.builder.reshape(tall, &shape)?;
        }
        let product = self.builder.matmul(left, right)?;
        self.products.insert(product);
        Ok(product)
    }

    /// Adds a sum. A product takes only a constant as its bias, but any tensor of its own shape as a
    /// residual. So a bias that is trained is broadcast to that shape, and needs no pass of its own.
    fn add_sum(&mut self, left: Value, right: Value) -> Result<Value> {
        for (product, bias) in [(left, right), (right, left)] {
            let shape = self.builder.owned_shape(product);
            let is_runtime_bias = self.builder.rank(bias) == 1
                && shape.ends_with(self.builder.shape(bias))
                && self.builder.known(bias).is_none();
            if self.products.contains(&product) && is_runtime_bias {
                let residual = self.builder.expand(bias, &shape)?;
                return self.builder.add(product, residual);
            }
        }
        self.builder.add(left, right)
    }

    /// Copies a batch norm, given the copies of its inputs.
    fn copy_batch_norm(&mut self, node: &Node, inputs: &[Value], epsilon: f32) -> Result<()> {
        let momentum = (self.mode.momentum_of)(node);
        let (&data, weights) = inputs.split_first().expect("a batch norm has inputs");
        let has_constant_weights =
            weights.iter().all(|&weight| self.builder.known(weight).is_some());
        let is_f32 = self.builder.type_of(data) == ElementType::F32;

        // A norm that takes the batch's statistics is always fused, since an ordinary one would use
        // the running averages. The fused norm's stages refuse any type but `f32`.
        //
        // Any other norm stays ordinary if its weights are constant, so that it folds into the
        // convolution before it, or if it is of a type that the fused norm would refuse.
        let stays_ordinary = momentum.is_none() && (has_constant_weights || !is_f32);
        let statistics = if stays_ordinary {
            let ordinary_norm = Op::BatchNorm(op::Norm::new().epsilon(epsilon));
            let result = self.builder.apply(ordinary_norm, inputs)?;
            self.copies.insert(node.outputs[0], result);
            Statistics {
                mean: inputs[norm_input::RUNNING_MEAN],
                variance: inputs[norm_input::RUNNING_VARIANCE],
            }
        } else {
            let norm = FusedBatchNorm::new(
                self.builder,
                inputs,
                epsilon,
                momentum,
                &mut self.next_averages,
            )?;
            let statistics = norm.statistics;
            self.pending_norms.insert(node.outputs[0], norm);
            statistics
        };

        // Only a TrainingBatchNorm has its statistics as outputs.
        if let [_result, mean, variance] = node.outputs[..] {
            self.copies.insert(mean, statistics.mean);
            self.copies.insert(variance, statistics.variance);
        }
        Ok(())
    }

    /// Whether a dropout with these inputs is switched off, or has a constant ratio of zero.
    fn drops_nothing(&self, inputs: &[Option<Value>]) -> Result<bool> {
        if !self.mode.has_dropout {
            return Ok(true);
        }
        let Some(ratio) = inputs[dropout_input::RATIO] else {
            return Ok(false);
        };
        Ok(self.builder.known_elements::<f32>(ratio)?.is_some_and(|ratio| ratio == [0.0]))
    }

    fn mask_that_keeps_all(&mut self, data: Value) -> Result<Value> {
        let is_kept = self.builder.constant(Tensor::scalar(true).into());
        let shape = self.builder.owned_shape(data);
        self.builder.expand(is_kept, &shape)
    }
}
