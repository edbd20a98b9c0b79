//! The arithmetic that finishes a few vectors of one row, for each kind of output.
//!
//! These are types rather than closures so that they are certain to be inlined into their kernel.

use std::ops::Range;

use bandwise_simd::int8::Levels;
use bandwise_simd::{F32x16, LANES, Simd, Vector};

use super::cursor::Row;
use crate::kernel::Bounds;
use crate::low_precision::finish::{Finish, Int8Sum};

/// Which loop over the sums this is. A function that is not applied in registers, which is a table
/// or an activation other than a clamp, comes between two loops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// There is no such function, and one loop goes from the sums to the output.
    Only,
    /// The loop from the sums to the function's arguments, in scratch.
    BeforeFunction,
    /// The loop from the function's results to the output.
    AfterFunction,
}

/// The arithmetic for `VECTORS` vectors of one row.
pub(super) trait RowFinisher<S: Simd, const VECTORS: usize> {
    /// The type of the output's elements, or one of the same size.
    type Element;

    /// The bytes of an element of the output, and of the residuals.
    #[inline(always)]
    fn element_size(&self) -> usize {
        size_of::<Self::Element>()
    }

    /// Finishes one row.
    ///
    /// # Safety
    /// The row's sums and int8 results hold `VECTORS` whole vectors. Its output is writable, and
    /// the residuals that the finisher uses are readable.
    unsafe fn finish_row<const WHOLE: bool>(&self, simd: S, row: Row<WHOLE>);
}

/// The scale and the bias of some vectors of columns.
#[derive(Clone, Copy)]
pub(super) struct Scaling<S: Simd, const VECTORS: usize> {
    scale: [S::F32; VECTORS],
    bias: [S::F32; VECTORS],
}

impl<S: Simd, const VECTORS: usize> Scaling<S, VECTORS> {
    /// Loads the scale and the bias of some columns, which are whole vectors if `WHOLE` is true.
    #[inline(always)]
    pub(super) fn load<const WHOLE: bool>(
        simd: S,
        finish: &Finish<'_>,
        columns: &Range<usize>,
    ) -> Self {
        let mut scale = [simd.splat(1.0); VECTORS];
        if let Some(values) = finish.scale {
            scale = Self::load_vectors::<WHOLE>(simd, &values[columns.clone()]);
        }
        let mut bias = [simd.splat(0.0); VECTORS];
        if let Some(values) = finish.bias {
            bias = Self::load_vectors::<WHOLE>(simd, &values[columns.clone()]);
        }
        Self { scale, bias }
    }

    #[inline(always)]
    fn load_vectors<const WHOLE: bool>(simd: S, values: &[f32]) -> [S::F32; VECTORS] {
        let mut vectors = [simd.splat(0.0); VECTORS];
        for vector in 0..VECTORS {
            let lanes = &values[vector * LANES..];
            vectors[vector] = if WHOLE { simd.load(lanes) } else { simd.load_partial(lanes) };
        }
        vectors
    }

    /// Returns `sum * scale + bias`, for sums that are the bits of `i32`.
    #[inline(always)]
    fn dequantize(&self, mut sums: [S::F32; VECTORS]) -> [S::F32; VECTORS] {
        for vector in 0..VECTORS {
            let sum = sums[vector].bits_to_float();
            sums[vector] = sum.mul_add(self.scale[vector], self.bias[vector]);
        }
        sums
    }
}

/// Reads the sums of a row.
///
/// # Safety
/// `sums` is readable over `VECTORS` vectors.
#[inline(always)]
unsafe fn read_sums<S: Simd, const VECTORS: usize>(simd: S, sums: *const f32) -> [S::F32; VECTORS] {
    let mut vectors = [simd.splat(0.0); VECTORS];
    for vector in 0..VECTORS {
        // SAFETY: the caller vouches for the vector, and `simd` exists only if the CPU has its
        // instructions.
        vectors[vector] = unsafe { S::F32::read(sums.add(vector * LANES)) };
    }
    vectors
}

