//! `OrtTypeInfo` and `OrtTensorTypeAndShapeInfo`.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};

use bandwise::ElementType;

use crate::boundary::{Array, Out, OutArray};
use crate::element_type;
use crate::status::{Error, Result};

/// The values of `ONNXType`.
pub(crate) mod kind {
    use std::ffi::c_int;

    pub(crate) const TENSOR: c_int = 1;
    pub(crate) const SEQUENCE: c_int = 2;
    pub(crate) const MAP: c_int = 3;
    pub(crate) const OPTIONAL: c_int = 6;
}

/// The type of a port or of a value. An `OrtSequenceTypeInfo*` or an `OrtOptionalTypeInfo*` points
/// to the type within.
#[derive(Clone)]
pub(crate) enum TypeInfo {
    Tensor(TensorInfo),
    Sequence(Box<TypeInfo>),
    Optional(Box<TypeInfo>),
}

impl TypeInfo {
    pub(crate) fn kind(&self) -> c_int {
        match self {
            Self::Tensor(_) => kind::TENSOR,
            Self::Sequence(_) => kind::SEQUENCE,
            Self::Optional(_) => kind::OPTIONAL,
        }
    }
}

#[derive(Clone)]
pub(crate) struct TensorInfo {
    element_type: c_int,
    /// `None` if not even the rank is known.
    axes: Option<Vec<Axis>>,
}

impl TensorInfo {
    pub(crate) fn new(element_type: ElementType, axes: Option<Vec<Axis>>) -> Self {
        Self { element_type: element_type::to_number(element_type), axes }
    }

    fn axes(&self) -> &[Axis] {
        self.axes.as_deref().unwrap_or_default()
    }

    /// The axes, after adding open ones or dropping some.
    fn resize(&mut self, rank: usize) -> &mut [Axis] {
        let axes = self.axes.get_or_insert_default();
        axes.resize(rank, Axis::open(CString::default()));
        axes
    }
}

/// An axis as C sees it: an open one has the size −1, and an unnamed one an empty name.
#[derive(Clone)]
pub(crate) struct Axis {
    size: i64,
    name: CString,
}

impl Axis {
    pub(crate) fn fixed(size: i64) -> Self {
        Self { size, name: CString::default() }
    }

    pub(crate) fn open(name: CString) -> Self {
        Self { size: -1, name }
    }
}

pub(crate) fn kind(info: &TypeInfo, out: Out<c_int>) -> Result {
    out.write(info.kind());
    Ok(())
}

pub(crate) fn as_tensor<'a>(info: &'a TypeInfo, out: Out<Option<&'a TensorInfo>>) -> Result {
    out.write(if let TypeInfo::Tensor(tensor) = info { Some(tensor) } else { None });
    Ok(())
}

pub(crate) fn as_sequence<'a>(info: &'a TypeInfo, out: Out<Option<&'a TypeInfo>>) -> Result {
    out.write(if let TypeInfo::Sequence(element) = info { Some(element) } else { None });
    Ok(())
}

pub(crate) fn as_optional<'a>(info: &'a TypeInfo, out: Out<Option<&'a TypeInfo>>) -> Result {
    out.write(if let TypeInfo::Optional(content) = info { Some(content) } else { None });
    Ok(())
}

/// No type is a map.
pub(crate) fn as_map(_info: &TypeInfo, out: Out<Option<&TypeInfo>>) -> Result {
    out.write(None);
    Ok(())
}

pub(crate) fn copy(info: &TypeInfo, out: Out<Box<TypeInfo>>) -> Result {
    out.write(Box::new(info.clone()));
    Ok(())
}

pub(crate) fn create_tensor_info(out: Out<Box<TensorInfo>>) -> Result {
    out.write(Box::new(TensorInfo { element_type: element_type::UNDEFINED, axes: None }));
    Ok(())
}

pub(crate) fn element_type(info: &TensorInfo, out: Out<c_int>) -> Result {
    out.write(info.element_type);
    Ok(())
}

pub(crate) fn set_element_type(info: &mut TensorInfo, element_type: c_int) -> Result {
    info.element_type = element_type;
    Ok(())
}

pub(crate) extern "system" fn has_shape(info: Option<&TensorInfo>) -> bool {
    info.is_some_and(|info| info.axes.is_some())
}

pub(crate) fn rank(info: &TensorInfo, out: Out<usize>) -> Result {
    out.write(info.axes().len());
    Ok(())
}

pub(crate) fn sizes(info: &TensorInfo, out: OutArray<i64>, len: usize) -> Result {
    // SAFETY: `len` is the array's length.
    unsafe { out.fill(len, "the sizes", info.axes().iter().map(|axis| axis.size)) }
}

pub(crate) fn set_sizes(info: &mut TensorInfo, sizes: Array<i64>, len: usize) -> Result {
    // SAFETY: `len` is the array's length.
    let sizes = unsafe { sizes.slice(len, "the sizes") }?;
    for (axis, &size) in info.resize(len).iter_mut().zip(sizes) {
        axis.size = size;
    }
    Ok(())
}

pub(crate) fn names(info: &TensorInfo, out: OutArray<*const c_char>, len: usize) -> Result {
    // SAFETY: `len` is the array's length.
    unsafe { out.fill(len, "the names", info.axes().iter().map(|axis| axis.name.as_ptr())) }
}

pub(crate) fn set_names(info: &mut TensorInfo, names: Array<*const c_char>, len: usize) -> Result {
    // SAFETY: `len` is the array's length.
    let names: Vec<&CStr> = unsafe { names.convert(len, "the names") }?;
    // They are copied first, since they may be the names that they replace.
    let mut names: Vec<CString> = names.into_iter().map(CStr::to_owned).collect();
    let rank = len.max(info.axes().len());
    names.resize(rank, CString::default());
    for (axis, name) in info.resize(rank).iter_mut().zip(names) {
        axis.name = name;
    }
    Ok(())
}

pub(crate) fn element_count(info: &TensorInfo, out: Out<usize>) -> Result {
    /// The header's answer for a shape with an open axis: −1, as a `size_t`.
    const UNKNOWN: usize = usize::MAX;

    let sizes: Option<Vec<usize>> =
        info.axes().iter().map(|axis| usize::try_from(axis.size).ok()).collect();
    let Some(sizes) = sizes else {
        out.write(UNKNOWN);
        return Ok(());
    };
    let Some(count) = sizes.iter().try_fold(1usize, |count, &size| count.checked_mul(size)) else {
        return Err(Error::invalid(format!("the shape {sizes:?} has too many elements")));
    };
    out.write(count);
    Ok(())
}
