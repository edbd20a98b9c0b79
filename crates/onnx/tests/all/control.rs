//! What the families do not show of loops and branches.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};

use bandwise_graph::{Error, Model, Options, RunOptions};
use bandwise_onnx::Load;

use crate::build::*;
use crate::*;

fn graph(inputs: &[Message], nodes: &[Message], outputs: &[Message]) -> Message {
    let add = |graph, (field, all): (u64, &[Message])| {
        all.iter().fold(graph, |graph: Message, each| graph.bytes(field, each))
    };
    [(11, inputs), (1, nodes), (12, outputs)].into_iter().fold(message(), add)
}

fn truth(name: &str) -> Message {
    tensor(name, BOOL, &[]).bytes(9, [1])
}

#[test]
fn a_loop_that_never_ends_is_cancelled() {
    let body = graph(
        &[port("trip", INT64, None), port("going", BOOL, None), port("old", FLOAT, None)],
        &[node("Neg", "old", "new"), node("Equal", "trip trip", "still")],
        &[port("still", BOOL, None), port("new", FLOAT, None)],
    );
    let net = net(17, [node("Loop", "_ yes x", "y").with_graph("body", body)]);
    let model = Model::load_bytes(&net.initializer(truth("yes")).encode(), Options::new()).unwrap();
    let calls = AtomicUsize::new(0);
    let options = RunOptions::new().progress(|_| match calls.fetch_add(1, Ordering::Relaxed) {
        ..1000 => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    });
    assert!(matches!(model.run_with([("x", &ramp(&[2]))], &options), Err(Error::Cancelled)));
}

/// A loop that doubles `x`, hands `kept` on, and computes its condition `still` by these nodes.
fn doubling(limits: &str, condition: &[Message]) -> Net {
    let body = graph(
        &[
            port("trip", INT64, None),
            port("going", BOOL, None),
            port("old", FLOAT, None),
            port("kept", FLOAT, None),
        ],
        &[&[node("Add", "old old", "new")], condition].concat(),
        &[port("still", BOOL, None), port("new", FLOAT, None), port("kept", FLOAT, None)],
    );
    net(17, [node("Loop", &format!("{limits} x x"), "y").with_graph("body", body)])
        .initializer(truth("yes"))
        .floats("ten", &[], &[10.0])
        .ints("five", &[5])
        .ints("most", &[i64::MAX])
}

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
        for condition in conditions.chunks(1) {
            let error = run(&doubling(limits, condition), &ramp(&[1])).unwrap_err();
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
    for (input, values) in [("trip", [0.0, 1.0, 2.0]), ("going", [1.0; 3])] {
        for (dims, shape) in [(&[][..], &[3][..]), (&[1], &[3, 1])] {
            let body = graph(
                &[port("trip", INT64, Some(dims)), port("going", BOOL, Some(dims))],
                &[node("Cast", input, "row").with_int("to", FLOAT)],
                &[port("going", BOOL, None), port("row", FLOAT, None)],
            );
            let net = net(11, [node("Loop", "three yes", "y").with_graph("body", body)]);
            let net = net.ints("three", &[3]).initializer(truth("yes"));
            assert_gives(net, &ramp(&[1]), shape, &values);
        }
    }
}

/// `depth` branches inside each other, of which the innermost negates `x`.
fn nested(depth: usize) -> Net {
    let plain = |op, name| graph(&[], &[node(op, "x", name)], &[port(name, FLOAT, None)]);
    let branch = |name: &str, then| {
        let otherwise = plain("Abs", "otherwise");
        node("If", "yes", name).with_graph("then_branch", then).with_graph("else_branch", otherwise)
    };
    let then = (1..depth).fold(plain("Neg", "innermost"), |inner, level| {
        let name = format!("level{level}");
        graph(&[], &[branch(&name, inner)], &[port(&name, FLOAT, None)])
    });
    net(17, [branch("y", then)]).initializer(truth("yes"))
}

#[test]
fn nesting_has_a_limit() {
    assert_gives(nested(32), &ramp(&[2]), &[2], &[-1.0, -2.0]);
    assert_refused(nested(33), &["nest more than 32"]);
}

#[test]
fn a_branch_that_is_not_taken_need_not_suit_the_shapes() {
    let out = [port("out", FLOAT, None)];
    let test = [
        node("ReduceMin", "x", "least").with_int("keepdims", 0),
        node("Greater", "least zero", "positive"),
    ];
    let branch = node("If", "positive", "y")
        .with_graph("then_branch", graph(&[], &[node("Neg", "x", "out")], &out))
        .with_graph("else_branch", graph(&[], &[node("Reshape", "x seven", "out")], &out));
    let net =
        net(17, test.into_iter().chain([branch])).floats("zero", &[], &[0.0]).ints("seven", &[7]);
    assert_close(&run(&net, &ramp(&[2])).unwrap(), &[2], &[-1.0, -2.0]);
    assert_mentions(run(&net, &floats(&[-1.0, 2.0], &[2])).unwrap_err(), &["Reshape"]);
}
