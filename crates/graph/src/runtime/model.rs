//! A network that is ready to run.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use bandwise_band::Workers;
use bandwise_band::executor::Event;
use bandwise_band::program::Program;
use bandwise_ops::random::mix;
use bandwise_storage::ScratchPool;
use bandwise_tensor::AnyViewMut;
use bandwise_view::{Layout, View};

use super::cache::PlanCache;
use super::execution::{Argument, Execution, RunContext};
use super::monitor::Monitor;
use super::outputs::{FinishedRun, Outputs};
use super::packing;
use super::ports::{Side, check_input_shape};
use super::profile::{Record, Recorder};
use super::report::{StepInfo, Summary};
use super::routine::Routine;
use super::run_options::RunOptions;
use super::values::InputValue;
use crate::error::{Error, Result};
use crate::ir::{Graph, Port, Provenance};
use crate::options::{Options, Target};
use crate::passes::prepare::{self, StatePorts};
use crate::passes::segment::{Known, Request};

/// The most workers that [`Model::trace`] plans for.
const MAX_TRACED_WORKERS: usize = 1024;

/// A network with its weights packed, which runs through `&self` from any number of threads.
///
/// The first run on inputs of new shapes compiles a plan, and what follows a shape that depends on
/// data is compiled as a run reaches it. If a new length reaches only some of the nodes, as a KV
/// cache's does, only those are compiled again. The most recently used plans are
/// [kept](Self::plan_bytes), and they all share one copy of the weights.
///
/// A model has no state. A [`Session`](crate::Session) carries some from one run to the next.
///
/// A run works on the calling thread, with help from the rayon pool or the
/// [`Threads`](bandwise_band::Threads) that it is called in. It borrows a workspace that the model
/// keeps for the next run; concurrent runs have one each.
///
/// Random operators give other numbers in each run. They follow from the [seed](Options::seed) and
/// the [run's number](RunOptions::run_number), which no two runs share, on whatever threads.
pub struct Model {
    routine: Arc<Routine>,
    /// The routines of sessions, by the half-precision state that they carry in `f32`.
    wide_routines: Mutex<HashMap<Vec<StatePorts>, Arc<Routine>>>,
    /// The inputs as they were declared. The prepared graph may have more: a table for each
    /// container, and then the seed.
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    target: Target,
    plans: PlanCache,
    workspaces: ScratchPool,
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
        let mut target = Target::new(options)?;
        let inputs = graph.inputs().map(|(port, _)| port.clone()).collect();
        let outputs = graph.outputs().map(|(port, _)| port.clone()).collect();
        graph.expose_tables();
        prepare::prepare(&mut graph, &target)?;
        target.weight_bytes = prepare::weight_bytes(&graph);
        Ok(Self {
            routine: Arc::new(Routine::new(graph.into())),
            wide_routines: Mutex::default(),
            inputs,
            outputs,
            plans: PlanCache::new(target.options.memory_limit),
            target,
            workspaces: ScratchPool::new(),
            next_run_number: AtomicU64::new(0),
        })
    }

    /// The inputs. A run must be given all that are not optional.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The texts that were attached to the graph, by their keys. ONNX files keep class names and
    /// strides there.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        self.routine.graph.metadata()
    }

    /// Where the model comes from.
    pub fn provenance(&self) -> &Provenance {
        self.routine.graph.provenance()
    }

    /// The weights that the model's file lets a run override: in ONNX, the initializers that are also
    /// listed as inputs. Each is a constant, unless the file was read with it as an input.
    pub fn overridable_weights(&self) -> &[Port] {
        self.routine.graph.overridable_weights()
    }

    /// The bytes of memory that weights and other constants take.
    pub fn weight_bytes(&self) -> usize {
        self.target.weight_bytes
    }

    /// About how many bytes the compiled plans take that the model keeps.
    ///
    /// Plans are dropped once they take 64 MiB, or what the workspace leaves of the
    /// [memory limit](Options::memory_limit) if that is less, though never below 1 MiB. The latest plan
    /// for each part of the graph is always kept.
    pub fn plan_bytes(&self) -> usize {
        self.plans.bytes()
    }

    /// Frees the workspaces that the model keeps for later runs. The next run allocates one again.
    pub fn free_workspaces(&self) {
        self.workspaces.clear();
    }

    /// Runs the model on named inputs, which may have any strides and are read in place. A
    /// sequence is given as an [`InputValue`].
    ///
    /// # Errors
    /// If an input is unknown, missing, repeated or of the wrong type or shape, if a node cannot
    /// work with the shapes or indices that reach it, if the memory limit cannot be met, or if
    /// memory runs out.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<InputValue<'a>>)>,
    ) -> Result<Outputs> {
        self.run_with(inputs, &RunOptions::new())
    }

    /// Runs the model as [`run`](Self::run) does, with progress reports, a way to cancel, and a choice
    /// of random numbers.
    ///
    /// # Errors
    /// As [`run`](Self::run), and if the run is cancelled.
    pub fn run_with<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<InputValue<'a>>)>,
        options: &RunOptions<'_>,
    ) -> Result<Outputs> {
        self.run_arguments(&self.routine, packing::arguments(&self.inputs, inputs)?, options)?
            .into_outputs(&self.outputs)
    }

    /// Runs the model as [`run`](Self::run) does, but writes into the caller's own tensors, one for
    /// each output. They may have any strides. [`compile`](Self::compile) tells their shapes.
    ///
    /// # Errors
    /// As [`run`](Self::run), and if an output is unknown, missing, repeated, a sequence, optional,
    /// or of the wrong type or shape. After an error, the contents of the outputs are unspecified.
    pub fn run_into<'a, 'b>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<InputValue<'a>>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyViewMut<'b>>)>,
    ) -> Result<()> {
        self.run_into_with(inputs, outputs, &RunOptions::new())
    }

    /// Runs the model as [`run_into`](Self::run_into) does, with the options of
    /// [`run_with`](Self::run_with).
    ///
    /// # Errors
    /// As [`run_into`](Self::run_into), and if the run is cancelled.
    pub fn run_into_with<'a, 'b>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<InputValue<'a>>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyViewMut<'b>>)>,
        options: &RunOptions<'_>,
    ) -> Result<()> {
        let outputs = outputs.into_iter().map(|(name, view)| (name, view.into()));
        let mut outputs: Vec<AnyViewMut> = Side::Output.arrange(&self.outputs, outputs)?;
        for (port, view) in self.outputs.iter().zip(&outputs) {
            Side::Output.require_tensor(port, "`run_into`")?;
            Side::Output.check_type(port, view.element_type())?;
        }
        let inputs = packing::arguments(&self.inputs, inputs)?;
        self.execute(
            &self.routine,
            inputs,
            Some(&mut outputs),
            options,
            Workers::current().count,
            None,
        )?;
        Ok(())
    }

    /// Runs the model once, and returns its steps with the time that each took.
    ///
    /// # Errors
    /// As [`run`](Self::run), and always in a browser, which gives Rust no clock.
    pub fn profile<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<InputValue<'a>>)>,
    ) -> Result<Vec<StepInfo>> {
        require_clock()?;
        let inputs = packing::arguments(&self.inputs, inputs)?;
        let mut steps = Vec::new();
        let mut recorder = |record: Record<'_>| match record {
            Record::Segment(segment) => steps.extend(segment.timed_steps()),
            Record::Node(step) => steps.push(step),
        };
        let workers = Workers::current().count;
        self.execute(
            &self.routine,
            inputs,
            None,
            &RunOptions::new(),
            workers,
            Some(&mut recorder),
        )?;
        Ok(steps)
    }

    /// Runs the model once, and shows what each of its tasks did.
    ///
    /// The plan is made for `workers` threads, however many the current rayon pool has, so a small
    /// machine can study how a larger one would divide the work. As each segment ends, `inspect` is
    /// given its program, and each region that its tasks computed with the time at which it ended.
    ///
    /// # Errors
    /// As [`profile`](Self::profile), and unless `workers` is from 1 to 1,024.
    pub fn trace<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<InputValue<'a>>)>,
        workers: usize,
        mut inspect: impl FnMut(&Program, &[(Event, Instant)]),
    ) -> Result<()> {
        require_clock()?;
        if !(1..=MAX_TRACED_WORKERS).contains(&workers) {
            let problem = format!("a trace needs 1 to {MAX_TRACED_WORKERS} workers, not {workers}");
            return Err(Error::Options(problem));
        }
        let inputs = packing::arguments(&self.inputs, inputs)?;
        let mut recorder = |record: Record<'_>| {
            if let Record::Segment(segment) = record {
                inspect(&segment.executable.program, &segment.events);
            }
        };
        self.execute(
            &self.routine,
            inputs,
            None,
            &RunOptions::new(),
            workers,
            Some(&mut recorder),
        )?;
        Ok(())
    }

    /// Compiles the plan for row-major inputs of these shapes and for the current rayon pool, so
    /// that the first run need not, and describes it.
    ///
    /// # Errors
    /// If an input is unknown, missing, repeated, a sequence, optional or of the wrong shape, if a
    /// node cannot work with the shapes that reach it, or if the memory limit cannot be met.
    pub fn compile(
        &self,
        shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<Summary> {
        for port in &self.inputs {
            Side::Input.require_tensor(port, "planning without a run")?;
        }
        let shapes = Side::Input.arrange(&self.inputs, shapes)?;
        let mut layouts = Vec::new();
        for (port, shape) in self.inputs.iter().zip(&shapes) {
            check_input_shape(port, shape.as_ref())?;
            let layout = Layout::row_major(shape.as_ref())
                .map_err(|error| Error::Input(format!("input {:?}: {error}", port.name())))?;
            layouts.push(layout);
        }
        if self.routine.graph.is_seeded {
            // The seed is a last, scalar input. Only its layout matters here.
            layouts.push(View::scalar(&0u64).layout().clone());
        }

        let known = |value| {
            let position = self.routine.input_position(value)?;
            Some(Known::Layout(&layouts[position]))
        };
        let request = Request {
            rest: &self.routine.whole,
            known: &known,
            is_carried: &|_| false,
            output_layouts: None,
            workers: Workers::current().count,
            is_first: true,
        };
        let segment = self.routine.segment(&self.plans, &self.target, request)?;
        Ok(Summary::new(&self.routine.graph, &segment))
    }

    /// The routine that takes and gives this half-precision `state` in `f32`. All sessions that carry
    /// the same state share it, and so its plans.
    pub(super) fn routine_with_wide_state(&self, state: Vec<StatePorts>) -> Arc<Routine> {
        if state.is_empty() {
            return Arc::clone(&self.routine);
        }
        let mut routines = self.wide_routines.lock().unwrap_or_else(PoisonError::into_inner);
        let routine = routines.entry(state).or_insert_with_key(|state| {
            let graph = prepare::with_wide_state(&self.routine.graph, state);
            Arc::new(Routine::new(graph.into()))
        });
        Arc::clone(routine)
    }

    /// Runs one of the model's routines on an argument for each input, in order, and then for their
    /// tables.
    pub(super) fn run_arguments(
        &self,
        routine: &Routine,
        inputs: Vec<Argument<'_>>,
        options: &RunOptions<'_>,
    ) -> Result<FinishedRun> {
        self.execute(routine, inputs, None, options, Workers::current().count, None)
    }

    /// Checks the inputs, and runs the plan for this many workers. The outputs go to `destinations`
    /// if there are any, and else to new tensors.
    fn execute(
        &self,
        routine: &Routine,
        inputs: Vec<Argument<'_>>,
        destinations: Option<&mut [AnyViewMut]>,
        options: &RunOptions,
        workers: usize,
        recorder: Option<&mut Recorder>,
    ) -> Result<FinishedRun> {
        for (port, input) in self.inputs.iter().zip(&inputs) {
            // A container was checked as it was packed.
            if port.is_container() {
                continue;
            }
            let view = input.view().expect("a run starts with a tensor for each input");
            // A session has checked the types of its state, which it may since have widened.
            if !matches!(input, Argument::Carried { .. }) {
                Side::Input.check_type(port, view.element_type())?;
            }
            check_input_shape(port, view.shape())?;
        }

        // A graph with random operators takes the run's seed as its last input.
        let run_number = self.take_run_number(options);
        let seed = seed_of_run(options.seed.unwrap_or(self.target.options.seed), run_number);
        let mut inputs = inputs;
        if self.routine.graph.is_seeded {
            inputs.push(Argument::Borrowed(View::scalar(&seed).into()));
        }

        let monitor = options.progress.as_deref().map(Monitor::new);
        let context = RunContext {
            target: &self.target,
            plans: &self.plans,
            workspaces: &self.workspaces,
            workers,
            monitor: monitor.as_ref(),
        };
        let tensors = Execution::new(context, routine, inputs, recorder).run(destinations)?;
        Ok(FinishedRun::new(tensors, run_number))
    }

    /// The number of a run. The model counts the run, unless its options choose its random numbers.
    fn take_run_number(&self, options: &RunOptions) -> u64 {
        match (options.run_number, options.seed) {
            (Some(number), _) => number,
            (None, Some(_)) => 0,
            (None, None) => self.next_run_number.fetch_add(1, Ordering::Relaxed),
        }
    }
}

/// Fails in a browser, where asking for the time would panic.
fn require_clock() -> Result<()> {
    if cfg!(target_os = "unknown") {
        return Err(Error::Options("a profile needs a clock".to_owned()));
    }
    Ok(())
}

/// The seed of one run in the series of `seed`. The first run takes `seed` itself.
fn seed_of_run(seed: u64, run_number: u64) -> u64 {
    if run_number == 0 {
        return seed;
    }
    // A loop mixes a run's seed with the number of each iteration. This key is larger than any
    // such number, so the series of runs is distinct from the series of a loop's iterations.
    const RUN_SERIES_KEY: u64 = u64::MAX - 1;
    let series = mix(seed, RUN_SERIES_KEY);
    mix(series, run_number)
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Model")
            .field("inputs", &self.inputs)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}
