use std::collections::BTreeMap;

use bandwise_graph::{Graph, Op, Options, Port, op};
use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_tensor::prelude::*;
use bandwise_train::{
    AdamW, BatchNorms, CrossEntropy, Dataset, Error, Loss, Sgd, TrainOptions, Trainer,
};

use crate::support::on_threads;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/all/data");

fn arrays() -> BTreeMap<String, AnyTensor> {
    bandwise_io::read(format!("{DATA}/pytorch.npz")).unwrap().into_iter().collect()
}

/// The network of `generate.py`, perhaps with dropout before its head.
fn net(dropout: bool) -> Graph {
    let build = || -> Result<Graph, bandwise_graph::Error> {
        let weights = arrays()
            .into_iter()
            .filter_map(|(name, it)| Some((name.strip_prefix("start/")?.to_owned(), it)));
        let mut net = Graph::from_weights(weights)?;
        let x = net.input(Port::new("x", ElementType::F32))?;
        let x = net
            .conv("stem", x, op::Conv::new().padding(1))
            .and_then(|x| net.batch_norm("norm0", x))
            .and_then(|x| net.relu(x))?;
        let y = net
            .conv("body", x, op::Conv::new().padding(1))
            .and_then(|x| net.batch_norm("norm1", x))?;
        let x = net.add(y, x).and_then(|x| net.relu(x)).and_then(|x| net.max_pool2d(x, 3, 2, 1))?;
        let x = if dropout { net.dropout(x, 0.3)? } else { x };
        net.conv("head", x, op::Conv::new()).and_then(|y| net.output("y", y))?;
        Ok(net)
    };
    build().unwrap()
}

fn data(target: &str) -> Dataset {
    Dataset::new([("x", arrays()["x"].clone()), ("target", arrays()[target].clone())]).unwrap()
}

fn usual() -> TrainOptions {
    TrainOptions::new(CrossEntropy::new(), AdamW::new())
        .batch_size(4)
        .batch_norms(BatchNorms::Batch)
}

fn advanced(mut trainer: Trainer, data: &Dataset, steps: usize) -> Trainer {
    (0..steps).for_each(|_| _ = trainer.advance(data).unwrap());
    trainer
}

#[track_caller]
fn assert_close(what: &str, found: &[f32], expected: &AnyTensor) {
    let expected = expected.typed::<f32>().unwrap().to_vec();
    let is_close = found.len() == expected.len()
        && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 2e-5 * (1.0 + b.abs()));
    assert!(is_close, "{what}: {found:?}, not {expected:?}");
}

#[test]
fn losses_and_optimisers_agree_with_pytorch() {
    let (arrays, adamw) = (arrays(), AdamW::new().epsilon(1e-3));
    let smoothed = CrossEntropy::new().label_smoothing(0.2).ignore_index(1);
    for (case, rate, options) in [
        ("labels", 0.01, TrainOptions::new(smoothed, adamw.clone().betas([0.8, 0.9]))),
        (
            "shares",
            0.1,
            TrainOptions::new(
                CrossEntropy::new(),
                Sgd::new().momentum(0.9).nesterov(true).weight_decay(0.01),
            ),
        ),
        ("binary", 0.1, TrainOptions::new(Loss::BinaryCrossEntropy, Sgd::new().momentum(0.5))),
        ("clipped", 0.1, TrainOptions::new(Loss::MeanSquared, Sgd::new()).clip_norm(0.5)),
        (
            "frozen",
            0.01,
            TrainOptions::new(Loss::MeanAbsolute, adamw)
                .freeze("*")
                .unfreeze("body")
                .unfreeze("norm1")
                .unfreeze("he*"),
        ),
    ] {
        let options =
            options.learning_rate(rate).batch_size(4).shuffle(false).batch_norms(BatchNorms::Batch);
        let (mut trainer, data, mut losses) = (
            Trainer::new(net(false), options).unwrap(),
            data(if case == "labels" { case } else { "shares" }),
            Vec::new(),
        );
        while trainer.epochs() == 0 {
            losses.push(trainer.advance(&data).unwrap().loss);
            trainer.set_learning_rate(trainer.learning_rate() / 2.0).unwrap();
        }
        let evaluation = trainer.evaluate(&data).unwrap();
        losses.push(evaluation.loss);
        assert_close(case, &losses, &arrays[&format!("{case}:losses")]);
        for (name, tensor) in trainer.weights().unwrap() {
            assert_close(
                &name,
                &tensor.typed().unwrap().to_vec(),
                &arrays[&format!("{case}/{name}")],
            );
        }
        let (outputs, expected) = (
            trainer.model().unwrap().run([("x", &arrays["x"])]).unwrap(),
            &arrays[&format!("{case}:result")],
        );
        assert_close(case, &outputs.tensor("y").unwrap().to_vec(), expected);
        let (best, labels) = (
            expected.typed::<f32>().unwrap().argmax(1).unwrap(),
            arrays["labels"].typed::<i64>().unwrap(),
        );
        let counted = || best.iter().zip(labels.iter()).filter(|(_, label)| **label != 1);
        let accuracy = counted().filter(|(best, label)| best == label).count() as f32
            / counted().count() as f32;
        assert_eq!(evaluation.accuracy, (case == "labels").then_some(accuracy));
    }
}

