use std::fs;
use std::io::Read;

use bandwise_io::{convert, read, write, write_one};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::{assert_is_ramp, fixture, ramp, read_named};

#[test]
fn npy_has_the_bytes_that_numpy_writes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ramp.npy");
    for source in ["plain.npy", "fortran.npy", "big_endian.npy"] {
        convert(fixture(source), &path).unwrap();
        assert_eq!(fs::read(&path).unwrap(), fs::read(fixture("plain.npy")).unwrap());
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
    assert_eq!(data, ramp().to_vec().into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>());
    assert_eq!((data.as_ptr().addr() - bytes.as_ptr().addr()) % 8, 0);
    assert_eq!(file.tensor("odd").unwrap().data(), [1, 2, 3]);
}

const ODD_NAMES: [&str; 4] = ["/a/../b\\c", "\"quoted\"", "tab\t\u{1f}\u{7f}", "größe 🐈"];

#[test]
fn other_libraries_find_the_same_names() {
    let (folder, tensor) = (tempfile::tempdir().unwrap(), ramp());
    let [archive, flat] = ["out.npz", "out.safetensors"].map(|name| folder.path().join(name));
    for path in [&archive, &flat] {
        write(path, ODD_NAMES.map(|name| (name, &tensor))).unwrap();
        assert!(read(path).unwrap().iter().map(|(name, _)| name).eq(ODD_NAMES));
    }
    let bytes = fs::read(&flat).unwrap();
    let flat = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let mut archive = zip::ZipArchive::new(fs::File::open(archive).unwrap()).unwrap();
    for name in ODD_NAMES {
        assert_eq!(flat.tensor(name).unwrap().shape(), tensor.shape());
        let mut bytes = Vec::new();
        archive.by_name(&format!("{name}.npy")).unwrap().read_to_end(&mut bytes).unwrap();
        assert_eq!(bytes, fs::read(fixture("plain.npy")).unwrap());
    }
}

#[test]
fn more_members_than_a_plain_archive_can_count() {
    let (folder, tensor) = (tempfile::tempdir().unwrap(), Tensor::from([7u8]));
    let (path, count) = (folder.path().join("many.npz"), 66_000);
    write(&path, (0..count).map(|at| (at.to_string(), &tensor))).unwrap();
    assert_eq!(zip::ZipArchive::new(fs::File::open(&path).unwrap()).unwrap().len(), count);
    assert_eq!(bandwise_io::Reader::open(&path).unwrap().entries().len(), count);
}

#[test]
fn every_type_survives_both_formats() {
    let folder = tempfile::tempdir().unwrap();
    let sorted = |mut tensors: Vec<(String, AnyTensor)>| {
        tensors.sort_by(|a, b| a.0.cmp(&b.0));
        tensors
    };
    for source in ["types.npz", "compressed.npz", "views.pt"].map(fixture) {
        for name in ["out.npz", "out.safetensors"] {
            let path = folder.path().join(name);
            convert(&source, &path).unwrap();
            assert_eq!(sorted(read(&path).unwrap()), sorted(read(&source).unwrap()));
        }
    }
}

#[test]
fn strided_views_larger_than_a_chunk() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("wide.npz");
    let tensor = Tensor::from_vec((0..301 * 403).collect::<Vec<i32>>(), &[301, 403]).unwrap();
    let turned = tensor.permute(&[1, 0]).unwrap().flip(0).unwrap();
    write_one(&path, &turned).unwrap();
    assert_eq!(read_named(&path, ["wide"]), [turned.into()]);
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
    for (name, second, cause) in [
        ("out.npz", "a", "two tensors are named"),
        ("out.npz", "nul\0", "cannot hold the name"),
        ("out.npy", "b", "holds one tensor, not 2"),
        ("out.safetensors", "__metadata__", "cannot hold"),
        ("out.csv", "b", "must end in"),
    ] {
        let path = folder.path().join(name);
        fs::write(&path, "old").unwrap();
        let error = write(&path, [("a", &tensor), (second, &tensor)]).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(cause), "{error}");
        assert_eq!(fs::read(&path).unwrap(), b"old");
        fs::remove_file(path).unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
