//! Networks whose lengths change from call to call, spelled out as an exporter would write them.

use bandwise::ElementType::{Bool, F32, I64};
use bandwise::graph::op::{Conv, Loop, Pool, Recurrent, Reduce, Reduction};
use bandwise::graph::{Op, Port, Value};
use bandwise::prelude::*;

use crate::support::{Result, noise};

/// The sizes of a transformer.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub(crate) layers: usize,
    pub(crate) heads: usize,
    pub(crate) width: usize,
}

impl Sizes {
    pub(crate) fn head_width(self) -> usize {
        self.width / self.heads
    }
}

pub(crate) const DECODER: Sizes = Sizes { layers: 12, heads: 8, width: 512 };
pub(crate) const ENCODER: Sizes = Sizes { layers: 6, heads: 12, width: 384 };
pub(crate) const LINE_HEIGHT: usize = 32;
pub(crate) const ROW_LEN: usize = 64;

/// A feed-forward layer is this many times as wide as its transformer.
const EXPANSION: usize = 4;
const RESHAPE: Op = Op::Reshape { zero_copies: true };

/// A transformer that appends its keys and values to the inputs `past0`, `past1` and so on.
pub(crate) fn decoder() -> Result<Model> {
    transformer(DECODER, |graph, cache, new| {
        let past = graph.input(Port::new(format!("past{cache}"), F32))?;
        let present = graph.apply(Op::Concat { axis: 2 }, &[past, new])?;
        graph.output(&format!("present{cache}"), present)?;
        Ok(present)
    })
}

/// A transformer whose tokens attend only to each other.
pub(crate) fn encoder() -> Result<Model> {
    transformer(ENCODER, |_, _, new| Ok(new))
}

/// A transformer over the input `x`. `with_past` is given the number of a cache and the new keys or
/// values, and returns all those that are to be attended to.
fn transformer(
    sizes: Sizes,
    with_past: impl Fn(&mut Graph, usize, Value) -> Result<Value>,
) -> Result<Model> {
    let mut graph = Graph::new();
    let mut x = graph.input(Port::new("x", F32))?;
    for layer in 0..sizes.layers {
        let queries = project_to_heads(&mut graph, x, sizes)?;
        let keys = project_to_heads(&mut graph, x, sizes)?;
        let keys = with_past(&mut graph, 2 * layer, keys)?;
        let values = project_to_heads(&mut graph, x, sizes)?;
        let values = with_past(&mut graph, 2 * layer + 1, values)?;

        let attended = attend(&mut graph, queries, keys, values, sizes)?;
        let attended = linear(&mut graph, attended, sizes.width, sizes.width)?;
        x = add_and_normalise(&mut graph, x, attended, sizes.width)?;

        let hidden = linear(&mut graph, x, sizes.width, EXPANSION * sizes.width)?;
        let hidden = graph.apply(Activation::Relu, &[hidden])?;
        let hidden = linear(&mut graph, hidden, EXPANSION * sizes.width, sizes.width)?;
        x = add_and_normalise(&mut graph, x, hidden, sizes.width)?;
    }
    graph.output("y", x)?;
    Ok(Model::new(graph, Options::new())?)
}

fn linear(graph: &mut Graph, x: Value, inputs: usize, outputs: usize) -> Result<Value> {
    let weights = graph.constant(noise(&[inputs, outputs])?);
    let bias = graph.constant(noise(&[outputs])?);
    let product = graph.apply(Op::MatMul, &[x, weights])?;
    Ok(graph.apply(Op::Add, &[product, bias])?)
}

/// Projects `[batch, tokens, width]` to `[batch, heads, tokens, head width]`.
fn project_to_heads(graph: &mut Graph, x: Value, sizes: Sizes) -> Result<Value> {
    let projected = linear(graph, x, sizes.width, sizes.width)?;
    let split = reshape_tokens(graph, projected, &[sizes.heads, sizes.head_width()])?;
    Ok(graph.apply(Op::Transpose(vec![0, 2, 1, 3]), &[split])?)
}

/// Gives each token of `[batch, tokens, ..]` another shape. The graph reads the first two sizes
/// from the shape of `x`.
fn reshape_tokens(graph: &mut Graph, x: Value, token_shape: &[usize]) -> Result<Value> {
    let mut sizes = Vec::new();
    for axis in 0..2i64 {
        let shape = graph.apply(Op::Shape { start: 0, end: isize::MAX }, &[x])?;
        let index = graph.constant(Tensor::scalar(axis));
        let size = graph.apply(Op::Gather { axis: 0 }, &[shape, index])?;
        let new_axis = list(graph, 0);
        sizes.push(graph.apply(Op::Unsqueeze, &[size, new_axis])?);
    }
    for &size in token_shape {
        sizes.push(list(graph, size as i64));
    }
    let shape = graph.apply(Op::Concat { axis: 0 }, &sizes)?;
    Ok(graph.apply(RESHAPE, &[x, shape])?)
}

/// A constant list of one integer.
fn list(graph: &mut Graph, integer: i64) -> Value {
    graph.constant(Tensor::from([integer]))
}

