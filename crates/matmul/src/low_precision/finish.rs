//! The description of what becomes of a product's sums. `docs/numerics.md` states the roundings.

use std::ops::Range;

use bandwise_simd::Activation;
use bandwise_simd::int8::{Levels, Origin};
use bandwise_storage::ElementType;

/// The steps that turn a sum into a result.
///
/// Unless it stays an integer, an int8 sum first becomes `x = sum * scale + bias`, rounded once. A
/// `bf16` sum has no scale, and becomes `x = sum + bias`.
#[derive(Clone, Copy, Debug)]
pub struct Finish<'a> {
    /// A factor for each column, or else 1.
    pub scale: Option<&'a [f32]>,
    /// An addend for each column, or else 0.
    pub bias: Option<&'a [f32]>,
    /// The type of the result, and the steps that lead to it.
    pub output: Output<'a>,
}

/// The result of a low-precision product.
#[derive(Clone, Copy, Debug)]
pub enum Output<'a> {
    /// The `i32` sums themselves.
    Sums,
    /// The `f32` values `activation(x + residual) + residual_after`.
    Floats(Option<Activation>),
    /// The values `x`, quantised to `u8` or `i8`.
    Int8(&'a Requantize),
}

/// The steps that quantise a result to int8, in the order of the fields.
#[derive(Clone, Debug)]
pub struct Requantize {
    /// The levels that a value is rounded to.
    pub levels: Levels,
    /// A function of the rounded value, as its result for each pattern of bits.
    pub table: Option<[u8; 256]>,
    /// The addition of the residual, which is int8 too. It is left out if there is no residual.
    pub sum: Option<Int8Sum>,
}

/// The quantised sum of a product's int8 result and an int8 residual.
///
/// Each is taken as `(value - zero_point) * factor`. The product's multiplication is fused with the
/// addition.
#[derive(Clone, Copy, Debug)]
pub struct Int8Sum {
    /// How the product's result is read.
    pub product: Int8Addend,
    /// How the residual is read.
    pub residual: Int8Addend,
    /// The levels that the sum is rounded to.
    pub levels: Levels,
}

/// One side of an [`Int8Sum`].
#[derive(Clone, Copy, Debug)]
pub struct Int8Addend {
    /// The sign and the zero point of its values.
    pub origin: Origin,
    /// Its scale, divided by the scale of the sum.
    pub factor: f32,
}

impl Finish<'_> {
    /// Narrows the scale and the bias to some of their columns.
    #[must_use]
    pub fn columns(self, columns: Range<usize>) -> Self {
        Self {
            scale: self.scale.map(|scale| &scale[columns.clone()]),
            bias: self.bias.map(|bias| &bias[columns.clone()]),
            output: self.output,
        }
    }

    /// Whether the output, or a residual, may have this type.
    pub fn admits(&self, element_type: ElementType) -> bool {
        match self.output {
            Output::Sums => element_type == ElementType::I32,
            Output::Floats(_) => element_type == ElementType::F32,
            Output::Int8(_) => matches!(element_type, ElementType::U8 | ElementType::I8),
        }
    }
}
