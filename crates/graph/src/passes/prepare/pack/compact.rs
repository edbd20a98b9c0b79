//! Packs the weights of products and lookups that are smaller than `f32`, at the size that they have.
//!
//! These are the weights of [`Op::BlockMatMul`] and [`Op::BlockGather`], constants that are
//! dequantised in blocks, and constants in half precision. The last two reach their node through a
//! Dequantize or a Cast, so this pass must run before those are folded.
//!
//! The pass also packs the weights of every product that are still deferred.

use std::collections::HashMap;

use bandwise_matmul::Activations;
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

use super::jobs::JobList;
use super::sharing::SharedWeights;
use super::{Form, Job, int8_form};
use crate::error::{Fault, Result};
use crate::ir::op::{BlockQuantization, Quantization};
use crate::ir::operators::blocks::{BlockFormat, LEVELS, SCALES};
use crate::ir::{Graph, Op, SourceNode};
use crate::options::Options;
use crate::passes::prepare::WEIGHTS;
use crate::passes::prepare::constant::{Constant, ConstantFinder, is_half};
use crate::passes::prepare::liveness::prune;
use crate::passes::prepare::tying::{insert_after, read_packed_table};

/// The input of a Dequantize that holds the scales. The zero points follow them.
const DEQUANTIZE_SCALES: usize = 1;
/// The most casts and transposes between a node and the source of its weights.
const MAX_TRACED_NODES: usize = 8;
/// Shorter blocks would take more memory in panels, where they are padded, than in floats.
const MIN_DEQUANTIZED_BLOCK: usize = 8;

/// Whether a graph may have weights for [`pack_compact`].
pub(in crate::passes::prepare) fn may_have_compact_weights(graph: &Graph) -> bool {
    let has_such_node = graph.nodes.iter().any(|node| match &node.op {
        Op::BlockMatMul(_) | Op::BlockGather(_) | Op::Deferred(_) => true,
        Op::Dequantize(options) => options.block > 0,
        _ => false,
    });
    has_such_node || graph.constants.iter().flatten().any(|tensor| is_half(tensor.element_type()))
}

/// Packs compact weights, and drops the nodes that would have widened them.
pub(in crate::passes::prepare) fn pack_compact(
    graph: &mut Graph,
    options: &Options,
    shared: &mut SharedWeights,
) -> Result<()> {
    let finder = Finder::new(graph);
    let mut products = Vec::new();
    let mut lookups = Vec::new();
    for (position, node) in graph.nodes.iter().enumerate() {
        if let Some(job) = finder.product_job(node).map_err(|fault| node.blame(fault))? {
            products.push((position, job));
        } else if let Some(job) = finder.lookup_job(node).map_err(|fault| node.blame(fault))? {
            lookups.push((position, job));
        }
    }

    let mut jobs = JobList::default();
    for (position, job) in products {
        let node = &mut graph.nodes[position];
        if node.op == Op::MatMulInteger {
            node.inputs[WEIGHTS] = None;
        } else {
            node.op = Op::MatMul;
            node.inputs = vec![node.input(0), None];
        }
        jobs.add(job, node.outputs[0]);
    }

    let mut casts = HashMap::new();
    for (position, job) in lookups {
        if let Some(cast) = read_packed_table(graph, position) {
            casts.insert(position, cast);
        }
        // A lookup can share the weights of a product, whatever that does with its activations.
        let twin = with_int8_activations(&job).filter(|twin| jobs.contains(twin));
        jobs.add(twin.unwrap_or(job), graph.nodes[position].outputs[0]);
    }
    insert_after(graph, casts);

    // After this, the jobs are the only owners of the weights that nothing else reads.
    prune(graph);
    jobs.run(graph, options, shared)
}

/// The job that packs the same blocks for a product with int8 activations.
fn with_int8_activations(job: &Job) -> Option<Job> {
    let Form::Blocks(mut format) = job.form else { return None };
    format.activations = Activations::Int8;
    Some(Job { form: Form::Blocks(format), ..job.clone() })
}

/// Finds the compact weights of a graph's nodes.
struct Finder<'a> {
    graph: &'a Graph,
    constants: ConstantFinder,
    /// For each value, the node whose first output it is.
    producers: Vec<Option<&'a SourceNode>>,
}

