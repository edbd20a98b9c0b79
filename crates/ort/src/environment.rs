//! `OrtEnv` and `OrtThreadingOptions`. Nothing is logged, so an environment holds only threads.

use std::ffi::{CStr, c_char, c_int};

use bandwise::Threads;

use crate::boundary::Out;
use crate::ignored::Unread;
use crate::status::{Result, Status};

pub(crate) struct Environment {
    /// The threads of the sessions that have none of their own.
    pub(crate) global_threads: Option<Threads>,
}

#[derive(Default)]
pub(crate) struct ThreadingOptions {
    thread_count: c_int,
}

/// `OrtEnvCreationOptions`
#[repr(C)]
pub(crate) struct CreationOptions<'a> {
    version: u32,
    log_level: c_int,
    log_id: Unread,
    logger: Unread,
    logger_data: Unread,
    threading: Option<&'a ThreadingOptions>,
    entries: Unread,
}

/// Starts this many threads. A count that is not positive stands for those that all sessions share.
pub(crate) fn start_threads(count: c_int) -> Result<Threads> {
    match usize::try_from(count) {
        Ok(0) | Err(_) => Ok(Threads::shared()?),
        Ok(count) => Ok(Threads::new(count)?),
    }
}

fn give(threading: Option<&ThreadingOptions>, out: Out<Box<Environment>>) -> Result {
    let global_threads =
        threading.map(|options| start_threads(options.thread_count)).transpose()?;
    out.write(Box::new(Environment { global_threads }));
    Ok(())
}

pub(crate) fn create(_log_level: c_int, _log_id: Unread, out: Out<Box<Environment>>) -> Result {
    give(None, out)
}

pub(crate) fn create_with_logger(
    _logger: Unread,
    _logger_data: Unread,
    _log_level: c_int,
    _log_id: Unread,
    out: Out<Box<Environment>>,
) -> Result {
    give(None, out)
}

pub(crate) fn create_with_threads(
    _log_level: c_int,
    _log_id: Unread,
    threading: &ThreadingOptions,
    out: Out<Box<Environment>>,
) -> Result {
    give(Some(threading), out)
}

pub(crate) fn create_with_logger_and_threads(
    _logger: Unread,
    _logger_data: Unread,
    _log_level: c_int,
    _log_id: Unread,
    threading: &ThreadingOptions,
    out: Out<Box<Environment>>,
) -> Result {
    give(Some(threading), out)
}

pub(crate) fn create_with_options(options: &CreationOptions, out: Out<Box<Environment>>) -> Result {
    give(options.threading, out)
}

pub(crate) fn create_threading_options(out: Out<Box<ThreadingOptions>>) -> Result {
    out.write(Box::default());
    Ok(())
}

pub(crate) fn set_global_thread_count(options: &mut ThreadingOptions, count: c_int) -> Result {
    options.thread_count = count;
    Ok(())
}

pub(crate) const CPU_PROVIDER: &CStr = c"CPUExecutionProvider";

type Providers = [*const c_char; 1];

pub(crate) fn available_providers(names: Out<Box<Providers>>, count: Out<c_int>) -> Result {
    names.write(Box::new([CPU_PROVIDER.as_ptr()]));
    count.write(1);
    Ok(())
}

pub(crate) extern "system" fn release_providers(
    names: Option<Box<Providers>>,
    _count: c_int,
) -> Status {
    drop(names);
    None
}
