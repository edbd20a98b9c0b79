//! Exact products of int8 matrices, signed or unsigned.

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use crate::error::{Error, require};
use crate::low_precision::{
    Connectivity, Finish, MatrixProduct, Output, Panels, matrix_scratch_len,
};

/// The most columns of a packed matrix.
const MAX_COLUMNS: usize = 1 << 30;

/// An int8 element type: `u8` or `i8`.
pub trait Byte: Element + Into<i32> {}

impl Byte for u8 {}
impl Byte for i8 {}

/// A constant int8 right operand, packed for one instruction set.
///
/// Its products are exact on every CPU: no sum saturates, and one that could overflow is refused.
///
/// ```
/// use bandwise_matmul::PackedBytes;
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let right = View::from_slice(&[127i8, 1, 127, -1], &[2, 2])?;
/// let weights = PackedBytes::new(Isa::best(), right, &[0])?;
/// let left = View::from_slice(&[255u8, 254], &[1, 2])?;
///
/// let mut sums = [0; 2];
/// let mut scratch = vec![0; weights.scratch_len(1)];
/// weights.multiply(left, 4, ViewMut::from_slice(&mut sums, &[1, 2])?, &mut scratch)?;
/// assert_eq!(sums, [(251 + 250) * 127, 1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct PackedBytes {
    panels: Panels,
}

impl PackedBytes {
    /// Packs a `[depth, columns]` matrix with any strides. It has one zero point, or one for each
    /// column.
    ///
    /// # Errors
    /// If the view is not a matrix, the number of zero points is wrong, some left operand could
    /// make a sum overflow `i32`, or there is no memory. No depth up to 33,025 overflows.
    pub fn new<T: Byte>(isa: Isa, matrix: View<'_, T>, zero_points: &[T]) -> Result<Self, Error> {
        let &[depth, columns] = matrix.shape() else {
            return Err(Error::Invalid(format!("only a matrix packs, not {:?}", matrix.shape())));
        };
        let count = zero_points.len();
        require!(
            count == 1 || count == columns,
            "there are {count} zero points for {columns} columns"
        );
        require!(columns <= MAX_COLUMNS, "{columns} columns are more than 2^30");

        let zero_points: Vec<i32> = match zero_points {
            &[shared] => vec![shared.into(); columns],
            per_column => per_column.iter().map(|&zero_point| zero_point.into()).collect(),
        };
        let transposed =
            matrix.permute(&[1, 0]).map_err(|error| Error::Invalid(error.to_string()))?;
        let run_len = depth.max(1);
        let panels =
            Panels::new(isa, &transposed.into(), run_len, &zero_points, Connectivity::Dense)?;
        Ok(Self { panels })
    }

    /// The shape of the matrix: `[depth, columns]`.
    #[must_use]
    pub fn shape(&self) -> [usize; 2] {
        self.panels.shape()
    }

    /// The bytes of scratch that [`multiply`](Self::multiply) needs for a left operand of `rows`
    /// rows.
    #[must_use]
    pub fn scratch_len(&self, rows: usize) -> usize {
        matrix_scratch_len(&self.panels, rows)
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
        let [_, columns] = self.shape();
        let shape = out.shape();
        require!(
            shape.last() == Some(&columns),
            "the result {shape:?} must have {columns} columns"
        );

        let product = MatrixProduct {
            left: left.into(),
            zero_point: zero_point.into(),
            panels: &self.panels,
            first_column: 0,
            finish: Finish { scale: None, bias: None, output: Output::Sums },
            residual: None,
            residual_after: None,
        };
        product.compute(out.into(), scratch)
    }
}
