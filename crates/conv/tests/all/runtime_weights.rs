//! Weights that are packed at run time give the bits that a filter's own do.

use bandwise_conv::{Filter, Method};
use bandwise_simd::Isa;
use bandwise_view::View;
use proptest::prelude::*;

use crate::case::{Case, bits};
use crate::regions::Arrangement;
use crate::strategies::{arrangements, cases, config};

fn assert_same_bits_as_a_filter(case: &Case, arrangement: Arrangement) {
    let isa = Isa::best();
    let filter = Filter::for_runtime_weights(&case.weights_shape(), case.geometry).unwrap();
    let Some(layer) = case.layer(&filter) else { return };

    let weights = case.weights();
    let weights = View::from_slice(&weights, &case.weights_shape()).unwrap();
    let [runs, run_len] = layer.runtime_weights_shape();
    let mut packed = vec![f32::NAN; runs * run_len];
    let mut scratch = vec![f32::NAN; layer.packing_scratch_len()];
    for (index, run) in packed.chunks_mut(run_len).enumerate() {
        layer.pack(isa, weights.clone(), index, run, &mut scratch).unwrap();
    }

    let layer = layer.runtime_weights(&packed);
    let got = case.compute_with(layer, filter.channel_step(), isa, arrangement);
    assert!(bits(&got) == bits(&case.compute(isa, Arrangement::WHOLE).unwrap()), "{case:?}");
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn every_direct_kernel_reads_runtime_weights(case in cases(), arrangement in arrangements()) {
        assert_same_bits_as_a_filter(&case, arrangement);
    }
}

#[test]
fn winograd_reads_runtime_weights_also_in_suspect_tiles() {
    let cached = Case::three_by_three(20, 40, [14, 23]);
    let on_the_fly = Case::three_by_three(90, 70, [14, 23]);
    let in_phases = Case::three_by_three(20, 40, [30, 33]).with_window(5, 2);
    let line = Case::line(40, 70, 130, 5, 2);
    for case in [cached, on_the_fly, in_phases, line] {
        assert_eq!(case.method(), Method::Winograd);
        assert_same_bits_as_a_filter(
            &Case { missing: Some(-9999.0), ..case },
            Arrangement::IN_PIECES,
        );
    }
}
