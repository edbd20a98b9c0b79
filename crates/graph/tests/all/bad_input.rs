//! Mistakes get errors that say where they are and what they are.

use bandwise_graph::op::{
    Blocks, Conv, ConvTranspose, GroupNorm, PadMode, Pool, Reduce, Reduction, Resize, TopK,
};
use bandwise_graph::shaped::ShapedGraph;
use bandwise_graph::{Graph, Model, Op, Options, Port};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::support::{RESHAPE, Random, Sketch, assert_mentions, list, ramp, tensor, try_node};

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
    let mut sketch = Sketch::default();
    let x = sketch.graph.input(Port::new("x", ElementType::F32).with_shape([1, 3])).unwrap();
    let y = sketch.op(Op::Neg, &[x]);
    let model = sketch.model(&[y], Options::new()).unwrap();
    let good = ramp(&[1, 3]);

    assert_mentions(model.run([("pixels", &good)]), &["pixels", "x: f32 [1, 3]"]);
    // The sketch has no tensor for `x`, which was added to its graph directly.
    assert_mentions(model.run(sketch.feed()), &["\"x\" is missing"]);
    assert_mentions(model.run([("x", &good), ("x", &good)]), &["twice"]);
    assert_mentions(model.run([("x", &ramp(&[3, 1]))]), &["[3, 1]", "[1, 3]"]);
    assert_mentions(model.run([("x", &tensor(&[1u8; 3], &[1, 3]))]), &["u8", "f32"]);

    let mut wrong_shape = ramp(&[3]);
    let result = model.run_into([("x", &good)], [("y0", wrong_shape.view_mut())]);
    assert_mentions(result, &["y0", "[3]"]);
    let mut wrong_type = list(&[0; 3]);
    let result = model.run_into([("x", &good)], [("y0", wrong_type.view_mut())]);
    assert_mentions(result, &["y0", "i64"]);

    let outputs = model.run([("x", &good)]).unwrap();
    assert_mentions(outputs.tensor::<f32>("y"), &["no output \"y\"", "y0"]);
    assert_mentions(model.trace([("x", &good)], 0, |_, _| {}), &["workers, not 0"]);
}

#[test]
fn graphs_are_checked() {
    let mut graph = Graph::new();
    let port = Port::new("x", ElementType::F32);
    let foreign = Graph::new().constant(Tensor::scalar(1.0f32));
    let x = graph.input(port.clone()).unwrap();
    assert_mentions(graph.input(port), &["two inputs"]);
    assert_mentions(graph.apply(Op::Neg, &[foreign]), &["another graph"]);
    assert_mentions(Model::new(graph.clone(), Options::new()), &["no outputs"]);
    graph.output("y", x).unwrap();
    assert_mentions(graph.output("y", x), &["two outputs"]);
}

/// Integers that are likely to be out of range as sizes, axes and indices, and a few that are not.
const AWKWARD_INTEGERS: [i64; 9] = [0, 1, 1, 2, -1, -3, 1 << 50, i64::MAX, i64::MIN];

/// What one input of an operation holds.
#[derive(Clone, Copy)]
enum Operand {
    Floats,
    Integers,
}

impl Operand {
    /// A small tensor of floats, perhaps empty, or a short list of awkward integers.
    fn random_tensor(self, random: &mut Random) -> AnyTensor {
        match self {
            Self::Floats => {
                let rank = random.below(5);
                let shape: Vec<usize> =
                    (0..rank).map(|_| *random.pick(&[0, 1, 1, 2, 2, 3])).collect();
                floats(&shape)
            }
            Self::Integers => {
                let len = *random.pick(&[0, 1, 1, 1, 2]);
                let values: Vec<i64> = (0..len).map(|_| *random.pick(&AWKWARD_INTEGERS)).collect();
                integers(&values)
            }
        }
    }
}

/// Operations whose options are made of `axis`, each with what its inputs hold.
fn operations(axis: isize) -> Vec<(Op, &'static [Operand])> {
    use Operand::{Floats, Integers};

    let amount = axis.unsigned_abs();
    vec![
        (RESHAPE, &[Floats, Integers]),
        (Op::Flatten { axis }, &[Floats]),
        (Op::Squeeze, &[Floats, Integers]),
        (Op::Unsqueeze, &[Floats, Integers]),
        (Op::Expand, &[Floats, Integers]),
        (Op::Tile, &[Floats, Integers]),
        (Op::Slice, &[Floats, Integers, Integers, Integers, Integers]),
        (Op::Split { axis, parts: 2 }, &[Floats, Integers]),
        (Op::Concat { axis }, &[Floats, Floats]),
        (Op::Gather { axis }, &[Floats, Integers]),
        (Op::GatherElements { axis }, &[Floats, Integers]),
        (Op::GatherNd { batch_axes: amount }, &[Floats, Integers]),
        (Op::ScatterNd(None), &[Floats, Integers, Floats]),
        (Op::Triangle { upper: false }, &[Floats, Integers]),
        (Op::Range, &[Integers, Integers, Integers]),
        (Op::Shape { start: axis, end: axis / 2 }, &[Floats]),
        (Op::Pad(PadMode::Reflect), &[Floats, Integers]),
        (Op::Resize(Resize::new().axes([axis])), &[Floats, Floats]),
        (Op::DepthToSpace(Blocks::new().size(amount)), &[Floats]),
        (Op::Conv(Conv::new().padding(amount)), &[Floats, Floats]),
        (Op::ConvTranspose(ConvTranspose::new().strides([amount])), &[Floats, Floats]),
        (Op::AveragePool(Pool::new().size([2]).padding(amount)), &[Floats]),
        (Op::GroupNorm(GroupNorm::new().groups(amount)), &[Floats, Floats, Floats]),
        (Op::Reduce(Reduction::Mean, Reduce::new()), &[Floats, Integers]),
        (Op::TopK(TopK::new().axis(axis)), &[Floats, Integers]),
        (Op::Softmax { axis }, &[Floats]),
        (Op::MatMul, &[Floats, Floats]),
        (Op::MatMul, &[Integers, Integers]),
    ]
}

/// Odd shapes and extreme integers may work or fail, but alike at compile time and at run time.
#[test]
fn nonsense_never_panics() {
    let mut random = Random(7);
    for _ in 0..4000 {
        let axis = *random.pick(&AWKWARD_INTEGERS) as isize;
        let operations = operations(axis);
        let (op, operands) = random.pick(&operations);
        let inputs: Vec<_> =
            operands.iter().map(|operand| operand.random_tensor(&mut random)).collect();

        let output_shape = |fed| {
            let outputs = try_node(op, &inputs, fed).ok()?;
            Some(outputs[0].shape().to_vec())
        };
        assert_eq!(output_shape(0), output_shape(inputs.len()), "{op:?} on {inputs:?}");
    }
}

#[test]
fn a_shaped_graph_goes_on_after_a_refused_node() {
    let mut graph = ShapedGraph::new(&Options::new()).unwrap();
    let x = graph.input("x", ElementType::F32, &[2, 3]).unwrap();
    assert_mentions(graph.node("square", Op::MatMul, &[Some(x), Some(x)]), &["square", "MatMul"]);
    assert_eq!(graph.graph().nodes().len(), 0);

    let transposed = graph.node("transposed", Op::MatrixTranspose, &[Some(x)]).unwrap()[0];
    assert_eq!(graph.shape(transposed), [3, 2]);
}
