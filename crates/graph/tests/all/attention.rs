//! Attention as decoders use it: over a KV cache, with shared heads and hidden keys.

use std::ops::Range;

use bandwise_graph::op::{self, GroupQueryAttention};
use bandwise_graph::{Op, Options, Value};
use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::support::{
    RESHAPE, Sketch, assert_close, assert_mentions, list, noise, outputs_of, ramp, tensor, try_node,
};

const HEADS: usize = 6;
const KEY_HEADS: usize = 2;
const DEPTH: usize = 48;

/// The queries, keys and values of some tokens, each `[batch, heads, len, DEPTH]`.
#[derive(Clone)]
struct Tokens {
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
}

impl Tokens {
    fn random(seed: u64, len: usize) -> Self {
        Self {
            queries: noise(seed, &[1, HEADS, len, DEPTH]),
            keys: noise(seed + 1, &[1, KEY_HEADS, len, DEPTH]),
            values: noise(seed + 2, &[1, KEY_HEADS, len, DEPTH]),
        }
    }

    fn part(&self, range: Range<usize>) -> Self {
        Self {
            queries: rows(&self.queries, range.clone()),
            keys: rows(&self.keys, range.clone()),
            values: rows(&self.values, range),
        }
    }

    fn joined(&self, other: &Self, axis: isize) -> Self {
        Self {
            queries: join(&self.queries, &other.queries, axis),
            keys: join(&self.keys, &other.keys, axis),
            values: join(&self.values, &other.values, axis),
        }
    }

    /// Attention by a plain loop in `f64`, for a batch of one.
    fn plain_attention(&self, seen_by: impl Fn(usize) -> Range<usize>) -> Tensor {
        let len = self.keys.shape()[2];
        let queries = self.queries.to_vec();
        let keys = self.keys.to_vec();
        let values = self.values.to_vec();
        let mut results = Vec::new();
        for (index, query) in queries.chunks(DEPTH).enumerate() {
            let first_key = index / len / (HEADS / KEY_HEADS) * len;
            let mut sums = [0.0; DEPTH];
            let mut total = 0.0;
            for key in seen_by(index % len) {
                let start = (first_key + key) * DEPTH;
                let products = query.iter().zip(&keys[start..]).map(|(q, k)| f64::from(q * k));
                let weight = (products.sum::<f64>() / (DEPTH as f64).sqrt()).exp();
                total += weight;
                for (sum, &value) in sums.iter_mut().zip(&values[start..]) {
                    *sum += weight * f64::from(value);
                }
            }
            results.extend(sums.map(|sum| (sum / total) as f32));
        }
        tensor(&results, self.queries.shape())
    }
}

/// Some tokens of a tensor in heads.
fn rows(heads: &Tensor, range: Range<usize>) -> Tensor {
    heads.narrow(2, range).unwrap()
}

fn join(first: &Tensor, second: &Tensor, axis: isize) -> Tensor {
    let parts = [first.clone().into(), second.clone().into()];
    try_node(&Op::Concat { axis }, &parts, 0).unwrap().remove(0).into_typed().unwrap()
}

fn bits(tensor: &Tensor) -> Vec<u32> {
    tensor.to_vec().into_iter().map(f32::to_bits).collect()
}

/// An instruction set and a number of threads.
#[derive(Clone, Copy, Debug)]
struct Machine {
    isa: Isa,
    threads: usize,
}

impl Machine {
    fn best() -> Self {
        Self { isa: Isa::best(), threads: 1 }
    }

    fn all() -> impl Iterator<Item = Self> {
        let thread_counts = [5, 1, 2, 3].into_iter().cycle();
        Isa::available().zip(thread_counts).map(|(isa, threads)| Self { isa, threads })
    }

