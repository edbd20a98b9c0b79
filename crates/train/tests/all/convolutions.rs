//! The gradients of planar convolutions against a plain loop, on every path of their kernels.

use bandwise_graph::op::{self, Padding};
use bandwise_graph::{Op, Options};
use bandwise_ops::raw::mix;
use bandwise_simd::Isa;
use bandwise_tensor::Tensor;

use crate::support::{Function, bits, on_threads};

#[derive(Clone, Copy, Debug)]
struct Case {
    images: usize,
    groups: usize,
    /// The channels of a group, on the side that windows slide over and on the other.
    channels: [usize; 2],
    size: [usize; 2],
    kernel: [usize; 2],
    stride: [usize; 2],
    dilation: [usize; 2],
    padding: [(usize, usize); 2],
    transposed: bool,
}

fn square(
    images: usize,
    channels: [usize; 2],
    size: [usize; 2],
    kernel: usize,
    stride: usize,
) -> Case {
    let padding = [(kernel / 2, kernel / 2); 2];
    Case {
        images,
        groups: 1,
        channels,
        size,
        kernel: [kernel; 2],
        stride: [stride; 2],
        dilation: [1; 2],
        padding,
        transposed: false,
    }
}

fn check(case: Case) {
    let Case { images, groups, channels, size, kernel, stride, dilation, padding, transposed } =
        case;
    let slack = |axis: usize| {
        (size[axis] + padding[axis].0 + padding[axis].1)
            .checked_sub((kernel[axis] - 1) * dilation[axis] + 1)
    };
    let (Some(down), Some(across)) = (slack(0), slack(1)) else { return };
    let (places, extra) =
        ([down / stride[0] + 1, across / stride[1] + 1], [down % stride[0], across % stride[1]]);
    let wide = Tensor::randn(&[images, groups * channels[0], size[0], size[1]], 1).unwrap();
    let narrow = Tensor::randn(&[images, groups * channels[1], places[0], places[1]], 2).unwrap();
    let filter =
        Tensor::randn(&[groups * channels[1], channels[0], kernel[0], kernel[1]], 3).unwrap();

    // Both kinds of layer are derivatives of one sum: of `wide * filter * narrow` over all taps.
    let values = [&wide, &narrow, &filter].map(Tensor::to_vec);
    let mut sums = values.each_ref().map(|it| vec![0f64; it.len()]);
    let taps = kernel[0] * kernel[1];
    for at in 0..narrow.len() {
        let (plane, place) =
            (at / (places[0] * places[1]), [at / places[1] % places[0], at % places[1]]);
        let (image, output) = (plane / (groups * channels[1]), plane % (groups * channels[1]));
        for (tap, offset) in (0..taps).map(|tap| (tap, [tap / kernel[1], tap % kernel[1]])) {
            let [y, x] = [0, 1].map(|axis| {
                (place[axis] * stride[axis] + offset[axis] * dilation[axis])
                    .wrapping_sub(padding[axis].0)
            });
            for input in 0..if y < size[0] && x < size[1] { channels[0] } else { 0 } {
                let plane = (image * groups + output / channels[1]) * channels[0] + input;
                let (pixel, weight) = (
                    (plane * size[0] + y) * size[1] + x,
                    (output * channels[0] + input) * taps + tap,
                );
                sums[0][pixel] += f64::from(values[1][at] * values[2][weight]);
                sums[1][at] += f64::from(values[0][pixel] * values[2][weight]);
                sums[2][weight] += f64::from(values[0][pixel] * values[1][at]);
            }
        }
    }

    let padding = Padding::Explicit(padding.to_vec());
    let op = match transposed {
        true => Op::ConvTranspose(
            op::ConvTranspose::new()
                .strides(stride)
                .dilations(dilation)
                .groups(groups)
                .padding(padding)
                .output_padding(extra),
        ),
        false => Op::Conv(
            op::Conv::new().strides(stride).dilations(dilation).groups(groups).padding(padding),
        ),
    };
    let function = Function::new(2, |graph, inputs| graph.apply(op, inputs).unwrap());
    let (inputs, weights) =
        if transposed { ([narrow, filter], wide) } else { ([wide, filter], narrow) };
    let found = on_threads(1, || function.gradients(&inputs, &weights, Options::new()));
    for (found, expected) in found.iter().zip([&sums[usize::from(transposed)], &sums[2]]) {
        let largest = expected.iter().fold(1f64, |most, it| most.max(it.abs()));
        assert_eq!(found.len(), expected.len());
        for (&found, expected) in found.iter().zip(expected) {
            assert!(
                (f64::from(found) - expected).abs() < 5e-5 * largest,
                "{case:?}: {found} for {expected}"
            );
        }
    }
    for isa in Isa::available() {
        let again =
            on_threads(5, || function.gradients(&inputs, &weights, Options::new().isa(isa)));
        assert!(again.iter().map(bits).eq(found.iter().map(bits)), "{case:?} on {isa}");
    }
}

#[test]
fn random_layers() {
    for seed in 0..150 {
        let mut draws = (0..).map(|at| mix(seed, at) as u32 as usize);
        let mut one_of = |choices: &[usize]| choices[draws.next().unwrap() % choices.len()];
        let groups = one_of(&[1, 1, 2, 5, 19]);
        let channels = if groups > 2 { &[1, 1, 1, 2][..] } else { &[1, 3, 16, 17, 35] };
        let [channels, size, kernel, stride, dilation, before, after] = [
            channels,
            &[1, 2, 5, 8, 13],
            &[1, 2, 3, 3, 4],
            &[1, 1, 2, 3],
            &[1, 1, 1, 2],
            &[0, 1, 3],
            &[0, 1, 2],
        ]
        .map(|choices| [one_of(choices), one_of(choices)]);
        let padding = [0, 1].map(|axis| (before[axis], after[axis]));
        check(Case {
            images: one_of(&[1, 3]),
            groups,
            channels,
            size,
            kernel,
            stride,
            dilation,
            padding,
            transposed: seed % 3 == 0,
        });
    }
}

