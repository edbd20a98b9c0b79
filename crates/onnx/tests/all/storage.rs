//! The ways in which a file can hold its weights and lay out its graph.

use crate::build::{
    BFLOAT16, BOOL, DOUBLE, FLOAT, FLOAT16, INT8, INT64, Message, UINT32, field, little_endian,
    message, net, node, port, sparse_tensor, tensor,
};
use crate::support::{assert_gives, assert_refused, ramp};

/// Checks that a constant named `w` of two elements has these values.
#[track_caller]
fn assert_holds(constant: Message, expected: [f32; 2]) {
    let nodes = [node("Cast", "w", "wide").with_int("to", FLOAT), node("Mul", "x wide", "y")];
    let model = net(17, nodes).initializer(constant);
    assert_gives(model, &ramp(&[1]), &[2], &expected);
}

#[test]
fn elements_in_each_of_their_fields() {
    let w = |data_type| tensor("w", data_type, &[2]);
    assert_holds(w(FLOAT).float_data(&[1.5, -2.0]), [1.5, -2.0]);
    assert_holds(
        w(FLOAT).bytes(field::TENSOR_FLOAT_DATA, little_endian(&[1.5])).float_data(&[-2.0]),
        [1.5, -2.0],
    );
    assert_holds(
        w(INT64).bytes(field::TENSOR_INT64_DATA, message().varint(300).varint(-2i64 as u64)),
        [300.0, -2.0],
    );
    assert_holds(w(INT8).int32_data(&[-128, 5]), [-128.0, 5.0]);
    assert_holds(w(BOOL).raw_data([0, 1]), [0.0, 1.0]);
    assert_holds(
        w(DOUBLE).bytes(field::TENSOR_DOUBLE_DATA, [0.25f64, 8.0].map(f64::to_le_bytes).concat()),
        [0.25, 8.0],
    );
    assert_holds(w(UINT32).ints(field::TENSOR_UINT64_DATA, &[1 << 31, 1]), [2_147_483_648.0, 1.0]);
}

#[test]
fn half_weights_are_bit_patterns_in_the_integer_field() {
    assert_holds(tensor("w", FLOAT16, &[2]).int32_data(&[0x3e00, 0xc400]), [1.5, -4.0]);
    assert_holds(tensor("w", BFLOAT16, &[2]).int32_data(&[0x3fc0, 0xc080]), [1.5, -4.0]);
}

#[test]
fn a_half_precision_convolution() {
    let nodes = [
        node("Cast", "x", "half").with_int("to", FLOAT16),
        node("Conv", "half w", "result"),
        node("Cast", "result", "y").with_int("to", FLOAT),
    ];
    let weights = tensor("w", FLOAT16, &[1, 2, 1, 1]).int32_data(&[0x3e00, 0xc400]);
    assert_gives(net(17, nodes).initializer(weights), &ramp(&[1, 2, 1, 1]), &[1; 4], &[-6.5]);
}

#[test]
fn weights_that_are_read_in_several_pieces() {
    // A piece is 4 MiB, so the last nine of these floats are in a second one.
    let values = ramp(&[(1 << 20) + 9]).to_vec();
    let model = net(17, [node("Gather", "w indices", "y")])
        .ints("indices", &[0, (1 << 20) - 1, 1 << 20, -1]);
    let expected = [1.0, 1_048_576.0, 1_048_577.0, 1_048_585.0];
    assert_gives(model.floats("w", &[values.len() as i64], &values), &ramp(&[1]), &[4], &expected);
}

#[test]
fn sparse_initializers() {
    let model = |indices: Message| {
        let values = tensor("w", FLOAT, &[2]).float_data(&[5.0, 6.0]);
        let sparse = sparse_tensor(values, indices, &[2, 2]);
        net(17, [node("Mul", "x w", "y")]).graph_field(field::GRAPH_SPARSE_INITIALIZER, sparse)
    };
    let indices = |dims, values| tensor("", INT64, dims).int64_data(values);
    for indices in [indices(&[2], &[1, 2]), indices(&[2, 2], &[0, 1, 1, 0])] {
        assert_gives(model(indices), &ramp(&[1]), &[2, 2], &[0.0, 5.0, 6.0, 0.0]);
    }
    assert_refused(model(indices(&[2], &[1, 4])), &["\"w\"", "index 4"]);
}

#[test]
fn an_initializer_that_is_listed_as_an_input_need_not_be_given() {
    let model = net(9, [node("Add", "x w", "y")]).floats("w", &[], &[10.0]);
    assert_gives(
        model.graph_field(field::GRAPH_INPUT, port("w", FLOAT, None)),
        &ramp(&[1]),
        &[1],
        &[11.0],
    );
}

#[test]
fn the_last_of_two_initializers_with_one_name_counts() {
    let model = net(17, [node("Add", "x w", "y")]).floats("w", &[], &[10.0]);
    assert_gives(model.floats("w", &[], &[20.0]), &ramp(&[1]), &[1], &[21.0]);
}

#[test]
fn nodes_out_of_order_and_sizes_of_minus_one() {
    let model = net(17, [node("Add", "t x", "y"), node("Mul", "x x", "t")]).input_shape(&[-1]);
    assert_gives(model, &ramp(&[3]), &[3], &[2.0, 6.0, 12.0]);
}

#[test]
fn initializers_keep_their_names() {
    let model = net(17, [node("Mul", "x scale", "t"), node("Add", "t bias", "y")]);
    let model = model.floats("scale", &[], &[2.0]).floats("bias", &[], &[1.0]);
    let graph = bandwise_onnx::from_bytes(&model.encode()).unwrap();
    assert_eq!(graph.weights().map(|(name, _)| name).collect::<Vec<_>>(), ["bias", "scale"]);
}
