//! Counts of work, before they are priced.

use std::ops::{Add, Mul};

/// How much of each kind of work something takes. The prices of `bandwise-plan` turn it into
/// nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Load {
    /// Multiply-adds, counting those on the padding of microkernels.
    pub multiply_adds: f64,
    /// Simple operations on one element.
    pub operations: f64,
    /// Transcendental functions of one element.
    pub activations: f64,
    /// Bytes read and written.
    pub bytes: f64,
    /// Bytes of weights read. Unlike the others, they lie wherever the rest of a model left them.
    pub weight_bytes: f64,
    /// Bytes read from a neighbouring band.
    pub halo_bytes: f64,
    /// Bytes copied to make a band's window.
    pub assembled_bytes: f64,
    /// Bytes packed for the microkernel.
    pub packed_bytes: f64,
    /// Runs of consecutive memory.
    pub runs: f64,
}

macro_rules! counts {
    ($($count:ident),*) => {
        impl Load {
            /// No work.
            #[inline]
            pub fn new() -> Self {
                Self::default()
            }

            $(
                #[doc = concat!("Sets [`", stringify!($count), "`](#structfield.", stringify!($count), ").")]
                #[inline]
                #[must_use]
                pub fn $count(self, $count: f64) -> Self {
                    Self { $count, ..self }
                }
            )*
        }

        impl Mul<f64> for Load {
            type Output = Self;

            #[inline]
            fn mul(self, times: f64) -> Self {
                Self { $($count: self.$count * times,)* }
            }
        }

        impl Add for Load {
            type Output = Self;

            #[inline]
            fn add(self, other: Self) -> Self {
                Self { $($count: self.$count + other.$count,)* }
            }
        }
    };
}

counts! {
    multiply_adds, operations, activations, bytes, weight_bytes, halo_bytes, assembled_bytes,
    packed_bytes, runs
}

impl Load {
    /// This load for each element of a region of `size`.
    #[must_use]
    #[inline(never)]
    pub fn for_each(self, size: &[usize]) -> Self {
        self * size.iter().map(|&len| len as f64).product()
    }
}
