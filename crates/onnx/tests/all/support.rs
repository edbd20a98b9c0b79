//! Makes inputs, runs the models that `build` writes, and checks their results.

use bandwise_graph::{Model, Options};
use bandwise_onnx::Load;
use bandwise_tensor::Tensor;

use crate::build::Net;

pub(crate) fn floats(values: &[f32], shape: &[usize]) -> Tensor<f32> {
    Tensor::from_slice(values, shape).unwrap()
}

/// A tensor of the numbers 1, 2, 3 and so on.
pub(crate) fn ramp(shape: &[usize]) -> Tensor<f32> {
    let count: usize = shape.iter().product();
    let values = (1..=count).map(|number| number as f32).collect();
    Tensor::from_vec(values, shape).unwrap()
}

/// Loads a model from `x` to `y`, and runs it.
pub(crate) fn run(net: &Net, x: &Tensor<f32>) -> Result<Tensor<f32>, Box<dyn std::error::Error>> {
    let model = Model::load_bytes(&net.encode(), Options::new())?;
    Ok(model.run([("x", x)])?.tensor("y")?.clone())
}

fn is_close(actual: f32, expected: f32) -> bool {
    let are_both_nan = actual.is_nan() && expected.is_nan();
    are_both_nan || (actual - expected).abs() <= 1e-5 * (1.0 + expected.abs())
}

#[track_caller]
pub(crate) fn assert_close(actual: &Tensor<f32>, shape: &[usize], expected: &[f32]) {
    assert_eq!(actual.shape(), shape);
    assert_eq!(actual.len(), expected.len());
    let values = actual.to_vec();
    for (&value, &expected_value) in values.iter().zip(expected) {
        assert!(is_close(value, expected_value), "{values:?}");
    }
}

/// Checks the shape and the elements of the output that a model gives for `x`.
#[track_caller]
pub(crate) fn assert_gives(net: Net, x: &Tensor<f32>, shape: &[usize], expected: &[f32]) {
    assert_close(&run(&net, x).unwrap(), shape, expected);
}

#[track_caller]
pub(crate) fn assert_mentions(message: impl ToString, words: &[&str]) {
    let message = message.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

/// Checks that loading a model, or running it on a small image, fails with these words.
#[track_caller]
pub(crate) fn assert_refused(net: Net, words: &[&str]) {
    assert_mentions(run(&net, &ramp(&[1, 3, 8, 8])).unwrap_err(), words);
}
