//! The prices of sharing work between cores.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use bandwise::Isa;
use bandwise::plan::Prices;
use bandwise::simd::Activation;

use super::clock::{nanoseconds, rounded, time_per_call, typical};
use super::memory::{floats, stream};
use super::tasks::Tasks;
use crate::Result;
use crate::engine::thread_pool;

/// Long enough for idle workers to stop looking for work, and sleep.
const NAP: Duration = Duration::from_micros(500);

pub(super) fn measure(isa: Isa, prices: &mut Prices) -> Result<()> {
    // `leaf` prices forking, starting and joining one task. With one worker, none has to be woken.
    prices.leaf = rounded(thread_pool(Some(1))?.install(time_per_task)?);

    // `enter` prices handing work to a sleeping pool from outside it, and being woken at the end.
    let pool = thread_pool(None)?;
    prices.enter = rounded(typical(|| {
        thread::sleep(NAP);
        let start = Instant::now();
        pool.install(|| ());
        Ok(nanoseconds(start.elapsed()))
    })?);
    if pool.current_num_threads() < 2 {
        // With one core, no plan depends on the other prices.
        return Ok(());
    }

    pool.install(|| {
        prices.wake = rounded(typical(time_to_wake)?);
        let fits_in_l2 = prices.l2_size / 4;
        prices.transfer_byte = rounded(time_per_transferred_byte(isa, fits_in_l2)?);
        prices.jitter = rounded(typical(|| imbalance(isa))?);
        // Two workers save half of the time, and that has to pay for starting the second.
        prices.grain = rounded(2.0 * (prices.wake + prices.leaf) * (1.0 + prices.jitter));
        Ok(())
    })
}

/// The executor's time for a task that does nothing.
fn time_per_task() -> Result<f64> {
    const COUNT: usize = 16;
    let mut tasks = Tasks::new(COUNT)?;
    Ok(time_per_call(|| tasks.run(|| black_box(())))? / COUNT as f64)
}

/// Has another worker do `work` as one of two `tasks`, while this thread keeps its own core busy.
fn on_another_worker(tasks: &mut Tasks, work: impl FnOnce() + Send) -> Result<()> {
    let this_thread = thread::current().id();
    let work = Mutex::new(Some(work));
    let is_done = AtomicBool::new(false);
    tasks.run(|| {
        if thread::current().id() == this_thread {
            while !is_done.load(Ordering::Acquire) {
                // The system may have woken the other worker on this very core.
                thread::yield_now();
            }
        } else if let Some(work) = work.lock().expect("the work does not panic").take() {
            work();
            is_done.store(true, Ordering::Release);
        }
    })
}

/// The time from the start of a step until a sleeping worker begins its task.
fn time_to_wake() -> Result<f64> {
    let mut tasks = Tasks::new(2)?;
    let idle_since = Instant::now();
    while idle_since.elapsed() < NAP {
        std::hint::spin_loop();
    }

    let mut delay = Duration::ZERO;
    let start = Instant::now();
    on_another_worker(&mut tasks, || delay = start.elapsed())?;
    Ok(nanoseconds(delay))
}

/// The time to read a byte that another core has just written, less the time to read it from this
/// core's own cache.
fn time_per_transferred_byte(isa: Isa, bytes: usize) -> Result<f64> {
    let source = floats(bytes)?;
    let mut shared = floats(bytes)?;
    let mut copy = floats(bytes)?;
    let mut tasks = Tasks::new(2)?;
    typical(|| {
        on_another_worker(&mut tasks, || stream(isa, &source, &mut shared))?;
        let mut time_to_read = || {
            let start = Instant::now();
            stream(isa, &shared, &mut copy);
            nanoseconds(start.elapsed())
        };
        let from_other_core = time_to_read();
        let from_own_cache = time_to_read();
        Ok((from_other_core - from_own_cache) / bytes as f64)
    })
}

/// Gives every worker a task of the same size, and says how much later than their mean the last
/// one ends, as a share of that mean.
fn imbalance(isa: Isa) -> Result<f64> {
    /// A task's input is so small that it stays in the L1 cache.
    const INPUT_BYTES: usize = 8 << 10;
    /// A task goes over its input so often that the time to wake a worker hardly counts.
    const PASSES: usize = 1000;

    let input = floats(INPUT_BYTES)?;
    let mut tasks = Tasks::new(rayon::current_num_threads())?;
    let ends = Mutex::new(Vec::new());
    let start = Instant::now();
    tasks.run(|| {
        let mut output = input.to_vec();
        for _ in 0..PASSES {
            Activation::Silu.apply(isa, &input, black_box(&mut output));
        }
        let end = nanoseconds(start.elapsed());
        ends.lock().expect("no task panics").push(end);
    })?;

    let ends = ends.into_inner().expect("no task panics");
    let mean = ends.iter().sum::<f64>() / ends.len() as f64;
    let last = ends.into_iter().fold(mean, f64::max);
    Ok(last / mean - 1.0)
}
