//! Writes down the speech in a WAV file, with Whisper.
//!
//! ```text
//! optimum-cli export onnx --model openai/whisper-tiny whisper
//! cargo run --release --features text --example transcribe -- whisper speech.wav
//! ```

mod features;
mod wav;
mod whisper;
mod windows;

use std::path::PathBuf;
use std::process::ExitCode;

use bandwise::generate::ModelFolder;
use clap::Parser;

use crate::whisper::Whisper;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Writes down the speech in a WAV file, with Whisper.
#[derive(Parser)]
struct Arguments {
    /// The folder that Optimum exported, with encoder_model.onnx and decoder_model_merged.onnx
    model: PathBuf,
    /// A WAV file of any length, sample rate and number of channels
    sound: PathBuf,
    /// The language that is spoken, such as en or de [default: the one that the model hears]
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
}

fn main() -> ExitCode {
    match transcribe(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn transcribe(arguments: &Arguments) -> Result<()> {
    let samples = wav::read_mono(&arguments.sound, features::SAMPLE_RATE)
        .map_err(|cause| format!("{}: {cause}", arguments.sound.display()))?;
    let folder = ModelFolder::new(&arguments.model);
    let whisper = Whisper::load(&folder, arguments.language.as_deref())?;

    for window in windows::split(&samples) {
        let text = whisper.transcribe(window)?;
        if !text.is_empty() {
            println!("{text}");
        }
    }
    Ok(())
}
