//! Resizing, checked against its definition and against values from ONNX Runtime.

use std::fmt::Debug;

use bandwise_band::{
    Coordinates, Interpolation, Origins, Resize, ResizeOptions, ResizeTaps, Rounding,
};
use bandwise_simd::Isa;
use bandwise_storage::Element;
use proptest::prelude::*;

use crate::common::{Memory, Owned, Placement, label, placement, seeded, shifted};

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
    let coordinates = prop::sample::select(COORDINATES.to_vec());
    (interpolation, coordinates, any::<bool>()).prop_map(|(interpolation, coordinates, exclude)| {
        ResizeOptions::new(interpolation).coordinates(coordinates).exclude_outside(exclude)
    })
}

/// A number of channels. Half are small, since small pixels have loops of their own.
fn channels() -> impl Strategy<Value = usize> {
    prop_oneof![1..5_usize, 5..40_usize]
}

/// A pseudo-random number from -1 to 1 for each index.
fn noise(index: [usize; 4]) -> f32 {
    let top_24_bits = label(index).wrapping_mul(0x9E37_79B9) >> 8;
    top_24_bits as f32 / (1 << 23) as f32 - 1.0
}

/// The whole output, computed in row-major order without vectors.
fn whole_output<T: Element>(
    resize: &Resize,
    [images, channels]: [usize; 2],
    value: impl Fn([usize; 4]) -> T,
) -> Owned<T> {
    let [input_rows, input_columns] = resize.input_size();
    let [rows, columns] = resize.output_size();
    let input = Owned::new([images, channels, input_rows, input_columns], Memory::ROW_MAJOR, value);
    let mut output = Owned::zeros([images, channels, rows, columns], Memory::ROW_MAJOR);
    resize.compute(Isa::PORTABLE, input.view(), output.view_mut(), Origins::default()).unwrap();
    output
}

/// The whole output for one image of one channel, whose pixels are `value(row, column)`.
fn resized_plane<T: Element>(resize: &Resize, value: impl Fn(usize, usize) -> T) -> Vec<T> {
    whole_output(resize, [1, 1], |[_, _, row, column]| value(row, column)).view().to_vec()
}

/// Computes a region from just the input that it needs, on each instruction set.
fn check_region<T: Element>(
    resize: &Resize,
    [images, channels]: [usize; 2],
    placement: Placement,
    value: impl Fn([usize; 4]) -> T,
    expected: impl Fn([usize; 4]) -> T,
) {
    let [height, width] = resize.output_size();
    let rows = placement.rows.range_in(height);
    let columns = placement.columns.range_in(width);
    let input_rows = resize.input_rows(rows.clone());
    let input_columns = resize.input_columns(columns.clone());
    let origins =
        Origins::new([input_rows.start, input_columns.start], [rows.start, columns.start]);

    let input_shape = [images, channels, input_rows.len(), input_columns.len()];
    let output_shape = [images, channels, rows.len(), columns.len()];
    let input = Owned::new(input_shape, placement.input_memory, |index| {
        value(shifted(index, origins.input))
    });
    for isa in Isa::available() {
        let mut output = Owned::zeros(output_shape, placement.output_memory);
        resize.compute(isa, input.view(), output.view_mut(), origins).unwrap();
        output.assert_holds(|index| expected(shifted(index, origins.output)));
    }
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn upsampling_repeats_pixels(
        images in 1..3_usize,
        channels in channels(),
        input_size in [1..4_usize, 1..24_usize],
        [down, across] in [1..4_usize, 1..10_usize],
        placement in placement(),
    ) {
        let resize = Resize::upsample(input_size, [down, across])?;
        let repeated = |[image, channel, row, column]: [usize; 4]| {
            label([image, channel, row / down, column / across])
        };
        check_region(&resize, [images, channels], placement, label, repeated);

        let byte_label = |index| label(index) as u8;
        let repeated_byte = |index| repeated(index) as u8;
        check_region(&resize, [images, channels], placement, byte_label, repeated_byte);
    }

    #[test]
    fn regions_strides_and_instruction_sets_give_the_same_bits(
        images in 1..3_usize,
        channels in channels(),
        input_size in [1..7_usize, 1..12_usize],
        output_size in [1..9_usize, 1..45_usize],
        options in options(),
        placement in placement(),
    ) {
        let resize = Resize::new(input_size, output_size, options)?;
        let expected = whole_output(&resize, [images, channels], noise);
        let expected = expected.view();
        check_region(&resize, [images, channels], placement, noise, |index| expected[index]);
    }

    #[test]
    fn both_axes_at_once_equal_one_after_the_other(
        [input_rows, input_columns] in [1..9_usize, 1..9_usize],
        [rows, columns] in [1..12_usize, 1..12_usize],
        options in options(),
    ) {
        // Along an axis of one pixel, these coordinates blend that pixel with itself.
        prop_assume!(options.coordinates != Coordinates::TfHalfPixelForNearest);
        let value = |index| f64::from(noise(index));

        // Each pass resizes images of one row, and keeps the other axis in their channels.
        let resize_rows = Resize::new([1, input_columns], [1, columns], options)?;
        let across = whole_output(&resize_rows, [1, input_rows], |[_, row, _, column]| {
            value([0, 0, row, column])
        });
        let resize_columns = Resize::new([1, input_rows], [1, rows], options)?;
        let down = whole_output(&resize_columns, [1, columns], |[_, column, _, row]| {
            across.view()[[0, row, 0, column]]
        });

        let resize = Resize::new([input_rows, input_columns], [rows, columns], options)?;
        let at_once = whole_output(&resize, [1, 1], value);
        at_once.assert_holds(|[_, _, row, column]| down.view()[[0, column, 0, row]]);
    }
}

