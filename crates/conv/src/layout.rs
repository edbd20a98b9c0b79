//! The sizes of a filter, and the order in which its weights are packed.
//!
//! Where vectors run across outputs, the weights lie in *panels* of 16 output channels, as
//! `[group][panel][tap][input][16]`. Where they run across groups or pixels, the weights lie as
//! `[tap][input][output channel]`.

use bandwise_simd::LANES;
use bandwise_view::element_count;

use crate::error::{Error, require};
use crate::geometry::{Geometry, HORIZONTAL, VERTICAL};

/// The largest stride or dilation. It keeps all index arithmetic far from overflow.
const MAX_STEP: usize = 1 << 24;

/// The most outputs of each group where vectors run across groups. This is a hard limit: the kernel
/// in `kernel::groups` has a loop for each number of outputs up to it, and for no other.
pub(crate) const MAX_SMALL_GROUP_OUTPUTS: usize = 4;
/// The most inputs of each group where vectors run across groups. Each input costs a copy.
const MAX_SMALL_GROUP_INPUTS: usize = 8;
/// Fewer small groups than this would leave most lanes of a vector across groups idle.
const MIN_SMALL_GROUPS: usize = 4;
/// The most channels of a depthwise filter whose vectors run across pixels.
pub(crate) const MAX_PIXEL_CHANNELS: usize = 4;
/// With up to this many outputs in each group, the kernel across pixels is worth transposing a
/// channels-last input for.
pub(crate) const MAX_PIXEL_OUTPUTS: usize = 4;
/// The largest stride or dilation where vectors run across pixels. That kernel copies the whole
/// area under its windows, so its scratch grows with these steps.
const MAX_PIXEL_STEP: usize = 4;
/// The most outputs where vectors run across phases. More fill at least half a vector themselves.
const MAX_PHASE_OUTPUTS: usize = LANES / 2 - 1;

/// What the lanes of a vector run across. That decides which kernel computes a layer, unless
/// Winograd's method does. All these kernels give the bits of the plain loop. So a call may still
/// take vectors across pixels, if the layer has very few outputs or the images are row-major.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VectorAxis {
    /// The output channels of one group.
    Outputs,
    /// The channels of a depthwise filter.
    Depthwise,
    /// The pixels of a row, for a depthwise filter of a few channels.
    Pixels,
    /// Many small groups, whose inputs are repeated for each of their outputs.
    Groups,
    /// The few output channels of a transposed layer, in all the phases of its stride.
    Phases,
}

impl VectorAxis {
    /// The axis that fills vectors best, given the channels of one group.
    fn choose(
        geometry: Geometry,
        [kernel_rows, kernel_columns]: [usize; 2],
        group_inputs: usize,
        group_outputs: usize,
    ) -> Self {
        let Geometry { stride, dilation, groups, transposed } = geometry;
        let [row_stride, column_stride] = stride;
        let [row_dilation, column_dilation] = dilation;

        let has_single_channels = group_inputs == 1 && group_outputs == 1;
        let has_small_groups =
            group_inputs <= MAX_SMALL_GROUP_INPUTS && group_outputs <= MAX_SMALL_GROUP_OUTPUTS;
        let has_few_outputs = groups == 1 && group_outputs <= MAX_PHASE_OUTPUTS;

        let largest_step = row_stride.max(row_dilation).max(column_dilation);
        let has_small_steps = column_stride == 1 && largest_step <= MAX_PIXEL_STEP;
        let is_dilated = row_dilation > 1 || column_dilation > 1;
        let is_strided = row_stride > 1 || column_stride > 1;
        let has_equal_phases = is_strided
            && !is_dilated
            && kernel_rows.is_multiple_of(row_stride)
            && kernel_columns.is_multiple_of(column_stride);

        if has_single_channels && groups <= MAX_PIXEL_CHANNELS && !transposed && has_small_steps {
            Self::Pixels
        } else if has_single_channels && groups > 1 {
            Self::Depthwise
        } else if has_small_groups && groups >= MIN_SMALL_GROUPS {
            Self::Groups
        } else if has_few_outputs && transposed && has_equal_phases {
            Self::Phases
        } else {
            Self::Outputs
        }
    }
}

