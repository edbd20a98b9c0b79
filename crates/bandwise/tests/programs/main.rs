//! Runs the short programs that the README and the guide show.
//!
//! A program reads files from its working folder and prints its result. So each test starts this
//! test binary again, in a folder with those files, and there runs the program in place of the test.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// The environment variable that tells a test to run its program.
const RUN_PROGRAM: &str = "BANDWISE_PROGRAM";
const MAX_PROGRAM_LINES: usize = 29;

mod classes {
    include!("classes.rs");

    #[test]
    fn runs() {
        if super::is_child_process() {
            return main().unwrap();
        }
        super::assert_page_shows(include_str!("../../../../README.md"), include_str!("classes.rs"));
        let printed = super::printed_by("classes::runs");
        assert!(printed.contains(" red\n0.0"), "{printed}");
    }
}

mod boxes {
    include!("boxes.rs");

    #[test]
    fn runs() {
        if super::is_child_process() {
            return main().unwrap();
        }
        super::assert_page_shows(include_str!("../../src/guide.md"), include_str!("boxes.rs"));
        let printed = super::printed_by("boxes::runs");
        assert!(printed.contains("0.90 1 [110.0, 55.0, 210.0, 105.0]\n"), "{printed}");
    }
}

fn is_child_process() -> bool {
    env::var_os(RUN_PROGRAM).is_some()
}

/// Checks that a program is short, and that a page holds all of it, whatever their line endings.
fn assert_page_shows(page: &str, program: &str) {
    assert!(page.replace("\r\n", "\n").contains(&program.replace("\r\n", "\n")));
    assert!(program.lines().count() <= MAX_PROGRAM_LINES);
}

/// Runs a test's program in a child process, and returns what it printed.
fn printed_by(test: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    write_input_files(folder.path());

    let mut command = Command::new(env::current_exe().unwrap());
    command.args([test, "--nocapture"]).env(RUN_PROGRAM, "1").current_dir(&folder);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Writes the models from `generate.py`, the names of their classes, and a red photo.
fn write_input_files(folder: &Path) {
    let models = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs");
    for model in ["classifier.onnx", "yolov8n.onnx"] {
        fs::copy(models.join(model), folder.join(model)).unwrap();
    }

    fs::write(folder.join("classes.txt"), "red\nyellow\ngreen\ncyan\nblue\nmagenta\n").unwrap();

    let photo = image::RgbImage::from_pixel(320, 160, image::Rgb([250, 10, 10]));
    photo.save(folder.join("photo.jpg")).unwrap();
}
