//! Signals and a lack of memory.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;
use std::thread;
use std::time::Duration;

use libc::{SIG_DFL, SIG_IGN, SIGHUP, SIGINT, SIGTERM, c_int, sighandler_t};

use crate::Folder;

fn has_draft(folder: &Folder) -> bool {
    let mut files = fs::read_dir(folder.path("")).unwrap();
    files.any(|file| file.unwrap().file_name().to_string_lossy().starts_with(".bandwise-"))
}

/// Signals a long run once it has a draft. The run inherits `disposition` for the signal.
fn signal_a_run(folder: &Folder, signal: c_int, disposition: sighandler_t) -> ExitStatus {
    let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (1, 3, 4096, 4096)}";
    let mut zeros = File::create(folder.path("zeros.npy")).unwrap();
    zeros
        .write_all(&[b"\x93NUMPY\x01\x00\x76\x00", format!("{header:118}").as_bytes()].concat())
        .unwrap();
    zeros.set_len(128 + (12 << 24)).unwrap();

    let mut command =
        folder.command("run blur.onnx -i zeros.npy -o out.npy --map --threads 1 --isa portable");
    let inherit = move || {
        // SAFETY: the disposition is no function, but one of the two constants.
        unsafe { libc::signal(signal, disposition) };
        Ok(())
    };
    // SAFETY: `signal` may be called between `fork` and `exec`.
    let mut child = unsafe { command.pre_exec(inherit) }.spawn().unwrap();
    while !has_draft(folder) {
        assert_eq!(child.try_wait().unwrap(), None, "it ended before its draft was seen");
        thread::sleep(Duration::from_millis(1));
    }
    // SAFETY: it takes no pointer. The child has not been waited for, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as libc::pid_t, signal) }, 0);
    child.wait().unwrap()
}

#[test]
fn a_signal_leaves_the_old_file_and_no_draft() {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        let folder = Folder::new();
        fs::write(folder.path("out.npy"), "old").unwrap();
        assert_eq!(signal_a_run(&folder, signal, SIG_DFL).signal(), Some(signal));
        assert!(!has_draft(&folder));
        assert_eq!(fs::read(folder.path("out.npy")).unwrap(), b"old");
    }
}

#[test]
fn a_run_under_nohup_outlives_its_terminal() {
    assert!(signal_a_run(&Folder::new(), SIGHUP, SIG_IGN).success());
}

/// A part of a compressed storage is read through a copy of the whole, while the draft exists.
#[cfg(target_os = "linux")]
#[test]
fn running_out_of_memory_is_status_1_with_a_message_and_no_draft() {
    use std::io::{self, Read};

    const BYTES: u64 = 256 << 20;
    let folder = Folder::new();
    let mut archive = zip::ZipWriter::new(File::create(folder.path("big.pt")).unwrap());
    let options = zip::write::SimpleFileOptions::default().compression_level(Some(1));
    archive.start_file("a/data.pkl", options).unwrap();
    let first_element =
        b"ctorch._utils\n_rebuild_tensor\n((Nctorch\nFloatStorage\nU\x010tQK\0))tR.";
    archive.write_all(first_element).unwrap();
    archive.start_file("a/data/0", options).unwrap();
    io::copy(&mut io::repeat(0).take(BYTES), &mut archive).unwrap();
    archive.finish().unwrap();

    let mut command = folder.command("convert big.pt out.npz");
    let limit = || {
        let limit = libc::rlimit { rlim_cur: BYTES as _, rlim_max: BYTES as _ };
        // SAFETY: the pointer is to a live value.
        unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) };
        Ok(())
    };
    // SAFETY: `setrlimit` is a bare system call, so it is safe between `fork` and `exec`.
    let output = unsafe { command.pre_exec(limit) }.output().unwrap();
    let message = format!("error: out of memory: cannot allocate {BYTES} more bytes\n");
    assert_eq!(String::from_utf8_lossy(&output.stderr), message);
    assert_eq!(output.status.code(), Some(1));
    assert!(!has_draft(&folder) && !folder.path("out.npz").exists());
}

#[test]
fn a_limit_on_file_size_is_status_1_with_a_message_and_no_draft() {
    let folder = Folder::new();
    for arguments in
        ["run gray.onnx -i photo.npy -o out.npy", "run gray.onnx -i photo.npy -o out.npy --map"]
    {
        fs::write(folder.path("out.npy"), "old").unwrap();
        let limit = || {
            let limit = libc::rlimit { rlim_cur: 16, rlim_max: 16 };
            // SAFETY: the pointer is to a live value.
            unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) };
            Ok(())
        };
        let mut command = folder.command(arguments);
        // SAFETY: `setrlimit` is a bare system call, so it is safe between `fork` and `exec`.
        let output = unsafe { command.pre_exec(limit) }.output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{arguments}");
        crate::assert_shows(&String::from_utf8_lossy(&output.stderr), &["out.npy", "too large"]);
        assert!(!has_draft(&folder));
        assert_eq!(fs::read(folder.path("out.npy")).unwrap(), b"old");
    }
}
