//! The gradients of planar convolutions against a plain loop, on every path of their kernels.

use bandwise_graph::op::{self, Padding};
use bandwise_graph::{Op, Options};
use bandwise_ops::random::mix;
use bandwise_simd::Isa;
use bandwise_tensor::Tensor;

use crate::support::{Function, bits, on_threads};

/// A convolution, described as an ordinary one from its input to its output. A transposed layer goes
/// the other way. Each array is for `[rows, columns]`.
#[derive(Clone, Copy, Debug)]
struct Case {
    images: usize,
    groups: usize,
    /// The number of input channels in each group.
    inputs: usize,
    /// The number of output channels in each group.
    outputs: usize,
    input_size: [usize; 2],
    kernel: [usize; 2],
    stride: [usize; 2],
    dilation: [usize; 2],
    pad_before: [usize; 2],
    pad_after: [usize; 2],
    transposed: bool,
}

/// One value for each of an ordinary convolution's three tensors.
struct PerTensor<T> {
    input: T,
    output: T,
    filter: T,
}

impl Case {
    /// Two images under a square kernel, with a stride of one and padding of half the kernel.
    fn square(kernel: usize, inputs: usize, outputs: usize, input_size: [usize; 2]) -> Self {
        Self {
            images: 2,
            groups: 1,
            inputs,
            outputs,
            input_size,
            kernel: [kernel; 2],
            stride: [1; 2],
            dilation: [1; 2],
            pad_before: [kernel / 2; 2],
            pad_after: [kernel / 2; 2],
            transposed: false,
        }
    }

    fn padded_len(&self, axis: usize) -> usize {
        self.input_size[axis] + self.pad_before[axis] + self.pad_after[axis]
    }

    fn window_extent(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilation[axis] + 1
    }

    fn window_fits(&self) -> bool {
        (0..2).all(|axis| self.window_extent(axis) <= self.padded_len(axis))
    }

    /// How far the window can move along each axis.
    fn travel(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.padded_len(axis) - self.window_extent(axis))
    }

    fn output_size(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.travel()[axis] / self.stride[axis] + 1)
    }

    /// The position along an axis that a tap reads for an output, unless that lies in the padding.
    fn input_position(&self, axis: usize, output: usize, tap: usize) -> Option<usize> {
        let padded_position = output * self.stride[axis] + tap * self.dilation[axis];
        let position = padded_position.checked_sub(self.pad_before[axis])?;
        (position < self.input_size[axis]).then_some(position)
    }

    fn op(&self) -> Op {
        let padding = Padding::Explicit(self.pad_before.into_iter().zip(self.pad_after).collect());
        if self.transposed {
            let output_padding = [0, 1].map(|axis| self.travel()[axis] % self.stride[axis]);
            let options = op::ConvTranspose::new()
                .strides(self.stride)
                .dilations(self.dilation)
                .groups(self.groups)
                .padding(padding)
                .output_padding(output_padding);
            Op::ConvTranspose(options)
        } else {
            let options = op::Conv::new()
                .strides(self.stride)
                .dilations(self.dilation)
                .groups(self.groups)
                .padding(padding);
            Op::Conv(options)
        }
    }

    fn random_tensors(&self) -> PerTensor<Tensor> {
        let [input_rows, input_columns] = self.input_size;
        let [output_rows, output_columns] = self.output_size();
        let input_shape = [self.images, self.groups * self.inputs, input_rows, input_columns];
        let output_shape = [self.images, self.groups * self.outputs, output_rows, output_columns];
        let filter_shape =
            [self.groups * self.outputs, self.inputs, self.kernel[0], self.kernel[1]];
        PerTensor {
            input: Tensor::randn(&input_shape, 1).unwrap(),
            output: Tensor::randn(&output_shape, 2).unwrap(),
            filter: Tensor::randn(&filter_shape, 3).unwrap(),
        }
    }

    /// The gradients of the sum of `input * filter * output` over all outputs and taps. The gradients
    /// of both an ordinary and a transposed layer are among them.
    fn reference_gradients(&self, tensors: &PerTensor<Tensor>) -> PerTensor<Vec<f64>> {
        let input = tensors.input.to_vec();
        let output = tensors.output.to_vec();
        let filter = tensors.filter.to_vec();
        let mut gradients = PerTensor {
            input: vec![0.0; input.len()],
            output: vec![0.0; output.len()],
            filter: vec![0.0; filter.len()],
        };

        let [input_rows, input_columns] = self.input_size;
        let [output_rows, output_columns] = self.output_size();
        let output_channels = self.groups * self.outputs;
        let taps = self.kernel[0] * self.kernel[1];
        for (output_index, &output_value) in output.iter().enumerate() {
            let output_column = output_index % output_columns;
            let output_row = output_index / output_columns % output_rows;
            let output_plane = output_index / (output_rows * output_columns);
            let output_channel = output_plane % output_channels;
            let image = output_plane / output_channels;
            let group = output_channel / self.outputs;

            for tap in 0..taps {
                let Some(row) = self.input_position(0, output_row, tap / self.kernel[1]) else {
                    continue;
                };
                let Some(column) = self.input_position(1, output_column, tap % self.kernel[1])
                else {
                    continue;
                };
                for channel in 0..self.inputs {
                    let input_plane = (image * self.groups + group) * self.inputs + channel;
                    let input_index = (input_plane * input_rows + row) * input_columns + column;
                    let filter_index = (output_channel * self.inputs + channel) * taps + tap;
                    let input_value = input[input_index];
                    let weight = filter[filter_index];
                    gradients.input[input_index] += f64::from(output_value * weight);
                    gradients.output[output_index] += f64::from(input_value * weight);
                    gradients.filter[filter_index] += f64::from(input_value * output_value);
                }
            }
        }
        gradients
    }
}

