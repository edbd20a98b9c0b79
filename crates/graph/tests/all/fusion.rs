//! A sequence of elementwise operations is one step, with the bits of separate ones.

use bandwise_graph::{Op, Value};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use crate::reference::{at, tabulate};
use crate::support::{Random, Sketch, noise};

#[test]
fn a_product_and_a_sum_are_one_pass_and_round_twice() {
    let data = noise(1, &[300, 70]);
    let scale = noise(2, &[70]);
    let shift = noise(3, &[300, 1]);
    let mut sketch = Sketch::default();
    let x = sketch.input(data.clone());
    let scaled = sketch.with(Op::Mul, x, scale.clone());
    let y = sketch.with(Op::Add, scaled, shift.clone());
    assert_eq!(sketch.steps(y), ["Elementwise"]);

    let want = tabulate(data.shape(), |index| {
        let row = index[0];
        let column = index[1];
        f64::from(data[[row, column]] * scale[[column]] + shift[[row, 0]])
    });
    assert!(sketch.run(y) == want);
}

#[test]
fn what_is_read_elsewhere_or_is_stretched_is_a_step_of_its_own() {
    let mut sketch = Sketch::default();
    let x = sketch.input(noise(1, &[8, 9]));
    let row = sketch.input(noise(2, &[9]));
    let shared = sketch.op(Op::Neg, &[x]);
    let stretched = sketch.op(Op::Abs, &[row]);
    let softmax = sketch.op(Op::Softmax { axis: 1 }, &[shared]);
    let product = sketch.op(Op::Mul, &[shared, stretched]);
    let y = sketch.op(Op::Sub, &[product, softmax]);
    assert_eq!(sketch.steps(y), ["Map", "Map", "Softmax", "Elementwise"]);
}

/// A value of a graph, with the elements that it should have.
struct Expected {
    value: Value,
    elements: Tensor,
}

/// Adds a random operation on the last of the `earlier` values, which may read any other too. Some
/// of the operations go through a mask or through integers.
fn add_random_operation(
    sketch: &mut Sketch,
    random: &mut Random,
    earlier: &[Expected],
) -> Expected {
    let last = &earlier[earlier.len() - 1];
    let other = random.pick(earlier);
    let expect = |value: Value, function: fn(f32, f32) -> f32| {
        let elements = tabulate(last.elements.shape(), |index| {
            function(at(&last.elements, index) as f32, at(&other.elements, index) as f32).into()
        });
        Expected { value, elements }
    };

    let a = last.value;
    let b = other.value;
    match random.below(8) {
        0 => expect(sketch.op(Op::Add, &[a, b]), |a, b| a + b),
        1 => expect(sketch.op(Op::Sub, &[b, a]), |a, b| b - a),
        2 => expect(sketch.by(Op::Mul, a, 0.75), |a, _| a * 0.75),
        3 => expect(sketch.op(Op::Abs, &[a]), |a, _| a.abs()),
        4 => expect(sketch.op(Activation::LeakyRelu(0.25), &[a]), |a, _| a.max(a * 0.25)),
        5 => expect(sketch.op(Op::Sub, &[a, b]), |a, b| a - b),
        6 => {
            let is_less = sketch.op(Op::Less, &[a, b]);
            let negated = sketch.op(Op::Neg, &[a]);
            let selected = sketch.op(Op::Where, &[is_less, negated, b]);
            expect(selected, |a, b| if a < b { -a } else { b })
        }
        _ => {
            let integer = sketch.op(Op::Cast(ElementType::I64), &[a]);
            let truncated = sketch.op(Op::Cast(ElementType::F32), &[integer]);
            expect(sketch.op(Op::Sub, &[a, truncated]), |a, _| a - a as i64 as f32)
        }
    }
}

#[test]
fn random_sequences_equal_plain_arithmetic() {
    const SHORT: usize = 4;
    const LONG: usize = 30;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    for seed in 0..40 {
        let mut random = Random(seed);
        let shape = *random.pick(&[[1, 1, 1], [3, 5, 7], [2, 70, 90], [1, 2, 9001]]);
        let order = *random.pick(&[[0, 1, 2], [2, 0, 1]]);
        let operations = *random.pick(&[SHORT, LONG]);

        let mut sketch = Sketch::default();
        let data = noise(seed, &shape).permute(&order).unwrap();
        let mut values = vec![Expected { value: sketch.input(data.clone()), elements: data }];
        for _ in 0..operations {
            values.push(add_random_operation(&mut sketch, &mut random, &values));
        }

        let result = &values[operations];
        assert!(pool.install(|| sketch.run(result.value)) == result.elements, "seed {seed}");
        // A long sequence may have more terms than one step takes.
        if operations == SHORT {
            assert_eq!(sketch.steps(result.value), ["Elementwise"], "seed {seed}");
        }
    }
}
