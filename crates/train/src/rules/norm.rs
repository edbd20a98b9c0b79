//! The gradients of softmax, and of the norms that keep each sample to itself.

use super::*;

/// `p * (g - sum(g * p))`, for `p` that sums to one along an axis.
pub(super) fn through_softmax(b: &mut Builder, p: Value, g: Value, axis: usize) -> Result<Value> {
    let expected = b.mul(g, p).and_then(|it| b.sum(it, &[axis]))?;
    b.sub(g, expected).and_then(|it| b.mul(it, p))
}

/// The softmax of a wholly masked row is NaN, which exporters then replace by zeros. Its scores get
/// no gradient. If the NaN is not replaced, the loss shows it.
fn zero_where_undefined(b: &mut Builder, p: Value) -> Result<Value> {
    let is_undefined = b.apply(Op::IsNan, &[p])?;
    let zero = b.number(0.0);
    b.apply(Op::Where, &[is_undefined, zero, p])
}

pub(super) fn softmax(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (Op::Softmax { axis } | Op::LogSoftmax { axis }) = node.op else { return Ok(()) };
    let (axis, y) = (axis_of(axis, b.shape(g).len()), node.outputs[0]);
    b.give(node.input(0), |b| {
        if let Op::Softmax { .. } = node.op {
            let p = zero_where_undefined(b, y)?;
            return through_softmax(b, p, g, axis);
        }
        let (p, total) = (b.apply(Op::Exp, &[y])?, b.sum(g, &[axis])?);
        let p = zero_where_undefined(b, p)?;
        b.mul(p, total).and_then(|it| b.sub(g, it))
    })
}

/// `x` normalised over `axes`, and the reciprocal of its deviation.
fn normalised(b: &mut Builder, x: Value, axes: &[usize], epsilon: f32) -> Result<[Value; 2]> {
    let centred = b.reduce(Reduction::Mean, x, axes).and_then(|mean| b.sub(x, mean))?;
    let variance = b.mul(centred, centred).and_then(|it| b.reduce(Reduction::Mean, it, axes))?;
    let inverse = inverse_deviation(b, variance, epsilon)?;
    Ok([b.mul(centred, inverse)?, inverse])
}

pub(super) fn inverse_deviation(b: &mut Builder, variance: Value, epsilon: f32) -> Result<Value> {
    let deviation = b.by(Op::Add, variance, epsilon).and_then(|it| b.apply(Op::Sqrt, &[it]))?;
    b.apply(Op::Reciprocal, &[deviation])
}

/// `(g - mean(g) - unit * mean(g * unit)) * inverse`, where `g` is the gradient of `unit`.
fn through_normalised(
    b: &mut Builder,
    [unit, inverse]: [Value; 2],
    g: Value,
    axes: &[usize],
) -> Result<Value> {
    let mean = b.reduce(Reduction::Mean, g, axes)?;
    let along = b.mul(g, unit).and_then(|it| b.reduce(Reduction::Mean, it, axes))?;
    let (centred, along) = (b.sub(g, mean)?, b.mul(unit, along)?);
    b.sub(centred, along).and_then(|it| b.mul(it, inverse))
}

pub(super) fn layer_norm(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (Op::LayerNorm(options), rank) = (&node.op, b.shape(g).len()) else { return Ok(()) };
    let (axes, x) = (Vec::from_iter(axis_of(options.axis, rank)..rank), b.operand(node, 0)?);
    let parts @ [unit, _] = normalised(b, x, &axes, options.epsilon)?;
    b.give(node.input(1), |b| b.mul(g, unit))?;
    b.give(node.input(2), |_| Ok(g))?;
    b.give(node.input(0), |b| {
        let scaled = node.input(1).map_or(Ok(g), |scale| b.mul(g, scale))?;
        through_normalised(b, parts, scaled, &axes)
    })
}

