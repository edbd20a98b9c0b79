//! `OrtSessionOptions`.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use bandwise::AnyTensor;

use crate::boundary::{Array, Out, OutArray};
use crate::environment::CPU_PROVIDER;
use crate::ignored::Unread;
use crate::key_values::{Entries, KeyValues};
use crate::status::{Code, Error, Result};
use crate::value::Value;

#[derive(Default)]
pub(crate) struct SessionOptions {
    pub(crate) settings: Settings,
    /// Another thread sets this while a session is made.
    is_load_cancelled: AtomicBool,
}

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) thread_count: c_int,
    pub(crate) uses_global_threads: bool,
    /// The sizes that are reported for the axes with these names.
    pub(crate) axis_sizes: HashMap<String, usize>,
    /// Replacements for the model's weights.
    pub(crate) weights: HashMap<String, AnyTensor>,
    /// Where the session saves its model.
    pub(crate) copy_path: Option<PathBuf>,
    // The rest is only reported back, but for the entries that a session refuses.
    entries: Entries,
    execution_mode: c_int,
    is_memory_pattern_off: bool,
}

impl SessionOptions {
    pub(crate) fn check_not_cancelled(&self) -> Result {
        if self.is_load_cancelled.load(Ordering::Relaxed) {
            return Err(Error::new(Code::LoadCancelled, "loading was cancelled"));
        }
        Ok(())
    }
}

impl Settings {
    /// Refuses what a session cannot honour.
    pub(crate) fn check(&self) -> Result {
        if self.has_entry(c"session.disable_cpu_ep_fallback", c"1") {
            let problem = "the options forbid the CPU, which is all that Bandwise runs on";
            return Err(Error::invalid(problem));
        }
        if let Some(path) = &self.copy_path
            && (path.extension().is_some_and(|extension| extension == "ort")
                || self.has_entry(c"session.save_model_format", c"ORT"))
        {
            return Err(
                Error::unsupported("the .ort format is not supported").within(path.display())
            );
        }
        Ok(())
    }

    fn has_entry(&self, key: &CStr, value: &CStr) -> bool {
        self.entries.get(key).is_some_and(|found| found.as_c_str() == value)
    }
}

pub(crate) fn create(out: Out<Box<SessionOptions>>) -> Result {
    out.write(Box::default());
    Ok(())
}

pub(crate) fn copy(options: &SessionOptions, out: Out<Box<SessionOptions>>) -> Result {
    let settings = options.settings.clone();
    let is_load_cancelled = options.is_load_cancelled.load(Ordering::Relaxed).into();
    out.write(Box::new(SessionOptions { settings, is_load_cancelled }));
    Ok(())
}

pub(crate) fn set_load_cancelled(options: &SessionOptions, is_cancelled: bool) -> Result {
    options.is_load_cancelled.store(is_cancelled, Ordering::Relaxed);
    Ok(())
}

pub(crate) fn set_thread_count(options: &mut SessionOptions, count: c_int) -> Result {
    options.settings.thread_count = count;
    Ok(())
}

pub(crate) fn use_global_threads(options: &mut SessionOptions) -> Result {
    options.settings.uses_global_threads = true;
    Ok(())
}

pub(crate) fn set_copy_path(options: &mut SessionOptions, path: PathBuf) -> Result {
    options.settings.copy_path = if path.as_os_str().is_empty() { None } else { Some(path) };
    Ok(())
}

pub(crate) fn set_axis_size(options: &mut SessionOptions, name: &str, size: i64) -> Result {
    let Ok(size) = usize::try_from(size) else {
        return Err(Error::invalid(format!("the axis {name:?} cannot have the size {size}")));
    };
    options.settings.axis_sizes.insert(name.to_owned(), size);
    Ok(())
}

pub(crate) fn add_weight(options: &mut SessionOptions, name: &str, value: &Value) -> Result {
    let weights = &mut options.settings.weights;
    if weights.contains_key(name) {
        return Err(Error::invalid(format!("the initializer {name:?} was given twice")));
    }
    weights.insert(name.to_owned(), value.tensor()?.to_owned_tensor()?);
    Ok(())
}

pub(crate) fn add_weights(
    options: &mut SessionOptions,
    names: Array<*const c_char>,
    values: Array<*const Value>,
    count: usize,
) -> Result {
    // SAFETY: `count` is the length of both arrays.
    let names: Vec<&str> = unsafe { names.convert(count, "the names") }?;
    // SAFETY: as above.
    let values: Vec<&Value> = unsafe { values.convert(count, "the initializers") }?;
    for (name, value) in names.into_iter().zip(values) {
        add_weight(options, name, value)?;
    }
    Ok(())
}

pub(crate) fn append_provider(
    _options: &SessionOptions,
    name: &CStr,
    _keys: Unread,
    _values: Unread,
    _count: usize,
) -> Result {
    if name == CPU_PROVIDER || name == c"CPU" {
        return Ok(());
    }
    Err(Error::unsupported(format!("the provider is {name:?}, but Bandwise runs only on the CPU")))
}

pub(crate) fn set_execution_mode(options: &mut SessionOptions, mode: c_int) -> Result {
    options.settings.execution_mode = mode;
    Ok(())
}

pub(crate) fn execution_mode(options: &SessionOptions, out: Out<c_int>) -> Result {
    out.write(options.settings.execution_mode);
    Ok(())
}

pub(crate) fn set_memory_pattern<const IS_ON: bool>(options: &mut SessionOptions) -> Result {
    options.settings.is_memory_pattern_off = !IS_ON;
    Ok(())
}

pub(crate) fn memory_pattern(options: &SessionOptions, out: Out<c_int>) -> Result {
    out.write((!options.settings.is_memory_pattern_off).into());
    Ok(())
}

pub(crate) fn add_entry(options: &mut SessionOptions, key: &CStr, value: &CStr) -> Result {
    if key.is_empty() {
        return Err(Error::invalid("the key is empty"));
    }
    options.settings.entries.insert(key.to_owned(), value.to_owned());
    Ok(())
}

pub(crate) fn has_entry(options: &SessionOptions, key: &CStr, out: Out<c_int>) -> Result {
    out.write(options.settings.entries.contains_key(key).into());
    Ok(())
}

/// Copies an entry to a buffer of `size` bytes, and sets `size` to what it needs. With a null buffer
/// it does only the second.
pub(crate) fn entry(
    options: &SessionOptions,
    key: &CStr,
    buffer: OutArray<u8>,
    size: &mut usize,
) -> Result {
    let Some(value) = options.settings.entries.get(key) else {
        return Err(Error::invalid(format!("there is no entry {key:?}")));
    };
    let bytes = value.as_bytes_with_nul();
    if buffer.as_ptr().is_null() {
        *size = bytes.len();
        return Ok(());
    }
    let capacity = std::mem::replace(size, bytes.len());
    if capacity < bytes.len() {
        return Err(Error::invalid(format!("{key:?} needs {size} bytes, but has {capacity}")));
    }
    // SAFETY: `capacity` is the buffer's length.
    unsafe { buffer.fill(capacity, "the buffer", bytes.iter().copied()) }
}

pub(crate) fn entries(options: &SessionOptions, out: Out<Box<KeyValues>>) -> Result {
    out.write(Box::new(KeyValues::new(options.settings.entries.clone())));
    Ok(())
}
