//! `cargo xtask memcheck`: looks for reads and writes outside a buffer.

use crate::{Result, shell};

/// Run the tests of the kernels and of the C API under AddressSanitizer, with buffers that end where
/// their allocations do.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Use Valgrind, which also sees uninitialised reads, but cannot run AVX-512
    #[arg(long)]
    valgrind: bool,
}

pub(crate) fn run(options: &Options) -> Result {
    let mut tests = shell::kernel_tests(options.filter.as_deref());
    tests.arg("--package=bandwise-ort");
    let mut flags = String::from("--cfg bandwise_exact_buffers");
    if options.valgrind {
        shell::require("valgrind", "valgrind")?;
        tests.arg("--config=target.'cfg(all())'.runner='valgrind --quiet --error-exitcode=1'");
    } else {
        flags += " -Zsanitizer=address";
        // The stable compiler ships the sanitizer, but hides its flag.
        tests.env("RUSTC_BOOTSTRAP", "1");
        // Some tests ask for more memory than exists, and expect an error.
        tests.env("ASAN_OPTIONS", "allocator_may_return_null=1");
    }
    tests.env("RUSTFLAGS", flags);
    // Naming the target keeps the flags away from build scripts and procedural macros.
    tests.args(["--target", "host-tuple"]);

    let folder = if options.valgrind { "valgrind" } else { "sanitizer" };
    tests.arg("--target-dir").arg(shell::target().join(folder));
    shell::run(&mut tests)
}