/// Writes the `i32` sums as they are.
pub(super) struct CopySums;

impl<S: Simd, const VECTORS: usize> RowFinisher<S, VECTORS> for CopySums {
    type Element = i32;

    #[inline(always)]
    unsafe fn finish_row<const WHOLE: bool>(&self, _: S, row: Row<WHOLE>) {
        for vector in 0..VECTORS {
            // SAFETY: the caller vouches for the row, and a kernel is run with `S` only if the CPU
            // has its instructions.
            unsafe {
                let sums = S::F32::read(row.sums.add(vector * LANES));
                row.out.write(vector, sums.to_array());
            }
        }
    }
}

/// Computes `activation(x + residual) + residual_after`, or the part of it that one phase does.
pub(super) struct ToFloats<S: Simd, const VECTORS: usize> {
    pub(super) scaling: Scaling<S, VECTORS>,
    pub(super) phase: Phase,
    /// Whether the sums are `f32`, from `bf16` operands, rather than `i32`.
    pub(super) are_sums_floats: bool,
    pub(super) has_residual: bool,
    pub(super) bounds: Option<Bounds<f32>>,
    pub(super) has_residual_after: bool,
}

impl<S: Simd, const VECTORS: usize> RowFinisher<S, VECTORS> for ToFloats<S, VECTORS> {
    type Element = f32;

    #[inline(always)]
    unsafe fn finish_row<const WHOLE: bool>(&self, simd: S, row: Row<WHOLE>) {
        // SAFETY: the caller vouches for the row.
        unsafe {
            let mut values = read_sums::<S, VECTORS>(simd, row.sums);
            if self.phase != Phase::AfterFunction {
                if self.are_sums_floats {
                    for vector in 0..VECTORS {
                        values[vector] = values[vector] + self.scaling.bias[vector];
                    }
                } else {
                    values = self.scaling.dequantize(values);
                }
                if self.has_residual {
                    for vector in 0..VECTORS {
                        values[vector] = values[vector] + simd.load(&row.residual.read(vector));
                    }
                }
            }

            if self.phase == Phase::BeforeFunction {
                for vector in 0..VECTORS {
                    values[vector].write(row.sums.add(vector * LANES));
                }
                return;
            }

            if let Some(Bounds { min, max }) = self.bounds {
                for vector in 0..VECTORS {
                    let raised = values[vector].at_least(simd.splat(min));
                    values[vector] = raised.at_most(simd.splat(max));
                }
            }
            if self.has_residual_after {
                for vector in 0..VECTORS {
                    values[vector] = values[vector] + simd.load(&row.residual_after.read(vector));
                }
            }
            for vector in 0..VECTORS {
                row.out.write(vector, values[vector].to_array());
            }
        }
    }
}

/// Quantises the sums, and writes them to the output.
pub(super) struct RoundToOutput<S: Simd, const VECTORS: usize> {
    pub(super) scaling: Scaling<S, VECTORS>,
    pub(super) levels: Levels,
}

impl<S: Simd, const VECTORS: usize> RowFinisher<S, VECTORS> for RoundToOutput<S, VECTORS> {
    type Element = u8;

    #[inline(always)]
    unsafe fn finish_row<const WHOLE: bool>(&self, simd: S, row: Row<WHOLE>) {
        // SAFETY: the caller vouches for the row.
        unsafe {
            let values = self.scaling.dequantize(read_sums(simd, row.sums));
            let rounded = self.levels.round_vectors(simd, values);
            for vector in 0..VECTORS {
                row.out.write(vector, rounded[vector]);
            }
        }
    }
}

/// Quantises the sums, and leaves them in scratch for a table.
pub(super) struct RoundToScratch<S: Simd, const VECTORS: usize> {
    pub(super) scaling: Scaling<S, VECTORS>,
    pub(super) levels: Levels,
}

