//! Products with weights in blocks and in half precision, against plain loops, bit for bit.

use bandwise_matmul::{Activations, BlockMatrix, Packed, Product};
use bandwise_simd::{Activation, Isa};
use bandwise_storage::{bf16, f16};
use bandwise_view::{Layout, View, ViewMut};
use proptest::prelude::*;

use crate::seeded;

/// Numbers that look random, and are the same for each seed.
fn words(seed: u32, len: usize) -> impl Iterator<Item = u32> {
    let mut state = seed;
    (0..len).map(move |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        state >> 8
    })
}

/// Numbers from -1 to 1, with all the digits of an `f32`.
fn noise(seed: u32, len: usize) -> Vec<f32> {
    words(seed, len).map(|word| word as f32 / 8_388_607.0 - 1.0).collect()
}

/// The precision of a test's scales.
#[derive(Clone, Copy, Debug)]
enum Scales {
    F32,
    F16,
    Bf16,
}

#[derive(Clone, Copy, Debug)]
enum ZeroPoints {
    Default,
    Integers,
    Fractions,
}

/// A matrix in blocks, with a byte for each level.
#[derive(Debug)]
struct Blocks {
    depth: usize,
    columns: usize,
    bits: usize,
    block_len: usize,
    levels: Vec<u8>,
    scales: Vec<f32>,
    zero_points: Option<Vec<f32>>,
}

impl Blocks {
    fn new(
        shape: [usize; 2],
        bits: usize,
        block_len: usize,
        scales: Scales,
        zeros: ZeroPoints,
    ) -> Self {
        let [depth, columns] = shape;
        let count = columns * depth.div_ceil(block_len);
        let level = |word: u32| (word >> (24 - bits)) as u8;
        let round = |scale: f32| match scales {
            Scales::F32 => scale,
            Scales::F16 => f16::from_f32(scale).to_f32(),
            Scales::Bf16 => bf16::from_f32(scale).to_f32(),
        };
        let zero_points = match zeros {
            ZeroPoints::Default => None,
            ZeroPoints::Integers => Some(words(3, count).map(|word| level(word).into()).collect()),
            ZeroPoints::Fractions => Some(noise(3, count).iter().map(|x| 2.0 + x).collect()),
        };
        let levels = words(1, depth * columns).map(level).collect();
        let scales = noise(2, count).into_iter().map(round).collect();
        Self { depth, columns, bits, block_len, levels, scales, zero_points }
    }

    fn pack(&self, activations: Activations) -> Packed<f32> {
        let mut bytes = Vec::new();
        for column in self.levels.chunks(self.depth) {
            for levels in column.chunks(8 / self.bits) {
                let shifted =
                    levels.iter().enumerate().map(|(index, level)| level << (index * self.bits));
                bytes.push(shifted.sum());
            }
        }
        let matrix = BlockMatrix {
            depth: self.depth,
            columns: self.columns,
            bits: self.bits,
            block_len: self.block_len,
            levels: &bytes,
            scales: &self.scales,
            zero_points: self.zero_points.as_deref(),
        };
        Packed::from_blocks(&matrix, activations).unwrap()
    }

    /// The index of the scale and the zero point of a weight.
    fn parameter(&self, k: usize, column: usize) -> usize {
        column * self.depth.div_ceil(self.block_len) + k / self.block_len
    }

    fn zero_point(&self, parameter: usize) -> f32 {
        match &self.zero_points {
            Some(zero_points) => zero_points[parameter],
            None => (1 << (self.bits - 1)) as f32,
        }
    }

    fn weight(&self, k: usize, column: usize) -> f32 {
        let parameter = self.parameter(k, column);
        let level = f32::from(self.levels[column * self.depth + k]);
        (level - self.zero_point(parameter)) * self.scales[parameter]
    }

    /// One output of a product with int8 activations, as `docs/numerics.md` defines it.
    fn int8_dot(&self, row: &[f32], column: usize) -> f32 {
        let middle = if self.bits == 8 { 128 } else { 8 };
        let mut total = 0.0f32;
        for (block, values) in row.chunks(self.block_len).enumerate() {
            let first = block * self.block_len;
            let largest = values.iter().map(|value| value.abs()).fold(0.0, f32::max);
            let mut products = 0;
            let mut sum = 0;
            for (value, &level) in values.iter().zip(&self.levels[column * self.depth + first..]) {
                let activation = (value * (127.0 / largest)).round_ties_even() as i32;
                products += (i32::from(level) - middle) * activation;
                sum += activation;
            }
            let parameter = self.parameter(first, column);
            let shift = middle as f32 - self.zero_point(parameter);
            let centred = shift.mul_add(sum as f32, products as f32);
            total = centred.mul_add(largest / 127.0 * self.scales[parameter], total);
        }
        total
    }
}

