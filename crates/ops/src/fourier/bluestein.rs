//! Bluestein's algorithm, for lengths that have a large prime factor.
//!
//! Since `2 j k = j² + k² - (k - j)²`, a transform of any length is a product with the *chirp*
//! `e^(-iπ k² / len)`, a convolution with the chirp's conjugate, and another product with the
//! chirp. The convolution is padded to a power of two, and done with Stockham's transforms.

use super::complex::{Complex, ComplexBuffer};
use super::stockham::Stockham;

/// The forward transform of one length.
pub(super) struct Bluestein<'a> {
    chirp: ComplexBuffer<'a>,
    /// The spectrum of the chirp's conjugate, divided by its length for the inverse transform.
    filter: ComplexBuffer<'a>,
}

impl<'a> Bluestein<'a> {
    /// Prepares a transform of `len` points, given a `padded` transform of at least twice as many.
    /// It takes `len + padded.len()` complex numbers from `scratch`, and overwrites `spare`.
    pub(super) fn new(
        len: usize,
        padded: &Stockham<'_>,
        scratch: &mut &'a mut [f64],
        spare: &mut ComplexBuffer<'a>,
    ) -> Self {
        let padded_len = padded.len();
        let mut chirp = ComplexBuffer::take(scratch, len);
        let mut filter = ComplexBuffer::take(scratch, padded_len);
        filter.clear();
        for k in 0..len {
            // Reducing the angle in integers keeps it exact.
            let square = (k as u64 * k as u64 % (2 * len as u64)) as usize;
            let value = Complex::root_of_unity(square, len);
            chirp.set(k, value);

            // The filter is even, and its negative indices wrap around.
            let tap =
                Complex { re: value.re / padded_len as f64, im: -value.im / padded_len as f64 };
            filter.set(k, tap);
            filter.set((padded_len - k) % padded_len, tap);
        }
        let frame_count = 1;
        padded.transform(frame_count, &mut filter, spare);
        Self { chirp, filter }
    }

    /// Transforms `frame_count` interleaved frames in `data`, which are padded with zeros, and
    /// overwrites `spare`.
    pub(super) fn transform<'b>(
        &self,
        padded: &Stockham<'_>,
        frame_count: usize,
        data: &mut ComplexBuffer<'b>,
        spare: &mut ComplexBuffer<'b>,
    ) {
        combine_points(data, frame_count, &self.chirp, |x, chirp| x * chirp);
        padded.transform(frame_count, data, spare);
        // The inverse transform is the forward one between two conjugations.
        combine_points(data, frame_count, &self.filter, |x, filter| (x * filter).conjugate());
        padded.transform(frame_count, data, spare);
        combine_points(data, frame_count, &self.chirp, |x, chirp| x.conjugate() * chirp);
    }
}

/// Replaces point `p` of each of `frame_count` interleaved frames by `function(point, factors[p])`.
/// Points beyond the last factor stay as they are.
fn combine_points(
    data: &mut ComplexBuffer<'_>,
    frame_count: usize,
    factors: &ComplexBuffer<'_>,
    function: impl Fn(Complex, Complex) -> Complex,
) {
    for point in 0..factors.len() {
        let factor = factors.get(point);
        for index in point * frame_count..(point + 1) * frame_count {
            data.set(index, function(data.get(index), factor));
        }
    }
}
