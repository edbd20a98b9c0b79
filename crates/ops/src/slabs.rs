//! Cutting an operation that needs two statistics per row into slabs whose statistics fit the
//! stack. This serves the layouts that have no contiguous rows.

use bandwise_view::{Layout, Shape, ViewMut};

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
