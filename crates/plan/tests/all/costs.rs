//! The loads of stages and products, and the prices of loads.

use bandwise_plan::{Cost, Load, Matmul, Operation, Prices};
use bandwise_view::Window;

use crate::stages::{Fixture, Pool, add};

#[test]
fn work_adds_and_span_takes_the_maximum() {
    let cost = Cost::leaf(4.0).beside(Cost::leaf(1.0).beside(Cost::leaf(1.0)));
    assert_eq!(cost.work, 6.0);
    assert_eq!(cost.span, 4.0);
    assert_eq!([1, 3, 100].map(|workers| cost.time(3, workers)), [6.0, 4.0, 4.0]);
}

#[test]
fn a_band_of_a_pool_pays_for_its_halos() {
    let stage = Pool { rows: Window::new(5).padding(2, 2) };
    let pool = Fixture::new(stage, 1, &[32, 10], &[10, 1]);
    let halo_bytes = |rows| pool.operation().tile_load(&[rows, 0..10]).halo_bytes;

    let row_bytes = 10.0 * 4.0;
    assert_eq!(halo_bytes(0..32), 0.0);
    assert_eq!(halo_bytes(0..8), 2.0 * row_bytes);
    assert_eq!(halo_bytes(8..16), 4.0 * row_bytes);
}

#[test]
fn a_stage_pays_for_its_operands_and_a_broadcast_one_counts_once() {
    let mut sum = add(&[32, 10], &[10, 1]);
    assert_eq!(sum.operation().load(), Load::new().operations(320.0).bytes(3.0 * 320.0 * 4.0));

    sum.inputs[1].strides = &[0, 1];
    assert_eq!(sum.operation().load().bytes, (2.0 * 320.0 + 10.0) * 4.0);
}

#[test]
fn cutting_an_inner_axis_starts_a_run_for_each_row() {
    let sum = add(&[32, 64], &[64, 1]);
    assert_eq!(sum.operation().tile_load(&[0..16, 0..64]).runs, 1.0);
    assert_eq!(sum.operation().tile_load(&[0..16, 0..32]).runs, 16.0);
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
