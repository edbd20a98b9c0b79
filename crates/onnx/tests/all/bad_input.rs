//! Files, graphs and inputs that are wrong get errors that name the cause.

use bandwise_graph::{Model, Options};
use bandwise_onnx::{ErrorKind, Load};

use crate::build::{FLOAT, STRING, field, net, node, port, tensor};
use crate::support::{assert_mentions, assert_refused, ramp, run};

#[test]
fn files_that_are_no_model_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let assert_named = |bytes: &[u8], cause| {
        std::fs::write(&path, bytes).unwrap();
        assert_mentions(Model::load(&path).unwrap_err(), &["model.onnx", cause]);
    };
    let whole = net(17, [node("Relu", "x", "y")]).encode();
    for len in 1..whole.len() {
        assert_named(&whole[..len], "truncated");
    }
    assert_named(b"", "empty");
    assert_named(b"version https://git-lfs.github.com/spec/v1\n", "LFS");
}

#[test]
fn all_unsupported_features_come_in_one_message() {
    let nodes = [
        node("Unheard", "x", "a"),
        node("Unheard", "a", "b"),
        node("BeamSearch", "b", "c").in_domain("com.microsoft"),
        node("Resize", "c", "d").with_text("mode", "lanczos"),
        node("Relu", "d", "e").with_float("alpha", 0.1),
        node("MaxPool", "e", "f indices").with_ints("kernel_shape", &[2, 2, 2, 2]),
        node("Cast", "indices", "y").with_int("to", STRING),
    ];
    let error = bandwise_onnx::from_bytes(&net(18, nodes).encode()).unwrap_err();
    let ErrorKind::Unsupported(features) = error.kind() else { panic!("{error}") };
    let expected = [
        r#"MaxPool with 4 spatial axes (node "f")"#,
        r#"Relu with attribute "alpha" at opset 18 (node "e")"#,
        r#"Resize with mode = "lanczos" (node "d")"#,
        r#"operator Unheard (node "a" and 1 more)"#,
        r#"operator com.microsoft.BeamSearch (node "c")"#,
        r#"string tensors (node "y")"#,
    ];
    assert_eq!(features, &expected);
}

#[test]
fn opsets_whose_rules_are_not_known() {
    assert_refused(net(6, [node("Add", "x x", "y")]), &["Add at opset 6"]);
    assert_refused(net(99, [node("Add", "x x", "y")]), &["opset 99"]);
}

#[test]
fn graphs_that_do_not_hold_together() {
    assert_refused(net(17, [node("Add", "x y", "t"), node("Relu", "t", "y")]), &["cycle"]);
    assert_refused(net(17, [node("Add", "x ghost", "y")]), &["ghost", "nothing defines"]);
    assert_refused(net(17, [node("Relu", "x", "t")]), &["nothing defines the output"]);
    assert_refused(net(17, [node("Abs", "x", "y"), node("Neg", "x", "y")]), &["elsewhere too"]);
    assert_refused(net(17, [node("Relu", "x", "t y")]), &["2 outputs"]);
    assert_refused(net(17, [node("Shape", "x", "y")]), &["declared as f32, but is i64"]);
    assert_refused(net(17, [node("Concat", "x", "y").named("join")]), &["join", "axis is missing"]);
    let relu = net(17, [node("Relu", "x", "y")]);
    assert_refused(
        relu.graph_field(field::GRAPH_INPUT, port("text", STRING, None)),
        &["string", "text"],
    );
}

#[test]
fn weights_that_do_not_match_their_shape() {
    let add = |weights| net(17, [node("Add", "x w", "y")]).initializer(weights);
    assert_refused(add(tensor("w", FLOAT, &[8]).raw_data([0; 31])), &["\"w\"", "needs 32 bytes"]);
    assert_refused(add(tensor("w", FLOAT, &[2]).float_data(&[1.0])), &["1 of its shape's 2"]);
    assert_refused(add(tensor("w", FLOAT, &[1]).float_data(&[1.0, 2.0])), &["more than"]);
    assert_refused(add(tensor("w", FLOAT, &[1 << 30])), &["too few"]);
    assert_refused(add(tensor("w", FLOAT, &[1 << 30; 3])), &["too large"]);
    assert_refused(add(tensor("w", FLOAT, &[-1])), &["impossible shape"]);
}

#[test]
fn nodes_that_cannot_run_are_named() {
    let pool = node("MaxPool", "x", "y").with_ints("kernel_shape", &[1, 1]);
    assert_refused(net(17, [pool.with_ints("strides", &[0, 0])]), &["stride"]);
    let conv = net(17, [node("Conv", "x w", "y").named("first")]);
    assert_refused(conv.floats("w", &[1, 4, 1, 1], &[1.0; 4]), &["first", "channels"]);
    assert_refused(net(17, [node("Gather", "x i", "y")]).ints("i", &[42]), &["42"]);
    let tile = net(17, [node("Tile", "x n", "y").named("huge")]);
    assert_refused(tile.ints("n", &[1, 1, 1 << 24, 1 << 24]), &["huge"]);
}

#[test]
fn inputs_of_the_wrong_name_or_shape() {
    let relu = net(17, [node("Relu", "x", "y")]).input_shape(&[1, 3, 2, 2]);
    let error = run(&relu, &ramp(&[1, 2, 2, 3])).unwrap_err();
    assert_mentions(error, &["[1, 2, 2, 3]", "[1, 3, 2, 2]"]);
    let model = Model::load_bytes(&relu.encode(), Options::new()).unwrap();
    assert_mentions(
        model.run([("image", &ramp(&[1, 3, 2, 2]))]).unwrap_err(),
        &["image", "x: f32"],
    );
}

#[test]
fn a_changed_byte_gives_an_error_or_a_graph() {
    let conv = node("Conv", "x w", "t").with_ints("pads", &[1; 4]).with_text("auto_pad", "NOTSET");
    let model = net(11, [conv, node("Reshape", "t shape", "y")]);
    let bytes = model.floats("w", &[1; 4], &[2.0]).ints("shape", &[-1]).encode();
    let mut refusals = 0;
    for position in 0..bytes.len() {
        for byte in [0, 1, 0x0a, 0x7f, 0xff] {
            let mut changed = bytes.clone();
            changed[position] = byte;
            if Model::load_bytes(&changed, Options::new()).is_err() {
                refusals += 1;
            }
        }
    }
    assert!(refusals > bytes.len());
}