    fn run(self, sketch: &Sketch, outputs: &[Value]) -> Vec<Tensor> {
        let model = sketch.model(outputs, Options::new().isa(self.isa)).unwrap();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads).build().unwrap();
        let outputs = pool.install(|| model.run(sketch.feed())).unwrap();
        outputs.into_iter().map(|(_, tensor)| tensor.into_typed().unwrap()).collect()
    }
}

/// Adds one `Op::GroupQueryAttention` with rotary embeddings and sinks, and returns its outputs.
fn group_query(
    sketch: &mut Sketch,
    options: &GroupQueryAttention,
    new: &Tokens,
    past: Option<&[Tensor]>,
    lengths: &[i32],
) -> Vec<Value> {
    padded_group_query(sketch, options, new, past, lengths, lengths[0])
}

/// As [`group_query`], with a total length that may be more than any sequence's.
fn padded_group_query(
    sketch: &mut Sketch,
    options: &GroupQueryAttention,
    new: &Tokens,
    past: Option<&[Tensor]>,
    lengths: &[i32],
    total: i32,
) -> Vec<Value> {
    let mut inputs = Vec::new();
    for heads in [&new.queries, &new.keys, &new.values] {
        let &[batch, count, len, _] = heads.shape() else { panic!("tokens are in heads") };
        let merged = heads.permute(&[0, 2, 1, 3]).unwrap().reshape(&[batch, len, count * DEPTH]);
        inputs.push(Some(sketch.input(merged.unwrap())));
    }
    for half in 0..2 {
        inputs.push(past.map(|past| sketch.input(past[half].clone())));
    }
    let last_positions: Vec<i32> = lengths.iter().map(|length| length - 1).collect();
    inputs.push(Some(sketch.input(tensor(&last_positions, &[lengths.len()]))));
    inputs.push(Some(sketch.graph.constant(Tensor::scalar(total))));
    for seed in [20, 21] {
        inputs.push(Some(sketch.graph.constant(noise(seed, &[200, DEPTH / 2]))));
    }
    inputs.extend([None, None, Some(sketch.graph.constant(noise(22, &[HEADS])))]);
    sketch.graph.node("attention", Op::GroupQueryAttention(options.clone()), &inputs).unwrap()
}

#[test]
fn a_token_has_the_same_bits_in_a_prompt_from_the_cache_and_in_a_batch() {
    const LEN: usize = 150;
    let causal = GroupQueryAttention::new().query_heads(HEADS).key_heads(KEY_HEADS);
    let tokens = Tokens::random(1, LEN);
    let longer = Tokens::random(4, LEN + 20);

    for options in [causal.clone(), causal.before(70).cap(3.0)] {
        let run = |machine: Machine, new: &Tokens, past: Option<&[Tensor]>, lengths: &[usize]| {
            let lengths: Vec<i32> = lengths.iter().map(|&length| length as i32).collect();
            let mut sketch = Sketch::default();
            let outputs = group_query(&mut sketch, &options, new, past, &lengths);
            machine.run(&sketch, &outputs)
        };
        let prompt = run(Machine::best(), &tokens, None, &[LEN]);
        let want = |range: Range<usize>| bits(&prompt[0].narrow(1, range).unwrap());

        for machine in Machine::all() {
            // The prompt comes in chunks, and then token by token.
            let mut cache: Option<Vec<Tensor>> = None;
            for chunk in [0..37, 37..146, 146..148, 148..149, 149..LEN] {
                let mut outputs =
                    run(machine, &tokens.part(chunk.clone()), cache.as_deref(), &[chunk.end]);
                assert_eq!(bits(&outputs.remove(0)), want(chunk), "{machine:?}");
                cache = Some(outputs);
            }

            // A full-size cache holds NaN where nothing has been written.
            let spare = Tensor::full(&[1, KEY_HEADS, 30, DEPTH], f32::NAN).unwrap();
            let full_size = [1, 2].map(|half| join(&rows(&prompt[half], 0..100), &spare, 2));
            let outputs = run(machine, &tokens.part(100..103), Some(&full_size), &[103]);
            assert_eq!(bits(&outputs[0]), want(100..103), "{machine:?}");

            // Beside a longer sequence, the prompt is padded at its end.
            let padded = tokens.part(0..LEN - 1).joined(&longer.part(0..20), 2);
            let batch = longer.part(0..LEN + 19).joined(&padded, 0);
            let mut outputs = run(machine, &batch, None, &[LEN + 19, LEN - 1]);
            let results = outputs.remove(0).select(0, 1).unwrap();
            assert_eq!(bits(&results.narrow(0, 0..LEN - 1).unwrap()), want(0..LEN - 1));
            let next = longer.part(LEN + 19..LEN + 20).joined(&tokens.part(LEN - 1..LEN), 0);
            let outputs = run(machine, &next, Some(&outputs), &[LEN + 20, LEN]);
            assert_eq!(bits(&outputs[0].select(0, 1).unwrap()), want(LEN - 1..LEN), "{machine:?}");
        }
    }
}

