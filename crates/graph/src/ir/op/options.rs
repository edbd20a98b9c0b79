//! The options of the operations that have several.

pub use bandwise_band::{Coordinates, PadMode, Rounding};
pub use bandwise_ops::Elementary;

/// Declares a struct of options: readable fields, their defaults, and a setter named as each field,
/// which takes the type after the arrow.
macro_rules! options {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr => $argument:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $name {
            /// The default options.
            pub fn new() -> Self {
                Self::default()
            }

            $(
                $(#[$field_doc])*
                #[must_use]
                pub fn $field(mut self, $field: $argument) -> Self {
                    self.$field = $field.into();
                    self
                }
            )*
        }
    };
}

pub(super) use options;

/// How the edges of an image are padded under a window.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// Not at all.
    #[default]
    None,
    /// By the same amount at every edge.
    Uniform(usize),
    /// By an amount before and an amount after, for each spatial axis.
    Explicit(Vec<(usize, usize)>),
    /// So that the stride alone changes the size. An odd unit of padding goes after.
    SameUpper,
    /// So that the stride alone changes the size. An odd unit of padding goes before.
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
        groups: usize = 1 => usize,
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
        groups: usize = 1 => usize,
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
        ceil_mode: bool = false => bool,
        /// Whether padding counts in an average's divisor; no by default.
        count_padding: bool = false => bool,
    }
}

/// How [`Op::Resize`](crate::Op::Resize) finds a value between samples.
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
    /// It takes them as they are.
    Stretch,
    /// It keeps the proportions, and exceeds none of the sizes.
    NotLarger,
    /// It keeps the proportions, and reaches all of the sizes.
    NotSmaller,
}

options! {
    /// Options of [`Op::Resize`](crate::Op::Resize).
    Resize {
        /// How values are found; by default the nearest sample, and the earlier on a tie.
        interpolation: Interpolation = Interpolation::Nearest(Rounding::HalfDown) => Interpolation,
        /// How positions map to the input; half-pixel by default.
        coordinates: Coordinates = Coordinates::HalfPixel => Coordinates,
        /// The axes that the scales or sizes are for; empty for all.
        axes: Vec<isize> = Vec::new() => impl Into<Vec<isize>>,
        /// Whether sizes may change the proportions, as they do by default.
        aspect: Aspect = Aspect::Stretch => Aspect,
        /// Whether shrinking widens a linear or cubic filter; no by default.
        antialias: bool = false => bool,
        /// Whether samples outside the input are dropped, rather than taken from its edge, the
        /// default.
        exclude_outside: bool = false => bool,
        /// What a crop gives outside the input; 0 by default.
        fill: f32 = 0.0 => f32,
    }
}

options! {
    /// Options of [`Op::DepthToSpace`](crate::Op::DepthToSpace) and
    /// [`Op::SpaceToDepth`](crate::Op::SpaceToDepth).
    Blocks {
        /// The side of a block; 2 by default.
        size: usize = 2 => usize,
        /// Whether the deep channels are ordered `[channel, row, column]`, as in PyTorch's pixel
        /// shuffle, rather than `[row, column, channel]`, the default.
        channel_major: bool = false => bool,
    }
}

options! {
    /// Options of [`Op::BatchNorm`](crate::Op::BatchNorm) and
    /// [`Op::InstanceNorm`](crate::Op::InstanceNorm).
    Norm {
        /// Added to the variance; 1e-5 by default.
        epsilon: f32 = 1e-5 => f32,
    }
}

options! {
    /// Options of [`Op::TrainingBatchNorm`](crate::Op::TrainingBatchNorm).
    TrainingBatchNorm {
        /// Added to the variance; 1e-5 by default.
        epsilon: f32 = 1e-5 => f32,
        /// The share of each batch in the running averages, as in PyTorch; 0.1 by default.
        momentum: f32 = 0.1 => f32,
    }
}

options! {
    /// Options of [`Op::GroupNorm`](crate::Op::GroupNorm).
    GroupNorm {
        /// The number of groups; 1 by default.
        groups: usize = 1 => usize,
        /// Added to the variance; 1e-5 by default.
        epsilon: f32 = 1e-5 => f32,
    }
}

options! {
    /// Options of [`Op::LayerNorm`](crate::Op::LayerNorm).
    LayerNorm {
        /// The first of the normalised axes; -1 by default.
        axis: isize = -1 => isize,
        /// Added to the variance; 1e-5 by default.
        epsilon: f32 = 1e-5 => f32,
    }
}

options! {
    /// Options of [`Op::LocalResponseNorm`](crate::Op::LocalResponseNorm), which computes
    /// `x / (bias + alpha / size * sum_of_squares) ^ beta`.
    LocalResponseNorm {
        /// The number of channels in each sum; 5 by default.
        size: usize = 5 => usize,
        /// The weight of the squares; 1e-4 by default.
        alpha: f32 = 1e-4 => f32,
        /// The exponent; 0.75 by default.
        beta: f32 = 0.75 => f32,
        /// The offset; 1 by default.
        bias: f32 = 1.0 => f32,
    }
}

/// How many elements become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their mean.
    Mean,
    /// Their product.
    Product,
    /// The largest.
    Max,
    /// The smallest.
    Min,
    /// The square root of the sum of their squares.
    L2,
}

options! {
    /// Options of [`Op::Reduce`](crate::Op::Reduce).
    Reduce {
        /// Whether reduced axes stay, with size 1, as they do by default.
        keep_axes: bool = true => bool,
        /// Whether giving no axes reduces over none, rather than over all, the default.
        empty_means_none: bool = false => bool,
    }
}

options! {
    /// Options of [`Op::ArgMax`](crate::Op::ArgMax) and [`Op::ArgMin`](crate::Op::ArgMin).
    ArgExtreme {
        /// The axis to search; 0 by default.
        axis: isize = 0 => isize,
        /// Whether the axis stays, with size 1, as it does by default.
        keep_axis: bool = true => bool,
        /// Whether the last of equal elements wins, rather than the first, the default.
        last: bool = false => bool,
    }
}

options! {
    /// Options of [`Op::CumSum`](crate::Op::CumSum) and the other running totals.
    CumSum {
        /// Whether an element is left out of its own sum; no by default.
        exclusive: bool = false => bool,
        /// Whether sums run from the end; no by default.
        reverse: bool = false => bool,
    }
}

options! {
    /// Options of [`Op::TopK`](crate::Op::TopK). Of equal elements the earlier comes first.
    TopK {
        /// The axis to search; -1 by default.
        axis: isize = -1 => isize,
        /// Whether the largest are best, as they are by default, rather than the smallest.
        largest: bool = true => bool,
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
        /// Whether results rise, as they do by default, rather than come as they first occur.
        sorted: bool = true => bool,
    }
}
