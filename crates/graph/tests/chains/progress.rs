//! Progress and cancelling.

use std::ops::ControlFlow;
use std::sync::Mutex;

use bandwise_graph::{Error, Model, Options, RunOptions};

use crate::nets::{Builder, stack};
use crate::same_bits::bits;
use crate::with_workers;

/// The reports of a run that is cancelled once it has come this far, and how it ended.
fn reports(model: &Model, until: f64) -> (Vec<f64>, Result<(), Error>) {
    let seen = Mutex::new(Vec::new());
    let options = RunOptions::new().progress(|done| {
        seen.lock().unwrap().push(done);
        if done > until { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let input = Builder::new(0).noise(&[1, 1, 200, 64], 1.0);
    let result = with_workers(3, || model.run_with([("x", &input)], &options).map(drop));
    drop(options);
    (seen.into_inner().unwrap(), result)
}

#[test]
fn progress_rises_from_nought_to_one_in_small_steps() {
    let (seen, result) =
        reports(&Model::new(stack(3, 8), Options::new().band_rows(4)).unwrap(), 1.0);
    result.unwrap();
    assert_eq!([seen[0], seen[seen.len() - 1]], [0.0, 1.0]);
    assert!(seen.windows(2).all(|pair| (0.0..0.1).contains(&(pair[1] - pair[0]))), "{seen:?}");
}

#[test]
fn a_cancelled_run_stops_and_leaves_the_model_whole() {
    let model = Model::new(stack(3, 8), Options::new().band_rows(4)).unwrap();
    let input = Builder::new(0).noise(&[1, 1, 200, 64], 1.0);
    let before = bits(&model, &input);
    let (seen, result) = reports(&model, 0.3);
    assert!(matches!(result, Err(Error::Cancelled)));
    assert_eq!(seen.iter().filter(|&&done| done > 0.3).count(), 1);
    assert_eq!(bits(&model, &input), before);
}
