use bandwise_io::{Format, Reader};
use bandwise_storage::ElementType::*;

use crate::{assert_is_ramp, fixture, numbers, ramp, read_named, safetensors_bytes};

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
    let codes = ["f2", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"];
    for (code, of) in codes.into_iter().zip([F16, F64, I8, I16, I32, I64, U8, U16, U32, U64]) {
        assert_is_ramp(&file.read(code).unwrap(), of);
    }
    let mask = file.read("mask").unwrap().into_typed::<bool>().unwrap();
    assert_eq!(mask.to_vec(), (1..=24).map(|n| n > 5).collect::<Vec<_>>());
    let scalar = file.read("scalar").unwrap();
    assert_eq!((scalar.shape(), numbers(&scalar)), (&[][..], vec![7.0]));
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
    let data: Vec<_> = ramp().to_vec().into_iter().flat_map(f32::to_le_bytes).collect();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("any.name");
    std::fs::write(&path, safetensors_bytes(header, &data)).unwrap();
    assert_is_ramp(&bandwise_io::read_one(&path).unwrap(), F32);
}

#[test]
fn a_wrong_name_lists_the_right_ones() {
    let error = Reader::open(fixture("bf16.safetensors")).unwrap().read("bias").unwrap_err();
    assert!(error.to_string().ends_with(r#"named "bias"; the file holds ["n", "w"]"#), "{error}");
    let error = bandwise_io::read_one(fixture("bf16.safetensors")).unwrap_err();
    assert!(error.to_string().contains("expected one tensor, but found 2"), "{error}");
}

#[test]
fn unsupported_tensors_are_listed_and_the_rest_are_read() {
    let in_checkpoint = [("sparse", "sparse"), ("quantized", "quantized"), ("complex", "Complex")];
    for (name, skipped) in [
        ("mixed.npz", &[("labels", "strings"), ("table", "structured"), ("notes", "objects")][..]),
        ("mixed.safetensors", &[("small", "F8_E4M3")]),
        ("mixed.pt", &in_checkpoint),
        ("mixed_legacy.pt", &in_checkpoint),
    ] {
        let mut file = Reader::open(fixture(name)).unwrap();
        assert!(file.skipped().map(|one| one.0).eq(skipped.iter().map(|one| one.0)), "{name}");
        for (name, cause) in skipped {
            let error = file.read(name).unwrap_err().to_string();
            assert!(error.contains(name) && error.contains(cause), "{error}");
        }
        assert_is_ramp(&file.read("w").unwrap(), F32);
        for (_, tensor) in bandwise_io::read(fixture(name)).unwrap() {
            assert_eq!(numbers(&tensor), ramp().to_vec());
        }
        assert!(bandwise_io::read_one(fixture(name)).is_err());
    }
}
