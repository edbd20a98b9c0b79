//! Weights, batch norms and dropouts inside an If.

use bandwise_graph::{Graph, Op, Port, Value, op};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;
use bandwise_train::{Dataset, Kept, Loss, Sgd, TrainOptions, Trainer};

use crate::fixtures::weight_elements;

/// A graph from the input `x` to the output `y`.
fn graph(build: impl FnOnce(&mut Graph, Value) -> Value) -> Graph {
    let mut graph = Graph::new();
    let x = graph.input(Port::new("x", ElementType::F32)).unwrap();
    let y = build(&mut graph, x);
    graph.output("y", y).unwrap();
    graph
}

fn identity() -> Graph {
    graph(|_, x| x)
}

/// Multiplies `x` by a new weight.
fn scaled(graph: &mut Graph, x: Value, name: &str, gain: [f32; 2]) -> Value {
    let gain = graph.weight(name, Tensor::from(gain)).unwrap();
    graph.apply(Op::Mul, &[x, gain]).unwrap()
}

/// Adds an If that takes the first branch if `x` has any elements.
fn choose(graph: &mut Graph, x: Value, then: Graph, otherwise: Graph) -> Value {
    let size = graph.apply(Op::Size, &[x]).unwrap();
    let zero = graph.constant(Tensor::scalar(0i64));
    let condition = graph.apply(Op::Greater, &[size, zero]).unwrap();
    graph.apply(Op::If(then.into(), otherwise.into()), &[condition, x]).unwrap()
}

fn trainer(graph: Graph, rate: f32) -> Trainer {
    let options = TrainOptions::new(Loss::MeanSquared, Sgd::new()).learning_rate(rate);
    Trainer::new(graph, options).unwrap()
}

fn run(trainer: &Trainer, x: &Tensor) -> Vec<f32> {
    let outputs = trainer.model().unwrap().run([("x", x)]).unwrap();
    outputs.tensor("y").unwrap().to_vec()
}

#[test]
fn a_weight_gets_its_gradients_from_inside_and_outside() {
    let inner = graph(|graph, x| scaled(graph, x, "inner", [1.0, 0.5]));
    let then = graph(|graph, x| {
        let x = scaled(graph, x, "shared", [1.0, 2.0]);
        choose(graph, x, inner, identity())
    });
    let net = graph(|graph, x| {
        let x = scaled(graph, x, "shared", [1.0, 2.0]);
        choose(graph, x, then, identity())
    });
    let mut trainer = trainer(net, 0.125);
    let x = Tensor::from([[1.0f32, 1.0]]);
    trainer.step([("x", &x), ("target", &Tensor::zeros(&[1, 2]).unwrap())]).unwrap();
    // y = shared² * inner = [1, 2], and that is also the loss's gradient.
    assert_eq!(weight_elements(&trainer, "shared"), [0.75, 1.5]);
    assert_eq!(weight_elements(&trainer, "inner"), [0.875, -0.5]);
    assert_eq!(run(&trainer, &x), [0.75 * 0.75 * 0.875, 1.5 * 1.5 * -0.5]);
}

#[test]
fn a_norm_and_a_dropout_train_in_a_branch_and_then_evaluate() {
    let then = graph(|graph, x| {
        let mut inputs = vec![x];
        for (name, start) in [("gain", 1.0f32), ("bias", 0.0), ("mean", 0.0), ("variance", 6.0)] {
            inputs.push(graph.weight(name, Tensor::from([start])).unwrap());
        }
        let norm = op::TrainingBatchNorm::new().epsilon(0.0).momentum(0.5);
        let normal = graph.apply(Op::TrainingBatchNorm(norm), &inputs).unwrap();
        graph.dropout(normal, 0.5).unwrap()
    });
    let net = graph(|graph, x| choose(graph, x, then, identity()));
    let mut trainer = trainer(net, 0.0);
    let x = Tensor::from([[1.0f32], [3.0]]);
    let target = Tensor::zeros(&[2, 1]).unwrap();
    // The norm gives -1 and 1, which dropout doubles or drops.
    let loss = trainer.step([("x", &x), ("target", &target)]).unwrap();
    assert!([0.0, 2.0, 4.0].contains(&loss), "{loss}");
    assert_eq!(weight_elements(&trainer, "mean"), [1.0]);
    assert_eq!(weight_elements(&trainer, "variance"), [4.0]);
    assert_eq!(run(&trainer, &x), [0.0, 1.0]);
    let data = Dataset::new([("x", x), ("target", target)]).unwrap();
    assert_eq!(trainer.evaluate(&data).unwrap().loss, 0.5);
}

#[test]
fn a_name_that_branches_give_to_different_tensors_is_kept() {
    let then = graph(|graph, x| scaled(graph, x, "local", [2.0; 2]));
    let otherwise = graph(|graph, x| scaled(graph, x, "local", [3.0; 2]));
    let net = graph(|graph, x| {
        let x = scaled(graph, x, "outer", [1.0; 2]);
        choose(graph, x, then, otherwise)
    });
    let trainer = trainer(net, 0.1);
    assert!(trainer.kept().eq([("local", Kept::AmbiguousName)]));
    assert_eq!(run(&trainer, &Tensor::from([[1.0f32, 2.0]])), [2.0, 4.0]);
}
