//! Conversions between floats and int8.

use bandwise_ops::quantization::{bounds, dequantize, look_up, quantize};
use bandwise_simd::Isa;
use bandwise_simd::int8::Levels;
use bandwise_storage::Element;

use crate::arrays::{Dice, DrawFloat, bits, check, dyn_view, dyn_view_mut, refusal};

/// Checks both conversions for one int8 type, whose least value is `min`.
fn check_conversions<T: Element + Into<i32>>(min: i32) {
    const SCALE: f32 = 0.03125;

    check(50, |isa, dice| {
        let shape = dice.shape(3, 3000);
        let zero = min + dice.below(256) as i32;
        let levels = Levels { zero, low: min + dice.pick(&[0, 40]), high: min + 255 };
        let floats = dice.array(&shape, Dice::wild_float);
        let mut quantized = dice.blank::<T>(&shape);
        let mut restored = dice.blank::<f32>(&shape);

        quantize(isa, floats.view().into(), SCALE, levels, quantized.view_mut().into()).unwrap();
        let plain_quantize = |x: f32| {
            let level = (x / SCALE).round_ties_even() + zero as f32;
            if x.is_nan() { levels.low } else { (level as i32).clamp(levels.low, levels.high) }
        };
        let want: Vec<i32> = floats.to_vec().into_iter().map(plain_quantize).collect();
        assert!(quantized.to_vec().into_iter().map(T::into).eq(want.iter().copied()));

        dequantize(isa, quantized.view().into(), SCALE, zero, restored.view_mut().into()).unwrap();
        let want: Vec<f32> = want.iter().map(|level| (level - zero) as f32 * SCALE).collect();
        assert!(restored.to_vec() == want);
    });
}

#[test]
fn conversions_equal_plain_loops_in_any_layout() {
    check_conversions::<u8>(0);
    check_conversions::<i8>(-128);
}

#[test]
fn a_table_is_indexed_by_the_bits_of_each_element() {
    check(50, |isa, dice| {
        let shape = dice.shape(3, 3000);
        let table: [u8; 256] = std::array::from_fn(|_| dice.below(256) as u8);
        let input = dice.array(&shape, |dice| dice.below(256) as i8);
        let mut output = dice.blank::<u8>(&shape);
        look_up(isa, input.view().into(), &table, output.view_mut().into()).unwrap();
        let want = input.to_vec().into_iter().map(|x| table[usize::from(x as u8)]);
        assert!(want.eq(output.to_vec()));
    });
}

#[test]
fn bounds_hold_zero_and_every_element_in_any_layout() {
    check(100, |isa, dice| {
        let shape = dice.shape(2, 500);
        let positive: DrawFloat = |dice| dice.float() + 5.0;
        let draw = dice.pick(&[Dice::float, Dice::wild_float, positive]);
        let input = dice.array(&shape, draw);
        let values = input.to_vec();

        let got = bounds(isa, input.view()).unwrap();
        if values.iter().any(|value| value.is_nan()) {
            assert_eq!(bits(&[got.low, got.high]), bits(&[f32::NAN; 2]));
        } else {
            assert_eq!(got.low, values.iter().copied().fold(0.0, f32::min));
            assert_eq!(got.high, values.iter().copied().fold(0.0, f32::max));
        }
    });
}

#[test]
fn bad_arguments_are_refused() {
    let isa = Isa::best();
    let levels = Levels { zero: 0, low: 0, high: 255 };
    let float = || dyn_view(&[1f32], &[]);
    let byte = || dyn_view(&[1u8], &[]);
    assert_eq!(
        refusal(quantize(isa, float(), 1.0, levels, dyn_view_mut(&mut [0i32], &[]))),
        "quantize: the output must hold u8 or i8, not i32"
    );
    assert_eq!(
        refusal(quantize(isa, byte(), 1.0, levels, dyn_view_mut(&mut [0u8], &[]))),
        "quantize: the input must hold f32, not u8"
    );
    let too_wide = Levels { high: 256, ..levels };
    assert_eq!(
        refusal(quantize(isa, float(), 1.0, too_wide, dyn_view_mut(&mut [0u8], &[]))),
        "quantize: the upper limit is 256, which is neither a u8 nor an i8"
    );
    assert_eq!(
        refusal(dequantize(isa, byte(), 1.0, 0, dyn_view_mut(&mut [0f64], &[]))),
        "dequantize: the output must hold f32, not f64"
    );
    let outcome = dequantize(isa, byte(), 1.0, i32::MIN, dyn_view_mut(&mut [0f32], &[]));
    assert!(refusal(outcome).contains("the zero point"));
    assert_eq!(
        refusal(look_up(isa, float(), &[0; 256], dyn_view_mut(&mut [0u8], &[]))),
        "look_up: the input must hold u8 or i8, not f32"
    );
}
