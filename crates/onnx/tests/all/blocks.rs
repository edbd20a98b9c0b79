//! ONNX Runtime's operators whose weights are quantised in blocks, against values worked by hand.

use crate::build::{Message, Net, net, node, tensor};
use crate::support::{assert_gives, assert_refused, floats};

const UINT8: i64 = 2;
const INT4: i64 = 22;

fn microsoft(op_type: &str, inputs: &str) -> Message {
    node(op_type, inputs, "y").in_domain("com.microsoft")
}

/// A product of four values with two columns of weights, in blocks of two.
fn product(op_type: &str, inputs: &str) -> Message {
    microsoft(op_type, inputs).with_int("K", 4).with_int("N", 2).with_int("block_size", 2)
}

/// A model of one node, with the levels 1 to 8 in `w` and a scale for each pair of them in `scales`.
fn with_weights(node: Message) -> Net {
    net(21, [node])
        .initializer(tensor("w", UINT8, &[2, 2]).raw_data([0x21, 0x43, 0x65, 0x87]))
        .floats("scales", &[2, 2], &[1.0, 2.0, 3.0, 4.0])
}

#[test]
fn matmul_n_bits_takes_zero_points_a_bias_and_an_accuracy_level() {
    let x = floats(&[127.0, 0.25, 0.0, -127.0], &[4]);
    let model = |node: Message| {
        with_weights(node)
            .initializer(tensor("packed", UINT8, &[2]).raw_data([0x10, 0x32]))
            .floats("fractions", &[4], &[0.5; 4])
            .floats("bias", &[2], &[1.0, 2.0])
    };
    let n_bits = |inputs: &str| product("MatMulNBits", inputs);

    assert_gives(model(n_bits("x w scales")), &x, &[2], &[125.5, -1144.5]);
    assert_gives(model(n_bits("x w scales packed _ bias")), &x, &[2], &[-633.5, -1392.0]);
    assert_gives(model(n_bits("x w scales fractions")), &x, &[2], &[-825.125, -2091.375]);
    // In int8, the 0.25 beside 127 becomes 0.
    let int8 = n_bits("x w scales").with_int("accuracy_level", 4);
    assert_gives(model(int8), &x, &[2], &[127.0, -1143.0]);
}

#[test]
fn gather_block_quantized_reads_bytes_and_4_bit_integers() {
    let gather = |table: &str| {
        let cast = node("Cast", "x", "indices").with_int("to", 7);
        let inputs = format!("{table} indices scales");
        net(21, [cast, microsoft("GatherBlockQuantized", &inputs).with_int("block_size", 2)])
            .floats("scales", &[2, 2], &[1.0, 2.0, 3.0, 4.0])
    };
    let bytes = [0x21, 0x43, 0x65, 0x87];
    let indices = floats(&[-1.0], &[1]);

    let unsigned = gather("w").initializer(tensor("w", UINT8, &[2, 2]).raw_data(bytes));
    assert_gives(unsigned, &indices, &[1, 4], &[-9.0, -6.0, -4.0, 0.0]);
    let signed = gather("w").initializer(tensor("w", INT4, &[2, 4]).raw_data(bytes));
    assert_gives(signed, &indices, &[1, 4], &[15.0, 18.0, 28.0, -32.0]);
}

#[test]
fn matmul_bnb4_has_its_first_code_in_the_high_nibble() {
    let bnb4 =
        |kind: i64| with_weights(product("MatMulBnb4", "x w scales").with_int("quant_type", kind));
    let x = floats(&[1.0, 0.0, 0.0, 10.0], &[1, 4]);
    assert_gives(bnb4(0), &x, &[1, 2], &[2.0 / 3.0 + 20.0, 0.5 + 10.0]);
    assert_gives(bnb4(1), &x, &[1, 2], &[-0.525_073 - 7.898_35, -0.273_15]);
    assert_refused(bnb4(2), &["quant_type is 2"]);

    let untransposed =
        product("MatMulBnb4", "x w scales").with_int("quant_type", 0).with_int("transB", 0);
    let second_row = floats(&[0.0, 1.0], &[1, 2]);
    assert_gives(with_weights(untransposed), &second_row, &[1, 4], &[0.5, 1.5, 0.0, 1.0]);
}

#[test]
fn a_table_of_bytes_is_gathered_only_by_rows() {
    let gather = microsoft("GatherBlockQuantized", "w indices scales").with_int("gather_axis", 1);
    assert_refused(with_weights(gather).ints("indices", &[0]), &["first axis"]);
}
