//! Convolutions against a plain loop, and regions against the whole.

mod case;
mod missing_data;
mod narrow;
mod winograd_error;

use bandwise_conv::{Convolution, Filter, Geometry, Method, Patch, Target};
use bandwise_simd::{Activation, Isa};
use bandwise_view::{Layout, View, ViewMut};
use case::{Case, Way};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn ways() -> impl Strategy<Value = Way> {
    let channels_last = || proptest::bool::weighted(0.8);
    (
        [0usize..99, 0..99, 0..99],
        0usize..99,
        [channels_last(), channels_last(), channels_last()],
        any::<bool>(),
    )
        .prop_map(|(cuts, input_cut, channels_last, rolling)| Way {
            cuts,
            input_cut,
            channels_last,
            rolling,
        })
}

fn cases() -> impl Strategy<Value = Case> {
    let channels = prop_oneof![
        (Just(1), 1usize..40, 1usize..80),
        (2usize..90, Just(1), Just(1)),
        (2usize..4, 1usize..6, 1usize..20),
        (4usize..30, 1usize..6, 1usize..5),
        (1usize..5, Just(1), Just(1)),
    ];
    let step = || [1usize..4, 1..4];
    let window = (
        [1usize..5, 1..5],
        step(),
        prop_oneof![Just([1, 1]), step()],
        [[0usize..4, 0..4], [0..4, 0..4]],
    );
    (channels, [1usize..11, 1..14], window, proptest::bool::weighted(0.3), 0u8..4).prop_map(
        |(
            (groups, inputs, outputs),
            size,
            (kernel, stride, dilation, padding),
            transposed,
            epilogue,
        )| Case {
            channels: [groups * inputs, groups * outputs],
            size,
            kernel,
            geometry: Geometry::new()
                .stride(stride)
                .dilation(dilation)
                .groups(groups)
                .transposed(transposed),
            padding,
            winograd: false,
            epilogue,
            missing: None,
        },
    )
}

fn three_by_three(
    channels: [usize; 2],
    size: [usize; 2],
    padding: [[usize; 2]; 2],
    epilogue: u8,
) -> Case {
    Case {
        channels,
        size,
        kernel: [3, 3],
        geometry: Geometry::new(),
        padding,
        winograd: true,
        epilogue,
        missing: None,
    }
}

