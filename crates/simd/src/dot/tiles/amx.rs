//! AMX's instructions, whose intrinsics are unstable.
//!
//! The compiler never allocates a tile register, so each keeps its value from one `asm!` to the
//! next: 0 to 3 hold sums, 4 and 5 rows, and 6 and 7 weights.

use std::arch::asm;
use std::sync::LazyLock;

use super::{LINE, TILE, TileProduct};
use crate::prefetch;

/// Linux has each process ask for tiles, since they make its signal frames larger.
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

pub(super) unsafe fn configure(steps: usize) {
    #[repr(C, align(64))]
    struct Shapes {
        palette: [u8; 16],
        row_bytes: [u16; 16],
        rows: [u8; 16],
    }
    let mut shapes = Shapes { palette: [0; 16], row_bytes: [0; 16], rows: [0; 16] };
    shapes.palette[0] = 1;
    shapes.row_bytes[..8].fill(LINE as u16);
    shapes.row_bytes[4..6].fill(4 * steps as u16);
    shapes.rows[..6].fill(TILE as u8);
    shapes.rows[6..8].fill(steps as u8);
    // SAFETY: the caller vouches for AMX and for the depth.
    unsafe { asm!("ldtilecfg [{}]", in(reg) &shapes, options(nostack, readonly, preserves_flags)) }
}

macro_rules! load {
    ($tile:literal, $from:expr, $step:expr) => {
        asm!(concat!("tileloadd tmm", $tile, ", [{} + {}]"), in(reg) $from, in(reg) $step, options(nostack, readonly, preserves_flags))
    };
}
macro_rules! start {
    ($tile:literal, $starts:expr, $panel:literal) => {
        match $starts {
            Some(starts) => load!($tile, starts.add($panel * TILE), 0usize),
            None => {
                asm!(concat!("tilezero tmm", $tile), options(nostack, nomem, preserves_flags))
            }
        }
    };
}
macro_rules! store {
    ($tile:literal, $to:expr, $step:expr) => {
        asm!(concat!("tilestored [{} + {}], tmm", $tile), in(reg) $to, in(reg) $step, options(nostack, preserves_flags))
    };
}
macro_rules! add_product {
    ($tiles:literal) => {
        asm!(concat!("tdpbusd ", $tiles), options(nostack, nomem, preserves_flags))
    };
}

/// `TALL` and `WIDE` say whether there is a second tile of rows, and a second panel.
#[inline]
pub(super) unsafe fn multiply<const TALL: bool, const WIDE: bool>(
    product: &TileProduct<'_>,
    steps: usize,
) {
    let TileProduct { left, row_step, mut right, starts, sums, sums_step, .. } = *product;
    let ((mut ahead, lines), panel) = (product.ahead, product.panel_bytes());
    let left = [left[0], left[usize::from(TALL)]];
    // SAFETY: the conditions are those of `Tiles::multiply`.
    unsafe {
        start!(0, starts, 0);
        if WIDE {
            start!(1, starts, 1);
        }
        if TALL {
            start!(2, starts, 0);
        }
        if TALL && WIDE {
            start!(3, starts, 1);
        }
        for &run in product.runs {
            let (mut at, end) = (run, right.add(product.run_steps * LINE));
            while right != end {
                load!(4, left[0].add(at), row_step);
                load!(6, right, LINE);
                add_product!("tmm0, tmm4, tmm6");
                if WIDE {
                    load!(7, right.add(panel), LINE);
                    add_product!("tmm1, tmm4, tmm7");
                }
                if TALL {
                    load!(5, left[1].add(at), row_step);
                    add_product!("tmm2, tmm5, tmm6");
                }
                if TALL && WIDE {
                    add_product!("tmm3, tmm5, tmm7");
                }
                for _ in 0..lines {
                    prefetch(ahead);
                    ahead = ahead.wrapping_add(LINE);
                }
                (at, right) = (at + 4 * steps, right.add(steps * LINE));
            }
        }
        store!(0, sums, sums_step);
        if WIDE {
            store!(1, sums.add(LINE), sums_step);
        }
        if TALL {
            store!(2, sums.add(TILE * sums_step), sums_step);
        }
        if TALL && WIDE {
            store!(3, sums.add(TILE * sums_step + LINE), sums_step);
        }
    }
}
