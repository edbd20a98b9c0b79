//! Mistakes get errors that say where they are and what they are.

use std::fmt::Debug;

use bandwise_graph::op::{
    Blocks, Conv, ConvTranspose, GroupNorm, PadMode, Pool, Reduce, Reduction, Resize, TopK,
};
use bandwise_graph::{Error, Graph, Model, Op, Options, Port};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::support::{RESHAPE, Random, Sketch, list, ramp, tensor, try_node};

#[track_caller]
fn assert_mentions<T: Debug>(result: Result<T, Error>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}

fn floats(shape: &[usize]) -> AnyTensor {
    ramp(shape).into()
}

fn integers(values: &[i64]) -> AnyTensor {
    list(values).into()
}

#[test]
fn a_node_is_named_with_its_fault() {
    let image = || floats(&[1, 3, 8, 8]);
    let cases = [
        (
            Op::Conv(Conv::new()),
            vec![image(), floats(&[3, 5, 1, 1])],
            "3 channels, but its weights expect 5",
        ),
        (Op::Conv(Conv::new().groups(0)), vec![image(), floats(&[3, 3, 1, 1])], "0 groups"),
        (Op::Conv(Conv::new()), vec![image(), floats(&[3, 3, 1, 1]), floats(&[2])], "bias"),
        (Op::MaxPool(Pool::new().size([1, 1]).strides([0, 0])), vec![image()], "stride"),
        (Op::Gather { axis: 0 }, vec![image(), integers(&[77])], "77"),
        (Op::Gather { axis: 4 }, vec![image(), integers(&[0])], "axis 4"),
        (Op::GatherNd { batch_axes: 0 }, vec![image(), integers(&[0, -4])], "-4"),
        (Op::Tile, vec![image(), integers(&[1, 1, 1 << 22, 1 << 22])], "allocate"),
        (Op::Expand, vec![image(), integers(&[1 << 62, 1, 1, 1])], "too large"),
        (RESHAPE, vec![image(), integers(&[5, -1])], "[1, 3, 8, 8]"),
        (Op::Add, vec![image(), floats(&[3])], "[3]"),
        (Op::Add, vec![image(), integers(&[3])], "mix f32 and i64"),
        (Op::Add, vec![image()], "needs 2"),
        (Op::Exp, vec![integers(&[3])], "holds i64"),
        (Op::MatMul, vec![image(), floats(&[7, 2])], "7 rows"),
        (Op::Concat { axis: 0 }, vec![image(), floats(&[3])], "cannot join"),
        (Op::Transpose(vec![0, 1, 2, 2]), vec![image()], "[0, 1, 2, 2]"),
        (Op::TopK(TopK::new()), vec![image(), integers(&[9])], "k is 9"),
        (Op::Range, vec![integers(&[0]), integers(&[5]), integers(&[0])], "step of 0"),
    ];
    for (op, inputs, cause) in cases {
        for fed in 0..=inputs.len() {
            assert_mentions(try_node(&op, &inputs, fed), &["tested", cause]);
        }
    }
}

#[test]
fn inputs_and_outputs_are_checked() {
    let mut s = Sketch::default();
    let x = s.graph.input(Port::new("x", ElementType::F32).with_shape([1, 3])).unwrap();
    let y = s.op(Op::Neg, &[x]);
    let (model, good) = (s.model(&[y], Options::new()).unwrap(), ramp(&[1, 3]));
    assert_mentions(model.run([("pixels", &good)]), &["pixels", "x: f32 [1, 3]"]);
    assert_mentions(model.run(s.feed()), &["\"x\" is missing"]);
    assert_mentions(model.run([("x", &good), ("x", &good)]), &["twice"]);
    assert_mentions(model.run([("x", &ramp(&[3, 1]))]), &["[3, 1]", "[1, 3]"]);
    assert_mentions(model.run([("x", &tensor(&[1u8; 3], &[1, 3]))]), &["u8", "f32"]);
    assert_mentions(
        model.run_into([("x", &good)], [("y0", ramp(&[3]).view_mut())]),
        &["y0", "[3]"],
    );
    assert_mentions(
        model.run_into([("x", &good)], [("y0", list(&[0; 3]).view_mut())]),
        &["y0", "i64"],
    );
    assert_mentions(
        model.run([("x", &good)]).unwrap().tensor::<f32>("y"),
        &["no output \"y\"", "y0"],
    );
}

