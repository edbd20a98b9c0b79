//! A KV cache in half precision gives a token the same bits in a prompt, in a session and in a plain run.

use bandwise_graph::op::{Attention, GroupQueryAttention};
use bandwise_graph::{Carry, Graph, Model, Op, Options, Session, Value};
use bandwise_storage::ElementType::{self, BF16, Bool, F16, F32, I64};
use bandwise_tensor::{AnyTensor, Tensor};

use crate::support::{assert_same_bits, input, list, noise};

const WIDTH: usize = 16;
const TOKENS: usize = 6;
const TOKEN_AXIS: usize = 2;
const CACHES: [&str; 2] = ["keys", "values"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Spelling {
    Concat,
    /// A concat whose ports are `f32`.
    ConcatBehindCasts,
    /// A concat in one branch of an If. The other branch takes the first tokens, and reads no past.
    Merged,
    AttentionPast,
    GroupQuery,
    TensorScatter,
}

/// One layer of attention with one head.
#[derive(Clone, Copy, Debug)]
struct Layer {
    spelling: Spelling,
    half_type: ElementType,
}

impl Layer {
    fn port_type(self) -> ElementType {
        if self.spelling == Spelling::ConcatBehindCasts { F32 } else { self.half_type }
    }

    fn model(self) -> Model {
        let graph =
            if self.spelling == Spelling::Merged { self.merged() } else { self.graph(true) };
        Model::new(graph, Options::new()).unwrap()
    }

    fn merged(self) -> Graph {
        let branch = self.graph(true);
        let mut graph = Graph::new();
        let mut operands = Vec::new();
        for (port, _) in branch.inputs() {
            operands.push(Some(graph.input(port.clone()).unwrap()));
        }
        // The branches' own first input is the condition.
        operands.insert(0, operands[0]);
        let op = Op::If(self.graph(true).into(), self.graph(false).into());
        let results = graph.node("merged", op, &operands).unwrap();
        for ((port, _), result) in branch.outputs().zip(results) {
            graph.output(port.name(), result).unwrap();
        }
        graph
    }

    fn graph(self, reads_past: bool) -> Graph {
        let mut graph = Graph::new();
        input(&mut graph, "has_past", Bool);
        let x = input(&mut graph, "x", self.half_type);
        let mask = input(&mut graph, "mask", Bool);
        let first = input(&mut graph, "first", I64);
        let last = input(&mut graph, "last", I64);
        let pasts = CACHES.map(|cache| input(&mut graph, cache, self.port_type()));
        let flat = [1, 2, 3].map(|seed| self.project(&mut graph, x, seed));
        let axes = graph.constant(list(&[1]));
        let [queries, keys, values] = flat.map(|x| graph.apply(Op::Unsqueeze, &[x, axes]).unwrap());

        let attention = Op::Attention(Attention::new());
        let results = match self.spelling {
            Spelling::AttentionPast => {
                let operands = [queries, keys, values, mask, pasts[0], pasts[1]];
                graph.node("attention", attention, &operands.map(Some)).unwrap()
            }
            Spelling::GroupQuery => {
                let total = graph.apply(Op::Shape { start: 1, end: 2 }, &[mask]).unwrap();
                let operands = [flat[0], flat[1], flat[2], pasts[0], pasts[1], last, total];
                let op = Op::GroupQueryAttention(GroupQueryAttention::new());
                graph.node("attention", op, &operands.map(Some)).unwrap()
            }
            _ => {
                let [keys, values] = if reads_past {
                    [(pasts[0], keys), (pasts[1], values)]
                        .map(|(past, new)| self.append(&mut graph, past, new, first))
                } else {
                    [keys, values]
                };
                vec![graph.apply(attention, &[queries, keys, values, mask]).unwrap(), keys, values]
            }
        };

        // In `f32` the result shows differences that rounding would hide.
        let y = graph.apply(Op::Cast(F32), &[results[0]]).unwrap();
        graph.output("y", y).unwrap();
        for (cache, &present) in CACHES.iter().zip(&results[1..]) {
            let present = graph.apply(Op::Cast(self.port_type()), &[present]).unwrap();
            graph.output(cache, present).unwrap();
        }
        graph
    }

    fn project(self, graph: &mut Graph, x: Value, seed: u64) -> Value {
        let weights = AnyTensor::from(noise(seed, &[WIDTH, WIDTH])).cast(self.half_type).unwrap();
        let weights = graph.constant(weights);
        graph.apply(Op::MatMul, &[x, weights]).unwrap()
    }

    fn append(self, graph: &mut Graph, mut past: Value, new: Value, first: Value) -> Value {
        if self.spelling == Spelling::TensorScatter {
            let op = Op::TensorScatter { axis: TOKEN_AXIS as isize, circular: false };
            return graph.apply(op, &[past, new, first]).unwrap();
        }
        if self.spelling == Spelling::ConcatBehindCasts {
            past = graph.apply(Op::Cast(self.half_type), &[past]).unwrap();
        }
        graph.apply(Op::Concat { axis: TOKEN_AXIS as isize }, &[past, new]).unwrap()
    }

    /// The length of the cache once it holds this many tokens.
    fn cache_len(self, tokens: usize) -> usize {
        if self.spelling == Spelling::TensorScatter { TOKENS } else { tokens }
    }

    fn empty_cache(self) -> AnyTensor {
        AnyTensor::zeros(self.port_type(), &[1, 1, self.cache_len(0), WIDTH]).unwrap()
    }

    fn session(self, model: &Model) -> Session<&Model> {
        let carry = |cache| Carry::new(cache, cache, self.empty_cache()).along(TOKEN_AXIS);
        Session::new(model, CACHES.map(carry)).unwrap()
    }

    /// The inputs that are not carried, for the tokens from `start` to `end`.
    fn inputs(self, start: usize, end: usize) -> Vec<(&'static str, AnyTensor)> {
        let tokens = noise(0, &[1, TOKENS, WIDTH]).to_vec();
        let x = Tensor::from_slice(&tokens[start * WIDTH..end * WIDTH], &[1, end - start, WIDTH]);
        let key_count = self.cache_len(end);
        let mut mask = Vec::new();
        for query in start..end {
            mask.extend((0..key_count).map(|key| key <= query));
        }
        vec![
            ("has_past", Tensor::scalar(start > 0).into()),
            ("x", AnyTensor::from(x.unwrap()).cast(self.half_type).unwrap()),
            ("mask", Tensor::from_vec(mask, &[end - start, key_count]).unwrap().into()),
            ("first", list(&[start as i64]).into()),
            ("last", list(&[end as i64 - 1]).into()),
        ]
    }
}

fn layers() -> Vec<Layer> {
    let spellings = [
        Spelling::Concat,
        Spelling::ConcatBehindCasts,
        Spelling::Merged,
        Spelling::AttentionPast,
        Spelling::GroupQuery,
        Spelling::TensorScatter,
    ];
    let in_both_types = |spelling| [F16, BF16].map(|half_type| Layer { spelling, half_type });
    spellings.into_iter().flat_map(in_both_types).collect()
}

/// Runs the tokens from `start` to `end`, and returns the bits of their results.
fn run(layer: Layer, session: &mut Session<&Model>, start: usize, end: usize) -> Vec<u32> {
    let inputs = layer.inputs(start, end);
    let outputs = session.run(inputs.iter().map(|(name, tensor)| (name, tensor))).unwrap();
    outputs.tensor::<f32>("y").unwrap().to_vec().into_iter().map(f32::to_bits).collect()
}

#[test]
fn a_token_has_the_same_bits_in_a_prompt_and_from_the_cache() {
    for layer in layers() {
        let model = layer.model();
        let prompt = run(layer, &mut layer.session(&model), 0, TOKENS);

        let mut session = layer.session(&model);
        let mut in_steps = run(layer, &mut session, 0, 2);
        for token in 2..TOKENS {
            in_steps.extend(run(layer, &mut session, token, token + 1));
        }
        assert_eq!(in_steps, prompt, "{layer:?}");
    }
}

#[test]
fn a_session_has_the_results_and_the_state_of_plain_runs() {
    for layer in layers() {
        let model = layer.model();
        let mut session = layer.session(&model);
        let mut pasts = CACHES.map(|cache| (cache, layer.empty_cache()));
        for token in 0..TOKENS {
            let inputs = layer.inputs(token, token + 1);
            let got = session.run(inputs.iter().map(|(name, tensor)| (name, tensor))).unwrap();
            let all_inputs = inputs.iter().chain(&pasts).map(|(name, tensor)| (name, tensor));
            let want = model.run(all_inputs).unwrap();

            assert_same_bits(&got["y"], &want["y"]);
            for (cache, past) in &mut pasts {
                *past = want[*cache].clone();
                assert_same_bits(session.state(cache).unwrap(), past);
            }
        }
    }
}

#[test]
fn the_state_that_is_shown_follows_a_cut_and_a_reset() {
    let layer = Layer { spelling: Spelling::Concat, half_type: F16 };
    let model = layer.model();
    let mut prefix = layer.session(&model);
    run(layer, &mut prefix, 0, 2);
    let mut session = layer.session(&model);
    run(layer, &mut session, 0, TOKENS);
    assert_eq!(session.state("keys").unwrap().element_type(), F16);

    session.truncate(2).unwrap();
    assert_eq!(session.state_shape("keys").unwrap(), [1, 1, 2, WIDTH]);
    assert_same_bits(session.state("keys").unwrap(), prefix.state("keys").unwrap());
    session.reset();
    assert_same_bits(session.state("keys").unwrap(), &layer.empty_cache());
}
