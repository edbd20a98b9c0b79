//! Counts of work, before they are priced.

use std::ops::Mul;

/// How much of each kind of work something takes. [`Prices::time`](crate::Prices::time) turns it
/// into nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Load {
    /// Multiply-adds, counting those on the padding of register tiles.
    pub multiply_adds: f64,
    /// Simple operations on one element.
    pub operations: f64,
    /// Transcendental functions of one element.
    pub activations: f64,
    /// Bytes read and written.
    pub bytes: f64,
    /// Bytes read from a neighbouring band.
    pub halo_bytes: f64,
    /// Bytes copied to make a band's window.
    pub assembled_bytes: f64,
    /// Bytes packed for the register tile.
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

    /// Sets the count of multiply-adds.
    #[inline]
    #[must_use]
    pub fn multiply_adds(self, multiply_adds: f64) -> Self {
        Self { multiply_adds, ..self }
    }

    /// Sets the count of simple operations on one element.
    #[inline]
    #[must_use]
    pub fn operations(self, operations: f64) -> Self {
        Self { operations, ..self }
    }

    /// Sets the count of transcendental functions of one element.
    #[inline]
    #[must_use]
    pub fn activations(self, activations: f64) -> Self {
        Self { activations, ..self }
    }

    /// Sets the count of bytes read and written.
    #[inline]
    #[must_use]
    pub fn bytes(self, bytes: f64) -> Self {
        Self { bytes, ..self }
    }

    /// Sets the count of bytes read from a neighbouring band.
    #[inline]
    #[must_use]
    pub fn halo_bytes(self, halo_bytes: f64) -> Self {
        Self { halo_bytes, ..self }
    }

    /// Sets the count of bytes copied to make a band's window.
    #[inline]
    #[must_use]
    pub fn assembled_bytes(self, assembled_bytes: f64) -> Self {
        Self { assembled_bytes, ..self }
    }

    /// Sets the count of bytes packed for the register tile.
    #[inline]
    #[must_use]
    pub fn packed_bytes(self, packed_bytes: f64) -> Self {
        Self { packed_bytes, ..self }
    }

    /// Sets the count of runs of consecutive memory.
    #[inline]
    #[must_use]
    pub fn runs(self, runs: f64) -> Self {
        Self { runs, ..self }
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
            halo_bytes: self.halo_bytes * times,
            assembled_bytes: self.assembled_bytes * times,
            packed_bytes: self.packed_bytes * times,
            runs: self.runs * times,
        }
    }
}
