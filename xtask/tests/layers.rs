//! The crates form a stack, and each depends only on those before it.

use std::process::Command;

use serde_json::Value;

/// From the bottom up.
const STACK: [&str; 15] = [
    "bandwise-storage",
    "bandwise-view",
    "bandwise-simd",
    "bandwise-ops",
    "bandwise-band",
    "bandwise-plan",
    "bandwise-matmul",
    "bandwise-conv",
    "bandwise-tensor",
    "bandwise-io",
    "bandwise-graph",
    "bandwise-onnx",
    "bandwise-train",
    "bandwise",
    "bandwise-cli",
];

/// What a crate must not know, although the order would allow it.
const STRANGERS: [(&str, &[&str]); 6] = [
    ("bandwise-view", &["rayon"]),
    ("bandwise-simd", &["bandwise-view", "rayon"]),
    ("bandwise-ops", &["rayon"]),
    ("bandwise-plan", &["bandwise-simd", "bandwise-ops", "rayon"]),
    ("bandwise-train", &["bandwise-onnx"]),
    ("bandwise-onnx", &["bandwise-matmul", "bandwise-conv"]),
];

/// Each published crate's name and dependencies.
fn crates() -> Vec<(String, Vec<Value>)> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--no-deps", "--offline"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap().iter();
    let crates: Vec<_> = packages
        .filter(|package| package["publish"].is_null())
        .map(|package| (name(package).into(), package["dependencies"].as_array().unwrap().clone()))
        .collect();
    assert!(!crates.is_empty());
    crates
}

fn name(package: &Value) -> &str {
    package["name"].as_str().unwrap()
}

fn level(name: &str) -> usize {
    let level = STACK.iter().position(|known| *known == name);
    level.unwrap_or_else(|| panic!("{name} has no place in the stack"))
}

#[test]
fn crates_depend_only_on_those_before_them() {
    for (user, dependencies) in crates() {
        let own_level = level(&user);
        for used in dependencies.iter().filter(|used| used.get("path").is_some()).map(name) {
            assert!(level(used) < own_level, "{user} must not depend on {used}");
        }
    }
}

#[test]
fn crates_do_not_reach_for_what_they_must_not_know() {
    for (user, dependencies) in crates() {
        let strangers = STRANGERS.iter().find(|(name, _)| *name == user).map_or(&[][..], |s| s.1);
        for used in dependencies.iter().filter(|used| used["kind"].is_null()).map(name) {
            assert!(!strangers.contains(&used), "{user} must not know {used}");
        }
    }
}
