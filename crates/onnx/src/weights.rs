//! Reads each tensor's elements from where they lie straight into the tensor.

use std::collections::HashMap;

use bandwise_band::raw::map_on_pool;
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::error::{ErrorKind, Result, invalid};
use crate::external::{self, Folder};
use crate::proto::{Data, TensorProto};
use crate::source::{Source, Span};
use crate::types;
use crate::wire::{Field, Reader};

/// A large tensor is read in parallel pieces. Each is whole huge pages, which no two threads should
/// fault in at once.
const PIECE_BYTES: usize = 4 << 20;

/// Most of the time goes to the kernel's clearing and copying of pages, which threads can share.
pub(crate) fn read_all(
    source: &Source,
    folder: Option<&Folder>,
    tensors: &[TensorProto],
    replacements: &HashMap<String, AnyTensor>,
) -> Result<Vec<AnyTensor>> {
    let read = |tensor: &TensorProto| {
        let found = replacements.get(&tensor.name).map(|new| replaced(tensor, new));
        let found = found.unwrap_or_else(|| read(source, folder, tensor));
        found.map_err(|cause| cause.within(format_args!("tensor {:?}", tensor.name)))
    };
    map_on_pool(tensors.iter().collect(), read).into_iter().collect()
}

pub(crate) fn replaced(old: &TensorProto, new: &AnyTensor) -> Result<AnyTensor> {
    let of = types::stored_type(old.data_type).map_err(ErrorKind::Invalid)?;
    let (found, shape) = (new.element_type(), new.shape());
    if (found, shape) != (of, &old.shape[..]) {
        invalid!("it is {of} {:?}, but its replacement is {found} {shape:?}", old.shape);
    }
    Ok(new.clone())
}

fn read(source: &Source, folder: Option<&Folder>, tensor: &TensorProto) -> Result<AnyTensor> {
    let of =
        types::stored_type(tensor.data_type).map_err(|lack| ErrorKind::Unsupported(vec![lack]))?;
    let Some((bits, _)) =
        types::sub_byte(tensor.data_type).filter(|_| !matches!(tensor.data, Data::Sparse(_)))
    else {
        return read_as(source, folder, tensor, of, &tensor.shape);
    };
    let (len, each) = (
        tensor.shape.iter().fold(1usize, |len, &size| len.saturating_mul(size)),
        8 / bits as usize,
    );
    let packed = read_as(source, folder, tensor, ElementType::U8, &[len.div_ceil(each)])?;
    filled(of, &tensor.shape, &|bytes| {
        for (values, &byte) in bytes.chunks_mut(each).zip(packed.as_bytes().unwrap_or_default()) {
            // The first lies in the lowest bits.
            for (value, above) in
                values.iter_mut().zip((0..each as u32).rev().map(|later| later * bits))
            {
                let raised = byte << above;
                *value = if of == ElementType::I8 {
                    (raised as i8 >> (8 - bits)) as u8
                } else {
                    raised >> (8 - bits)
                };
            }
        }
        Ok(())
    })
}

fn read_as(
    source: &Source,
    folder: Option<&Folder>,
    tensor: &TensorProto,
    of: ElementType,
    shape: &[usize],
) -> Result<AnyTensor> {
    let byte_len = shape.iter().try_fold(of.size() as u64, |n, &size| n.checked_mul(size as u64));
    let Some(byte_len) = byte_len else { invalid!("its shape {shape:?} is too large to address") };

    match &tensor.data {
        Data::Raw(span) if span.len != byte_len => {
            invalid!("{of} {shape:?} needs {byte_len} bytes, but it has {}", span.len)
        }
        Data::Raw(span) => filled(of, shape, &|bytes| copy(source, span.start, bytes)),
        Data::External(entries) => {
            let (file, start) = external::locate(folder, entries, byte_len)?;
            filled(of, shape, &|bytes| copy(&file, start, bytes))
        }
        Data::Fields(message) if message.len < byte_len / of.size() as u64 => {
            invalid!("it has too few elements for its shape {shape:?}")
        }
        Data::Fields(message) => filled(of, shape, &|bytes| decode(source, *message, of, bytes)),
        Data::Sparse(parts) => {
            let [values, indices] = parts.each_ref().map(|part| read(source, folder, part));
            scatter(&values?, &indices?.into_typed()?, shape)
        }
    }
}

