//! Copies weights into the order that [`layout`](crate::layout) describes.
//!
//! Packed weights are a number of equal *runs*, each of which can be made alone. Where vectors run
//! across outputs, a run is one panel. Otherwise the whole filter is one run.

use bandwise_simd::{Isa, LANES};
use bandwise_storage::Buffer;
use bandwise_view::{View, ViewMut};

use super::Filter;
use super::halves::{HalfFormat, Halves};
use crate::error::Error;
use crate::layout::{FilterLayout, VectorAxis};
use crate::ranges::group_range;

impl Filter {
    /// The shape of the packed weights: `[runs, elements of each run]`.
    pub(crate) fn packed_shape(&self) -> [usize; 2] {
        let layout = &self.applied().layout;
        if layout.vector_axis == VectorAxis::Outputs {
            let panels = layout.geometry.groups * layout.group_outputs().div_ceil(LANES);
            [panels, layout.panel_len()]
        } else {
            [1, layout.taps() * layout.group_inputs() * layout.depthwise_stride()]
        }
    }

    /// The elements of scratch that [`pack`](Self::pack) needs.
    pub(crate) fn packing_scratch_len(&self) -> usize {
        if self.coarse.is_some() {
            self.layout.inputs * self.layout.outputs * self.layout.taps()
        } else if self.tap_order.is_some() {
            let [_, run_len] = self.packed_shape();
            run_len
        } else {
            0
        }
    }

    /// Fills `runs`, which start with run `first_run`, from weights of this filter's shape.
    pub(crate) fn pack(
        &self,
        isa: Isa,
        weights: View<'_, f32>,
        first_run: usize,
        runs: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let layout = &self.layout;
        let scratch = &mut scratch[..self.packing_scratch_len()];
        if let Some(coarse) = &self.coarse {
            let weights = move_phases_to_outputs(isa, layout, &coarse.layout, weights, scratch)?;
            return coarse.pack(isa, weights, first_run, runs, &mut []);
        }

        let [_, run_len] = self.packed_shape();
        for (index, run) in (first_run..).zip(runs.chunks_exact_mut(run_len)) {
            if let Some(tap_order) = &self.tap_order {
                pack_run(isa, layout, weights.clone(), index, scratch)?;
                let tap_len = run_len / layout.taps();
                for (packed_tap, &tap) in run.chunks_exact_mut(tap_len).zip(tap_order) {
                    packed_tap.copy_from_slice(&scratch[group_range(tap, tap_len)]);
                }
            } else {
                pack_run(isa, layout, weights.clone(), index, run)?;
            }
        }
        Ok(())
    }

    /// Packs the panels in 16 bits, if `format` holds every weight exactly.
    pub(super) fn pack_halves(
        &self,
        weights: &View<'_, f32>,
        format: HalfFormat,
    ) -> Result<Option<Halves>, Error> {
        // For most filters the first weight decides, before any memory is taken.
        if !format.holds(weights[[0; 4]]) {
            return Ok(None);
        }

        let isa = Isa::best();
        let [panel_count, panel_len] = self.packed_shape();
        let mut halves = Halves::zeroed(panel_count * panel_len, format)?;
        let mut panel = Buffer::zeroed(panel_len)?;
        let mut widened = Buffer::zeroed(panel_len)?;
        let mut scratch = Buffer::zeroed(self.packing_scratch_len())?;

        for index in 0..panel_count {
            self.pack(isa, weights.clone(), index, &mut panel, &mut scratch)?;
            halves.store(index * panel_len, &panel);
            halves.widen(isa, index * panel_len, &mut widened);
            if widened.as_bytes() != panel.as_bytes() {
                return Ok(None);
            }
        }
        Ok(Some(halves))
    }
}

/// Rearranges the weights of a transposed filter, in `scratch`, into those of its coarse filter.
fn move_phases_to_outputs<'a>(
    isa: Isa,
    layout: &FilterLayout,
    coarse: &FilterLayout,
    weights: View<'_, f32>,
    scratch: &'a mut [f32],
) -> Result<View<'a, f32>, Error> {
    let [row_phases, column_phases] = layout.geometry.stride;
    let [rows, columns] = coarse.kernel;
    let split = [layout.inputs, layout.outputs, rows, row_phases, columns, column_phases];
    // The axes become `[inputs, row phases, column phases, outputs, rows, columns]`.
    let source = weights.reshape(&split)?.permute(&[0, 3, 5, 1, 2, 4])?;
    let destination = ViewMut::from_slice(scratch, source.shape())?;
    bandwise_ops::copy(isa, source, destination)?;
    Ok(View::from_slice(scratch, &[coarse.inputs, coarse.outputs, rows, columns])?)
}

/// Packs run `index`, with its taps in row-major order.
fn pack_run(
    isa: Isa,
    layout: &FilterLayout,
    weights: View<'_, f32>,
    index: usize,
    run: &mut [f32],
) -> Result<(), Error> {
    if layout.vector_axis == VectorAxis::Outputs {
        pack_panel(isa, layout, weights, index, run)
    } else {
        pack_across_groups(isa, layout, weights, run)
    }
}

/// Packs panel `index` as `[tap][input][16]`. Lanes past the group's last output hold zeros.
fn pack_panel(
    isa: Isa,
    layout: &FilterLayout,
    weights: View<'_, f32>,
    index: usize,
    panel: &mut [f32],
) -> Result<(), Error> {
    let panels_per_group = layout.group_outputs().div_ceil(LANES);
    let group = index / panels_per_group;
    let first_output = index % panels_per_group * LANES;
    let lanes = LANES.min(layout.group_outputs() - first_output);
    if lanes < LANES {
        panel.fill(0.0);
    }

    let input_axis = if layout.geometry.transposed { 0 } else { 1 };
    let output_axis = 1 - input_axis;
    let group_len = weights.shape()[0] / layout.geometry.groups;
    let source = weights
        .narrow(0, group_range(group, group_len))?
        .narrow(output_axis, first_output..first_output + lanes)?
        .permute(&[2, 3, input_axis, output_axis])?;

    let [rows, columns] = layout.kernel;
    let destination = ViewMut::from_slice(panel, &[rows, columns, layout.group_inputs(), LANES])?;
    Ok(bandwise_ops::copy(isa, source, destination.narrow(3, 0..lanes)?)?)
}

/// Packs a whole filter as `[tap][input][output channel]`.
fn pack_across_groups(
    isa: Isa,
    layout: &FilterLayout,
    weights: View<'_, f32>,
    packed: &mut [f32],
) -> Result<(), Error> {
    let groups = layout.geometry.groups;
    let inputs = layout.group_inputs();
    let outputs = layout.group_outputs();
    let [rows, columns] = layout.kernel;
    packed.fill(0.0);

    // Both sides become `[rows, columns, inputs, groups, outputs]`.
    let source = if layout.geometry.transposed {
        weights.reshape(&[groups, inputs, outputs, rows, columns])?.permute(&[3, 4, 1, 0, 2])?
    } else {
        weights.reshape(&[groups, outputs, inputs, rows, columns])?.permute(&[3, 4, 2, 0, 1])?
    };
    let padded_shape = [rows, columns, inputs, layout.depthwise_stride()];
    let destination = ViewMut::from_slice(packed, &padded_shape)?
        .narrow(3, 0..layout.outputs)?
        .reshape(&[rows, columns, inputs, groups, outputs])?;
    Ok(bandwise_ops::copy(isa, source, destination)?)
}
