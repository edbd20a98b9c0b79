//! Operators that pick or place elements by their indices.

use bandwise_band::Error;
use bandwise_ops::Comparison;
use bandwise_ops::indexing::{Gather, Scatter, position};
use bandwise_storage::ElementType;
use bandwise_tensor::stages::{self, Simple};
use bandwise_view::{DynView, DynViewMut};

use super::axes::{join_shapes, merge_around, resolve_axis};
use super::elementwise::{cast, compare, select};
use super::generate::{arange, tabulate};
use super::reduce::kernel_reduction;
use super::sources::unexpanded;
use crate::error::{Fault, ensure, fail};
use crate::ir::op::Reduction;
use crate::ir::{Id, Lowered, Lowering, Operation, Order, Shape, Traits};

/// The most constant indices that are inspected to see whether they form a slice.
const MAX_INSPECTED_INDICES: usize = 1 << 16;

/// Lowers `Op::Gather`.
pub(super) fn gather(cx: &mut Lowering, axis: isize) -> Lowered {
    let data = cx.input(0);
    let data_shape = cx.shape(0);
    let axis = resolve_axis(axis, data_shape.len())?;
    let result_shape = gathered_shape(&data_shape, &cx.shape(1), axis);

    let indices = &cx.net.values[cx.input(1)];
    let can_inspect = indices.constant.is_some() && indices.len() <= MAX_INSPECTED_INDICES;
    if can_inspect && !result_shape.contains(&0) {
        let positions = known_positions(cx, data_shape[axis])?;
        // Neighbouring positions are a slice, which needs no copy.
        if positions.windows(2).all(|pair| pair[1] == pair[0] + 1) {
            let first = positions[0];
            let slice = cx.narrow(data, axis, first..first + positions.len())?;
            return cx.reshape(slice, &result_shape);
        }
    }

    let indices = indices_as_i64(cx)?;
    take(cx, data, axis, indices)
}

/// The positions that the node's constant indices mean on an axis of `size`.
fn known_positions(cx: &Lowering, size: usize) -> Result<Vec<usize>, Fault> {
    cx.integers(1)?.into_iter().map(|index| Ok(position(index, size)?)).collect()
}

/// The slices of `data` along `axis` at some `i64` indices, as NumPy's `take`.
pub(super) fn take(cx: &mut Lowering, data: Id, axis: usize, indices: Id) -> Lowered {
    let shape = gathered_shape(cx.net.shape(data), cx.net.shape(indices), axis);
    cx.emit(gather_step("Gather", Gather::Slices { axis }), &[data, indices], &shape)
}

/// The shape of the data, with the axes of the indices in place of `axis`.
fn gathered_shape(data: &[usize], indices: &[usize], axis: usize) -> Shape {
    join_shapes(&[&data[..axis], indices, &data[axis + 1..]])
}

/// Lowers `Op::GatherElements`.
pub(super) fn gather_elements(cx: &mut Lowering, axis: isize) -> Lowered {
    let data_shape = cx.shape(0);
    let indices_shape = cx.shape(1);
    let axis = resolve_axis(axis, data_shape.len())?;
    check_element_indices(&data_shape, &indices_shape, axis)?;

    // Once the data is cut to the size of the indices on the other axes, those merge alike in both.
    let mut data = cx.input(0);
    for (other_axis, &size) in indices_shape.iter().enumerate() {
        if other_axis != axis {
            data = cx.narrow(data, other_axis, 0..size)?;
        }
    }
    let [outer, count, inner] = merge_around(&indices_shape, axis);
    let data = cx.reshape(data, &[outer, data_shape[axis], inner])?;

    // Indices that are expanded along all the later axes pick whole rows. Each is then a list of one
    // coordinate, in a batch of `outer` matrices.
    let distinct = unexpanded_indices(cx)?;
    let later_shape = Shape::from_slice(&cx.net.shape(distinct)[axis + 1..]);
    let (kernel, indices) = if inner > 1 && later_shape.iter().all(|&size| size == 1) {
        let rows = cx.stretch(distinct, &join_shapes(&[&indices_shape[..=axis], &later_shape]))?;
        (Gather::Coordinates { batch_axes: 1 }, cx.reshape(rows, &[outer, count, 1])?)
    } else {
        let elements = cx.stretch(distinct, &indices_shape)?;
        (Gather::Elements { axis: 1 }, cx.reshape(elements, &[outer, count, inner])?)
    };

    let step = gather_step("GatherElements", kernel);
    let result = cx.emit(step, &[data, indices], &[outer, count, inner])?;
    cx.reshape(result, &indices_shape)
}

/// Lowers `Op::GatherNd`.
pub(super) fn gather_nd(cx: &mut Lowering, batch_axes: usize) -> Lowered {
    let shape = shape_at_coordinates(&cx.shape(0), &cx.shape(1), batch_axes)?;
    let indices = indices_as_i64(cx)?;
    let step = gather_step("GatherNd", Gather::Coordinates { batch_axes });
    cx.emit(step, &[cx.input(0), indices], &shape)
}

fn gather_step(kind: &'static str, kernel: Gather) -> Operation {
    Traits::whole(kind, Order::OnlyRowMajor).of(stages::gather(kind, kernel))
}

/// Lowers `Op::ScatterElements`.
pub(super) fn scatter_elements(
    cx: &mut Lowering,
    axis: isize,
    reduction: Option<Reduction>,
) -> Lowered {
    let data_shape = cx.shape(0);
    let indices_shape = cx.shape(1);
    let axis = resolve_axis(axis, data_shape.len())?;
    check_element_indices(&data_shape, &indices_shape, axis)?;
    scatter(cx, Scatter::Elements { axis }, reduction, &indices_shape)
}

