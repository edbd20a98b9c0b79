//! Changing shapes, threads, and shapes that depend on data.

use std::collections::HashMap;

use bandwise_graph::op::{Conv, TopK};
use bandwise_graph::{Dim, Graph, Model, Op, Options, Port, Value};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};
use rayon::prelude::*;

use crate::reference;
use crate::support::{RESHAPE, Sketch, assert_close, list, noise, ramp, tensor};

fn conv_weights() -> Tensor {
    noise(1, &[16, 8, 3, 3])
}

fn product_weights() -> Tensor {
    noise(2, &[16, 5])
}

/// A convolution, flattened by shape arithmetic, and a product over its channels.
fn network() -> Model {
    let mut sketch = Sketch::default();
    let shape = ["batch".into(), Dim::Fixed(8), "height".into(), Dim::Any];
    let x = sketch.graph.input(Port::new("image", ElementType::F32).with_shape(shape)).unwrap();
    let y = sketch.with(Op::Conv(Conv::new().padding(1)), x, conv_weights());
    let y = sketch.op(Activation::Relu, &[y]);
    let leading = sketch.op(Op::Shape { start: 0, end: 2 }, &[y]);
    let flat = sketch.with(Op::Concat { axis: 0 }, leading, list(&[-1]));
    let y = sketch.op(RESHAPE, &[y, flat]);
    let y = sketch.transpose(y, &[0, 2, 1]);
    let y = sketch.with(Op::MatMul, y, product_weights());
    sketch.model(&[y], Options::new().winograd(false)).unwrap()
}

fn run(model: &Model, image: &Tensor) -> Tensor {
    model.run([("image", image)]).unwrap().tensor("y0").unwrap().clone()
}

#[test]
fn a_model_describes_itself() {
    let model = network();
    assert_eq!(model.inputs()[0].to_string(), "image: f32 [batch, 8, height, ?]");
    assert_eq!(model.outputs()[0].to_string(), "y0: f32");
    let weight_count = 16 * 8 * 9 + 16 * 5;
    // The one further constant is the -1 of the reshape.
    assert_eq!(model.weight_bytes(), 4 * weight_count + 8);

    let summary = model.compile([("image", [2, 8, 3, 4])]).unwrap();
    assert_eq!(summary.output_shape("y0"), Some(&[2, 12, 5][..]));
    let work: u64 = summary.steps().iter().map(|step| step.multiply_adds()).sum();
    let pixels = 2 * 3 * 4;
    assert_eq!(work, pixels * weight_count as u64);

    let steps = model.profile([("image", &noise(3, &[2, 8, 3, 4]))]).unwrap();
    assert_eq!(steps.len(), summary.steps().len());
    assert!(steps.iter().all(|step| step.time().is_some()));
}

#[test]
fn more_shapes_than_the_cache_holds() {
    let model = network();
    for width in (1..40).chain(1..4) {
        let batch = width % 3;
        let image = noise(3, &[batch, 8, 2, width]);
        if batch == 0 {
            assert!(model.run([("image", &image)]).is_err(), "-1 has no value in an empty shape");
            continue;
        }
        let features = reference::conv(&image, &conv_weights(), 1, 1);
        let rows = features.reshape(&[batch, 16, 2 * width]).unwrap().permute(&[0, 2, 1]).unwrap();
        let want = reference::matmul(&reference::map(&rows, |x| x.max(0.0)), &product_weights());
        assert_close(&run(&model, &image), &want);
    }
}

#[test]
fn many_threads_and_rayon_loops_get_the_same_bits() {
    let images: Vec<_> =
        (0..24).map(|seed| noise(seed, &[1, 8, 40 + seed as usize % 5, 64])).collect();
    let alone = network();
    let want: Vec<_> = images.iter().map(|image| run(&alone, image)).collect();

    let model = network();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    let got: Vec<_> = pool.install(|| images.par_iter().map(|image| run(&model, image)).collect());
    assert!(got == want);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for (image, want) in images.iter().zip(&want) {
                    assert!(run(&model, image) == *want);
                }
            });
        }
    });
}

