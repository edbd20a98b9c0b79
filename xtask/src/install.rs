//! `cargo xtask install`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Result, shell};

/// Check, from outside the checkout, that the packaged crates and the last commit can be used and
/// installed.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {}

/// A model that takes a quarter of red and of blue, and half of green.
const MODEL: &str = "crates/cli/tests/fixtures/gray.onnx";

const PROGRAM: &str = r#"
use bandwise::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::load("gray.onnx")?;
    let pixel = Tensor::from([4.0f32, 10.0, 8.0]).reshape(&[1, 3, 1, 1])?;
    assert_eq!(model.run([("image", &pixel)])?.tensor::<f32>("gray")?.item()?, 8.0);
    Ok(())
}
"#;

/// A crate, and the only others of this project that it may bring in.
const LONE_LAYERS: [(&str, &[&str]); 2] = [
    ("bandwise-view", &["bandwise-storage"]),
    ("bandwise-matmul", &["bandwise-simd", "bandwise-storage", "bandwise-view"]),
];

pub(crate) fn run() -> Result {
    let folder = tempfile::tempdir()?;
    let outside = Outside(folder.path());
    let patches = outside.unpack_crates()?;
    let patches = ["--config", patches.to_str().ok_or("the temporary folder's name is not text")?];
    let url = format!("file://{}", shell::root().display());

    let project = outside.project("packaged", "bandwise = '*'", PROGRAM)?;
    shell::run(cargo(&project, "run").args(patches))?;
    println!("ok: a new project runs a model from the packaged crates");

    for (layer, below) in LONE_LAYERS {
        let project =
            outside.project(&format!("lone-{layer}"), &format!("{layer} = '*'"), "fn main() {}")?;
        shell::run(cargo(&project, "check").args(patches))?;
        let tree = shell::read(cargo(&project, "tree").arg("--prefix=none").args(patches))?;
        let mut names = tree.lines().filter_map(|line| line.split(' ').next());
        let heavy = |name: &&str| name.starts_with("bandwise") || *name == "rayon";
        if let Some(name) =
            names.find(|name| heavy(name) && *name != layer && !below.contains(name))
        {
            return Err(format!("{layer} alone brings in {name}").into());
        }
        println!("ok: {layer} alone builds only {below:?} of the others");
    }

    let command = outside.0.join("crates/bandwise-cli");
    outside.install(&[&["--path", &command.to_string_lossy()], &patches[..]].concat())?;
    println!("ok: the command installs from the packaged crates");

    let project = outside.project("from-git", &format!("bandwise.git = {url:?}"), PROGRAM)?;
    shell::run(&mut cargo(&project, "run"))?;
    println!("ok: a new project runs a model from {url}");

    outside.install(&["--git", &url, "bandwise-cli"])?;
    println!("ok: the command installs from {url}");
    Ok(())
}

/// Cargo in `folder`. All the builds share one target folder, which lasts between runs.
fn cargo(folder: &Path, subcommand: &str) -> Command {
    let mut command = shell::cargo(&["--quiet", subcommand]);
    command.current_dir(folder).env("CARGO_TARGET_DIR", shell::target().join("install"));
    // A new project's own profile, which does not optimise, in place of the workspace's.
    command.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    command.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
    command
}

/// A folder outside the checkout.
struct Outside<'a>(&'a Path);

impl Outside<'_> {
    /// Unpacks each packaged crate into `crates/NAME`, and returns a Cargo configuration file that
    /// puts them in the place of a registry's.
    fn unpack_crates(&self) -> Result<PathBuf> {
        let mut package = shell::cargo(&["--quiet", "package", "--workspace", "--allow-dirty"]);
        // What follows builds every crate from its package, which is what verifying would do.
        package.args([
            "--no-verify",
            "--exclude=xtask",
            "--exclude=bandwise-benches",
            "--exclude=bandwise-wasm-check",
        ]);
        shell::run(package.arg("--target-dir").arg(self.0))?;

        let mut patches = String::from("[patch.crates-io]\n");
        for entry in fs::read_dir(self.0.join("package"))? {
            let entry = entry?;
            let file = entry.file_name().to_string_lossy().into_owned();
            let Some((name, _)) =
                file.strip_suffix(".crate").and_then(|stem| stem.rsplit_once('-'))
            else {
                continue;
            };
            let folder = self.0.join("crates").join(name);
            fs::create_dir_all(&folder)?;
            let mut tar = Command::new("tar");
            shell::run(
                tar.current_dir(&folder).args(["--strip-components=1", "-xmzf"]).arg(entry.path()),
            )?;
            for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
                if !folder.join(licence).is_file() {
                    return Err(format!("{file} lacks {licence}").into());
                }
            }
            patches += &format!("{name}.path = {folder:?}\n");
        }
        let file = self.0.join("patches.toml");
        fs::write(&file, patches)?;
        Ok(file)
    }

    fn project(&self, name: &str, dependency: &str, main: &str) -> Result<PathBuf> {
        let folder = self.0.join(name);
        fs::create_dir_all(folder.join("src"))?;
        let manifest = format!(
            "[package]\nname = '{name}'\nedition = '2024'\n\n[dependencies]\n{dependency}\n"
        );
        fs::write(folder.join("Cargo.toml"), manifest)?;
        fs::write(folder.join("src/main.rs"), main)?;
        fs::copy(shell::root().join(MODEL), folder.join("gray.onnx"))?;
        Ok(folder)
    }

    /// Installs the command from `source`, and has it run the model.
    fn install(&self, source: &[&str]) -> Result {
        let root = tempfile::tempdir_in(self.0)?;
        shell::run(
            cargo(self.0, "install").args(source).args(["--debug", "--root"]).arg(root.path()),
        )?;
        let mut command = Command::new(root.path().join("bin/bandwise"));
        shell::read(command.arg("bench").arg(shell::root().join(MODEL)).args(["--runs", "1"]))?;
        Ok(())
    }
}
