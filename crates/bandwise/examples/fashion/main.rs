//! Builds a small convolutional network, and trains it on Fashion-MNIST.
//!
//! ```sh
//! sudo apt install dataset-fashion-mnist
//! cargo run --release --features train --example fashion
//! ```
//!
//! The data is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research, under the MIT licence.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Instant;

use bandwise::ElementType;
use bandwise::graph::{Op, Port, op};
use bandwise::prelude::*;
use bandwise::train::{AdamW, BatchNorms, CrossEntropy, Dataset, TrainOptions, Trainer};
use clap::Parser;
use flate2::read::GzDecoder;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const IMAGE_SHAPE: [usize; 3] = [1, 28, 28];
const CLASSES: usize = 10;
const IMAGES_HEADER_BYTES: usize = 16;
const LABELS_HEADER_BYTES: usize = 8;
/// The number of channels in the image, and then after each convolution.
const CHANNELS: [usize; 5] = [1, 16, 32, 64, 64];
/// The number of values that reach the last layer, after two pools have each halved the sides.
const FEATURES: usize = 64 * 7 * 7;

const PEAK_LEARNING_RATE: f32 = 4e-3;
/// The share of the steps over which the learning rate rises.
const WARM_UP: f32 = 0.2;

/// Trains a classifier of clothes.
#[derive(Parser)]
struct Arguments {
    /// The folder of the four .gz files
    #[arg(long, default_value = "/usr/share/datasets/fashion-mnist")]
    data: PathBuf,
    /// How many times to go through the images
    #[arg(long, default_value_t = 4)]
    epochs: u64,
    /// Write the trained weights to this .safetensors file
    #[arg(long)]
    output: Option<PathBuf>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let training_set = read_split(&arguments.data, "train")?;
    let test_set = read_split(&arguments.data, "t10k")?;

    let options = TrainOptions::new(CrossEntropy::new().label_smoothing(0.05), AdamW::new())
        .batch_norms(BatchNorms::Batch)
        .batch_size(100);
    let mut trainer = Trainer::new(network()?, options)?;

    let start = Instant::now();
    let total_steps = arguments.epochs * trainer.steps_per_epoch(&training_set);
    while trainer.steps() < total_steps {
        let progress = (trainer.steps() + 1) as f32 / total_steps as f32;
        trainer.set_learning_rate(learning_rate(progress))?;

        if let Some(loss) = trainer.advance(&training_set)?.epoch_loss {
            let accuracy =
                trainer.evaluate(&test_set)?.accuracy.ok_or("no accuracy was measured")?;
            println!(
                "epoch {}: loss {loss:.4}, {:.2}% of the test set right, {:.0?}",
                trainer.epochs(),
                100.0 * accuracy,
                start.elapsed()
            );
        }
    }

    if let Some(path) = arguments.output {
        trainer.save_weights(path)?;
    }
    Ok(())
}

/// Returns a rate that rises to its peak and then falls to zero, as `progress` goes from 0 to 1.
fn learning_rate(progress: f32) -> f32 {
    let rising = progress / WARM_UP;
    let falling = (1.0 - progress) / (1.0 - WARM_UP);
    PEAK_LEARNING_RATE * rising.min(falling)
}

/// Builds four convolutions, with a pool after every second one, and a linear layer.
fn network() -> Result<Graph> {
    let mut net = Graph::new();
    let mut x = net.input(Port::new("image", ElementType::F32))?;

    for layer in 0..CHANNELS.len() - 1 {
        add_initial_weights(&mut net, layer)?;
        x = net.conv(&format!("conv{layer}"), x, op::Conv::new().padding(1))?;
        x = net.batch_norm(&format!("norm{layer}"), x)?;
        x = net.relu(x)?;
        if layer % 2 == 1 {
            // The pool's windows are 2×2, with a stride of 2 and no padding.
            x = net.max_pool2d(x, 2, 2, 0)?;
        }
    }

    net.weight("head.weight", Tensor::<f32>::zeros(&[CLASSES, FEATURES])?)?;
    net.weight("head.bias", Tensor::<f32>::zeros(&[CLASSES])?)?;
    x = net.apply(Op::Flatten { axis: 1 }, &[x])?;
    x = net.dropout(x, 0.3)?;
    let logits = net.linear("head", x)?;
    net.output("logits", logits)?;
    Ok(net)
}

/// Adds the weights of one 3×3 convolution and its batch norm.
fn add_initial_weights(net: &mut Graph, layer: usize) -> Result<()> {
    let inputs = CHANNELS[layer];
    let outputs = CHANNELS[layer + 1];

    // This is He's initialisation, which keeps the variance steady through a ReLU.
    let deviation = (2.0 / (3 * 3 * inputs) as f32).sqrt();
    let seed = layer as u64;
    let filter = Tensor::randn(&[outputs, inputs, 3, 3], seed)? * deviation;
    net.weight(&format!("conv{layer}.weight"), filter)?;

    let norm = [("weight", 1.0f32), ("bias", 0.0), ("running_mean", 0.0), ("running_var", 1.0)];
    for (name, value) in norm {
        net.weight(&format!("norm{layer}.{name}"), Tensor::full(&[outputs], value)?)?;
    }
    Ok(())
}

/// Reads the images and labels of the training set (`train`) or of the test set (`t10k`).
fn read_split(folder: &Path, split: &str) -> Result<Dataset> {
    let images_file = folder.join(format!("{split}-images-idx3-ubyte.gz"));
    let labels_file = folder.join(format!("{split}-labels-idx1-ubyte.gz"));
    let images = read_idx(&images_file, &IMAGE_SHAPE, IMAGES_HEADER_BYTES)?;
    let labels = read_idx(&labels_file, &[], LABELS_HEADER_BYTES)?;
    Ok(Dataset::new([("image", images), ("target", labels)])?)
}

/// Reads a compressed IDX file, in which a header is followed by the bytes of all samples.
fn read_idx(path: &Path, sample_shape: &[usize], header_bytes: usize) -> Result<Tensor<u8>> {
    let name = path.display();
    let bytes = decompress(path)
        .map_err(|cause| format!("{name}: {cause}; Debian's package is dataset-fashion-mnist"))?;
    let samples = bytes.get(header_bytes..).ok_or(format!("{name}: its header is cut short"))?;

    let sample_bytes: usize = sample_shape.iter().product();
    let mut shape = vec![samples.len() / sample_bytes];
    shape.extend(sample_shape);
    Ok(Tensor::from_slice(samples, &shape)?)
}

fn decompress(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(path)?).read_to_end(&mut bytes)?;
    Ok(bytes)
}
