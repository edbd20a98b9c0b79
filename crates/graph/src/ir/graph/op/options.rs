//! The options of convolutions, pools, resizes, norms, reductions and selections.

use bandwise_band::{Coordinates, Rounding};

use super::declare::options;

/// How the edges of an image are padded under a window.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// No padding.
    #[default]
    None,
    /// The same amount at every edge.
    Uniform(usize),
    /// An amount before and an amount after, for each spatial axis.
    Explicit(Vec<(usize, usize)>),
    /// Enough that only the stride changes the size. An odd unit of padding goes after.
    SameUpper,
    /// Enough that only the stride changes the size. An odd unit of padding goes before.
    SameLower,
}

impl From<usize> for Padding {
    fn from(amount: usize) -> Self {
        Self::Uniform(amount)
    }
}

options! {
    /// Options of [`Op::Conv`](crate::Op::Conv). The kernel's size comes from the weights.
    Conv {
        /// The step on each spatial axis; empty for 1.
        strides: Vec<usize> = Vec::new() => impl Into<Vec<usize>>,
        /// The distance between taps on each spatial axis; empty for 1.
        dilations: Vec<usize> = Vec::new() => impl Into<Vec<usize>>,
        /// The zeros around the input; none by default.
        padding: Padding = Padding::None => impl Into<Padding>,
        /// The number of groups that the channels are divided into; 1 by default.
        groups: usize = 1,
    }
}

options! {
    /// Options of [`Op::ConvTranspose`](crate::Op::ConvTranspose).
    ConvTranspose {
        /// The step in the output on each spatial axis; empty for 1.
        strides: Vec<usize> = Vec::new() => impl Into<Vec<usize>>,
        /// The distance between taps on each spatial axis; empty for 1.
        dilations: Vec<usize> = Vec::new() => impl Into<Vec<usize>>,
        /// What is cropped from the output; nothing by default.
        padding: Padding = Padding::None => impl Into<Padding>,
        /// The number of groups that the channels are divided into; 1 by default.
        groups: usize = 1,
        /// The extra size at the end of each spatial axis; empty for 0.
        output_padding: Vec<usize> = Vec::new() => impl Into<Vec<usize>>,
        /// The output's spatial sizes, if not empty. The crop then follows from them, with an odd
        /// unit after for [`Padding::SameUpper`] and before otherwise.
        output_size: Vec<usize> = Vec::new() => impl Into<Vec<usize>>,
    }
}

options! {
    /// Options of [`Op::MaxPool`](crate::Op::MaxPool) and
    /// [`Op::AveragePool`](crate::Op::AveragePool).
    Pool {
        /// The window's size on each spatial axis. It must be set.
        size: Vec<usize> = Vec::new() => impl Into<Vec<usize>>,
        /// The step on each spatial axis; empty for 1.
        strides: Vec<usize> = Vec::new() => impl Into<Vec<usize>>,
        /// The distance between taps on each spatial axis; empty for 1.
        dilations: Vec<usize> = Vec::new() => impl Into<Vec<usize>>,
        /// How far windows reach past the edges; not at all by default.
        padding: Padding = Padding::None => impl Into<Padding>,
        /// Whether a last window that overhangs the padding is kept; no by default.
        ceil_mode: bool = false,
        /// Whether padding counts in an average's divisor; no by default.
        count_padding: bool = false,
    }
}

/// How [`Op::Resize`](crate::Op::Resize) finds a value between samples.
///
/// [`bandwise_band::Interpolation`] chooses the kernel that resizes a view. This type describes a node
/// as ONNX does, so its cubic variant also says what becomes of samples outside the input.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Interpolation {
    /// One sample, chosen by rounding the position.
    Nearest(Rounding),
    /// A straight line through two samples on each axis.
    Linear,
    /// Cubic convolution over four samples on each axis.
    Cubic {
        /// The kernel's slope at 1: -0.75 in PyTorch and -0.5 in TensorFlow.
        coefficient: f32,
        /// Whether samples outside the input are dropped, rather than taken from its edge.
        exclude_outside: bool,
    },
}

/// What [`Op::Resize`](crate::Op::Resize) makes of sizes whose proportions differ from the input's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aspect {
    /// The sizes are taken as they are.
    Stretch,
    /// The result keeps the proportions, and exceeds none of the sizes.
    NotLarger,
    /// The result keeps the proportions, and reaches all of the sizes.
    NotSmaller,
}

options! {
    /// Options of [`Op::Resize`](crate::Op::Resize).
    Resize {
        /// How values are found; by default the nearest sample, and the earlier on a tie.
        interpolation: Interpolation = Interpolation::Nearest(Rounding::HalfDown),
        /// How positions map to the input; half-pixel by default.
        coordinates: Coordinates = Coordinates::HalfPixel,
        /// The axes that the scales or sizes are for; empty for all.
        axes: Vec<isize> = Vec::new() => impl Into<Vec<isize>>,
        /// Whether sizes may change the proportions, as they do by default.
        aspect: Aspect = Aspect::Stretch,
        /// Whether shrinking widens a linear or cubic filter; no by default.
        antialias: bool = false,
        /// Whether samples outside the input are dropped, rather than taken from its edge, the
        /// default.
        exclude_outside: bool = false,
        /// What a crop gives outside the input; 0 by default.
        fill: f32 = 0.0,
    }
}

