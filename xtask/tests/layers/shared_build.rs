//! The README's first example and the command share one build of the libraries.
//!
//! Cargo compiles a crate again whenever its features differ, or those of any crate beneath it. An
//! example is built with the features that the workspace's default members and their dev-dependencies
//! ask for. The command is built with only those that it asks for itself.

use std::collections::BTreeSet;

use crate::workspace::cargo;

/// Lists the crates of a build, each with its version and its features.
fn crates_with_features(selection: &[&str]) -> BTreeSet<String> {
    let mut arguments = vec!["tree", "--prefix=none", "--format={p} [{f}]"];
    arguments.extend(selection);
    // Cargo marks a crate that it has already listed.
    cargo(&arguments).lines().map(|line| line.trim_end_matches(" (*)").to_owned()).collect()
}

#[test]
fn the_command_reuses_what_an_example_built() {
    let for_example = crates_with_features(&["--edges=normal,build,dev"]);
    let for_command = crates_with_features(&["--edges=normal,build", "--package=bandwise-cli"]);
    assert!(for_command.iter().any(|line| line.starts_with("bandwise-storage ")));

    let mut report = String::new();
    for in_command in for_command.difference(&for_example) {
        let (package, _features) = in_command.split_once('[').unwrap();
        report += &format!("\nthe command has {in_command}");
        for in_example in for_example.iter().filter(|line| line.starts_with(package)) {
            report += &format!("\n an example has {in_example}");
        }
    }
    assert!(
        report.is_empty(),
        "these crates are compiled twice; ask for the missing features in crates/bandwise/Cargo.toml:{report}"
    );
}
