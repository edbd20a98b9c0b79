//! The steps that follow the sums, and the loops for those that a tile cannot take in registers.

use std::slice;

use bandwise_simd::{Activation, Isa, Kernel, Simd, Vector};

use crate::float::Float;

/// The steps that follow the sums: `activation(sums + bias + residual) + residual_after`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a, T> {
    /// A value to add to each column.
    pub bias: Option<&'a [T]>,
    /// A pointer to each row of a matrix that is added before the activation.
    pub residual: Option<&'a [*const T]>,
    /// The activation.
    pub activation: Option<Activation>,
    /// A pointer to each row of a matrix that is added after the activation.
    pub residual_after: Option<&'a [*const T]>,
}

impl<T: Float> Epilogue<'_, T> {
    /// Applies every step but the bias to rows that are still in cache.
    ///
    /// # Safety
    /// The rows of `out` are writable over `columns` and overlap nothing else. Each residual has
    /// as many rows, readable over `columns`.
    #[inline]
    pub unsafe fn finish(&self, isa: Isa, out: &[*mut T], columns: usize) {
        if let Some(addend) = self.residual {
            isa.run(AddRows { out, addend, columns });
        }
        if let Some(activation) = self.activation {
            // Rows that follow each other in memory are activated in one call.
            for rows in out.chunk_by(|upper, lower| upper.wrapping_add(columns) == *lower) {
                // SAFETY: these rows are writable, and together contiguous.
                let values = unsafe { slice::from_raw_parts_mut(rows[0], rows.len() * columns) };
                T::activate(isa, activation, values);
            }
        }
        if let Some(addend) = self.residual_after {
            isa.run(AddRows { out, addend, columns });
        }
    }
}

/// The limits of an activation that only clamps, which a tile can apply in its registers.
#[derive(Clone, Copy)]
pub(crate) struct Bounds<T> {
    pub(crate) min: T,
    pub(crate) max: T,
}

impl<T: Float> Bounds<T> {
    /// Returns the limits, if there is an activation and it only clamps.
    #[inline(always)]
    pub(crate) fn of(activation: Option<Activation>) -> Option<Self> {
        let (min, max) = activation?.bounds()?;
        Some(Self { min: min.into(), max: max.into() })
    }
}

/// Adds each row of `addend` to its row of `out`, under the conditions of [`Epilogue::finish`].
struct AddRows<'a, T> {
    out: &'a [*mut T],
    addend: &'a [*const T],
    columns: usize,
}

impl<T: Float> Kernel for AddRows<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let last_lanes = self.columns % T::LANES;
        let whole_columns = self.columns - last_lanes;
        for (&out, &addend) in self.out.iter().zip(self.addend) {
            // SAFETY: `finish` requires that, over `columns`, `out` is writable and `addend`
            // readable.
            unsafe {
                for column in (0..whole_columns).step_by(T::LANES) {
                    let before = T::Vector::<S>::read(out.add(column));
                    let sum = before + Vector::read(addend.add(column));
                    sum.write(out.add(column));
                }
                if last_lanes != 0 {
                    let before = T::Vector::<S>::read_partial(out.add(whole_columns), last_lanes);
                    let sum = before + Vector::read_partial(addend.add(whole_columns), last_lanes);
                    sum.write_partial(out.add(whole_columns), last_lanes);
                }
            }
        }
    }
}
