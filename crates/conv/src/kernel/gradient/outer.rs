//! The microkernel of the weight gradient: a sum of outer products. Unlike matmul's, it finds the
//! factors of a tile's rows side by side, as the channels of a pixel are.

use bandwise_matmul::kernel::even_parts;
use bandwise_simd::{
    Isa, Kernel, LANES, LARGE_REGISTER_FILE, MEDIUM_REGISTER_FILE, Simd, Vector, prefetch,
};

/// `sums[row][panel] += Σ left[k][row] · right[panel][k]`, in rising `k`, where the elements of
/// `right` and of `sums` are vectors.
#[derive(Clone, Copy)]
pub(crate) struct OuterProducts {
    pub(crate) left: *const f32,
    /// The elements from one `k` of `left` to the next.
    pub(crate) left_stride: usize,
    /// The elements from `left` to the left operand of the next call, which this call prefetches.
    pub(crate) next_left: isize,
    pub(crate) right: *const f32,
    /// The elements from one panel of `right` to the next.
    pub(crate) panel_stride: usize,
    pub(crate) sums: *mut f32,
    pub(crate) rows: usize,
    pub(crate) panels: usize,
    /// The number of values of `k`.
    pub(crate) depth: usize,
}

impl OuterProducts {
    /// # Safety
    /// Over these sizes, `left` and `right` are readable and `sums` is writable.
    #[inline]
    pub(crate) unsafe fn compute(self, isa: Isa) {
        isa.run(Multiplying(self));
    }

    /// Updates the sums of `ROWS` rows in `PANELS` panels, which stay in registers.
    ///
    /// # Safety
    /// As for [`compute`](Self::compute), and these rows and panels are among the products'.
    #[inline(always)]
    unsafe fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        first_row: usize,
        first_panel: usize,
    ) {
        let sum_address = |row: usize, panel: usize| {
            self.sums.wrapping_add(((first_row + row) * self.panels + first_panel + panel) * LANES)
        };
        let mut left = self.left.wrapping_add(first_row);
        let mut right = self.right.wrapping_add(first_panel * self.panel_stride);
        let mut sums = [[simd.splat(0.0); PANELS]; ROWS];

        // SAFETY: the caller vouches for these rows and panels.
        unsafe {
            for row in 0..ROWS {
                for panel in 0..PANELS {
                    sums[row][panel] = Vector::read(sum_address(row, panel));
                    // The next call's sums follow this one's.
                    prefetch(sum_address(row + self.rows, panel));
                }
            }

            for _ in 0..self.depth {
                let mut right_factors = [simd.splat(0.0); PANELS];
                for panel in 0..PANELS {
                    right_factors[panel] = Vector::read(right.add(panel * self.panel_stride));
                }
                prefetch(left.wrapping_offset(self.next_left));
                for row in 0..ROWS {
                    let factor = simd.splat(*left.add(row));
                    for panel in 0..PANELS {
                        sums[row][panel] = factor.mul_add(right_factors[panel], sums[row][panel]);
                    }
                }
                left = left.wrapping_add(self.left_stride);
                right = right.wrapping_add(LANES);
            }

            for row in 0..ROWS {
                for panel in 0..PANELS {
                    sums[row][panel].write(sum_address(row, panel));
                }
            }
        }
    }
}

/// Outer products as a kernel, which cuts them into tiles.
///
/// # Invariant
/// The products are as [`OuterProducts::compute`] requires.
struct Multiplying(OuterProducts);

impl Kernel for Multiplying {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let products = self.0;
        let max_panels = if S::REGISTERS >= LARGE_REGISTER_FILE { 2 } else { 1 };
        let max_rows = match S::REGISTERS {
            LARGE_REGISTER_FILE.. => 8,
            MEDIUM_REGISTER_FILE.. => 6,
            _ => 2,
        };

        for first_panel in (0..products.panels).step_by(max_panels) {
            let panels = max_panels.min(products.panels - first_panel);
            for rows in even_parts(products.rows, max_rows) {
                // Each line lists the numbers of rows that are compiled for one number of panels.
                macro_rules! run_one_of {
                    ($($panels:literal => [$($rows:literal),*],)*) => {
                        match (rows.len(), panels) {
                            // SAFETY: the tile is a part of the products.
                            $($(($rows, $panels) => unsafe {
                                products.tile::<S, $rows, $panels>(simd, rows.start, first_panel)
                            },)*)*
                            shape => unreachable!("no tile has {shape:?} rows and panels"),
                        }
                    };
                }
                if const { S::REGISTERS >= LARGE_REGISTER_FILE } {
                    run_one_of! {
                        1 => [1, 2, 3, 4, 5, 6, 7, 8],
                        2 => [1, 2, 3, 4, 5, 6, 7, 8],
                    }
                } else if const { S::REGISTERS >= MEDIUM_REGISTER_FILE } {
                    run_one_of! { 1 => [1, 2, 3, 4, 5, 6], }
                } else {
                    run_one_of! { 1 => [1, 2], }
                }
            }
        }
    }
}
