//! Winograd's method is close to the plain loop, and has the same bits however it is run.

use bandwise_conv::{Geometry, Method};
use bandwise_simd::Isa;
use proptest::prelude::*;

use crate::case::{Case, Epilogue, bits};
use crate::regions::Arrangement;
use crate::strategies::{arrangements, config, epilogues, paddings};

/// The largest error that the tests allow, for inputs of magnitude 1.
pub(crate) fn tolerance(case: &Case) -> f32 {
    // Errors add as the root of the number of 3×3 kernels' worth of taps.
    let kernels = (case.inputs * case.kernel[0] * case.kernel[1]) as f32 / 9.0;
    8e-5 * kernels.sqrt()
}

fn assert_is_close_and_reproducible(case: &Case, arrangement: Arrangement) {
    let whole = case.compute(Isa::best(), Arrangement::WHOLE).unwrap();
    for (got, want) in whole.iter().zip(case.reference().unwrap()) {
        assert!((got - want).abs() < tolerance(case), "{got} is not {want}");
    }
    for isa in Isa::available() {
        assert!(bits(&case.compute(isa, arrangement).unwrap()) == bits(&whole), "{isa}");
    }
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn winograd_is_close_and_has_the_same_bits_however_it_is_cut(
        [inputs, outputs] in [12usize..50, 1usize..90],
        size in [12usize..24, 12usize..30],
        padding in paddings(3),
        epilogue in epilogues(),
        arrangement in arrangements(),
    ) {
        let case = Case { padding, epilogue, ..Case::three_by_three(inputs, outputs, size) };
        prop_assume!(case.method() == Method::Winograd);
        assert_is_close_and_reproducible(&case, arrangement);
    }

    #[test]
    fn winograd_in_phases_is_close_and_has_the_same_bits_however_it_is_cut(
        ([inputs, outputs], side, stride) in prop_oneof![
            ([20usize..45, 17usize..70], 3usize..5, Just(2)),
            ([3usize..40, 1usize..50], 5usize..8, Just(2)),
            ([3usize..20, 1usize..30], 4usize..10, Just(1)),
        ],
        size in [26usize..44, 26usize..50],
        padding in paddings(4),
        epilogue in epilogues(),
        arrangement in arrangements(),
    ) {
        let layer = Case::three_by_three(inputs, outputs, size).with_window(side, stride);
        let case = Case { padding, epilogue, ..layer };
        prop_assume!(case.method() == Method::Winograd);
        assert_is_close_and_reproducible(&case, arrangement);
    }
}

proptest! {
    #![proptest_config(config(30))]

    #[test]
    fn winograd_along_a_line_is_close_and_has_the_same_bits_however_it_is_cut(
        [inputs, outputs] in [32usize..60, 32usize..80],
        len in 100usize..200,
        taps in 3usize..12,
        dilation in prop_oneof![Just(1), 2usize..7],
        padding in [0usize..40, 0usize..40],
        epilogue in epilogues(),
        arrangement in arrangements(),
    ) {
        let layer = Case::line(inputs, outputs, len, taps, dilation);
        let case = Case { padding: [[0; 2], padding], epilogue, ..layer };
        prop_assume!(case.method() == Method::Winograd);
        assert_is_close_and_reproducible(&case, arrangement);
    }
}

#[test]
fn phases_of_few_channels_share_their_blocks() {
    let layer = |inputs, outputs| Case::three_by_three(inputs, outputs, [26, 62]);
    for case in [
        layer(1, 70).with_window(9, 1),
        layer(2, 70).with_window(7, 1),
        layer(3, 40).with_window(5, 1),
        layer(3, 70).with_window(7, 2),
        layer(4, 70).with_window(7, 2),
        // The sums of a single panel overwrite the inputs.
        layer(4, 16).with_window(6, 2),
    ] {
        assert_eq!(case.method(), Method::Winograd, "{case:?}");
        // An input in several pieces has a block for each phase, and must give the same bits.
        assert_is_close_and_reproducible(&case, Arrangement::IN_PIECES);
    }
}

#[test]
fn long_lines_take_several_batches_and_deep_ones_several_parts() {
    let long = Case::line(32, 33, 900, 3, 1);
    let widely_dilated = Case::line(32, 32, 500, 3, 32);
    let deep = Case::line(150, 32, 70, 7, 1);
    for case in [long, widely_dilated, deep] {
        assert_eq!(case.method(), Method::Winograd, "{case:?}");
        assert_is_close_and_reproducible(&case, Arrangement::IN_PIECES);
    }
}

#[test]
fn large_filters_are_transformed_as_they_go() {
    let large = |side: usize, stride: usize, size: [usize; 2]| Case {
        padding: [[(side - 1) / 2; 2]; 2],
        ..Case::three_by_three(70, 81, size).with_window(side, stride)
    };
    let mut cases = vec![
        Case::three_by_three(130, 150, [7, 7]),
        Case::three_by_three(90, 70, [8, 15]),
        Case::three_by_three(70, 81, [35, 33]),
    ];
    for (side, size) in [(3, [63, 64]), (4, [24, 33]), (5, [15, 16]), (6, [16, 17]), (7, [24, 23])]
    {
        cases.push(large(side, 2, size));
    }
    for side in 4..=9 {
        cases.push(large(side, 1, [12, 15]));
    }

    for case in cases {
        assert_eq!(case.method(), Method::Winograd, "{case:?}");
        assert_is_close_and_reproducible(&case, Arrangement::IN_PIECES);
    }
}

#[test]
fn late_activations_follow_every_method() {
    let winograd =
        Case { epilogue: Epilogue::BiasTanhResidual, ..Case::three_by_three(20, 20, [12, 40]) };
    let direct = Case { allows_winograd: false, ..winograd.clone() };
    let depthwise = Case { geometry: Geometry::new().groups(20), ..direct.clone() };
    let arrangement = Arrangement { cuts: [1, 3, 9], ..Arrangement::WHOLE };
    let line = Case { epilogue: winograd.epilogue, ..Case::line(32, 32, 70, 5, 2) };
    let few_outputs = Case { outputs: 2, ..direct.clone() };
    let stem = Case { inputs: 3, epilogue: Epilogue::BiasTanh, ..direct.clone() };
    for case in [winograd, direct, depthwise, line, few_outputs, stem] {
        let result = case.compute(Isa::best(), arrangement).unwrap();
        for (got, want) in result.iter().zip(case.reference().unwrap()) {
            assert!((got - want).abs() < 1e-3, "{got} is not {want}");
        }
    }
}
