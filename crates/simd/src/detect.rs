//! Finding the instruction sets that this CPU has, and choosing one by name.

use std::str::FromStr;
use std::sync::OnceLock;

use crate::isa::{BACKEND_NAMES, Extensions};
use crate::{Isa, Simd, backend};

/// Why a name does not give an [`Isa`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No instruction set has this name.
    #[error(
        "unknown instruction set {0:?}; the names are {names}",
        names = BACKEND_NAMES.join(", ")
    )]
    Unknown(String),
    /// This CPU lacks the instruction set.
    #[error("this CPU cannot run {0}; it has {names}", names = available_names())]
    Unavailable(String),
}

fn available_names() -> String {
    let names: Vec<&str> = Isa::available().map(Isa::name).collect();
    names.join(", ")
}

impl Isa {
    /// Every instruction set of this CPU, fastest first. The last is [`Isa::PORTABLE`].
    pub fn available() -> impl Iterator<Item = Self> {
        let detected = [
            #[cfg(target_arch = "x86_64")]
            backend::avx512::Avx512::detect().map(Simd::isa),
            #[cfg(target_arch = "x86_64")]
            backend::avx2::Avx2::detect().map(Simd::isa),
            #[cfg(target_arch = "aarch64")]
            backend::neon::Neon::detect().map(Simd::isa),
            #[cfg(target_arch = "wasm32")]
            backend::wasm::Simd128::detect().map(Simd::isa),
            Some(backend::portable::Portable.isa()),
        ];
        detected.into_iter().flatten()
    }

    /// The fastest instruction set of this CPU.
    #[must_use]
    pub fn best() -> Self {
        static BEST: OnceLock<Isa> = OnceLock::new();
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
        for isa in Self::available() {
            for extensions in [Extensions::Detected, Extensions::NoAmx, Extensions::None] {
                let candidate = isa.with_extensions(extensions);
                if candidate.name() == name {
                    return Ok(candidate);
                }
            }
        }

        let without_suffix = name.strip_suffix("-base").or(name.strip_suffix("-no-amx"));
        if BACKEND_NAMES.contains(&without_suffix.unwrap_or(name)) {
            Err(Error::Unavailable(name.into()))
        } else {
            Err(Error::Unknown(name.into()))
        }
    }
}
