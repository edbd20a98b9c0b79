//! A network that is ready to run.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use bandwise_band::raw::{Event, Program};
use bandwise_ops::raw::mix;
use bandwise_storage::{ElementType, ScratchPool};
use bandwise_tensor::{AnyTensor, AnyView, AnyViewMut, Tensor};
use bandwise_view::{Layout, View};

use super::monitor::{Monitor, RunOptions};
use super::outputs::Outputs;
use super::report::{self, StepInfo, Summary};
use super::routine::Routine;
use super::run::{Recorded, Recorder, Run};
use crate::error::{Error, Result};
use crate::ir::{Graph, Port};
use crate::options::{Options, Target};
use crate::passes::prepare;
use crate::passes::segment::{Known, Request};

/// A network with its weights packed, which runs through `&self` from any number of threads.
///
/// The first run on inputs of new shapes compiles a plan, and the 32 most recently used plans are
/// kept. What follows a shape that depends on data is compiled as a run reaches it, and 256 such
/// segments are kept. They all share one copy of the weights.
///
/// A run works on the calling thread, with help from the rayon pool that it is called in. It borrows
/// a workspace that the model keeps for the next; concurrent runs have one each.
///
/// Random operators give other numbers in each run. They follow from the [seed](Options::seed) and
/// the [run's number](RunOptions::run_number), which no two runs share, on whatever threads.
pub struct Model {
    pub(super) routine: Routine,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    pub(super) target: Target,
    pub(super) workspaces: ScratchPool,
    next_run_number: AtomicU64,
}

impl Model {
    /// Prepares a graph: folds constants and batch norms, and packs weights, freeing each original
    /// that the caller holds no clone of. Subnormal weights and biases of layers become zero,
    /// since they can slow a CPU many times over.
    ///
    /// # Errors
    /// If the graph has no output, a node's constants do not suit it, the prices are invalid, or
    /// memory runs out.
    pub fn new(mut graph: Graph, options: Options) -> Result<Self> {
        if graph.outputs.is_empty() {
            return Err(Error::Graph("it has no outputs".to_owned()));
        }
        let target = Target::new(options)?;
        let ports = |side: &[(Port, usize)]| side.iter().map(|(port, _)| port.clone()).collect();
        let (inputs, outputs) = (ports(&graph.inputs), ports(&graph.outputs));
        prepare::prepare(&mut graph, &target, false)?;
        let (routine, workspaces) = (Routine::new(graph.into()), ScratchPool::new());
        Ok(Self {
            routine,
            inputs,
            outputs,
            target,
            workspaces,
            next_run_number: AtomicU64::new(0),
        })
    }

