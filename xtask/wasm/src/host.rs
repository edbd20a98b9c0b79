//! What `run.mjs` lends the module.

#![allow(unsafe_code)]

#[link(wasm_import_module = "host")]
unsafe extern "C" {
    safe fn print(start: *const u8, len: usize);
    pub(crate) safe fn milliseconds() -> f64;
    safe fn model_len() -> usize;
    fn read_model(start: *mut u8);
}

pub(crate) fn say(line: &str) {
    print(line.as_ptr(), line.len());
}

/// It is empty if none was named.
pub(crate) fn model() -> Vec<u8> {
    let mut bytes = vec![0; model_len()];
    // SAFETY: the host writes as many bytes as it said.
    unsafe { read_model(bytes.as_mut_ptr()) };
    bytes
}
