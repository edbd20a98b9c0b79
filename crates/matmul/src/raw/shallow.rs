//! Blocks of little depth, where a microkernel of one panel would spend a third of its time on
//! setting up each tile. Here a tile of rows is set up once, and goes along many panels.

use std::ops::Range;

use bandwise_simd::{Kernel, Simd, Vector};

use super::block::Block;
use super::even_parts;
use super::microkernel::step;
use crate::scalar::Scalar;

const MOST_DEPTH: usize = 96;
/// The weights that stay in L1 from one tile of rows to the next.
const WEIGHTS: usize = 4096;

/// Computes the block's whole panels if it is shallow, and says how many those were.
#[inline(always)]
pub(super) fn multiply<S: Simd, T: Scalar>(simd: S, block: &Block<'_, T>) -> usize {
    let (rows, count) = (block.out.len(), block.columns / T::LANES);
    let &[segment] = block.segments else { return 0 };
    if block.resume || rows < 8 || !(1..=MOST_DEPTH).contains(&segment.len) {
        return 0;
    }
    let tiles = rows.div_ceil(6);
    let (height, split) = (rows / tiles, rows % tiles * (rows / tiles + 1));
    for panels in even_parts(count, WEIGHTS / T::LANES / segment.len) {
        for (height, rows) in [(height + 1, 0..split), (height, split..rows)] {
            let panels = panels.clone();
            match height {
                _ if rows.is_empty() => {}
                4 => simd.run(Tiles::<T, 4> { block, rows, panels }),
                5 => simd.run(Tiles::<T, 5> { block, rows, panels }),
                _ => simd.run(Tiles::<T, 6> { block, rows, panels }),
            }
        }
    }
    count
}

struct Tiles<'a, T, const ROWS: usize> {
    block: &'a Block<'a, T>,
    rows: Range<usize>,
    panels: Range<usize>,
}

impl<T: Scalar, const ROWS: usize> Kernel for Tiles<'_, T, ROWS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Block { right, panel_stride, epilogue, ahead, .. } = *self.block;
        let (segment, zero) = (self.block.segments[0], T::default().splat(simd));
        let bounds = epilogue.activation.and_then(|activation| activation.bounds());
        let lines = ahead.map_or(0, |ahead| ahead.lines_for_each(self.block.out.len() / ROWS));
        for row in self.rows.step_by(ROWS) {
            if let Some(ahead) = ahead {
                ahead.prefetch(lines);
            }
            let (mut left, out) = ([right; ROWS], &self.block.out[row..row + ROWS]);
            for line in 0..ROWS {
                left[line] = self.block.left[segment.table + row + line].wrapping_add(segment.skip);
            }
            for panel in self.panels.clone() {
                let (mut sums, column) = ([[zero]; ROWS], panel * T::LANES);
                // SAFETY: the block's contract covers these rows, over the segment and whole panels.
                unsafe {
                    let mut right = right.add(panel * panel_stride + segment.gap * T::LANES);
                    let mut k = 0;
                    while k + 4 <= segment.len {
                        step(&left, k, &mut right, 0, &mut sums);
                        step(&left, k + 1, &mut right, 0, &mut sums);
                        step(&left, k + 2, &mut right, 0, &mut sums);
                        step(&left, k + 3, &mut right, 0, &mut sums);
                        k += 4;
                    }
                    for k in k..segment.len {
                        step(&left, k, &mut right, 0, &mut sums);
                    }
                    if let Some(bias) = epilogue.bias {
                        let bias = Vector::read(bias.as_ptr().add(column));
                        for line in 0..ROWS {
                            sums[line][0] = sums[line][0] + bias;
                        }
                    }
                    if !epilogue.residual.is_empty() {
                        for line in 0..ROWS {
                            let residual = *epilogue.residual.as_ptr().add(row + line);
                            sums[line][0] = sums[line][0] + Vector::read(residual.add(column));
                        }
                    }
                    if let Some((min, max)) = bounds {
                        let (min, max) = (zero.filled(min.into()), zero.filled(max.into()));
                        for line in 0..ROWS {
                            sums[line][0] = sums[line][0].at_least(min).at_most(max);
                        }
                    }
                    for line in 0..ROWS {
                        sums[line][0].write(out[line].add(column));
                    }
                }
            }
        }
    }
}
