//! The microkernel of the weight gradient: a sum of outer products. Unlike matmul's, it finds the
//! factors of a tile's rows side by side, as the channels of a pixel are.

use bandwise_matmul::raw::even_parts;
use bandwise_simd::{Kernel, LANES, Simd, Vector, prefetch};

/// `sums[row][panel] += Σ left[k][row] · right[panel][k]`, in rising `k`, where the elements of
/// `right` and of `sums` are vectors. All three are valid over these sizes.
#[derive(Clone, Copy)]
pub(in crate::kernel) struct OuterProducts {
    pub(in crate::kernel) left: *const f32,
    pub(in crate::kernel) left_stride: usize,
    /// How far from `left` the next call's is, to fetch meanwhile.
    pub(in crate::kernel) ahead: isize,
    pub(in crate::kernel) right: *const f32,
    pub(in crate::kernel) panel_stride: usize,
    pub(in crate::kernel) sums: *mut f32,
    pub(in crate::kernel) rows: usize,
    pub(in crate::kernel) panels: usize,
    pub(in crate::kernel) depth: usize,
}

impl Kernel for OuterProducts {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (height, width) = match S::REGISTERS {
            32.. => (8, 2),
            8.. => (6, 1),
            _ => (2, 1),
        };
        for panel in (0..self.panels).step_by(width) {
            for rows in even_parts(self.rows, height) {
                macro_rules! shapes {
                    ($($panels:literal: $($rows:literal)*;)*) => {
                        match [rows.len(), width.min(self.panels - panel)] {
                            $($([$rows, $panels] => self.tile::<S, $rows, $panels>(simd, rows.start, panel),)*)*
                            shape => unreachable!("no tile is {shape:?}"),
                        }
                    };
                }
                if const { S::REGISTERS >= 32 } {
                    shapes!(1: 1 2 3 4 5 6 7 8; 2: 1 2 3 4 5 6 7 8;);
                } else if const { S::REGISTERS >= 8 } {
                    shapes!(1: 1 2 3 4 5 6;);
                } else {
                    shapes!(1: 1 2;);
                }
            }
        }
    }
}

impl OuterProducts {
    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const WIDTH: usize>(
        &self,
        simd: S,
        row: usize,
        panel: usize,
    ) {
        let at = |line: usize, index: usize| {
            self.sums.wrapping_add(((row + line) * self.panels + panel + index) * LANES)
        };
        let (mut left, mut right) =
            (self.left.wrapping_add(row), self.right.wrapping_add(panel * self.panel_stride));
        let mut sums = [[simd.splat(0.0); WIDTH]; ROWS];
        // SAFETY: these rows and panels are part of the products.
        unsafe {
            for line in 0..ROWS {
                for index in 0..WIDTH {
                    sums[line][index] = Vector::read(at(line, index));
                    prefetch(at(line + self.rows, index));
                }
            }
            for _ in 0..self.depth {
                let mut factors = sums[0];
                for index in 0..WIDTH {
                    factors[index] = Vector::read(right.add(index * self.panel_stride));
                }
                prefetch(left.wrapping_offset(self.ahead));
                for line in 0..ROWS {
                    let factor = simd.splat(*left.add(line));
                    for index in 0..WIDTH {
                        sums[line][index] = factor.mul_add(factors[index], sums[line][index]);
                    }
                }
                (left, right) = (left.wrapping_add(self.left_stride), right.wrapping_add(LANES));
            }
            for line in 0..ROWS {
                for index in 0..WIDTH {
                    sums[line][index].write(at(line, index));
                }
            }
        }
    }
}
