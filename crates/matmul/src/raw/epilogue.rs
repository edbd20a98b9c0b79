//! The steps that follow the sums, for those that a tile cannot take in its registers.

use std::slice;

use bandwise_simd::{Activation, Isa, Kernel, Simd, Vector};

use crate::scalar::Scalar;

/// What follows the sums, in this order. An empty buffer is an absent step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a, T> {
    /// One value for each column.
    pub bias: Option<&'a [T]>,
    /// A pointer for each row.
    pub residual: &'a [*const T],
    /// The activation.
    pub activation: Option<Activation>,
    /// A pointer for each row.
    pub residual_after: &'a [*const T],
}

impl<T: Scalar> Epilogue<'_, T> {
    /// Applies every step but the bias to rows that are still in cache.
    ///
    /// # Safety
    /// The rows of `out` are writable over `columns` and overlap nothing else, and each buffer is
    /// empty or has as many rows, readable over `columns`.
    #[inline]
    pub unsafe fn finish(&self, isa: Isa, out: &[*mut T], columns: usize) {
        if !self.residual.is_empty() {
            isa.run(Adding { out, addend: self.residual, columns });
        }
        if let Some(activation) = self.activation {
            for rows in out.chunk_by(|upper, lower| upper.wrapping_add(columns) == *lower) {
                // SAFETY: these rows are writable, and together contiguous.
                let run = unsafe { slice::from_raw_parts_mut(rows[0], rows.len() * columns) };
                T::activate(isa, activation, run);
            }
        }
        if !self.residual_after.is_empty() {
            isa.run(Adding { out, addend: self.residual_after, columns });
        }
    }
}

struct Adding<'a, T> {
    out: &'a [*mut T],
    addend: &'a [*const T],
    columns: usize,
}

impl<T: Scalar> Kernel for Adding<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let rest = self.columns % T::LANES;
        let whole = self.columns - rest;
        for (&out, &addend) in self.out.iter().zip(self.addend) {
            // SAFETY: the contract of `finish` covers `columns` of both rows.
            unsafe {
                for column in (0..whole).step_by(T::LANES) {
                    let sum =
                        T::Vector::<S>::read(out.add(column)) + Vector::read(addend.add(column));
                    sum.write(out.add(column));
                }
                if rest != 0 {
                    let sum = T::Vector::<S>::read_partial(out.add(whole), rest)
                        + Vector::read_partial(addend.add(whole), rest);
                    sum.write_partial(out.add(whole), rest);
                }
            }
        }
    }
}
