//! The elementary functions that networks seldom spend time in, which have no vector kernels.

/// A function of `f32` or `f64`. It is computed in `f64`, one element at a time, by code that
/// gives the same bits everywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Elementary {
    /// The tangent.
    Tan,
    /// The inverse sine.
    Asin,
    /// The inverse cosine.
    Acos,
    /// The inverse tangent.
    Atan,
    /// The hyperbolic sine.
    Sinh,
    /// The hyperbolic cosine.
    Cosh,
    /// The inverse hyperbolic sine.
    Asinh,
    /// The inverse hyperbolic cosine.
    Acosh,
    /// The inverse hyperbolic tangent.
    Atanh,
    /// `e^x - 1`, which stays accurate near zero.
    Expm1,
    /// `ln(1 + x)`, which stays accurate near zero.
    Log1p,
}

impl Elementary {
    pub(crate) fn implementation(self) -> fn(f64) -> f64 {
        match self {
            Self::Tan => libm::tan,
            Self::Asin => libm::asin,
            Self::Acos => libm::acos,
            Self::Atan => libm::atan,
            Self::Sinh => libm::sinh,
            Self::Cosh => libm::cosh,
            Self::Asinh => libm::asinh,
            Self::Acosh => libm::acosh,
            Self::Atanh => libm::atanh,
            Self::Expm1 => libm::expm1,
            Self::Log1p => libm::log1p,
        }
    }
}
