//! Which weights are trained, and which are kept.

use bandwise_graph::op::{self, Reduction};
use bandwise_graph::{Dim, Graph, Op, Port, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};
use bandwise_train::{BatchNorms, Dataset, Kept, Loss, Sgd, TrainOptions, Trainer};

use crate::fixtures::weight_elements;

/// Builds a graph along one path from its input `x`.
struct Net {
    graph: Graph,
    last: Value,
}

impl Net {
    fn new() -> Self {
        Self::with_input(Port::new("x", ElementType::F32))
    }

    fn with_input(port: Port) -> Self {
        let mut graph = Graph::new();
        let last = graph.input(port).unwrap();
        Self { graph, last }
    }

    fn weight(&mut self, name: &str, tensor: Tensor) -> Value {
        self.graph.weight(name, tensor).unwrap()
    }

    /// Applies an operator to the last value and `others`.
    fn then(mut self, op: impl Into<Op>, others: &[Value]) -> Self {
        let mut inputs = vec![self.last];
        inputs.extend(others);
        self.last = self.graph.apply(op, &inputs).unwrap();
        self
    }

    /// Applies an operator to the last value and a new weight.
    fn with(mut self, op: impl Into<Op>, name: &str, tensor: Tensor) -> Self {
        let weight = self.weight(name, tensor);
        self.then(op, &[weight])
    }

    fn layer(self, name: &str) -> Self {
        self.with(Op::MatMul, name, random(&[16, 16]))
    }

    fn finish(mut self) -> Graph {
        self.graph.output("y", self.last).unwrap();
        self.graph
    }
}

fn random(shape: &[usize]) -> Tensor {
    Tensor::randn(shape, 1).unwrap()
}

/// A matrix whose elements are a function of their row and column.
fn table(rows: usize, columns: usize, element: impl Fn(f32, f32) -> f32) -> Tensor {
    let mut elements = Vec::new();
    for row in 0..rows {
        for column in 0..columns {
            elements.push(element(row as f32, column as f32));
        }
    }
    Tensor::from_vec(elements, &[rows, columns]).unwrap()
}

/// The sinusoidal encoding of positions that transformers use.
fn sines() -> Tensor {
    table(12, 16, |position, column| {
        let angle = position / 10000f32.powf((column / 2.0).floor() / 8.0);
        if column % 2.0 == 0.0 { angle.sin() } else { angle.cos() }
    })
}

/// A causal mask of attention.
fn causal(kept: f32, masked: f32) -> Tensor {
    table(16, 16, |row, column| if column <= row { kept } else { masked })
}

fn options() -> TrainOptions {
    TrainOptions::new(Loss::MeanSquared, Sgd::new())
}

/// The name of the weight that each case is about.
const SUBJECT: &str = "subject";

/// A net that applies the subject between two layers.
fn behind_layer(op: Op, subject: Tensor) -> Net {
    Net::new().layer("first").with(op, SUBJECT, subject).layer("last")
}

/// A net that applies the subject to its input, before its only layer.
fn on_input(op: Op, subject: Tensor) -> Net {
    Net::new().with(op, SUBJECT, subject).layer("last")
}

/// A net that adds the subject to the scores of attention.
fn added_to_scores(subject: Tensor) -> Net {
    let net = Net::new().layer("first");
    let keys = net.last;
    net.then(Op::MatMul, &[keys]).with(Op::Add, SUBJECT, subject)
}

/// A net that adds some rows of the subject to a layer's result.
fn looked_up(subject: Tensor) -> Net {
    let mut net = Net::new().layer("first");
    let table = net.weight(SUBJECT, subject);
    let positions = net.graph.constant(Tensor::from([0i64, 1]));
    let rows = net.graph.apply(Op::Gather { axis: 0 }, &[table, positions]).unwrap();
    net.then(Op::Add, &[rows])
}

/// A net that spells out an RMS norm of its input, whose gain is the subject.
fn norm_of_input() -> Net {
    let net = Net::new();
    let x = net.last;
    net.then(Op::Mul, &[x])
        .then(Op::Reduce(Reduction::Mean, op::Reduce::new()), &[])
        .then(Op::Sqrt, &[])
        .then(Op::Reciprocal, &[])
        .then(Op::Mul, &[x])
        .with(Op::Mul, SUBJECT, random(&[16]))
        .layer("last")
}

