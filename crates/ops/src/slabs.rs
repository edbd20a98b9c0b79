//! Cutting an operation that needs two statistics per row into slabs whose statistics fit the
//! stack. This serves the layouts that have no contiguous rows.

use bandwise_simd::{Isa, LANES};
use bandwise_view::{Layout, Shape, View, ViewMut};

use crate::nest::pieces;
use crate::stack::with_buffer;
use crate::{Operand, Result};

const MOST_ROWS: usize = 1024;

/// Some whole rows of each operand.
pub(crate) struct Slab<'a, 'b, const N: usize> {
    pub(crate) inputs: &'a [Operand<'b, f32>; N],
    pub(crate) output: ViewMut<'a, f32>,
    /// Space for one value per row, in a shape that broadcasts to the slab's.
    pub(crate) statistics: [ViewMut<'a, f32>; 2],
}

/// Covers operands of one shape, which is not empty, with slabs that are whole along `axes`.
pub(crate) fn for_each_slab<const N: usize>(
    inputs: &[Operand<'_, f32>; N],
    mut output: ViewMut<'_, f32>,
    axes: &[usize],
    visit: &mut dyn FnMut(Slab<'_, '_, N>) -> Result<()>,
) -> Result<()> {
    let mut kept = Shape::from_slice(output.shape());
    axes.iter().for_each(|&axis| kept[axis] = 1);
    let (rows, order) = (kept.iter().product::<usize>(), output.layout().memory_order());
    if let Some(&axis) = order.iter().find(|&&axis| kept[axis] > 1 && rows > MOST_ROWS) {
        for part in pieces(0..kept[axis], (MOST_ROWS / (rows / kept[axis])).max(1)) {
            let mut parts = inputs.clone();
            for input in &mut parts {
                *input = input.narrow(axis, part.clone())?;
            }
            for_each_slab(&parts, output.reborrow().narrow(axis, part)?, axes, visit)?;
        }
        return Ok(());
    }
    let layout = Layout::dense(&kept, &order)?;
    with_buffer::<f32, { 2 * MOST_ROWS }, _>(2 * rows, |space| {
        let (first, second) = space.split_at_mut(rows);
        let statistics =
            [ViewMut::from_layout(first, layout.clone())?, ViewMut::from_layout(second, layout)?];
        visit(Slab { inputs, output: output.reborrow(), statistics })
    })
}

/// The elements that [`for_each_transposed`] copies at once.
const TRANSPOSED: usize = 16 << 10;

type Visit<'a> = dyn FnMut(View<'_, f32>, ViewMut<'_, f32>) -> Result<()> + 'a;

/// Whether an output has rows along `axis` that suit [`for_each_transposed`].
pub(crate) fn has_rows(output: &ViewMut<'_, f32>, axis: usize) -> bool {
    output.strides()[axis] == 1 && (LANES..=TRANSPOSED / LANES).contains(&output.shape()[axis])
}

/// Visits parts that are whole along `axis`, each with a copy of its input that has contiguous rows.
pub(crate) fn for_each_transposed(
    isa: Isa,
    input: &View<'_, f32>,
    mut output: ViewMut<'_, f32>,
    axis: usize,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let (shape, len, mut order) = (input.shape(), input.len(), input.layout().memory_order());
    order.retain(|&mut at| at != axis && shape[at] > 1);
    let Some(&outer) = order.first().filter(|_| len > TRANSPOSED) else {
        let order: Shape = (0..shape.len()).filter(|&at| at != axis).chain([axis]).collect();
        return with_buffer::<f32, TRANSPOSED, _>(len, |room| {
            let mut copy = ViewMut::from_layout(room, Layout::dense(shape, &order)?)?;
            crate::copy(isa, input.clone(), copy.reborrow())?;
            visit(copy.into_view(), output)
        });
    };
    pieces(0..shape[outer], (TRANSPOSED / (len / shape[outer])).max(1)).try_for_each(|part| {
        let (input, output) =
            (input.clone().narrow(outer, part.clone())?, output.reborrow().narrow(outer, part)?);
        for_each_transposed(isa, &input, output, axis, visit)
    })
}
