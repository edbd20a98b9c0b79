//! Which weights are trained, and which are kept.

use bandwise_graph::op::{self, Reduction};
use bandwise_graph::{Dim, Graph, Op, Port, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};
use bandwise_train::{BatchNorms, Dataset, Kept, Loss, Sgd, TrainOptions, Trainer};

/// Builds a graph along one path from its input `x`.
struct Net {
    graph: Graph,
    last: Value,
}

impl Net {
    fn new() -> Self {
        let mut graph = Graph::new();
        let last = graph.input(Port::new("x", ElementType::F32)).unwrap();
        Self { graph, last }
    }

    fn weight(&mut self, name: &str, tensor: Tensor) -> Value {
        self.graph.weight(name, tensor).unwrap()
    }

    fn then(mut self, op: impl Into<Op>, others: &[Value]) -> Self {
        self.last = self.graph.apply(op, &[&[self.last], others].concat()).unwrap();
        self
    }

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

fn table(rows: usize, columns: usize, element: impl Fn(f32, f32) -> f32) -> Tensor {
    let elements =
        (0..rows * columns).map(|at| element((at / columns) as f32, (at % columns) as f32));
    Tensor::from_vec(elements.collect(), &[rows, columns]).unwrap()
}

fn sines() -> Tensor {
    table(12, 16, |position, column| {
        let angle = position / 10000f32.powf((column / 2.0).floor() / 8.0);
        if column % 2.0 == 0.0 { angle.sin() } else { angle.cos() }
    })
}

fn causal(kept: f32, masked: f32) -> Tensor {
    table(16, 16, |row, column| if column <= row { kept } else { masked })
}

fn options() -> TrainOptions {
    TrainOptions::new(Loss::MeanSquared, Sgd::new())
}

fn normalising_its_input() -> Net {
    Net::new().with(Op::Sub, "input.mean", random(&[16])).with(
        Op::Mul,
        "input.scale",
        random(&[16]),
    )
}

/// Each net has a weight called `it`. `None` means that it is trained.
fn cases() -> Vec<(&'static str, Net, Option<Kept>)> {
    let behind_layer = |op, tensor| Net::new().layer("first").with(op, "it", tensor).layer("last");
    let on_input = |op, tensor| Net::new().with(op, "it", tensor).layer("last");
    let scores = || {
        let net = Net::new().layer("first");
        let keys = net.last;
        net.then(Op::MatMul, &[keys])
    };
    let looked_up = |tensor| {
        let mut net = Net::new().layer("first");
        let weight = net.weight("it", tensor);
        let positions = net.graph.constant(Tensor::from([0i64, 1]));
        let rows = net.graph.apply(Op::Gather { axis: 0 }, &[weight, positions]).unwrap();
        net.then(Op::Add, &[rows])
    };
    let norm_of_input = {
        let net = Net::new();
        let x = net.last;
        let mut net =
            net.then(Op::Mul, &[x]).then(Op::Reduce(Reduction::Mean, op::Reduce::new()), &[]);
        net = net.then(Op::Sqrt, &[]).then(Op::Reciprocal, &[]).then(Op::Mul, &[x]);
        net.with(Op::Mul, "it", random(&[16])).layer("last")
    };
    let group_norm = {
        let mut net = Net::new().layer("first");
        let shape = net.graph.constant(Tensor::from([0i64, 4, -1]));
        let gain = net.weight("it", Tensor::ones(&[4]).unwrap());
        let bias = net.weight("zeros", Tensor::zeros(&[4]).unwrap());
        net.then(Op::Reshape { zero_copies: true }, &[shape])
            .then(Op::InstanceNorm(op::Norm::new()), &[gain, bias])
    };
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
        ("gain of a norm of the input", norm_of_input, None),
        ("learned bias of scores", scores().with(Op::Add, "it", random(&[16, 16])), None),
        ("no layer at all", Net::new().with(Op::Mul, "it", random(&[16])), None),
        (
            "bias of one output",
            Net::new().with(Op::MatMul, "first", random(&[16, 1])).with(
                Op::Add,
                "it",
                random(&[1]),
            ),
            None,
        ),
        ("epsilon", behind_layer(Op::Add, Tensor::from([1e-5])), Some(Kept::Scalar)),
        ("coefficient", behind_layer(Op::Mul, Tensor::scalar(0.044715)), Some(Kept::Scalar)),
        ("stored deviation", behind_layer(Op::Div, random(&[16])), Some(Kept::Constant)),
        ("gain of a group norm's inner norm", group_norm, Some(Kept::Constant)),
        ("blur", behind_layer(Op::Conv(op::Conv::new().groups(4)), blur), Some(Kept::Constant)),
        ("scale of the input", on_input(Op::Mul, random(&[16])), Some(Kept::InputPreparation)),
        ("shift of the input", on_input(Op::Add, random(&[16])), Some(Kept::InputPreparation)),
        ("Fourier basis", on_input(Op::MatMul, fourier), Some(Kept::InputPreparation)),
        ("mel filters", on_input(Op::MatMul, mel), Some(Kept::InputPreparation)),
        ("added mask", behind_layer(Op::Add, causal(0.0, -10000.0)), Some(Kept::Mask)),
        ("infinite mask", behind_layer(Op::Add, causal(0.0, f32::NEG_INFINITY)), Some(Kept::Mask)),
        ("multiplied mask", behind_layer(Op::Mul, causal(1.0, 0.0)), Some(Kept::Mask)),
        ("open mask", scores().with(Op::Add, "it", causal(0.0, 0.0)), Some(Kept::Mask)),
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
        let found = trainer.kept().find(|&(name, _)| name == "it").map(|(_, reason)| reason);
        if found != expected || trainer.trained().any(|name| name == "it") != expected.is_none() {
            failures.push(format!("{case}: {found:?}, not {expected:?}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn naming_a_constant_trains_it() {
    let net = normalising_its_input().layer("head.weight");
    let graph = net.with(Op::Mul, "head.temperature", Tensor::scalar(2.0)).finish();
    for (options, expected) in [
        (options(), &["head.weight"][..]),
        (options().unfreeze("head"), &["head.weight"]),
        (options().unfreeze("head.temperature"), &["head.temperature", "head.weight"]),
        (options().freeze("*").unfreeze("input"), &["input.mean", "input.scale"]),
        (options().unfreeze("input.mean").freeze("input"), &["head.weight"]),
    ] {
        let trainer = Trainer::new(graph.clone(), options).unwrap();
        assert_eq!(Vec::from_iter(trainer.trained()), expected);
    }
}

#[test]
fn a_weight_that_is_stored_in_halves_is_trained_and_stays_so() {
    let mut net = Net::new();
    let halves = AnyTensor::from(Tensor::from([1.0f32, 2.0])).cast(ElementType::F16).unwrap();
    let weight = net.graph.weight("gain", halves).unwrap();
    let wide = net.graph.apply(Op::Cast(ElementType::F32), &[weight]).unwrap();
    let mut trainer =
        Trainer::new(net.then(Op::Mul, &[wide]).finish(), options().learning_rate(0.25)).unwrap();
    trainer
        .step([("x", &Tensor::from([[1.0f32, 1.0]])), ("target", &Tensor::from([[0.0f32, 0.0]]))])
        .unwrap();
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
    let mut graph = Graph::new();
    let port = Port::new("x", ElementType::F32).with_shape([Dim::Fixed(3), Dim::Fixed(16)]);
    let last = graph.input(port).unwrap();
    let mut trainer = Trainer::new(Net { graph, last }.layer("first").finish(), options()).unwrap();
    let data = Dataset::new([("x", random(&[7, 16])), ("target", random(&[7, 16]))]).unwrap();
    assert_eq!((trainer.batch_size(), trainer.steps_per_epoch(&data)), (3, 2));
    trainer.advance(&data).unwrap();
    assert_eq!(
        Trainer::new(Net::new().layer("first").finish(), options()).unwrap().batch_size(),
        32
    );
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
    let mut graph = Graph::new();
    let last = graph.input(Port::new("x", ElementType::F32).with_shape([2usize, 1, 1])).unwrap();
    let token = Tensor::zeros(&[2, 1, 1]).unwrap();
    let net = Net { graph, last }.with(Op::Concat { axis: 1 }, "token", token);
    let mut trainer = Trainer::new(net.finish(), options().learning_rate(1.0)).unwrap();
    let target = Tensor::from_vec(vec![0.0f32, 1.0, 0.0, 3.0], &[2, 2, 1]).unwrap();
    trainer.step([("x", &Tensor::zeros(&[2, 1, 1]).unwrap()), ("target", &target)]).unwrap();
    assert_eq!(trainer.weights().unwrap()[0].1.typed::<f32>().unwrap().to_vec(), [2.0, 2.0]);
}