#[test]
fn one_padded_sequence_goes_on_in_a_growing_cache() {
    let options = GroupQueryAttention::new().query_heads(HEADS).key_heads(KEY_HEADS);
    let run = |new: &Tokens, past: Option<&[Tensor]>, length: i32, total: i32| {
        let mut sketch = Sketch::default();
        let outputs = padded_group_query(&mut sketch, &options, new, past, &[length], total);
        Machine::best().run(&sketch, &outputs)
    };
    let tokens = Tokens::random(1, 7);
    let unpadded = run(&tokens, None, 7, 7);

    let padded_prompt = tokens.part(0..5).joined(&Tokens::random(4, 3), 2);
    let prompt = run(&padded_prompt, None, 5, 8);
    let no_tokens = run(&tokens.part(5..5), Some(&prompt[1..]), 5, 8);
    let next = run(&tokens.part(5..7), Some(&no_tokens[1..]), 7, 10);
    assert_eq!(bits(&next[0]), bits(&unpadded[0].narrow(1, 5..7).unwrap()));
    let cleared = Tensor::zeros(&[1, KEY_HEADS, 3, DEPTH]).unwrap();
    for cache in [1, 2] {
        assert_eq!(bits(&next[cache]), bits(&join(&unpadded[cache], &cleared, 2)));
    }
}

#[test]
fn lengths_that_do_not_fit_the_cache_are_refused() {
    let options = GroupQueryAttention::new().query_heads(HEADS).key_heads(KEY_HEADS);
    let attempt = |past_len: usize, lengths: &[i32]| {
        let one = Tokens::random(1, 2);
        let new = if lengths.len() == 1 { one } else { one.joined(&one, 0) };
        let past = [1, 2].map(|seed| noise(seed, &[lengths.len(), KEY_HEADS, past_len, DEPTH]));
        let mut sketch = Sketch::default();
        let outputs = group_query(&mut sketch, &options, &new, Some(&past), lengths);
        sketch.try_run(&outputs)
    };
    assert!(attempt(3, &[5, 2]).is_ok());
    assert_mentions(attempt(3, &[6]), &["total length is 6", "3 past and 2 new"]);
    assert_mentions(attempt(3, &[5, 6]), &["last position", "is 5", "from 1 to 4"]);
    assert_mentions(attempt(3, &[5, 1]), &["last position", "is 0", "from 1 to 4"]);
    assert_mentions(attempt(199, &[201]), &["position 200", "tables of 200"]);
}

/// Repeats each head of keys or values for the queries that share it, as exporters spell that.
fn repeat_heads(sketch: &mut Sketch, heads: Value) -> Value {
    let with_axis = sketch.with(Op::Unsqueeze, heads, list(&[2]));
    let copies = (HEADS / KEY_HEADS) as i64;
    let repeated = sketch.with(Op::Expand, with_axis, list(&[1, 1, copies, 1, 1]));
    sketch.with(RESHAPE, repeated, list(&[0, HEADS as i64, -1, DEPTH as i64]))
}

