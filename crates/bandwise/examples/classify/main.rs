//! Names what is in a photo, with ResNet-18 built as a graph from a checkpoint.
//!
//! ```text
//! cargo run --release --example classify
//! cargo run --release --example classify -- my-photo.jpg --weights resnet18.pth
//! ```
//!
//! The bundled photo of a cat is by Stefan van der Walt, from scikit-image, under CC0.

mod hub;
#[path = "../shared/picture.rs"]
#[expect(dead_code, reason = "this example writes no picture")]
mod picture;
mod resnet;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use bandwise::Isa;
use bandwise::prelude::*;
use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const CLASSES_SHOWN: usize = 5;

/// Names what is in a photo, with ResNet-18.
#[derive(Parser)]
struct Arguments {
    /// A PNG, JPEG or WebP photo [default: a cat]
    photo: Option<PathBuf>,
    /// A safetensors, PyTorch or .npz file [default: timm/resnet18.a1_in1k from Hugging Face]
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// A JSON file with an "id2label" table [default: that of microsoft/resnet-50]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Also write the network's input and its logits to this .npz file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

fn main() -> ExitCode {
    match classify(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn classify(arguments: Arguments) -> Result<()> {
    let photo = match &arguments.photo {
        Some(path) => picture::open(path)?,
        None => image::load_from_memory(include_bytes!("chelsea.png"))?.into_rgb8(),
    };
    // The network was validated on the central 224 pixels of a shorter side of 235, which is 95%.
    let preprocess = Preprocess::new(224).center_crop(235).bicubic().imagenet();
    let input = preprocess.apply(picture::pixels(&photo)?)?;

    let weights = match arguments.weights {
        Some(path) => path,
        None => hub::fetch("timm/resnet18.a1_in1k", "model.safetensors", "--weights")?,
    };
    let labels_file = match arguments.labels {
        Some(path) => path,
        None => hub::fetch("microsoft/resnet-50", "config.json", "--labels")?,
    };
    let labels =
        read_labels(&labels_file).map_err(|cause| format!("{}: {cause}", labels_file.display()))?;
    let network = resnet::load(&weights)?;

    // The first run also starts the threads and touches fresh memory.
    network.run([("input", &input)])?;
    let start = Instant::now();
    let logits = network.run([("input", &input)])?.tensor::<f32>("logits")?.clone();
    let time = start.elapsed();

    print_likeliest_classes(&logits, &labels)?;
    println!("\n{time:.1?} with {}, threads: {}", Isa::best(), rayon::current_num_threads());

    if let Some(path) = arguments.save {
        bandwise::io::write(path, [("input", &input), ("logits", &logits)])?;
    }
    Ok(())
}

fn print_likeliest_classes(logits: &Tensor, labels: &serde_json::Value) -> Result<()> {
    let count = logits.len().min(CLASSES_SHOWN);
    let class_axis = 1;
    let (probabilities, classes) = logits.softmax(class_axis)?.topk(count, class_axis)?;
    for (class, probability) in classes.iter().zip(probabilities.iter()) {
        let number = class.to_string();
        let name = labels[&number].as_str().unwrap_or(&number);
        println!("{:5.1}%  {name}", 100.0 * probability);
    }
    Ok(())
}

/// Reads the class names, which are keyed by their numbers as text.
fn read_labels(path: &Path) -> Result<serde_json::Value> {
    let config: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
    Ok(config.get("id2label").ok_or("it has no \"id2label\" table")?.clone())
}
