//! The instruction set as a value, and dispatch on it.

use std::fmt;
use std::str::FromStr;

use crate::backend::{self, portable::Portable};
use crate::dot::{TileUnit, Unit};
use crate::vector::Simd;

/// A computation written once for every instruction set.
pub trait Kernel {
    /// What it returns.
    type Output;

    /// The computation. Mark it, and all that it calls with vectors (closures too),
    /// `#[inline(always)]`: code that is not inlined is compiled without the vector instructions.
    /// It stays correct, but is many times slower.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// An instruction set that this CPU can run.
///
/// It includes the CPU's dot products of bytes and of `bf16` in that width, such as VNNI and AMX.
/// [`base`](Self::base) leaves those out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Isa(pub(crate) Backend, pub(crate) Extensions);

/// Which instructions for dot products of narrow numbers may be used.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Extensions {
    Detected,
    NoTiles,
    None,
    #[cfg(feature = "models")]
    Modelled,
}

/// An instruction set other than the portable one. A kernel that only speeds up a special case
/// runs through this, and so is not compiled as plain Rust.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Tuned(Isa);

/// Declares the backends with their names, fastest first.
macro_rules! backends {
    ($($(#[$target:meta])? $module:ident::$token:ident $name:literal,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub(crate) enum Backend {
            $($(#[$target])? $token(backend::$module::$token),)*
        }

        const NAMES: &[&str] = &[$($name),*];

        impl Isa {
            /// Every instruction set of this CPU, fastest first. The last is [`Isa::PORTABLE`].
            pub fn available() -> impl Iterator<Item = Self> {
                let detected = [$($(#[$target])? backend::$module::$token::detect().map(Backend::$token)),*];
                detected.into_iter().flatten().map(Self::of)
            }

            /// `avx512`, `avx2`, `neon`, `simd128` or `portable`, with `-base` after it for a [`base`](Self::base).
            /// `avx512-no-amx` leaves out AMX alone.
            #[must_use]
            pub fn name(self) -> &'static str {
                match self.0 {
                    $($(#[$target])? Backend::$token(_) => match self.1 {
                        Extensions::None => concat!($name, "-base"),
                        Extensions::NoTiles => concat!($name, "-no-amx"),
                        _ => $name,
                    },)*
                }
            }

            /// Runs `kernel` with this instruction set.
            #[inline]
            pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
                match self.0 {
                    $($(#[$target])? Backend::$token(simd) => simd.run(kernel),)*
                }
            }
        }

        impl Tuned {
            #[inline]
            pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
                match self.0.0 {
                    $($(#[$target])? Backend::$token(simd) if const { backend::$module::$token::IS_TUNED } => simd.run(kernel),)*
                    _ => unreachable!("plain Rust is not tuned"),
                }
            }
        }
    };
}

backends! {
    #[cfg(target_arch = "x86_64")] avx512::Avx512 "avx512",
    #[cfg(target_arch = "x86_64")] avx2::Avx2 "avx2",
    #[cfg(target_arch = "aarch64")] neon::Neon "neon",
    #[cfg(target_arch = "wasm32")] wasm::Simd128 "simd128",
    portable::Portable "portable",
}

/// Why a name does not give an [`Isa`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No instruction set has this name.
    #[error("unknown instruction set {0:?}; the names are {names}", names = NAMES.join(", "))]
    Unknown(String),
    /// This CPU lacks the instruction set.
    #[error("this CPU cannot run {0}; it has {names}", names = available_names())]
    Unavailable(String),
}

fn available_names() -> String {
    Isa::available().map(Isa::name).collect::<Vec<_>>().join(", ")
}

impl Isa {
    /// Plain Rust, which runs everywhere.
    pub const PORTABLE: Self = Self::of(Backend::Portable(Portable));

    #[inline]
    pub(crate) const fn of(backend: Backend) -> Self {
        Self(backend, Extensions::Detected)
    }

    /// The same set without its extensions for dot products. The results are the same.
    #[must_use]
    pub fn base(self) -> Self {
        Self(self.0, Extensions::None)
    }

    fn without_tiles(self) -> Self {
        Self(self.0, Extensions::NoTiles)
    }

    #[doc(hidden)]
    #[inline]
    pub fn tuned(self) -> Option<Tuned> {
        (!matches!(self.0, Backend::Portable(_))).then_some(Tuned(self))
    }

    /// One for each way in which this CPU can compute narrow products.
    #[doc(hidden)]
    pub fn variants() -> impl Iterator<Item = Self> {
        let units = |isa: Self| [Unit::of_bytes(isa), Unit::of_bf16(isa)];
        let bases = Self::available().filter(move |&isa| units(isa) != units(isa.base()));
        let tiled = Self::available().filter(|&isa| TileUnit::of(isa).is_some());
        let all = Self::available().chain(tiled.map(Self::without_tiles));
        let all = all.chain(bases.map(Self::base));
        #[cfg(feature = "models")]
        let all = all.chain([Self(Self::PORTABLE.0, Extensions::Modelled)]);
        all
    }

    /// The fastest instruction set of this CPU.
    #[must_use]
    pub fn best() -> Self {
        static BEST: std::sync::OnceLock<Isa> = std::sync::OnceLock::new();
        *BEST.get_or_init(|| Self::available().next().unwrap_or(Self::PORTABLE))
    }
}

impl Default for Isa {
    fn default() -> Self {
        Self::best()
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let mut all = Self::available().flat_map(|isa| [isa, isa.without_tiles(), isa.base()]);
        all.find(|isa| isa.name() == name).ok_or_else(|| {
            let stem = name.strip_suffix("-base").or(name.strip_suffix("-no-amx"));
            let is_known = NAMES.contains(&stem.unwrap_or(name));
            let error = if is_known { Error::Unavailable } else { Error::Unknown };
            error(name.into())
        })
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
