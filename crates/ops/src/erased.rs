//! Borrowed views whose element type is a value.
//!
//! Typed and dynamic views both turn into these without copying their layouts. So the two forms of
//! a kernel share one body, which is compiled in this crate and not in each caller's.

use std::marker::PhantomData;

use bandwise_storage::{Element, ElementType};
use bandwise_view::{DynView, DynViewMut, View, ViewMut};

use crate::error::{Result, refuse};

/// A borrowed view of any element type. The fields are private because unsafe code trusts them.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    first: *const u8,
    shape: &'a [usize],
    strides: &'a [isize],
    element_type: ElementType,
}

impl<'a> Input<'a> {
    #[inline]
    pub(crate) fn new<T: Element>(view: &'a View<'_, T>) -> Self {
        Self {
            first: view.as_ptr().cast(),
            shape: view.shape(),
            strides: view.strides(),
            element_type: T::TYPE,
        }
    }

    pub(crate) fn from_dyn(view: &'a DynView<'_>) -> Self {
        Self {
            first: view.first(),
            shape: view.shape(),
            strides: view.layout().strides(),
            element_type: view.element_type(),
        }
    }

    /// The address of the element whose indices are all zero.
    pub(crate) fn address(self) -> *const u8 {
        self.first
    }

    /// A pointer to the element whose indices are all zero.
    ///
    /// # Panics
    /// Unless the elements are `T`.
    pub(crate) fn first<T: Element>(self) -> *const T {
        assert_eq!(self.element_type, T::TYPE);
        self.first.cast()
    }

    pub(crate) fn shape(self) -> &'a [usize] {
        self.shape
    }

    pub(crate) fn strides(self) -> &'a [isize] {
        self.strides
    }

    pub(crate) fn element_type(self) -> ElementType {
        self.element_type
    }

    /// Views signed integers as the unsigned ones with the same bits, and all else as it is.
    pub(crate) fn unsigned(self) -> Self {
        Self { element_type: unsigned(self.element_type), ..self }
    }

    /// Whether the view broadcasts to `shape`, by NumPy's rules.
    #[inline]
    pub(crate) fn broadcasts_to(self, shape: &[usize]) -> bool {
        let mut from_last_axis = self.shape.iter().rev().zip(shape.iter().rev());
        self.shape.len() <= shape.len()
            && from_last_axis.all(|(&len, &wanted)| len == wanted || len == 1)
    }

    /// Checks that the view broadcasts to an output of `shape`.
    #[inline]
    pub(crate) fn check_broadcast(self, operation: &'static str, shape: &[usize]) -> Result<()> {
        if !self.broadcasts_to(shape) {
            refuse!(operation, "input {:?} does not broadcast to output {shape:?}", self.shape);
        }
        Ok(())
    }

    /// The stride along `axis`, once the view is broadcast to a shape of this `rank`. It is zero
    /// along an axis that the view repeats.
    #[inline]
    pub(crate) fn broadcast_stride(self, axis: usize, rank: usize) -> isize {
        match (axis + self.shape.len()).checked_sub(rank) {
            Some(view_axis) if self.shape[view_axis] != 1 => self.strides[view_axis],
            _ => 0,
        }
    }
}

/// A mutably borrowed view of any element type.
pub(crate) struct Output<'a> {
    elements: Input<'a>,
    unique: PhantomData<&'a mut ()>,
}

impl<'a> Output<'a> {
    #[inline]
    pub(crate) fn new<T: Element>(view: &'a mut ViewMut<'_, T>) -> Self {
        let elements = Input {
            first: view.as_mut_ptr().cast_const().cast(),
            shape: view.shape(),
            strides: view.strides(),
            element_type: T::TYPE,
        };
        Self { elements, unique: PhantomData }
    }

    pub(crate) fn from_dyn(view: &'a mut DynViewMut<'_>) -> Self {
        let elements = Input {
            first: view.first(),
            shape: view.shape(),
            strides: view.layout().strides(),
            element_type: view.element_type(),
        };
        Self { elements, unique: PhantomData }
    }

    /// Views the output as an input. Its pointer may still be cast back and written through.
    #[inline]
    pub(crate) fn as_input(&self) -> Input<'_> {
        self.elements
    }

    /// Views signed integers as the unsigned ones with the same bits, and all else as it is.
    pub(crate) fn unsigned(self) -> Self {
        Self { elements: self.elements.unsigned(), ..self }
    }

    pub(crate) fn shape(&self) -> &'a [usize] {
        self.elements.shape
    }

    pub(crate) fn element_type(&self) -> ElementType {
        self.elements.element_type
    }
}

/// The unsigned counterpart of a signed integer type. Any other type stays as it is.
const fn unsigned(element_type: ElementType) -> ElementType {
    match element_type {
        ElementType::I8 => ElementType::U8,
        ElementType::I16 => ElementType::U16,
        ElementType::I32 => ElementType::U32,
        ElementType::I64 => ElementType::U64,
        other => other,
    }
}

pub(crate) const fn is_signed_integer(element_type: ElementType) -> bool {
    matches!(element_type, ElementType::I8 | ElementType::I16 | ElementType::I32 | ElementType::I64)
}
