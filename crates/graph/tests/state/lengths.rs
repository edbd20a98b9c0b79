//! Lengths that change from run to run: what is compiled again, and what is kept.

use bandwise_graph::{Graph, Model, Op, Options};
use bandwise_storage::ElementType::F32;
use bandwise_tensor::Tensor;

use crate::decoder::{self, ByHand, SPELLINGS, Spelling, tokens};
use crate::support::{assert_same_bits, input, noise};

#[test]
fn plain_runs_at_new_lengths_have_the_bits_of_whole_plans() {
    for spelling in SPELLINGS {
        let model = decoder::model(spelling, Options::new());
        let mut warm = ByHand::new(spelling);
        let mut fresh = ByHand::new(spelling);
        for seed in 0..16 {
            let x = tokens(seed, 1);
            assert_same_bits(&warm.step(&model, &x), &fresh.step_afresh(&x));
            for (got, want) in warm.caches.iter().zip(&fresh.caches) {
                assert!(got.layout().is_row_major());
                assert_same_bits(got, want);
            }
        }
    }
}

#[test]
fn a_new_length_compiles_one_layers_attention() {
    for spelling in [Spelling::Plain, Spelling::Merged] {
        let model = decoder::model(spelling, Options::new());
        let mut by_hand = ByHand::new(spelling);
        by_hand.step(&model, &tokens(0, 2));
        let whole_bytes = model.plan_bytes();
        for seed in 0..4 {
            by_hand.step(&model, &tokens(seed, 1));
        }

        let before = model.plan_bytes();
        by_hand.step(&model, &tokens(5, 1));
        let added = model.plan_bytes() - before;
        assert!(0 < added && added < whole_bytes / 4, "{spelling:?}: {added} of {whole_bytes}");
    }
}

#[test]
fn steady_pieces_that_start_with_one_view_are_all_kept() {
    let mut graph = Graph::new();
    let mut x = input(&mut graph, "x", F32);
    let memory = input(&mut graph, "memory", F32);
    let bias = graph.apply(Op::Transpose(vec![1, 0]), &[x]).unwrap();
    let keys = graph.apply(Op::Transpose(vec![1, 0]), &[memory]).unwrap();
    for layer in 0..100 {
        let weights = graph.constant(noise(layer, &[4, 4]));
        let biased = graph.apply(Op::Sub, &[x, bias]).unwrap();
        let queries = graph.apply(Op::MatMul, &[biased, weights]).unwrap();
        let queries = graph.apply(Op::Softmax { axis: -1 }, &[queries]).unwrap();
        let scores = graph.apply(Op::MatMul, &[queries, keys]).unwrap();
        x = graph.apply(Op::MatMul, &[scores, memory]).unwrap();
    }
    graph.output("y", x).unwrap();

    let model = Model::new(graph, Options::new()).unwrap();
    let bytes_added_by = |len| {
        let before = model.plan_bytes();
        model.run([("x", &noise(0, &[4, 4])), ("memory", &noise(1, &[len, 4]))]).unwrap();
        model.plan_bytes() - before
    };
    let whole = bytes_added_by(5);
    let pieces = bytes_added_by(6);
    let varying = bytes_added_by(7);
    assert!(pieces > whole / 2, "three steps in five are steady: {pieces} of {whole}");
    assert!(varying < whole / 20, "{varying} of {whole}");
}

#[test]
fn an_error_names_the_node_at_fault_and_not_its_template() {
    let model = decoder::model(Spelling::Plain, Options::new());
    let mut by_hand = ByHand::new(Spelling::Plain);
    for seed in 0..6 {
        by_hand.step(&model, &tokens(seed, 1));
    }
    by_hand.caches[10] = noise(0, &[1, 3, 6, 8]).into();
    let message = by_hand.try_run(&model, &tokens(6, 1)).unwrap_err().to_string();
    assert!(message.contains("\"append51\""), "{message}");
}

#[test]
fn kept_plans_count_toward_the_memory_limit() {
    // Each length folds a square of its own, of about a quarter of a megabyte.
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", F32);
    let len = graph.apply(Op::Shape { start: 0, end: 1 }, &[x]).unwrap();
    let square = graph.apply(Op::Concat { axis: 0 }, &[len, len]).unwrap();
    let one = graph.constant(Tensor::scalar(1.0f32));
    let ones = graph.apply(Op::Expand, &[one, square]).unwrap();
    let mask = graph.apply(Op::Triangle { upper: false }, &[ones]).unwrap();
    let y = graph.apply(Op::MatMul, &[mask, x]).unwrap();
    graph.output("y", y).unwrap();

    let limit = 3 << 20;
    let model = Model::new(graph, Options::new().memory_limit(limit)).unwrap();
    for len in 250..290 {
        let outputs = model.run([("x", &Tensor::<f32>::ones(&[len, 1]).unwrap())]).unwrap();
        let counts: Vec<f32> = (1..=len).map(|count| count as f32).collect();
        assert_eq!(outputs.tensor::<f32>("y").unwrap().to_vec(), counts);
        assert!(model.plan_bytes() <= limit);
    }
    assert!(model.plan_bytes() > limit / 2, "the plans that fit are kept");
}
