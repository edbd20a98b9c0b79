//! Int8 products against a plain loop.

use bandwise_matmul::low_precision::{Connectivity, Panels};
use bandwise_matmul::{Byte, PackedBytes};
use bandwise_simd::Isa;
use bandwise_view::{Layout, View, ViewMut};
use proptest::prelude::*;

use crate::seeded;

/// The zero points of the right operand.
#[derive(Clone, Copy, Debug)]
enum ZeroPoints {
    Zero,
    Shared,
    PerColumn,
}

impl ZeroPoints {
    const ALL: [Self; 3] = [Self::Zero, Self::Shared, Self::PerColumn];
}

/// Which matrices of a product are column-major.
#[derive(Clone, Copy, Debug, Default)]
struct Transposed {
    left: bool,
    right: bool,
    out: bool,
}

/// One product to check.
#[derive(Clone, Copy, Debug)]
struct Case {
    rows: usize,
    depth: usize,
    columns: usize,
    transposed: Transposed,
    zero_points: ZeroPoints,
}

/// Returns the layout of a dense matrix, in either order.
fn layout(rows: usize, columns: usize, is_transposed: bool) -> Layout {
    let strides = if is_transposed { [1, rows as isize] } else { [columns as isize, 1] };
    Layout::new(&[rows, columns], &strides, 0).unwrap()
}

/// Returns `len` values with scrambled bits.
fn noise<T>(len: usize, from_bits: fn(u8) -> T) -> Vec<T> {
    let scramble = |index: usize| (((index + len) as u32).wrapping_mul(0x9e37_79b9) >> 13) as u8;
    (0..len).map(scramble).map(from_bits).collect()
}

fn unsigned(bits: u8) -> u8 {
    bits
}

fn signed(bits: u8) -> i8 {
    bits as i8
}

/// Checks a product with every dot product that the CPU has or that is modelled. The two functions
/// choose the element types of the operands.
fn check<L: Byte, R: Byte>(case: Case, left_type: fn(u8) -> L, right_type: fn(u8) -> R) {
    let Case { rows, depth, columns, transposed, zero_points } = case;
    let left_data = noise(rows * depth, left_type);
    let left = View::from_layout(&left_data, layout(rows, depth, transposed.left)).unwrap();
    let left_zero_point = left_type(depth as u8);

    let right_data = noise(depth * columns, right_type);
    let right = View::from_layout(&right_data, layout(depth, columns, transposed.right)).unwrap();
    let right_zero_points = match zero_points {
        ZeroPoints::Zero => vec![right_type(0)],
        ZeroPoints::Shared => noise(1, right_type),
        ZeroPoints::PerColumn => noise(columns, right_type),
    };

    let expected_sum = |row: usize, column: usize| {
        let right_zero_point = right_zero_points[column % right_zero_points.len()];
        let mut sum: i32 = 0;
        for k in 0..depth {
            let factor = left[[row, k]].into() - left_zero_point.into();
            let weight = right[[k, column]].into() - right_zero_point.into();
            sum += factor * weight;
        }
        sum
    };

    let out_layout = layout(rows, columns, transposed.out);
    for isa in Isa::variants() {
        let packed = PackedBytes::new(isa, right.clone(), &right_zero_points).unwrap();
        // Neither the old output nor the old scratch may show in the result.
        let mut sums = vec![77; rows * columns];
        let mut scratch = vec![0xa5; packed.scratch_len(rows)];
        let out = ViewMut::from_layout(&mut sums, out_layout.clone()).unwrap();
        packed.multiply(left.clone(), left_zero_point, out, &mut scratch).unwrap();

        let sums = View::from_layout(&sums, out_layout.clone()).unwrap();
        for row in 0..rows {
            for column in 0..columns {
                let expected = expected_sum(row, column);
                assert_eq!(sums[[row, column]], expected, "{isa} at {row}, {column}");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(60, 3))]

    #[test]
    fn any_shape_and_zero_points_equal_the_plain_loop(
        rows in prop_oneof![0usize..14, 180usize..210],
        depth in 0usize..50,
        columns in 0usize..150,
        [left, right, out] in any::<[bool; 3]>(),
        zero_points in (0usize..3).prop_map(|index| ZeroPoints::ALL[index]),
    ) {
        let transposed = Transposed { left, right, out };
        let case = Case { rows, depth, columns, transposed, zero_points };
        check(case, unsigned, signed);
        check(case, signed, unsigned);
    }
}

#[test]
fn deep_and_tall_products_take_several_tiles_and_blocks() {
    let transposed = Transposed::default();
    for [rows, depth, columns] in [[33, 64, 48], [49, 147, 70], [17, 1030, 33], [1100, 70, 17]] {
        for zero_points in ZeroPoints::ALL {
            check(Case { rows, depth, columns, transposed, zero_points }, unsigned, signed);
        }
    }
}

#[test]
fn the_largest_sums_neither_saturate_nor_overflow() {
    const SAFE_DEPTH: usize = 33_025;
    for isa in Isa::variants() {
        let pack_extreme_weights = |depth: usize| {
            let weights = View::scalar(&-128i8).stretch(&[depth, 1]).unwrap();
            PackedBytes::new(isa, weights, &[127])
        };

        let error = pack_extreme_weights(SAFE_DEPTH + 1).unwrap_err();
        assert!(error.to_string().contains("overflow"));

        let packed = pack_extreme_weights(SAFE_DEPTH).unwrap();
        let left = View::scalar(&255u8).stretch(&[1, SAFE_DEPTH]).unwrap();
        let mut sum = [0];
        let out = ViewMut::from_slice(&mut sum, &[1, 1]).unwrap();
        packed.multiply(left, 0, out, &mut vec![0; packed.scratch_len(1)]).unwrap();
        assert_eq!(sum, [-255 * 255 * 33_025]);
    }
}

#[test]
fn what_does_not_fit_is_refused() {
    let weights = View::from_slice(&[1i8; 6], &[2, 3]).unwrap();
    assert!(PackedBytes::new(Isa::best(), weights.clone(), &[0, 0]).is_err());

    let packed = PackedBytes::new(Isa::best(), weights, &[0]).unwrap();
    let multiply = |depth: usize, columns: usize, scratch_len: usize| {
        let left = View::from_slice(&[1u8; 3][..depth], &[1, depth]).unwrap();
        let mut sums = vec![0; columns];
        let out = ViewMut::from_slice(&mut sums, &[1, columns]).unwrap();
        packed.multiply(left, 0, out, &mut vec![0; scratch_len])
    };
    assert!(multiply(3, 3, packed.scratch_len(1)).is_err(), "the depth is wrong");
    assert!(multiply(2, 2, packed.scratch_len(1)).is_err(), "the columns are wrong");
    assert!(multiply(2, 3, 10).is_err(), "the scratch is too short");
}

#[test]
fn only_int8_weights_have_zero_points() {
    let weights = View::from_slice(&[1.0f32, 2.0], &[1, 2]).unwrap().into();
    for isa in Isa::variants() {
        let pack =
            |zero_points: &[i32]| Panels::new(isa, &weights, 2, zero_points, Connectivity::Dense);
        assert!(pack(&[]).is_ok());
        assert!(pack(&[0]).is_ok());
        let message = pack(&[3]).unwrap_err().to_string();
        assert!(message.contains("zero point"), "{message}");
    }
}
