//! Reference versions of the operators: plain loops over indices, which compute in `f64`.

use bandwise_tensor::Tensor;

/// A tensor whose elements are a function of their index.
pub(crate) fn tabulate(shape: &[usize], element: impl Fn(&[usize]) -> f64) -> Tensor {
    let len: usize = shape.iter().product();
    let values = (0..len).map(|position| element(&unravel(position, shape)) as f32);
    Tensor::from_vec(values.collect(), shape).unwrap()
}

/// The index of the element at a row-major position in `shape`.
fn unravel(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for axis in (0..shape.len()).rev() {
        index[axis] = position % shape[axis];
        position /= shape[axis];
    }
    index
}

/// The element of `tensor` at an index of a shape that it broadcasts to.
pub(crate) fn at(tensor: &Tensor, index: &[usize]) -> f64 {
    let mut index = index[index.len() - tensor.rank()..].to_vec();
    for (coordinate, &size) in index.iter_mut().zip(tensor.shape()) {
        if size == 1 {
            *coordinate = 0;
        }
    }
    f64::from(*tensor.get(&index).unwrap())
}

/// An index or a shape, with its number on `axis` replaced.
pub(crate) fn moved(index: &[usize], axis: usize, to: usize) -> Vec<usize> {
    let mut index = index.to_vec();
    index[axis] = to;
    index
}

/// A function of each element.
pub(crate) fn map(x: &Tensor, function: impl Fn(f64) -> f64) -> Tensor {
    tabulate(x.shape(), |index| function(at(x, index)))
}

/// A function of each pair of elements, where `right` broadcasts to `left`.
pub(crate) fn zip(left: &Tensor, right: &Tensor, function: impl Fn(f64, f64) -> f64) -> Tensor {
    tabulate(left.shape(), |index| function(at(left, index), at(right, index)))
}

pub(crate) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// `x` times the normal distribution function, whose integral from 0 is found by Simpson's rule.
pub(crate) fn gelu(x: f64) -> f64 {
    const PANELS: u32 = 100;
    let density = |t: f64| (-t * t / 2.0).exp() / std::f64::consts::TAU.sqrt();
    let width = x / f64::from(PANELS);
    let mut sum = 0.0;
    for panel in 0..PANELS {
        let start = f64::from(panel) * width;
        sum += density(start) + 4.0 * density(start + width / 2.0) + density(start + width);
    }
    x * (0.5 + sum * width / 6.0)
}

/// A matrix product, where the leading axes of `right` broadcast to those of `left`.
pub(crate) fn matmul(left: &Tensor, right: &Tensor) -> Tensor {
    let column_axis = left.rank() - 1;
    let row_axis = column_axis - 1;
    let depth = left.shape()[column_axis];
    let columns = right.shape()[right.rank() - 1];
    tabulate(&moved(left.shape(), column_axis, columns), |index| {
        let term =
            |k| at(left, &moved(index, column_axis, k)) * at(right, &moved(index, row_axis, k));
        (0..depth).map(term).sum()
    })
}

/// The elements along `axis` that pass through `index`.
fn lane(x: &Tensor, index: &[usize], axis: usize) -> Vec<f64> {
    (0..x.shape()[axis]).map(|position| at(x, &moved(index, axis, position))).collect()
}

pub(crate) fn softmax(x: &Tensor, axis: usize) -> Tensor {
    tabulate(x.shape(), |index| {
        let element = at(x, index);
        1.0 / lane(x, index, axis).iter().map(|other| (other - element).exp()).sum::<f64>()
    })
}

/// Gives each lane along `axis` a mean of 0 and a variance of 1.
pub(crate) fn normalise(x: &Tensor, axis: usize, epsilon: f64) -> Tensor {
    tabulate(x.shape(), |index| {
        let lane = lane(x, index, axis);
        let count = lane.len() as f64;
        let mean = lane.iter().sum::<f64>() / count;
        let variance = lane.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
        (at(x, index) - mean) / (variance + epsilon).sqrt()
    })
}

pub(crate) fn concat(parts: &[&Tensor], axis: usize) -> Tensor {
    // For each position along the result's axis, the part that it comes from and its position
    // there.
    let mut sources = Vec::new();
    for &part in parts {
        for position in 0..part.shape()[axis] {
            sources.push((part, position));
        }
    }
    tabulate(&moved(parts[0].shape(), axis, sources.len()), |index| {
        let (part, position) = sources[index[axis]];
        at(part, &moved(index, axis, position))
    })
}

/// A convolution of one group, with the same stride and padding everywhere.
pub(crate) fn conv(x: &Tensor, weights: &Tensor, stride: usize, padding: usize) -> Tensor {
    let [batch, channels, rows, columns] = four_axes(x.shape());
    let [outputs, _, kernel_rows, kernel_columns] = four_axes(weights.shape());
    let output_len = |len: usize, taps: usize| (len + 2 * padding - taps) / stride + 1;
    let shape =
        [batch, outputs, output_len(rows, kernel_rows), output_len(columns, kernel_columns)];

    tabulate(&shape, |index| {
        let [image, output, output_row, output_column] = four_axes(index);
        let mut sum = 0.0;
        for tap_row in 0..kernel_rows {
            for tap_column in 0..kernel_columns {
                // A tap in the padding before the image wraps, and so is out of range too.
                let row = (output_row * stride + tap_row).wrapping_sub(padding);
                let column = (output_column * stride + tap_column).wrapping_sub(padding);
                for channel in 0..channels {
                    let pixel = x.get(&[image, channel, row, column]).copied().unwrap_or(0.0);
                    sum += f64::from(pixel) * at(weights, &[output, channel, tap_row, tap_column]);
                }
            }
        }
        sum
    })
}

fn four_axes(numbers: &[usize]) -> [usize; 4] {
    numbers.try_into().expect("images and filters have four axes")
}