/// Where a matrix comes from, if the casts and the transposes on its way are passed over.
struct Origin {
    value: usize,
    is_transposed: bool,
    /// The half-precision type that the matrix is cast to on its way, if there is one.
    rounded_to: Option<ElementType>,
}

impl<'a> Finder<'a> {
    fn new(graph: &'a Graph) -> Self {
        let mut producers = vec![None; graph.types.len()];
        for node in &graph.nodes {
            producers[node.outputs[0]] = Some(node);
        }
        Self { graph, constants: ConstantFinder::new(graph), producers }
    }

    /// The job for a node that is a product with compact weights.
    fn product_job(&self, node: &SourceNode) -> Result<Option<Job>, Fault> {
        match &node.op {
            Op::BlockMatMul(options) => self.blocks_job(node, options),
            Op::MatMul => Ok(self.matmul_job(node)),
            Op::MatMulInteger => self.deferred_int8_job(node),
            _ => Ok(None),
        }
    }

    /// The job for a node that looks up rows of a table in blocks.
    fn lookup_job(&self, node: &SourceNode) -> Result<Option<Job>, Fault> {
        match &node.op {
            Op::BlockGather(options)
                if cfg!(feature = "quantized") && self.matrix(node.input(LEVELS)).is_some() =>
            {
                self.blocks_job(node, &options.clone().activations(Activations::Float))
            }
            Op::Gather { axis: 0 } => Ok(self.gather_job(node)),
            _ => Ok(None),
        }
    }

    /// The job for a node with the inputs that [`BlockQuantization`] describes, if all are constants.
    fn blocks_job(
        &self,
        node: &SourceNode,
        options: &BlockQuantization,
    ) -> Result<Option<Job>, Fault> {
        let find = |&value: &usize| self.constants.find(self.graph, value);
        let Some(levels) = node.inputs[LEVELS].as_ref().and_then(find) else { return Ok(None) };
        let parameters: Option<Vec<_>> = node.inputs[SCALES..].iter().flatten().map(find).collect();
        let Some(parameters) = parameters else { return Ok(None) };
        let form = Form::Blocks(BlockFormat::new(options, levels.shape(), 1)?);

        let parameters = parameters.into_iter().map(flattened).collect::<Result<_, _>>()?;
        Ok(Some(Job { parameters, ..Job::new(flattened(levels)?, form) }))
    }

    /// The job for an integer product whose weights are deferred.
    fn deferred_int8_job(&self, node: &SourceNode) -> Result<Option<Job>, Fault> {
        let Some(weights) = self.deferred_matrix(node.input(WEIGHTS)) else { return Ok(None) };
        Ok(int8_form(self.graph, node, None)?.map(|form| Job::new(weights, form)))
    }

    fn matmul_job(&self, node: &SourceNode) -> Option<Job> {
        let weights = node.input(WEIGHTS)?;
        if self.graph.types[weights] != ElementType::F32 {
            return None;
        }
        let origin = self.trace(weights)?;
        if let Some(matrix) = self.deferred_matrix(Some(origin.value)) {
            let stored_type = matrix.element_type();
            let is_exact = origin.rounded_to.is_none_or(|half| half == stored_type);
            let fits_f32 = stored_type == ElementType::F32 || is_half(stored_type);
            let form = if origin.is_transposed { Form::TransposedMatrix } else { Form::Matrix };
            return (is_exact && fits_f32).then(|| Job::new(matrix, form));
        }
        if let Some(halves) = self.matrix(Some(origin.value)) {
            let is_exact = origin.rounded_to.is_none_or(|half| half == halves.element_type());
            if !is_half(halves.element_type()) || !is_exact {
                return None;
            }
            let halves = transposed_if(origin.is_transposed, halves)?;
            return Some(Job::new(Constant::Loaded(halves), Form::Matrix));
        }

        // A result in half precision passes on unrounded, and ONNX's has the type of its scales.
        let dequantize = self.producers[origin.value]?;
        let scale_type = self.graph.types[dequantize.input(DEQUANTIZE_SCALES)?];
        if origin.rounded_to.is_some_and(|half| half != scale_type) {
            return None;
        }
        self.dequantized_job(dequantize, !origin.is_transposed)
    }

