//! Which partition the planner chooses.

use bandwise_band::Partition;
use bandwise_plan::{Conv, Grid, Matmul, Operation, Planner, Prices, Reason, Workers};
use bandwise_view::Window;

use crate::stages::{Fixture, Softmax, add};
use crate::{cut_axes, layer, planner};

#[test]
fn small_work_stays_on_the_calling_thread() {
    for plan in [
        planner(64).plan(&add(&[100, 100], &[100, 1]).operation()),
        planner(64).plan(&Matmul::new(&[64, 64], 64)),
        planner(64).plan(&layer(16, [8, 8])),
        planner(64).plan(&add(&[0, usize::MAX], &[1, 1]).operation()),
        planner(64).plan(&add(&[], &[]).operation()),
    ] {
        assert_eq!(plan.reason(), Reason::BelowGrain);
        assert_eq!(plan.grid(), &Grid::whole());
    }
    assert_eq!(planner(1).plan(&layer(64, [500, 500])).reason(), Reason::OneWorker);
}

#[test]
fn entering_the_pool_needs_more_work_than_being_in_it() {
    let product = Matmul::new(&[144, 144], 144);
    assert_eq!(planner(2).plan(&product).reason(), Reason::Split);
    let outside = Planner::new(&Prices::DEFAULT, Workers::outside(2));
    assert_eq!(outside.plan(&product).reason(), Reason::NotWorthWaking);
}

#[test]
fn the_users_prices_decide() {
    let mut slow_to_wake = Prices::default();
    slow_to_wake.wake = 1e9;

    let mut eager = Prices::default();
    eager.wake = 0.0;
    eager.grain = 0.0;
    eager.leaf = 0.0;
    eager.run = 0.0;

    let plan = |prices, side| Planner::new(prices, Workers::inside(4)).plan(&layer(16, [side; 2]));
    assert!(!plan(&slow_to_wake, 500).is_parallel());
    assert!(plan(&eager, 8).is_parallel());
}

#[test]
fn images_split_by_rows_deep_layers_by_channels_and_signals_by_columns() {
    // The workers differ in their rows. Each one's share is then cut by columns, towards squares.
    assert_eq!(cut_axes(&planner(2).plan(&layer(64, [224, 224]))), [2, 3]);
    assert_eq!(cut_axes(&planner(2).plan(&layer(512, [7, 7]))), [1]);

    let signal = [1, 16, 1, 48_000];
    let windows = [Window::new(1), Window::new(3).padding(1, 1)];
    assert_eq!(cut_axes(&planner(2).plan(&Conv::new(signal, signal, windows))), [3]);

    let batch = [8, 64, 28, 28];
    let windows = [Window::new(3).padding(1, 1); 2];
    assert_eq!(cut_axes(&planner(2).plan(&Conv::new(batch, batch, windows))), [0]);
}

#[test]
fn products_split_their_long_side() {
    assert_eq!(cut_axes(&planner(4).plan(&Matmul::new(&[20_000, 32], 256))), [0]);
    assert_eq!(cut_axes(&planner(4).plan(&Matmul::new(&[12, 20_000], 256))), [1]);
    assert_eq!(cut_axes(&planner(4).plan(&Matmul::new(&[1, 4096], 4096))), [1]);
    assert_eq!(cut_axes(&planner(16).plan(&Matmul::new(&[2048, 2048], 2048))), [1, 0]);
}

#[test]
fn elementwise_stages_split_the_outermost_axis_that_divides_well() {
    let channels_last = add(&[1, 64, 200, 200], &[2_560_000, 1, 12_800, 64]);
    assert_eq!(cut_axes(&planner(2).plan(&channels_last.operation())), [2]);
    let planes = add(&[3, 1080, 1920], &[2_073_600, 1920, 1]);
    assert_eq!(cut_axes(&planner(2).plan(&planes.operation())), [1]);
    assert_eq!(cut_axes(&planner(3).plan(&planes.operation()))[0], 0);
    let uncuttable = Fixture::new(Softmax { axis: 0 }, 1, &[1 << 24], &[1]);
    assert!(!planner(8).plan(&uncuttable.operation()).is_parallel());
}

/// Checks, for pools of many sizes, that the cuts are aligned, add little work, and keep all
/// workers busy.
fn assert_balanced(operation: &impl Operation) {
    let serial_time = planner(1).plan(operation).time();
    for workers in [2, 3, 4, 6, 7, 8, 12, 16, 24, 32, 48, 64] {
        let plan = planner(workers).plan(operation);
        let explanation = planner(workers).explain(operation);
        for (axis, partition) in plan.grid().cuts() {
            let multiple = operation.multiple(*axis).unwrap();
            assert_eq!(partition.rows().end, operation.shape()[*axis]);
            assert!(partition.bands().all(|band| band.start % multiple == 0), "{explanation}");
        }
        assert!(plan.cost().work < 1.2 * serial_time, "wasteful: {explanation}");
        assert!(plan.time() < 1.4 * serial_time / workers as f64, "unbalanced: {explanation}");
    }
}

#[test]
fn large_work_is_balanced_and_aligned_for_any_pool() {
    assert_balanced(&Matmul::new(&[2000, 3001], 1000));
    assert_balanced(&Matmul::new(&[12, 1024, 1024], 64).prepacked(true));
    assert_balanced(&layer(64, [479, 641]));
    assert_balanced(&layer(64, [479, 641]).winograd_tile(4));
    assert_balanced(&layer(96, [1080, 1920]).groups(96));
    assert_balanced(&add(&[50_000_001], &[1]).operation());
}

#[test]
fn a_fair_partition_is_kept_and_a_lopsided_one_is_changed() {
    let sum = add(&[400, 1000], &[1000, 1]);
    let operation = sum.operation();
    let cut_at = |row| Grid::whole().cut(0, Partition::from_cuts(400, [row]).unwrap());

    let fair = cut_at(205);
    let plan = planner(2).after(&fair).plan(&operation);
    assert_eq!(plan.reason(), Reason::Kept);
    assert_eq!(plan.grid(), &fair);

    let lopsided = cut_at(390);
    let plan = planner(2).after(&lopsided).plan(&operation);
    assert_eq!(plan.reason(), Reason::Split);
    assert_ne!(plan.grid(), &lopsided);

    let of_another_shape = Grid::whole().cut(5, Partition::even(9, 2));
    assert_eq!(planner(2).after(&of_another_shape).plan(&operation).reason(), Reason::Split);
}

#[test]
fn a_long_step_of_a_model_is_cut_into_tasks_even_for_one_worker() {
    let long = layer(256, [500, 500]);
    assert_eq!(planner(1).plan(&long).grid().tiles(), 1);

    let plan = planner(1).within_model(1e6).plan(&long);
    let twenty_milliseconds = 2e7;
    assert!(plan.cost().span < twenty_milliseconds, "{plan:?}");
}

#[test]
fn extreme_sizes_are_planned_quickly() {
    let huge = usize::MAX;
    assert!(planner(huge).plan(&Matmul::new(&[huge; 3], huge)).is_parallel());
    assert!(planner(4).plan(&layer(huge, [huge; 2]).winograd_tile(4)).is_parallel());
    assert!(!planner(0).plan(&layer(64, [500, 500]).groups(0)).is_parallel());
}
