//! A progress bar, for runs that are long enough to need one.

use std::ops::ControlFlow;
use std::time::Duration;

use bandwise::graph::RunOptions;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::Result;

/// A run that ends sooner shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const STEPS: u64 = 1000;

/// Options that draw a bar on standard error if that is a terminal, and clear it when dropped.
pub(crate) fn on_terminal() -> Result<RunOptions<'static>> {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left")?;
    let bar = ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
    if bar.is_hidden() {
        return Ok(RunOptions::new());
    }
    Ok(RunOptions::new().progress(move |done| {
        if bar.elapsed() > PATIENCE {
            bar.set_position((done * STEPS as f64) as u64);
        }
        ControlFlow::Continue(())
    }))
}
