//! The stages of a fused batch norm, `y = clamp((x - mean) * scale + bias + residual)`, and of its
//! gradient. They work on matrices of `[pixels, channels]`.
//!
//! A sum over the pixels is taken in parts, which a later step adds up. The length of a part follows
//! from the number of channels alone, so the sum has the same bits on any number of threads.

use std::ops::Range;
use std::sync::Arc;

use bandwise_band::{Call, Error, Stage};
use bandwise_simd::F32x16;
use bandwise_tensor::stages::Simple;

use super::formula::{
    Formula, FormulaInputs, OPERATIONS_PER_ELEMENT, SumRows, formula_stage, map_rows,
    parameters_from, row_stage,
};
use super::strided::{StridedInput, StridedOutput};

/// The numbers that [`partial_moments`] gives for each channel of a part: an origin and two sums.
pub(crate) const MOMENTS_PER_CHANNEL: usize = 3;
/// The number of sums that [`partial_sums`] gives for each channel of a part.
pub(crate) const SUMS_PER_CHANNEL: usize = 2;

/// The bounds to which a norm's result is clamped.
#[derive(Clone, Copy)]
pub(crate) struct Clamp {
    pub(crate) min: f32,
    pub(crate) max: f32,
}

impl Clamp {
    pub(crate) const UNBOUNDED: Self = Self { min: f32::NEG_INFINITY, max: f32::INFINITY };

    #[inline(always)]
    fn forward<V: F32x16>(self, x: V) -> V {
        x.at_least(x.filled(self.min)).at_most(x.filled(self.max))
    }

    /// Passes the gradient where `x` lies strictly between the bounds, and gives zero elsewhere. The
    /// clamp's input and its result serve equally as `x`.
    #[inline(always)]
    fn backward<V: F32x16>(self, output_grad: V, x: V) -> V {
        let is_inside = x.filled(self.min).less(x) & x.less(x.filled(self.max));
        V::select(is_inside, output_grad, x.filled(0.0))
    }
}

/// The number of pixels in each part of a sum but the last.
fn pixels_per_part(channels: usize) -> usize {
    const ELEMENTS_PER_PART: usize = 1 << 15;
    const MIN_PIXELS: usize = 64;
    const MAX_PIXELS: usize = 1024;
    (ELEMENTS_PER_PART / channels).clamp(MIN_PIXELS, MAX_PIXELS)
}

/// The number of parts in which a sum over the pixels is taken.
pub(crate) fn part_count(pixels: usize, channels: usize) -> usize {
    pixels.div_ceil(pixels_per_part(channels))
}

/// The rows that belong to one part of a matrix of `[pixels, channels]`.
fn rows_of_part(part: usize, pixels: usize, channels: usize) -> Range<usize> {
    let len = pixels_per_part(channels);
    part * len..pixels.min((part + 1) * len)
}

