//! Operators that take or give indices.

use super::*;

pub(super) fn gather_nd(node: &mut Node) -> Result<Recipe> {
    direct(Op::GatherNd { batch_axes: node.size("batch_dims")?.unwrap_or(0) })
}

pub(super) fn reduction(node: &mut Node) -> Result<Option<Reduction>> {
    let reductions = [
        ("none", None),
        ("add", Some(Reduction::Sum)),
        ("mul", Some(Reduction::Product)),
        ("max", Some(Reduction::Max)),
        ("min", Some(Reduction::Min)),
        ("mean", Some(Reduction::Mean)),
    ];
    node.choice("reduction", &reductions)
}

pub(super) fn scatter_elements(node: &mut Node) -> Result<Recipe> {
    direct(Op::ScatterElements { axis: node.axis("axis", 0)?, reduction: reduction(node)? })
}

pub(super) fn compress(node: &mut Node) -> Result<Recipe> {
    let axis = node.optional_int("axis")?.map(saturate);
    with_inputs(move |site, [x, condition]| {
        let x = if axis.is_some() { x } else { site.vector(x)? };
        let places = site.apply(Op::NonZero, &[condition])?;
        let places = site.along(Op::Squeeze, places, &[0])?;
        site.apply(Op::Gather { axis: axis.unwrap_or(0) }, &[x, places])
    })
}

pub(super) fn unique(node: &mut Node) -> Result<Recipe> {
    let options = Unique::new().axis(node.optional_int("axis")?.map(saturate));
    direct(Op::Unique(options.sorted(node.flag("sorted", true)?)))
}

pub(super) fn one_hot(node: &mut Node) -> Result<Recipe> {
    let (axis, wraps) = (node.axis("axis", -1)?, node.opset >= 11);
    with_inputs(move |site, [indices, depth, values]| {
        let (mut indices, depth) =
            (site.cast(indices, ElementType::I64)?, site.cast(depth, ElementType::I64)?);
        if wraps {
            let depth = site.along(Op::Reshape { zero_copies: false }, depth, &[])?;
            let choices = [
                site.by(Op::Less, indices, 0.0)?,
                site.apply(Op::Add, &[indices, depth])?,
                indices,
            ];
            indices = site.apply(Op::Where, &choices)?;
        }
        let sides = [site.along(Op::Unsqueeze, indices, &[-1])?, site.range(0, depth)?];
        let is_hot = site.apply(Op::Equal, &sides)?;
        let values = site.apply_optional(Op::Split { axis: 0, parts: 2 }, &[Some(values)])?;
        let result = site.apply(Op::Where, &[is_hot, values[1], values[0]])?;
        site.apply(Op::MoveAxis { from: -1, to: axis }, &[result])
    })
}

pub(super) fn reverse_sequence(node: &mut Node) -> Result<Recipe> {
    let (batch, time) = match [node.axis("batch_axis", 1)?, node.axis("time_axis", 0)?] {
        [batch @ (0 | 1), time] if time == 1 - batch => (batch as i64, time as i64),
        axes => invalid!("its batch and time axes are {axes:?}, but must be 0 and 1 in some order"),
    };
    with_inputs(move |site, [x, lengths]| {
        let steps = site.size_of(x, time)?;
        let steps = site.range(0, steps)?;
        let (steps, lengths) = (
            site.along(Op::Unsqueeze, steps, &[batch])?,
            site.along(Op::Unsqueeze, lengths, &[time])?,
        );
        let last = site.by(Op::Sub, lengths, 1.0)?;
        let choices =
            [site.apply(Op::Less, &[steps, lengths])?, site.apply(Op::Sub, &[last, steps])?, steps];
        let (sources, rank) = (site.apply(Op::Where, &choices)?, site.rank_of(x)?);
        let sources = [site.with_rank(sources, 2, rank)?, site.shape_of(x)?];
        let sources = site.apply(Op::Expand, &sources)?;
        site.apply(Op::GatherElements { axis: time as isize }, &[x, sources])
    })
}

pub(super) fn top_k(node: &mut Node) -> Result<Recipe> {
    // Unsorted results may come in any order, so sorted ones serve.
    node.without_effect(&["sorted"]);
    let options = TopK::new().axis(node.axis("axis", -1)?).largest(node.flag("largest", true)?);
    if node.opset >= 10 {
        return direct(Op::TopK(options));
    }
    with_lists(Op::TopK(options), [Some(vec![node.required("k", Node::optional_int)?])])
}

pub(super) fn non_max_suppression(node: &mut Node) -> Result<Recipe> {
    let centered = node.flag("center_point_box", false)?;
    direct(Op::NonMaxSuppression(if centered { BoxFormat::Center } else { BoxFormat::Corners }))
}
