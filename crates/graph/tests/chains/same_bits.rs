//! However a net is cut, it gives the bits that it gives whole.
//!
//! In a debug build the workspace starts full of NaN, so a row that is read before it is written
//! shows in the results.

use bandwise_graph::{ChainInfo, Model, Options};

use crate::nets::random_net;
use crate::support::{Random, output_bits, tiny_cache_prices, with_workers};

/// How many chains of three or more steps were divided in each way.
#[derive(Debug, Default)]
struct Coverage {
    shared_bands: usize,
    cut_rows: usize,
    cut_columns: usize,
}

impl Coverage {
    fn count(&mut self, chain: &ChainInfo) {
        if chain.steps.len() < 3 {
            return;
        }
        if chain.team > 1 {
            self.shared_bands += 1;
        }
        if chain.tiles[0] > 1 {
            self.cut_rows += 1;
        }
        if chain.tiles[1] > 1 {
            self.cut_columns += 1;
        }
    }
}

/// Numbers of workers, each with options that cut a net in another way.
fn ways_to_cut() -> [(usize, Options); 5] {
    let tiny_caches = || Options::new().prices(tiny_cache_prices());
    [
        (1, Options::new().band_rows(1)),
        (3, tiny_caches().band_rows(5)),
        (2, tiny_caches()),
        (7, tiny_caches().band_rows(2)),
        (5, tiny_caches().layerwise(true)),
    ]
}

#[test]
fn banded_equals_whole_on_random_nets() {
    let mut coverage = Coverage::default();
    for seed in 0..150 {
        let mut random = Random::new(seed + 1000);
        let largest_shape = [2, 9, 60, 90];
        let shape = largest_shape.map(|largest| 1 + random.below(largest));
        let input = random.noise(&shape, 1.0);
        let model_with = |options| Model::new(random_net(seed, shape), options).unwrap();
        let whole =
            with_workers(1, || output_bits(&model_with(Options::new().layerwise(true)), &input));

        for (workers, options) in ways_to_cut() {
            let model = model_with(options.clone());
            with_workers(workers, || {
                let banded = output_bits(&model, &input);
                assert!(banded == whole, "seed {seed}, {workers} workers, {options:?}");
                for chain in model.compile([("x", shape)]).unwrap().chains() {
                    coverage.count(chain);
                }
            });
        }
    }

    // The cases prove little unless long chains were really divided in every way.
    let rarest = coverage.shared_bands.min(coverage.cut_rows).min(coverage.cut_columns);
    assert!(rarest > 20, "{coverage:?}");
}
