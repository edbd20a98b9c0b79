//! Helpers that make tensors and compare them.

use bandwise_graph::{Graph, Port, Value};
use bandwise_ops::random::uniform;
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

/// A tensor of seeded values between -0.5 and 0.5.
pub(crate) fn noise(seed: u64, shape: &[usize]) -> Tensor {
    let mut values = vec![0.0f32; shape.iter().product()];
    uniform(seed, 0, &mut values);
    Tensor::from_vec(values.iter().map(|value| value - 0.5).collect(), shape).unwrap()
}

/// A vector of integers, such as a shape or a list of axes.
pub(crate) fn list(values: &[i64]) -> Tensor<i64> {
    Tensor::from_slice(values, &[values.len()]).unwrap()
}

pub(crate) fn input(graph: &mut Graph, name: &str, element_type: ElementType) -> Value {
    graph.input(Port::new(name, element_type)).unwrap()
}

/// The address of the first element of an `f32` tensor.
pub(crate) fn address(tensor: &AnyTensor) -> *const f32 {
    tensor.typed::<f32>().unwrap().get(&vec![0; tensor.rank()]).unwrap()
}

#[track_caller]
pub(crate) fn assert_same_bits(got: &AnyTensor, want: &AnyTensor) {
    assert_eq!(got.shape(), want.shape());
    let got = got.to_row_major().unwrap();
    let want = want.to_row_major().unwrap();
    assert!(got.as_bytes() == want.as_bytes(), "{got:?} is not {want:?}");
}
