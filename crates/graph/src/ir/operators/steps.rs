//! Makes steps out of kernels that have no stage of their own, and emits them.

use bandwise_band::{Call, Error};
use bandwise_storage::{Element, ElementType};
use bandwise_tensor::stages::Simple;

use crate::ir::{Id, Kind, Lowered, Lowering, Operation, Order, Traits};

/// Emits a step with one output, whose element type need not be that of its first input.
pub(super) fn emit_as(
    cx: &mut Lowering,
    step: impl Into<Kind>,
    inputs: &[Id],
    element_type: ElementType,
    shape: &[usize],
) -> Lowered {
    let outputs = cx.emit_typed(step.into(), inputs, &[element_type], shape)?;
    Ok(outputs[0])
}

/// Emits a step that reads no tensor.
pub(super) fn emit_without_inputs(
    cx: &mut Lowering,
    step: Operation,
    element_type: ElementType,
    shape: &[usize],
) -> Lowered {
    // The passes expect every step to have a first input.
    let placeholder = cx.constant(&[false], &[])?;
    emit_as(cx, step, &[placeholder], element_type, shape)
}

/// A step whose output is a matrix, and whose tasks each write some whole rows of it.
///
/// A task may read any part of the inputs, and all operands are row-major. `compute` is given the
/// task's call and the index of its first row. `operations` is the cost of one output element.
pub(super) fn by_rows(
    kind: &'static str,
    operations: f64,
    compute: impl Fn(Call<'_>, usize) -> Result<(), Error> + Send + Sync + 'static,
) -> Operation {
    by_rows_with_scratch(kind, operations, 0, compute)
}

/// A step like that of [`by_rows`], whose tasks each have `scratch_bytes` of scratch.
pub(super) fn by_rows_with_scratch(
    kind: &'static str,
    operations: f64,
    scratch_bytes: usize,
    compute: impl Fn(Call<'_>, usize) -> Result<(), Error> + Send + Sync + 'static,
) -> Operation {
    let stage = Simple::new(kind, operations, move |call| {
        let first_row = call.region()[0].start;
        compute(call, first_row)
    });
    // Axis 1 holds the columns. Leaving it uncut gives each task whole rows.
    let stage = stage.reading_whole(0).uncut(1..2).scratch(scratch_bytes);
    Traits::whole(kind, Order::OnlyRowMajor).of(stage)
}

/// The elements that a call writes, where those are whole rows of a row-major output.
pub(super) fn output_rows<'a, T: Element>(call: &mut Call<'a>) -> Result<&'a mut [T], Error> {
    Ok(call.any_output()?.into_elements()?)
}
