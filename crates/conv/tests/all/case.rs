//! One convolution with seeded values, and its result by a plain loop.

use std::ops::Range;

use bandwise_conv::{Convolution, Filter, Geometry, Method};
use bandwise_simd::Activation;
use bandwise_view::View;

/// The seeds of the operands' values.
pub(crate) const INPUT: usize = 1;
pub(crate) const WEIGHT: usize = 2;
const BIAS: usize = 3;
pub(crate) const RESIDUAL: usize = 4;

/// A seeded value between -1 and about 1.
pub(crate) fn value(seed: usize, index: [usize; 3]) -> f32 {
    let mut state = seed as u64;
    for position in index {
        state = (state ^ position as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    }
    (state % 2001) as f32 / 997.0 - 1.0
}

/// Every index within three ranges, in row-major order.
pub(crate) fn indices(
    [channels, rows, columns]: &[Range<usize>; 3],
) -> impl Iterator<Item = [usize; 3]> {
    channels.clone().flat_map(move |channel| {
        rows.clone().flat_map(move |row| columns.clone().map(move |column| [channel, row, column]))
    })
}

pub(crate) fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// Unlike `f32::max`, it keeps a NaN.
fn relu(value: f32) -> f32 {
    if value < 0.0 { 0.0 } else { value }
}

/// What follows the sums. Each name lists its steps in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Epilogue {
    None,
    BiasRelu,
    BiasResidualRelu,
    BiasReluResidual,
    BiasTanh,
    BiasTanhResidual,
}

impl Epilogue {
    pub(crate) fn activation(self) -> Option<Activation> {
        match self {
            Self::None => None,
            Self::BiasTanh | Self::BiasTanhResidual => Some(Activation::Tanh),
            _ => Some(Activation::Relu),
        }
    }

    fn apply(self, sum: f32, bias: f32, residual: f32) -> f32 {
        match self {
            Self::None => sum,
            Self::BiasRelu => relu(sum + bias),
            Self::BiasResidualRelu => relu(sum + bias + residual),
            Self::BiasReluResidual => relu(sum + bias) + residual,
            Self::BiasTanh => (sum + bias).tanh(),
            Self::BiasTanhResidual => (sum + bias).tanh() + residual,
        }
    }
}

/// A convolution. Pairs are `[rows, columns]`.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    /// The input channels, over all groups.
    pub(crate) inputs: usize,
    /// The output channels, over all groups.
    pub(crate) outputs: usize,
    /// The size of the input.
    pub(crate) size: [usize; 2],
    pub(crate) kernel: [usize; 2],
    pub(crate) geometry: Geometry,
    pub(crate) padding: [[usize; 2]; 2],
    pub(crate) allows_winograd: bool,
    pub(crate) epilogue: Epilogue,
    /// The value of some scattered pixels of the input, and of one rectangle.
    pub(crate) missing: Option<f32>,
}

impl Case {
    /// An ordinary 3×3 layer with a padding of 1 and a residual, which may use Winograd's method.
    pub(crate) fn three_by_three(inputs: usize, outputs: usize, size: [usize; 2]) -> Self {
        Self {
            inputs,
            outputs,
            size,
            kernel: [3, 3],
            geometry: Geometry::new(),
            padding: [[1; 2]; 2],
            allows_winograd: true,
            epilogue: Epilogue::BiasResidualRelu,
            missing: None,
        }
    }

    /// A 1-D layer that keeps its length if `taps` is odd, and may use Winograd's method.
    pub(crate) fn line(
        inputs: usize,
        outputs: usize,
        len: usize,
        taps: usize,
        dilation: usize,
    ) -> Self {
        Self {
            kernel: [1, taps],
            geometry: Geometry::new().dilation([1, dilation]),
            padding: [[0; 2], [(taps - 1) / 2 * dilation; 2]],
            ..Self::three_by_three(inputs, outputs, [1, len])
        }
    }

    /// The same layer with another square kernel and stride.
    pub(crate) fn with_window(self, side: usize, stride: usize) -> Self {
        Self { kernel: [side; 2], geometry: Geometry::new().stride([stride; 2]), ..self }
    }

    pub(crate) fn input(&self, [channel, row, column]: [usize; 3]) -> f32 {
        let is_missing = if self.size[0] == 1 {
            let is_scattered = column % 53 == 17 && channel == column % self.inputs;
            (80..115).contains(&column) || is_scattered
        } else {
            let is_in_rectangle = (9..22).contains(&row) && column >= 14;
            let is_scattered = row % 11 == 2 && column % 13 == 5 && channel == row % self.inputs;
            is_in_rectangle || is_scattered
        };
        match self.missing {
            Some(mark) if is_missing => mark,
            _ => value(INPUT, [channel, row, column]),
        }
    }

    pub(crate) fn weights_shape(&self) -> [usize; 4] {
        let [rows, columns] = self.kernel;
        if self.geometry.transposed {
            [self.inputs, self.outputs / self.geometry.groups, rows, columns]
        } else {
            [self.outputs, self.inputs / self.geometry.groups, rows, columns]
        }
    }

