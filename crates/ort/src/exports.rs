//! The ways in: a table for the `ort` crate, and the symbols of the shared library.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::io::{self, Write};
use std::ptr;

use crate::boundary::status_of;
use crate::session_options::SessionOptions;
use crate::status::{Error, Status};
use crate::table::{TABLE, Table};
use crate::version::{self, API_VERSION};

/// The table of functions that `ort::set_api` takes.
#[must_use]
pub fn api() -> ort_sys::OrtApi {
    const { assert!(size_of::<ort_sys::OrtApi>() <= size_of::<Table>()) };
    // SAFETY: whichever version of the API `ort-sys` is built for, its table is a prefix of ours, in
    // which no entry is null.
    unsafe { ptr::from_ref(&TABLE).cast::<ort_sys::OrtApi>().read() }
}

/// `OrtApiBase`
#[repr(C)]
struct Base {
    table: extern "system" fn(version: u32) -> Option<&'static Table>,
    release: extern "system" fn() -> *const c_char,
}

#[unsafe(no_mangle)]
extern "system" fn OrtGetApiBase() -> &'static Base {
    &Base { table: table_of_version, release: version::release }
}

extern "system" fn table_of_version(version: u32) -> Option<&'static Table> {
    if (1..=API_VERSION).contains(&version) {
        return Some(&TABLE);
    }
    // Many programs go on to use the null, so this may be all that their user learns.
    let _ = writeln!(
        io::stderr(),
        "Bandwise has versions 1 to {API_VERSION} of ONNX Runtime's API, and not {version}"
    );
    None
}

/// The one other function that ONNX Runtime's library for the CPU exports.
#[unsafe(no_mangle)]
extern "system" fn OrtSessionOptionsAppendExecutionProvider_CPU(
    options: Option<&SessionOptions>,
    _uses_arena: c_int,
) -> Status {
    let outcome = options.map(drop).ok_or_else(|| Error::invalid("the options are null"));
    status_of("OrtSessionOptionsAppendExecutionProvider_CPU", outcome)
}
