//! Int8 products against a plain loop.

use bandwise_matmul::low_precision::{Connectivity, Panels};
use bandwise_matmul::{Byte, PackedBytes};
use bandwise_simd::Isa;
use bandwise_simd::dot::{Lane, Unit};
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
    let left = noise(case.rows * case.depth, left_type);
    let right = noise(case.depth * case.columns, right_type);
    check_values(case, &left, &right, left_type, right_type);
}

/// Checks a product of these operands, as [`check`] does. The two functions make the zero points.
fn check_values<L: Byte, R: Byte>(
    case: Case,
    left_data: &[L],
    right_data: &[R],
    left_type: fn(u8) -> L,
    right_type: fn(u8) -> R,
) {
    let Case { rows, depth, columns, transposed, zero_points } = case;
    let left = View::from_layout(left_data, layout(rows, depth, transposed.left)).unwrap();
    let left_zero_point = left_type(depth as u8);

    let right = View::from_layout(right_data, layout(depth, columns, transposed.right)).unwrap();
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

/// Returns `[depth, columns]` weights of magnitude `usual`, among which a few are extreme. The
/// columns are in turn positive, negative and of alternating signs.
fn weights_with_outliers(depth: usize, columns: usize, usual: i8) -> Vec<i8> {
    let mut weights = Vec::new();
    for k in 0..depth {
        for column in 0..columns {
            let is_positive = column % 3 == 0 || (column % 3 == 2 && k % 2 == 0);
            let sign = if is_positive { 1 } else { -1 };
            weights.push(match (k + 7 * column) % 211 {
                // Some columns have no outliers, and the others have them side by side.
                _ if (8..16).contains(&column) => sign * usual,
                0 | 1 => i8::MAX,
                100 | 101 => i8::MIN,
                150 => sign * (usual + 1),
                _ => sign * usual,
            });
        }
    }
    weights
}

#[test]
fn short_sums_are_exact_at_their_bound_and_with_outliers_beyond_it() {
    // Groups of 4 and 8 such weights add up to exactly 128.
    for usual in [32, 16] {
        for [rows, depth, columns] in [
            [1, 509, 70],
            [2, 512, 64],
            [3, 520, 150],
            [4, 300, 33],
            [26, 512, 20],
            [53, 509, 70],
            [7, 8192, 33],
        ] {
            let weights = weights_with_outliers(depth, columns, usual);
            for isa in Isa::variants().filter(|&isa| Unit::of_int8(isa).short_sums().is_some()) {
                let view = View::from_slice(&weights, &[depth, columns]).unwrap();
                let view = view.permute(&[1, 0]).unwrap().into();
                let panels = Panels::new(isa, &view, depth, &vec![0; columns], Connectivity::Dense);
                assert_eq!(panels.unwrap().lane(), Lane::U8, "{usual}: the weights are not split");
            }

            let highest = vec![u8::MAX; rows * depth];
            let alternating = [u8::MAX, 0].repeat(rows * depth)[..rows * depth].to_vec();
            for left in [highest, alternating, noise(rows * depth, unsigned)] {
                for zero_points in [ZeroPoints::Zero, ZeroPoints::PerColumn] {
                    let transposed = Transposed::default();
                    let case = Case { rows, depth, columns, transposed, zero_points };
                    check_values(case, &left, &weights, unsigned, signed);
                }
            }
        }
    }
}

#[test]
fn columns_that_are_all_outliers_are_exact() {
    // The first of every four columns is small, which is all that a sample of 16 sees.
    let [rows, depth, columns] = [20, 256, 64];
    let weights = [1, i8::MIN, i8::MAX, i8::MIN].repeat(depth * columns / 4);
    let transposed = Transposed::default();
    let case = Case { rows, depth, columns, transposed, zero_points: ZeroPoints::Zero };
    check_values(case, &vec![u8::MAX; rows * depth], &weights, unsigned, signed);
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
