//! What a program in C can do and the `ort` crate cannot, including its mistakes.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{self, null, null_mut};
use std::slice;

use ort::sys::ONNXTensorElementDataType::{
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL as BOOL, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT as FLOAT,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING as STRING,
};
use ort::sys::OrtErrorCode::{ORT_INVALID_ARGUMENT, ORT_NOT_IMPLEMENTED};
use ort::sys::{OrtAllocator, OrtValue};

use crate::calls::{API, Failure, Owned, attempt, borrow, call, cpu, load, make, run, text};

/// A tensor of shape `[n, 2]` over the test's numbers.
fn pairs(numbers: &mut [f32]) -> Owned<OrtValue> {
    let shape = [numbers.len() as i64 / 2, 2];
    borrow(numbers.as_mut_ptr(), size_of_val(numbers), &shape, FLOAT).unwrap()
}

#[track_caller]
fn assert_invalid<T>(outcome: Result<T, Failure>, words: &str) {
    let Err(Failure { code, message }) = outcome else { panic!("it was accepted") };
    assert_eq!(code, ORT_INVALID_ARGUMENT, "{message}");
    assert!(message.contains(words), "{message}");
}

#[test]
fn the_exported_base_has_every_version_up_to_its_own() {
    // SAFETY: the function is the one that this crate exports, and its results are static.
    unsafe {
        let base = &*ort::sys::OrtGetApiBase();
        assert_eq!(text((base.GetVersionString)()), format!("1.{}.0", ort::MINOR_VERSION));
        assert!(!(base.GetApi)(1).is_null());
        assert!(!(base.GetApi)(ort::MINOR_VERSION).is_null());
        assert!((base.GetApi)(ort::MINOR_VERSION + 1).is_null());
    }
}

#[test]
fn a_missing_entry_gives_its_name() {
    let failure = make!(CreateCustomOpDomain(c"org.example".as_ptr())).unwrap_err();
    assert_eq!(failure.code, ORT_NOT_IMPLEMENTED);
    assert_eq!(failure.message, "CreateCustomOpDomain is not implemented in Bandwise");
}

#[test]
fn null_pointers_get_a_status() {
    let session = load("affine");
    let mut count = 0;
    assert_invalid(attempt!(SessionGetInputCount(null(), &mut count)), "argument 1: the pointer");
    assert_invalid(attempt!(SessionGetInputCount(session.pointer, null_mut())), "argument 2");
    assert_invalid(make!(SessionGetInputName(session.pointer, 0, null_mut())), "argument 3");
    assert_invalid(run(&session, null(), &[c"y"], &mut [null_mut()]), "the inputs[0]");
    assert_invalid(borrow(null_mut::<f32>(), 8, &[2], FLOAT), "null for its data");
    let no_arrays =
        attempt!(Run(session.pointer, null(), null(), null(), 1, null(), 1, null_mut()));
    assert_invalid(no_arrays, "the input names");
    call!(ReleaseSession(null_mut()));
    call!(ClearBoundInputs(null_mut()));
}

#[test]
fn wrong_lengths_shapes_and_names_get_a_status() {
    let mut numbers = [0.0f32; 4];
    let first = numbers.as_mut_ptr();
    assert_invalid(borrow(first, 15, &[2, 2], FLOAT), "needs 16 bytes, but has 15");
    assert_invalid(borrow(first, 16, &[-1, 2], FLOAT), "negative");
    assert_invalid(borrow(first, usize::MAX, &[1 << 62], FLOAT), "too many");
    assert_invalid(borrow(first, 16, &[1 << 40, 1 << 40], FLOAT), "");
    assert_eq!(borrow(first, 16, &[1], STRING).unwrap_err().code, ORT_NOT_IMPLEMENTED);

    let session = load("affine");
    let x = pairs(&mut numbers);
    assert_invalid(make!(SessionGetOutputTypeInfo(session.pointer, 2)), "no output 2");
    assert_invalid(make!(TensorAt(x.pointer, [0, 2].as_ptr(), 2)), "no index");
    assert_invalid(make!(TensorAt(x.pointer, [0].as_ptr(), usize::MAX)), "no array");
    assert_invalid(run(&session, x.pointer, &[c"w"], &mut [null_mut()]), "\"w\" is unknown");
    assert_invalid(run(&session, x.pointer, &[], &mut []), "no output");

    // The first run would write in place, and the second would copy.
    let mut small = [[0.0; 2]; 2];
    let [y, z] = small.each_mut().map(|numbers| pairs(numbers));
    assert_invalid(run(&session, x.pointer, &[c"y", c"z"], &mut [y.pointer, z.pointer]), "\"y\"");
    assert_invalid(run(&session, x.pointer, &[c"y"], &mut [y.pointer]), "\"y\"");
}

