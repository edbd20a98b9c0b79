//! Programs of several steps: their dependencies, and their results against plain loops.
#![allow(unsafe_code)]

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use bandwise_band::executor::{Observer, Stop};
use bandwise_band::program::{Place, Program, Step, StepScratch, Work};
use bandwise_band::{Grid, Partition};
use bandwise_simd::Isa;
use bandwise_storage::{Buffer, ElementType};
use bandwise_view::Layout;

use crate::common::pool;
use crate::row_sum::{
    Groups, HEIGHT, NO_WATCHER, ROWS, RowSum, SHAPE, WIDTH, chain_with_skip, input_image,
    plain_three_rows, plain_with_skip, schedule,
};

/// The memories of these programs. Each holds one image, and only the input is read-only.
const INPUT: usize = 0;
const FIRST: usize = 1;
const SECOND: usize = 2;
const READ_ONLY_MEMORIES: usize = 1;

const WORKERS: usize = 4;

fn image_in(memory: usize) -> Place {
    let layout = Layout::row_major(&SHAPE).unwrap();
    Place { memory, start: 0, element_type: ElementType::I32, layout }
}

/// A step that sums three rows, with one band for each worker.
fn sum_step(source: usize, target: usize) -> Step {
    let stage = Arc::new(RowSum::of_three_rows(0, NO_WATCHER));
    let grid = Grid::whole().cut(ROWS, Partition::even(HEIGHT, WORKERS));
    Step {
        work: Work::Stage { stage, grid, workers: WORKERS },
        inputs: vec![image_in(source)],
        outputs: vec![image_in(target)],
        scratch_bytes: 0,
    }
}

/// A step that runs a chain of depth 2, in more tiles than there are workers.
fn chain_step(source: usize, target: usize) -> Step {
    let chain = chain_with_skip(2, NO_WATCHER);
    let schedule = schedule(&chain, 3, [5, 2], Groups::lone_threads(WORKERS));
    let input = image_in(source);
    let output = image_in(target);
    Step {
        scratch_bytes: schedule.scratch_bytes(&[&input.layout], &[&output.layout]),
        work: Work::Chain(Arc::new(schedule)),
        inputs: vec![input],
        outputs: vec![output],
    }
}

/// Runs a program of such steps, and returns what it leaves in the memory `SECOND`.
fn run(program: &Program, observer: Option<&Observer<'_>>) -> Result<Vec<i32>, Stop> {
    let mut input = input_image();
    let mut first = vec![-1_i32; HEIGHT * WIDTH];
    let mut second = vec![-1_i32; HEIGHT * WIDTH];
    let memories = [&mut input, &mut first, &mut second].map(|image| image.as_mut_ptr().cast());

    let steps = program.steps().iter().map(|step| StepScratch {
        workers: step.work.workers(),
        bytes_per_worker: step.scratch_bytes,
    });
    let scratch_bytes = Program::scratch_bytes(steps).iter().sum();
    let mut scratch = Buffer::<u8>::for_overwrite(scratch_bytes).unwrap();

    // SAFETY: each place is the whole of one of these images, and no step reads the one it writes.
    unsafe { program.run(Isa::best(), &memories, &mut scratch, observer) }?;
    Ok(second)
}

#[test]
fn a_task_waits_only_for_the_bands_that_it_touches() {
    let steps = vec![sum_step(INPUT, FIRST), sum_step(FIRST, SECOND), sum_step(INPUT, FIRST)];
    let program = Program::new(steps, READ_ONLY_MEMORIES);
    let in_previous_step = |tasks: Range<usize>| -> Vec<Range<usize>> {
        tasks.map(|task| program.tasks().dependencies(task)[0].clone()).collect()
    };
    // The second step reads its neighbours' rows, and the third overwrites what those have read.
    assert_eq!(in_previous_step(4..8), [0..2, 0..3, 1..4, 2..4]);
    assert_eq!(in_previous_step(8..12), [4..6, 4..7, 5..8, 6..8]);
}

#[test]
fn steps_that_reuse_memory_give_the_plain_result_in_any_pool() {
    let mut steps = vec![sum_step(INPUT, SECOND)];
    let mut expected = plain_three_rows(&input_image());
    for _ in 0..3 {
        steps.push(chain_step(SECOND, FIRST));
        steps.push(sum_step(FIRST, SECOND));
        expected = plain_three_rows(&plain_with_skip(&expected, 2));
    }
    let program = Program::new(steps, READ_ONLY_MEMORIES);

    for pool in [1, 2, 4, 7].map(pool) {
        for _ in 0..10 {
            assert_eq!(pool.install(|| run(&program, None)).unwrap(), expected);
        }
    }
}

#[test]
fn an_observer_can_cancel_a_run() {
    let steps = vec![sum_step(INPUT, FIRST), chain_step(FIRST, SECOND)];
    let program = Program::new(steps, READ_ONLY_MEMORIES);
    let cancel_in_chain: &Observer<'_> =
        &|event| if event.step == 1 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    let outcome = pool(WORKERS).install(|| run(&program, Some(cancel_in_chain)));
    assert!(matches!(outcome, Err(Stop::Cancelled)));
}

#[test]
fn later_workers_have_scratch_only_for_the_steps_that_use_them() {
    let steps = [
        StepScratch { workers: 1, bytes_per_worker: 640 },
        StepScratch { workers: 4, bytes_per_worker: 64 },
        StepScratch { workers: 2, bytes_per_worker: 128 },
    ];
    assert_eq!(Program::scratch_bytes(steps), [640, 128, 64, 64]);
}
