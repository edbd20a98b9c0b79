//! Sequences and optional values as a model's inputs and outputs.

use bandwise_graph::{Carry, InputValue, Model, Options, OutputValue, Session};
use bandwise_onnx::Load;

use crate::build::field::{GRAPH_INPUT, GRAPH_OUTPUT, TYPE_OPTIONAL, TYPE_SEQUENCE};
use crate::build::{Message, branch, container_port, net, node};
use crate::support::{assert_mentions, assert_refused, floats, ramp};

/// A model from `x` and the container `a`, to `y` and the container `b`.
fn model(containers: &[u64], nodes: impl IntoIterator<Item = Message>) -> Model {
    let net = net(18, nodes)
        .graph_field(GRAPH_INPUT, container_port("a", containers))
        .graph_field(GRAPH_OUTPUT, container_port("b", containers));
    Model::load_bytes(&net.encode(), Options::new()).unwrap()
}

fn passing_on(containers: &[u64]) -> Model {
    model(containers, [node("Neg", "x", "y"), node("Identity", "a", "b")])
}

#[test]
fn a_sequence_of_any_shapes_and_strides_goes_in_and_out() {
    let model =
        model(&[TYPE_SEQUENCE], [node("Neg", "x", "y"), node("SequenceInsert", "a y", "b")]);
    assert_eq!(model.inputs()[0].to_string(), "a: sequence of f32");
    let x = floats(&[1.0, 2.0], &[2]);
    let tensors = [ramp(&[2, 3]).transpose(0, 1).unwrap(), ramp(&[]), ramp(&[0, 4]), ramp(&[5])];

    for len in 0..=tensors.len() {
        let given = &tensors[..len];
        let outputs = model.run([("x", (&x).into()), ("a", InputValue::sequence(given))]).unwrap();
        let mut expected: Vec<_> = given.iter().map(|tensor| tensor.clone().into()).collect();
        expected.push(floats(&[-1.0, -2.0], &[2]).into());
        assert_eq!(outputs.value("b"), Some(&OutputValue::Sequence(expected)));
        assert_eq!(outputs.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["y"]);
    }
}

#[test]
fn an_empty_sequence_is_not_an_absent_one() {
    let model = passing_on(&[TYPE_OPTIONAL, TYPE_SEQUENCE]);
    let x = ramp(&[2]);
    let values = [InputValue::Absent, InputValue::Sequence(Vec::new()), InputValue::sequence([&x])];
    for value in values {
        let outputs = model.run([("x", (&x).into()), ("a", value.clone())]).unwrap();
        assert_eq!(outputs.value("b").unwrap().view(), value);
    }
}

#[test]
fn an_optional_input_may_be_left_out() {
    let add =
        branch(&[node("OptionalGetElement", "a", "bias"), node("Add", "x bias", "sum")], "sum");
    let negate = branch(&[node("Neg", "x", "negated")], "negated");
    let nodes = [
        node("OptionalHasElement", "a", "has"),
        node("If", "has", "y").with_graph("then_branch", add).with_graph("else_branch", negate),
        node("Identity", "a", "b"),
    ];
    let model = model(&[TYPE_OPTIONAL], nodes);
    let x = floats(&[1.0, 2.0], &[2]);
    let bias = floats(&[10.0], &[1]);

    let with = model.run([("x", &x), ("a", &bias)]).unwrap();
    assert_eq!(with.tensor::<f32>("y").unwrap().to_vec(), [11.0, 12.0]);
    assert_eq!(with.tensor::<f32>("b").unwrap(), &bias);

    let without = model.run([("x", &x)]).unwrap();
    assert_eq!(without.tensor::<f32>("y").unwrap().to_vec(), [-1.0, -2.0]);
    assert_mentions(without.tensor::<f32>("b").unwrap_err(), &["\"b\" is absent"]);
}

#[test]
fn a_session_carries_a_tensor_beside_a_sequence() {
    let model = passing_on(&[TYPE_SEQUENCE]);
    let mut session = Session::new(&model, [Carry::new("y", "x", ramp(&[1]))]).unwrap();
    let given = ramp(&[3]);
    let outputs = session.run([("a", InputValue::sequence([&given]))]).unwrap();
    assert_eq!(outputs.sequence("b").unwrap(), [given.into()]);
    assert_eq!(session.state("x").unwrap().typed::<f32>().unwrap().to_vec(), [-1.0]);

    let refusal = Session::new(&model, [Carry::new("b", "a", ramp(&[1]))]).unwrap_err();
    assert_mentions(refusal, &["\"a\" is a sequence", "only tensors"]);
}

#[test]
fn values_of_the_wrong_kind_are_refused() {
    let model = passing_on(&[TYPE_SEQUENCE]);
    let x = ramp(&[2]);
    let integers = bandwise_tensor::Tensor::from([1i64]);
    let cases = [
        ((&x).into(), (&x).into(), "\"a\" is a tensor"),
        ((&x).into(), InputValue::Absent, "\"a\" is absent"),
        ((&x).into(), InputValue::sequence([&integers]), "\"a\" holds i64"),
        (InputValue::sequence([&x]), InputValue::sequence([&x]), "\"x\" is a sequence"),
    ];
    for (x, a, words) in cases {
        assert_mentions(model.run([("x", x), ("a", a)]).unwrap_err(), &[words]);
    }
    assert_mentions(model.compile([("x", [2]), ("a", [2])]).unwrap_err(), &["only tensors"]);
}

#[test]
fn the_contents_of_an_absent_value_cannot_be_taken() {
    let net = net(18, [node("OptionalGetElement", "a", "y").named("take")]);
    assert_refused(net.graph_field(GRAPH_INPUT, container_port("a", &[TYPE_OPTIONAL])), &["take"]);
}

#[test]
fn nested_sequences_are_refused() {
    let port = container_port("a", &[TYPE_SEQUENCE, TYPE_SEQUENCE]);
    let net = net(18, [node("Neg", "x", "y")]).graph_field(GRAPH_INPUT, port);
    assert_refused(net, &["nested sequences", "input \"a\""]);
}
