//! The gradients of operations that move elements without computing.

use super::*;

pub(super) fn reshape(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let shape = b.input_shape(node, 0);
    if b.type_of(node.outputs[0]) != ElementType::F32 {
        return Err(node.refusal(format!(
            "it gives {}, and gradients are of f32",
            b.type_of(node.outputs[0])
        )));
    }
    b.give(node.input(0), |b| b.reshape(g, &shape))
}

pub(super) fn rearrange(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let inverse = match node.op.clone() {
        Op::Transpose(order) => Op::Transpose(
            (0..order.len()).filter_map(|axis| order.iter().position(|&it| it == axis)).collect(),
        ),
        Op::MoveAxis { from, to } => Op::MoveAxis { from: to, to: from },
        Op::DepthToSpace(blocks) => Op::SpaceToDepth(blocks),
        Op::SpaceToDepth(blocks) => Op::DepthToSpace(blocks),
        its_own => its_own,
    };
    b.give(node.input(0), |b| Ok(b.several(inverse, &[&[Some(g)], &node.inputs[1..]].concat())?[0]))
}

pub(super) fn tile(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (shape, tiled) = (b.input_shape(node, 0), b.size(g));
    b.give(node.input(0), |b| {
        let apart = b.reshape(
            g,
            &Vec::from_iter(shape.iter().zip(tiled).flat_map(|(&size, all)| [all / size, size])),
        )?;
        let sums = b.sum(apart, &Vec::from_iter((0..shape.len()).map(|axis| 2 * axis)))?;
        b.reshape(sums, &shape)
    })
}

pub(super) fn slice(b: &mut Backward, node: &Node, mut g: Value) -> Result<()> {
    let (shape, [starts, axes, steps]) =
        (b.input_shape(node, 0), [1, 3, 4].map(|at| b.list::<i64>(node.input(at))));
    let (starts, axes, steps) = (starts?, axes?, steps?);
    b.give(node.input(0), |b| {
        for (at, start) in starts.into_iter().enumerate() {
            let (axis, step) = (
                axes.get(at).map_or(at, |&axis| axis_of(axis, shape.len())),
                steps.get(at).copied().unwrap_or(1),
            );
            let size = shape[axis] as i64;
            let mut start = (if start < 0 { start + size } else { start }).clamp(0, size - 1);
            if step < 0 {
                start += (b.shape(g)[axis] as i64 - 1) * step;
                g = b.flip(g, axis)?;
            }
            g = b.spread(g, axis, start, step.unsigned_abs() as usize, shape[axis])?;
        }
        Ok(g)
    })
}

pub(super) fn split(b: &mut Backward, node: &Node, _: Value) -> Result<()> {
    let Op::Split { axis, .. } = node.op else { return Ok(()) };
    b.give(node.input(0), |b| {
        let parts = node
            .outputs
            .iter()
            .map(|&part| b.gradient_or_zeros(part))
            .collect::<Result<Vec<_>>>()?;
        b.apply(Op::Concat { axis }, &parts)
    })
}

pub(super) fn concat(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let Op::Concat { axis } = node.op else { return Ok(()) };
    let (axis, mut part) = (axis_of(axis, b.shape(g).len()), 0..0);
    node.inputs.iter().flatten().try_for_each(|&input| {
        part = part.end..part.end + b.shape(input)[axis];
        b.give(input, |b| b.slice(g, axis, part.clone(), 1))
    })
}
