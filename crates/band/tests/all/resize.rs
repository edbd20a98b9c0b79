use bandwise_band::{Coordinates, Interpolation, Origins, Resize, ResizeOptions, Rounding};
use bandwise_simd::Isa;
use bandwise_storage::Element;
use proptest::prelude::*;

use crate::common::{Memory, Owned, Part, label, memory, part, seeded, shifted};

const COORDINATES: [Coordinates; 6] = [
    Coordinates::HalfPixel,
    Coordinates::HalfPixelSymmetric,
    Coordinates::PytorchHalfPixel,
    Coordinates::AlignCorners,
    Coordinates::Asymmetric,
    Coordinates::TfHalfPixelForNearest,
];
const ROUNDINGS: [Rounding; 4] =
    [Rounding::HalfDown, Rounding::HalfUp, Rounding::Floor, Rounding::Ceil];

fn options() -> impl Strategy<Value = ResizeOptions> {
    let interpolation = prop_oneof![
        prop::sample::select(ROUNDINGS.to_vec()).prop_map(Interpolation::Nearest),
        Just(Interpolation::Linear),
        Just(Interpolation::Cubic(-0.75)),
    ];
    (interpolation, prop::sample::select(COORDINATES.to_vec()), any::<bool>()).prop_map(
        |(interpolation, coordinates, exclude)| {
            ResizeOptions::new(interpolation).coordinates(coordinates).exclude_outside(exclude)
        },
    )
}

fn noise(index: [usize; 4]) -> f32 {
    (label(index).wrapping_mul(0x9E37_79B9) >> 8) as f32 / (1 << 23) as f32 - 1.0
}

/// The whole output, computed in row-major order without vectors.
fn whole<T: Element>(
    resize: &Resize,
    [n, c]: [usize; 2],
    value: impl Fn([usize; 4]) -> T,
) -> Owned<T> {
    let ([height, width], [rows, columns]) = (resize.input_size(), resize.output_size());
    let input = Owned::new([n, c, height, width], Memory::ROW_MAJOR, value);
    let mut output = Owned::new([n, c, rows, columns], Memory::ROW_MAJOR, |_| T::default());
    resize.compute(Isa::PORTABLE, input.view(), output.view_mut(), Origins::default()).unwrap();
    output
}

/// Computes a region from just the input that it needs, on each instruction set.
fn check_region<T: Element>(
    resize: &Resize,
    [n, c]: [usize; 2],
    (memories, parts): ([Memory; 2], [Part; 2]),
    value: impl Fn([usize; 4]) -> T,
    expected: impl Fn([usize; 4]) -> T,
) {
    let [rows, columns] = [0, 1].map(|side| parts[side].of(resize.output_size()[side]));
    let needed = [resize.input_rows(rows.clone()), resize.input_columns(columns.clone())];
    let origins = Origins::new([needed[0].start, needed[1].start], [rows.start, columns.start]);
    let shape = [n, c, needed[0].len(), needed[1].len()];
    let input = Owned::new(shape, memories[0], |at| value(shifted(at, origins.input)));
    for isa in Isa::available() {
        let mut output =
            Owned::new([n, c, rows.len(), columns.len()], memories[1], |_| T::default());
        resize.compute(isa, input.view(), output.view_mut(), origins).unwrap();
        output.assert_holds(|at| expected(shifted(at, origins.output)));
    }
}

/// Small pixels have loops of their own.
fn channels() -> impl Strategy<Value = usize> {
    prop_oneof![1..5_usize, 5..40_usize]
}

fn placement() -> impl Strategy<Value = ([Memory; 2], [Part; 2])> {
    ([memory(), memory()], [part(), part()])
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn upsampling_repeats_pixels(
        [n, c, height, width] in (1..3_usize, channels(), 1..4_usize, 1..24_usize).prop_map(<[_; 4]>::from),
        factors @ [down, across] in [1..4_usize, 1..10_usize],
        placement in placement(),
    ) {
        let resize = Resize::upsample([height, width], factors)?;
        let repeated = |[n, c, y, x]: [usize; 4]| label([n, c, y / down, x / across]);
        check_region(&resize, [n, c], placement, label, repeated);
        check_region(&resize, [n, c], placement, |at| label(at) as u8, |at| repeated(at) as u8);
    }

    #[test]
    fn regions_strides_and_instruction_sets_give_the_same_bits(
        planes in (1..3_usize, channels()).prop_map(<[_; 2]>::from),
        [from, to] in [[1..7_usize, 1..12_usize], [1..9_usize, 1..45_usize]],
        options in options(),
        placement in placement(),
    ) {
        let resize = Resize::new(from, to, options)?;
        let expected = whole(&resize, planes, noise);
        let expected = expected.view();
        check_region(&resize, planes, placement, noise, |at| expected[at]);
    }

    #[test]
    fn both_axes_at_once_equal_one_after_the_other(
        [from, to] in [[1..9_usize, 1..9_usize], [1..12_usize, 1..12_usize]],
        options in options(),
    ) {
        let value = |at| f64::from(noise(at));
        let along = |len, new_len| Resize::new([1, len], [1, new_len], options).unwrap();
        let across = whole(&along(from[1], to[1]), [1, from[0]], |[_, y, _, x]| value([0, 0, y, x]));
        let down = whole(&along(from[0], to[0]), [1, to[1]], |[_, x, _, y]| across.view()[[0, y, 0, x]]);
        // Along an axis of one pixel, these coordinates blend that pixel with itself.
        prop_assume!(options.coordinates != Coordinates::TfHalfPixelForNearest);
        whole(&Resize::new(from, to, options)?, [1, 1], value)
            .assert_holds(|[_, _, y, x]| down.view()[[0, x, 0, y]]);
    }
}

