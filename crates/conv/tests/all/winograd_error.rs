//! The bound on Winograd's error that `docs/numerics.md` states. `--nocapture` shows the figures.

use std::ops::Range;

use bandwise_conv::{Convolution, Filter, Geometry, Method, Patch, Target};
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};

use crate::case::{INPUT, WEIGHT, indices, value};

const OUTPUTS: usize = 32;
/// The side of a tile.
const TILE: usize = 4;
/// The side of the output.
const SIDE: usize = 4 * TILE;

/// Gives the input at `[channel, row, column]`.
type Image = fn([usize; 3]) -> f32;
/// Gives the weight at `[output, input, tap]`, where the second argument is the last tap.
type Weights = fn([usize; 3], usize) -> f32;

/// A layer with a square kernel and no padding.
#[derive(Clone, Copy, Debug)]
struct Layer {
    inputs: usize,
    kernel: usize,
    stride: usize,
}

impl Layer {
    /// The rows or columns of the input under `count` outputs, from `first` on.
    fn inputs_under(self, first: usize, count: usize) -> Range<usize> {
        first * self.stride..(first + count - 1) * self.stride + self.kernel
    }

    fn input_side(self) -> usize {
        self.inputs_under(0, SIDE).end
    }

    /// The row-major output, by Winograd's method.
    fn compute(self, image: &[f32], weights: &[f32]) -> Vec<f32> {
        let Self { inputs, kernel, stride } = self;
        let side = self.input_side();
        let weights = View::from_slice(weights, &[OUTPUTS, inputs, kernel, kernel]).unwrap();
        let filter = Filter::new(weights, Geometry::new().stride([stride; 2])).unwrap();
        let layer = Convolution::new(&filter, [side; 2], [[0; 2]; 2]).unwrap();
        assert_eq!(layer.method(), Method::Winograd, "{self:?}");

        let shape = [OUTPUTS, SIDE, SIDE];
        let mut output = vec![0.0; OUTPUTS * SIDE * SIDE];
        let input = Patch::new(View::from_slice(image, &[inputs, side, side]).unwrap());
        let target = Target::new(ViewMut::from_slice(&mut output, &shape).unwrap());
        let mut scratch = vec![0.0; layer.scratch_len(shape)];
        layer.compute(Isa::best(), &[input], target, &mut scratch).unwrap();
        output
    }

    /// The largest error against `f64`, as a share of the largest input of the output's tile times
    /// the sum of the magnitudes of the output's weights.
    fn worst_error(self, image: Image, weights: Weights) -> f64 {
        let side = self.input_side();
        let taps = self.kernel * self.kernel;
        let image: Vec<f32> = indices(&[0..self.inputs, 0..side, 0..side]).map(image).collect();
        let weights: Vec<f32> = indices(&[0..OUTPUTS, 0..self.inputs, 0..taps])
            .map(|index| weights(index, taps - 1))
            .collect();
        let output = self.compute(&image, &weights);

        // All that a square of outputs reads, in the order of the weights.
        let read_by = |top: usize, left: usize, count: usize| -> Vec<f64> {
            let rows = self.inputs_under(top, count);
            let columns = self.inputs_under(left, count);
            indices(&[0..self.inputs, rows, columns])
                .map(|[channel, y, x]| f64::from(image[(channel * side + y) * side + x]))
                .collect()
        };

        let mut worst = 0.0f64;
        for [_, tile_row, tile_column] in indices(&[0..1, 0..SIDE / TILE, 0..SIDE / TILE]) {
            let top = tile_row * TILE;
            let left = tile_column * TILE;
            let largest = read_by(top, left, TILE).into_iter().map(f64::abs).fold(0.0, f64::max);
            for [_, y, x] in indices(&[0..1, top..top + TILE, left..left + TILE]) {
                let window = read_by(y, x, 1);
                for (channel, weights) in weights.chunks(self.inputs * taps).enumerate() {
                    let mut want = 0.0;
                    let mut weight_magnitudes = 0.0;
                    for (&weight, input) in weights.iter().zip(&window) {
                        want += f64::from(weight) * input;
                        weight_magnitudes += f64::from(weight).abs();
                    }
                    let error = (f64::from(output[(channel * SIDE + y) * SIDE + x]) - want).abs();
                    assert!(error.is_finite());
                    worst = worst.max(error / (largest * weight_magnitudes));
                }
            }
        }
        worst
    }
}

fn noise(index: [usize; 3]) -> f32 {
    value(INPUT, index)
}

/// Noise, with one pixel of a million in all channels, at another place in each tile.
fn spikes(index: [usize; 3]) -> f32 {
    let [_, y, x] = index;
    if y % 7 == 3 && x % 7 == 3 { 1e6 + noise(index) } else { noise(index) }
}

/// The signs that the input transform magnifies most, alike in all channels so that errors add up.
fn stripes([_, y, x]: [usize; 3]) -> f32 {
    let sign = |position: usize| if (position + 1) % 4 < 2 { 1.0 } else { -1.0 };
    sign(y) * sign(x) * (1.0 + 0.1 * noise([0, y, x]))
}

fn random_weights(index: [usize; 3], _last_tap: usize) -> f32 {
    value(WEIGHT, index)
}

/// Weights in the last tap alone, which meets the largest factors of the transforms.
fn corner_weights([output, _, tap]: [usize; 3], last_tap: usize) -> f32 {
    if tap == last_tap { 1.5 + value(WEIGHT, [output, 0, 0]) } else { 0.0 }
}

#[test]
fn the_error_follows_the_largest_input_of_the_tile() {
    let images: [(&str, Image); 3] = [("noise", noise), ("spikes", spikes), ("stripes", stripes)];
    for layer in [
        Layer { inputs: 16, kernel: 3, stride: 1 },
        Layer { inputs: 64, kernel: 3, stride: 1 },
        Layer { inputs: 512, kernel: 3, stride: 1 },
        Layer { inputs: 32, kernel: 3, stride: 2 },
        Layer { inputs: 32, kernel: 4, stride: 2 },
        Layer { inputs: 64, kernel: 5, stride: 2 },
        Layer { inputs: 8, kernel: 6, stride: 2 },
    ] {
        // Each position sums over the channels and phases, and the transforms round 18 times.
        // They magnify a rounding 860 times at most, and 860 * 2^-24 is under 6e-5.
        let bound = 6e-5 * (layer.inputs * layer.stride.pow(2) + 20) as f64;
        for (name, image) in images {
            let random = layer.worst_error(image, random_weights);
            let corner = layer.worst_error(image, corner_weights);
            println!(
                "{layer:?}, {name}: {random:.1e} with random weights, {corner:.1e} in a corner"
            );
            assert!(random <= bound && corner <= bound);
            assert!(random <= 3e-6);
        }
    }
}
