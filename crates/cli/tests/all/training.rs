//! `bandwise train`, on a model that mixes three colours into one.

use bandwise::prelude::*;

use super::*;

const TRAIN: &str = "train gray.onnx -i data.npz --target wanted --loss mse --batch-size 4";

/// With ten images, as NumPy's doubles, whose target is red less blue.
fn with_data() -> Folder {
    let (folder, images) =
        (Folder::new(), Tensor::randn(&[10, 3, 4, 4], 0).unwrap().cast::<f64>().unwrap());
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
    let printed = folder.succeed(&format!("{TRAIN} -o w.safetensors --optimizer sgd --learning-rate 0.3 --epochs 12 --validation images.npy --validation wanted.npy"));
    assert_shows(
        &printed,
        &["Epoch 0: validation loss ", "Epoch 12: loss 0.00000, validation loss 0.00000"],
    );
    folder.succeed("run gray.onnx -i photo.npy --weights w.safetensors -o out.npz");
    let found = folder.floats("out.npz", "gray");
    assert!(found.iter().all(|it| (it - 4.0).abs() < 1e-4), "{found:?}");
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
            .all(|it| it.is_finite() && it.abs() > 1e3)
    );
}
