//! Plans for machines with many workers, checked by dealing out their work.

use bandwise_graph::{ChainInfo, Graph, Model, Options, Summary};

use crate::nets::{conv_stack, unet};
use crate::support::with_workers;

/// The multiply-adds of a chain, when its work is dealt out as planned.
struct Shares {
    /// The multiply-adds of the busiest worker.
    busiest: f64,
    /// The multiply-adds of all workers, with the halos that are computed twice.
    total: f64,
}

/// Has the thread groups take equal tiles in turn, and their threads share each band as planned.
fn deal_out(summary: &Summary, chain: &ChainInfo, batch: usize) -> Shares {
    let tiles = batch * chain.tiles[0] * chain.tiles[1];
    let tiles_per_group = tiles.div_ceil(chain.crews) as f64;
    let mut shares = Shares { busiest: 0.0, total: 0.0 };
    for (step, stage) in summary.steps()[chain.steps.clone()].iter().zip(&chain.stages) {
        let work = step.multiply_adds() as f64 * stage.computed;
        let parts: usize = stage.split.iter().product();
        assert!(parts <= chain.team);
        shares.busiest += tiles_per_group * work / (tiles * parts) as f64;
        shares.total += work;
    }
    shares
}

fn assert_shared_evenly(graph: Graph, shape: [usize; 4]) {
    let model = Model::new(graph, Options::new()).unwrap();
    for workers in [4, 6, 8, 16, 24, 32, 64] {
        let summary = with_workers(workers, || model.compile([("x", shape)])).unwrap();
        let mut critical_path = 0.0;
        let mut total = 0.0;
        for chain in summary.chains() {
            assert!(chain.crews * chain.team <= workers);
            let shares = deal_out(&summary, chain, shape[0]);
            critical_path += shares.busiest;
            total += shares.total;
        }

        let needed: f64 = summary.steps().iter().map(|step| step.multiply_adds() as f64).sum();
        let waste = total / needed;
        let imbalance = critical_path * workers as f64 / total;
        assert!(waste < 1.3 && imbalance < 1.15, "{workers} workers: {waste:.2}, {imbalance:.2}");
    }
}

#[test]
fn a_large_image_is_shared_evenly_without_waste() {
    assert_shared_evenly(conv_stack(5, 32), [1, 1, 1080, 1920]);
    assert_shared_evenly(unet(3), [1, 1, 2048, 2048]);
}

#[test]
fn a_batch_is_shared_evenly_without_waste() {
    assert_shared_evenly(unet(2), [5, 1, 512, 384]);
}

#[test]
fn deep_layers_run_alone_and_are_split_by_channel() {
    let model = Model::new(conv_stack(4, 512), Options::new()).unwrap();
    let summary = with_workers(8, || model.compile([("x", [1, 1, 7, 7])])).unwrap();
    let is_deep = |chain: &&ChainInfo| summary.steps()[chain.steps.start].multiply_adds() > 1 << 26;
    let deep_chains: Vec<&ChainInfo> = summary.chains().iter().filter(is_deep).collect();

    assert_eq!(deep_chains.len(), 2);
    for chain in deep_chains {
        assert_eq!(chain.steps.len(), 1);
        assert_eq!(chain.stages[0].split, [8, 1, 1]);
    }
}

#[test]
fn forced_bands_make_one_chain_and_are_rounded_to_tiles() {
    let model = Model::new(conv_stack(3, 16), Options::new().band_rows(5)).unwrap();
    let summary = with_workers(1, || model.compile([("x", [1, 1, 64, 64])])).unwrap();
    let [chain] = summary.chains() else { panic!("{:?}", summary.chains()) };
    assert_eq!(chain.stages[0].band_rows, 5, "a layer of one input channel is direct");
    assert_eq!(chain.stages[1].band_rows, 8, "Winograd's tiles are four rows tall");
}
