//! Operators that take or give indices.

use bandwise_graph::Op;
use bandwise_graph::op::{BoxFormat, Reduction, TopK};

use crate::error::Result;
use crate::node::Node;
use crate::site::{Recipe, direct, with_lists};

pub(super) fn gather_nd(node: &mut Node) -> Result<Recipe> {
    direct(Op::GatherNd { batch_axes: node.size("batch_dims")?.unwrap_or(0) })
}

pub(super) fn scatter_nd(node: &mut Node) -> Result<Recipe> {
    let reductions = [
        ("none", None),
        ("add", Some(Reduction::Sum)),
        ("mul", Some(Reduction::Product)),
        ("max", Some(Reduction::Max)),
        ("min", Some(Reduction::Min)),
        ("mean", Some(Reduction::Mean)),
    ];
    direct(Op::ScatterNd(node.choice("reduction", &reductions)?))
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
