//! A small decoder with a KV cache, spelled out as an exporter would.

use bandwise_graph::{Carry, Graph, Model, Op, Options, Outputs, Session, Value};
use bandwise_storage::ElementType::{Bool, F32};
use bandwise_tensor::{AnyTensor, Tensor};

use crate::support::{assert_same_bits, input, list, noise};

const LAYERS: usize = 8;
const HEADS: usize = 2;
const DEPTH: usize = 8;
const WIDTH: usize = HEADS * DEPTH;
const TOKEN_AXIS: usize = 2;

/// How the decoder is spelled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Spelling {
    Plain,
    /// The layers lie in a branch that the input `use_cache` chooses, as in a merged decoder.
    Merged,
    /// The result changes its sign once the cache is longer than [`LONG_CONTEXT`].
    BranchOnLength,
}

pub(crate) const SPELLINGS: [Spelling; 3] =
    [Spelling::Plain, Spelling::Merged, Spelling::BranchOnLength];
const LONG_CONTEXT: i64 = 9;

pub(crate) fn model(spelling: Spelling, options: Options) -> Model {
    let graph = match spelling {
        Spelling::Merged => merged(),
        Spelling::Plain | Spelling::BranchOnLength => layers(spelling),
    };
    Model::new(graph, options).unwrap()
}

/// The hidden states of some new tokens.
pub(crate) fn tokens(seed: u64, count: usize) -> Tensor {
    noise(seed, &[1, count, WIDTH])
}

fn cache_count() -> usize {
    2 * LAYERS
}

fn layers(spelling: Spelling) -> Graph {
    let mut graph = Graph::new();
    let mut x = input(&mut graph, "x", F32);
    let pasts: Vec<Value> =
        (0..cache_count()).map(|index| input(&mut graph, &format!("past{index}"), F32)).collect();

    let mut presents = Vec::new();
    for (layer, pasts) in pasts.chunks(2).enumerate() {
        let seed = 10 * layer as u64;
        let queries = heads(&mut graph, x, seed);
        let keys = append(&mut graph, pasts[0], x, seed + 1);
        let values = append(&mut graph, pasts[1], x, seed + 2);
        presents.extend([keys, values]);

        let attended = attend(&mut graph, queries, keys, values);
        let projected = project(&mut graph, attended, seed + 3);
        x = graph.apply(Op::Add, &[x, projected]).unwrap();
    }
    if spelling == Spelling::BranchOnLength {
        x = negate_if_long(&mut graph, x, presents[0]);
    }

    graph.output("y", x).unwrap();
    for (index, present) in presents.into_iter().enumerate() {
        graph.output(&format!("present{index}"), present).unwrap();
    }
    graph
}

fn merged() -> Graph {
    let mut graph = Graph::new();
    let mut operands = vec![Some(input(&mut graph, "use_cache", Bool))];
    let branch = layers(Spelling::Plain);
    for (port, _) in branch.inputs() {
        operands.push(Some(graph.input(port.clone()).unwrap()));
    }
    let names: Vec<String> = branch.outputs().map(|(port, _)| port.name().to_owned()).collect();
    let op = Op::If(branch.into(), layers(Spelling::BranchOnLength).into());
    for (name, value) in names.into_iter().zip(graph.node("merged", op, &operands).unwrap()) {
        graph.output(&name, value).unwrap();
    }
    graph
}

fn project(graph: &mut Graph, x: Value, seed: u64) -> Value {
    let weights = graph.constant(noise(seed, &[WIDTH, WIDTH]));
    graph.apply(Op::MatMul, &[x, weights]).unwrap()
}

fn heads(graph: &mut Graph, x: Value, seed: u64) -> Value {
    let projected = project(graph, x, seed);
    let shape = graph.constant(list(&[0, 0, HEADS as i64, DEPTH as i64]));
    let split = graph.apply(Op::Reshape { zero_copies: true }, &[projected, shape]).unwrap();
    graph.apply(Op::Transpose(vec![0, 2, 1, 3]), &[split]).unwrap()
}

fn append(graph: &mut Graph, past: Value, x: Value, seed: u64) -> Value {
    let new = heads(graph, x, seed);
    let op = Op::Concat { axis: TOKEN_AXIS as isize };
    graph.node(&format!("append{seed}"), op, &[Some(past), Some(new)]).unwrap()[0]
}

