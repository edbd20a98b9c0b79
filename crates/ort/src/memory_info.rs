//! `OrtMemoryInfo`: where memory lies, which is always with the CPU.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;

use crate::boundary::Out;
use crate::status::{Error, Result};

const CPU_NAME: &CStr = c"Cpu";
/// `OrtMemoryInfoDeviceType_CPU`
const CPU_DEVICE: c_int = 0;
/// `OrtDeviceAllocator`
const DEVICE_ALLOCATOR: c_int = 0;
/// `OrtMemTypeDefault`, and `OrtDeviceMemoryType_DEFAULT`
const DEFAULT_MEMORY: c_int = 0;

/// The fields are only reported back.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct MemoryInfo {
    allocator_type: c_int,
    memory_type: c_int,
}

/// The memory of the default allocator, and of a run's outputs.
pub(crate) static CPU: MemoryInfo =
    MemoryInfo { allocator_type: DEVICE_ALLOCATOR, memory_type: DEFAULT_MEMORY };

pub(crate) fn create_for_cpu(
    allocator_type: c_int,
    memory_type: c_int,
    out: Out<Box<MemoryInfo>>,
) -> Result {
    out.write(Box::new(MemoryInfo { allocator_type, memory_type }));
    Ok(())
}

pub(crate) fn create_by_name(
    name: &CStr,
    allocator_type: c_int,
    _device_id: c_int,
    memory_type: c_int,
    out: Out<Box<MemoryInfo>>,
) -> Result {
    if name != CPU_NAME {
        return Err(not_the_cpu(name));
    }
    create_for_cpu(allocator_type, memory_type, out)
}

#[expect(clippy::too_many_arguments, reason = "the API fixes them")]
pub(crate) fn create_by_device(
    name: &CStr,
    device_type: c_int,
    _vendor_id: u32,
    _device_id: i32,
    _device_memory_type: c_int,
    _alignment: usize,
    allocator_type: c_int,
    out: Out<Box<MemoryInfo>>,
) -> Result {
    if device_type != CPU_DEVICE {
        return Err(not_the_cpu(name));
    }
    create_for_cpu(allocator_type, DEFAULT_MEMORY, out)
}

fn not_the_cpu(name: &CStr) -> Error {
    Error::unsupported(format!("the device is {name:?}, but Bandwise runs only on {CPU_NAME:?}"))
}

pub(crate) fn compare(first: &MemoryInfo, second: &MemoryInfo, out: Out<c_int>) -> Result {
    out.write(if first == second { 0 } else { -1 });
    Ok(())
}

pub(crate) fn name(_info: &MemoryInfo, out: Out<*const c_char>) -> Result {
    out.write(CPU_NAME.as_ptr());
    Ok(())
}

pub(crate) fn device_id(_info: &MemoryInfo, out: Out<c_int>) -> Result {
    out.write(0);
    Ok(())
}

pub(crate) fn memory_type(info: &MemoryInfo, out: Out<c_int>) -> Result {
    out.write(info.memory_type);
    Ok(())
}

pub(crate) fn allocator_type(info: &MemoryInfo, out: Out<c_int>) -> Result {
    out.write(info.allocator_type);
    Ok(())
}

pub(crate) extern "system" fn device_type(
    _info: Option<&MemoryInfo>,
    out: Option<&mut MaybeUninit<c_int>>,
) {
    if let Some(out) = out {
        out.write(CPU_DEVICE);
    }
}

pub(crate) extern "system" fn device_memory_type(_info: Option<&MemoryInfo>) -> c_int {
    DEFAULT_MEMORY
}

/// The CPU has no PCI vendor.
pub(crate) extern "system" fn vendor_id(_info: Option<&MemoryInfo>) -> u32 {
    0
}
