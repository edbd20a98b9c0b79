//! Reductions, running totals and softmax.

use super::*;

/// Reduces a value as its node says to.
pub(super) struct Reducer {
    options: Reduce,
    axes: Option<Value>,
}

impl Reducer {
    fn apply(&self, site: &mut Site, kind: Reduction, x: Value) -> Result<Value> {
        Ok(site.apply_optional(Op::Reduce(kind, self.options.clone()), &[Some(x), self.axes])?[0])
    }
}

/// The axes are an input from the opset `axes_input_since`, and an attribute before.
fn reducing(
    node: &mut Node,
    axes_input_since: i64,
    steps: impl FnOnce(&mut Site, Reducer, Value) -> Result<Value> + 'static,
) -> Result<Recipe> {
    let has_input = node.opset >= axes_input_since;
    let options = Reduce::new().keep_axes(node.flag("keepdims", true)?);
    let options = options.empty_means_none(has_input && node.flag("noop_with_empty_axes", false)?);
    let listed = if has_input { None } else { node.ints("axes")? };
    recipe(move |site| {
        let [x] = site.leading(usize::from(has_input))?;
        let axes = listed.map(|axes| site.list(&axes)).transpose()?.or(site.input(1));
        Ok(vec![steps(site, Reducer { options, axes }, x)?])
    })
}

pub(super) fn reduce(node: &mut Node, kind: Reduction, axes_input_since: i64) -> Result<Recipe> {
    reducing(node, axes_input_since, move |site, reducer, x| reducer.apply(site, kind, x))
}

pub(super) fn l1(node: &mut Node) -> Result<Recipe> {
    reducing(node, 18, |site, reducer, x| {
        site.apply(Op::Abs, &[x]).and_then(|it| reducer.apply(site, Reduction::Sum, it))
    })
}

pub(super) fn sum_square(node: &mut Node) -> Result<Recipe> {
    reducing(node, 18, |site, reducer, x| {
        site.apply(Op::Mul, &[x, x]).and_then(|it| reducer.apply(site, Reduction::Sum, it))
    })
}

/// Takes `steps` in `f64` if `x` holds integers.
fn in_floats(
    site: &mut Site,
    x: Value,
    steps: impl FnOnce(&mut Site, Value) -> Result<Value>,
) -> Result<Value> {
    let of = site.graph.element_type(x)?;
    let x = site.cast(x, if of.is_integer() { ElementType::F64 } else { of })?;
    steps(site, x).and_then(|result| site.cast(result, of))
}

pub(super) fn log_sum(node: &mut Node) -> Result<Recipe> {
    reducing(node, 18, |site, reducer, x| {
        in_floats(site, x, |site, x| {
            reducer.apply(site, Reduction::Sum, x).and_then(|it| site.apply(Op::Log, &[it]))
        })
    })
}

pub(super) fn log_sum_exp(node: &mut Node) -> Result<Recipe> {
    reducing(node, 18, |site, reducer, x| {
        in_floats(site, x, |site, x| {
            let keeping = Reducer { options: reducer.options.clone().keep_axes(true), ..reducer };
            let largest = keeping.apply(site, Reduction::Max, x)?;
            let size = site.apply(Op::Abs, &[largest])?;
            let is_finite = site.by(Op::Less, size, f32::INFINITY)?;
            let shift = site.keep(is_finite, largest, 0.0)?;
            let shifted = site.apply(Op::Sub, &[x, shift])?;
            let terms = site.apply(Op::Exp, &[shifted])?;
            let sum = reducer.apply(site, Reduction::Sum, terms)?;
            let parts = [site.apply(Op::Log, &[sum])?, reducer.apply(site, Reduction::Max, shift)?];
            site.apply(Op::Add, &parts)
        })
    })
}

pub(super) fn arg_extreme(node: &mut Node) -> Result<ArgExtreme> {
    Ok(ArgExtreme::new()
        .axis(node.axis("axis", 0)?)
        .keep_axis(node.flag("keepdims", true)?)
        .last(node.flag("select_last_index", false)?))
}

pub(super) fn running(node: &mut Node) -> Result<CumSum> {
    Ok(CumSum::new()
        .exclusive(node.flag("exclusive", false)?)
        .reverse(node.flag("reverse", false)?))
}

pub(super) fn log_cum_sum_exp(node: &mut Node) -> Result<Recipe> {
    with_lists(
        Op::LogCumSumExp(CumSum::new()),
        [Some(vec![node.optional_int("axis")?.unwrap_or(0)])],
    )
}

/// Before opset 13 it runs over all the axes from `axis` on, together.
pub(super) fn softmax(
    node: &mut Node,
    along: fn(&mut Site, Value, isize) -> Result<Value>,
) -> Result<Recipe> {
    softmax_at(node.opset, node.axis("axis", if node.opset >= 13 { -1 } else { 1 })?, along)
}

pub(super) fn softmax_at(
    opset: i64,
    axis: isize,
    along: fn(&mut Site, Value, isize) -> Result<Value>,
) -> Result<Recipe> {
    let is_single = opset >= 13 || axis == -1;
    with_inputs(move |site, [x]| {
        if is_single {
            return along(site, x, axis);
        }
        let rows = site.apply(Op::Flatten { axis }, &[x])?;
        let (rows, shape) = (along(site, rows, -1)?, site.shape_of(x)?);
        site.reshape(rows, shape)
    })
}

pub(super) fn hardmax(site: &mut Site, x: Value, axis: isize) -> Result<Value> {
    let first = site.apply(Op::ArgMax(ArgExtreme::new().axis(axis)), &[x])?;
    let (shape, count) = (site.shape_of(x)?, site.shape_of(first)?);
    let inputs = [site.full(shape, 0.0, x)?, first, site.full(count, 1.0, x)?];
    site.apply(Op::ScatterElements { axis, reduction: None }, &inputs)
}
