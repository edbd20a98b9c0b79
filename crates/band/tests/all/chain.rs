//! Chains and their executor, checked against plain loops and by counting rows.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Barrier, Mutex};

use bandwise_band::raw::{Target, Tiling};
use bandwise_band::{Call, Chain, Error, Load, Schedule, Stage};
use bandwise_simd::Isa;
use bandwise_storage::ElementType::{Bool, I32};
use bandwise_view::{View, ViewMut};
use rayon::prelude::*;

const ROWS: usize = 100;
const COLUMNS: usize = 10;
const SHAPE: [usize; 4] = [1, 1, ROWS, COLUMNS];

/// Is told of each region of each stage.
type Watcher<'a> = dyn Fn(usize, &[Range<usize>]) -> Result<(), Error> + Sync + 'a;

/// The sum of each element of its inputs and those `reach` rows above and below.
struct Sum<'a> {
    number: usize,
    inputs: usize,
    reach: usize,
    watch: &'a Watcher<'a>,
}

impl Stage for Sum<'_> {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        let reach = if axis == 2 { self.reach } else { 0 };
        outputs.start.saturating_sub(reach)..outputs.end + reach
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(3.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        (self.watch)(self.number, call.region())?;
        let mut output = call.output::<i32>()?;
        output.fill(0);
        for input in 0..self.inputs {
            let (window, top) = (call.input::<i32>(input)?, call.input_start(input, 2));
            for (at, row) in call.region()[2].clone().enumerate() {
                for from in row.saturating_sub(self.reach)..ROWS.min(row + self.reach + 1) {
                    (0..output.shape()[3])
                        .for_each(|x| output[[0, 0, at, x]] += window[[0, 0, from - top, x]]);
                }
            }
        }
        Ok(())
    }
}

/// `depth` stages that each read a row above and below, and the sum of the first and the last.
fn with_skip<'a>(depth: usize, watch: &'a Watcher<'a>) -> Chain<'a> {
    let mut chain = Chain::new();
    let mut images = vec![chain.input(I32, SHAPE)];
    for number in 0..depth {
        let stage = Sum { number, inputs: 1, reach: 1, watch };
        images.push(chain.stage(stage, &[&images[number]], I32, SHAPE).unwrap());
    }
    let stage = Sum { number: depth, inputs: 2, reach: 0, watch };
    let sum = chain.stage(stage, &[&images[1], &images[depth]], I32, SHAPE).unwrap();
    chain.output(&sum).unwrap();
    chain
}

fn input() -> Vec<i32> {
    (0..(ROWS * COLUMNS) as i32).map(|at| at * at % 97).collect()
}

fn plain(depth: usize) -> Vec<i32> {
    let step = |image: &Vec<i32>| {
        let around = |at: usize| [at.wrapping_sub(COLUMNS), at, at + COLUMNS];
        Some(
            (0..image.len())
                .map(|at| around(at).iter().filter_map(|&at| image.get(at)).sum())
                .collect(),
        )
    };
    let images: Vec<Vec<i32>> =
        std::iter::successors(Some(input()), step).take(depth + 1).collect();
    images[1].iter().zip(&images[depth]).map(|(first, last)| first + last).collect()
}

/// With groups whose threads cut each band across.
fn schedule<'a>(
    chain: &Chain<'a>,
    band: usize,
    tiles: [usize; 2],
    [groups, group_size]: [usize; 2],
) -> Schedule<'a> {
    let len = chain.nodes.len();
    let (bands, splits) = (vec![band; len], vec![[1, 1, group_size]; len]);
    Schedule::new(chain, 0..len, &Tiling { tiles, groups, group_size, bands, splits }).unwrap()
}

fn run(schedule: &Schedule<'_>) -> Result<Vec<i32>, Error> {
    let (input, mut output) = (input(), vec![-1; ROWS * COLUMNS]);
    let (from, to) = (View::from_slice(&input, &SHAPE)?, ViewMut::from_slice(&mut output, &SHAPE)?);
    schedule.run(Isa::best(), &[from.into()], &mut [to.into()])?;
    Ok(output)
}

fn pool(threads: usize) -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

/// How many rows each stage computes.
fn counts(depth: usize, band: usize, strips: usize) -> Vec<usize> {
    let counts = Mutex::new(vec![0; depth + 1]);
    let watch = |stage: usize, region: &[Range<usize>]| {
        counts.lock().unwrap()[stage] += region[2].len();
        Ok(())
    };
    assert_eq!(
        run(&schedule(&with_skip(depth, &watch), band, [strips, 1], [1, 1])),
        Ok(plain(depth))
    );
    counts.into_inner().unwrap()
}

#[test]
fn no_row_is_computed_twice_within_a_tile() {
    for band in [1, 2, 7, 100, 1000] {
        assert_eq!(counts(5, band, 1), [ROWS; 6]);
    }
}

