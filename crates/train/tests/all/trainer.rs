//! Training against PyTorch, on any threads, and with bad data.

use bandwise_graph::{Graph, Op, Options, Port, op};
use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_tensor::prelude::*;
use bandwise_train::{AdamW, BatchNorms, CrossEntropy, Dataset, Loss, Sgd, TrainOptions, Trainer};

use crate::fixtures::{
    assert_refused, dataset, net, net_with_dropout, pytorch_arrays, take_steps, usual_options,
    weight_elements,
};
use crate::support::on_threads;

/// The label that the case `labels` ignores.
const IGNORED_LABEL: i64 = 1;

#[track_caller]
fn assert_close(what: &str, found: &[f32], expected: &AnyTensor) {
    let expected = expected.typed::<f32>().unwrap().to_vec();
    let is_close =
        |(found, expected): (&f32, &f32)| (found - expected).abs() < 2e-5 * (1.0 + expected.abs());
    let are_close = found.len() == expected.len() && found.iter().zip(&expected).all(is_close);
    assert!(are_close, "{what}: {found:?}, not {expected:?}");
}

/// The trainings of `generate.py`, by their names.
fn pytorch_cases() -> [(&'static str, TrainOptions); 5] {
    let adamw = AdamW::new().epsilon(1e-3);
    let smoothed = CrossEntropy::new().label_smoothing(0.2).ignore_index(IGNORED_LABEL);
    let nesterov = Sgd::new().momentum(0.9).nesterov(true).weight_decay(0.01);

    let labels = TrainOptions::new(smoothed, adamw.clone().betas([0.8, 0.9]));
    let shares = TrainOptions::new(CrossEntropy::new(), nesterov);
    let binary = TrainOptions::new(Loss::BinaryCrossEntropy, Sgd::new().momentum(0.5));
    let clipped = TrainOptions::new(Loss::MeanSquared, Sgd::new()).clip_norm(0.5);
    let frozen = TrainOptions::new(Loss::MeanAbsolute, adamw)
        .freeze("*")
        .unfreeze("body")
        .unfreeze("norm1")
        .unfreeze("he*");
    [
        ("labels", labels.learning_rate(0.01)),
        ("shares", shares.learning_rate(0.1)),
        ("binary", binary.learning_rate(0.1)),
        ("clipped", clipped.learning_rate(0.1)),
        ("frozen", frozen.learning_rate(0.01)),
    ]
}

/// The share of the labels that are not ignored which the largest logit gets right.
fn accuracy(logits: &AnyTensor, labels: &AnyTensor) -> f32 {
    let predictions = logits.typed::<f32>().unwrap().argmax(1).unwrap();
    let mut counted = 0;
    let mut correct = 0;
    for (&prediction, &label) in predictions.iter().zip(labels.typed::<i64>().unwrap().iter()) {
        if label != IGNORED_LABEL {
            counted += 1;
            if prediction == label {
                correct += 1;
            }
        }
    }
    correct as f32 / counted as f32
}

#[test]
fn losses_and_optimisers_agree_with_pytorch() {
    let arrays = pytorch_arrays();
    for (case, options) in pytorch_cases() {
        let has_labels = case == "labels";
        let data = dataset(if has_labels { "labels" } else { "shares" });
        let options = options.batch_size(4).shuffle(false).batch_norms(BatchNorms::Batch);
        let mut trainer = Trainer::new(net(), options).unwrap();

        let mut losses = Vec::new();
        while trainer.epochs() == 0 {
            losses.push(trainer.advance(&data).unwrap().loss);
            trainer.set_learning_rate(trainer.learning_rate() / 2.0).unwrap();
        }
        let evaluation = trainer.evaluate(&data).unwrap();
        losses.push(evaluation.loss);
        assert_close(case, &losses, &arrays[&format!("{case}:losses")]);

        for (name, tensor) in trainer.weights().unwrap() {
            let elements = tensor.typed().unwrap().to_vec();
            assert_close(&name, &elements, &arrays[&format!("{case}/{name}")]);
        }

        let outputs = trainer.model().unwrap().run([("x", &arrays["x"])]).unwrap();
        let expected_logits = &arrays[&format!("{case}:result")];
        assert_close(case, &outputs.tensor("y").unwrap().to_vec(), expected_logits);
        let expected_accuracy = accuracy(expected_logits, &arrays["labels"]);
        assert_eq!(evaluation.accuracy, has_labels.then_some(expected_accuracy));
    }
}

#[test]
fn threads_and_instruction_sets_change_no_bit() {
    let x = Tensor::randn(&[12, 2, 60, 50], 1).unwrap();
    let labels = Tensor::<u8>::ones(&[12, 30, 25]).unwrap();
    let data = Dataset::new([("x", AnyTensor::from(x)), ("target", labels.into())]).unwrap();
    let trained_weights = |threads, isa| {
        let options = usual_options().batch_size(8).clip_norm(0.1).engine(Options::new().isa(isa));
        let mut trainer = Trainer::new(net_with_dropout(), options).unwrap();
        on_threads(threads, || {
            take_steps(&mut trainer, &data, 3);
            trainer.weights().unwrap()
        })
    };

    let expected = trained_weights(1, Isa::best());
    for (isa, threads) in Isa::available().zip([7, 2, 3]) {
        assert!(trained_weights(threads, isa) == expected, "{isa}");
    }
}

/// Labels for some samples of the test network. All are zero but one of the last sample.
fn labels_ending_in(samples: usize, last_label: i32) -> AnyTensor {
    let mut labels = Tensor::<i32>::zeros(&[samples, 3, 4]).unwrap();
    labels[[samples - 1, 2, 1]] = last_label;
    labels.into()
}

#[test]
fn bad_data_is_named_and_changes_nothing() {
    let mut trainer = Trainer::new(net(), usual_options()).unwrap();
    let weights_before = trainer.weights().unwrap();
    let x = pytorch_arrays()["x"].clone();
    let nans = AnyTensor::from(Tensor::full(x.shape(), f32::NAN).unwrap());
    let float_labels = labels_ending_in(10, 0).cast(ElementType::F32).unwrap();

    for (x, target, cause) in [
        (&x, labels_ending_in(10, 3), "sample 9 has the label 3"),
        (&x, labels_ending_in(10, -1), "the label -1"),
        (&x, labels_ending_in(9, 0), "must have 10 samples"),
        (&x, float_labels, "need integer labels"),
        (&nans, labels_ending_in(10, 0), "the loss is not finite at step 1"),
    ] {
        let data = Dataset::new([("x", x.clone()), ("target", target)]);
        assert_refused(data.and_then(|data| trainer.advance(&data)), cause);
    }
    assert_refused(trainer.step([("x", &x)]), "the target \"target\"");
    assert_refused(trainer.step([("x", &x), ("target", &labels_ending_in(10, 7))]), "the label 7");

    assert!(trainer.weights().unwrap() == weights_before);
    assert_eq!(trainer.steps(), 0);
}

#[test]
fn bad_options_are_named() {
    for (options, cause) in [
        (usual_options().freeze("norm"), "no weight matches \"norm\""),
        (usual_options().freeze("*"), "no named weight"),
        (usual_options().learning_rate(f32::NAN), "learning rate"),
    ] {
        assert_refused(Trainer::new(net(), options), cause);
    }
}

/// `own = cumprod(early) * late * x`, where the running product has no rule for its gradient.
fn net_with_running_product() -> Result<Graph, bandwise_graph::Error> {
    let mut net = Graph::new();
    let early = net.weight("early", Tensor::from([2.0f32, 3.0]))?;
    let late = net.weight("late", Tensor::from([1.0f32, 1.0]))?;
    let axis = net.constant(Tensor::scalar(0i64));
    let x = net.input(Port::new("x", ElementType::F32))?;

    let running_product = Op::CumProd(op::CumSum::new());
    let products = net.node("products", running_product, &[Some(early), Some(axis)])?[0];
    let gains = net.apply(Op::Mul, &[products, late])?;
    let loss = net.apply(Op::Mul, &[gains, x])?;
    net.output("own", loss)?;
    Ok(net)
}

#[test]
fn a_node_without_a_rule_is_named_unless_all_before_it_is_frozen() {
    let net = net_with_running_product().unwrap();
    let options = TrainOptions::new(Loss::Output("own".into()), Sgd::new()).learning_rate(0.5);
    assert_refused(
        Trainer::new(net.clone(), options.clone()),
        "\"products\" has no gradient: there is no rule for CumProd",
    );

    let mut trainer = Trainer::new(net, options.freeze("early")).unwrap();
    assert_eq!(trainer.step([("x", &Tensor::from([[1.0f32, 2.0]]))]).unwrap(), 7.0);
    assert_eq!(weight_elements(&trainer, "late"), [0.5, -2.0]);
}

#[test]
fn dropout_differs_from_step_to_step_and_is_gone_afterwards() {
    let arrays = pytorch_arrays();
    let options = usual_options().learning_rate(0.0).batch_norms(BatchNorms::Frozen);
    let mut with_dropout = Trainer::new(net_with_dropout(), options.clone()).unwrap();
    let mut without_dropout = Trainer::new(net(), options).unwrap();

    let batch = [("x", &arrays["x"]), ("target", &arrays["labels"])];
    let first_loss = with_dropout.step(batch).unwrap();
    let second_loss = with_dropout.step(batch).unwrap();
    assert_ne!(first_loss, second_loss);

    let data = dataset("labels");
    assert_eq!(with_dropout.evaluate(&data).unwrap(), without_dropout.evaluate(&data).unwrap());
    let infer = |trainer: &Trainer| trainer.model().unwrap().run([("x", &arrays["x"])]).unwrap();
    assert_eq!(infer(&with_dropout), infer(&without_dropout));
}

/// `y = x * scale + mask`, where the mask rules out the second of three classes.
fn net_with_mask() -> Result<Graph, bandwise_graph::Error> {
    let mut net = Graph::new();
    let mask = net.weight("mask", Tensor::from([0.0, f32::NEG_INFINITY, 0.0]))?;
    let scale = net.weight("scale", Tensor::from([1.0f32; 3]))?;
    let x = net.input(Port::new("x", ElementType::F32))?;
    let scaled = net.apply(Op::Mul, &[x, scale])?;
    let y = net.add(scaled, mask)?;
    net.output("y", y)?;
    Ok(net)
}

#[test]
fn masks_stay_and_an_overflow_is_not_saved() {
    let options = TrainOptions::new(CrossEntropy::new(), Sgd::new()).learning_rate(1e38);
    let mut trainer = Trainer::new(net_with_mask().unwrap(), options).unwrap();
    assert!(trainer.trained().eq(["scale"]));

    let x = AnyTensor::from(Tensor::from([[100.0f32; 3]]));
    let labels = AnyTensor::from(Tensor::from([0i64]));
    let loss = trainer.step([("x", &x), ("target", &labels)]).unwrap();
    assert!((loss - 2f32.ln()).abs() < 1e-5);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weights.npz");
    assert_refused(trainer.save_weights(&path), "the update is not finite at step 1");
    assert_refused(trainer.save_checkpoint(&path), "the update is not finite at step 1");
}
