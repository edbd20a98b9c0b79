//! Packs constant weights into the forms that the kernels read.
//!
//! The nodes first hand their weights over to a list of jobs, and the graph drops its own
//! references. The jobs then run in parallel, and each frees its original as soon as it is packed.
//! So a model's weights are never all in memory twice. A job whose weights are deferred reads them
//! itself.

mod buffers;
mod compact;
mod jobs;
mod sharing;

use std::collections::HashMap;
use std::num::FpCategory;

use bandwise_conv::Geometry;
use bandwise_matmul::Packed;
use bandwise_simd::Isa;
use bandwise_simd::dot::{Lane, Unit};
use bandwise_storage::{ElementType, bf16};
use bandwise_tensor::stages::{Cell, VolumeGeometry};
use bandwise_tensor::{AnyTensor, Tensor};

use self::buffers::ReadBuffers;
pub(super) use self::compact::{may_have_compact_weights, pack_compact};
use self::jobs::JobList;
pub(super) use self::sharing::SharedWeights;
use super::affine::{self, Affine, ChannelRuns};
use super::constant::{Constant, is_half};
use super::halves::halved_if_exact;
use super::liveness::prune_constants;
use super::{BIAS, WEIGHTS};
use crate::error::{Fault, Result, ensure};
use crate::ir::operators::blocks::{self, BlockFormat};
use crate::ir::operators::{conv, quantized, recurrent};
use crate::ir::weights::{Weights, elements, flushed};
use crate::ir::{Graph, Op, SourceNode};
use crate::options::{Options, Precision};

/// A matrix with fewer weights than this stays in cache, so halving it gains nothing.
const MIN_HALVED_WEIGHTS: usize = 1 << 16;
/// A deferred matrix of this many floats is halved as it is read, if that is exact. That is slower than
/// halving it as it is packed, but takes a third less memory.
const MIN_WEIGHTS_HALVED_ON_READING: usize = 1 << 24;
/// A matrix is multiplied in `bf16` only if it has this many rows and columns. With fewer, rounding
/// the other operand would cost more than the smaller weights save.
const MIN_BF16_MATRIX_SIDE: usize = 256;
/// A filter is rounded to `bf16` only if it has this many weights. A smaller one would be held in
/// `f32` all the same.
const MIN_BF16_FILTER_WEIGHTS: usize = 1 << 18;
/// The zero points of weights that have none: a single 0, which serves every channel.
const NO_ZERO_POINTS: &[i32] = &[0];

/// Packs the constant weights of each layer, and moves them from its inputs to
/// [`SourceNode::weights`].
pub(super) fn pack(graph: &mut Graph, options: &Options, shared: &mut SharedWeights) -> Result<()> {
    // The graph lacks the absorbed nodes until their factors are in the packed weights, so no other
    // pass may come between absorbing and packing.
    let affines = affine::absorb(graph);
    let jobs = collect_jobs(graph, affines)?;
    // After this, the jobs are the only owners of the weights that nothing else reads.
    prune_constants(graph);
    jobs.run(graph, options, shared)
}

/// What a tensor of weights is packed as.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Form {
    Matrix,
    /// A matrix, from its transpose.
    TransposedMatrix,
    /// A matrix in blocks, from levels that are packed into bytes.
    Blocks(BlockFormat),
    /// A matrix in blocks, from its transpose with an integer in each byte.
    BlockedIntegers {
        block_len: usize,
    },
    Filter(VolumeGeometry),
    Recurrent(Cell),
    /// An int8 filter with this geometry, or an int8 matrix if there is none.
    Int8 {
        geometry: Option<Geometry>,
        zero_points: Vec<i32>,
    },
}

/// One tensor to pack.
#[derive(Clone)]
struct Job {
    weights: Constant,
    form: Form,
    /// The scales of weights in blocks, and then their zero points if they have any.
    parameters: Vec<Constant>,
    /// A factor for each output channel of a filter, to multiply its weights by.
    scale: Option<Vec<f64>>,
}

/// Takes the weights from each node that can have them packed. `affines` has the map that each
/// convolution has absorbed, by its result.
fn collect_jobs(graph: &mut Graph, mut affines: HashMap<usize, Affine>) -> Result<JobList> {
    let mut jobs = JobList::default();
    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        let Some(value) = node.input(WEIGHTS) else { continue };
        let Some(weights) = &graph.constants[value] else { continue };
        let form = packed_form(graph, node, weights).map_err(|fault| node.blame(fault))?;
        let Some(form) = form else { continue };
        let mut job = Job::new(Constant::Loaded(weights.clone()), form);
        let result = node.outputs[0];

        if let Some(affine) = affines.remove(&result) {
            absorb_in_bias(graph, position, &affine)
                .map_err(|fault| graph.nodes[position].blame(fault))?;
            if affine.changes_weights() {
                job.scale = Some(affine.scale);
            }
        }

        jobs.add(job, result);
        graph.nodes[position].inputs[WEIGHTS] = None;
    }

    assert!(affines.is_empty(), "every convolution that absorbs a node has weights to pack");
    Ok(jobs)
}

