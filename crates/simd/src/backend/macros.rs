//! The macros with which a hardware back end declares its token and its registers' methods.

/// Declares the token of an instruction set, and implements [`Simd`](crate::Simd) for it.
///
/// One list names the features that the token is detected by and that its kernels are compiled
/// with. The items after the list are the token's associated constants and types. The token has the
/// name of its variant of [`Backend`](crate::isa::Backend).
macro_rules! token {
    (
        $(#[$doc:meta])*
        $token:ident requires $is_detected:ident!($($feature:tt),*);
        $($associated_items:tt)*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $token(());

        impl $token {
            pub(crate) fn detect() -> Option<Self> {
                let has_features = $($is_detected!($feature))&&*;
                has_features.then_some(Self(()))
            }

            /// # Safety
            /// The CPU has the token's features.
            #[inline(always)]
            pub(crate) unsafe fn new_unchecked() -> Self {
                Self(())
            }
        }

        impl crate::vector::sealed::Sealed for $token {}

        impl crate::Simd for $token {
            $($associated_items)*

            #[inline(always)]
            fn isa(self) -> crate::Isa {
                // SAFETY: `self` proves that the CPU can run this back end.
                unsafe { crate::Isa::new_unchecked(crate::isa::Backend::$token) }
            }

            #[inline(always)]
            fn run<K: crate::Kernel>(self, kernel: K) -> K::Output {
                #[inline(never)]
                $(#[target_feature(enable = $feature)])*
                fn run_with_features<K: crate::Kernel>(simd: $token, kernel: K) -> K::Output {
                    kernel.run(simd)
                }
                // SAFETY: `self` exists only if the CPU has these features.
                #[allow(unused_unsafe, reason = "WebAssembly's features are safe to enable")]
                unsafe { run_with_features(self, kernel) }
            }
        }
    };
}

/// Writes register methods whose bodies call intrinsics. Each method is marked `#[inline(always)]`,
/// and its body becomes an `unsafe` block.
macro_rules! intrinsics {
    () => {};
    (fn $name:ident($($parameters:tt)*) $(-> $result:ty)? $body:block $($rest:tt)*) => {
        #[inline(always)]
        #[allow(unused_unsafe, reason = "some intrinsics are safe")]
        fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: the method takes a register, a mask or a token, which exists only if the CPU
            // has its instructions.
            unsafe { $body }
        }
        intrinsics! { $($rest)* }
    };
    (unsafe fn $name:ident($($parameters:tt)*) $(-> $result:ty)? $body:block $($rest:tt)*) => {
        #[inline(always)]
        #[allow(unused_unsafe, reason = "some intrinsics are safe")]
        unsafe fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: the caller vouches for the instruction set and for the pointers.
            unsafe { $body }
        }
        intrinsics! { $($rest)* }
    };
}

pub(crate) use intrinsics;
pub(super) use token;
