//! However a net is cut, it gives the bits that it gives whole. In these builds the workspace
//! starts full of NaN, so a row that is read before it is written shows.

use bandwise_graph::{Model, Options};
use bandwise_plan::Prices;
use bandwise_tensor::Tensor;

use crate::nets::{Builder, random};
use crate::with_workers;

pub(crate) fn bits(model: &Model, input: &Tensor<f32>) -> Vec<Vec<u32>> {
    let outputs = model.run([("x", input)]).unwrap();
    let values = |(name, _)| outputs.tensor::<f32>(name).unwrap().to_vec();
    let values: Vec<_> = outputs.iter().map(values).collect();
    assert!(values.iter().flatten().all(|value| value.is_finite()));
    values.into_iter().map(|values| values.into_iter().map(f32::to_bits).collect()).collect()
}

/// Prices at which even small images are worth many tiles and workers.
pub(crate) fn cramped() -> Prices {
    let mut prices = Prices::default();
    (prices.l2_size, prices.l3_size, prices.memory_byte) = (8 << 10, 32 << 10, 5.0);
    (prices.leaf, prices.wake, prices.run, prices.grain) = (0.0, 0.0, 0.0, 0.0);
    prices
}

#[test]
fn banded_equals_whole_on_random_nets() {
    let (mut groups, mut strips, mut columns) = (0, 0, 0);
    for seed in 0..150 {
        let mut dice = Builder::new(seed + 1000);
        let shape = [1 + dice.below(2), 1 + dice.below(9), 1 + dice.below(60), 1 + dice.below(90)];
        let input = dice.noise(&shape, 1.0);
        let model =
            |options| Model::new(random(seed, [shape[1], shape[2], shape[3]]), options).unwrap();
        let whole = with_workers(1, || bits(&model(Options::new().layerwise(true)), &input));
        let cramped = || Options::new().prices(cramped());
        for (workers, options) in [
            (1, Options::new().band_rows(1)),
            (3, cramped().band_rows(5)),
            (2, cramped()),
            (7, cramped().band_rows(2)),
            (5, cramped().layerwise(true)),
        ] {
            let model = model(options.clone());
            with_workers(workers, || {
                assert!(
                    bits(&model, &input) == whole,
                    "seed {seed}, {workers} workers, {options:?}"
                );
                for chain in model.compile([("x", shape)]).unwrap().chains() {
                    let is_long = chain.steps.len() > 2;
                    groups += usize::from(is_long && chain.team > 1);
                    strips += usize::from(is_long && chain.tiles[0] > 1);
                    columns += usize::from(is_long && chain.tiles[1] > 1);
                }
            });
        }
    }
    assert!(groups.min(strips).min(columns) > 20, "{groups} {strips} {columns}");
}
