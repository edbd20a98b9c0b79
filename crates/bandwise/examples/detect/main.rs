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
use boxes::{Candidates, Object, Style};
use clap::{Parser, value_parser};
use image::RgbImage;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The grey with which YOLO pads a photo to the shape of its input.
const PADDING_GREY: u8 = 114;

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
    #[arg(long, default_value_t = 0.25, value_parser = parse_fraction)]
    confidence: f32,
    /// The most that two boxes of a class may overlap, as intersection over union
    #[arg(long, default_value_t = 0.45, value_parser = parse_fraction)]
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

fn parse_fraction(text: &str) -> std::result::Result<f32, &'static str> {
    match text.parse() {
        Ok(value) if (0.0..=1.0).contains(&value) => Ok(value),
        _ => Err("it must be from 0 to 1"),
    }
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
    let pixels = picture::pixels(&photo)?;
    let size = input_size(port, arguments.size.into())?;
    let letterbox = Preprocess::new(size).letterbox(PADDING_GREY);
    let input = AnyTensor::from(letterbox.apply(&pixels)?).cast(port.element_type())?;
    let outputs = model.run([(port.name(), &input)])?;
    let output = outputs[0].cast(ElementType::F32)?.into_typed()?;

    let candidates = Candidates::from_output(&output, arguments.style)?;
    let mut objects = candidates.best(arguments.confidence, arguments.overlap)?;
    for object in &mut objects {
        let in_photo = letterbox.boxes_in_photo(View::from(&object.corners[..]), &pixels)?;
        object.corners.copy_from_slice(&in_photo.to_vec());
    }
    let time = start.elapsed();

    let names = labels::names(arguments.labels.as_deref(), candidates.class_count())?;
    draw_objects(&mut photo, &objects, &names);
    picture::save(&photo, &arguments.output)?;
    print_objects(&objects, &names);
    eprintln!("{} found in {time:.1?}; see {}", objects.len(), arguments.output.display());
    Ok(())
}

/// Returns the height and width that the model takes, with `default` for each that it leaves open.
fn input_size(port: &Port, default: usize) -> Result<[usize; 2]> {
    let side = |dim: &Dim| match *dim {
        Dim::Fixed(length) if length > 0 => length,
        _ => default,
    };
    match port.shape() {
        Some([_, _, height, width]) => Ok([side(height), side(width)]),
        Some(_) => Err(format!("the model takes {port}, not [1, 3, height, width]").into()),
        None => Ok([default, default]),
    }
}

fn draw_objects(photo: &mut RgbImage, objects: &[Object], names: &[String]) {
    // The best is drawn last, so that it lies on top.
    for object in objects.iter().rev() {
        let caption = format!("{} {:.2}", names[object.class], object.score);
        draw::object(photo, object.corners, object.class, &caption);
    }
}

fn print_objects(objects: &[Object], names: &[String]) {
    for Object { score, class, corners } in objects {
        let [left, top, right, bottom] = corners;
        println!("{score:.4} {left:7.1} {top:7.1} {right:7.1} {bottom:7.1}  {}", names[*class]);
    }
}
