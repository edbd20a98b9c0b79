//! Casts from floats to integers.
//!
//! The compiler does not vectorise `as`, which must saturate. It does vectorise the conversion of a
//! float that is known to fit an `i32`, as nearly all do. So each chunk is converted in that way,
//! and once more with `as` if it turns out to hold a larger number.
#![allow(unsafe_code)]

use bandwise_simd::Isa;
use bandwise_storage::{Element, ElementType};
use num_traits::AsPrimitive;

use crate::dispatch::{is_common, is_f32, vectorised_if};
use crate::error::Result;
use crate::number::{Arithmetic, with_number};
use crate::zip::Zip;

/// The number of elements that are converted again because one of them is large.
const CHUNK: usize = 256;

/// `f32` or `f64`.
pub(crate) trait Float: Arithmetic {
    /// Two to the power of 31. A float of a smaller magnitude fits an `i32`.
    const I32_LIMIT: Self;

    /// Rounds toward zero, or gives zero if the float is NaN or not below the limit in magnitude.
    fn to_i32_or_zero(self) -> i32;
}

macro_rules! impl_float {
    ($float:ty) => {
        impl Float for $float {
            const I32_LIMIT: Self = (1u32 << 31) as Self;

            #[inline(always)]
            fn to_i32_or_zero(self) -> i32 {
                let fitting = if self.abs() < Self::I32_LIMIT { self } else { 0.0 };
                // SAFETY: the number is finite, and its integer part fits an `i32`.
                unsafe { fitting.to_int_unchecked() }
            }
        }
    };
}

impl_float!(f32);
impl_float!(f64);

/// Whether [`truncate`] serves a cast: it is from `f32` or `f64` to an integer.
pub(crate) const fn is_truncation(from: ElementType, to: ElementType) -> bool {
    let is_to_integer = !to.is_float() && !matches!(to, ElementType::Bool);
    matches!(from, ElementType::F32 | ElementType::F64) && is_to_integer
}

/// Casts an input of `F` to an output of the integer type `to`, with the results of `as`.
pub(crate) fn truncate<F: Float>(isa: Isa, zip: Zip<'_, 1>, to: ElementType) -> Result<()> {
    with_number!("cast", to, I => {
        if const { I::TYPE.is_float() } {
            unreachable!("a truncation gives integers")
        } else {
            zip.slices::<F, I>(|input, output| {
                let input = input.expect("a cast's input is apart from its output");
                vectorised_if!(is_f32::<F>() || is_common::<I>(), isa, truncate_slice(input, output));
            })
        }
    })
}

#[inline(always)]
fn truncate_slice<F: Float, I: Arithmetic>(input: &[F], output: &mut [I])
where
    i32: AsPrimitive<I>,
{
    // These are the ends of the range that `I` shares with `i32`.
    let lowest = I::LOWEST.as_i128().max(i32::MIN.into()) as i32;
    let highest = I::HIGHEST.as_i128().min(i32::MAX.into()) as i32;

    for (input, output) in input.chunks(CHUNK).zip(output.chunks_mut(CHUNK)) {
        // A count as wide as the lanes costs less in vectors than a flag does.
        let mut large_count = 0u32;
        for (&x, result) in input.iter().zip(output.iter_mut()) {
            large_count += u32::from(x.magnitude() >= F::I32_LIMIT);
            *result = x.to_i32_or_zero().clamp(lowest, highest).as_();
        }
        if large_count != 0 {
            saturate_each(input, output);
        }
    }
}

/// Converts floats of any size, one at a time.
#[inline(never)]
fn saturate_each<F: Float, I: Arithmetic>(input: &[F], output: &mut [I]) {
    for (&x, result) in input.iter().zip(output) {
        *result = I::cast_from_f64(x.as_f64());
    }
}
