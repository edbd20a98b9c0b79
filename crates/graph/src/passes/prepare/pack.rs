//! Packs constant weights, in parallel, and frees each original as soon as it is packed.

use std::collections::HashMap;

use bandwise_band::raw::map_on_pool;
use bandwise_conv::Geometry;
use bandwise_matmul::Packed;
use bandwise_storage::ElementType;
use bandwise_tensor::stages::{Cell, VolumeGeometry};
use bandwise_tensor::{AnyTensor, Tensor};

use super::affine::{self, Affine, channel_runs};
use crate::error::{Fault, Result, ensure};
use crate::ir::operators::family::{QUANTIZED, within};
use crate::ir::operators::{conv, quantized, recurrent};
use crate::ir::weights::{Weights, elements, flushed};
use crate::ir::{Graph, Op, SourceNode};
use crate::options::{Options, Precision};

/// Packing fewer weights than this is not worth waking a thread.
const GRAIN: usize = 1 << 16;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Form {
    Matrix,
    Filter(VolumeGeometry),
    Recurrent(Cell),
    /// A matrix or a filter of bytes, with their zero points.
    Bytes(Option<Geometry>, Vec<i32>),
}

/// One tensor to pack, for the nodes at `positions`.
struct Job {
    weights: AnyTensor,
    form: Form,
    /// A factor for each output channel.
    scale: Option<Vec<f64>>,
    positions: Vec<usize>,
}

pub(super) fn pack(graph: &mut Graph, options: &Options) -> Result<()> {
    // The graph lacks the absorbed nodes until their factors are in the packed weights, so no other
    // pass may come between the two.
    let mut affines = affine::absorb(graph);
    let mut jobs: Vec<Job> = Vec::new();
    let mut shared = HashMap::new();
    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        let Some((value, weights, form)) = packable(graph, node).map_err(|it| node.blame(it))?
        else {
            continue;
        };
        let affine = affines.remove(&node.outputs[0]);
        if let Some(affine) = &affine {
            absorb_in_bias(graph, position, affine)
                .map_err(|fault| graph.nodes[position].blame(fault))?;
        }
        let scale =
            affine.map(|affine| affine.scale).filter(|scale| scale.iter().any(|&by| by != 1.0));
        let job = match scale {
            Some(_) => jobs.len(),
            None => *shared.entry((value, form.clone())).or_insert(jobs.len()),
        };
        if job == jobs.len() {
            jobs.push(Job { weights, form, scale, positions: Vec::new() });
        }
        jobs[job].positions.push(position);
        graph.nodes[position].inputs[1] = None;
    }
    assert!(affines.is_empty(), "every convolution that absorbs a node has weights to pack");
    // The jobs are now the only owners of weights that nothing else reads.
    super::prune_constants(graph);

    let finish = |mut job: Job| {
        let positions = std::mem::take(&mut job.positions);
        let packed = job.run(options).map_err(|fault| graph.nodes[positions[0]].blame(fault))?;
        Ok((packed, positions))
    };
    let packed: Vec<Result<(Weights, Vec<usize>)>> =
        if jobs.iter().map(|job| job.weights.len()).sum::<usize>() > GRAIN {
            map_on_pool(jobs, finish)
        } else {
            jobs.into_iter().map(finish).collect()
        };
    for packed in packed {
        let (weights, positions) = packed?;
        positions.into_iter().for_each(|at| graph.nodes[at].weights = Some(weights.clone()));
    }
    Ok(())
}