#[test]
fn tiles_repeat_their_halos_and_nothing_else() {
    // Each of three seams costs two rows for each later stage that reads a row beyond.
    assert_eq!(counts(4, 3, 4), [118, 112, 106, 100, 100]);
}

#[test]
fn rings_hold_a_window_and_a_skip_holds_the_lag() {
    let schedule = schedule(&with_skip(5, &|_, _| Ok(())), 1, [2, 1], [1, 1]);
    let rows = schedule.placed().iter().map(|placed| match &placed.target {
        Target::Ring(_, layout) => layout.shape()[2],
        Target::Output(_) => 0,
    });
    assert_eq!(rows.collect::<Vec<_>>(), [5, 3, 3, 3, 1, 0]);
}

#[test]
fn any_groups_in_any_pool_give_the_plain_result() {
    let chain = with_skip(4, &|_, _| Ok(()));
    for pool in [1, 3, 7, 64].map(pool) {
        for (tiles, groups) in
            [([9, 2], [5, 1]), ([1, 1], [1, 3]), ([4, 2], [3, 2]), ([2, 1], [5, 12])]
        {
            assert_eq!(pool.install(|| run(&schedule(&chain, 3, tiles, groups))), Ok(plain(4)));
        }
    }
}

#[test]
fn the_caller_finishes_alone_while_the_pool_is_busy() {
    let (chain, meeting) = (with_skip(3, &|_, _| Ok(())), Barrier::new(4));
    let results = pool(4).broadcast(|context| {
        meeting.wait();
        let groups = [[4, 1], [2, 2]].into_iter().filter(|_| context.index() == 0);
        let results: Vec<_> =
            groups.map(|groups| run(&schedule(&chain, 4, [4, 1], groups))).collect();
        meeting.wait();
        results
    });
    assert_eq!(results[0], [Ok(plain(3)), Ok(plain(3))]);
}

#[test]
fn a_stage_may_use_the_pool_itself() {
    let watch = |_, _: &[Range<usize>]| {
        (0..8).into_par_iter().for_each(|_| _ = rayon::yield_now());
        Ok(())
    };
    let schedule = schedule(&with_skip(3, &watch), 8, [2, 1], [2, 2]);
    pool(4)
        .install(|| (0..16).into_par_iter().for_each(|_| assert_eq!(run(&schedule), Ok(plain(3)))));
}

#[test]
fn an_error_or_a_panic_in_any_thread_ends_the_run() {
    let failure = Error::Invalid { operation: "sum", reason: "no".into() };
    for groups in [[1, 1], [3, 1], [1, 3]] {
        let is_bad = |region: &[Range<usize>]| region[2].contains(&70) && region[3].contains(&9);
        let fails =
            |_, region: &[Range<usize>]| if is_bad(region) { Err(failure.clone()) } else { Ok(()) };
        let panics =
            |_, region: &[Range<usize>]| if is_bad(region) { panic!("row 70") } else { Ok(()) };
        pool(3).install(|| {
            assert_eq!(
                run(&schedule(&with_skip(2, &fails), 4, [3, 1], groups)),
                Err(failure.clone())
            );
            let schedule = schedule(&with_skip(2, &panics), 4, [3, 1], groups);
            let payload = catch_unwind(AssertUnwindSafe(|| run(&schedule))).unwrap_err();
            assert_eq!(payload.downcast_ref(), Some(&"row 70"));
        });
    }
}

#[test]
fn what_does_not_fit_is_refused() {
    let watch: &Watcher = &|_, _| Ok(());
    let (mut chain, sum) = (Chain::new(), || Sum { number: 0, inputs: 1, reach: 1, watch });
    let image = chain.input(I32, SHAPE);
    assert!(chain.output(&image).is_err());
    assert!(chain.stage(sum(), &[&image], Bool, SHAPE).is_err());
    assert!(chain.stage(sum(), &[&image], I32, [1, 1, 0, 1]).is_err());
    let result = chain.stage(sum(), &[&image], I32, SHAPE).unwrap();
    assert!(chain.stage(sum(), &[&result], I32, [2, 1, ROWS, COLUMNS]).is_err());
    assert!(Chain::new().stage(sum(), &[&result], I32, SHAPE).is_err());

    let schedule = schedule(&with_skip(1, watch), 4, [1, 1], [1, 1]);
    let (input, mut output) = (input(), vec![0; ROWS * COLUMNS]);
    let mut refusal = |from: &[usize], to: &[usize]| {
        let from = View::from_slice(&input, from).unwrap();
        let to = ViewMut::from_slice(&mut output, to).unwrap();
        schedule.run(Isa::best(), &[from.into()], &mut [to.into()]).unwrap_err().to_string()
    };
    assert_eq!(refusal(&[ROWS, COLUMNS], &SHAPE), "chain: input 0 must be i32 [1, 1, 100, 10]");
    assert!(refusal(&SHAPE, &[1, 1, COLUMNS, ROWS]).contains("the outputs must be"));
}
