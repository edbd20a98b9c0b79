//! One model, eight threads, and more shapes than it keeps plans for: the same bits, flat memory.
//!
//! It is a program of its own, so that no other test shows in its memory.

use std::thread;

use bandwise_graph::op::{Conv, LayerNorm, Pool};
use bandwise_graph::{Error, Graph, Model, Op, Options, Port, Value};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

const THREADS: usize = 8;
const SHAPES: usize = 50;
const ROUNDS: usize = 5;
const CALLS: usize = 10_000;

/// A tensor of small, varied values.
fn wave(shape: &[usize]) -> Tensor {
    let len: usize = shape.iter().product();
    let values = (0..len).map(|index| (index * index % 1009) as f32 / 5e3 - 0.1).collect();
    Tensor::from_vec(values, shape).unwrap()
}

/// Applies `op` to `x` and to weights of this shape.
fn layer(graph: &mut Graph, op: Op, x: Value, shape: &[usize]) -> Result<Value, Error> {
    let weights = graph.constant(wave(shape));
    graph.apply(op, &[x, weights])
}

/// A chain with a skip edge, and then attention over its pixels.
fn network() -> Result<Model, Error> {
    let mut graph = Graph::new();
    let image = graph.input(Port::new("image", ElementType::F32))?;
    let conv = |groups| Op::Conv(Conv::new().padding(1).groups(groups));
    let stem = layer(&mut graph, conv(1), image, &[16, 3, 3, 3])?;
    let stem = graph.apply(Activation::Silu, &[stem])?;
    let x = layer(&mut graph, conv(1), stem, &[16, 16, 3, 3])?;
    let x = layer(&mut graph, conv(16), x, &[16, 1, 3, 3])?;
    let x = graph.apply(Op::Concat { axis: 1 }, &[x, stem])?;
    let x = graph.apply(Op::MaxPool(Pool::new().size([4, 4]).strides([4, 4])), &[x])?;

    let flat = graph.constant(Tensor::from([0i64, 0, -1]));
    let keys = graph.apply(Op::Reshape { zero_copies: true }, &[x, flat])?;
    let tokens = graph.apply(Op::Transpose(vec![0, 2, 1]), &[keys])?;
    let scores = graph.apply(Op::MatMul, &[tokens, keys])?;
    let weights = graph.apply(Op::Softmax { axis: -1 }, &[scores])?;
    let x = graph.apply(Op::MatMul, &[weights, tokens])?;
    let x = layer(&mut graph, Op::LayerNorm(LayerNorm::new()), x, &[32])?;
    let x = layer(&mut graph, Op::MatMul, x, &[32, 10])?;
    graph.output("scores", x)?;
    Model::new(graph, Options::new())
}

/// The bits of the model's scores for an image.
fn score_bits(model: &Model, image: &Tensor) -> Vec<u32> {
    let outputs = model.run([("image", image)]).unwrap();
    let scores = outputs.tensor::<f32>("scores").unwrap();
    assert!(scores.iter().all(|score| score.is_finite()));
    scores.iter().map(|score| score.to_bits()).collect()
}

/// The memory that this process has allocated and touched. Only Linux reports it this way.
fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

/// An image, and the bits that a model gives for it when it is run on one thread alone.
struct Case {
    image: Tensor,
    expected_bits: Vec<u32>,
}

fn cases() -> Vec<Case> {
    let model = network().unwrap();
    let mut cases = Vec::new();
    for index in 0..SHAPES {
        let image = wave(&[1 + index % 2, 3, 8 + index, 8 + index * 7 % 41]);
        let expected_bits = score_bits(&model, &image);
        cases.push(Case { image, expected_bits });
    }
    cases
}

/// Makes one round's calls. Each thread goes through the cases in an order of its own.
fn run_round(model: &Model, cases: &[Case]) {
    thread::scope(|scope| {
        for thread in 0..THREADS {
            scope.spawn(move || {
                let stride = 2 * thread + 1;
                for call in 0..CALLS / ROUNDS / THREADS {
                    let case = &cases[(call * stride + thread) % SHAPES];
                    let bits = score_bits(model, &case.image);
                    assert!(bits == case.expected_bits, "{:?}", case.image.shape());
                }
            });
        }
    });
}

#[test]
fn ten_thousand_calls_give_the_same_bits_in_flat_memory() {
    let cases = cases();
    let model = network().unwrap();
    let mut resident = Vec::new();
    for _ in 0..ROUNDS {
        run_round(&model, &cases);
        if cfg!(target_os = "linux") {
            resident.push(resident_kib());
        }
    }

    if cfg!(target_os = "linux") {
        println!("resident KiB after each round: {resident:?}");
        // The allocator's own slack is all that may grow. A plan or a workspace for each call would
        // be tens of times as much.
        assert!(resident[ROUNDS - 1] <= resident[1] + 4096, "{resident:?}");
    }
}
