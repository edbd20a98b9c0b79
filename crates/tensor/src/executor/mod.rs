//! Every operation in its parallel form, from views into a view.

mod checks;
mod conv;
mod elementwise;
mod epilogue;
mod flat_volumes;
mod indexing;
mod layout;
mod matmul;
mod norm;
mod pool;
mod reduce;
mod sorting;

use std::fmt;
use std::sync::{Arc, LazyLock};

use bandwise_band::{Input, Stage};
use bandwise_plan::{
    Explanation, Grid, Operand, Operation, Plan, Planner, Prices, Reason, StageOperation, Workers,
};
use bandwise_simd::Isa;
use bandwise_storage::{Element, ScratchPool};
use bandwise_view::{DynView, DynViewMut};
use smallvec::SmallVec;

pub(crate) use self::checks::{axis_len, image_shape, volume_shape};
pub use self::conv::{Conv, Conv1d, Conv2d, Conv3d};
pub(crate) use self::indexing::selected_shape;
pub use self::matmul::{Matmul, MatmulRight, matmul_shape};
pub(crate) use self::pool::{pooled_shape, windowed_shape};
pub(crate) use self::reduce::{reduced_shape, reduction_name, without_axes};
pub(crate) use self::sorting::{SortOrder, top_k_shape};
use crate::Result;
use crate::error::{invalid, require};

/// A callback that is given the planner's reasons for each plan.
type Observer = dyn Fn(&Explanation) + Send + Sync;

/// What the clones of an executor share.
#[derive(Clone)]
struct Settings {
    isa: Isa,
    prices: Prices,
    observer: Option<Arc<Observer>>,
    scratch: Arc<ScratchPool>,
}

impl Settings {
    fn new() -> Self {
        let scratch = Arc::default();
        Self { isa: Isa::best(), prices: Prices::DEFAULT, observer: None, scratch }
    }
}

static DEFAULT_SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::new);

/// Runs operations from views into a view: it asks the planner for a partition of the output, and
/// computes each tile as a task.
///
/// It holds an instruction set and the planner's prices, neither of which changes a bit of any
/// result. It owns no threads: the calling thread works with help from its rayon pool, and does
/// work below the planner's grain without touching the pool. Clones are cheap and share their
/// scratch memory.
///
/// Each operation returns the [`Plan`] that it followed. Give a tensor an executor with
/// [`Tensor::with_executor`](crate::Tensor::with_executor).
///
/// ```
/// use bandwise_simd::Isa;
/// use bandwise_tensor::{Executor, Matmul};
/// use bandwise_view::{View, ViewMut};
///
/// let executor = Executor::new().with_isa(Isa::PORTABLE).on_plan(|reasons| println!("{reasons}"));
/// let matrix = View::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let mut square = [0.0; 4];
/// let out = ViewMut::from_slice(&mut square, &[2, 2])?;
/// let plan = executor.matmul(matrix.clone(), matrix, &Matmul::new(), out)?;
/// assert_eq!(square, [7.0, 10.0, 15.0, 22.0]);
/// assert!(!plan.is_parallel());
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Executor {
    /// The settings, or `None` for the defaults, which spares most tensors a reference count.
    settings: Option<Arc<Settings>>,
    /// The partition of the operation that produced the input, if that ran in parallel.
    previous_partition: Option<Arc<Grid>>,
}

impl Executor {
    /// This CPU's best instruction set, with the default prices.
    pub const fn new() -> Self {
        Self { settings: None, previous_partition: None }
    }

    /// Chooses the instruction set.
    #[must_use]
    pub fn with_isa(mut self, isa: Isa) -> Self {
        self.settings_mut().isa = isa;
        self
    }

    /// Chooses the planner's prices.
    ///
    /// # Errors
    /// If they fail [`Prices::check`].
    pub fn with_prices(mut self, prices: Prices) -> Result<Self> {
        prices.check().map_err(|error| invalid("with_prices", error))?;
        self.settings_mut().prices = prices;
        Ok(self)
    }

    /// Calls `observer` with the planner's reasons before each operation.
    #[must_use]
    pub fn on_plan(mut self, observer: impl Fn(&Explanation) + Send + Sync + 'static) -> Self {
        self.settings_mut().observer = Some(Arc::new(observer));
        self
    }

