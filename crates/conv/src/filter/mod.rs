//! Weights in the order that the kernels read them.

mod halves;
mod pack;

use std::sync::OnceLock;

use bandwise_simd::{Isa, LANES};
use bandwise_storage::Buffer;
use bandwise_view::{View, element_count};

use self::halves::HalfFormat;
pub(crate) use self::halves::Halves;
use crate::error::Error;
use crate::geometry::{Geometry, HORIZONTAL, VERTICAL};
use crate::layout::{FilterLayout, VectorAxis};
use crate::scheme::PositionGroup;

/// The largest window, in elements, that a kernel may read by whole rows rather than tap by tap.
pub(crate) const MAX_WINDOW_BY_ROWS: usize = 320;

/// A filter with fewer weights than this stays in `f32`. The limit lies above the size of every
/// filter whose Winograd transform is cached, so no such filter is in half precision.
const MIN_HALVED_WEIGHTS: usize = 1 << 18;

/// Convolution weights, packed once for images of any size and for every instruction set.
#[derive(Debug)]
pub struct Filter {
    pub(crate) layout: FilterLayout,
    /// The packed weights, with the taps in row-major order within each phase. There are none if
    /// they come at run time, or if `halves` or the coarse filter holds them.
    weights: Buffer<f32>,
    /// The packed weights, if they are in half precision. The vectors then run across outputs.
    pub(crate) halves: Option<Halves>,
    /// Where vectors run across phases, the filter that is applied in place of this one. It is
    /// transposed with stride 1, and its outputs are `[row phase][column phase][output]`.
    pub(crate) coarse: Option<Box<Filter>>,
    /// What a window reads where it overhangs the image.
    pub(crate) zeros: Buffer<f32>,
    pub(crate) winograd: WinogradCache,
    /// The taps in the order in which they are packed, unless that is row-major.
    tap_order: Option<Vec<usize>>,
}

/// What Winograd's method derives from a filter. Each part is made on first use.
#[derive(Debug, Default)]
pub(crate) struct WinogradCache {
    /// The transformed weights of a small filter, as `[panel][position][phase][input][16]`.
    pub(crate) weights: OnceLock<Buffer<f32>>,
    pub(crate) position_groups: OnceLock<Vec<PositionGroup>>,
    /// The power of two at or below the largest magnitude of a weight.
    pub(crate) largest_weight: OnceLock<f32>,
}

impl Filter {
    /// Packs `[outputs, inputs / groups, rows, columns]` weights, or
    /// `[inputs, outputs / groups, rows, columns]` for a transposed convolution, as PyTorch and
    /// ONNX hold them.
    ///
    /// # Errors
    /// If the weights are not 4-D or the kernel is empty, the groups do not divide the channels, a
    /// stride or dilation is 0 or above 2²⁴, or there is no memory for so many weights.
    pub fn new(weights: View<'_, f32>, geometry: Geometry) -> Result<Self, Error> {
        let mut filter = Self::for_runtime_weights(weights.shape(), geometry)?;
        let mut packed = Buffer::for_overwrite(element_count(&filter.packed_shape())?)?;
        let mut scratch = Buffer::for_overwrite(filter.packing_scratch_len())?;
        filter.pack(Isa::best(), weights, 0, &mut packed, &mut scratch)?;
        match &mut filter.coarse {
            Some(coarse) => coarse.weights = packed,
            None => filter.weights = packed,
        }
        Ok(filter)
    }

    /// Packs weights as [`new`](Self::new) does, but in `bf16` or `f16` if one of those holds every
    /// weight exactly. No result changes by a bit, but a convolution needs more scratch.
    ///
    /// This applies to filters of at least 2¹⁸ weights whose vectors run across
    /// [outputs](VectorAxis::Outputs).
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn halved_if_exact(weights: View<'_, f32>, geometry: Geometry) -> Result<Self, Error> {
        let mut filter = Self::for_runtime_weights(weights.shape(), geometry)?;
        if filter.layout.vector_axis == VectorAxis::Outputs && weights.len() >= MIN_HALVED_WEIGHTS {
            for format in [HalfFormat::Bf16, HalfFormat::F16] {
                filter.halves = filter.pack_halves(&weights, format)?;
                if filter.halves.is_some() {
                    return Ok(filter);
                }
            }
        }
        Self::new(weights, geometry)
    }

