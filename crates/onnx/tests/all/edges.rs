//! Corners of the operators' definitions that are easy to get wrong.

use crate::build::{FLOAT, FLOAT16, Message, Net, net, node, tensor};
use crate::{assert_gives, assert_refused, floats, ramp};

#[test]
fn an_average_does_not_count_what_overhangs_the_padding() {
    let pool = node("AveragePool", "x", "y")
        .with_ints("kernel_shape", &[1, 3])
        .with_ints("strides", &[1, 2])
        .with_ints("pads", &[0, 1, 0, 1])
        .with_int("ceil_mode", 1)
        .with_int("count_include_pad", 1);
    // The windows are [0 1 2], [2 3 4] and [4 0].
    assert_gives(net(19, [pool]), &ramp(&[1, 1, 1, 4]), &[1, 1, 1, 3], &[1.0, 3.0, 2.0]);
}

#[test]
fn max_pool_keeps_a_nan_in_any_position() {
    let pool = node("MaxPool", "x", "y").with_ints("kernel_shape", &[2]).with_ints("strides", &[2]);
    let x = floats(&[f32::NAN, 5.0, 3.0, 4.0, 5.0, f32::NAN], &[1, 1, 6]);
    assert_gives(net(17, [pool]), &x, &[1, 1, 3], &[f32::NAN, 4.0, f32::NAN]);
}

#[test]
fn padded_zeros_take_part_in_a_max_pool() {
    let pool = node("MaxPool", "p", "y").with_ints("kernel_shape", &[1, 2]);
    let model = net(17, [node("Pad", "x pads", "p"), pool]).ints("pads", &[0, 0, 0, 1, 0, 0, 0, 1]);
    assert_gives(model, &floats(&[-3.0, -2.0], &[1, 1, 1, 2]), &[1, 1, 1, 3], &[0.0, -2.0, 0.0]);
}

#[test]
fn resize_with_empty_scales_follows_the_sizes() {
    let model = net(11, [node("Resize", "x empty empty sizes", "y")])
        .floats("empty", &[0], &[])
        .ints("sizes", &[1, 1, 1, 4]);
    assert_gives(model, &ramp(&[1, 1, 1, 2]), &[1, 1, 1, 4], &[1.0, 1.0, 2.0, 2.0]);
}

#[test]
fn resize_steps_by_the_scale_and_not_by_the_ratio_of_sizes() {
    let resize = node("Resize", "x _ scales", "y").with_text("mode", "linear");
    let model = net(17, [resize]).floats("scales", &[4], &[1.0, 1.0, 1.0, 1.5]);
    assert_gives(model, &ramp(&[1, 1, 1, 3]), &[1, 1, 1, 4], &[1.0, 1.5, 13.0 / 6.0, 17.0 / 6.0]);
}

#[test]
fn same_padding_counts_the_dilation() {
    // Each output adds two elements three apart, of [0 1 2 3 4 0 0] or of [0 0 1 2 3 4 0].
    for (mode, expected) in [("SAME_UPPER", [3., 5., 2., 3.]), ("SAME_LOWER", [2., 3., 5., 2.])] {
        let conv =
            node("Conv", "x w", "y").with_ints("dilations", &[3]).with_text("auto_pad", mode);
        let model = net(17, [conv]).floats("w", &[1, 1, 2], &[1.0, 1.0]);
        assert_gives(model, &ramp(&[1, 1, 4]), &[1, 1, 4], &expected);
    }
}

#[test]
fn groups_stay_apart_on_one_pixel() {
    let conv = node("Conv", "x w", "y").with_int("group", 2);
    let model = net(17, [conv]).floats("w", &[16, 2, 1, 1], &[1.0; 32]);
    assert_gives(model, &ramp(&[1, 4, 1, 1]), &[1, 16, 1, 1], &[[3.0; 8], [7.0; 8]].concat());
}

