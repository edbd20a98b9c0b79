//! The sizes of the caches, and the prices of moving bytes through them.

use std::fs;
use std::hint::black_box;

use bandwise::Isa;
use bandwise::plan::Prices;
use bandwise::simd::Activation;
use bandwise::storage::Buffer;

use super::clock::{rounded, time};
use crate::{Result, size};

/// A working set that is far beyond the part of any cache that one core can use.
const MEMORY_BYTES: usize = 512 << 20;
/// The elements in each of the scattered runs.
const RUN_LEN: usize = 64;

/// Aligned floats whose pages have been touched.
pub(super) fn floats(bytes: usize) -> Result<Buffer<f32>> {
    let mut floats = Buffer::zeroed(bytes.div_ceil(size_of::<f32>()))?;
    floats.fill(1.0);
    Ok(floats)
}

/// Reads each element and writes one, with next to no arithmetic.
pub(super) fn pass(isa: Isa, from: &[f32], to: &mut [f32]) {
    Activation::Relu.apply(isa, from, black_box(to));
}

pub(super) fn measure(isa: Isa, prices: &mut Prices) -> Result<()> {
    prices.l1_size = cache_size(1).unwrap_or(prices.l1_size);
    prices.l2_size = cache_size(2).unwrap_or(prices.l2_size).min(MEMORY_BYTES / 16);
    let mut memory = floats(MEMORY_BYTES)?;
    let mut per_byte = |footprint: usize, work: &dyn Fn(&[f32], &mut [f32])| {
        let (from, to) = memory.split_at_mut(footprint / 2 / size_of::<f32>());
        let whole = time(|| {
            work(from, &mut to[..from.len()]);
            Ok(())
        });
        whole.map(|whole| whole / footprint as f64)
    };
    let stream = |from: &[f32], to: &mut [f32]| pass(isa, from, to);
    let (in_l2, in_l3) = (prices.l2_size / 2, prices.l2_size * 4);
    prices.l2_byte = rounded(per_byte(in_l2, &stream)?);
    prices.l3_byte = rounded(per_byte(in_l3, &stream)?).max(prices.l2_byte);
    prices.memory_byte = rounded(per_byte(MEMORY_BYTES, &stream)?).max(prices.l3_byte);

    // Other cores and guests share the last cache, so its stated size says little.
    prices.l3_size = in_l3;
    loop {
        let larger = (prices.l3_size / 4 * 5).next_multiple_of(1 << 20);
        let halfway = prices.l3_byte.midpoint(prices.memory_byte);
        if larger > MEMORY_BYTES / 4 || per_byte(larger, &stream)? >= halfway {
            break;
        }
        prices.l3_size = larger;
    }

    // A byte that is copied is two of the footprint.
    let copying = per_byte(in_l2, &|from, to| black_box(to).copy_from_slice(from))?;
    prices.assemble_byte = rounded(2.0 * copying);
    let scattered = per_byte(in_l3, &|from, to| scatter(isa, from, to))?;
    prices.run = rounded((scattered - prices.l3_byte) * (2 * RUN_LEN * size_of::<f32>()) as f64);
    Ok(())
}

/// A pass in short runs, each far from the one before, as down the columns of an image.
fn scatter(isa: Isa, from: &[f32], to: &mut [f32]) {
    const RUNS_PER_ROW: usize = 67;
    for column in 0..RUNS_PER_ROW {
        let runs = from.chunks_exact(RUN_LEN).zip(to.chunks_exact_mut(RUN_LEN));
        runs.skip(column).step_by(RUNS_PER_ROW).for_each(|(from, to)| pass(isa, from, to));
    }
}

/// The size of the first core's data cache of this level, where the system is Linux.
fn cache_size(level: u32) -> Option<usize> {
    fs::read_dir("/sys/devices/system/cpu/cpu0/cache").ok()?.flatten().find_map(|cache| {
        let read = |name: &str| fs::read_to_string(cache.path().join(name)).ok();
        let fits = read("level")?.trim().parse() == Ok(level) && read("type")? != "Instruction\n";
        size::parse(&read("size")?).ok().filter(|&bytes| fits && bytes >= 4 << 10)
    })
}
