//! Corners of the operators' definitions that are easy to get wrong.

use crate::build::{
    BFLOAT16, BOOL, DOUBLE, FLOAT, FLOAT16, INT32, Message, Net, STRING, UINT8, UINT16, UINT32,
    net, node, tensor,
};
use crate::support::{assert_gives, assert_mentions, assert_refused, floats, ramp, run};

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

fn cast(input: &str, output: &str, data_type: i64) -> Message {
    node("Cast", input, output).with_int("to", data_type)
}

/// A model that runs one node in another element type. The node reads `a` and `b`, which are cast
/// from the input and from the number `w`. Its result `c` is cast back to the output.
fn computed_in(data_type: i64, inner: Message, w: f32) -> Net {
    let nodes =
        [cast("x", "a", data_type), cast("w", "b", data_type), inner, cast("c", "y", FLOAT)];
    net(17, nodes).floats("w", &[1, 1], &[w])
}

#[test]
fn factors_and_counts_are_not_rounded_to_the_type_of_the_data() {
    let gemm = |alpha, beta| {
        node("Gemm", "a b a", "c").with_float("alpha", alpha).with_float("beta", beta)
    };
    let gives = |net, x, y| assert_gives(net, &floats(&[x], &[1, 1]), &[1, 1], &[y]);
    gives(computed_in(FLOAT16, gemm(1.0 / 3.0, -0.333), 1.0), 3000.0, 1.0);
    gives(computed_in(FLOAT16, gemm(131_072.0, 0.0), 0.25), 1.0, 32768.0);
    gives(computed_in(UINT32, gemm(5.0, -1.0), 1.0), 3.0, 12.0);
    // The nearest bf16 to 257 is 256.
    gives(computed_in(BFLOAT16, node("Mean", &"a ".repeat(257), "c"), 0.0), 255.0, 255.0);
}

#[test]
fn the_mode_of_a_dropout_may_come_through_identities() {
    let model = |mode: u8| {
        let nodes = [
            node("Identity", "given", "same"),
            node("Identity", "same", "mode"),
            node("Dropout", "x _ mode", "y"),
        ];
        net(17, nodes).initializer(tensor("given", BOOL, &[]).raw_data([mode]))
    };
    assert_gives(model(0), &ramp(&[2]), &[2], &[1.0, 2.0]);
    let dropped = run(&model(1), &floats(&[1.0; 64], &[64])).unwrap().to_vec();
    assert!(dropped.contains(&0.0) && dropped.contains(&2.0), "{dropped:?}");
}

