//! `OrtValue`: a tensor, a sequence of tensors, or nothing. It does not depend on a session.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::{ptr, slice};

use bandwise::ElementType;

use crate::allocator::Allocator;
use crate::boundary::{Array, Out};
use crate::element_type;
use crate::environment::Environment;
use crate::ignored::Unread;
use crate::memory_info::MemoryInfo;
use crate::status::{Error, Result};
use crate::tensor::{Format, Tensor};
use crate::type_info::{Axis, TensorInfo, TypeInfo, kind};

/// Clones share their elements.
#[derive(Clone)]
pub(crate) enum Value {
    Tensor(Arc<Tensor>),
    Sequence {
        element_type: ElementType,
        tensors: Vec<Arc<Tensor>>,
    },
    /// An optional output that has no value, with the type that it is declared with.
    Absent(TypeInfo),
}

impl Value {
    pub(crate) fn tensor(&self) -> Result<&Arc<Tensor>> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Sequence { .. } => Err(Error::invalid("the value is a sequence, not a tensor")),
            Self::Absent(_) => Err(Error::invalid("the value is absent, not a tensor")),
        }
    }

    fn sequence(&self) -> Result<&[Arc<Tensor>]> {
        match self {
            Self::Sequence { tensors, .. } => Ok(tensors),
            Self::Tensor(_) | Self::Absent(_) => Err(Error::invalid("the value is no sequence")),
        }
    }

    /// All the tensors that the value holds.
    pub(crate) fn tensors(&self) -> &[Arc<Tensor>] {
        match self {
            Self::Tensor(tensor) => slice::from_ref(tensor),
            Self::Sequence { tensors, .. } => tensors,
            Self::Absent(_) => &[],
        }
    }

    fn type_info(&self) -> TypeInfo {
        match self {
            Self::Tensor(tensor) => TypeInfo::Tensor(describe(&tensor.format)),
            Self::Sequence { element_type, .. } => {
                TypeInfo::Sequence(Box::new(TypeInfo::Tensor(TensorInfo::new(*element_type, None))))
            }
            Self::Absent(declared) => declared.clone(),
        }
    }
}

fn describe(format: &Format) -> TensorInfo {
    let axes = format.sizes.iter().map(|&size| Axis::fixed(size)).collect();
    TensorInfo::new(format.element_type, Some(axes))
}

fn give(tensor: Tensor, out: Out<Box<Value>>) -> Result {
    out.write(Box::new(Value::Tensor(Arc::new(tensor))));
    Ok(())
}

/// # Safety
/// `rank` must be the length of `shape`.
unsafe fn read_format(shape: &Array<i64>, rank: usize, element_type: c_int) -> Result<Format> {
    // SAFETY: the caller's promise is passed on.
    let sizes = unsafe { shape.slice(rank, "the shape") }?;
    Format::new(element_type::from_number(element_type)?, sizes)
}

pub(crate) fn create_tensor(
    allocator: Allocator,
    shape: Array<i64>,
    rank: usize,
    element_type: c_int,
    out: Out<Box<Value>>,
) -> Result {
    // SAFETY: `rank` is the shape's length.
    let format = unsafe { read_format(&shape, rank, element_type) }?;
    give(Tensor::allocate(format, allocator)?, out)
}

pub(crate) fn create_tensor_with_data(
    memory: &MemoryInfo,
    data: *mut c_void,
    len: usize,
    shape: Array<i64>,
    rank: usize,
    element_type: c_int,
    out: Out<Box<Value>>,
) -> Result {
    // SAFETY: `rank` is the shape's length.
    let format = unsafe { read_format(&shape, rank, element_type) }?;
    // SAFETY: the API has the caller keep the data alive.
    give(unsafe { Tensor::borrow(format, *memory, data, len) }?, out)
}

pub(crate) fn create_tensor_with_deleter(
    deleter: Allocator,
    data: *mut c_void,
    len: usize,
    shape: Array<i64>,
    rank: usize,
    element_type: c_int,
    out: Out<Box<Value>>,
) -> Result {
    // SAFETY: `rank` is the shape's length.
    let format = unsafe { read_format(&shape, rank, element_type) }?;
    // SAFETY: the API has the caller give the data up.
    give(unsafe { Tensor::adopt(format, deleter, data, len) }?, out)
}

