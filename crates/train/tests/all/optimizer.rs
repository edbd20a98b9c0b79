//! The update and the gradients' norm, for enough weights that threads share them.

use bandwise_graph::{Graph, Op, Port};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;
use bandwise_train::{AdamW, Loss, Optimizer, Sgd, TrainOptions, Trainer};

use crate::fixtures::weight_elements;
use crate::support::on_threads;

/// The number of weights. It is many blocks of the norm, and no multiple of a vector.
const LEN: usize = 1_000_003;
/// The norm to clip to, which is about a tenth of the gradients' own.
const CLIP_NORM: f32 = 1e-4;

/// Trains a gain of zeros on the loss `mean(gain * x)`, whose gradient is `x / LEN`.
fn trained_gain(optimizer: Optimizer, x: &Tensor, steps: usize) -> Vec<f32> {
    let mut net = Graph::new();
    let gain = net.weight("gain", Tensor::<f32>::zeros(&[LEN]).unwrap()).unwrap();
    let input = net.input(Port::new("x", ElementType::F32)).unwrap();
    let products = net.apply(Op::Mul, &[input, gain]).unwrap();
    net.output("products", products).unwrap();

    let loss = Loss::Output("products".to_owned());
    let options = TrainOptions::new(loss, optimizer).learning_rate(1.0).clip_norm(CLIP_NORM);
    let mut trainer = Trainer::new(net, options).unwrap();
    for _ in 0..steps {
        trainer.step([("x", x)]).unwrap();
    }
    weight_elements(&trainer, "gain")
}

#[test]
fn a_clipped_step_of_many_weights_agrees_with_a_plain_loop() {
    let x = Tensor::randn(&[1, LEN], 1).unwrap();
    let gain = on_threads(3, || trained_gain(Sgd::new().into(), &x, 1));

    let gradients: Vec<f64> = x.iter().map(|&x| f64::from(x) / LEN as f64).collect();
    let sum_of_squares: f64 = gradients.iter().map(|gradient| gradient * gradient).sum();
    let scale = f64::from(CLIP_NORM) / (sum_of_squares.sqrt() + 1e-6);
    for (index, (&found, gradient)) in gain.iter().zip(gradients).enumerate() {
        let expected = -scale * gradient;
        let error = (f64::from(found) - expected).abs();
        assert!(error <= 1e-5 * expected.abs(), "weight {index} is {found}, not {expected}");
    }
}

#[test]
fn threads_change_no_bit_of_many_weights() {
    let x = Tensor::randn(&[1, LEN], 1).unwrap();
    let optimizers: [Optimizer; 2] = [Sgd::new().momentum(0.9).into(), AdamW::new().into()];
    for optimizer in optimizers {
        let alone = on_threads(1, || trained_gain(optimizer.clone(), &x, 2));
        let shared = on_threads(5, || trained_gain(optimizer.clone(), &x, 2));
        assert!(alone == shared, "{optimizer:?}");
    }
}