#[test]
fn strides_and_batches_change_no_bit() {
    let model = network();
    let pixels = noise(1, &[3, 6, 7, 8]);
    let images = pixels.permute(&[0, 3, 1, 2]).unwrap().flip(3).unwrap();
    let whole = run(&model, &images);
    assert_eq!(whole, run(&model, &images.to_row_major().unwrap()));
    for index in 0..3 {
        let image = images.narrow(0, index..index + 1).unwrap();
        assert_eq!(run(&model, &image), whole.narrow(0, index..index + 1).unwrap());
    }
}

#[test]
fn nodes_behind_a_shape_from_data_run_as_it_comes() {
    let mut graph = Graph::new();
    let x = graph.input(Port::new("x", ElementType::F32)).unwrap();
    let k = graph.input(Port::new("k", ElementType::I64)).unwrap();
    let early = graph.apply(Op::Neg, &[x]).unwrap();
    let best = graph.apply(Op::TopK(TopK::new().axis(0)), &[early, k]).unwrap();
    let weights = graph.constant(tensor(&[1.0f32, 10.0], &[1, 2]));
    let late = graph.apply(Op::MatMul, &[best, weights]).unwrap();
    graph.output("late", late).unwrap();
    graph.output("early", early).unwrap();
    let model = Model::new(graph, Options::new()).unwrap();

    let x = AnyTensor::from(ramp(&[3, 1]));
    let all_rows = [0.0, 0.0, -1.0, -10.0, -2.0, -20.0];
    for k in [2, 0, 3] {
        let count = AnyTensor::from(list(&[k as i64]));
        let inputs = [("x", &x), ("k", &count)];
        let outputs = model.run(inputs).unwrap();
        assert_eq!(outputs.tensor::<f32>("late").unwrap().to_vec(), all_rows[..2 * k]);

        let mut late = Tensor::<f32>::zeros(&[k, 2]).unwrap();
        let mut early = Tensor::<f32>::zeros(&[3, 1]).unwrap();
        model.run_into(inputs, [("early", early.view_mut()), ("late", late.view_mut())]).unwrap();
        assert_eq!(&late, outputs.tensor::<f32>("late").unwrap());
        assert_eq!(&early, outputs.tensor::<f32>("early").unwrap());
    }

    let summary = model.compile([("x", &[3, 1][..]), ("k", &[1])]).unwrap();
    assert_eq!(summary.output_shape("early"), Some(&[3, 1][..]));
    assert_eq!(summary.output_shape("late"), None);
}

/// Copies a graph through its public interface alone.
fn rebuilt(original: &Graph) -> Graph {
    let mut copy = Graph::new();
    // The copy's value for each of the original's.
    let mut copied: HashMap<Value, Value> = HashMap::new();
    for (port, value) in original.inputs() {
        copied.insert(value, copy.input(port.clone()).unwrap());
    }
    for node in original.nodes() {
        // An input that has not been met yet is a constant.
        for &input in node.inputs.iter().flatten() {
            copied
                .entry(input)
                .or_insert_with(|| copy.constant(original.constant_value(input).unwrap().clone()));
        }
        let inputs: Vec<_> =
            node.inputs.iter().map(|input| input.map(|value| copied[&value])).collect();
        let outputs = copy.node(node.name, node.op.clone(), &inputs).unwrap();
        copied.extend(node.outputs.into_iter().zip(outputs));
    }
    for (port, value) in original.outputs() {
        copy.output(port.name(), copied[&value]).unwrap();
    }
    copy
}

#[test]
fn a_graph_can_be_read_and_built_again_from_outside() {
    let mut sketch = Sketch::default();
    let x = sketch.input(ramp(&[2, 3]));
    let weights = sketch.graph.weight("layer.weight", noise(1, &[3, 4])).unwrap();
    assert!(sketch.graph.weight("layer.weight", ramp(&[1])).is_err());
    let y = sketch.op(Op::MatMul, &[x, weights]);
    let top = sketch.graph.constant(Tensor::scalar(0.5f32));
    let y = sketch.graph.node("cap", Op::Clip, &[Some(y), None, Some(top)]).unwrap()[0];
    sketch.graph.output("y", y).unwrap();
    assert_eq!(sketch.graph.weights().collect::<Vec<_>>(), [("layer.weight", weights)]);

    let model = Model::new(rebuilt(&sketch.graph), Options::new()).unwrap();
    let outputs = model.run(sketch.feed()).unwrap();
    assert_eq!(outputs.tensor::<f32>("y").unwrap(), &sketch.run(y));
}
