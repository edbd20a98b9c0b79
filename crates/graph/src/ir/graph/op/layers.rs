//! The options of sampling, attention, recurrent layers, Fourier transforms and quantisation.

use bandwise_ops::sampling::{Boundary, Sampling};
use bandwise_storage::ElementType;
use bandwise_tensor::stages::{Cell, Gate};

use super::declare::options;

options! {
    /// Options of [`Op::GridSample`](crate::Op::GridSample).
    GridSample {
        /// How values are found; linearly by default.
        sampling: Sampling = Sampling::Linear,
        /// What lies outside the image; zeros by default.
        boundary: Boundary = Boundary::Zeros,
        /// Whether -1 and 1 are the centres of the outer pixels, rather than their edges, the default.
        align_corners: bool = false,
    }
}

options! {
    /// Options of [`Op::RoiAlign`](crate::Op::RoiAlign) and [`Op::MaxRoiPool`](crate::Op::MaxRoiPool).
    RoiAlign {
        /// The rows and columns of the result; one of each by default.
        bins: [usize; 2] = [1, 1],
        /// The samples along each side of a bin, at most 1,024. The default, 0, takes about one per pixel.
        samples: usize = 0,
        /// What turns the boxes' coordinates into pixels; 1 by default.
        scale: f32 = 1.0,
        /// Whether pixels have their centres at halves, as they do by default.
        half_pixel: bool = true,
        /// Whether a bin is its largest weighted pixel. By default it is the mean.
        largest: bool = false,
    }
}

/// Which scores [`Op::Attention`](crate::Op::Attention) gives as its last output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Scores {
    /// The scaled products.
    Scaled,
    /// The scores after the soft cap.
    Capped,
    /// The scores after the masks.
    Masked,
    /// The attention weights: the softmax of the masked scores.
    Weights,
}

options! {
    /// Options of [`Op::Attention`](crate::Op::Attention).
    Attention {
        /// The number of query heads and of key and value heads, for inputs of three axes.
        heads: [usize; 2] = [0, 0],
        /// The factor of the products; by default, one over the root of the depth.
        scale: Option<f32> = None => impl Into<Option<f32>>,
        /// If positive, scores become `cap * tanh(score / cap)`. The default is 0.
        cap: f32 = 0.0,
        /// How many keys before its own position a query sees; all by default.
        before: Option<usize> = None => impl Into<Option<usize>>,
        /// How many keys after its own position a query sees; all by default. With 0 it is causal.
        after: Option<usize> = None => impl Into<Option<usize>>,
        /// Whether the last query takes the last key's position where keys outnumber queries, so
        /// that causal attention hides no key from it; no by default.
        last_sees_all: bool = false,
        /// The last output; the scaled products by default.
        scores: Scores = Scores::Scaled,
    }
}

options! {
    /// Options of [`Op::GroupQueryAttention`](crate::Op::GroupQueryAttention).
    GroupQueryAttention {
        /// The number of heads of the queries; 1 by default.
        query_heads: usize = 1,
        /// The number of heads of the keys, and of the values; 1 by default.
        key_heads: usize = 1,
        /// The factor of the products; by default, one over the root of the depth.
        scale: Option<f32> = None => impl Into<Option<f32>>,
        /// If positive, scores become `cap * tanh(score / cap)`. The default is 0.
        cap: f32 = 0.0,
        /// How many keys before its own position a query sees; all by default.
        before: Option<usize> = None => impl Into<Option<usize>>,
        /// How many keys after its own position a query sees. The default, 0, makes it causal.
        after: Option<usize> = Some(0) => impl Into<Option<usize>>,
        /// Whether rotated pairs are neighbours, rather than one from each half, the default.
        interleaved: bool = false,
        /// The type that new keys and values are rounded to as they enter a cache of `f32`; `f32` by
        /// default. A cache in half precision rounds them to its own type.
        cache_type: ElementType = ElementType::F32,
    }
}

options! {
    /// Options of [`Op::RotaryEmbedding`](crate::Op::RotaryEmbedding).
    RotaryEmbedding {
        /// The number of heads, for an input of three axes. With the default, 0, a head has two
        /// features for each angle.
        heads: usize = 0,
        /// How many of a head's features are rotated. The default, 0, stands for all.
        features: usize = 0,
        /// Whether pairs are neighbours, rather than one from each half, the default.
        interleaved: bool = false,
    }
}

/// Which way a recurrent layer goes through its steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Direction {
    /// From the first step to the last.
    Forward,
    /// From each sequence's own last step to its first.
    Backward,
    /// Forward with the first weights, and backward with the second.
    Both,
}

options! {
    /// Options of [`Op::Recurrent`](crate::Op::Recurrent).
    Recurrent {
        /// What a step computes; an LSTM's by default.
        cell: Cell = Cell::Lstm,
        /// The order of the steps; forward by default.
        direction: Direction = Direction::Forward,
        /// The cell's functions, for one direction after the other; empty for sigmoids and `tanh`.
        gates: Vec<Gate> = Vec::new() => impl Into<Vec<Gate>>,
        /// The bound on what the gates' functions are given; none by default.
        clip: Option<f32> = None => impl Into<Option<f32>>,
    }
}

options! {
    /// Options of [`Op::Dft`](crate::Op::Dft).
    Dft {
        /// Whether the transform goes from a spectrum to a signal; no by default.
        inverse: bool = false,
        /// Whether the signal is real, and its spectrum has only `length / 2 + 1` bins; no by default.
        one_sided: bool = false,
    }
}

options! {
    /// Options of [`Op::Quantize`](crate::Op::Quantize) and [`Op::Dequantize`](crate::Op::Dequantize).
    ///
    /// A scale of one element serves the whole tensor, a vector lies along `axis`, and a scale of
    /// more axes broadcasts to the tensor. With blocks it has the tensor's shape but for `axis`. A zero
    /// point has the scale's shape.
    Quantization {
        /// The axis along which the scale varies; 1 by default.
        axis: isize = 1,
        /// How many neighbours along the axis share a scale. The default, 0, means no blocks.
        block: usize = 0,
        /// The bits to which quantising saturates, if they are fewer than the result's type has.
        bits: Option<u32> = None,
    }
}