/// The start of a group norm as exporters write it. The subject is the instance norm's gain.
fn group_norm() -> Net {
    let mut net = Net::new().layer("first");
    let shape = net.graph.constant(Tensor::from([0i64, 4, -1]));
    let gain = net.weight(SUBJECT, Tensor::ones(&[4]).unwrap());
    let bias = net.weight("zeros", Tensor::zeros(&[4]).unwrap());
    net.then(Op::Reshape { zero_copies: true }, &[shape])
        .then(Op::InstanceNorm(op::Norm::new()), &[gain, bias])
}

/// A layer with one output, whose bias is the subject.
fn layer_with_one_output() -> Net {
    Net::new().with(Op::MatMul, "first", random(&[16, 1])).with(Op::Add, SUBJECT, random(&[1]))
}

/// Each case's name, its net, and why its subject is kept. `None` means that it is trained.
fn cases() -> Vec<(&'static str, Net, Option<Kept>)> {
    let fourier = table(64, 33, |time, bin| (std::f32::consts::TAU * time * bin / 64.0).cos());
    let mel = table(16, 16, |bin, band| (1.5 - (bin - band).abs()).max(0.0));
    let blur = table(4, 3, |_, tap| 2.0 - (tap - 1.0).abs()).reshape(&[4, 1, 3]).unwrap();
    vec![
        ("bias", behind_layer(Op::Add, Tensor::zeros(&[16]).unwrap()), None),
        ("scale of each channel", behind_layer(Op::Mul, random(&[16, 1])), None),
        ("learned positions", behind_layer(Op::Add, random(&[12, 16])), None),
        ("class token", behind_layer(Op::Concat { axis: 0 }, random(&[1, 16])), None),
        ("one slope", behind_layer(Op::PRelu, random(&[1])), None),
        ("embedding", looked_up(random(&[12, 16])), None),
        ("gain of a norm of the input", norm_of_input(), None),
        ("learned bias of scores", added_to_scores(random(&[16, 16])), None),
        ("no layer at all", Net::new().with(Op::Mul, SUBJECT, random(&[16])), None),
        ("bias of one output", layer_with_one_output(), None),
        ("epsilon", behind_layer(Op::Add, Tensor::from([1e-5])), Some(Kept::Scalar)),
        ("coefficient", behind_layer(Op::Mul, Tensor::scalar(0.044715)), Some(Kept::Scalar)),
        ("stored deviation", behind_layer(Op::Div, random(&[16])), Some(Kept::Constant)),
        ("gain of a group norm's inner norm", group_norm(), Some(Kept::Constant)),
        ("blur", behind_layer(Op::Conv(op::Conv::new().groups(4)), blur), Some(Kept::Constant)),
        ("scale of the input", on_input(Op::Mul, random(&[16])), Some(Kept::InputPreparation)),
        ("shift of the input", on_input(Op::Add, random(&[16])), Some(Kept::InputPreparation)),
        ("Fourier basis", on_input(Op::MatMul, fourier), Some(Kept::InputPreparation)),
        ("mel filters", on_input(Op::MatMul, mel), Some(Kept::InputPreparation)),
        ("added mask", behind_layer(Op::Add, causal(0.0, -10000.0)), Some(Kept::Mask)),
        ("infinite mask", behind_layer(Op::Add, causal(0.0, f32::NEG_INFINITY)), Some(Kept::Mask)),
        ("multiplied mask", behind_layer(Op::Mul, causal(1.0, 0.0)), Some(Kept::Mask)),
        ("open mask", added_to_scores(causal(0.0, 0.0)), Some(Kept::Mask)),
        ("added sines", behind_layer(Op::Add, sines()), Some(Kept::Positions)),
        ("rotary cosines", behind_layer(Op::Mul, sines()), Some(Kept::Positions)),
        ("sines that are looked up", looked_up(sines()), Some(Kept::Positions)),
        ("anchors", behind_layer(Op::Add, table(1, 16, |_, x| x + 0.5)), Some(Kept::Positions)),
    ]
}

