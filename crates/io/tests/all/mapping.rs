//! `.npy` files that are mapped into memory.
#![allow(unsafe_code)]

use std::fs;
use std::path::Path;

use bandwise_io::{Error, MappedNpy, MappedNpyMut};
use bandwise_storage::ElementType;

use crate::{fixture, ramp};

fn map(path: &Path) -> Result<MappedNpy, Error> {
    // SAFETY: no test changes a file while it is mapped.
    unsafe { MappedNpy::open(path) }
}

#[test]
fn a_mapped_file_is_a_view() {
    for name in ["plain.npy", "fortran.npy", "version2.npy"] {
        assert_eq!(map(&fixture(name)).unwrap().view(), ramp().view().into());
    }
    let error = map(&fixture("big_endian.npy")).unwrap_err();
    assert!(error.to_string().contains("byte order"), "{error}");
}

#[test]
fn a_mapped_output_appears_only_when_finished() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.npy");
    drop(MappedNpyMut::create(&path, ElementType::F32, &[2, 3, 4]).unwrap());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    let mut output = MappedNpyMut::create(&path, ElementType::F32, &[2, 3, 4]).unwrap();
    let elements = output.view_mut().typed::<f32>().unwrap().into_slice().unwrap();
    elements.copy_from_slice(&ramp().to_vec());
    assert!(!path.exists());
    output.finish().unwrap();
    assert_eq!(fs::read(&path).unwrap(), fs::read(fixture("plain.npy")).unwrap());
}

#[test]
fn empty_arrays_map() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("empty.npy");
    let mut output = MappedNpyMut::create(&path, ElementType::I64, &[0, 3]).unwrap();
    assert_eq!(output.view_mut().shape(), [0, 3]);
    output.finish().unwrap();
    assert_eq!(map(&path).unwrap().view().shape(), [0, 3]);
}

#[test]
fn a_byte_that_is_no_bool_is_not_mapped() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mask.npy");
    MappedNpyMut::create(&path, ElementType::Bool, &[2]).unwrap().finish().unwrap();
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() = 2;
    fs::write(&path, bytes).unwrap();
    assert!(map(&path).is_err());
    let mask = bandwise_io::read_one(&path).unwrap().into_typed::<bool>().unwrap();
    assert_eq!(mask.to_vec(), [false, true]);
}
