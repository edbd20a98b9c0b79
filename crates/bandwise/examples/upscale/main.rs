//! Enlarges a photo with a super-resolution model, under a memory limit and with no seams.
//!
//! ```text
//! cargo run --release --example upscale -- espcn.onnx photo.jpg large.png --memory-limit 16
//! ```
//!
//! The model's input and output are `[1, 3, height, width]` of any size, and hold red, green and
//! blue from 0 to 1. There is no tile size or overlap to choose: the halos come from the model.

#[path = "../shared/picture.rs"]
mod picture;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;

use bandwise::graph::RunOptions;
use bandwise::prelude::*;
use clap::Parser;
use image::{ImageFormat, RgbImage};
use indicatif::ProgressBar;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const MIB: usize = 1 << 20;
const PROGRESS_STEPS: u64 = 1000;

/// Enlarges a photo with a super-resolution model.
#[derive(Parser)]
struct Arguments {
    /// An ONNX file with a dynamic height and width
    model: PathBuf,
    /// A PNG, JPEG or WebP photo
    photo: PathBuf,
    /// The PNG, JPEG or WebP file to write
    output: PathBuf,
    /// The most memory for the layers between the photo and the result
    #[arg(long, value_name = "MIB", default_value_t = 64)]
    memory_limit: usize,
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &Arguments) -> Result<()> {
    // The format is checked first, so that a mistyped name does not cost the whole run.
    ImageFormat::from_path(&arguments.output)?;

    let options = Options::new().memory_limit(arguments.memory_limit.saturating_mul(MIB));
    let model = Model::load_with(&arguments.model, options)?;
    let photo = picture::open(&arguments.photo)?;
    let enlarged = upscale(&model, photo)?;
    picture::save(&enlarged, &arguments.output)
}

/// Runs the model on a picture. Each copy of the picture is dropped as soon as it has served.
fn upscale(model: &Model, picture: RgbImage) -> Result<RgbImage> {
    let size = [picture.height() as usize, picture.width() as usize];
    let photo = Preprocess::new(size).apply(picture::pixels(&picture)?)?;
    drop(picture);

    let ([input], [output]) = (model.inputs(), model.outputs()) else {
        return Err("the model must have one input and one output".into());
    };
    // The plan, and so the memory that it needs, is known before anything is computed.
    let plan = model.compile([(input.name(), photo.shape())])?;
    let Some(&[1, 3, height, width]) = plan.output_shape(output.name()) else {
        return Err(format!("the model gives {output}, not [1, 3, height, width]").into());
    };

    // The model writes each pixel's colours together, as the encoder wants them.
    let mut pixels = Tensor::<f32>::zeros(&[1, height, width, 3])?;
    let bar = ProgressBar::new(PROGRESS_STEPS);
    let options = RunOptions::new().progress(|done| {
        bar.set_position((done * PROGRESS_STEPS as f64) as u64);
        ControlFlow::Continue(())
    });
    let planes = pixels.view_mut().permute(&[0, 3, 1, 2])?;
    model.run_into_with([(input.name(), &photo)], [(output.name(), planes)], &options)?;
    bar.finish_and_clear();
    drop(photo);

    let workspace = plan.workspace_bytes() as f64 / MIB as f64;
    println!("{width}×{height} in {:.1?}, with a workspace of {workspace:.1} MiB", bar.elapsed());

    let bytes = pixels.iter().map(|value| (value * 255.0).round() as u8).collect();
    let enlarged = RgbImage::from_raw(width.try_into()?, height.try_into()?, bytes);
    Ok(enlarged.ok_or("the enlarged picture is too large")?)
}

#[test]
fn a_model_that_repeats_pixels_doubles_the_photo() -> Result<()> {
    use bandwise::graph::op::{Blocks, Conv};
    use bandwise::graph::{Op, Port};

    let mut graph = Graph::new();
    let photo = graph.input(Port::new("photo", bandwise::ElementType::F32))?;
    let ones = graph.constant(Tensor::<f32>::ones(&[12, 1, 1, 1])?);
    let copies = graph.apply(Op::Conv(Conv::new().groups(3)), &[photo, ones])?;
    let large = graph.apply(Op::DepthToSpace(Blocks::new().channel_major(true)), &[copies])?;
    graph.output("large", large)?;
    let model = Model::new(graph, Options::new().memory_limit(MIB))?;

    let colour = |x: u32, y: u32| [x as u8, y as u8, (x + y) as u8].into();
    let large = upscale(&model, RgbImage::from_fn(301, 200, colour))?;
    assert!(large == RgbImage::from_fn(602, 400, |x, y| colour(x / 2, y / 2)));
    Ok(())
}
