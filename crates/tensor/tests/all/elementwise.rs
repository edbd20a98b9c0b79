//! Elementwise operations, broadcasting, and the reuse of storage.

use bandwise_storage::{bf16, f16};
use bandwise_tensor::prelude::*;
use bandwise_tensor::{Binary, Error, Executor, Unary};
use proptest::prelude::*;

use crate::support::{
    Random, assert_close, assert_refused, assert_same_bits, config, element_at, however_run,
};

/// The shape of a result, and those of two operands that broadcast to it.
#[derive(Clone, Debug)]
struct Shapes {
    result: Vec<usize>,
    left: Vec<usize>,
    right: Vec<usize>,
}

fn shapes() -> impl Strategy<Value = Shapes> {
    // Each axis draws one of four numbers, of which two make it a broadcast axis of one operand.
    const LEFT_BROADCASTS: u8 = 0;
    const RIGHT_BROADCASTS: u8 = 1;

    let len = prop_oneof![1 => Just(0), 20 => 1..6usize, 5 => 15..40usize];
    (prop::collection::vec((len, 0..4u8), 0..4), 0..2usize).prop_map(|(axes, dropped_axes)| {
        let mut shapes = Shapes { result: Vec::new(), left: Vec::new(), right: Vec::new() };
        for (axis, (len, draw)) in axes.into_iter().enumerate() {
            shapes.result.push(len);
            shapes.left.push(if draw == LEFT_BROADCASTS { 1 } else { len });
            let right_lacks_axis = axis < dropped_axes && draw != LEFT_BROADCASTS;
            if !right_lacks_axis {
                shapes.right.push(if draw == RIGHT_BROADCASTS { 1 } else { len });
            }
        }
        shapes
    })
}

/// Applies `function` to each pair of broadcast elements, in a plain loop.
fn combined(
    shape: &[usize],
    left: &Tensor,
    right: &Tensor,
    function: impl Fn(f32, f32) -> f32,
) -> Tensor {
    Tensor::from_fn(shape, |index| function(element_at(left, index), element_at(right, index)))
        .unwrap()
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn arithmetic_broadcasts_on_both_sides(shapes in shapes(), which in 0..6usize, seed: u64) {
        use Binary::{Add, Div, Max, Min, Mul, Sub};

        let random = &mut Random(seed);
        let left = random.tensor(&shapes.left);
        let right = random.tensor(&shapes.right);
        let function = [Add, Sub, Mul, Div, Min, Max][which];
        let plain = |a: f32, b: f32| [a + b, a - b, a * b, a / b, a.min(b), a.max(b)][which];
        let expected = combined(&shapes.result, &left, &right, plain);

        let operands = [&left, &right];
        let found = however_run(random, operands, |[a, b]| a.combine(function, b));
        assert_same_bits(&found, &expected);
        let found = however_run(random, operands, |[a, b]| a.combine_owned(function, b));
        assert_same_bits(&found, &expected);
        let found = however_run(random, operands, |[a, b]| a.combine_with_owned(b, plain));
        assert_same_bits(&found, &expected);
    }

    #[test]
    fn masks_and_clamps_broadcast(shapes in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let left = random.tensor(&shapes.left);
        let right = random.tensor(&shapes.right);
        let found = however_run(random, [&left, &right], |[a, b]| {
            let mask = a.less(&b)? | !b.greater_or_equal(-1.0)?;
            mask.choose(a.clamp(&b, 1.5)?, b.map(|b| b * 3.0)?)
        });
        let plain = |a: f32, b: f32| if a < b || b < -1.0 { a.max(b).min(1.5) } else { b * 3.0 };
        assert_same_bits(&found, &combined(&shapes.result, &left, &right, plain));
    }

    #[test]
    fn functions_and_casts_give_the_same_bits(shapes in shapes(), which in 0..4usize, seed: u64) {
        let random = &mut Random(seed);
        let input = random.tensor(&shapes.result);
        let functions = [Unary::Exp, Unary::Log, Activation::Gelu.into(), Activation::Silu.into()];
        let function = functions[which];
        let found = however_run(random, [&input], |[x]| x.apply(function));
        assert_same_bits(&however_run(random, [&input], |[x]| x.apply_owned(function)), &found);

        let halves = however_run(random, [&input], |[x]| x.cast::<f16>());
        let expected =
            Tensor::from_fn(input.shape(), |index| f16::from_f32(element_at(&input, index)));
        assert_same_bits(&halves, &expected.unwrap());
    }
}

