//! What both tables need.

use bandwise::prelude::*;

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Makes a tensor of scattered values from -0.1 to about 0.1, which are the same on every run.
pub(crate) fn noise(shape: &[usize]) -> Result<Tensor> {
    let len: usize = shape.iter().product();
    let values = (0..len).map(|index| (index % 1009).pow(2) % 1009);
    Ok(Tensor::from_vec(values.map(|value| value as f32 / 5e3 - 0.1).collect(), shape)?)
}

pub(crate) fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
