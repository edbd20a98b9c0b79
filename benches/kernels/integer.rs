//! Products of bytes with packed weights, beside the peak of the same dot-product instructions.

use std::hint::black_box;

use bandwise_matmul::PackedBytes;
use bandwise_simd::dot::{Dot, DotKernel, Unit};
use bandwise_simd::{Isa, LANES};
use bandwise_tensor::prelude::*;
use rayon::prelude::*;

use crate::harness::{Harness, US, noise};

const STEPS: usize = 12 << 20;
/// The rows, depth and columns.
const SHAPES: [[usize; 3]; 4] = [[1024; 3], [3136, 64, 256], [197, 768, 3072], [2, 2048, 1000]];

/// Independent chains of steps that touch no memory.
struct Chains;

impl DotKernel for Chains {
    fn run<D: Dot>(self, dot: D) {
        if D::IS_WIDE { dot.run(Steps::<12>) } else { dot.run(Steps::<6>) }
    }
}

struct Steps<const COUNT: usize>;

impl<const COUNT: usize> DotKernel for Steps<COUNT> {
    #[inline(always)]
    fn run<D: Dot>(self, dot: D) {
        let (mut sums, right) = (black_box([dot.splat(1); COUNT]), black_box(dot.splat(3)));
        for _ in 0..STEPS / COUNT {
            // Each sum is its own factor, or the compiler would multiply just once.
            for sum in &mut sums {
                *sum = dot.step(*sum, *sum, right);
            }
        }
        black_box(sums);
    }
}

pub(crate) fn run(harness: &mut Harness) {
    let (unit, threads) = (Unit::of_bytes(Isa::best()), rayon::current_num_threads());
    let peak = STEPS * LANES * unit.lane().group() * threads;
    harness
        .arithmetic("peak", "bytes in registers", peak)
        .time("dot product", || rayon::broadcast(|_| unit.select(Chains)));
    for [rows, depth, columns] in SHAPES {
        let [left, right] = [[rows, depth], [depth, columns]]
            .map(|shape| (noise(&shape) * 128.0).cast::<i8>().unwrap());
        let (packed, share) =
            (PackedBytes::new(Isa::best(), right.view(), &[0]).unwrap(), rows.div_ceil(threads));
        let (mut sums, mut scratch) =
            (vec![0; rows * columns], vec![vec![0; packed.scratch_len(share)]; threads]);
        let name = format!("{rows}x{depth}x{columns}");
        let ran =
            harness.arithmetic("integer matmul", &name, rows * depth * columns).time(US, || {
                sums.par_chunks_mut(share * columns).zip(&mut scratch).enumerate().for_each(
                    |(part, (sums, scratch))| {
                        let own = sums.len() / columns;
                        let left = left.view().narrow(0, part * share..part * share + own).unwrap();
                        packed
                            .multiply(
                                left,
                                0,
                                ViewMut::from_slice(sums, &[own, columns]).unwrap(),
                                scratch,
                            )
                            .unwrap();
                    },
                );
            });
        let expected: i32 =
            (0..depth).map(|k| i32::from(left[[0, k]]) * i32::from(right[[k, 0]])).sum();
        assert!(!ran || sums[0] == expected, "the product is wrong on {name}");
    }
}
