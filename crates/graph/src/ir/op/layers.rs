//! The options of sampling, attention, recurrent layers, Fourier transforms and quantisation.

pub use bandwise_ops::{Boundary, Sampling};
pub use bandwise_tensor::stages::{Cell, Gate};

use super::options::options;

options! {
    /// Options of [`Op::GridSample`](crate::Op::GridSample).
    GridSample {
        /// How values are found; linearly by default.
        sampling: Sampling = Sampling::Linear => Sampling,
        /// What lies outside the image; zeros by default.
        boundary: Boundary = Boundary::Zeros => Boundary,
        /// Whether -1 and 1 are the centres of the outer pixels, rather than their edges, the default.
        align_corners: bool = false => bool,
    }
}

options! {
    /// Options of [`Op::RoiAlign`](crate::Op::RoiAlign) and [`Op::MaxRoiPool`](crate::Op::MaxRoiPool).
    RoiAlign {
        /// The rows and columns of the result; one of each by default.
        bins: [usize; 2] = [1, 1] => [usize; 2],
        /// The samples along each side of a bin, at most 1,024. The default, 0, takes about one a pixel.
        samples: usize = 0 => usize,
        /// What turns the boxes' coordinates into pixels; 1 by default.
        scale: f32 = 1.0 => f32,
        /// Whether pixels have their centres at halves, as they do by default.
        half_pixel: bool = true => bool,
        /// Whether a bin is its largest weighted pixel, rather than the mean, the default.
        largest: bool = false => bool,
    }
}

/// Which scores [`Op::Attention`](crate::Op::Attention) gives as its last output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Scores {
    /// The scaled products.
    Scaled,
    /// Those after the soft cap.
    Capped,
    /// Those after the masks.
    Masked,
    /// The softmax of those.
    Weights,
}

options! {
    /// Options of [`Op::Attention`](crate::Op::Attention).
    Attention {
        /// The heads of the queries, and of the keys and values, for inputs of three axes.
        heads: [usize; 2] = [0, 0] => [usize; 2],
        /// The factor of the products; by default, one over the root of the depth.
        scale: Option<f32> = None => impl Into<Option<f32>>,
        /// If positive, scores become `cap * tanh(score / cap)`. The default is 0.
        cap: f32 = 0.0 => f32,
        /// How many keys before its own position a query sees; all by default.
        before: Option<usize> = None => impl Into<Option<usize>>,
        /// How many keys after its own position a query sees; all by default. With 0 it is causal.
        after: Option<usize> = None => impl Into<Option<usize>>,
        /// Whether the last query takes the last key's position where keys outnumber queries, so
        /// that causal attention hides no key from it; no by default.
        last_sees_all: bool = false => bool,
        /// The last output; the scaled products by default.
        scores: Scores = Scores::Scaled => Scores,
    }
}

options! {
    /// Options of [`Op::RotaryEmbedding`](crate::Op::RotaryEmbedding).
    RotaryEmbedding {
        /// The heads, for an input of three axes.
        heads: usize = 0 => usize,
        /// How many of a head's features are rotated. The default, 0, stands for all.
        features: usize = 0 => usize,
        /// Whether pairs are neighbours, rather than one from each half, the default.
        interleaved: bool = false => bool,
    }
}

/// Which way a recurrent layer goes through its steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Direction {
    /// From the first.
    Forward,
    /// From each sequence's own last.
    Backward,
    /// Forward with the first weights, and backward with the second.
    Both,
}

options! {
    /// Options of [`Op::Recurrent`](crate::Op::Recurrent).
    Recurrent {
        /// What a step computes; an LSTM's by default.
        cell: Cell = Cell::Lstm => Cell,
        /// Forward by default.
        direction: Direction = Direction::Forward => Direction,
        /// The cell's functions, for one direction after the other; empty for sigmoids and `tanh`.
        gates: Vec<Gate> = Vec::new() => impl Into<Vec<Gate>>,
        /// The bound on what the gates' functions are given; none by default.
        clip: Option<f32> = None => impl Into<Option<f32>>,
    }
}

options! {
    /// Options of [`Op::Dft`](crate::Op::Dft).
    Dft {
        /// Whether it goes from a spectrum to a signal; no by default.
        inverse: bool = false => bool,
        /// Whether the signal is real, and its spectrum has only `length / 2 + 1` bins; no by default.
        one_sided: bool = false => bool,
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
        axis: isize = 1 => isize,
        /// How many neighbours along it share a scale. The default, 0, means no blocks.
        block: usize = 0 => usize,
        /// The bits to which quantising saturates, if they are fewer than its type's.
        bits: Option<u32> = None => Option<u32>,
    }
}