#[test]
fn each_kernel_size_that_takes_winograds_method() {
    for (kernel, stride) in (3..=9).map(|size| (size, 1)).chain((3..=7).map(|size| (size, 2))) {
        check(square(2, [19, 21], [18, 23], kernel, stride));
    }
    check(Case { transposed: true, ..square(2, [16, 32], [24, 24], 4, 2) });
}

#[test]
fn several_parts_blocks_and_stacked_images() {
    check(square(5, [8, 17], [45, 41], 3, 1));
    check(square(3, [3, 16], [70, 61], 3, 1));
    check(square(2, [150, 140], [40, 53], 1, 2));
    check(square(3, [180, 170], [7, 6], 3, 1));
    check(Case { groups: 150, ..square(3, [1, 1], [40, 37], 3, 1) });
    check(Case { transposed: true, ..square(2, [3, 20], [12, 16], 4, 2) });
}

/// A loss that ignores the outputs which read missing data has gradients that do not depend on how
/// that data is marked.
#[test]
fn ignored_missing_data_does_not_reach_the_gradients() {
    const SIZE: [usize; 2] = [21, 26];
    let is_missing = |row: usize, column: usize| row % 9 == 4 && column % 7 == 3 || row > 17;
    for (kernel, inputs) in [(3, 150), (5, 20)] {
        let reach = kernel / 2;
        let mut gradient = Tensor::randn(&[2, 24, SIZE[0], SIZE[1]], 1).unwrap().to_vec();
        for (index, value) in gradient.iter_mut().enumerate() {
            let row = index / SIZE[1] % SIZE[0];
            let column = index % SIZE[1];
            let columns = column.saturating_sub(reach)..=column + reach;
            let mut rows = row.saturating_sub(reach)..=row + reach;
            if rows.any(|row| columns.clone().any(|column| is_missing(row, column))) {
                *value = 0.0;
            }
        }
        let gradient = Tensor::from_vec(gradient, &[2, 24, SIZE[0], SIZE[1]]).unwrap();
        let filter = Tensor::randn(&[24, inputs, kernel, kernel], 2).unwrap();
        let op = Op::Conv(op::Conv::new().padding(Padding::Explicit(vec![(reach, reach); 2])));
        let function = Function::new(2, |graph, inputs| graph.apply(op, inputs).unwrap());

        let filter_gradient = |mark: f32, options: Options| {
            let shape = [2, inputs, SIZE[0], SIZE[1]];
            let mut image = Tensor::randn(&shape, 3).unwrap().to_vec();
            for (index, value) in image.iter_mut().enumerate() {
                if is_missing(index / SIZE[1] % SIZE[0], index % SIZE[1]) {
                    *value = mark;
                }
            }
            let image = Tensor::from_vec(image, &shape).unwrap();
            function.gradients(&[image, filter.clone()], &gradient, options).remove(1)
        };
        let expected = filter_gradient(0.0, Options::new().winograd(false));
        let largest = expected.iter().fold(0f32, |largest, value| largest.max(value.abs()));
        for mark in [-9999.0, 1e20, f32::MIN] {
            let found = on_threads(1, || filter_gradient(mark, Options::new()));
            for (found, expected) in found.iter().zip(expected.iter()) {
                assert!(
                    (found - expected).abs() < 5e-5 * largest,
                    "{mark}: {found} for {expected}"
                );
            }
            let threaded = on_threads(3, || filter_gradient(mark, Options::new()));
            assert!(bits(&threaded) == bits(&found), "{mark}");
        }
    }
}

/// With weights that are computed at run time, as in training, both passes keep a NaN to the
/// elements that read it.
#[test]
fn a_nan_reaches_only_the_gradients_that_read_it() {
    let op = Op::Conv(op::Conv::new().padding(Padding::Explicit(vec![(1, 1); 2])));
    let function = Function::new(2, |graph, inputs| graph.apply(op, inputs).unwrap());
    for channels in [32, 144] {
        let shape = [1, channels, 24, 24];
        let with_nan = |seed: u64, index: usize| {
            let mut values = Tensor::randn(&shape, seed).unwrap().to_vec();
            values[index] = f32::NAN;
            Tensor::from_vec(values, &shape).unwrap()
        };
        // Only four of the nine taps read the image's corner.
        let inputs = [with_nan(1, 0), Tensor::randn(&[channels, channels, 3, 3], 2).unwrap()];
        let gradient = with_nan(3, 13 * 24 + 14);

        let found = function.gradients(&inputs, &gradient, Options::new());
        let expected = function.gradients(&inputs, &gradient, Options::new().winograd(false));
        assert_eq!(found[0].iter().filter(|value| value.is_nan()).count(), channels * 9);
        for (found, expected) in found.iter().zip(&expected) {
            for (found, expected) in found.iter().zip(expected.iter()) {
                let is_close = (found - expected).abs() < 1e-2;
                assert!(is_close || found.is_nan() && expected.is_nan(), "{found} for {expected}");
            }
        }
    }
}
