//! Moves elements between streams and tensors, with no second copy of the whole.

use std::io::{self, Read, Write};

use bandwise_storage::{Element, ElementType, bf16};
use bandwise_tensor::{AnyTensor, AnyView, Tensor};
use bandwise_view::{DynView, with_bits};

use crate::error::Result;

/// Elements move in chunks that are small enough for a checksum and a copy to find them in cache.
const CHUNK_BYTES: usize = 128 << 10;
/// The size of the buffer through which booleans are read. It is small, since it is on the stack.
const BOOLEAN_BUFFER_BYTES: usize = 4096;

/// The order of the bytes within an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    pub(crate) const NATIVE: Self =
        if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    /// Converts elements between this byte order and the machine's, in place.
    fn swap_unless_native(self, bytes: &mut [u8], element_size: usize) {
        if self != Self::NATIVE {
            for element in bytes.chunks_exact_mut(element_size) {
                element.reverse();
            }
        }
    }
}

/// Reads a little-endian `u64`.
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
        return read_booleans(reader, shape);
    }
    let mut tensor = AnyTensor::zeros(element_type, shape)?;
    let bytes = tensor.as_bytes_mut().expect("a new tensor of numbers is row-major");
    for chunk in bytes.chunks_mut(CHUNK_BYTES) {
        reader.read_exact(chunk)?;
        order.swap_unless_native(chunk, element_type.size());
    }
    Ok(tensor)
}

/// Reads a row-major tensor of booleans, in which any byte but 0 is true. The bytes pass through a
/// buffer, since only 0 and 1 may be stored in a `bool`.
fn read_booleans(reader: &mut dyn Read, shape: &[usize]) -> Result<AnyTensor> {
    let mut tensor = Tensor::<bool>::zeros(shape)?;
    let flags = tensor.as_mut_slice().expect("a new tensor is row-major");
    let mut buffer = [0; BOOLEAN_BUFFER_BYTES];
    for chunk in flags.chunks_mut(buffer.len()) {
        let bytes = &mut buffer[..chunk.len()];
        reader.read_exact(bytes)?;
        for (flag, byte) in chunk.iter_mut().zip(bytes) {
            *flag = *byte != 0;
        }
    }
    Ok(tensor.into())
}

/// Writes the elements of any view in row-major order.
pub(crate) fn write(writer: &mut dyn Write, view: AnyView, order: ByteOrder) -> Result<()> {
    if order == ByteOrder::NATIVE
        && let Some(bytes) = view.as_bytes()
    {
        for chunk in bytes.chunks(CHUNK_BYTES) {
            writer.write_all(chunk)?;
        }
        return Ok(());
    }
    // Only the width of an element matters here, so each is taken as an unsigned integer.
    with_bits!(view.element_type(), Bits => {
        let bits = DynView::from(view).bits().typed::<Bits>()?;
        Ok(write_in_chunks(writer, bits.iter().copied(), order)?)
    })
}

/// Writes `bf16` elements as the `f32`s of the same values, in the machine's byte order.
pub(crate) fn write_bf16_as_f32(writer: &mut dyn Write, view: AnyView) -> Result<()> {
    let widened = view.typed::<bf16>()?.iter().map(|element| element.to_f32());
    Ok(write_in_chunks(writer, widened, ByteOrder::NATIVE)?)
}

/// Collects elements into a buffer, and writes that whenever it is full.
fn write_in_chunks<T: Element + bytemuck::NoUninit>(
    writer: &mut dyn Write,
    mut elements: impl Iterator<Item = T>,
    order: ByteOrder,
) -> io::Result<()> {
    let elements_per_chunk = CHUNK_BYTES / size_of::<T>();
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    loop {
        for element in elements.by_ref().take(elements_per_chunk) {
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
