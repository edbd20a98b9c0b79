//! Traits of the standard library and of other crates.

#[cfg(feature = "approx")]
mod approx;
#[cfg(feature = "image")]
mod image;
#[cfg(feature = "ndarray")]
pub mod ndarray;
mod standard;
