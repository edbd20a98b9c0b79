//! Deletes unfinished files when the command is told to stop.

use bandwise::io::abandon_drafts;

use crate::Result;

/// Starts to watch for signals. After deleting its drafts the command still dies of the signal, so
/// that a shell which runs it in a loop stops too.
#[cfg(unix)]
pub(crate) fn watch() -> Result<()> {
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;

    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
    use signal_hook::iterator::Signals;

    // Once this signal is handled, a write past the limit on a file's size fails like any other.
    signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;

    let stopping = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
    let heeded = stopping.into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = Signals::new(heeded)?;
    let watcher = std::thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().next() {
            abandon_drafts();
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    watcher.map_err(|cause| format!("cannot start the threads: {cause}"))?;
    Ok(())
}

/// Whether whoever started the command, such as `nohup`, wants it to outlive this signal.
#[cfg(unix)]
#[allow(unsafe_code)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only writes the
    // current action to `action`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Starts to watch for Ctrl-C.
#[cfg(windows)]
pub(crate) fn watch() -> Result<()> {
    const STATUS_CONTROL_C_EXIT: u32 = 0xC000_013A;
    Ok(ctrlc::set_handler(|| {
        abandon_drafts();
        std::process::exit(STATUS_CONTROL_C_EXIT as i32);
    })?)
}