/// A tensor whose little-endian bytes `fill` writes.
fn filled(
    of: ElementType,
    shape: &[usize],
    fill: &dyn Fn(&mut [u8]) -> Result<()>,
) -> Result<AnyTensor> {
    let is_mask = of == ElementType::Bool;
    let mut tensor = AnyTensor::zeros(if is_mask { ElementType::U8 } else { of }, shape)?;
    let bytes = tensor.as_bytes_mut().expect("a new tensor of numbers is row-major");
    fill(bytes)?;
    if cfg!(target_endian = "big") {
        bytes.chunks_exact_mut(of.size()).for_each(<[u8]>::reverse);
    }
    if is_mask {
        let mut mask = Tensor::<bool>::zeros(shape)?;
        let flags = mask.as_mut_slice().expect("a new tensor is row-major");
        flags.iter_mut().zip(bytes).filter(|pair| *pair.1 != 0).for_each(|pair| *pair.0 = true);
        return Ok(mask.into());
    }
    Ok(tensor)
}

fn copy(source: &Source, start: u64, bytes: &mut [u8]) -> Result<()> {
    let read = |(at, piece)| source.read_at(start + (at * PIECE_BYTES) as u64, piece);
    let pieces = bytes.chunks_mut(PIECE_BYTES).enumerate().collect();
    map_on_pool(pieces, read).into_iter().try_for_each(|outcome| Ok(outcome?))
}

/// Reads the repeated field that holds elements of this type. Halves and narrow integers are
/// stored as wider integers with the same low bits.
fn decode(source: &Source, message: Span, of: ElementType, bytes: &mut [u8]) -> Result<()> {
    let data_field = match of {
        ElementType::F32 => 4,
        ElementType::I64 => 7,
        ElementType::F64 => 10,
        ElementType::U32 | ElementType::U64 => 11,
        _ => 5,
    };
    let (size, needed) = (of.size(), bytes.len() / of.size());
    let mut rest = bytes;
    let too_many = || ErrorKind::Invalid(format!("it has more than its shape's {needed} elements"));
    let mut next = |len: u64| rest.split_off_mut(..len.try_into().ok()?);
    Reader::new(source).fields(Field::Bytes(message), |reader, number, field| {
        let mut put = |bits: u64| {
            let element = next(size as u64).ok_or_else(too_many)?;
            element.copy_from_slice(&bits.to_le_bytes()[..size]);
            Ok(())
        };
        match (of, field) {
            _ if number != data_field => Ok(()),
            (ElementType::F32 | ElementType::F64, Field::Bytes(packed)) => {
                copy(source, packed.start, next(packed.len).ok_or_else(too_many)?)
            }
            (ElementType::F64, Field::Fixed64(bits)) => put(bits),
            (ElementType::F32, _) => put(field.float()?.to_bits().into()),
            _ => reader.each_int(field, |_, value| put(value as u64)),
        }
    })?;
    if !rest.is_empty() {
        invalid!("it has {} of its shape's {needed} elements", needed - rest.len().div_ceil(size));
    }
    Ok(())
}

/// Indices are either positions in row-major order, or rows of coordinates.
fn scatter(values: &AnyTensor, indices: &Tensor<i64>, shape: &[usize]) -> Result<AnyTensor> {
    let (of, count) = (values.element_type(), values.len());
    filled(of, shape, &|bytes| {
        let flat = [bytes.len() / of.size()];
        let sizes = match *indices.shape() {
            [rows] if rows == count => &flat,
            [rows, columns] if rows == count && columns == shape.len() => shape,
            ref other => invalid!("indices of shape {other:?} do not suit its {count} values"),
        };
        let mut coordinates = indices.view().iter();
        for value in values.as_bytes().unwrap_or_default().chunks_exact(of.size()) {
            let mut position = 0;
            for (&size, &index) in sizes.iter().zip(&mut coordinates) {
                match usize::try_from(index) {
                    Ok(index) if index < size => position = position * size + index,
                    _ => invalid!("the index {index} is out of range for its shape {shape:?}"),
                }
            }
            let element = &mut bytes[position * of.size()..][..of.size()];
            element.copy_from_slice(value);
            if cfg!(target_endian = "big") {
                element.reverse();
            }
        }
        Ok(())
    })
}
