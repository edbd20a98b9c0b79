//! Band chains: the same bits however they are cut, their memory, their plans and their progress.

mod limits;
mod nets;
mod plans;
mod progress;
mod same_bits;
mod threads;

/// Runs `body` in a pool of this many workers.
fn with_workers<R: Send>(workers: usize, body: impl FnOnce() -> R + Send) -> R {
    rayon::ThreadPoolBuilder::new().num_threads(workers).build().unwrap().install(body)
}
