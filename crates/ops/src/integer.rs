//! Products of integer matrices.

use bandwise_simd::{Isa, Kernel, Simd};
use bandwise_storage::ElementType;
use bandwise_view::{DynView, DynViewMut};

use crate::checks::WholeResult;
use crate::error::{Result, refuse};
use crate::number::Arithmetic;

const OPERATION: &str = "integer_matmul";

/// Computes some rows of a stack of matrix products, in `i32` or `i64`. The sums wrap on overflow.
///
/// `left` is `[matrices, rows, depth]`. `right` is `[matrices, depth, columns]`, or
/// `[1, depth, columns]` for one matrix that all products share. `output` is `[count, columns]`,
/// and takes the rows from `first_row` on, counted through all the products.
///
/// # Errors
/// If the operands are not row-major, do not all hold `i32` or all hold `i64`, or do not have such
/// shapes, or if the products have no such rows.
pub fn matmul(
    isa: Isa,
    left: DynView<'_>,
    right: DynView<'_>,
    first_row: usize,
    output: DynViewMut<'_>,
) -> Result<()> {
    let size = StackSize::new(left.shape(), right.shape(), output.shape())?;
    let result =
        WholeResult { rows: size.matrices.saturating_mul(size.rows), row_len: size.columns };
    result.check_part(OPERATION, first_row, output.layout().len())?;

    match output.element_type() {
        ElementType::I32 => multiply::<i32>(isa, size, &left, &right, first_row, output),
        ElementType::I64 => multiply::<i64>(isa, size, &left, &right, first_row, output),
        other => refuse!(OPERATION, "the output must hold i32 or i64, not {other}"),
    }
}

/// The sizes of a stack of products.
#[derive(Clone, Copy)]
struct StackSize {
    matrices: usize,
    rows: usize,
    depth: usize,
    columns: usize,
    /// Whether all products have the same right matrix.
    shares_right: bool,
}

impl StackSize {
    /// Reads the sizes from the operands' shapes, which it checks.
    fn new(left: &[usize], right: &[usize], output: &[usize]) -> Result<Self> {
        if let &[matrices, rows, depth] = left
            && let &[_, columns] = output
            && (right == [matrices, depth, columns] || right == [1, depth, columns])
        {
            return Ok(Self { matrices, rows, depth, columns, shares_right: right[0] == 1 });
        }
        refuse!(OPERATION, "stacks {left:?} and {right:?} do not give an output of {output:?}")
    }
}

fn multiply<T: Arithmetic>(
    isa: Isa,
    size: StackSize,
    left: &DynView<'_>,
    right: &DynView<'_>,
    first_row: usize,
    output: DynViewMut<'_>,
) -> Result<()> {
    let left = left.elements::<T>()?;
    let right = right.elements::<T>()?;
    let output = output.into_elements::<T>()?;
    if !output.is_empty() {
        isa.run(MultiplyRows { size, left, right, first_row, output });
    }
    Ok(())
}

/// The kernel. It adds up multiples of the right matrix's rows, which the compiler vectorises.
struct MultiplyRows<'a, T> {
    size: StackSize,
    left: &'a [T],
    right: &'a [T],
    first_row: usize,
    output: &'a mut [T],
}

impl<T: Arithmetic> Kernel for MultiplyRows<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let StackSize { rows, depth, columns, shares_right, .. } = self.size;
        for (sums, row) in self.output.chunks_exact_mut(columns).zip(self.first_row..) {
            let left_row = &self.left[row * depth..][..depth];
            let matrix = if shares_right { 0 } else { row / rows };
            let right_rows = self.right[matrix * depth * columns..].chunks(columns);

            sums.fill(T::ZERO);
            for (&factor, right_row) in left_row.iter().zip(right_rows) {
                for (sum, &term) in sums.iter_mut().zip(right_row) {
                    *sum = sum.plus(factor.times(term));
                }
            }
        }
    }
}
