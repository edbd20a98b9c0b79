//! The operations that a [`Graph`](crate::Graph) is made of, and their options.
//!
//! A negative axis or index counts from the end. Images are `[batch, channels, ..]`, with one to
//! three spatial axes. Shapes, axes and indices that arrive as inputs are `i64` or
//! `i32` tensors; they cost nothing at run time when they follow from constants and input shapes.

mod blocks;
mod control;
mod custom;
mod declare;
mod deferred;
mod layers;
mod options;

pub use bandwise_band::{Coordinates, PadMode, Rounding};
pub use bandwise_matmul::Activations;
pub use bandwise_ops::Elementary;
pub use bandwise_ops::sampling::{Boundary, Sampling};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
pub use bandwise_tensor::stages::{Cell, Gate};

pub use self::blocks::BlockQuantization;
pub use self::control::{Loop, Sequence, Subgraph};
pub use self::custom::{Custom, CustomOperator, OperandLayout};
pub use self::deferred::{Deferred, TensorSource};
pub use self::layers::{
    Attention, Dft, Direction, GridSample, GroupQueryAttention, Quantization, Recurrent, RoiAlign,
    RotaryEmbedding, Scores,
};
pub use self::options::{
    ArgExtreme, Aspect, Blocks, BoxFormat, Conv, ConvTranspose, CumSum, GroupNorm, Interpolation,
    LayerNorm, LocalResponseNorm, Norm, Padding, Pool, Reduce, Reduction, Resize, TopK,
    TrainingBatchNorm, Unique,
};
use super::Graph;

