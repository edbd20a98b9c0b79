use bandwise_plan::{Conv, Cost, Load, Matmul, Operation, Prices};
use bandwise_view::Window;

use crate::{add, layer};

#[test]
fn work_adds_and_span_takes_the_maximum() {
    let cost = Cost::leaf(4.0).beside(Cost::leaf(1.0).beside(Cost::leaf(1.0)));
    assert_eq!((cost.work, cost.span), (6.0, 4.0));
    assert_eq!([1, 3, 100].map(|workers| cost.time(3, workers)), [6.0, 4.0, 4.0]);
}

#[test]
fn a_band_of_a_convolution_pays_for_its_halos_and_its_window() {
    let load = layer(20, [30, 10]).activation(true).tile_load(&[0..1, 0..20, 10..20, 0..10]);
    let row_bytes = 10.0 * 20.0 * 4.0;
    assert_eq!(load.halo_bytes, 2.0 * row_bytes);
    assert_eq!(load.assembled_bytes, 12.0 * row_bytes);
    // 100 pixels fill 17 tiles of 6, and 20 channels fill two vectors.
    assert_eq!(load.multiply_adds, 102.0 * 32.0 * 9.0 * 20.0);
    assert_eq!(load.activations, 2000.0);
}

#[test]
fn a_window_that_is_the_core_is_free() {
    let shape = [1, 16, 30, 10];
    let load =
        Conv::new(shape, shape, [Window::new(1); 2]).tile_load(&[0..1, 0..16, 10..20, 0..10]);
    assert_eq!((load.halo_bytes, load.assembled_bytes), (0.0, 0.0));
}

#[test]
fn a_band_of_a_pool_pays_for_its_halos() {
    let pool = add(&[30, 10], &[10, 1]).window(0, Window::new(5).padding(2, 2), 30);
    let halo = |rows| pool.tile_load(&[rows, 0..10]).halo_bytes;
    assert_eq!(halo(0..30), 0.0);
    assert!(halo(0..10) > 0.0);
    assert_eq!(halo(10..20), 2.0 * halo(0..10));
}

#[test]
fn constants_are_not_packed_again() {
    let product = Matmul::new(&[2, 60, 32], 10);
    assert_eq!(product.load().packed_bytes, 2.0 * 10.0 * 32.0 * 4.0);
    assert_eq!(product.load().multiply_adds, 2.0 * 60.0 * 32.0 * 10.0);
    assert_eq!(product.prepacked(true).load().packed_bytes, 0.0);
}

#[test]
fn bytes_cost_more_the_further_they_live() {
    let prices = Prices::default();
    let time = |footprint: usize| prices.time(&Load::new().bytes(1.0), footprint as f64);
    let times = [prices.l2_size, prices.l3_size, prices.l3_size + 1].map(time);
    assert_eq!(times, [prices.l2_byte, prices.l3_byte, prices.memory_byte]);
}

#[test]
fn impossible_prices_are_refused() {
    let mut prices = Prices::default();
    assert_eq!(prices.check(), Ok(()));
    prices.l2_size = 0;
    assert!(prices.check().is_err());
    prices.wake = f64::NAN;
    let message = prices.check().unwrap_err().to_string();
    assert_eq!(message, "prices: wake is NaN, but must be finite and not negative");
}