#[test]
fn each_named_function_is_the_one_that_it_says() {
    let x = Tensor::from([-7.0f32, -1.3, -0.2, 0.0, 0.6, 2.5, 7.0]);
    let check = |found: Result<Tensor, Error>, plain: fn(f64) -> f64| {
        let expected = x.iter().map(|&x| plain(x.into())).collect();
        assert_close(&found.unwrap(), &expected, 1e-6);
    };
    check(x.exp(), f64::exp);
    check((x.abs().unwrap() + 1.0).log(), |x| x.abs().ln_1p());
    check(x.abs().unwrap().sqrt(), |x| x.abs().sqrt());
    check(x.sin(), f64::sin);
    check(x.cos(), f64::cos);
    check(x.tanh(), f64::tanh);
    check(x.floor(), f64::floor);
    check(x.ceil(), f64::ceil);
    check(x.round(), f64::round_ties_even);
    check(x.pow(3.0), |x| x * x * x);
    check(x.sigmoid(), |x| 1.0 / (1.0 + (-x).exp()));
    check(x.silu(), |x| x / (1.0 + (-x).exp()));
    check(x.relu(), |x| x.max(0.0));
    check(x.relu6(), |x| x.clamp(0.0, 6.0));
    check(x.leaky_relu(0.25), |x| x.max(x / 4.0));
    check(x.hard_sigmoid(), |x| (x / 6.0 + 0.5).clamp(0.0, 1.0));
    check(x.hard_swish(), |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0));
    check(x.gelu_tanh(), |x| {
        x / 2.0 * (1.0 + (0.797_884_560_8 * (x + 0.044_715 * x * x * x)).tanh())
    });
    let one = Tensor::scalar(1.0f32);
    assert_close(&one.erf().unwrap(), &Tensor::scalar(0.842_700_792_9), 1e-7);
    assert_close(&one.gelu().unwrap(), &Tensor::scalar(0.841_344_746_1), 1e-7);
}

#[test]
fn an_owned_left_operand_gives_its_storage_to_the_result() {
    let row = Tensor::from([1.0f32, 2.0]);
    let left = Tensor::from([[1.0f32, 2.0], [3.0, 4.0]]).transpose(0, 1).unwrap();
    let address = left.view().as_ptr();
    let mut result = 10.0 - -((left - &row) * 2.0);
    result /= 2.0;
    assert_eq!(result.view().as_ptr(), address);
    assert_eq!(result, Tensor::from([[5.0, 6.0], [6.0, 7.0]]));
}

#[test]
fn shared_or_smaller_left_operands_are_left_alone() {
    let original = Tensor::from([1, 2]);
    assert_eq!(original.clone() + &original, Tensor::from([2, 4]));
    assert_eq!(7 % &original, Tensor::from([0, 1]));
    let mut copy = original.clone();
    copy += &original;
    assert_eq!(copy.to_vec(), [2, 4]);
    assert_eq!(original.to_vec(), [1, 2]);
    assert_eq!(original * Tensor::from([[1], [10]]), Tensor::from([[1, 2], [10, 20]]));
}

#[test]
fn results_keep_their_operands_order_in_memory() {
    let image = Tensor::<f32>::zeros(&[2, 3, 4, 5]).unwrap().to_channels_last().unwrap();
    let per_channel = Tensor::zeros(&[3, 1, 1]).unwrap();
    assert_eq!((&per_channel + &image).strides(), [60, 1, 15, 3]);
    assert_eq!(image.cast::<bf16>().unwrap().strides(), [60, 1, 15, 3]);
}

#[test]
fn views_of_the_callers_slice_have_the_same_methods() {
    let data = [1.0f32, -2.0, 3.0, -4.0];
    let view = View::from_slice(&data, &[2, 2]).unwrap();
    assert_eq!(view.relu().unwrap().to_vec(), [1.0, 0.0, 3.0, 0.0]);
    assert_eq!(view.matmul(&view).unwrap().to_vec(), [-5.0, 6.0, -9.0, 10.0]);
}

#[test]
fn mismatches_name_the_operation_and_the_shapes() {
    let matrix = Tensor::from([[1, 2, 3]]);
    let mut pair = Tensor::from([1, 2]);
    assert_refused(matrix.try_sub(&pair), &["sub: [1, 3] and [2]"]);
    assert_refused(pair.sqrt(), &["Sqrt", "i32"]);
    assert_refused(
        Executor::new().copy(matrix.view(), pair.view_mut()),
        &["copy", "[1, 3]", "[2]"],
    );
}

#[test]
#[should_panic = "add: [3] and [2] do not broadcast"]
fn operators_panic_with_the_methods_message() {
    let _ = Tensor::from([1, 2, 3]) + Tensor::from([1, 2]);
}
