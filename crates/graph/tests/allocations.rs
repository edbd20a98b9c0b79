//! Loops and caches allocate for what changes, and not for their whole size. These tests are alone in
//! their program, and take turns, to count undisturbed.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bandwise_graph::op::{Loop, Sequence};
use bandwise_graph::{Graph, Model, Op, Options, Port, RunOptions, Value};
use bandwise_storage::ElementType::{self, Bool, F32, I64};
use bandwise_storage::release_spare_memory;
use bandwise_tensor::{AnyTensor, Tensor};

/// Allocations below this size are the lists of a plan, or single rows, and are not counted.
const MIN_COUNTED_BYTES: usize = 24 << 10;

thread_local! {
    /// The bytes of this thread's large allocations. A run allocates its tensors on the calling thread.
    static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) };
}

struct CountingAllocator;

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= MIN_COUNTED_BYTES {
            ALLOCATED_BYTES.set(ALLOCATED_BYTES.get().wrapping_add(layout.size()));
        }
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// The tensors of these tests stay too small to be mapped, which would bypass the allocator.
const ROWS: usize = 96;
const COLUMNS: usize = 320;
const WHOLE_BYTES: usize = ROWS * COLUMNS * size_of::<f32>();

/// Waits for the other tests, since all share the spare memory.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn input(graph: &mut Graph, element_type: ElementType) -> Value {
    let name = format!("input{}", graph.inputs().count());
    graph.input(Port::new(name, element_type)).unwrap()
}

fn list(graph: &mut Graph, values: &[i64]) -> Value {
    graph.constant(Tensor::from_slice(values, &[values.len()]).unwrap())
}

fn node(graph: &mut Graph, op: Op, inputs: &[Value]) -> Vec<Value> {
    let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
    graph.node("node", op, &inputs).unwrap()
}

