//! The instruction set as a value, and its names.
#![allow(unsafe_code)]

use std::fmt;

/// An instruction set that this CPU can run.
///
/// It includes the CPU's int8 and `bf16` dot products in that width, such as VNNI and AMX.
/// [`base`](Self::base) leaves those out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Isa {
    /// A back end that this CPU can run. Unsafe code relies on that.
    backend: Backend,
    extensions: Extensions,
}

/// The vector instructions that a kernel is compiled for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Backend {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    #[cfg(target_arch = "wasm32")]
    Simd128,
    Portable,
}

/// The names of the back ends of every architecture, fastest first.
pub(crate) const BACKEND_NAMES: &[&str] = &["avx512", "avx2", "neon", "simd128", "portable"];

/// Which instructions for low-precision dot products may be used.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Extensions {
    /// All that the CPU has.
    Detected,
    /// All that the CPU has, except AMX.
    NoAmx,
    /// Only the back end's own instructions.
    None,
    /// Software models of VNNI and AMX, for tests.
    #[cfg(feature = "models")]
    Modelled,
}

impl Isa {
    /// Plain Rust, which runs everywhere.
    pub const PORTABLE: Self =
        Self { backend: Backend::Portable, extensions: Extensions::Detected };

    /// The instruction set of a back end, with all the extensions that the CPU has for it.
    ///
    /// # Safety
    /// This CPU can run the back end.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
    #[inline]
    pub(crate) const unsafe fn new_unchecked(backend: Backend) -> Self {
        Self { backend, extensions: Extensions::Detected }
    }

    #[inline]
    pub(crate) fn backend(self) -> Backend {
        self.backend
    }

    #[inline]
    pub(crate) fn extensions(self) -> Extensions {
        self.extensions
    }

    #[inline]
    pub(crate) fn with_extensions(self, extensions: Extensions) -> Self {
        Self { extensions, ..self }
    }

    /// This instruction set without its extensions for dot products. The results are the same.
    #[must_use]
    pub fn base(self) -> Self {
        self.with_extensions(Extensions::None)
    }

    /// The name, which [`str::parse`] reads back: `avx512`, `avx2`, `neon`, `simd128` or
    /// `portable`.
    ///
    /// The name of a [`base`](Self::base) ends in `-base`, and `avx512-no-amx` leaves out AMX
    /// alone.
    #[must_use]
    pub fn name(self) -> &'static str {
        // A macro, because only literals can be joined into a `&'static str`.
        macro_rules! with_suffix {
            ($name:literal) => {
                match self.extensions {
                    Extensions::None => concat!($name, "-base"),
                    Extensions::NoAmx => concat!($name, "-no-amx"),
                    _ => $name,
                }
            };
        }
        match self.backend {
            #[cfg(target_arch = "x86_64")]
            Backend::Avx512 => with_suffix!("avx512"),
            #[cfg(target_arch = "x86_64")]
            Backend::Avx2 => with_suffix!("avx2"),
            #[cfg(target_arch = "aarch64")]
            Backend::Neon => with_suffix!("neon"),
            #[cfg(target_arch = "wasm32")]
            Backend::Simd128 => with_suffix!("simd128"),
            Backend::Portable => with_suffix!("portable"),
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
