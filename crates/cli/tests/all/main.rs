//! Runs the built command.

#[cfg(unix)]
mod ending;
mod generating;
mod planning;
mod training;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use bandwise::Tensor;
use serde_json::Value;
use tempfile::TempDir;

/// A working folder that starts with the models and inputs for them.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for name in ["gray.onnx", "pair.onnx", "blur.onnx", "wide.onnx"] {
            let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
            fs::copy(fixtures.join(name), folder.path(name)).unwrap();
        }
        let image = Tensor::from_vec(vec![4.0f32, 8.0, 2.0, 2.0, 0.0, 4.0], &[1, 3, 1, 2]).unwrap();
        let a = Tensor::from([5.0f32, 6.0, 7.0]);
        let b = Tensor::from([1.0f32; 3]);
        for (name, tensor) in [("photo.npy", &image), ("a.npy", &a), ("ones.npy", &b)] {
            bandwise::io::write_one(folder.path(name), tensor).unwrap();
        }
        bandwise::io::write(folder.path("step=1.npz"), [("a", &a), ("b", &b)]).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bandwise"));
        command.args(arguments.split(' ')).current_dir(self.0.path());
        command
    }

    fn call(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    #[track_caller]
    fn succeed(&self, arguments: &str) -> String {
        let output = self.call(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn floats(&self, file: &str, name: &str) -> Vec<f32> {
        let tensor = bandwise::io::Reader::open(self.path(file)).unwrap().read(name).unwrap();
        tensor.into_typed().unwrap().to_vec()
    }
}

#[track_caller]
fn assert_shows(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn run_takes_archives_and_named_arrays() {
    let folder = Folder::new();
    folder.succeed("run pair.onnx --input step=1.npz --output out.npz --threads 3");
    folder.succeed("run pair.onnx -i a.npy -i b=ones.npy -o out.safetensors --isa portable");
    for file in ["out.npz", "out.safetensors"] {
        assert_eq!(folder.floats(file, "sum"), [6.0, 7.0, 8.0]);
        assert_eq!(folder.floats(file, "difference"), [4.0, 5.0, 6.0]);
    }
}

#[test]
fn run_from_one_array_to_one_array_held_or_mapped() {
    for arguments in ["-o out.npy", "-o out.npy --map"] {
        let folder = Folder::new();
        folder.succeed(&format!("run gray.onnx -i photo.npy {arguments}"));
        assert_eq!(folder.floats("out.npy", "out"), [2.0, 4.0]);
    }
}

#[test]
fn bad_input_is_status_1_with_a_message_and_no_file() {
    let folder = Folder::new();
    let count_files = || fs::read_dir(folder.path("")).unwrap().count();
    let before = count_files();
    for (arguments, cause) in [
        ("run gone.onnx -i photo.npy -o out.npz", "gone.onnx"),
        ("run photo.npy -i photo.npy -o out.npz", "not an ONNX model"),
        ("run gray.onnx -i gone.npy -o out.npz", "gone.npy"),
        ("run gray.onnx -i picture=photo.npy -o out.npz", "picture"),
        ("run gray.onnx -i a.npy -o out.npz", "[batch, 3, height, width]"),
        ("run gray.onnx -i photo.npy -o out.png", ".safetensors"),
        ("run gray.onnx -i photo.npy -o nowhere/out.npz", "out.npz"),
        ("run gray.onnx -i photo.npy -o out.npz --map", "--map"),
        ("run gray.onnx -i photo.npy -o out.npz --threads 0", "--threads"),
        ("run gray.onnx -i photo.npy -o out.npz --isa mmx", "mmx"),
        ("run gray.onnx -i photo.npy -o out.npz --memory-limit much", "96MiB"),
        ("run gray.onnx -i photo.npy -o out.npz --band-rows 0", "--band-rows"),
        ("run gray.onnx -i photo.npy -o out.npz --prices gone.toml", "gone.toml"),
        ("run gray.onnx -i photo.npy -o out.npz --prices a.npy", "a.npy"),
        ("run blur.onnx -i photo.npy -o out.npy --map --memory-limit 1", "least that would do"),
        ("plan blur.onnx --memory-limit 1 --svg plan.svg", "least that would do"),
        ("plan blur.onnx --svg nowhere/plan.svg", "plan.svg"),
        ("plan blur.onnx --svg .", "not a regular file"),
        ("run pair.onnx -i a=step=1.npz -o out.npz", "it has 2"),
        ("run pair.onnx -i a.npy -o out.npz", "\"b\" is missing"),
        ("run pair.onnx -i step=1.npz -o out.npy", "2 outputs"),
        ("bench gray.onnx --shape picture=1,3,4,4", "picture"),
        ("convert gray.onnx out.npz", "gray.onnx"),
    ] {
        let output = folder.call(arguments);
        assert_eq!(output.status.code(), Some(1), "{arguments}");
        assert_shows(&String::from_utf8_lossy(&output.stderr), &[cause]);
        assert_eq!(count_files(), before);
    }
}

#[test]
fn what_cannot_be_read_is_skipped_with_a_warning() {
    let folder = Folder::new();
    let file = File::options().read(true).write(true).open(folder.path("step=1.npz")).unwrap();
    let mut archive = zip::ZipWriter::new_append(file).unwrap();
    archive.start_file("labels.npy", zip::write::SimpleFileOptions::default()).unwrap();
    let header = b"{'descr': '|S3', 'fortran_order': False, 'shape': ()}";
    let array = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header, b"cat"].concat();
    archive.write_all(&array).unwrap();
    archive.finish().unwrap();
    for arguments in [
        "convert step=1.npz out.npz",
        "inspect step=1.npz",
        "run pair.onnx -i step=1.npz -o sum.npz",
    ] {
        let output = folder.call(arguments);
        let warning = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && warning.lines().count() == 1, "{warning}");
        assert_shows(&warning, &["warning: step=1.npz: skipping \"labels\": strings"]);
    }
    assert_eq!(folder.floats("out.npz", "a"), [5.0, 6.0, 7.0]);
}

#[test]
fn a_nan_reaches_only_the_outputs_that_read_it() {
    let folder = Folder::new();
    let mut pixels = vec![0.0f32; 32 * 16 * 16];
    pixels[5 * 16 + 5] = f32::NAN;
    let image = Tensor::from_vec(pixels, &[1, 32, 16, 16]).unwrap();
    bandwise::io::write_one(folder.path("nan.npy"), &image).unwrap();
    let reached = |flag: &str| {
        folder.succeed(&format!("run wide.onnx -i nan.npy -o out.npy{flag}"));
        folder.floats("out.npy", "out").iter().filter(|sum| sum.is_nan()).count()
    };
    assert_eq!(reached(" --no-winograd"), 32 * 3 * 3);
    assert_eq!(reached(""), 32 * 3 * 3);
}

#[test]
fn bench_reports_each_run_and_step() {
    let folder = Folder::new();
    let report = folder.succeed("bench gray.onnx --shape 2,3,5,7 --runs 3 --profile --json");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!(report["load_ms"].is_f64());
    assert_eq!(report["runs_ms"].as_array().unwrap().len(), 3);
    assert_eq!(report["peak_rss_mib"].is_f64(), cfg!(target_os = "linux"));
    let steps = report["profile"].as_array().unwrap();
    assert!(steps.iter().any(|step| step["shape"] == serde_json::json!([2, 1, 5, 7])), "{report}");

    let text = folder.succeed("bench gray.onnx --runs 1 --profile --threads 2");
    assert_shows(&text, &["GFLOP/s", "mix", "image: f32 [1, 3, 224, 224]", "Threads      2"]);
}

#[test]
fn inspect_describes_models_and_converted_files() {
    let folder = Folder::new();
    let text = folder.succeed("inspect gray.onnx --shape image=1,3,4,6");
    assert_shows(&text, &["image: f32 [batch, 3, height, width]", "gray [1, 1, 4, 6]"]);
    folder.succeed("convert step=1.npz both.safetensors");
    let text = folder.succeed("inspect both.safetensors");
    assert_shows(&text, &["b     f32   [3]    12 B", "safetensors: 2 tensors, 24 B"]);
}

#[test]
fn every_command_has_help_with_examples() {
    let folder = Folder::new();
    for command in ["run", "bench", "plan", "calibrate", "inspect", "convert"] {
        let example = format!("Examples:\n  bandwise {command} ");
        assert_shows(&folder.succeed(&format!("{command} --help")), &[&example]);
    }
}

#[test]
fn without_an_output_file_a_run_prints_a_summary_or_the_top_classes() {
    let folder = Folder::new();
    assert_eq!(
        folder.succeed("run gray.onnx -i photo.npy"),
        "gray: f32 [1, 1, 1, 2], min 2, mean 3, max 4\n"
    );
    fs::write(folder.path("names.txt"), "\u{feff}left\r\nright\r\n").unwrap();
    let top = folder.succeed("run gray.onnx -i photo.npy --top 5 --labels names.txt");
    let words: Vec<&str> = top.lines().skip(1).flat_map(str::split_whitespace).collect();
    assert_eq!(words, ["0", "1", "4.0000", "right", "0", "0", "2.0000", "left"]);
}

#[test]
fn completions_know_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(Folder::new().succeed(&format!("completions {shell}")).contains("memory-limit"));
    }
}
