//! Pools, and MaxUnpool, which undoes one.

use bandwise_graph::op::{Padding, Pool, Reduction};
use bandwise_graph::{Op, Value};

use super::window::Window;
use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::recipe::{Recipe, direct, recipe, single_output, with_widened_inputs};

/// MaxPool, in every opset. The indices of the maxima are computed only if they are asked for.
pub(super) fn max(node: &mut Node) -> Result<Recipe> {
    let pool = read_pool(node)?;
    let column_major = node.flag_or("storage_order", false)?;
    let has_indices = node.has_extra_outputs();
    recipe(move |context| {
        let [x] = context.exact_inputs()?;
        if !has_indices {
            return Ok(vec![context.apply(Op::MaxPool(pool), &[x])?]);
        }
        let maxima = context.apply(Op::MaxPool(pool.clone()), &[x])?;
        let indices = context.apply(Op::MaxPoolIndices { pool, column_major }, &[x])?;
        Ok(vec![maxima, indices])
    })
}

/// AveragePool, from opset 7.
pub(super) fn average(node: &mut Node) -> Result<Recipe> {
    let pool = read_pool(node)?.count_padding(node.flag_or("count_include_pad", false)?);
    // With `ceil_mode`, a window may overhang the padding. PyTorch's exports do not count that
    // part. PyTorch has no dilated pools, though, and for dilated pools the standard's own test
    // cases do count the overhang.
    let is_dilated = pool.dilations.iter().any(|&dilation| dilation > 1);
    if pool.count_padding && is_dilated {
        return with_widened_inputs(move |context, [x]| average_whole_windows(context, pool, x));
    }
    direct(Op::AveragePool(pool))
}

/// An average pool that counts even the part of a window which overhangs the padding.
///
/// The graph's pool leaves that part out. So this pads each axis by a further `stride - 1`, which
/// covers any overhang, and then cuts the result to the shape that the plain pool has.
fn average_whole_windows(context: &mut ImportContext, pool: Pool, x: Value) -> Result<Value> {
    let plain = context.apply(Op::AveragePool(pool.clone()), &[x])?;
    if !pool.ceil_mode {
        return Ok(plain);
    }
    let Some(mut pads) = fixed_pads(&pool.padding, pool.size.len()) else { return Ok(plain) };
    for ((_, after), &stride) in pads.iter_mut().zip(&pool.strides) {
        *after = after.saturating_add(stride.saturating_sub(1));
    }

    let padded_pool = pool.ceil_mode(false).padding(Padding::Explicit(pads));
    let means = context.apply(Op::AveragePool(padded_pool), &[x])?;
    let ends = context.shape_of(plain)?;
    // This gives a zero for each axis, although the rank is not known yet.
    let starts = context.apply_with_scalar(Op::Mul, ends, 0.0)?;
    context.apply(Op::Slice, &[means, starts, ends])
}

/// LpPool, from opset 2: the p-norm of each window. A window's sum is its mean times its size.
pub(super) fn lp(node: &mut Node) -> Result<Recipe> {
    let pool = read_pool(node)?.count_padding(true);
    let p = read_p(node)?;
    let window_size = pool.size.iter().map(|&size| size as f32).product();
    with_widened_inputs(move |context, [x]| {
        p_norm(context, x, p, |context, powers| {
            let means = average_whole_windows(context, pool, powers)?;
            context.apply_with_scalar(Op::Mul, means, window_size)
        })
    })
}

/// GlobalLpPool, from opset 2: the p-norm of each channel.
pub(super) fn global_lp(node: &mut Node) -> Result<Recipe> {
    let p = read_p(node)?;
    with_widened_inputs(move |context, [x]| {
        let spatial_axes = context.axes_from(x, 2)?;
        p_norm(context, x, p, |context, powers| {
            context.reduce(Reduction::Sum, powers, spatial_axes)
        })
    })
}

/// `sum(|x|^p)^(1 / p)`, where the caller's `sum` says which elements are added together.
pub(super) fn p_norm(
    context: &mut ImportContext,
    x: Value,
    p: f32,
    sum: impl FnOnce(&mut ImportContext, Value) -> Result<Value>,
) -> Result<Value> {
    let magnitudes = context.apply(Op::Abs, &[x])?;
    let powers = context.apply_with_scalar(Op::Pow, magnitudes, p)?;
    let sums = sum(context, powers)?;
    if p == 2.0 {
        context.apply(Op::Sqrt, &[sums])
    } else {
        context.apply_with_scalar(Op::Pow, sums, 1.0 / p)
    }
}

/// Takes the order of a p-norm.
pub(super) fn read_p(node: &mut Node) -> Result<f32> {
    match node.size_or("p", 2)? {
        0 => invalid!("attribute p cannot be 0"),
        p => Ok(p as f32),
    }
}

/// MaxUnpool, from opset 9: zeros, with the input scattered to its flat indices.
///
/// Unless the output's shape is given, each spatial size is
/// `size * stride + (kernel - stride - pad before - pad after)`.
pub(super) fn max_unpool(node: &mut Node) -> Result<Recipe> {
    let Window { kernel, mut strides, padding, .. } = Window::read(node)?;
    let axes = kernel.len();
    if strides.len() < axes {
        strides.resize(axes, 1);
    }
    let pads = match fixed_pads(&padding, axes) {
        Some(pads) if pads.len() == axes && strides.len() == axes => pads,
        _ => invalid!("it needs a stride and two pads for each axis of its kernel {kernel:?}"),
    };

    // The batch and the channels keep their sizes.
    let mut size_factors = vec![1, 1];
    let mut size_offsets = vec![0, 0];
    for (axis, (before, after)) in pads.into_iter().enumerate() {
        let stride = strides[axis] as i64;
        let overlap = (kernel[axis] as i64).saturating_sub(stride);
        size_factors.push(stride);
        size_offsets.push(overlap.saturating_sub(before as i64).saturating_sub(after as i64));
    }

    single_output(move |context| {
        let ([x, indices], [given_shape]) = context.required_and_optional_inputs()?;
        let input_shape = context.shape_of(x)?;
        let strided_shape = context.apply_with_list(Op::Mul, input_shape, &size_factors)?;
        let output_shape = match given_shape {
            Some(given_shape) => given_shape,
            None => context.apply_with_list(Op::Add, strided_shape, &size_offsets)?,
        };

        let zeros = context.full(output_shape, 0.0, x)?;
        let flat_zeros = context.flatten(zeros)?;
        let flat_indices = context.flatten(indices)?;
        let flat_x = context.flatten(x)?;
        let scatter = Op::ScatterElements { axis: 0, reduction: None };
        let flat_result = context.apply(scatter, &[flat_zeros, flat_indices, flat_x])?;
        context.reshape(flat_result, output_shape)
    })
}

fn read_pool(node: &mut Node) -> Result<Pool> {
    let Window { kernel, strides, dilations, padding } = Window::read(node)?;
    let ceil_mode = node.flag_or("ceil_mode", false)?;
    Ok(Pool::new()
        .size(kernel)
        .strides(strides)
        .dilations(dilations)
        .padding(padding)
        .ceil_mode(ceil_mode))
}

/// The padding before and after each axis, unless it depends on the image's size.
fn fixed_pads(padding: &Padding, axes: usize) -> Option<Vec<(usize, usize)>> {
    match padding {
        Padding::None => Some(vec![(0, 0); axes]),
        Padding::Explicit(pads) => Some(pads.clone()),
        _ => None,
    }
}