proptest! {
    #![proptest_config(seeded(10))]

    #[test]
    fn long_rows_and_deep_pixels_cross_strips(placement in placement()) {
        let options = ResizeOptions::linear().coordinates(Coordinates::Asymmetric);
        // Halves of these small integers are exact.
        let ramp = |channel: usize, y: f32, x: f32| 1.0 + channel as f32 + 3.0 * y + 5.0 * x;
        let position = |output: usize, len: usize| (output as f32 / 2.0).min(len as f32 - 1.0);

        for (channels, width) in [(1, 1100), (1030, 2)] {
            let resize = Resize::new([2, width], [4, 2 * width], options)?;
            let value =
                |[_, channel, row, column]: [usize; 4]| ramp(channel, row as f32, column as f32);
            let expected = |[_, channel, row, column]: [usize; 4]| {
                ramp(channel, position(row, 2), position(column, width))
            };
            check_region(&resize, [1, channels], placement, value, expected);
        }
    }
}

/// The choice whose `Debug` form is `name`.
fn named<T: Copy + Debug>(choices: &[T], name: &str) -> Option<T> {
    choices.iter().copied().find(|choice| format!("{choice:?}") == name)
}

/// The options and the expected output on one line of `resize_cases.txt`.
fn parse_case(line: &str) -> (ResizeOptions, Vec<f32>) {
    let words: Vec<&str> = line.split(' ').collect();
    let [coordinates, method, exclude_outside, scale, outputs @ ..] = words.as_slice() else {
        panic!("the case {line:?} is too short");
    };

    let interpolation = if let Some(rounding) = named(&ROUNDINGS, method) {
        Interpolation::Nearest(rounding)
    } else if *method == "Linear" {
        Interpolation::Linear
    } else {
        Interpolation::Cubic(method.parse().unwrap())
    };
    let mut options = ResizeOptions::new(interpolation)
        .coordinates(named(&COORDINATES, coordinates).unwrap())
        .exclude_outside(*exclude_outside == "1");
    if *scale != "-" {
        options = options.scales([1.0, scale.parse::<f32>().unwrap().into()]);
    }
    (options, outputs.iter().map(|word| word.parse().unwrap()).collect())
}

#[test]
fn every_mode_agrees_with_onnx_runtime() {
    let row = [3.0, -1.0, 4.0, 1.0, -5.0, 9.0, 2.0_f32];
    for line in include_str!("resize_cases.txt").lines().filter(|line| !line.starts_with('#')) {
        let (options, expected) = parse_case(line);
        let resize = Resize::new([1, row.len()], [1, expected.len()], options).unwrap();
        let actual = resized_plane(&resize, |_, column| row[column]);
        for (value, expected) in actual.iter().zip(expected) {
            assert!((value - expected).abs() < 1e-4, "{line}: {actual:?}");
        }
    }
}

#[test]
fn a_scale_that_f32_cannot_hold_still_lands_on_pixels() {
    let options = ResizeOptions::nearest().scales([1.0, 0.6_f32.into()]);
    let resize = Resize::new([1, 7], [1, 4], options).unwrap();
    assert_eq!(resized_plane(&resize, |_, column| column as i64), [0, 1, 3, 5]);
}

#[test]
fn an_upsampling_larger_than_the_caches_repeats_each_pixel() {
    let value = |row: usize, column: usize| (1000 * row + column) as i64;
    let resize = Resize::upsample([201, 701], [4, 3]).unwrap();
    let output = resized_plane(&resize, value);

    let width = 2103;
    assert_eq!(output.len(), 804 * width);
    for (row, pixels) in output.chunks(width).enumerate() {
        for (column, &pixel) in pixels.iter().enumerate() {
            assert_eq!(pixel, value(row / 4, column / 3));
        }
    }
}

#[test]
fn a_nan_does_not_spread_along_an_axis_that_keeps_its_size() {
    let resize = Resize::new([3, 2], [3, 4], ResizeOptions::cubic()).unwrap();
    let output = resized_plane(&resize, |row, _| if row == 1 { f32::NAN } else { 1.0 });
    for (row, pixels) in output.chunks(4).enumerate() {
        assert!(pixels.iter().all(|pixel| pixel.is_nan() == (row == 1)));
    }
}

#[test]
fn taps_are_refused_outside_the_output() {
    let error = ResizeTaps::new(2, 4, ResizeOptions::linear(), 3..5).unwrap_err();
    assert_eq!(error.to_string(), "resize: pixels 3..5 are not among the output's 4");
    assert!(ResizeTaps::new(0, 4, ResizeOptions::linear(), 0..4).is_err());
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
