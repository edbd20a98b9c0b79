//! Views, concats and outputs share memory without changing a value.

use bandwise_graph::op::{Conv, CumSum};
use bandwise_graph::{Op, Options, Value};
use bandwise_simd::Activation;
use bandwise_tensor::Tensor;

use crate::reference::{self, at, moved, tabulate};
use crate::support::{RESHAPE, Random, Sketch, assert_close, list, noise, ramp};

#[test]
fn producers_write_straight_into_nested_concats_and_the_output() {
    let mut s = Sketch::default();
    let x = s.input(ramp(&[2, 3]));
    let [a, b, c] = [1.0, 2.0, 3.0].map(|number| s.by(Op::Add, x, number));
    let inner = s.op(Op::Concat { axis: 1 }, &[a, b]);
    let (inner, c) = (s.with(RESHAPE, inner, list(&[4, 3])), s.transpose(c, &[1, 0]));
    let c = s.with(RESHAPE, c, list(&[3, 2, 1]));
    let inner = s.with(RESHAPE, inner, list(&[3, 4, 1]));
    let y = s.op(Op::Concat { axis: 1 }, &[c, inner]);
    let want = [3, 6, 1, 2, 3, 2, 4, 7, 3, 4, 4, 5, 5, 8, 6, 5, 6, 7].map(|value| value as f32);
    assert_eq!(s.run(y).to_vec(), want);

    let both = s.op(Op::Concat { axis: 1 }, &[a, b]);
    let (flat, last) =
        (s.with(RESHAPE, both, list(&[1, 12])), s.with(RESHAPE, c, list(&[1, 3, 2])));
    let flat = s.with(RESHAPE, flat, list(&[1, 6, 2]));
    let y = s.op(Op::Concat { axis: 1 }, &[flat, last]);
    assert_eq!(s.steps(y), ["Combine"; 3]);
    let summary = s.model(&[y], Options::new()).unwrap().compile([("x0", [2, 3])]).unwrap();
    assert_eq!(summary.workspace_bytes(), 0);
}

#[test]
fn a_detector_head_decodes_in_one_pass() {
    let (data, weights) = (noise(1, &[1, 4, 3, 5]), noise(2, &[12, 4, 1, 1]));
    let mut s = Sketch::default();
    let x = s.input(data.clone());
    let y = s.with(Op::Conv(Conv::new()), x, weights.clone());
    let y = s.with(RESHAPE, y, list(&[1, 2, 6, 3, 5]));
    let y = s.transpose(y, &[0, 1, 3, 4, 2]);
    let y = s.op(Activation::Sigmoid, &[y]);
    let parts = s.split(y, 4, &[2, 4]);
    let sizes = s.by(Op::Pow, parts[0], 2.0);
    let y = s.op(Op::Concat { axis: 4 }, &[sizes, parts[1]]);
    let y = s.with(RESHAPE, y, list(&[1, -1, 6]));

    let raw = reference::conv(&data, &weights, 1, 0);
    let want = tabulate(&[1, 30, 6], |index| {
        let cell = [0, index[1] / 15 * 6 + index[2], index[1] % 15 / 5, index[1] % 5];
        reference::sigmoid(at(&raw, &cell)).powi(if index[2] < 2 { 2 } else { 1 })
    });
    assert_close(&s.run(y), &want);
    assert_eq!(s.steps(y)[1..], ["Elementwise"]);
}

#[test]
fn joined_columns_have_the_bits_of_plain_arithmetic() {
    // One block, many blocks with narrow parts, and blocks whose parts are all wide.
    for [anchors, cells, width] in [[1, 1, 2], [3, 2000, 2], [2, 90, 700]] {
        let data = noise(1, &[cells, anchors, 2 * width + 40]).permute(&[1, 0, 2]).unwrap();
        let (grid, scales) = (noise(2, &[cells, width]), noise(3, &[anchors, 1, 1]));
        let mut s = Sketch::default();
        let (x, scale) = (s.input(data.clone()), s.input(scales.clone()));
        let parts = s.split(x, 2, &[width as i64, width as i64, 40]);
        let centres = s.by(Op::Mul, parts[0], 2.0);
        let centres = s.with(Op::Add, centres, grid.clone());
        let sizes = s.op(Op::Neg, &[parts[1]]);
        let sizes = s.op(Op::Mul, &[sizes, sizes]);
        let sizes = s.op(Op::Sub, &[scale, sizes]);
        let y = s.op(Op::Concat { axis: 2 }, &[sizes, parts[2], centres]);
        assert_eq!(s.steps(y), ["Elementwise"]);

        let want = tabulate(data.shape(), |index| {
            let (anchor, cell, column) = (index[0], index[1], index[2]);
            let x = |column: usize| data[[anchor, cell, column]];
            f64::from(match column.checked_sub(width + 40) {
                Some(column) => x(column) * 2.0 + grid[[cell, column]],
                None if column >= width => x(column + width),
                None => scales[[anchor, 0, 0]] - x(column + width) * x(column + width),
            })
        });
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        assert!(pool.install(|| s.run(y)) == want);
    }
}