/// Adds a loop. `step` is given the iteration's number and the `operands`, and returns the next values
/// of the first few of them, which are thus carried.
fn repeat(
    graph: &mut Graph,
    count: usize,
    operands: &[Value],
    step: impl FnOnce(&mut Graph, Value, &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    let mut body = Graph::new();
    let iteration = input(&mut body, I64);
    let condition = input(&mut body, Bool);
    body.output("again", condition).unwrap();
    let mut inputs = Vec::new();
    for &operand in operands {
        inputs.push(input(&mut body, graph.element_type(operand).unwrap()));
    }
    let carried = step(&mut body, iteration, &inputs);
    for (index, &value) in carried.iter().enumerate() {
        body.output(&format!("next{index}"), value).unwrap();
    }

    let mut inputs = vec![Some(graph.constant(Tensor::scalar(count as i64))), None];
    inputs.extend(operands.iter().copied().map(Some));
    graph.node("loop", Op::Loop(Loop::new(body, carried.len())), &inputs).unwrap()
}

/// Runs the graph that `build` makes of a matrix whose rows hold their numbers, and asserts that it
/// allocates only a few such matrices, and not one in each iteration.
/// Returns the first element of each row of the result.
#[track_caller]
fn run_frugally(build: impl FnOnce(&mut Graph, Value) -> Value) -> Vec<f32> {
    let _turn = take_turn();
    let mut graph = Graph::new();
    let x = input(&mut graph, F32);
    let y = build(&mut graph, x);
    graph.output("y", y).unwrap();
    let model = Model::new(graph, Options::new()).unwrap();
    let elements = (0..ROWS * COLUMNS).map(|index| (index / COLUMNS) as f32).collect();
    let x = Tensor::from_vec(elements, &[ROWS, COLUMNS]).unwrap();

    // Progress is reported after each iteration. Without spare memory, every copy allocates.
    let without_spare_memory = RunOptions::new().progress(|_| {
        release_spare_memory();
        ControlFlow::Continue(())
    });
    let before = ALLOCATED_BYTES.get();
    let outputs = model.run_with([("input0", &x)], &without_spare_memory).unwrap();
    let matrices = (ALLOCATED_BYTES.get() - before) / WHOLE_BYTES;
    assert!((1..ROWS / 4).contains(&matrices), "it allocated as much as {matrices} matrices");
    outputs.tensor::<f32>("y").unwrap().iter().copied().step_by(COLUMNS).collect()
}

fn row_numbers() -> impl DoubleEndedIterator<Item = f32> {
    (0..ROWS).map(|row| row as f32)
}

fn split_into_rows(graph: &mut Graph, x: Value) -> Vec<Value> {
    node(graph, Op::Sequence(Sequence::Split { axis: 0, keep_axis: true }), &[x])
}

fn empty_sequence(graph: &mut Graph) -> [Value; 2] {
    [F32, I64].map(|element_type| graph.constant(AnyTensor::zeros(element_type, &[0]).unwrap()))
}

fn join(graph: &mut Graph, sequence: &[Value]) -> Value {
    node(graph, Op::Sequence(Sequence::Concat { axis: 0, new_axis: false }), sequence)[0]
}

/// Adds a scatter that fills one row of a matrix with `number`.
fn fill_row(graph: &mut Graph, matrix: Value, row: Value, number: f32) -> Value {
    let shape = list(graph, &[1, 1]);
    let index = node(graph, Op::Expand, &[row, shape])[0];
    let update = graph.constant(Tensor::full(&[1, COLUMNS], number).unwrap());
    node(graph, Op::ScatterNd(None), &[matrix, index, update])[0]
}

#[test]
fn a_loop_reads_one_sequence_and_fills_another() {
    let firsts = run_frugally(|graph, x| {
        let operands = [&empty_sequence(graph)[..], &split_into_rows(graph, x)].concat();
        let filled = repeat(graph, ROWS, &operands, |body, iteration, inputs| {
            let row = node(body, Op::Sequence(Sequence::At), &[inputs[2], inputs[3], iteration])[0];
            node(body, Op::Sequence(Sequence::Insert), &[inputs[0], inputs[1], row])
        });
        join(graph, &filled)
    });
    assert!(firsts.into_iter().eq(row_numbers()));
}

#[test]
fn a_loop_reads_the_sequence_that_it_fills() {
    let firsts = run_frugally(|graph, _| {
        let zeros = graph.constant(Tensor::<f32>::zeros(&[1, COLUMNS]).unwrap());
        let mut operands = node(graph, Op::Sequence(Sequence::Of), &[zeros]);
        operands.push(zeros);
        let results = repeat(graph, ROWS - 1, &operands, |body, _, inputs| {
            let one = body.constant(Tensor::scalar(1.0f32));
            let next = node(body, Op::Add, &[inputs[2], one])[0];
            let longer = node(body, Op::Sequence(Sequence::Insert), &[inputs[0], inputs[1], next]);
            let end = body.constant(Tensor::scalar(-1i64));
            let last = node(body, Op::Sequence(Sequence::At), &[longer[0], longer[1], end])[0];
            vec![longer[0], longer[1], last]
        });
        join(graph, &results[..2])
    });
    assert!(firsts.into_iter().eq(row_numbers()));
}

#[test]
fn a_loop_moves_tensors_from_the_end_of_one_sequence_to_another() {
    let firsts = run_frugally(|graph, x| {
        let operands = [&empty_sequence(graph)[..], &split_into_rows(graph, x)].concat();
        let results = repeat(graph, ROWS, &operands, |body, _, inputs| {
            let end = body.constant(Tensor::scalar(-1i64));
            let last = node(body, Op::Sequence(Sequence::At), &[inputs[2], inputs[3], end])[0];
            let longer = node(body, Op::Sequence(Sequence::Insert), &[inputs[0], inputs[1], last]);
            [longer, node(body, Op::Sequence(Sequence::Erase), &inputs[2..])].concat()
        });
        join(graph, &results[..2])
    });
    assert!(firsts.into_iter().eq(row_numbers().rev()));
}

#[test]
fn a_loop_scatters_twice_into_one_tensor() {
    let firsts = run_frugally(|graph, x| {
        repeat(graph, ROWS - 1, &[x], |body, iteration, inputs| {
            let one = body.constant(Tensor::scalar(1i64));
            let next_row = node(body, Op::Add, &[iteration, one])[0];
            let once = fill_row(body, inputs[0], iteration, -1.0);
            vec![fill_row(body, once, next_row, -2.0)]
        })[0]
    });
    assert_eq!(firsts, [&[-1.0; ROWS - 1][..], &[-2.0]].concat());
}

#[test]
fn an_inner_loop_scatters_into_what_the_outer_one_carries() {
    let firsts = run_frugally(|graph, x| {
        repeat(graph, ROWS, &[x], |outer, row, inputs| {
            repeat(outer, 2, &[inputs[0], row], |inner, _, inputs| {
                vec![fill_row(inner, inputs[0], inputs[1], -1.0)]
            })
        })[0]
    });
    assert_eq!(firsts, [-1.0; ROWS]);
}

#[test]
#[cfg_attr(bandwise_exact_buffers, ignore = "exact buffers serve no other size")]
fn plain_runs_of_a_growing_concat_recycle_their_outputs() {
    const FIRST_LEN: usize = 300;
    const RUNS: usize = 100;
    let _turn = take_turn();
    let mut graph = Graph::new();
    let parts = [input(&mut graph, F32), input(&mut graph, F32)];
    let present = node(&mut graph, Op::Concat { axis: 1 }, &parts)[0];
    graph.output("present", present).unwrap();
    let model = Model::new(graph, Options::new()).unwrap();

    let token = Tensor::<f32>::ones(&[2, 1, 32]).unwrap();
    let mut past = Tensor::<f32>::ones(&[2, FIRST_LEN, 32]).unwrap();
    let first_bytes = past.len() * size_of::<f32>();
    let before = ALLOCATED_BYTES.get();
    for _ in 0..RUNS {
        let outputs = model.run([("input0", &past), ("input1", &token)]).unwrap();
        past = outputs.tensor("present").unwrap().clone();
    }
    let caches = (ALLOCATED_BYTES.get() - before) / first_bytes;
    assert!((1..RUNS / 5).contains(&caches), "it allocated as much as {caches} caches");
    assert_eq!(past, Tensor::ones(&[2, FIRST_LEN + RUNS, 32]).unwrap());
}
