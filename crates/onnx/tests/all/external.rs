//! Weights in files beside the model.

use std::fs;
use std::path::Path;

use bandwise_graph::Model;
use bandwise_onnx::Load;
use tempfile::TempDir;

use crate::build::{FLOAT, little_endian, message, net, node, tensor};
use crate::{assert_mentions, ramp};

/// A model that adds two weights, which start at this offset of this file.
fn model(location: &str, offset: &str) -> Vec<u8> {
    let entry = |key, value| message().bytes(1, key).bytes(2, value);
    let weights = tensor("w", FLOAT, &[2]).int(14, 1);
    let weights = weights.bytes(13, entry("location", location)).bytes(13, entry("offset", offset));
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

fn run(path: &Path) -> Result<Vec<f32>, bandwise_onnx::Error> {
    let outputs = Model::load(path)?.run([("x", &ramp(&[2]))]).unwrap();
    Ok(outputs.tensor("y").unwrap().to_vec())
}

fn run_in(root: &TempDir, location: &str, offset: &str) -> Result<Vec<f32>, bandwise_onnx::Error> {
    let path = root.path().join("model/model.onnx");
    fs::write(&path, model(location, offset)).unwrap();
    run(&path)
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
    let at = |path| root.path().join(path);
    symlink("../outside.bin", at("model/link.bin")).unwrap();
    assert_mentions(run_in(&root, "link.bin", "0").unwrap_err(), &["leads outside"]);

    // The Hugging Face cache keeps every file in one folder of blobs.
    fs::create_dir(at("snapshot")).unwrap();
    fs::write(at("model/data/blob"), model("model.onnx_data", "4")).unwrap();
    symlink("../model/data/blob", at("snapshot/model.onnx")).unwrap();
    symlink("../model/data/inside.bin", at("snapshot/model.onnx_data")).unwrap();
    assert_eq!(run(&at("snapshot/model.onnx")).unwrap(), [11.0, 22.0]);
}

#[cfg(unix)]
#[test]
fn a_hugging_face_cache_may_keep_each_blob_in_a_folder_of_its_own() {
    use std::os::unix::fs::symlink;

    // The model and its weights are at these paths of a cache, where `#` stands for a hash.
    let run_with = |model_blob: &str, weights_blob: &str| {
        let cache = tempfile::tempdir().unwrap();
        let snapshot = cache.path().join("models--a--b/snapshots/main/onnx");
        fs::create_dir_all(&snapshot).unwrap();
        for (name, blob, digit, bytes) in [
            ("model.onnx", model_blob, "a", model("model.onnx_data", "0")),
            ("model.onnx_data", weights_blob, "b", little_endian(&[10.0, 20.0])),
        ] {
            let blob = cache.path().join(blob.replace('#', &digit.repeat(64)));
            fs::create_dir_all(blob.parent().unwrap()).unwrap();
            fs::write(&blob, bytes).unwrap();
            symlink(blob, snapshot.join(name)).unwrap();
        }
        run(&snapshot.join("model.onnx"))
    };
    for (model, weights) in [
        ("blobs/aa/#", "blobs/bb/#"),
        ("models--a--b/blobs/#", "blobs/bb/#"),
        ("blobs/aa/#", "models--a--b/blobs/#"),
    ] {
        assert_eq!(run_with(model, weights).unwrap(), [11.0, 22.0]);
    }
    for weights in ["token", "elsewhere/#", "blobs/bb/notes.txt", "models--c--d/blobs/#"] {
        assert_mentions(run_with("blobs/aa/#", weights).unwrap_err(), &["leads outside"]);
    }
}
