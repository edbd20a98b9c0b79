//! The gradient of the weights against a plain sum in `f64`.

use bandwise_conv::{BatchSizes, Geometry, WeightGradient};
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};
use proptest::prelude::*;

use crate::case::{Case, INPUT, RESIDUAL, bits, indices, value};
use crate::strategies::{cases, config};

const IMAGES: usize = 2;

/// Seeded images, as `[images, rows, columns, channels]`.
struct Batch {
    values: Vec<f32>,
    shape: [usize; 4],
}

impl Batch {
    fn new(seed: usize, [rows, columns]: [usize; 2], channels: usize) -> Self {
        let all = [0..IMAGES * rows, 0..columns, 0..channels];
        let values = indices(&all).map(|index| value(seed, index)).collect();
        Self { values, shape: [IMAGES, rows, columns, channels] }
    }

    fn view(&self) -> View<'_, f32> {
        View::from_slice(&self.values, &self.shape).unwrap()
    }

    fn get(&self, image: usize, row: usize, column: usize, channel: usize) -> f64 {
        let [_, rows, columns, channels] = self.shape;
        f64::from(self.values[((image * rows + row) * columns + column) * channels + channel])
    }
}

/// The gradient of the weight at `[tap, input within its group, output]`.
fn plain_sum(case: &Case, input: &Batch, gradient: &Batch, weight: [usize; 3]) -> f64 {
    let [tap, group_input, output] = weight;
    let group = output / (case.outputs / case.geometry.groups);
    let channel = group * (case.inputs / case.geometry.groups) + group_input;
    let [_, height, width, _] = gradient.shape;

    let mut sum = 0.0;
    for [image, row, column] in indices(&[0..IMAGES, 0..height, 0..width]) {
        let Some(y) = case.source(0, row, tap / case.kernel[1]) else { continue };
        let Some(x) = case.source(1, column, tap % case.kernel[1]) else { continue };
        sum += input.get(image, y, x, channel) * gradient.get(image, row, column, output);
    }
    sum
}

fn assert_is_close_and_reproducible(case: &Case) {
    let (Some(height), Some(width)) = (case.output_len(0, 0), case.output_len(1, 0)) else {
        return;
    };
    let [[top, _], [left, _]] = case.padding;
    let sizes = BatchSizes {
        images: IMAGES,
        input: case.size,
        output: [height, width],
        pad_before: [top, left],
    };
    let weight_gradient = WeightGradient::new(&case.weights_shape(), case.geometry, sizes)
        .unwrap()
        .winograd(case.allows_winograd);
    let input = Batch::new(INPUT, case.size, case.inputs);
    let gradient = Batch::new(RESIDUAL, sizes.output, case.outputs);
    let shape = weight_gradient.shape();

    // Computes the sums in two regions, which are cut at an output channel.
    let compute = |isa: Isa, cut: usize| {
        let mut sums = vec![f32::NAN; shape.iter().product()];
        let mut scratch = vec![f32::NAN; weight_gradient.scratch_len()];
        for outputs in [0..cut, cut..case.outputs].into_iter().filter(|half| !half.is_empty()) {
            let origin = [0, 0, 0, outputs.start];
            let region =
                ViewMut::from_slice(&mut sums, &shape).unwrap().narrow(3, outputs).unwrap();
            weight_gradient
                .compute(isa, &input.view(), &gradient.view(), origin, region, &mut scratch)
                .unwrap();
        }
        sums
    };

    let sums = compute(Isa::best(), 0);
    let [_, taps, group_inputs, outputs] = shape;
    let tolerance = 1e-4 * ((IMAGES * height * width) as f64).sqrt();
    for (position, weight) in indices(&[0..taps, 0..group_inputs, 0..outputs]).enumerate() {
        let parts = sums.chunks(taps * group_inputs * outputs);
        let got: f64 = parts.map(|part| f64::from(part[position])).sum();
        let want = plain_sum(case, &input, &gradient, weight);
        assert!((got - want).abs() <= tolerance, "weight {weight:?} is {got}, not {want}");
    }
    for isa in Isa::available() {
        assert!(bits(&compute(isa, outputs / 3)) == bits(&sums), "{isa}");
    }
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn direct_and_depthwise_sums_are_close_however_they_are_cut(case in cases()) {
        let geometry = case.geometry.transposed(false);
        assert_is_close_and_reproducible(&Case { geometry, ..case });
    }
}

#[test]
fn winograd_and_batches_of_several_parts_are_close_however_they_are_cut() {
    assert_is_close_and_reproducible(&Case::three_by_three(20, 40, [14, 23]));
    assert_is_close_and_reproducible(&Case::three_by_three(40, 20, [30, 33]).with_window(5, 2));
    let several_parts = Case::three_by_three(3, 3, [50, 50]);
    assert_is_close_and_reproducible(&Case {
        geometry: Geometry::new().groups(3),
        ..several_parts
    });
}
