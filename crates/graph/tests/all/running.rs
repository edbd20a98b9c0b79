//! Changing shapes, threads, and shapes that depend on data.

use bandwise_graph::op::{Conv, TopK};
use bandwise_graph::{Dim, Graph, Model, Op, Options, Port};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;
use rayon::prelude::*;

use crate::reference;
use crate::support::{RESHAPE, Sketch, assert_close, list, noise, ramp, tensor};

/// A convolution, flattened by shape arithmetic, and a product over its channels.
fn network() -> Model {
    let mut s = Sketch::default();
    let shape = ["batch".into(), Dim::Fixed(8), "height".into(), Dim::Any];
    let x = s.graph.input(Port::new("image", ElementType::F32).with_shape(shape)).unwrap();
    let y = s.with(Op::Conv(Conv::new().padding(1)), x, noise(1, &[16, 8, 3, 3]));
    let y = s.op(Activation::Relu, &[y]);
    let leading = s.op(Op::Shape { start: 0, end: 2 }, &[y]);
    let flat = s.with(Op::Concat { axis: 0 }, leading, list(&[-1]));
    let y = s.op(RESHAPE, &[y, flat]);
    let y = s.transpose(y, &[0, 2, 1]);
    let y = s.with(Op::MatMul, y, noise(2, &[16, 5]));
    s.model(&[y], Options::new().winograd(false)).unwrap()
}

fn run(model: &Model, image: &Tensor) -> Tensor {
    model.run([("image", image)]).unwrap().tensor("y0").unwrap().clone()
}

#[test]
fn a_model_describes_itself() {
    let model = network();
    assert_eq!(model.inputs()[0].to_string(), "image: f32 [batch, 8, height, ?]");
    assert_eq!(model.outputs()[0].to_string(), "y0: f32");
    assert_eq!(model.weight_bytes(), 4 * (16 * 8 * 9 + 16 * 5) + 8);
    let summary = model.compile([("image", [2, 8, 3, 4])]).unwrap();
    assert_eq!(summary.output_shape("y0"), Some(&[2, 12, 5][..]));
    let work: u64 = summary.steps().iter().map(|step| step.multiply_adds()).sum();
    assert_eq!(work, 24 * (16 * 8 * 9 + 16 * 5));
    let steps = model.profile([("image", &noise(3, &[2, 8, 3, 4]))]).unwrap();
    assert!(steps.len() == summary.steps().len() && steps.iter().all(|step| step.time().is_some()));
}

#[test]
fn more_shapes_than_the_cache_holds() {
    let model = network();
    for width in (1..40).chain(1..4) {
        let (batch, image) = (width % 3, noise(3, &[width % 3, 8, 2, width]));
        let features = reference::conv(&image, &noise(1, &[16, 8, 3, 3]), 1, 1);
        let rows = features.reshape(&[batch, 16, 2 * width]).unwrap().permute(&[0, 2, 1]).unwrap();
        let want = reference::matmul(&reference::map(&rows, |x| x.max(0.0)), &noise(2, &[16, 5]));
        match batch {
            0 => assert!(
                model.run([("image", &image)]).is_err(),
                "-1 has no value in an empty shape"
            ),
            _ => assert_close(&run(&model, &image), &want),
        }
    }
}

#[test]
fn many_threads_and_rayon_loops_get_the_same_bits() {
    let images: Vec<_> = (0..24).map(|at| noise(at, &[1, 8, 40 + at as usize % 5, 64])).collect();
    let alone = network();
    let want: Vec<_> = images.iter().map(|image| run(&alone, image)).collect();

    let model = network();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    let got: Vec<_> = pool.install(|| images.par_iter().map(|image| run(&model, image)).collect());
    assert!(got == want);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                assert!(images.iter().map(|image| run(&model, image)).eq(want.iter().cloned()))
            });
        }
    });
}

