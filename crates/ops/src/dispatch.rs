//! Running plain loops under an instruction set, for the compiler to vectorise.

use bandwise_simd::{Isa, Kernel, Simd};

/// Marks a closure `#[inline(always)]`, so that it is compiled for its caller's instruction set.
macro_rules! always_inline {
    ($($closure:tt)*) => {{ #[inline(always)] $($closure)* }};
}
pub(crate) use always_inline;

pub(crate) struct Plain<F>(pub(crate) F);

impl<R, F: FnOnce() -> R> Kernel for Plain<F> {
    type Output = R;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> R {
        (self.0)()
    }
}

/// Runs `body`, which must be [`always_inline`], compiled for `isa`.
#[inline(always)]
pub(crate) fn vectorised<R>(isa: Isa, body: impl FnOnce() -> R) -> R {
    isa.run(Plain(body))
}

/// [`vectorised`] if a constant condition holds, and otherwise compiled just once. Only `f32` is
/// worth a copy of every loop for every instruction set.
macro_rules! vectorised_if {
    ($condition:expr, $isa:expr, $body:expr) => {
        if const { $condition } {
            $crate::dispatch::vectorised($isa, $crate::dispatch::always_inline!(|| $body))
        } else {
            $body
        }
    };
}
pub(crate) use vectorised_if;

/// Whether models compute much in this type. The others share loops where they can.
pub(crate) const fn is_common<T: bandwise_storage::Element>() -> bool {
    use bandwise_storage::ElementType::{F32, F64, I32, I64};
    matches!(T::TYPE, F32 | F64 | I32 | I64)
}

pub(crate) const fn is_f32<T: bandwise_storage::Element>() -> bool {
    matches!(T::TYPE, bandwise_storage::ElementType::F32)
}
