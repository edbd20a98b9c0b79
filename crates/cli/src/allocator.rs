//! Ends the command with a message and status 1 when memory runs out, where Rust would abort.
//!
//! Large tensors are mapped and never come here, so their errors still name the node.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: OrExit = OrExit;

struct OrExit;

// SAFETY: each call goes to the system's allocator unchanged, and `or_exit` does not unwind.
unsafe impl GlobalAlloc for OrExit {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_exit(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_exit(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract, and `old` came from `System`.
        or_exit(unsafe { System.realloc(old, layout, size) }, size)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract, and `memory` came from `System`.
        unsafe { System.dealloc(memory, layout) }
    }
}

fn or_exit(memory: *mut u8, size: usize) -> *mut u8 {
    if memory.is_null() { exit(size) } else { memory }
}

#[cold]
fn exit(size: usize) -> ! {
    static IS_ENDING: AtomicBool = AtomicBool::new(false);
    thread_local!(static IS_ENDING_HERE: Cell<bool> = const { Cell::new(false) });

    if !IS_ENDING.swap(true, Ordering::Relaxed) {
        IS_ENDING_HERE.set(true);
        _ = writeln!(io::stderr(), "error: out of memory: cannot allocate {size} more bytes");
        // `abandon_drafts` allocates for a very long path, so this thread may enter `exit` again.
        bandwise::io::abandon_drafts();
    } else if !IS_ENDING_HERE.get() {
        // Give the thread that failed first the time to clean up and end the process.
        thread::sleep(Duration::from_secs(10));
    }
    // SAFETY: `_exit` has no preconditions. `process::exit` would run destructors, which may
    // allocate.
    unsafe { libc::_exit(1) }
}
