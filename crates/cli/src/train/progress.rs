//! Shows how a training goes, and keeps its losses and times for the JSON report.

use std::io::{self, Write};

use bandwise::train::{Dataset, Evaluation, Trainer};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use crate::Result;

pub(super) struct Progress {
    bar: ProgressBar,
    /// Whether each epoch gets a line on standard output.
    prints_epochs: bool,
    losses: Vec<f32>,
    steps_ms: Vec<f64>,
    epochs: Vec<Value>,
}

impl Progress {
    /// Starts at the step that the trainer has reached, on its way to the end of `epochs`.
    pub(super) fn new(
        trainer: &Trainer,
        data: &Dataset,
        epochs: u64,
        prints_epochs: bool,
    ) -> Result<Self> {
        let template = "{wide_bar} step {pos} of {len}, loss {msg}, {eta} left";
        let bar = ProgressBar::new(trainer.steps_per_epoch(data).saturating_mul(epochs))
            .with_style(ProgressStyle::with_template(template)?)
            .with_position(trainer.steps())
            .with_finish(ProgressFinish::AndClear);
        Ok(Self {
            bar,
            prints_epochs,
            losses: Vec::new(),
            steps_ms: Vec::new(),
            epochs: Vec::new(),
        })
    }

    pub(super) fn add_step(&mut self, loss: f32, ms: f64) {
        self.losses.push(loss);
        self.steps_ms.push(ms);
        self.bar.set_message(format!("{loss:.4}"));
        self.bar.inc(1);
    }

    /// Notes the end of an epoch. The validation before the first one has no training loss.
    pub(super) fn add_epoch(
        &mut self,
        epoch: u64,
        loss: Option<f32>,
        validation: Option<Evaluation>,
    ) {
        let validation_loss = validation.map(|validation| validation.loss);
        let accuracy = validation.and_then(|validation| validation.accuracy);
        self.epochs.push(json!({
            "epoch": epoch,
            "loss": loss,
            "validation_loss": validation_loss,
            "validation_accuracy": accuracy,
        }));
        if !self.prints_epochs {
            return;
        }

        let mut figures = Vec::new();
        if let Some(loss) = loss {
            figures.push(format!("loss {loss:.5}"));
        }
        if let Some(loss) = validation_loss {
            figures.push(format!("validation loss {loss:.5}"));
        }
        if let Some(accuracy) = accuracy {
            figures.push(format!("accuracy {:.2}%", 100.0 * accuracy));
        }
        // A closed pipe must not end the training.
        _ = self.bar.suspend(|| writeln!(io::stdout(), "Epoch {epoch}: {}", figures.join(", ")));
    }

    /// Adds the losses, times and epochs to a JSON object.
    pub(super) fn add_to_report(self, report: &mut Value) {
        report["losses"] = json!(self.losses);
        report["steps_ms"] = json!(self.steps_ms);
        report["epochs"] = json!(self.epochs);
    }
}
