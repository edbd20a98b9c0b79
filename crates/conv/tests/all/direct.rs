//! Every kernel but Winograd's gives the bits of the plain loop.

use bandwise_conv::Geometry;
use bandwise_simd::Isa;
use proptest::prelude::*;

use crate::case::{Case, Epilogue, bits};
use crate::regions::{Arrangement, Order, Orders};
use crate::strategies::{arrangements, cases, config, epilogues, paddings};

/// Asserts that the case has the plain loop's bits, or is refused where that has no output.
fn assert_exact(case: &Case, isas: impl IntoIterator<Item = Isa>, arrangement: Arrangement) {
    let want = case.reference().map(|values| bits(&values));
    for isa in isas {
        let got = case.compute(isa, arrangement).map(|values| bits(&values));
        assert!(got == want, "{isa}");
    }
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn direct_equals_the_plain_loop_however_it_is_cut(
        case in cases(),
        arrangement in arrangements(),
    ) {
        assert_exact(&case, Isa::available(), arrangement);
    }
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn blurs_of_large_images_equal_the_plain_loop(
        case in cases(),
        channels in 1usize..5,
        arrangement in arrangements(),
    ) {
        let stride = [case.geometry.stride[0], 1];
        let case = Case {
            inputs: channels,
            outputs: channels,
            size: [4 * case.size[0], 50 * case.size[1]],
            geometry: case.geometry.stride(stride).groups(channels).transposed(false),
            ..case
        };
        assert_exact(&case, [Isa::best()], arrangement);
    }

    #[test]
    fn few_outputs_equal_the_plain_loop(
        case in cases(),
        outputs in 1usize..5,
        arrangement in arrangements(),
    ) {
        let case = Case {
            inputs: case.inputs.min(20),
            outputs,
            size: [case.size[0], 6 * case.size[1]],
            geometry: case.geometry.groups(1),
            ..case
        };
        assert_exact(&case, Isa::available(), arrangement);
    }

    #[test]
    fn stems_equal_the_plain_loop(
        case in cases(),
        [inputs, outputs] in [1usize..5, 5usize..70],
        has_bias in any::<bool>(),
        arrangement in arrangements(),
    ) {
        let case = Case {
            inputs,
            outputs,
            size: [10 + case.size[0], 40 + case.size[1]],
            geometry: case.geometry.groups(1).transposed(false),
            epilogue: if has_bias { Epilogue::BiasRelu } else { Epilogue::None },
            ..case
        };
        assert_exact(&case, Isa::available(), arrangement);
        assert_exact(&case, Isa::available(), Arrangement::WHOLE);
    }

    #[test]
    fn row_major_images_equal_the_plain_loop(
        case in cases(),
        width in 44usize..100,
        arrangement in arrangements(),
    ) {
        let geometry = case.geometry.transposed(false);
        let case = Case { size: [case.size[0].min(5), width], geometry, ..case };
        let residual = arrangement.orders.residual;
        let orders = Orders { residual, ..Orders::all(Order::ChannelsFirst) };
        assert_exact(&case, Isa::available(), Arrangement { orders, ..arrangement });
    }

    #[test]
    fn phases_as_channels_equal_the_plain_loop(
        case in cases(),
        taps_per_phase in [1usize..4, 1..4],
        outputs in 1usize..8,
        extra_columns in prop_oneof![Just(0), 50usize..120],
        arrangement in arrangements(),
    ) {
        let stride = case.geometry.stride;
        let case = Case {
            inputs: case.inputs.min(9),
            outputs,
            size: [2 * case.size[0], 3 * case.size[1] + extra_columns],
            kernel: [taps_per_phase[0] * stride[0], taps_per_phase[1] * stride[1]],
            geometry: Geometry::new().stride(stride).transposed(true),
            ..case
        };
        assert_exact(&case, Isa::available(), arrangement);
    }

    #[test]
    fn sliding_depthwise_windows_equal_the_plain_loop(
        (channels, size) in prop_oneof![
            (2usize..170, [1usize..9, 4..20]),
            (2usize..20, [1usize..12, 50..130]),
        ],
        kernel in [(1usize..8).boxed(), (1usize..4).prop_map(|half| 2 * half + 1).boxed()],
        stride in [1usize..3, 1..3],
        dilation in prop_oneof![Just([1, 1]), [1usize..4, 1..5]],
        padding in paddings(5),
        epilogue in epilogues(),
        arrangement in arrangements(),
    ) {
        let case = Case {
            inputs: channels,
            outputs: channels,
            size,
            kernel,
            geometry: Geometry::new().stride(stride).dilation(dilation).groups(channels),
            padding,
            allows_winograd: false,
            epilogue,
            missing: None,
        };
        assert_exact(&case, Isa::available(), arrangement);
        assert_exact(&case, Isa::available(), Arrangement::WHOLE);
    }

    #[test]
    fn widely_dilated_windows_equal_the_plain_loop(
        (groups, group_inputs, group_outputs) in
            (1usize..3, prop_oneof![2usize..9, 300usize..400], 1usize..30),
        size in [1usize..14, 1usize..14],
        kernel in [1usize..4, 1..4],
        [stride, dilation] in [[1usize..3, 1..3], [4..9, 4..9]],
        padding in [[4usize..12, 4..12], [4..12, 4..12]],
        arrangement in arrangements(),
    ) {
        let case = Case {
            inputs: groups * group_inputs,
            outputs: groups * group_outputs,
            size,
            kernel,
            geometry: Geometry::new().stride(stride).dilation(dilation).groups(groups),
            padding,
            allows_winograd: false,
            epilogue: Epilogue::BiasResidualRelu,
            missing: None,
        };
        assert_exact(&case, [Isa::best()], arrangement);
    }
}

