//! Weights in files beside the model.

use std::fs;
use std::path::Path;

use bandwise_graph::Model;
use bandwise_onnx::Load;
use tempfile::TempDir;

use crate::build::{FLOAT, little_endian, net, node, tensor};
use crate::support::{assert_mentions, ramp};

/// A model that adds a vector of two weights to its input. They start at `offset` in the file
/// `location`.
fn model(location: &str, offset: &str) -> Vec<u8> {
    let weights =
        tensor("w", FLOAT, &[2]).external_data(&[("location", location), ("offset", offset)]);
    net(17, [node("Add", "x w", "y")]).initializer(weights).encode()
}

/// A folder with the same weights in `outside.bin` and `model/data/inside.bin`.
fn folders() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("model/data")).unwrap();
    for name in ["outside.bin", "model/data/inside.bin"] {
        fs::write(root.path().join(name), little_endian(&[0.0, 10.0, 20.0])).unwrap();
    }
    root
}

fn run_file(path: &Path) -> Result<Vec<f32>, bandwise_onnx::Error> {
    let outputs = Model::load(path)?.run([("x", &ramp(&[2]))]).unwrap();
    Ok(outputs.tensor("y").unwrap().to_vec())
}

fn run_in(root: &TempDir, location: &str, offset: &str) -> Result<Vec<f32>, bandwise_onnx::Error> {
    let path = root.path().join("model/model.onnx");
    fs::write(&path, model(location, offset)).unwrap();
    run_file(&path)
}

#[test]
fn weights_within_the_folder_are_read() {
    assert_eq!(run_in(&folders(), "./data/inside.bin", "4").unwrap(), [11.0, 22.0]);
}

#[test]
fn weights_that_are_missing_short_or_outside_are_refused() {
    let root = folders();
    let absolute = root.path().join("outside.bin");
    for (location, offset, cause) in [
        ("gone.bin", "0", "gone.bin"),
        ("data", "0", "not a regular file"),
        ("data/inside.bin", "8", "truncated"),
        ("data/inside.bin", "-4", "offset"),
        ("../outside.bin", "0", "../outside.bin"),
        (absolute.to_str().unwrap(), "0", "within the model's folder"),
    ] {
        let error = run_in(&root, location, offset).unwrap_err();
        assert_mentions(error, &["model.onnx", "tensor \"w\"", cause]);
    }
    let error = bandwise_onnx::from_bytes(&model("inside.bin", "0")).unwrap_err();
    assert_mentions(error, &["inside.bin", "from its path"]);
}

#[cfg(unix)]
#[test]
fn links_may_lead_only_to_where_the_model_itself_is() {
    use std::os::unix::fs::symlink;

    let root = folders();
    let in_root = |path| root.path().join(path);
    symlink("../outside.bin", in_root("model/link.bin")).unwrap();
    assert_mentions(run_in(&root, "link.bin", "0").unwrap_err(), &["leads outside"]);

    // The Hugging Face cache keeps every file in one folder of blobs.
    fs::create_dir(in_root("snapshot")).unwrap();
    fs::write(in_root("model/data/blob"), model("model.onnx_data", "4")).unwrap();
    symlink("../model/data/blob", in_root("snapshot/model.onnx")).unwrap();
    symlink("../model/data/inside.bin", in_root("snapshot/model.onnx_data")).unwrap();
    assert_eq!(run_file(&in_root("snapshot/model.onnx")).unwrap(), [11.0, 22.0]);
}

/// Runs a model in a Hugging Face cache, whose snapshot links to the model and to its weights.
/// Those are at these paths within the cache, where `#` stands for a hash.
#[cfg(unix)]
fn run_in_cache(model_blob: &str, weights_blob: &str) -> Result<Vec<f32>, bandwise_onnx::Error> {
    let cache = tempfile::tempdir().unwrap();
    let snapshot = cache.path().join("models--a--b/snapshots/main/onnx");
    fs::create_dir_all(&snapshot).unwrap();
    let add_file = |name: &str, blob: String, bytes: Vec<u8>| {
        let blob = cache.path().join(blob);
        fs::create_dir_all(blob.parent().unwrap()).unwrap();
        fs::write(&blob, bytes).unwrap();
        std::os::unix::fs::symlink(blob, snapshot.join(name)).unwrap();
    };
    add_file("model.onnx", model_blob.replace('#', &"a".repeat(64)), model("model.onnx_data", "0"));
    add_file(
        "model.onnx_data",
        weights_blob.replace('#', &"b".repeat(64)),
        little_endian(&[10.0, 20.0]),
    );
    run_file(&snapshot.join("model.onnx"))
}

#[cfg(unix)]
#[test]
fn a_hugging_face_cache_may_keep_each_blob_in_a_folder_of_its_own() {
    for (model, weights) in [
        ("blobs/aa/#", "blobs/bb/#"),
        ("models--a--b/blobs/#", "blobs/bb/#"),
        ("blobs/aa/#", "models--a--b/blobs/#"),
    ] {
        assert_eq!(run_in_cache(model, weights).unwrap(), [11.0, 22.0]);
    }
    for weights in ["token", "elsewhere/#", "blobs/bb/notes.txt", "models--c--d/blobs/#"] {
        assert_mentions(run_in_cache("blobs/aa/#", weights).unwrap_err(), &["leads outside"]);
    }
}
