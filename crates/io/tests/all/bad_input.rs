//! Files that are damaged, hostile or of another kind.

use std::io::{Cursor, Write};

use bandwise_tensor::AnyTensor;
use zip::write::SimpleFileOptions;

use crate::{fixture, fixture_bytes, ramp_bytes, safetensors_bytes};

// Some instructions of the pickle format.
const BININT: u8 = b'J';
const BININT1: u8 = b'K';
const DUP: u8 = b'2';
const NONE: u8 = b'N';
const REDUCE: u8 = b'R';
const STOP: u8 = b'.';
const TUPLE: u8 = b't';
const TUPLE1: u8 = 0x85;
const TUPLE2: u8 = 0x86;

/// Reads a file with this content, whose name ends in `weights.bin`.
fn read_bytes(bytes: &[u8]) -> Result<Vec<(String, AnyTensor)>, String> {
    let file = tempfile::Builder::new().suffix("weights.bin").tempfile().unwrap();
    file.as_file().write_all(bytes).unwrap();
    bandwise_io::read(file.path()).map_err(|error| error.to_string())
}

/// Checks that a file with this content gives an error that names the file and holds `cause`.
#[track_caller]
fn assert_refused(bytes: &[u8], cause: &str) {
    let error = read_bytes(bytes).unwrap_err();
    assert!(error.contains("weights.bin") && error.contains(cause), "{error}");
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

/// A vector over that storage. Its fields count elements.
struct Vector {
    offset: u8,
    size: u32,
    stride: u8,
}

const WHOLE_STORAGE: Vector = Vector { offset: 0, size: 4, stride: 1 };

impl Vector {
    /// The pickle instructions for `_rebuild_tensor_v2(storage, offset, (size,), (stride,))`.
    fn instructions(&self) -> Vec<u8> {
        let mut bytes = b"ctorch._utils\n_rebuild_tensor_v2\n(".to_vec();
        // The reference `(None, torch.FloatStorage, "0")`.
        bytes.extend(b"(Nctorch\nFloatStorage\n\x8c\x010tQ");
        bytes.extend([BININT1, self.offset]);
        bytes.push(BININT);
        bytes.extend(self.size.to_le_bytes());
        bytes.extend([TUPLE1, BININT1, self.stride, TUPLE1, TUPLE, REDUCE]);
        bytes
    }

    /// A checkpoint that holds only this vector.
    fn checkpoint(&self) -> Vec<u8> {
        checkpoint(&[self.instructions(), vec![STOP]].concat())
    }
}

/// The header of an `.npy` file of floats whose shape has this text, with no elements after it.
fn npy_header(shape: &str) -> Vec<u8> {
    let text = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape})}}");
    let mut bytes = b"\x93NUMPY\x01\x00".to_vec();
    bytes.extend((text.len() as u16).to_le_bytes());
    bytes.extend(text.as_bytes());
    bytes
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
        for len in (0..bytes.len()).step_by(3) {
            assert_refused(&bytes[..len], "");
        }
    }
}

