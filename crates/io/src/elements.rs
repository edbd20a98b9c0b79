//! Moves elements between streams and tensors, with no second copy of the whole.

use std::io::{self, Read, Write};

use bandwise_storage::{Element, ElementType, bf16};
use bandwise_tensor::{AnyTensor, AnyView, Tensor};
use bandwise_view::{DynView, with_bits};

use crate::error::Result;

/// Small enough that a checksum and a copy both find it in cache.
const CHUNK_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    pub(crate) const NATIVE: Self =
        if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    fn swap_unless_native(self, bytes: &mut [u8], element_size: usize) {
        if self != Self::NATIVE {
            bytes.chunks_exact_mut(element_size).for_each(<[u8]>::reverse);
        }
    }
}

/// Reads a little-endian count.
pub(crate) fn read_u64(reader: &mut dyn Read) -> Result<u64> {
    let mut bytes = [0; 8];
    reader.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

/// Reads a row-major tensor.
pub(crate) fn read(
    reader: &mut dyn Read,
    element_type: ElementType,
    shape: &[usize],
    order: ByteOrder,
) -> Result<AnyTensor> {
    if element_type == ElementType::Bool {
        return read_mask(reader, shape);
    }
    let mut tensor = AnyTensor::zeros(element_type, shape)?;
    let bytes = tensor.as_bytes_mut().expect("a new tensor of numbers is row-major");
    for chunk in bytes.chunks_mut(CHUNK_BYTES) {
        reader.read_exact(chunk)?;
        order.swap_unless_native(chunk, element_type.size());
    }
    Ok(tensor)
}

/// Not every byte is a `bool`, so these pass through a buffer. Any byte but 0 is true.
fn read_mask(reader: &mut dyn Read, shape: &[usize]) -> Result<AnyTensor> {
    let mut mask = Tensor::<bool>::zeros(shape)?;
    let mut buffer = [0; 4096];
    let flags = mask.as_mut_slice().expect("a new tensor is row-major");
    for flags in flags.chunks_mut(buffer.len()) {
        let bytes = &mut buffer[..flags.len()];
        reader.read_exact(bytes)?;
        flags.iter_mut().zip(bytes).for_each(|(flag, byte)| *flag = *byte != 0);
    }
    Ok(mask.into())
}

/// Writes the elements of any view in row-major order.
pub(crate) fn write(writer: &mut dyn Write, view: AnyView, order: ByteOrder) -> Result<()> {
    if let Some(bytes) = view.as_bytes().filter(|_| order == ByteOrder::NATIVE) {
        return Ok(bytes.chunks(CHUNK_BYTES).try_for_each(|chunk| writer.write_all(chunk))?);
    }
    with_bits!(view.element_type(), T => {
        Ok(write_each(writer, DynView::from(view).bits().typed::<T>()?.iter().copied(), order)?)
    })
}

/// Writes `bf16` elements as the `f32`s of the same values.
pub(crate) fn write_widened(writer: &mut dyn Write, view: AnyView) -> Result<()> {
    let elements = view.typed::<bf16>()?.iter().map(|element| element.to_f32());
    Ok(write_each(writer, elements, ByteOrder::NATIVE)?)
}

fn write_each<T: Element + bytemuck::NoUninit>(
    writer: &mut dyn Write,
    mut elements: impl Iterator<Item = T>,
    order: ByteOrder,
) -> io::Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    loop {
        for element in elements.by_ref().take(CHUNK_BYTES / size_of::<T>()) {
            chunk.extend_from_slice(bytemuck::bytes_of(&element));
        }
        if chunk.is_empty() {
            return Ok(());
        }
        order.swap_unless_native(&mut chunk, size_of::<T>());
        writer.write_all(&chunk)?;
        chunk.clear();
    }
}
