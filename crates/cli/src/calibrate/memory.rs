//! The sizes of the caches, and the prices of moving bytes through them.

use std::fs;
use std::hint::black_box;
use std::path::Path;

use bandwise::Isa;
use bandwise::plan::Prices;
use bandwise::simd::Activation;
use bandwise::storage::Buffer;

use super::clock::{rounded, time_per_call};
use crate::{Result, size};

/// A working set that is far beyond the part of any cache that one core can use.
const MEMORY_BYTES: usize = 512 << 20;
/// The largest size that is accepted for the L2 cache. It keeps the working set that measures L3,
/// which is four times as large, within [`MAX_L3_BYTES`].
const MAX_L2_BYTES: usize = MAX_L3_BYTES / 4;
/// The largest size that is tried for the L3 cache. It is well below [`MEMORY_BYTES`], the working
/// set that measures the speed of memory.
const MAX_L3_BYTES: usize = MEMORY_BYTES / 4;
const MEBIBYTE: usize = 1 << 20;
/// The number of elements in each of the scattered runs.
const RUN_LEN: usize = 64;
/// A cache that claims to be smaller than this is not believed.
const LEAST_CACHE_BYTES: usize = 4 << 10;

/// Aligned floats whose pages have been touched.
pub(super) fn floats(bytes: usize) -> Result<Buffer<f32>> {
    let mut floats = Buffer::zeroed(bytes.div_ceil(size_of::<f32>()))?;
    floats.fill(1.0);
    Ok(floats)
}

/// Reads each element and writes one, with next to no arithmetic.
pub(super) fn stream(isa: Isa, from: &[f32], to: &mut [f32]) {
    Activation::Relu.apply(isa, from, black_box(to));
}

/// Sets the sizes of the caches in `prices`, and the prices of bytes and of runs.
pub(super) fn measure(isa: Isa, prices: &mut Prices) -> Result<()> {
    prices.l1_size = cache_size(1).unwrap_or(prices.l1_size);
    prices.l2_size = cache_size(2).unwrap_or(prices.l2_size).min(MAX_L2_BYTES);
    let fits_in_l2 = prices.l2_size / 2;
    let fits_in_l3 = prices.l2_size * 4;
    let memory = &mut floats(MEMORY_BYTES)?;

    let streaming = |from: &[f32], to: &mut [f32]| stream(isa, from, to);
    prices.l2_byte = rounded(time_per_byte(memory, fits_in_l2, streaming)?);
    prices.l3_byte = rounded(time_per_byte(memory, fits_in_l3, streaming)?).max(prices.l2_byte);
    let from_memory = rounded(time_per_byte(memory, MEMORY_BYTES, streaming)?);
    prices.memory_byte = from_memory.max(prices.l3_byte);

    let halfway = prices.l3_byte.midpoint(prices.memory_byte);
    prices.l3_size = usable_l3_size(isa, memory, fits_in_l3, halfway)?;
    prices.assemble_byte = rounded(time_per_copied_byte(memory, fits_in_l2)?);
    prices.run = rounded(time_to_start_run(isa, memory, fits_in_l3, prices.l3_byte)?);
    Ok(())
}

/// The largest working set that streams in less than `max_byte_time` for each byte.
///
/// Other cores and guests share the last cache, so its stated size says little. Instead the working
/// set grows by quarters from `fits_in_l3`, until it is too slow.
fn usable_l3_size(
    isa: Isa,
    memory: &mut [f32],
    fits_in_l3: usize,
    max_byte_time: f64,
) -> Result<usize> {
    let streaming = |from: &[f32], to: &mut [f32]| stream(isa, from, to);
    let mut usable = fits_in_l3;
    loop {
        let quarter = usable / 4;
        let larger = (5 * quarter).next_multiple_of(MEBIBYTE);
        if larger > MAX_L3_BYTES || time_per_byte(memory, larger, streaming)? >= max_byte_time {
            return Ok(usable);
        }
        usable = larger;
    }
}

/// The time to copy one byte within a working set of this size.
fn time_per_copied_byte(memory: &mut [f32], working_set_bytes: usize) -> Result<f64> {
    let copying = |from: &[f32], to: &mut [f32]| black_box(to).copy_from_slice(from);
    // A byte that is copied counts twice in the working set.
    Ok(2.0 * time_per_byte(memory, working_set_bytes, copying)?)
}

/// The time that a run takes beyond streaming its bytes from L3, at `l3_byte` for each.
fn time_to_start_run(isa: Isa, memory: &mut [f32], fits_in_l3: usize, l3_byte: f64) -> Result<f64> {
    let scattered_byte =
        time_per_byte(memory, fits_in_l3, |from, to| stream_in_runs(isa, from, to))?;
    // Each element of a run is both read and written.
    let bytes_per_run = 2 * RUN_LEN * size_of::<f32>();
    let extra_per_byte = scattered_byte - l3_byte;
    Ok(extra_per_byte * bytes_per_run as f64)
}

/// The time for each byte of a working set in `memory`, one half of which `work` reads while it
/// writes the other.
fn time_per_byte(
    memory: &mut [f32],
    working_set_bytes: usize,
    work: impl Fn(&[f32], &mut [f32]),
) -> Result<f64> {
    let (from, rest) = memory.split_at_mut(working_set_bytes / 2 / size_of::<f32>());
    let to = &mut rest[..from.len()];
    let time = time_per_call(|| {
        work(from, to);
        Ok(())
    })?;
    Ok(time / working_set_bytes as f64)
}

/// Streams in short runs, each far from the one before, as down the columns of an image.
fn stream_in_runs(isa: Isa, from: &[f32], to: &mut [f32]) {
    /// This is so large that consecutive runs lie on different pages, and odd so that they spread
    /// over the cache's sets.
    const RUNS_PER_ROW: usize = 67;
    for column in 0..RUNS_PER_ROW {
        let runs = from.chunks_exact(RUN_LEN).zip(to.chunks_exact_mut(RUN_LEN));
        for (from, to) in runs.skip(column).step_by(RUNS_PER_ROW) {
            stream(isa, from, to);
        }
    }
}

/// The size of the first core's data cache of this level. Only Linux tells it.
fn cache_size(level: u32) -> Option<usize> {
    let caches = fs::read_dir("/sys/devices/system/cpu/cpu0/cache").ok()?;
    caches.flatten().find_map(|cache| size_of_data_cache(&cache.path(), level))
}

/// The size of the cache that a folder of Linux describes, if it holds data and has this level.
fn size_of_data_cache(folder: &Path, level: u32) -> Option<usize> {
    let read = |name: &str| fs::read_to_string(folder.join(name)).ok();
    if read("level")?.trim().parse() != Ok(level) || read("type")?.trim() == "Instruction" {
        return None;
    }
    size::parse(&read("size")?).ok().filter(|&bytes| bytes >= LEAST_CACHE_BYTES)
}
