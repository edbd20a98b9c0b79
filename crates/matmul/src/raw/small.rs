//! A batch of products so small that setting each up for the microkernel would take most of its time.

use bandwise_simd::{Activation, Isa, Kernel, Simd};
use bandwise_view::{View, ViewMut};

use crate::scalar::Scalar;

/// The results that are finished together.
const STAGE: usize = 1024;

/// As a [`Product`](crate::Product) for each index of a first axis, and with its bits.
#[derive(Debug)]
pub struct SmallProducts<'a, T> {
    pub left: View<'a, T>,
    pub right: View<'a, T>,
    pub bias: Option<&'a [T]>,
    pub residuals: [Option<View<'a, T>>; 2],
    pub activation: Option<Activation>,
}

impl<T: Scalar> SmallProducts<'_, T> {
    /// Whether products of `[rows, depth, columns]` are faster this way.
    pub fn suit([rows, depth, columns]: [usize; 3]) -> bool {
        let outputs = rows.saturating_mul(columns);
        outputs <= 2 || outputs.saturating_mul(depth.saturating_add(2)) <= STAGE
    }

    /// # Panics
    /// If the shapes do not fit together, or do not [`suit`](Self::suit).
    pub fn compute(&self, isa: Isa, out: ViewMut<'_, T>) {
        T::compute_small(self, isa, out);
    }

    pub(crate) fn run(&self, isa: Isa, mut out: ViewMut<'_, T>) {
        let (&[count, rows, columns], &[_, _, depth]) = (out.shape(), self.left.shape()) else {
            panic!("a batch of matrices has three axes");
        };
        assert!(
            self.left.shape() == [count, rows, depth]
                && self.right.shape() == [count, depth, columns]
        );
        assert!(
            Self::suit([rows, depth, columns])
                && self.residuals.iter().flatten().all(|it| it.shape() == out.shape())
        );
        let (mut stage, each, first) =
            ([T::default(); STAGE], (rows * columns).max(1), out.as_mut_ptr());
        for start in (0..count).step_by(STAGE / each) {
            let shape = [(STAGE / each).min(count - start), rows, columns];
            let sums = &mut stage[..shape.iter().product()];
            isa.run(Sums { products: self, start, shape, sums });
            // SAFETY: the views have the result's shape, and the places lie within it.
            unsafe {
                let add = |sums: &mut [T], residual: &Option<View<'_, T>>| {
                    for view in residual.iter() {
                        walk(sums, (start, shape), view.strides(), |sum, at| {
                            *sum = *sum + *view.as_ptr().offset(at)
                        });
                    }
                };
                add(sums, &self.residuals[0]);
                self.activation
                    .into_iter()
                    .for_each(|activation| T::activate(isa, activation, sums));
                add(sums, &self.residuals[1]);
                walk(sums, (start, shape), out.strides(), |sum, at| *first.offset(at) = *sum);
            }
        }
    }
}

fn offset(strides: &[isize], index: [usize; 3]) -> isize {
    (0..3).fold(0, |offset, axis| {
        offset.wrapping_add(strides[axis].wrapping_mul(index[axis] as isize))
    })
}

/// Visits the sums of some matrices from `start` on, each with its offset under these strides.
#[inline(always)]
fn walk<T>(
    sums: &mut [T],
    (start, [count, rows, columns]): (usize, [usize; 3]),
    strides: &[isize],
    mut visit: impl FnMut(&mut T, isize),
) {
    let mut sums = sums.iter_mut();
    for (matrix, row) in
        (start..start + count).flat_map(|matrix| (0..rows).map(move |row| (matrix, row)))
    {
        (0..columns)
            .zip(&mut sums)
            .for_each(|(column, sum)| visit(sum, offset(strides, [matrix, row, column])));
    }
}

struct Sums<'a, T> {
    products: &'a SmallProducts<'a, T>,
    start: usize,
    shape: [usize; 3],
    sums: &'a mut [T],
}

impl<T: Scalar> Kernel for Sums<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let (
            Self { products: SmallProducts { left, right, bias, .. }, start, shape, sums },
            mut at,
        ) = (self, 0);
        let (depth, steps) = (left.shape()[2] as isize, [left.strides()[2], right.strides()[1]]);
        for matrix in start..start + shape[0] {
            for row in 0..shape[1] {
                let one = left.as_ptr().wrapping_offset(offset(left.strides(), [matrix, row, 0]));
                for column in 0..shape[2] {
                    let (other, mut sum) = (
                        right
                            .as_ptr()
                            .wrapping_offset(offset(right.strides(), [matrix, 0, column])),
                        T::default(),
                    );
                    for k in 0..depth {
                        // SAFETY: the shapes were checked.
                        sum = unsafe {
                            T::fused(*one.offset(k * steps[0]), *other.offset(k * steps[1]), sum)
                        };
                    }
                    (sums[at], at) = (bias.map_or(sum, |bias| sum + bias[column]), at + 1);
                }
            }
        }
    }
}
