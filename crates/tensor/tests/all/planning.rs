//! The planner's decisions are the ones that run.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use bandwise_plan::{Prices, Reason};
use bandwise_simd::Isa;
use bandwise_tensor::Executor;
use bandwise_tensor::prelude::*;
use rayon::prelude::*;

use crate::support::{Random, assert_refused, assert_same_bits, eager_prices, pool};

/// One plan that an executor made.
struct Decision {
    reason: Reason,
    explanation: String,
}

type Log = Arc<Mutex<Vec<Decision>>>;

/// An executor, and the log of its plans.
fn recording(prices: Prices) -> (Executor, Log) {
    let log = Arc::new(Mutex::new(Vec::new()));
    let writer = log.clone();
    let executor = Executor::new().with_prices(prices).unwrap().on_plan(move |explanation| {
        let reason = explanation.plan().reason();
        writer.lock().unwrap().push(Decision { reason, explanation: explanation.to_string() });
    });
    (executor, log)
}

/// The threads on which a closure over a small tensor runs. It waits until there are `wanted`.
fn threads_used(prices: Prices, wanted: usize) -> HashSet<thread::ThreadId> {
    let executor = Executor::new().with_prices(prices).unwrap();
    let threads = Mutex::new(HashSet::new());
    let more = Condvar::new();
    let small = Tensor::<f32>::zeros(&[16, 16]).unwrap().with_executor(&executor);
    let join = |_| {
        let mut threads = threads.lock().unwrap();
        threads.insert(thread::current().id());
        more.notify_all();
        let timeout = Duration::from_secs(60);
        let (_threads, wait) =
            more.wait_timeout_while(threads, timeout, |threads| threads.len() < wanted).unwrap();
        assert!(!wait.timed_out(), "no other thread came");
        true
    };
    small.map(join).unwrap();
    threads.into_inner().unwrap()
}

#[test]
fn small_work_stays_on_the_calling_thread_unless_prices_say_otherwise() {
    pool(2).install(|| {
        let here = HashSet::from([thread::current().id()]);
        assert_eq!(threads_used(Prices::DEFAULT, 1), here);
        let both = threads_used(eager_prices(), 2);
        assert_eq!(both.len(), 2);
        assert!(both.is_superset(&here));
    });
}

#[test]
fn later_operations_keep_the_first_partition() {
    let (executor, log) = recording(Prices::DEFAULT);
    let image = Tensor::<f32>::zeros(&[1024, 512]).unwrap().with_executor(&executor);
    pool(4).install(|| (image.exp().unwrap() * 2.0 + 1.0).tanh()).unwrap();
    let log = log.lock().unwrap();
    let reasons: Vec<_> = log.iter().map(|decision| decision.reason).collect();
    assert_eq!(reasons, [Reason::Split, Reason::Kept, Reason::Kept, Reason::Kept]);
    assert!(log[0].explanation.contains("exp"), "{}", log[0].explanation);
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