fn assert_winograd_is_close_and_steady(case: &Case, way: Way) {
    let whole = case.compute(Isa::best(), Way::WHOLE).unwrap();
    // Errors add as the root of the number of 3×3 kernels' worth of taps.
    let kernels = (case.channels[0] * case.kernel[0] * case.kernel[1]) as f32 / 9.0;
    for (got, want) in whole.iter().zip(case.reference().unwrap()) {
        assert!((got - want).abs() < 8e-5 * kernels.sqrt(), "{got} is not {want}");
    }
    for isa in Isa::available() {
        assert!(bits(&case.compute(isa, way).unwrap()) == bits(&whole), "{isa}");
    }
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn direct_equals_the_plain_loop_however_it_is_cut(case in cases(), way in ways()) {
        let want = case.reference().map(|values| bits(&values));
        for isa in Isa::available() {
            prop_assert!(case.compute(isa, way).map(|values| bits(&values)) == want, "{isa}");
        }
    }
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn blurs_of_large_images_equal_the_plain_loop(case in cases(), channels in 1usize..5, way in ways()) {
        let geometry = case.geometry.stride([case.geometry.stride[0], 1]).groups(channels).transposed(false);
        let case = Case { channels: [channels; 2], size: [4 * case.size[0], 50 * case.size[1]], geometry, ..case };
        let want = case.reference().map(|values| bits(&values));
        prop_assert!(case.compute(Isa::best(), way).map(|values| bits(&values)) == want);
    }

    #[test]
    fn phases_as_channels_equal_the_plain_loop(case in cases(), taps in [1usize..4, 1..4], outputs in 1usize..8, way in ways()) {
        let geometry = Geometry::new().stride(case.geometry.stride).transposed(true);
        let kernel = [0, 1].map(|axis| taps[axis] * geometry.stride[axis]);
        let size = [2 * case.size[0], 3 * case.size[1]];
        let case = Case { channels: [case.channels[0].min(9), outputs], size, kernel, geometry, ..case };
        let want = case.reference().map(|values| bits(&values));
        for isa in Isa::available() {
            prop_assert!(case.compute(isa, way).map(|values| bits(&values)) == want, "{isa}");
        }
    }

    #[test]
    fn sliding_depthwise_windows_equal_the_plain_loop(
        (channels, size) in prop_oneof![(2usize..170, [1usize..9, 4..20]), (2usize..20, [1usize..12, 50..130])],
        kernel in [(1usize..8).boxed(), (1usize..4).prop_map(|half| 2 * half + 1).boxed()],
        stride in [1usize..3, 1..3],
        padding in [[0usize..5, 0..5], [0..5, 0..5]],
        epilogue in 0u8..4,
        way in ways(),
    ) {
        let (geometry, channels) = (Geometry::new().stride(stride).groups(channels), [channels; 2]);
        let case = Case { channels, size, kernel, geometry, padding, winograd: false, epilogue, missing: None };
        let want = case.reference().map(|values| bits(&values));
        for isa in Isa::available() {
            for way in [way, Way::WHOLE] {
                prop_assert!(case.compute(isa, way).map(|values| bits(&values)) == want, "{isa}");
            }
        }
    }

    #[test]
    fn widely_dilated_windows_equal_the_plain_loop(
        (groups, inputs, outputs) in (1usize..3, prop_oneof![2usize..9, 300usize..400], 1usize..30),
        size in [1usize..14, 1usize..14],
        kernel in [1usize..4, 1..4],
        [stride, dilation] in [[1usize..3, 1..3], [4..9, 4..9]],
        padding in [[4usize..12, 4..12], [4..12, 4..12]],
        way in ways(),
    ) {
        let geometry = Geometry::new().stride(stride).dilation(dilation).groups(groups);
        let channels = [groups * inputs, groups * outputs];
        let case = Case { channels, size, kernel, geometry, padding, winograd: false, epilogue: 2, missing: None };
        let want = case.reference().map(|values| bits(&values));
        prop_assert!(case.compute(Isa::best(), way).map(|values| bits(&values)) == want);
    }

    #[test]
    fn winograd_is_close_and_has_the_same_bits_however_it_is_cut(
        channels in [12usize..50, 1usize..90],
        size in [12usize..24, 12usize..30],
        padding in [[0usize..3, 0..3], [0..3, 0..3]],
        epilogue in 0u8..4,
        way in ways(),
    ) {
        let case = three_by_three(channels, size, padding, epilogue);
        prop_assume!(case.method() == Method::Winograd);
        assert_winograd_is_close_and_steady(&case, way);
    }

    #[test]
    fn winograd_in_phases_is_close_and_has_the_same_bits_however_it_is_cut(
        (channels, side, stride) in prop_oneof![
            ([20usize..45, 17usize..70], 3usize..5, Just(2)),
            ([3usize..40, 1usize..50], 5usize..8, Just(2)),
            ([3usize..20, 1usize..30], 4usize..10, Just(1)),
        ],
        size in [26usize..44, 26usize..50],
        padding in [[0usize..4, 0..4], [0..4, 0..4]],
        epilogue in 0u8..4,
        way in ways(),
    ) {
        let (kernel, geometry) = ([side; 2], Geometry::new().stride([stride; 2]));
        let case = Case { kernel, geometry, ..three_by_three(channels, size, padding, epilogue) };
        prop_assume!(case.method() == Method::Winograd);
        assert_winograd_is_close_and_steady(&case, way);
    }
}

#[test]
fn large_filters_are_transformed_as_they_go() {
    let way = Way { cuts: [1, 5, 3], input_cut: 37, channels_last: [true; 3], rolling: true };
    for (channels, size) in [([130, 150], [7, 7]), ([90, 70], [8, 15]), ([70, 81], [35, 33])] {
        let case = three_by_three(channels, size, [[1; 2]; 2], 2);
        assert_eq!(case.method(), Method::Winograd);
        assert_winograd_is_close_and_steady(&case, way);
    }
    let strided = [(3, [63, 64]), (4, [24, 33]), (5, [15, 16]), (6, [16, 17]), (7, [24, 23])];
    let large = [4, 5, 6, 7, 8, 9].map(|side| (side, [12, 15], 1));
    for (side, size, stride) in strided.map(|(side, size)| (side, size, 2)).into_iter().chain(large)
    {
        let (kernel, geometry) = ([side; 2], Geometry::new().stride([stride; 2]));
        let case = Case {
            kernel,
            geometry,
            ..three_by_three([70, 81], size, [[(side - 1) / 2; 2]; 2], 2)
        };
        assert_eq!(case.method(), Method::Winograd, "{side}");
        assert_winograd_is_close_and_steady(&case, way);
    }
}

#[test]
fn long_sums_wide_rows_and_vast_kernels_equal_the_plain_loop() {
    let sizes =
        [([800, 90], [3, 4], [1, 2]), ([3, 5], [19, 3000], [2, 3]), ([2, 3], [2, 4200], [1, 4198])];
    for (channels, size, kernel) in sizes {
        let case =
            Case { kernel, winograd: false, ..three_by_three(channels, size, [[0, 1]; 2], 2) };
        for channels_last in [[true; 3], [false; 3]] {
            let got = case.compute(Isa::best(), Way { channels_last, ..Way::WHOLE });
            assert!(got == case.reference(), "{case:?}");
        }
    }
}

