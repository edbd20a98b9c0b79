//! ONNX Runtime's C API, over Bandwise.
//!
//! A program on the [`ort`](https://docs.rs/ort) crate switches with one call, before its first use
//! of that crate. It then needs no C++ library and no download.
//!
//! ```
//! ort::set_api(bandwise_ort::api());
//! assert!(ort::info().starts_with("Bandwise"));
//! ```
//!
//! The package also builds a shared library that exports `OrtGetApiBase`, which programs in other
//! languages load in place of ONNX Runtime's. `docs/onnxruntime.md` lists what differs.
//!
//! In the Bandwise stack this crate stands on the facade, and only converts. `table.rs` lists every
//! function of the API with the Rust function behind it, and `boundary` turns C's arguments into
//! Rust's, and errors and panics into statuses. Each other module is one of the API's objects.

mod allocator;
mod binding;
mod boundary;
mod element_type;
mod environment;
mod exports;
mod identity_model;
mod ignored;
mod key_values;
mod memory_info;
mod metadata;
mod ports;
mod run;
mod run_options;
mod session;
mod session_options;
mod status;
mod table;
mod tensor;
mod type_info;
mod value;
mod version;

pub use exports::api;