/// The form in which a node wants its constant weights, or `None` if they are not to be packed.
fn packed_form(
    graph: &Graph,
    node: &SourceNode,
    weights: &AnyTensor,
) -> Result<Option<Form>, Fault> {
    let has_rank = |rank: usize| weights.rank() == rank && !weights.is_empty();
    let form = match node.op.layer() {
        Op::MatMul | Op::MatMulInteger if has_rank(2) => Form::Matrix,
        Op::Recurrent(options) if has_rank(3) => Form::Recurrent(options.cell),
        op @ (Op::Conv(_) | Op::ConvTranspose(_) | Op::ConvInteger(_)) => {
            Form::Filter(conv::geometry(op, weights.shape())?)
        }
        _ => return Ok(None),
    };

    if weights.element_type() == ElementType::F32 || is_half(weights.element_type()) {
        Ok(Some(form))
    } else if matches!(node.op, Op::ConvInteger(_) | Op::MatMulInteger | Op::IntegerLayer(_)) {
        let geometry = if let Form::Filter(geometry) = form { Some(geometry.planar) } else { None };
        int8_form(graph, node, geometry)
    } else {
        Ok(None)
    }
}

/// The form of an integer layer's weights, or `None` if their zero points cannot be packed with
/// them. `geometry` is `None` for a matrix product.
fn int8_form(
    graph: &Graph,
    node: &SourceNode,
    geometry: Option<Geometry>,
) -> Result<Option<Form>, Fault> {
    let index = quantized::parameter_positions(&node.op).weight_zero_points;
    let Some(value) = node.input(index) else {
        return Ok(Some(Form::Int8 { geometry, zero_points: NO_ZERO_POINTS.to_vec() }));
    };
    let Some(zero_points) = &graph.constants[value] else { return Ok(None) };

    // A packed matrix has a zero point for each column, so only their last axis may be longer
    // than 1. Lowering refuses zero points of any other shape.
    let is_one_row = zero_points.shape().iter().rev().skip(1).all(|&len| len == 1);
    if geometry.is_none() && !is_one_row {
        return Ok(None);
    }
    let zero_points = zero_points.cast(ElementType::I32)?.into_typed()?.to_vec();
    Ok(Some(Form::Int8 { geometry, zero_points }))
}

/// Gives the convolution at `position` a new bias, which is what `affine` makes of the old one.
fn absorb_in_bias(graph: &mut Graph, position: usize, affine: &Affine) -> Result<(), Fault> {
    let channels = affine.scale.len();
    let old_bias = graph.nodes[position].input(BIAS);
    let mut bias = match old_bias.and_then(|value| graph.constants[value].as_ref()) {
        Some(tensor) => {
            let shape = tensor.shape();
            ensure!(shape == [channels], "its bias has shape {shape:?}, for {channels} channels");
            tensor.typed::<f32>()?.to_vec()
        }
        None => vec![0.0; channels],
    };
    for (channel, value) in bias.iter_mut().enumerate() {
        *value = affine.apply(channel, *value) as f32;
    }

    let tensor = Tensor::from_vec(bias, &[channels])?;
    let new_bias = graph.push_value(ElementType::F32, Some(tensor.into()));
    let inputs = &mut graph.nodes[position].inputs;
    inputs.truncate(BIAS);
    inputs.push(Some(new_bias));
    Ok(())
}

impl Job {
    fn new(weights: Constant, form: Form) -> Self {
        Self { weights, form, parameters: Vec::new(), scale: None }
    }

    /// All the tensors that the job reads.
    fn tensors(&self) -> impl Iterator<Item = &Constant> {
        std::iter::once(&self.weights).chain(&self.parameters)
    }

    fn run(self, options: &Options, buffers: &ReadBuffers) -> Result<Weights, Fault> {
        let mut reader = buffers.reader();
        let weights = match self.halve_on_reading()? {
            Some(halves) => halves,
            None => reader.read(self.weights)?,
        };
        let mut parameters = Vec::new();
        for parameter in self.parameters {
            parameters.push(reader.read(parameter)?);
        }

        let zero_points = parameters.get(1);
        match self.form {
            Form::Matrix => pack_matrix(weights, options),
            Form::TransposedMatrix => {
                let layout = weights.layout().clone().permute(&[1, 0])?;
                pack_matrix(weights.with_layout(layout)?, options)
            }
            Form::Blocks(format) if cfg!(feature = "quantized") => {
                let packed = format.pack(&weights, &parameters[0], zero_points)?;
                Ok(Weights::Matrix(packed.into()))
            }
            Form::BlockedIntegers { block_len } if cfg!(feature = "quantized") => {
                let scales = &parameters[0];
                let packed = blocks::pack_integers(&weights, scales, zero_points, block_len)?;
                Ok(Weights::Matrix(packed.into()))
            }
            Form::Filter(geometry) => {
                pack_filter(weights, geometry, self.scale.as_deref(), options)
            }
            Form::Recurrent(cell) if cfg!(feature = "audio") => pack_recurrent(weights, cell),
            Form::Int8 { geometry, zero_points } if cfg!(feature = "quantized") => {
                quantized::pack(options.isa, &weights, geometry, &zero_points)
            }
            Form::Blocks(_)
            | Form::BlockedIntegers { .. }
            | Form::Recurrent(_)
            | Form::Int8 { .. } => {
                unreachable!("a graph refuses the operators of a feature that the build lacks")
            }
        }
    }