    fn gather_job(&self, node: &SourceNode) -> Option<Job> {
        let origin = self.trace(node.input(0)?)?;
        // The rows that are looked up are cast to the node's type, so that must be the only rounding.
        let result_type = self.graph.types[node.outputs[0]];
        if origin.rounded_to.unwrap_or(ElementType::F32) != result_type {
            return None;
        }
        self.dequantized_job(self.producers[origin.value]?, origin.is_transposed)
    }

    /// The job for a node that dequantises a constant matrix in blocks. The blocks must lie along the
    /// matrix's rows, or down its columns if it `is_transposed`.
    fn dequantized_job(&self, node: &SourceNode, is_transposed: bool) -> Option<Job> {
        let Op::Dequantize(Quantization { axis, block, .. }) = node.op else { return None };
        let block_axes = if is_transposed { [0, -2] } else { [1, -1] };
        if block < MIN_DEQUANTIZED_BLOCK || !block_axes.contains(&axis) {
            return None;
        }
        let integers = transposed_if(is_transposed, self.matrix(node.input(0))?)?;
        if integers.element_type().size() != 1 {
            return None;
        }

        // Parameters of other shapes are left to the node itself, which broadcasts or refuses them.
        let parameter_shape = [integers.shape()[0], integers.shape()[1].div_ceil(block)];
        let mut parameters = Vec::new();
        for given in self.loaded_constants(&node.inputs[DEQUANTIZE_SCALES..])? {
            let parameter = transposed_if(is_transposed, given)?;
            if parameter.shape() != parameter_shape {
                return None;
            }
            parameters.push(Constant::Loaded(parameter));
        }
        let form = Form::BlockedIntegers { block_len: block };
        Some(Job { parameters, ..Job::new(Constant::Loaded(integers), form) })
    }

    /// Follows a value up through casts between floats, and through transposes of a matrix.
    fn trace(&self, value: usize) -> Option<Origin> {
        let mut origin = Origin { value, is_transposed: false, rounded_to: None };
        for _ in 0..MAX_TRACED_NODES {
            let Some(node) = self.producers[origin.value] else { break };
            match &node.op {
                Op::Identity | Op::Cast(ElementType::F32) => {}
                Op::Cast(to)
                    if is_half(*to) && origin.rounded_to.is_none_or(|half| half == *to) =>
                {
                    origin.rounded_to = Some(*to);
                }
                Op::MatrixTranspose => origin.is_transposed = !origin.is_transposed,
                Op::Transpose(order) if order.is_empty() || order[..] == [1, 0] => {
                    origin.is_transposed = !origin.is_transposed;
                }
                _ => break,
            }
            origin.value = node.input(0)?;
        }
        Some(origin)
    }

    fn constant(&self, value: Option<usize>) -> Option<&'a AnyTensor> {
        self.graph.constants[value?].as_ref()
    }

    /// The tensors of those inputs that are present, if all are constants.
    fn loaded_constants(&self, inputs: &[Option<usize>]) -> Option<Vec<&'a AnyTensor>> {
        inputs.iter().flatten().map(|&value| self.constant(Some(value))).collect()
    }

    /// The tensor of a constant that is a matrix with elements.
    fn matrix(&self, value: Option<usize>) -> Option<&'a AnyTensor> {
        self.constant(value).filter(|tensor| tensor.rank() == 2 && !tensor.is_empty())
    }

    /// A deferred constant that is a matrix with elements.
    fn deferred_matrix(&self, value: Option<usize>) -> Option<Constant> {
        let constant = self.constants.find(self.graph, value?)?;
        let is_matrix = constant.shape().len() == 2 && constant.len() > 0;
        (is_matrix && matches!(constant, Constant::Deferred(_))).then_some(constant)
    }
}

/// A constant in memory as a vector, so that it is the same to the job list whatever shapes its
/// nodes saw it in. A deferred constant has only one shape.
fn flattened(constant: Constant) -> Result<Constant, Fault> {
    match constant {
        Constant::Loaded(tensor) => Ok(Constant::Loaded(tensor.reshape(&[tensor.len()])?)),
        deferred @ Constant::Deferred(_) => Ok(deferred),
    }
}

/// A matrix, or a view of its transpose. A tensor of another rank has no transpose.
fn transposed_if(is_transposed: bool, tensor: &AnyTensor) -> Option<AnyTensor> {
    if !is_transposed {
        return Some(tensor.clone());
    }
    tensor.with_layout(tensor.layout().clone().permute(&[1, 0]).ok()?).ok()
}
