//! Weights that nodes hold, evaluation mode, and the writing of tuned models.

use std::fs;
use std::path::{Path, PathBuf};

use bandwise_graph::{Graph, Model, Op, Options};
use bandwise_onnx::{ReadOptions, WriteOptions, from_bytes, read};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::build::{
    FLOAT, FLOAT16, Message, Net, branch, field, float_tensor, little_endian, net, node, tensor,
    true_tensor,
};
use crate::support::{assert_close, assert_mentions, floats, ramp};

fn constant(name: &str, value: Message) -> Message {
    node("Constant", "", name).with_tensor("value", value)
}

fn weight_names(graph: &Graph) -> Vec<&str> {
    graph.weights().map(|(name, _)| name).collect()
}

fn output(graph: Graph, x: &Tensor<f32>) -> Tensor<f32> {
    let model = Model::new(graph, Options::new()).unwrap();
    model.run([("x", x)]).unwrap().tensor("y").unwrap().clone()
}

fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Gives a model these weights in both ways. The first graph is read with them, and the second is
/// read from a file that was written with them.
fn read_and_written(net: &Net, weights: &[(&str, AnyTensor)]) -> [Graph; 2] {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, net.encode()).unwrap();
    let mut options = ReadOptions::new();
    for (name, tensor) in weights {
        options = options.weight(*name, tensor.clone());
    }
    let replaced = options.read(&path).unwrap();
    WriteOptions::new().weights(weights.to_vec()).write(&path, &path).unwrap();
    assert_eq!(file_names(folder.path()), ["model.onnx"]);
    [replaced, read(&path).unwrap()]
}

#[derive(Clone, Copy)]
enum Place {
    MainGraph,
    Branch,
}

/// A batch norm and a dropout in training mode. The running variance is merged with the gain.
fn exported_for_training(opset: i64, place: Place) -> Net {
    let mut norm = node("BatchNormalization", "x gain bias mean variance", "normal m v");
    norm = norm.with_float("epsilon", 0.0);
    if opset >= 14 {
        norm = norm.with_int("training_mode", 1);
    }
    let mut nodes = vec![node("Identity", "gain", "variance"), constant("true", true_tensor(""))];
    match place {
        Place::MainGraph => nodes.extend([norm, node("Dropout", "normal _ true", "y")]),
        Place::Branch => {
            let then_branch = branch(&[norm, node("Dropout", "normal _ true", "taken")], "taken");
            let else_branch = branch(&[node("Neg", "x", "negated")], "negated");
            let choice = node("If", "true", "y").with_graph("then_branch", then_branch);
            nodes.push(choice.with_graph("else_branch", else_branch));
        }
    }
    net(opset, nodes)
        .floats("gain", &[2], &[4.0, 4.0])
        .floats("bias", &[2], &[0.5, 0.0])
        .floats("mean", &[2], &[1.0, -1.0])
        .metadata("names", "cat")
}

#[test]
fn tuned_weights_run_in_evaluation_mode() {
    let weights = [
        ("gain", floats(&[6.0, 2.0], &[2]).into()),
        ("variance", floats(&[9.0, 4.0], &[2]).into()),
    ];
    for (opset, place) in [(13, Place::MainGraph), (17, Place::MainGraph), (17, Place::Branch)] {
        for graph in read_and_written(&exported_for_training(opset, place), &weights) {
            assert_eq!(graph.metadata()["names"], "cat");
            assert_close(&output(graph, &ramp(&[2, 2])), &[2, 2], &[0.5, 3.0, 4.5, 5.0]);
        }
    }
}

#[test]
fn evaluation_mode_can_be_chosen_and_declined() {
    let bytes = exported_for_training(17, Place::MainGraph).encode();
    let is_training = |options: ReadOptions| {
        let graph = options.read_bytes(&bytes).unwrap();
        graph.nodes().any(|node| matches!(node.op, Op::TrainingBatchNorm(_)))
    };
    assert!(is_training(ReadOptions::new()));
    assert!(!is_training(ReadOptions::new().evaluation_mode(true)));
    assert!(is_training(ReadOptions::new().weight("bias", ramp(&[2])).evaluation_mode(false)));
}

#[test]
fn in_evaluation_mode_a_norms_statistics_are_its_running_averages() {
    let norm =
        node("BatchNormalization", "x one one mean one", "normal m v").with_int("training_mode", 1);
    let net = net(17, [norm, node("Add", "x m", "y")]).floats("one", &[2], &[1.0; 2]);
    let net = net.floats("mean", &[2], &[0.0; 2]);
    for graph in read_and_written(&net, &[("mean", floats(&[10.0, 20.0], &[2]).into())]) {
        assert_close(&output(graph, &ramp(&[1, 2])), &[1, 2], &[11.0, 22.0]);
    }
}

#[test]
fn an_identity_of_an_initializer_is_a_weight_of_its_own() {
    let nodes = [
        node("Identity", "first", "second"),
        node("Identity", "second", "third"),
        node("Mul", "x first", "a"),
        node("Add", "a second", "b"),
        node("Sub", "b third", "y"),
    ];
    let net = net(17, nodes).initializer(tensor("first", FLOAT, &[2]).float_data(&[1.0, 2.0]));
    assert_eq!(weight_names(&from_bytes(&net.encode()).unwrap()), ["first", "second", "third"]);
    for graph in read_and_written(&net, &[("third", floats(&[10.0, 20.0], &[2]).into())]) {
        assert_close(&output(graph, &ramp(&[2])), &[2], &[-8.0, -14.0]);
    }
    let [replaced, written] =
        read_and_written(&net, &[("first", floats(&[3.0, 5.0], &[2]).into())]);
    assert_close(&output(written.clone(), &ramp(&[2])), &[2], &[3.0, 10.0]);
    let second =
        |graph: &Graph| graph.constant_value(graph.find_weight("second").unwrap()).cloned();
    assert_eq!(second(&written), Some(floats(&[1.0, 2.0], &[2]).into()));
    // A file of weights that lacks a copy was trained with the two as one.
    assert_eq!(second(&replaced), Some(floats(&[3.0, 5.0], &[2]).into()));
}

