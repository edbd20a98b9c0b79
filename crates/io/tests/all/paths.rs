//! What writing does to whatever is at the path.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use bandwise_io::{Error, MappedNpyMut, convert, write_bytes, write_one};
use bandwise_storage::ElementType;

use crate::{fixture, ramp};

type Writer = fn(&Path) -> Result<(), Error>;

const WRITERS: [Writer; 4] = [
    |path| write_one(path, &ramp()),
    |path| convert(fixture("plain.npy"), path),
    |path| MappedNpyMut::create(path, ElementType::F32, &[2, 3, 4])?.finish(),
    |path| write_bytes(path, &fs::read(fixture("plain.npy")).unwrap()),
];

#[test]
fn links_are_followed_even_to_a_file_that_is_not_there_yet() {
    for write in WRITERS {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        fs::create_dir(at("inner")).unwrap();
        symlink("inner/second", at("first.npy")).unwrap();
        symlink("target", at("inner/second")).unwrap();
        for _ in ["dangling", "existing"] {
            write(&at("first.npy")).unwrap();
            assert!(at("first.npy").is_symlink() && at("inner/second").is_symlink());
            assert_eq!(bandwise_io::read_one(at("inner/target")).unwrap().shape(), [2, 3, 4]);
            fs::write(at("inner/target"), "old").unwrap();
        }
    }
}

#[test]
fn a_new_file_has_the_usual_mode_and_a_replaced_one_keeps_its_own() {
    for write in WRITERS {
        let folder = tempfile::tempdir().unwrap();
        let (path, usual) = (folder.path().join("out.npy"), folder.path().join("usual"));
        let mode = |path: &Path| path.metadata().unwrap().mode() & 0o7777;
        fs::write(&usual, "").unwrap();
        write(&path).unwrap();
        assert_eq!(mode(&path), mode(&usual));
        for kept in [0o600, 0o666, 0o440] {
            fs::set_permissions(&path, Permissions::from_mode(kept)).unwrap();
            write(&path).unwrap();
            assert_eq!(mode(&path), kept);
        }
    }
}

#[test]
fn what_is_no_regular_file_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    assert!(Command::new("mkfifo").arg(at("fifo.npy")).status().unwrap().success());
    fs::create_dir(at("folder.npy")).unwrap();
    symlink("fifo.npy", at("link.npy")).unwrap();
    symlink("loop.npy", at("loop.npy")).unwrap();
    for write in WRITERS {
        for name in ["fifo.npy", "folder.npy", "link.npy"] {
            let error = write(&at(name)).unwrap_err().to_string();
            assert!(error.contains(name) && error.contains("not a regular file"), "{error}");
        }
        assert!(write(&at("loop.npy")).is_err());
    }
    assert!(at("link.npy").metadata().unwrap().file_type().is_fifo());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
}
