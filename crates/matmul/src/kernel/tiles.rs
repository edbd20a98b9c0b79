//! Cuts a strip into tiles, and picks the microkernel that was compiled for their shape.
//!
//! A tile is as tall as the registers allow at its width. `S::REGISTERS` counts whole vectors: it
//! is 32 on AVX-512, 8 on AVX2 and NEON, and 4 elsewhere.

use std::ops::Range;

use bandwise_simd::{Isa, Kernel, LANES, LARGE_REGISTER_FILE, MEDIUM_REGISTER_FILE, Simd};

use super::microkernel::{Microkernel, Strip, is_tuned};
use crate::float::Float;

/// The rows of the tallest tile on any instruction set.
pub(super) const MAX_TILE_ROWS: usize = 8;

/// The most panels across any tile.
const MAX_TILE_PANELS: usize = 4;

/// The rows of a tile that is three parts wide, on AVX2 and NEON. Four rows would need every register
/// of AVX2, and the compiler then keeps one sum in memory.
const THREE_PART_ROWS: usize = if cfg!(target_arch = "x86_64") { 3 } else { 4 };

/// The size of a tile. Its width is counted in parts of vectors, so that half a panel costs no
/// more than half.
#[derive(Clone, Copy, Debug)]
struct TileShape {
    rows: usize,
    parts: usize,
}

/// The most panels across a tile, in a block of `rows` rows.
pub(super) const fn max_panels<S: Simd>(rows: usize) -> usize {
    let has_registers =
        S::REGISTERS >= LARGE_REGISTER_FILE || (S::REGISTERS >= MEDIUM_REGISTER_FILE && rows == 1);
    if has_registers { MAX_TILE_PANELS } else { 1 }
}

/// The most columns of `f32` across a tile, in a block of many rows.
pub(crate) fn tile_columns(isa: Isa) -> usize {
    struct TileColumns;

    impl Kernel for TileColumns {
        type Output = usize;

        fn run<S: Simd>(self, _: S) -> usize {
            max_panels::<S>(MAX_TILE_ROWS) * LANES
        }
    }
    isa.run(TileColumns)
}

/// The most rows of a tile that is `parts` wide. These heights must be among those that
/// [`multiply_tiles`] compiles.
#[inline(always)]
fn max_rows<S: Simd>(parts: usize) -> usize {
    if S::REGISTERS >= LARGE_REGISTER_FILE {
        if parts < 4 { MAX_TILE_ROWS } else { 6 }
    } else if S::REGISTERS >= MEDIUM_REGISTER_FILE {
        match parts {
            1 => MAX_TILE_ROWS,
            2 => 6,
            _ => THREE_PART_ROWS,
        }
    } else {
        2
    }
}

/// Computes a strip that is `rows` tall and `parts` wide.
///
/// # Safety
/// The strip's pointers are valid over those rows and parts.
#[inline(always)]
pub(super) unsafe fn multiply_strip<S: Simd, T: Float>(
    simd: S,
    strip: &Strip<'_, T>,
    rows: usize,
    parts: usize,
) {
    // SAFETY: the conditions are the same.
    unsafe {
        // Only `f32` is tuned, which means that it has a microkernel for every height of tile.
        if const { is_tuned::<T>() } {
            multiply_even_tiles(simd, strip, rows, parts);
        } else {
            multiply_tallest_tiles_first(simd, strip, rows, parts);
        }
    }
}

/// Covers the rows with tiles whose heights differ by at most one, so that none is too short to
/// keep the multipliers busy. `rows` must be at least 1, since it is divided among the tiles.
///
/// # Safety
/// The strip's pointers are valid over `rows` rows and `parts` parts.
#[inline(always)]
unsafe fn multiply_even_tiles<S: Simd, T: Float>(
    simd: S,
    strip: &Strip<'_, T>,
    rows: usize,
    parts: usize,
) {
    let count = rows.div_ceil(max_rows::<S>(parts));
    let short = TileShape { rows: rows / count, parts };
    let tall = TileShape { rows: short.rows + 1, parts };
    let tall_count = rows % count;

    // The tall tiles come first.
    let first_tall_row = 0;
    let first_short_row = tall_count * tall.rows;
    let tall_tiles = 0..tall_count;
    let short_tiles = tall_count..count;

    // SAFETY: the tall and the short tiles together have `rows` rows.
    unsafe {
        if tall_count != 0 {
            multiply_tiles(simd, strip, tall, first_tall_row, tall_tiles);
        }
        multiply_tiles(simd, strip, short, first_short_row, short_tiles);
    }
}

