//! Products of whole tiles of int8, as AMX has them: 16 rows by 16 columns, up to 16 steps deep.
#![cfg_attr(not(all(target_arch = "x86_64", target_os = "linux")), allow(unused))]

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod amx;
#[cfg(feature = "models")]
mod model;

use std::marker::PhantomData;

/// The number of rows in a tile, which is also the most steps that its depth can have.
pub const TILE: usize = 16;

/// The size in bytes of a whole row of a tile: one step of the right operand, or 16 sums.
const ROW_BYTES: usize = 64;

/// Whether the CPU has AMX's tiles and their int8 product.
#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "newer compilers call it safe")]
pub(super) static HAS_AMX: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
    const FEATURES_LEAF: u32 = 7;
    const AMX_TILE: u32 = 1 << 24;
    const AMX_INT8: u32 = 1 << 25;

    if !is_x86_feature_detected!("avx512f") {
        return false;
    }
    // SAFETY: a CPU with AVX-512 has this leaf.
    let features = unsafe { std::arch::x86_64::__cpuid_count(FEATURES_LEAF, 0) }.edx;
    features & AMX_TILE != 0 && features & AMX_INT8 != 0
});

/// Proof that this process can multiply tiles. The left operands are unsigned, as VNNI's are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileUnit(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    Amx,
    #[cfg(feature = "models")]
    Modelled,
}

/// This thread's tile registers, configured for one depth until this value is dropped.
#[derive(Debug)]
pub struct Tiles {
    kind: Kind,
    steps: usize,
    /// The configuration belongs to one thread, so the value is neither `Send` nor `Sync`.
    thread: PhantomData<*const ()>,
}

/// The operands of a product of one or two tiles of rows with one or two panels.
///
/// The depth of a left row need not be contiguous. It is made of runs, such as one for each row of
/// a convolution's kernel.
#[derive(Clone, Copy, Debug)]
pub struct TileProduct<'a> {
    /// The first row of each of the one or two left tiles.
    pub left: &'a [*const u8],
    /// The distance in bytes between neighbouring rows of a left tile.
    pub row_step: usize,
    /// The offset in bytes of each run within a left row.
    pub runs: &'a [usize],
    /// The number of steps in each run, which is a multiple of [`Tiles::steps`].
    pub run_steps: usize,
    /// The first panel. A second one follows it directly.
    pub right: *const u8,
    /// The number of panels, which is 1 or 2.
    pub panels: usize,
    /// The value from which each column's sums start, or `None` to start from zero.
    pub starts: Option<*const i32>,
    /// Where the first row of `i32` sums goes.
    pub sums: *mut u8,
    /// The distance in bytes between neighbouring rows of sums.
    pub sums_step: usize,
    /// The start of some memory to prefetch during the product. Any address is harmless.
    pub prefetch_from: *const u8,
    /// The number of cache lines to prefetch for each tile along the depth.
    pub prefetch_lines: usize,
}

impl TileProduct<'_> {
    /// The size of one panel in bytes.
    #[inline]
    fn panel_bytes(&self) -> usize {
        self.runs.len() * self.run_steps * ROW_BYTES
    }
}

impl TileUnit {
    #[cfg(feature = "models")]
    pub(super) const MODELLED: Self = Self(Kind::Modelled);

    /// AMX, if the CPU has it and the operating system lets this process use it.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn detect() -> Option<Self> {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        if *HAS_AMX && *amx::IS_GRANTED {
            return Some(Self(Kind::Amx));
        }
        None
    }

    /// Configures this thread's tile registers for tiles that are `steps` deep.
    ///
    /// # Panics
    /// Unless there are from 1 to 16 steps.
    pub fn shaped(self, steps: usize) -> Tiles {
        assert!((1..=TILE).contains(&steps));
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        if self.0 == Kind::Amx {
            // SAFETY: `self` exists only if the CPU has AMX. The depth is valid.
            unsafe { amx::configure(steps) }
        }
        Tiles { kind: self.0, steps, thread: PhantomData }
    }
}

impl Tiles {
    /// The depth of a tile, in steps.
    #[inline]
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// Computes a product, and writes 16 rows of sums for each left tile.
    ///
    /// # Safety
    /// No other `Tiles` was made on this thread since this one. The product has one or two left
    /// tiles and one or two panels, and its `run_steps` is a multiple of [`steps`](Self::steps).
    /// All 16 rows of each tile are readable over every run, the panels and their starts are
    /// readable, and the sums are writable.
    #[inline]
    pub unsafe fn multiply(&self, product: &TileProduct<'_>) {
        debug_assert!(product.run_steps.is_multiple_of(self.steps));
        // SAFETY: `self` exists only if the CPU has the instructions and their shape is set. The
        // caller vouches for the rest.
        unsafe {
            match self.kind {
                #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
                Kind::Amx => match (product.left.len(), product.panels) {
                    (1, 1) => amx::multiply::<1, 1>(product, self.steps),
                    (1, 2) => amx::multiply::<1, 2>(product, self.steps),
                    (2, 1) => amx::multiply::<2, 1>(product, self.steps),
                    (2, 2) => amx::multiply::<2, 2>(product, self.steps),
                    shape => unreachable!("no product has {shape:?} left tiles and panels"),
                },
                #[cfg(feature = "models")]
                Kind::Modelled => model::multiply(product),
            }
        }
    }
}

impl Drop for Tiles {
    fn drop(&mut self) {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        if self.kind == Kind::Amx {
            // SAFETY: `self` exists only if the CPU has AMX.
            unsafe { amx::release() }
        }
    }
}
