//! The passes of a batch norm, over `[pixels, channels]`.
//!
//! Sums over pixels are taken in parts whose length follows from the channels alone, and a later
//! step adds those up. Within a part, a few rows are summed before they join the total.

use super::pass::{Formula, Pass, by_rows, each_row, vectors};
use super::*;

pub(crate) const UNBOUNDED: Bounds = (f32::NEG_INFINITY, f32::INFINITY);
type Bounds = (f32, f32);

fn part_len(channels: usize) -> usize {
    ((1 << 15) / channels).clamp(64, 1024)
}

pub(crate) fn parts(pixels: usize, channels: usize) -> usize {
    pixels.div_ceil(part_len(channels))
}

/// Declares a formula, with its bounds as `$bounds`.
macro_rules! formula {
    ($name:ident<$m:literal, $v:literal, $n:literal>($bounds:pat, $matrices:pat, $constants:pat) $body:block) => {
        #[derive(Clone, Copy)]
        struct $name(Bounds);

        impl Formula<$m, $v, $n> for $name {
            #[inline(always)]
            fn apply<X: F32x16>(self, $matrices: [X; $m], $constants: [X; $v]) -> [X; $n] {
                let $bounds = self.0;
                $body
            }
        }
    };
}

#[inline(always)]
fn clamped<X: F32x16>(x: X, (min, max): Bounds) -> X {
    x.at_least(x.filled(min)).at_most(x.filled(max))
}

/// `g` where the clamp let `x` through.
#[inline(always)]
fn gated<X: F32x16>(g: X, x: X, (min, max): Bounds) -> X {
    X::select(x.filled(min).less(x) & x.less(x.filled(max)), g, x.filled(0.0))
}

formula!(Normalize<1, 3, 1>(bounds, [x], [mean, scale, bias]) { [clamped((x - mean).mul_add(scale, bias), bounds)] });
formula!(NormalizeAndAdd<2, 3, 1>(bounds, [x, residual], [mean, scale, bias]) { [clamped((x - mean).mul_add(scale, bias) + residual, bounds)] });
formula!(Gate<2, 0, 1>(bounds, [g, result], []) { [gated(g, result, bounds)] });
formula!(Powers<1, 1, 2>(_, [x], [origin]) { [x - origin, (x - origin) * (x - origin)] });
formula!(Terms<2, 3, 2>(bounds, [g, x], [mean, scale, bias]) {
    let g = gated(g, (x - mean).mul_add(scale, bias), bounds);
    [g, g * (x - mean)]
});
formula!(InputGradient<2, 5, 1>(bounds, [g, x], [mean, scale, bias, offset, slope]) {
    [(gated(g, (x - mean).mul_add(scale, bias), bounds) - (x - mean).mul_add(slope, offset)) * scale]
});

/// The rows of each of a call's parts.
fn part_rows(call: &Call<'_>, x: &Runs<'_, 1>) -> impl Iterator<Item = Range<usize>> + use<> {
    let (len, pixels) = (part_len(x.len), x.shape[0]);
    call.region()[0].clone().map(move |part| part * len..pixels.min((part + 1) * len))
}

fn by_parts(
    name: &'static str,
    channels: usize,
    compute: impl Fn(Call<'_>) -> Result<(), Error> + Send + Sync,
) -> impl Stage {
    Simple::new(name, 2.0 * part_len(channels) as f64, compute).reading_whole(0).uncut(1..2)
}

/// `x`: for each part its first row, and the sums of the distances from that and of their squares.
/// Those stay accurate where the mean is far from zero.
pub(crate) fn partial_moments(channels: usize) -> impl Stage {
    by_parts("BatchMoments", channels, move |mut call| {
        let (x, to) = (Runs::input(&call, 0)?, &mut RunsMut::output(&mut call)?);
        for (part, rows) in part_rows(&call, &x).enumerate() {
            let origin = x.run([rows.start], 0..channels);
            to.run([part], 0..channels).copy_from_slice(origin);
            call.isa().run(Pass {
                formula: Powers(UNBOUNDED),
                matrices: [x],
                constants: [origin],
                rows,
                to,
                corner: [part, channels],
            });
        }
        Ok(())
    })
}

/// Those partial moments: the mean and the biased variance.
pub(crate) fn merged_moments(pixels: usize) -> impl Stage {
    let compute = move |mut call: Call<'_>| {
        let (parts, mut means, mut variances) =
            (Runs::<1>::input(&call, 0)?, call.output::<f32>()?, call.output::<f32>()?);
        let (channels, len) = (parts.len / 3, part_len(parts.len / 3));
        for channel in 0..channels {
            let term = |part: usize, at: usize| {
                f64::from(parts.run([part], 0..parts.len)[at * channels + channel])
            };
            // About the first part's origin.
            let [sum, squares] = (0..parts.shape[0]).fold([0.0; 2], |[sum, squares], part| {
                let (shift, count) =
                    (term(part, 0) - term(0, 0), len.min(pixels - part * len) as f64);
                [
                    sum + term(part, 1) + count * shift,
                    squares + term(part, 2) + shift * (2.0 * term(part, 1) + count * shift),
                ]
            });
            let (mean, variance) =
                (sum / pixels as f64, (squares - sum * sum / pixels as f64) / pixels as f64);
            (means[[channel]], variances[[channel]]) =
                ((term(0, 0) + mean) as f32, if variance < 0.0 { 0.0 } else { variance as f32 });
        }
        Ok(())
    };
    Simple::new("BatchMoments", pixels as f64 / 32.0, compute).uncut(0..1)
}

/// `x, mean, scale, bias, residual?`: the norm's result.
pub(crate) fn normalize(bounds: Bounds) -> impl Stage {
    by_rows("BatchNorm", move |call| match (Runs::input(&call, 0)?, call.optional_input(4)) {
        (x, None) => each_row(call, Normalize(bounds), [x], 1),
        (x, Some(_)) => Runs::input(&call, 4)
            .and_then(|residual| each_row(call, NormalizeAndAdd(bounds), [x, residual], 1)),
    })
}

/// `g, result`: the gradient before a clamp.
pub(crate) fn gate(bounds: Bounds) -> impl Stage {
    by_rows("ClampGradient", move |call| {
        let matrices = [Runs::input(&call, 0)?, Runs::input(&call, 1)?];
        each_row(call, Gate(bounds), matrices, 2)
    })
}

/// `g, x, mean, scale, bias`: for each part, the sums of `g` and of `g * (x - mean)`, where `g` is
/// taken before the clamp.
pub(crate) fn partial_sums(channels: usize, bounds: Bounds) -> impl Stage {
    by_parts("BatchNormSums", channels, move |mut call| {
        let (matrices, constants) =
            ([Runs::input(&call, 0)?, Runs::input(&call, 1)?], vectors(&call, 2)?);
        let to = &mut RunsMut::output(&mut call)?;
        for (part, rows) in part_rows(&call, &matrices[0]).enumerate() {
            call.isa().run(Pass {
                formula: Terms(bounds),
                matrices,
                constants,
                rows,
                to,
                corner: [part, 0],
            });
        }
        Ok(())
    })
}

/// `g, x, mean, scale, bias, offset, slope`: `(g - offset - (x - mean) * slope) * scale`, with the
/// same `g`.
pub(crate) fn input_gradient(bounds: Bounds) -> impl Stage {
    by_rows("BatchNormGradient", move |call| {
        let matrices = [Runs::input(&call, 0)?, Runs::input(&call, 1)?];
        each_row(call, InputGradient(bounds), matrices, 2)
    })
}
