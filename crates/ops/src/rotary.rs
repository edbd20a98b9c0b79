//! The rotary position embedding (RoPE) in the form that `transformers` computes it.
#![allow(unsafe_code)]

use std::slice;

use bandwise_simd::{Isa, Kernel, LANES, Simd, Vector};
use bandwise_view::{View, ViewMut};

use crate::error::{Result, refuse};

const OPERATION: &str = "rotate_halves";

/// Computes `x * cosines + concat(-upper, lower) * sines`, where `lower` and `upper` are the halves
/// of `x` along its last axis. Each product and each sum is rounded, as in separate steps.
///
/// ```
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let x = View::from_slice(&[1.0, 2.0, 3.0, 4.0], &[1, 4])?;
/// let cosines = View::from_slice(&[1.0, 0.0, 1.0, 0.0], &[4])?;
/// let sines = View::from_slice(&[0.0, 1.0, 0.0, 1.0], &[4])?;
/// let mut rotated = [0.0; 4];
/// let output = ViewMut::from_slice(&mut rotated, &[1, 4])?;
/// bandwise_ops::rotate_halves(Isa::best(), x, cosines, sines, output)?;
/// assert_eq!(rotated, [1.0, -4.0, 3.0, 2.0]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
///
/// # Errors
/// Unless the output has two axes or more, of which the last has an even length, the inputs
/// broadcast to it, and the last axis of every operand is whole and contiguous.
pub fn rotate_halves(
    isa: Isa,
    x: View<'_, f32>,
    cosines: View<'_, f32>,
    sines: View<'_, f32>,
    output: ViewMut<'_, f32>,
) -> Result<()> {
    let shape = output.shape();
    if !matches!(shape, [.., _, row_len] if row_len % 2 == 0) {
        refuse!(OPERATION, "the output {shape:?} must have rows of an even length");
    }
    let inputs = Inputs {
        x: x.stretch(shape)?,
        cosines: cosines.stretch(shape)?,
        sines: sines.stretch(shape)?,
    };
    if output.is_empty() {
        return Ok(());
    }
    let strides =
        [inputs.x.strides(), inputs.cosines.strides(), inputs.sines.strides(), output.strides()];
    if strides.iter().any(|strides| strides.last() != Some(&1)) {
        refuse!(OPERATION, "the rows must be contiguous, but the strides are {strides:?}");
    }
    rotate_matrices(isa, inputs, output)
}

/// The inputs, each with the output's shape and with contiguous rows.
struct Inputs<'a> {
    x: View<'a, f32>,
    cosines: View<'a, f32>,
    sines: View<'a, f32>,
}

/// Takes the leading axes one index at a time, down to single matrices.
fn rotate_matrices(isa: Isa, inputs: Inputs<'_>, mut output: ViewMut<'_, f32>) -> Result<()> {
    if output.rank() == 2 {
        isa.run(RotateMatrix { inputs, output });
        return Ok(());
    }
    for index in 0..output.shape()[0] {
        let part = Inputs {
            x: inputs.x.clone().select(0, index)?,
            cosines: inputs.cosines.clone().select(0, index)?,
            sines: inputs.sines.clone().select(0, index)?,
        };
        rotate_matrices(isa, part, output.reborrow().select(0, index)?)?;
    }
    Ok(())
}

/// The kernel for operands of two axes, which are not empty and have contiguous rows.
struct RotateMatrix<'a> {
    inputs: Inputs<'a>,
    output: ViewMut<'a, f32>,
}

impl Kernel for RotateMatrix<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let &[rows, row_len] = self.output.shape() else { unreachable!("a matrix has two axes") };
        let output_stride = self.output.strides()[0];
        let first_output = self.output.as_mut_ptr();
        for row in 0..rows as isize {
            let row_of = |matrix: &View<'_, f32>| {
                // SAFETY: each input has this row, which is contiguous and as long as the output's.
                unsafe {
                    let first = matrix.as_ptr().offset(row * matrix.strides()[0]);
                    slice::from_raw_parts(first, row_len)
                }
            };
            let Inputs { x, cosines, sines } = &self.inputs;
            // SAFETY: the output has this row, which is contiguous, and which nothing else borrows.
            let output = unsafe {
                slice::from_raw_parts_mut(first_output.offset(row * output_stride), row_len)
            };
            rotate_row(simd, row_of(x), row_of(cosines), row_of(sines), output);
        }
    }
}

#[inline(always)]
fn rotate_row<S: Simd>(simd: S, x: &[f32], cosines: &[f32], sines: &[f32], output: &mut [f32]) {
    let half = output.len() / 2;
    for start in (0..half).step_by(LANES) {
        let end = half.min(start + LANES);
        let lower = simd.load_partial(&x[start..end]);
        let upper = simd.load_partial(&x[half + start..half + end]);
        for (offset, kept, crossed) in [(0, lower, -upper), (half, upper, lower)] {
            let columns = offset + start..offset + end;
            let cosines = simd.load_partial(&cosines[columns.clone()]);
            let sines = simd.load_partial(&sines[columns.clone()]);
            (kept * cosines + crossed * sines).store_partial(&mut output[columns]);
        }
    }
}
