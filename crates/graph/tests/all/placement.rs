//! Views, concats and outputs share memory without changing a value.

use bandwise_graph::op::{Conv, CumSum, Reduction};
use bandwise_graph::{Op, Options, Value};
use bandwise_simd::Activation;
use bandwise_tensor::Tensor;

use crate::reference::{self, at, moved, tabulate};
use crate::support::{RESHAPE, Random, Sketch, assert_close, list, noise, ramp, tensor};

#[test]
fn producers_write_straight_into_nested_concats_and_the_output() {
    let mut sketch = Sketch::default();
    let x = sketch.input(ramp(&[2, 3]));
    let first = sketch.by(Op::Add, x, 1.0);
    let second = sketch.by(Op::Add, x, 2.0);
    let third = sketch.by(Op::Add, x, 3.0);

    // The values are right where the views are such that some must be copied.
    let inner = sketch.op(Op::Concat { axis: 1 }, &[first, second]);
    let inner = sketch.with(RESHAPE, inner, list(&[4, 3]));
    let third = sketch.transpose(third, &[1, 0]);
    let third = sketch.with(RESHAPE, third, list(&[3, 2, 1]));
    let inner = sketch.with(RESHAPE, inner, list(&[3, 4, 1]));
    let y = sketch.op(Op::Concat { axis: 1 }, &[third, inner]);
    let want = [3, 6, 1, 2, 3, 2, 4, 7, 3, 4, 4, 5, 5, 8, 6, 5, 6, 7].map(|value| value as f32);
    assert_eq!(sketch.run(y).to_vec(), want);

    // Where strides can express every view, there is no copy and no workspace.
    let inner = sketch.op(Op::Concat { axis: 1 }, &[first, second]);
    let inner = sketch.with(RESHAPE, inner, list(&[1, 12]));
    let third = sketch.with(RESHAPE, third, list(&[1, 3, 2]));
    let inner = sketch.with(RESHAPE, inner, list(&[1, 6, 2]));
    let y = sketch.op(Op::Concat { axis: 1 }, &[inner, third]);
    assert_eq!(sketch.steps(y), ["Combine"; 3]);
    let model = sketch.model(&[y], Options::new()).unwrap();
    assert_eq!(model.compile([("x0", [2, 3])]).unwrap().workspace_bytes(), 0);
}

#[test]
fn a_detector_head_decodes_in_one_pass() {
    // Each of 3 × 5 cells has 2 anchors with 6 fields, of which the first two are squared.
    let data = noise(1, &[1, 4, 3, 5]);
    let weights = noise(2, &[12, 4, 1, 1]);
    let mut sketch = Sketch::default();
    let x = sketch.input(data.clone());
    let y = sketch.with(Op::Conv(Conv::new()), x, weights.clone());
    let y = sketch.with(RESHAPE, y, list(&[1, 2, 6, 3, 5]));
    let y = sketch.transpose(y, &[0, 1, 3, 4, 2]);
    let y = sketch.op(Activation::Sigmoid, &[y]);
    let parts = sketch.split(y, 4, &[2, 4]);
    let sizes = sketch.by(Op::Pow, parts[0], 2.0);
    let y = sketch.op(Op::Concat { axis: 4 }, &[sizes, parts[1]]);
    let y = sketch.with(RESHAPE, y, list(&[1, -1, 6]));

    let logits = reference::conv(&data, &weights, 1, 0);
    let want = tabulate(&[1, 30, 6], |index| {
        let anchor = index[1] / 15;
        let cell = index[1] % 15;
        let field = index[2];
        let logit = at(&logits, &[0, anchor * 6 + field, cell / 5, cell % 5]);
        reference::sigmoid(logit).powi(if field < 2 { 2 } else { 1 })
    });
    assert_close(&sketch.run(y), &want);
    assert_eq!(sketch.steps(y)[1..], ["Elementwise"]);
}