#[test]
fn outputs_are_written_to_the_callers_memory() {
    let session = load("affine");
    let mut memory = [[1.0, 2.0], [0.0; 2], [0.0; 2]];
    let [x, y, z] = memory.each_mut().map(|numbers| pairs(numbers));
    run(&session, x.pointer, &[c"z", c"y"], &mut [z.pointer, y.pointer]).unwrap();
    assert_eq!(memory, [[1.0, 2.0], [2.0, 4.0], [-1.0, -2.0]]);
}

#[test]
fn an_output_may_overwrite_an_input() {
    let session = load("affine");
    let mut memory = [[1.0, 2.0], [0.0; 2]];
    let [x, z] = memory.each_mut().map(|numbers| pairs(numbers));
    run(&session, x.pointer, &[c"y", c"z"], &mut [x.pointer, z.pointer]).unwrap();
    assert_eq!(memory, [[2.0, 4.0], [-1.0, -2.0]]);
}

#[test]
fn unaligned_empty_and_loosely_true_tensors_run() {
    let session = load("affine");
    let mut memory = [0.0f32; 3];
    let unaligned = memory.as_mut_ptr().wrapping_byte_add(1).cast::<[f32; 2]>();
    // SAFETY: the two numbers lie within the three.
    unsafe { unaligned.write_unaligned([1.0, 2.0]) };
    let x = borrow(unaligned, 8, &[1, 2], FLOAT).unwrap();
    run(&session, x.pointer, &[c"y"], &mut [x.pointer]).unwrap();
    // SAFETY: as above.
    assert_eq!(unsafe { unaligned.read_unaligned() }, [2.0, 4.0]);

    let empty = borrow(null_mut::<f32>(), 0, &[0, 2], FLOAT).unwrap();
    run(&session, empty.pointer, &[c"y"], &mut [empty.pointer]).unwrap();

    let mut truths = [0u8, 1, 255];
    let x = borrow(truths.as_mut_ptr(), 3, &[3], BOOL).unwrap();
    run(&load("negation"), x.pointer, &[c"y"], &mut [x.pointer]).unwrap();
    assert_eq!(truths, [1, 0, 0]);
}

/// An allocator of the caller's, which counts its live blocks.
#[repr(C)]
struct Counting {
    functions: OrtAllocator,
    live_blocks: usize,
}

impl Counting {
    fn new() -> Self {
        unsafe extern "system" fn allocate(this: *mut OrtAllocator, size: usize) -> *mut c_void {
            // SAFETY: the functions are the first field.
            unsafe { (*this.cast::<Counting>()).live_blocks += 1 };
            let inner = make!(GetAllocatorWithDefaultOptions()).unwrap();
            make!(AllocatorAlloc(inner, size)).unwrap()
        }
        unsafe extern "system" fn free(this: *mut OrtAllocator, block: *mut c_void) {
            // SAFETY: the functions are the first field.
            unsafe { (*this.cast::<Counting>()).live_blocks -= 1 };
            let inner = make!(GetAllocatorWithDefaultOptions()).unwrap();
            attempt!(AllocatorFree(inner, block)).unwrap();
        }

        // SAFETY: the API calls only the two functions that are given.
        let blank = unsafe { OrtAllocator::default() };
        let functions = OrtAllocator { Alloc: Some(allocate), Free: Some(free), ..blank };
        Self { functions, live_blocks: 0 }
    }