#[test]
fn graphs_are_checked() {
    let (mut graph, port) = (Graph::new(), Port::new("x", ElementType::F32));
    let foreign = Graph::new().constant(Tensor::scalar(1.0f32));
    let x = graph.input(port.clone()).unwrap();
    assert_mentions(graph.input(port), &["two inputs"]);
    assert_mentions(graph.apply(Op::Neg, &[foreign]), &["another graph"]);
    assert_mentions(Model::new(graph.clone(), Options::new()), &["no outputs"]);
    graph.output("y", x).unwrap();
    assert_mentions(graph.output("y", x), &["two outputs"]);
}

/// Odd shapes and extreme integers may work or fail, but alike at compile time and at run time.
#[test]
fn nonsense_never_panics() {
    const NUMBERS: [i64; 9] = [0, 1, 1, 2, -1, -3, 1 << 50, i64::MAX, i64::MIN];
    let mut random = Random(7);
    for _ in 0..4000 {
        let axis = NUMBERS[random.below(9)] as isize;
        let amount = axis.unsigned_abs();
        let ops = [
            (RESHAPE, "fi"),
            (Op::Flatten { axis }, "f"),
            (Op::Squeeze, "fi"),
            (Op::Unsqueeze, "fi"),
            (Op::Expand, "fi"),
            (Op::Tile, "fi"),
            (Op::Slice, "fiiii"),
            (Op::Split { axis, parts: 2 }, "fi"),
            (Op::Concat { axis }, "ff"),
            (Op::Gather { axis }, "fi"),
            (Op::GatherElements { axis }, "fi"),
            (Op::GatherNd { batch_axes: amount }, "fi"),
            (Op::ScatterNd(None), "fif"),
            (Op::Triangle { upper: false }, "fi"),
            (Op::Range, "iii"),
            (Op::Shape { start: axis, end: axis / 2 }, "f"),
            (Op::Pad(PadMode::Reflect), "fi"),
            (Op::Resize(Resize::new().axes([axis])), "ff"),
            (Op::DepthToSpace(Blocks::new().size(amount)), "f"),
            (Op::Conv(Conv::new().padding(amount)), "ff"),
            (Op::ConvTranspose(ConvTranspose::new().strides([amount])), "ff"),
            (Op::AveragePool(Pool::new().size([2]).padding(amount)), "f"),
            (Op::GroupNorm(GroupNorm::new().groups(amount)), "fff"),
            (Op::Reduce(Reduction::Mean, Reduce::new()), "fi"),
            (Op::TopK(TopK::new().axis(axis)), "fi"),
            (Op::Softmax { axis }, "f"),
            (Op::MatMul, "ff"),
            (Op::MatMul, "ii"),
        ];
        let (op, kinds) = &ops[random.below(ops.len())];
        let mut input = |kind| match kind {
            'f' => floats(
                &(0..random.below(5))
                    .map(|_| [0, 1, 1, 2, 2, 3][random.below(6)])
                    .collect::<Vec<_>>(),
            ),
            _ => integers(
                &(0..[0, 1, 1, 1, 2][random.below(5)])
                    .map(|_| NUMBERS[random.below(9)])
                    .collect::<Vec<_>>(),
            ),
        };
        let inputs: Vec<_> = kinds.chars().map(&mut input).collect();
        let shape =
            |fed| try_node(op, &inputs, fed).ok().map(|outputs| outputs[0].shape().to_vec());
        assert_eq!(shape(0), shape(inputs.len()), "{op:?} on {inputs:?}");
    }
}
