//! Seeded random cases and arrangements, for the property tests.

use bandwise_conv::Geometry;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::case::{Case, Epilogue};
use crate::regions::{Arrangement, Order, Orders};

pub(crate) fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn orders() -> impl Strategy<Value = Orders> {
    let order = || {
        proptest::bool::weighted(0.8)
            .prop_map(|is_last| if is_last { Order::ChannelsLast } else { Order::ChannelsFirst })
    };
    [order(), order(), order()].prop_map(|[input, residual, output]| Orders {
        input,
        residual,
        output,
    })
}

pub(crate) fn arrangements() -> impl Strategy<Value = Arrangement> {
    let cuts = [0usize..99, 0..99, 0..99];
    let input_cut = 0usize..99;
    (cuts, input_cut, orders(), any::<bool>()).prop_map(|(cuts, input_cut, orders, rolling)| {
        Arrangement { cuts, input_cut, orders, rolling }
    })
}

/// The epilogues whose bits the plain loop gives exactly.
pub(crate) fn epilogues() -> impl Strategy<Value = Epilogue> {
    const EXACT: [Epilogue; 4] = [
        Epilogue::None,
        Epilogue::BiasRelu,
        Epilogue::BiasResidualRelu,
        Epilogue::BiasReluResidual,
    ];
    (0u8..4).prop_map(|index| EXACT[usize::from(index)])
}

/// Paddings of less than `limit` on each of the four sides.
pub(crate) fn paddings(limit: usize) -> impl Strategy<Value = [[usize; 2]; 2]> {
    [[0..limit, 0..limit], [0..limit, 0..limit]]
}

/// Small layers of every geometry, which do not use Winograd's method.
pub(crate) fn cases() -> impl Strategy<Value = Case> {
    // The groups, and the inputs and outputs of each. Each line leads to another kernel.
    let channels = prop_oneof![
        (Just(1), 1usize..40, 1usize..80),
        (2usize..90, Just(1), Just(1)),
        (2usize..4, 1usize..6, 1usize..20),
        (4usize..30, 1usize..6, 1usize..5),
        (1usize..5, Just(1), Just(1)),
    ];
    let size = [1usize..11, 1..14];
    let kernel = [1usize..5, 1..5];
    let stride = [1usize..4, 1..4];
    let dilation = prop_oneof![Just([1, 1]), [1usize..4, 1..4]];
    let window = (kernel, stride, dilation, paddings(4));
    let transposed = proptest::bool::weighted(0.3);

    let choices = (channels, size, window, transposed, epilogues());
    choices.prop_map(|(channels, size, window, transposed, epilogue)| {
        let (groups, group_inputs, group_outputs) = channels;
        let (kernel, stride, dilation, padding) = window;
        let geometry = Geometry::new().stride(stride).dilation(dilation);
        Case {
            inputs: groups * group_inputs,
            outputs: groups * group_outputs,
            size,
            kernel,
            geometry: geometry.groups(groups).transposed(transposed),
            padding,
            allows_winograd: false,
            epilogue,
            missing: None,
        }
    })
}
