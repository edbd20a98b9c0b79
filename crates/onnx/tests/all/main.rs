//! Tests on exported models, and on small ones that are written here field by field.

mod bad_input;
mod build;
mod control;
mod edges;
mod exporters;
mod external;
mod families;
mod opsets;
mod random;
mod read_options;
mod storage;
#[cfg(feature = "write")]
mod tuned;

use bandwise_graph::{Model, Options};
use bandwise_onnx::Load;
use bandwise_tensor::Tensor;
use build::Net;

fn floats(values: &[f32], shape: &[usize]) -> Tensor<f32> {
    Tensor::from_slice(values, shape).unwrap()
}

/// The numbers from 1.
fn ramp(shape: &[usize]) -> Tensor<f32> {
    let count = shape.iter().product();
    Tensor::from_vec((1..=count).map(|n: usize| n as f32).collect(), shape).unwrap()
}

/// Loads a model from `x` to `y`, and runs it.
fn run(net: &Net, x: &Tensor<f32>) -> Result<Tensor<f32>, Box<dyn std::error::Error>> {
    let model = Model::load_bytes(&net.encode(), Options::new())?;
    Ok(model.run([("x", x)])?.tensor("y")?.clone())
}

#[track_caller]
fn assert_close(got: &Tensor<f32>, shape: &[usize], expected: &[f32]) {
    let close = |(got, want): (f32, &f32)| {
        (got - want).abs() <= 1e-5 * (1.0 + want.abs()) || (got.is_nan() && want.is_nan())
    };
    assert_eq!((got.shape(), got.len()), (shape, expected.len()));
    assert!(got.to_vec().into_iter().zip(expected).all(close), "{:?}", got.to_vec());
}

#[track_caller]
fn assert_gives(net: Net, x: &Tensor<f32>, shape: &[usize], expected: &[f32]) {
    assert_close(&run(&net, x).unwrap(), shape, expected);
}

#[track_caller]
fn assert_mentions(message: impl ToString, words: &[&str]) {
    let message = message.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[track_caller]
fn assert_refused(net: Net, words: &[&str]) {
    assert_mentions(run(&net, &ramp(&[1, 3, 8, 8])).unwrap_err(), words);
}
