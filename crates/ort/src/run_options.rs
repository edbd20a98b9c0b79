//! `OrtRunOptions`.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::boundary::{Out, Text};
use crate::key_values::{self, Entries};
use crate::status::Result;

pub(crate) struct RunOptions {
    /// Any thread may set this, to stop the runs that have these options.
    pub(crate) is_terminated: Arc<AtomicBool>,
    // The rest is only reported back.
    tag: CString,
    log_severity: c_int,
    log_verbosity: c_int,
    entries: Entries,
}

pub(crate) fn create(out: Out<Box<RunOptions>>) -> Result {
    const SEVERITY_OF_THE_SESSION: c_int = -1;

    out.write(Box::new(RunOptions {
        is_terminated: Arc::default(),
        tag: CString::default(),
        log_severity: SEVERITY_OF_THE_SESSION,
        log_verbosity: 0,
        entries: Entries::new(),
    }));
    Ok(())
}

pub(crate) fn set_terminated<const IS_TERMINATED: bool>(options: &RunOptions) -> Result {
    options.is_terminated.store(IS_TERMINATED, Ordering::Relaxed);
    Ok(())
}

pub(crate) fn set_tag(options: &mut RunOptions, tag: &CStr) -> Result {
    options.tag = tag.to_owned();
    Ok(())
}

pub(crate) fn tag(options: &RunOptions, out: Out<*const c_char>) -> Result {
    out.write(options.tag.as_ptr());
    Ok(())
}

pub(crate) fn set_log_severity(options: &mut RunOptions, level: c_int) -> Result {
    options.log_severity = level;
    Ok(())
}

pub(crate) fn log_severity(options: &RunOptions, out: Out<c_int>) -> Result {
    out.write(options.log_severity);
    Ok(())
}

pub(crate) fn set_log_verbosity(options: &mut RunOptions, level: c_int) -> Result {
    options.log_verbosity = level;
    Ok(())
}

pub(crate) fn log_verbosity(options: &RunOptions, out: Out<c_int>) -> Result {
    out.write(options.log_verbosity);
    Ok(())
}

pub(crate) fn add_entry(options: &mut RunOptions, key: &CStr, value: &CStr) -> Result {
    options.entries.insert(key.to_owned(), value.to_owned());
    Ok(())
}

pub(crate) extern "system" fn entry(options: Option<&RunOptions>, key: Text) -> *const c_char {
    key_values::find(options.map(|options| &options.entries), key.get())
}
