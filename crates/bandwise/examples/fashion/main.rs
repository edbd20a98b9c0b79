//! Builds a small convolutional network, and trains it on Fashion-MNIST.
//!
//! ```sh
//! sudo apt install dataset-fashion-mnist
//! cargo run --release --features train --example fashion
//! ```
//!
//! The data is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research, under the MIT licence.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Instant;

use bandwise::ElementType;
use bandwise::graph::{Op, Port, op};
use bandwise::prelude::*;
use bandwise::train::{AdamW, BatchNorms, CrossEntropy, Dataset, TrainOptions, Trainer};
use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PEAK_RATE: f32 = 4e-3;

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

/// The bytes of an IDX file, after a header of this length, as samples of some shape.
fn read_idx(path: &Path, header: usize, shape: &[usize]) -> Result<Tensor<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path)
        .and_then(|file| flate2::read::GzDecoder::new(file).read_to_end(&mut bytes));
    read.map_err(|cause| {
        format!("{}: {cause}; Debian's package is dataset-fashion-mnist", path.display())
    })?;
    let bytes = bytes.get(header..).unwrap_or_default();
    Ok(Tensor::from_slice(
        bytes,
        &[&[bytes.len() / shape.iter().product::<usize>()], shape].concat(),
    )?)
}

fn read_split(folder: &Path, split: &str) -> Result<Dataset> {
    let images = read_idx(&folder.join(format!("{split}-images-idx3-ubyte.gz")), 16, &[1, 28, 28])?;
    let labels = read_idx(&folder.join(format!("{split}-labels-idx1-ubyte.gz")), 8, &[])?;
    Ok(Dataset::new([("image", images), ("target", labels)])?)
}

fn network() -> Result<Graph> {
    let mut net = Graph::new();
    let mut x = net.input(Port::new("image", ElementType::F32))?;
    for (layer, [inputs, outputs]) in
        [[1, 16], [16, 32], [32, 64], [64, 64]].into_iter().enumerate()
    {
        let deviation = (2.0 / (9 * inputs) as f32).sqrt();
        net.weight(
            &format!("conv{layer}.weight"),
            Tensor::randn(&[outputs, inputs, 3, 3], layer as u64)? * deviation,
        )?;
        for (part, start) in
            [("weight", 1.0f32), ("bias", 0.0), ("running_mean", 0.0), ("running_var", 1.0)]
        {
            net.weight(&format!("norm{layer}.{part}"), Tensor::full(&[outputs], start)?)?;
        }
        x = net.conv(&format!("conv{layer}"), x, op::Conv::new().padding(1))?;
        x = net.batch_norm(&format!("norm{layer}"), x)?;
        x = net.relu(x)?;
        if layer % 2 == 1 {
            x = net.max_pool2d(x, 2, 2, 0)?;
        }
    }
    net.weight("head.weight", Tensor::<f32>::zeros(&[10, 64 * 7 * 7])?)?;
    net.weight("head.bias", Tensor::<f32>::zeros(&[10])?)?;
    x = net.apply(Op::Flatten { axis: 1 }, &[x])?;
    x = net.dropout(x, 0.3)?;
    let logits = net.linear("head", x)?;
    net.output("logits", logits)?;
    Ok(net)
}

fn main() -> Result<()> {
    let Arguments { data, epochs, output } = Arguments::parse();
    let (training, test) = (read_split(&data, "train")?, read_split(&data, "t10k")?);
    let options = TrainOptions::new(CrossEntropy::new().label_smoothing(0.05), AdamW::new())
        .batch_norms(BatchNorms::Batch)
        .batch_size(100);
    let (mut trainer, started) = (Trainer::new(network()?, options)?, Instant::now());
    let steps = epochs * trainer.steps_per_epoch(&training);
    while trainer.steps() < steps {
        // The rate rises for a fifth of the steps, and then falls to zero.
        let done = (trainer.steps() + 1) as f32 / steps as f32;
        trainer.set_learning_rate(PEAK_RATE * (done / 0.2).min((1.0 - done) / 0.8))?;
        if let Some(loss) = trainer.advance(&training)?.epoch_loss {
            let accuracy = 100.0 * trainer.evaluate(&test)?.accuracy.unwrap_or_default();
            println!(
                "epoch {}: loss {loss:.4}, {accuracy:.2}% of the test set right, {:.0?}",
                trainer.epochs(),
                started.elapsed()
            );
        }
    }
    Ok(output.map_or(Ok(()), |path| trainer.save_weights(path))?)
}