fn attend(
    graph: &mut Graph,
    queries: Value,
    keys: Value,
    values: Value,
    sizes: Sizes,
) -> Result<Value> {
    let keys = graph.apply(Op::MatrixTranspose, &[keys])?;
    let scores = graph.apply(Op::MatMul, &[queries, keys])?;
    let divisor = graph.constant(Tensor::scalar((sizes.head_width() as f32).sqrt()));
    let scores = graph.apply(Op::Div, &[scores, divisor])?;
    let weights = graph.apply(Op::Softmax { axis: -1 }, &[scores])?;
    let attended = graph.apply(Op::MatMul, &[weights, values])?;
    let by_token = graph.apply(Op::Transpose(vec![0, 2, 1, 3]), &[attended])?;
    reshape_tokens(graph, by_token, &[sizes.width])
}

/// A residual connection, and a layer norm that is spelled out as arithmetic.
fn add_and_normalise(graph: &mut Graph, x: Value, update: Value, width: usize) -> Result<Value> {
    let mean_op = Op::Reduce(Reduction::Mean, Reduce::new());
    let last_axis = list(graph, -1);
    let two = graph.constant(Tensor::scalar(2.0f32));
    let epsilon = graph.constant(Tensor::scalar(1e-5f32));
    let scale = graph.constant(Tensor::<f32>::ones(&[width])?);
    let bias = graph.constant(noise(&[width])?);

    let sum = graph.apply(Op::Add, &[x, update])?;
    let mean = graph.apply(mean_op.clone(), &[sum, last_axis])?;
    let centred = graph.apply(Op::Sub, &[sum, mean])?;
    let squares = graph.apply(Op::Pow, &[centred, two])?;
    let variance = graph.apply(mean_op, &[squares, last_axis])?;
    let variance = graph.apply(Op::Add, &[variance, epsilon])?;
    let deviation = graph.apply(Op::Sqrt, &[variance])?;
    let normalised = graph.apply(Op::Div, &[centred, deviation])?;
    let scaled = graph.apply(Op::Mul, &[normalised, scale])?;
    Ok(graph.apply(Op::Add, &[scaled, bias])?)
}

/// A reader of the input `line`: convolutions, an LSTM along the line, and a class for each column.
pub(crate) fn line_reader() -> Result<Model> {
    const CHANNELS: [usize; 5] = [3, 32, 64, 128, 128];
    const STATE_LEN: usize = 128;
    const LSTM_GATES: usize = 4;
    const CLASSES: usize = 96;

    let mut graph = Graph::new();
    let mut x = graph.input(Port::new("line", F32))?;
    let mut height = LINE_HEIGHT;
    let mut channels = CHANNELS[0];
    for &outputs in &CHANNELS[1..] {
        let weights = graph.constant(noise(&[outputs, channels, 3, 3])?);
        x = graph.apply(Op::Conv(Conv::new().padding(1)), &[x, weights])?;
        x = graph.apply(Activation::Relu, &[x])?;
        // Only the first two pools make the line narrower.
        let window = if height > LINE_HEIGHT / 4 { [2, 2] } else { [2, 1] };
        x = graph.apply(Op::MaxPool(Pool::new().size(window).strides(window)), &[x])?;
        height /= 2;
        channels = outputs;
    }

    let columns = graph.apply(Op::MoveAxis { from: -1, to: 0 }, &[x])?;
    let columns = reshape_tokens(&mut graph, columns, &[channels * height])?;
    let gates = linear(&mut graph, columns, channels * height, LSTM_GATES * STATE_LEN)?;
    let weights = graph.constant(noise(&[1, LSTM_GATES * STATE_LEN, STATE_LEN])?);
    let lstm = Op::Recurrent(Recurrent::new());
    let states = graph.node("lstm", lstm, &[Some(gates), Some(weights)])?[0];
    let classes = linear(&mut graph, states, STATE_LEN, CLASSES)?;
    graph.output("classes", classes)?;
    Ok(Model::new(graph, Options::new())?)
}

/// A loop that takes ever more of the input `rows`, and gives the mean of their squares each time.
pub(crate) fn prefix_loop(iterations: usize) -> Result<Model> {
    let mut body = Graph::new();
    let counter = body.input(Port::new("counter", I64))?;
    let condition = body.input(Port::new("condition", Bool))?;
    let rows = body.input(Port::new("rows", F32))?;
    let zero = list(&mut body, 0);
    let one = list(&mut body, 1);
    let end = body.apply(Op::Add, &[counter, one])?;
    let prefix = body.apply(Op::Slice, &[rows, zero, end])?;
    let squares = body.apply(Op::Mul, &[prefix, prefix])?;
    let mean = body.apply(Op::Reduce(Reduction::Mean, Reduce::new()), &[squares, zero])?;
    body.output("goes_on", condition)?;
    body.output("mean", mean)?;

    let mut graph = Graph::new();
    let rows = graph.input(Port::new("rows", F32))?;
    let count = graph.constant(Tensor::scalar(iterations as i64));
    let means =
        graph.node("loop", Op::Loop(Loop::new(body, 0)), &[Some(count), None, Some(rows)])?;
    graph.output("means", means[0])?;
    Ok(Model::new(graph, Options::new())?)
}