#[test]
fn damage_to_a_checkpoint_from_before_zip_gives_an_error_or_tensors() {
    for name in ["old_stream.pth", "old_tar.pth"] {
        let bytes = fixture_bytes(name);
        let end = bytes.iter().rposition(|&byte| byte != 0).unwrap();
        for position in (0..end).filter(|&position| bytes[position] != 0) {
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
    let elements = ramp_bytes();
    let mut bytes = fixture_bytes("lone.pt");
    let start = bytes.windows(elements.len()).position(|window| window == elements).unwrap();
    bytes[start] ^= 1;
    assert_refused(&bytes, "damaged");
}

#[test]
fn shapes_that_the_data_cannot_back_are_refused_before_allocating() {
    assert_refused(&npy_header("1000000, 1000"), "truncated");
    assert_refused(&npy_header("4294967295, 4294967295, 4294967295"), "too large");
    assert_refused(&npy_header(&"1, ".repeat(65)), "limit is 64");
    assert_refused(&npy_header("-1,"), "header");

    let header = r#"{"w":{"dtype":"U8","shape":[4000000000],"data_offsets":[0,4000000000]}}"#;
    assert_refused(&safetensors_bytes(header, &[0; 8]), "truncated");
    let header = r#"{"w":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}}"#;
    assert_refused(&safetensors_bytes(header, &[0; 8]), "damaged");

    let fitting = Vector { offset: 1, size: 2, stride: 2 };
    let tensors = read_bytes(&fitting.checkpoint()).unwrap();
    let (_, tensor) = &tensors[0];
    assert_eq!(tensor.shape(), [2]);
    assert_refused(&Vector { offset: 2, ..fitting }.checkpoint(), "reaches past");
    let expanded = Vector { offset: 0, size: 1 << 30, stride: 0 };
    assert_refused(&expanded.checkpoint(), "repeats its storage");
}

/// A safetensors file with eight bytes of data. Its header lists tensors of four bytes, each given
/// as its name and its offset.
fn safetensors_listing(tensors: &[(&str, u8)]) -> Vec<u8> {
    let mut members = Vec::new();
    for (name, start) in tensors {
        let end = start + 4;
        members.push(format!(
            r#""{name}":{{"dtype":"U8","shape":[4],"data_offsets":[{start},{end}]}}"#
        ));
    }
    safetensors_bytes(&format!("{{{}}}", members.join(",")), &[0; 8])
}

#[test]
fn a_safetensors_header_must_cover_its_data_once() {
    assert_refused(&safetensors_listing(&[("a", 0), ("b", 2)]), "does not start where");
    assert_refused(&safetensors_listing(&[("a", 4)]), "does not start where");
    assert_refused(&safetensors_listing(&[("a", 0), ("a", 4)]), "two tensors are named");

    let negative_size = r#"{"a":{"dtype":"U8","shape":[-8],"data_offsets":[0,8]}}"#;
    assert_refused(&safetensors_bytes(negative_size, &[0; 8]), "needs a dtype, a shape");
    let deeply_nested = format!(r#"{{"a":{}}}"#, "[".repeat(100_000));
    assert_refused(&safetensors_bytes(&deeply_nested, &[0; 8]), "damaged");

    // Python's `json` escapes this name as a pair of surrogates.
    let tensors = read_bytes(&safetensors_listing(&[(r"\ud83d\udc08", 4), ("a", 0)])).unwrap();
    let (name, _) = &tensors[1];
    assert_eq!(name, "🐈");
}

#[test]
fn pickles_that_nest_or_share_without_end_are_refused() {
    let tensor = WHOLE_STORAGE.instructions();
    let nesting = [TUPLE1; 100_000];
    assert_refused(&checkpoint(&[&tensor[..], &nesting, &[STOP]].concat()), "nested");

    // Each step makes the pair `(x, x)` of the value `x` before it.
    let doubling = [DUP, TUPLE2].repeat(60);
    assert_refused(&checkpoint(&[&tensor[..], &doubling, &[STOP]].concat()), "limit");

    // With no tensor inside, the same tangle is never entered.
    let no_tensor = checkpoint(&[&[NONE], &doubling[..], &[STOP]].concat());
    assert!(read_bytes(&no_tensor).unwrap().is_empty());
}

#[test]
fn a_changed_byte_of_a_pickle_gives_an_error_or_tensors_within_the_storage() {
    // The dictionary `{"w": tensor}`.
    let pickle = [b"}\x8c\x01w", &WHOLE_STORAGE.instructions()[..], b"s."].concat();
    for position in 0..pickle.len() {
        for byte in [0, 3, b'(', b'0', b'b', b'e', b'h', b't', 0x85, 0x8d] {
            let mut changed = pickle.clone();
            changed[position] = byte;
            if let Ok(tensors) = read_bytes(&checkpoint(&changed)) {
                assert!(tensors.iter().all(|(_, tensor)| tensor.len() <= 4));
            }
        }
    }
}
