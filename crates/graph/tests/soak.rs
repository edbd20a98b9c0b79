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

fn wave(shape: &[usize]) -> Tensor {
    let values = (0..shape.iter().product()).map(|at: usize| (at * at % 1009) as f32 / 5e3 - 0.1);
    Tensor::from_vec(values.collect(), shape).unwrap()
}

fn with(graph: &mut Graph, op: Op, x: Value, shape: &[usize]) -> Result<Value, Error> {
    let weights = graph.constant(wave(shape));
    graph.apply(op, &[x, weights])
}

/// A chain with a skip edge, and then attention over its pixels.
fn network() -> Result<Model, Error> {
    let graph = &mut Graph::new();
    let image = graph.input(Port::new("image", ElementType::F32))?;
    let conv = |groups| Op::Conv(Conv::new().padding(1).groups(groups));
    let stem = with(graph, conv(1), image, &[16, 3, 3, 3])?;
    let stem = graph.apply(Activation::Silu, &[stem])?;
    let x = with(graph, conv(1), stem, &[16, 16, 3, 3])?;
    let x = with(graph, conv(16), x, &[16, 1, 3, 3])?;
    let x = graph.apply(Op::Concat { axis: 1 }, &[x, stem])?;
    let x = graph.apply(Op::MaxPool(Pool::new().size([4, 4]).strides([4, 4])), &[x])?;
    let flat = graph.constant(Tensor::from([0i64, 0, -1]));
    let keys = graph.apply(Op::Reshape { zero_copies: true }, &[x, flat])?;
    let tokens = graph.apply(Op::Transpose(vec![0, 2, 1]), &[keys])?;
    let scores = graph.apply(Op::MatMul, &[tokens, keys])?;
    let weights = graph.apply(Op::Softmax { axis: -1 }, &[scores])?;
    let x = graph.apply(Op::MatMul, &[weights, tokens])?;
    let x = with(graph, Op::LayerNorm(LayerNorm::new()), x, &[32])?;
    let x = with(graph, Op::MatMul, x, &[32, 10])?;
    graph.output("scores", x)?;
    Model::new(std::mem::take(graph), Options::new())
}

fn bits(model: &Model, image: &Tensor) -> Vec<u32> {
    let outputs = model.run([("image", image)]).unwrap();
    let scores = outputs.tensor::<f32>("scores").unwrap();
    assert!(scores.iter().all(|score| score.is_finite()));
    scores.iter().map(|score| score.to_bits()).collect()
}

#[cfg(target_os = "linux")]
fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn ten_thousand_calls_give_the_same_bits_in_flat_memory() {
    let images: Vec<_> =
        (0..SHAPES).map(|at| wave(&[1 + at % 2, 3, 8 + at, 8 + at * 7 % 41])).collect();
    let alone = network().unwrap();
    let wanted: Vec<_> = images.iter().map(|image| bits(&alone, image)).collect();

    let model = network().unwrap();
    let work = |thread: usize| {
        for call in 0..CALLS / ROUNDS / THREADS {
            let at = (call * (2 * thread + 1) + thread) % SHAPES;
            assert!(bits(&model, &images[at]) == wanted[at], "{:?}", images[at].shape());
        }
    };
    let round = |_| {
        thread::scope(|scope| (0..THREADS).for_each(|at| _ = scope.spawn(move || work(at))));
        #[cfg(target_os = "linux")]
        resident_kib()
    };
    let resident: Vec<_> = (0..ROUNDS).map(round).collect();
    println!("resident KiB after each round: {resident:?}");
    // The allocator's own slack is all that may grow. A plan or a workspace for each call would be
    // tens of times as much.
    #[cfg(target_os = "linux")]
    assert!(resident[ROUNDS - 1] <= resident[1] + 4096, "{resident:?}");
}
