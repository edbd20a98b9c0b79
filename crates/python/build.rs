//! Lets macOS link the module without libpython, in builds that maturin does not drive.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
