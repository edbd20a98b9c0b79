//! The operators. Each panics, at its caller's line, with the error of the matching method.

use std::ops::{
    Add, AddAssign, BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Div, DivAssign,
    Mul, MulAssign, Neg, Not, Rem, RemAssign, Sub, SubAssign,
};

use bandwise_ops::{Binary, Logic, Number, Operand, Unary};
use bandwise_view::View;

use crate::error::or_panic;
use crate::tensor::layout_like;
use crate::{Arithmetic, AsView, Error, Masks, Tensor};

/// `left` combined with each element of `right`, in the storage of `right` if nothing shares it.
fn scalar_first<T: Number>(
    left: T,
    function: Binary,
    mut right: Tensor<T>,
) -> Result<Tensor<T>, Error> {
    let left = View::scalar(&left);
    if right.is_writable() {
        right.update(|executor, out| executor.combine(function, left, Operand::Output, out))?;
        return Ok(right);
    }
    let (executor, layout) = (right.executor(), layout_like(right.shape(), &[right.layout()])?);
    Tensor::computed(executor, layout, |out| executor.combine(function, left, right.view(), out))
}

macro_rules! arithmetic {
    ($($operator:ident::$method:ident, $assign:ident::$assign_method:ident;)*) => {$(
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

fn logic_owned(
    mut left: Tensor<bool>,
    function: Logic,
    right: View<'_, bool>,
) -> Result<Tensor<bool>, Error> {
    if !left.can_hold_result_with(right.shape()) {
        return left.logic(function, right);
    }
    left.update(|executor, out| executor.logic(function, Operand::Output, right, out))?;
    Ok(left)
}

macro_rules! logic {
    ($($operator:ident::$method:ident, $assign:ident::$assign_method:ident, $function:ident;)*) => {$(
        impl<R: AsView<bool>> $assign<R> for Tensor<bool> {
            #[track_caller]
            fn $assign_method(&mut self, right: R) {
                or_panic(self.update(|executor, out| {
                    executor.logic(Logic::$function, Operand::Output, right.as_view(), out)
                }));
            }
        }

        impl<R: AsView<bool>> $operator<R> for Tensor<bool> {
            type Output = Self;

            #[track_caller]
            fn $method(self, right: R) -> Self {
                or_panic(logic_owned(self, Logic::$function, right.as_view()))
            }
        }

        impl<R: AsView<bool>> $operator<R> for &Tensor<bool> {
            type Output = Tensor<bool>;

            #[track_caller]
            fn $method(self, right: R) -> Tensor<bool> {
                self.clone().$method(right)
            }
        }
    )*};
}

logic! {
    BitAnd::bitand, BitAndAssign::bitand_assign, And;
    BitOr::bitor, BitOrAssign::bitor_assign, Or;
    BitXor::bitxor, BitXorAssign::bitxor_assign, Xor;
}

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
