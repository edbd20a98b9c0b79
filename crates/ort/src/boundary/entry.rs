//! Makes the entries of the API's table from plain Rust functions.
//!
//! Most of the API's functions return a status. For each, [`checked`] has the compiler write a C
//! function that converts every [`Argument`], calls the Rust function, and makes a status of its error
//! or its panic. The Rust function is a type parameter of that C function, so no closure is stored.
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_int;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::arguments::{Argument, Text};
use crate::status::{Code, Error, Result, Status};

// An entry that ignores its arguments does not declare them. That is sound where the caller removes
// them from the stack, which is everywhere else.
#[cfg(all(windows, target_arch = "x86"))]
compile_error!("the calling convention of 32-bit Windows is not supported");

/// The address of a function with C's calling convention.
#[repr(transparent)]
pub(crate) struct Entry(pub(crate) *const ());

// SAFETY: any thread may call a function.
unsafe impl Sync for Entry {}

/// A type that stands for the name of an entry.
pub(crate) trait Name {
    const NAME: &str;
}

/// A Rust function that takes these arguments, and can be the entry named `N`.
pub(crate) trait Function<N, Arguments>: Copy {
    const ENTRY: Entry;
}

/// The entry that calls a Rust function.
pub(crate) const fn checked<N, Arguments, F: Function<N, Arguments>>(_function: F) -> Entry {
    F::ENTRY
}

macro_rules! functions_of {
    ($($position:literal $raw:ident: $A:ident),*) => {
        impl<N: Name, F, $($A: Argument),*> Function<N, ($($A,)*)> for F
        where
            F: Fn($($A),*) -> Result + Copy,
        {
            const ENTRY: Entry = {
                unsafe extern "system" fn call<N: Name, F, $($A: Argument),*>(
                    $($raw: $A::Raw),*
                ) -> Status
                where
                    F: Fn($($A),*) -> Result + Copy,
                {
                    const { assert!(size_of::<F>() == 0, "an entry must be a function item") };
                    // SAFETY: `F` has no bytes and is `Copy`, and `checked` was given a value of it.
                    let function: F = unsafe { mem::zeroed() };
                    let outcome = catch_panic(|| {
                        // SAFETY: the caller keeps to the API's header.
                        function($(unsafe { convert::<$A>($raw, $position) }?),*)
                    });
                    status_of(N::NAME, outcome)
                }
                Entry(call::<N, F, $($A),*> as *const ())
            };
        }
    };
}

functions_of!(1 a: A);
functions_of!(1 a: A, 2 b: B);
functions_of!(1 a: A, 2 b: B, 3 c: C);
functions_of!(1 a: A, 2 b: B, 3 c: C, 4 d: D);
functions_of!(1 a: A, 2 b: B, 3 c: C, 4 d: D, 5 e: E);
functions_of!(1 a: A, 2 b: B, 3 c: C, 4 d: D, 5 e: E, 6 g: G);
functions_of!(1 a: A, 2 b: B, 3 c: C, 4 d: D, 5 e: E, 6 g: G, 7 h: H);
functions_of!(1 a: A, 2 b: B, 3 c: C, 4 d: D, 5 e: E, 6 g: G, 7 h: H, 8 i: I);
functions_of!(1 a: A, 2 b: B, 3 c: C, 4 d: D, 5 e: E, 6 g: G, 7 h: H, 8 i: I, 9 j: J, 10 k: K);

/// # Safety
/// As for [`Argument::from_raw`].
unsafe fn convert<A: Argument>(raw: A::Raw, position: usize) -> Result<A> {
    // SAFETY: the caller's promise is passed on.
    unsafe { A::from_raw(raw) }.map_err(|error| error.within(format!("argument {position}")))
}

/// Does some work. A panic becomes an error.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(error_of_panic(&*payload)))
}

fn error_of_panic(payload: &(dyn Any + Send)) -> Error {
    let cause = match payload.downcast_ref::<String>() {
        Some(message) => message,
        None => payload.downcast_ref::<&str>().copied().unwrap_or("a panic without a message"),
    };
    Error::new(Code::RuntimeException, format!("this is a bug in Bandwise: {cause}"))
}

/// The status that the function with this name returns.
pub(crate) fn status_of(function: &str, outcome: Result) -> Status {
    outcome.err().map(|error| Box::new(error.within(function)))
}

pub(crate) extern "system" fn not_implemented<N: Name>() -> Status {
    Some(Box::new(Error::unsupported(format!("{} is not implemented in Bandwise", N::NAME))))
}

pub(crate) extern "system" fn create_status(code: c_int, message: Text) -> Status {
    Some(Box::new(Error::from_parts(code, message.get().unwrap_or_default().to_owned())))
}

/// Frees an object of the API. Null is allowed.
pub(crate) extern "system" fn release<T>(object: Option<Box<T>>) {
    // There is no status to report a panic with, and the panic's hook has printed it.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(object)));
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::status;

    #[test]
    fn a_panic_becomes_a_status() {
        struct Faulty;
        impl Name for Faulty {
            const NAME: &str = "Faulty";
        }
        fn faulty(number: i32) -> Result {
            panic!("it got {number}")
        }

        let entry = checked::<Faulty, _, _>(faulty);
        // SAFETY: this is the signature that `checked` gives it.
        let function: extern "system" fn(i32) -> Status = unsafe { mem::transmute(entry.0) };
        let error = function(7);
        // SAFETY: the status owns its message.
        let message = unsafe { CStr::from_ptr(status::message(error.as_deref())) };
        assert_eq!(message, c"Faulty: this is a bug in Bandwise: it got 7");
    }
}