#[test]
fn threads_and_instruction_sets_change_no_bit() {
    let (x, labels) =
        (Tensor::randn(&[12, 2, 60, 50], 1).unwrap(), Tensor::<u8>::ones(&[12, 30, 25]).unwrap());
    let data = Dataset::new([("x", AnyTensor::from(x)), ("target", labels.into())]).unwrap();
    let weights = |threads, isa| {
        let trainer = Trainer::new(
            net(true),
            usual().batch_size(8).clip_norm(0.1).engine(Options::new().isa(isa)),
        )
        .unwrap();
        on_threads(threads, || advanced(trainer, &data, 3).weights().unwrap())
    };
    let expected = weights(1, Isa::best());
    Isa::available()
        .zip([7, 2, 3])
        .for_each(|(isa, threads)| assert!(weights(threads, isa) == expected, "{isa}"));
}

#[test]
fn a_resumed_training_has_the_bits_of_an_unbroken_one() {
    let (folder, data, new) = (tempfile::tempdir().unwrap(), data("labels"), || {
        Trainer::new(net(true), usual()).unwrap()
    });
    let (path, mut first, mut resumed) =
        (folder.path().join("state.safetensors"), advanced(new(), &data, 4), new());
    first.set_learning_rate(0.02).unwrap();
    first.save_checkpoint(&path).unwrap();
    resumed.resume(&path).unwrap();
    for _ in 0..4 {
        assert_eq!(resumed.advance(&data).unwrap(), first.advance(&data).unwrap());
    }
    assert!(resumed.weights().unwrap() == first.weights().unwrap() && resumed.epochs() == 2);
}

#[test]
fn a_checkpoint_of_version_1_opens_whole() {
    let (path, folder) = (format!("{DATA}/checkpoint_1.safetensors"), tempfile::tempdir().unwrap());
    let mut trainer = Trainer::new(net(true), usual()).unwrap();
    trainer.resume(&path).unwrap();
    assert_eq!((trainer.steps(), trainer.epochs()), (4, 1));
    trainer.save_checkpoint(folder.path().join("again.safetensors")).unwrap();
    let mut again =
        BTreeMap::from_iter(bandwise_io::read(folder.path().join("again.safetensors")).unwrap());
    assert_eq!(again.remove("first_version"), Some(Tensor::scalar(1u64).into()));
    assert!(again.remove("checksum").is_some());
    let version = again.insert("bandwise_checkpoint".to_owned(), Tensor::scalar(1u64).into());
    assert_eq!(version, Some(Tensor::scalar(2u64).into()));
    assert!(again == BTreeMap::from_iter(bandwise_io::read(&path).unwrap()));
    trainer.advance(&data("labels")).unwrap();
    assert!(trainer.advance(&data("labels")).unwrap().epoch_loss.is_some());
}

