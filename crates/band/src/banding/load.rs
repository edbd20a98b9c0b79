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
    /// Bytes of weights read. Unlike other bytes, they lie wherever the rest of a model left them.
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

impl Load {
    /// No work.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number of multiply-adds.
    #[inline]
    #[must_use]
    pub fn multiply_adds(self, multiply_adds: f64) -> Self {
        Self { multiply_adds, ..self }
    }

    /// Sets the number of simple operations.
    #[inline]
    #[must_use]
    pub fn operations(self, operations: f64) -> Self {
        Self { operations, ..self }
    }

    /// Sets the number of transcendental functions.
    #[inline]
    #[must_use]
    pub fn activations(self, activations: f64) -> Self {
        Self { activations, ..self }
    }

    /// Sets the number of bytes read and written.
    #[inline]
    #[must_use]
    pub fn bytes(self, bytes: f64) -> Self {
        Self { bytes, ..self }
    }

    /// Sets the number of bytes of weights read.
    #[inline]
    #[must_use]
    pub fn weight_bytes(self, weight_bytes: f64) -> Self {
        Self { weight_bytes, ..self }
    }

    /// Sets the number of bytes read from a neighbouring band.
    #[inline]
    #[must_use]
    pub fn halo_bytes(self, halo_bytes: f64) -> Self {
        Self { halo_bytes, ..self }
    }

    /// Sets the number of bytes copied to make a band's window.
    #[inline]
    #[must_use]
    pub fn assembled_bytes(self, assembled_bytes: f64) -> Self {
        Self { assembled_bytes, ..self }
    }

    /// Sets the number of bytes packed for the microkernel.
    #[inline]
    #[must_use]
    pub fn packed_bytes(self, packed_bytes: f64) -> Self {
        Self { packed_bytes, ..self }
    }

    /// Sets the number of runs of consecutive memory.
    #[inline]
    #[must_use]
    pub fn runs(self, runs: f64) -> Self {
        Self { runs, ..self }
    }

    /// The load of a region of `size`, if each of its elements has this load.
    #[must_use]
    pub fn for_each(self, size: &[usize]) -> Self {
        let elements: f64 = size.iter().map(|&len| len as f64).product();
        self * elements
    }
}

impl Mul<f64> for Load {
    type Output = Self;

    #[inline]
    fn mul(self, times: f64) -> Self {
        Self {
            multiply_adds: self.multiply_adds * times,
            operations: self.operations * times,
            activations: self.activations * times,
            bytes: self.bytes * times,
            weight_bytes: self.weight_bytes * times,
            halo_bytes: self.halo_bytes * times,
            assembled_bytes: self.assembled_bytes * times,
            packed_bytes: self.packed_bytes * times,
            runs: self.runs * times,
        }
    }
}

impl Add for Load {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            multiply_adds: self.multiply_adds + other.multiply_adds,
            operations: self.operations + other.operations,
            activations: self.activations + other.activations,
            bytes: self.bytes + other.bytes,
            weight_bytes: self.weight_bytes + other.weight_bytes,
            halo_bytes: self.halo_bytes + other.halo_bytes,
            assembled_bytes: self.assembled_bytes + other.assembled_bytes,
            packed_bytes: self.packed_bytes + other.packed_bytes,
            runs: self.runs + other.runs,
        }
    }
}
