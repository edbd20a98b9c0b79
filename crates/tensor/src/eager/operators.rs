//! The operators. Each panics, at its caller's line, with the error of the matching method.

use std::ops::{
    Add, AddAssign, BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Div, DivAssign,
    Mul, MulAssign, Neg, Not, Rem, RemAssign, Sub, SubAssign,
};

use bandwise_ops::{Binary, Logic, Number, Operand, Unary};
use bandwise_view::View;

use crate::error::or_panic;
use crate::tensor::layout_like;
use crate::{Arithmetic, AsView, Masks, Result, Tensor};

/// `left` combined with each element of `right`, in the storage of `right` if nothing shares it.
fn scalar_first<T: Number>(left: T, function: Binary, mut right: Tensor<T>) -> Result<Tensor<T>> {
    let left = View::scalar(&left);
    if right.is_writable() {
        right.update(|executor, out| executor.combine(function, left, Operand::Output, out))?;
        return Ok(right);
    }
    let (executor, layout) = (right.executor(), layout_like(right.shape(), &[right.layout()])?);
    Tensor::computed(executor, layout, |out| executor.combine(function, left, right.view(), out))
}

/// An operator and its assigning form, by way of the method `$apply` and its `$owned` twin.
macro_rules! operator {
    (
        <$($generic:ident: $bound:path)?> $element:ty, $operator:ident::$method:ident,
        $assign:ident::$assign_method:ident, $apply:ident, $owned:ident, $function:expr
    ) => {
        impl<$($generic: $bound,)? R: AsView<$element>> $operator<R> for Tensor<$element> {
            type Output = Self;

            #[track_caller]
            fn $method(self, right: R) -> Self {
                or_panic(self.$owned($function, right))
            }
        }

        impl<$($generic: $bound,)? R: AsView<$element>> $operator<R> for &Tensor<$element> {
            type Output = Tensor<$element>;

            #[track_caller]
            fn $method(self, right: R) -> Tensor<$element> {
                or_panic(self.$apply($function, right))
            }
        }

        impl<$($generic: $bound,)? R: AsView<$element>> $assign<R> for Tensor<$element> {
            #[track_caller]
            fn $assign_method(&mut self, right: R) {
                or_panic(self.update(|executor, out| {
                    executor.$apply($function, Operand::Output, right.as_view(), out)
                }));
            }
        }
    };
}

macro_rules! arithmetic {
    ($($operator:ident::$method:ident, $assign:ident::$assign_method:ident;)*) => {$(
        operator!(
            <T: Number> T, $operator::$method, $assign::$assign_method,
            combine, combine_owned, Binary::$operator
        );
        arithmetic!(@scalar $operator::$method, f32 f64 i8 i16 i32 i64 u8 u16 u32 u64);
    )*};
    (@scalar $operator:ident::$method:ident, $($number:ty)*) => {$(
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

arithmetic! {
    Add::add, AddAssign::add_assign;
    Sub::sub, SubAssign::sub_assign;
    Mul::mul, MulAssign::mul_assign;
    Div::div, DivAssign::div_assign;
    Rem::rem, RemAssign::rem_assign;
}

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
    fn logic_owned(mut self, function: Logic, right: impl AsView<bool>) -> Result<Self> {
        let right = right.as_view();
        if !self.can_hold_result_with(right.shape()) {
            return self.logic(function, right);
        }
        self.update(|executor, out| executor.logic(function, Operand::Output, right, out))?;
        Ok(self)
    }
}

operator!(<> bool, BitAnd::bitand, BitAndAssign::bitand_assign, logic, logic_owned, Logic::And);
operator!(<> bool, BitOr::bitor, BitOrAssign::bitor_assign, logic, logic_owned, Logic::Or);
operator!(<> bool, BitXor::bitxor, BitXorAssign::bitxor_assign, logic, logic_owned, Logic::Xor);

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
