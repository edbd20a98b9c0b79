//! Makes all the readers of equal small constants read the same one.
//!
//! Exporters give each layer its own copy of every axis, size and epsilon. Once the layers share
//! them, a plan imports each only once, and can see that their arithmetic on shapes is the same.

use std::collections::HashMap;

use crate::ir::Graph;

/// The most elements in a constant that is compared with the others.
const MAX_SHARED_LEN: usize = 8;

/// Redirects each input that is a small constant to the first constant with the same bits.
pub(super) fn share_small_constants(graph: &mut Graph) {
    let mut first_with_contents = HashMap::new();
    for input in graph.nodes.iter_mut().flat_map(|node| &mut node.inputs).flatten() {
        if let Some(tensor) = &graph.constants[*input]
            && tensor.len() <= MAX_SHARED_LEN
            && let Some(bytes) = tensor.as_bytes()
        {
            let contents = (tensor.element_type(), tensor.shape(), bytes);
            *input = *first_with_contents.entry(contents).or_insert(*input);
        }
    }
}
