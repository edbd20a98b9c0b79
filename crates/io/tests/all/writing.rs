//! Writing and converting files.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use bandwise_io::{convert, read, write, write_one};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::{assert_is_ramp, fixture, fixture_bytes, ramp, ramp_bytes, read_named};

#[test]
fn npy_has_the_bytes_that_numpy_writes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ramp.npy");
    for source in ["plain.npy", "fortran.npy", "big_endian.npy"] {
        convert(fixture(source), &path).unwrap();
        assert_eq!(fs::read(&path).unwrap(), fixture_bytes("plain.npy"));
    }
}

#[test]
fn the_safetensors_library_reads_what_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.safetensors");
    let odd = AnyTensor::from(Tensor::from_vec(vec![1u8, 2, 3], &[3]).unwrap());
    write(&path, [("odd", &odd), ("ramp", &ramp().into())]).unwrap();
    let bytes = fs::read(&path).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let data = file.tensor("ramp").unwrap().data();
    assert_eq!(data, ramp_bytes());
    let offset_in_file = data.as_ptr().addr() - bytes.as_ptr().addr();
    assert_eq!(offset_in_file % 8, 0);
    assert_eq!(file.tensor("odd").unwrap().data(), [1, 2, 3]);
}

/// Names that a library might escape, clean up as paths, or take in another encoding.
const ODD_NAMES: [&str; 5] =
    ["/a/../b\\c", "\"quoted\"", "tab\t\u{1f}\u{7f}", "größe 🐈", "/stem/größe:0"];

/// Writes the ramp under each odd name, and checks that this crate reads the same names back.
fn write_with_odd_names(path: &Path) {
    let tensor = ramp();
    write(path, ODD_NAMES.map(|name| (name, &tensor))).unwrap();
    read_named(path, ODD_NAMES);
}

#[test]
fn the_safetensors_library_finds_the_same_names() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.safetensors");
    write_with_odd_names(&path);

    let bytes = fs::read(&path).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    for name in ODD_NAMES {
        assert_eq!(file.tensor(name).unwrap().shape(), ramp().shape());
    }
}

#[test]
fn the_zip_library_finds_the_same_names() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.npz");
    write_with_odd_names(&path);

    let mut archive = zip::ZipArchive::new(fs::File::open(path).unwrap()).unwrap();
    for name in ODD_NAMES {
        let member_name = format!("{name}.npy");
        let mut member = archive.by_name(&member_name).unwrap();
        // As Python does, it decodes a name as UTF-8 only if the archive says so.
        assert_eq!(member.name(), member_name);
        let mut bytes = Vec::new();
        member.read_to_end(&mut bytes).unwrap();
        assert_eq!(bytes, fixture_bytes("plain.npy"));
    }
}

#[test]
fn more_members_than_a_plain_archive_can_count() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("many.npz");
    let tensor = Tensor::from([7u8]);
    // The first count is also what a plain end record holds to say that a Zip64 one has the count.
    for count in [65_535, 66_000] {
        write(&path, (0..count).map(|index| (index.to_string(), &tensor))).unwrap();
        assert_eq!(zip::ZipArchive::new(fs::File::open(&path).unwrap()).unwrap().len(), count);
        assert_eq!(bandwise_io::Reader::open(&path).unwrap().entries().len(), count);
    }
}

#[test]
fn an_archive_has_no_date_of_its_own_and_takes_the_longest_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.npz");
    let longest_name = "n".repeat(usize::from(u16::MAX) - ".npy".len());
    write(&path, [(&longest_name, &ramp())]).unwrap();
    read_named(&path, [&longest_name]);

    let mut archive = zip::ZipArchive::new(fs::File::open(&path).unwrap()).unwrap();
    let date = archive.by_index(0).unwrap().last_modified().unwrap();
    assert_eq!(date.to_string(), "1980-01-01 00:00:00");
}

fn read_by_name(path: &Path) -> BTreeMap<String, AnyTensor> {
    read(path).unwrap().into_iter().collect()
}

#[test]
fn every_type_survives_both_formats() {
    let folder = tempfile::tempdir().unwrap();
    for source in ["types.npz", "compressed.npz", "views.pt"].map(fixture) {
        for name in ["out.npz", "out.safetensors"] {
            let path = folder.path().join(name);
            convert(&source, &path).unwrap();
            assert_eq!(read_by_name(&path), read_by_name(&source));
        }
    }
}

#[test]
fn strided_views_larger_than_a_chunk() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("wide.npz");
    let tensor = Tensor::from_vec((0..301 * 403).collect::<Vec<i32>>(), &[301, 403]).unwrap();
    let transposed = tensor.permute(&[1, 0]).unwrap().flip(0).unwrap();
    write_one(&path, &transposed).unwrap();
    assert_eq!(read_named(&path, ["wide"]), [transposed.into()]);
}

#[test]
fn bf16_widens_for_numpy() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.npz");
    convert(fixture("bf16.safetensors"), &path).unwrap();
    assert_is_ramp(&read_named(&path, ["n", "w"])[1], ElementType::F32);
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let tensor = ramp();
    for (name, second_tensor_name, cause) in [
        ("out.npz", "a", "two tensors are named"),
        ("out.npz", "nul\0", "cannot hold the name"),
        ("out.npy", "b", "holds one tensor, not 2"),
        ("out.safetensors", "__metadata__", "cannot hold"),
        ("out.csv", "b", "must end in"),
    ] {
        let path = folder.path().join(name);
        fs::write(&path, "old").unwrap();
        let error =
            write(&path, [("a", &tensor), (second_tensor_name, &tensor)]).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(cause), "{error}");
        assert_eq!(fs::read(&path).unwrap(), b"old");
        fs::remove_file(path).unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
