//! Every operation in its parallel form, from views into a view.

mod conv;
mod elementwise;
mod layout;
mod matmul;
mod norm;
mod pool;
mod reduce;

use std::fmt;
use std::sync::{Arc, LazyLock};

use bandwise_band::Stage;
use bandwise_band::raw::Input;
use bandwise_plan::raw::{Operand, Staged};
use bandwise_plan::{Explanation, Grid, Operation, Plan, Planner, Prices, Reason, Workers};
use bandwise_simd::Isa;
use bandwise_storage::{Element, ScratchPool};
use bandwise_view::{DynView, DynViewMut, Shape, View};
use smallvec::SmallVec;

pub use self::conv::{Conv, Conv1d, Conv2d, Conv3d};
pub(crate) use self::layout::{flat_volumes, image_shape, volume_shape};
pub(crate) use self::matmul::Weights;
pub use self::matmul::{Matmul, MatmulRight, matmul_shape};
pub(crate) use self::pool::{pooled_shape, windowed_shape};
pub(crate) use self::reduce::{reduced_shape, reduction_name, without_axes};
use crate::Result;
use crate::error::{invalid, require};

type Observer = dyn Fn(&Explanation) + Send + Sync;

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
    /// `None` stands for the defaults, so that most tensors count no references.
    settings: Option<Arc<Settings>>,
    previous: Option<Arc<Grid>>,
}

impl Executor {
    /// This CPU's best instruction set, with the default prices.
    pub const fn new() -> Self {
        Self { settings: None, previous: None }
    }

    /// Chooses the instruction set.
    #[must_use]
    pub fn with_isa(self, isa: Isa) -> Self {
        self.changed(|settings| settings.isa = isa)
    }

    /// Chooses the planner's prices.
    ///
    /// # Errors
    /// If they fail [`Prices::check`].
    pub fn with_prices(self, prices: Prices) -> Result<Self> {
        prices.check().map_err(|error| invalid("with_prices", error))?;
        Ok(self.changed(|settings| settings.prices = prices))
    }

    /// Calls `observer` with the planner's reasons before each operation.
    #[must_use]
    pub fn on_plan(self, observer: impl Fn(&Explanation) + Send + Sync + 'static) -> Self {
        self.changed(|settings| settings.observer = Some(Arc::new(observer)))
    }

    /// This executor, for an input that was produced by `plan`. Keeping that plan's partition is
    /// then free, and any other pays for the move. A [`Tensor`](crate::Tensor) does this itself.
    #[must_use]
    pub fn after(&self, plan: &Plan) -> Self {
        let previous = plan.is_parallel().then(|| Arc::new(plan.grid().clone()));
        Self { settings: self.settings.clone(), previous }
    }

    /// The instruction set.
    pub fn isa(&self) -> Isa {
        self.settings().isa
    }

    /// The planner's prices.
    pub fn prices(&self) -> &Prices {
        &self.settings().prices
    }

    /// The plan for an operation on the present pool, for a kernel of the caller's own.
    pub fn plan(&self, operation: &impl Operation) -> Plan {
        self.plan_for(operation, Workers::current)
    }

    fn plan_for(&self, operation: &impl Operation, workers: fn() -> Workers) -> Plan {
        let Settings { prices, observer, .. } = self.settings();
        // Even asking for the pool's size would start the global pool.
        let alone = Planner::new(prices, Workers::outside(1));
        let plan = alone.plan(operation);
        let mut planner = match (plan.reason(), observer) {
            (Reason::BelowGrain, None) => return plan,
            (Reason::BelowGrain, Some(_)) => alone,
            _ => Planner::new(prices, workers()),
        };
        if let Some(previous) = &self.previous {
            planner = planner.after(previous);
        }
        let Some(observer) = observer else { return planner.plan(operation) };
        let explanation = planner.explain(operation);
        observer(&explanation);
        explanation.plan().clone()
    }

    /// Plans a stage and runs it. An input that is `None` is the first output itself.
    #[doc(hidden)]
    pub fn run(
        &self,
        stage: &dyn Stage,
        inputs: &mut [Option<DynView<'_>>],
        outputs: &mut [DynViewMut<'_>],
    ) -> Result<Plan> {
        let output = Operand::new(0, outputs[0].element_type().size(), outputs[0].layout());
        let operands = inputs.iter().enumerate().map(|(index, input)| match input {
            Some(view) => Operand::new(index, view.element_type().size(), view.layout()),
            None => Operand { index, ..output },
        });
        let operands: SmallVec<[_; 4]> = operands.collect();
        // The calling thread works too, so it has no pool to enter.
        let workers = || Workers::inside(Workers::current().count);
        let plan = self.plan_for(&Staged { stage, inputs: &operands, output }, workers);
        drop(operands);
        let inputs = inputs.iter_mut().enumerate();
        let inputs = inputs.filter_map(|(index, view)| Some(Input::new(index, view.take()?)));
        let Settings { isa, scratch, .. } = self.settings();
        plan.grid().run(*isa, stage, &inputs.collect::<SmallVec<[_; 3]>>(), outputs, scratch)?;
        Ok(plan)
    }

    /// This executor, for an input whose partition is not known.
    pub(crate) fn afresh(&self) -> Self {
        Self { settings: self.settings.clone(), previous: None }
    }

    fn settings(&self) -> &Settings {
        self.settings.as_deref().unwrap_or_else(|| &DEFAULT_SETTINGS)
    }

    fn changed(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(self.settings.get_or_insert_with(|| Settings::new().into())));
        self
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor")
            .field("isa", &self.isa())
            .field("prices", self.prices())
            .finish_non_exhaustive()
    }
}

/// A view, or an operand that may be the output, as an input of [`Executor::run`].
fn erased<'a, T: Element>(operand: impl Into<bandwise_ops::Operand<'a, T>>) -> Option<DynView<'a>> {
    match operand.into() {
        bandwise_ops::Operand::View(view) => Some(view.into()),
        bandwise_ops::Operand::Output => None,
    }
}

/// `view` broadcast to the result's shape.
fn stretched<'a, T>(
    operation: &'static str,
    role: &str,
    view: View<'a, T>,
    shape: &[usize],
) -> Result<View<'a, T>> {
    if view.shape() == shape {
        return Ok(view);
    }
    let own = Shape::from_slice(view.shape());
    let reason = format_args!("{role} {own:?} does not broadcast to the result's {shape:?}");
    view.stretch(shape).map_err(|_| invalid(operation, reason))
}

fn check_output(operation: &'static str, output: &[usize], result: &[usize]) -> Result<()> {
    require!(output == result, operation, "the output is {output:?}, but the result is {result:?}");
    Ok(())
}
