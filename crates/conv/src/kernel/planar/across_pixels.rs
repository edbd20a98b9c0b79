//! The sums of a block, with vectors across the pixels of a row. A tile is a few such vectors in a
//! few output channels, whose weights are broadcast one at a time.

use std::ops::Range;

use bandwise_simd::{Isa, Kernel, LANES, MEDIUM_REGISTER_FILE, Real, Simd, Vector};
use bandwise_view::ViewMut;
use smallvec::SmallVec;

use super::planes::Planes;
use crate::kernel::grid::{Grid, for_each_grid_in};
use crate::layer::Layer;
use crate::layout::VectorAxis;
use crate::ranges::{Rectangle, chunks, even_chunks, group_range, groups_touching, intersection};

/// Overwrites `out` with the sums and the bias of some output channels in a block, and clamps them
/// to `bounds`. The planes must hold the block's inputs in those channels' groups, and the layer's
/// request must have been checked.
pub(super) fn compute(
    layer: &Layer<'_>,
    isa: Isa,
    planes: &Planes<'_>,
    block: &Rectangle,
    channels: Range<usize>,
    bounds: Option<(f32, f32)>,
    mut out: ViewMut<'_, f32>,
) {
    assert_eq!(out.shape(), [channels.len(), block.rows.len(), block.columns.len()]);
    let [channel_stride, row_stride, column_stride] = [0, 1, 2].map(|axis| out.strides()[axis]);
    let corner = out.as_mut_ptr();

    for_each_grid_in(layer, block, |grid| {
        let Grid { rows, columns, .. } = grid;
        let row_taps: SmallVec<[usize; 16]> =
            rows.taps.iter().map(|&row| planes.row_offset(row)).collect();
        let column_taps: SmallVec<[usize; 16]> =
            columns.taps.iter().map(|&column| planes.column_offset(column)).collect();
        let skipped_rows = (rows.out_start - block.rows.start) as isize;
        let skipped_columns = (columns.out_start - block.columns.start) as isize;
        let destination = Destination {
            first: corner
                .wrapping_offset(skipped_rows * row_stride + skipped_columns * column_stride),
            channel_stride,
            row_stride: row_stride.wrapping_mul(rows.out_step as isize),
            column_stride: column_stride.wrapping_mul(columns.out_step as isize),
        };
        isa.run(&GridSums {
            layer,
            planes,
            grid,
            row_taps: &row_taps,
            column_taps: &column_taps,
            channels: channels.clone(),
            // Infinite bounds change no value.
            bounds: bounds.unwrap_or((f32::NEG_INFINITY, f32::INFINITY)),
            destination,
        });
    });
}

/// Where the pixels of a grid are written. The strides are those between the grid's own pixels.
#[derive(Clone, Copy)]
struct Destination {
    first: *mut f32,
    channel_stride: isize,
    row_stride: isize,
    column_stride: isize,
}

/// Some channels of one grid of a block, as a kernel that picks the shapes of the tiles.
///
/// # Invariant
/// The planes hold the inputs of the channels' groups, the layer's weights and bias are whole, and
/// the destination is writable over the channels and the grid.
struct GridSums<'a> {
    layer: &'a Layer<'a>,
    planes: &'a Planes<'a>,
    grid: &'a Grid<'a>,
    /// For the grid's first pixel, the offset in a plane of each row of taps, and of each column.
    row_taps: &'a [usize],
    column_taps: &'a [usize],
    channels: Range<usize>,
    bounds: (f32, f32),
    destination: Destination,
}

impl Kernel for &GridSums<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let group_outputs = self.layer.layout().group_outputs();
        for group in groups_touching(&self.channels, group_outputs) {
            let channels = intersection(&self.channels, &group_range(group, group_outputs));
            // The channels start at a panel, and no tile straddles two panels.
            for panel in chunks(&channels, LANES) {
                let max_outputs = if const { S::REGISTERS < MEDIUM_REGISTER_FILE } { 1 } else { 6 };
                for outputs in even_chunks(&panel, max_outputs) {
                    self.run_widest_tiles(simd, group, outputs);
                }
            }
        }
    }
}