    /// The inputs, all of which a run must be given.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The texts that its graph had attached, by their keys. ONNX files keep class names and
    /// strides there.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        self.routine.graph.metadata()
    }

    /// The memory that weights and other constants take.
    pub fn weight_bytes(&self) -> usize {
        prepare::weight_bytes(&self.routine.graph)
    }

    /// Frees the workspaces that it keeps for later runs.
    #[doc(hidden)]
    pub fn free_workspaces(&self) {
        self.workspaces.clear();
    }

    /// Runs the model on named inputs, which may have any strides and are read in place.
    ///
    /// # Errors
    /// If an input is unknown, missing, repeated or of the wrong type or shape, if a node cannot
    /// work with the shapes or indices that reach it, if the memory limit cannot be met, or if
    /// memory runs out.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyView<'a>>)>,
    ) -> Result<Outputs> {
        self.run_with(inputs, &RunOptions::new())
    }

    /// As [`run`](Self::run), with progress reports, a way to cancel, and a choice of random numbers.
    ///
    /// # Errors
    /// As [`run`](Self::run), and if the run is cancelled.
    pub fn run_with<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyView<'a>>)>,
        options: &RunOptions<'_>,
    ) -> Result<Outputs> {
        let inputs = self.input_views(inputs)?;
        let (tensors, run_number) = self.execute(&inputs, &mut [], options, None, None)?;
        let names = self.outputs.iter().map(|port| port.name().to_owned());
        Ok(Outputs { tensors: names.zip(tensors).collect(), run_number })
    }

    /// As [`run`](Self::run), but writes into the caller's own tensors, one for each output. They
    /// may have any strides. [`compile`](Self::compile) tells their shapes.
    ///
    /// # Errors
    /// As [`run`](Self::run), and the same for the outputs, whose contents are then unspecified.
    pub fn run_into<'a, 'b>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyView<'a>>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyViewMut<'b>>)>,
    ) -> Result<()> {
        self.run_into_with(inputs, outputs, &RunOptions::new())
    }

    /// As [`run_into`](Self::run_into), with the options of [`run_with`](Self::run_with).
    ///
    /// # Errors
    /// As [`run_into`](Self::run_into), and if the run is cancelled.
    pub fn run_into_with<'a, 'b>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyView<'a>>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyViewMut<'b>>)>,
        options: &RunOptions<'_>,
    ) -> Result<()> {
        let outputs = outputs.into_iter().map(|(name, view)| (name, view.into()));
        let mut outputs: Vec<AnyViewMut> = Side::Output.arrange(&self.outputs, outputs)?;
        for (port, view) in self.outputs.iter().zip(&outputs) {
            Side::Output.check_type(port, view.element_type())?;
        }
        self.execute(&self.input_views(inputs)?, &mut outputs, options, None, None).map(drop)
    }

    /// Runs the model once, and returns its steps with the time that each took.
    ///
    /// # Errors
    /// As [`run`](Self::run), and always in a browser, which gives Rust no clock.
    pub fn profile<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyView<'a>>)>,
    ) -> Result<Vec<StepInfo>> {
        if cfg!(target_os = "unknown") {
            return Err(Error::Options("a profile needs a clock".to_owned()));
        }
        let mut steps = Vec::new();
        let record = &mut |recorded: Recorded<'_>| match recorded {
            Recorded::Program(executable, started, events) => {
                steps.extend(report::timed(executable, started, &events))
            }
            Recorded::Node(step) => steps.push(step),
        };
        self.execute(&self.input_views(inputs)?, &mut [], &RunOptions::new(), Some(record), None)?;
        Ok(steps)
    }

    /// Runs the plan for `workers` on the current pool, and hands each segment's tasks to `record`,
    /// with each region that they computed and when it ended. It may change in any release.
    #[doc(hidden)]
    pub fn trace<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyView<'a>>)>,
        workers: usize,
        mut record: impl FnMut(&Program, &[(Event, Instant)]),
    ) -> Result<()> {
        let record = &mut |recorded: Recorded<'_>| {
            if let Recorded::Program(executable, _, events) = recorded {
                record(&executable.program, &events);
            }
        };
        let inputs = self.input_views(inputs)?;
        self.execute(&inputs, &mut [], &RunOptions::new(), Some(record), Some(workers)).map(drop)
    }

    /// Compiles the plan for row-major inputs of these shapes and for the current rayon pool, so
    /// that the first run need not, and describes it.
    ///
    /// # Errors
    /// If an input is unknown, missing, repeated or of the wrong shape, if a node cannot work
    /// with the shapes that reach it, or if the memory limit cannot be met.
    pub fn compile(
        &self,
        shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<Summary> {
        let mut layouts = Vec::new();
        for (port, shape) in self.inputs.iter().zip(Side::Input.arrange(&self.inputs, shapes)?) {
            check_shape(port, shape.as_ref())?;
            let refused = |error| Error::Input(format!("input {:?}: {error}", port.name()));
            layouts.push(Layout::row_major(shape.as_ref()).map_err(refused)?);
        }
        let (routine, seed) = (&self.routine, Tensor::scalar(0u64));
        let known = &|value| {
            Some(Known::Layout(
                layouts.get(routine.input_position(value)?).unwrap_or(seed.layout()),
            ))
        };
        let workers = rayon_core::current_num_threads();
        let request =
            Request { rest: &routine.whole, known, layouts: &[], workers, is_first: true };
        Ok(Summary::new(&routine.graph, &*routine.segment(&self.target, request)?))
    }

    fn input_views<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyView<'a>>)>,
    ) -> Result<Vec<AnyView<'a>>> {
        Side::Input
            .arrange(&self.inputs, inputs.into_iter().map(|(name, view)| (name, view.into())))
    }

    /// Gives the outputs that the run allocated, and its number.
    fn execute(
        &self,
        inputs: &[AnyView],
        outputs: &mut [AnyViewMut],
        options: &RunOptions,
        recorder: Option<&mut Recorder>,
        workers: Option<usize>,
    ) -> Result<(Vec<AnyTensor>, u64)> {
        for (port, view) in self.inputs.iter().zip(inputs) {
            Side::Input.check_type(port, view.element_type())?;
            check_shape(port, view.shape())?;
        }
        let workers = workers.unwrap_or_else(rayon_core::current_num_threads);
        let (routine, monitor) = (&self.routine, Monitor::new(options));
        let run_number = match (options.run_number, options.seed) {
            (Some(number), _) => number,
            (None, Some(_)) => 0,
            (None, None) => self.next_run_number.fetch_add(1, Ordering::Relaxed),
        };
        let seed = seed_of_run(options.seed.unwrap_or(self.target.options.seed), run_number);
        let inputs = match routine.graph.is_seeded {
            true => &[inputs, &[View::scalar(&seed).into()]].concat(),
            false => inputs,
        };
        let (monitor, values) = (monitor.as_ref(), Default::default());
        let run = Run { model: self, routine, inputs, workers, monitor, recorder, values };
        Ok((run.all(outputs)?, run_number))
    }
}