    /// A filter for weights of this shape that holds none. Each convolution by it is given
    /// [run-time weights](crate::Convolution::runtime_weights).
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn for_runtime_weights(shape: &[usize], geometry: Geometry) -> Result<Self, Error> {
        let layout = FilterLayout::new(shape, geometry)?;
        let mut coarse = None;
        let mut tap_order = None;
        if layout.vector_axis == VectorAxis::Phases {
            coarse = Some(Box::new(coarse_filter(&layout)?));
        } else if geometry.transposed && geometry.stride != [1; 2] {
            tap_order = Some(taps_by_phase(&layout)?);
        }

        let longest_read = layout.inputs.max(layout.outputs).max(MAX_WINDOW_BY_ROWS);
        Ok(Self {
            layout,
            weights: Buffer::default(),
            halves: None,
            coarse,
            zeros: Buffer::zeroed(longest_read + LANES)?,
            winograd: WinogradCache::default(),
            tap_order,
        })
    }

    /// The geometry that the filter was packed for.
    pub fn geometry(&self) -> Geometry {
        self.layout.geometry
    }

    /// The kernel's `[rows, columns]`.
    #[must_use]
    pub fn kernel(&self) -> [usize; 2] {
        self.layout.kernel
    }

    /// The channels of the input, over all groups.
    #[must_use]
    pub fn input_channels(&self) -> usize {
        self.layout.inputs
    }

    /// The channels of the output, over all groups.
    #[must_use]
    pub fn output_channels(&self) -> usize {
        self.layout.outputs
    }

    /// A region of the output must start at a multiple of this many channels.
    #[must_use]
    pub fn channel_step(&self) -> usize {
        self.layout.channel_step()
    }

    /// The bytes that each weight takes.
    #[must_use]
    pub fn weight_size(&self) -> usize {
        if self.halves.is_some() { size_of::<u16>() } else { size_of::<f32>() }
    }

    /// The packed weights in `f32`. They are empty in a filter for run-time weights, and in one in
    /// half precision.
    #[inline]
    pub(crate) fn weights(&self) -> &[f32] {
        &self.applied().weights
    }

    /// The filter that the kernels apply: the coarse one, if there is one.
    #[inline]
    pub(crate) fn applied(&self) -> &Self {
        self.coarse.as_deref().unwrap_or(self)
    }
}

/// The filter, still without weights, that has the phases of a transposed one as more outputs.
fn coarse_filter(layout: &FilterLayout) -> Result<Filter, Error> {
    let [row_phases, column_phases] = layout.geometry.stride;
    let [rows, columns] = layout.kernel;
    let outputs = row_phases * column_phases * layout.outputs;
    let shape = [layout.inputs, outputs, rows / row_phases, columns / column_phases];
    Filter::for_runtime_weights(&shape, Geometry::new().transposed(true))
}

/// The taps of a transposed filter, sorted so that those which reach one output are neighbours.
fn taps_by_phase(layout: &FilterLayout) -> Result<Vec<usize>, Error> {
    let FilterLayout { geometry, kernel, .. } = *layout;
    let mut taps: Vec<usize> = (0..element_count(&kernel)?).collect();
    taps.sort_by_key(|tap| {
        let row_phase = geometry.phase(VERTICAL, tap / kernel[HORIZONTAL]);
        let column_phase = geometry.phase(HORIZONTAL, tap % kernel[HORIZONTAL]);
        (row_phase, column_phase)
    });
    Ok(taps)
}