/// Adds attention as products and a softmax, with an additive mask.
fn spelled_out(sketch: &mut Sketch, tokens: &Tokens, mask: Value) -> Value {
    spelled_out_with(sketch, tokens, |sketch, scores| sketch.op(Op::Add, &[scores, mask]))
}

/// Adds attention as products and a softmax, with the nodes that `hide` adds to mask the scores.
fn spelled_out_with(
    sketch: &mut Sketch,
    tokens: &Tokens,
    hide: impl FnOnce(&mut Sketch, Value) -> Value,
) -> Value {
    let queries = sketch.input(tokens.queries.clone());
    let keys = sketch.input(tokens.keys.clone());
    let values = sketch.input(tokens.values.clone());
    let keys = repeat_heads(sketch, keys);
    let keys = sketch.transpose(keys, &[0, 1, 3, 2]);
    let values = repeat_heads(sketch, values);

    let products = sketch.op(Op::MatMul, &[queries, keys]);
    let scores = sketch.by(Op::Div, products, (DEPTH as f32).sqrt());
    let masked = hide(sketch, scores);
    let weights = sketch.op(Op::Softmax { axis: -1 }, &[masked]);
    sketch.op(Op::MatMul, &[weights, values])
}

/// A square additive mask.
fn mask_of(len: usize, hiding_addend: f32, seen_by: impl Fn(usize) -> Range<usize>) -> Tensor {
    let mut addends = vec![hiding_addend; len * len];
    for (query, row) in addends.chunks_mut(len).enumerate() {
        row[seen_by(query)].fill(0.0);
    }
    tensor(&addends, &[len, len])
}

fn run_spelled_out(machine: Machine, tokens: &Tokens, mask: Tensor) -> Tensor {
    let mut sketch = Sketch::default();
    let mask = sketch.input(mask);
    let result = spelled_out(&mut sketch, tokens, mask);
    assert_eq!(sketch.steps(result), ["Attention"]);
    machine.run(&sketch, &[result]).remove(0)
}

#[test]
fn repeated_heads_are_not_copied_and_padding_at_the_start_changes_no_bit() {
    const LEN: usize = 90;
    const PADDING: usize = 37;
    let causal = |query: usize| 0..query + 1;
    let tokens = Tokens::random(1, LEN);
    let padded = Tokens::random(4, PADDING).joined(&tokens, 2);

    for hiding_addend in [f32::NEG_INFINITY, f32::MIN] {
        let mask = mask_of(LEN, hiding_addend, causal);
        let alone = run_spelled_out(Machine::best(), &tokens, mask);
        assert_close(&alone, &tokens.plain_attention(causal));

        let after_padding = |query: usize| PADDING.min(query + 1)..query + 1;
        let mask = mask_of(PADDING + LEN, hiding_addend, after_padding);
        for machine in Machine::all() {
            let results = run_spelled_out(machine, &padded, mask.clone());
            assert_eq!(bits(&rows(&results, PADDING..PADDING + LEN)), bits(&alone), "{machine:?}");
        }
    }
}

