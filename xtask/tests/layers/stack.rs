//! The crates form a stack, and each depends only on those before it.

use crate::workspace::{self, Package};

/// The published crates, from the bottom up.
const STACK: [&str; 18] = [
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
    "bandwise-generate",
    "bandwise-text",
    "bandwise",
    "bandwise-cli",
    "bandwise-ort",
];

/// Crates, each with the dependencies that it must not have although the order would allow them.
const FORBIDDEN: [(&str, &[&str]); 7] = [
    ("bandwise-view", &["rayon"]),
    ("bandwise-simd", &["bandwise-view", "rayon"]),
    ("bandwise-ops", &["rayon"]),
    ("bandwise-plan", &["bandwise-simd", "bandwise-ops", "rayon"]),
    ("bandwise-train", &["bandwise-onnx"]),
    ("bandwise-generate", &["tokenizers", "minijinja"]),
    ("bandwise-onnx", &["bandwise-matmul", "bandwise-conv"]),
];

fn published_packages() -> Vec<Package> {
    let mut packages = workspace::packages();
    packages.retain(|package| package.is_published);
    assert!(!packages.is_empty());
    packages
}

fn level(name: &str) -> usize {
    let level = STACK.iter().position(|known| *known == name);
    level.unwrap_or_else(|| panic!("{name} has no place in the stack"))
}

fn is_forbidden(user: &str, dependency: &str) -> bool {
    FORBIDDEN.iter().any(|(name, forbidden)| *name == user && forbidden.contains(&dependency))
}

#[test]
fn crates_depend_only_on_those_before_them() {
    for package in published_packages() {
        let user = &package.name;
        let user_level = level(user);
        for dependency in &package.dependencies {
            let used = &dependency.name;
            if dependency.is_in_workspace {
                assert!(level(used) < user_level, "{user} must not depend on {used}");
            }
        }
    }
}

#[test]
fn crates_do_not_reach_for_what_they_must_not_know() {
    for package in published_packages() {
        let user = &package.name;
        for dependency in &package.dependencies {
            let used = &dependency.name;
            if dependency.is_normal {
                assert!(!is_forbidden(user, used), "{user} must not know {used}");
            }
        }
    }
}
