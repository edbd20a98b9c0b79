//! Plain loops over indices, in `f64`.

use bandwise_tensor::Tensor;

/// A tensor whose elements are a function of their index.
pub(crate) fn tabulate(shape: &[usize], element: impl Fn(&[usize]) -> f64) -> Tensor {
    let at = |mut flat: usize| {
        let mut index = vec![0; shape.len()];
        for axis in (0..shape.len()).rev() {
            (index[axis], flat) = (flat % shape[axis], flat / shape[axis]);
        }
        element(&index) as f32
    };
    Tensor::from_vec((0..shape.iter().product()).map(at).collect(), shape).unwrap()
}

/// The element at an index of a shape that `tensor` broadcasts to.
pub(crate) fn at(tensor: &Tensor, index: &[usize]) -> f64 {
    let own = index[index.len() - tensor.rank()..].iter().zip(tensor.shape());
    let own: Vec<_> = own.map(|(&at, &size)| if size == 1 { 0 } else { at }).collect();
    f64::from(*tensor.get(&own).unwrap())
}

/// `index` with one coordinate replaced.
pub(crate) fn moved(index: &[usize], axis: usize, to: usize) -> Vec<usize> {
    let mut index = index.to_vec();
    index[axis] = to;
    index
}

pub(crate) fn map(x: &Tensor, function: impl Fn(f64) -> f64) -> Tensor {
    tabulate(x.shape(), |index| function(at(x, index)))
}

/// `right` broadcasts to `left`.
pub(crate) fn zip(left: &Tensor, right: &Tensor, function: impl Fn(f64, f64) -> f64) -> Tensor {
    tabulate(left.shape(), |index| function(at(left, index), at(right, index)))
}

pub(crate) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// By Simpson's rule on the normal density.
pub(crate) fn gelu(x: f64) -> f64 {
    let (density, step) = (|t: f64| (-t * t / 2.0).exp() / std::f64::consts::TAU.sqrt(), x / 100.0);
    let panel = |t: f64| density(t) + 4.0 * density(t + step / 2.0) + density(t + step);
    x * (0.5 + (0..100).map(|at| panel(f64::from(at) * step)).sum::<f64>() * step / 6.0)
}

/// The leading axes of `right` broadcast to those of `left`.
pub(crate) fn matmul(left: &Tensor, right: &Tensor) -> Tensor {
    let last = left.rank() - 1;
    tabulate(&moved(left.shape(), last, right.shape()[right.rank() - 1]), |index| {
        let term = |k| at(left, &moved(index, last, k)) * at(right, &moved(index, last - 1, k));
        (0..left.shape()[last]).map(term).sum()
    })
}

fn lane(x: &Tensor, index: &[usize], axis: usize) -> Vec<f64> {
    (0..x.shape()[axis]).map(|k| at(x, &moved(index, axis, k))).collect()
}

pub(crate) fn softmax(x: &Tensor, axis: usize) -> Tensor {
    tabulate(x.shape(), |index| {
        let own = at(x, index);
        1.0 / lane(x, index, axis).iter().map(|other| (other - own).exp()).sum::<f64>()
    })
}

pub(crate) fn normalise(x: &Tensor, axis: usize, epsilon: f64) -> Tensor {
    tabulate(x.shape(), |index| {
        let lane = lane(x, index, axis);
        let mean = lane.iter().sum::<f64>() / lane.len() as f64;
        let variance =
            lane.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / lane.len() as f64;
        (at(x, index) - mean) / (variance + epsilon).sqrt()
    })
}

pub(crate) fn concat(parts: &[&Tensor], axis: usize) -> Tensor {
    let places = parts.iter().flat_map(|&part| (0..part.shape()[axis]).map(move |k| (part, k)));
    let places: Vec<_> = places.collect();
    tabulate(&moved(parts[0].shape(), axis, places.len()), |index| {
        let (part, k) = places[index[axis]];
        at(part, &moved(index, axis, k))
    })
}

/// A convolution of one group, with the same stride and padding everywhere.
pub(crate) fn conv(x: &Tensor, weights: &Tensor, stride: usize, padding: usize) -> Tensor {
    let (&[batch, channels, rows, columns], kernel) = (x.shape(), weights.shape()) else {
        panic!()
    };
    let size = |len: usize, taps: usize| (len + 2 * padding - taps) / stride + 1;
    tabulate(&[batch, kernel[0], size(rows, kernel[2]), size(columns, kernel[3])], |index| {
        let term = |tap: usize| {
            let (channel, dy, dx) =
                (tap % channels, tap / channels / kernel[3], tap / channels % kernel[3]);
            let [row, column] =
                [index[2] * stride + dy, index[3] * stride + dx].map(|at| at.wrapping_sub(padding));
            let pixel = x.get(&[index[0], channel, row, column]).copied().unwrap_or(0.0);
            f64::from(pixel) * at(weights, &[index[1], channel, dy, dx])
        };
        (0..channels * kernel[2] * kernel[3]).map(term).sum()
    })
}