/// Checks a layer's gradients against the reference, and that they have the same bits on more threads
/// and on every instruction set.
fn check(case: Case) {
    if !case.window_fits() {
        return;
    }
    let tensors = case.random_tensors();
    let reference = case.reference_gradients(&tensors);

    let mut layer_input = tensors.input;
    let mut output_grad = tensors.output;
    if case.transposed {
        std::mem::swap(&mut layer_input, &mut output_grad);
    }
    let expected_input_grad = if case.transposed { reference.output } else { reference.input };
    let inputs = [layer_input, tensors.filter];

    let function = Function::new(2, |graph, inputs| graph.apply(case.op(), inputs).unwrap());
    let gradients = on_threads(1, || function.gradients(&inputs, &output_grad, Options::new()));
    for (gradient, expected) in gradients.iter().zip([expected_input_grad, reference.filter]) {
        assert_eq!(gradient.len(), expected.len());
        let largest = expected.iter().map(|value| value.abs()).fold(1.0, f64::max);
        for (&found, expected) in gradient.iter().zip(expected) {
            let error = (f64::from(found) - expected).abs();
            assert!(error < 5e-5 * largest, "{case:?}: {found} for {expected}");
        }
    }

    for isa in Isa::available() {
        let options = Options::new().isa(isa);
        let again = on_threads(5, || function.gradients(&inputs, &output_grad, options));
        assert!(again.iter().map(bits).eq(gradients.iter().map(bits)), "{case:?} on {isa}");
    }
}

/// A seeded series of random choices.
struct Chooser {
    seed: u64,
    draws: u64,
}

impl Chooser {
    fn one_of(&mut self, choices: &[usize]) -> usize {
        let random = mix(self.seed, self.draws) as u32 as usize;
        self.draws += 1;
        choices[random % choices.len()]
    }

    fn two_of(&mut self, choices: &[usize]) -> [usize; 2] {
        [self.one_of(choices), self.one_of(choices)]
    }
}

#[test]
fn random_layers() {
    for seed in 0..150 {
        let mut chooser = Chooser { seed, draws: 0 };
        let groups = chooser.one_of(&[1, 1, 2, 5, 19]);
        let channel_counts: &[usize] = if groups > 2 { &[1, 1, 1, 2] } else { &[1, 3, 16, 17, 35] };
        check(Case {
            groups,
            inputs: chooser.one_of(channel_counts),
            outputs: chooser.one_of(channel_counts),
            input_size: chooser.two_of(&[1, 2, 5, 8, 13]),
            kernel: chooser.two_of(&[1, 2, 3, 3, 4]),
            stride: chooser.two_of(&[1, 1, 2, 3]),
            dilation: chooser.two_of(&[1, 1, 1, 2]),
            pad_before: chooser.two_of(&[0, 1, 3]),
            pad_after: chooser.two_of(&[0, 1, 2]),
            images: chooser.one_of(&[1, 3]),
            transposed: seed % 3 == 0,
        });
    }
}

#[test]
fn each_kernel_size_that_takes_winograds_method() {
    for kernel in 3..=9 {
        check(Case::square(kernel, 19, 21, [18, 23]));
    }
    for kernel in 3..=7 {
        check(Case { stride: [2, 2], ..Case::square(kernel, 19, 21, [18, 23]) });
    }
    check(Case { stride: [2, 2], transposed: true, ..Case::square(4, 16, 32, [24, 24]) });
}

