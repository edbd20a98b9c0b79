//! Helpers that build small graphs and tensors, and check what the graphs compute.

use std::fmt::Debug;

use bandwise_graph::{Error, Graph, Model, Op, Options, Outputs, Port, Value};
use bandwise_storage::Element;
use bandwise_tensor::{AnyTensor, Tensor};

/// A reshape in which a size of 0 stands for the input's.
pub(crate) const RESHAPE: Op = Op::Reshape { zero_copies: true };

/// A tensor with these elements, in row-major order.
pub(crate) fn tensor<T: Element>(values: &[T], shape: &[usize]) -> Tensor<T> {
    Tensor::from_slice(values, shape).unwrap()
}

/// A vector of integers, such as a shape or a list of axes.
pub(crate) fn list(values: &[i64]) -> Tensor<i64> {
    tensor(values, &[values.len()])
}

/// A tensor whose elements are 0, 1, 2 and so on.
pub(crate) fn ramp(shape: &[usize]) -> Tensor {
    let len: usize = shape.iter().product();
    let values = (0..len).map(|index| index as f32).collect();
    Tensor::from_vec(values, shape).unwrap()
}

/// A linear congruential generator, with Knuth's constants. The field is its state.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    /// The next number from 0 up to, but not including, `bound`.
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        // The high bits are the most random.
        (self.0 >> 33) as usize % bound
    }

    /// One of these choices.
    pub(crate) fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }
}

/// A tensor of seeded values between -1 and 1.
pub(crate) fn noise(seed: u64, shape: &[usize]) -> Tensor {
    let mut random = Random(seed);
    let len: usize = shape.iter().product();
    let values = (0..len).map(|_| random.below(20001) as f32 / 1e4 - 1.0).collect();
    Tensor::from_vec(values, shape).unwrap()
}

/// Asserts that two tensors agree to within the rounding of a few `f32` operations.
#[track_caller]
pub(crate) fn assert_close(got: &Tensor, want: &Tensor) {
    assert_eq!(got.shape(), want.shape());
    for (index, (got, want)) in got.to_vec().into_iter().zip(want.to_vec()).enumerate() {
        let tolerance = 2e-5 * (1.0 + want.abs());
        assert!((got - want).abs() <= tolerance, "element {index} is {got}, not {want}");
    }
}

/// Asserts that a result is an error whose message has all these words.
#[track_caller]
pub(crate) fn assert_mentions<T: Debug>(result: Result<T, Error>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}

/// A graph together with the tensors for its inputs.
#[derive(Clone, Default)]
pub(crate) struct Sketch {
    pub(crate) graph: Graph,
    pub(crate) inputs: Vec<(String, AnyTensor)>,
}

impl Sketch {
    /// Adds an input that is fed this tensor. Inputs are named `x0`, `x1` and so on.
    pub(crate) fn input(&mut self, tensor: impl Into<AnyTensor>) -> Value {
        let name = format!("x{}", self.inputs.len());
        let tensor = tensor.into();
        let value = self.graph.input(Port::new(&name, tensor.element_type())).unwrap();
        self.inputs.push((name, tensor));
        value
    }

    /// Adds a node, and returns its first output.
    pub(crate) fn op(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Value {
        self.graph.apply(op, inputs).unwrap()
    }

    /// Applies `op` to a value and a constant.
    pub(crate) fn with(&mut self, op: Op, x: Value, constant: impl Into<AnyTensor>) -> Value {
        let constant = self.graph.constant(constant);
        self.op(op, &[x, constant])
    }

    /// Applies `op` to a value and a number.
    pub(crate) fn by(&mut self, op: Op, x: Value, number: f32) -> Value {
        self.with(op, x, Tensor::scalar(number))
    }

    pub(crate) fn transpose(&mut self, x: Value, order: &[usize]) -> Value {
        self.op(Op::Transpose(order.to_vec()), &[x])
    }

    /// Cuts a value into parts of these sizes.
    pub(crate) fn split(&mut self, x: Value, axis: isize, sizes: &[i64]) -> Vec<Value> {
        let inputs = [Some(x), Some(self.graph.constant(list(sizes)))];
        self.graph.node("split", Op::Split { axis, parts: sizes.len() }, &inputs).unwrap()
    }

    /// A model whose outputs are named `y0`, `y1` and so on.
    pub(crate) fn model(&self, outputs: &[Value], options: Options) -> Result<Model, Error> {
        let mut graph = self.graph.clone();
        for (position, &value) in outputs.iter().enumerate() {
            graph.output(&format!("y{position}"), value)?;
        }
        Model::new(graph, options)
    }

    /// The inputs' tensors with their names, as a run takes them.
    pub(crate) fn feed(&self) -> impl Iterator<Item = (&str, &AnyTensor)> {
        self.inputs.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// Computes these values with the default options.
    pub(crate) fn try_run(&self, outputs: &[Value]) -> Result<Outputs, Error> {
        self.model(outputs, Options::new())?.run(self.feed())
    }

    /// Computes one `f32` value with the default options.
    #[track_caller]
    pub(crate) fn run(&self, output: Value) -> Tensor {
        let outputs = self.try_run(&[output]).unwrap();
        outputs.tensor("y0").unwrap().clone()
    }

    /// The kinds of the steps that compute `output`.
    pub(crate) fn steps(&self, output: Value) -> Vec<String> {
        let model = self.model(&[output], Options::new()).unwrap();
        let steps = model.profile(self.feed()).unwrap();
        steps.iter().map(|step| step.kind().to_owned()).collect()
    }
}

/// Runs one node with the first `fed` of its inputs given at run time and the rest as constants.
pub(crate) fn try_node(op: &Op, inputs: &[AnyTensor], fed: usize) -> Result<Vec<AnyTensor>, Error> {
    let mut sketch = Sketch::default();
    let mut values = Vec::new();
    for (position, tensor) in inputs.iter().cloned().enumerate() {
        let value =
            if position < fed { sketch.input(tensor) } else { sketch.graph.constant(tensor) };
        values.push(Some(value));
    }
    let outputs = sketch.graph.node("tested", op.clone(), &values)?;
    Ok(sketch.try_run(&outputs)?.into_iter().map(|(_, tensor)| tensor).collect())
}

/// The outputs of one node, which must be the same whichever of its inputs are constants.
#[track_caller]
pub(crate) fn outputs_of(op: impl Into<Op>, inputs: &[AnyTensor]) -> Vec<AnyTensor> {
    let op = op.into();
    let folded = try_node(&op, inputs, 0).unwrap();
    for fed in 1..=inputs.len() {
        assert_eq!(try_node(&op, inputs, fed).unwrap(), folded, "{op:?} with {fed} inputs fed");
    }
    folded
}

/// The first of the [`outputs_of`] one node, as a typed tensor. The inputs may differ in type.
macro_rules! node {
    ($op:expr $(, $input:expr)*) => {
        $crate::support::outputs_of($op, &[$($input.clone().into()),*])
            .remove(0)
            .into_typed()
            .unwrap()
    };
}
pub(crate) use node;
