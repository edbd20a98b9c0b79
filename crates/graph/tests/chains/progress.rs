//! A chain reports its progress band by band, and can be cancelled between bands.

use std::ops::ControlFlow;
use std::sync::Mutex;

use bandwise_graph::{Error, Model, Options, RunOptions};
use bandwise_tensor::Tensor;

use crate::nets::conv_stack;
use crate::support::{Random, output_bits, with_workers};

fn model_with_thin_bands() -> Model {
    Model::new(conv_stack(3, 8), Options::new().band_rows(4)).unwrap()
}

fn tall_image() -> Tensor<f32> {
    Random::new(0).noise(&[1, 1, 200, 64], 1.0)
}

struct WatchedRun {
    /// The progress that the run reported, in order.
    reports: Vec<f64>,
    result: Result<(), Error>,
}

/// Runs a model, and cancels the run once its progress exceeds `cancel_after`.
fn watch_run(model: &Model, cancel_after: f64) -> WatchedRun {
    let reports = Mutex::new(Vec::new());
    let options = RunOptions::new().progress(|done| {
        reports.lock().unwrap().push(done);
        if done > cancel_after { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let input = tall_image();
    let result = with_workers(3, || model.run_with([("x", &input)], &options).map(drop));
    drop(options);
    WatchedRun { reports: reports.into_inner().unwrap(), result }
}

#[test]
fn progress_rises_from_nought_to_one_in_small_steps() {
    let WatchedRun { reports, result } = watch_run(&model_with_thin_bands(), 1.0);
    result.unwrap();
    assert_eq!(reports.first(), Some(&0.0));
    assert_eq!(reports.last(), Some(&1.0));
    for pair in reports.windows(2) {
        assert!((0.0..0.1).contains(&(pair[1] - pair[0])), "{reports:?}");
    }
}

#[test]
fn a_cancelled_run_stops_and_leaves_the_model_whole() {
    let model = model_with_thin_bands();
    let bits_before = output_bits(&model, &tall_image());

    let WatchedRun { reports, result } = watch_run(&model, 0.3);
    assert!(matches!(result, Err(Error::Cancelled)));
    assert_eq!(reports.iter().filter(|&&done| done > 0.3).count(), 1);
    assert_eq!(output_bits(&model, &tall_image()), bits_before);
}
