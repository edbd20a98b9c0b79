//! The behaviour of loops and branches that the models in `families` do not show.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};

use bandwise_graph::{Error, Model, Options, RunOptions};
use bandwise_onnx::Load;

use crate::build::{BOOL, FLOAT, INT64, Message, Net, branch, graph, net, node, port, true_tensor};
use crate::support::{
    assert_close, assert_gives, assert_mentions, assert_refused, floats, ramp, run,
};

#[test]
fn a_loop_that_never_ends_is_cancelled() {
    let body = graph(
        &[port("iteration", INT64, None), port("going", BOOL, None), port("old", FLOAT, None)],
        &[node("Neg", "old", "new"), node("Equal", "iteration iteration", "still")],
        &[port("still", BOOL, None), port("new", FLOAT, None)],
    );
    let net = net(17, [node("Loop", "_ yes x", "y").with_graph("body", body)]);
    let model =
        Model::load_bytes(&net.initializer(true_tensor("yes")).encode(), Options::new()).unwrap();
    let calls = AtomicUsize::new(0);
    let options = RunOptions::new().progress(|_| {
        let earlier_calls = calls.fetch_add(1, Ordering::Relaxed);
        if earlier_calls < 1000 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    assert!(matches!(model.run_with([("x", &ramp(&[2]))], &options), Err(Error::Cancelled)));
}

/// A loop that doubles `x`, hands `kept` on, and computes its condition `still` by these nodes.
/// `limits` names its first two inputs: the most iterations, and the first condition.
fn doubling(limits: &str, condition: &[Message]) -> Net {
    let body = graph(
        &[
            port("iteration", INT64, None),
            port("going", BOOL, None),
            port("old", FLOAT, None),
            port("kept", FLOAT, None),
        ],
        &[&[node("Add", "old old", "new")], condition].concat(),
        &[port("still", BOOL, None), port("new", FLOAT, None), port("kept", FLOAT, None)],
    );
    net(17, [node("Loop", &format!("{limits} x x"), "y").with_graph("body", body)])
        .initializer(true_tensor("yes"))
        .floats("ten", &[], &[10.0])
        .ints("five", &[5])
        .ints("most", &[i64::MAX])
}

/// The `limits` of a loop that only its body can end.
const UNBOUNDED: [&str; 4] = ["_ _", "_ yes", "most _", "most yes"];

#[test]
fn a_loop_without_a_count_ends_when_its_body_says_so() {
    for limits in UNBOUNDED {
        let below_ten = doubling(limits, &[node("Less", "new ten", "still")]);
        assert_gives(below_ten, &ramp(&[1]), &[1], &[16.0]);
        let once = doubling(limits, &[node("Not", "going", "still")]);
        assert_gives(once, &ramp(&[1]), &[1], &[2.0]);
    }
}

#[test]
fn a_loop_with_only_a_count_ignores_its_condition() {
    let counted = doubling("five _", &[node("Less", "new ten", "still")]);
    assert_gives(counted, &ramp(&[1]), &[1], &[32.0]);
}

#[test]
fn a_loop_whose_condition_cannot_change_is_an_error() {
    let conditions = [
        node("Identity", "going", "still"),
        node("Identity", "yes", "still"),
        node("Less", "x ten", "still"),
        node("Less", "kept ten", "still"),
    ];
    for limits in UNBOUNDED {
        for condition in &conditions {
            let net = doubling(limits, std::slice::from_ref(condition));
            let error = run(&net, &ramp(&[1])).unwrap_err();
            assert_mentions(error, &["can never end"]);
        }
    }
}

#[test]
fn a_random_condition_ends_a_loop() {
    let condition = [
        node("RandomUniform", "", "drawn").with_ints("shape", &[1]).with_float("high", 10.5),
        node("Less", "drawn ten", "still"),
    ];
    let model = Model::load_bytes(&doubling("_ _", &condition).encode(), Options::new()).unwrap();
    let x = ramp(&[1]);
    let doubled = |_| model.run([("x", &x)]).unwrap().tensor::<f32>("y").unwrap().to_vec()[0];
    // About 20 iterations pass on average, so some run goes well beyond the second.
    assert!((0..8).map(doubled).any(|y| y > 16.0));
}

#[test]
fn the_counter_and_the_condition_have_their_declared_ranks() {
    let inputs_and_values = [("iteration", [0.0, 1.0, 2.0]), ("going", [1.0; 3])];
    let declared_and_stacked_shapes: [(&[i64], &[usize]); 2] = [(&[], &[3]), (&[1], &[3, 1])];
    for (input, values) in inputs_and_values {
        for (dims, shape) in declared_and_stacked_shapes {
            let body = graph(
                &[port("iteration", INT64, Some(dims)), port("going", BOOL, Some(dims))],
                &[node("Cast", input, "row").with_int("to", FLOAT)],
                &[port("going", BOOL, None), port("row", FLOAT, None)],
            );
            let net = net(11, [node("Loop", "three yes", "y").with_graph("body", body)]);
            let net = net.ints("three", &[3]).initializer(true_tensor("yes"));
            assert_gives(net, &ramp(&[1]), shape, &values);
        }
    }
}

/// `depth` branches inside each other, of which the innermost negates `x`.
fn nested(depth: usize) -> Net {
    let if_node = |output: &str, then_branch| {
        let else_branch = branch(&[node("Abs", "x", "otherwise")], "otherwise");
        node("If", "yes", output)
            .with_graph("then_branch", then_branch)
            .with_graph("else_branch", else_branch)
    };
    let mut then_branch = branch(&[node("Neg", "x", "innermost")], "innermost");
    for level in 1..depth {
        let output = format!("level{level}");
        then_branch = branch(&[if_node(&output, then_branch)], &output);
    }
    net(17, [if_node("y", then_branch)]).initializer(true_tensor("yes"))
}

#[test]
fn nesting_has_a_limit() {
    assert_gives(nested(32), &ramp(&[2]), &[2], &[-1.0, -2.0]);
    assert_refused(nested(33), &["nest more than 32"]);
}

#[test]
fn a_branch_that_is_not_taken_need_not_suit_the_shapes() {
    let nodes = [
        node("ReduceMin", "x", "least").with_int("keepdims", 0),
        node("Greater", "least zero", "positive"),
        node("If", "positive", "y")
            .with_graph("then_branch", branch(&[node("Neg", "x", "out")], "out"))
            .with_graph("else_branch", branch(&[node("Reshape", "x seven", "out")], "out")),
    ];
    let net = net(17, nodes).floats("zero", &[], &[0.0]).ints("seven", &[7]);
    assert_close(&run(&net, &ramp(&[2])).unwrap(), &[2], &[-1.0, -2.0]);
    assert_mentions(run(&net, &floats(&[-1.0, 2.0], &[2])).unwrap_err(), &["Reshape"]);
}
