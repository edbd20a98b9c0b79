//! Each spelling of a KV cache is written in place, in a decoder that is split for its changing length.

use std::ops::ControlFlow;

use bandwise_graph::op::{Attention, GroupQueryAttention, Reduction};
use bandwise_graph::{Carry, Error, Graph, Model, Op, Options, RunOptions, Session, Value};
use bandwise_storage::ElementType::{Bool, F32, I64};
use bandwise_tensor::{AnyTensor, Tensor};

use crate::support::{address, assert_same_bits, input, list, noise};

const LAYERS: usize = 8;
const CACHES: usize = 2 * LAYERS;
const HEADS: usize = 2;
const DEPTH: usize = 4;
const WIDTH: usize = HEADS * DEPTH;
const TOKEN_AXIS: usize = 2;
const PROMPT_LEN: usize = 3;
/// The length of the last step, and of a full-size cache.
const MAX_LEN: usize = 11;
/// Past this length the decoder takes another branch, which no split has foreseen.
const LONG_CONTEXT: i64 = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cache {
    AttentionPast,
    GrowingGroupQuery,
    FullSizeGroupQuery,
    TensorScatter,
    ScatterNd(Option<Reduction>),
}

#[derive(Clone, Copy, Debug)]
struct Decoder {
    cache: Cache,
    /// For each sequence of the batch, how many tokens it is shorter than the total length.
    padding: &'static [i64],
    /// Whether the layers lie in both branches of an If.
    is_merged: bool,
}

/// The inputs that say where the new tokens go.
#[derive(Clone, Copy)]
struct Places {
    /// It keeps every key, and has the total length.
    mask: Value,
    /// The position of each sequence's last token.
    last: Value,
    /// The position of each sequence's first new token.
    first: Value,
    /// The position of each new token, as `[new, 1]`.
    rows: Value,
}

impl Decoder {
    fn new(cache: Cache, padding: &'static [i64]) -> Self {
        Self { cache, padding, is_merged: false }
    }

    fn model(self) -> Model {
        let graph = if self.is_merged { self.merged() } else { self.layers() };
        Model::new(graph, Options::new()).unwrap()
    }

    fn merged(self) -> Graph {
        let mut graph = Graph::new();
        let branch = self.layers();
        let mut operands = vec![Some(input(&mut graph, "use_cache", Bool))];
        for (port, _) in branch.inputs() {
            operands.push(Some(graph.input(port.clone()).unwrap()));
        }
        let op = Op::If(self.layers().into(), self.layers().into());
        let results = graph.node("merged", op, &operands).unwrap();
        for ((port, _), result) in branch.outputs().zip(results) {
            graph.output(port.name(), result).unwrap();
        }
        graph
    }

    fn layers(self) -> Graph {
        let mut graph = Graph::new();
        let mut x = input(&mut graph, "x", F32);
        let places = Places {
            mask: input(&mut graph, "mask", Bool),
            last: input(&mut graph, "last", I64),
            first: input(&mut graph, "first", I64),
            rows: input(&mut graph, "rows", I64),
        };
        let total = graph.apply(Op::Shape { start: 0, end: 1 }, &[places.mask]).unwrap();

        for layer in 0..LAYERS {
            let caches = [2 * layer, 2 * layer + 1];
            let pasts = caches.map(|cache| input(&mut graph, &format!("past{cache}"), F32));
            let seed = 10 * layer as u64;
            let new = [0, 1, 2].map(|part| project(&mut graph, x, seed + part));
            let results = self.attend(&mut graph, new, pasts, places, total);
            for (cache, &present) in caches.iter().zip(&results[1..]) {
                graph.output(&format!("present{cache}"), present).unwrap();
            }
            let projected = project(&mut graph, results[0], seed + 3);
            x = graph.apply(Op::Add, &[x, projected]).unwrap();
        }

        let limit = graph.constant(list(&[LONG_CONTEXT]));
        let is_long = graph.apply(Op::Greater, &[total, limit]).unwrap();
        let branches = Op::If(branch_of(Op::Neg).into(), branch_of(Op::Abs).into());
        let y = graph.apply(branches, &[is_long, x]).unwrap();
        graph.output("y", y).unwrap();
        graph
    }

    /// Adds one layer's attention. Returns its result, its keys and its values.
    fn attend(
        self,
        graph: &mut Graph,
        [queries, keys, values]: [Value; 3],
        [past_keys, past_values]: [Value; 2],
        places: Places,
        total: Value,
    ) -> Vec<Value> {
        let attention = Op::Attention(Attention::new().heads([HEADS, HEADS]));
        match self.cache {
            Cache::AttentionPast => {
                let operands = [queries, keys, values, places.mask, past_keys, past_values];
                graph.node("attention", attention, &operands.map(Some)).unwrap()
            }
            Cache::GrowingGroupQuery | Cache::FullSizeGroupQuery => {
                let options = GroupQueryAttention::new().query_heads(HEADS).key_heads(HEADS);
                let operands = [queries, keys, values, past_keys, past_values, places.last, total];
                let op = Op::GroupQueryAttention(options);
                graph.node("attention", op, &operands.map(Some)).unwrap()
            }
            Cache::TensorScatter | Cache::ScatterNd(_) => {
                let (present_keys, keys) = self.scatter(graph, past_keys, keys, places);
                let (present_values, values) = self.scatter(graph, past_values, values, places);
                let result = graph.apply(attention, &[queries, keys, values, places.mask]).unwrap();
                vec![result, present_keys, present_values]
            }
        }
    }

