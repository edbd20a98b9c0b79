//! Normalisations.

use super::*;

fn epsilon(node: &mut Node) -> Result<f32> {
    node.float("epsilon", 1e-5)
}

pub(super) fn norm(node: &mut Node) -> Result<Norm> {
    Ok(Norm::new().epsilon(epsilon(node)?))
}

pub(super) fn batch_norm(node: &mut Node) -> Result<Recipe> {
    node.only("spatial", 1)?;
    let (norm, momentum) = (norm(node)?, node.float("momentum", 0.9)?);
    // Before opset 14, naming its further outputs is what puts it in training mode.
    if !(node.flag("training_mode", false)? || node.opset < 14 && node.has_extra_outputs()) {
        return direct(Op::BatchNorm(norm));
    }
    let op = Op::TrainingBatchNorm(
        bandwise_graph::op::TrainingBatchNorm::new().epsilon(norm.epsilon).momentum(1.0 - momentum),
    );
    recipe(move |site| {
        let [_, _, _, old_mean, old_variance] = site.exactly()?;
        let mut results = site.apply_to_inputs(op)?;
        let [mean, variance] = [results.remove(1), results.remove(1)];
        for (old, new) in [(old_mean, mean), (old_variance, variance)] {
            let new = site.cast(new, site.graph.element_type(old)?)?;
            let parts = [site.by(Op::Mul, old, momentum)?, site.by(Op::Mul, new, 1.0 - momentum)?];
            results.push(site.apply(Op::Add, &parts)?);
        }
        results.extend([mean, variance]);
        Ok(results)
    })
}

fn mean_square(site: &mut Site, x: Value, axes: Value) -> Result<Value> {
    let squares = site.apply(Op::Mul, &[x, x])?;
    site.reduce(Reduction::Mean, squares, axes)
}

/// The mean, `x` less that, and the variance.
fn moments(site: &mut Site, x: Value, axes: Value) -> Result<[Value; 3]> {
    let mean = site.reduce(Reduction::Mean, x, axes)?;
    let centred = site.apply(Op::Sub, &[x, mean])?;
    Ok([mean, centred, mean_square(site, centred, axes)?])
}

pub(super) fn mean_variance(node: &mut Node) -> Result<Recipe> {
    let (mut axes, mut divides) = (node.ints("axes")?.unwrap_or(vec![0, 2, 3]), true);
    if node.opset < 9 {
        axes.extend(node.flag("across_channels", false)?.then_some(1));
        divides = node.flag("normalize_variance", true)?;
    }
    let epsilon = node.float("epsilon", 1e-9)?;
    formula(move |site, [x]| {
        let axes = if axes.is_empty() { site.axes_from(x, 0)? } else { site.list(&axes)? };
        let [_, centred, variance] = moments(site, x, axes)?;
        let deviation = site.apply(Op::Sqrt, &[variance])?;
        let deviation = site.by(Op::Add, deviation, epsilon)?;
        if divides { site.apply(Op::Div, &[centred, deviation]) } else { Ok(centred) }
    })
}

/// `x` over the root of its mean square from `axis` on, times `scale`, whose type it takes.
pub(super) fn root_mean_square(
    site: &mut Site,
    [x, scale]: [Value; 2],
    axis: i64,
    epsilon: f32,
) -> Result<Value> {
    let is_double = site.graph.element_type(x)? == ElementType::F64;
    let x = if is_double { x } else { site.cast(x, ElementType::F32)? };
    let axes = site.axes_from(x, axis)?;
    let mean = mean_square(site, x, axes)?;
    let padded = site.by(Op::Add, mean, epsilon)?;
    let root = site.apply(Op::Sqrt, &[padded])?;
    let normalised = site.apply(Op::Div, &[x, root])?;
    let normalised = site.cast(normalised, site.graph.element_type(scale)?)?;
    site.apply(Op::Mul, &[normalised, scale])
}

pub(super) fn rms_norm(node: &mut Node) -> Result<Recipe> {
    node.only("stash_type", 1)?;
    let (axis, epsilon) = (node.optional_int("axis")?.unwrap_or(-1), epsilon(node)?);
    with_inputs(move |site, inputs| root_mean_square(site, inputs, axis, epsilon))
}

/// Scaled by its largest magnitude first, so that no power overflows. All zeros stay zeros.
pub(super) fn lp_norm(node: &mut Node) -> Result<Recipe> {
    let (axis, p) = (node.optional_int("axis")?.unwrap_or(-1), pool::power(node)?);
    formula(move |site, [x]| {
        let (axes, size) = (site.list(&[axis])?, site.apply(Op::Abs, &[x])?);
        let divided = |site: &mut Site, x: Value, by: Value| {
            let is_zero = site.by(Op::Equal, by, 0.0)?;
            let is_usable = site.apply(Op::Not, &[is_zero])?;
            let by = site.keep(is_usable, by, 1.0)?;
            site.apply(Op::Div, &[x, by])
        };
        let largest = site.reduce(Reduction::Max, size, axes)?;
        let is_finite = site.by(Op::Less, largest, f32::INFINITY)?;
        let largest = site.keep(is_finite, largest, 1.0)?;
        let x = divided(site, x, largest)?;
        let norm =
            pool::norm(site, x, p, |site, powers| site.reduce(Reduction::Sum, powers, axes))?;
        divided(site, x, norm)
    })
}

/// Its scale and bias are for each group in opset 18 and for each channel from 21. The graph takes
/// either.
pub(super) fn group_norm(node: &mut Node) -> Result<Recipe> {
    node.only("stash_type", 1)?;
    let groups = node.required("num_groups", Node::size)?;
    direct(Op::GroupNorm(GroupNorm::new().groups(groups).epsilon(epsilon(node)?)))
}

pub(super) fn layer_norm(node: &mut Node) -> Result<Recipe> {
    node.only("stash_type", 1)?;
    direct(Op::LayerNorm(LayerNorm::new().axis(node.axis("axis", -1)?).epsilon(epsilon(node)?)))
}

pub(super) fn local_response_norm(node: &mut Node) -> Result<Recipe> {
    let options = LocalResponseNorm::new()
        .size(node.required("size", Node::size)?)
        .alpha(node.float("alpha", 1e-4)?)
        .beta(node.float("beta", 0.75)?)
        .bias(node.float("bias", 1.0)?);
    direct(Op::LocalResponseNorm(options))
}
