//! `OrtAllocator`: a table of functions, which is the default one or the caller's own.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ffi::{c_char, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use crate::boundary::{Argument, Out};
use crate::memory_info::{self, MemoryInfo};
use crate::status::{Code, Error, Result};

/// The default allocator's alignment, which is ONNX Runtime's. A header of this size lies before each
/// block, and holds the size that freeing it needs.
const ALIGNMENT: usize = 64;

/// The fields that an `OrtAllocator` has in every version of the API.
#[repr(C)]
pub(crate) struct Functions {
    version: u32,
    allocate: Option<unsafe extern "system" fn(Allocator, usize) -> *mut c_void>,
    free: Option<unsafe extern "system" fn(Allocator, *mut c_void)>,
    info: Option<unsafe extern "system" fn(Allocator) -> *const MemoryInfo>,
}

/// The whole of an `OrtAllocator`.
#[repr(C)]
struct AllFunctions {
    first: Functions,
    reserve: unsafe extern "system" fn(Allocator, usize) -> *mut c_void,
    /// `GetStats`, `AllocOnStream` and `Shrink`, which may be null.
    optional: [Option<extern "system" fn()>; 3],
}

static DEFAULT: AllFunctions = AllFunctions {
    first: Functions {
        version: crate::version::API_VERSION,
        allocate: Some(default_allocate),
        free: Some(default_free),
        info: Some(default_info),
    },
    reserve: default_allocate,
    optional: [None; 3],
};

extern "system" fn default_allocate(_: Allocator, size: usize) -> *mut c_void {
    let Ok(layout) = Layout::from_size_align(size.saturating_add(ALIGNMENT), ALIGNMENT) else {
        return ptr::null_mut();
    };
    // SAFETY: the layout has room for the header, and so is not empty.
    unsafe {
        let header = alloc::alloc_zeroed(layout);
        if header.is_null() {
            return ptr::null_mut();
        }
        header.cast::<Layout>().write(layout);
        header.add(ALIGNMENT).cast()
    }
}

unsafe extern "system" fn default_free(_: Allocator, block: *mut c_void) {
    if block.is_null() {
        return;
    }
    // SAFETY: the block is from `default_allocate`, which put its layout before it.
    unsafe {
        let header = block.cast::<u8>().sub(ALIGNMENT);
        alloc::dealloc(header, header.cast::<Layout>().read());
    }
}

extern "system" fn default_info(_: Allocator) -> *const MemoryInfo {
    &memory_info::CPU
}

/// An `OrtAllocator*`. The API has the caller keep an allocator alive for as long as its blocks.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Allocator(*const Functions);

impl Argument for Allocator {
    type Raw = *const Functions;

    unsafe fn from_raw(raw: *const Functions) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        unsafe { <&Functions>::from_raw(raw) }?;
        // The pointer itself is kept, since the caller's functions reach their own data through it.
        Ok(Self(raw))
    }
}

impl Allocator {
    fn standard() -> Self {
        Self(ptr::from_ref(&DEFAULT).cast())
    }

    fn functions(&self) -> &Functions {
        // SAFETY: the pointer was checked, and the allocator is alive.
        unsafe { &*self.0 }
    }

    pub(crate) fn memory_info(self) -> Result<*const MemoryInfo> {
        let info = self.functions().info.ok_or_else(|| lacks("Info"))?;
        // SAFETY: the function is given its own allocator.
        Ok(unsafe { info(self) })
    }

    /// A block of `size` bytes, which is null if there are none.
    pub(crate) fn allocate(self, size: usize) -> Result<Block> {
        if size == 0 {
            return Ok(Block { allocator: self, first: ptr::null_mut() });
        }
        let allocate = self.functions().allocate.ok_or_else(|| lacks("Alloc"))?;
        // SAFETY: the function is given its own allocator.
        let Some(first) = NonNull::new(unsafe { allocate(self, size) }) else {
            return Err(Error::new(Code::Fail, format!("cannot allocate {size} bytes")));
        };
        Ok(Block { allocator: self, first: first.as_ptr() })
    }

    /// A block that holds these elements.
    pub(crate) fn copy<T: Copy>(self, elements: &[T]) -> Result<Block> {
        let size = size_of_val(elements);
        let block = self.allocate(size)?;
        // SAFETY: the block is new, and has `size` bytes.
        unsafe {
            block.first.cast::<u8>().copy_from_nonoverlapping(elements.as_ptr().cast(), size)
        };
        Ok(block)
    }

    /// A block that holds a text and a NUL.
    pub(crate) fn copy_text(self, text: &str) -> Result<Block> {
        self.copy(&[text.as_bytes(), b"\0"].concat())
    }

    /// Gives the caller a copy of a text.
    pub(crate) fn give_text(self, text: &str, out: Out<*mut c_char>) -> Result {
        out.write(self.copy_text(text)?.into_raw());
        Ok(())
    }

    /// Gives the caller an array of pointers to objects, each of which it must release.
    pub(crate) fn give_objects<T>(self, objects: Vec<T>) -> Result<*mut *mut T> {
        let array = self.allocate(objects.len() * size_of::<*mut T>())?.into_raw::<*mut T>();
        for (position, object) in objects.into_iter().enumerate() {
            // SAFETY: the array has a place for each object.
            unsafe { array.add(position).write_unaligned(Box::into_raw(Box::new(object))) };
        }
        Ok(array)
    }

    /// Takes a block over from the caller.
    ///
    /// # Safety
    /// The block must be null, or one that this allocator can free and that nothing else will.
    pub(crate) unsafe fn adopt(self, first: *mut c_void) -> Result<Block> {
        if self.functions().free.is_none() {
            return Err(lacks("Free"));
        }
        Ok(Block { allocator: self, first })
    }
}

fn lacks(function: &str) -> Error {
    Error::invalid(format!("the allocator has no function {function}"))
}

/// Memory that goes back to its allocator when it is dropped.
pub(crate) struct Block {
    allocator: Allocator,
    first: *mut c_void,
}

impl Block {
    pub(crate) fn as_ptr<T>(&self) -> *mut T {
        self.first.cast()
    }

    /// Hands the block over to the caller, who frees it.
    pub(crate) fn into_raw<T>(self) -> *mut T {
        ManuallyDrop::new(self).as_ptr()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(free) = self.allocator.functions().free
            && !self.first.is_null()
        {
            // SAFETY: the block is this allocator's, and is freed once.
            unsafe { free(self.allocator, self.first) };
        }
    }
}

pub(crate) fn get_default(out: Out<Allocator>) -> Result {
    out.write(Allocator::standard());
    Ok(())
}

/// The allocator of a session or an environment. It is the default one, so it outlives them.
pub(crate) fn get_of<Owner>(_owner: &Owner, _info: &MemoryInfo, out: Out<Allocator>) -> Result {
    get_default(out)
}

pub(crate) fn allocate(allocator: Allocator, size: usize, out: Out<*mut c_void>) -> Result {
    out.write(allocator.allocate(size)?.into_raw());
    Ok(())
}

pub(crate) fn free(allocator: Allocator, block: *mut c_void) -> Result {
    // SAFETY: the caller of the API gives a block of this allocator back.
    drop(unsafe { allocator.adopt(block) }?);
    Ok(())
}

pub(crate) fn info(allocator: Allocator, out: Out<*const MemoryInfo>) -> Result {
    out.write(allocator.memory_info()?);
    Ok(())
}
