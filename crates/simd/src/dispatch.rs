//! Running a kernel with an instruction set that is chosen at run time.
#![allow(unsafe_code)]

use crate::isa::Backend;
use crate::{Isa, Kernel, Simd, backend};

impl Isa {
    /// Runs `kernel` with this instruction set.
    #[inline]
    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self.tuned() {
            Some(tuned) => tuned.run(kernel),
            None => backend::portable::Portable.run(kernel),
        }
    }

    /// This instruction set as a [`Tuned`] one, or `None` if it is the portable one.
    #[inline]
    pub fn tuned(self) -> Option<Tuned> {
        if self.backend() == Backend::Portable { None } else { Some(Tuned(self)) }
    }
}

/// An instruction set other than the portable one, from [`Isa::tuned`].
///
/// A kernel that only speeds up a special case runs through this, so that no copy of it is compiled
/// for the portable back end.
#[derive(Clone, Copy, Debug)]
pub struct Tuned(Isa);

impl Tuned {
    /// Runs `kernel` with this instruction set.
    #[inline]
    #[allow(unused_variables, reason = "some architectures have only the portable back end")]
    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self.0.backend() {
            // SAFETY: an `Isa` holds only a back end that this CPU can run.
            #[cfg(target_arch = "x86_64")]
            Backend::Avx512 => unsafe { backend::avx512::Avx512::new_unchecked() }.run(kernel),
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Backend::Avx2 => unsafe { backend::avx2::Avx2::new_unchecked() }.run(kernel),
            // SAFETY: as above.
            #[cfg(target_arch = "aarch64")]
            Backend::Neon => unsafe { backend::neon::Neon::new_unchecked() }.run(kernel),
            // SAFETY: as above.
            #[cfg(target_arch = "wasm32")]
            Backend::Simd128 => unsafe { backend::wasm::Simd128::new_unchecked() }.run(kernel),
            Backend::Portable => unreachable!("plain Rust is not tuned"),
        }
    }
}
