//! Fourier transforms and mel weights.

use bandwise_ops::raw::{Fourier, Frames, MelWeights, elements};

use super::shape::move_axis;
use super::*;

/// The most points in a transform.
const MAX_POINTS: usize = 1 << 26;

fn points(len: i64) -> Result<usize, Fault> {
    ensure!(
        (1..=MAX_POINTS as i64).contains(&len),
        "its length is {len}, but must be from 1 to {MAX_POINTS}"
    );
    Ok(len as usize)
}

/// The transforms of the frames of `inputs[0]`, which has these leading axes. A window may follow it.
fn transform(cx: &mut Lowering, fourier: Fourier, inputs: &[Id], leading: &[usize]) -> Lowered {
    let parts = fourier.frames.parts;
    ensure!(matches!(parts, 1 | 2), "its input {:?} must end in an axis of 1 or 2", cx.shape(0));
    let cost = 20.0 * f64::from(fourier.len.ilog2() + 1);
    let step = by_rows(
        "Fourier",
        (cost, fourier.scratch_len() * size_of::<f64>()),
        move |mut call, first| {
            macro_rules! compute {
                ($float:ty) => {{
                    let window =
                        call.optional_input(1).map(|it| elements::<$float>(&it)).transpose()?;
                    let inputs = [elements(&call.any_input(0)?)?, window.unwrap_or_default()];
                    fourier.compute(call.isa(), inputs, first, rows_of(&mut call)?, call.scratch())
                }};
            }
            match call.any_input(0)?.element_type() {
                ElementType::F64 => compute!(f64),
                _ => compute!(f32),
            }
            Ok(())
        },
    );
    let result = fourier.result();
    let rows = cx.emit(step, inputs, &[checked_len(leading)?, result[0] * result[1]])?;
    cx.reshape(rows, &[leading, &result].concat())
}

pub(super) fn dft(cx: &mut Lowering, &op::Dft { inverse, one_sided }: &op::Dft) -> Lowered {
    let rank = cx.shape(0).len();
    let axis = axis_of(cx.scalar::<i64>(2)?.unwrap_or(-2) as isize, rank)?;
    ensure!(axis + 1 < rank, "axis {axis} holds the real and imaginary parts");
    let signals = move_axis(cx, cx.input(0), axis as isize, -2)?;
    let shape = cx.shape_of(signals);
    let (samples, parts) = (shape[rank - 2], shape[rank - 1]);
    let usual = if inverse && one_sided { 2 * (samples as i64 - 1) } else { samples as i64 };
    let (len, frames) =
        (points(cx.scalar(1)?.unwrap_or(usual))?, Frames { samples, parts, count: 1, step: 0 });
    let result =
        transform(cx, Fourier { len, inverse, one_sided, frames }, &[signals], &shape[..rank - 2])?;
    move_axis(cx, result, -2, axis as isize)
}

pub(super) fn stft(cx: &mut Lowering, one_sided: bool) -> Lowered {
    let (batch, samples, parts) = match cx.shape(0)[..] {
        [batch, samples] => (batch, samples, 1),
        [batch, samples, parts] => (batch, samples, parts),
        _ => fail!("its input has shape {:?}, but must be [batch, samples, parts]", cx.shape(0)),
    };
    let (step, window) = (cx.scalar::<i64>(1)?.unwrap_or(0), cx.optional(2));
    let weights = window.map(|window| cx.net.values[window].len());
    let len = points(cx.scalar(3)?.unwrap_or(weights.unwrap_or(samples) as i64))?;
    ensure!(
        weights.is_none_or(|it| it == len),
        "its window {:?} does not have {len} weights",
        cx.shape(2)
    );
    ensure!(
        step > 0 && len <= samples,
        "frames of {len} every {step} do not fit {samples} samples"
    );
    let frames =
        Frames { samples, parts, count: (samples - len) / step as usize + 1, step: step as usize };
    let inputs: Ids = [cx.input(0)].into_iter().chain(window).collect();
    transform(
        cx,
        Fourier { len, inverse: false, one_sided, frames },
        &inputs,
        &[batch, frames.count],
    )
}

pub(super) fn mel_weights(cx: &mut Lowering) -> Lowered {
    let mut numbers = [0.0; 5];
    for (position, number) in numbers.iter_mut().enumerate() {
        *number = cx.scalar::<f64>(position)?.unwrap_or(f64::NAN);
    }
    let [bands, len, sample_rate, low, high] = numbers;
    let fits = bands >= 0.0 && sample_rate > 0.0 && 0.0 <= low && low <= high && high.is_finite();
    ensure!(
        fits,
        "there are no {bands} bands from {low} to {high} Hz at {sample_rate} samples a second"
    );
    let mel = MelWeights {
        bands: bands as usize,
        len: points(len as i64)?,
        sample_rate,
        hertz: [low, high],
    };
    let step = by_rows("MelWeights", (20.0, 0), move |mut call, first| {
        mel.compute(first, rows_of(&mut call)?);
        Ok(())
    });
    generate::from_nothing(cx, step, ElementType::F32, [mel.len / 2 + 1, mel.bands])
}
