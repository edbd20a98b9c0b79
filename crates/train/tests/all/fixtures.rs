//! The network, the data and the helpers that the tests of the trainer share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bandwise_graph::{Graph, Port, op};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_train::{AdamW, BatchNorms, CrossEntropy, Dataset, Error, TrainOptions, Trainer};

/// The path of a file in `tests/all/data`.
pub(crate) fn data_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/all/data").join(name)
}

pub(crate) fn read_tensors(path: &Path) -> BTreeMap<String, AnyTensor> {
    bandwise_io::read(path).unwrap().into_iter().collect()
}

/// The arrays that `generate.py` wrote.
pub(crate) fn pytorch_arrays() -> BTreeMap<String, AnyTensor> {
    read_tensors(&data_file("pytorch.npz"))
}

/// The network of `generate.py`.
pub(crate) fn net() -> Graph {
    build_net(None).unwrap()
}

/// The network of `generate.py`, with dropout before its head.
pub(crate) fn net_with_dropout() -> Graph {
    build_net(Some(0.3)).unwrap()
}

fn build_net(dropout_ratio: Option<f32>) -> Result<Graph, bandwise_graph::Error> {
    let mut weights = Vec::new();
    for (name, tensor) in pytorch_arrays() {
        if let Some(weight_name) = name.strip_prefix("start/") {
            weights.push((weight_name.to_owned(), tensor));
        }
    }
    let mut net = Graph::from_weights(weights)?;
    let x = net.input(Port::new("x", ElementType::F32))?;

    let x = net.conv("stem", x, op::Conv::new().padding(1))?;
    let x = net.batch_norm("norm0", x)?;
    let stem = net.relu(x)?;

    let x = net.conv("body", stem, op::Conv::new().padding(1))?;
    let x = net.batch_norm("norm1", x)?;
    let x = net.add(x, stem)?;
    let x = net.relu(x)?;

    let mut x = net.max_pool2d(x, 3, 2, 1)?;
    if let Some(ratio) = dropout_ratio {
        x = net.dropout(x, ratio)?;
    }
    let y = net.conv("head", x, op::Conv::new())?;
    net.output("y", y)?;
    Ok(net)
}

/// The ten samples of `generate.py`, with its array `labels` or `shares` as the target.
pub(crate) fn dataset(target: &str) -> Dataset {
    let arrays = pytorch_arrays();
    Dataset::new([("x", arrays["x"].clone()), ("target", arrays[target].clone())]).unwrap()
}

pub(crate) fn usual_options() -> TrainOptions {
    TrainOptions::new(CrossEntropy::new(), AdamW::new())
        .batch_size(4)
        .batch_norms(BatchNorms::Batch)
}

pub(crate) fn take_steps(trainer: &mut Trainer, data: &Dataset, steps: usize) {
    for _ in 0..steps {
        trainer.advance(data).unwrap();
    }
}

/// The current elements of an `f32` weight.
pub(crate) fn weight_elements(trainer: &Trainer, name: &str) -> Vec<f32> {
    let weights = trainer.weights().unwrap();
    let (_, tensor) = weights.iter().find(|(weight_name, _)| weight_name == name).unwrap();
    tensor.typed().unwrap().to_vec()
}

#[track_caller]
pub(crate) fn assert_refused<T>(result: Result<T, Error>, cause: &str) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(message.contains(cause), "{message}");
}
