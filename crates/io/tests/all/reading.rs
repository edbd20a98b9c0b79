//! Reading NumPy's files and safetensors.

use bandwise_io::{Format, Reader};
use bandwise_storage::ElementType::{BF16, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};

use crate::{assert_is_ramp, fixture, numbers, ramp, ramp_bytes, read_named, safetensors_bytes};

#[test]
fn npy_in_either_axis_order_byte_order_and_version() {
    for name in ["plain", "fortran", "big_endian", "version2"] {
        let [tensor] = read_named(&fixture(&format!("{name}.npy")), [name]);
        assert_is_ramp(&tensor, F32);
    }
}

#[test]
fn every_numpy_type_and_scalars_and_empty_arrays() {
    let mut file = Reader::open(fixture("types.npz")).unwrap();
    assert_eq!(file.format(), Format::Npz);
    let types = [
        ("f2", F16),
        ("f8", F64),
        ("i1", I8),
        ("i2", I16),
        ("i4", I32),
        ("i8", I64),
        ("u1", U8),
        ("u2", U16),
        ("u4", U32),
        ("u8", U64),
    ];
    for (code, element_type) in types {
        assert_is_ramp(&file.read(code).unwrap(), element_type);
    }

    let mask = file.read("mask").unwrap().into_typed::<bool>().unwrap();
    assert_eq!(mask.to_vec(), (1..=24).map(|number| number > 5).collect::<Vec<_>>());

    let scalar = file.read("scalar").unwrap();
    assert!(scalar.shape().is_empty());
    assert_eq!(numbers(&scalar), [7.0]);

    assert_eq!(file.read("empty").unwrap().shape(), [0, 3, 4]);
}

#[test]
fn compressed_npz_with_odd_names() {
    let [plain, transposed] = read_named(&fixture("compressed.npz"), ["/block/conv:0", "höhe"]);
    assert_is_ramp(&plain, F32);
    assert_eq!(transposed, ramp().permute(&[2, 1, 0]).unwrap().into());
}

#[test]
fn safetensors_with_metadata_and_bf16() {
    let [count, weights] = read_named(&fixture("bf16.safetensors"), ["n", "w"]);
    assert_eq!(numbers(&count), [3.0]);
    assert_is_ramp(&weights, BF16);
}

#[test]
fn safetensors_whose_data_is_not_aligned() {
    let header = r#"{"w":{"dtype":"F32","shape":[2,3,4],"data_offsets":[0,96]}}"#;
    assert_eq!(header.len() % 2, 1);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("any.name");
    std::fs::write(&path, safetensors_bytes(header, &ramp_bytes())).unwrap();
    assert_is_ramp(&bandwise_io::read_one(&path).unwrap(), F32);
}

#[test]
fn a_wrong_name_lists_the_right_ones() {
    let error = Reader::open(fixture("bf16.safetensors")).unwrap().read("bias").unwrap_err();
    assert!(error.to_string().ends_with(r#"named "bias"; the file holds ["n", "w"]"#), "{error}");
    let error = bandwise_io::read_one(fixture("bf16.safetensors")).unwrap_err();
    assert!(error.to_string().contains("expected one tensor, but found 2"), "{error}");
}

/// Checks that a fixture skips just these tensors, each given as its name and a word of the cause,
/// and that its other tensors are read.
#[track_caller]
fn assert_skips(fixture_name: &str, expected: &[(&str, &str)]) {
    let path = fixture(fixture_name);
    let mut file = Reader::open(&path).unwrap();
    let skipped_names: Vec<&str> = file.skipped().map(|(name, _)| name).collect();
    let expected_names: Vec<&str> = expected.iter().map(|&(name, _)| name).collect();
    assert_eq!(skipped_names, expected_names);

    for (name, cause) in expected {
        let error = file.read(name).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }

    assert_is_ramp(&file.read("w").unwrap(), F32);
    for (_, tensor) in bandwise_io::read(&path).unwrap() {
        assert_eq!(numbers(&tensor), ramp().to_vec());
    }
    assert!(bandwise_io::read_one(&path).is_err());
}

#[test]
fn unsupported_tensors_are_listed_and_the_rest_are_read() {
    assert_skips(
        "mixed.npz",
        &[("labels", "strings"), ("table", "structured"), ("notes", "objects")],
    );
    assert_skips("mixed.safetensors", &[("small", "F8_E4M3")]);

    let in_checkpoint = [("sparse", "sparse"), ("quantized", "quantized"), ("complex", "Complex")];
    assert_skips("mixed.pt", &in_checkpoint);
    assert_skips("mixed_legacy.pt", &in_checkpoint);
}

#[test]
fn safetensors_with_an_element_type_from_the_future_and_empty_tensors() {
    let header = r#"{
        "new": {"dtype": "F1_FUTURE", "shape": [8], "data_offsets": [0, 1]},
        "c": {"dtype": "U8", "shape": [0], "data_offsets": [1, 1]},
        "b": {"dtype": "U8", "shape": [0], "data_offsets": [1, 1]},
        "a": {"dtype": "U8", "shape": [1], "data_offsets": [1, 2]}
    }"#;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("future.safetensors");
    std::fs::write(&path, safetensors_bytes(header, &[0xff, 7])).unwrap();

    let [_, _, last] = read_named(&path, ["b", "c", "a"]);
    assert_eq!(numbers(&last), [7.0]);
}
