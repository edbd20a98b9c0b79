//! Packs constant weights, in parallel, and frees each original as soon as it is packed.

use std::collections::HashMap;

use bandwise_conv::Geometry;
use bandwise_matmul::Packed;
use bandwise_tensor::Tensor;
use bandwise_tensor::stages::{Cell, VolumeGeometry};
use rayon::prelude::*;

use super::affine::Affine;
use crate::error::{Fault, Result, ensure};
use crate::ir::operators::{conv, recurrent};
use crate::ir::weights::{Weights, elements, flushed};
use crate::ir::{Graph, Op, SourceNode};

/// Packing fewer weights than this is not worth waking a thread.
const GRAIN: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Matrix,
    Filter(VolumeGeometry),
    Recurrent(Cell),
}

/// One tensor to pack, for the nodes at `positions`.
struct Job {
    weights: Tensor<f32>,
    form: Form,
    /// A factor for each output channel.
    scale: Option<Vec<f64>>,
    positions: Vec<usize>,
}

pub(super) fn pack(graph: &mut Graph, mut affines: HashMap<usize, Affine>) -> Result<()> {
    let mut jobs: Vec<Job> = Vec::new();
    let mut shared = HashMap::new();
    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        let Some((value, weights)) = packable(graph, node) else { continue };
        let form = match &node.op {
            Op::MatMul => Form::Matrix,
            Op::Recurrent(options) => Form::Recurrent(options.cell),
            op => Form::Filter(conv::geometry(op, weights.shape()).map_err(|it| node.blame(it))?),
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
            None => *shared.entry((value, form)).or_insert(jobs.len()),
        };
        if job == jobs.len() {
            jobs.push(Job { weights, form, scale, positions: Vec::new() });
        }
        jobs[job].positions.push(position);
        graph.nodes[position].inputs[1] = None;
    }
    // The jobs are now the only owners of weights that nothing else reads.
    super::prune_constants(graph);

    let finish = |mut job: Job| {
        let positions = std::mem::take(&mut job.positions);
        let packed = job.run().map_err(|fault| graph.nodes[positions[0]].blame(fault))?;
        Ok((packed, positions))
    };
    let packed: Vec<(Weights, Vec<usize>)> =
        if jobs.iter().map(|job| job.weights.len()).sum::<usize>() > GRAIN {
            jobs.into_par_iter().with_max_len(1).map(finish).collect::<Result<_>>()?
        } else {
            jobs.into_iter().map(finish).collect::<Result<_>>()?
        };
    for (weights, positions) in packed {
        positions.into_iter().for_each(|at| graph.nodes[at].weights = Some(weights.clone()));
    }
    Ok(())
}

fn packable(graph: &Graph, node: &SourceNode) -> Option<(usize, Tensor<f32>)> {
    let value = node.input(1)?;
    let weights: &Tensor<f32> = graph.constants[value].as_ref()?.typed().ok()?;
    let suits = match node.op {
        Op::MatMul => weights.rank() == 2 && !weights.is_empty(),
        Op::Recurrent(_) => weights.rank() == 3 && !weights.is_empty(),
        Op::Conv(_) | Op::ConvTranspose(_) => true,
        _ => false,
    };
    suits.then(|| (value, weights.clone()))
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
    let bias = graph.push_value(bandwise_storage::ElementType::F32, Some(bias.into()));
    graph.nodes[position].inputs.truncate(2);
    graph.nodes[position].inputs.push(Some(bias));
    Ok(())
}

impl Job {
    fn run(self) -> Result<Weights, Fault> {
        let mut weights = self.weights;
        let geometry = match self.form {
            Form::Matrix => {
                return Ok(Weights::Matrix(Packed::new(flushed(weights)?.view())?.into()));
            }
            Form::Recurrent(cell) => return recurrent::pack(flushed(weights)?.view(), cell),
            Form::Filter(geometry) => geometry,
        };
        if let Some(scale) = &self.scale {
            let (run, channels) = channel_runs(weights.shape(), geometry.planar);
            for (values, channel) in elements(&mut weights)?.chunks_exact_mut(run).zip(channels) {
                values.iter_mut().for_each(|it| *it = (f64::from(*it) * scale[channel]) as f32);
            }
        }
        conv::pack(flushed(weights)?.view(), geometry)
    }
}

/// Cuts row-major weights into runs that serve one output channel: their length, and the channel
/// of each.
pub(super) fn channel_runs(
    shape: &[usize],
    geometry: Geometry,
) -> (usize, impl Iterator<Item = usize> + use<>) {
    let [whole, per_group] = [shape[0], shape[1]];
    let channel = move |at: usize| {
        let group = at / per_group / (whole / geometry.groups);
        if geometry.transposed { group * per_group + at % per_group } else { at }
    };
    (shape[if geometry.transposed { 2 } else { 1 }..].iter().product(), (0..).map(channel))
}