#[test]
fn a_product_over_no_terms_is_zero() {
    let model = net(17, [node("MatMul", "x w", "y")]).floats("w", &[0, 3], &[]);
    assert_gives(model, &ramp(&[2, 0]), &[2, 3], &[0.0; 6]);
}

#[test]
fn a_backward_slice_that_ends_after_its_start_is_empty() {
    let model = net(17, [node("Slice", "x start end _ step", "y")]);
    let model = model.ints("start", &[1]).ints("end", &[3]).ints("step", &[-1]);
    assert_gives(model, &ramp(&[4]), &[0], &[]);
}

const BOOL: i64 = 9;
const UINT32: i64 = 12;
const BFLOAT16: i64 = 16;

fn cast(from: &str, to: &str, of: i64) -> Message {
    node("Cast", from, to).with_int("to", of)
}

/// A node from `a` and `b` to `c` in another type, which are the floats `x`, `w` and `y`.
fn within(of: i64, inner: Message, w: f32) -> Net {
    let nodes = [cast("x", "a", of), cast("w", "b", of), inner, cast("c", "y", FLOAT)];
    net(17, nodes).floats("w", &[1, 1], &[w])
}

#[test]
fn factors_and_counts_are_not_rounded_to_the_type_of_the_data() {
    let gemm = |alpha, beta| {
        node("Gemm", "a b a", "c").with_float("alpha", alpha).with_float("beta", beta)
    };
    let gives = |net, x, y| assert_gives(net, &floats(&[x], &[1, 1]), &[1, 1], &[y]);
    gives(within(FLOAT16, gemm(1.0 / 3.0, -0.333), 1.0), 3000.0, 1.0);
    gives(within(FLOAT16, gemm(131_072.0, 0.0), 0.25), 1.0, 32768.0);
    gives(within(UINT32, gemm(5.0, -1.0), 1.0), 3.0, 12.0);
    // The nearest bf16 to 257 is 256.
    gives(within(BFLOAT16, node("Mean", &"a ".repeat(257), "c"), 0.0), 255.0, 255.0);
}

#[test]
fn the_mode_of_a_dropout_may_come_through_identities() {
    let model = |mode: u8| {
        let identities = [node("Identity", "given", "same"), node("Identity", "same", "mode")];
        let nodes = identities.into_iter().chain([node("Dropout", "x _ mode", "y")]);
        net(17, nodes).initializer(tensor("given", BOOL, &[]).bytes(9, [mode]))
    };
    assert_gives(model(0), &ramp(&[2]), &[2], &[1.0, 2.0]);
    let dropped = crate::run(&model(1), &floats(&[1.0; 64], &[64])).unwrap().to_vec();
    assert!(dropped.contains(&0.0) && dropped.contains(&2.0), "{dropped:?}");
}

#[test]
fn what_no_output_needs_needs_no_support() {
    let nodes = [
        node("Unheard", "x text", "dead"),
        cast("dead", "unread", 8),
        node("MaxPool", "x", "y indices").with_ints("kernel_shape", &[2]),
        node("Abs", "indices", "unread_too"),
    ];
    let model = net(17, nodes).initializer(tensor("text", 8, &[1]));
    assert_gives(model, &ramp(&[1, 1, 2]), &[1, 1, 1], &[2.0]);
}

#[test]
fn unread_outputs_still_put_an_old_batch_norm_in_training_mode() {
    let norm = node("BatchNormalization", "x p p p p", "y mean variance");
    let model = net(9, [norm]).floats("p", &[1], &[1.0]);
    assert_gives(model, &floats(&[10.0, 30.0], &[1, 1, 2]), &[1, 1, 2], &[0.0, 2.0]);
}

#[test]
fn attributes_for_tools_are_ignored() {
    let relu = |name| net(17, [node("Relu", "x", "y").with_text(name, "kept by a tool")]);
    assert_gives(relu("__note"), &ramp(&[2]), &[2], &[1.0, 2.0]);
    assert_refused(relu("_note"), &["_note"]);
}