/// A stage that has one row of output for each part of its input.
fn part_stage(
    name: &'static str,
    channels: usize,
    compute: impl Fn(Call<'_>) -> Result<(), Error> + Send + Sync + 'static,
) -> Arc<dyn Stage> {
    let operations = OPERATIONS_PER_ELEMENT * pixels_per_part(channels) as f64;
    // The call sees all pixels, since a part finds its own rows. A row of output is never cut.
    Arc::new(Simple::new(name, operations, compute).reading_whole(0).uncut(1..2))
}

/// The stage that computes the moments of each part of its input `x`.
///
/// Its output is `[parts, 3 * channels]`. A row holds the part's first pixel, called its origin, then
/// the sums of `x - origin`, and then the sums of `(x - origin)²`. Measured from such an origin, the
/// variance stays accurate even where the mean is far from zero.
pub(crate) fn partial_moments(channels: usize) -> Arc<dyn Stage> {
    part_stage("BatchMoments", channels, move |mut call| {
        let input = StridedInput::from_call(&call, 0)?;
        let mut output = StridedOutput::from_call(&mut call)?;
        let [pixels] = input.shape();

        for (output_row, part) in call.region()[0].clone().enumerate() {
            let rows = rows_of_part(part, pixels, channels);
            let origin = input.slice([rows.start], 0..channels);
            output.slice_mut([output_row], 0..channels).copy_from_slice(origin);

            let inputs = FormulaInputs { matrices: [input], parameters: [origin] };
            let totals = output.slice_mut([output_row], channels..MOMENTS_PER_CHANNEL * channels);
            call.isa().run(SumRows { formula: Deviations, inputs, rows, totals });
        }
        Ok(())
    })
}

/// The formula for `x - origin` and its square.
#[derive(Clone, Copy)]
struct Deviations;

impl Formula<1, 1, 2> for Deviations {
    #[inline(always)]
    fn apply<V: F32x16>(self, [x]: [V; 1], [origin]: [V; 1]) -> [V; 2] {
        let deviation = x - origin;
        [deviation, deviation * deviation]
    }
}

/// The stage that merges the output of [`partial_moments`] into two outputs: each channel's mean, and
/// its biased variance.
pub(crate) fn merged_moments(pixels: usize) -> Arc<dyn Stage> {
    let compute = move |mut call: Call<'_>| {
        let parts = StridedInput::from_call(&call, 0)?;
        let mut means = call.output::<f32>()?;
        let mut variances = call.output::<f32>()?;

        for channel in 0..parts.channels() / MOMENTS_PER_CHANNEL {
            let Moments { origin, sum, squares } = Moments::of_all_parts(&parts, channel, pixels);
            let count = pixels as f64;
            let variance = (squares - sum * sum / count) / count;
            means[[channel]] = (origin + sum / count) as f32;
            // Rounding may leave the variance just below zero. Unlike `max`, this keeps a NaN.
            variances[[channel]] = if variance < 0.0 { 0.0 } else { variance as f32 };
        }
        Ok(())
    };
    // A rough cost: a few operations for each part, which has at least 64 pixels.
    let operations = pixels as f64 / 32.0;
    Arc::new(Simple::new("BatchMoments", operations, compute).uncut(0..1))
}

/// The moments of one channel over some pixels.
struct Moments {
    origin: f64,
    /// The sum of `x - origin`.
    sum: f64,
    /// The sum of `(x - origin)²`.
    squares: f64,
}

impl Moments {
    /// Reads one part's moments from the output of [`partial_moments`].
    fn of_part(parts: &StridedInput<'_, 1>, part: usize, channel: usize) -> Self {
        let row = parts.slice([part], 0..parts.channels());
        let channels = row.len() / MOMENTS_PER_CHANNEL;
        Self {
            origin: f64::from(row[channel]),
            sum: f64::from(row[channels + channel]),
            squares: f64::from(row[2 * channels + channel]),
        }
    }

    /// Adds up the moments of all parts, after moving each to the first part's origin. That turns a
    /// deviation `d` into `d + shift`, and its square into `d² + shift * (2 * d + shift)`.
    fn of_all_parts(parts: &StridedInput<'_, 1>, channel: usize, pixels: usize) -> Self {
        let [part_count] = parts.shape();
        let part_len = pixels_per_part(parts.channels() / MOMENTS_PER_CHANNEL);
        let origin = Self::of_part(parts, 0, channel).origin;

        let mut sum = 0.0;
        let mut squares = 0.0;
        for index in 0..part_count {
            let part = Self::of_part(parts, index, channel);
            let count = part_len.min(pixels - index * part_len) as f64;
            let shift = part.origin - origin;
            sum = sum + part.sum + count * shift;
            squares = squares + part.squares + shift * (2.0 * part.sum + count * shift);
        }
        Self { origin, sum, squares }
    }
}

/// The stage that computes the norm's result. Its inputs are `x`, `mean`, `scale`, `bias`, and the
/// residual if there is one.
pub(crate) fn normalize(clamp: Clamp) -> Arc<dyn Stage> {
    const RESIDUAL: usize = 4;
    row_stage("BatchNorm", move |call| {
        let input = StridedInput::from_call(&call, 0)?;
        let parameters = parameters_from(&call, 1)?;
        if call.optional_input(RESIDUAL).is_some() {
            let residual = StridedInput::from_call(&call, RESIDUAL)?;
            let inputs = FormulaInputs { matrices: [input, residual], parameters };
            map_rows(call, NormalizeAndAdd(clamp), inputs)
        } else {
            let inputs = FormulaInputs { matrices: [input], parameters };
            map_rows(call, Normalize(clamp), inputs)
        }
    })
}