    /// Scatters new tokens into a cache. Returns the cache, and a view of it with the batch first.
    fn scatter(self, graph: &mut Graph, past: Value, new: Value, places: Places) -> (Value, Value) {
        let Cache::ScatterNd(reduction) = self.cache else {
            let op = Op::TensorScatter { axis: 1, circular: false };
            let present = graph.apply(op, &[past, new, places.first]).unwrap();
            return (present, present);
        };
        let swap = Op::Transpose(vec![1, 0, 2]);
        let by_token = graph.apply(swap.clone(), &[new]).unwrap();
        let present =
            graph.apply(Op::ScatterNd(reduction), &[past, places.rows, by_token]).unwrap();
        (present, graph.apply(swap, &[present]).unwrap())
    }

    fn initial_cache(self) -> AnyTensor {
        let batch = self.padding.len();
        let shape: &[usize] = match self.cache {
            Cache::AttentionPast | Cache::GrowingGroupQuery => &[batch, HEADS, 0, DEPTH],
            Cache::FullSizeGroupQuery => &[batch, HEADS, MAX_LEN, DEPTH],
            Cache::TensorScatter => &[batch, MAX_LEN, WIDTH],
            Cache::ScatterNd(_) => &[MAX_LEN, batch, WIDTH],
        };
        AnyTensor::zeros(F32, shape).unwrap()
    }

    fn session(self, model: &Model) -> Session<&Model> {
        let carry = |cache| {
            Carry::new(format!("present{cache}"), format!("past{cache}"), self.initial_cache())
                .along(TOKEN_AXIS)
        };
        Session::new(model, (0..CACHES).map(carry)).unwrap()
    }

    /// The inputs that are not carried, for the step that brings the total length to `total`.
    fn inputs(self, total: usize, seed: u64) -> Vec<(String, AnyTensor)> {
        let new = if total == PROMPT_LEN { total } else { 1 };
        let last: Vec<i64> =
            self.padding.iter().map(|padding| total as i64 - 1 - padding).collect();
        let first: Vec<i64> = last.iter().map(|last| (last + 1 - new as i64).max(0)).collect();
        let rows: Vec<i64> = (total - new..total).map(|row| row as i64).collect();
        let mut inputs: Vec<(&str, AnyTensor)> = vec![
            ("x", noise(seed, &[self.padding.len(), new, WIDTH]).into()),
            ("mask", Tensor::full(&[total], true).unwrap().into()),
            ("last", list(&last).into()),
            ("first", list(&first).into()),
            ("rows", Tensor::from_vec(rows, &[new, 1]).unwrap().into()),
        ];
        if self.is_merged {
            inputs.push(("use_cache", Tensor::scalar(true).into()));
        }
        inputs.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect()
    }

    /// Runs a step in a session. It must give what a plain run of a new model gives on a copy of the
    /// state, and so a plan of the whole graph that works on nothing in place.
    #[track_caller]
    fn check_step(self, session: &mut Session<&Model>, total: usize) {
        let inputs = self.inputs(total, total as u64);
        let mut all_inputs = inputs.clone();
        for cache in 0..CACHES {
            let name = format!("past{cache}");
            let copy = AnyTensor::from_view(session.state(&name).unwrap().view()).unwrap();
            all_inputs.push((name, copy));
        }
        let want =
            self.model().run(all_inputs.iter().map(|(name, tensor)| (name, tensor))).unwrap();

        let got = session.run(inputs.iter().map(|(name, tensor)| (name, tensor))).unwrap();
        assert_same_bits(&got["y"], &want["y"]);
        for cache in 0..CACHES {
            let state = session.state(&format!("past{cache}")).unwrap();
            assert_same_bits(state, &want[format!("present{cache}").as_str()]);
        }
    }

    /// Decodes up to [`MAX_LEN`], and returns the lengths at which some cache moved in memory.
    fn lengths_that_move_a_cache(self) -> Vec<usize> {
        let model = self.model();
        let mut session = self.session(&model);
        let addresses = |session: &Session<&Model>| -> Vec<_> {
            let address_of = |cache| address(session.state(&format!("past{cache}")).unwrap());
            (0..CACHES).map(address_of).collect()
        };
        self.check_step(&mut session, PROMPT_LEN);

        let mut lengths = Vec::new();
        for total in PROMPT_LEN + 1..=MAX_LEN {
            let before = addresses(&session);
            self.check_step(&mut session, total);
            if addresses(&session) != before {
                lengths.push(total);
            }
        }
        lengths
    }

