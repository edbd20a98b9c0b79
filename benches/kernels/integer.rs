//! Products of bytes with packed weights, beside the peak of the same dot-product instructions.

use std::hint::black_box;

use bandwise_matmul::PackedBytes;
use bandwise_simd::dot::{Dot, DotKernel, TILE, TileProduct, TileUnit, Unit};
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

/// The same for tiles, whose operands have to come from L1. Returns the multiply-adds.
fn tile_chains(unit: TileUnit) -> usize {
    const DEPTH: usize = 512;
    const TURNS: usize = 4096;
    #[repr(align(64))]
    struct Aligned([u8; 2 * LANES * DEPTH]);
    let [left, right, mut sums] = [(); 3].map(|()| Aligned([1; _]));
    let tiles = unit.shaped(TILE);
    let product = TileProduct {
        left: &[left.0.as_ptr(); 2],
        row_step: 64,
        runs: &[0; DEPTH / 64],
        run_steps: TILE,
        right: right.0.as_ptr(),
        panels: 2,
        starts: None,
        sums: sums.0.as_mut_ptr(),
        sums_step: 128,
        ahead: (std::ptr::null(), 0),
    };
    // SAFETY: the buffers hold one tile of rows, two panels and four tiles of sums.
    #[allow(unsafe_code)]
    (0..TURNS).for_each(|_| unsafe { tiles.multiply(&product) });
    TURNS * 4 * TILE * TILE * DEPTH
}

pub(crate) fn run(harness: &mut Harness) {
    let (unit, threads) = (Unit::of_bytes(Isa::best()), rayon::current_num_threads());
    let peak = STEPS * LANES * unit.lane().group() * threads;
    harness
        .arithmetic("peak", "bytes in registers", peak)
        .time("dot product", || rayon::broadcast(|_| unit.select(Chains)));
    if let Some(unit) = TileUnit::of(Isa::best()) {
        harness
            .arithmetic("peak", "bytes in tiles", tile_chains(unit) * threads)
            .time("dot product", || rayon::broadcast(|_| tile_chains(unit)));
    }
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
