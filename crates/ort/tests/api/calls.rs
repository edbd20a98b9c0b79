//! Calls the raw table, as a program in C does.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;
use std::{fs, ptr};

use ort::sys::{
    ONNXTensorElementDataType, OrtAllocatorType, OrtApi, OrtEnv, OrtErrorCode, OrtLoggingLevel,
    OrtMemType, OrtMemoryInfo, OrtSession, OrtStatusPtr, OrtValue,
};

use crate::fixture;

pub(crate) static API: LazyLock<OrtApi> = LazyLock::new(bandwise_ort::api);

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) code: OrtErrorCode,
    pub(crate) message: String,
}

/// Calls an entry, and gives what it returns.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: each test passes what the header asks for, or what the entry can see to be wrong.
        unsafe { ($crate::calls::API.$name)($($argument),*) }
    };
}

/// Calls an entry that returns a status.
macro_rules! attempt {
    ($name:ident($($argument:expr),*)) => {
        $crate::calls::outcome($crate::calls::call!($name($($argument),*)))
    };
}

/// Calls an entry whose last argument is a place for a pointer, and gives that pointer.
macro_rules! make {
    ($name:ident($($argument:expr),*)) => {{
        let mut out = std::ptr::null_mut();
        $crate::calls::attempt!($name($($argument,)* &mut out)).map(|()| out)
    }};
}

pub(crate) use {attempt, call, make};

pub(crate) fn outcome(status: OrtStatusPtr) -> Result<(), Failure> {
    if status.0.is_null() {
        return Ok(());
    }
    let code = call!(GetErrorCode(status.0));
    let message = text(call!(GetErrorMessage(status.0)));
    call!(ReleaseStatus(status.0));
    Err(Failure { code, message })
}

pub(crate) fn text(pointer: *const c_char) -> String {
    // SAFETY: the API's texts end with a NUL.
    unsafe { CStr::from_ptr(pointer) }.to_str().unwrap().to_owned()
}

/// An object of the API, which is released when it is dropped.
#[derive(Debug)]
pub(crate) struct Owned<T> {
    pub(crate) pointer: *mut T,
    release: unsafe extern "system" fn(*mut T),
}

impl<T> Owned<T> {
    pub(crate) fn new(pointer: *mut T, release: unsafe extern "system" fn(*mut T)) -> Self {
        Self { pointer, release }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is released once, by its own function.
        unsafe { (self.release)(self.pointer) };
    }
}

pub(crate) fn environment() -> Owned<OrtEnv> {
    let level = OrtLoggingLevel::ORT_LOGGING_LEVEL_ERROR;
    Owned::new(make!(CreateEnv(level, c"tests".as_ptr())).unwrap(), API.ReleaseEnv)
}

/// Loads a fixture. The session outlives its environment.
pub(crate) fn load(name: &str) -> Owned<OrtSession> {
    let bytes = fs::read(fixture(name)).unwrap();
    let environment = environment();
    let first = bytes.as_ptr().cast();
    let made = make!(CreateSessionFromArray(environment.pointer, first, bytes.len(), ptr::null()));
    Owned::new(made.unwrap(), API.ReleaseSession)
}

pub(crate) fn cpu() -> Owned<OrtMemoryInfo> {
    let arena = OrtAllocatorType::OrtArenaAllocator;
    let made = make!(CreateCpuMemoryInfo(arena, OrtMemType::OrtMemTypeDefault));
    Owned::new(made.unwrap(), API.ReleaseMemoryInfo)
}

/// A tensor over `len` bytes of the test's.
pub(crate) fn borrow<T>(
    first: *mut T,
    len: usize,
    shape: &[i64],
    element_type: ONNXTensorElementDataType,
) -> Result<Owned<OrtValue>, Failure> {
    let memory = cpu();
    let value = make!(CreateTensorWithDataAsOrtValue(
        memory.pointer,
        first.cast(),
        len,
        shape.as_ptr(),
        shape.len(),
        element_type
    ))?;
    Ok(Owned::new(value, API.ReleaseValue))
}

/// Runs a session on its input `x`.
pub(crate) fn run(
    session: &Owned<OrtSession>,
    x: *const OrtValue,
    names: &[&CStr],
    outputs: &mut [*mut OrtValue],
) -> Result<(), Failure> {
    assert_eq!(names.len(), outputs.len());
    let names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    attempt!(Run(
        session.pointer,
        ptr::null(),
        [c"x".as_ptr()].as_ptr(),
        [x].as_ptr(),
        1,
        names.as_ptr(),
        names.len(),
        outputs.as_mut_ptr()
    ))
}