proptest! {
    #![proptest_config(seeded(10))]

    #[test]
    fn long_rows_and_deep_pixels_cross_strips(placement in placement()) {
        let options = ResizeOptions::linear().coordinates(Coordinates::Asymmetric);
        for (channels, width) in [(1, 1100), (1030, 2)] {
            let resize = Resize::new([2, width], [4, 2 * width], options)?;
            // Halves of these small integers are exact.
            let ramp = |c: usize, y: f32, x: f32| 1.0 + c as f32 + 3.0 * y + 5.0 * x;
            let half = |index: usize, len: usize| (index as f32 / 2.0).min(len as f32 - 1.0);
            let value = |[_, c, y, x]: [usize; 4]| ramp(c, y as f32, x as f32);
            let expected = |[_, c, y, x]: [usize; 4]| ramp(c, half(y, 2), half(x, width));
            check_region(&resize, [1, channels], placement, value, expected);
        }
    }
}

fn named<T: Copy + std::fmt::Debug>(choices: &[T], name: &str) -> Option<T> {
    choices.iter().copied().find(|choice| format!("{choice:?}") == name)
}

#[test]
fn every_mode_agrees_with_onnx_runtime() {
    let row = [3.0, -1.0, 4.0, 1.0, -5.0, 9.0, 2.0_f32];
    for line in include_str!("resize_cases.txt").lines().filter(|line| !line.starts_with('#')) {
        let words: Vec<_> = line.split(' ').collect();
        let interpolation = (named(&ROUNDINGS, words[1]).map(Interpolation::Nearest))
            .unwrap_or_else(|| {
                words[1].parse().map_or(Interpolation::Linear, Interpolation::Cubic)
            });
        let mut options = ResizeOptions::new(interpolation)
            .coordinates(named(&COORDINATES, words[0]).unwrap())
            .exclude_outside(words[2] == "1");
        options.scales = words[3].parse::<f32>().ok().map(|scale| [1.0, scale.into()]);
        let resize = Resize::new([1, row.len()], [1, words.len() - 4], options).unwrap();
        let got = whole(&resize, [1, 1], |at| row[at[3]]).view().to_vec();
        let expected = words[4..].iter().map(|word| word.parse::<f32>().unwrap());
        assert!(got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4), "{line}: {got:?}");
    }
}

#[test]
fn a_scale_that_f32_cannot_hold_still_lands_on_pixels() {
    let options = ResizeOptions::nearest().scales([1.0, 0.6_f32.into()]);
    let resize = Resize::new([1, 7], [1, 4], options).unwrap();
    assert_eq!(whole(&resize, [1, 1], |at| at[3] as i64).view().to_vec(), [0, 1, 3, 5]);
}

#[test]
fn an_upsampling_larger_than_the_caches_repeats_each_pixel() {
    let value = |row: usize, column: usize| (1000 * row + column) as i64;
    let resize = Resize::upsample([201, 701], [4, 3]).unwrap();
    let output = whole(&resize, [1, 1], |at| value(at[2], at[3])).view().to_vec();
    assert!(output.into_iter().eq((0..804 * 2103).map(|at| value(at / 2103 / 4, at % 2103 / 3))));
}

#[test]
fn a_nan_does_not_spread_along_an_axis_that_keeps_its_size() {
    let resize = Resize::new([3, 2], [3, 4], ResizeOptions::cubic()).unwrap();
    let output = whole(&resize, [1, 1], |at| if at[2] == 1 { f32::NAN } else { 1.0 });
    assert!(output.view().iter().enumerate().all(|(i, value)| value.is_nan() == (i / 4 == 1)));
}

#[test]
fn bad_resizes_are_refused() {
    let linear = ResizeOptions::linear();
    assert!(Resize::new([0, 2], [1, 2], linear).is_err());
    assert!(Resize::new([2, 2], [2, usize::MAX], linear).is_err());
    assert!(Resize::new([2, 2], [2, 2], linear.scales([1.0, f64::NAN])).is_err());
    assert!(Resize::new([2, 2], [2, 2], linear.scales([0.0, 1.0])).is_err());
    assert!(Resize::upsample([2, 2], [0, 1]).is_err());
    assert!(Resize::upsample([2, 2], [1, usize::MAX]).is_err());

    let resize = Resize::new([2, 2], [3, 3], linear).unwrap();
    let input = Owned::new([1, 1, 2, 2], Memory::ROW_MAJOR, label);
    let mut output = Owned::new([1, 1, 3, 3], Memory::ROW_MAJOR, label);
    let result = resize.compute(Isa::best(), input.view(), output.view_mut(), Origins::default());
    assert_eq!(
        result.unwrap_err().to_string(),
        "resize: u32 cannot be interpolated; cast to f32, or use nearest"
    );
}
