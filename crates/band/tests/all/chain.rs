//! Chains and their executor, checked against plain loops and by counting rows.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Barrier, Mutex};

use bandwise_band::chain::Target;
use bandwise_band::{Chain, Error, Schedule};
use bandwise_simd::Isa;
use bandwise_storage::ElementType::{Bool, I32};
use bandwise_view::{View, ViewMut};
use rayon::prelude::*;

use crate::common::pool;
use crate::row_sum::{
    COLUMNS, Groups, HEIGHT, NO_WATCHER, ROWS, RowSum, SHAPE, WIDTH, chain_of_width,
    chain_with_skip, input_image, plain_with_skip, schedule, tiling,
};

/// Runs a schedule on views of these shapes.
fn run_with_shapes(
    schedule: &Schedule<'_>,
    input_shape: &[usize],
    output_shape: &[usize],
) -> Result<Vec<i32>, Error> {
    let image = input_image();
    let mut result = vec![-1; HEIGHT * WIDTH];
    let input = View::from_slice(&image, input_shape)?;
    let output = ViewMut::from_slice(&mut result, output_shape)?;
    schedule.run(Isa::best(), &[input.into()], &mut [output.into()])?;
    Ok(result)
}

fn run(schedule: &Schedule<'_>) -> Result<Vec<i32>, Error> {
    run_with_shapes(schedule, &SHAPE, &SHAPE)
}

fn expected(depth: usize) -> Vec<i32> {
    plain_with_skip(&input_image(), depth)
}

/// How many rows each stage computes.
fn computed_rows(depth: usize, band_rows: usize, tiles_down: usize) -> Vec<usize> {
    let counts = Mutex::new(vec![0; depth + 1]);
    let count_rows = |stage: usize, region: &[Range<usize>]| {
        counts.lock().unwrap()[stage] += region[ROWS].len();
        Ok(())
    };
    let chain = chain_with_skip(depth, &count_rows);
    let schedule = schedule(&chain, band_rows, [tiles_down, 1], Groups::ONE_THREAD);
    assert_eq!(run(&schedule), Ok(expected(depth)));
    counts.lock().unwrap().clone()
}

#[test]
fn no_row_is_computed_twice_within_a_tile() {
    for band_rows in [1, 2, 7, 100, 1000] {
        assert_eq!(computed_rows(5, band_rows, 1), [HEIGHT; 6]);
    }
}

#[test]
fn tiles_repeat_their_halos_and_nothing_else() {
    // Each of three seams costs two rows for each later stage that reads a row beyond.
    assert_eq!(computed_rows(4, 3, 4), [118, 112, 106, 100, 100]);
}

/// The height of each node's ring, or 0 for an output.
fn ring_rows(schedule: &Schedule<'_>) -> Vec<usize> {
    let heights = schedule.scheduled_nodes().iter().map(|node| match &node.target {
        Target::Ring { layout, .. } => layout.shape()[ROWS],
        Target::Output(_) => 0,
    });
    heights.collect()
}

#[test]
fn rings_hold_a_window_and_a_skip_holds_the_lag() {
    let schedule = schedule(&chain_with_skip(5, NO_WATCHER), 1, [2, 1], Groups::ONE_THREAD);
    assert_eq!(ring_rows(&schedule), [5, 3, 3, 3, 1, 0]);
}

#[test]
fn bands_of_wide_rows_are_skewed_to_shorten_the_rings() {
    // Rows of this many copies of the narrow image have a grain of four.
    const COPIES: usize = 410;
    let widen = |image: Vec<i32>| -> Vec<i32> {
        image.chunks(WIDTH).flat_map(|row| row.repeat(COPIES)).collect()
    };
    let narrow = schedule(&chain_with_skip(3, NO_WATCHER), 16, [1, 1], Groups::ONE_THREAD);
    assert_eq!(ring_rows(&narrow), [48, 48, 16, 0]);

    let chain = chain_of_width(COPIES * WIDTH, 3, NO_WATCHER);
    assert_eq!(ring_rows(&schedule(&chain, 16, [1, 1], Groups::ONE_THREAD)), [24, 24, 16, 0]);

    let shape = [1, 1, HEIGHT, COPIES * WIDTH];
    let image = widen(input_image());
    for (tiles, groups) in [([1, 1], Groups::ONE_THREAD), ([2, 1], Groups::with_size(1, 3))] {
        let mut result = vec![-1; image.len()];
        let input = View::from_slice(&image, &shape).unwrap();
        let output = ViewMut::from_slice(&mut result, &shape).unwrap();
        let schedule = schedule(&chain, 16, tiles, groups);
        schedule.run(Isa::best(), &[input.into()], &mut [output.into()]).unwrap();
        assert!(result == widen(expected(3)), "{tiles:?} tiles");
    }
}

