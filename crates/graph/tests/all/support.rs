//! A terse way to write small graphs, and to look at what they compute.

use bandwise_graph::{Error, Graph, Model, Op, Options, Outputs, Port, Value};
use bandwise_storage::Element;
use bandwise_tensor::{AnyTensor, Tensor};

pub(crate) const RESHAPE: Op = Op::Reshape { zero_copies: true };

pub(crate) fn tensor<T: Element>(values: &[T], shape: &[usize]) -> Tensor<T> {
    Tensor::from_slice(values, shape).unwrap()
}

pub(crate) fn list(values: &[i64]) -> Tensor<i64> {
    tensor(values, &[values.len()])
}

/// 0, 1, 2 and so on.
pub(crate) fn ramp(shape: &[usize]) -> Tensor {
    Tensor::from_vec((0..shape.iter().product()).map(|at: usize| at as f32).collect(), shape)
        .unwrap()
}

pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

/// Seeded values between -1 and 1.
pub(crate) fn noise(seed: u64, shape: &[usize]) -> Tensor {
    let mut random = Random(seed);
    let values = (0..shape.iter().product()).map(|_: usize| random.below(20001) as f32 / 1e4 - 1.0);
    Tensor::from_vec(values.collect(), shape).unwrap()
}

#[track_caller]
pub(crate) fn assert_close(got: &Tensor, want: &Tensor) {
    assert_eq!(got.shape(), want.shape());
    for (at, (got, want)) in got.to_vec().into_iter().zip(want.to_vec()).enumerate() {
        assert!(
            (got - want).abs() <= 2e-5 * (1.0 + want.abs()),
            "element {at} is {got}, not {want}"
        );
    }
}

/// A graph together with the tensors for its inputs.
#[derive(Clone, Default)]
pub(crate) struct Sketch {
    pub(crate) graph: Graph,
    pub(crate) inputs: Vec<(String, AnyTensor)>,
}

impl Sketch {
    pub(crate) fn input(&mut self, tensor: impl Into<AnyTensor>) -> Value {
        let (name, tensor) = (format!("x{}", self.inputs.len()), tensor.into());
        let value = self.graph.input(Port::new(&name, tensor.element_type())).unwrap();
        self.inputs.push((name, tensor));
        value
    }

    pub(crate) fn op(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Value {
        self.graph.apply(op, inputs).unwrap()
    }

    /// Applies `op` to a value and a constant.
    pub(crate) fn with(&mut self, op: Op, x: Value, constant: impl Into<AnyTensor>) -> Value {
        let constant = self.graph.constant(constant);
        self.op(op, &[x, constant])
    }

    pub(crate) fn by(&mut self, op: Op, x: Value, number: f32) -> Value {
        self.with(op, x, Tensor::scalar(number))
    }

    pub(crate) fn transpose(&mut self, x: Value, order: &[usize]) -> Value {
        self.op(Op::Transpose(order.to_vec()), &[x])
    }

    pub(crate) fn split(&mut self, x: Value, axis: isize, sizes: &[i64]) -> Vec<Value> {
        let inputs = [Some(x), Some(self.graph.constant(list(sizes)))];
        self.graph.node("split", Op::Split { axis, parts: sizes.len() }, &inputs).unwrap()
    }

    /// A model whose outputs are named `y0`, `y1` and so on.
    pub(crate) fn model(&self, outputs: &[Value], options: Options) -> Result<Model, Error> {
        let mut graph = self.graph.clone();
        for (at, &value) in outputs.iter().enumerate() {
            graph.output(&format!("y{at}"), value)?;
        }
        Model::new(graph, options)
    }

    pub(crate) fn feed(&self) -> impl Iterator<Item = (&str, &AnyTensor)> {
        self.inputs.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    pub(crate) fn try_run(&self, outputs: &[Value]) -> Result<Outputs, Error> {
        self.model(outputs, Options::new())?.run(self.feed())
    }

    #[track_caller]
    pub(crate) fn run(&self, output: Value) -> Tensor {
        self.try_run(&[output]).unwrap().tensor("y0").unwrap().clone()
    }

    /// The kinds of the steps that compute `output`.
    pub(crate) fn steps(&self, output: Value) -> Vec<String> {
        let steps = self.model(&[output], Options::new()).unwrap().profile(self.feed()).unwrap();
        steps.iter().map(|step| step.kind().to_owned()).collect()
    }
}

/// Runs one node with the first `fed` of its inputs given at run time and the rest as constants.
pub(crate) fn try_node(op: &Op, inputs: &[AnyTensor], fed: usize) -> Result<Vec<AnyTensor>, Error> {
    let mut sketch = Sketch::default();
    let value = |(at, tensor): (usize, &AnyTensor)| {
        Some(if at < fed {
            sketch.input(tensor.clone())
        } else {
            sketch.graph.constant(tensor.clone())
        })
    };
    let inputs: Vec<_> = inputs.iter().enumerate().map(value).collect();
    let outputs = sketch.graph.node("tested", op.clone(), &inputs)?;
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

/// The first output of one node, as in [`outputs_of`].
macro_rules! node {
    ($op:expr $(, $input:expr)*) => {
        $crate::support::outputs_of($op, &[$($input.clone().into()),*]).remove(0).into_typed().unwrap()
    };
}
pub(crate) use node;