/// `y = x * gain * temperature`, of which only the gain is trained by default.
fn with_temperature() -> Trainer {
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
    let [old, new] = ["old.safetensors", "new.safetensors"].map(|name| folder.path().join(name));
    let mut tensors: Vec<(&str, AnyTensor)> = vec![
        ("learning_rate", Tensor::scalar(0.125f64).into()),
        ("loss_sum", Tensor::scalar(0.0f64).into()),
        ("weight/gain", Tensor::from([1.0f32, 0.5]).into()),
        ("weight/temperature", Tensor::scalar(2.0f32).into()),
    ];
    for name in ["bandwise_checkpoint", "steps", "epochs", "samples", "shuffle"] {
        tensors.push((name, Tensor::scalar(1u64).into()));
    }
    for name in ["samples_taken", "seed"] {
        tensors.push((name, Tensor::scalar(0u64).into()));
    }
    bandwise_io::write(&old, tensors.iter().map(|(name, tensor)| (name, tensor))).unwrap();

    for path in [&old, &new] {
        let mut trainer = with_temperature();
        assert!(trainer.trained().eq(["gain"]));
        trainer.resume(path).unwrap();
        trainer.save_checkpoint(&new).unwrap();
        let batch = [("x", Tensor::from([[1.0f32; 2]])), ("target", Tensor::from([[0.0f32; 2]]))];
        assert_eq!(trainer.step(batch.iter().map(|(name, it)| (name, it))).unwrap(), 2.5);
        let weights = trainer.weights().unwrap();
        assert_eq!(weights[0].1, Tensor::from([0.5f32, 0.25]).into());
        assert_eq!(weights[1].1, Tensor::scalar(1.6875f32).into());
    }
}

#[test]
fn no_flipped_bit_of_a_checkpoint_is_resumed_from() {
    let folder = tempfile::tempdir().unwrap();
    let mut trainer = with_temperature();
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
                assert!(
                    name.ends_with("npz") && bandwise_io::read(&path).unwrap() == tensors,
                    "{bit}"
                );
            }
        }
        std::fs::write(&path, intact).unwrap();
        trainer.resume(&path).unwrap();
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, cause: &str) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn checkpoints_of_other_trainings_are_refused() {
    let (path, folder) = (format!("{DATA}/checkpoint_1.safetensors"), tempfile::tempdir().unwrap());
    let resumed = |options, path: &str| {
        Trainer::new(net(true), options).and_then(|mut it| it.resume(path).map(|()| it))
    };
    assert_refused(resumed(usual().freeze("head"), &path), "head.");
    assert_refused(
        resumed(TrainOptions::new(CrossEntropy::new(), Sgd::new()), &path),
        "another optimiser",
    );
    assert_refused(resumed(usual().engine(Options::new().seed(1)), &path), "the seed 0");
    assert_refused(resumed(usual(), &format!("{DATA}/pytorch.npz")), "not a checkpoint");
    let fewer = Dataset::new([("x", Tensor::<f32>::zeros(&[7, 1]).unwrap())]).unwrap();
    assert_refused(resumed(usual(), &path).unwrap().advance(&fewer), "began with 10 samples");
    for (name, number, cause) in [
        ("bandwise_checkpoint", 3u64, "has version 3"),
        ("bandwise_checkpoint", 2, "damaged"),
        ("samples_taken", 11, "damaged"),
    ] {
        let (mut tensors, changed) = (
            BTreeMap::from_iter(bandwise_io::read(&path).unwrap()),
            folder.path().join("changed.safetensors"),
        );
        tensors.insert(name.to_owned(), Tensor::scalar(number).into());
        bandwise_io::write(&changed, &tensors).unwrap();
        assert_refused(resumed(usual(), changed.to_str().unwrap()), cause);
    }
}

#[test]
fn bad_data_is_named_and_changes_nothing() {
    let (mut trainer, x) = (Trainer::new(net(false), usual()).unwrap(), arrays()["x"].clone());
    let before = trainer.weights().unwrap();
    let mut advance = |x: AnyTensor, target: AnyTensor| {
        Dataset::new([("x", x), ("target", target)]).and_then(|data| trainer.advance(&data))
    };
    let labels = |count, last: i32| {
        let mut labels = Tensor::<i32>::zeros(&[count, 3, 4]).unwrap();
        labels[[count - 1, 2, 1]] = last;
        AnyTensor::from(labels)
    };
    assert_refused(advance(x.clone(), labels(10, 3)), "sample 9 has the label 3");
    assert_refused(advance(x.clone(), labels(10, -1)), "the label -1");
    assert_refused(advance(x.clone(), labels(9, 0)), "must have 10 samples");
    assert_refused(
        advance(x.clone(), labels(10, 0).cast(ElementType::F32).unwrap()),
        "need integer labels",
    );
    assert_refused(
        advance(Tensor::full(x.shape(), f32::NAN).unwrap().into(), labels(10, 0)),
        "the loss is not finite at step 1",
    );
    assert_refused(trainer.step([("x", &x)]), "the target \"target\"");
    assert_refused(trainer.step([("x", &x), ("target", &labels(10, 7))]), "the label 7");
    assert!(trainer.weights().unwrap() == before && trainer.steps() == 0);
    assert_refused(Trainer::new(net(false), usual().freeze("norm")), "no weight matches \"norm\"");
    assert_refused(Trainer::new(net(false), usual().freeze("*")), "no named weight");
    assert_refused(Trainer::new(net(false), usual().learning_rate(f32::NAN)), "learning rate");
}