pub(crate) fn create_sequence(
    elements: Array<*const Value>,
    count: usize,
    value_kind: c_int,
    out: Out<Box<Value>>,
) -> Result {
    match value_kind {
        kind::SEQUENCE => {}
        kind::MAP => return Err(Error::unsupported("maps are not supported")),
        other => return Err(Error::invalid(format!("{other} is not the type of a sequence"))),
    }
    // SAFETY: `count` is the array's length.
    let elements: Vec<&Value> = unsafe { elements.convert(count, "the elements") }?;
    let Some(first) = elements.first() else {
        return Err(Error::invalid("a sequence needs an element, which gives it its type"));
    };
    let element_type = first.tensor()?.format.element_type;

    let mut tensors = Vec::new();
    for element in elements {
        let tensor = element.tensor()?;
        if tensor.format.element_type != element_type {
            let problem = format!("a sequence of {element_type} cannot hold {}", tensor.format);
            return Err(Error::invalid(problem));
        }
        tensors.push(Arc::clone(tensor));
    }
    out.write(Box::new(Value::Sequence { element_type, tensors }));
    Ok(())
}

pub(crate) fn sequence_len(value: &Value, out: Out<usize>) -> Result {
    out.write(value.sequence()?.len());
    Ok(())
}

/// Gives a copy of a sequence's element.
pub(crate) fn sequence_element(
    value: &Value,
    index: c_int,
    allocator: Allocator,
    out: Out<Box<Value>>,
) -> Result {
    let tensors = value.sequence()?;
    let Some(tensor) = usize::try_from(index).ok().and_then(|index| tensors.get(index)) else {
        let problem = format!("a sequence of {} has no element {index}", tensors.len());
        return Err(Error::invalid(problem));
    };
    give(tensor.duplicate(allocator)?, out)
}

pub(crate) fn is_tensor(value: &Value, out: Out<c_int>) -> Result {
    out.write(matches!(value, Value::Tensor(_)).into());
    Ok(())
}

pub(crate) fn is_sparse(_value: &Value, out: Out<c_int>) -> Result {
    out.write(false.into());
    Ok(())
}

pub(crate) fn is_present(value: &Value, out: Out<c_int>) -> Result {
    out.write((!matches!(value, Value::Absent(_))).into());
    Ok(())
}

pub(crate) fn value_kind(value: &Value, out: Out<c_int>) -> Result {
    out.write(value.type_info().kind());
    Ok(())
}

pub(crate) fn type_info(value: &Value, out: Out<Box<TypeInfo>>) -> Result {
    out.write(Box::new(value.type_info()));
    Ok(())
}

pub(crate) fn tensor_info(value: &Value, out: Out<Box<TensorInfo>>) -> Result {
    out.write(Box::new(describe(&value.tensor()?.format)));
    Ok(())
}

pub(crate) fn type_and_shape(
    value: &Value,
    element_type: Out<c_int>,
    shape: Out<*const i64>,
    rank: Out<usize>,
) -> Result {
    let format = &value.tensor()?.format;
    element_type.write(element_type::to_number(format.element_type));
    shape.write(if format.sizes.is_empty() { ptr::null() } else { format.sizes.as_ptr() });
    rank.write(format.sizes.len());
    Ok(())
}

pub(crate) fn byte_count(value: &Value, out: Out<usize>) -> Result {
    out.write(value.tensor()?.format.byte_count());
    Ok(())
}

pub(crate) fn memory_info<'a>(value: &'a Value, out: Out<&'a MemoryInfo>) -> Result {
    out.write(&value.tensor()?.memory);
    Ok(())
}

pub(crate) fn data(value: &Value, out: Out<*mut c_void>) -> Result {
    out.write(value.tensor()?.data());
    Ok(())
}

pub(crate) fn element_at(
    value: &Value,
    indices: Array<i64>,
    count: usize,
    out: Out<*mut c_void>,
) -> Result {
    let tensor = value.tensor()?;
    // SAFETY: `count` is the array's length.
    let indices = unsafe { indices.slice(count, "the indices") }?;
    out.write(tensor.data().wrapping_byte_add(tensor.format.byte_offset(indices)?));
    Ok(())
}

pub(crate) fn copy_tensors(
    _environment: &Environment,
    sources: Array<*const Value>,
    destinations: Array<*const Value>,
    _stream: Unread,
    count: usize,
) -> Result {
    // SAFETY: `count` is the length of both arrays.
    let sources: Vec<&Value> = unsafe { sources.convert(count, "the sources") }?;
    // SAFETY: as above.
    let destinations: Vec<&Value> = unsafe { destinations.convert(count, "the destinations") }?;
    for (source, destination) in sources.into_iter().zip(destinations) {
        // SAFETY: this call makes no view.
        unsafe { destination.tensor()?.copy_from(source.tensor()?) }?;
    }
    Ok(())
}
