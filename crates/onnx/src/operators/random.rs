//! Random operators, all made from uniform numbers.

use std::f32::consts::TAU;

use super::*;

/// The node's own seed, or else a hash of its result's name, which no other node has.
fn stream(node: &mut Node) -> Result<u64> {
    let seed = match &*node.proto.op_type {
        "Dropout" => node.optional_int("seed")?.map(|seed| seed as u64),
        _ => node.optional_float("seed")?.map(|seed| seed.to_bits().into()),
    };
    let name = node
        .proto
        .outputs
        .iter()
        .find(|name| !name.is_empty())
        .into_iter()
        .flat_map(|it| it.bytes());
    // FNV-1a, which no release of Rust can change.
    Ok(seed.unwrap_or(name.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })))
}

/// `offset + scale * draw`, in the stated shape or in that of the input.
fn drawn(
    node: &mut Node,
    [offset, scale]: [f32; 2],
    draw: fn(&mut Site, Value, u64) -> Result<Value>,
) -> Result<Recipe> {
    let (stream, of) = (stream(node)?, node.optional_type("dtype")?);
    let shape = if node.proto.op_type.ends_with("Like") {
        None
    } else {
        Some(node.required("shape", Node::ints)?)
    };
    recipe(move |site| {
        let (shape, usual) = match shape {
            Some(shape) => {
                site.exactly::<0>().and_then(|_| Ok((site.list(&shape)?, ElementType::F32)))?
            }
            None => site
                .exactly()
                .and_then(|[x]| Ok((site.shape_of(x)?, site.graph.element_type(x)?)))?,
        };
        let numbers = draw(site, shape, stream)?;
        let numbers = linear::scaled(site, numbers, scale)?;
        let numbers = site.by(Op::Add, numbers, offset)?;
        Ok(vec![site.cast(numbers, of.unwrap_or(usual))?])
    })
}

fn fractions(site: &mut Site, shape: Value, stream: u64) -> Result<Value> {
    site.apply(Op::Random { stream }, &[shape])
}

pub(super) fn uniform(node: &mut Node) -> Result<Recipe> {
    let (low, high) = (node.float("low", 0.0)?, node.float("high", 1.0)?);
    drawn(node, [low, high - low], fractions)
}

/// By Box and Muller's transform.
pub(super) fn normal(node: &mut Node) -> Result<Recipe> {
    let moments = [node.float("mean", 0.0)?, node.float("scale", 1.0)?];
    drawn(node, moments, |site, shape, stream| {
        let sides = [site.scalar(1.0f32)?, fractions(site, shape, stream)?];
        let positive = site.apply(Op::Sub, &sides)?;
        let log = site.apply(Op::Log, &[positive])?;
        let square = site.by(Op::Mul, log, -2.0)?;
        let turns = fractions(site, shape, !stream)?;
        let angle = site.by(Op::Mul, turns, TAU)?;
        let factors = [site.apply(Op::Sqrt, &[square])?, site.apply(Op::Cos, &[angle])?];
        site.apply(Op::Mul, &factors)
    })
}

/// Where a number in the shape of `x` falls below a probability.
fn chance(site: &mut Site, x: Value, probability: Value, stream: u64) -> Result<Value> {
    let shape = site.shape_of(x)?;
    let sides = [fractions(site, shape, stream)?, site.cast(probability, ElementType::F32)?];
    site.apply(Op::Less, &sides)
}

pub(super) fn bernoulli(node: &mut Node) -> Result<Recipe> {
    let (stream, of) = (stream(node)?, node.optional_type("dtype")?);
    with_inputs(move |site, [x]| {
        let hits = chance(site, x, x, stream)?;
        site.cast(hits, of.unwrap_or(site.graph.element_type(x)?))
    })
}

/// A sample is the number of classes whose running probability it has passed.
pub(super) fn multinomial(node: &mut Node) -> Result<Recipe> {
    let (stream, of) = (stream(node)?, node.optional_type("dtype")?.unwrap_or(ElementType::I32));
    let samples = node.size("sample_size")?.unwrap_or(1) as i64;
    with_inputs(move |site, [x]| {
        let (x, shape) =
            (site.cast(x, ElementType::F32)?, [site.size_of(x, 0)?, site.list(&[samples, 1])?]);
        let shape = site.apply(Op::Concat { axis: 0 }, &shape)?;
        let shares = site.apply(Op::Softmax { axis: 1 }, &[x])?;
        let totals = site.along(Op::CumSum(CumSum::new()), shares, &[1])?;
        let totals = site.along(Op::Unsqueeze, totals, &[1])?;
        // The last total is a little off 1.
        let factors =
            [fractions(site, shape, stream)?, site.along(Op::Gather { axis: 2 }, totals, &[-1])?];
        let draws = site.apply(Op::Mul, &factors)?;
        let passed = site.apply(Op::LessOrEqual, &[totals, draws])?;
        let passed = site.cast(passed, of)?;
        site.along(Op::Reduce(Reduction::Sum, Reduce::new().keep_axes(false)), passed, &[2])
    })
}

/// Outside training it keeps every element.
pub(super) fn dropout(node: &mut Node) -> Result<Recipe> {
    node.without_effect(&["ratio"]);
    let (stream, has_mask, mask_is_bool) =
        (stream(node)?, node.has_extra_outputs(), node.opset >= 10);
    recipe(move |site| {
        let [x] = site.leading(2)?;
        if let Some(trains) = site.input(2).filter(|&mode| site.constant(mode) != Some(vec![false]))
        {
            let ratio = site.input(1).map_or_else(|| site.scalar(0.5f32), Ok)?;
            let ratio = site.cast(ratio, ElementType::F32)?;
            let ratio = if site.constant(trains) == Some(vec![true]) {
                ratio
            } else {
                site.keep(trains, ratio, 0.0)?
            };
            return site.apply_optional(Op::Dropout { stream }, &[Some(x), Some(ratio)]);
        } else if !has_mask {
            return Ok(vec![x]);
        }
        let kept = if mask_is_bool { site.scalar(true)? } else { site.scalar_like(1.0, x)? };
        let shape = site.shape_of(x)?;
        Ok(vec![x, site.apply(Op::Expand, &[kept, shape])?])
    })
}