#[test]
fn late_activations_follow_every_method() {
    for (groups, winograd) in [(1, true), (1, false), (20, false)] {
        let case = Case {
            geometry: Geometry::new().groups(groups),
            winograd,
            ..three_by_three([20, 20], [12, 40], [[1; 2]; 2], 4)
        };
        let got = case.compute(Isa::best(), Way { cuts: [1, 3, 9], ..Way::WHOLE }).unwrap();
        assert!(
            got.iter().zip(case.reference().unwrap()).all(|(got, want)| (got - want).abs() < 1e-3)
        );
    }
}

#[test]
fn an_outline_takes_only_a_filter_of_its_shape_and_geometry() {
    let filter = |shape: [usize; 4], geometry| {
        let weights = vec![1.0; shape.iter().product()];
        Filter::new(View::from_slice(&weights, &shape).unwrap(), geometry).unwrap()
    };
    let (shape, plain) = ([16, 16, 3, 3], Geometry::new());
    let (own, twin) = (filter(shape, plain), filter(shape, plain));
    let layer = Convolution::new(&own, [16, 16], [[1, 1]; 2]).unwrap();
    assert_eq!(layer.outline().with(&twin).method(), Method::Winograd);
    assert_eq!(layer.winograd(false).outline().with(&twin).method(), Method::Direct);
    for other in [
        filter([32, 16, 3, 3], plain),
        filter([16, 32, 3, 3], plain),
        filter([16, 16, 3, 1], plain),
        filter([16, 1, 3, 3], plain.groups(16)),
        filter(shape, plain.stride([1, 2])),
        filter(shape, plain.dilation([2, 1])),
        filter(shape, plain.transposed(true)),
    ] {
        assert!(std::panic::catch_unwind(|| layer.outline().with(&other).method()).is_err());
    }
}

#[test]
fn errors_name_the_values() {
    let zeros = [0.0; 400];
    let view = |shape: &[usize]| View::from_slice(&zeros[..shape.iter().product()], shape).unwrap();
    let refusal = |geometry| Filter::new(view(&[8, 3, 3, 3]), geometry).unwrap_err().to_string();
    assert!(refusal(Geometry::new().groups(3)).contains("3 groups"));
    assert!(refusal(Geometry::new().stride([0, 1])).contains("stride [0, 1]"));
    let filter = Filter::new(view(&[8, 3, 3, 3]), Geometry::new()).unwrap();
    assert!(Convolution::new(&filter, [2, 9], [[0; 2]; 2]).is_err());
    let layer =
        Convolution::new(&filter, [5, 5], [[0; 2]; 2]).unwrap().activation(Activation::Relu);
    let refusal = |input: &[usize], origin, scratch: usize| {
        let mut out = [0.0; 72];
        let target = Target::new(ViewMut::from_slice(&mut out, &[8, 3, 3]).unwrap()).at(origin);
        layer
            .compute(Isa::best(), &[Patch::new(view(input))], target, &mut vec![0.0; scratch])
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        refusal(&[4, 5, 5], [0; 3], 9999),
        "conv: the input has 4 channels, but the weights expect 3"
    );
    assert!(refusal(&[3, 4, 5], [0; 3], 9999).contains("rows 0..5"));
    assert!(refusal(&[3, 5, 5], [0, 1, 0], 9999).contains("not part of the output"));
    assert!(refusal(&[3, 5, 5], [0; 3], 9).contains("scratch"));
}

#[test]
fn sizes_and_strides_that_reach_no_memory_may_be_vast() {
    let ones = |shape: &[usize]| View::scalar(&1.0).stretch(shape).unwrap();
    let filter = Filter::new(ones(&[16, 16, 3, 3]), Geometry::new()).unwrap();
    let layer = Convolution::new(&filter, [32, 32], [[1; 2]; 2]).unwrap();
    assert_eq!(layer.method(), Method::Winograd);
    let scratch_len = |side, patches| layer.channels_last_scratch_len([16, side, side], patches);
    assert_eq!(scratch_len(usize::MAX, usize::MAX), scratch_len(32, 16));

    // An image of one pixel, and one of no columns.
    for (rows, columns, sum) in [(1, 1, 16.0), (3, 0, 0.0)] {
        let padding = [[usize::from(rows == 1); 2], [1, 2 - columns]];
        let layer = Convolution::new(&filter, [rows, columns], padding).unwrap();
        let layout = Layout::new(&[16, rows, columns], &[1, isize::MAX, isize::MIN], 0).unwrap();
        let input = Patch::new(View::from_layout(&[1.0; 16], layout).unwrap());
        let (mut out, mut scratch) = ([f32::NAN; 16], vec![0.0; layer.scratch_len([16, 1, 1])]);
        let target = Target::new(ViewMut::from_slice(&mut out, &[16, 1, 1]).unwrap());
        layer.compute(Isa::best(), &[input], target, &mut scratch).unwrap();
        assert_eq!(out, [sum; 16]);
    }
}