#[test]
fn several_parts_blocks_and_stacked_images() {
    check(Case { images: 5, ..Case::square(3, 8, 17, [45, 41]) });
    check(Case { images: 3, ..Case::square(3, 3, 16, [70, 61]) });
    check(Case { stride: [2, 2], ..Case::square(1, 150, 140, [40, 53]) });
    check(Case { images: 3, ..Case::square(3, 180, 170, [7, 6]) });
    check(Case { images: 3, groups: 150, ..Case::square(3, 1, 1, [40, 37]) });
    check(Case { stride: [2, 2], transposed: true, ..Case::square(4, 3, 20, [12, 16]) });
}

#[test]
fn large_patches_that_do_not_overlap() {
    let patches = |input_size| Case {
        kernel: [8, 9],
        stride: [8, 9],
        pad_before: [0; 2],
        pad_after: [0; 2],
        ..Case::square(1, 3, 20, input_size)
    };
    check(patches([16, 27]));
    check(patches([19, 20]));
    check(Case { transposed: true, ..patches([19, 20]) });
}

/// A convolution of an image by a filter, with this much padding on every side.
fn padded_conv(padding: usize) -> Function {
    let op = Op::Conv(op::Conv::new().padding(Padding::Explicit(vec![(padding, padding); 2])));
    Function::new(2, |graph, inputs| graph.apply(op, inputs).unwrap())
}

/// Random images that hold `mark` wherever `is_marked` holds for the row and the column.
fn marked_images(
    shape: [usize; 4],
    seed: u64,
    mark: f32,
    is_marked: impl Fn(usize, usize) -> bool,
) -> Tensor {
    let [_, _, rows, columns] = shape;
    let mut values = Tensor::randn(&shape, seed).unwrap().to_vec();
    for (index, value) in values.iter_mut().enumerate() {
        if is_marked(index / columns % rows, index % columns) {
            *value = mark;
        }
    }
    Tensor::from_vec(values, &shape).unwrap()
}

/// A loss that ignores the outputs which read missing data has gradients that do not depend on how
/// that data is marked.
#[test]
fn ignored_missing_data_does_not_reach_the_gradients() {
    const ROWS: usize = 21;
    const COLUMNS: usize = 26;
    const OUTPUTS: usize = 24;
    let is_missing = |row: usize, column: usize| (row % 9 == 4 && column % 7 == 3) || row > 17;

    for (kernel, inputs) in [(3, 150), (5, 20)] {
        let reach = kernel / 2;
        let window = |centre: usize| centre.saturating_sub(reach)..=centre + reach;
        let reads_missing = |row: usize, column: usize| {
            window(row).any(|row| window(column).any(|column| is_missing(row, column)))
        };
        let output_grad = marked_images([2, OUTPUTS, ROWS, COLUMNS], 1, 0.0, reads_missing);
        let filter = Tensor::randn(&[OUTPUTS, inputs, kernel, kernel], 2).unwrap();
        let function = padded_conv(reach);
        let filter_gradient = |mark: f32, options: Options| {
            let images = marked_images([2, inputs, ROWS, COLUMNS], 3, mark, is_missing);
            function.gradients(&[images, filter.clone()], &output_grad, options).remove(1)
        };

        let expected = filter_gradient(0.0, Options::new().winograd(false));
        let largest = expected.iter().map(|value| value.abs()).fold(0.0, f32::max);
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
    let function = padded_conv(1);
    for channels in [32, 144] {
        let shape = [1, channels, 24, 24];
        let with_nan = |seed: u64, index: usize| {
            let mut values = Tensor::randn(&shape, seed).unwrap().to_vec();
            values[index] = f32::NAN;
            Tensor::from_vec(values, &shape).unwrap()
        };
        // Only four of the nine taps read the image's corner.
        let inputs = [with_nan(1, 0), Tensor::randn(&[channels, channels, 3, 3], 2).unwrap()];
        let output_grad = with_nan(3, 13 * 24 + 14);

        let found = function.gradients(&inputs, &output_grad, Options::new());
        let expected = function.gradients(&inputs, &output_grad, Options::new().winograd(false));
        assert_eq!(found[0].iter().filter(|value| value.is_nan()).count(), channels * 9);
        for (found, expected) in found.iter().zip(&expected) {
            for (found, expected) in found.iter().zip(expected.iter()) {
                let is_close = (found - expected).abs() < 1e-2;
                let both_are_nan = found.is_nan() && expected.is_nan();
                assert!(is_close || both_are_nan, "{found} for {expected}");
            }
        }
    }
}
