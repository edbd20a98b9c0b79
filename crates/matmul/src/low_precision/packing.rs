//! The loops that move strided weights into the layout of [`Panels`](super::Panels).

use std::array;

use bandwise_simd::LANES;
use bandwise_simd::dot::Lane;
use bandwise_storage::ElementType;
use bandwise_view::DynView;

use super::SIGN_BIT;
use super::bf16::{to_bf16, to_wide_bf16};

/// Lists the offset of each weight of a column from its first, in the order of the depth. That is
/// the row-major order of every axis but the first.
pub(super) fn depth_offsets(weights: &DynView<'_>) -> Vec<isize> {
    let shape = weights.shape();
    let strides = weights.layout().strides();
    // Without columns there is nothing to read, however vast the depth.
    if shape[0] == 0 {
        return Vec::new();
    }

    let mut offsets = vec![0];
    for (&len, &stride) in shape[1..].iter().zip(&strides[1..]) {
        let mut inner_offsets = Vec::with_capacity(offsets.len() * len);
        for outer in offsets {
            inner_offsets.extend((0..len as isize).map(|index| outer + index * stride));
        }
        offsets = inner_offsets;
    }
    offsets
}

/// Reads one column of int8 weights, and makes them signed.
///
/// # Safety
/// The weights are int8 and have this column. The offsets are their [`depth_offsets`].
pub(super) unsafe fn read_column(
    weights: &DynView<'_>,
    column: usize,
    depth_offsets: &[isize],
) -> Vec<i8> {
    let flip = if weights.element_type() == ElementType::U8 { SIGN_BIT } else { 0 };
    let first = weights.first().wrapping_offset(column as isize * weights.layout().strides()[0]);
    // SAFETY: the caller vouches that each offset leads to a weight of the column.
    let read = |&offset: &isize| unsafe { *first.offset(offset) };
    depth_offsets.iter().map(|offset| (read(offset) ^ flip).cast_signed()).collect()
}

/// Where the weights of each column lie, and how they are cut into runs and steps.
#[derive(Clone, Copy)]
pub(super) struct Packer<'a> {
    pub(super) lane: Lane,
    pub(super) columns: usize,
    /// The elements from one column's weights to the next's.
    pub(super) column_stride: isize,
    /// The result of [`depth_offsets`].
    pub(super) depth_offsets: &'a [isize],
    /// The weights of one column in a run.
    pub(super) run_len: usize,
    /// The steps of a run, with its padding.
    pub(super) run_steps: usize,
}

impl Packer<'_> {
    /// Fills zeroed panels with the weights, as signed int8 or as `bf16`.
    ///
    /// # Safety
    /// The columns, their stride and the offsets are those of `weights`. Its elements are `f32` if
    /// the lane is of floats, and otherwise int8.
    pub(super) unsafe fn pack_weights(self, weights: &DynView<'_>, panels: &mut [u8]) {
        let first = weights.first().cast_const();
        let flip = if weights.element_type() == ElementType::U8 { SIGN_BIT } else { 0 };
        // SAFETY: `pack` gives only offsets of elements, and the lane says that these are floats.
        let read_float = |offset| unsafe { *first.cast::<f32>().offset(offset) };
        // SAFETY: `pack` gives only offsets of elements, and the lane says that these are int8.
        let read_int8 = |offset| [unsafe { *first.offset(offset) } ^ flip];

        match self.lane {
            Lane::U8 | Lane::I8 => self.pack::<4, 1>(panels, read_int8),
            Lane::I16 => self.pack::<2, 1>(panels, read_int8),
            Lane::Bf16 => {
                self.pack::<2, 2>(panels, |offset| to_bf16(read_float(offset)).to_ne_bytes());
            }
            Lane::WideBf16 => {
                self.pack::<1, 4>(panels, |offset| to_wide_bf16(read_float(offset)).to_ne_bytes());
            }
        }
    }

    /// Fills one zeroed int8 panel with a 1 in the place of every weight.
    pub(super) fn pack_ones(self, panel: &mut [u8]) {
        let packer = Self { columns: LANES, column_stride: 0, ..self };
        match self.lane.group() {
            2 => packer.pack::<2, 1>(panel, |_| [1]),
            4 => packer.pack::<4, 1>(panel, |_| [1]),
            group => unreachable!("no int8 word has {group} elements"),
        }
    }

    /// Fills panels whose steps have `GROUP` weights of `SIZE` bytes for each column. `read`
    /// returns the packed form of the weight at an offset.
    fn pack<const GROUP: usize, const SIZE: usize>(
        self,
        panels: &mut [u8],
        read: impl Fn(isize) -> [u8; SIZE],
    ) {
        let (weights, _) = panels.as_chunks_mut::<SIZE>();
        let (groups, _) = weights.as_chunks_mut::<GROUP>();
        let (steps, _) = groups.as_chunks_mut::<LANES>();
        let mut runs = steps.chunks_mut(self.run_steps);
        // Widened `bf16` takes the two steps of each pair in reverse.
        let pair_swap = if self.lane == Lane::WideBf16 { 1 } else { 0 };

        for first_column in (0..self.columns).step_by(LANES) {
            let width = LANES.min(self.columns - first_column);
            let panel_offset = first_column as isize * self.column_stride;
            let are_columns_contiguous = width == LANES && self.column_stride == 1;

            for (run_offsets, run) in self.depth_offsets.chunks(self.run_len).zip(&mut runs) {
                for (index, offsets) in run_offsets.chunks(GROUP).enumerate() {
                    let step = &mut run[index ^ pair_swap];
                    if are_columns_contiguous
                        && let Ok(offsets) = <&[isize; GROUP]>::try_from(offsets)
                    {
                        // With constant bounds, this compiles to a few shuffles.
                        *step = array::from_fn(|column| {
                            offsets.map(|offset| read(panel_offset + offset + column as isize))
                        });
                        continue;
                    }
                    for (column, group) in step[..width].iter_mut().enumerate() {
                        let column_start = panel_offset + column as isize * self.column_stride;
                        for (weight, offset) in group.iter_mut().zip(offsets) {
                            *weight = read(column_start + offset);
                        }
                    }
                }
            }
        }
    }
}
