//! Random operators have the right moments, and follow from the seed alone.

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
