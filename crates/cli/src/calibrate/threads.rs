//! The prices of sharing work between cores.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use bandwise::band::Partition;
use bandwise::plan::Prices;
use bandwise::simd::Activation;
use bandwise::{Error, Isa, Tensor};

use super::clock::{nanoseconds, rounded, time, typical};
use super::memory::{floats, pass};
use crate::Result;
use crate::engine::pool;

/// Long enough for idle workers to stop looking for work, and sleep.
const NAP: Duration = Duration::from_micros(500);

pub(super) fn measure(isa: Isa, prices: &mut Prices) -> Result<()> {
    prices.leaf = rounded(pool(1)?.install(leaf)?);
    let workers = pool(0)?;
    prices.enter = rounded(typical(|| {
        thread::sleep(NAP);
        let start = Instant::now();
        workers.install(|| ());
        Ok(nanoseconds(start.elapsed()))
    })?);
    if workers.current_num_threads() < 2 {
        // With one core, no plan depends on the rest.
        return Ok(());
    }
    workers.install(|| {
        prices.wake = rounded(typical(wake)?);
        prices.transfer_byte = rounded(transfer_byte(isa, prices.l2_size / 4)?);
        prices.jitter = rounded(typical(|| jitter(isa))?);
        // Two workers save half of the time, and that has to pay for starting the second.
        prices.grain = rounded(2.0 * (prices.wake + prices.leaf) * (1.0 + prices.jitter));
        Ok(())
    })
}

fn leaf() -> Result<f64> {
    const LEAVES: usize = 16;
    let mut rows = Tensor::<f32>::zeros(&[LEAVES, 16])?;
    let walk = || {
        Ok(Partition::even(LEAVES, LEAVES).walk(rows.view_mut(), 0, |_, band| {
            black_box(band);
            Ok::<_, Error>(())
        })?)
    };
    Ok(time(walk)? / LEAVES as f64)
}

/// Has another worker of the pool do some work, while this one keeps its own core busy.
fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let is_done = AtomicBool::new(false);
    let wait = || {
        while !is_done.load(Ordering::Acquire) {
            // The system may have woken the other on this very core.
            thread::yield_now();
        }
    };
    let work = || {
        let result = work();
        is_done.store(true, Ordering::Release);
        result
    };
    rayon::join(wait, work).1
}

fn wake() -> Result<f64> {
    let start = Instant::now();
    while start.elapsed() < NAP {
        std::hint::spin_loop();
    }
    let start = Instant::now();
    Ok(nanoseconds(elsewhere(|| start.elapsed())))
}

/// The time to read what another core has just written, beyond that of reading one's own.
fn transfer_byte(isa: Isa, bytes: usize) -> Result<f64> {
    let (source, mut shared, mut copy) = (floats(bytes)?, floats(bytes)?, floats(bytes)?);
    typical(|| {
        elsewhere(|| pass(isa, &source, &mut shared));
        let [foreign, own] = [(); 2].map(|()| {
            let start = Instant::now();
            pass(isa, &shared, &mut copy);
            nanoseconds(start.elapsed())
        });
        Ok((foreign - own) / bytes as f64)
    })
}

/// Gives every worker the same work, and says how much later than their mean the last one ends.
fn jitter(isa: Isa) -> Result<f64> {
    let input = floats(8 << 10)?;
    let start = Instant::now();
    let ends = rayon::broadcast(|_| {
        let mut output = input.to_vec();
        (0..1000).for_each(|_| Activation::Silu.apply(isa, &input, black_box(&mut output)));
        nanoseconds(start.elapsed())
    });
    let mean = ends.iter().sum::<f64>() / ends.len() as f64;
    Ok(ends.into_iter().fold(mean, f64::max) / mean - 1.0)
}