    fn as_ptr(&mut self) -> *mut OrtAllocator {
        ptr::from_mut(self).cast()
    }
}

#[test]
fn memory_goes_back_to_the_callers_allocator() {
    let mut counting = Counting::new();
    let allocator = counting.as_ptr();
    let shape = [1, 2];
    let block = make!(AllocatorAlloc(allocator, 8)).unwrap();
    let adopt = |len| {
        let shape = shape.as_ptr();
        make!(CreateTensorWithDataAndDeleterAsOrtValue(allocator, block, len, shape, 2, FLOAT))
    };
    assert_invalid(adopt(7), "needs 8 bytes");
    let x = adopt(8).unwrap();
    let y = make!(CreateTensorAsOrtValue(allocator, shape.as_ptr(), 2, FLOAT)).unwrap();

    // The binding keeps its values, and its session, after the caller has released them.
    let session = load("affine");
    let binding =
        Owned::new(make!(CreateIoBinding(session.pointer)).unwrap(), API.ReleaseIoBinding);
    attempt!(BindInput(binding.pointer, c"x".as_ptr(), x)).unwrap();
    attempt!(BindOutput(binding.pointer, c"y".as_ptr(), y)).unwrap();
    call!(ReleaseValue(x));
    call!(ReleaseValue(y));
    attempt!(RunWithBinding(session.pointer, null(), binding.pointer)).unwrap();
    drop(session);
    assert_eq!(counting.live_blocks, 2);
    drop(binding);
    assert_eq!(counting.live_blocks, 0);
}

#[test]
fn bound_outputs_are_named_in_their_order() {
    let session = load("affine");
    let binding =
        Owned::new(make!(CreateIoBinding(session.pointer)).unwrap(), API.ReleaseIoBinding);
    let memory = cpu();
    for name in [c"z", c"y", c"z"] {
        attempt!(BindOutputToDevice(binding.pointer, name.as_ptr(), memory.pointer)).unwrap();
    }

    let allocator = make!(GetAllocatorWithDefaultOptions()).unwrap();
    let mut names = null_mut();
    let mut lengths = null_mut();
    let mut count = 0;
    attempt!(GetBoundOutputNames(binding.pointer, allocator, &mut names, &mut lengths, &mut count))
        .unwrap();
    // SAFETY: the first array has `count` lengths, and the second as many bytes as they add up to.
    unsafe {
        assert_eq!(slice::from_raw_parts(lengths, count), [1, 1]);
        assert_eq!(slice::from_raw_parts(names.cast::<u8>(), 2), b"zy");
    }
    attempt!(AllocatorFree(allocator, names.cast())).unwrap();
    attempt!(AllocatorFree(allocator, lengths.cast())).unwrap();
}

#[test]
fn configuration_entries_are_read_back() {
    let options = Owned::new(make!(CreateSessionOptions()).unwrap(), API.ReleaseSessionOptions);
    let key = c"key".as_ptr();
    attempt!(AddSessionConfigEntry(options.pointer, key, c"value".as_ptr())).unwrap();

    let mut buffer = [0; 6];
    let first = buffer.as_mut_ptr();
    let mut size = 5;
    assert_invalid(attempt!(GetSessionConfigEntry(options.pointer, key, first, &mut size)), "6");
    attempt!(GetSessionConfigEntry(options.pointer, key, first, &mut size)).unwrap();
    assert_eq!(text(first), "value");

    let pairs = make!(GetSessionOptionsConfigEntries(options.pointer)).unwrap();
    assert_eq!(text(call!(GetKeyValue(pairs, key))), "value");
    call!(RemoveKeyValuePair(pairs, key));
    assert!(call!(GetKeyValue(pairs, key)).is_null());
    call!(ReleaseKeyValuePairs(pairs));
}
