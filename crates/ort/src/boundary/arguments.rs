//! Turns what C passes into references, texts and slices.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::slice;

use crate::status::{Error, Result};

/// A type that a function of the API can take.
pub(crate) trait Argument: Sized {
    /// What C passes for it.
    type Raw: Copy;

    /// # Safety
    /// A pointer must be null, or point to what the API's header says, for as long as the result
    /// is used.
    unsafe fn from_raw(raw: Self::Raw) -> Result<Self>;
}

/// Where a function puts a result. The place need not be initialised.
pub(crate) type Out<'a, T> = &'a mut MaybeUninit<T>;

macro_rules! passed_as_they_are {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            type Raw = Self;

            unsafe fn from_raw(raw: Self) -> Result<Self> {
                Ok(raw)
            }
        }
    )*};
}

// C's enums arrive as `i32`, since a caller can pass a value that the enum lacks.
passed_as_they_are!(bool, i32, i64, u32, usize, *mut c_void);

fn check_pointer<T>(pointer: *const T) -> Result<NonNull<T>> {
    if !pointer.is_aligned() {
        return Err(Error::invalid("the pointer is not aligned"));
    }
    NonNull::new(pointer.cast_mut()).ok_or_else(|| Error::invalid("the pointer is null"))
}

impl<T> Argument for &T {
    type Raw = *const T;

    unsafe fn from_raw(raw: *const T) -> Result<Self> {
        // SAFETY: the caller vouches for a pointer that is not null.
        Ok(unsafe { check_pointer(raw)?.as_ref() })
    }
}

impl<T> Argument for &mut T {
    type Raw = *mut T;

    unsafe fn from_raw(raw: *mut T) -> Result<Self> {
        // SAFETY: as for `&T`. The API lets no other thread use an object while it is changed.
        Ok(unsafe { check_pointer(raw)?.as_mut() })
    }
}

impl<T> Argument for Option<&T> {
    type Raw = *const T;

    unsafe fn from_raw(raw: *const T) -> Result<Self> {
        if raw.is_null() {
            return Ok(None);
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { <&T>::from_raw(raw) }.map(Some)
    }
}

impl Argument for &CStr {
    type Raw = *const c_char;

    unsafe fn from_raw(raw: *const c_char) -> Result<Self> {
        // SAFETY: the API's texts end with a NUL.
        Ok(unsafe { CStr::from_ptr(check_pointer(raw)?.as_ptr()) })
    }
}

impl Argument for &str {
    type Raw = *const c_char;

    unsafe fn from_raw(raw: *const c_char) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        let text = unsafe { <&CStr>::from_raw(raw) }?;
        text.to_str().map_err(|_| Error::invalid(format!("{text:?} is not UTF-8")))
    }
}

#[cfg(unix)]
impl Argument for PathBuf {
    type Raw = *const c_char;

    unsafe fn from_raw(raw: *const c_char) -> Result<Self> {
        use std::ffi::OsStr;
        use std::os::unix::ffi::OsStrExt;

        // SAFETY: the caller's promise is passed on.
        let text = unsafe { <&CStr>::from_raw(raw) }?;
        Ok(OsStr::from_bytes(text.to_bytes()).into())
    }
}

#[cfg(windows)]
impl Argument for PathBuf {
    type Raw = *const u16;

    unsafe fn from_raw(raw: *const u16) -> Result<Self> {
        use std::ffi::OsString;
        use std::os::windows::ffi::OsStringExt;

        check_pointer(raw)?;
        // SAFETY: the API's paths end with a zero, and nothing is read after it.
        let units = (0..).map(|position| unsafe { raw.add(position).read() });
        let units: Vec<u16> = units.take_while(|&unit| unit != 0).collect();
        Ok(OsString::from_wide(&units).into())
    }
}

/// A text that may be null, for a function that has no status to say so with. Only C makes one.
#[repr(transparent)]
pub(crate) struct Text(*const c_char);

impl Text {
    pub(crate) fn get(&self) -> Option<&CStr> {
        // SAFETY: C has passed the pointer, as a text.
        unsafe { <&CStr>::from_raw(self.0) }.ok()
    }
}

/// An array whose length is another argument. It may be null if it is empty.
pub(crate) struct Array<T>(*const T);

impl<T> Argument for Array<T> {
    type Raw = *const T;

    unsafe fn from_raw(raw: *const T) -> Result<Self> {
        Ok(Self(raw))
    }
}

impl<T> Array<T> {
    /// The elements. `name` is what errors call the array.
    ///
    /// # Safety
    /// `len` must be the length that the caller gave for this array.
    pub(crate) unsafe fn slice(&self, len: usize, name: &str) -> Result<&[T]> {
        let first = check_array(self.0, len, name)?;
        // SAFETY: the caller of the API vouches for `len` elements.
        Ok(unsafe { slice::from_raw_parts(first.as_ptr(), len) })
    }

    /// The elements, each converted as an argument is.
    ///
    /// # Safety
    /// As for [`slice`](Self::slice). The results must not be kept after the call of the API.
    pub(crate) unsafe fn convert<A>(&self, len: usize, name: &str) -> Result<Vec<A>>
    where
        A: Argument<Raw = T>,
        T: Copy,
    {
        let mut elements = Vec::new();
        // SAFETY: the caller's promise is passed on.
        for (position, &raw) in unsafe { self.slice(len, name) }?.iter().enumerate() {
            // SAFETY: the caller of the API vouches for the elements too.
            let element = unsafe { A::from_raw(raw) };
            elements.push(element.map_err(|error| error.within(format!("{name}[{position}]")))?);
        }
        Ok(elements)
    }
}

/// An array that a function fills, and whose length is another argument.
pub(crate) struct OutArray<T>(*mut T);

impl<T> Argument for OutArray<T> {
    type Raw = *mut T;

    unsafe fn from_raw(raw: *mut T) -> Result<Self> {
        Ok(Self(raw))
    }
}

impl<T> OutArray<T> {
    pub(crate) fn as_ptr(&self) -> *mut T {
        self.0
    }

    /// The array as it is now, for a function that also reads it.
    pub(crate) fn as_array(&self) -> Array<T> {
        Array(self.0)
    }

    /// Writes as many of the `elements` as fit. `name` is what errors call the array.
    ///
    /// # Safety
    /// `len` must be the length that the caller gave for this array.
    pub(crate) unsafe fn fill(
        &self,
        len: usize,
        name: &str,
        elements: impl IntoIterator<Item = T>,
    ) -> Result {
        let first = check_array(self.0, len, name)?;
        for (position, element) in elements.into_iter().take(len).enumerate() {
            // SAFETY: the caller of the API vouches for `len` places.
            unsafe { first.add(position).write(element) };
        }
        Ok(())
    }
}

/// A pointer from which a slice of `len` elements can be made.
fn check_array<T>(first: *const T, len: usize, name: &str) -> Result<NonNull<T>> {
    if len == 0 {
        return Ok(NonNull::dangling());
    }
    if std::alloc::Layout::array::<T>(len).is_err() {
        return Err(Error::invalid(format!("{name}: no array has {len} elements")));
    }
    check_pointer(first).map_err(|error| error.within(name))
}
