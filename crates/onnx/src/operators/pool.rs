//! Pools, and the operator that undoes one.

use super::image::{Window, window};
use super::*;

fn pool(node: &mut Node) -> Result<Pool> {
    let Window { kernel, strides, dilations, padding } = window(node)?;
    let options = Pool::new().size(kernel).strides(strides).dilations(dilations).padding(padding);
    Ok(options.ceil_mode(node.flag("ceil_mode", false)?))
}

pub(super) fn average(node: &mut Node) -> Result<Recipe> {
    let options = pool(node)?.count_padding(node.flag("count_include_pad", false)?);
    // PyTorch's exports leave out what overhangs the padding. It has no dilated pools, and for those
    // the standard's own cases count the whole window.
    if options.count_padding && options.dilations.iter().any(|&dilation| dilation > 1) {
        return formula(move |site, [x]| means_of_whole_windows(site, options, x));
    }
    direct(Op::AveragePool(options))
}

/// An average leaves out what overhangs its padding, so here that becomes padding too.
fn means_of_whole_windows(site: &mut Site, options: Pool, x: Value) -> Result<Value> {
    let plain = site.apply(Op::AveragePool(options.clone()), &[x])?;
    let Some(amounts) = amounts(&options.padding, options.size.len()).filter(|_| options.ceil_mode)
    else {
        return Ok(plain);
    };
    let strides = options.strides.iter().chain(std::iter::repeat(&1));
    let grown = |((before, after), &stride): ((usize, usize), &usize)| {
        (before, after.saturating_add(stride.max(1) - 1))
    };
    let padding = Padding::Explicit(amounts.into_iter().zip(strides).map(grown).collect());
    let means = site.apply(Op::AveragePool(options.ceil_mode(false).padding(padding)), &[x])?;
    let shape = site.shape_of(plain)?;
    let starts = site.by(Op::Mul, shape, 0.0)?;
    site.apply(Op::Slice, &[means, starts, shape])
}

pub(super) fn max(node: &mut Node) -> Result<Recipe> {
    let (pool, column_major) = (pool(node)?, node.flag("storage_order", false)?);
    let indices =
        node.has_extra_outputs().then(|| Op::MaxPoolIndices { pool: pool.clone(), column_major });
    recipe(|site| {
        let inputs: [Value; 1] = site.exactly()?;
        [Op::MaxPool(pool)].into_iter().chain(indices).map(|op| site.apply(op, &inputs)).collect()
    })
}

/// The root `p` of what `sum` makes of `|x|^p`.
pub(super) fn norm(
    site: &mut Site,
    x: Value,
    p: f32,
    sum: impl FnOnce(&mut Site, Value) -> Result<Value>,
) -> Result<Value> {
    let size = site.apply(Op::Abs, &[x])?;
    let powers = site.by(Op::Pow, size, p)?;
    let sums = sum(site, powers)?;
    if p == 2.0 { site.apply(Op::Sqrt, &[sums]) } else { site.by(Op::Pow, sums, 1.0 / p) }
}

pub(super) fn power(node: &mut Node) -> Result<f32> {
    match node.size("p")?.unwrap_or(2) {
        0 => invalid!("attribute p cannot be 0"),
        p => Ok(p as f32),
    }
}

pub(super) fn global_lp(node: &mut Node) -> Result<Recipe> {
    let p = power(node)?;
    formula(move |site, [x]| {
        let axes = site.axes_from(x, 2)?;
        norm(site, x, p, |site, powers| site.reduce(Reduction::Sum, powers, axes))
    })
}

pub(super) fn lp(node: &mut Node) -> Result<Recipe> {
    let (options, p) = (pool(node)?.count_padding(true), power(node)?);
    let taps = options.size.iter().map(|&size| size as f32).product();
    formula(move |site, [x]| {
        norm(site, x, p, |site, powers| {
            let means = means_of_whole_windows(site, options, powers)?;
            site.by(Op::Mul, means, taps)
        })
    })
}

/// The padding before and after each axis, unless it depends on the image.
fn amounts(padding: &Padding, axes: usize) -> Option<Vec<(usize, usize)>> {
    match padding {
        Padding::None => Some(vec![(0, 0); axes]),
        Padding::Explicit(amounts) => Some(amounts.clone()),
        _ => None,
    }
}

pub(super) fn max_unpool(node: &mut Node) -> Result<Recipe> {
    let Window { kernel, mut strides, padding, .. } = window(node)?;
    strides.resize(strides.len().max(kernel.len()), 1);
    let Some(pads) =
        amounts(&padding, kernel.len()).filter(|it| [it.len(), strides.len()] == [kernel.len(); 2])
    else {
        invalid!("it needs a stride and two pads for each axis of its kernel {kernel:?}");
    };
    let (mut factors, mut terms) = (vec![1; 2], vec![0; 2]);
    for ((size, stride), (before, after)) in kernel.into_iter().zip(strides).zip(pads) {
        factors.push(stride as i64);
        terms.push(
            [stride, before, after]
                .iter()
                .fold(size as i64, |term, &it| term.saturating_sub(it as i64)),
        );
    }
    recipe(move |site| {
        let [x, indices] = site.leading(1)?;
        let shape = site.shape_of(x)?;
        let shape = site.along(Op::Mul, shape, &factors)?;
        let shape = site.input(2).map_or_else(|| site.along(Op::Add, shape, &terms), Ok)?;
        let zeros = site.full(shape, 0.0, x)?;
        let inputs = [site.vector(zeros)?, site.vector(indices)?, site.vector(x)?];
        let placed = site.apply(Op::ScatterElements { axis: 0, reduction: None }, &inputs)?;
        Ok(vec![site.reshape(placed, shape)?])
    })
}
