//! Runs of elementwise operations are one step, with the bits of separate ones.

use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use crate::reference::{at, tabulate};
use crate::support::{Random, Sketch, noise};

#[test]
fn a_product_and_a_sum_are_one_pass_and_round_twice() {
    let (data, scale, shift) = (noise(1, &[300, 70]), noise(2, &[70]), noise(3, &[300, 1]));
    let mut s = Sketch::default();
    let x = s.input(data.clone());
    let y = s.with(Op::Mul, x, scale.clone());
    let y = s.with(Op::Add, y, shift.clone());
    assert_eq!(s.steps(y), ["Elementwise"]);
    let want = tabulate(data.shape(), |i| {
        f64::from(data[[i[0], i[1]]] * scale[[i[1]]] + shift[[i[0], 0]])
    });
    assert!(s.run(y) == want);
}

#[test]
fn what_is_read_elsewhere_or_is_stretched_is_a_step_of_its_own() {
    let mut s = Sketch::default();
    let (x, row) = (s.input(noise(1, &[8, 9])), s.input(noise(2, &[9])));
    let (shared, small) = (s.op(Op::Neg, &[x]), s.op(Op::Abs, &[row]));
    let (soft, scaled) =
        (s.op(Op::Softmax { axis: 1 }, &[shared]), s.op(Op::Mul, &[shared, small]));
    let y = s.op(Op::Sub, &[scaled, soft]);
    assert_eq!(s.steps(y), ["Map", "Map", "Softmax", "Elementwise"]);
}

/// Adds a random operation, through a mask or integers in some cases, and returns it with its value.
fn grow(s: &mut Sketch, random: &mut Random, known: &[(Value, Tensor)]) -> (Value, Tensor) {
    let ((a, left), (b, right)) = (&known[known.len() - 1], &known[random.below(known.len())]);
    let (value, function): (_, fn(f32, f32) -> f32) = match random.below(6) {
        0 => (s.op(Op::Add, &[*a, *b]), |a, b| a + b),
        1 => (s.op(Op::Sub, &[*b, *a]), |a, b| b - a),
        2 => (s.by(Op::Mul, *a, 0.75), |a, _| a * 0.75),
        3 => (s.op(Op::Abs, &[*a]), |a, _| a.abs()),
        4 => {
            let (less, negated) = (s.op(Op::Less, &[*a, *b]), s.op(Op::Neg, &[*a]));
            (s.op(Op::Where, &[less, negated, *b]), |a, b| if a < b { -a } else { b })
        }
        _ => {
            let whole = s.op(Op::Cast(ElementType::I64), &[*a]);
            let whole = s.op(Op::Cast(ElementType::F32), &[whole]);
            (s.op(Op::Sub, &[*a, whole]), |a, _| a - a as i64 as f32)
        }
    };
    (value, tabulate(left.shape(), |i| function(at(left, i) as f32, at(right, i) as f32).into()))
}

#[test]
fn random_runs_equal_plain_arithmetic() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    for seed in 0..40 {
        let (mut s, mut random) = (Sketch::default(), Random(seed));
        let shape = [[1, 1, 1], [3, 5, 7], [2, 70, 90], [1, 2, 9001]][random.below(4)];
        let data = noise(seed, &shape).permute(&[[0, 1, 2], [2, 0, 1]][random.below(2)]).unwrap();
        let mut known = vec![(s.input(data.clone()), data)];
        for _ in 0..[4, 30][random.below(2)] {
            known.push(grow(&mut s, &mut random, &known));
        }
        let (y, want) = &known[known.len() - 1];
        assert!(pool.install(|| s.run(*y)) == *want, "seed {seed}");
        assert!(known.len() > 5 || s.steps(*y) == ["Elementwise"], "seed {seed}");
    }
}
