//! Operators that ONNX has dropped, and that old files still use.

use super::*;

pub(super) fn affine(node: &mut Node) -> Result<Recipe> {
    let (alpha, beta) = (node.float("alpha", 1.0)?, node.float("beta", 0.0)?);
    formula(move |site, [x]| site.by(Op::Mul, x, alpha).and_then(|x| site.by(Op::Add, x, beta)))
}

pub(super) fn scale(node: &mut Node) -> Result<Recipe> {
    let scale = node.float("scale", 1.0)?;
    formula(move |site, [x]| site.by(Op::Mul, x, scale))
}

pub(super) fn image_scaler(node: &mut Node) -> Result<Recipe> {
    let (scale, bias) = (node.float("scale", 1.0)?, node.floats("bias")?.unwrap_or(vec![0.0]));
    formula(move |site, [x]| {
        let (scaled, bias) = (site.by(Op::Mul, x, scale)?, site.list(&bias)?);
        let bias = site.cast(bias, site.graph.element_type(x)?)?;
        let bias = site.along(Op::Unsqueeze, bias, &[1, 2])?;
        site.apply(Op::Add, &[scaled, bias])
    })
}

/// The border is `[left, top, right, bottom]`, and a `scale` is the size that remains.
pub(super) fn crop(node: &mut Node) -> Result<Recipe> {
    let [left, top, right, bottom] = node.required("border", Node::ints)?[..] else {
        invalid!("its border must have four numbers");
    };
    let ends = match node.ints("scale")?.unwrap_or_default()[..] {
        [] => [bottom, right].map(|cut| if cut > 0 { -cut } else { i64::MAX }),
        [rows, columns] => [top.saturating_add(rows), left.saturating_add(columns)],
        _ => invalid!("its scale must have two numbers"),
    };
    with_lists(Op::Slice, [[top, left], ends, [2, 3]].map(|list| Some(list.to_vec())))
}
