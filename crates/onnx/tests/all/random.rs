//! Random operators have the right moments, and follow from the seed and the run's number alone.

use std::collections::HashSet;

use bandwise_graph::{Model, Options, RunOptions};
use bandwise_onnx::Load;
use bandwise_tensor::Tensor;

use crate::build::{BOOL, FLOAT, INT64, Message, Net, graph, net, node, port, true_tensor};

const COUNT: usize = 40_000;

/// Runs a model on `COUNT` inputs that all equal `fill`.
fn draw(net: &Net, fill: f32, options: Options, run: &RunOptions, threads: usize) -> Vec<f32> {
    let model = Model::load_bytes(&net.encode(), options).unwrap();
    let x = Tensor::from_vec(vec![fill; COUNT], &[200, 200]).unwrap();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    let outputs = pool.install(|| model.run_with([("x", &x)], run)).unwrap();
    outputs.tensor::<f32>("y").unwrap().to_vec()
}

/// Checks the moments of what a model draws when all its inputs are 0.25.
#[track_caller]
fn assert_mean_and_variance(net: Net, mean: f64, variance: f64) {
    let drawn = draw(&net, 0.25, Options::new(), &RunOptions::new(), 2);
    let central_moment = |power| {
        let sum: f64 = drawn.iter().map(|&x| (f64::from(x) - mean).powi(power)).sum();
        sum / COUNT as f64
    };
    let mean_error = central_moment(1);
    let drawn_variance = central_moment(2);
    assert!(mean_error.abs() < 0.025 * variance.sqrt(), "mean {mean} is off by {mean_error}");
    assert!(
        (drawn_variance / variance - 1.0).abs() < 0.04,
        "variance {variance} is {drawn_variance}"
    );
}

#[test]
fn moments_are_those_of_the_distributions() {
    let uniform =
        node("RandomUniformLike", "x", "y").with_float("low", -1.0).with_float("high", 5.0);
    assert_mean_and_variance(net(17, [uniform]), 2.0, 3.0);

    let normal =
        node("RandomNormalLike", "x", "y").with_float("mean", 1.0).with_float("scale", 2.0);
    assert_mean_and_variance(net(17, [normal]), 1.0, 4.0);

    assert_mean_and_variance(net(17, [node("Bernoulli", "x", "y")]), 0.25, 0.1875);

    let dropout = net(17, [node("Dropout", "x ratio yes", "y")]).floats("ratio", &[], &[0.2]);
    assert_mean_and_variance(in_training(dropout), 0.25, 0.015625);
}

#[test]
fn only_the_seed_changes_the_numbers() {
    let net = net(17, [node("RandomNormalLike", "x", "y")]);
    let seeded =
        |seed, threads| draw(&net, 0.0, Options::new().seed(seed), &RunOptions::new(), threads);
    assert_eq!(seeded(7, 1), seeded(7, 3));
    assert_eq!(seeded(7, 1), draw(&net, 0.0, Options::new(), &RunOptions::new().seed(7), 2));
    let shared = seeded(7, 1).into_iter().zip(seeded(8, 1)).filter(|(one, other)| one == other);
    assert!(shared.count() < 4);
}

#[test]
fn two_nodes_draw_different_numbers() {
    let nodes = [
        node("RandomUniformLike", "x", "a"),
        node("RandomUniformLike", "x", "b"),
        node("Sub", "a b", "y"),
    ];
    let gaps = draw(&net(17, nodes), 0.0, Options::new(), &RunOptions::new(), 1);
    assert!(gaps.iter().filter(|&&gap| gap == 0.0).count() < 4);
}

#[test]
fn sibling_loops_with_the_same_names_draw_different_numbers() {
    let body = || {
        graph(
            &[port("iteration", INT64, None), port("going", BOOL, None)],
            &[node("RandomUniformLike", "x", "drawn")],
            &[port("going", BOOL, None), port("drawn", FLOAT, None)],
        )
    };
    let nodes = [
        node("Loop", "three", "a").with_graph("body", body()),
        node("Loop", "three", "b").with_graph("body", body()),
        node("Sub", "a b", "y"),
    ];
    let model = load(&net(17, nodes).ints("three", &[3]), 0);
    let gaps = sample(&model, &RunOptions::new()).bits;
    assert!(gaps.iter().filter(|&&gap| gap == 0).count() < 4);
}

/// The bits of one run's output, with the run's number.
#[derive(Debug, PartialEq)]
struct Sample {
    bits: Vec<u32>,
    run_number: u64,
}

fn sample(model: &Model, options: &RunOptions) -> Sample {
    let x = Tensor::from_vec(vec![0.5f32; 128], &[32, 4]).unwrap();
    let outputs = model.run_with([("x", &x)], options).unwrap();
    let bits = outputs.tensor::<f32>("y").unwrap().iter().map(|value| value.to_bits()).collect();
    Sample { bits, run_number: outputs.run_number() }
}

