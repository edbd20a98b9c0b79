//! Random operators have the right moments, and follow from the seed and the run's number alone.

use std::collections::HashSet;

use bandwise_graph::{Model, Options, RunOptions};
use bandwise_onnx::Load;
use bandwise_tensor::Tensor;

use crate::build::*;

const COUNT: usize = 40_000;

fn draw(net: &Net, fill: f32, options: Options, run: &RunOptions, threads: usize) -> Vec<f32> {
    let model = Model::load_bytes(&net.encode(), options).unwrap();
    let x = Tensor::from_vec(vec![fill; COUNT], &[200, 200]).unwrap();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    let outputs = pool.install(|| model.run_with([("x", &x)], run)).unwrap();
    outputs.tensor::<f32>("y").unwrap().to_vec()
}

#[test]
fn moments_are_those_of_the_distributions() {
    let dropout = net(17, [node("Dropout", "x ratio yes", "y")]).floats("ratio", &[], &[0.2]);
    let cases = [
        (
            net(
                17,
                [node("RandomUniformLike", "x", "y")
                    .with_float("low", -1.0)
                    .with_float("high", 5.0)],
            ),
            2.0,
            3.0,
        ),
        (
            net(
                17,
                [node("RandomNormalLike", "x", "y")
                    .with_float("mean", 1.0)
                    .with_float("scale", 2.0)],
            ),
            1.0,
            4.0,
        ),
        (net(17, [node("Bernoulli", "x", "y")]), 0.25, 0.1875),
        (dropout.initializer(tensor("yes", BOOL, &[]).bytes(9, [1])), 0.25, 0.015625),
    ];
    for (net, mean, variance) in cases {
        let drawn = draw(&net, 0.25, Options::new(), &RunOptions::new(), 2);
        let moment = |power| {
            drawn.iter().map(|&x| (f64::from(x) - mean).powi(power)).sum::<f64>() / COUNT as f64
        };
        assert!(
            moment(1).abs() < 0.025 * f64::sqrt(variance),
            "mean {mean} is off by {}",
            moment(1)
        );
        assert!((moment(2) / variance - 1.0).abs() < 0.04, "variance {variance} is {}", moment(2));
    }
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

/// The bits of one run's output, with the run's number.
fn sample(model: &Model, options: &RunOptions) -> (Vec<u32>, u64) {
    let x = Tensor::from_vec(vec![0.5f32; 128], &[32, 4]).unwrap();
    let outputs = model.run_with([("x", &x)], options).unwrap();
    let bits = outputs.tensor::<f32>("y").unwrap().iter().map(|it| it.to_bits()).collect();
    (bits, outputs.run_number())
}

fn load(net: &Net, seed: u64) -> Model {
    Model::load_bytes(&net.encode(), Options::new().seed(seed)).unwrap()
}

/// Stacks what a node draws in each of three iterations.
fn in_a_loop(drawing: Message) -> Net {
    let body = message()
        .bytes(11, port("trip", INT64, None))
        .bytes(11, port("going", BOOL, None))
        .bytes(1, drawing)
        .bytes(12, port("going", BOOL, None))
        .bytes(12, port("drawn", FLOAT, None));
    net(17, [node("Loop", "three", "y").with_graph("body", body)]).ints("three", &[3])
}

fn in_training(net: Net) -> Net {
    net.initializer(tensor("yes", BOOL, &[]).bytes(9, [1]))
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
        let series = |seed| {
            let model = load(&net, seed);
            [(); 4].map(|()| sample(&model, &RunOptions::new()).0)
        };
        assert_eq!(series(7), series(7));
        let distinct = HashSet::<Vec<u32>>::from_iter([series(7), series(8)].concat());
        assert_eq!(distinct.len(), 8);
    }
}

#[test]
fn no_iteration_of_any_run_repeats_another() {
    for drawing in [node("RandomUniformLike", "x", "drawn"), node("Dropout", "x _ yes", "drawn")] {
        let model = load(&in_training(in_a_loop(drawing)), 0);
        let mut iterations = HashSet::new();
        for _ in 0..4 {
            let (bits, _) = sample(&model, &RunOptions::new());
            iterations.extend(bits.chunks(128).map(<[u32]>::to_vec));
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
    assert_eq!(sample(&model, &RunOptions::new().run_number(second.1)), second);
    assert_eq!(sample(&model, &RunOptions::new().seed(7)), first);
    assert_eq!(sample(&model, &RunOptions::new()), foreseen);
    assert_eq!(sample(&load(&net, 0), &RunOptions::new().seed(7).run_number(1)), second);
}

#[test]
fn concurrent_runs_share_out_the_series() {
    let model = load(&net(17, [node("RandomUniformLike", "x", "y")]), 7);
    let mut runs = Vec::new();
    std::thread::scope(|scope| {
        let work = || [(); 8].map(|()| sample(&model, &RunOptions::new()));
        for thread in [(); 4].map(|()| scope.spawn(work)) {
            runs.extend(thread.join().unwrap());
        }
    });
    runs.sort_by_key(|&(_, number)| number);
    for (number, run) in (0..).zip(runs) {
        assert_eq!(run, sample(&model, &RunOptions::new().run_number(number)));
    }
}

/// Checkpoints resume to the same losses only while a seed keeps its numbers.
#[test]
fn the_first_run_draws_splitmix64_of_the_seed_the_node_and_the_position() {
    fn splitmix64(state: u64, skipped: u64) -> u64 {
        let mut bits = state.wrapping_add((skipped + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }
    let net = net(17, [node("RandomUniformLike", "x", "y").with_float("seed", 3.0)]);
    let key = splitmix64(splitmix64(0, 7), 3.0f32.to_bits().into());
    let fraction = |position| (splitmix64(key, position) >> 40) as f32 / 16_777_216.0;
    let expected = Vec::from_iter((0..128).map(|position| fraction(position).to_bits()));
    assert_eq!(sample(&load(&net, 7), &RunOptions::new()).0, expected);
}
