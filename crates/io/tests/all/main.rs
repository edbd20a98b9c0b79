//! Tests against files that NumPy, safetensors and PyTorch wrote.

mod bad_input;
mod checkpoints;
mod mapping;
#[cfg(unix)]
mod paths;
mod reading;
mod writing;

use std::path::{Path, PathBuf};

use bandwise_storage::{ElementType, with_element_type};
use bandwise_tensor::{AnyTensor, Tensor};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn fixture_bytes(name: &str) -> Vec<u8> {
    std::fs::read(fixture(name)).unwrap()
}

/// The numbers 1 to 24, which most fixtures hold.
fn ramp() -> Tensor<f32> {
    Tensor::from_vec((1..=24u8).map(f32::from).collect(), &[2, 3, 4]).unwrap()
}

/// The elements of [`ramp`] as little-endian bytes.
fn ramp_bytes() -> Vec<u8> {
    ramp().to_vec().into_iter().flat_map(f32::to_le_bytes).collect()
}

/// The elements in row-major order, whatever their type.
fn numbers(tensor: &AnyTensor) -> Vec<f32> {
    with_element_type!(tensor.element_type(), T => {
        let elements = tensor.typed::<T>().unwrap().to_vec();
        elements.iter().map(|element| format!("{element:?}").parse().unwrap()).collect()
    })
}

#[track_caller]
fn assert_is_ramp(tensor: &AnyTensor, element_type: ElementType) {
    assert_eq!(tensor.element_type(), element_type);
    assert_eq!(tensor.shape(), [2, 3, 4]);
    assert_eq!(numbers(tensor), ramp().to_vec());
}

/// A file's tensors, after checking that they have just these names, in this order.
#[track_caller]
fn read_named<const N: usize>(path: &Path, expected: [&str; N]) -> [AnyTensor; N] {
    let (names, tensors): (Vec<_>, Vec<_>) = bandwise_io::read(path).unwrap().into_iter().unzip();
    assert_eq!(names, expected);
    tensors.try_into().unwrap()
}

/// A safetensors file with this header, which is not padded.
fn safetensors_bytes(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}
