//! The gradients of pools, resizes and padding.
//!
//! All but the max pool are linear along each axis on its own. Their weights are read off by
//! running the operator itself on unit vectors, so its many options need no second description.

use bandwise_band::PadMode;
use bandwise_graph::op::{Aspect, Padding};
use bandwise_graph::{Model, Options, raw};
use bandwise_tensor::Tensor;

use super::*;
use crate::error::require;
use crate::stages;

/// Takes `g` back along one axis, from which `operator` made it of `len` elements. That is given
/// `[1, lines, len]`.
fn transposed(
    b: &mut Builder,
    g: Value,
    axis: usize,
    len: usize,
    operator: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    const MOST_LINES: usize = 256;
    /// Reading the weights off takes time in the square of the length.
    const LONGEST_AXIS: usize = 1 << 15;
    require!(
        len <= LONGEST_AXIS,
        Invalid,
        "node {:?}: its axis {axis} is {len} long, and the limit is {LONGEST_AXIS}",
        b.name
    );
    let (mut probe, lines) = (Builder::new(&Options::new())?, len.min(MOST_LINES));
    let units = probe.input("units", ElementType::F32, &[1, lines, len])?;
    let responses = operator(&mut probe, units)?;
    probe.graph.output("responses", responses)?;
    let (model, mut shape, mut taps) =
        (Model::new(probe.finish(), Options::new())?, b.size(g), Vec::new());
    for first in (0..len).step_by(lines) {
        let mut units = vec![0f32; lines * len];
        (first..len).take(lines).for_each(|at| units[(at - first) * len + at] = 1.0);
        let responses = model
            .run([("units", &Tensor::from_vec(units, &[1, lines, len])?)])?
            .tensor::<f32>("responses")?
            .to_vec();
        let reached = |response: &[f32]| {
            Vec::from_iter(
                response.iter().copied().enumerate().filter(|&(_, weight)| weight != 0.0),
            )
        };
        taps.extend(responses.chunks(shape[axis]).take(len - first).map(reached));
    }
    if shape[axis] == len && taps.iter().enumerate().all(|(at, taps)| taps[..] == [(at, 1.0)]) {
        return Ok(g);
    }
    // With the channels last, every other axis has vectors behind it.
    let moves = axis >= 2;
    let g = if moves { b.move_axis(g, 1, -1)? } else { g };
    let axis = axis - usize::from(moves);
    shape = b.size(g);
    let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(|it| it.iter().product());
    let lines = b.reshape(g, &[outer, std::mem::replace(&mut shape[axis], len), inner])?;
    let [sums] = b.stage(stages::weighted_sums(taps), &[lines], &[outer, len, inner])?;
    let sums = b.reshape(sums, &shape)?;
    if moves { b.move_axis(sums, -1, 1) } else { Ok(sums) }
}

pub(super) fn average_pool(b: &mut Backward, node: &Node, mut g: Value) -> Result<()> {
    let (Op::AveragePool(options), shape) = (&node.op, b.input_shape(node, 0)) else {
        return Ok(());
    };
    b.give(node.input(0), |b| {
        for (axis, window) in (2..).zip(raw::pool_windows(options, &shape[2..])?) {
            let padding = Padding::Explicit(vec![(window.pad_before, window.pad_after)]);
            let own = options
                .clone()
                .size([window.size])
                .strides([window.stride])
                .dilations([window.dilation])
                .padding(padding);
            g = transposed(b, g, axis, shape[axis], |probe, units| {
                probe.apply(Op::AveragePool(own), &[units])
            })?;
        }
        Ok(g)
    })
}

pub(super) fn resize(b: &mut Backward, node: &Node, mut g: Value) -> Result<()> {
    let (Op::Resize(options), shape) = (&node.op, b.input_shape(node, 0)) else { return Ok(()) };
    let (scales, region) = (b.list::<f32>(node.input(1))?, b.list::<f64>(node.input(3))?);
    if scales.is_empty() && options.aspect != Aspect::Stretch {
        return Err(node.refusal("there is no rule for a Resize that keeps proportions"));
    }
    let listed = Vec::from_iter(options.axes.iter().map(|&axis| axis_of(axis, shape.len())));
    let axes = if listed.is_empty() { (0..shape.len()).collect() } else { listed };
    b.give(node.input(0), |b| {
        for (at, &axis) in axes.iter().enumerate() {
            let size = b.shape(g)[axis];
            if size == shape[axis]
                && region.is_empty()
                && scales.get(at).is_none_or(|&scale| scale == 1.0)
            {
                continue;
            }
            g = transposed(b, g, axis, shape[axis], |probe, units| {
                let scale =
                    scales.get(at).map(|&scale| probe.constant(Tensor::from([scale]).into()));
                let size = scale.is_none().then(|| probe.integers([size])).transpose()?;
                let ends = region
                    .get(axes.len() + at)
                    .map(|&end| probe.constant(Tensor::from([region[at], end]).into()));
                Ok(probe.several(
                    Op::Resize(options.clone().axes([2]).fill(0.0)),
                    &[Some(units), scale, size, ends],
                )?[0])
            })?;
        }
        Ok(g)
    })
}

pub(super) fn pad(b: &mut Backward, node: &Node, mut g: Value) -> Result<()> {
    let (&Op::Pad(mode), shape) = (&node.op, b.input_shape(node, 0)) else { return Ok(()) };
    if node.input(2).is_some_and(|value| b.wants(value)) {
        return Err(node.refusal("there is no rule for the value of a Pad"));
    }
    let (pads, axes) = (b.list::<i64>(node.input(1))?, b.list::<i64>(node.input(3))?);
    b.give(node.input(0), |b| {
        for (at, (&before, &after)) in pads
            .iter()
            .zip(&pads[pads.len() / 2..])
            .enumerate()
            .filter(|(_, pair)| *pair != (&0, &0))
        {
            let axis = axes.get(at).map_or(at, |&axis| axis_of(axis, shape.len()));
            g = match mode {
                PadMode::Constant if before >= 0 && after >= 0 => {
                    b.slice(g, axis, before as usize..before as usize + shape[axis], 1)
                }
                PadMode::Constant => b.pad(g, axis, [-before, -after]),
                _ => transposed(b, g, axis, shape[axis], |probe, units| {
                    probe
                        .integers([0, 0, before, 0, 0, after])
                        .and_then(|pads| probe.apply(node.op.clone(), &[units, pads]))
                }),
            }?;
        }
        Ok(g)
    })
}

pub(super) fn max_pool(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (Op::MaxPool(options), shape) = (&node.op, b.input_shape(node, 0)) else { return Ok(()) };
    b.give(node.input(0), |b| {
        let x = b.operand(node, 0)?;
        if let [down, across] = raw::pool_windows(options, &shape[2..])?[..] {
            let sides = [b.move_axis(x, 1, -1)?, b.move_axis(g, 1, -1)?];
            let [sums] = b.stage(
                stages::max_pool_gradient([down, across]),
                &sides,
                &[shape[0], shape[2], shape[3], shape[1]],
            )?;
            return b.move_axis(sums, -1, 1);
        }
        let (indices, [len, count]) = (
            b.apply(Op::MaxPoolIndices { pool: options.clone(), column_major: false }, &[x])?,
            [b.len(x), b.len(g)],
        );
        let (indices, g) = (b.reshape(indices, &[count])?, b.reshape(g, &[count])?);
        let sums = index::scattered(
            b,
            Op::ScatterElements { axis: 0, reduction: Some(Reduction::Sum) },
            &[len],
            indices,
            g,
        )?;
        b.reshape(sums, &shape)
    })
}
