//! Reductions, and the normalisations that are built on them.

use bandwise_graph::Op;
use bandwise_graph::op::{
    ArgExtreme, CumSum, GroupNorm, LayerNorm, LocalResponseNorm, Norm, Reduce, Reduction,
};

use crate::error::Result;
use crate::node::Node;
use crate::site::{Recipe, direct, with_inputs, with_lists};

/// The axes are an input from the opset `axes_input_since`, and an attribute before.
pub(super) fn reduce(node: &mut Node, kind: Reduction, axes_input_since: i64) -> Result<Recipe> {
    let options = Reduce::new().keep_axes(node.flag("keepdims", true)?);
    if node.opset < axes_input_since {
        return with_lists(Op::Reduce(kind, options), [node.ints("axes")?]);
    }
    direct(Op::Reduce(kind, options.empty_means_none(node.flag("noop_with_empty_axes", false)?)))
}

pub(super) fn arg_extreme(node: &mut Node) -> Result<ArgExtreme> {
    Ok(ArgExtreme::new()
        .axis(node.axis("axis", 0)?)
        .keep_axis(node.flag("keepdims", true)?)
        .last(node.flag("select_last_index", false)?))
}

pub(super) fn cum_sum(node: &mut Node) -> Result<Recipe> {
    let options = CumSum::new().exclusive(node.flag("exclusive", false)?);
    direct(Op::CumSum(options.reverse(node.flag("reverse", false)?)))
}

/// Before opset 13 it runs over all the axes from `axis` on, together.
pub(super) fn softmax(node: &mut Node, along: fn(isize) -> Op) -> Result<Recipe> {
    let axis = node.axis("axis", if node.opset >= 13 { -1 } else { 1 })?;
    if node.opset >= 13 || axis == -1 {
        return direct(along(axis));
    }
    with_inputs(move |site, [x]| {
        let rows = site.apply(Op::Flatten { axis }, &[x])?;
        let inputs = [site.apply(along(-1), &[rows])?, site.shape_of(x)?];
        site.apply(Op::Reshape { zero_copies: false }, &inputs)
    })
}

fn epsilon(node: &mut Node) -> Result<f32> {
    node.float("epsilon", 1e-5)
}

pub(super) fn norm(node: &mut Node) -> Result<Norm> {
    Ok(Norm::new().epsilon(epsilon(node)?))
}

pub(super) fn batch_norm(node: &mut Node) -> Result<Recipe> {
    node.without_effect(&["momentum"]);
    node.only("spatial", 1)?;
    if node.flag("training_mode", false)? || node.has_extra_outputs() {
        node.lack("training mode");
    }
    direct(Op::BatchNorm(norm(node)?))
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
