use std::fs;
use std::io::{Cursor, Write};

use bandwise_tensor::AnyTensor;
use zip::write::SimpleFileOptions;

use crate::{fixture, ramp, safetensors_bytes};

fn read_bytes(bytes: &[u8]) -> Result<Vec<(String, AnyTensor)>, String> {
    let file = tempfile::Builder::new().suffix("weights.bin").tempfile().unwrap();
    file.as_file().write_all(bytes).unwrap();
    bandwise_io::read(file.path()).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(bytes: &[u8], cause: &str) {
    let error = read_bytes(bytes).unwrap_err();
    assert!(error.contains("weights.bin") && error.contains(cause), "{error}");
}

fn fixture_bytes(name: &str) -> Vec<u8> {
    fs::read(fixture(name)).unwrap()
}

/// A checkpoint with this pickle, and a storage named `0` of four floats.
fn checkpoint(pickle: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, bytes) in [("a/data.pkl", pickle), ("a/data/0", &[0; 16])] {
        archive.start_file(name, stored).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// The instructions that make a vector over that storage.
fn vector(offset: u8, size: u32, stride: u8) -> Vec<u8> {
    let storage = b"ctorch._utils\n_rebuild_tensor_v2\n((Nctorch\nFloatStorage\n\x8c\x010tQ";
    [&storage[..], &[b'K', offset, b'J'], &size.to_le_bytes(), b"\x85K", &[stride], b"\x85tR"]
        .concat()
}

#[test]
fn other_kinds_of_file_are_named() {
    assert_refused(b"", "empty");
    assert_refused(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS");
    assert_refused(b"a,b\n1,2\n", "not an .npy");
    assert_refused(&fixture_bytes("sparse.pt"), r#"tensor "w": sparse"#);
    assert_refused(&fixture_bytes("structured.npy"), "structured");
    assert_refused(&fixture_bytes("strings.npy"), "strings");
    assert!(bandwise_io::read(fixture("")).unwrap_err().to_string().contains("not a regular file"));
}

#[test]
fn every_truncation_is_refused() {
    for name in ["plain.npy", "compressed.npz", "bf16.safetensors", "lone.pt", "legacy.pt"] {
        let bytes = fixture_bytes(name);
        (0..bytes.len()).step_by(3).for_each(|len| assert_refused(&bytes[..len], ""));
    }
}

#[test]
fn damage_to_a_checkpoint_from_before_zip_gives_an_error_or_tensors() {
    for name in ["old_stream.pth", "old_tar.pth"] {
        let bytes = fixture_bytes(name);
        let end = bytes.iter().rposition(|&byte| byte != 0).unwrap();
        for position in (0..end).filter(|&at| bytes[at] != 0) {
            assert_refused(&bytes[..position], "");
            for byte in [0, 0x7f, 0xff] {
                let mut changed = bytes.clone();
                changed[position] = byte;
                _ = read_bytes(&changed);
            }
        }
    }
}

#[test]
fn a_damaged_element_fails_its_checksum() {
    let elements = ramp();
    let elements = elements.as_bytes().unwrap();
    let mut bytes = fixture_bytes("lone.pt");
    let start = bytes.windows(elements.len()).position(|window| window == elements).unwrap();
    bytes[start] ^= 1;
    assert_refused(&bytes, "damaged");
}

#[test]
fn shapes_that_the_data_cannot_back_are_refused_before_allocating() {
    let npy = |shape: &str| {
        let text = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape})}}");
        [&b"\x93NUMPY\x01\x00"[..], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
    };
    assert_refused(&npy("1000000, 1000"), "truncated");
    assert_refused(&npy("4294967295, 4294967295, 4294967295"), "too large");
    assert_refused(&npy(&"1, ".repeat(65)), "limit is 64");
    assert_refused(&npy("-1,"), "header");

    let header = r#"{"w":{"dtype":"U8","shape":[4000000000],"data_offsets":[0,4000000000]}}"#;
    assert_refused(&safetensors_bytes(header, &[0; 8]), "truncated");
    let header = r#"{"w":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}}"#;
    assert_refused(&safetensors_bytes(header, &[0; 8]), "damaged");

    let lone = |vector: Vec<u8>| checkpoint(&[&vector[..], b"."].concat());
    assert_eq!(read_bytes(&lone(vector(1, 2, 2))).unwrap()[0].1.shape(), [2]);
    assert_refused(&lone(vector(2, 2, 2)), "reaches past");
    assert_refused(&lone(vector(0, 1 << 30, 0)), "repeats its storage");
}

#[test]
fn a_safetensors_header_must_cover_its_data_once() {
    let refused = |header: &str, cause| assert_refused(&safetensors_bytes(header, &[0; 8]), cause);
    let bytes = |name: &str, start: u8| {
        format!(r#""{name}":{{"dtype":"U8","shape":[4],"data_offsets":[{start},{}]}}"#, start + 4)
    };
    refused(&format!("{{{},{}}}", bytes("a", 0), bytes("b", 2)), "does not start where");
    refused(&format!("{{{}}}", bytes("a", 4)), "does not start where");
    refused(&format!("{{{},{}}}", bytes("a", 0), bytes("a", 4)), "two tensors are named");
    refused(r#"{"a":{"dtype":"U8","shape":[-8],"data_offsets":[0,8]}}"#, "needs a dtype, a shape");
    refused(&format!(r#"{{"a":{}}}"#, "[".repeat(100_000)), "damaged");
    // As Python's `json` escapes it.
    let header = format!("{{{},{}}}", bytes(r"\ud83d\udc08", 4), bytes("a", 0));
    assert_eq!(read_bytes(&safetensors_bytes(&header, &[0; 8])).unwrap()[1].0, "🐈");
}

#[test]
fn pickles_that_nest_or_share_without_end_are_refused() {
    let tensor = vector(0, 4, 1);
    assert_refused(&checkpoint(&[&tensor[..], &[0x85; 100_000], b"."].concat()), "nested");
    let doubling = b"2\x86".repeat(60);
    assert_refused(&checkpoint(&[&tensor[..], &doubling, b"."].concat()), "limit");
    // With no tensor inside, the same tangle is never entered.
    assert!(read_bytes(&checkpoint(&[b"N", &doubling[..], b"."].concat())).unwrap().is_empty());
}

#[test]
fn a_changed_byte_of_a_pickle_gives_an_error_or_tensors_within_the_storage() {
    let pickle = [b"}\x8c\x01w", &vector(0, 4, 1)[..], b"s."].concat();
    for position in 0..pickle.len() {
        for byte in [0, 3, b'(', b'0', b'b', b'e', b'h', b't', 0x85, 0x8d] {
            let mut changed = pickle.clone();
            changed[position] = byte;
            for (_, tensor) in read_bytes(&checkpoint(&changed)).unwrap_or_default() {
                assert!(tensor.len() <= 4);
            }
        }
    }
}
