//! Products of integer matrices, which wrap.

use bandwise_simd::{Isa, Kernel, Simd};
use bandwise_storage::ElementType;
use bandwise_view::{DynView, DynViewMut};

use super::gather::{elements, elements_mut};
use crate::Result;
use crate::number::Arithmetic;

/// Writes the rows from `first` on of a stack of products. The operands are row-major `i32` or
/// `i64`: `[matrices, rows, depth]` on the left, and one matrix or as many on the right.
pub fn integer_product(
    isa: Isa,
    sides: [DynView<'_>; 2],
    first: usize,
    output: DynViewMut<'_>,
) -> Result<()> {
    match output.element_type() {
        ElementType::I32 => isa.run(Rows::<i32>::new(&sides, first, output)?),
        _ => isa.run(Rows::<i64>::new(&sides, first, output)?),
    }
    Ok(())
}

struct Rows<'a, T> {
    sides: [&'a [T]; 2],
    /// The rows, depth and columns of one product.
    size: [usize; 3],
    first: usize,
    output: &'a mut [T],
}

impl<'a, T: Arithmetic> Rows<'a, T> {
    fn new([left, right]: &[DynView<'a>; 2], first: usize, output: DynViewMut<'a>) -> Result<Self> {
        let size = [left.shape()[1], left.shape()[2], right.shape()[2]];
        Ok(Self {
            sides: [elements(left)?, elements(right)?],
            size,
            first,
            output: elements_mut(output)?,
        })
    }
}

impl<T: Arithmetic> Kernel for Rows<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let ([left, right], [rows, depth, columns]) = (self.sides, self.size);
        for (sums, row) in self.output.chunks_exact_mut(columns).zip(self.first..) {
            sums.fill(T::ZERO);
            let matrix = &right[row / rows * depth * columns % right.len().max(1)..];
            for (&factor, terms) in left[row * depth..][..depth].iter().zip(matrix.chunks(columns))
            {
                for (sum, &term) in sums.iter_mut().zip(terms) {
                    *sum = sum.plus(factor.times(term));
                }
            }
        }
    }
}
