//! No crate has an import cycle between its files. The other tests here check the checker itself.

use std::fs;

use crate::imports::{Cycle, find_cycles};
use crate::workspace;

#[test]
fn no_crate_has_an_import_cycle() {
    let mut report = String::new();
    for package in workspace::packages() {
        for root_file in &package.crate_roots {
            for cycle in find_cycles(root_file) {
                report += &format!("\n{}: {cycle}", package.name);
            }
        }
    }
    assert!(report.is_empty(), "{report}");
}

/// Finds the cycles of a made-up crate, given the name and the source of each file.
fn cycles_of(files: &[(&str, &str)]) -> Vec<Cycle> {
    let folder = tempfile::tempdir().unwrap();
    for (name, source) in files {
        let file = folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, source).unwrap();
    }
    find_cycles(&folder.path().join("lib.rs"))
}

/// Describes each cycle of a made-up crate by its modules, as in `"a b"`.
fn members_of_cycles(files: &[(&str, &str)]) -> Vec<String> {
    cycles_of(files).iter().map(|cycle| cycle.modules.join(" ")).collect()
}

/// Tells whether `source`, as the file `a.rs`, closes a cycle with a `b.rs` that imports it.
fn imports_b(source: &str) -> bool {
    let root = "
        mod a; mod b; mod c; mod prelude;
        pub use b::{B as Renamed, inner::*};
        use b::helper;
        pub struct InRoot;";
    let b = "
        use crate::a::A;
        pub struct B;
        pub enum Choice { First }
        pub fn helper() {}
        pub mod inner { pub struct Inner; }
        pub use crate::c::C;
        pub use std::fmt::Debug;
        #[macro_export] macro_rules! exported { () => {} }
        define!(Generated);";
    let cycles = members_of_cycles(&[
        ("lib.rs", root),
        ("a.rs", &format!("pub struct A; {source}")),
        ("b.rs", b),
        ("c.rs", "pub struct C;"),
        ("prelude.rs", "pub use crate::{a::A, b::B, c::C};"),
    ]);
    assert!(cycles.is_empty() || cycles == ["a b"], "{source}: {cycles:?}");
    !cycles.is_empty()
}

#[test]
fn every_form_of_import_counts() {
    let sources = [
        "use crate::b::B;",
        "use crate::b;",
        "use super::b::B;",
        "use self::super::b::B;",
        "use crate::{c::C, b::{self as other}};",
        "use crate::b::B as _;",
        "use crate::b::*;",
        "use crate::b::Choice::*;",
        "use crate::b::Generated;",
        "pub use crate::b::B;",
        "use crate::Renamed;",
        "use crate::Inner;",
        "use crate::prelude::B;",
        "use crate::exported;",
        "use crate::prelude::*; fn f(_: B) {}",
        "use super::*; fn f() { helper() }",
        "use super::*; fn f(_: b::B) {}",
        "fn f() { use crate::b::B; }",
        "fn f() { crate::b::helper() }",
        "fn f(_: Vec<super::b::B>) {}",
        "fn f() { let _ = crate::b::Choice::First; }",
        "fn f() { if let [..=8, 4.., rest @ ..] = crate::b::helper() {} }",
        "fn f() { crate::exported!() }",
        "fn f() { assert!(matches!(x, (crate::b::B, 1))) }",
        "macro_rules! m { () => { $crate::b::helper() } }",
        "mod inline { use super::super::b::B; }",
        "#[cfg(not(test))] mod inline { use crate::b::B; }",
    ];
    let missed: Vec<_> = sources.into_iter().filter(|source| !imports_b(source)).collect();
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn what_only_looks_like_an_import_does_not_count() {
    let sources = [
        "",
        "/// See [`crate::b::B`].\nfn f() {}",
        "const TEXT: &str = \"crate::b::B\";",
        "#[cfg(test)] mod tests { use crate::b::B; }",
        "#[cfg(all(test, unix))] mod tests;",
        "use crate::InRoot;",
        "use crate::b::C;",
        "use crate::b::Debug;",
        "use other_crate::b::B;",
        "use crate::prelude::*; fn f(_: C) {}",
        "use super::*; fn f(b: u8, helper: u8) -> u8 { b + helper }",
        "use super::*; fn helper() {} fn f() { helper() }",
    ];
    let counted: Vec<_> = sources.into_iter().filter(|source| imports_b(source)).collect();
    assert!(counted.is_empty(), "{counted:#?}");
}

#[test]
fn a_module_and_its_descendants_may_import_each_other() {
    let cycles = members_of_cycles(&[
        ("lib.rs", "mod a; pub struct Root; use a::b::B;"),
        ("a.rs", "pub mod b; pub struct A; use self::b::B;"),
        ("a/b.rs", "pub struct B; use super::A; use crate::Root;"),
    ]);
    assert!(cycles.is_empty(), "{cycles:?}");
}

#[test]
fn a_module_is_taken_with_all_its_descendants() {
    let cycles = members_of_cycles(&[
        ("lib.rs", "mod a; #[path = \"elsewhere/file.rs\"] mod b;"),
        ("a/mod.rs", "pub mod x; pub mod y;"),
        ("a/x.rs", "use crate::b::B;"),
        ("a/y.rs", "pub struct Y;"),
        ("elsewhere/file.rs", "pub struct B; use crate::a::y::Y;"),
    ]);
    assert_eq!(cycles, ["a b"]);
}

#[test]
fn each_cycle_is_found_at_its_own_level() {
    let cycles = members_of_cycles(&[
        ("lib.rs", "mod a; mod b; mod c; mod d;"),
        ("a.rs", "use crate::b;"),
        ("b.rs", "use crate::c;"),
        ("c.rs", "use crate::{a, d};"),
        ("d.rs", "mod x; mod y;"),
        ("d/x.rs", "pub use super::y::*; pub struct X(Unknown);"),
        ("d/y.rs", "pub use super::x::*; pub struct Y;"),
    ]);
    assert_eq!(cycles, ["a b c", "d::x d::y"]);
}

#[test]
fn a_report_shows_the_imports_that_make_the_cycle() {
    let cycles = cycles_of(&[
        ("lib.rs", "mod a; mod b; pub use a::A;"),
        ("a.rs", "pub struct A;\nuse super::b::B;"),
        ("b.rs", "pub struct B;\n\nfn f(_: crate::A) {}"),
    ]);
    let report = cycles[0].to_string();
    for expected in ["a -> b", "a.rs:2: super::b::B", "b -> a", "b.rs:3: crate::A"] {
        assert!(report.contains(expected), "{expected} is missing from:\n{report}");
    }
}
