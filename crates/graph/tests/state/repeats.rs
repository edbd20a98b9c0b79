//! Work that a model does only once: arithmetic on equal shapes, and plans that it has kept.

use bandwise_graph::{Graph, Model, Op, Options};
use bandwise_storage::ElementType::{F32, I64};
use bandwise_tensor::{AnyTensor, Tensor};

use crate::support::{input, list, noise};

#[test]
fn nodes_that_only_resemble_each_other_fold_to_their_own_results() {
    let mut graph = Graph::new();
    let inputs = ["a", "b", "c"].map(|name| input(&mut graph, name, F32));
    let mut results = Vec::new();
    for x in inputs {
        for start in [0, 1] {
            let sizes = graph.apply(Op::Shape { start, end: 2 }, &[x]).unwrap();
            let ten = graph.constant(list(&[10]));
            results.push(graph.apply(Op::Add, &[sizes, ten]).unwrap());
            results.push(graph.apply(Op::Sub, &[sizes, ten]).unwrap());
            results.push(graph.apply(Op::Sub, &[ten, sizes]).unwrap());
        }
    }
    let all = graph.apply(Op::Concat { axis: 0 }, &results).unwrap();
    graph.output("all", all).unwrap();

    let shapes = [[2, 3], [3, 2], [2, 3]];
    let mut expected = Vec::new();
    for shape in shapes {
        for start in [0, 1] {
            let sizes = shape[start..].iter().map(|&size| size as i64);
            expected.extend(sizes.clone().map(|size| size + 10));
            expected.extend(sizes.clone().map(|size| size - 10));
            expected.extend(sizes.map(|size| 10 - size));
        }
    }
    let [a, b, c] = shapes.map(|shape| noise(0, &shape));
    let model = Model::new(graph, Options::new()).unwrap();
    let outputs = model.run([("a", &a), ("b", &b), ("c", &c)]).unwrap();
    assert_eq!(outputs.tensor::<i64>("all").unwrap().to_vec(), expected);
}

#[test]
fn equal_constants_of_other_shapes_or_signs_stay_apart() {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", F32);
    let factors = [Tensor::scalar(0.0f32), Tensor::scalar(-0.0), Tensor::from([[0.0]])];
    for (index, factor) in factors.iter().enumerate() {
        let factor = graph.constant(factor.clone());
        let product = graph.apply(Op::Mul, &[x, factor]).unwrap();
        graph.output(&format!("y{index}"), product).unwrap();
    }

    let model = Model::new(graph, Options::new()).unwrap();
    let outputs = model.run([("x", &Tensor::scalar(1.0f32))]).unwrap();
    for (index, factor) in factors.iter().enumerate() {
        let product = outputs.tensor::<f32>(&format!("y{index}")).unwrap();
        assert_eq!(product.shape(), factor.shape());
        assert_eq!(product.as_bytes(), factor.as_bytes());
    }
}

#[test]
fn every_kept_plan_is_found_again_by_its_shapes_and_its_values() {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", F32);
    let end = input(&mut graph, "end", I64);
    let start = graph.constant(list(&[0]));
    let prefix = graph.apply(Op::Slice, &[x, start, end]).unwrap();
    graph.output("prefix", prefix).unwrap();

    let model = Model::new(graph, Options::new()).unwrap();
    let check_all_lengths = || {
        for len in 8..12 {
            let x = noise(0, &[len]);
            for end in 1..8 {
                let inputs =
                    [("x", AnyTensor::from(x.clone())), ("end", list(&[end as i64]).into())];
                let outputs = model.run(inputs.iter().map(|(name, tensor)| (name, tensor)));
                let prefix = outputs.unwrap().tensor::<f32>("prefix").unwrap().to_vec();
                assert_eq!(prefix, x.to_vec()[..end]);
            }
        }
    };
    check_all_lengths();
    let bytes = model.plan_bytes();
    check_all_lengths();
    assert_eq!(model.plan_bytes(), bytes, "nothing is compiled a second time");
}

#[test]
fn a_plans_copy_of_a_bias_counts_in_its_bytes() {
    const COLUMNS: usize = 1 << 14;
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", F32);
    let weights = graph.constant(noise(0, &[2, COLUMNS]));
    let bias = graph.constant(noise(1, &[COLUMNS]));
    let product = graph.apply(Op::MatMul, &[x, weights]).unwrap();
    let y = graph.apply(Op::Add, &[product, bias]).unwrap();
    graph.output("y", y).unwrap();

    let model = Model::new(graph, Options::new()).unwrap();
    model.compile([("x", [3, 2])]).unwrap();
    assert!(model.plan_bytes() > COLUMNS * size_of::<f32>());
}