#[test]
fn a_node_without_a_rule_is_named_unless_all_before_it_is_frozen() {
    let mut net = Graph::from_weights([
        ("early", Tensor::from([2.0f32, 3.0])),
        ("late", Tensor::from([1.0f32, 1.0])),
    ])
    .unwrap();
    let (early, late, axis) = (
        net.find_weight("early").unwrap(),
        net.find_weight("late").unwrap(),
        net.constant(Tensor::scalar(0i64)),
    );
    let x = net.input(Port::new("x", ElementType::F32)).unwrap();
    let products = net
        .node("products", Op::CumProd(op::CumSum::new()), &[Some(early), Some(axis)])
        .unwrap()[0];
    net.apply(Op::Mul, &[products, late])
        .and_then(|it| net.apply(Op::Mul, &[it, x]))
        .and_then(|it| net.output("own", it))
        .unwrap();
    let options = TrainOptions::new(Loss::Output("own".into()), Sgd::new()).learning_rate(0.5);
    assert_refused(
        Trainer::new(net.clone(), options.clone()),
        "\"products\" has no gradient: there is no rule for CumProd",
    );
    let mut trainer = Trainer::new(net, options.freeze("early")).unwrap();
    assert_eq!(trainer.step([("x", &Tensor::from([[1.0f32, 2.0]]))]).unwrap(), 7.0);
    assert_eq!(trainer.weights().unwrap()[1].1.typed::<f32>().unwrap().to_vec(), [0.5, -2.0]);
}

#[test]
fn dropout_differs_from_step_to_step_and_is_gone_afterwards() {
    let (arrays, options) = (arrays(), usual().learning_rate(0.0).batch_norms(BatchNorms::Frozen));
    let [mut with, without] =
        [true, false].map(|dropout| Trainer::new(net(dropout), options.clone()).unwrap());
    let [first, second] =
        [(); 2].map(|()| with.step([("x", &arrays["x"]), ("target", &arrays["labels"])]).unwrap());
    assert_ne!(first, second);
    let [with, without] = [with, without].map(|mut it| {
        (
            it.evaluate(&data("labels")).unwrap(),
            it.model().unwrap().run([("x", &arrays["x"])]).unwrap(),
        )
    });
    assert_eq!(with, without);
}

#[test]
fn masks_stay_and_an_overflow_is_not_saved() {
    let mut net = Graph::from_weights([
        ("mask", Tensor::from([0.0, f32::NEG_INFINITY, 0.0])),
        ("scale", Tensor::from([1.0f32; 3])),
    ])
    .unwrap();
    let (mask, scale) = (net.find_weight("mask").unwrap(), net.find_weight("scale").unwrap());
    let x = net.input(Port::new("x", ElementType::F32)).unwrap();
    net.apply(Op::Mul, &[x, scale])
        .and_then(|it| net.add(it, mask))
        .and_then(|it| net.output("y", it))
        .unwrap();
    let mut trainer =
        Trainer::new(net, TrainOptions::new(CrossEntropy::new(), Sgd::new()).learning_rate(1e38))
            .unwrap();
    assert!(trainer.trained().eq(["scale"]));
    let batch = [
        ("x", AnyTensor::from(Tensor::from([[100.0f32; 3]]))),
        ("target", Tensor::from([0i64]).into()),
    ];
    assert!(
        (trainer.step(batch.iter().map(|(name, it)| (name, it))).unwrap() - 2f32.ln()).abs() < 1e-5
    );
    let path = tempfile::tempdir().unwrap().path().join("weights.npz");
    assert_refused(trainer.save_weights(&path), "the update is not finite at step 1");
    assert_refused(trainer.save_checkpoint(&path), "the update is not finite at step 1");
}