/// The next runs in a model's series.
fn next_samples(model: &Model, count: usize) -> Vec<Sample> {
    (0..count).map(|_| sample(model, &RunOptions::new())).collect()
}

fn load(net: &Net, seed: u64) -> Model {
    Model::load_bytes(&net.encode(), Options::new().seed(seed)).unwrap()
}

/// Stacks what a node draws in each of three iterations.
fn in_a_loop(drawing: Message) -> Net {
    let body = graph(
        &[port("iteration", INT64, None), port("going", BOOL, None)],
        &[drawing],
        &[port("going", BOOL, None), port("drawn", FLOAT, None)],
    );
    net(17, [node("Loop", "three", "y").with_graph("body", body)]).ints("three", &[3])
}

/// Defines `yes`, which a Dropout takes as its `training_mode`.
fn in_training(net: Net) -> Net {
    net.initializer(true_tensor("yes"))
}

#[test]
fn each_run_has_other_numbers_and_the_series_follows_from_the_seed() {
    let classes = [node("Multinomial", "x", "c"), node("Cast", "c", "y").with_int("to", FLOAT)];
    let nets = [
        net(17, [node("RandomUniform", "", "y").with_ints("shape", &[9]).with_float("seed", 3.0)]),
        net(17, [node("RandomNormalLike", "x", "y")]),
        net(17, [node("Bernoulli", "x", "y")]),
        net(17, classes),
        in_training(net(17, [node("Dropout", "x _ yes", "y")])),
        in_a_loop(node("RandomUniformLike", "x", "drawn")),
    ];
    for net in nets {
        let series = |seed| -> Vec<Vec<u32>> {
            let samples = next_samples(&load(&net, seed), 4);
            samples.into_iter().map(|sample| sample.bits).collect()
        };
        assert_eq!(series(7), series(7));
        let distinct: HashSet<_> = series(7).into_iter().chain(series(8)).collect();
        assert_eq!(distinct.len(), 8);
    }
}

#[test]
fn no_iteration_of_any_run_repeats_another() {
    for drawing in [node("RandomUniformLike", "x", "drawn"), node("Dropout", "x _ yes", "drawn")] {
        let model = load(&in_training(in_a_loop(drawing)), 0);
        let mut iterations = HashSet::new();
        for sample in next_samples(&model, 4) {
            iterations.extend(sample.bits.chunks(128).map(<[u32]>::to_vec));
        }
        assert_eq!(iterations.len(), 12);
    }
}

#[test]
fn a_run_can_be_repeated_without_moving_the_series() {
    let net = net(17, [node("RandomUniformLike", "x", "y")]);
    let model = load(&net, 7);
    let foreseen = sample(&model, &RunOptions::new().run_number(2));
    let first = sample(&model, &RunOptions::new());
    let second = sample(&model, &RunOptions::new());
    assert_eq!(sample(&model, &RunOptions::new().run_number(second.run_number)), second);
    assert_eq!(sample(&model, &RunOptions::new().seed(7)), first);
    assert_eq!(sample(&model, &RunOptions::new()), foreseen);
    assert_eq!(sample(&load(&net, 0), &RunOptions::new().seed(7).run_number(1)), second);
}

#[test]
fn concurrent_runs_share_out_the_series() {
    let model = load(&net(17, [node("RandomUniformLike", "x", "y")]), 7);
    let mut runs = Vec::new();
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|_| scope.spawn(|| next_samples(&model, 8))).collect();
        for thread in threads {
            runs.extend(thread.join().unwrap());
        }
    });
    runs.sort_by_key(|run| run.run_number);
    for (number, run) in (0..).zip(runs) {
        assert_eq!(run, sample(&model, &RunOptions::new().run_number(number)));
    }
}

/// Checkpoints resume to the same losses only while a seed keeps its numbers.
#[test]
fn the_first_run_draws_splitmix64_of_the_seed_the_node_and_the_position() {
    fn splitmix64(state: u64, skipped: u64) -> u64 {
        let mut bits = state.wrapping_add((skipped + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }
    let net = net(17, [node("RandomUniformLike", "x", "y").with_float("seed", 3.0)]);
    let key = splitmix64(splitmix64(0, 7), 3.0f32.to_bits().into());
    // The top 24 bits make a fraction.
    let fraction = |position| (splitmix64(key, position) >> 40) as f32 / 16_777_216.0;
    let expected: Vec<_> = (0..128).map(|position| fraction(position).to_bits()).collect();
    assert_eq!(sample(&load(&net, 7), &RunOptions::new()).bits, expected);
}
