//! Copies and casts.

use bandwise_ops::{cast, copy, fill};
use bandwise_simd::Isa;
use bandwise_storage::{Element, ElementType, bf16, f16, with_element_type};

use crate::arrays::{Dice, check, refusal, view, view_mut};

fn check_copies<T: Element>(from_bits: fn(usize) -> T) {
    check(300, |isa, dice| {
        let rank = dice.below(5);
        let shape = dice.shape(rank, 6000);
        let input_shape = dice.broadcastable(&shape);
        let draw = |dice: &mut Dice| from_bits(dice.below(1 << 31));
        let input = dice.array(&input_shape, draw);
        let mut output = dice.array(&shape, draw);
        let mut expected = output.clone();
        expected.set(&input.broadcast_to(&shape));

        copy(isa, input.view(), output.view_mut()).unwrap();
        let is_right = output.memory == expected.memory;
        assert!(is_right, "{:?} to {:?} on {isa}", input.layout, output.layout);
    });
}

#[test]
fn copies_every_size_between_any_layouts_and_leaves_the_gaps() {
    check_copies(|bits| bits as u8);
    check_copies(|bits| bits as u16);
    check_copies(|bits| bits as u32 * 2 + 1);
    check_copies(|bits| (bits as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
}

#[test]
fn empty_views_and_bad_shapes() {
    let isa = Isa::best();
    fill(isa, 1.0, view_mut(&mut [0.0f32; 0], &[3, 0]));
    assert_eq!(
        refusal(copy(isa, view(&[1, 2, 3], &[3]), view_mut(&mut [0; 4], &[2, 2]))),
        "copy: input [3] does not broadcast to output [2, 2]"
    );
}

fn converted<A: Element, B: Element>(values: &[A]) -> Vec<B> {
    let mut result = vec![B::default(); values.len()];
    cast(Isa::best(), values.into(), view_mut(&mut result, &[values.len()])).unwrap();
    result
}

#[test]
fn small_integers_survive_every_pair_of_types() {
    for &from in ElementType::ALL {
        for &to in ElementType::ALL {
            let got: Vec<u8> = with_element_type!(from, A => with_element_type!(to, B => {
                let start = converted::<u8, A>(&[0, 1, 100]);
                converted(&converted::<A, B>(&start))
            }));
            let last = if [from, to].contains(&ElementType::Bool) { 1 } else { 100 };
            assert_eq!(got, [0, 1, last], "{from} to {to}");
        }
    }
}

#[test]
fn casts_saturate_wrap_and_round_once() {
    assert_eq!(converted::<f32, u8>(&[-1.0, 1.9, 300.0, f32::NAN]), [0, 1, 255, 0]);
    let floats: Vec<f32> = (0..=u32::MAX).step_by(400_009).map(f32::from_bits).collect();
    assert!(converted::<f32, u8>(&floats).into_iter().eq(floats.iter().map(|&x| x as u8)));
    assert!(converted::<f32, i8>(&floats).into_iter().eq(floats.iter().map(|&x| x as i8)));
    assert!(converted::<f32, u16>(&floats).into_iter().eq(floats.iter().map(|&x| x as u16)));
    assert!(converted::<f32, i16>(&floats).into_iter().eq(floats.iter().map(|&x| x as i16)));

    assert_eq!(converted::<i32, i8>(&[200, -129]), [-56, 127]);
    assert_eq!(converted::<f64, bool>(&[-0.0, 1e-300, f64::NAN]), [false, true, true]);

    // The nudge puts a value above a tie, by less than an f32 can hold.
    let tie = 1.0 + 1.0 / 2048.0;
    let nudge = 1e-12;
    let halves = converted::<f64, f16>(&[tie, tie + nudge, 1e300]);
    assert_eq!(halves, [f16::ONE, f16::from_bits(0x3c01), f16::INFINITY]);
    assert_eq!(converted::<f64, bf16>(&[1.0 + 1.0 / 256.0 + nudge]), [bf16::from_bits(0x3f81)]);
}

/// Checks the casts of some floats to each of the integer types against `as`.
macro_rules! check_truncations {
    ($isa:expr, $floats:expr, [$($integer:ty),*]) => {$(
        let mut got: Vec<$integer> = vec![0; $floats.len()];
        cast($isa, $floats[..].into(), view_mut(&mut got, &[$floats.len()])).unwrap();
        let want: Vec<$integer> = $floats.iter().map(|&x| x as $integer).collect();
        assert!(got == want, "to {} on {}", stringify!($integer), $isa);
    )*};
}

#[test]
fn floats_become_integers_as_in_rust() {
    // In the order of their bits, long runs of these floats fit an `i32`, and long runs do not.
    let mut doubles: Vec<f64> =
        (0..=u32::MAX).step_by(400_009).map(|bits| f32::from_bits(bits).into()).collect();
    for power in [7, 8, 15, 16, 31, 32, 63, 64] {
        for nudge in [-128.0, -1.0, -0.5, 0.0, 0.5, 1.0] {
            let edge = 2f64.powi(power) + nudge;
            doubles.extend([edge, -edge, f64::NAN]);
            doubles.extend([-1.5; 300]);
        }
    }
    doubles.extend([f64::INFINITY, f64::NEG_INFINITY]);
    let singles: Vec<f32> = doubles.iter().map(|&x| x as f32).collect();

    for isa in Isa::available() {
        check_truncations!(isa, singles, [i8, u8, i16, u16, i32, u32, i64, u64]);
        check_truncations!(isa, doubles, [i8, u8, i16, u16, i32, u32, i64, u64]);
    }
}

#[test]
fn casts_between_any_layouts() {
    check(100, |isa, dice| {
        let shape = dice.shape(3, 6000);
        let bytes = dice.array(&shape, |dice| dice.below(256) as u8);
        let mut floats = dice.blank::<f32>(&shape);
        let mut halves = dice.blank::<f16>(&shape);
        let mut integers = dice.blank::<i64>(&shape);

        cast(isa, bytes.view(), floats.view_mut()).unwrap();
        cast(isa, floats.view(), halves.view_mut()).unwrap();
        cast(isa, halves.view(), integers.view_mut()).unwrap();
        assert!(bytes.to_vec().into_iter().map(i64::from).eq(integers.to_vec()));
    });
}