/// A chain of multiply-adds over a row.
fn float_dot(row: &[f32], weight: impl Fn(usize) -> f32) -> f32 {
    let mut sum = 0.0;
    for (k, value) in row.iter().enumerate() {
        sum = value.mul_add(weight(k), sum);
    }
    sum
}

/// What surrounds the sums of a tested product.
#[derive(Clone, Copy, Debug, Default)]
struct Setting {
    is_column_major: bool,
    has_epilogue: bool,
    /// The panels that the product leaves out at the start.
    skipped_panels: usize,
}

fn any_setting() -> impl Strategy<Value = Setting> {
    let fields = (proptest::bool::weighted(0.25), any::<bool>(), 0..2usize);
    fields.prop_map(|(is_column_major, has_epilogue, skipped_panels)| Setting {
        is_column_major,
        has_epilogue,
        skipped_panels,
    })
}

impl Setting {
    fn layout(self, rows: usize, columns: usize) -> Layout {
        let strides = if self.is_column_major { [1, rows as isize] } else { [columns as isize, 1] };
        Layout::new(&[rows, columns], &strides, 0).unwrap()
    }

    /// Puts the elements of a row-major matrix in this setting's order.
    fn store(self, values: &[f32], columns: usize) -> Vec<f32> {
        let layout = self.layout(values.len() / columns, columns);
        let mut stored = vec![0.0; values.len()];
        for (index, &value) in values.iter().enumerate() {
            stored[layout.position(&[index / columns, index % columns]).unwrap()] = value;
        }
        stored
    }
}

/// Checks the product of a row-major `left` on every instruction set. `dot` gives the sum for a row
/// and a column.
fn check(left: &[f32], packed: &Packed<f32>, setting: Setting, dot: impl Fn(&[f32], usize) -> f32) {
    let [depth, all_columns] = packed.shape();
    let rows = left.len() / depth;
    let first_column = 16 * setting.skipped_panels.min((all_columns - 1) / 16);
    let columns = all_columns - first_column;
    let bias = noise(5, columns);
    let residual = noise(6, rows * columns);

    let mut expected = Vec::new();
    for row in left.chunks(depth) {
        for (column, bias) in (first_column..).zip(&bias) {
            let sum = dot(row, column);
            let addend = residual[expected.len()];
            expected.push(if setting.has_epilogue {
                (sum + bias + addend).max(0.0) + addend
            } else {
                sum
            });
        }
    }
    let expected = setting.store(&expected, columns);

    let left = setting.store(left, depth);
    let left = View::from_layout(&left, setting.layout(rows, depth)).unwrap();
    let residual = setting.store(&residual, columns);
    let residual = View::from_layout(&residual, setting.layout(rows, columns)).unwrap();
    let mut product = Product::new(left, packed.columns(first_column..all_columns).unwrap());
    if setting.has_epilogue {
        product = product.bias(&bias).residual(residual.clone()).activation(Activation::Relu);
        product = product.residual_after(residual);
    }
    assert!(product.scratch_len() <= packed.scratch_len(rows + 30, all_columns));

    for isa in Isa::variants() {
        let mut got = vec![f32::NAN; rows * columns];
        let out = ViewMut::from_layout(&mut got, setting.layout(rows, columns)).unwrap();
        product.compute(isa, out, &mut vec![f32::NAN; product.scratch_len()]).unwrap();
        assert!(got == expected, "{isa}: {rows} rows of {:?}, {setting:?}", packed.shape());
    }
}

fn check_blocks(left: &[f32], blocks: &Blocks, setting: Setting) {
    let packed = blocks.pack(Activations::Float);
    check(left, &packed, setting, |row, column| float_dot(row, |k| blocks.weight(k, column)));
    check(left, &blocks.pack(Activations::Int8), setting, |row, column| {
        blocks.int8_dot(row, column)
    });

    let column = blocks.columns - 1;
    let mut values = vec![0.0; blocks.depth];
    packed.read_column(column, &mut values).unwrap();
    assert_eq!(values, Vec::from_iter((0..blocks.depth).map(|k| blocks.weight(k, column))));
}

fn any_rows() -> impl Strategy<Value = usize> {
    prop_oneof![Just(1), 1..14usize, 20..30usize]
}

