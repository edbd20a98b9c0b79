//! Chains keep a model within its memory limit.

use bandwise_graph::{Error, Graph, Model, Op, Options, Port, op};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use crate::nets::{conv_stack, random_net, unet};
use crate::support::{Random, output_bits, with_workers};

fn workspace_bytes(model: &Model, shape: [usize; 4]) -> usize {
    model.compile([("x", shape)]).unwrap().workspace_bytes()
}

#[test]
fn a_refusal_names_a_limit_that_will_do_with_the_same_bits() {
    let shape = [1, 3, 40, 70];
    for seed in 0..30 {
        let input = Random::new(seed).noise(&shape, 1.0);
        let model = |options| Model::new(random_net(seed, shape), options).unwrap();
        with_workers(3, || {
            let refused = model(Options::new().memory_limit(0)).run([("x", &input)]);
            let Err(Error::MemoryLimit { limit: 0, least, .. }) = refused else {
                panic!("seed {seed}: {refused:?}");
            };

            let lean = model(Options::new().memory_limit(least));
            let unlimited = model(Options::new());
            assert!(workspace_bytes(&lean, shape) <= least);
            assert!(output_bits(&lean, &input) == output_bits(&unlimited, &input), "seed {seed}");
        });
    }
}

#[test]
fn every_limit_above_the_least_is_kept() {
    let shape = [1, 1, 2048, 2048];
    for (workers, mebibytes) in [(1, 3), (2, 5), (2, 12), (8, 20), (32, 64)] {
        let limit = mebibytes << 20;
        let model = Model::new(unet(3), Options::new().memory_limit(limit)).unwrap();
        let bytes = with_workers(workers, || workspace_bytes(&model, shape));
        assert!(bytes <= limit, "{bytes} bytes under a limit of {mebibytes} MiB");
    }
}

#[test]
fn the_workspace_is_a_small_part_of_one_layer() {
    let layer_bytes = 64 * 1080 * 1920 * size_of::<f32>();
    let workspace_with = |options| {
        let model = Model::new(conv_stack(6, 64), options).unwrap();
        with_workers(2, || workspace_bytes(&model, [1, 1, 1080, 1920]))
    };
    let banded = workspace_with(Options::new().layerwise(false));
    let whole = workspace_with(Options::new().layerwise(true));
    assert!(whole >= 2 * layer_bytes && banded < layer_bytes / 16, "{banded} and {whole}");
}

#[test]
fn a_band_needs_a_row() {
    let refused = Model::new(conv_stack(2, 4), Options::new().band_rows(0));
    assert!(matches!(refused, Err(Error::Options(_))));
}

/// Three 3×3×3 convolutions, from one channel through 16 to one.
fn volume_net() -> Graph {
    let mut graph = Graph::new();
    let mut random = Random::new(1);
    let mut x = graph.input(Port::new("x", ElementType::F32)).unwrap();
    for (outputs, inputs) in [(16, 1), (16, 16), (1, 16)] {
        let weights = graph.constant(random.noise(&[outputs, inputs, 3, 3, 3], 0.2));
        let conv = Op::Conv(op::Conv::new().padding(op::Padding::Uniform(1)));
        x = graph.apply(conv, &[x, weights]).unwrap();
        x = graph.apply(Op::Abs, &[x]).unwrap();
    }
    graph.output("y", x).unwrap();
    graph
}

#[test]
fn a_volume_passes_through_a_few_planes_at_a_time() {
    let input = Random::new(2).noise(&[1, 1, 256, 16, 16], 1.0);
    let layer_bytes = 16 * 256 * 16 * 16 * size_of::<f32>();
    let lean = Model::new(volume_net(), Options::new().memory_limit(layer_bytes / 2)).unwrap();
    let whole = Model::new(volume_net(), Options::new().layerwise(true)).unwrap();
    with_workers(2, || assert!(output_bits(&lean, &input) == output_bits(&whole, &input)));
}

#[test]
fn a_long_signal_passes_through_a_stretch_at_a_time() {
    const LEN: usize = 40_000;
    let mut graph = Graph::new();
    let mut random = Random::new(1);
    let mut x = graph.input(Port::new("x", ElementType::F32)).unwrap();
    for (outputs, inputs) in [(16, 1), (16, 16), (1, 16)] {
        let weights = graph.constant(random.noise(&[outputs, inputs, 3], 0.2));
        let gains = graph.constant(random.noise(&[outputs, 1], 1.0));
        let conv = Op::Conv(op::Conv::new().padding(op::Padding::Uniform(1)));
        x = graph.apply(conv, &[x, weights]).unwrap();
        x = graph.apply(Op::Abs, &[x]).unwrap();
        x = graph.apply(Op::Mul, &[x, gains]).unwrap();
    }
    graph.output("y", x).unwrap();

    let input = random.noise(&[1, 1, LEN], 1.0);
    let layer_bytes = 16 * LEN * size_of::<f32>();
    let lean = Model::new(graph, Options::new().memory_limit(layer_bytes / 2)).unwrap();
    let long = with_workers(2, || output_bits(&lean, &input)).remove(0);

    // A short signal is not chained. Away from its end, it must give the same results.
    let short = output_bits(&lean, &input.narrow(2, 0..1000).unwrap()).remove(0);
    assert_eq!(long[..997], short[..997]);
}

#[test]
fn what_follows_from_shapes_is_within_the_limit_too() {
    let mut graph = Graph::new();
    let x = graph.input(Port::new("x", ElementType::F32)).unwrap();
    let start = graph.constant(Tensor::scalar(0.0f32));
    let end = graph.constant(Tensor::scalar(4e6f32));
    let step = graph.constant(Tensor::scalar(1.0f32));
    let ramp = graph.apply(Op::Range, &[start, end, step]).unwrap();
    let sum = graph.apply(Op::Add, &[x, ramp]).unwrap();
    let largest = graph.apply(Op::ArgMax(Default::default()), &[sum]).unwrap();
    graph.output("y", largest).unwrap();

    let model = Model::new(graph, Options::new().memory_limit(1 << 20)).unwrap();
    let refused = model.compile([("x", [1])]);
    assert!(matches!(refused, Err(Error::MemoryLimit { least: 16_000_000.., .. })), "{refused:?}");
}