    /// Runs a step with other tokens, and cancels it once the first layers have written their caches.
    fn cancel_step(self, session: &mut Session<&Model>, total: usize) {
        let stop_late = RunOptions::new().progress(|done| {
            if done < 0.7 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        let inputs = self.inputs(total, 99);
        let result =
            session.run_with(inputs.iter().map(|(name, tensor)| (name, tensor)), &stop_late);
        assert!(matches!(result, Err(Error::Cancelled)));
    }
}

fn project(graph: &mut Graph, x: Value, seed: u64) -> Value {
    let weights = graph.constant(noise(seed, &[WIDTH, WIDTH]));
    graph.apply(Op::MatMul, &[x, weights]).unwrap()
}

fn branch_of(function: Op) -> Graph {
    let mut branch = Graph::new();
    let x = input(&mut branch, "x", F32);
    let y = branch.apply(function, &[x]).unwrap();
    branch.output("y", y).unwrap();
    branch
}

#[test]
fn a_growing_cache_moves_only_when_its_capacity_doubles() {
    let decoders = [
        Decoder::new(Cache::AttentionPast, &[0, 0]),
        Decoder::new(Cache::GrowingGroupQuery, &[0]),
        Decoder::new(Cache::GrowingGroupQuery, &[2]),
        Decoder::new(Cache::GrowingGroupQuery, &[0, 2]),
        Decoder { is_merged: true, ..Decoder::new(Cache::GrowingGroupQuery, &[1, 0]) },
    ];
    for decoder in decoders {
        assert_eq!(decoder.lengths_that_move_a_cache(), [4, 5, 9], "{decoder:?}");
    }
}

#[test]
fn a_full_size_cache_never_moves() {
    for cache in [Cache::FullSizeGroupQuery, Cache::TensorScatter, Cache::ScatterNd(None)] {
        for is_merged in [false, true] {
            let decoder = Decoder { cache, padding: &[0, 1], is_merged };
            assert_eq!(decoder.lengths_that_move_a_cache(), [0usize; 0], "{decoder:?}");
        }
    }
}

#[test]
fn a_scatter_that_adds_is_not_applied_twice_when_a_split_is_given_up() {
    let decoder = Decoder::new(Cache::ScatterNd(Some(Reduction::Sum)), &[0]);
    let model = decoder.model();
    let mut session = decoder.session(&model);
    for total in PROMPT_LEN..=MAX_LEN {
        decoder.check_step(&mut session, total);
    }
}

#[test]
fn a_clone_does_not_see_what_is_written_in_place() {
    for cache in [Cache::GrowingGroupQuery, Cache::TensorScatter] {
        let decoder = Decoder::new(cache, &[0, 2]);
        let model = decoder.model();
        let mut session = decoder.session(&model);
        for total in PROMPT_LEN..=5 {
            decoder.check_step(&mut session, total);
        }

        let mut fork = session.clone();
        let before = AnyTensor::from_view(fork.state("past5").unwrap().view()).unwrap();
        decoder.check_step(&mut session, 6);
        assert_same_bits(fork.state("past5").unwrap(), &before);
        decoder.check_step(&mut fork, 6);
    }
}

#[test]
fn group_query_attention_goes_on_after_a_cancelled_run_and_from_a_prefix() {
    for cache in [Cache::GrowingGroupQuery, Cache::FullSizeGroupQuery] {
        let decoder = Decoder::new(cache, &[0, 2]);
        let model = decoder.model();
        let mut undisturbed = decoder.session(&model);
        let mut session = decoder.session(&model);
        for total in PROMPT_LEN..=7 {
            decoder.cancel_step(&mut session, total);
            decoder.check_step(&mut session, total);
            decoder.check_step(&mut undisturbed, total);
        }

        // A full-size cache is cut back by the positions alone.
        if cache == Cache::GrowingGroupQuery {
            session.truncate(5).unwrap();
        }
        for total in 6..=7 {
            decoder.check_step(&mut session, total);
        }
        assert_same_bits(session.state("past5").unwrap(), undisturbed.state("past5").unwrap());
    }
}

#[test]
fn a_cancelled_scatter_in_a_split_loses_the_state() {
    let decoder = Decoder::new(Cache::TensorScatter, &[0]);
    let model = decoder.model();
    let mut session = decoder.session(&model);
    for total in PROMPT_LEN..=6 {
        decoder.check_step(&mut session, total);
    }
    decoder.cancel_step(&mut session, 7);
    assert!(session.state("past0").is_none());
    assert!(session.state("past15").is_some(), "the last layer's piece has not run");
}