#[test]
fn planes_take_many_blocks_and_leave_out_padding() {
    let direct = |inputs, outputs, size| Case {
        allows_winograd: false,
        ..Case::three_by_three(inputs, outputs, size)
    };
    let doubling = Geometry::new().stride([2, 2]).transposed(true);
    let cases = [
        direct(24, 2, [20, 200]),
        direct(1, 40, [20, 100]),
        direct(4, 8, [24, 600]),
        direct(500, 1, [12, 60]),
        Case { geometry: doubling, ..direct(24, 1, [12, 200]).with_window(6, 1) },
        Case { geometry: doubling, ..direct(24, 3, [12, 200]).with_window(4, 1) },
        Case { geometry: Geometry::new().groups(90), ..direct(90, 90, [14, 16]) },
        Case {
            geometry: Geometry::new().dilation([6, 6]),
            padding: [[6; 2]; 2],
            ..direct(5, 3, [9, 40])
        },
    ];
    for case in &cases {
        for order in [Order::ChannelsLast, Order::ChannelsFirst] {
            let arrangement = Arrangement { orders: Orders::all(order), ..Arrangement::WHOLE };
            assert_exact(case, [Isa::best()], arrangement);
        }
    }
}

#[test]
fn long_sums_wide_rows_and_vast_kernels_equal_the_plain_loop() {
    let long_sums = Case { kernel: [1, 2], ..Case::three_by_three(800, 90, [3, 4]) };
    let wide_rows = Case { kernel: [2, 3], ..Case::three_by_three(3, 5, [19, 3000]) };
    let vast_kernel = Case { kernel: [1, 4198], ..Case::three_by_three(2, 3, [2, 4200]) };
    for case in [long_sums, wide_rows, vast_kernel] {
        let case = Case { padding: [[0, 1]; 2], allows_winograd: false, ..case };
        for order in [Order::ChannelsLast, Order::ChannelsFirst] {
            let arrangement = Arrangement { orders: Orders::all(order), ..Arrangement::WHOLE };
            assert!(case.compute(Isa::best(), arrangement) == case.reference(), "{case:?}");
        }
    }
}
