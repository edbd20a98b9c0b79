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
        &[node("Neg", "old", "new"), node("Identity", "going", "still")],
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
