//! Convolutions, pools and resizes over three axes, against plain loops.

use bandwise_tensor::Error;
use bandwise_tensor::prelude::*;

use crate::support::{Random, assert_close, however_batched, however_run, indices_of};

/// A convolution of 3 channels to 3. Each array is for `[depth, rows, columns]`.
struct Layer {
    kernel: [usize; 3],
    stride: [usize; 3],
    padding: [usize; 3],
    transposed: bool,
}

impl Layer {
    fn apply(&self, input: &Tensor, weights: &Tensor) -> Result<Tensor, Error> {
        let options = Conv3d::new().stride(self.stride).padding(self.padding).winograd(false);
        if self.transposed {
            input.conv_transpose3d(weights, options)
        } else {
            input.conv3d(weights, options)
        }
    }

    fn output_len(&self, axis: usize, input_len: usize) -> usize {
        if self.transposed {
            (input_len - 1) * self.stride[axis] + self.kernel[axis] - 2 * self.padding[axis]
        } else {
            (input_len + 2 * self.padding[axis] - self.kernel[axis]) / self.stride[axis] + 1
        }
    }

    /// The input position that a tap joins to an output position, if it is not before the volume.
    fn source(&self, axis: usize, output: usize, tap: usize) -> Option<usize> {
        let stride = self.stride[axis];
        if !self.transposed {
            return (output * stride + tap).checked_sub(self.padding[axis]);
        }
        let window_start = (output + self.padding[axis]).checked_sub(tap)?;
        window_start.is_multiple_of(stride).then_some(window_start / stride)
    }

    /// The input element that a tap joins to an output index, unless it lies in the padding.
    fn voxel(
        &self,
        input: &Tensor,
        output: &[usize],
        channel: usize,
        tap: &[usize],
    ) -> Option<f32> {
        let mut index = vec![output[0], channel];
        for axis in 0..3 {
            index.push(self.source(axis, output[2 + axis], tap[axis])?);
        }
        input.get(&index).copied()
    }

    /// The plain sum for one output index.
    fn reference(&self, input: &Tensor, weights: &Tensor, output: &[usize]) -> f64 {
        let mut sum = 0.0;
        for channel in 0..3 {
            let channels =
                if self.transposed { [channel, output[1]] } else { [output[1], channel] };
            for tap in indices_of(&self.kernel) {
                if let Some(voxel) = self.voxel(input, output, channel, &tap) {
                    let weight = weights.get(&[&channels, tap.as_slice()].concat()).unwrap();
                    sum += f64::from(voxel) * f64::from(*weight);
                }
            }
        }
        sum
    }
}

#[test]
fn convolutions_are_the_plain_sums() {
    let random = &mut Random(5);
    for transposed in [false, true].repeat(6) {
        let kernel = std::array::from_fn(|_| 1 + random.below(3));
        let stride = std::array::from_fn(|_| 1 + random.below(2));
        let padding = kernel.map(|size| random.below(size));
        let layer = Layer { kernel, stride, padding, transposed };
        let input = random.tensor(&[2, 3, 4, 5, 6]);
        let weights = random.tensor(&[&[3, 3], &kernel[..]].concat());

        let found = however_batched(random, &input, |input| layer.apply(&input, &weights));
        let size = [0, 1, 2].map(|axis| layer.output_len(axis, input.shape()[2 + axis]));
        assert_eq!(found.shape()[2..], size);
        let expected =
            Tensor::from_fn(found.shape(), |output| layer.reference(&input, &weights, output));
        assert_close(&found, &expected.unwrap(), 1e-5);
    }
}

#[test]
fn pools_take_their_whole_windows() {
    let random = &mut Random(6);
    let input = random.tensor(&[2, 3, 5, 6, 7]);
    let size = [2, 3, 2];
    let stride = 2;
    let window = |output: &[usize]| {
        let mut values = Vec::new();
        for tap in indices_of(&size) {
            let [plane, row, column] = [0, 1, 2].map(|axis| output[2 + axis] * stride + tap[axis]);
            values.push(f64::from(input[[output[0], output[1], plane, row, column]]));
        }
        values
    };
    let expected = |fold: fn(Vec<f64>) -> f64| {
        Tensor::from_fn(&[2, 3, 2, 2, 3], |output| fold(window(output))).unwrap()
    };

    let options = Pool3d::new(size).stride(stride);
    let largest = however_batched(random, &input, |x| x.max_pool3d(options));
    assert_close(&largest, &expected(|values| values.into_iter().fold(f64::MIN, f64::max)), 0.0);
    let means = however_batched(random, &input, |x| x.avg_pool3d(options));
    assert_close(&means, &expected(|values| values.iter().sum::<f64>() / 12.0), 1e-6);
}

#[test]
fn a_linear_resize_keeps_a_slope() {
    let slope = |[plane, row, column]: [f64; 3]| 3.0 * plane - 2.0 * row + 0.5 * column;
    let input_size = [3.0, 4.0, 5.0];
    let output_size = [7, 6, 3];
    let input = Tensor::from_fn(&[1, 2, 3, 4, 5], |index| {
        slope([2, 3, 4].map(|axis| index[axis] as f64)) as f32
    });
    let found = however_run(&mut Random(7), [&input.unwrap()], |[x]| {
        x.resize3d(output_size, ResizeOptions::linear())
    });

    let source_position = |axis: usize, output: usize| {
        let centre = (output as f64 + 0.5) * input_size[axis] / output_size[axis] as f64;
        (centre - 0.5).clamp(0.0, input_size[axis] - 1.0)
    };
    let expected = Tensor::from_fn(&[1, 2, 7, 6, 3], |index| {
        slope([0, 1, 2].map(|axis| source_position(axis, index[2 + axis])))
    });
    assert_close(&found, &expected.unwrap(), 1e-6);
}
