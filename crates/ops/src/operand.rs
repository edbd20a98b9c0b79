//! The arguments of a kernel, and their type-erased forms, which let a kernel's body be compiled
//! once, in this crate.

use std::marker::PhantomData;
use std::ops::Range;

use bandwise_storage::{Element, ElementType};
use bandwise_view::{DynView, DynViewMut, View, ViewMut};

use crate::error::{Result, refuse};

/// An input of a kernel that can work in place. A [`View`] converts into one.
#[derive(Debug, Clone)]
pub enum Operand<'a, T> {
    /// The elements of this view.
    View(View<'a, T>),
    /// The elements that the output holds when the call begins.
    Output,
}

impl<'a, T> From<View<'a, T>> for Operand<'a, T> {
    #[inline]
    fn from(view: View<'a, T>) -> Self {
        Self::View(view)
    }
}

impl<'a, T> From<&View<'a, T>> for Operand<'a, T> {
    #[inline]
    fn from(view: &View<'a, T>) -> Self {
        Self::View(view.clone())
    }
}

impl<T: Element> Operand<'_, T> {
    /// `None` stands for the output.
    #[inline]
    pub(crate) fn erased(&self) -> Option<Input<'_>> {
        match self {
            Self::View(view) => Some(Input::new(view)),
            Self::Output => None,
        }
    }

    /// The elements, which are those of `output` in place.
    pub(crate) fn or<'b>(&'b self, output: &'b ViewMut<'_, T>) -> View<'b, T> {
        match self {
            Self::View(view) => view.clone(),
            Self::Output => output.view(),
        }
    }

    pub(crate) fn narrow(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        Ok(match self {
            Self::View(view) => Self::View(view.clone().narrow(axis, range)?),
            Self::Output => Self::Output,
        })
    }

    pub(crate) fn check_shape(&self, operation: &'static str, shape: &[usize]) -> Result<()> {
        match self {
            Self::View(view) if view.shape() != shape => {
                refuse!(operation, "input {:?} and output {shape:?} differ in shape", view.shape())
            }
            _ => Ok(()),
        }
    }
}

/// A borrowed view of any element type. The fields are private because unsafe code trusts them.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    first: *const u8,
    shape: &'a [usize],
    strides: &'a [isize],
    element: ElementType,
}

impl<'a> Input<'a> {
    #[inline]
    pub(crate) fn new<T: Element>(view: &'a View<'_, T>) -> Self {
        let (shape, strides) = (view.shape(), view.strides());
        Self { first: view.as_ptr().cast(), shape, strides, element: T::TYPE }
    }

    pub(crate) fn of(view: &'a DynView<'_>) -> Self {
        let (shape, strides) = (view.shape(), view.layout().strides());
        Self { first: view.first(), shape, strides, element: view.element_type() }
    }

    pub(crate) fn address(self) -> *const u8 {
        self.first
    }

    /// The first element. Panics unless the elements are `T`.
    pub(crate) fn first<T: Element>(self) -> *const T {
        assert_eq!(self.element, T::TYPE);
        self.first.cast()
    }

    pub(crate) fn shape(self) -> &'a [usize] {
        self.shape
    }

    pub(crate) fn strides(self) -> &'a [isize] {
        self.strides
    }

    pub(crate) fn element(self) -> ElementType {
        self.element
    }

    /// Integers as the unsigned ones with the same bits. Other elements stay as they are.
    pub(crate) fn unsigned(self) -> Self {
        Self { element: unsigned(self.element), ..self }
    }

    /// Checks that this broadcasts to `shape`, by NumPy's rules.
    #[inline]
    pub(crate) fn check_stretch(self, operation: &'static str, shape: &[usize]) -> Result<()> {
        let mut pairs = self.shape.iter().rev().zip(shape.iter().rev());
        if self.shape.len() > shape.len() || pairs.any(|(&len, &wanted)| len != wanted && len != 1)
        {
            refuse!(operation, "input {:?} does not broadcast to output {shape:?}", self.shape);
        }
        Ok(())
    }

    /// The stride along `axis` after broadcasting to a shape of this `rank`.
    #[inline]
    pub(crate) fn stretched_stride(self, axis: usize, rank: usize) -> isize {
        match (axis + self.shape.len()).checked_sub(rank) {
            Some(own) if self.shape[own] != 1 => self.strides[own],
            _ => 0,
        }
    }
}

pub(crate) const fn unsigned(element: ElementType) -> ElementType {
    match element {
        ElementType::I8 => ElementType::U8,
        ElementType::I16 => ElementType::U16,
        ElementType::I32 => ElementType::U32,
        ElementType::I64 => ElementType::U64,
        other => other,
    }
}

pub(crate) const fn is_signed(element: ElementType) -> bool {
    unsigned(element) as u8 != element as u8
}

/// A mutably borrowed view of any element type.
pub(crate) struct Output<'a> {
    elements: Input<'a>,
    unique: PhantomData<&'a mut ()>,
}

impl<'a> Output<'a> {
    #[inline]
    pub(crate) fn new<T: Element>(view: &'a mut ViewMut<'_, T>) -> Self {
        let first = view.as_mut_ptr().cast_const().cast();
        let (shape, strides) = (view.shape(), view.strides());
        Self { elements: Input { first, shape, strides, element: T::TYPE }, unique: PhantomData }
    }

    pub(crate) fn of(view: &'a mut DynViewMut<'_>) -> Self {
        let (shape, strides) = (view.shape(), view.layout().strides());
        let elements = Input { first: view.first(), shape, strides, element: view.element_type() };
        Self { elements, unique: PhantomData }
    }

    /// The same elements, for reading. Their address carries the right to write.
    #[inline]
    pub(crate) fn as_input(&self) -> Input<'_> {
        self.elements
    }

    pub(crate) fn unsigned(self) -> Self {
        Self { elements: self.elements.unsigned(), ..self }
    }

    pub(crate) fn shape(&self) -> &'a [usize] {
        self.elements.shape
    }

    pub(crate) fn element(&self) -> ElementType {
        self.elements.element
    }
}