    /// This executor, for an input that was produced by `plan`. Keeping that plan's partition is
    /// then free, while any other partition is charged for moving the data between workers. A
    /// [`Tensor`](crate::Tensor) calls this itself.
    #[must_use]
    pub fn after(&self, plan: &Plan) -> Self {
        let previous_partition = plan.is_parallel().then(|| Arc::new(plan.grid().clone()));
        Self { settings: self.settings.clone(), previous_partition }
    }

    /// The instruction set.
    pub fn isa(&self) -> Isa {
        self.settings().isa
    }

    /// The planner's prices.
    pub fn prices(&self) -> &Prices {
        &self.settings().prices
    }

    /// Plans an operation of the caller's own, for the present pool.
    pub fn plan(&self, operation: &impl Operation) -> Plan {
        self.plan_for(operation, Workers::current)
    }

    /// Plans a stage and runs it. The operands must have the shapes that the stage documents.
    ///
    /// An input that is `None` is the first output itself, so the stage works in place. The views
    /// are moved out of `inputs`.
    ///
    /// # Errors
    /// If there is no output, the stage refuses its operands, or scratch memory cannot be had.
    pub fn run(
        &self,
        stage: &dyn Stage,
        inputs: &mut [Option<DynView<'_>>],
        outputs: &mut [DynViewMut<'_>],
    ) -> Result<Plan> {
        require!(!outputs.is_empty(), stage.name(), "there is no output to compute");
        let plan = self.plan_stage(stage, inputs, &outputs[0]);

        let mut given_inputs = SmallVec::<[Input<'_>; 3]>::new();
        for (index, input) in inputs.iter_mut().enumerate() {
            if let Some(view) = input.take() {
                given_inputs.push(Input::new(index, view));
            }
        }
        let Settings { isa, scratch, .. } = self.settings();
        plan.grid().run(*isa, stage, &given_inputs, outputs, scratch)?;
        Ok(plan)
    }

    fn plan_stage(
        &self,
        stage: &dyn Stage,
        inputs: &[Option<DynView<'_>>],
        output: &DynViewMut<'_>,
    ) -> Plan {
        let output = Operand::new(0, output.element_type().size(), output.layout());
        let mut operands = SmallVec::<[Operand<'_>; 4]>::new();
        for (index, input) in inputs.iter().enumerate() {
            operands.push(match input {
                Some(view) => Operand::new(index, view.element_type().size(), view.layout()),
                None => Operand { index, ..output },
            });
        }
        // The calling thread works too, so it has no pool to enter.
        let workers = || Workers::inside(Workers::current().count);
        self.plan_for(&StageOperation { stage, inputs: &operands, output }, workers)
    }

    /// Plans an operation, and tells the observer.
    ///
    /// Even asking for the pool's size would start the global pool, so `workers` is called only for
    /// work that is large enough to share.
    fn plan_for(&self, operation: &impl Operation, workers: fn() -> Workers) -> Plan {
        let Settings { prices, observer, .. } = self.settings();
        let serial_planner = Planner::new(prices, Workers::outside(1));
        let serial_plan = serial_planner.plan(operation);
        let is_small = serial_plan.reason() == Reason::BelowGrain;
        if is_small && observer.is_none() {
            return serial_plan;
        }

        let mut planner = if is_small { serial_planner } else { Planner::new(prices, workers()) };
        if let Some(partition) = &self.previous_partition {
            planner = planner.after(partition);
        }
        let Some(observer) = observer else { return planner.plan(operation) };
        let explanation = planner.explain(operation);
        observer(&explanation);
        explanation.plan().clone()
    }

    /// This executor, for an input whose partition is not known.
    pub(crate) fn without_partition(&self) -> Self {
        Self { settings: self.settings.clone(), previous_partition: None }
    }

    fn settings(&self) -> &Settings {
        match &self.settings {
            Some(settings) => settings,
            None => &DEFAULT_SETTINGS,
        }
    }

    /// The settings, which this executor then no longer shares with its clones.
    fn settings_mut(&mut self) -> &mut Settings {
        Arc::make_mut(self.settings.get_or_insert_with(|| Arc::new(Settings::new())))
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Executor")
            .field("isa", &self.isa())
            .field("prices", self.prices())
            .finish_non_exhaustive()
    }
}

/// A view, or an operand that may be the output, as an input of [`Executor::run`].
fn stage_input<'a, T: Element>(
    operand: impl Into<bandwise_ops::Operand<'a, T>>,
) -> Option<DynView<'a>> {
    match operand.into() {
        bandwise_ops::Operand::View(view) => Some(view.into()),
        bandwise_ops::Operand::Output => None,
    }
}
