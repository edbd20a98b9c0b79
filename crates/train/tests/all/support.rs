use bandwise_graph::op::{Reduce, Reduction};
use bandwise_graph::{Graph, Model, Op, Options, Port, RunOptions, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

pub(crate) fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

pub(crate) fn bits(tensor: &Tensor) -> Vec<u32> {
    tensor.iter().map(|value| value.to_bits()).collect()
}

/// A function of some tensors, whose result `y` is weighted and summed into `total`.
pub(crate) struct Function {
    graph: Graph,
    names: Vec<String>,
}

impl Function {
    pub(crate) fn new(count: usize, build: impl FnOnce(&mut Graph, &[Value]) -> Value) -> Self {
        let (mut graph, names) =
            (Graph::new(), Vec::from_iter((0..count).map(|at| format!("x{at}"))));
        let inputs = Vec::from_iter(
            names.iter().map(|name| graph.input(Port::new(name, ElementType::F32)).unwrap()),
        );
        let y = build(&mut graph, &inputs);
        graph.output("y", y).unwrap();
        Self { graph, names }
    }

    /// What computes `y`.
    pub(crate) fn forward(&self) -> impl Fn(&[Tensor]) -> Tensor {
        let model = Model::new(self.graph.clone(), Options::new().winograd(false)).unwrap();
        move |inputs| {
            // Dropout must drop the same elements in every run.
            let options = RunOptions::new().run_number(0);
            let outputs = model.run_with(self.names.iter().zip(inputs), &options).unwrap();
            outputs.tensor("y").unwrap().clone()
        }
    }

    /// The gradients of `sum(y * weights)`.
    pub(crate) fn gradients(
        &self,
        inputs: &[Tensor],
        weights: &Tensor,
        options: Options,
    ) -> Vec<Tensor> {
        let mut graph = self.graph.clone();
        let weighting = graph.input(Port::new("weights", ElementType::F32)).unwrap();
        let sides = [graph.outputs().next().unwrap().1, weighting];
        let terms = graph.apply(Op::Mul, &sides).unwrap();
        let total = graph.apply(Op::Reduce(Reduction::Sum, Reduce::new()), &[terms]).unwrap();
        graph.output("total", total).unwrap();
        let named =
            || self.names.iter().map(String::as_str).zip(inputs).chain([("weights", weights)]);
        let graph = bandwise_train::gradients(
            &graph,
            "total",
            &self.names,
            named().map(|(name, it)| (name, it.shape())),
            &options,
        )
        .unwrap();
        let outputs = Model::new(graph, options).unwrap().run(named()).unwrap();
        self.names.iter().map(|name| outputs.tensor(name).unwrap().clone()).collect()
    }
}