#[test]
fn a_weights_role_decides_whether_it_is_trained() {
    let mut failures = Vec::new();
    for (case, net, expected) in cases() {
        let trainer = Trainer::new(net.finish(), options()).unwrap();
        let found = trainer.kept().find(|&(name, _)| name == SUBJECT).map(|(_, reason)| reason);
        let is_trained = trainer.trained().any(|name| name == SUBJECT);
        if found != expected || is_trained != expected.is_none() {
            failures.push(format!("{case}: {found:?}, not {expected:?}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn naming_a_constant_trains_it() {
    let graph = Net::new()
        .with(Op::Sub, "input.mean", random(&[16]))
        .with(Op::Mul, "input.scale", random(&[16]))
        .layer("head.weight")
        .with(Op::Mul, "head.temperature", Tensor::scalar(2.0))
        .finish();
    for (options, expected) in [
        (options(), &["head.weight"][..]),
        (options().unfreeze("head"), &["head.weight"]),
        (options().unfreeze("head.temperature"), &["head.temperature", "head.weight"]),
        (options().freeze("*").unfreeze("input"), &["input.mean", "input.scale"]),
        (options().unfreeze("input.mean").freeze("input"), &["head.weight"]),
    ] {
        let trainer = Trainer::new(graph.clone(), options).unwrap();
        assert_eq!(trainer.trained().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_weight_that_is_stored_in_halves_is_trained_and_stays_so() {
    let mut net = Net::new();
    let halves = AnyTensor::from(Tensor::from([1.0f32, 2.0])).cast(ElementType::F16).unwrap();
    let weight = net.graph.weight("gain", halves).unwrap();
    let wide = net.graph.apply(Op::Cast(ElementType::F32), &[weight]).unwrap();
    let graph = net.then(Op::Mul, &[wide]).finish();
    let mut trainer = Trainer::new(graph, options().learning_rate(0.25)).unwrap();

    let x = Tensor::from([[1.0f32, 1.0]]);
    let target = Tensor::from([[0.0f32, 0.0]]);
    trainer.step([("x", &x), ("target", &target)]).unwrap();
    let expected = AnyTensor::from(Tensor::from([0.75f32, 1.5])).cast(ElementType::F16).unwrap();
    assert_eq!(trainer.tuned_weights().unwrap(), [("gain".to_owned(), expected)]);
}

#[test]
fn statistics_are_refused_for_a_model_without_batch_norms() {
    for batch_norms in [BatchNorms::Batch, BatchNorms::Frozen] {
        let trainer =
            Trainer::new(Net::new().layer("first").finish(), options().batch_norms(batch_norms));
        assert!(trainer.unwrap_err().to_string().contains("has no batch norm"));
    }
}

#[test]
fn a_running_average_that_is_also_a_gain_is_never_changed() {
    let mut net = Net::new().layer("first");
    let ones = net.weight("ones", Tensor::ones(&[16]).unwrap());
    let bias = net.weight("bias", random(&[16]));
    let mean = net.weight("mean", random(&[16]));
    let graph = net.then(Op::BatchNorm(op::Norm::new()), &[ones, bias, mean, ones]).finish();
    assert!(Trainer::new(graph.clone(), options()).unwrap().trained().eq(["bias", "first"]));
    let refusal = Trainer::new(graph, options().batch_norms(BatchNorms::Batch)).unwrap_err();
    assert!(refusal.to_string().contains("weights of its own"), "{refusal}");
}

#[test]
fn a_fixed_batch_size_is_the_default() {
    let port = Port::new("x", ElementType::F32).with_shape([Dim::Fixed(3), Dim::Fixed(16)]);
    let fixed = Net::with_input(port).layer("first").finish();
    let mut trainer = Trainer::new(fixed, options()).unwrap();
    let data = Dataset::new([("x", random(&[7, 16])), ("target", random(&[7, 16]))]).unwrap();
    assert_eq!(trainer.batch_size(), 3);
    assert_eq!(trainer.steps_per_epoch(&data), 2);
    trainer.advance(&data).unwrap();

    let flexible = Net::new().layer("first").finish();
    assert_eq!(Trainer::new(flexible, options()).unwrap().batch_size(), 32);
}

#[test]
fn the_ones_that_an_exporter_gives_to_a_norm_without_a_gain_are_kept() {
    let norm = || Op::LayerNorm(op::LayerNorm::new());
    let ones = || Tensor::ones(&[16]).unwrap();
    let net = Net::new().with(norm(), "norm.weight", ones()).with(norm(), "val_7", ones());
    let trainer = Trainer::new(net.finish(), options()).unwrap();
    assert!(trainer.trained().eq(["norm.weight"]));
}

#[test]
fn a_token_that_is_repeated_for_a_fixed_batch_is_trained_as_one() {
    let port = Port::new("x", ElementType::F32).with_shape([2usize, 1, 1]);
    let token = Tensor::zeros(&[2, 1, 1]).unwrap();
    let net = Net::with_input(port).with(Op::Concat { axis: 1 }, "token", token);
    let mut trainer = Trainer::new(net.finish(), options().learning_rate(1.0)).unwrap();
    let target = Tensor::from_vec(vec![0.0f32, 1.0, 0.0, 3.0], &[2, 2, 1]).unwrap();
    trainer.step([("x", &Tensor::zeros(&[2, 1, 1]).unwrap()), ("target", &target)]).unwrap();
    assert_eq!(weight_elements(&trainer, "token"), [2.0, 2.0]);
}
