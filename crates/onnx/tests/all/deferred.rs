//! Weights that stay in their files until the model is prepared.

use std::fs;

use bandwise_graph::{Model, Op, Options};
use bandwise_onnx::{Load, ReadOptions};
use bandwise_tensor::Tensor;

use crate::build::{FLOAT, Net, branch, little_endian, net, node, tensor};
use crate::support::{assert_mentions, floats};

const SIDE: usize = 128;
const DIMS: [i64; 2] = [SIDE as i64; 2];
const MATRIX_BYTES: usize = 4 * SIDE * SIDE;

/// The elements of a square matrix.
fn matrix() -> Vec<f32> {
    (0..SIDE * SIDE).map(|index| (index % 1009) as f32 / 7.0).collect()
}

/// A row whose elements are valid indices of the matrix.
fn input() -> Tensor {
    let values: Vec<f32> = (0..SIDE).map(|index| (index * 5 % SIDE) as f32).collect();
    floats(&values, &[1, SIDE])
}

fn output_of(model: &Model) -> Tensor {
    model.run([("x", &input())]).unwrap().tensor("y").unwrap().clone()
}

/// Asserts that a net with the matrix `w` gives the same from a file, where `w` is deferred, as from
/// bytes, and that it holds `w` once.
#[track_caller]
fn check(net: Net) {
    let bytes = net.floats("w", &DIMS, &matrix()).encode();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, &bytes).unwrap();
    let graph = ReadOptions::new().defer_weights(true).read(&path).unwrap();
    assert!(graph.nodes().any(|node| matches!(node.op, Op::Deferred(_))));

    let deferred = Model::new(graph, Options::new()).unwrap();
    // The model needs its file no longer.
    fs::write(&path, []).unwrap();
    let loaded = Model::load_bytes(&bytes, Options::new()).unwrap();
    assert_eq!(output_of(&deferred), output_of(&loaded));
    assert_eq!(deferred.weight_bytes(), loaded.weight_bytes());
    assert_eq!(deferred.weight_bytes() / MATRIX_BYTES, 1);
}

#[test]
fn every_kind_of_reader_gets_a_deferred_tensor() {
    const INT64: i64 = 7;
    let indices = || node("Cast", "x", "indices").with_int("to", INT64);
    check(net(17, [node("MatMul", "x w", "y")]));
    check(net(17, [node("MatMul", "x w", "once"), node("MatMul", "once w", "y")]));
    check(net(17, [node("Gemm", "x w", "y").with_int("transB", 1)]));
    check(net(17, [node("Add", "x w", "y")]));
    check(net(17, [node("MatMul", "w w", "square"), node("MatMul", "x square", "y")]));
    check(net(17, [indices(), node("Gather", "w indices", "y")]));

    let tied = [
        indices(),
        node("Gather", "w indices", "rows"),
        node("Transpose", "w", "transposed"),
        node("MatMul", "rows transposed", "y"),
    ];
    check(net(17, tied));
}

#[test]
fn branches_share_a_deferred_tensor() {
    for reader in ["MatMul", "Add"] {
        let choice = node("If", "is_positive", "y")
            .with_graph("then_branch", branch(&[node(reader, "x w", "first")], "first"))
            .with_graph("else_branch", branch(&[node(reader, "x w", "second")], "second"));
        let nodes =
            [node("ReduceSum", "x", "sum"), node("Greater", "sum zero", "is_positive"), choice];
        let bytes =
            net(17, nodes).floats("zero", &[], &[0.0]).floats("w", &DIMS, &matrix()).encode();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        fs::write(&path, &bytes).unwrap();

        let deferred = Model::load(&path).unwrap();
        let loaded = Model::load_bytes(&bytes, Options::new()).unwrap();
        assert_eq!(output_of(&deferred), output_of(&loaded));
        assert_eq!(deferred.weight_bytes(), loaded.weight_bytes());
    }
}

#[test]
fn external_data_is_read_late_and_a_truncated_file_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let data_path = folder.path().join("weights.bin");
    let weights =
        tensor("w", FLOAT, &DIMS).external_data(&[("location", "weights.bin"), ("offset", "3")]);
    let product = || net(17, [node("MatMul", "x w", "y")]);
    fs::write(&path, product().initializer(weights).encode()).unwrap();
    fs::write(&data_path, [vec![0; 3], little_endian(&matrix())].concat()).unwrap();

    let inline = product().floats("w", &DIMS, &matrix()).encode();
    let expected = output_of(&Model::load_bytes(&inline, Options::new()).unwrap());
    assert_eq!(output_of(&Model::load(&path).unwrap()), expected);

    let graph = ReadOptions::new().defer_weights(true).read(&path).unwrap();
    fs::write(&data_path, [0; 100]).unwrap();
    assert_mentions(Model::new(graph, Options::new()).unwrap_err(), &["weights.bin", "truncated"]);
}