impl<S: Simd, const VECTORS: usize> RowFinisher<S, VECTORS> for RoundToScratch<S, VECTORS> {
    type Element = u8;

    #[inline(always)]
    unsafe fn finish_row<const WHOLE: bool>(&self, simd: S, row: Row<WHOLE>) {
        // SAFETY: the caller vouches for the row.
        unsafe {
            let values = self.scaling.dequantize(read_sums(simd, row.sums));
            let rounded = self.levels.round_vectors(simd, values);
            row.int8_results.cast::<[[u8; LANES]; VECTORS]>().write(rounded);
        }
    }
}

/// Copies the results of a table from scratch to the output.
pub(super) struct CopyInt8;

impl<S: Simd, const VECTORS: usize> RowFinisher<S, VECTORS> for CopyInt8 {
    type Element = u8;

    #[inline(always)]
    unsafe fn finish_row<const WHOLE: bool>(&self, _: S, row: Row<WHOLE>) {
        for vector in 0..VECTORS {
            // SAFETY: the caller vouches for the row.
            unsafe {
                let results = row.int8_results.add(vector * LANES).cast::<[u8; LANES]>().read();
                row.out.write(vector, results);
            }
        }
    }
}

/// Adds an int8 residual to the product's quantised result, and quantises that sum.
///
/// The product's result comes from scratch after a table. Otherwise it is rounded in registers.
pub(super) struct AddInt8Residual<S: Simd, const VECTORS: usize> {
    scaling: Scaling<S, VECTORS>,
    phase: Phase,
    /// The levels of the product's result.
    product_levels: Levels,
    /// The zero point that the result is rounded with, less the one that the sum reads it with.
    zero_point_shift: i32,
    sum: Int8Sum,
    product_factor: S::F32,
    residual_factor: S::F32,
}

impl<S: Simd, const VECTORS: usize> AddInt8Residual<S, VECTORS> {
    #[inline(always)]
    pub(super) fn new(
        simd: S,
        scaling: Scaling<S, VECTORS>,
        phase: Phase,
        product_levels: Levels,
        sum: Int8Sum,
    ) -> Self {
        Self {
            scaling,
            phase,
            product_levels,
            zero_point_shift: product_levels.zero - sum.product.origin.zero,
            sum,
            product_factor: simd.splat(sum.product.factor),
            residual_factor: simd.splat(sum.residual.factor),
        }
    }
}

impl<S: Simd, const VECTORS: usize> RowFinisher<S, VECTORS> for AddInt8Residual<S, VECTORS> {
    type Element = u8;

    #[inline(always)]
    unsafe fn finish_row<const WHOLE: bool>(&self, simd: S, row: Row<WHOLE>) {
        // SAFETY: the caller vouches for the row, and `simd` exists only if the CPU has its
        // instructions.
        unsafe {
            // The product's quantised results, less their zero point.
            let mut values = [simd.splat(0.0); VECTORS];
            if self.phase == Phase::Only {
                let unrounded = self.scaling.dequantize(read_sums(simd, row.sums));
                for vector in 0..VECTORS {
                    values[vector] =
                        self.product_levels.centred(unrounded[vector], self.zero_point_shift);
                }
            } else {
                for vector in 0..VECTORS {
                    let results = S::F32::read_bytes(row.int8_results.add(vector * LANES));
                    values[vector] = self.sum.product.origin.centred(results);
                }
            }

            for vector in 0..VECTORS {
                let bytes: [u8; LANES] = row.residual.read(vector);
                let residual = self.sum.residual.origin.centred(S::F32::read_bytes(bytes.as_ptr()));
                let addend = residual * self.residual_factor;
                values[vector] = values[vector].mul_add(self.product_factor, addend);
            }

            let rounded = self.sum.levels.round_vectors(simd, values);
            for vector in 0..VECTORS {
                row.out.write(vector, rounded[vector]);
            }
        }
    }
}