    pub(crate) fn weights(&self) -> Vec<f32> {
        let [first, second, rows, columns] = self.weights_shape();
        indices(&[0..first, 0..second, 0..rows * columns])
            .map(|index| value(WEIGHT, index))
            .collect()
    }

    pub(crate) fn bias(&self) -> Vec<f32> {
        (0..self.outputs).map(|channel| value(BIAS, [channel, 0, 0])).collect()
    }

    pub(crate) fn filter(&self) -> Filter {
        let weights = self.weights();
        let view = View::from_slice(&weights, &self.weights_shape()).unwrap();
        Filter::new(view, self.geometry).unwrap()
    }

    fn output_padding(&self) -> [usize; 2] {
        if self.geometry.transposed {
            self.geometry.stride.map(|stride| stride / 2)
        } else {
            [0; 2]
        }
    }

    /// The layer without its epilogue, or `None` if it is refused.
    pub(crate) fn layer<'a>(&self, filter: &'a Filter) -> Option<Convolution<'a>> {
        let output_padding = self.output_padding();
        let layer =
            Convolution::with_output_padding(filter, self.size, self.padding, output_padding);
        Some(layer.ok()?.winograd(self.allows_winograd))
    }

    pub(crate) fn method(&self) -> Method {
        self.layer(&self.filter()).unwrap().method()
    }

    /// The length of the output along an axis, or `None` if there is no output.
    pub(crate) fn output_len(&self, axis: usize, output_padding: usize) -> Option<usize> {
        let stride = self.geometry.stride[axis];
        let extent = (self.kernel[axis] - 1) * self.geometry.dilation[axis] + 1;
        let [before, after] = self.padding[axis];
        if self.geometry.transposed {
            let uncropped = (self.size[axis] - 1) * stride + extent + output_padding;
            uncropped.checked_sub(before + after).filter(|&len| len != 0)
        } else {
            Some((self.size[axis] + before + after).checked_sub(extent)? / stride + 1)
        }
    }

    /// The position along an axis that a tap of an output reads, if it is in the image.
    pub(crate) fn source(&self, axis: usize, output: usize, tap: usize) -> Option<usize> {
        let stride = self.geometry.stride[axis];
        let reach = tap * self.geometry.dilation[axis];
        let [pad_before, _] = self.padding[axis];
        let position = if self.geometry.transposed {
            let window_start = (output + pad_before).checked_sub(reach)?;
            if !window_start.is_multiple_of(stride) {
                return None;
            }
            window_start / stride
        } else {
            (output * stride + reach).checked_sub(pad_before)?
        };
        (position < self.size[axis]).then_some(position)
    }

    /// The value in an input channel that a tap of an output pixel reads, or zero in the padding.
    fn input_under_tap(&self, channel: usize, pixel: [usize; 2], tap: [usize; 2]) -> f32 {
        match (self.source(0, pixel[0], tap[0]), self.source(1, pixel[1], tap[1])) {
            (Some(row), Some(column)) => self.input([channel, row, column]),
            _ => 0.0,
        }
    }

    /// The largest magnitude that each pixel of the output reads, in row-major order.
    pub(crate) fn largest_inputs(&self) -> Vec<f32> {
        let [height, width] = self.layer(&self.filter()).unwrap().output_size();
        let window = [0..self.inputs, 0..self.kernel[0], 0..self.kernel[1]];
        let mut all = Vec::new();
        for [_, row, column] in indices(&[0..1, 0..height, 0..width]) {
            let mut largest = 0.0f32;
            for [channel, tap_row, tap_column] in indices(&window) {
                let input = self.input_under_tap(channel, [row, column], [tap_row, tap_column]);
                largest = largest.max(input.abs());
            }
            all.push(largest);
        }
        all
    }

    /// The row-major result by a plain loop, or `None` if there is no output.
    pub(crate) fn reference(&self) -> Option<Vec<f32>> {
        let [extra_rows, extra_columns] = self.output_padding();
        let height = self.output_len(0, extra_rows)?;
        let width = self.output_len(1, extra_columns)?;
        let bias = self.bias();

        let mut result = Vec::new();
        for index in indices(&[0..self.outputs, 0..height, 0..width]) {
            let sum = self.plain_sum(index);
            result.push(self.epilogue.apply(sum, bias[index[0]], value(RESIDUAL, index)));
        }
        Some(result)
    }

    /// One chain of multiply-adds over kernel rows, kernel columns and channels, in that order.
    fn plain_sum(&self, [output, row, column]: [usize; 3]) -> f32 {
        let group_inputs = self.inputs / self.geometry.groups;
        let group_outputs = self.outputs / self.geometry.groups;
        let first_channel = output / group_outputs * group_inputs;
        let window = [0..self.kernel[0], 0..self.kernel[1], 0..group_inputs];

        let mut sum = 0.0f32;
        for [tap_row, tap_column, input] in indices(&window) {
            let channel = first_channel + input;
            let tap = tap_row * self.kernel[1] + tap_column;
            let weight = if self.geometry.transposed {
                value(WEIGHT, [channel, output % group_outputs, tap])
            } else {
                value(WEIGHT, [output, input, tap])
            };
            let input = self.input_under_tap(channel, [row, column], [tap_row, tap_column]);
            sum = input.mul_add(weight, sum);
        }
        sum
    }
}
