//! The memory limit.

use bandwise_graph::{Error, Graph, Model, Op, Options, Port, op};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use crate::nets::{Builder, random, stack, unet};
use crate::same_bits::bits;
use crate::with_workers;

fn workspace(model: &Model, shape: [usize; 4]) -> Result<usize, Error> {
    model.compile([("x", shape)]).map(|summary| summary.workspace_bytes())
}

#[test]
fn a_refusal_names_a_limit_that_will_do_with_the_same_bits() {
    for seed in 0..30 {
        let (shape, input) = ([1, 3, 40, 70], Builder::new(seed).noise(&[1, 3, 40, 70], 1.0));
        let model = |options| Model::new(random(seed, [3, 40, 70]), options).unwrap();
        with_workers(3, || {
            let refused = model(Options::new().memory_limit(0)).run([("x", &input)]);
            let Err(Error::MemoryLimit { limit: 0, least, .. }) = refused else {
                panic!("seed {seed}: {refused:?}");
            };
            let lean = model(Options::new().memory_limit(least));
            assert!(workspace(&lean, shape).unwrap() <= least);
            assert!(bits(&lean, &input) == bits(&model(Options::new()), &input), "seed {seed}");
        });
    }
}

#[test]
fn every_limit_above_the_least_is_kept() {
    let shape = [1, 1, 2048, 2048];
    for (workers, mebibytes) in [(1, 3), (2, 5), (2, 12), (8, 20), (32, 64)] {
        let model = Model::new(unet(3), Options::new().memory_limit(mebibytes << 20)).unwrap();
        let bytes = with_workers(workers, || workspace(&model, shape)).unwrap();
        assert!(bytes <= mebibytes << 20, "{bytes} bytes under a limit of {mebibytes} MiB");
    }
}

#[test]
fn the_workspace_is_a_small_part_of_one_layer() {
    let (shape, layer) = ([1, 1, 1080, 1920], 64 * 1080 * 1920 * 4);
    let [banded, whole] = [false, true].map(|layerwise| {
        let model = Model::new(stack(6, 64), Options::new().layerwise(layerwise)).unwrap();
        with_workers(2, || workspace(&model, shape)).unwrap()
    });
    assert!(whole >= 2 * layer && banded < layer / 16, "{banded} and {whole}");
}

#[test]
fn a_band_needs_a_row() {
    let refused = Model::new(stack(2, 4), Options::new().band_rows(0));
    assert!(matches!(refused, Err(Error::Options(_))));
}

#[test]
fn a_volume_passes_through_a_few_planes_at_a_time() {
    let graph = || {
        let (mut graph, mut noise) = (Graph::new(), Builder::new(1));
        let mut x = graph.input(Port::new("x", ElementType::F32)).unwrap();
        for (outputs, channels) in [(16, 1), (16, 16), (1, 16)] {
            let weights = graph.constant(noise.noise(&[outputs, channels, 3, 3, 3], 0.2));
            x = graph
                .apply(Op::Conv(op::Conv::new().padding(op::Padding::Uniform(1))), &[x, weights])
                .unwrap();
            x = graph.apply(Op::Abs, &[x]).unwrap();
        }
        graph.output("y", x).unwrap();
        graph
    };
    let (shape, layer) = ([1, 1, 256, 16, 16], 16 * 256 * 16 * 16 * 4);
    let input = Builder::new(2).noise(&shape, 1.0);
    let [lean, whole] = [Options::new().memory_limit(layer / 2), Options::new().layerwise(true)]
        .map(|options| Model::new(graph(), options).unwrap());
    with_workers(2, || assert!(bits(&lean, &input) == bits(&whole, &input)));
}

#[test]
fn what_follows_from_shapes_is_within_the_limit_too() {
    let mut graph = Graph::new();
    let x = graph.input(Port::new("x", ElementType::F32)).unwrap();
    let bounds = [0.0, 4e6, 1.0]
        .map(|bound: f32| graph.constant(Tensor::from_slice(&[bound], &[]).unwrap()));
    let ramp = graph.apply(Op::Range, &bounds).unwrap();
    let sum = graph.apply(Op::Add, &[x, ramp]).unwrap();
    let largest = graph.apply(Op::ArgMax(Default::default()), &[sum]).unwrap();
    graph.output("y", largest).unwrap();
    let refused =
        Model::new(graph, Options::new().memory_limit(1 << 20)).unwrap().compile([("x", [1])]);
    assert!(matches!(refused, Err(Error::MemoryLimit { least: 16_000_000.., .. })), "{refused:?}");
}
