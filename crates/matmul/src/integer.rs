//! Exact products of bytes.

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{DynView, View, ViewMut};

use crate::error::{Error, require};
use crate::raw::narrow::{Finish, MatrixProduct, Output, Panels, matrix_scratch_len};

/// `u8` or `i8`.
pub trait Byte: Element + Into<i32> {}

impl Byte for u8 {}
impl Byte for i8 {}

/// A constant right operand of bytes, packed for one instruction set.
///
/// Its products are exact on every CPU: no sum saturates, and one that could overflow is refused.
///
/// ```
/// use bandwise_matmul::PackedBytes;
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let weights = PackedBytes::new(Isa::best(), View::from_slice(&[127i8, 1, 127, -1], &[2, 2])?, &[0])?;
/// let (left, mut sums) = (View::from_slice(&[255u8, 254], &[1, 2])?, [0; 2]);
/// let mut scratch = vec![0; weights.scratch_len(1)];
/// weights.multiply(left, 4, ViewMut::from_slice(&mut sums, &[1, 2])?, &mut scratch)?;
/// assert_eq!(sums, [(251 + 250) * 127, 1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct PackedBytes(Panels);

impl PackedBytes {
    /// Packs a `[depth, columns]` matrix with any strides. It has one zero point, or one for each column.
    ///
    /// # Errors
    /// If it is not a matrix, the number of zero points is wrong, some left operand could make a sum
    /// overflow `i32`, or there is no memory. No depth up to 33,025 overflows.
    pub fn new<T: Byte>(isa: Isa, matrix: View<'_, T>, zero_points: &[T]) -> Result<Self, Error> {
        let (shape, count) = (matrix.shape(), zero_points.len());
        let &[depth, columns] = shape else {
            return Err(Error::Invalid(format!("only a matrix packs, not {shape:?}")));
        };
        require!(
            count == 1 || count == columns,
            "there are {count} zero points for {columns} columns"
        );
        require!(columns <= 1 << 30, "{columns} columns are more than 2^30");
        let zeros =
            Vec::from_iter(zero_points.iter().cycle().take(columns).map(|&zero| zero.into()));
        let turned = matrix.permute(&[1, 0]).map_err(|error| Error::Invalid(error.to_string()))?;
        Panels::new(isa, &turned.into(), depth.max(1), &zeros, false).map(Self)
    }

    /// The shape of the matrix: `[depth, columns]`.
    #[must_use]
    pub fn shape(&self) -> [usize; 2] {
        self.0.shape()
    }

    /// The bytes of scratch that [`multiply`](Self::multiply) needs for so many rows.
    #[must_use]
    pub fn scratch_len(&self, rows: usize) -> usize {
        matrix_scratch_len(&self.0, rows)
    }

    /// Overwrites `out` with `(left - zero_point) × (matrix - zero_points)`. Any strides will do.
    ///
    /// # Errors
    /// If the shapes do not fit together, or `scratch` is too short.
    pub fn multiply<T: Byte>(
        &self,
        left: View<'_, T>,
        zero_point: T,
        out: ViewMut<'_, i32>,
        scratch: &mut [u8],
    ) -> Result<(), Error> {
        let (shape, columns) = (out.shape(), self.shape()[1]);
        require!(
            shape.last() == Some(&columns),
            "the result {shape:?} must have {columns} columns"
        );
        let (left, finish) =
            (DynView::from(left), Finish { scale: None, bias: None, output: Output::Sums });
        let (zero, residuals) = (zero_point.into(), [None, None]);
        MatrixProduct { left, zero, panels: &self.0, first_column: 0, finish, residuals }
            .compute(out.into(), scratch)
    }
}
