//! Seeded random numbers, thread pools, and a way to compare the outputs of runs exactly.

use bandwise_graph::Model;
use bandwise_plan::Prices;
use bandwise_tensor::Tensor;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// A linear congruential generator, so that a seed gives the same case everywhere.
pub(crate) struct Random {
    state: u64,
}

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        Self { state: seed }
    }

    /// A number in `0..end`.
    pub(crate) fn below(&mut self, end: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % end
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// A tensor of values from `-scale` to `scale`.
    pub(crate) fn noise(&mut self, shape: &[usize], scale: f32) -> Tensor<f32> {
        let len = shape.iter().product();
        let values = (0..len).map(|_| (self.below(2001) as f32 / 1000.0 - 1.0) * scale).collect();
        Tensor::from_vec(values, shape).unwrap()
    }
}

pub(crate) fn pool_of(workers: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(workers).build().unwrap()
}

/// Runs `body` in a new pool of this many workers.
pub(crate) fn with_workers<R: Send>(workers: usize, body: impl FnOnce() -> R + Send) -> R {
    pool_of(workers).install(body)
}

/// Runs a model on its input `x`, and returns the bits of each output, which must be finite.
pub(crate) fn output_bits(model: &Model, input: &Tensor<f32>) -> Vec<Vec<u32>> {
    let outputs = model.run([("x", input)]).unwrap();
    let mut bits = Vec::new();
    for (name, _) in outputs.iter() {
        let values = outputs.tensor::<f32>(name).unwrap().to_vec();
        assert!(values.iter().all(|value| value.is_finite()));
        bits.push(values.into_iter().map(f32::to_bits).collect());
    }
    bits
}

/// The prices of a machine with tiny caches and free threads, on which even small images are worth
/// many tiles and workers.
pub(crate) fn tiny_cache_prices() -> Prices {
    let mut prices = Prices::default();
    prices.l2_size = 8 << 10;
    prices.l3_size = 32 << 10;
    prices.memory_byte = 5.0;
    prices.leaf = 0.0;
    prices.wake = 0.0;
    prices.run = 0.0;
    prices.grain = 0.0;
    prices
}