proptest! {
    #![proptest_config(seeded(150, 1))]

    #[test]
    fn weights_in_blocks_equal_the_plain_loops(
        rows in any_rows(),
        depth in 1..150usize,
        columns in 1..85usize,
        bits in proptest::sample::select(&[2, 4, 4, 8][..]),
        block_len in prop_oneof![Just(16), Just(32), Just(64), 1..70usize],
        scales in proptest::sample::select(&[Scales::F32, Scales::F16, Scales::Bf16][..]),
        zeros in proptest::sample::select(&[ZeroPoints::Default, ZeroPoints::Integers, ZeroPoints::Fractions][..]),
        setting in any_setting(),
    ) {
        let blocks = Blocks::new([depth, columns], bits, block_len, scales, zeros);
        check_blocks(&noise(4, rows * depth), &blocks, setting);
    }

    #[test]
    fn half_precision_weights_equal_the_plain_loop(
        rows in any_rows(),
        depth in 1..40usize,
        columns in 1..85usize,
        setting in any_setting(),
    ) {
        let left = noise(4, rows * depth);
        let values = noise(1, depth * columns);
        let layout = setting.layout(depth, columns);
        let position = |k: usize, column: usize| layout.position(&[k, column]).unwrap();

        let halves: Vec<f16> = values.iter().copied().map(f16::from_f32).collect();
        let packed = Packed::from_f16(View::from_layout(&halves, layout.clone()).unwrap()).unwrap();
        check(&left, &packed, setting, |row, column| float_dot(row, |k| halves[position(k, column)].into()));

        let halves: Vec<bf16> = values.iter().copied().map(bf16::from_f32).collect();
        let packed = Packed::from_bf16(View::from_layout(&halves, layout.clone()).unwrap()).unwrap();
        check(&left, &packed, setting, |row, column| float_dot(row, |k| halves[position(k, column)].into()));
    }
}

#[test]
fn products_go_on_across_every_boundary() {
    for is_column_major in [false, true] {
        let setting = Setting { is_column_major, has_epilogue: true, skipped_panels: 1 };
        let blocks = Blocks::new([300, 290], 4, 32, Scales::F32, ZeroPoints::Integers);
        check_blocks(&noise(4, 53 * 300), &blocks, setting);
    }
}

#[test]
fn weights_are_widened_again_for_each_block_of_rows() {
    let setting = Setting { is_column_major: false, has_epilogue: true, skipped_panels: 1 };
    let blocks = Blocks::new([40, 50], 4, 32, Scales::Bf16, ZeroPoints::Default);
    check_blocks(&noise(4, 401 * 40), &blocks, setting);
}

#[test]
fn widening_resumes_in_the_middle_of_a_block() {
    let setting = Setting { is_column_major: false, has_epilogue: true, skipped_panels: 0 };
    for (bits, block_len) in [(4, 32), (4, 37), (8, 37), (4, 1700)] {
        let blocks = Blocks::new([1700, 70], bits, block_len, Scales::F32, ZeroPoints::Integers);
        let dot = |row: &[f32], column| float_dot(row, |k| blocks.weight(k, column));
        check(&noise(4, 25 * 1700), &blocks.pack(Activations::Float), setting, dot);
    }
}

#[test]
fn bf16_products_round_both_operands_and_add_odd_elements_first() {
    let rounded = |value: f32| bf16::from_f32(value).to_f32();
    let sizes = [
        [1, 1, 1],
        [1, 35, 70],
        [5, 64, 33],
        [24, 19, 16],
        [25, 803, 70],
        [97, 803, 20],
        [230, 50, 20],
    ];
    for [rows, depth, columns] in sizes {
        let weights = noise(1, depth * columns);
        let matrix = View::from_slice(&weights, &[depth, columns]).unwrap();
        let packed = Packed::for_bf16_products(matrix).unwrap();
        assert_eq!(packed.column_bytes(), 2 * depth);

        let mut first_column = vec![0.0; depth];
        packed.read_column(0, &mut first_column).unwrap();
        assert_eq!(first_column, Vec::from_iter((0..depth).map(|k| rounded(weights[k * columns]))));

        let dot = |row: &[f32], column: usize| {
            let mut sum = 0.0;
            for even in (0..depth).step_by(2) {
                for k in (even..depth.min(even + 2)).rev() {
                    sum = rounded(row[k]).mul_add(rounded(weights[k * columns + column]), sum);
                }
            }
            sum
        };
        for is_column_major in [false, true] {
            let setting = Setting { is_column_major, has_epilogue: true, skipped_panels: 0 };
            check(&noise(4, rows * depth), &packed, setting, dot);
        }
    }
}

#[test]
fn scales_at_the_ends_of_their_range_give_exact_weights() {
    // A 256th of the first scale is inexact, and eight times the second overflows.
    for scale in [f32::from_bits(0x0080_0001), f32::MAX / 7.5] {
        let mut blocks = Blocks::new([32, 16], 4, 32, Scales::F32, ZeroPoints::Default);
        blocks.scales.fill(scale);
        for level in &mut blocks.levels {
            *level = (*level).max(1);
        }
        let packed = blocks.pack(Activations::Float);
        for rows in [1, 32] {
            // Each row picks out one weight of each column.
            let mut left = vec![0.0; rows * 32];
            for row in 0..rows {
                left[row * 32 + (row + 1) % 32] = 1.0;
            }
            let dot = |row: &[f32], column| float_dot(row, |k| blocks.weight(k, column));
            check(&left, &packed, Setting::default(), dot);
        }
    }
}

