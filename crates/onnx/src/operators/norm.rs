//! Normalisations.

use super::*;
use crate::types::element_type;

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

/// The type of the statistics that a norm gives as outputs. They are computed in at least `f32`.
fn stash_type(node: &mut Node) -> Result<ElementType> {
    let stated = node.optional_int("stash_type")?.and_then(|code| element_type(code).ok());
    Ok(stated.filter(|stated| stated.is_float()).unwrap_or(ElementType::F32))
}

/// The type in which a norm of `x` computes its statistics.
fn working_type(site: &Site, x: Value, stash: ElementType) -> Result<ElementType> {
    let is_double = stash == ElementType::F64 || site.graph.element_type(x)? == ElementType::F64;
    Ok(if is_double { ElementType::F64 } else { ElementType::F32 })
}

/// `x` over the root of its mean square along `axes`, and the reciprocal of that root.
fn over_root_mean_square(
    site: &mut Site,
    x: Value,
    axes: Value,
    epsilon: f32,
) -> Result<[Value; 2]> {
    let mean = mean_square(site, x, axes)?;
    let padded = site.by(Op::Add, mean, epsilon)?;
    let root = site.apply(Op::Sqrt, &[padded])?;
    Ok([site.apply(Op::Div, &[x, root])?, site.apply(Op::Reciprocal, &[root])?])
}

/// `x` over the root of its mean square from `axis` on, times `scale`, whose type it takes. The
/// reciprocal of that root comes second, in the type `stash`.
pub(super) fn root_mean_square(
    site: &mut Site,
    [x, scale]: [Value; 2],
    axis: i64,
    epsilon: f32,
    stash: ElementType,
) -> Result<[Value; 2]> {
    let x = site.cast(x, working_type(site, x, stash)?)?;
    let axes = site.axes_from(x, axis)?;
    let [normalised, reciprocal] = over_root_mean_square(site, x, axes, epsilon)?;
    let normalised = site.cast(normalised, site.graph.element_type(scale)?)?;
    Ok([site.apply(Op::Mul, &[normalised, scale])?, site.cast(reciprocal, stash)?])
}

/// Only SimplifiedLayerNormalization defines the second output.
pub(super) fn rms_norm(node: &mut Node) -> Result<Recipe> {
    let stash = stash_type(node)?;
    let (axis, epsilon) = (node.optional_int("axis")?.unwrap_or(-1), epsilon(node)?);
    recipe(move |site| Ok(root_mean_square(site, site.exactly()?, axis, epsilon, stash)?.into()))
}

/// `x` normalised along `axes` in `f64`, for which the norms have no kernel, and cast back to its own
/// type. Its mean and the reciprocal of its deviation follow, in `f64`.
fn normalised_in_f64(site: &mut Site, x: Value, axes: Value, epsilon: f32) -> Result<[Value; 3]> {
    let wide = site.cast(x, ElementType::F64)?;
    let mean = site.reduce(Reduction::Mean, wide, axes)?;
    let centred = site.apply(Op::Sub, &[wide, mean])?;
    let [normalised, reciprocal] = over_root_mean_square(site, centred, axes, epsilon)?;
    Ok([site.cast(normalised, site.graph.element_type(x)?)?, mean, reciprocal])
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
    let stash = stash_type(node)?;
    let groups = node.required("num_groups", Node::size)?;
    let epsilon = epsilon(node)?;
    with_inputs(move |site, [x, scale, bias]| {
        if working_type(site, x, stash)? == ElementType::F32 {
            let options = GroupNorm::new().groups(groups).epsilon(epsilon);
            return site.apply(Op::GroupNorm(options), &[x, scale, bias]);
        }
        let groups = site.list(&[groups as i64])?;
        let grouped = in_groups(site, x, groups)?;
        let axes = site.list(&[2i64, 3])?;
        let [mut result, _, _] = normalised_in_f64(site, grouped, axes, epsilon)?;
        let shape = site.shape_of(x)?;
        result = site.reshape(result, shape)?;
        for (op, parameter) in [(Op::Mul, scale), (Op::Add, bias)] {
            let count = site.shape_of(parameter)?;
            let grouped = in_groups(site, result, count)?;
            let parameter = site.along(Op::Unsqueeze, parameter, &[1, 2])?;
            let combined = site.apply(op, &[grouped, parameter])?;
            result = site.reshape(combined, shape)?;
        }
        Ok(result)
    })
}

/// Images as `[batch, groups, channels of each, pixels]`.
fn in_groups(site: &mut Site, x: Value, groups: Value) -> Result<Value> {
    let batch = site.size_of(x, 0)?;
    let channels = site.size_of(x, 1)?;
    let each = site.apply(Op::Div, &[channels, groups])?;
    let sides = site.apply(Op::Shape { start: 2, end: isize::MAX }, &[x])?;
    let pixels = site.along(Op::Reduce(Reduction::Product, Reduce::new()), sides, &[0])?;
    let shape = site.apply(Op::Concat { axis: 0 }, &[batch, groups, each, pixels])?;
    site.reshape(x, shape)
}

pub(super) fn layer_norm(node: &mut Node) -> Result<Recipe> {
    let stash = stash_type(node)?;
    let axis = node.axis("axis", -1)?;
    let epsilon = epsilon(node)?;
    recipe(move |site| {
        let [x] = site.leading(2)?;
        let mut results = if working_type(site, x, stash)? == ElementType::F32 {
            site.apply_to_inputs(Op::LayerNorm(LayerNorm::new().axis(axis).epsilon(epsilon)))?
        } else {
            let axes = site.axes_from(x, axis as i64)?;
            let [mut result, mean, reciprocal] = normalised_in_f64(site, x, axes, epsilon)?;
            if let Some(scale) = site.input(1) {
                result = site.apply(Op::Mul, &[result, scale])?;
            }
            vec![site.plus(result, site.input(2))?, mean, reciprocal]
        };
        for statistic in &mut results[1..] {
            *statistic = site.cast(*statistic, stash)?;
        }
        Ok(results)
    })
}

pub(super) fn local_response_norm(node: &mut Node) -> Result<Recipe> {
    let options = LocalResponseNorm::new()
        .size(node.required("size", Node::size)?)
        .alpha(node.float("alpha", 1e-4)?)
        .beta(node.float("beta", 0.75)?)
        .bias(node.float("bias", 1.0)?);
    direct(Op::LocalResponseNorm(options))
}
