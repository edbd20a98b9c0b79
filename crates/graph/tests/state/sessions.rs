//! Sessions: their results, what they do in place, and what they refuse.

use std::ops::ControlFlow;

use bandwise_graph::op::Recurrent;
use bandwise_graph::{Carry, Error, Graph, Model, Op, Options, RunOptions, Session};
use bandwise_storage::ElementType::{F32, I64};
use bandwise_tensor::{AnyTensor, Tensor};

use crate::decoder::{self, ByHand, SPELLINGS, Spelling, tokens};
use crate::support::{address, assert_same_bits, input, noise};

#[test]
fn a_session_has_the_bits_of_plain_runs() {
    for spelling in SPELLINGS {
        let model = decoder::model(spelling, Options::new());
        let mut session = decoder::session(&model);
        let mut by_hand = ByHand::new(spelling);
        for (seed, count) in (0..).zip([3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 4, 4, 4, 1, 1]) {
            by_hand.check_step(&mut session, &tokens(seed, count));
        }
    }
}

#[test]
fn a_cache_moves_only_when_its_capacity_doubles() {
    for spelling in SPELLINGS {
        let model = decoder::model(spelling, Options::new());
        let mut session = decoder::session(&model);
        let mut by_hand = ByHand::new(spelling);
        by_hand.check_step(&mut session, &tokens(0, 2));

        let mut moved_at = Vec::new();
        for len in 3..=20 {
            let before = address(session.state("past5").unwrap());
            by_hand.check_step(&mut session, &tokens(len, 1));
            if address(session.state("past5").unwrap()) != before {
                moved_at.push(len);
            }
        }
        assert_eq!(moved_at, [3, 5, 9, 17], "{spelling:?}");
    }
}

#[test]
fn clones_and_prefixes_go_their_own_ways() {
    let model = decoder::model(Spelling::Plain, Options::new());
    let mut session = decoder::session(&model);
    let mut by_hand = ByHand::new(Spelling::Plain);
    let mut history = Vec::new();
    for seed in 0..11 {
        history.push(by_hand.clone());
        by_hand.check_step(&mut session, &tokens(seed, 1));
    }

    for len in [10, 9, 4, 0] {
        let mut fork = session.clone();
        fork.truncate(len).unwrap();
        let mut fork_by_hand = history[len].clone();
        for seed in 100..103 {
            fork_by_hand.check_step(&mut fork, &tokens(seed, 1));
            by_hand.check_step(&mut session, &tokens(seed + 100, 1));
        }
    }

    session.truncate(10).unwrap();
    history[10].check_step(&mut session, &tokens(7, 1));
    session.reset();
    history[0].check_step(&mut session, &tokens(8, 2));
}

#[test]
fn many_sessions_run_at_once() {
    let model = decoder::model(Spelling::Plain, Options::new());
    std::thread::scope(|scope| {
        for prompt_len in 1..5 {
            let mut session = decoder::session(&model);
            scope.spawn(move || {
                let mut by_hand = ByHand::new(Spelling::Plain);
                by_hand.check_step(&mut session, &tokens(0, prompt_len));
                for seed in 0..12 {
                    by_hand.check_step(&mut session, &tokens(seed, 1));
                }
            });
        }
    });
}

