//! Runs the short programs that the README and the guide show.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

macro_rules! programs {
    ($($name:ident: $file:literal, shown in $page:literal, prints $expected:literal;)*) => {$(
        mod $name {
            include!($file);

            /// The test runs itself again, in a folder with the program's files, to see what it prints.
            #[test]
            fn runs() {
                if std::env::var_os("BANDWISE_PROGRAM").is_some() {
                    return main().unwrap();
                }
                let lines = |text: &'static str| Vec::from_iter(text.lines()).join("\n");
                assert!(lines(include_str!($page)).contains(&lines(include_str!($file))));
                assert!(include_str!($file).lines().count() < 30);
                let printed = super::printed_by(concat!(stringify!($name), "::runs"));
                assert!(printed.contains($expected), "{printed}");
            }
        }
    )*};
}

programs! {
    classes: "classes.rs", shown in "../../../../README.md", prints " red\n0.0";
    boxes: "boxes.rs", shown in "../../src/guide.md", prints "0.90 1 [110.0, 55.0, 210.0, 105.0]\n";
}

fn printed_by(test: &str) -> String {
    let (folder, models) = (
        tempfile::tempdir().unwrap(),
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs"),
    );
    for model in ["classifier.onnx", "yolov8n.onnx"] {
        fs::copy(models.join(model), folder.path().join(model)).unwrap();
    }
    fs::write(folder.path().join("classes.txt"), "red\nyellow\ngreen\ncyan\nblue\nmagenta\n")
        .unwrap();
    image::RgbImage::from_pixel(320, 160, [250, 10, 10].into())
        .save(folder.path().join("photo.jpg"))
        .unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command
        .args([test, "--nocapture"])
        .env("BANDWISE_PROGRAM", "1")
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