#[test]
fn what_no_output_needs_needs_no_support() {
    let nodes = [
        node("Unheard", "x text", "dead"),
        cast("dead", "unread", STRING),
        node("MaxPool", "x", "y indices").with_ints("kernel_shape", &[2]),
        node("Abs", "indices", "unread_too"),
    ];
    let model = net(17, nodes).initializer(tensor("text", STRING, &[1]));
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

fn microsoft(op_type: &str, inputs: &str, outputs: &str) -> Message {
    node(op_type, inputs, outputs).in_domain("com.microsoft")
}

#[test]
fn a_bit_cast_sees_a_computed_half_as_a_half() {
    let nodes = [
        cast("x", "half", FLOAT16),
        node("Add", "half half", "sum"),
        node("Transpose", "sum", "moved"),
        node("BitCast", "moved", "bits").with_int("to", UINT16),
        cast("bits", "y", FLOAT),
    ];
    assert_gives(net(26, nodes), &ramp(&[3]), &[3], &[16384.0, 17408.0, 17920.0]);
}

#[test]
fn a_fused_gemm_takes_any_activation() {
    let gemm = |name| microsoft("FusedGemm", "x one", "y").with_text("activation", name);
    // The expected values are those of each activation's definition, at -1 and at 2.
    let cases = [
        (gemm("Gelu"), [-0.158_655_26, 1.954_499_7]),
        (gemm("Gelu").with_text("activation_approximate", "tanh"), [-0.158_808, 1.954_597_7]),
        (gemm("FastGelu"), [-0.158_808, 1.954_597_7]),
        (gemm("QuickGelu").with_float("activation_alpha", 1.0), [-0.268_941_43, 1.761_594_2]),
        (gemm("Swish"), [-0.268_941_43, 1.761_594_2]),
        (gemm("Mish"), [-0.303_401_47, 1.943_959]),
        (gemm("HardSwish"), [-0.333_333_34, 1.666_666_6]),
        (gemm("Clip").with_float("activation_max", 1.5), [-1.0, 1.5]),
    ];
    for (gemm, expected) in cases {
        let net = net(17, [gemm]).floats("one", &[1, 1], &[1.0]);
        assert_gives(net, &floats(&[-1.0, 2.0], &[2, 1]), &[2, 1], &expected);
    }
}

#[test]
fn a_stash_type_of_double_computes_in_doubles() {
    // The squares of these inputs overflow `f32`.
    let x = floats(&[1e30, -1e30, 7e30, -7e30], &[1, 2, 2]);
    let cases = [
        (node("LayerNormalization", "x gain gain", "y"), [4.0, 0.0, 4.0, 0.0]),
        (node("RMSNormalization", "x gain", "y"), [2.0, -3.0, 2.0, -3.0]),
        (
            node("GroupNormalization", "x gain gain", "y").with_int("num_groups", 1),
            [2.4, 1.6, 7.2, -1.2],
        ),
    ];
    for (norm, expected) in cases {
        let net = net(23, [norm.with_int("stash_type", DOUBLE)]).floats("gain", &[2], &[2.0, 3.0]);
        assert_gives(net, &x, &[1, 2, 2], &expected);
    }
}

#[test]
fn statistics_have_the_stash_type() {
    // The statistic is one third, rounded to the stash type.
    let types = [(FLOAT16, 0.333_251_95), (BFLOAT16, 0.333_984_38), (DOUBLE, 0.333_333_34)];
    for (stash, third) in types {
        let norms = [
            node("LayerNormalization", "x gain", "unread _ statistic"),
            node("SimplifiedLayerNormalization", "x gain", "unread statistic"),
        ];
        for norm in norms {
            let nodes = [
                norm.with_int("stash_type", stash).with_float("epsilon", 0.0),
                cast("statistic", "stashed", stash),
                // A comparison takes operands of one type, and has halves rounded.
                node("Equal", "statistic stashed", "agree"),
                node("Where", "agree statistic stashed", "same"),
                cast("same", "y", FLOAT),
            ];
            let net = net(17, nodes).floats("gain", &[2], &[1.0, 1.0]);
            assert_gives(net, &floats(&[3.0, -3.0], &[1, 2]), &[1, 1], &[third]);
        }
    }
}

/// A masked attention whose scores are all equal, so that it averages the values in `x` that it
/// sees.
fn averaging(mask_shape: &[i64], mask: &[i64]) -> Net {
    let attention = microsoft("MultiHeadAttention", "zeros zeros x _ mask", "y");
    net(17, [attention.with_int("num_heads", 1)])
        .floats("zeros", &[1, 2, 1], &[0.0; 2])
        .initializer(tensor("mask", INT32, mask_shape).int32_data(mask))
}

#[test]
fn a_mask_of_four_axes_is_cut_to_the_sequence() {
    let triangle = averaging(&[1, 1, 3, 3], &[1, 0, 0, 1, 1, 0, 1, 1, 1]);
    assert_gives(triangle, &ramp(&[1, 2, 1]), &[1, 2, 1], &[1.0, 1.5]);
}

#[test]
fn a_mask_of_no_known_form_is_refused() {
    let error = run(&averaging(&[2, 2], &[1; 4]), &ramp(&[1, 2, 1])).unwrap_err();
    assert_mentions(error, &["mask has shape [2, 2]", "[1, 2, 2]"]);
}

#[test]
fn quantised_products_take_scales_and_zero_points_by_row() {
    let with_operands = |nodes: Vec<Message>, dims: &[i64]| {
        net(21, [vec![cast("x", "a", UINT8)], nodes].concat())
            .floats("scales", dims, &[1.0, 4.0])
            .initializer(tensor("zeros", UINT8, dims).raw_data([0, 2]))
            .initializer(tensor("b", UINT8, &[2, 2]).raw_data([1, 2, 3, 4]))
            .initializer(tensor("zero", UINT8, &[]).raw_data([0]))
            .initializer(tensor("bias", INT32, &[2]).int32_data(&[10, 20]))
            .floats("one", &[], &[1.0])
    };
    // The rows [1, 2] and [3, 4] stand for [1, 2] and [4, 8].
    let product = node("QLinearMatMul", "a scales zeros b one zero one zero", "bytes");
    let scale_and_input_shapes: [(&[i64], &[usize]); 3] =
        [(&[2], &[2, 2]), (&[2, 1], &[2, 2]), (&[2, 1, 1], &[2, 1, 2])];
    for (dims, shape) in scale_and_input_shapes {
        let net = with_operands(vec![product.clone(), cast("bytes", "y", FLOAT)], dims);
        assert_gives(net, &ramp(shape), shape, &[7.0, 10.0, 28.0, 40.0]);
    }
    let gemm = microsoft("QGemm", "a scales zeros b one zero bias", "y");
    for (transposed, x) in [(0, [1.0, 2.0, 3.0, 4.0]), (1, [1.0, 3.0, 2.0, 4.0])] {
        let net = with_operands(vec![gemm.clone().with_int("transA", transposed)], &[2]);
        assert_gives(net, &floats(&x, &[2, 2]), &[2, 2], &[17.0, 30.0, 68.0, 120.0]);
    }
}

#[test]
fn an_inverse_needs_square_matrices() {
    let inverse = || net(17, [microsoft("Inverse", "x", "y")]);
    assert_gives(inverse(), &ramp(&[2, 2]), &[2, 2], &[-2.0, 1.0, 1.5, -0.5]);
    assert_gives(inverse(), &ramp(&[3, 0, 0]), &[3, 0, 0], &[]);
    let singular = run(&inverse(), &floats(&[1.0, 2.0, 2.0, 4.0], &[2, 2])).unwrap();
    assert!(singular.iter().all(|element| !element.is_finite()));
    assert_mentions(run(&inverse(), &ramp(&[2, 3])).unwrap_err(), &["[2, 3]"]);
}