impl GridSums<'_> {
    /// Computes some `outputs` of a group, in tiles as wide as the registers allow.
    #[inline(always)]
    fn run_widest_tiles<S: Simd>(&self, simd: S, group: usize, outputs: Range<usize>) {
        let first = outputs.start;
        if const { S::REGISTERS < MEDIUM_REGISTER_FILE } {
            return self.run_tiles::<S, 1, 4>(simd, group, first);
        }
        match outputs.len() {
            1 => self.run_tiles::<S, 1, 6>(simd, group, first),
            2 => self.run_tiles::<S, 2, 4>(simd, group, first),
            3 => self.run_tiles::<S, 3, 3>(simd, group, first),
            4 => self.run_tiles::<S, 4, 2>(simd, group, first),
            5 => self.run_tiles::<S, 5, 2>(simd, group, first),
            6 => self.run_tiles::<S, 6, 2>(simd, group, first),
            count => unreachable!("no tile has {count} outputs"),
        }
    }

    /// Computes `OUTPUTS` channels of a group from `channel` on.
    #[inline(always)]
    fn run_tiles<S: Simd, const OUTPUTS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        group: usize,
        channel: usize,
    ) {
        let layer = self.layer;
        let layout = layer.layout();
        let inputs = layout.group_inputs();
        let (first_weight, weight_stride) = if layout.vector_axis == VectorAxis::Outputs {
            let lane = (channel - group * layout.group_outputs()) % LANES;
            (layout.panel_of(group, channel) * layer.panel_stride() + lane, LANES)
        } else {
            (channel, layout.depthwise_stride())
        };
        let skipped_weights = self.grid.first_tap * inputs * weight_stride;

        // Adding -0.0 changes no value, not even a zero's sign.
        let mut bias = [-0.0; OUTPUTS];
        if let Some(all_channels) = layer.bias {
            bias.copy_from_slice(&all_channels[channel..][..OUTPUTS]);
        }
        let mut destination = self.destination;
        let skipped_channels = (channel - self.channels.start) as isize;
        destination.first =
            destination.first.wrapping_offset(skipped_channels * destination.channel_stride);

        simd.run(Tiles::<OUTPUTS, VECTORS> {
            sums: self,
            input: self.planes.elements()[self.planes.channel_offset(group * inputs)..].as_ptr(),
            inputs,
            weights: layer.weights().as_ptr().wrapping_add(first_weight + skipped_weights),
            weight_stride,
            bias,
            destination,
        });
    }
}

/// All the pixels of a grid in `OUTPUTS` channels of one group, as a kernel. Its vectors are
/// [parts](Simd::PARTS).
///
/// # Invariant
/// The channels are among those of `sums`, and their weights lie side by side.
struct Tiles<'a, const OUTPUTS: usize, const VECTORS: usize> {
    sums: &'a GridSums<'a>,
    /// The plane of the group's first input.
    input: *const f32,
    /// The number of the group's inputs.
    inputs: usize,
    /// The first channel's weight for the grid's first tap and the group's first input.
    weights: *const f32,
    /// The elements from the weights of one input to those of the next.
    weight_stride: usize,
    bias: [f32; OUTPUTS],
    /// The destination of the first channel.
    destination: Destination,
}

impl<const OUTPUTS: usize, const VECTORS: usize> Kernel for Tiles<'_, OUTPUTS, VECTORS> {
    type Output = ();

    /// Takes the grid's vectors in row-major order, so a tile may lie in several rows.
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Grid { rows, columns, .. } = self.sums.grid;
        let input_row_stride = rows.in_step * self.sums.planes.shape().row_stride;
        let Destination { first, row_stride, column_stride, .. } = self.destination;
        let lanes = S::PART_LANES.min(columns.count);
        let last_row = rows.count - 1;
        // The last vector of a row overlaps its neighbour, and writes the same values again.
        let last_column = columns.count - lanes;
        let vector_count = rows.count * columns.count.div_ceil(lanes);

        let mut row = 0;
        let mut column = 0;
        for _ in 0..vector_count.div_ceil(VECTORS) {
            let mut input = [self.input; VECTORS];
            let mut out = [first; VECTORS];
            for vector in 0..VECTORS {
                input[vector] = self.input.wrapping_add(row * input_row_stride + column);
                out[vector] = first
                    .wrapping_offset(row as isize * row_stride + column as isize * column_stride);
                // The last tile is filled up with the grid's last vector.
                if column < last_column {
                    column = last_column.min(column + lanes);
                } else if row < last_row {
                    row += 1;
                    column = 0;
                }
            }
            // SAFETY: each vector starts with `lanes` pixels of one row of the grid.
            unsafe {
                let tile = self.accumulate(simd, input);
                self.store::<S>(self.finish(simd, tile), out, lanes);
            }
        }
    }
}