#[test]
fn any_groups_in_any_pool_give_the_plain_result() {
    let chain = chain_with_skip(4, NO_WATCHER);
    let cases = [
        ([9, 2], Groups::lone_threads(5)),
        ([1, 1], Groups::with_size(1, 3)),
        ([4, 2], Groups::with_size(3, 2)),
        ([2, 1], Groups::with_size(5, 12)),
    ];
    for pool in [1, 3, 7, 64].map(pool) {
        for (tiles, groups) in cases {
            let schedule = schedule(&chain, 3, tiles, groups);
            assert_eq!(pool.install(|| run(&schedule)), Ok(expected(4)));
        }
    }
}

#[test]
fn the_caller_finishes_alone_while_the_pool_is_busy() {
    let chain = chain_with_skip(3, NO_WATCHER);
    let barrier = Barrier::new(4);
    // Thread 0 runs the chain, while the other threads are held between the barriers.
    let results = pool(4).broadcast(|context| {
        barrier.wait();
        let mut results = Vec::new();
        if context.index() == 0 {
            for groups in [Groups::lone_threads(4), Groups::with_size(2, 2)] {
                results.push(run(&schedule(&chain, 4, [4, 1], groups)));
            }
        }
        barrier.wait();
        results
    });
    assert_eq!(results[0], [Ok(expected(3)), Ok(expected(3))]);
}

#[test]
fn a_stage_may_use_the_pool_itself() {
    let use_the_pool = |_, _: &[Range<usize>]| {
        (0..8).into_par_iter().for_each(|_| {
            rayon::yield_now();
        });
        Ok(())
    };
    let schedule = schedule(&chain_with_skip(3, &use_the_pool), 8, [2, 1], Groups::with_size(2, 2));
    pool(4).install(|| {
        (0..16).into_par_iter().for_each(|_| assert_eq!(run(&schedule), Ok(expected(3))));
    });
}

#[test]
fn an_error_or_a_panic_in_any_thread_ends_the_run() {
    let failure = Error::Invalid { operation: "sum", reason: "no".into() };
    let has_bad_pixel =
        |region: &[Range<usize>]| region[ROWS].contains(&70) && region[COLUMNS].contains(&9);
    let fails = |_, region: &[Range<usize>]| {
        if has_bad_pixel(region) { Err(failure.clone()) } else { Ok(()) }
    };
    let panics =
        |_, region: &[Range<usize>]| if has_bad_pixel(region) { panic!("row 70") } else { Ok(()) };

    for groups in [Groups::ONE_THREAD, Groups::lone_threads(3), Groups::with_size(1, 3)] {
        let failing = schedule(&chain_with_skip(2, &fails), 4, [3, 1], groups);
        let panicking = schedule(&chain_with_skip(2, &panics), 4, [3, 1], groups);
        pool(3).install(|| {
            assert_eq!(run(&failing), Err(failure.clone()));
            let payload = catch_unwind(AssertUnwindSafe(|| run(&panicking))).unwrap_err();
            assert_eq!(payload.downcast_ref(), Some(&"row 70"));
        });
    }
}

#[test]
fn stages_that_do_not_fit_are_refused() {
    let stage = || RowSum::of_three_rows(0, NO_WATCHER);
    let mut chain = Chain::new();
    let input = chain.input(I32, SHAPE);
    assert!(chain.output(&input).is_err());
    assert!(chain.stage(stage(), &[&input], Bool, SHAPE).is_err());
    assert!(chain.stage(stage(), &[&input], I32, [1, 1, 0, 1]).is_err());

    let result = chain.stage(stage(), &[&input], I32, SHAPE).unwrap();
    assert!(chain.stage(stage(), &[&result], I32, [2, 1, HEIGHT, WIDTH]).is_err());
    assert!(Chain::new().stage(stage(), &[&result], I32, SHAPE).is_err());
}

#[test]
fn views_that_do_not_fit_are_refused() {
    let schedule = schedule(&chain_with_skip(1, NO_WATCHER), 4, [1, 1], Groups::ONE_THREAD);

    let error = run_with_shapes(&schedule, &[HEIGHT, WIDTH], &SHAPE).unwrap_err();
    assert_eq!(error.to_string(), "chain: input 0 must be i32 [1, 1, 100, 10]");

    let error = run_with_shapes(&schedule, &SHAPE, &[1, 1, WIDTH, HEIGHT]).unwrap_err();
    assert!(error.to_string().contains("the outputs must be"));
}

#[test]
fn schedules_that_do_not_fit_their_chain_are_refused() {
    let chain = chain_with_skip(2, NO_WATCHER);
    let of_two_nodes = tiling(2, 4, [1, 1], Groups::ONE_THREAD);
    let refusal = |nodes| Schedule::new(&chain, nodes, &of_two_nodes).unwrap_err().to_string();
    assert_eq!(refusal(1..1), "chain: nodes 1..1 are not some of the chain's 3");
    assert_eq!(refusal(2..4), "chain: nodes 2..4 are not some of the chain's 3");
    assert_eq!(refusal(0..3), "chain: a tiling of 2 bands and 2 splits does not fit nodes 0..3");

    let without_first_stage = Schedule::new(&chain, 1..3, &of_two_nodes).unwrap();
    assert_eq!(
        run(&without_first_stage).unwrap_err().to_string(),
        "chain: the schedule reads stage 0, which it does not run"
    );
}