#[test]
fn a_token_outside_the_window_plays_no_part_even_if_it_is_nan() {
    const LEN: usize = 120;
    const SPOILED: usize = 50;
    const BEFORE: usize = 20;
    let window = |query: usize| query.saturating_sub(BEFORE)..query + 1;
    let tokens = Tokens::random(1, LEN);
    let nan = Tensor::full(&[1, KEY_HEADS, 1, DEPTH], f32::NAN).unwrap();
    let nan_token = Tokens { keys: nan.clone(), values: nan, ..tokens.part(0..1) };
    let spoiled =
        tokens.part(0..SPOILED).joined(&nan_token, 2).joined(&tokens.part(SPOILED + 1..LEN), 2);

    let run = |machine: Machine, tokens: &Tokens| {
        let mut sketch = Sketch::default();
        let inputs = [&tokens.queries, &tokens.keys, &tokens.values];
        let inputs = inputs.map(|heads| sketch.input(heads.clone()));
        let result =
            sketch.op(Op::Attention(op::Attention::new().before(BEFORE).after(0)), &inputs);
        machine.run(&sketch, &[result]).remove(0)
    };
    let clean = run(Machine::best(), &tokens);
    assert_close(&clean, &tokens.plain_attention(window));

    let reached = SPOILED..SPOILED + BEFORE + 1;
    for machine in Machine::all() {
        let results = run(machine, &spoiled);
        assert!(rows(&results, reached.clone()).to_vec().iter().all(|result| result.is_nan()));
        for others in [0..reached.start, reached.end..LEN] {
            assert_eq!(bits(&rows(&results, others.clone())), bits(&rows(&clean, others)));
        }
    }
}

#[test]
fn a_large_mask_that_the_graph_builds_is_never_whole() {
    const LEN: usize = 1100;
    const BEFORE: usize = 9;
    let tokens = Tokens::random(1, LEN);
    let mut sketch = Sketch::default();
    let keys = sketch.input(ramp(&[LEN]));
    let queries = sketch.with(Op::Unsqueeze, keys, list(&[1]));
    let first_keys = sketch.by(Op::Sub, queries, BEFORE as f32);
    let is_not_later = sketch.op(Op::LessOrEqual, &[keys, queries]);
    let is_recent = sketch.op(Op::LessOrEqual, &[first_keys, keys]);
    let is_seen = sketch.op(Op::And, &[is_not_later, is_recent]);
    let is_seen = sketch.with(Op::Unsqueeze, is_seen, list(&[0, 1]));
    let is_seen = sketch.with(Op::Expand, is_seen, list(&[1, HEADS as i64, 1, 1]));
    let zero = sketch.graph.constant(Tensor::scalar(0.0f32));
    let hidden = sketch.graph.constant(Tensor::scalar(f32::NEG_INFINITY));
    let mask = sketch.op(Op::Where, &[is_seen, zero, hidden]);
    let result = spelled_out(&mut sketch, &tokens, mask);

    assert_eq!(sketch.steps(result), ["Combine", "Attention"]);
    let window = |query: usize| query.saturating_sub(BEFORE)..query + 1;
    assert_close(&sketch.run(result), &tokens.plain_attention(window));
}

/// A triangle of a square that is filled with one number.
fn triangle(sketch: &mut Sketch, len: usize, filler: f32, upper: bool, diagonal: i64) -> Value {
    let filler = sketch.graph.constant(Tensor::scalar(filler));
    let square = sketch.with(Op::Expand, filler, list(&[len as i64; 2]));
    sketch.with(Op::Triangle { upper }, square, Tensor::scalar(diagonal))
}

