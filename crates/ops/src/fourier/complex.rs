//! Complex numbers, and buffers that keep their real and imaginary parts apart, so that loops over
//! them vectorise.

use std::f64::consts::PI;
use std::ops::Mul;

#[derive(Clone, Copy)]
pub(super) struct Complex {
    pub(super) re: f64,
    pub(super) im: f64,
}

impl Complex {
    /// The root of unity `e^(-iπ numerator / denominator)`.
    pub(super) fn root_of_unity(numerator: usize, denominator: usize) -> Self {
        let (sine, cosine) = libm::sincos(PI * numerator as f64 / denominator as f64);
        Self { re: cosine, im: -sine }
    }

    #[inline(always)]
    pub(super) fn conjugate(self) -> Self {
        Self { re: self.re, im: -self.im }
    }
}

impl Mul for Complex {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self {
            re: self.re * other.re - self.im * other.im,
            im: self.re * other.im + self.im * other.re,
        }
    }
}

/// Complex numbers in scratch, as two slices of equal length.
pub(super) struct ComplexBuffer<'a> {
    pub(super) re: &'a mut [f64],
    pub(super) im: &'a mut [f64],
}

impl<'a> ComplexBuffer<'a> {
    /// Takes a buffer of `len` numbers from the front of `scratch`, which must be long enough.
    pub(super) fn take(scratch: &mut &'a mut [f64], len: usize) -> Self {
        let both = scratch.split_off_mut(..2 * len).expect("the scratch's length was checked");
        let (re, im) = both.split_at_mut(len);
        Self { re, im }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.re.len()
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> Complex {
        Complex { re: self.re[index], im: self.im[index] }
    }

    #[inline(always)]
    pub(super) fn set(&mut self, index: usize, value: Complex) {
        self.re[index] = value.re;
        self.im[index] = value.im;
    }

    /// Sets every number to zero.
    pub(super) fn clear(&mut self) {
        self.re.fill(0.0);
        self.im.fill(0.0);
    }
}