pub(super) fn group_norm(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let shape = b.size(g);
    let (groups, epsilon) = match &node.op {
        Op::GroupNorm(options) => (options.groups, options.epsilon),
        Op::InstanceNorm(options) => (shape[1], options.epsilon),
        _ => return Ok(()),
    };
    let grouped = [shape[0], groups, shape[1] / groups, shape[2..].iter().product()];
    let (x, g) =
        (b.operand(node, 0).and_then(|x| b.reshape(x, &grouped))?, b.reshape(g, &grouped)?);
    let parts @ [unit, _] = normalised(b, x, &[2, 3], epsilon)?;
    // A parameter has a value for each channel, or for each group.
    let [scale, bias] =
        [1, 2].map(|position| [groups, b.input_shape(node, position)[0] / groups, 1]);
    let flat = |b: &mut Backward, term, own: [usize; 3]| {
        b.sum_to(term, &own).and_then(|it| b.reshape(it, &[own[0] * own[1]]))
    };
    b.give(node.input(1), |b| b.mul(g, unit).and_then(|it| flat(b, it, scale)))?;
    b.give(node.input(2), |b| flat(b, g, bias))?;
    b.give(node.input(0), |b| {
        let scale = b.operand(node, 1).and_then(|it| b.reshape(it, &scale))?;
        let scaled = b.mul(g, scale)?;
        through_normalised(b, parts, scaled, &[2, 3]).and_then(|it| b.reshape(it, &shape))
    })
}

/// Any other batch norm has become a [`Norm`](super::batch_norm::Norm).
pub(super) fn constant_batch_norm(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (Op::BatchNorm(options), shape) = (&node.op, b.size(g)) else { return Ok(()) };
    // A vector has one channel.
    let channels = shape.get(1).copied().unwrap_or(1);
    let along = Vec::from_iter((1..shape.len()).map(|axis| if axis == 1 { channels } else { 1 }));
    let [gain, mean, variance] = [1, 3, 4].map(|at| {
        b.operand(node, at)
            .and_then(|it| b.cast(it, ElementType::F32))
            .and_then(|it| b.reshape(it, &along))
    });
    let (gain, mean, inverse) = (gain?, mean?, inverse_deviation(b, variance?, options.epsilon)?);
    let flat =
        |b: &mut Backward, term| b.sum_to(term, &along).and_then(|it| b.reshape(it, &[channels]));
    b.give(node.input(1), |b| {
        let unit =
            b.operand(node, 0).and_then(|x| b.sub(x, mean)).and_then(|it| b.mul(it, inverse))?;
        b.mul(g, unit).and_then(|it| flat(b, it))
    })?;
    b.give(node.input(2), |b| flat(b, g))?;
    b.give(node.input(0), |b| b.mul(gain, inverse).and_then(|scale| b.mul(g, scale)))
}

/// With `y = x / base^beta` and `base = bias + alpha * mean(x²)` over a window of channels.
pub(super) fn local_response(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (Op::LocalResponseNorm(options), shape) = (&node.op, b.size(g)) else { return Ok(()) };
    let (size, planes) = (options.size, [shape[0], 1, shape[1], shape[2..].iter().product()]);
    let mean = |b: &mut Backward, x, before: usize| {
        let padding = op::Padding::Explicit(vec![(before, size - 1 - before), (0, 0)]);
        let pool =
            Op::AveragePool(op::Pool::new().size([size, 1]).padding(padding).count_padding(true));
        b.reshape(x, &planes)
            .and_then(|it| b.apply(pool, &[it]))
            .and_then(|it| b.reshape(it, &shape))
    };
    b.give(node.input(0), |b| {
        let x = b.operand(node, 0)?;
        let base = b
            .mul(x, x)
            .and_then(|it| mean(b, it, (size - 1) / 2))
            .and_then(|it| b.affine(it, options.alpha, options.bias))?;
        let direct = b.by(Op::Pow, base, options.beta).and_then(|it| b.div(g, it))?;
        let shared = b
            .mul(g, node.outputs[0])
            .and_then(|it| b.div(it, base))
            .and_then(|it| mean(b, it, size / 2))?;
        let shared = b
            .mul(shared, x)
            .and_then(|it| b.by(Op::Mul, it, 2.0 * options.alpha * options.beta))?;
        b.sub(direct, shared)
    })
}
