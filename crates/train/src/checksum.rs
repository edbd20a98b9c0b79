//! The checksum of a checkpoint, as `docs/formats.md` defines it.

use std::collections::BTreeMap;

use bandwise_tensor::{AnyTensor, AnyView};
use crc32fast::Hasher;

use crate::error::Result;

/// Covers the names, types, shapes and elements of some tensors, in whatever order they come.
#[derive(Default)]
pub(crate) struct Checksum {
    /// Each tensor's line of text, by its name.
    lines: BTreeMap<String, String>,
}

impl Checksum {
    pub(crate) fn add(&mut self, name: &str, tensor: AnyView<'_>) -> Result<()> {
        let of = tensor.element_type();
        let shape = tensor.shape().to_vec();
        let elements = match tensor.as_bytes() {
            Some(bytes) => little_endian_crc(bytes, of.size()),
            None => {
                let copy = AnyTensor::from_view(tensor)?.to_row_major()?;
                little_endian_crc(copy.as_bytes().expect("the copy is row-major"), of.size())
            }
        };
        self.lines.insert(name.to_owned(), format!("{name} {of} {shape:?} {elements}\n"));
        Ok(())
    }

    pub(crate) fn finish(self) -> u64 {
        let text: String = self.lines.into_values().collect();
        crc32fast::hash(text.as_bytes()).into()
    }
}

fn little_endian_crc(bytes: &[u8], element_size: usize) -> u32 {
    if cfg!(target_endian = "little") {
        return crc32fast::hash(bytes);
    }
    let mut hasher = Hasher::new();
    for byte in bytes.chunks_exact(element_size).flat_map(|element| element.iter().rev()) {
        hasher.update(&[*byte]);
    }
    hasher.finalize()
}
