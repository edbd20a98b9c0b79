//! Writes new rows into a KV cache, at a position of its own for each sequence of the batch.

use std::ops::Range;

use bandwise_band::{Call, Error};
use bandwise_ops::{dynamic, fill};
use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_tensor::stages::Simple;
use bandwise_view::{DynView, DynViewMut};

use super::axes::resolve_axis;
use super::elementwise::cast;
use crate::error::ensure;
use crate::ir::{Id, Lowered, Lowering, Order, Shape, Traits};

const KIND: &str = "WriteCache";

// The positions of the inputs, of `Op::TensorScatter` and of the step alike.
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
    let write = CacheWrite { axis, is_circular, rows_after: RowsAfter::Kept };
    write.emit(cx, cx.input(CACHE), cx.input(UPDATE), starts, shape[axis])
}

/// What becomes of the rows of a cache that lie after the new ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowsAfter {
    Kept,
    /// Nothing reads them. A copy of the cache, which is of `f32`, has zeros there.
    Unused,
}

/// How new rows are written into a cache, whose first axis is the batch.
#[derive(Clone, Copy)]
pub(super) struct CacheWrite {
    /// The axis that runs over the rows.
    pub(super) axis: usize,
    /// Whether the rows go on at the start of the cache once they reach its end.
    pub(super) is_circular: bool,
    pub(super) rows_after: RowsAfter,
}

impl CacheWrite {
    /// Emits the step, whose result has `len` rows. `starts` holds each sequence's first new row,
    /// as `i64`, with as many axes as the cache.
    pub(super) fn emit(
        self,
        cx: &mut Lowering,
        cache: Id,
        update: Id,
        starts: Id,
        len: usize,
    ) -> Lowered {
        let axis = self.axis;
        let mut shape = cx.shape_of(cache);
        let update_shape = cx.net.shape(update);
        let fits_on = |checked: usize| {
            if checked == axis {
                update_shape[axis] <= len
            } else {
                update_shape[checked] == shape[checked]
            }
        };
        ensure!(
            update_shape.len() == shape.len() && (0..shape.len()).all(fits_on),
            "new rows {update_shape:?} do not fit into a cache {shape:?} along axis {axis}"
        );
        if update_shape[axis] == 0 {
            return Ok(cache);
        }

        shape[axis] = len;
        let stage = Simple::new(KIND, 1.0, move |call| self.compute(call)).uncut(axis..);
        cx.emit(Traits::whole(KIND, Order::RowMajor).of(stage), &[cache, update, starts], &shape)
    }

    /// Writes some sequences. If the cache is left out of the call, the output holds it already.
    fn compute(self, mut call: Call<'_>) -> Result<(), Error> {
        let isa = call.isa();
        let mut out = call.any_output()?;
        let cache = call.optional_input(CACHE);
        let update = call.any_input(UPDATE)?;

        let mut starts_shape = Shape::from_elem(1, out.shape().len());
        starts_shape[0] = out.shape()[0];
        let starts = call.input::<i64>(STARTS)?.stretch(&starts_shape)?;
        for (index, &start) in starts.iter().enumerate() {
            let sequence = index..index + 1;
            let mut out = out.reborrow().narrow(0, sequence.clone())?;
            let update = update.clone().narrow(0, sequence.clone())?;
            let rows = self.new_rows(start, update.shape()[self.axis], out.shape()[self.axis])?;
            if let Some(cache) = &cache {
                self.copy_old_rows(isa, cache.clone().narrow(0, sequence)?, &rows, out.reborrow())?;
            }
            self.write_new_rows(isa, update, &rows, out)?;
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

    fn copy_old_rows(
        self,
        isa: Isa,
        cache: DynView<'_>,
        new_rows: &Range<usize>,
        mut out: DynViewMut<'_>,
    ) -> Result<(), Error> {
        let axis = self.axis;
        if self.rows_after == RowsAfter::Kept {
            return Ok(dynamic::cast(isa, cache, out)?);
        }
        let before = 0..new_rows.start;
        let after = new_rows.end..out.shape()[axis];
        dynamic::cast(
            isa,
            cache.narrow(axis, before.clone())?,
            out.reborrow().narrow(axis, before)?,
        )?;
        fill(isa, 0.0f32, out.narrow(axis, after)?.typed()?);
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
        let straight = rows.start..rows.end.min(out.shape()[axis]);
        let straight_update = update.clone().narrow(axis, 0..straight.len())?;
        let wrapped_update = update.narrow(axis, straight.len()..rows.len())?;
        let wrapped = 0..rows.len() - straight.len();

        dynamic::cast(isa, straight_update, out.reborrow().narrow(axis, straight)?)?;
        Ok(dynamic::cast(isa, wrapped_update, out.narrow(axis, wrapped)?)?)
    }
}
