//! `cargo xtask install`: uses the crates, the command and the Python package as someone outside the project would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Result, shell};

/// Check, from outside the checkout, that the packaged crates, the Python wheel and the last commit can
/// be used and installed.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {}

/// A model that takes a quarter of red and of blue, and half of green.
const MODEL: &str = "crates/cli/tests/fixtures/gray.onnx";

/// A program that runs that model on one pixel.
const PROGRAM: &str = r#"
use bandwise::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::load("gray.onnx")?;
    let pixel = Tensor::from([4.0f32, 10.0, 8.0]).reshape(&[1, 3, 1, 1])?;
    assert_eq!(model.run([("image", &pixel)])?.tensor::<f32>("gray")?.item()?, 8.0);
    Ok(())
}
"#;

/// The same in Python, through both of the package's interfaces. Its argument is the model.
const PYTHON_PROGRAM: &str = r#"
import sys
import bandwise.onnxruntime

feed = {"image": [[[[4]], [[10]], [[8]]]]}
assert bandwise.Model(sys.argv[1]).run(feed)["gray"].item() == 8

bandwise.onnxruntime.install()
import onnxruntime
assert onnxruntime.InferenceSession(sys.argv[1]).run(None, feed)[0].item() == 8
"#;

/// Crates that can be used alone, each with the only others of this project that it may bring in.
const LONE_LAYERS: [(&str, &[&str]); 2] = [
    ("bandwise-view", &["bandwise-storage"]),
    ("bandwise-matmul", &["bandwise-simd", "bandwise-storage", "bandwise-view"]),
];

/// The workspace's members that are not published.
const UNPUBLISHED: [&str; 4] =
    ["xtask", "bandwise-benches", "bandwise-python", "bandwise-wasm-check"];

pub(crate) fn run() -> Result {
    // Everything happens in this folder, which is outside the checkout.
    let sandbox = tempfile::tempdir()?;
    check_packaged_crates(sandbox.path())?;
    check_wheel(sandbox.path())?;
    check_last_commit(sandbox.path())
}

fn check_packaged_crates(sandbox: &Path) -> Result {
    let patches = unpack_crates(sandbox)?;

    let project = new_project(sandbox, "packaged", "bandwise = '*'", PROGRAM)?;
    shell::run(cargo(&project, "run").arg("--config").arg(&patches))?;
    println!("ok: a new project runs a model from the packaged crates");

    for (layer, allowed) in LONE_LAYERS {
        check_lone_layer(sandbox, &patches, layer, allowed)?;
        println!("ok: {layer} alone builds only {allowed:?} of the others");
    }

    let mut install = cargo(sandbox, "install");
    install.arg("--path").arg(sandbox.join("crates/bandwise-cli")).arg("--config").arg(&patches);
    install_and_run(sandbox, install)?;
    println!("ok: the command installs from the packaged crates");
    Ok(())
}

fn check_wheel(sandbox: &Path) -> Result {
    let python = new_environment(sandbox, "with-wheel")?;
    let wheels = sandbox.join("wheels");
    let mut build = pip(&python, sandbox, "wheel");
    build.arg("--no-deps").arg("--wheel-dir").arg(&wheels).arg(shell::root().join("crates/python"));
    shell::run(&mut build)?;

    let wheel = fs::read_dir(&wheels)?.next().ok_or("pip has built no wheel")??.path();
    if !wheel.to_string_lossy().contains("-abi3-") {
        return Err(format!("{} is for one version of Python only", wheel.display()).into());
    }
    shell::run(pip(&python, sandbox, "install").arg(&wheel))?;
    run_python_program(&python, sandbox)?;
    println!("ok: pip builds a wheel from the folder, which runs a model in a new environment");
    Ok(())
}

fn check_last_commit(sandbox: &Path) -> Result {
    let url = format!("file://{}", shell::root().display());

    let project = new_project(sandbox, "from-git", &format!("bandwise.git = {url:?}"), PROGRAM)?;
    shell::run(&mut cargo(&project, "run"))?;
    println!("ok: a new project runs a model from {url}");

    let mut install = cargo(sandbox, "install");
    install.args(["--git", &url, "bandwise-cli"]);
    install_and_run(sandbox, install)?;
    println!("ok: the command installs from {url}");

    let python = new_environment(sandbox, "with-git")?;
    let requirement = format!("git+{url}#subdirectory=crates/python");
    shell::run(pip(&python, sandbox, "install").arg(&requirement))?;
    run_python_program(&python, sandbox)?;
    println!("ok: pip installs {requirement}");
    Ok(())
}

/// Checks that `layer` builds alone, without rayon and with only the `allowed` crates of ours.
fn check_lone_layer(sandbox: &Path, patches: &Path, layer: &str, allowed: &[&str]) -> Result {
    let dependency = format!("{layer} = '*'");
    let project = new_project(sandbox, &format!("lone-{layer}"), &dependency, "fn main() {}")?;
    shell::run(cargo(&project, "check").arg("--config").arg(patches))?;

    let tree =
        shell::read(cargo(&project, "tree").args(["--prefix=none", "--config"]).arg(patches))?;
    for line in tree.lines() {
        let Some((name, _version)) = line.split_once(' ') else { continue };
        let is_heavy = name.starts_with("bandwise") || name == "rayon";
        if is_heavy && name != layer && !allowed.contains(&name) {
            return Err(format!("{layer} alone brings in {name}").into());
        }
    }
    Ok(())
}

