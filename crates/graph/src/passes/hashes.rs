//! Quick hashes of shapes and of small tensors, for uses in which a collision costs only time.

use bandwise_ops::random::mix;
use bandwise_tensor::{AnyTensor, AnyView};

/// The most bytes in a tensor whose elements are hashed.
const MAX_HASHED_BYTES: usize = 64;

/// A hash of some numbers, such as a shape.
pub(crate) fn hash_list(numbers: impl IntoIterator<Item = usize>) -> u64 {
    let mut hash = 0;
    for number in numbers {
        hash = mix(hash, number as u64);
    }
    hash
}

/// A hash of the elements of a small tensor, whatever its strides. A larger one has none.
pub(crate) fn hash_small(view: &AnyView<'_>) -> Option<u64> {
    if view.layout().len() > MAX_HASHED_BYTES / view.element_type().size() {
        return None;
    }
    match view.as_bytes() {
        Some(bytes) => Some(hash_bytes(bytes)),
        None => AnyTensor::from_view(view.clone()).ok()?.as_bytes().map(hash_bytes),
    }
}

fn hash_bytes(bytes: &[u8]) -> u64 {
    let mut hash = 0;
    for chunk in bytes.chunks(size_of::<u64>()) {
        let word = chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        hash = mix(hash, word);
    }
    hash
}
