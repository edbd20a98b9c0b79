//! The sums of a block of a transposed layer whose filter was packed by [`phases`].
//!
//! The coarse filter has each phase as an output of its own, so all phases share each load of the
//! input. Their sums go to scratch, and are then interleaved.

use bandwise_simd::{Isa, LANES};
use bandwise_view::{Slice, ViewMut};

use super::across_pixels;
use super::planes::Planes;
use crate::error::Error;
use crate::kernel::phases;
use crate::layer::Layer;

/// The elements of scratch for a block of up to `[rows, columns]`.
pub(super) fn scratch_len(layer: &Layer<'_>, size: [usize; 2]) -> usize {
    phases::max_coarse_pixels(layer, size).saturating_mul(layer.filter.applied().output_channels())
}

/// Overwrites `out` with the sums and the bias of the layer's first channels in the planes' block,
/// and clamps them to `bounds`. The coarse filter must have at most [`LANES`] outputs.
pub(super) fn compute(
    layer: &Layer<'_>,
    isa: Isa,
    planes: &Planes<'_>,
    bounds: Option<(f32, f32)>,
    mut out: ViewMut<'_, f32>,
    scratch: &mut [f32],
) -> Result<(), Error> {
    let block = planes.block();
    let coarse_block = phases::coarse_region(layer, block);
    let coarse_channels = layer.filter.applied().output_channels();
    let mut bias = [0.0; LANES];
    let coarse = phases::coarse_layer(layer, &coarse_block, &mut bias[..coarse_channels]);

    let shape = [coarse_channels, coarse_block.rows.len(), coarse_block.columns.len()];
    let mut sums = ViewMut::from_slice(&mut scratch[..shape.iter().product()], &shape)?;
    let channels = 0..coarse_channels;
    across_pixels::compute(&coarse, isa, planes, &coarse_block, channels, bounds, sums.reborrow());

    let [row_phases, column_phases] = layer.layout().geometry.stride;
    let [pad_top, pad_left] = layer.pad_before;
    for first_row in 0..block.rows.len().min(row_phases) {
        for first_column in 0..block.columns.len().min(column_phases) {
            let destination = out
                .reborrow()
                .slice(1, Slice::from(first_row..).step(row_phases as isize))?
                .slice(2, Slice::from(first_column..).step(column_phases as isize))?;

            let padded_row = block.rows.start + first_row + pad_top;
            let padded_column = block.columns.start + first_column + pad_left;
            let phase = padded_row % row_phases * column_phases + padded_column % column_phases;
            let corner = [
                phase * layer.layout().outputs,
                padded_row / row_phases - coarse_block.rows.start,
                padded_column / column_phases - coarse_block.columns.start,
            ];
            let mut source = sums.view();
            for (axis, start) in corner.into_iter().enumerate() {
                source = source.narrow(axis, start..start + destination.shape()[axis])?;
            }
            bandwise_ops::copy(isa, source, destination)?;
        }
    }
    Ok(())
}