#[test]
fn constant_nodes_are_weights_where_a_file_keeps_its_parameters_in_them() {
    let nodes = || {
        vec![
            constant("matrix", float_tensor("", &[2, 2], &[1.0, 2.0, 3.0, 4.0])),
            constant("ones", float_tensor("", &[2], &[1.0, 1.0])),
            constant("half", float_tensor("", &[], &[0.5])),
            node("MatMul", "x matrix", "a"),
            node("PRelu", "a ones", "b"),
        ]
    };
    let only_constants = net(17, nodes().into_iter().chain([node("Mul", "b half", "y")]));
    assert_eq!(
        weight_names(&from_bytes(&only_constants.encode()).unwrap()),
        ["half", "matrix", "ones"]
    );
    let weights = [("matrix", floats(&[2.0, 0.0, 0.0, 6.0], &[2, 2]).into())];
    for graph in read_and_written(&only_constants, &weights) {
        assert_close(&output(graph, &ramp(&[1, 2])), &[1, 2], &[1.0, 6.0]);
    }

    let tail = [node("Mul", "b half", "c"), node("MatMul", "c stored", "y")];
    let mixed = net(17, nodes().into_iter().chain(tail)).floats("stored", &[2, 1], &[1.0, 2.0]);
    assert_eq!(weight_names(&from_bytes(&mixed.encode()).unwrap()), ["matrix", "stored"]);
}

#[test]
fn halves_and_the_initializers_of_a_branch_are_written() {
    let then = branch(&[node("Add", "scaled inner", "sum")], "sum");
    let nodes = [
        constant("true", true_tensor("")),
        node("Cast", "halves", "wide").with_int("to", FLOAT),
        node("Mul", "x wide", "scaled"),
        node("If", "true", "y")
            .with_graph(
                "then_branch",
                then.bytes(field::GRAPH_INITIALIZER, float_tensor("inner", &[2], &[0.0; 2])),
            )
            .with_graph("else_branch", branch(&[node("Neg", "x", "negated")], "negated")),
    ];
    let net =
        net(17, nodes).initializer(tensor("halves", FLOAT16, &[2]).int32_data(&[0x3c00, 0x3c00]));
    let halves = AnyTensor::from(floats(&[0.5, 3.0], &[2])).cast(ElementType::F16).unwrap();
    let weights = [("halves", halves), ("inner", floats(&[10.0, 20.0], &[2]).into())];
    for graph in read_and_written(&net, &weights) {
        assert_close(&output(graph, &ramp(&[2])), &[2], &[10.5, 26.0]);
    }
}

/// Writes `y = x * stored + tuned`, where `stored` is external and counts from 1.
fn with_external_data(folder: &Path, len: usize) -> PathBuf {
    fs::write(folder.join("stored.bin"), little_endian(&ramp(&[len]).to_vec())).unwrap();
    let stored =
        tensor("stored", FLOAT, &[len as i64]).external_data(&[("location", "stored.bin")]);
    let net = net(17, [node("Mul", "x stored", "a"), node("Add", "a tuned", "y")]);
    let net = net.initializer(stored).floats("tuned", &[len as i64], &vec![0.0; len]);
    fs::write(folder.join("model.onnx"), net.encode()).unwrap();
    folder.join("model.onnx")
}

#[test]
fn a_written_model_has_its_own_data() {
    const LEN: usize = 300;
    let originals = tempfile::tempdir().unwrap();
    let original = with_external_data(originals.path(), LEN);
    let folder = tempfile::tempdir().unwrap();
    let options = WriteOptions::new().weights([("tuned", ramp(&[LEN]))]);
    options.write(&original, folder.path().join("one.onnx")).unwrap();
    let options = options.external_data(true);
    for _ in 0..2 {
        options.write(&original, folder.path().join("two.onnx")).unwrap();
    }
    drop(originals);

    assert_eq!(
        file_names(folder.path()),
        ["one.onnx", "two.onnx", "two.onnx.0.data", "two.onnx.1.data"]
    );
    fs::remove_file(folder.path().join("two.onnx.0.data")).unwrap();
    let expected: Vec<f32> = (1..=LEN).map(|n| (n * n + n) as f32).collect();
    for name in ["one.onnx", "two.onnx"] {
        let graph = read(folder.path().join(name)).unwrap();
        assert_close(&output(graph, &ramp(&[LEN])), &[LEN], &expected);
    }
}

#[test]
fn a_failed_write_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let original = with_external_data(folder.path(), 300);
    fs::create_dir(folder.path().join("folder.onnx")).unwrap();
    for (options, destination, cause) in [
        (WriteOptions::new().weights([("missing", ramp(&[300]))]), "new.onnx", "missing"),
        (WriteOptions::new().weights([("tuned", ramp(&[3]))]), "new.onnx", "[3]"),
        (WriteOptions::new().external_data(true), "folder.onnx", "folder.onnx"),
    ] {
        let error = options.write(&original, folder.path().join(destination)).unwrap_err();
        assert_mentions(error, &[cause]);
        assert_eq!(file_names(folder.path()), ["folder.onnx", "model.onnx", "stored.bin"]);
    }
}

#[test]
fn an_ort_file_is_named() {
    assert_mentions(from_bytes(b"\x14\0\0\0ORTM\0\0\0\0").unwrap_err(), &["ONNX Runtime", ".ort"]);
}
