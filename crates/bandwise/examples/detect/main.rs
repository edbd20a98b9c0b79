//! Finds objects in a photo with a YOLOv5 or YOLOv8-style ONNX export, and draws their boxes.
//!
//! ```text
//! cargo run --release --example detect -- yolov8n.onnx street.jpg --output boxes.png
//! ```

mod boxes;
mod draw;
mod labels;
#[path = "../shared/picture.rs"]
mod picture;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use bandwise::graph::{Dim, Port};
use bandwise::prelude::*;
use bandwise::{AnyTensor, ElementType};
use boxes::{Object, Style};
use clap::{Parser, value_parser};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Finds objects in a photo, and prints each one's score, left, top, right, bottom and name.
#[derive(Parser)]
struct Arguments {
    /// A YOLOv5 or YOLOv8-style ONNX file
    model: PathBuf,
    /// A PNG, JPEG or WebP photo
    photo: PathBuf,
    /// The picture to write
    #[arg(short, long, value_name = "FILE", default_value = "detections.png")]
    output: PathBuf,
    /// The score that a box must be above
    #[arg(long, default_value_t = 0.25, value_parser = fraction)]
    confidence: f32,
    /// The most that two boxes of a class may overlap, as intersection over union
    #[arg(long, default_value_t = 0.45, value_parser = fraction)]
    overlap: f32,
    /// A text file with a class's name on each line [default: COCO's if there are 80, else numbers]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The side of the input, for a model that leaves it open
    #[arg(long, default_value_t = 640, value_parser = value_parser!(u16).range(1..))]
    size: u16,
    /// How the output is laid out [default: the longer axis counts the boxes]
    #[arg(long)]
    style: Option<Style>,
}

fn fraction(text: &str) -> std::result::Result<f32, &'static str> {
    text.parse().ok().filter(|value| (0.0..=1.0).contains(value)).ok_or("it must be from 0 to 1")
}

fn main() -> ExitCode {
    match detect(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn detect(arguments: &Arguments) -> Result<()> {
    let mut photo = picture::open(&arguments.photo)?;
    let model = Model::load(&arguments.model)?;
    let [port] = model.inputs() else { return Err("the model must have one input".into()) };

    let start = Instant::now();
    let letterbox = Preprocess::new(input_size(port, arguments.size.into())?).letterbox(114);
    let input = AnyTensor::from(letterbox.apply(picture::pixels(&photo)?)?);
    let outputs = model.run([(port.name(), &input.cast(port.element_type())?)])?;
    let output = outputs[0].cast(ElementType::F32)?.into_typed()?;
    let (mut found, classes) =
        boxes::decode(&output, arguments.style, arguments.confidence, arguments.overlap)?;
    for Object { corners, .. } in &mut found {
        let moved = letterbox.boxes_in_photo(View::from(&corners[..]), picture::pixels(&photo)?)?;
        corners.copy_from_slice(&moved.to_vec());
    }
    let time = start.elapsed();

    let names = labels::names(arguments.labels.as_deref(), classes)?;
    // The best is drawn last, on top.
    for object in found.iter().rev() {
        let caption = format!("{} {:.2}", names[object.class], object.score);
        draw::object(&mut photo, object.corners, object.class, &caption);
    }
    picture::save(&photo, &arguments.output)?;
    for object in &found {
        let [left, top, right, bottom] = object.corners;
        let (score, name) = (object.score, &names[object.class]);
        println!("{score:.4} {left:7.1} {top:7.1} {right:7.1} {bottom:7.1}  {name}");
    }
    eprintln!("{} found in {time:.1?}; see {}", found.len(), arguments.output.display());
    Ok(())
}

fn input_size(port: &Port, default: usize) -> Result<[usize; 2]> {
    let side = |dim: &Dim| if let Dim::Fixed(side @ 1..) = dim { *side } else { default };
    match port.shape() {
        Some([_, _, height, width]) => Ok([side(height), side(width)]),
        None => Ok([default; 2]),
        Some(_) => Err(format!("the model takes {port}, not [1, 3, height, width]").into()),
    }
}
