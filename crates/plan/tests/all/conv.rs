//! The cost model of convolutions. The expected counts are worked out by hand.

use bandwise_plan::{Conv, ConvKernel, Operation, Winograd};
use bandwise_view::Window;

use crate::stages::{Conv3x3, Fixture};
use crate::{layer, planner};

#[track_caller]
fn assert_close(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= 1e-9 * expected.max(1.0), "{actual} is not {expected}");
}

#[test]
fn a_band_pays_for_its_halos_and_its_window() {
    let band = [0..1, 0..20, 10..20, 0..10];
    let row_bytes = 10.0 * 20.0 * 4.0;

    let row_major = layer(20, [30, 10]).activation(true).channels_last(false).tile_load(&band);
    assert_close(row_major.halo_bytes, 2.0 * row_bytes);
    assert_eq!(row_major.assembled_bytes, 12.0 * row_bytes);
    assert_eq!(row_major.activations, 2000.0);

    let channels_last = layer(20, [30, 10]).tile_load(&band);
    assert_close(channels_last.halo_bytes, 2.0 * row_bytes);
    assert_eq!(channels_last.assembled_bytes, 0.0);
}

#[test]
fn a_window_that_is_the_core_is_free() {
    let shape = [1, 16, 30, 10];
    let pointwise = Conv::new(shape, shape, [Window::new(1); 2]);
    let load = pointwise.tile_load(&[0..1, 0..16, 10..20, 0..10]);
    assert_eq!(load.halo_bytes, 0.0);
    assert_eq!(load.assembled_bytes, 0.0);
}

#[test]
fn a_band_of_a_transposed_layer_reads_the_inputs_whose_windows_reach_it() {
    let windows = [Window::new(4).stride(2).padding(1, 1); 2];
    let doubling = Conv::new([1, 16, 16, 16], [1, 16, 32, 32], windows).transposed(true);
    // Output rows 8 to 15 are reached from input rows 3 to 8, of which 4 to 7 are the core.
    let load = doubling.tile_load(&[0..1, 0..16, 8..16, 0..32]);
    assert_eq!(load.halo_bytes, 2.0 * 16.0 * 16.0 * 4.0);
}

#[test]
fn a_convolution_is_planned_as_its_stage_is() {
    for (channels, side) in [(16, 8), (64, 56), (32, 300), (512, 7)] {
        let conv = layer(channels, [side; 2]).activation(true);
        let shape = [1, channels, side, side];
        let strides =
            [side * side * channels, 1, side * channels, channels].map(|len| len as isize);
        let stage = Fixture::new(Conv3x3(conv.clone()), 1, &shape, &strides);
        for workers in [1, 2, 6, 32] {
            assert_eq!(planner(workers).plan(&conv), planner(workers).plan(&stage.operation()));
        }
    }
}

#[test]
fn the_direct_kernel_counts_idle_lanes_and_reads_its_weights_once() {
    // The 20 channels fill 32 lanes. An output costs 9 taps of 20 + 1, and 6 to store it.
    let per_pixel = 32.0 * (9.0 * 21.0 + 6.0);
    let load = layer(20, [30, 10]).kernel_load([2, 20, 10, 10]);
    assert_eq!(load.multiply_adds, 200.0 * per_pixel);
    assert_eq!(load.weight_bytes, 9.0 * 20.0 * 32.0 * 4.0);
    assert_eq!(load.bytes, 0.0);

    // One pixel takes as long as five.
    assert_eq!(layer(20, [30, 10]).kernel_load([1, 20, 1, 1]).multiply_adds, 5.0 * per_pixel);

    let trimmed = layer(20, [30, 10]).tap_fraction(0.5).kernel_load([1, 20, 10, 10]);
    assert_eq!(trimmed.multiply_adds, 100.0 * 32.0 * (4.5 * 21.0 + 6.0));
}

#[test]
fn each_kernel_for_groups_fills_its_lanes_in_its_own_way() {
    let multiply_adds = |conv: Conv| {
        let channels = conv.shape()[1];
        conv.kernel_load([1, channels, 10, 10]).multiply_adds
    };
    let small_groups = layer(32, [10, 10]).groups(8);
    assert_close(multiply_adds(small_groups.clone()), 100.0 * (8.0 * 16.0) * (9.0 * 5.0 + 6.0));
    assert_close(
        multiply_adds(small_groups.kernel(ConvKernel::AcrossGroups)),
        100.0 * 32.0 * ((9.0 * 1.6 + 6.0) * 4.0 + 6.0),
    );

    let blur = layer(3, [10, 10]).groups(3);
    assert_close(multiply_adds(blur.clone()), 100.0 * 16.0 * (9.0 * 1.6 + 6.0));
    assert_close(
        multiply_adds(blur.kernel(ConvKernel::AcrossPixels)),
        100.0 * 3.0 * ((9.0 + 12.0) * 1.6 + 6.0),
    );
}

#[test]
fn the_phases_of_a_transposed_layer_can_share_a_vector() {
    let windows = [Window::new(4).stride(2).padding(1, 1); 2];
    let doubling = Conv::new([1, 8, 16, 16], [1, 3, 32, 32], windows).transposed(true);
    let region = [1, 3, 9, 9];

    // Each of the four phases has 4 of the 16 taps.
    let per_lane = 4.0 * 9.0 + 6.0;
    assert_eq!(doubling.kernel_load(region).multiply_adds, 81.0 * 16.0 * per_lane);
    let across_phases = doubling.kernel(ConvKernel::AcrossPhases);
    assert_eq!(across_phases.kernel_load(region).multiply_adds, 25.0 * 16.0 * per_lane);
}

#[test]
fn winograd_pays_for_its_transforms_and_for_weights_that_it_does_not_keep() {
    // The region has 16 tiles. There are 2 vectors of inputs, 2 of outputs, and 32 × 2 of weights.
    let region = [1, 32, 16, 16];
    let products = 16.0 * 36.0 * (64.0 + 4.0 * 2.0);
    let tile_transforms = 16.0 * (2.0 + 2.0);

    let kept = layer(32, [16, 16]).winograd_tile(4).kernel_load(region);
    assert_close(kept.multiply_adds, 16.0 * (products + 195.0 * tile_transforms));
    assert_eq!(kept.weight_bytes, 36.0 * 32.0 * 32.0 * 4.0);

    let in_batches = Winograd { tile_side: 4, phases: 1, products: 36, batch_tiles: Some(10) };
    let remade = layer(32, [16, 16]).kernel(ConvKernel::Winograd(in_batches)).kernel_load(region);
    let weight_transforms = 2.0 * 64.0;
    assert_close(remade.multiply_adds, kept.multiply_adds + 16.0 * 195.0 * weight_transforms);
    assert_eq!(remade.weight_bytes, 9.0 * 32.0 * 32.0 * 4.0);
}

#[test]
fn cuts_fall_between_winograd_tiles_and_at_the_channel_multiple() {
    let conv = layer(64, [56, 56]).winograd_tile(4).channel_multiple(32);
    let multiples = [0, 1, 2, 3, 4].map(|axis| conv.multiple(axis));
    assert_eq!(multiples, [Some(1), Some(32), Some(4), Some(4), None]);
}
