//! Reads each tensor's elements from where they lie in a file straight into the tensor.

use std::collections::HashMap;

use bandwise_graph::op::Deferred;
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};
use rayon::prelude::{IndexedParallelIterator, IntoParallelRefIterator, ParallelIterator};

use crate::deferred::try_defer;
use crate::error::{ErrorKind, Result, invalid};
use crate::external::{self, ModelFolder};
use crate::proto::{TensorData, TensorProto, fields};
use crate::source::{Source, Span};
use crate::types::{self, SubByteType};
use crate::wire::{Field, Reader};

/// One of a file's tensors, as the graph gets it.
#[derive(Clone)]
pub(crate) enum FileTensor {
    Loaded(AnyTensor),
    Deferred(Deferred),
}

/// Reads tensors, or takes their replacements, on the caller's rayon pool. Most of the time goes to
/// the operating system's clearing and copying of pages, which threads can share.
///
/// If `defers_weights` is set, large tensors are left in their files.
pub(crate) fn read_all(
    source: &Source,
    folder: Option<&ModelFolder>,
    tensors: &[TensorProto],
    replacements: &HashMap<String, AnyTensor>,
    defers_weights: bool,
) -> Result<Vec<FileTensor>> {
    let reader = TensorReader { source, folder };
    let read_or_replace = |tensor: &TensorProto| {
        if let Some(replacement) = replacements.get(&tensor.name) {
            return checked_replacement(tensor, replacement).map(FileTensor::Loaded);
        }
        if defers_weights && let Some(deferred) = try_defer(source, folder, tensor)? {
            return Ok(FileTensor::Deferred(deferred));
        }
        reader.read(tensor).map(FileTensor::Loaded)
    };
    let read_or_blame = |tensor: &TensorProto| {
        read_or_replace(tensor)
            .map_err(|cause| cause.within(format_args!("tensor {:?}", tensor.name)))
    };
    // Tensors differ widely in size, so each is a task of its own. All outcomes are collected, so
    // that the error is that of the first bad tensor, whichever thread finishes first.
    let outcomes: Vec<_> = tensors.par_iter().with_max_len(1).map(read_or_blame).collect();
    outcomes.into_iter().collect()
}

/// Returns the replacement for a tensor of the file, if the two have the same type and shape.
pub(crate) fn checked_replacement(old: &TensorProto, new: &AnyTensor) -> Result<AnyTensor> {
    let old_type = types::stored_type(old.data_type).map_err(ErrorKind::Invalid)?;
    let new_type = new.element_type();
    if new_type != old_type || new.shape() != old.shape {
        invalid!(
            "it is {old_type} {:?}, but its replacement is {new_type} {:?}",
            old.shape,
            new.shape()
        );
    }
    Ok(new.clone())
}

/// The places that a model's tensors are read from.
struct TensorReader<'a> {
    source: &'a Source<'a>,
    folder: Option<&'a ModelFolder>,
}

