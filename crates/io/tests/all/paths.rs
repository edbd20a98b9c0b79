//! What writing does to whatever is at the path.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use bandwise_io::{Error, MappedNpyMut, convert, write_bytes, write_one};
use bandwise_storage::ElementType;

use crate::{fixture, ramp};

type Writer = fn(&Path) -> Result<(), Error>;

/// Every way to write a file. Each gives an array of shape `[2, 3, 4]`.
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
        let in_folder = |name| folder.path().join(name);
        fs::create_dir(in_folder("inner")).unwrap();
        symlink("inner/second", in_folder("first.npy")).unwrap();
        symlink("target", in_folder("inner/second")).unwrap();

        // The target is missing the first time, and is there the second time.
        for _ in 0..2 {
            write(&in_folder("first.npy")).unwrap();
            assert!(in_folder("first.npy").is_symlink() && in_folder("inner/second").is_symlink());
            assert_eq!(
                bandwise_io::read_one(in_folder("inner/target")).unwrap().shape(),
                [2, 3, 4]
            );
            fs::write(in_folder("inner/target"), "old").unwrap();
        }
    }
}

#[test]
fn a_new_file_has_the_usual_mode_and_a_replaced_one_keeps_its_own() {
    for write in WRITERS {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.npy");
        let usual = folder.path().join("usual");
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
    let in_folder = |name| folder.path().join(name);
    assert!(Command::new("mkfifo").arg(in_folder("fifo.npy")).status().unwrap().success());
    fs::create_dir(in_folder("folder.npy")).unwrap();
    symlink("fifo.npy", in_folder("link.npy")).unwrap();
    symlink("loop.npy", in_folder("loop.npy")).unwrap();
    for write in WRITERS {
        for name in ["fifo.npy", "folder.npy", "link.npy"] {
            let error = write(&in_folder(name)).unwrap_err().to_string();
            assert!(error.contains(name) && error.contains("not a regular file"), "{error}");
        }
        assert!(write(&in_folder("loop.npy")).is_err());
    }
    assert!(in_folder("link.npy").metadata().unwrap().file_type().is_fifo());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
}
