//! The macro that declares a [`LevelDot`](super::LevelDot) over a CPU's own instructions.

/// Declares a token that proves some CPU features, and implements [`LevelDot`](super::LevelDot)
/// for it.
///
/// The features must include those of `simd`. A vector is seen as an array of `registers`, and the
/// steps and `widen` name the functions that do their work on one register. Only a dot product with
/// short sums has `widen`.
macro_rules! native_level_dot {
    (
        $(#[$doc:meta])*
        $name:ident {
            features: $is_detected:ident!($($feature:tt),*),
            simd: $simd:ty,
            registers: $registers:ty,
            nibble_step: $nibble_step:path,
            $(widen: $widen:path,)?
            byte_step: $byte_step:path,
            byte_origin: $byte_origin:literal,
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(super) struct $name(());

        impl $name {
            #[inline]
            pub(super) fn detect() -> Option<Self> {
                let has_features = $(std::arch::$is_detected!($feature))&&*;
                has_features.then_some(Self(()))
            }

            #[inline(always)]
            fn split(words: super::Words<Self>) -> $registers {
                // SAFETY: both types are 64 bytes, for which any bits are valid.
                unsafe { std::mem::transmute::<super::Words<Self>, $registers>(words) }
            }

            #[inline(always)]
            fn join(self, registers: $registers) -> super::Words<Self> {
                // SAFETY: any bits are valid for a vector, and `self` proves its instruction set.
                unsafe { std::mem::transmute::<$registers, super::Words<Self>>(registers) }
            }
        }

        impl super::LevelDot for $name {
            type Simd = $simd;
            const BYTE_ORIGIN: i32 = $byte_origin;

            #[inline(always)]
            fn simd(self) -> $simd {
                // SAFETY: `self` proves features that include those of the instruction set.
                unsafe { <$simd>::new_unchecked() }
            }

            native_level_dot!(@step nibble_step, $nibble_step);
            native_level_dot!(@step byte_step, $byte_step);

            $(
                const HAS_SHORT_SUMS: bool = true;

                #[inline(always)]
                fn widen(self, short_sums: super::Words<Self>) -> super::Words<Self> {
                    let mut sums = Self::split(short_sums);
                    for sum in &mut sums {
                        // SAFETY: `self` proves the instructions.
                        *sum = unsafe { $widen(*sum) };
                    }
                    self.join(sums)
                }
            )?

            #[inline(always)]
            fn run<K: super::LevelKernel>(self, kernel: K) {
                #[inline(never)]
                $(#[target_feature(enable = $feature)])*
                fn run_with_features<K: super::LevelKernel>(dot: $name, kernel: K) {
                    kernel.run(dot);
                }
                // SAFETY: `self` proves these features.
                unsafe { run_with_features(self, kernel) }
            }
        }
    };

    (@step $method:ident, $function:path) => {
        #[inline(always)]
        fn $method(
            self,
            sums: super::Words<Self>,
            levels: super::Words<Self>,
            factors: super::Words<Self>,
        ) -> super::Words<Self> {
            let mut sums = Self::split(sums);
            let levels = Self::split(levels);
            let factors = Self::split(factors);
            for index in 0..sums.len() {
                // SAFETY: `self` proves the instructions.
                sums[index] = unsafe { $function(sums[index], levels[index], factors[index]) };
            }
            self.join(sums)
        }
    };
}

pub(super) use native_level_dot;