#[test]
fn strides_and_batches_change_no_bit() {
    let (model, pixels) = (network(), noise(1, &[3, 6, 7, 8]));
    let images = pixels.permute(&[0, 3, 1, 2]).unwrap().flip(3).unwrap();
    let whole = run(&model, &images);
    assert_eq!(whole, run(&model, &images.to_row_major().unwrap()));
    for at in 0..3 {
        assert_eq!(
            run(&model, &images.narrow(0, at..at + 1).unwrap()),
            whole.narrow(0, at..at + 1).unwrap()
        );
    }
}

#[test]
fn nodes_behind_a_shape_from_data_run_as_it_comes() {
    let mut graph = Graph::new();
    let [x, k] = [("x", ElementType::F32), ("k", ElementType::I64)]
        .map(|(name, of)| graph.input(Port::new(name, of)).unwrap());
    let early = graph.apply(Op::Neg, &[x]).unwrap();
    let best = graph.apply(Op::TopK(TopK::new().axis(0)), &[early, k]).unwrap();
    let weights = graph.constant(tensor(&[1.0f32, 10.0], &[1, 2]));
    let late = graph.apply(Op::MatMul, &[best, weights]).unwrap();
    graph.output("late", late).unwrap();
    graph.output("early", early).unwrap();
    let model = Model::new(graph, Options::new()).unwrap();

    let x = ramp(&[3, 1]).into();
    for k in [2, 0, 3] {
        let count = bandwise_tensor::AnyTensor::from(list(&[k as i64]));
        let inputs = [("x", &x), ("k", &count)];
        let outputs = model.run(inputs).unwrap();
        assert_eq!(
            outputs.tensor::<f32>("late").unwrap().to_vec(),
            [0.0, 0.0, -1.0, -10.0, -2.0, -20.0][..2 * k]
        );
        let [mut late, mut early] =
            [[k, 2], [3, 1]].map(|shape| Tensor::<f32>::zeros(&shape).unwrap());
        model.run_into(inputs, [("early", early.view_mut()), ("late", late.view_mut())]).unwrap();
        assert_eq!([&late, &early], ["late", "early"].map(|name| outputs.tensor(name).unwrap()));
    }
    let summary = model.compile([("x", &[3, 1][..]), ("k", &[1])]).unwrap();
    assert_eq!(
        [summary.output_shape("early"), summary.output_shape("late")],
        [Some(&[3, 1][..]), None]
    );
}

#[test]
fn a_graph_can_be_read_and_built_again_from_outside() {
    let mut s = Sketch::default();
    let x = s.input(ramp(&[2, 3]));
    let weights = s.graph.weight("layer.weight", noise(1, &[3, 4])).unwrap();
    assert!(s.graph.weight("layer.weight", ramp(&[1])).is_err());
    let y = s.op(Op::MatMul, &[x, weights]);
    let top = s.graph.constant(Tensor::scalar(0.5f32));
    let y = s.graph.node("cap", Op::Clip, &[Some(y), None, Some(top)]).unwrap()[0];
    s.graph.output("y", y).unwrap();
    assert_eq!(s.graph.weights().collect::<Vec<_>>(), [("layer.weight", weights)]);

    let (mut copy, mut twins) = (Graph::new(), std::collections::HashMap::new());
    twins.extend(s.graph.inputs().map(|(port, value)| (value, copy.input(port.clone()).unwrap())));
    for node in s.graph.nodes() {
        let mut constant = |value| copy.constant(s.graph.constant_value(value).unwrap().clone());
        let mut twin = |value| *twins.entry(value).or_insert_with(|| constant(value));
        let inputs: Vec<_> = node.inputs.iter().map(|input| input.map(&mut twin)).collect();
        twins.extend(
            node.outputs.into_iter().zip(copy.node(node.name, node.op.clone(), &inputs).unwrap()),
        );
    }
    s.graph.outputs().for_each(|(port, value)| copy.output(port.name(), twins[&value]).unwrap());
    let outputs = Model::new(copy, Options::new()).unwrap().run(s.feed()).unwrap();
    assert_eq!(outputs.tensor::<f32>("y").unwrap(), &s.run(y));
}