/// What a node computes.
///
/// Each variant lists its inputs in order; those with a `?` may be left out. It has one output
/// unless it says otherwise. Elementwise operations broadcast their inputs as NumPy does.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Op {
    /// `x`: the activation of each element.
    Activation(Activation),
    /// `x`: the magnitude.
    Abs,
    /// `x`: the negation.
    Neg,
    /// `x`: -1, 0 or 1.
    Sign,
    /// `x`: rounded up.
    Ceil,
    /// `x`: rounded down.
    Floor,
    /// `x`: rounded to the nearest integer, ties to even.
    Round,
    /// `x`: `1 / x`.
    Reciprocal,
    /// `x`: the square root.
    Sqrt,
    /// `x`: the exponential.
    Exp,
    /// `x`: the natural logarithm.
    Log,
    /// `x`: the error function.
    Erf,
    /// `x`: the sine.
    Sin,
    /// `x`: the cosine.
    Cos,
    /// `x`: one of the less common functions, such as the tangent.
    Elementary(Elementary),
    /// `x`: the logical negation.
    Not,
    /// `x`: whether each element is a NaN.
    IsNan,
    /// `x`: whether each element is an infinity of a chosen sign.
    IsInf {
        /// Whether positive infinity counts.
        positive: bool,
        /// Whether negative infinity counts.
        negative: bool,
    },
    /// `x`: converted to another element type.
    Cast(ElementType),
    /// `x`: the same bits, as another type of the same size. Neither may be `bool`.
    BitCast(ElementType),

    /// `a, b`: the sum. Integers wrap.
    Add,
    /// `a, b`: the difference.
    Sub,
    /// `a, b`: the product.
    Mul,
    /// `a, b`: the quotient. Integers round towards zero.
    Div,
    /// `a, b`: the remainder with the sign of `a`, as C's `fmod`.
    Rem,
    /// `a, b`: the remainder with the sign of `b`, as Python's `%`.
    Mod,
    /// `base, exponent`: the power, in the type of `base`. The two types may differ.
    Pow,
    /// `a, b`: the smaller. A NaN wins.
    Min,
    /// `a, b`: the larger. A NaN wins.
    Max,
    /// `x, slope`: `x` where it is not negative, else `x * slope`.
    PRelu,
    /// `a, b`: the logical and.
    And,
    /// `a, b`: the logical or.
    Or,
    /// `a, b`: the logical exclusive or.
    Xor,
    /// `a, b`: `a & b`, of integers.
    BitAnd,
    /// `a, b`: `a | b`, of integers.
    BitOr,
    /// `a, b`: `a ^ b`, of integers.
    BitXor,
    /// `a, b`: `a << b`. A negative count, or one past the width, shifts all bits out.
    ShiftLeft,
    /// `a, b`: `a >> b`, keeping the sign. Counts are as for [`ShiftLeft`](Self::ShiftLeft).
    ShiftRight,
    /// `a, b`: `a == b`.
    Equal,
    /// `a, b`: `a < b`.
    Less,
    /// `a, b`: `a <= b`.
    LessOrEqual,
    /// `a, b`: `a > b`.
    Greater,
    /// `a, b`: `a >= b`.
    GreaterOrEqual,
    /// `condition, a, b`: `a` where the condition holds, else `b`.
    Where,
    /// `x, min?, max?`: `x` raised to `min`, then lowered to `max`.
    Clip,

    /// `a, b`: the matrix product, with NumPy's rules for vectors and batches.
    MatMul,
    /// `x..`: sums of products in Einstein's notation, as NumPy's `einsum`. Operands are multiplied
    /// from the left.
    Einsum(String),
    /// `x`: the inverse of each square matrix in the last two axes, by elimination with partial
    /// pivoting in `f64`. A pivot of zero gives infinities or NaN.
    Inverse,
    /// `x, weights, bias?`: convolution, with weights `[outputs, channels / groups, kernel..]`.
    Conv(Conv),
    /// `x, weights, bias?`: transposed convolution, with weights
    /// `[channels, outputs / groups, kernel..]`.
    ConvTranspose(ConvTranspose),
    /// `x`: the largest element of each window.
    MaxPool(Pool),
    /// `x`: where each window's first largest element is, as an `i64` position in all of `x`.
    MaxPoolIndices {
        /// The windows.
        pool: Pool,
        /// Whether the first spatial axis counts fastest, rather than the last.
        column_major: bool,
    },
    /// `x`: the mean of each window.
    AveragePool(Pool),
    /// `x`: the largest element of each channel. The other axes stay, with size 1.
    GlobalMaxPool,
    /// `x`: the mean of each channel. The other axes stay, with size 1.
    GlobalAveragePool,
    /// `x, scales?, sizes?, region?`: resampled by `f32` scales or to integer sizes. Exactly one of
    /// the two is present and not empty. Interpolated integers are rounded to the nearest, and
    /// saturate. `region` crops: it lists where the first output lies on each axis, from 0 to 1, and
    /// then where the last does.
    Resize(Resize),
    /// `x, pads, value?, axes?`: padded. `pads` lists the amounts before each axis and then those
    /// after each; a negative amount crops.
    Pad(PadMode),
    /// `x`: channels moved into square blocks of pixels.
    DepthToSpace(Blocks),
    /// `x`: square blocks of pixels moved into channels.
    SpaceToDepth(Blocks),
    /// `columns, size, kernel`: windows `[batch, channels * taps, places]` summed back into images
    /// of `size`, as PyTorch's `fold`. Groups play no part.
    Col2Im(Conv),
    /// `x, grid`: `x` at the points of `[batch, .., axes]`, whose coordinates run from -1 to 1 and
    /// name the last axis first.
    GridSample(GridSample),
    /// `matrices, shape`: the grid that `[batch, axes, axes + 1]` makes of images of `shape`.
    AffineGrid {
        /// Whether -1 and 1 are the centres of the outer pixels, rather than their edges.
        align_corners: bool,
    },
    /// `x, boxes, images`: each box `[left, top, right, bottom]` of the image with that number,
    /// sampled into bins.
    RoiAlign(RoiAlign),
    /// `x, boxes`: the largest pixel of each bin of each box `[image, left, top, right, bottom]`.
    /// Only the bins and the scale play a part.
    MaxRoiPool(RoiAlign),
    /// `x, weights, offsets, bias?, factors?`: convolution whose taps are moved by
    /// `[batch, offset groups * taps * axes, ..]` and scaled by `[batch, offset groups * taps, ..]`.
    DeformConv {
        /// The windows and the groups of the weights.
        conv: Conv,
        /// The number of groups of channels that each have their own offsets.
        offset_groups: usize,
    },

    /// `queries, keys, values, mask?, past keys?, past values?, lengths?`: attention over
    /// `[batch, heads, length, depth]` or `[batch, length, heads * depth]`. The mask is added, or is
    /// `bool` and says what to keep. `lengths` counts each batch item's keys that are not padding.
    /// Has four outputs: the result, all keys, all values, and the scores. A query that sees no key
    /// gives zeros.
    Attention(Attention),
    /// `queries, keys?, values?, past keys?, past values?, last positions, total length, cosines?,
    /// sines?, position ids?, bias?, sinks?`: a decoder's attention, over a KV cache whose sequences
    /// each have their own length. Has three outputs: the result, all keys and all values.
    ///
    /// | Input | Holds |
    /// |---|---|
    /// | Queries, keys, values | The new tokens, as `[batch, length, heads * depth]`. Without keys and values, the first input holds all three side by side |
    /// | Past keys and values | `[batch, heads, length, depth]`. They grow by the new tokens, unless they have space for the total length already |
    /// | Last positions | For each sequence, the position of its last token. The new tokens end there. If they are as many as the total length, they start at 0 and are padded at their ends |
    /// | Total length | The length of the longest sequence, with its new tokens |
    /// | Cosines, sines | `[positions, pairs]`: tables for a [rotary embedding](Self::RotaryEmbedding) of the new queries and keys |
    /// | Position ids | `[batch, length]`: rows of those tables, in place of the positions in the cache |
    /// | Bias | An addend of the scores, which broadcasts to `[batch, heads, length, total length]` |
    /// | Sinks | One score for each head, or for all, which takes its share of the softmax but has no value |
    GroupQueryAttention(GroupQueryAttention),
    /// `cache, update, indices?`: the cache, with the rows of `update` written along an axis. Each
    /// item of the batch, which is axis 0, starts at its own index, or at 0 if there are none.
    TensorScatter {
        /// The axis that runs over the rows.
        axis: isize,
        /// Whether the rows go on at the start of the cache once they reach its end.
        circular: bool,
    },
    /// `mask, sizes`: which keys each query sees, as a `bool` mask for [`Attention`](Self::Attention).
    /// `sizes` lists the batch, the queries and the keys. The shape of the integer `mask` tells its form:
    ///
    /// | Shape | Holds |
    /// |---|---|
    /// | `[batch]` | Where each item's keys end |
    /// | `[2 * batch]` | Those ends, and then where the keys start |
    /// | `[3 * batch + 2]` | Those ends, and then offsets into a packed batch, which play no part |
    /// | `[batch, keys]`, `[batch, queries, keys]` | A positive number for each key that is seen |
    /// | `[batch, 1, longest, longest]` | A positive number for each key that is seen; only the first queries and keys count |
    /// | `[batch, 1]`, `[1, 1]` | A placeholder: all keys are seen |
    KeyPaddingMask,
    /// `x, cosines, sines, positions?`: pairs of each head's features, rotated. `x` is as for
    /// [`Attention`](Self::Attention), and the cosines and sines are `[batch, length, pairs]`.
    /// With `positions` they are tables of `[positions, pairs]`. Those are `[batch, length]`, or one
    /// number from which the tokens count on.
    RotaryEmbedding(RotaryEmbedding),
    /// `products, weights, bias?, lengths?, state?, cell?, peepholes?`: the steps of a recurrent
    /// layer. `products` is `[steps, batch, directions * gates * size]`: the input times its weights,
    /// with its bias. `weights` and `bias` apply to the hidden state. They and the other inputs are
    /// shaped as in ONNX. Has three outputs: every state `[steps, directions, batch, size]`, the last
    /// state, and an LSTM's last cell.
    Recurrent(Recurrent),
    /// `x, length?, axis?`: the discrete Fourier transform along an axis, by default the last but
    /// one. The last axis holds a real part, and perhaps an imaginary one.
    Dft(Dft),
    /// `x, step, window?, length?`: the transforms of frames of `[batch, samples, parts?]`, as
    /// `[batch, frames, bins, 2]`.
    Stft {
        /// Whether only the first `length / 2 + 1` bins are kept.
        one_sided: bool,
    },
    /// `bands, length, sample rate, lowest, highest`: the `f32` matrix `[length / 2 + 1, bands]`
    /// that turns a spectrum into mel bands between two frequencies.
    MelWeights,

    /// `x, scale, bias, mean, variance`: normalised by stored statistics for each channel.
    BatchNorm(Norm),
    /// `x, scale, bias, mean, variance`: normalised by the batch's own statistics for each channel.
    /// Has three outputs: the result, that mean, and that biased variance. The last two inputs are
    /// the running averages, which only training reads and updates.
    TrainingBatchNorm(TrainingBatchNorm),
    /// `x, ratio`: zeros for that share of the elements, chosen as by [`Random`](Self::Random), and
    /// the rest divided by `1 - ratio`. Has two outputs: the result, and which elements were kept.
    Dropout {
        /// Nodes whose choices are to be independent need different streams.
        stream: u64,
    },
    /// `x, scale, bias`: each channel of each image normalised by its own statistics.
    InstanceNorm(Norm),
    /// `x, scale, bias`: groups of channels normalised together. `scale` and `bias` hold one value
    /// for each channel, or one for each group.
    GroupNorm(GroupNorm),
    /// `x, scale?, bias?`: normalised over the trailing axes. Has three outputs: the result, the
    /// mean, and the reciprocal of the standard deviation.
    LayerNorm(LayerNorm),
    /// `x`: local response normalisation across channels.
    LocalResponseNorm(LocalResponseNorm),
    /// `x`: the softmax along one axis.
    Softmax {
        /// The axis whose results sum to one.
        axis: isize,
    },
    /// `x`: the logarithm of the softmax along one axis.
    LogSoftmax {
        /// The axis whose exponentials sum to one.
        axis: isize,
    },

    /// `x, axes?`: reduced over the axes, or over all of them when none is given.
    Reduce(Reduction, Reduce),
    /// `x`: the `i64` position of the largest element along an axis.
    ArgMax(ArgExtreme),
    /// `x`: the `i64` position of the smallest element along an axis.
    ArgMin(ArgExtreme),
    /// `x, axis`: the running sum.
    CumSum(CumSum),
    /// `x, axis`: the running product.
    CumProd(CumSum),
    /// `x, axis`: the logarithm of the running sum of exponentials.
    LogCumSumExp(CumSum),
    /// `x, k`: the `k` best elements along an axis, best first. Has two outputs: the values and
    /// their `i64` positions.
    TopK(TopK),
    /// `boxes, scores, limit?, overlap?, threshold?`: a row `[image, class, box]` for each box that is
    /// kept. `boxes` is `[images, boxes, 4]`, and `scores` is `[images, classes, boxes]`. A box is kept
    /// if it scores above `threshold`, and its intersection over union with each better box that is
    /// kept is at most `overlap`. Each class keeps at most `limit` boxes.
    NonMaxSuppression(BoxFormat),
    /// `x`: the `i64` coordinates of the elements that are not zero, as `[axes, count]`.
    NonZero,
    /// `x`: the distinct elements, or slices along an axis. Has four outputs: the distinct values,
    /// where each first occurs in `x`, the position among them of each value of `x`, and how often each
    /// occurs. The last three are `i64`.
    Unique(Unique),

    /// `x`: itself.
    Identity,
    /// `x, shape`: the same elements in row-major order. One size may be -1, to be worked out.
    Reshape {
        /// Whether a size of 0 stands for the input's size on that axis.
        zero_copies: bool,
    },
    /// `x`: a matrix, whose rows run over the axes before `axis`.
    Flatten {
        /// The first axis that goes into the columns.
        axis: isize,
    },
    /// `x, axes?`: without the given axes of size 1, or without all of them.
    Squeeze,
    /// `x, axes`: with axes of size 1 at the given positions of the result.
    Unsqueeze,
    /// `x`: with its axes in the given order, or reversed when the order is empty.
    Transpose(Vec<usize>),
    /// `x`: with its last two axes swapped. A vector stays as it is.
    MatrixTranspose,
    /// `x`: with one axis moved, as NumPy's `moveaxis`.
    MoveAxis {
        /// The axis's position in the input.
        from: isize,
        /// The axis's position in the result.
        to: isize,
    },
    /// `x, shape`: broadcast against a shape.
    Expand,
    /// `x, starts, ends, axes?, steps?`: a slice. Bounds are clamped to the axis.
    Slice,
    /// `x, sizes?`: cut along an axis, with one output for each part. Without sizes the parts are
    /// equal, but for a shorter last one.
    Split {
        /// The axis to cut.
        axis: isize,
        /// The number of outputs.
        parts: usize,
    },
    /// `x..`: any number of inputs, joined.
    Concat {
        /// The axis to join along.
        axis: isize,
    },
    /// `x, repeats`: repeated along each axis.
    Tile,
    /// `x, diagonal?`: a triangle of each matrix, with zeros elsewhere.
    Triangle {
        /// Whether to keep what is on and above the diagonal, rather than on and below.
        upper: bool,
    },
    /// `x, indices`: the slices at the indices, as NumPy's `take`.
    Gather {
        /// The axis that the indices point into.
        axis: isize,
    },
    /// `x, indices`: one element for each index, as NumPy's `take_along_axis`.
    GatherElements {
        /// The axis that the indices point into.
        axis: isize,
    },
    /// `x, indices`: the slices that the last axis of `indices` gives coordinates for.
    GatherNd {
        /// The number of leading axes that `x` and `indices` share.
        batch_axes: usize,
    },
    /// `x, indices, updates`: `x` with the slices at the coordinates replaced, or combined with
    /// the updates by a sum, mean, product, maximum or minimum. A mean counts the old element too,
    /// and integers round down.
    ScatterNd(Option<Reduction>),
    /// `x, indices, updates`: as [`ScatterNd`](Self::ScatterNd), with one element for each index, as
    /// NumPy's `put_along_axis`.
    ScatterElements {
        /// The axis that the indices point into.
        axis: isize,
        /// How an update is combined with what is there.
        reduction: Option<Reduction>,
    },

    /// `x`: the sizes of the axes `start..end`, as `i64`. The bounds are clamped.
    Shape {
        /// The first axis.
        start: isize,
        /// The axis after the last; `isize::MAX` for all.
        end: isize,
    },
    /// `x`: the number of elements, as an `i64` scalar.
    Size,
    /// `start, limit, step`: the arithmetic sequence that stops before `limit`.
    Range,
    /// `shape`: `f32` numbers from 0 up to 1, which follow from the [seed](crate::Options::seed),
    /// the stream and their positions. Each run of a model, and each iteration of a loop, has others.
    Random {
        /// Nodes whose numbers are to be independent need different streams.
        stream: u64,
    },

    /// `condition, x..`: the outputs of the first graph if the condition holds, and else those of
    /// the second. Each takes `x..` as its inputs. Only the one that is taken has to suit their shapes.
    If(Subgraph, Subgraph),
    /// `iterations?, condition?, carried.., fixed..`: runs a body again and again.
    Loop(Loop),
    /// An operation on a sequence of tensors.
    Sequence(Sequence),

    /// `x, scale, zero`: `saturate(round(x / scale) + zero)`, with halves to the even integer, in the
    /// type of `zero`. NaN gives the lowest value, as `0 / 0` does under a scale of zero.
    Quantize(Quantization),
    /// `x, scale, zero?`: `(x - zero) * scale`, as `f32`. Convolutions and matrix products that read
    /// int8 values through these nodes are computed in integers.
    Dequantize(Quantization),
    /// `x`: the `f32` scale and the `u8` zero point whose levels span its values and zero. The scale
    /// is 1 if those are all zero.
    ScaleAndZero,
    /// `x, weights, zero?, weight_zeros?`: the exact `i32` convolution of `x - zero` by
    /// `weights - weight_zeros`. All four are `u8` or `i8`.
    ConvInteger(Conv),
    /// `left, right, left_zeros?, right_zeros?`: the exact `i32` product of `left - left_zeros` and
    /// `right - right_zeros`. All four are `u8` or `i8`. Each side has one zero point, or one for each
    /// row of `left` or column of `right`.
    MatMulInteger,
    /// `x, levels, scales, zero_points?`: the product of `x` with weights that are quantised in
    /// blocks, and stay so in memory. Each index of the first axis of `levels` is a row of weights,
    /// which gives one column of the result.
    BlockMatMul(BlockQuantization),
    /// `indices, levels, scales, zero_points?`: the slices at `indices` along the first axis of a
    /// table that is quantised in blocks, as `f32`. The rows of weights lie along its last axis.
    BlockGather(BlockQuantization),

    /// No inputs: a constant that is read when the model is prepared.
    Deferred(Deferred),

    /// `x..`: an operator of your own. See [`CustomOperator`].
    Custom(Custom),

    // The last two variants are hidden because only the passes that prepare a model make them. Those
    // passes edit a `Graph`, so what they make has to be an `Op`.
    /// `x, table`: each int8 element replaced by the entry at its bits in a constant table of 256.
    #[doc(hidden)]
    Lookup,
    /// `x, weights, bias?, zero?, weight_zeros, scales`: a convolution or a matrix product of int8
    /// operands less their zero points, times a scale for each output channel, as `f32`. It replaces
    /// such a layer whose operands are dequantised.
    #[doc(hidden)]
    IntegerLayer(Box<Op>),
}

