//! The macro that declares a [`Dot`](super::Dot) over a CPU's own instructions.

/// Declares a token that proves some CPU features, and implements [`Dot`](super::Dot) for it.
///
/// One list names the features that the token is detected by and that its kernels are compiled
/// with. The 16 words lie in an array of registers, and `splat`, `right` and `step` say what the
/// methods of those names do to one register. They are written like closures, but are expanded in
/// place, since a closure would not be compiled with the features. Without `right`, the operand is
/// loaded as it lies in memory. In place of `step`, `whole_step` names a function of all registers.
/// `half_step` is what a half step does to the first of two registers.
macro_rules! native_dot {
    (
        $(#[$doc:meta])*
        $name:ident {
            features: $is_detected:ident!($($feature:tt),*),
            lane: $lane:expr,
            registers: [$register:ty; $count:literal],
            splat: |$word:ident| $splat:expr,
            $(right: |$from:ident| $load_right:expr,)?
            $(step: |$sums:ident, $left:ident, $right:ident| $step:expr,)?
            $(whole_step: $whole_step:ident,)?
            $(half_step: |$half_sums:ident, $half_left:ident, $half_right:ident| $half_step:expr,)?
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) struct $name(());

        impl $name {
            pub(super) fn detect() -> Option<Self> {
                let has_features = $(std::arch::$is_detected!($feature))&&*;
                has_features.then_some(Self(()))
            }
        }

        impl super::Dot for $name {
            const LANE: super::Lane = $lane;
            const IS_WIDE: bool = $count == 1;
            type Words = [$register; $count];

            #[inline(always)]
            fn splat(self, $word: u32) -> Self::Words {
                // SAFETY: `self` exists only if the CPU has its instructions.
                [unsafe { $splat }; $count]
            }

            $(
                #[inline(always)]
                unsafe fn right(self, from: *const u8) -> Self::Words {
                    let mut registers = self.splat(0);
                    for (index, register) in registers.iter_mut().enumerate() {
                        // SAFETY: `self` exists only if the CPU has its instructions. The caller
                        // vouches for the bytes of a step.
                        *register = unsafe {
                            let $from = from.add(index * Self::LANE.step_bytes() / $count);
                            $load_right
                        };
                    }
                    registers
                }
            )?

            #[inline(always)]
            fn step(
                self,
                mut sums: Self::Words,
                left: Self::Words,
                right: Self::Words,
            ) -> Self::Words {
                $(
                    for index in 0..$count {
                        let $sums = sums[index];
                        let $left = left[index];
                        let $right = right[index];
                        // SAFETY: `self` exists only if the CPU has its instructions.
                        sums[index] = unsafe { $step };
                    }
                )?
                $(
                    // SAFETY: `self` exists only if the CPU has its instructions.
                    sums = unsafe { $whole_step(sums, left, right) };
                )?
                sums
            }

            $(
                const HAS_HALF_STEP: bool = true;

                #[inline(always)]
                fn half_step(
                    self,
                    [$half_sums, unchanged]: Self::Words,
                    [$half_left, _]: Self::Words,
                    [$half_right, _]: Self::Words,
                ) -> Self::Words {
                    // SAFETY: `self` exists only if the CPU has its instructions.
                    [unsafe { $half_step }, unchanged]
                }
            )?

            #[inline(always)]
            fn run<K: super::DotKernel>(self, kernel: K) {
                #[inline(never)]
                $(#[target_feature(enable = $feature)])*
                fn run_with_features<K: super::DotKernel>(dot: $name, kernel: K) {
                    kernel.run(dot);
                }
                // SAFETY: `self` exists only if the CPU has these features.
                unsafe { run_with_features(self, kernel) }
            }
        }
    };
}

pub(super) use native_dot;
