//! The bound on Winograd's error that `docs/numerics.md` states. `--nocapture` shows the figures.

use bandwise_conv::{Convolution, Filter, Geometry, Method, Patch, Target};
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};

use crate::case::{indices, value};

const OUTPUTS: usize = 32;
/// The side of the output: four tiles.
const SIDE: usize = 16;

/// An input at `[channel, row, column]`.
type Image = fn([usize; 3]) -> f32;
/// A weight at `[output, input, tap]`, given the last tap.
type Weights = fn([usize; 3], usize) -> f32;

/// The largest error against `f64`, as a share of the largest input of the output's tile times the
/// sum of the magnitudes of the output's weights.
fn worst_error([inputs, size, stride]: [usize; 3], image: Image, weights: Weights) -> f64 {
    let (side, taps) = ((SIDE - 1) * stride + size, size * size);
    let image: Vec<f32> = indices(&[0..inputs, 0..side, 0..side]).map(image).collect();
    let weights: Vec<f32> =
        indices(&[0..OUTPUTS, 0..inputs, 0..taps]).map(|at| weights(at, taps - 1)).collect();
    let view = View::from_slice(&weights, &[OUTPUTS, inputs, size, size]).unwrap();
    let filter = Filter::new(view, Geometry::new().stride([stride; 2])).unwrap();
    let layer = Convolution::new(&filter, [side; 2], [[0; 2]; 2]).unwrap();
    assert_eq!(layer.method(), Method::Winograd, "{inputs} channels, {size} by {stride}");
    let (shape, mut got) = ([OUTPUTS, SIDE, SIDE], vec![0.0; OUTPUTS * SIDE * SIDE]);
    let input = Patch::new(View::from_slice(&image, &[inputs, side, side]).unwrap());
    let target = Target::new(ViewMut::from_slice(&mut got, &shape).unwrap());
    layer.compute(Isa::best(), &[input], target, &mut vec![0.0; layer.scratch_len(shape)]).unwrap();

    let pixel = |[channel, y, x]: [usize; 3]| f64::from(image[(channel * side + y) * side + x]);
    let under =
        |first: usize, outputs: usize| first * stride..(first + outputs - 1) * stride + size;
    let mut worst = 0.0f64;
    for [_, top, left] in indices(&[0..1, 0..SIDE / 4, 0..SIDE / 4]).map(|at| at.map(|at| 4 * at)) {
        let tile = [0..inputs, under(top, 4), under(left, 4)];
        let largest = indices(&tile).map(|at| pixel(at).abs()).fold(0.0, f64::max);
        for [_, y, x] in indices(&[0..1, top..top + 4, left..left + 4]) {
            let window: Vec<_> =
                indices(&[0..inputs, under(y, 1), under(x, 1)]).map(pixel).collect();
            for (channel, own) in weights.chunks(inputs * taps).enumerate() {
                let own = own.iter().copied().map(f64::from);
                let want: f64 = own.clone().zip(&window).map(|(weight, x)| weight * x).sum();
                let error = (f64::from(got[(channel * SIDE + y) * SIDE + x]) - want).abs();
                assert!(error.is_finite());
                worst = worst.max(error / (largest * own.map(f64::abs).sum::<f64>()));
            }
        }
    }
    worst
}

fn noise(at: [usize; 3]) -> f32 {
    value(1, at)
}

/// Noise, with one pixel of a million in all channels, at another place in each tile.
fn spikes(at @ [_, y, x]: [usize; 3]) -> f32 {
    if y % 7 == 3 && x % 7 == 3 { 1e6 + noise(at) } else { noise(at) }
}

/// The signs that the input transform magnifies most, alike in all channels so that errors add up.
fn stripes([_, y, x]: [usize; 3]) -> f32 {
    let sign = |at: usize| if (at + 1) % 4 < 2 { 1.0 } else { -1.0 };
    sign(y) * sign(x) * (1.0 + 0.1 * noise([0, y, x]))
}

#[test]
fn the_error_follows_the_largest_input_of_the_tile() {
    let spread: Weights = |at, _| value(2, at);
    // The last tap meets the largest factors of the transforms.
    let cornered: Weights =
        |[output, _, tap], last| if tap == last { 1.5 + value(2, [output, 0, 0]) } else { 0.0 };
    for layer in
        [[16, 3, 1], [64, 3, 1], [512, 3, 1], [32, 3, 2], [32, 4, 2], [64, 5, 2], [8, 6, 2]]
    {
        let errors = [noise, spikes, stripes]
            .map(|image| [spread, cornered].map(|weights| worst_error(layer, image, weights)));
        let shown = errors.map(|pair| pair.map(|error| format!("{error:.1e}")));
        println!("{layer:?}: noise, spikes and stripes, spread and cornered: {shown:?}");
        // Each position sums over the channels and phases, and the transforms round 18 times.
        // They magnify a rounding 860 times at most, and 860 * 2^-24 is under 6e-5.
        let bound = 6e-5 * (layer[0] * layer[2].pow(2) + 20) as f64;
        assert!(errors.as_flattened().iter().all(|&error| error <= bound));
        assert!(errors.iter().all(|&[spread, _]| spread <= 3e-6));
    }
}