/// The seed of one run in the series of `seed`. The first run takes `seed` itself.
fn seed_of_run(seed: u64, run_number: u64) -> u64 {
    if run_number == 0 {
        return seed;
    }
    // A loop mixes a run's seed with its iteration's number, which never gets this large.
    let series = mix(seed, u64::MAX - 1);
    mix(series, run_number)
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut model = formatter.debug_struct("Model");
        model.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

fn check_shape(port: &Port, shape: &[usize]) -> Result<()> {
    if port.accepts(shape) {
        return Ok(());
    }
    let name = port.name();
    Err(Error::Input(format!("input {name:?} has shape {shape:?}, but the model expects {port}")))
}

#[derive(Clone, Copy)]
enum Side {
    Input,
    Output,
}

impl Side {
    fn error(self, name: &str, problem: &str) -> Error {
        match self {
            Self::Input => Error::Input(format!("input {name:?} {problem}")),
            Self::Output => Error::Output(format!("output {name:?} {problem}")),
        }
    }

    /// Puts named things in the order of the ports.
    fn arrange<T>(
        self,
        ports: &[Port],
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Vec<T>> {
        let mismatch = |name: &str, problem: &str| {
            let ports: Vec<_> = ports.iter().map(Port::to_string).collect();
            self.error(name, &format!("{problem}; the model has {{{}}}", ports.join("; ")))
        };
        let mut arranged: Vec<Option<T>> = ports.iter().map(|_| None).collect();
        for (at, (name, thing)) in named.into_iter().enumerate() {
            let name = name.as_ref();
            let position = (at..ports.len())
                .chain(0..at.min(ports.len()))
                .find(|&at| ports[at].name() == name);
            let position = position.ok_or_else(|| mismatch(name, "is unknown"))?;
            if arranged[position].replace(thing).is_some() {
                return Err(self.error(name, "was given twice"));
            }
        }
        let present = |(thing, port): (Option<T>, &Port)| {
            thing.ok_or_else(|| mismatch(port.name(), "is missing"))
        };
        arranged.into_iter().zip(ports).map(present).collect()
    }

    fn check_type(self, port: &Port, found: ElementType) -> Result<()> {
        if port.element_type() == found {
            return Ok(());
        }
        Err(self.error(port.name(), &format!("holds {found}, but the model expects {port}")))
    }
}
