//! The release of ONNX Runtime whose API this is.

use std::ffi::{CStr, c_char};

/// The latest version of the API. Each earlier version's table is a prefix of this one's.
pub(crate) const API_VERSION: u32 = 31;

/// Clients compare the middle number with the version of the API that they need.
const RELEASE: &CStr = c"1.31.0";

pub(crate) extern "system" fn release() -> *const c_char {
    RELEASE.as_ptr()
}

pub(crate) extern "system" fn build_info() -> *const c_char {
    concat!("Bandwise ", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
