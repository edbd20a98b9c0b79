//! Where chains end, and how they are tiled.

use bandwise_band::Chain;
use bandwise_plan::{ChainCutter, PlannedChain};
use bandwise_storage::ElementType;

use crate::stages::Conv3x3;
use crate::{layer, planner};

const LAYERS: usize = 4;

/// A chain of equal 3×3 convolutions, with the workspace that it needs layer by layer.
struct Network {
    chain: Chain<'static>,
    live_bytes: Vec<f64>,
    result_bytes: Vec<f64>,
}

impl Network {
    fn new(channels: usize, side: usize) -> Self {
        let shape = [1, channels, side, side];
        let mut chain = Chain::new();
        let mut image = chain.input(ElementType::F32, shape);
        for _ in 0..LAYERS {
            let stage = Conv3x3(layer(channels, [side; 2]));
            image = chain.stage(stage, &[&image], ElementType::F32, shape).unwrap();
        }
        chain.output(&image).unwrap();

        // The network's own input and output are not in the workspace.
        let image_bytes = (channels * side * side * size_of::<f32>()) as f64;
        let mut result_bytes = vec![image_bytes; LAYERS];
        result_bytes[LAYERS - 1] = 0.0;
        let live_bytes = [&[0.0], &result_bytes[..]].concat();
        Self { chain, live_bytes, result_bytes }
    }

    /// A cutter for two workers, with no limit and no other demand.
    fn cutter(&self) -> ChainCutter<'_> {
        ChainCutter {
            planner: planner(2).within_model(1e6),
            chain: &self.chain,
            live_bytes: &self.live_bytes,
            result_bytes: &self.result_bytes,
            workspace_limit: f64::INFINITY,
            layerwise: false,
            band_rows: None,
        }
    }
}

#[track_caller]
fn assert_is_one_chain(chains: &[PlannedChain]) {
    assert_eq!(chains.len(), 1, "{chains:?}");
    assert_eq!(chains[0].nodes, 0..LAYERS);
    assert_eq!(chains[0].node_times.len(), LAYERS);
}

#[test]
fn large_images_are_chained_and_deep_layers_run_alone() {
    assert_is_one_chain(&Network::new(16, 1024).cutter().cut());
    assert!(Network::new(512, 7).cutter().cut().is_empty());
}

#[test]
fn a_limit_below_one_image_chains_layers_that_would_run_alone() {
    let network = Network::new(16, 64);
    assert!(network.cutter().cut().is_empty());

    let workspace_limit = network.result_bytes[0] * 0.9;
    assert_is_one_chain(&ChainCutter { workspace_limit, ..network.cutter() }.cut());
}

#[test]
fn the_user_can_forbid_chains_or_force_a_band_height() {
    let network = Network::new(16, 1024);
    assert!(ChainCutter { layerwise: true, ..network.cutter() }.cut().is_empty());

    let forced = ChainCutter { band_rows: Some(3), ..network.cutter() }.cut();
    assert_is_one_chain(&forced);
    assert_eq!(forced[0].tiling.bands, [3; LAYERS]);
}

#[test]
fn a_schedule_keeps_only_a_few_rows_and_needs_an_output() {
    let network = Network::new(16, 1024);
    let schedule = planner(2).schedule(&network.chain).unwrap();
    assert!((schedule.rolling_bytes() as f64) < network.result_bytes[0] / 8.0);

    let error = planner(2).schedule(&Chain::new()).unwrap_err();
    assert!(error.to_string().contains("no output"), "{error}");
}
