//! Metadata, chosen outputs and replaced weights.

use bandwise_graph::{Model, Options};
use bandwise_onnx::ReadOptions;

use crate::build::{FLOAT, field, net, node, port};
use crate::support::{assert_close, assert_mentions, floats, ramp};

/// A model whose last node, which follows the value `scaled`, is not supported.
fn with_unknown_tail() -> Vec<u8> {
    let net = net(17, [node("Mul", "x gain", "scaled"), node("Unheard", "scaled", "y")]);
    net.floats("gain", &[2], &[2.0, 3.0]).metadata("names", "{0: 'cat'}").producer("tool").encode()
}

/// Loads the model of [`with_unknown_tail`] as far as the value `scaled`.
fn load_head(options: ReadOptions) -> Model {
    let graph = options.outputs(["scaled"]).read_bytes(&with_unknown_tail()).unwrap();
    Model::new(graph, Options::new()).unwrap()
}

#[test]
fn an_inner_value_is_computed_without_the_tail() {
    assert_mentions(bandwise_onnx::from_bytes(&with_unknown_tail()).unwrap_err(), &["Unheard"]);
    let model = load_head(ReadOptions::new());
    let outputs = model.run([("x", &ramp(&[2]))]).unwrap();
    assert_close(outputs.tensor("scaled").unwrap(), &[2], &[2.0, 6.0]);
    assert_eq!(model.metadata()["names"], "{0: 'cat'}");
    assert_eq!(model.provenance().producer, "tool");
}

#[test]
fn a_weight_is_replaced_and_is_no_input() {
    let model = load_head(ReadOptions::new().weight("gain", floats(&[-1.0, 5.0], &[2])));
    let outputs = model.run([("x", &ramp(&[2]))]).unwrap();
    assert_close(outputs.tensor("scaled").unwrap(), &[2], &[-1.0, 10.0]);
    assert_eq!(model.inputs().len(), 1);
}

#[test]
fn names_and_shapes_that_do_not_fit_are_refused() {
    let options = || ReadOptions::new().outputs(["scaled"]);
    for (options, word) in [
        (ReadOptions::new().outputs(["missing"]), "missing"),
        (options().weight("loss", ramp(&[2])), "loss"),
        (options().weight("gain", ramp(&[3])), "[3]"),
    ] {
        assert_mentions(options.read_bytes(&with_unknown_tail()).unwrap_err(), &[word]);
    }
}

#[test]
fn a_weight_that_is_listed_as_an_input_becomes_one_on_request() {
    let bytes = net(17, [node("Mul", "x gain", "scaled"), node("Add", "scaled bias", "y")])
        .floats("gain", &[2], &[2.0, 3.0])
        .floats("bias", &[2], &[10.0, 20.0])
        .graph_field(field::GRAPH_INPUT, port("gain", FLOAT, Some(&[2])))
        .encode();
    let x = floats(&[1.0, 2.0], &[2]);

    let model = Model::new(bandwise_onnx::from_bytes(&bytes).unwrap(), Options::new()).unwrap();
    let ports: Vec<_> = model.overridable_weights().iter().map(ToString::to_string).collect();
    assert_eq!(ports, ["gain: f32 [2]"]);
    let outputs = model.run([("x", &x)]).unwrap();
    assert_close(outputs.tensor("y").unwrap(), &[2], &[12.0, 26.0]);

    let graph = ReadOptions::new().weights_as_inputs(["gain"]).read_bytes(&bytes).unwrap();
    let model = Model::new(graph, Options::new()).unwrap();
    let outputs = model.run([("x", &x), ("gain", &x)]).unwrap();
    assert_close(outputs.tensor("y").unwrap(), &[2], &[11.0, 24.0]);

    let refused = ReadOptions::new().weights_as_inputs(["bias"]).read_bytes(&bytes);
    assert_mentions(refused.unwrap_err(), &["overridable", "bias"]);
}
