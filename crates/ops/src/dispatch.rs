//! Running plain loops under an instruction set, so that the compiler vectorises them with it.

use bandwise_simd::{Isa, Kernel, Simd};
use bandwise_storage::{Element, ElementType};

/// Marks a closure `#[inline(always)]`, so that it is compiled for its caller's instruction set.
macro_rules! always_inline {
    ($($closure:tt)*) => {{ #[inline(always)] $($closure)* }};
}
pub(crate) use always_inline;

/// A kernel that only calls a closure, which must be [`always_inline`].
pub(crate) struct ClosureKernel<F>(pub(crate) F);

impl<R, F: FnOnce() -> R> Kernel for ClosureKernel<F> {
    type Output = R;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> R {
        (self.0)()
    }
}

/// Runs `body`, which must be [`always_inline`], compiled for `isa`.
#[inline(always)]
pub(crate) fn vectorised<R>(isa: Isa, body: impl FnOnce() -> R) -> R {
    isa.run(ClosureKernel(body))
}

/// Runs `body` as a function of its own. A loop in a `dyn Fn` would otherwise be compiled again for
/// each of the closure's three ways of being called.
#[inline(never)]
pub(crate) fn out_of_line<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Evaluates an expression as [`vectorised`] would, if a constant condition holds. Otherwise the
/// expression is compiled just once, for the baseline instructions: few types but `f32` are worth a
/// copy of every loop for every instruction set.
macro_rules! vectorised_if {
    ($condition:expr, $isa:expr, $body:expr) => {
        if const { $condition } {
            $crate::dispatch::vectorised($isa, $crate::dispatch::always_inline!(|| $body))
        } else {
            $crate::dispatch::out_of_line($crate::dispatch::always_inline!(|| $body))
        }
    };
}
pub(crate) use vectorised_if;

/// Whether `T` is a type in which models commonly compute. The other types share loops where they
/// can.
pub(crate) const fn is_common<T: Element>() -> bool {
    matches!(T::TYPE, ElementType::F32 | ElementType::F64 | ElementType::I32 | ElementType::I64)
}

pub(crate) const fn is_f32<T: Element>() -> bool {
    matches!(T::TYPE, ElementType::F32)
}
