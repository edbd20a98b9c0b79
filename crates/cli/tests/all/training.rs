//! `bandwise train`, on a model that mixes three colours into one.

use std::fs;
use std::path::Path;

use bandwise::prelude::*;
use serde_json::Value;

use crate::{Folder, assert_shows};

const TRAIN: &str = "train gray.onnx -i data.npz --target wanted --loss mse --batch-size 4";

/// A folder with ten images, as NumPy's doubles, whose target is red less blue.
fn with_data() -> Folder {
    let folder = Folder::new();
    let images = Tensor::randn(&[10, 3, 4, 4], 0).unwrap().cast::<f64>().unwrap();
    let wanted = images.narrow(1, 0..1).unwrap() - images.narrow(1, 2..3).unwrap();
    bandwise::io::write(folder.path("data.npz"), [("image", &images), ("wanted", &wanted)])
        .unwrap();
    bandwise::io::write_one(folder.path("images.npy"), &images).unwrap();
    bandwise::io::write_one(folder.path("wanted.npy"), &wanted).unwrap();
    folder
}

#[test]
fn it_finds_the_weights_and_run_takes_them() {
    let folder = with_data();
    let printed = folder.succeed(&format!(
        "{TRAIN} -o w.safetensors --optimizer sgd --learning-rate 0.3 --epochs 12 \
         --validation images.npy --validation wanted.npy"
    ));
    assert_shows(
        &printed,
        &["Epoch 0: validation loss ", "Epoch 12: loss 0.00000, validation loss 0.00000"],
    );
    folder.succeed("run gray.onnx -i photo.npy --weights w.safetensors -o out.npz");
    let found = folder.floats("out.npz", "gray");
    assert!(found.iter().all(|value| (value - 4.0).abs() < 1e-4), "{found:?}");
}

#[test]
fn a_resumed_run_gives_the_same_file() {
    let folder = with_data();
    let report: Value =
        serde_json::from_str(&folder.succeed(&format!("{TRAIN} -o whole.npz --epochs 3 --json")))
            .unwrap();
    assert_eq!(
        ["losses", "steps_ms", "epochs"].map(|key| report[key].as_array().unwrap().len()),
        [9, 9, 3]
    );
    for epochs in [1, 3] {
        folder.succeed(&format!(
            "{TRAIN} -o parts.npz --epochs {epochs} --checkpoint state.safetensors --resume"
        ));
    }
    assert_eq!(folder.floats("parts.npz", "weights"), folder.floats("whole.npz", "weights"));
}

#[test]
fn a_failure_names_its_cause_and_leaves_the_last_good_checkpoint() {
    let folder = with_data();
    for (flags, cause) in [
        (
            "-o w.npz --optimizer sgd --learning-rate 1e6 --epochs 9 --checkpoint state.npz --checkpoint-every 1",
            "is not finite at step",
        ),
        ("-o w.npz --checkpoint state.npz", "add --resume"),
        ("-o missing/w.npz", "folder does not exist"),
        ("-o w.npz --momentum 0.9", "--momentum is for --optimizer sgd"),
        ("-o w.npz --batch-norms batch", "has no batch norm"),
        ("-o w.txt", "must be an .onnx, .safetensors or .npz file"),
        ("-o w.npz --only head", "no weight matches \"head\""),
        ("-o w.npz -i extra=a.npy", "must have 10 samples"),
    ] {
        let output = folder.call(&format!("{TRAIN} {flags}"));
        assert_eq!(output.status.code(), Some(1), "{flags}");
        assert_shows(&String::from_utf8_lossy(&output.stderr), &[cause]);
    }
    assert!(!folder.path("w.npz").exists());
    assert!(
        folder
            .floats("state.npz", "weight/weights")
            .iter()
            .all(|weight| weight.is_finite() && weight.abs() > 1e3)
    );
}

/// A folder with some fixtures, and four samples of two numbers.
fn with_fixtures(names: &[&str]) -> Folder {
    let folder = Folder::new();
    for name in names {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
        fs::copy(fixtures.join(name), folder.path(name)).unwrap();
    }
    let x = Tensor::from([[1.0f32, 0.0], [3.0, 2.0], [1.0, 2.0], [3.0, 0.0]]);
    let target = Tensor::from([[1.0f32, -1.0], [0.0, 2.0], [2.0, 1.0], [-1.0, 0.0]]);
    bandwise::io::write(folder.path("data.npz"), [("x", &x), ("target", &target)]).unwrap();
    folder
}

#[test]
fn it_says_what_it_trains_and_keeps() {
    let folder = with_fixtures(&["merged.onnx"]);
    let train = "train merged.onnx -i data.npz -o w.npz --loss mse";
    assert_shows(
        &folder.succeed(train),
        &[
            "Trains 3 weights in batches of 2: first, matrix, second\n",
            "Keeps 1 weight (preparation of the input): deviation\n",
            "Keeps 1 weight (scalar): half\n",
        ],
    );
    assert_eq!(folder.floats("w.npz", "deviation"), [0.5, 2.0]);
    let report = folder.succeed(&format!("{train} --unfreeze half --json"));
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["trained"], serde_json::json!(["first", "half", "matrix", "second"]));
    assert_eq!(report["kept"]["deviation"], "preparation of the input");
}

#[test]
fn a_tuned_model_and_tuned_weights_run_in_evaluation_mode() {
    let folder = with_fixtures(&["norm.onnx"]);
    let train = "train norm.onnx -i data.npz --loss mse --learning-rate 0";
    folder.succeed(&format!("{train} -o tuned.onnx"));
    folder.succeed(&format!("{train} -o tuned.npz"));
    bandwise::io::write_one(folder.path("one.npy"), &Tensor::from([[3.0f32, 2.5]])).unwrap();
    // Halfway from 0 and 1 to the batch's means, 2 and 1, and its unbiased variance, 4 / 3.
    let expected = 2.0 / (7.0f32 / 6.0).sqrt();
    for model in ["tuned.onnx", "norm.onnx --weights tuned.npz"] {
        folder.succeed(&format!("run {model} -i one.npy -o out.npz"));
        let found = folder.floats("out.npz", "y");
        assert!(found.iter().all(|value| (value - expected).abs() < 1e-5), "{model}: {found:?}");
    }
    // Training from those weights still takes the batch's statistics.
    folder.succeed(&format!("{train} --weights tuned.npz -o again.npz"));
    assert_eq!(folder.floats("again.npz", "mean"), [1.5, 0.75]);
}

/// Version 0.1.0 wrote the checkpoint after 2 epochs of this command, and the weights after 6. It
/// trained the constants too, and the two biases as one.
#[test]
fn a_checkpoint_of_version_1_goes_on_to_the_bits_of_its_release() {
    let folder =
        with_fixtures(&["merged.onnx", "merged_checkpoint_1.safetensors", "merged_6.safetensors"]);
    for epochs in [4, 6] {
        folder.succeed(&format!(
            "train merged.onnx -i data.npz -o w.npz --loss mse --learning-rate 0.05 --batch-size 2 \
             --epochs {epochs} --checkpoint merged_checkpoint_1.safetensors --resume"
        ));
    }
    for name in ["deviation", "first", "half", "matrix"] {
        assert_eq!(folder.floats("w.npz", name), folder.floats("merged_6.safetensors", name));
    }
    assert_eq!(folder.floats("w.npz", "second"), folder.floats("w.npz", "first"));
}
