//! Checkpoints of both versions, and damaged or foreign ones.

use std::path::{Path, PathBuf};

use bandwise_graph::{Graph, Op, Options, Port};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};
use bandwise_train::{CrossEntropy, Dataset, Error, Loss, Sgd, TrainOptions, Trainer};

use crate::fixtures::{
    assert_refused, data_file, dataset, net_with_dropout, read_tensors, take_steps, usual_options,
};

/// A checkpoint that the first release wrote, after four steps with the usual options.
fn released_checkpoint() -> PathBuf {
    data_file("checkpoint_1.safetensors")
}

/// A new trainer of the test network that has resumed from a file.
fn resumed(options: TrainOptions, path: &Path) -> Result<Trainer, Error> {
    let mut trainer = Trainer::new(net_with_dropout(), options)?;
    trainer.resume(path)?;
    Ok(trainer)
}

fn integer(number: u64) -> AnyTensor {
    Tensor::scalar(number).into()
}

#[test]
fn a_resumed_training_has_the_bits_of_an_unbroken_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.safetensors");
    let data = dataset("labels");
    let mut unbroken = Trainer::new(net_with_dropout(), usual_options()).unwrap();
    take_steps(&mut unbroken, &data, 4);
    unbroken.set_learning_rate(0.02).unwrap();
    unbroken.save_checkpoint(&path).unwrap();

    let mut resumed = resumed(usual_options(), &path).unwrap();
    for _ in 0..4 {
        assert_eq!(resumed.advance(&data).unwrap(), unbroken.advance(&data).unwrap());
    }
    assert!(resumed.weights().unwrap() == unbroken.weights().unwrap());
    assert_eq!(resumed.epochs(), 2);
}

#[test]
fn a_checkpoint_of_version_1_opens_whole() {
    let mut trainer = resumed(usual_options(), &released_checkpoint()).unwrap();
    assert_eq!(trainer.steps(), 4);
    assert_eq!(trainer.epochs(), 1);

    // Saved again, it differs only in what version 2 adds.
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("again.safetensors");
    trainer.save_checkpoint(&path).unwrap();
    let mut saved = read_tensors(&path);
    assert_eq!(saved.remove("first_version"), Some(integer(1)));
    assert!(saved.remove("checksum").is_some());
    let saved_version = saved.insert("bandwise_checkpoint".to_owned(), integer(1));
    assert_eq!(saved_version, Some(integer(2)));
    assert!(saved == read_tensors(&released_checkpoint()));

    trainer.advance(&dataset("labels")).unwrap();
    assert!(trainer.advance(&dataset("labels")).unwrap().epoch_loss.is_some());
}

/// A trainer of `y = x * gain * temperature`, of which only the gain is trained by default.
fn trainer_with_temperature() -> Trainer {
    let weights = [("gain", Tensor::from([1.0f32, 2.0])), ("temperature", Tensor::scalar(1.0))];
    let mut net = Graph::from_weights(weights).unwrap();
    let mut y = net.input(Port::new("x", ElementType::F32)).unwrap();
    for name in ["gain", "temperature"] {
        y = net.apply(Op::Mul, &[y, net.find_weight(name).unwrap()]).unwrap();
    }
    net.output("y", y).unwrap();
    Trainer::new(net, TrainOptions::new(Loss::MeanSquared, Sgd::new())).unwrap()
}

#[test]
fn a_checkpoint_of_version_1_goes_on_training_what_it_holds() {
    let folder = tempfile::tempdir().unwrap();
    let version_1 = folder.path().join("old.safetensors");
    let version_2 = folder.path().join("new.safetensors");
    let tensors: [(&str, AnyTensor); 11] = [
        ("bandwise_checkpoint", integer(1)),
        ("steps", integer(1)),
        ("epochs", integer(1)),
        ("samples_taken", integer(0)),
        ("samples", integer(1)),
        ("seed", integer(0)),
        ("shuffle", integer(1)),
        ("learning_rate", Tensor::scalar(0.125f64).into()),
        ("loss_sum", Tensor::scalar(0.0f64).into()),
        ("weight/gain", Tensor::from([1.0f32, 0.5]).into()),
        ("weight/temperature", Tensor::scalar(2.0f32).into()),
    ];
    bandwise_io::write(&version_1, tensors.iter().map(|(name, tensor)| (name, tensor))).unwrap();

    // The first round writes the file that the second resumes from.
    for path in [&version_1, &version_2] {
        let mut trainer = trainer_with_temperature();
        assert!(trainer.trained().eq(["gain"]));
        trainer.resume(path).unwrap();
        trainer.save_checkpoint(&version_2).unwrap();

        let x = Tensor::from([[1.0f32; 2]]);
        let target = Tensor::from([[0.0f32; 2]]);
        assert_eq!(trainer.step([("x", &x), ("target", &target)]).unwrap(), 2.5);
        let expected: [(String, AnyTensor); 2] = [
            ("gain".to_owned(), Tensor::from([0.5f32, 0.25]).into()),
            ("temperature".to_owned(), Tensor::scalar(1.6875f32).into()),
        ];
        assert_eq!(trainer.weights().unwrap(), expected);
    }
}

#[test]
fn no_flipped_bit_of_a_checkpoint_is_resumed_from() {
    let folder = tempfile::tempdir().unwrap();
    let mut trainer = trainer_with_temperature();
    for (name, bit_step) in [("state.safetensors", 1), ("state.npz", 7)] {
        let path = folder.path().join(name);
        trainer.save_checkpoint(&path).unwrap();
        let intact = std::fs::read(&path).unwrap();
        let tensors = bandwise_io::read(&path).unwrap();

        for bit in (0..8 * intact.len()).step_by(bit_step) {
            let mut damaged = intact.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            std::fs::write(&path, damaged).unwrap();
            if trainer.resume(&path).is_ok() {
                // A zip archive has fields that nothing reads, such as its dates.
                assert!(name.ends_with("npz"), "{bit}");
                assert!(bandwise_io::read(&path).unwrap() == tensors, "{bit}");
            }
        }
        std::fs::write(&path, intact).unwrap();
        trainer.resume(&path).unwrap();
    }
}

#[test]
fn checkpoints_of_other_trainings_are_refused() {
    let path = released_checkpoint();
    for (options, cause) in [
        (usual_options().freeze("head"), "head."),
        (TrainOptions::new(CrossEntropy::new(), Sgd::new()), "another optimiser"),
        (usual_options().engine(Options::new().seed(1)), "the seed 0"),
    ] {
        assert_refused(resumed(options, &path), cause);
    }
    assert_refused(resumed(usual_options(), &data_file("pytorch.npz")), "not a checkpoint");

    let fewer_samples = Dataset::new([("x", Tensor::<f32>::zeros(&[7, 1]).unwrap())]).unwrap();
    let mut trainer = resumed(usual_options(), &path).unwrap();
    assert_refused(trainer.advance(&fewer_samples), "began with 10 samples");
}

#[test]
fn checkpoints_with_a_wrong_version_or_position_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("changed.safetensors");
    for (name, number, cause) in [
        ("bandwise_checkpoint", 3, "has version 3"),
        ("bandwise_checkpoint", 2, "damaged"),
        ("samples_taken", 11, "damaged"),
    ] {
        let mut tensors = read_tensors(&released_checkpoint());
        tensors.insert(name.to_owned(), integer(number));
        bandwise_io::write(&path, &tensors).unwrap();
        assert_refused(resumed(usual_options(), &path), cause);
    }
}