/// Prepares a Cargo command that runs in `folder`.
fn cargo(folder: &Path, subcommand: &str) -> Command {
    building_in(folder, shell::cargo(&["--quiet", subcommand]))
}

/// Prepares a pip command that runs in `folder`, and builds without optimising.
fn pip(python: &Path, folder: &Path, subcommand: &str) -> Command {
    let mut command = Command::new(python);
    command.args(["-m", "pip", "--quiet", "--disable-pip-version-check", subcommand]);
    command.env("MATURIN_PEP517_ARGS", "--profile dev");
    building_in(folder, command)
}

/// Makes a command run in `folder`. All the builds share one target folder, which lasts between runs.
fn building_in(folder: &Path, mut command: Command) -> Command {
    command.current_dir(folder);
    command.env("CARGO_TARGET_DIR", shell::target().join("install"));
    // A new project does not optimise, unlike the workspace's own profile.
    command.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    command.env("CARGO_PROFILE_DEV_DEBUG", "false");
    command.env("CARGO_INCREMENTAL", "0");
    command
}

/// Packages each published crate, and unpacks it into `crates/NAME`. Returns a Cargo configuration
/// file that puts those crates in the place of a registry's.
fn unpack_crates(sandbox: &Path) -> Result<PathBuf> {
    let mut package = shell::cargo(&["--quiet", "package", "--workspace", "--allow-dirty"]);
    // The later checks build every crate from its package, which is what verifying would do.
    package.arg("--no-verify");
    package.args(UNPUBLISHED.map(|name| format!("--exclude={name}")));
    shell::run(package.arg("--target-dir").arg(sandbox))?;

    let mut patches = String::from("[patch.crates-io]\n");
    for entry in fs::read_dir(sandbox.join("package"))? {
        let archive = entry?.path();
        if let Some(name) = crate_name(&archive) {
            let folder = sandbox.join("crates").join(name);
            unpack_crate(&archive, &folder)?;
            patches += &format!("{name}.path = {folder:?}\n");
        }
    }

    let file = sandbox.join("patches.toml");
    fs::write(&file, patches)?;
    Ok(file)
}

/// Returns the name in `NAME-VERSION.crate`, or `None` for any other file.
fn crate_name(archive: &Path) -> Option<&str> {
    let stem = archive.file_name()?.to_str()?.strip_suffix(".crate")?;
    let (name, _version) = stem.rsplit_once('-')?;
    Some(name)
}

/// Unpacks one crate, and checks that it carries both licences.
fn unpack_crate(archive: &Path, folder: &Path) -> Result {
    fs::create_dir_all(folder)?;
    let mut tar = Command::new("tar");
    // With `-m` the files get the present time, so Cargo does not take an old build for theirs.
    tar.current_dir(folder).args(["--strip-components=1", "-xmzf"]).arg(archive);
    shell::run(&mut tar)?;

    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        if !folder.join(licence).is_file() {
            return Err(format!("{} lacks {licence}", archive.display()).into());
        }
    }
    Ok(())
}

/// Makes a Cargo project with one dependency and the model, and returns its folder.
fn new_project(sandbox: &Path, name: &str, dependency: &str, source: &str) -> Result<PathBuf> {
    let folder = sandbox.join(name);
    let manifest =
        format!("[package]\nname = '{name}'\nedition = '2024'\n\n[dependencies]\n{dependency}\n");
    fs::create_dir_all(folder.join("src"))?;
    fs::write(folder.join("Cargo.toml"), manifest)?;
    fs::write(folder.join("src/main.rs"), source)?;
    fs::copy(shell::root().join(MODEL), folder.join("gray.onnx"))?;
    Ok(folder)
}

/// Makes a virtual environment without packages, and returns its interpreter.
fn new_environment(sandbox: &Path, name: &str) -> Result<PathBuf> {
    let folder = sandbox.join(name);
    shell::run(Command::new("python3").args(["-m", "venv"]).arg(&folder))?;
    Ok(folder.join("bin/python"))
}

fn run_python_program(python: &Path, sandbox: &Path) -> Result {
    let mut command = Command::new(python);
    command.current_dir(sandbox).args(["-I", "-c", PYTHON_PROGRAM]);
    shell::run(command.arg(shell::root().join(MODEL)))
}

/// Runs a `cargo install` of the command into a new folder, and has the command run the model.
fn install_and_run(sandbox: &Path, mut install: Command) -> Result {
    let root = tempfile::tempdir_in(sandbox)?;
    shell::run(install.args(["--debug", "--root"]).arg(root.path()))?;

    let mut bandwise = Command::new(root.path().join("bin/bandwise"));
    bandwise.arg("bench").arg(shell::root().join(MODEL)).args(["--runs", "1"]);
    shell::read(&mut bandwise)?;
    Ok(())
}
