//! Plans for machines with many workers, checked by dealing out their work.

use bandwise_graph::{ChainInfo, Graph, Model, Options, Summary};

use crate::nets::{stack, unet};
use crate::with_workers;

/// The multiply-adds that the busiest worker gets, if thread groups take equal tiles in turn and
/// share each band as planned, and the multiply-adds of all workers.
fn simulate(summary: &Summary, chain: &ChainInfo, batch: usize) -> (f64, f64) {
    let tiles = batch * chain.tiles[0] * chain.tiles[1];
    let turns = tiles.div_ceil(chain.crews) as f64;
    let (mut busiest, mut total) = (0.0, 0.0);
    for (step, stage) in summary.steps()[chain.steps.clone()].iter().zip(&chain.stages) {
        let (work, parts) =
            (step.multiply_adds() as f64 * stage.computed, stage.split.iter().product::<usize>());
        assert!(parts <= chain.team);
        busiest += turns * work / (tiles * parts) as f64;
        total += work;
    }
    (busiest, total)
}

fn check(graph: fn() -> Graph, shape: [usize; 4]) {
    let model = Model::new(graph(), Options::new()).unwrap();
    for workers in [4, 6, 8, 16, 24, 32, 64] {
        let summary = with_workers(workers, || model.compile([("x", shape)])).unwrap();
        let needed: f64 = summary.steps().iter().map(|step| step.multiply_adds() as f64).sum();
        let (mut span, mut total) = (0.0, 0.0);
        for chain in summary.chains() {
            assert!(chain.crews * chain.team <= workers);
            let (busiest, all) = simulate(&summary, chain, shape[0]);
            (span, total) = (span + busiest, total + all);
        }
        let (waste, imbalance) = (total / needed, span * workers as f64 / total);
        assert!(waste < 1.3 && imbalance < 1.15, "{workers} workers: {waste:.2}, {imbalance:.2}");
    }
}

#[test]
fn a_large_image_is_shared_evenly_without_waste() {
    check(|| stack(5, 32), [1, 1, 1080, 1920]);
    check(|| unet(3), [1, 1, 2048, 2048]);
}

#[test]
fn a_batch_is_shared_evenly_without_waste() {
    check(|| unet(2), [5, 1, 512, 384]);
}

#[test]
fn deep_layers_run_alone_and_are_split_by_channel() {
    let model = Model::new(stack(4, 512), Options::new()).unwrap();
    let summary = with_workers(8, || model.compile([("x", [1, 1, 7, 7])])).unwrap();
    let deep = summary
        .chains()
        .iter()
        .filter(|chain| summary.steps()[chain.steps.start].multiply_adds() > 1 << 26);
    let splits: Vec<_> = deep.map(|chain| (chain.steps.len(), chain.stages[0].split)).collect();
    assert_eq!(splits, [(1, [8, 1, 1]); 2]);
}

#[test]
fn forced_bands_make_one_chain_and_are_rounded_to_tiles() {
    let model = Model::new(stack(3, 16), Options::new().band_rows(5)).unwrap();
    let summary = with_workers(1, || model.compile([("x", [1, 1, 64, 64])])).unwrap();
    let [chain] = summary.chains() else { panic!("{:?}", summary.chains()) };
    assert_eq!(chain.stages[0].band_rows, 5, "a layer of one input channel is direct");
    assert_eq!(chain.stages[1].band_rows, 8, "Winograd's tiles are four rows tall");
}