#[test]
fn joined_columns_have_the_bits_of_plain_arithmetic() {
    const CLASSES: usize = 40;
    // One block, many blocks with narrow parts, and blocks whose parts are all wide.
    for [anchors, cells, width] in [[1, 1, 2], [3, 2000, 2], [2, 90, 700]] {
        let data = noise(1, &[cells, anchors, 2 * width + CLASSES]).permute(&[1, 0, 2]).unwrap();
        let grid = noise(2, &[cells, width]);
        let scales = noise(3, &[anchors, 1, 1]);

        // The columns come as centres, sizes and classes, and leave as sizes, classes and centres.
        let mut sketch = Sketch::default();
        let x = sketch.input(data.clone());
        let scale = sketch.input(scales.clone());
        let parts = sketch.split(x, 2, &[width as i64, width as i64, CLASSES as i64]);
        let centres = sketch.by(Op::Mul, parts[0], 2.0);
        let centres = sketch.with(Op::Add, centres, grid.clone());
        let sizes = sketch.op(Op::Neg, &[parts[1]]);
        let sizes = sketch.op(Op::Mul, &[sizes, sizes]);
        let sizes = sketch.op(Op::Sub, &[scale, sizes]);
        let y = sketch.op(Op::Concat { axis: 2 }, &[sizes, parts[2], centres]);
        assert_eq!(sketch.steps(y), ["Elementwise"]);

        let want = tabulate(data.shape(), |index| {
            let &[anchor, cell, column] = index else { panic!("{index:?}") };
            let element = if column < width {
                let size = data[[anchor, cell, width + column]];
                scales[[anchor, 0, 0]] - size * size
            } else if column < width + CLASSES {
                data[[anchor, cell, width + column]]
            } else {
                let column = column - width - CLASSES;
                data[[anchor, cell, column]] * 2.0 + grid[[cell, column]]
            };
            f64::from(element)
        });
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        assert!(pool.install(|| sketch.run(y)) == want);
    }
}

#[test]
fn a_long_line_of_steps_reuses_its_memory() {
    let mut sketch = Sketch::default();
    let mut y = sketch.input(ramp(&[4, 16]));
    for _ in 0..500 {
        y = sketch.op(Op::Softmax { axis: 1 }, &[y]);
    }
    let model = sketch.model(&[y], Options::new()).unwrap();
    let summary = model.compile([("x0", [4, 16])]).unwrap();
    let value_bytes = 4 * 16 * size_of::<f32>();
    assert_eq!(summary.steps().len(), 500);
    assert_eq!(summary.workspace_bytes(), 2 * value_bytes);
}

#[test]
fn outputs_may_be_inputs_constants_or_each_other() {
    let mut sketch = Sketch::default();
    let x = sketch.input(ramp(&[3]));
    let constant = sketch.graph.constant(ramp(&[2]));
    let y = sketch.op(Op::Neg, &[x]);

    let outputs = sketch.try_run(&[y, x, constant, y]).unwrap();
    let got: Vec<_> =
        outputs.iter().map(|(_, tensor)| tensor.typed::<f32>().unwrap().to_vec()).collect();
    let negated = vec![-0.0, -1.0, -2.0];
    assert_eq!(got, [negated.clone(), vec![0.0, 1.0, 2.0], vec![0.0, 1.0], negated]);
}

/// A value of a graph, with the elements that it should have.
struct Expected {
    value: Value,
    elements: Tensor,
}

/// Picks one of the values whose shape `fits`.
fn pick_partner<'a>(
    random: &mut Random,
    values: &'a [Expected],
    fits: impl Fn(&[usize]) -> bool,
) -> &'a Expected {
    let fitting: Vec<_> = values.iter().filter(|other| fits(other.elements.shape())).collect();
    fitting[random.below(fitting.len())]
}

