//! Loops whose carried values grow or are changed in place.

use bandwise_graph::op::{Loop, Sequence};
use bandwise_graph::{Graph, Model, Op, Options, Value};
use bandwise_storage::ElementType::{self, Bool, F32, I64};
use bandwise_tensor::{AnyTensor, Tensor};

use crate::support::{input, list, noise};

const ITERATIONS: usize = 21;

/// The start of a loop's body, which hands its condition on.
struct Body {
    graph: Graph,
    iteration: Value,
}

impl Body {
    fn new() -> Self {
        let mut graph = Graph::new();
        let iteration = input(&mut graph, "iteration", I64);
        let condition = input(&mut graph, "condition", Bool);
        graph.output("again", condition).unwrap();
        Self { graph, iteration }
    }

    /// The iteration's number, in a tensor of this type and shape.
    fn counter(&mut self, element_type: ElementType, shape: &[i64]) -> Value {
        let number = self.graph.apply(Op::Cast(element_type), &[self.iteration]).unwrap();
        let shape = self.graph.constant(list(shape));
        self.graph.apply(Op::Expand, &[number, shape]).unwrap()
    }

    /// Adds the loop to a graph, and returns its outputs.
    fn add_to(self, graph: &mut Graph, carried: &[Value]) -> Vec<Value> {
        let count = graph.constant(Tensor::scalar(ITERATIONS as i64));
        let mut operands = vec![Some(count), None];
        operands.extend(carried.iter().copied().map(Some));
        graph.node("loop", Op::Loop(Loop::new(self.graph, carried.len())), &operands).unwrap()
    }
}

/// The elements of each of a graph's outputs, which must be the same in a second run.
fn run(graph: Graph, x: &Tensor) -> Vec<Vec<f32>> {
    let model = Model::new(graph, Options::new()).unwrap();
    let outputs = model.run([("x", x)]).unwrap();
    assert_eq!(model.run([("x", x)]).unwrap(), outputs);
    let elements = |tensor: &AnyTensor| tensor.typed::<f32>().unwrap().as_slice().unwrap().to_vec();
    outputs.iter().map(|(_, tensor)| elements(tensor)).collect()
}

#[test]
fn a_carried_value_grows_along_an_inner_axis() {
    let mut body = Body::new();
    let old = input(&mut body.graph, "old", F32);
    let column = body.counter(F32, &[2, 1]);
    let next = body.graph.apply(Op::Concat { axis: 1 }, &[old, column]).unwrap();
    body.graph.output("next", next).unwrap();

    let mut graph = Graph::new();
    let x = input(&mut graph, "x", F32);
    let y = body.add_to(&mut graph, &[x])[0];
    graph.output("y", y).unwrap();

    let x = noise(0, &[2, 3]);
    let mut want = Vec::new();
    for row in x.to_vec().chunks(3) {
        want.extend(row);
        want.extend((0..ITERATIONS).map(|iteration| iteration as f32));
    }
    assert_eq!(run(graph, &x), [want]);
}

#[test]
fn a_scatter_disturbs_neither_the_first_value_nor_the_stacked_ones() {
    let mut body = Body::new();
    let old = input(&mut body.graph, "old", F32);
    let index = body.counter(I64, &[1, 1]);
    let update = body.counter(F32, &[1]);
    let next = body.graph.apply(Op::ScatterNd(None), &[old, index, update]).unwrap();
    body.graph.output("next", next).unwrap();
    body.graph.output("stacked", next).unwrap();

    let mut graph = Graph::new();
    let x = input(&mut graph, "x", F32);
    let first = graph.apply(Op::Neg, &[x]).unwrap();
    let results = body.add_to(&mut graph, &[first]);
    let change = graph.apply(Op::Sub, &[results[0], first]).unwrap();
    graph.output("change", change).unwrap();
    graph.output("stack", results[1]).unwrap();

    let mut current = vec![-1.0; ITERATIONS];
    let mut stack = Vec::new();
    for iteration in 0..ITERATIONS {
        current[iteration] = iteration as f32;
        stack.extend(&current);
    }
    let change = current.iter().map(|element| element + 1.0).collect();
    assert_eq!(run(graph, &Tensor::ones(&[ITERATIONS]).unwrap()), [change, stack]);
}

