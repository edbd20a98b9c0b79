//! Any pool, idle or busy, gives the same bits and comes to an end.

use std::sync::Barrier;

use bandwise_graph::{Model, Options};

use crate::nets::{random_net, unet};
use crate::support::{Random, output_bits, pool_of, tiny_cache_prices, with_workers};

#[test]
fn three_seven_and_sixty_four_threads_give_the_bits_of_one() {
    let shape = [2, 5, 44, 52];
    let mut cases: Vec<_> = (0..12).map(|seed| (random_net(seed, shape), shape)).collect();
    cases.push((unet(2), [1, 1, 160, 128]));
    let pools = [3, 7, 64].map(pool_of);

    for (graph, shape) in cases {
        let input = Random::new(0).noise(&shape, 1.0);
        let tiny_caches = Options::new().prices(tiny_cache_prices());
        for options in [Options::new(), tiny_caches.clone().layerwise(true), tiny_caches] {
            let model = Model::new(graph.clone(), options).unwrap();
            let want = with_workers(1, || output_bits(&model, &input));
            // The second run in each pool finds its plan in the cache.
            for pool in pools.iter().chain(&pools) {
                assert!(pool.install(|| output_bits(&model, &input)) == want, "{pool:?}");
            }
        }
    }
}

/// This blocks the global pool, which no other test of this program uses for long.
#[test]
fn a_run_from_outside_ends_while_every_thread_of_the_pool_is_taken() {
    let model = Model::new(unet(2), Options::new()).unwrap();
    let input = Random::new(0).noise(&[1, 1, 128, 128], 1.0);
    let want = with_workers(1, || output_bits(&model, &input));

    let threads = rayon::current_num_threads() + 1;
    let all_taken = Barrier::new(threads);
    let run_ended = Barrier::new(threads);
    let got = rayon::in_place_scope(|scope| {
        scope.spawn_broadcast(|_, _| {
            all_taken.wait();
            run_ended.wait();
        });
        all_taken.wait();
        let got = output_bits(&model, &input);
        run_ended.wait();
        got
    });
    assert!(got == want);
}