#[test]
fn a_failed_run_leaves_the_cache_as_it_was() {
    let model = decoder::model(Spelling::Plain, Options::new());
    let mut session = decoder::session(&model);
    let mut by_hand = ByHand::new(Spelling::Plain);
    let stop_halfway = RunOptions::new().progress(|done| {
        if done < 0.5 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    for seed in 0..8 {
        by_hand.check_step(&mut session, &tokens(seed, 1));
        let cancelled = session.run_with([("x", &tokens(99, 1))], &stop_halfway);
        assert!(matches!(cancelled, Err(Error::Cancelled)));
        assert!(session.run([("x", &noise(0, &[1, 1, 3]))]).is_err());
    }
    by_hand.check_step(&mut session, &tokens(8, 1));
}

/// A model that replaces one row of a table. With `gives_old`, it also gives the old table's negation.
fn row_writer(gives_old: bool) -> Model {
    let mut graph = Graph::new();
    let table = input(&mut graph, "table", F32);
    let index = input(&mut graph, "index", I64);
    let row = input(&mut graph, "row", F32);
    let next = graph.apply(Op::ScatterNd(None), &[table, index, row]).unwrap();
    graph.output("next", next).unwrap();
    if gives_old {
        let negated = graph.apply(Op::Neg, &[table]).unwrap();
        graph.output("negated", negated).unwrap();
    }
    Model::new(graph, Options::new()).unwrap()
}

fn row_inputs(index: i64) -> [(&'static str, AnyTensor); 2] {
    let row = noise(index as u64, &[1, 4]);
    [("index", Tensor::from_vec(vec![index], &[1, 1]).unwrap().into()), ("row", row.into())]
}

#[test]
fn a_scatter_writes_in_place_unless_the_old_elements_are_read() {
    for gives_old in [false, true] {
        let model = row_writer(gives_old);
        let initial = noise(9, &[5, 4]);
        let mut want = initial.to_vec();
        let mut session =
            Session::new(&model, [Carry::new("next", "table", initial.clone())]).unwrap();

        for index in 0..5 {
            let before = address(session.state("table").unwrap());
            let inputs = row_inputs(index as i64);
            let outputs = session.run(inputs.iter().map(|(name, tensor)| (name, tensor))).unwrap();
            if gives_old {
                let negated: Vec<f32> = want.iter().map(|element| -element).collect();
                assert_eq!(outputs.tensor::<f32>("negated").unwrap().to_vec(), negated);
            }

            want[4 * index..][..4].copy_from_slice(&noise(index as u64, &[1, 4]).to_vec());
            let table = session.state("table").unwrap();
            assert_eq!(table.typed::<f32>().unwrap().to_vec(), want);
            assert_eq!(address(table) == before, index > 0 && !gives_old);
        }
        assert_eq!(initial, noise(9, &[5, 4]));
    }
}

#[test]
fn a_failed_scatter_loses_the_state_until_a_reset() {
    let model = row_writer(false);
    let mut session =
        Session::new(&model, [Carry::new("next", "table", noise(9, &[5, 4]))]).unwrap();
    let run = |session: &mut Session<&Model>, index| {
        session.run(row_inputs(index).iter().map(|(name, tensor)| (name, tensor)))
    };
    assert!(run(&mut session, 5).is_err());
    assert!(run(&mut session, 0).unwrap_err().to_string().contains("reset the session"));
    session.reset();
    run(&mut session, 0).unwrap();
}

#[test]
fn an_output_that_the_caller_holds_is_not_overwritten() {
    let mut graph = Graph::new();
    let operands = [("table", F32), ("index", I64), ("row", F32)];
    let operands = operands.map(|(name, element_type)| input(&mut graph, name, element_type));
    let next = graph.apply(Op::ScatterNd(None), &operands).unwrap();
    graph.output("seen", next).unwrap();
    graph.output("next", next).unwrap();
    let model = Model::new(graph, Options::new()).unwrap();

    let initial = noise(9, &[5, 4]);
    let mut session = Session::new(&model, [Carry::new("next", "table", initial.clone())]).unwrap();
    let mut held = Vec::new();
    for index in 0..5 {
        held.push(session.run(row_inputs(index).iter().map(|(name, tensor)| (name, tensor))));
    }

    let mut want = initial.to_vec();
    for (index, outputs) in held.into_iter().enumerate() {
        want[4 * index..][..4].copy_from_slice(&noise(index as u64, &[1, 4]).to_vec());
        assert_eq!(outputs.unwrap().tensor::<f32>("seen").unwrap().to_vec(), want);
    }
}

#[test]
fn a_scatter_spares_the_state_that_an_empty_output_leaves_alone() {
    let mut graph = Graph::new();
    let operands = [("table", F32), ("index", I64), ("row", F32)];
    let operands = operands.map(|(name, element_type)| input(&mut graph, name, element_type));
    let changed = graph.apply(Op::ScatterNd(None), &operands).unwrap();
    graph.output("changed", changed).unwrap();
    let nothing = graph.constant(noise(0, &[0, 4]));
    graph.output("next", nothing).unwrap();
    let model = Model::new(graph, Options::new()).unwrap();

    let carry = Carry::new("next", "table", noise(9, &[5, 4])).unless_empty();
    let mut session = Session::new(&model, [carry]).unwrap();
    for index in 0..3 {
        session.run(row_inputs(index).iter().map(|(name, tensor)| (name, tensor))).unwrap();
        assert_same_bits(session.state("table").unwrap(), &noise(9, &[5, 4]).into());
    }
}

#[test]
fn a_streaming_model_carries_its_recurrent_state() {
    const GATES: usize = 4;
    const HIDDEN: usize = 5;
    let mut graph = Graph::new();
    let frames = input(&mut graph, "frames", F32);
    let hidden = input(&mut graph, "hidden", F32);
    let cell = input(&mut graph, "cell", F32);
    let weights = graph.constant(noise(1, &[1, GATES * HIDDEN, HIDDEN]));
    let operands = [Some(frames), Some(weights), None, None, Some(hidden), Some(cell)];
    let results = graph.node("lstm", Op::Recurrent(Recurrent::new()), &operands).unwrap();
    for (name, result) in ["y", "next_hidden", "next_cell"].into_iter().zip(results) {
        graph.output(name, result).unwrap();
    }
    let model = Model::new(graph, Options::new()).unwrap();

    let zeros = Tensor::<f32>::zeros(&[1, 1, HIDDEN]).unwrap();
    let signal = noise(3, &[6, 1, GATES * HIDDEN]);
    let whole = model.run([("frames", &signal), ("hidden", &zeros), ("cell", &zeros)]).unwrap();
    let check_frame = |session: &mut Session<&Model>, frame: usize| {
        let outputs = session.run([("frames", &signal.narrow(0, frame..frame + 1).unwrap())]);
        let want = whole.tensor::<f32>("y").unwrap().narrow(0, frame..frame + 1).unwrap();
        assert_same_bits(&outputs.unwrap()["y"], &want.into());
    };

    let carry = |name: &str| Carry::new(format!("next_{name}"), name, zeros.clone());
    let mut session = Session::new(&model, [carry("hidden"), carry("cell")]).unwrap();
    for frame in 0..6 {
        check_frame(&mut session.clone(), frame);
        check_frame(&mut session, frame);
    }
    session.reset();
    check_frame(&mut session, 0);
}

/// A model whose output `next` is its input `x`, and whose output `previous` is its input `state`.
fn delay() -> Model {
    let mut graph = Graph::new();
    let state = input(&mut graph, "state", F32);
    let x = input(&mut graph, "x", F32);
    graph.output("next", x).unwrap();
    graph.output("previous", state).unwrap();
    Model::new(graph, Options::new()).unwrap()
}

#[test]
fn an_empty_output_can_leave_the_state_alone() {
    let carry = Carry::new("next", "state", noise(0, &[3])).unless_empty();
    let mut session = Session::new(delay(), [carry]).unwrap();
    let mut step = |x: Tensor| session.run([("x", &x)]).unwrap()["previous"].clone();
    let first = step(noise(1, &[4]));
    let second = step(noise(2, &[0]));
    let third = step(noise(3, &[2]));
    assert_same_bits(&first, &noise(0, &[3]).into());
    assert_same_bits(&second, &noise(1, &[4]).into());
    assert_same_bits(&third, &noise(1, &[4]).into());
}

#[test]
fn carries_that_do_not_suit_the_model_are_refused() {
    let model = delay();
    let carry = |output, input| Carry::new(output, input, noise(0, &[3]));
    let cases = [
        (vec![carry("nothing", "state")], "output \"nothing\" is unknown"),
        (vec![carry("next", "nothing")], "input \"nothing\" is unknown"),
        (vec![carry("next", "state"), carry("previous", "state")], "\"state\" is carried twice"),
        (vec![carry("next", "state"), carry("next", "x")], "\"next\" is carried twice"),
        (vec![carry("next", "state").along(1)], "no axis 1"),
        (vec![Carry::new("next", "state", Tensor::scalar(1i64))], "holds i64"),
    ];
    for (carries, words) in cases {
        let message = Session::new(&model, carries).unwrap_err().to_string();
        assert!(message.contains(words), "{words:?} is not in: {message}");
    }

    let mut session = Session::new(&model, [carry("next", "state").along(0)]).unwrap();
    assert!(session.truncate(4).unwrap_err().to_string().contains("cannot be cut back to 4"));
}
