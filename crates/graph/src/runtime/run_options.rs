//! The options of one run: progress reports, cancelling, and the choice of random numbers.

use std::fmt;
use std::ops::ControlFlow;

/// A function that is told the fraction of a run that is done, and breaks to cancel the run.
pub(super) type ProgressCallback<'a> = dyn Fn(f64) -> ControlFlow<()> + Sync + 'a;

/// The options of one run.
///
/// ```
/// use std::ops::ControlFlow;
/// use std::sync::atomic::{AtomicBool, Ordering};
///
/// let stop = AtomicBool::new(false);
/// let options = bandwise_graph::RunOptions::new().progress(|done| {
///     eprint!("\r{:3.0}%", 100.0 * done);
///     if stop.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
/// });
/// ```
#[derive(Default)]
#[must_use]
pub struct RunOptions<'a> {
    pub(super) progress: Option<Box<ProgressCallback<'a>>>,
    pub(super) seed: Option<u64>,
    pub(super) run_number: Option<u64>,
}

impl<'a> RunOptions<'a> {
    /// The default options, with which no progress is reported.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reports the fraction of the run that is done, rising from 0 to 1, after each step, each band and
    /// each iteration of a loop. Calls come from any of the run's threads, one at a time, and hold that
    /// thread up. Returning `Break` ends the run with [`Error::Cancelled`](crate::Error::Cancelled).
    pub fn progress(self, callback: impl Fn(f64) -> ControlFlow<()> + Sync + 'a) -> Self {
        Self { progress: Some(Box::new(callback)), ..self }
    }

    /// Takes this run's random numbers from another [seed](crate::Options::seed) than the model's.
    /// They are those of that seed's first run, unless a [number](Self::run_number) is given too. The
    /// model does not count such a run.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Gives this run the random numbers of the model's run with that number, past or future. Runs
    /// count from 0 in the order in which they start, and
    /// [`Outputs::run_number`](crate::Outputs::run_number) gives a run's number. The model does
    /// not count a run that is given a number.
    ///
    /// ```
    /// use bandwise_graph::{Graph, Model, Options, Port, RunOptions};
    /// use bandwise_storage::ElementType;
    /// use bandwise_tensor::Tensor;
    ///
    /// let mut graph = Graph::new();
    /// let x = graph.input(Port::new("x", ElementType::F32))?;
    /// let y = graph.dropout(x, 0.5)?;
    /// graph.output("y", y)?;
    /// let model = Model::new(graph, Options::new())?;
    ///
    /// let x = Tensor::<f32>::ones(&[100])?;
    /// let first = model.run([("x", &x)])?;
    /// let second = model.run([("x", &x)])?;
    /// assert_ne!(first, second);
    /// let again = RunOptions::new().run_number(second.run_number());
    /// assert_eq!(model.run_with([("x", &x)], &again)?, second);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_number(self, number: u64) -> Self {
        Self { run_number: Some(number), ..self }
    }
}

impl fmt::Debug for RunOptions<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("RunOptions")
            .field("progress", &self.progress.is_some())
            .field("seed", &self.seed)
            .field("run_number", &self.run_number)
            .finish()
    }
}