impl<const OUTPUTS: usize, const VECTORS: usize> Tiles<'_, OUTPUTS, VECTORS> {
    /// The sums of a tile, over the taps and the inputs.
    ///
    /// # Safety
    /// Each of `input` is the group's first plane, moved on by the offset of a pixel of the grid.
    #[inline(always)]
    unsafe fn accumulate<S: Simd>(
        &self,
        simd: S,
        input: [*const f32; VECTORS],
    ) -> [[S::F32Part; VECTORS]; OUTPUTS] {
        let GridSums { planes, grid, row_taps, column_taps, .. } = *self.sums;
        let plane_stride = planes.shape().plane_stride;
        let mut tile = [[0f32.splat_part(simd); VECTORS]; OUTPUTS];
        let mut weights = self.weights;
        // SAFETY: the planes hold all that the grid's pixels read, and end with a spare vector. The
        // weights have these channels at each of the grid's taps.
        unsafe {
            for &row_tap in row_taps {
                // A loop over one input would cost more than its products.
                if OUTPUTS == 1 && self.inputs == 1 {
                    for &column_tap in column_taps {
                        self.step(&input, row_tap + column_tap, &mut weights, &mut tile);
                    }
                } else {
                    for &column_tap in column_taps {
                        let mut offset = row_tap + column_tap;
                        for _ in 0..self.inputs {
                            self.step(&input, offset, &mut weights, &mut tile);
                            offset += plane_stride;
                        }
                    }
                }
                weights = weights.wrapping_add(grid.row_gap * self.inputs * self.weight_stride);
            }
        }
        tile
    }

    /// Adds the products of one tap and input to a tile, and moves `weights` on to the next.
    ///
    /// # Safety
    /// A vector is readable at `offset` from each of `input`, and `weights` has the tile's outputs.
    #[inline(always)]
    unsafe fn step<V: Vector<Element = f32>>(
        &self,
        input: &[*const f32; VECTORS],
        offset: usize,
        weights: &mut *const f32,
        tile: &mut [[V; VECTORS]; OUTPUTS],
    ) {
        // Any vectors will do to start with, since each is overwritten.
        let mut values = tile[0];
        // SAFETY: the caller vouches for both operands.
        unsafe {
            for vector in 0..VECTORS {
                values[vector] = V::read(input[vector].add(offset));
            }
            for output in 0..OUTPUTS {
                let weight = values[0].filled(*weights.add(output));
                for vector in 0..VECTORS {
                    tile[output][vector] = values[vector].mul_add(weight, tile[output][vector]);
                }
            }
        }
        *weights = weights.wrapping_add(self.weight_stride);
    }

    /// Adds the bias to a tile, and clamps it.
    #[inline(always)]
    fn finish<S: Simd>(
        &self,
        simd: S,
        mut tile: [[S::F32Part; VECTORS]; OUTPUTS],
    ) -> [[S::F32Part; VECTORS]; OUTPUTS] {
        let (min, max) = self.sums.bounds;
        let min = min.splat_part(simd);
        let max = max.splat_part(simd);
        for output in 0..OUTPUTS {
            let bias = self.bias[output].splat_part(simd);
            for vector in 0..VECTORS {
                tile[output][vector] = (tile[output][vector] + bias).at_least(min).at_most(max);
            }
        }
        tile
    }

    /// Writes the first `lanes` of each vector of a tile.
    ///
    /// # Safety
    /// Each of `out` is the first channel's destination for `lanes` pixels of one row of the grid.
    #[inline(always)]
    unsafe fn store<S: Simd>(
        &self,
        tile: [[S::F32Part; VECTORS]; OUTPUTS],
        out: [*mut f32; VECTORS],
        lanes: usize,
    ) {
        let Destination { channel_stride, column_stride, .. } = self.destination;
        if column_stride == 1 && lanes == S::PART_LANES {
            for output in 0..OUTPUTS {
                for vector in 0..VECTORS {
                    let channel_offset = output as isize * channel_stride;
                    // SAFETY: the caller vouches for these pixels, which are contiguous.
                    unsafe { tile[output][vector].write(out[vector].offset(channel_offset)) };
                }
            }
            return;
        }

        let mut values = [[[0.0; LANES]; VECTORS]; OUTPUTS];
        for output in 0..OUTPUTS {
            for vector in 0..VECTORS {
                tile[output][vector].store(&mut values[output][vector]);
            }
        }
        // SAFETY: the conditions are the same.
        unsafe { scatter(values.as_flattened(), &out, lanes, &self.destination) };
    }
}

/// Writes the first `lanes` of each vector of a tile, one by one. The vectors lie as
/// `[channel][vector]`.
///
/// # Safety
/// As for [`Tiles::store`].
#[inline(never)]
unsafe fn scatter(tile: &[[f32; LANES]], out: &[*mut f32], lanes: usize, strides: &Destination) {
    let Destination { channel_stride, column_stride, .. } = *strides;
    for (channel, vectors) in (0..).zip(tile.chunks_exact(out.len())) {
        for (values, &first) in vectors.iter().zip(out) {
            let mut pixel = first.wrapping_offset(channel * channel_stride);
            for &value in &values[..lanes] {
                // SAFETY: the caller vouches for this channel of this pixel.
                unsafe { *pixel = value };
                pixel = pixel.wrapping_offset(column_stride);
            }
        }
    }
}