/// Lowers `Op::ScatterNd`.
pub(super) fn scatter_nd(cx: &mut Lowering, reduction: Option<Reduction>) -> Lowered {
    let updates_shape = shape_at_coordinates(&cx.shape(0), &cx.shape(1), 0)?;
    scatter(cx, Scatter::Coordinates, reduction, &updates_shape)
}

/// Emits a scatter, whose updates must have `updates_shape`.
fn scatter(
    cx: &mut Lowering,
    kernel: Scatter,
    reduction: Option<Reduction>,
    updates_shape: &[usize],
) -> Lowered {
    let given_shape = cx.shape(2);
    ensure!(
        given_shape[..] == *updates_shape,
        "the updates have shape {given_shape:?}, but must have {updates_shape:?}"
    );
    ensure!(reduction != Some(Reduction::L2), "it cannot combine by L2");

    // Expanded indices are never written out. The kernel gets a broadcast view of them, from whose
    // strides it sees that it can place whole rows.
    let indices_shape = cx.shape(1);
    let distinct = unexpanded_indices(cx)?;
    let reduction = reduction.map(kernel_reduction);
    emit_update(cx, distinct, cx.input(2), move |distinct, updates, data| {
        let indices = distinct.typed::<i64>()?.stretch(&indices_shape)?;
        Ok(kernel.update(reduction, indices.into(), updates, data)?)
    })
}

/// Emits a step whose result is the node's first input with some `updates` placed in it.
///
/// `update` is given the `i64` indices, the updates and the data, all row-major, and changes the data
/// in place. It is one task, since updates must land in order.
fn emit_update(
    cx: &mut Lowering,
    indices: Id,
    updates: Id,
    update: impl Fn(DynView, DynView, DynViewMut) -> Result<(), Error> + Send + Sync + 'static,
) -> Lowered {
    // An output of `bool` is cleared before its stage runs, so those are updated as bytes.
    let element_type = cx.type_of(updates);
    let stored_type =
        if element_type == ElementType::Bool { ElementType::U8 } else { element_type };
    let data = cast(cx, cx.input(0), stored_type)?;
    let updates = cast(cx, updates, stored_type)?;

    let kind = cx.operator_name;
    let updated_share =
        cx.net.values[updates].len() as f64 / cx.net.values[data].len().max(1) as f64;
    let stage = Simple::new(kind, updated_share, move |mut call| {
        update(call.any_input(0)?, call.any_input(1)?, call.any_output()?)
    });
    let traits = Traits { updates_first_input: true, ..Traits::whole(kind, Order::OnlyRowMajor) };
    let result = cx.emit(traits.of(stage.uncut(..)), &[data, indices, updates], &cx.shape(0))?;
    cast(cx, result, element_type)
}

/// Lowers `Op::Triangle`, to elementwise operations on the numbers of the rows and the columns. So
/// attention can compute a large triangular mask a block at a time.
pub(super) fn triangle(cx: &mut Lowering, upper: bool) -> Lowered {
    let shape = cx.shape(0);
    let [.., row_count, column_count] = shape[..] else {
        fail!("its input has shape {shape:?}, but must hold matrices");
    };
    if shape.contains(&0) {
        return Ok(cx.input(0));
    }
    let diagonal: i64 = cx.scalar(1)?.unwrap_or(0);

    let columns = arange(cx, column_count)?;
    let on_diagonal = tabulate(cx, row_count, move |row| diagonal.saturating_add(row as i64))?;
    let on_diagonal = cx.reshape(on_diagonal, &[row_count, 1])?;
    let side = if upper { Comparison::GreaterOrEqual } else { Comparison::LessOrEqual };
    let is_kept = compare(cx, side, columns, on_diagonal)?;
    let zero = cx.constant_zeros(cx.type_of(cx.input(0)), &[])?;
    select(cx, is_kept, cx.input(0), zero)
}

/// The node's second input, in the type in which the kernels take indices.
fn indices_as_i64(cx: &mut Lowering) -> Lowered {
    cast(cx, cx.input(1), ElementType::I64)
}

/// The node's second input as `i64`, with a length of 1 on the axes along which it is expanded.
fn unexpanded_indices(cx: &mut Lowering) -> Lowered {
    let distinct = unexpanded(cx, cx.input(1))?;
    cast(cx, distinct, ElementType::I64)
}

/// Checks the shape of indices that each name one element along `axis` of the data.
fn check_element_indices(data: &[usize], indices: &[usize], axis: usize) -> Result<(), Fault> {
    let fits_on = |checked: usize| checked == axis || indices[checked] <= data[checked];
    ensure!(
        indices.len() == data.len() && (0..data.len()).all(fits_on),
        "indices {indices:?} do not fit data {data:?} on the axes other than {axis}"
    );
    Ok(())
}

/// The shape of what some indices select from the data, where their last axis holds coordinates.
/// It has the other axes of the indices, and then the axes of the data that no coordinate names.
fn shape_at_coordinates(
    data: &[usize],
    indices: &[usize],
    batch_axes: usize,
) -> Result<Shape, Fault> {
    let Some((&coordinate_count, leading)) = indices.split_last() else {
        fail!("the indices have no axes");
    };
    let shares_batch = batch_axes <= leading.len() && data.starts_with(&leading[..batch_axes]);
    ensure!(
        shares_batch && coordinate_count <= data.len() - batch_axes,
        "indices {indices:?} do not fit data {data:?} with {batch_axes} shared axes"
    );
    Ok(join_shapes(&[leading, &data[batch_axes + coordinate_count..]]))
}
