//! Filters in 16 bits, against the same weights in `f32`.

use bandwise_conv::{Filter, Geometry, Method};
use bandwise_simd::Isa;
use bandwise_storage::{bf16, f16};
use bandwise_view::View;

use crate::case::{Case, bits};
use crate::regions::Arrangement;

fn round_to_f16(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

fn round_to_bf16(value: f32) -> f32 {
    bf16::from_f32(value).to_f32()
}

fn halved_if_exact(case: &Case, weights: &[f32]) -> Filter {
    let view = View::from_slice(weights, &case.weights_shape()).unwrap();
    Filter::halved_if_exact(view, case.geometry).unwrap()
}

/// Asserts that a case whose weights are rounded takes 16 bits for each, and gives the same bits.
#[track_caller]
fn check(case: &Case, method: Method, round: fn(f32) -> f32) {
    let weights: Vec<f32> = case.weights().into_iter().map(round).collect();
    let view = View::from_slice(&weights, &case.weights_shape()).unwrap();
    let floats = Filter::new(view, case.geometry).unwrap();
    let halves = halved_if_exact(case, &weights);
    assert_eq!(halves.weight_size(), 2);

    let compute = |filter: &Filter, isa: Isa, arrangement: Arrangement| {
        let layer = case.layer(filter).unwrap();
        assert_eq!(layer.method(), method);
        bits(&case.compute_with(layer, filter.channel_step(), isa, arrangement))
    };
    let expected = compute(&floats, Isa::best(), Arrangement::WHOLE);
    assert!(compute(&halves, Isa::best(), Arrangement::IN_PIECES) == expected, "{case:?}");
    for isa in Isa::available() {
        assert!(compute(&halves, isa, Arrangement::WHOLE) == expected, "{case:?} on {isa}");
    }
}

#[test]
fn direct_layers_keep_their_bits() {
    let small = |inputs, outputs| Case {
        allows_winograd: false,
        ..Case::three_by_three(inputs, outputs, [3, 4])
    };
    let grouped = Geometry::new().groups(3);
    let transposed = Geometry::new().transposed(true).stride([2, 2]);
    let cases = [
        small(200, 150),
        small(32, 1000),
        small(520, 530).with_window(1, 1),
        Case { geometry: grouped, ..small(390, 255) },
        Case { geometry: transposed, ..small(200, 150) },
    ];
    for case in &cases {
        check(case, Method::Direct, round_to_f16);
    }
    check(&cases[0], Method::Direct, round_to_bf16);
}

#[test]
fn winograd_layers_keep_their_bits() {
    let few_tiles = Case::three_by_three(200, 150, [8, 8]);
    check(&few_tiles, Method::Winograd, round_to_bf16);
    check(&Case::three_by_three(200, 150, [12, 12]), Method::Winograd, round_to_f16);
    check(
        &Case::three_by_three(104, 104, [14, 14]).with_window(5, 1),
        Method::Winograd,
        round_to_f16,
    );
    // The guard sends the tiles around so large a value to the direct kernel.
    check(&Case { missing: Some(1e30), ..few_tiles }, Method::Winograd, round_to_f16);
    let line = Case { missing: Some(1e30), ..Case::line(250, 215, 64, 5, 1) };
    check(&line, Method::Winograd, round_to_bf16);
}

#[test]
fn a_small_filter_or_one_inexact_weight_keeps_f32() {
    let small = Case::three_by_three(128, 128, [4, 4]);
    assert_eq!(halved_if_exact(&small, &vec![1.0; 128 * 128 * 9]).weight_size(), 4);

    let mut weights = vec![1.0; 200 * 150 * 9];
    *weights.last_mut().unwrap() = 0.1;
    assert_eq!(halved_if_exact(&Case::three_by_three(200, 150, [4, 4]), &weights).weight_size(), 4);
}
