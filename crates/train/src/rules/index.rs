//! The gradients of gathers, which are scatters, and the reverse.

use super::*;

const SUM: Option<Reduction> = Some(Reduction::Sum);

/// Zeros of `shape`, with `g` added at some indices.
pub(super) fn scattered(
    b: &mut Builder,
    op: Op,
    shape: &[usize],
    indices: Value,
    g: Value,
) -> Result<Value> {
    let zeros = b.full(0.0, shape)?;
    b.apply(op, &[zeros, indices, g])
}

pub(super) fn gather(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (Op::Gather { axis }, shape) = (&node.op, b.input_shape(node, 0)) else { return Ok(()) };
    let (axis, indices) = (axis_of(*axis, shape.len()), b.operand(node, 1)?);
    let ([outer, inner], count) =
        ([&shape[..axis], &shape[axis + 1..]].map(|it| it.iter().product()), b.len(indices));
    b.give(node.input(0), |b| {
        if let &[index] = &b.list::<i64>(Some(indices))?[..] {
            let slice = b.reshape(g, &[&shape[..axis], &[1], &shape[axis + 1..]].concat())?;
            return b.spread(slice, axis, index.rem_euclid(shape[axis] as i64), 1, shape[axis]);
        }
        let (slices, indices) =
            (b.reshape(g, &[outer, count, inner])?, b.reshape(indices, &[count, 1])?);
        let slices = b.move_axis(slices, 1, 0)?;
        let sums = scattered(b, Op::ScatterNd(SUM), &[shape[axis], outer, inner], indices, slices)?;
        b.move_axis(sums, 0, 1).and_then(|sums| b.reshape(sums, &shape))
    })
}

pub(super) fn gather_elements(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (axis, indices) = match &node.op {
        Op::TopK(options) => (options.axis, node.outputs[1]),
        Op::GatherElements { axis } => (*axis, b.operand(node, 1)?),
        _ => return Ok(()),
    };
    let shape = b.input_shape(node, 0);
    b.give(node.input(0), |b| {
        scattered(b, Op::ScatterElements { axis, reduction: SUM }, &shape, indices, g)
    })
}

pub(super) fn gather_nd(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (Op::GatherNd { batch_axes }, shape) = (&node.op, b.input_shape(node, 0)) else {
        return Ok(());
    };
    b.give(node.input(0), |b| {
        // A scatter has no shared axes, so their positions become coordinates.
        let (mut picks, mut parts) = (b.input_shape(node, 1), Vec::new());
        picks.iter_mut().last().into_iter().for_each(|last| *last = 1);
        for axis in 0..*batch_axes {
            let along = Vec::from_iter(
                (axis..picks.len()).map(|at| if at == axis { picks[at] } else { 1 }),
            );
            let positions = b.integers(0..picks[axis]).and_then(|it| b.reshape(it, &along))?;
            parts.push(b.expand(positions, &picks)?);
        }
        parts.push(b.operand(node, 1).and_then(|it| b.cast(it, ElementType::I64))?);
        let indices = b.apply(Op::Concat { axis: -1 }, &parts)?;
        scattered(b, Op::ScatterNd(SUM), &shape, indices, g)
    })
}

pub(super) fn scatter(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (gather, adds) = match node.op {
        Op::ScatterElements { axis, reduction } => (Op::GatherElements { axis }, reduction == SUM),
        _ => (Op::GatherNd { batch_axes: 0 }, node.op == Op::ScatterNd(SUM)),
    };
    let (indices, updates) = (b.operand(node, 1)?, b.input_shape(node, 2));
    b.give(node.input(0), |b| {
        if adds {
            Ok(g)
        } else {
            b.full(0.0, &updates).and_then(|zeros| b.apply(node.op.clone(), &[g, indices, zeros]))
        }
    })?;
    b.give(node.input(2), |b| b.apply(gather, &[g, indices]))
}
