//! Any pool, idle or busy, gives the same bits and comes to an end.

use std::sync::Barrier;

use bandwise_graph::{Model, Options};

use crate::nets::{Builder, random, unet};
use crate::same_bits::{bits, cramped};
use crate::with_workers;

#[test]
fn three_seven_and_sixty_four_threads_give_the_bits_of_one() {
    let graphs = (0..12).map(|seed| (random(seed, [5, 44, 52]), [2, 5, 44, 52]));
    let pools = [3, 7, 64]
        .map(|threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap());
    for (graph, shape) in graphs.chain([(unet(2), [1, 1, 160, 128])]) {
        let input = Builder::new(0).noise(&shape, 1.0);
        let cramped = Options::new().prices(cramped());
        for options in [Options::new(), cramped.clone().layerwise(true), cramped] {
            let model = Model::new(graph.clone(), options).unwrap();
            let want = with_workers(1, || bits(&model, &input));
            for pool in pools.iter().chain(&pools) {
                assert!(pool.install(|| bits(&model, &input)) == want, "{pool:?}");
            }
        }
    }
}

/// No other test of this program uses the global pool for long.
#[test]
fn a_run_from_outside_ends_while_every_thread_of_the_pool_is_taken() {
    let model = Model::new(unet(2), Options::new()).unwrap();
    let input = Builder::new(0).noise(&[1, 1, 128, 128], 1.0);
    let want = with_workers(1, || bits(&model, &input));
    let meeting = Barrier::new(rayon::current_num_threads() + 1);
    let got = rayon::in_place_scope(|scope| {
        scope.spawn_broadcast(|_, _| (0..2).for_each(|_| _ = meeting.wait()));
        meeting.wait();
        let got = bits(&model, &input);
        meeting.wait();
        got
    });
    assert!(got == want);
}
