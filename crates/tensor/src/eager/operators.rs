//! The operators. Each panics, at its caller's line, with the error of the matching method.

use std::ops::{
    Add, AddAssign, BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Div, DivAssign,
    Mul, MulAssign, Neg, Not, Rem, RemAssign, Sub, SubAssign,
};

use bandwise_ops::{Binary, Logic, Number, Operand, Unary};
use bandwise_view::View;

use crate::error::or_panic;
use crate::result_layout::layout_like;
use crate::{Arithmetic, AsView, Masks, Result, Tensor};

/// Combines `left` with each element of `right`, in the storage of `right` if nothing shares it.
fn scalar_first<T: Number>(left: T, function: Binary, mut right: Tensor<T>) -> Result<Tensor<T>> {
    let left = View::scalar(&left);
    if right.is_writable() {
        right.update(|executor, out| executor.combine(function, left, Operand::Output, out))?;
        return Ok(right);
    }
    let executor = right.executor();
    let layout = layout_like(right.shape(), &[right.layout()])?;
    Tensor::computed(executor, layout, |out| executor.combine(function, left, right.view(), out))
}

/// Implements an arithmetic operator and its assigning form. The operator's trait has the name of
/// its [`Binary`] function.
macro_rules! arithmetic_operator {
    ($operator:ident::$method:ident, $assign:ident::$assign_method:ident) => {
        impl<T: Number, R: AsView<T>> $operator<R> for Tensor<T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, right: R) -> Self {
                or_panic(self.combine_owned(Binary::$operator, right))
            }
        }

        impl<T: Number, R: AsView<T>> $operator<R> for &Tensor<T> {
            type Output = Tensor<T>;

            #[track_caller]
            fn $method(self, right: R) -> Tensor<T> {
                or_panic(self.combine(Binary::$operator, right))
            }
        }

        impl<T: Number, R: AsView<T>> $assign<R> for Tensor<T> {
            #[track_caller]
            fn $assign_method(&mut self, right: R) {
                or_panic(self.update(|executor, out| {
                    executor.combine(Binary::$operator, Operand::Output, right.as_view(), out)
                }));
            }
        }

        scalar_on_the_left!($operator::$method for f32, f64, i8, i16, i32, i64, u8, u16, u32, u64);
    };
}

/// Implements an arithmetic operator with a number on its left and a tensor on its right. The
/// orphan rule forbids doing so for a generic number.
macro_rules! scalar_on_the_left {
    ($operator:ident::$method:ident for $($number:ty),*) => {$(
        impl $operator<Tensor<$number>> for $number {
            type Output = Tensor<$number>;

            #[inline]
            #[track_caller]
            fn $method(self, right: Tensor<$number>) -> Self::Output {
                or_panic(scalar_first(self, Binary::$operator, right))
            }
        }

        impl $operator<&Tensor<$number>> for $number {
            type Output = Tensor<$number>;

            #[inline]
            #[track_caller]
            fn $method(self, right: &Tensor<$number>) -> Self::Output {
                self.$method(right.clone())
            }
        }
    )*};
}

arithmetic_operator!(Add::add, AddAssign::add_assign);
arithmetic_operator!(Sub::sub, SubAssign::sub_assign);
arithmetic_operator!(Mul::mul, MulAssign::mul_assign);
arithmetic_operator!(Div::div, DivAssign::div_assign);
arithmetic_operator!(Rem::rem, RemAssign::rem_assign);

impl<T: Number + Neg> Neg for Tensor<T> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        or_panic(self.apply_owned(Unary::Neg))
    }
}

impl<T: Number + Neg> Neg for &Tensor<T> {
    type Output = Tensor<T>;

    #[track_caller]
    fn neg(self) -> Tensor<T> {
        -self.clone()
    }
}

impl Tensor<bool> {
    /// Does what [`Masks::logic`] does, and reuses the storage.
    fn logic_owned(mut self, function: Logic, right: impl AsView<bool>) -> Result<Self> {
        let right = right.as_view();
        if !self.can_hold_result_with(right.shape()) {
            return self.logic(function, right);
        }
        self.update(|executor, out| executor.logic(function, Operand::Output, right, out))?;
        Ok(self)
    }
}

/// Implements an operator on masks and its assigning form, by way of a [`Logic`] function.
macro_rules! logic_operator {
    ($operator:ident::$method:ident, $assign:ident::$assign_method:ident, $function:expr) => {
        impl<R: AsView<bool>> $operator<R> for Tensor<bool> {
            type Output = Self;

            #[track_caller]
            fn $method(self, right: R) -> Self {
                or_panic(self.logic_owned($function, right))
            }
        }

        impl<R: AsView<bool>> $operator<R> for &Tensor<bool> {
            type Output = Tensor<bool>;

            #[track_caller]
            fn $method(self, right: R) -> Tensor<bool> {
                or_panic(self.logic($function, right))
            }
        }

        impl<R: AsView<bool>> $assign<R> for Tensor<bool> {
            #[track_caller]
            fn $assign_method(&mut self, right: R) {
                or_panic(self.update(|executor, out| {
                    executor.logic($function, Operand::Output, right.as_view(), out)
                }));
            }
        }
    };
}

logic_operator!(BitAnd::bitand, BitAndAssign::bitand_assign, Logic::And);
logic_operator!(BitOr::bitor, BitOrAssign::bitor_assign, Logic::Or);
logic_operator!(BitXor::bitxor, BitXorAssign::bitxor_assign, Logic::Xor);

impl Not for Tensor<bool> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        self ^ true
    }
}

impl Not for &Tensor<bool> {
    type Output = Tensor<bool>;

    #[track_caller]
    fn not(self) -> Tensor<bool> {
        self ^ true
    }
}