options! {
    /// Options of [`Op::DepthToSpace`](crate::Op::DepthToSpace) and
    /// [`Op::SpaceToDepth`](crate::Op::SpaceToDepth).
    Blocks {
        /// The side of a block; 2 by default.
        size: usize = 2,
        /// Whether the deep channels are ordered `[channel, row, column]`, as in PyTorch's pixel
        /// shuffle, rather than `[row, column, channel]`, the default.
        channel_major: bool = false,
    }
}

options! {
    /// Options of [`Op::BatchNorm`](crate::Op::BatchNorm) and
    /// [`Op::InstanceNorm`](crate::Op::InstanceNorm).
    Norm {
        /// The number that is added to the variance; 1e-5 by default.
        epsilon: f32 = 1e-5,
    }
}

options! {
    /// Options of [`Op::TrainingBatchNorm`](crate::Op::TrainingBatchNorm).
    TrainingBatchNorm {
        /// The number that is added to the variance; 1e-5 by default.
        epsilon: f32 = 1e-5,
        /// The share of each batch in the running averages, as in PyTorch; 0.1 by default.
        momentum: f32 = 0.1,
    }
}

options! {
    /// Options of [`Op::GroupNorm`](crate::Op::GroupNorm).
    GroupNorm {
        /// The number of groups; 1 by default.
        groups: usize = 1,
        /// The number that is added to the variance; 1e-5 by default.
        epsilon: f32 = 1e-5,
    }
}

options! {
    /// Options of [`Op::LayerNorm`](crate::Op::LayerNorm).
    LayerNorm {
        /// The first of the normalised axes; -1 by default.
        axis: isize = -1,
        /// The number that is added to the variance; 1e-5 by default.
        epsilon: f32 = 1e-5,
    }
}

options! {
    /// Options of [`Op::LocalResponseNorm`](crate::Op::LocalResponseNorm), which computes
    /// `x / (bias + alpha / size * sum_of_squares) ^ beta`.
    LocalResponseNorm {
        /// The number of channels in each sum; 5 by default.
        size: usize = 5,
        /// The weight of the squares; 1e-4 by default.
        alpha: f32 = 1e-4,
        /// The exponent; 0.75 by default.
        beta: f32 = 0.75,
        /// The offset; 1 by default.
        bias: f32 = 1.0,
    }
}

/// How a reduction or a scatter combines elements into one.
///
/// [`bandwise_ops::Reduction`] lists what the kernels compute, and this type what a node can ask for.
/// It has [`L2`](Self::L2) where the kernels have the sum of squares, without the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The mean.
    Mean,
    /// The product.
    Product,
    /// The largest element.
    Max,
    /// The smallest element.
    Min,
    /// The square root of the sum of the squares.
    L2,
}

options! {
    /// Options of [`Op::Reduce`](crate::Op::Reduce).
    Reduce {
        /// Whether reduced axes stay, with size 1, as they do by default.
        keep_axes: bool = true,
        /// Whether giving no axes reduces over none, rather than over all, the default.
        empty_means_none: bool = false,
    }
}

options! {
    /// Options of [`Op::ArgMax`](crate::Op::ArgMax) and [`Op::ArgMin`](crate::Op::ArgMin).
    ArgExtreme {
        /// The axis to search; 0 by default.
        axis: isize = 0,
        /// Whether the axis stays, with size 1, as it does by default.
        keep_axis: bool = true,
        /// Whether the last of equal elements wins, rather than the first, the default.
        last: bool = false,
    }
}

options! {
    /// Options of [`Op::CumSum`](crate::Op::CumSum) and the other running totals.
    CumSum {
        /// Whether an element is left out of its own sum; no by default.
        exclusive: bool = false,
        /// Whether sums run from the end; no by default.
        reverse: bool = false,
    }
}

options! {
    /// Options of [`Op::TopK`](crate::Op::TopK). Of equal elements the earlier comes first.
    TopK {
        /// The axis to search; -1 by default.
        axis: isize = -1,
        /// Whether the largest are best, as they are by default, rather than the smallest.
        largest: bool = true,
    }
}

/// What the four numbers of a box are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BoxFormat {
    /// Two opposite corners.
    Corners,
    /// The centre, then the width and height.
    Center,
}

options! {
    /// Options of [`Op::Unique`](crate::Op::Unique).
    Unique {
        /// The axis whose slices are compared. By default, single elements are.
        axis: Option<isize> = None => impl Into<Option<isize>>,
        /// Whether results are in ascending order, the default, or in that of their first occurrence.
        sorted: bool = true,
        /// Whether the third output is computed, as it is by default, rather than left empty. It takes
        /// eight bytes for each value of the input.
        inverse: bool = true,
    }
}
