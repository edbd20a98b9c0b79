//! Products of whole tiles of bytes, as AMX has them: 16 rows by 16 columns, up to 16 steps deep.
#![cfg_attr(not(all(target_arch = "x86_64", target_os = "linux")), allow(unused))]

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod amx;

use std::marker::PhantomData;

/// The rows of a tile, and the most steps of its depth.
pub const TILE: usize = 16;
/// The bytes of a step of the right operand, and of a row of a tile of sums.
const LINE: usize = 64;

#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "newer compilers call it safe")]
pub(super) static HAS_AMX: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
    const TILE_AND_INT8: u32 = 3 << 24;
    // SAFETY: a CPU with AVX-512 has this leaf.
    is_x86_feature_detected!("avx512f")
        && unsafe { std::arch::x86_64::__cpuid_count(7, 0) }.edx & TILE_AND_INT8 == TILE_AND_INT8
});

/// Proof that tiles can be multiplied. Its left operands are unsigned, as those of VNNI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileUnit(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    Amx,
    #[cfg(feature = "models")]
    Modelled,
}

/// This thread's tile registers, shaped for one depth until it is dropped.
#[derive(Debug)]
pub struct Tiles {
    kind: Kind,
    steps: usize,
    thread: PhantomData<*const ()>,
}

/// One or two tiles of rows, times one or two panels. Distances are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct TileProduct<'a> {
    /// The first row of each tile.
    pub left: &'a [*const u8],
    pub row_step: usize,
    /// The offset of each run within a row. Its steps are a multiple of a tile's.
    pub runs: &'a [usize],
    pub run_steps: usize,
    pub right: *const u8,
    pub panels: usize,
    /// What each column's sums start from, if not zero.
    pub starts: Option<*const i32>,
    pub sums: *mut u8,
    pub sums_step: usize,
    /// Memory to fetch meanwhile, and how many lines of it beside each tile of the depth.
    pub ahead: (*const u8, usize),
}

impl TileProduct<'_> {
    #[inline]
    fn panel_bytes(&self) -> usize {
        self.runs.len() * self.run_steps * LINE
    }
}

impl TileUnit {
    #[cfg(feature = "models")]
    pub(super) const MODELLED: Self = Self(Kind::Modelled);

    #[cfg(target_arch = "x86_64")]
    pub(super) fn detect() -> Option<Self> {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        if *HAS_AMX && *amx::IS_GRANTED {
            return Some(Self(Kind::Amx));
        }
        None
    }

    /// # Panics
    /// Unless there are from 1 to 16 steps.
    pub fn shaped(self, steps: usize) -> Tiles {
        assert!((1..=TILE).contains(&steps));
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        if self.0 == Kind::Amx {
            // SAFETY: `self` proves AMX, and the depth is valid.
            unsafe { amx::configure(steps) }
        }
        Tiles { kind: self.0, steps, thread: PhantomData }
    }
}

impl Tiles {
    #[inline]
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// # Safety
    /// No other `Tiles` was made on this thread since this one. All 16 rows of each tile are
    /// readable over every run, the panels and their starts are readable, and the sums writable.
    #[inline]
    pub unsafe fn multiply(&self, product: &TileProduct<'_>) {
        debug_assert!(product.run_steps.is_multiple_of(self.steps));
        // SAFETY: `self` proves the instructions and their shape, and the caller vouches for the rest.
        unsafe {
            match self.kind {
                #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
                Kind::Amx => match (product.left.len(), product.panels) {
                    (1, 1) => amx::multiply::<false, false>(product, self.steps),
                    (1, _) => amx::multiply::<false, true>(product, self.steps),
                    (_, 1) => amx::multiply::<true, false>(product, self.steps),
                    _ => amx::multiply::<true, true>(product, self.steps),
                },
                #[cfg(feature = "models")]
                Kind::Modelled => modelled(product),
            }
        }
    }
}

impl Drop for Tiles {
    fn drop(&mut self) {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        if self.kind == Kind::Amx {
            // SAFETY: `self` proves AMX. Released tiles cost a switch of threads nothing.
            unsafe { std::arch::asm!("tilerelease", options(nostack, nomem, preserves_flags)) }
        }
    }
}

/// `tdpbusd` as Intel's manual defines it. It reads and writes all that the instructions would.
#[cfg(feature = "models")]
unsafe fn modelled(product: &TileProduct<'_>) {
    let TileProduct { left, row_step, runs, run_steps, right, starts, sums, .. } = *product;
    for row in 0..left.len() * TILE {
        for panel in 0..product.panels {
            // SAFETY: the conditions are those of `Tiles::multiply`.
            unsafe {
                let first = left[row / TILE].add(row % TILE * row_step);
                let mut own =
                    starts.map_or([0; TILE], |it| it.cast::<[i32; TILE]>().add(panel).read());
                let mut right = right.add(panel * product.panel_bytes()).cast::<[[i8; 4]; TILE]>();
                for at in runs.iter().flat_map(|run| (0..run_steps).map(move |at| run + 4 * at)) {
                    let word = first.add(at).cast::<[u8; 4]>().read();
                    for (sum, weights) in own.iter_mut().zip(right.read()) {
                        let terms = (0..4).map(|at| i32::from(word[at]) * i32::from(weights[at]));
                        *sum = sum.wrapping_add(terms.sum());
                    }
                    right = right.add(1);
                }
                sums.add(row * product.sums_step + panel * LINE).cast::<[i32; TILE]>().write(own);
            }
        }
    }
}
