//! Entries with nothing to do: settings that cannot change a result, and objects that never exist.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use crate::boundary::Out;
use crate::status::Result;

/// A pointer that is not followed.
pub(crate) type Unread = *mut c_void;

/// An `OrtArenaCfg` or an `OrtPrepackedWeightsContainer`. These tune ONNX Runtime's use of memory.
pub(crate) struct Placeholder {
    /// With a size, each has an address of its own.
    _byte: u8,
}

pub(crate) fn create_placeholder(out: Out<Box<Placeholder>>) -> Result {
    out.write(Box::new(Placeholder { _byte: 0 }));
    Ok(())
}

pub(crate) fn create_arena(
    _max_bytes: usize,
    _strategy: c_int,
    _first_chunk_bytes: c_int,
    _max_dead_bytes: c_int,
    out: Out<Box<Placeholder>>,
) -> Result {
    create_placeholder(out)
}

pub(crate) fn create_arena_from_keys(
    _keys: Unread,
    _values: Unread,
    _count: usize,
    out: Out<Box<Placeholder>>,
) -> Result {
    create_placeholder(out)
}

/// Accepts a call that takes only its object.
pub(crate) fn call<Object>(_object: &Object) -> Result {
    Ok(())
}

/// Accepts a setting of one argument.
pub(crate) fn setting<Object, A>(_object: &Object, _: A) -> Result {
    Ok(())
}

/// Accepts a setting of two arguments.
pub(crate) fn two_settings<Object, A, B>(_object: &Object, _: A, _: B) -> Result {
    Ok(())
}

/// Accepts arrays of keys and values.
pub(crate) fn keyed_settings<Object>(
    _object: &Object,
    _keys: Unread,
    _values: Unread,
    _count: usize,
) -> Result {
    Ok(())
}

// The functions below return no status. Each takes an object that no entry here makes, or asks for
// a further table of functions, which null says is absent.

pub(crate) extern "system" fn nothing() {}

pub(crate) extern "system" fn null() -> *const c_void {
    ptr::null()
}

pub(crate) extern "system" fn empty_text() -> *const c_char {
    c"".as_ptr()
}

pub(crate) extern "system" fn zero<Integer: Default>() -> Integer {
    Integer::default()
}