impl TensorReader<'_> {
    fn read(&self, tensor: &TensorProto) -> Result<AnyTensor> {
        let element_type = types::stored_type(tensor.data_type)
            .map_err(|feature| ErrorKind::Unsupported(vec![feature]))?;
        // A sparse tensor's values are a tensor of their own, and are widened when that is read.
        if let Some(sub_byte) = types::sub_byte_type(tensor.data_type)
            && !tensor.is_sparse()
        {
            return self.read_sub_bytes(tensor, sub_byte);
        }
        self.read_data(&tensor.data, element_type, &tensor.shape)
    }

    /// Reads packed integers of under 8 bits, and widens each to a byte.
    fn read_sub_bytes(&self, tensor: &TensorProto, sub_byte: SubByteType) -> Result<AnyTensor> {
        let per_byte = sub_byte.elements_per_byte();
        let element_count = usize::try_from(tensor.element_count()).unwrap_or(usize::MAX);
        let packed_shape = [element_count.div_ceil(per_byte)];
        let packed = self.read_data(&tensor.data, ElementType::U8, &packed_shape)?;
        let packed = packed.as_bytes().expect("a new tensor is row-major");

        new_tensor(sub_byte.widened, &tensor.shape, |bytes| {
            for (elements, &byte) in bytes.chunks_mut(per_byte).zip(packed) {
                for (index, element) in elements.iter_mut().enumerate() {
                    *element = unpack_element(byte, index as u32, sub_byte);
                }
            }
            Ok(())
        })
    }

    /// Reads a tensor of this type and shape. Its length is checked before any memory is taken.
    fn read_data(
        &self,
        data: &TensorData,
        element_type: ElementType,
        shape: &[usize],
    ) -> Result<AnyTensor> {
        let byte_len = byte_len(element_type, shape)?;
        match data {
            TensorData::Raw(span) => {
                if span.len != byte_len {
                    let found = span.len;
                    invalid!("{element_type} {shape:?} needs {byte_len} bytes, but it has {found}");
                }
                new_tensor(element_type, shape, |bytes| {
                    Ok(self.source.read_in_parallel(span.start, bytes)?)
                })
            }
            TensorData::External(entries) => {
                let data = external::open_data(self.folder, entries, byte_len)?;
                new_tensor(element_type, shape, |bytes| {
                    Ok(data.file.read_in_parallel(data.offset, bytes)?)
                })
            }
            TensorData::Fields(message) => {
                // Each element takes at least one byte of the message.
                if message.len < byte_len / element_type.size() as u64 {
                    invalid!("it has too few elements for its shape {shape:?}");
                }
                new_tensor(element_type, shape, |bytes| {
                    decode_repeated_field(self.source, *message, element_type, bytes)
                })
            }
            TensorData::Sparse(sparse) => {
                let values = self.read(&sparse.values)?;
                let indices = self.read(&sparse.indices)?.into_typed()?;
                new_tensor(values.element_type(), shape, |bytes| {
                    scatter(&values, &indices, shape, bytes)
                })
            }
        }
    }
}

/// The element at `index` among those that are packed into a byte, widened to 8 bits.
fn unpack_element(byte: u8, index: u32, sub_byte: SubByteType) -> u8 {
    // The element moves to the top of the byte, so that the shift back down can extend its sign.
    let spare_bits = 8 - sub_byte.bits;
    let lowest_bit = index * sub_byte.bits;
    let at_top = byte << (spare_bits - lowest_bit);
    if sub_byte.widened == ElementType::I8 {
        ((at_top as i8) >> spare_bits) as u8
    } else {
        at_top >> spare_bits
    }
}

fn byte_len(element_type: ElementType, shape: &[usize]) -> Result<u64> {
    let mut len = element_type.size() as u64;
    for &size in shape {
        let Some(product) = len.checked_mul(size as u64) else {
            invalid!("its shape {shape:?} is too large to address");
        };
        len = product;
    }
    Ok(len)
}

