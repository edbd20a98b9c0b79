//! The checksum of a checkpoint, as `docs/formats.md` defines it.

use std::collections::BTreeMap;

use bandwise_tensor::{AnyTensor, AnyView};
use crc32fast::Hasher;

use crate::error::Result;

/// A checksum of the names, types, shapes and elements of some tensors, in whatever order they come.
#[derive(Default)]
pub(super) struct Checksum {
    /// Each tensor's line of text, by its name.
    lines: BTreeMap<String, String>,
}

impl Checksum {
    pub(super) fn add(&mut self, name: &str, tensor: AnyView<'_>) -> Result<()> {
        let element_type = tensor.element_type();
        let shape = tensor.shape().to_vec();
        let crc = match tensor.as_bytes() {
            Some(bytes) => little_endian_crc(bytes, element_type.size()),
            None => {
                let copy = AnyTensor::from_view(tensor)?.to_row_major()?;
                little_endian_crc(
                    copy.as_bytes().expect("the copy is row-major"),
                    element_type.size(),
                )
            }
        };
        self.lines.insert(name.to_owned(), format!("{name} {element_type} {shape:?} {crc}\n"));
        Ok(())
    }

    pub(super) fn finish(self) -> u64 {
        let text: String = self.lines.into_values().collect();
        crc32fast::hash(text.as_bytes()).into()
    }
}

/// The CRC-32 that some elements would have if their bytes were little-endian.
fn little_endian_crc(bytes: &[u8], element_size: usize) -> u32 {
    if cfg!(target_endian = "little") {
        return crc32fast::hash(bytes);
    }
    let mut hasher = Hasher::new();
    for element in bytes.chunks_exact(element_size) {
        for &byte in element.iter().rev() {
            hasher.update(&[byte]);
        }
    }
    hasher.finalize()
}
