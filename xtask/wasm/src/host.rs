//! The functions that `run.mjs` gives the module, which has no console, clock or files of its own.

#![allow(unsafe_code)]

#[link(wasm_import_module = "host")]
unsafe extern "C" {
    safe fn print(start: *const u8, len: usize);
    pub(crate) safe fn milliseconds() -> f64;
    safe fn model_len() -> usize;
    fn read_model(start: *mut u8);
}

/// Prints a line on the console.
pub(crate) fn print_line(line: &str) {
    print(line.as_ptr(), line.len());
}

/// Returns the ONNX file that the command line names, if it names one.
pub(crate) fn model() -> Option<Vec<u8>> {
    let len = model_len();
    if len == 0 {
        return None;
    }

    let mut bytes = vec![0; len];
    // SAFETY: the host writes as many bytes as it said.
    unsafe { read_model(bytes.as_mut_ptr()) };
    Some(bytes)
}