    /// The weights in 16 bits, if they are a very large deferred matrix of floats that loses nothing.
    fn halve_on_reading(&self) -> Result<Option<AnyTensor>, Fault> {
        let is_matrix = matches!(self.form, Form::Matrix | Form::TransposedMatrix);
        let is_deferred = matches!(self.weights, Constant::Deferred(_));
        if is_matrix && is_deferred && self.weights.len() >= MIN_WEIGHTS_HALVED_ON_READING {
            halved_if_exact(&self.weights)
        } else {
            Ok(None)
        }
    }
}

fn pack_matrix(weights: AnyTensor, options: &Options) -> Result<Weights, Fault> {
    if cfg!(feature = "quantized")
        && options.precision == Precision::Bf16
        && weights.shape().iter().all(|&side| side >= MIN_BF16_MATRIX_SIDE)
    {
        return pack_for_bf16_products(into_floats(weights)?, options.isa);
    }
    let packed = match weights.element_type() {
        ElementType::F16 => Packed::from_f16(weights.typed()?.view())?,
        ElementType::BF16 => pack_bf16(&weights)?,
        _ => pack_floats(weights.into_typed()?)?,
    };
    Ok(Weights::Matrix(packed.into()))
}

/// Packs a matrix for the CPU's own `bf16` products if those are fast, and otherwise for the kernels
/// of floats. Both forms take 16 bits for each weight, and give the same bits.
fn pack_for_bf16_products(weights: Tensor<f32>, isa: Isa) -> Result<Weights, Fault> {
    if Unit::of_bf16(isa).lane() == Lane::Bf16 {
        return quantized::pack(isa, &weights.into(), None, NO_ZERO_POINTS);
    }
    Ok(Weights::Matrix(Packed::for_bf16_products(weights.view())?.into()))
}

/// Packs a matrix of `bf16`. Unlike those of `f16`, its subnormal numbers would still be subnormal
/// when widened, so a matrix that has any goes by way of floats, which are flushed.
fn pack_bf16(weights: &AnyTensor) -> Result<Packed<f32>, Fault> {
    let halves = weights.typed::<bf16>()?;
    if halves.iter().any(|half| half.classify() == FpCategory::Subnormal) {
        return pack_floats(into_floats(weights.clone())?);
    }
    Ok(Packed::from_bf16(halves.view())?)
}

/// Packs a matrix of `f32`. A large one is kept in half precision if that changes none of its values.
fn pack_floats(weights: Tensor<f32>) -> Result<Packed<f32>, Fault> {
    let weights = flushed(weights)?;
    if weights.len() >= MIN_HALVED_WEIGHTS {
        Ok(Packed::halved_if_exact(weights.view())?)
    } else {
        Ok(Packed::new(weights.view())?)
    }
}

/// Weights in `f32`, which are widened if they are in half precision.
fn into_floats(weights: AnyTensor) -> Result<Tensor<f32>, Fault> {
    Ok(weights.cast(ElementType::F32)?.into_typed()?)
}

fn pack_recurrent(weights: AnyTensor, cell: Cell) -> Result<Weights, Fault> {
    recurrent::pack(flushed(into_floats(weights)?)?.view(), cell)
}

/// Packs a filter of floats, after multiplying each output channel's weights by its `scale`.
fn pack_filter(
    weights: AnyTensor,
    geometry: VolumeGeometry,
    scale: Option<&[f64]>,
    options: &Options,
) -> Result<Weights, Fault> {
    let mut weights = into_floats(weights)?;
    if let Some(scale) = scale {
        let runs = ChannelRuns::new(weights.shape(), geometry.planar);
        for (index, run) in elements(&mut weights)?.chunks_exact_mut(runs.run_len).enumerate() {
            let factor = scale[runs.channel_of(index)];
            for weight in run {
                *weight = (f64::from(*weight) * factor) as f32;
            }
        }
    }

    if options.precision == Precision::Bf16 && weights.len() >= MIN_BF16_FILTER_WEIGHTS {
        // Packing then finds that `bf16` holds them all.
        for weight in elements(&mut weights)? {
            *weight = bf16::from_f32(*weight).to_f32();
        }
    }
    conv::pack(flushed(weights)?.view(), geometry)
}