/// Covers the rows with the three heights that an untuned element type has: the tallest, 2 and 1.
///
/// # Safety
/// The strip's pointers are valid over `rows` rows and `parts` parts.
#[inline(always)]
unsafe fn multiply_tallest_tiles_first<S: Simd, T: Float>(
    simd: S,
    strip: &Strip<'_, T>,
    rows: usize,
    parts: usize,
) {
    let mut first_row = 0;
    let mut first_tile = 0;
    for height in [max_rows::<S>(parts), 2, 1] {
        let count = (rows - first_row) / height;
        if count != 0 {
            let shape = TileShape { rows: height, parts };
            let tiles = first_tile..first_tile + count;
            // SAFETY: these tiles end within `rows`.
            unsafe { multiply_tiles(simd, strip, shape, first_row, tiles) };
        }
        first_row += count * height;
        first_tile += count;
    }
}

/// Computes consecutive tiles of one shape, from `first_row` down. `tiles` gives their numbers
/// within the strip.
///
/// # Safety
/// The strip's pointers are valid over those tiles.
#[inline(never)]
unsafe fn multiply_tiles<S: Simd, T: Float>(
    simd: S,
    strip: &Strip<'_, T>,
    shape: TileShape,
    first_row: usize,
    tiles: Range<usize>,
) {
    /// Compiles a microkernel for each shape in a table, and runs the one for `shape`.
    macro_rules! run_from_table {
        ($(parts $parts:literal: rows $($rows:tt),+;)+) => {
            match shape {
                $($(TileShape { rows: $rows, parts: $parts } => {
                    simd.run(Microkernel::<T, $rows, $parts> { strip, first_row, tiles })
                })+)+
                _ => unreachable!("no microkernel was compiled for {shape:?}"),
            }
        };
    }

    if const { S::REGISTERS >= LARGE_REGISTER_FILE && is_tuned::<T>() } {
        run_from_table! {
            parts 1: rows 1, 2, 3, 4, 5, 6, 7, 8;
            parts 2: rows 1, 2, 3, 4, 5, 6, 7, 8;
            parts 3: rows 1, 2, 3, 4, 5, 6, 7, 8;
            parts 4: rows 1, 2, 3, 4, 5, 6;
        }
    } else if const { S::REGISTERS >= LARGE_REGISTER_FILE } {
        run_from_table! {
            parts 1: rows 1, 2, 8;
            parts 2: rows 1, 2, 8;
            parts 3: rows 1, 2, 8;
            parts 4: rows 1, 2, 6;
        }
    } else if const { S::REGISTERS >= MEDIUM_REGISTER_FILE && is_tuned::<T>() } {
        run_from_table! {
            parts 1: rows 1, 2, 3, 4, 5, 6, 7, 8;
            parts 2: rows 1, 2, 3, 4, 5, 6;
            parts 3: rows 1, 2, 3, 4;
            parts 4: rows 1;
            parts 5: rows 1;
            parts 6: rows 1;
            parts 7: rows 1;
            parts 8: rows 1;
        }
    } else if const { S::REGISTERS >= MEDIUM_REGISTER_FILE } {
        run_from_table! {
            parts 1: rows 1, 2, 8;
            parts 2: rows 1, 2, 6;
            parts 3: rows 1, 2, THREE_PART_ROWS;
            parts 4: rows 1;
            parts 5: rows 1;
            parts 6: rows 1;
            parts 7: rows 1;
            parts 8: rows 1;
        }
    } else {
        run_from_table! {
            parts 1: rows 1, 2;
            parts 2: rows 1, 2;
            parts 3: rows 1, 2;
        }
    }
}