/// Makes a tensor of zeros, and lets `fill` write its elements as little-endian bytes.
fn new_tensor(
    element_type: ElementType,
    shape: &[usize],
    fill: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<AnyTensor> {
    // Not every byte is a valid `bool`, so a mask is read as integers first.
    let is_bool = element_type == ElementType::Bool;
    let number_type = if is_bool { ElementType::U8 } else { element_type };
    let mut tensor = AnyTensor::zeros(number_type, shape)?;
    let bytes = tensor.as_bytes_mut().expect("a new tensor of numbers is row-major");
    fill(bytes)?;

    if is_bool {
        return bools_from_bytes(bytes, shape);
    }
    if cfg!(target_endian = "big") {
        for element in bytes.chunks_exact_mut(element_type.size()) {
            element.reverse();
        }
    }
    Ok(tensor)
}

fn bools_from_bytes(bytes: &[u8], shape: &[usize]) -> Result<AnyTensor> {
    let mut tensor = Tensor::<bool>::zeros(shape)?;
    let flags = tensor.as_mut_slice().expect("a new tensor is row-major");
    for (flag, &byte) in flags.iter_mut().zip(bytes) {
        // Writing only the true elements leaves the pages of a large, sparse mask untouched.
        if byte != 0 {
            *flag = true;
        }
    }
    Ok(tensor.into())
}

/// The number of the repeated field that holds elements of this type. Half-precision floats and
/// short integers are stored as wider integers with the same low bits.
fn repeated_field_number(element_type: ElementType) -> u64 {
    match element_type {
        ElementType::F32 => fields::tensor::FLOAT_DATA,
        ElementType::F64 => fields::tensor::DOUBLE_DATA,
        ElementType::I64 => fields::tensor::INT64_DATA,
        ElementType::U32 | ElementType::U64 => fields::tensor::UINT64_DATA,
        ElementType::Bool
        | ElementType::U8
        | ElementType::I8
        | ElementType::U16
        | ElementType::I16
        | ElementType::I32
        | ElementType::F16
        | ElementType::BF16 => fields::tensor::INT32_DATA,
    }
}

/// Fills a tensor's bytes from the repeated field of its message that holds the elements.
fn decode_repeated_field(
    source: &Source,
    message: Span,
    element_type: ElementType,
    bytes: &mut [u8],
) -> Result<()> {
    let wanted_number = repeated_field_number(element_type);
    let mut writer = ElementWriter::new(bytes, element_type);
    Reader::new(source).for_each_field(Field::Bytes(message), |reader, number, field| {
        if number != wanted_number {
            return Ok(());
        }
        match (element_type, field) {
            // Packed floats are little-endian bytes already.
            (ElementType::F32 | ElementType::F64, Field::Bytes(packed)) => {
                Ok(source.read_in_parallel(packed.start, writer.take_bytes(packed.len)?)?)
            }
            (ElementType::F64, Field::Fixed64(bits)) => writer.push(bits),
            (ElementType::F32, _) => writer.push(u64::from(field.float()?.to_bits())),
            _ => reader.for_each_int(field, |_, value| writer.push(value as u64)),
        }
    })?;
    writer.finish()
}

/// Writes a tensor's elements one after another, and checks that their number suits its shape.
struct ElementWriter<'a> {
    unwritten: &'a mut [u8],
    element_size: usize,
    element_count: usize,
}

impl<'a> ElementWriter<'a> {
    fn new(bytes: &'a mut [u8], element_type: ElementType) -> Self {
        let element_size = element_type.size();
        Self { element_count: bytes.len() / element_size, element_size, unwritten: bytes }
    }

    /// Hands out the next `len` bytes, for the caller to fill.
    fn take_bytes(&mut self, len: u64) -> Result<&'a mut [u8]> {
        if let Ok(len) = usize::try_from(len)
            && let Some(bytes) = self.unwritten.split_off_mut(..len)
        {
            return Ok(bytes);
        }
        invalid!("it has more than its shape's {} elements", self.element_count)
    }

    /// Writes the low bytes of `bits` as the next element.
    fn push(&mut self, bits: u64) -> Result<()> {
        let element = self.take_bytes(self.element_size as u64)?;
        element.copy_from_slice(&bits.to_le_bytes()[..self.element_size]);
        Ok(())
    }

    fn finish(self) -> Result<()> {
        if !self.unwritten.is_empty() {
            let written = self.element_count - self.unwritten.len().div_ceil(self.element_size);
            invalid!("it has {written} of its shape's {} elements", self.element_count);
        }
        Ok(())
    }
}

/// Writes a sparse tensor's values into the little-endian bytes of a dense one. The indices are
/// either positions in row-major order, or a row of coordinates for each value.
fn scatter(
    values: &AnyTensor,
    indices: &Tensor<i64>,
    shape: &[usize],
    bytes: &mut [u8],
) -> Result<()> {
    let element_size = values.element_type().size();
    let count = values.len();
    let flat_shape = [bytes.len() / element_size];
    let indexed_shape = match *indices.shape() {
        [rows] if rows == count => &flat_shape,
        [rows, columns] if rows == count && columns == shape.len() => shape,
        _ => invalid!("indices of shape {:?} do not suit its {count} values", indices.shape()),
    };

    let value_bytes = values.as_bytes().expect("a new tensor is row-major");
    let mut coordinates = indices.view().iter();
    for value in value_bytes.chunks_exact(element_size) {
        let mut position = 0;
        for (&size, &index) in indexed_shape.iter().zip(&mut coordinates) {
            match usize::try_from(index) {
                Ok(index) if index < size => position = position * size + index,
                _ => invalid!("the index {index} is out of range for its shape {shape:?}"),
            }
        }
        let element = &mut bytes[position * element_size..][..element_size];
        element.copy_from_slice(value);
        if cfg!(target_endian = "big") {
            element.reverse();
        }
    }
    Ok(())
}