/// Adds a random node that reads one of the last four `earlier` values, which all have three axes.
fn add_random_node(sketch: &mut Sketch, random: &mut Random, earlier: &[Expected]) -> Expected {
    let steps_back = random.below(earlier.len().min(4));
    let source = &earlier[earlier.len() - 1 - steps_back];
    let x = source.value;
    let data = &source.elements;
    let shape = data.shape();
    let axis = random.below(3);
    let same_shape = pick_partner(random, earlier, |other| other == shape);
    let joinable = pick_partner(random, earlier, |other| moved(other, axis, shape[axis]) == shape);

    match random.below(9) {
        0 => {
            let order = [[1, 0, 2], [0, 2, 1], [2, 0, 1]][axis];
            Expected { value: sketch.transpose(x, &order), elements: data.permute(&order).unwrap() }
        }
        1 => {
            let mut new_shape = shape.to_vec();
            new_shape.swap(axis, (axis + 1) % 3);
            let sizes: Vec<i64> = new_shape.iter().map(|&len| len as i64).collect();
            let value = sketch.with(RESHAPE, x, list(&sizes));
            Expected { value, elements: data.reshape(&new_shape).unwrap() }
        }
        2 if shape[axis] > 1 => {
            let parts = sketch.split(x, axis as isize, &[1, shape[axis] as i64 - 1]);
            Expected { value: parts[1], elements: data.narrow(axis, 1..shape[axis]).unwrap() }
        }
        3 => {
            let starts = sketch.graph.constant(list(&[-1]));
            let ends = sketch.graph.constant(list(&[i64::MIN]));
            let axes = sketch.graph.constant(list(&[axis as i64]));
            let steps = sketch.graph.constant(list(&[-1]));
            let value = sketch.op(Op::Slice, &[x, starts, ends, axes, steps]);
            Expected { value, elements: data.flip(axis).unwrap() }
        }
        4 | 5 if data.len() < 200 => {
            let value = sketch.op(Op::Concat { axis: axis as isize }, &[joinable.value, x]);
            Expected { value, elements: reference::concat(&[&joinable.elements, data], axis) }
        }
        6 => {
            let value = sketch.with(Op::CumSum(CumSum::new()), x, Tensor::scalar(axis as i64));
            let elements = tabulate(shape, |index| {
                (0..=index[axis]).map(|position| at(data, &moved(index, axis, position))).sum()
            });
            Expected { value, elements }
        }
        7 => {
            let value = sketch.op(Op::Sub, &[x, same_shape.value]);
            Expected { value, elements: reference::zip(data, &same_shape.elements, |a, b| a - b) }
        }
        _ => {
            let value = sketch.by(Op::Add, x, 1.0);
            Expected { value, elements: reference::map(data, |x| x + 1.0) }
        }
    }
}

/// Computes a value of three axes into a tensor whose axes lie in memory in the opposite order, and
/// one of them backwards.
fn run_into_reversed(sketch: &Sketch, value: Value, shape: &[usize]) -> Tensor {
    let model = sketch.model(&[value], Options::new()).unwrap();
    let mut memory = Tensor::<f32>::zeros(&[shape[2], shape[1], shape[0]]).unwrap();
    let view = memory.view_mut().permute(&[2, 1, 0]).unwrap().flip(1).unwrap();
    model.run_into(sketch.feed(), [("y0", view)]).unwrap();
    memory.permute(&[2, 1, 0]).unwrap().flip(1).unwrap()
}

#[test]
fn random_graphs_of_views_and_concats_agree_with_copying() {
    const NODES: usize = 12;
    for seed in 0..500 {
        let mut sketch = Sketch::default();
        let mut random = Random(seed);
        let order = *random.pick(&[[0, 1, 2], [2, 0, 1]]);
        let data = ramp(&[3, 2, 4]).permute(&order).unwrap();
        let mut values = vec![Expected { value: sketch.input(data.clone()), elements: data }];
        for _ in 0..NODES {
            values.push(add_random_node(&mut sketch, &mut random, &values));
        }

        let last = &values[NODES];
        let other = random.pick(&values);
        let outputs = sketch.try_run(&[last.value, other.value]).unwrap();
        assert_eq!(outputs[0].typed::<f32>().unwrap(), &last.elements, "seed {seed}");
        assert_eq!(outputs[1].typed::<f32>().unwrap(), &other.elements, "seed {seed}");

        let reversed = run_into_reversed(&sketch, last.value, last.elements.shape());
        assert_eq!(reversed, last.elements, "seed {seed}");
    }
}

#[test]
fn a_scatter_changes_a_computed_value_in_place_unless_it_has_another_reader() {
    let mut sketch = Sketch::default();
    let x = sketch.input(tensor(&[1.0f32, 2.0, 3.0], &[3]));
    let index = sketch.input(list(&[1]));
    let update = sketch.input(tensor(&[10.0f32], &[1]));
    let add = Op::ScatterElements { axis: 0, reduction: Some(Reduction::Sum) };
    let doubled = sketch.by(Op::Mul, x, 2.0);
    let once = sketch.op(add.clone(), &[doubled, index, update]);
    let twice = sketch.op(add, &[once, index, update]);

    assert_eq!(sketch.run(twice).to_vec(), [2.0, 24.0, 6.0]);
    assert_eq!(sketch.steps(twice)[1..], ["ScatterElements"; 2]);

    let change = sketch.op(Op::Sub, &[twice, once]);
    assert_eq!(sketch.run(change).to_vec(), [0.0, 10.0, 0.0]);
}
