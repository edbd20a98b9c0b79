//! `ir`, `passes` and `runtime` import one way.

use std::fs;
use std::path::Path;

/// Each module, and those that it may name besides itself.
const MODULES: [(&str, &[&str]); 7] = [
    ("error", &[]),
    ("options", &["error"]),
    ("ir", &["error", "options"]),
    ("eager", &["error", "options", "ir"]),
    ("passes", &["error", "options", "ir"]),
    ("raw", &["error", "options", "ir", "passes"]),
    ("runtime", &["error", "options", "ir", "passes"]),
];

/// Checks the files under `path`, which are `depth` modules below the crate, and counts them.
fn check(path: &Path, depth: usize, allowed: &[&str]) -> usize {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        return entries
            .map(|it| check(&it, depth + usize::from(!it.ends_with("mod.rs")), allowed))
            .sum();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text.split("#[cfg(test)]").next().unwrap();
    for line in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
        // The crate's root, which re-exports everything, would be a way round.
        assert!(!line.contains(&"super::".repeat(depth)), "{}: {line}", path.display());
        for rest in line.split("crate::").skip(1) {
            let name = rest.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap();
            assert!(allowed.contains(&name), "{}: {line}", path.display());
        }
    }
    1
}

#[test]
fn modules_import_only_those_below_them() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    assert_eq!(fs::read_dir(&source).unwrap().count(), MODULES.len() + 1, "a module has no place");
    for (name, below) in MODULES {
        let path = Some(source.join(name)).filter(|it| it.is_dir());
        let path = path.unwrap_or_else(|| source.join(format!("{name}.rs")));
        assert!(check(&path, 1, &[below, &[name]].concat()) > 0);
    }
}
