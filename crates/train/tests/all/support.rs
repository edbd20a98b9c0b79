//! Helpers that the tests share.

use bandwise_graph::op::{Reduce, Reduction};
use bandwise_graph::{Graph, Model, Op, Options, Port, RunOptions, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

/// Does some work in a pool of so many threads.
pub(crate) fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    pool.install(work)
}

/// The bits of each element, for exact comparisons.
pub(crate) fn bits(tensor: &Tensor) -> Vec<u32> {
    tensor.iter().map(|value| value.to_bits()).collect()
}

/// A function from some tensors to a result `y`, as a graph that can be run and differentiated.
pub(crate) struct Function {
    graph: Graph,
    input_names: Vec<String>,
}

impl Function {
    /// `build` adds the function's nodes, given its inputs, and returns its result.
    pub(crate) fn new(
        input_count: usize,
        build: impl FnOnce(&mut Graph, &[Value]) -> Value,
    ) -> Self {
        let input_names: Vec<String> = (0..input_count).map(|index| format!("x{index}")).collect();
        let mut graph = Graph::new();
        let mut inputs = Vec::new();
        for name in &input_names {
            inputs.push(graph.input(Port::new(name, ElementType::F32)).unwrap());
        }

        let y = build(&mut graph, &inputs);
        graph.output("y", y).unwrap();
        Self { graph, input_names }
    }

    /// A closure that computes `y` from the inputs.
    pub(crate) fn forward(&self) -> impl Fn(&[Tensor]) -> Tensor {
        let model = Model::new(self.graph.clone(), Options::new().winograd(false)).unwrap();
        move |inputs| {
            // Dropout must drop the same elements in every run.
            let options = RunOptions::new().run_number(0);
            let outputs = model.run_with(self.input_names.iter().zip(inputs), &options).unwrap();
            outputs.tensor("y").unwrap().clone()
        }
    }

    /// The gradient of `sum(y * output_grad)` with respect to each input.
    pub(crate) fn gradients(
        &self,
        inputs: &[Tensor],
        output_grad: &Tensor,
        options: Options,
    ) -> Vec<Tensor> {
        let mut named_inputs: Vec<(&str, &Tensor)> =
            self.input_names.iter().map(String::as_str).zip(inputs).collect();
        named_inputs.push(("output_grad", output_grad));
        let shapes: Vec<&[usize]> = named_inputs.iter().map(|(_, tensor)| tensor.shape()).collect();

        let gradient_graph = self.gradient_graph(&shapes, &options);
        let outputs = Model::new(gradient_graph, options).unwrap().run(named_inputs).unwrap();
        self.input_names.iter().map(|name| outputs.tensor(name).unwrap().clone()).collect()
    }

    /// The graph of [`gradients`](Self::gradients), for the shapes of the inputs and of `output_grad`.
    pub(crate) fn gradient_graph(&self, shapes: &[&[usize]], options: &Options) -> Graph {
        let names = self.input_names.iter().map(String::as_str).chain(["output_grad"]);
        let graph = self.graph_with_total();
        bandwise_train::gradients(&graph, "total", &self.input_names, names.zip(shapes), options)
            .unwrap()
    }

    /// The function's graph, with one more input and one more output: `total = sum(y * output_grad)`.
    fn graph_with_total(&self) -> Graph {
        let mut graph = self.graph.clone();
        let output_grad = graph.input(Port::new("output_grad", ElementType::F32)).unwrap();
        let (_, y) = graph.outputs().next().unwrap();
        let terms = graph.apply(Op::Mul, &[y, output_grad]).unwrap();
        let total = graph.apply(Op::Reduce(Reduction::Sum, Reduce::new()), &[terms]).unwrap();
        graph.output("total", total).unwrap();
        graph
    }
}