#[test]
fn a_scatter_after_a_concat_does_not_disturb_the_part_that_was_added() {
    let mut body = Body::new();
    let old = input(&mut body.graph, "old", F32);
    let number = body.counter(F32, &[1]);
    let added = body.graph.apply(Op::Neg, &[number]).unwrap();
    let longer = body.graph.apply(Op::Concat { axis: 0 }, &[old, added]).unwrap();
    let end = body.graph.constant(Tensor::from_vec(vec![-1i64], &[1, 1]).unwrap());
    let next = body.graph.apply(Op::ScatterNd(None), &[longer, end, number]).unwrap();
    body.graph.output("next", next).unwrap();
    body.graph.output("stacked", added).unwrap();

    let mut graph = Graph::new();
    let x = input(&mut graph, "x", F32);
    let results = body.add_to(&mut graph, &[x]);
    graph.output("y", results[0]).unwrap();
    graph.output("stack", results[1]).unwrap();

    let numbers = (0..ITERATIONS).map(|iteration| iteration as f32);
    let y: Vec<f32> = [1.0].into_iter().chain(numbers.clone()).collect();
    let stack = numbers.map(|number| -number).collect();
    assert_eq!(run(graph, &Tensor::ones(&[1]).unwrap()), [y, stack]);
}

#[test]
fn a_sequence_takes_tensors_of_a_higher_rank_than_it_has() {
    let mut body = Body::new();
    let elements = input(&mut body.graph, "elements", F32);
    let table = input(&mut body.graph, "table", I64);
    let item = body.counter(F32, &[1, 1, 2]);
    let operands = [elements, table, item].map(Some);
    let longer = body.graph.node("insert", Op::Sequence(Sequence::Insert), &operands).unwrap();
    body.graph.output("next_elements", longer[0]).unwrap();
    body.graph.output("next_table", longer[1]).unwrap();

    let mut graph = Graph::new();
    let x = input(&mut graph, "x", F32);
    let start = graph.node("start", Op::Sequence(Sequence::Of), &[Some(x)]).unwrap();
    let filled = body.add_to(&mut graph, &start);
    for (name, position) in [("first", 0i64), ("fourth", 3), ("last", -1)] {
        let position = graph.constant(Tensor::scalar(position));
        let tensor = graph.apply(Op::Sequence(Sequence::At), &[filled[0], filled[1], position]);
        graph.output(name, tensor.unwrap()).unwrap();
    }

    let x = noise(0, &[3]);
    let last = (ITERATIONS - 1) as f32;
    assert_eq!(run(graph, &x), [x.to_vec(), vec![2.0; 2], vec![last; 2]]);
}

#[test]
fn a_loop_fills_a_sequence() {
    let mut body = Body::new();
    let elements = input(&mut body.graph, "elements", F32);
    let table = input(&mut body.graph, "table", I64);
    let item = body.counter(F32, &[1, 2]);
    let operands = [elements, table, item].map(Some);
    let longer = body.graph.node("insert", Op::Sequence(Sequence::Insert), &operands).unwrap();
    body.graph.output("next_elements", longer[0]).unwrap();
    body.graph.output("next_table", longer[1]).unwrap();

    let mut graph = Graph::new();
    let x = input(&mut graph, "x", F32);
    let start = graph.node("start", Op::Sequence(Sequence::Of), &[Some(x)]).unwrap();
    let filled = body.add_to(&mut graph, &start);
    let join = Op::Sequence(Sequence::Concat { axis: 0, new_axis: false });
    let y = graph.apply(join, &filled).unwrap();
    graph.output("y", y).unwrap();

    let x = noise(0, &[3, 2]);
    let mut want = x.to_vec();
    want.extend((0..ITERATIONS).flat_map(|iteration| [iteration as f32; 2]));
    assert_eq!(run(graph, &x), [want]);
}