#[test]
fn the_largest_products_do_not_saturate() {
    for bits in [4, 8] {
        for level in [0, u8::MAX >> (8 - bits)] {
            for block_len in [32, 256] {
                let mut blocks =
                    Blocks::new([256, 16], bits, block_len, Scales::F32, ZeroPoints::Default);
                blocks.levels.fill(level);
                check_blocks(&[[1.0; 256], [-1.0; 256]].concat(), &blocks, Setting::default());
            }
        }
    }
}

#[test]
fn int8_activations_stay_near_the_exact_product() {
    let blocks = Blocks::new([256, 16], 4, 32, Scales::F32, ZeroPoints::Integers);
    let row = noise(4, 256);
    for column in 0..16 {
        // An activation is off by at most half a level.
        let bound: f32 = (0..256).map(|k| blocks.weight(k, column).abs() * 0.5 / 127.0).sum();
        let exact = float_dot(&row, |k| blocks.weight(k, column));
        assert!((blocks.int8_dot(&row, column) - exact).abs() <= bound);
    }
}

#[test]
fn a_value_that_is_not_finite_spoils_only_its_row() {
    let packed =
        Blocks::new([64, 16], 4, 32, Scales::F32, ZeroPoints::Default).pack(Activations::Int8);
    let mut left = [[0.0; 64], [1e-40; 64], [1.0; 64], [1.0; 64]];
    left[2][40] = f32::NAN;
    left[3][3] = f32::NEG_INFINITY;
    let product = Product::new(View::from_slice(left.as_flattened(), &[4, 64]).unwrap(), &packed);
    for isa in Isa::variants() {
        let mut got = [1.0; 64];
        let out = ViewMut::from_slice(&mut got, &[4, 16]).unwrap();
        product.compute(isa, out, &mut vec![0.0; product.scratch_len()]).unwrap();
        assert_eq!(got[..32], [0.0; 32], "{isa}");
        assert!(got[32..].iter().all(|value| value.is_nan()), "{isa}");
    }
}

#[test]
fn every_f16_is_widened_exactly() {
    let halves: Vec<f16> = (0..=u16::MAX).map(f16::from_bits).collect();
    let packed = Packed::from_f16(View::from_slice(&halves, &[1, 1 << 16]).unwrap()).unwrap();
    let product = Product::new(View::from_slice(&[1.0], &[1, 1]).unwrap(), &packed);
    for isa in Isa::available() {
        let mut got = vec![0.0; 1 << 16];
        let out = ViewMut::from_slice(&mut got, &[1, 1 << 16]).unwrap();
        product.compute(isa, out, &mut vec![0.0; product.scratch_len()]).unwrap();
        for (got, half) in got.into_iter().zip(&halves) {
            assert!(got == half.to_f32() || (got.is_nan() && half.is_nan()), "{isa}: {half}");
        }
    }
}

#[test]
fn floats_are_halved_only_if_none_changes() {
    for (last, bytes) in [(1e30, 4), (2f32.powi(100), 2), (1.0 + 2f32.powi(-10), 2), (0.1, 4)] {
        let mut values: Vec<f32> = (0..40 * 150).map(|index| (index % 97) as f32).collect();
        values[40 * 150 - 1] = last;
        let matrix = View::from_slice(&values, &[40, 150]).unwrap();
        let packed = Packed::halved_if_exact(matrix).unwrap();
        assert_eq!(packed.column_bytes(), 40 * bytes, "{last}");
        let dot = |row: &[f32], column: usize| float_dot(row, |k| values[k * 150 + column]);
        check(&noise(4, 80), &packed, Setting::default(), dot);
    }
}

#[test]
fn blocks_that_do_not_fit_together_are_refused() {
    let good = BlockMatrix {
        depth: 32,
        columns: 2,
        bits: 4,
        block_len: 16,
        levels: &[0; 32],
        scales: &[1.0; 4],
        zero_points: None,
    };
    let packed = Packed::from_blocks(&good, Activations::Int8).unwrap();
    assert!(packed.read_column(2, &mut [0.0; 32]).is_err());

    let cases = [
        (BlockMatrix { bits: 3, ..good }, "not 3"),
        (BlockMatrix { block_len: 0, ..good }, "no weights"),
        (BlockMatrix { depth: usize::MAX, ..good }, "32 bytes"),
        (BlockMatrix { scales: &[1.0; 3], ..good }, "3 scales"),
        (BlockMatrix { zero_points: Some(&[1.0]), ..good }, "1 zero points"),
    ];
    for (matrix, words) in cases {
        let error = Packed::from_blocks(&matrix, Activations::Float).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
