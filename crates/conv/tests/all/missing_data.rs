//! Pixels that mark missing data spoil only the outputs that read them.

use bandwise_conv::{Convolution, Filter, Geometry, Method, Patch, Target};
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};
use proptest::prelude::*;

use crate::case::{Case, Epilogue, INPUT, WEIGHT, bits, indices, value};
use crate::regions::Arrangement;
use crate::strategies::{arrangements, config, epilogues, paddings};
use crate::winograd::tolerance;

const MARKS: [f32; 7] = [f32::NAN, f32::INFINITY, -9999.0, 65535.0, 1e20, -1e36, 0.0];

fn is_same(one: f32, other: f32) -> bool {
    one.to_bits() == other.to_bits() || (one.is_nan() && other.is_nan())
}

fn assert_errors_follow_what_is_read(case: &Case, arrangement: Arrangement) {
    let whole = case.compute(Isa::best(), Arrangement::WHOLE).unwrap();
    let largest_inputs = case.largest_inputs();
    for (index, want) in case.reference().unwrap().into_iter().enumerate() {
        let got = whole[index];
        let largest_input = largest_inputs[index % largest_inputs.len()];
        // The bias and the residual are rounded too.
        let tolerance = tolerance(case) * largest_input + 1e-6;
        let is_close = want.is_finite() && (got - want).abs() <= tolerance;
        assert!(is_same(got, want) || is_close, "output {index} is {got}, not {want}");
    }

    for isa in Isa::available() {
        let in_pieces = case.compute(isa, arrangement).unwrap();
        assert!(in_pieces.iter().zip(&whole).all(|(&one, &other)| is_same(one, other)), "{isa}");
    }
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn marks_reach_only_the_outputs_that_read_them(
        ([inputs, outputs], side, stride) in prop_oneof![
            ([12usize..40, 1usize..70], Just(3), Just(1)),
            ([20usize..40, 17usize..50], 3usize..5, Just(2)),
            ([3usize..20, 1usize..40], 5usize..8, Just(2)),
            ([3usize..20, 1usize..30], 4usize..10, Just(1)),
        ],
        size in [26usize..36, 26usize..40],
        padding in paddings(4),
        epilogue in epilogues(),
        mark in prop::sample::select(&MARKS),
        arrangement in arrangements(),
    ) {
        let layer = Case::three_by_three(inputs, outputs, size).with_window(side, stride);
        let case = Case { padding, epilogue, missing: Some(mark), ..layer };
        prop_assume!(case.method() == Method::Winograd);
        assert_errors_follow_what_is_read(&case, arrangement);
    }
}

#[test]
fn filters_that_are_transformed_as_they_go_are_guarded_too() {
    for mark in [f32::NAN, -9999.0] {
        let case = Case { missing: Some(mark), ..Case::three_by_three(90, 70, [14, 23]) };
        assert_eq!(case.method(), Method::Winograd);
        assert_errors_follow_what_is_read(&case, Arrangement::IN_PIECES);
    }
}

#[test]
fn windows_of_zeros_get_exact_sums_and_their_tiles_keep_winograds_method() {
    // The zeros cover the inputs from row 9 to 21 and from column 14 on. So in the tile of outputs
    // at row 8 and column 12, the windows from row 10 on in column 15 hold nothing else.
    const SIDE: usize = 28;
    for epilogue in [Epilogue::None, Epilogue::BiasResidualRelu, Epilogue::BiasReluResidual] {
        let layer = Case::three_by_three(20, 37, [SIDE; 2]);
        let case = Case { missing: Some(0.0), epilogue, ..layer };
        let got = bits(&case.compute(Isa::best(), Arrangement::IN_PIECES).unwrap());
        let plain = bits(&case.reference().unwrap());
        let is_plain_sum = |row: usize, column: usize| {
            (row * SIDE + column..got.len()).step_by(SIDE * SIDE).all(|at| got[at] == plain[at])
        };
        assert!(is_plain_sum(10, 15) && is_plain_sum(11, 15), "{epilogue:?}");
        assert!(!is_plain_sum(8, 12), "{epilogue:?}");
        assert_errors_follow_what_is_read(&case, Arrangement::IN_PIECES);
    }
}

#[test]
fn lines_are_guarded_too() {
    for mark in MARKS {
        for (taps, dilation) in [(3, 1), (5, 2), (7, 3)] {
            let case = Case { missing: Some(mark), ..Case::line(33, 32, 140, taps, dilation) };
            assert_eq!(case.method(), Method::Winograd);
            assert_errors_follow_what_is_read(&case, Arrangement::IN_PIECES);
        }
    }
}

#[test]
fn outputs_are_finite_wherever_the_plain_sum_is() {
    const SHAPE: [usize; 3] = [16, 24, 24];
    for (input_scale, weight_scale) in [(1e37, 1e-3), (1e18, 1e18), (1e-3, 1e38)] {
        let image: Vec<f32> = indices(&SHAPE.map(|len| 0..len))
            .map(|index| value(INPUT, index) * input_scale)
            .collect();
        let weights: Vec<f32> = indices(&[0..16, 0..16, 0..9])
            .map(|index| value(WEIGHT, index) * weight_scale)
            .collect();
        let weights = View::from_slice(&weights, &[16, 16, 3, 3]).unwrap();
        let filter = Filter::new(weights, Geometry::new()).unwrap();
        let layer = Convolution::new(&filter, [24, 24], [[1; 2]; 2]).unwrap();
        assert_eq!(layer.method(), Method::Winograd);

        let compute = |layer: Convolution<'_>| {
            let mut result = vec![0.0; image.len()];
            let input = Patch::new(View::from_slice(&image, &SHAPE).unwrap());
            let target = Target::new(ViewMut::from_slice(&mut result, &SHAPE).unwrap());
            let mut scratch = vec![0.0; layer.scratch_len(SHAPE)];
            layer.compute(Isa::best(), &[input], target, &mut scratch).unwrap();
            result
        };
        let plain = compute(layer.winograd(false));
        assert!(plain.iter().all(|sum| sum.is_finite()));
        assert!(compute(layer) == plain, "inputs of {input_scale:e}, weights of {weight_scale:e}");
    }
}
