//! Int8 products with packed weights, beside the peak of the same dot-product instructions.

use std::hint::black_box;

use bandwise_matmul::PackedBytes;
use bandwise_simd::dot::{Dot, DotKernel, TILE, TileProduct, TileUnit, Unit};
use bandwise_simd::{Isa, LANES};
use bandwise_tensor::prelude::*;
use rayon::prelude::*;

use crate::harness::{BANDWISE, Harness, noise};
use crate::matmul::Shape;

/// The number of dot-product steps on each thread: enough to make starting the threads negligible.
const STEPS: usize = 12 << 20;

const SHAPES: [Shape; 4] = [
    Shape::square(1024),
    Shape { rows: 3136, depth: 64, columns: 256 },
    Shape { rows: 197, depth: 768, columns: 3072 },
    Shape { rows: 2, depth: 2048, columns: 1000 },
];

/// The number of bytes in one row of a matrix tile.
const TILE_ROW_BYTES: usize = 64;
/// The depth of the tile product that measures the peak, which is small enough to stay in L1.
const TILE_DEPTH: usize = 512;
const TILE_REPETITIONS: usize = 4096;
/// The multiply-adds in one call of [`multiply_tiles`]. Each product fills 2×2 tiles of sums.
const TILE_MULTIPLY_ADDS: usize = TILE_REPETITIONS * (2 * TILE) * (2 * TILE) * TILE_DEPTH;

/// A kernel of independent chains of dot-product steps that touch no memory.
struct Chains;

impl DotKernel for Chains {
    fn run<D: Dot>(self, dot: D) {
        // It runs as many chains as hide the latency, and still fit the registers.
        if D::IS_WIDE { dot.run(Steps::<12>) } else { dot.run(Steps::<6>) }
    }
}

/// The loop of [`Chains`], for `COUNT` chains.
struct Steps<const COUNT: usize>;

impl<const COUNT: usize> DotKernel for Steps<COUNT> {
    #[inline(always)]
    fn run<D: Dot>(self, dot: D) {
        let mut sums = black_box([dot.splat(1); COUNT]);
        let right = black_box(dot.splat(3));
        for _ in 0..STEPS / COUNT {
            // Each sum is its own factor, or the compiler would multiply just once.
            for sum in &mut sums {
                *sum = dot.step(*sum, *sum, right);
            }
        }
        black_box(sums);
    }
}

/// An operand of the tile product, aligned to a cache line.
#[repr(align(64))]
struct TileBuffer([u8; 2 * LANES * TILE_DEPTH]);

/// Repeats one product of matrix tiles. Unlike vectors, tiles have to load their operands.
#[allow(unsafe_code)]
fn multiply_tiles(unit: TileUnit) {
    let left = TileBuffer([1; _]);
    let right = TileBuffer([1; _]);
    let mut sums = TileBuffer([1; _]);

    let tiles = unit.shaped(TILE);
    let product = TileProduct {
        left: &[left.0.as_ptr(); 2],
        row_step: TILE_ROW_BYTES,
        runs: &[0; TILE_DEPTH / TILE_ROW_BYTES],
        run_steps: TILE,
        right: right.0.as_ptr(),
        panels: 2,
        starts: None,
        sums: sums.0.as_mut_ptr(),
        sums_step: 2 * TILE_ROW_BYTES,
        prefetch_from: std::ptr::null(),
        prefetch_lines: 0,
    };
    for _ in 0..TILE_REPETITIONS {
        // SAFETY: the buffers hold one tile of rows, two panels and four tiles of sums.
        unsafe { tiles.multiply(&product) };
    }
}

pub(crate) fn run(harness: &mut Harness) {
    time_peaks(harness);
    for shape in SHAPES {
        time_product(harness, shape);
    }
}

fn time_peaks(harness: &mut Harness) {
    let threads = rayon::current_num_threads();

    let unit = Unit::of_int8(Isa::best());
    let multiply_adds = STEPS * LANES * unit.lane().group() * threads;
    let mut case = harness.arithmetic("peak", "int8 in registers", multiply_adds);
    case.time("dot product", || rayon::broadcast(|_| unit.select(Chains)));

    if let Some(tile_unit) = TileUnit::of(Isa::best()) {
        let mut case = harness.arithmetic("peak", "int8 in tiles", TILE_MULTIPLY_ADDS * threads);
        case.time("dot product", || rayon::broadcast(|_| multiply_tiles(tile_unit)));
    }
}

/// Times a product in which each thread takes an equal share of the rows.
fn time_product(harness: &mut Harness, shape: Shape) {
    let Shape { rows, depth, columns } = shape;
    let left = int8_noise(&[rows, depth]);
    let right = int8_noise(&[depth, columns]);
    let packed = PackedBytes::new(Isa::best(), right.view(), &[0]).unwrap();

    let threads = rayon::current_num_threads();
    let rows_per_thread = rows.div_ceil(threads);
    let mut sums = vec![0; rows * columns];
    let mut scratch = vec![vec![0; packed.scratch_len(rows_per_thread)]; threads];

    let name = shape.to_string();
    let mut case = harness.arithmetic("integer matmul", &name, shape.multiply_adds());
    let ran = case.time(BANDWISE, || {
        let shares = sums.par_chunks_mut(rows_per_thread * columns).zip(&mut scratch);
        shares.enumerate().for_each(|(share, (sums, scratch))| {
            let first_row = share * rows_per_thread;
            let row_count = sums.len() / columns;
            let left = left.view().narrow(0, first_row..first_row + row_count).unwrap();
            let sums = ViewMut::from_slice(sums, &[row_count, columns]).unwrap();
            packed.multiply(left, 0, sums, scratch).unwrap();
        });
    });

    if ran {
        let terms = (0..depth).map(|k| i32::from(left[[0, k]]) * i32::from(right[[k, 0]]));
        assert_eq!(sums[0], terms.sum::<i32>(), "the product is wrong on {name}");
    }
}

fn int8_noise(shape: &[usize]) -> Tensor<i8> {
    (noise(shape) * 128.0).cast().unwrap()
}