fn packable(graph: &Graph, node: &SourceNode) -> Result<Option<(usize, AnyTensor, Form)>, Fault> {
    let known = |position| graph.constants[node.input(position)?].as_ref();
    let Some((value, weights)) = node.input(1).zip(known(1)) else { return Ok(None) };
    let rank = weights.rank();
    let form = match node.op.layer() {
        Op::MatMul | Op::MatMulInteger if rank == 2 && !weights.is_empty() => Form::Matrix,
        Op::Recurrent(options) if rank == 3 && !weights.is_empty() => Form::Recurrent(options.cell),
        op @ (Op::Conv(_) | Op::ConvTranspose(_) | Op::ConvInteger(_)) => {
            Form::Filter(conv::geometry(op, weights.shape())?)
        }
        _ => return Ok(None),
    };
    if weights.element_type() == ElementType::F32 {
        return Ok(Some((value, weights.clone(), form)));
    }
    let [_, zeros, _] = quantized::parameters(&node.op);
    let is_integer =
        matches!(node.op, Op::ConvInteger(_) | Op::MatMulInteger | Op::IntegerLayer(_));
    if !is_integer || node.input(zeros).is_some() && known(zeros).is_none() {
        return Ok(None);
    }
    // Packing takes a matrix's zero points as those of its columns. Lowering refuses any others.
    let is_one_row = |zeros: &AnyTensor| zeros.shape().iter().rev().skip(1).all(|&len| len == 1);
    if form == Form::Matrix && !known(zeros).is_none_or(is_one_row) {
        return Ok(None);
    }
    let zeros = known(zeros)
        .map_or(Ok(vec![0]), |it| it.cast(ElementType::I32)?.into_typed().map(|it| it.to_vec()))?;
    let geometry = if let Form::Filter(geometry) = form { Some(geometry.planar) } else { None };
    Ok(Some((value, weights.clone(), Form::Bytes(geometry, zeros))))
}

/// Whether a filter is multiplied in `bf16`, if that is asked for. Winograd's method saves more.
fn suits_bf16(shape: &[usize], geometry: Geometry, winograd: bool) -> bool {
    const LEAST_CHANNELS: usize = 16;
    let Geometry { stride, dilation, groups, transposed, .. } = geometry;
    let inputs = if transposed { shape[0] / groups } else { shape[1] };
    let sizes = if stride == [1; 2] { 3..=9 } else { 3..=7 };
    let is_plain =
        groups == 1 && !transposed && dilation == [1; 2] && [[1; 2], [2; 2]].contains(&stride);
    let is_winograd = winograd
        && is_plain
        && shape.len() == 4
        && shape[2..].iter().all(|size| sizes.contains(size));
    shape.len() < 5 && inputs >= LEAST_CHANNELS && inputs % 2 == 0 && !is_winograd
}

/// Gives a convolution a new bias: what `affine` makes of the old one.
fn absorb_in_bias(graph: &mut Graph, position: usize, affine: &Affine) -> Result<(), Fault> {
    let channels = affine.scale.len();
    let mut bias = vec![0.0f32; channels];
    let old = graph.nodes[position].input(2).and_then(|value| graph.constants[value].as_ref());
    if let Some(old) = old {
        let shape = old.shape();
        ensure!(shape == [channels], "its bias has shape {shape:?}, for {channels} channels");
        bias = old.typed()?.to_vec();
    }
    for ((bias, scale), shift) in bias.iter_mut().zip(&affine.scale).zip(&affine.shift) {
        *bias = (f64::from(*bias) * scale + shift) as f32;
    }
    let bias = Tensor::from_vec(bias, &[channels])?;
    let bias = graph.push_value(ElementType::F32, Some(bias.into()));
    graph.nodes[position].inputs.truncate(2);
    graph.nodes[position].inputs.push(Some(bias));
    Ok(())
}

impl Job {
    fn run(self, options: &Options) -> Result<Weights, Fault> {
        let (isa, is_bf16) = (options.isa, QUANTIZED && options.precision == Precision::Bf16);
        let geometry = match self.form {
            Form::Bytes(geometry, zeros) => {
                return within!(QUANTIZED, quantized::pack(isa, &self.weights, geometry, &zeros));
            }
            Form::Matrix if is_bf16 => return quantized::pack(isa, &self.weights, None, &[0]),
            Form::Matrix => {
                return Ok(Weights::Matrix(
                    Packed::new(flushed(self.weights.into_typed()?)?.view())?.into(),
                ));
            }
            Form::Recurrent(cell) => {
                return within!(
                    AUDIO,
                    recurrent::pack(flushed(self.weights.into_typed()?)?.view(), cell)
                );
            }
            Form::Filter(geometry) => geometry,
        };
        let mut weights = self.weights.into_typed()?;
        if let Some(scale) = &self.scale {
            let (run, channels) = channel_runs(weights.shape(), geometry.planar);
            for (values, channel) in elements(&mut weights)?.chunks_exact_mut(run).zip(channels) {
                values.iter_mut().for_each(|it| *it = (f64::from(*it) * scale[channel]) as f32);
            }
        }
        if is_bf16 && suits_bf16(weights.shape(), geometry.planar, options.winograd) {
            return quantized::pack(isa, &weights.into(), Some(geometry.planar), &[0]);
        }
        conv::pack(flushed(weights)?.view(), geometry)
    }
}
