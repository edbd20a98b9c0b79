//! Fourier transforms and mel weights.

use bandwise_band::{Call, Error};
use bandwise_ops::fourier::{Fourier, Frames, MAX_POINTS, MelWeights};
use bandwise_storage::ElementType;

use super::axes::{join_shapes, resolve_axis};
use super::shape::move_axis;
use super::steps::{by_rows, by_rows_with_scratch, emit_without_inputs, output_rows};
use crate::error::{Fault, ensure, fail};
use crate::ir::{Id, Ids, Lowered, Lowering, checked_len, op};

/// The axis of the samples in `[.., samples, parts]`, where a part is real or imaginary.
const SAMPLES_AXIS: isize = -2;
/// The cost of one output in each of the passes of a fast transform, in simple operations.
const FOURIER_PASS_OPERATIONS: f64 = 20.0;
/// The cost of one mel weight, in simple operations.
const MEL_OPERATIONS: f64 = 20.0;

/// Lowers `Op::Dft`. Each signal along the axis is one frame.
pub(super) fn dft(cx: &mut Lowering, options: &op::Dft) -> Lowered {
    let &op::Dft { inverse, one_sided } = options;
    let rank = cx.shape(0).len();
    let axis = cx.scalar::<i64>(2)?.unwrap_or(SAMPLES_AXIS as i64);
    let axis = resolve_axis(axis as isize, rank)?;
    ensure!(axis + 1 < rank, "axis {axis} holds the real and imaginary parts");

    let signals = move_axis(cx, cx.input(0), axis as isize, SAMPLES_AXIS)?;
    let shape = cx.shape_of(signals);
    let samples = shape[rank - 2];
    let parts = shape[rank - 1];
    // A one-sided spectrum has `len / 2 + 1` bins.
    let default_len = if inverse && one_sided { 2 * (samples as i64 - 1) } else { samples as i64 };
    let len = transform_len(cx.scalar(1)?.unwrap_or(default_len))?;

    let frames = Frames { samples, parts, count: 1, step: 0 };
    let fourier = Fourier { len, inverse, one_sided, frames };
    let result = transform(cx, fourier, signals, None, &shape[..rank - 2])?;
    move_axis(cx, result, SAMPLES_AXIS, axis as isize)
}

/// Lowers `Op::Stft`.
pub(super) fn stft(cx: &mut Lowering, one_sided: bool) -> Lowered {
    const STEP: usize = 1;
    const WINDOW: usize = 2;
    const LENGTH: usize = 3;

    let shape = cx.shape(0);
    let [batch, samples, parts] = match shape[..] {
        [batch, samples] => [batch, samples, 1],
        [batch, samples, parts] => [batch, samples, parts],
        _ => fail!("its input has shape {shape:?}, but must be [batch, samples, parts]"),
    };
    // An empty input becomes a step of 0, which the check below refuses.
    let step = cx.scalar::<i64>(STEP)?.unwrap_or(0);
    let window = cx.optional(WINDOW);
    let window_len = window.map(|window| cx.net.values[window].len());
    let default_len = window_len.unwrap_or(samples);
    let len = transform_len(cx.scalar(LENGTH)?.unwrap_or(default_len as i64))?;
    if let Some(window_len) = window_len {
        ensure!(window_len == len, "its window {:?} does not have {len} weights", cx.shape(WINDOW));
    }
    ensure!(
        step > 0 && len <= samples,
        "frames of {len} every {step} do not fit {samples} samples"
    );

    let step = step as usize;
    let count = (samples - len) / step + 1;
    let frames = Frames { samples, parts, count, step };
    let fourier = Fourier { len, inverse: false, one_sided, frames };
    transform(cx, fourier, cx.input(0), window, &[batch, count])
}

/// Transforms each frame of `signals`, after multiplying it by any `window`. The result has the
/// axes of `frames_shape`, and then those of one frame's transform.
fn transform(
    cx: &mut Lowering,
    fourier: Fourier,
    signals: Id,
    window: Option<Id>,
    frames_shape: &[usize],
) -> Lowered {
    ensure!(
        matches!(fourier.frames.parts, 1 | 2),
        "its input {:?} must end in an axis of 1 or 2",
        cx.shape(0)
    );
    let passes = fourier.len.ilog2() + 1;
    let operations = FOURIER_PASS_OPERATIONS * f64::from(passes);
    let scratch_bytes = fourier.scratch_len()? * size_of::<f64>();
    let step = by_rows_with_scratch("Fourier", operations, scratch_bytes, move |call, first| {
        compute_transforms(&fourier, call, first)
    });

    let mut inputs = Ids::from_elem(signals, 1);
    if let Some(window) = window {
        inputs.push(window);
    }
    let [points, parts] = fourier.result_shape();
    let rows = cx.emit(step, &inputs, &[checked_len(frames_shape)?, points * parts])?;
    cx.reshape(rows, &join_shapes(&[frames_shape, &[points, parts]]))
}

/// Runs the kernel for the frames of one call, in the type of its signals.
///
/// `first` is the index of the call's first frame.
fn compute_transforms(fourier: &Fourier, mut call: Call<'_>, first: usize) -> Result<(), Error> {
    let isa = call.isa();
    let signals = call.any_input(0)?;
    let window = call.optional_input(1);
    if signals.element_type() == ElementType::F64 {
        let window = window.map(|window| window.elements::<f64>()).transpose()?;
        let output = output_rows(&mut call)?;
        fourier.compute(isa, signals.elements()?, window, first, output, call.scratch())?;
    } else {
        let window = window.map(|window| window.elements::<f32>()).transpose()?;
        let output = output_rows(&mut call)?;
        fourier.compute(isa, signals.elements()?, window, first, output, call.scratch())?;
    }
    Ok(())
}

/// Lowers `Op::MelWeights`.
pub(super) fn mel_weights(cx: &mut Lowering) -> Lowered {
    // An empty input becomes NaN, which the checks below refuse.
    let argument = |position| cx.scalar::<f64>(position).map(|number| number.unwrap_or(f64::NAN));
    let bands = argument(0)?;
    let len = argument(1)?;
    let sample_rate = argument(2)?;
    let low_hertz = argument(3)?;
    let high_hertz = argument(4)?;
    let is_valid_range = 0.0 <= low_hertz && low_hertz <= high_hertz && high_hertz.is_finite();
    ensure!(
        bands >= 0.0 && sample_rate > 0.0 && is_valid_range,
        "there are no {bands} bands from {low_hertz} to {high_hertz} Hz at {sample_rate} samples a \
         second"
    );

    let bands = bands as usize;
    let len = transform_len(len as i64)?;
    let kernel = MelWeights { bands, len, sample_rate, low_hertz, high_hertz };
    let step = by_rows("MelWeights", MEL_OPERATIONS, move |mut call, first_bin| {
        Ok(kernel.compute(first_bin, output_rows(&mut call)?)?)
    });
    let bins = len / 2 + 1;
    emit_without_inputs(cx, step, ElementType::F32, &[bins, bands])
}

/// Checks the number of points in a transform.
fn transform_len(len: i64) -> Result<usize, Fault> {
    ensure!(
        (1..=MAX_POINTS as i64).contains(&len),
        "its length is {len}, but must be from 1 to {MAX_POINTS}"
    );
    Ok(len as usize)
}
