//! The sizes of a filter, and the order in which its weights are packed.
//!
//! Where vectors run across outputs, the weights lie in *panels* of 16 output channels, as
//! `[group][panel][tap][input][16]`. Where they run across groups or pixels, the weights lie as
//! `[tap][input][output channel]`.

use bandwise_simd::LANES;
use bandwise_view::element_count;

use crate::error::{Error, require};
use crate::geometry::Geometry;

/// The largest stride or dilation. It keeps all index arithmetic far from overflow.
const MAX_STEP: usize = 1 << 24;

/// What the lanes of a vector run across. That decides which kernel computes a layer, unless
/// Winograd's method does. All these kernels give the bits of the plain loop.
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
    fn choose(geometry: Geometry, kernel: [usize; 2], inputs: usize, outputs: usize) -> Self {
        let Geometry { stride, dilation, groups, transposed } = geometry;
        let has_single_channels = inputs == 1 && outputs == 1;
        let has_small_steps = stride[1] == 1 && stride[0].max(dilation[0]).max(dilation[1]) <= 4;
        let has_equal_phases = dilation == [1; 2]
            && stride != [1; 2]
            && kernel[0].is_multiple_of(stride[0])
            && kernel[1].is_multiple_of(stride[1]);

        if has_single_channels && groups <= 4 && !transposed && has_small_steps {
            Self::Pixels
        } else if has_single_channels && groups >= 2 {
            Self::Depthwise
        } else if groups >= 4 && inputs <= 8 && outputs <= 4 {
            Self::Groups
        } else if groups == 1 && outputs < 8 && transposed && has_equal_phases {
            Self::Phases
        } else {
            Self::Outputs
        }
    }
}

/// All about a filter but the values of its weights.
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
        // No packed order adds as much as two vectors to the outputs of each group.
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
        self.kernel[0] * self.kernel[1]
    }

    /// The elements of one panel, where vectors run across outputs.
    #[inline]
    pub(crate) fn panel_len(&self) -> usize {
        self.taps() * self.group_inputs() * LANES
    }

    /// The elements from one tap to the next, where vectors run across groups or pixels. A spare
    /// vector at the end lets a kernel read a whole vector at any channel.
    #[inline]
    pub(crate) fn depthwise_stride(&self) -> usize {
        self.outputs.next_multiple_of(LANES) + LANES
    }
}