/// The formula `clamp((x - mean) * scale + bias)`.
#[derive(Clone, Copy)]
struct Normalize(Clamp);

impl Formula<1, 3, 1> for Normalize {
    #[inline(always)]
    fn apply<V: F32x16>(self, [x]: [V; 1], [mean, scale, bias]: [V; 3]) -> [V; 1] {
        let normalized = (x - mean).mul_add(scale, bias);
        [self.0.forward(normalized)]
    }
}

/// The formula `clamp((x - mean) * scale + bias + residual)`.
#[derive(Clone, Copy)]
struct NormalizeAndAdd(Clamp);

impl Formula<2, 3, 1> for NormalizeAndAdd {
    #[inline(always)]
    fn apply<V: F32x16>(self, [x, residual]: [V; 2], [mean, scale, bias]: [V; 3]) -> [V; 1] {
        let normalized = (x - mean).mul_add(scale, bias);
        [self.0.forward(normalized + residual)]
    }
}

/// The stage that takes a gradient back through a clamp. Its inputs are `dy` and the result `y`.
pub(crate) fn clamp_gradient(clamp: Clamp) -> Arc<dyn Stage> {
    formula_stage("ClampGradient", ClampGradient(clamp))
}

/// The formula that gives `dy` where `y` was not clamped, and zero elsewhere.
#[derive(Clone, Copy)]
struct ClampGradient(Clamp);

impl Formula<2, 0, 1> for ClampGradient {
    #[inline(always)]
    fn apply<V: F32x16>(self, [output_grad, y]: [V; 2], []: [V; 0]) -> [V; 1] {
        [self.0.backward(output_grad, y)]
    }
}

/// The stage that computes the sums which the norm's gradients need, for each part. Its inputs are
/// `dy`, `x`, `mean`, `scale` and `bias`.
///
/// Its output is `[parts, 2 * channels]`. A row holds the sums of `dz`, and then the sums of
/// `dz * (x - mean)`, where `dz` is `dy` taken back through the clamp.
pub(crate) fn partial_sums(channels: usize, clamp: Clamp) -> Arc<dyn Stage> {
    part_stage("BatchNormSums", channels, move |mut call| {
        let inputs = FormulaInputs::from_call(&call)?;
        let mut output = StridedOutput::from_call(&mut call)?;
        let [pixels] = inputs.matrices[0].shape();

        for (output_row, part) in call.region()[0].clone().enumerate() {
            let rows = rows_of_part(part, pixels, channels);
            let totals = output.slice_mut([output_row], 0..SUMS_PER_CHANNEL * channels);
            call.isa().run(SumRows { formula: GradientTerms(clamp), inputs, rows, totals });
        }
        Ok(())
    })
}

/// The formula for the two terms that [`partial_sums`] adds up.
#[derive(Clone, Copy)]
struct GradientTerms(Clamp);

impl Formula<2, 3, 2> for GradientTerms {
    #[inline(always)]
    fn apply<V: F32x16>(self, [output_grad, x]: [V; 2], [mean, scale, bias]: [V; 3]) -> [V; 2] {
        let centred = x - mean;
        let normalized_grad = self.0.backward(output_grad, centred.mul_add(scale, bias));
        [normalized_grad, normalized_grad * centred]
    }
}

/// The stage that computes `dx = (dz - offset - (x - mean) * slope) * scale`, where `dz` is `dy` taken
/// back through the clamp. Its inputs are `dy`, `x`, `mean`, `scale`, `bias`, `offset` and `slope`.
pub(crate) fn input_gradient(clamp: Clamp) -> Arc<dyn Stage> {
    formula_stage("BatchNormGradient", InputGradient(clamp))
}

/// The formula of [`input_gradient`].
#[derive(Clone, Copy)]
struct InputGradient(Clamp);

impl Formula<2, 5, 1> for InputGradient {
    #[inline(always)]
    fn apply<V: F32x16>(
        self,
        [output_grad, x]: [V; 2],
        [mean, scale, bias, offset, slope]: [V; 5],
    ) -> [V; 1] {
        let centred = x - mean;
        let normalized_grad = self.0.backward(output_grad, centred.mul_add(scale, bias));
        let correction = centred.mul_add(slope, offset);
        [(normalized_grad - correction) * scale]
    }
}
