//! The crate's top modules import one way: `ir`, then `passes`, then `runtime`.

use std::fs;
use std::path::Path;

/// A module at the top of the crate.
struct Module {
    name: &'static str,
    /// The other modules that it may import.
    imports: &'static [&'static str],
}

const MODULES: [Module; 7] = [
    Module { name: "error", imports: &[] },
    Module { name: "options", imports: &["error"] },
    Module { name: "ir", imports: &["error", "options"] },
    Module { name: "eager", imports: &["error", "options", "ir"] },
    Module { name: "passes", imports: &["error", "options", "ir"] },
    Module { name: "shaped", imports: &["error", "options", "ir", "passes"] },
    Module { name: "runtime", imports: &["error", "options", "ir", "passes"] },
];

/// Checks a part of `module`: a file or a folder that is `depth` modules below the crate's root.
/// Returns the number of files that it checked.
fn check_path(module: &Module, path: &Path, depth: usize) -> usize {
    if !path.is_dir() {
        check_file(module, path, depth);
        return 1;
    }
    let mut files = 0;
    for entry in fs::read_dir(path).unwrap() {
        let child = entry.unwrap().path();
        let child_depth = if child.ends_with("mod.rs") { depth } else { depth + 1 };
        files += check_path(module, &child, child_depth);
    }
    files
}

fn check_file(module: &Module, path: &Path, depth: usize) {
    let text = fs::read_to_string(path).unwrap();
    let before_tests = text.split("#[cfg(test)]").next().unwrap();
    // The crate's root re-exports everything, so a path through it would be a way round.
    let path_to_root = "super::".repeat(depth);

    for line in before_tests.lines() {
        if line.trim_start().starts_with("//") {
            continue;
        }
        assert!(!line.contains(&path_to_root), "{}: {line}", path.display());
        for imported in line.split("crate::").skip(1).map(first_identifier) {
            let is_allowed = imported == module.name || module.imports.contains(&imported);
            assert!(is_allowed, "{}: {line}", path.display());
        }
    }
}

fn first_identifier(text: &str) -> &str {
    text.split(|character: char| !character.is_alphanumeric() && character != '_').next().unwrap()
}

#[test]
fn modules_import_only_those_below_them() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    // The one further entry is `lib.rs`.
    assert_eq!(fs::read_dir(&source).unwrap().count(), MODULES.len() + 1, "a module has no place");
    for module in &MODULES {
        let folder = source.join(module.name);
        let path = if folder.is_dir() { folder } else { folder.with_extension("rs") };
        assert!(check_path(module, &path, 1) > 0);
    }
}
