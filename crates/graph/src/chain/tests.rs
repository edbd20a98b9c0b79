//! The walk of a chain, checked by counting rows.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use bandwise_ops::{Binary, Pool};
use bandwise_view::Window;
use smallvec::smallvec;

use super::operation::Operation;
use super::stages::{Source, Stage, Stages};
use super::tiling::{Band, Tiling};
use super::walk::Walk;

const ROWS: usize = 100;

/// `depth` stages that each read a row above and below, and the sum of the first and the last.
fn with_skip(depth: usize) -> Stages {
    let stage = |operation, sources: &[Source]| Stage {
        position: 0,
        operation: Arc::new(operation),
        operands: sources.iter().map(|&source| smallvec![(source, 0..1)]).collect(),
        channels: 1,
        size: [ROWS, 10],
        output: None,
    };
    let window = Window::new(3).padding(1, 1);
    let pool = Operation::Pool {
        pool: Pool::max(window, window),
        windows: [window; 2],
        input: [ROWS, 10],
    };
    let source = |at: usize| at.checked_sub(1).map_or(Source::Input(0), Source::Stage);
    let mut list: Vec<_> = (0..depth).map(|at| stage(pool.clone(), &[source(at)])).collect();
    let sum = stage(Operation::Combine(Binary::Add), &[Source::Stage(0), Source::Stage(depth - 1)]);
    list.push(Stage { output: Some(0), ..sum });
    Stages { list, batch: 1, inputs: smallvec![0], outputs: smallvec![1] }
}

/// How often each stage computes each row, over these strips of `count`.
fn counts(stages: &Stages, band: usize, strips: Range<usize>, count: usize) -> Vec<[usize; ROWS]> {
    let mut counts = vec![[0; ROWS]; stages.list.len()];
    for strip in strips {
        let (rows, bands) = (stages.ranges(0, strip, count), stages.bands(Band::Fixed(band)));
        let mut walk = Walk::new(stages, &rows, &bands);
        for step in 0..walk.steps() {
            let Ok(()) = walk.step(step, &mut |at, band: Range<usize>, _: &[usize]| {
                band.for_each(|row| counts[at][row] += 1);
                Ok::<_, Infallible>(())
            });
        }
    }
    counts
}

#[test]
fn no_row_is_computed_twice_within_a_strip() {
    for band in [1, 2, 7, 100, 1000] {
        assert_eq!(counts(&with_skip(5), band, 0..1, 1), [[1; ROWS]; 6]);
        assert!(counts(&with_skip(5), band, 1..2, 4).iter().flatten().all(|&count| count <= 1));
    }
}

#[test]
fn strips_repeat_their_halos_and_nothing_else() {
    let totals: Vec<usize> =
        counts(&with_skip(4), 3, 0..4, 4).iter().map(|rows| rows.iter().sum()).collect();
    // Each of three seams costs two rows for each later stage that reads a row beyond.
    assert_eq!(totals, [118, 112, 106, 100, 100]);
}

#[test]
fn rings_hold_a_window_and_a_skip_holds_the_lag() {
    let stages = with_skip(5);
    let tiling = Tiling { band: Band::Fixed(1), tiles: [2, 1], crews: 1, team: 1 };
    let (rings, _) = stages.rings(tiling, &stages.bands(tiling.band));
    assert_eq!(rings.iter().map(|ring| ring.rows).collect::<Vec<_>>(), [5, 3, 3, 3, 1, 0]);
}
