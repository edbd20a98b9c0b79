//! AMX's instructions, whose intrinsics are unstable.
//!
//! The compiler never allocates a tile register, so each keeps its value from one `asm!` to the
//! next. A product uses them as follows.
//!
//! |                          | First panel, `tmm6` | Second panel, `tmm7` |
//! |--------------------------|---------------------|----------------------|
//! | First left tile, `tmm4`  | Sums in `tmm0`      | Sums in `tmm1`       |
//! | Second left tile, `tmm5` | Sums in `tmm2`      | Sums in `tmm3`       |

use std::arch::asm;
use std::ops::Range;
use std::sync::LazyLock;

use super::{ROW_BYTES, TILE, TileProduct};
use crate::dot::WORD_BYTES;
use crate::prefetch;

const SUM_TILES: Range<usize> = 0..4;
const LEFT_TILES: Range<usize> = 4..6;
const RIGHT_TILES: Range<usize> = 6..8;

const CACHE_LINE_BYTES: usize = 64;

/// Whether Linux lets this process use the tile registers. A process has to ask, since they make
/// its signal frames larger, and the first read of this value does so.
pub(super) static IS_GRANTED: LazyLock<bool> = LazyLock::new(|| {
    const ARCH_PRCTL: isize = 158;
    const ARCH_REQ_XCOMP_PERM: usize = 0x1023;
    const XFEATURE_XTILEDATA: usize = 18;
    let status: isize;
    // SAFETY: the call touches no memory of ours.
    unsafe {
        asm!(
            "syscall",
            inout("rax") ARCH_PRCTL => status,
            in("rdi") ARCH_REQ_XCOMP_PERM,
            in("rsi") XFEATURE_XTILEDATA,
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
    status == 0
});

/// The operand of `ldtilecfg`, which gives the shape of each tile register.
#[repr(C, align(64))]
struct TileConfig {
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// Shapes this thread's tile registers for tiles that are `steps` deep.
///
/// # Safety
/// This process may use AMX, and there are from 1 to 16 steps.
pub(super) unsafe fn configure(steps: usize) {
    let mut config =
        TileConfig { palette: 1, reserved: [0; 15], row_bytes: [0; 16], rows: [0; 16] };
    config.rows[SUM_TILES].fill(TILE as u8);
    config.row_bytes[SUM_TILES].fill(ROW_BYTES as u16);
    config.rows[LEFT_TILES].fill(TILE as u8);
    config.row_bytes[LEFT_TILES].fill((steps * WORD_BYTES) as u16);
    config.rows[RIGHT_TILES].fill(steps as u8);
    config.row_bytes[RIGHT_TILES].fill(ROW_BYTES as u16);
    // SAFETY: the caller vouches for AMX and for the depth.
    unsafe { asm!("ldtilecfg [{}]", in(reg) &config, options(nostack, readonly, preserves_flags)) }
}

/// Releases this thread's tile registers, so that a switch of threads need not save them.
///
/// # Safety
/// This process may use AMX.
pub(super) unsafe fn release() {
    // SAFETY: the caller vouches for AMX.
    unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) }
}

/// Loads a tile whose rows lie `$step` bytes apart.
macro_rules! load {
    ($tile:literal, $from:expr, $step:expr) => {
        asm!(
            concat!("tileloadd ", $tile, ", [{} + {}]"),
            in(reg) $from,
            in(reg) $step,
            options(nostack, readonly, preserves_flags),
        )
    };
}

/// Fills every row of a tile of sums with one panel's starts, or with zeros if there are none.
macro_rules! start_sums {
    ($tile:literal, $starts:expr, panel $panel:literal) => {
        match $starts {
            Some(starts) => load!($tile, starts.add($panel * TILE), 0usize),
            None => asm!(concat!("tilezero ", $tile), options(nostack, nomem, preserves_flags)),
        }
    };
}

/// Stores a tile with its rows `$step` bytes apart.
macro_rules! store {
    ($tile:literal, $to:expr, $step:expr) => {
        asm!(
            concat!("tilestored [{} + {}], ", $tile),
            in(reg) $to,
            in(reg) $step,
            options(nostack, preserves_flags),
        )
    };
}

/// Adds the product of an unsigned left tile and a signed right tile to a tile of sums.
macro_rules! add_product {
    ($sums:literal, $left:literal, $right:literal) => {
        asm!(
            concat!("tdpbusd ", $sums, ", ", $left, ", ", $right),
            options(nostack, nomem, preserves_flags),
        )
    };
}

/// Computes a product of `TILES` left tiles and `PANELS` panels. Each number is 1 or 2.
///
/// # Safety
/// This thread's tiles are configured for `steps`. The product's `run_steps` is a multiple of
/// `steps`, or else the loop over a run would step past its end and never stop. The conditions on
/// memory are those of [`Tiles::multiply`](super::Tiles::multiply).
#[inline]
pub(super) unsafe fn multiply<const TILES: usize, const PANELS: usize>(
    product: &TileProduct<'_>,
    steps: usize,
) {
    let TileProduct { row_step, starts, sums, sums_step, prefetch_lines, .. } = *product;
    let panel_bytes = product.panel_bytes();
    let first_left = product.left[0];
    let second_left = if TILES == 2 { product.left[1] } else { first_left };
    let mut right = product.right;
    let mut prefetch_from = product.prefetch_from;

    // SAFETY: the caller vouches for the configuration and for all the memory.
    unsafe {
        start_sums!("tmm0", starts, panel 0);
        if PANELS == 2 {
            start_sums!("tmm1", starts, panel 1);
        }
        if TILES == 2 {
            start_sums!("tmm2", starts, panel 0);
        }
        if TILES == 2 && PANELS == 2 {
            start_sums!("tmm3", starts, panel 1);
        }

        for &run_offset in product.runs {
            let mut left_offset = run_offset;
            let run_end = right.add(product.run_steps * ROW_BYTES);
            while right != run_end {
                load!("tmm4", first_left.add(left_offset), row_step);
                load!("tmm6", right, ROW_BYTES);
                add_product!("tmm0", "tmm4", "tmm6");
                if PANELS == 2 {
                    load!("tmm7", right.add(panel_bytes), ROW_BYTES);
                    add_product!("tmm1", "tmm4", "tmm7");
                }
                if TILES == 2 {
                    load!("tmm5", second_left.add(left_offset), row_step);
                    add_product!("tmm2", "tmm5", "tmm6");
                }
                if TILES == 2 && PANELS == 2 {
                    add_product!("tmm3", "tmm5", "tmm7");
                }
                for _ in 0..prefetch_lines {
                    prefetch(prefetch_from);
                    prefetch_from = prefetch_from.wrapping_add(CACHE_LINE_BYTES);
                }
                left_offset += steps * WORD_BYTES;
                right = right.add(steps * ROW_BYTES);
            }
        }

        store!("tmm0", sums, sums_step);
        if PANELS == 2 {
            store!("tmm1", sums.add(ROW_BYTES), sums_step);
        }
        if TILES == 2 {
            store!("tmm2", sums.add(TILE * sums_step), sums_step);
        }
        if TILES == 2 && PANELS == 2 {
            store!("tmm3", sums.add(TILE * sums_step + ROW_BYTES), sums_step);
        }
    }
}