/// Everything that describes a filter, except the values of its weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FilterLayout {
    pub(crate) geometry: Geometry,
    /// The kernel's `[rows, columns]`.
    pub(crate) kernel: [usize; 2],
    /// The input channels, over all groups.
    pub(crate) inputs: usize,
    /// The output channels, over all groups.
    pub(crate) outputs: usize,
    pub(crate) vector_axis: VectorAxis,
}

impl FilterLayout {
    /// The layout for weights of this shape, as PyTorch and ONNX hold them.
    pub(crate) fn new(shape: &[usize], geometry: Geometry) -> Result<Self, Error> {
        let Geometry { stride, dilation, groups, transposed } = geometry;
        let &[leading, per_group, rows, columns] = shape else {
            return Err(Error::Invalid(format!("weights {shape:?} must have 4 axes")));
        };
        require!(!shape.contains(&0), "weights {shape:?} are empty");
        require!(
            stride.iter().chain(&dilation).all(|step| (1..=MAX_STEP).contains(step)),
            "stride {stride:?} and dilation {dilation:?} must lie between 1 and {MAX_STEP}"
        );
        require!(
            groups != 0 && leading.is_multiple_of(groups),
            "{groups} groups do not divide the {leading} channels of weights {shape:?}"
        );

        let group_inputs = if transposed { leading / groups } else { per_group };
        let group_outputs = if transposed { per_group } else { leading / groups };
        // Every packed order pads the outputs of a group by less than two vectors, so this is an
        // upper bound on the packed length.
        let padded_outputs = group_outputs.saturating_add(2 * LANES);
        let packed_len = element_count(&[rows, columns, groups, group_inputs, padded_outputs]);
        require!(packed_len.is_ok(), "weights {shape:?} are too large to pack");

        let kernel = [rows, columns];
        let inputs = groups * group_inputs;
        let outputs = groups * group_outputs;
        let vector_axis = VectorAxis::choose(geometry, kernel, group_inputs, group_outputs);
        Ok(Self { geometry, kernel, inputs, outputs, vector_axis })
    }

    /// The input channels of one group.
    #[inline]
    pub(crate) fn group_inputs(&self) -> usize {
        self.inputs / self.geometry.groups
    }

    /// The output channels of one group.
    #[inline]
    pub(crate) fn group_outputs(&self) -> usize {
        self.outputs / self.geometry.groups
    }

    /// Whether there are several channels, and each is a group of its own.
    #[inline]
    pub(crate) fn is_depthwise(&self) -> bool {
        self.geometry.groups == self.inputs && self.inputs == self.outputs && self.inputs > 1
    }

    /// A region of the output must start at a multiple of this many channels.
    #[inline]
    pub(crate) fn channel_step(&self) -> usize {
        if self.geometry.groups == 1 || self.is_depthwise() { LANES } else { self.group_outputs() }
    }

    /// The number of taps in the kernel.
    #[inline]
    pub(crate) fn taps(&self) -> usize {
        self.kernel[VERTICAL] * self.kernel[HORIZONTAL]
    }

    /// The elements of one panel, where vectors run across outputs.
    #[inline]
    pub(crate) fn panel_len(&self) -> usize {
        self.taps() * self.group_inputs() * LANES
    }

    /// The panel that holds an output channel of this group, where vectors run across outputs.
    #[inline]
    pub(crate) fn panel_of(&self, group: usize, channel: usize) -> usize {
        let group_outputs = self.group_outputs();
        group * group_outputs.div_ceil(LANES) + (channel - group * group_outputs) / LANES
    }

    /// The elements from one tap to the next, where vectors run across groups or pixels. A spare
    /// vector at the end lets a kernel read a whole vector at any channel.
    #[inline]
    pub(crate) fn depthwise_stride(&self) -> usize {
        self.outputs.next_multiple_of(LANES) + LANES
    }
}