#[test]
fn a_large_triangular_mask_is_never_whole_and_what_it_hides_is_skipped() {
    const LEN: usize = 1030;
    type Hide = fn(&mut Sketch, Value) -> Value;
    let spellings: [(&str, Hide); 4] = [
        ("added", |sketch, scores| {
            let mask = triangle(sketch, LEN, f32::NEG_INFINITY, true, 1);
            let mask = sketch.with(Op::Unsqueeze, mask, list(&[0, 1]));
            sketch.op(Op::Add, &[scores, mask])
        }),
        ("multiplied and added", |sketch, scores| {
            let is_seen = triangle(sketch, LEN, 1.0, false, 0);
            let minus_is_hidden = sketch.by(Op::Sub, is_seen, 1.0);
            let mask = sketch.by(Op::Mul, minus_is_hidden, f32::MAX);
            sketch.op(Op::Add, &[scores, mask])
        }),
        ("kept where true", |sketch, scores| {
            let is_seen = triangle(sketch, LEN, 1.0, false, 0);
            let is_seen = sketch.op(Op::Cast(ElementType::Bool), &[is_seen]);
            let hidden = sketch.graph.constant(Tensor::scalar(f32::MIN));
            sketch.op(Op::Where, &[is_seen, scores, hidden])
        }),
        ("filled where true", |sketch, scores| {
            let is_hidden = triangle(sketch, LEN, 1.0, true, 1);
            let is_hidden = sketch.op(Op::Cast(ElementType::Bool), &[is_hidden]);
            let hidden = sketch.graph.constant(Tensor::scalar(f32::NEG_INFINITY));
            sketch.op(Op::Where, &[is_hidden, hidden, scores])
        }),
    ];

    // The last token is NaN, which would spoil every query that did not skip it.
    let tokens = Tokens::random(1, LEN - 1);
    let want = tokens.plain_attention(|query| 0..query + 1);
    let nan = Tensor::full(&[1, KEY_HEADS, 1, DEPTH], f32::NAN).unwrap();
    let spoiled = tokens.joined(&Tokens { keys: nan.clone(), values: nan, ..tokens.part(0..1) }, 2);
    for (name, hide) in spellings {
        let mut sketch = Sketch::default();
        let result = spelled_out_with(&mut sketch, &spoiled, hide);
        assert_eq!(sketch.steps(result), ["Attention"], "{name}");
        assert_close(&rows(&sketch.run(result), 0..LEN - 1), &want);
    }
}

#[test]
fn triangles_equal_plain_loops() {
    for shape in [[2, 3, 4], [1, 4, 2], [2, 1, 1], [2, 0, 3]] {
        let [_, row_count, column_count] = shape;
        let input = noise(1, &shape);
        for diagonal in [i64::MIN, -5, -2, -1, 0, 1, 2, 5, i64::MAX] {
            for upper in [false, true] {
                let mut want = input.to_vec();
                for (index, element) in want.iter_mut().enumerate() {
                    let row = index / column_count % row_count;
                    let offset = (index % column_count) as i64 - row as i64;
                    let is_kept = if upper { offset >= diagonal } else { offset <= diagonal };
                    if !is_kept {
                        *element = 0.0;
                    }
                }
                let inputs = [input.clone().into(), Tensor::scalar(diagonal).into()];
                let outputs = outputs_of(Op::Triangle { upper }, &inputs);
                assert_eq!(outputs[0].typed::<f32>().unwrap().to_vec(), want);
            }
        }
    }
    let vector = [ramp(&[2]).into()];
    assert_mentions(try_node(&Op::Triangle { upper: true }, &vector, 1), &["must hold matrices"]);
}

#[test]
fn tensor_scatter_writes_each_sequence_at_its_own_index() {
    let cache: AnyTensor = tensor(&[1, 2, 3, 4, 5, 6], &[2, 3]).into();
    let update: AnyTensor = tensor(&[10, 20, 30, 40], &[2, 2]).into();
    let linear = Op::TensorScatter { axis: 1, circular: false };
    let circular = Op::TensorScatter { axis: -1, circular: true };
    let inputs = |indices: &[i64]| [cache.clone(), update.clone(), list(indices).into()];
    let elements = |outputs: Vec<AnyTensor>| outputs[0].typed::<i32>().unwrap().to_vec();

    assert_eq!(elements(outputs_of(linear.clone(), &inputs(&[])[..2])), [10, 20, 3, 30, 40, 6]);
    assert_eq!(elements(outputs_of(linear.clone(), &inputs(&[1, 0]))), [1, 10, 20, 30, 40, 6]);
    assert_eq!(elements(outputs_of(circular, &inputs(&[2, 7]))), [20, 2, 10, 4, 30, 40]);
    for index in [2, -1, i64::MAX] {
        let result = try_node(&linear, &inputs(&[0, index]), 3);
        assert_mentions(result, &[&format!("2 rows at index {index}"), "cache of 3"]);
    }
}
