//! Writes new rows into a KV cache, at a position of its own for each sequence of the batch.
//!
//! The step updates its output in place, so a cache that a session carries is not copied.

use std::ops::Range;

use bandwise_band::{Call, Error};
use bandwise_ops::{dynamic, fill};
use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_tensor::stages::Simple;
use bandwise_view::{DynView, DynViewMut, ViewMut};

use super::axes::resolve_axis;
use super::elementwise::cast;
use crate::error::ensure;
use crate::ir::{Id, Lowered, Lowering, Order, Shape, Traits};

const KIND: &str = "WriteCache";

// The positions of the inputs of `Op::TensorScatter`.
const CACHE: usize = 0;
const UPDATE: usize = 1;
const STARTS: usize = 2;

/// Lowers `Op::TensorScatter`.
pub(super) fn tensor_scatter(cx: &mut Lowering, axis: isize, is_circular: bool) -> Lowered {
    let shape = cx.shape(CACHE);
    let axis = resolve_axis(axis, shape.len())?;
    ensure!(axis > 0, "it cannot write along the axis of the batch");

    let mut starts_shape = Shape::from_elem(1, shape.len());
    let starts = match cx.optional(STARTS) {
        Some(starts) => {
            let batch = shape[0];
            let given_shape = cx.net.shape(starts);
            ensure!(
                given_shape == [batch],
                "its indices are {given_shape:?}, for a batch of {batch}"
            );
            starts_shape[0] = batch;
            let starts = cast(cx, starts, ElementType::I64)?;
            cx.reshape(starts, &starts_shape)?
        }
        None => cx.constant(&[0i64], &starts_shape)?,
    };
    let write = CacheWrite { axis, is_circular, added_rows: 0, rows_after: RowsAfter::Kept };
    let element_type = cx.type_of(cx.input(CACHE));
    if element_type != ElementType::Bool {
        return write.emit(cx, cx.input(CACHE), cx.input(UPDATE), starts);
    }

    // No step may update a `bool` output in place.
    let cache = cast(cx, cx.input(CACHE), ElementType::U8)?;
    let update = cast(cx, cx.input(UPDATE), ElementType::U8)?;
    let result = write.emit(cx, cache, update, starts)?;
    cast(cx, result, element_type)
}

/// What becomes of the rows of a cache that lie after the new ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowsAfter {
    Kept,
    /// They become zeros, up to the first that is so already. That leaves no stale token behind a
    /// sequence, and costs one row when there was none. The cache must be of `f32`.
    Cleared,
}

/// How new rows are written into a cache, whose first axis is the batch.
#[derive(Clone, Copy)]
pub(super) struct CacheWrite {
    /// The axis that runs over the rows.
    pub(super) axis: usize,
    /// Whether the rows go on at the start of the cache once they reach its end.
    pub(super) is_circular: bool,
    /// How many rows longer the result is than the cache. They are zeros, unless new rows land there.
    /// A cache that grows must be of `f32`.
    pub(super) added_rows: usize,
    pub(super) rows_after: RowsAfter,
}

impl CacheWrite {
    /// Emits the step. `starts` holds each sequence's first new row, as `i64`, with as many axes as
    /// the cache.
    pub(super) fn emit(self, cx: &mut Lowering, cache: Id, update: Id, starts: Id) -> Lowered {
        let axis = self.axis;
        let mut shape = cx.shape_of(cache);
        shape[axis] += self.added_rows;
        let update_shape = cx.net.shape(update);
        let fits_on = |checked: usize| {
            if checked == axis {
                update_shape[axis] <= shape[axis]
            } else {
                update_shape[checked] == shape[checked]
            }
        };
        ensure!(
            update_shape.len() == shape.len() && (0..shape.len()).all(fits_on),
            "new rows {update_shape:?} do not fit into a cache {shape:?} along axis {axis}"
        );

        let written_share = update_shape[axis] as f64 / shape[axis].max(1) as f64;
        let stage = Simple::new(KIND, written_share, move |call| self.compute(call)).uncut(1..);
        let traits = Traits { updates_first_input: true, ..Traits::whole(KIND, Order::RowMajor) };
        cx.emit(traits.of(stage), &[cache, update, starts], &shape)
    }

    /// Writes the new rows of some sequences. The call's inputs are those rows and their starts.
    fn compute(self, mut call: Call<'_>) -> Result<(), Error> {
        let isa = call.isa();
        let mut out = call.any_output()?;
        let update = call.any_input(0)?;
        let count = update.shape()[self.axis];
        if count == 0 {
            return Ok(());
        }
        let len = out.shape()[self.axis];
        let added = len - self.added_rows..len;

        let mut starts_shape = Shape::from_elem(1, out.shape().len());
        starts_shape[0] = out.shape()[0];
        let starts = call.input::<i64>(1)?.stretch(&starts_shape)?;
        for (sequence, &start) in starts.iter().enumerate() {
            let mut out = out.reborrow().narrow(0, sequence..sequence + 1)?;
            let update = update.clone().narrow(0, sequence..sequence + 1)?;
            let rows = self.new_rows(start, count, len)?;
            if !added.is_empty() && rows != added {
                fill(isa, 0.0f32, out.reborrow().narrow(self.axis, added.clone())?.typed()?);
            }
            self.write_new_rows(isa, update, &rows, out.reborrow())?;
            if self.rows_after == RowsAfter::Cleared {
                self.clear_rows_from(isa, rows.end, out.typed()?)?;
            }
        }
        Ok(())
    }

    /// The `count` rows from `start` on, in a cache of `len`. They run past the end of a circular one.
    fn new_rows(self, start: i64, count: usize, len: usize) -> Result<Range<usize>, Error> {
        let first_row = if self.is_circular && start >= 0 { start % len as i64 } else { start };
        match usize::try_from(first_row) {
            Ok(first_row) if self.is_circular || first_row <= len - count => {
                Ok(first_row..first_row + count)
            }
            _ => {
                let message = format!("{count} rows at index {start} do not fit a cache of {len}");
                Err(Error::invalid(KIND, message))
            }
        }
    }

    fn clear_rows_from(
        self,
        isa: Isa,
        first_row: usize,
        mut cache: ViewMut<'_, f32>,
    ) -> Result<(), Error> {
        for index in first_row..cache.shape()[self.axis] {
            let row = cache.reborrow().select(self.axis, index)?;
            if row.view().iter().all(|&element| element == 0.0) {
                break;
            }
            fill(isa, 0.0, row);
        }
        Ok(())
    }

    fn write_new_rows(
        self,
        isa: Isa,
        update: DynView<'_>,
        rows: &Range<usize>,
        mut out: DynViewMut<'_>,
    ) -> Result<(), Error> {
        let axis = self.axis;
        let len = out.shape()[axis];
        if rows.end <= len {
            return Ok(dynamic::cast(isa, update, out.narrow(axis, rows.clone())?)?);
        }

        let straight = rows.start..len;
        let straight_update = update.clone().narrow(axis, 0..straight.len())?;
        let wrapped_update = update.narrow(axis, straight.len()..rows.len())?;
        let wrapped = 0..rows.len() - straight.len();

        dynamic::cast(isa, straight_update, out.reborrow().narrow(axis, straight)?)?;
        Ok(dynamic::cast(isa, wrapped_update, out.narrow(axis, wrapped)?)?)
    }
}
