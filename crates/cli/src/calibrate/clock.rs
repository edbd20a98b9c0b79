//! Timing of work that is far shorter than a tick of the scheduler.

use std::time::{Duration, Instant};

use crate::Result;

const SAMPLES: usize = 16;
const SAMPLE_TIME: Duration = Duration::from_millis(2);

pub(super) fn nanoseconds(time: Duration) -> f64 {
    time.as_nanos() as f64
}

/// The lower quartile of some samples, since other programs can slow a sample down but never speed
/// it up.
pub(super) fn typical(mut sample: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut samples = (0..SAMPLES).map(|_| sample()).collect::<Result<Vec<_>>>()?;
    samples.sort_by(f64::total_cmp);
    Ok(samples[SAMPLES / 4])
}

/// The nanoseconds that one call of `work` takes.
pub(super) fn time_per_call(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    // The calls of one sample double until it is long enough to time.
    let mut calls = 1u32;
    typical(|| {
        loop {
            let start = Instant::now();
            for _ in 0..calls {
                work()?;
            }
            let elapsed = start.elapsed();
            if elapsed >= SAMPLE_TIME {
                return Ok(nanoseconds(elapsed) / f64::from(calls));
            }
            calls *= 2;
        }
    })
}

/// Rounds a price to three significant digits, since no measurement here is more precise. A
/// difference of two measurements may come out below zero, and becomes zero.
pub(super) fn rounded(price: f64) -> f64 {
    format!("{:.2e}", price.max(0.0)).parse().unwrap_or(price)
}
