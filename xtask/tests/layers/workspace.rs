//! What Cargo says about the workspace's packages.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

/// A member of the workspace.
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) is_published: bool,
    pub(crate) dependencies: Vec<Dependency>,
    /// The root file of the library and of each program, example and benchmark. Tests are left out.
    pub(crate) crate_roots: Vec<PathBuf>,
}

/// A package that a member of the workspace depends on directly.
pub(crate) struct Dependency {
    pub(crate) name: String,
    pub(crate) is_in_workspace: bool,
    /// Whether the library needs it, as opposed to only its tests or its build script.
    pub(crate) is_normal: bool,
}

/// Runs Cargo at the top of the checkout, and returns what it prints.
pub(crate) fn cargo(arguments: &[&str]) -> String {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let output =
        Command::new(env!("CARGO")).current_dir(checkout).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Lists all members of the workspace.
pub(crate) fn packages() -> Vec<Package> {
    let metadata = cargo(&["metadata", "--format-version=1", "--no-deps", "--offline"]);
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let packages: Vec<_> = list(&metadata["packages"]).iter().map(read_package).collect();
    assert!(!packages.is_empty());
    packages
}

fn read_package(package: &Value) -> Package {
    let crate_roots = list(&package["targets"])
        .iter()
        .filter(|target| target["kind"][0] != "test")
        .map(|target| PathBuf::from(text(&target["src_path"])))
        .collect();
    Package {
        name: text(&package["name"]),
        is_published: package["publish"].is_null(),
        dependencies: list(&package["dependencies"]).iter().map(read_dependency).collect(),
        crate_roots,
    }
}

fn read_dependency(dependency: &Value) -> Dependency {
    Dependency {
        name: text(&dependency["name"]),
        is_in_workspace: dependency.get("path").is_some(),
        is_normal: dependency["kind"].is_null(),
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
