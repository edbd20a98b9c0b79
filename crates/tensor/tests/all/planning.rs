//! The planner's decisions are the ones that run.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::thread;

use bandwise_plan::{Prices, Reason};
use bandwise_simd::Isa;
use bandwise_tensor::Executor;
use bandwise_tensor::prelude::*;
use rayon::prelude::*;

use crate::support::{Random, assert_refused, assert_same_bits, eager_prices, pool};

type Log = Arc<Mutex<Vec<(Reason, String)>>>;

fn recording(prices: Prices) -> (Executor, Log) {
    let log = Arc::new(Mutex::new(Vec::new()));
    let writer = log.clone();
    let executor = Executor::new().with_prices(prices).unwrap().on_plan(move |explanation| {
        writer.lock().unwrap().push((explanation.plan().reason(), explanation.to_string()));
    });
    (executor, log)
}

/// The threads on which a closure over a small tensor runs.
fn threads_used(prices: Prices) -> HashSet<thread::ThreadId> {
    let executor = Executor::new().with_prices(prices).unwrap();
    let threads = Mutex::new(HashSet::new());
    let small = Tensor::<f32>::zeros(&[16, 16]).unwrap().with_executor(&executor);
    small.map(|_| threads.lock().unwrap().insert(thread::current().id())).unwrap();
    threads.into_inner().unwrap()
}

#[test]
fn small_work_stays_on_the_calling_thread_unless_prices_say_otherwise() {
    let here = HashSet::from([thread::current().id()]);
    assert_eq!(threads_used(Prices::DEFAULT), here);
    if rayon::current_num_threads() > 1 {
        assert!(threads_used(eager_prices()).is_disjoint(&here));
    }
}

#[test]
fn later_operations_keep_the_first_partition() {
    let (executor, log) = recording(Prices::DEFAULT);
    let image = Tensor::<f32>::zeros(&[1024, 512]).unwrap().with_executor(&executor);
    pool(4).install(|| (image.exp().unwrap() * 2.0 + 1.0).tanh()).unwrap();
    let log = log.lock().unwrap();
    let reasons: Vec<_> = log.iter().map(|(reason, _)| *reason).collect();
    assert_eq!(reasons, [Reason::Split, Reason::Kept, Reason::Kept, Reason::Kept]);
    assert!(log[0].1.contains("exp"), "{}", log[0].1);
}

#[test]
fn results_inherit_the_executor() {
    let executor = Executor::new().with_isa(Isa::PORTABLE);
    let matrix = Tensor::<f32>::eye(3).unwrap().with_executor(&executor);
    let result = (1.0 - matrix.transpose(0, 1).unwrap().matmul(&matrix).unwrap()).exp().unwrap();
    assert_eq!(result.executor().isa(), Isa::PORTABLE);
}

#[test]
fn senseless_prices_are_refused() {
    let mut prices = Prices::DEFAULT;
    prices.wake = f64::NAN;
    assert_refused(Executor::new().with_prices(prices), &["wake"]);
}

#[test]
fn operations_nest_inside_the_callers_own_parallel_loop() {
    let executor = Executor::new().with_prices(eager_prices()).unwrap();
    let matrix = Random(1).tensor(&[60, 60]).with_executor(&executor);
    let expected = matrix.matmul(&matrix).unwrap();
    pool(4).install(|| {
        (0..64)
            .into_par_iter()
            .for_each(|_| assert_same_bits(&matrix.matmul(&matrix).unwrap(), &expected));
    });
}