#[test]
fn a_long_line_of_steps_reuses_its_memory() {
    let mut s = Sketch::default();
    let x = s.input(ramp(&[4, 16]));
    let y = (0..500).fold(x, |y, _| s.op(Op::Softmax { axis: 1 }, &[y]));
    let summary = s.model(&[y], Options::new()).unwrap().compile([("x0", [4, 16])]).unwrap();
    assert_eq!((summary.steps().len(), summary.workspace_bytes()), (500, 2 * 256));
}

#[test]
fn outputs_may_be_inputs_constants_or_each_other() {
    let mut s = Sketch::default();
    let (x, constant) = (s.input(ramp(&[3])), s.graph.constant(ramp(&[2])));
    let y = s.op(Op::Neg, &[x]);
    let outputs = s.try_run(&[y, x, constant, y]).unwrap();
    let values: Vec<_> =
        outputs.iter().map(|(_, tensor)| tensor.typed::<f32>().unwrap().to_vec()).collect();
    assert_eq!(
        values,
        [&[-0.0, -1.0, -2.0][..], &[0.0, 1.0, 2.0], &[0.0, 1.0], &[-0.0, -1.0, -2.0]]
    );
}

/// Adds a random node on tensors of rank 3, and returns it with its value.
fn grow(s: &mut Sketch, random: &mut Random, known: &[(Value, Tensor)]) -> (Value, Tensor) {
    let (x, data) = known[known.len() - 1 - random.below(known.len().min(4))].clone();
    let (shape, axis) = (data.shape(), random.below(3));
    let mut partner = |fits: &dyn Fn(&[usize]) -> bool| {
        let fitting: Vec<_> = known.iter().filter(|(_, other)| fits(other.shape())).collect();
        fitting[random.below(fitting.len())].clone()
    };
    let (same, beside) = (
        partner(&|other| other == shape),
        partner(&|other| moved(other, axis, shape[axis]) == shape),
    );
    match random.below(9) {
        0 => {
            let order = [[1, 0, 2], [0, 2, 1], [2, 0, 1]][axis];
            (s.transpose(x, &order), data.permute(&order).unwrap())
        }
        1 => {
            let mut sizes = shape.to_vec();
            sizes.swap(axis, (axis + 1) % 3);
            let wanted = list(&sizes.iter().map(|&size| size as i64).collect::<Vec<_>>());
            (s.with(RESHAPE, x, wanted), data.reshape(&sizes).unwrap())
        }
        2 if shape[axis] > 1 => {
            let part = s.split(x, axis as isize, &[1, shape[axis] as i64 - 1])[1];
            (part, data.narrow(axis, 1..shape[axis]).unwrap())
        }
        3 => {
            let bounds = [-1, i64::MIN, axis as i64, -1].map(|one| s.graph.constant(list(&[one])));
            (s.op(Op::Slice, &[&[x][..], &bounds].concat()), data.flip(axis).unwrap())
        }
        4 | 5 if data.len() < 200 => (
            s.op(Op::Concat { axis: axis as isize }, &[beside.0, x]),
            reference::concat(&[&beside.1, &data], axis),
        ),
        6 => {
            let sums = tabulate(shape, |index| {
                (0..=index[axis]).map(|k| at(&data, &moved(index, axis, k))).sum()
            });
            (s.with(Op::CumSum(CumSum::new()), x, Tensor::scalar(axis as i64)), sums)
        }
        7 => (s.op(Op::Sub, &[x, same.0]), reference::zip(&data, &same.1, |a, b| a - b)),
        _ => (s.by(Op::Add, x, 1.0), reference::map(&data, |x| x + 1.0)),
    }
}

#[test]
fn random_graphs_of_views_and_concats_agree_with_copying() {
    for seed in 0..500 {
        let (mut s, mut random) = (Sketch::default(), Random(seed));
        let data = ramp(&[3, 2, 4]).permute(&[[0, 1, 2], [2, 0, 1]][random.below(2)]).unwrap();
        let mut known = vec![(s.input(data.clone()), data)];
        for _ in 0..12 {
            known.push(grow(&mut s, &mut random, &known));
        }
        let chosen = [&known[12], &known[random.below(13)]];
        let outputs = s.try_run(&chosen.map(|(value, _)| *value)).unwrap();
        for (at, (_, want)) in chosen.into_iter().enumerate() {
            assert_eq!(outputs[at].typed::<f32>().unwrap(), want, "seed {seed}");
        }

        // The same into tensors that lie backwards in memory.
        let model = s.model(&[chosen[0].0], Options::new()).unwrap();
        let reversed: Vec<_> = chosen[0].1.shape().iter().rev().copied().collect();
        let mut room = Tensor::<f32>::zeros(&reversed).unwrap();
        let view = room.view_mut().permute(&[2, 1, 0]).unwrap().flip(1).unwrap();
        model.run_into(s.feed(), [("y0", view)]).unwrap();
        assert_eq!(room.permute(&[2, 1, 0]).unwrap().flip(1).unwrap(), chosen[0].1, "seed {seed}");
    }
}