impl From<Activation> for Op {
    fn from(activation: Activation) -> Self {
        Self::Activation(activation)
    }
}

impl Op {
    /// The convolution or the product that an integer layer stands for. Any other operation is itself.
    pub(crate) fn layer(&self) -> &Self {
        match self {
            Self::IntegerLayer(layer) => layer,
            other => other,
        }
    }

    /// The graphs inside an `If` or a `Loop`. Other operations have none.
    pub(crate) fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        let subgraphs = match self {
            Self::If(then, otherwise) => vec![then, otherwise],
            Self::Loop(options) => vec![&options.body],
            _ => Vec::new(),
        };
        subgraphs.into_iter().map(Subgraph::graph)
    }

    /// The graphs inside an `If` or a `Loop` for changing, after copying any that has other owners.
    pub(crate) fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        let subgraphs = match self {
            Self::If(then, otherwise) => vec![then, otherwise],
            Self::Loop(options) => vec![&mut options.body],
            _ => Vec::new(),
        };
        subgraphs.into_iter().map(Subgraph::make_mut)
    }

    /// Whether the operation draws random numbers, and so takes the seed as one more input.
    pub(crate) fn is_random(&self) -> bool {
        matches!(self, Self::Random { .. } | Self::Dropout { .. })
    }
}
