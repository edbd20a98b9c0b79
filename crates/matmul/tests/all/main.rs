//! The tests of `bandwise-matmul`, in one binary.

mod compact;
mod float;
mod int8;
mod small_products;

use proptest::test_runner::{Config, RngSeed};

/// Configures a property test to run the same cases every time.
fn seeded(cases: u32, seed: u64) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}
