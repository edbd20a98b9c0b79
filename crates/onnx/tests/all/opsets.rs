//! Operators whose form or meaning changed between opsets.

use crate::build::{FLOAT, Message, function, net, node, tensor};
use crate::support::{assert_gives, assert_refused, floats, ramp};

#[test]
fn softmax_ran_over_all_trailing_axes_before_opset_13() {
    let zeros = floats(&[0.0; 8], &[1, 2, 4]);
    assert_gives(net(11, [node("Softmax", "x", "y")]), &zeros, &[1, 2, 4], &[0.125; 8]);
    assert_gives(net(13, [node("Softmax", "x", "y")]), &zeros, &[1, 2, 4], &[0.25; 8]);
    let along_1 = node("LogSoftmax", "x", "y").with_int("axis", 1);
    assert_gives(net(12, [along_1.clone()]), &zeros, &[1, 2, 4], &[0.125f32.ln(); 8]);
    assert_gives(net(13, [along_1]), &zeros, &[1, 2, 4], &[0.5f32.ln(); 8]);
}

#[test]
fn attributes_that_later_became_inputs() {
    let x = ramp(&[1, 4]);
    let check = |opset, node, shape: &[usize], expected: &[f32]| {
        assert_gives(net(opset, [node]), &x, shape, expected);
    };
    let unary = |op| node(op, "x", "y");
    check(10, unary("Clip").with_float("max", 2.0), &[1, 4], &[1., 2., 2., 2.]);
    let pad = unary("Pad").with_ints("pads", &[0, 1, 0, -3]).with_float("value", 9.0);
    check(10, pad, &[1, 2], &[9., 1.]);
    let slice = unary("Slice").with_ints("starts", &[-2]).with_ints("ends", &[i64::MAX]);
    check(9, slice.with_ints("axes", &[1]), &[1, 2], &[3., 4.]);
    check(9, node("TopK", "x", "y i").with_int("k", 2), &[1, 2], &[4., 3.]);
    let split = node("Split", "x", "rest y").with_int("axis", 1).with_ints("split", &[3, 1]);
    check(12, split, &[1, 1], &[4.]);
    check(12, unary("Squeeze"), &[4], &[1., 2., 3., 4.]);
    check(12, unary("Unsqueeze").with_ints("axes", &[-1]), &[1, 4, 1], &[1., 2., 3., 4.]);
    check(12, unary("ReduceSum").with_ints("axes", &[1]).with_int("keepdims", 0), &[1], &[10.]);
    check(17, unary("ReduceMean").with_ints("axes", &[1]), &[1, 1], &[2.5]);
    assert_refused(net(18, [unary("ReduceMean").with_ints("axes", &[1])]), &["axes", "opset 18"]);
}

#[test]
fn upsample_and_the_first_resize() {
    let x = ramp(&[1, 1, 1, 2]);
    let doubled = [1., 1., 1., 2.];
    let upsample = node("Upsample", "x", "y").with_floats("scales", &doubled);
    assert_gives(net(7, [upsample]), &x, &[1, 1, 1, 4], &[1., 1., 2., 2.]);
    for (opset, op) in [(9, "Upsample"), (10, "Resize")] {
        let model = net(opset, [node(op, "x s", "y").with_text("mode", "linear")]);
        assert_gives(model.floats("s", &[4], &doubled), &x, &[1, 1, 1, 4], &[1., 1.5, 2., 2.]);
    }
    let mixed = net(10, [node("Resize", "x s", "y")]).floats("s", &[4], &[1., 1., 2., 0.6]);
    assert_gives(mixed, &ramp(&[1, 1, 1, 4]), &[1, 1, 2, 2], &[1., 3., 1., 3.]);
}

#[test]
fn the_dropout_mask_was_a_float_before_opset_10() {
    let nodes = [node("Dropout", "x", "kept mask"), node("Add", "kept mask", "y")];
    assert_gives(net(7, nodes), &ramp(&[2]), &[2], &[2., 3.]);
}

#[test]
fn group_norm_scaled_whole_groups_in_opset_18() {
    let norm = node("GroupNormalization", "x scale bias", "y").with_int("num_groups", 2);
    let model = net(18, [norm.with_float("epsilon", 0.0)]);
    let model = model.floats("scale", &[2], &[1., 2.]).floats("bias", &[2], &[0., 10.]);
    assert_gives(model, &ramp(&[1, 4, 1]), &[1, 4, 1], &[-1., 1., 8., 12.]);
}

#[test]
fn gemm_takes_any_rank_from_opset_29() {
    let gemm = node("Gemm", "x b c", "y").with_int("transA", 1).with_float("alpha", 2.0);
    let model = || net(29, [gemm.clone()]).floats("b", &[2, 1], &[1., 10.]).floats("c", &[], &[1.]);
    assert_gives(model(), &ramp(&[2]), &[1], &[43.]);
    assert_gives(model(), &ramp(&[2, 2, 2]), &[2, 2, 1], &[63., 85., 151., 173.]);
}

#[test]
fn constants_in_every_spelling() {
    let seven = tensor("", FLOAT, &[1]).float_data(&[7.0]);
    let nodes = [
        node("Constant", "", "shape").with_ints("value_ints", &[2]),
        node("ConstantOfShape", "shape", "sevens").with_tensor("value", seven),
        node("Constant", "", "list").with_floats("value_floats", &[10., 20.]),
        node("Constant", "", "half").with_float("value_float", 0.5),
        node("Sum", "x sevens list half", "y"),
    ];
    assert_gives(net(13, nodes), &ramp(&[2]), &[2], &[18.5, 29.5]);
}

fn call(name: &str, input: &str, output: &str) -> Message {
    node(name, input, output).in_domain("local")
}

#[test]
fn functions_are_inlined_with_their_attributes() {
    let leak = node("LeakyRelu", "t", "out").with_float_reference("alpha", "slope");
    let flip = function("Flip", &[node("Neg", "in", "t"), leak]);
    let calls = [call("Flip", "x", "t").with_float("slope", 0.5), call("Flip", "t", "y")];
    assert_gives(net(17, calls).function(flip), &floats(&[4., -100.], &[2]), &[2], &[2., -1.]);
}

#[test]
fn a_recursive_function_is_refused() {
    let model = net(17, [call("Again", "x", "y")]);
    assert_refused(model.function(function("Again", &[call("Again", "in", "out")])), &["cycle"]);
}