/// Attention whose scale is on the queries. Moving that to the scores changes the bits, so a piece
/// must not end between the two.
fn attend(graph: &mut Graph, queries: Value, keys: Value, values: Value) -> Value {
    let scale = graph.constant(Tensor::scalar(0.37f32));
    let queries = graph.apply(Op::Mul, &[queries, scale]).unwrap();
    let keys = graph.apply(Op::Transpose(vec![0, 1, 3, 2]), &[keys]).unwrap();
    let scores = graph.apply(Op::MatMul, &[queries, keys]).unwrap();
    let weights = graph.apply(Op::Softmax { axis: -1 }, &[scores]).unwrap();
    let attended = graph.apply(Op::MatMul, &[weights, values]).unwrap();

    let by_token = graph.apply(Op::Transpose(vec![0, 2, 1, 3]), &[attended]).unwrap();
    let shape = graph.constant(list(&[0, 0, WIDTH as i64]));
    graph.apply(Op::Reshape { zero_copies: true }, &[by_token, shape]).unwrap()
}

fn negate_if_long(graph: &mut Graph, x: Value, cache: Value) -> Value {
    let scaled_by = |factor: f32| {
        let mut branch = Graph::new();
        let x = input(&mut branch, "x", F32);
        let factor = branch.constant(Tensor::scalar(factor));
        let y = branch.apply(Op::Mul, &[x, factor]).unwrap();
        branch.output("y", y).unwrap();
        branch.into()
    };
    let axis = TOKEN_AXIS as isize;
    let len = graph.apply(Op::Shape { start: axis, end: axis + 1 }, &[cache]).unwrap();
    let limit = graph.constant(list(&[LONG_CONTEXT]));
    let is_long = graph.apply(Op::Greater, &[len, limit]).unwrap();
    graph.apply(Op::If(scaled_by(-1.0), scaled_by(1.0)), &[is_long, x]).unwrap()
}

fn empty_cache() -> AnyTensor {
    AnyTensor::zeros(F32, &[1, HEADS, 0, DEPTH]).unwrap()
}

pub(crate) fn session(model: &Model) -> Session<&Model> {
    let carry = |index| {
        Carry::new(format!("present{index}"), format!("past{index}"), empty_cache())
            .along(TOKEN_AXIS)
    };
    Session::new(model, (0..cache_count()).map(carry)).unwrap()
}

/// The inputs that are not carried.
pub(crate) fn free_inputs(spelling: Spelling, x: &Tensor) -> Vec<(String, AnyTensor)> {
    let mut inputs = vec![("x".to_owned(), x.clone().into())];
    if spelling == Spelling::Merged {
        inputs.push(("use_cache".to_owned(), Tensor::scalar(true).into()));
    }
    inputs
}

/// A sequence whose caller feeds the caches back by hand.
#[derive(Clone)]
pub(crate) struct ByHand {
    spelling: Spelling,
    pub(crate) caches: Vec<AnyTensor>,
}

impl ByHand {
    pub(crate) fn new(spelling: Spelling) -> Self {
        Self { spelling, caches: vec![empty_cache(); cache_count()] }
    }

    pub(crate) fn try_run(
        &self,
        model: &Model,
        x: &Tensor,
    ) -> Result<Outputs, bandwise_graph::Error> {
        let mut inputs = free_inputs(self.spelling, x);
        for (index, cache) in self.caches.iter().enumerate() {
            inputs.push((format!("past{index}"), cache.clone()));
        }
        model.run(inputs.iter().map(|(name, tensor)| (name, tensor)))
    }

    /// Runs `model` on the next tokens, and returns its result.
    pub(crate) fn step(&mut self, model: &Model, x: &Tensor) -> AnyTensor {
        let mut outputs = self.try_run(model, x).unwrap().into_iter().map(|(_, tensor)| tensor);
        let result = outputs.next().unwrap();
        self.caches = outputs.collect();
        result
    }

    /// Runs a new model on the next tokens. It has seen no other shapes, so it is compiled whole.
    pub(crate) fn step_afresh(&mut self, x: &Tensor) -> AnyTensor {
        self.step(&model(self.spelling, Options::new()), x)
    }

    /// Gives the next tokens to a session too, and asserts that its result and its state are ours.
    #[track_caller]
    pub(crate) fn check_step(&mut self, session: &mut Session<&Model>, x: &Tensor) {
        let inputs = free_inputs(self.spelling, x);
        let outputs = session.run(inputs.iter().map(|(name, tensor)| (name, tensor))).unwrap();
        assert_eq!(outputs.iter().len(), 1);
        assert_same_bits(&outputs["y"], &self.step_afresh(x));
        for (index, cache) in self.caches.iter().enumerate() {
            assert_same_bits(session.state(&format!("past{index}")).unwrap(), cache);
        }
    }
}
