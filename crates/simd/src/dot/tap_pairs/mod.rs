//! Depthwise sums of int8 with AVX2, whose words are made in registers.
//!
//! A step takes any two taps of the window, so the kernel serves every size, stride and dilation,
//! and a 3×3 window takes five steps.

#[cfg(target_arch = "x86_64")]
mod avx2;

#[cfg(target_arch = "x86_64")]
use super::x86::Pairs256;

/// The kernel for depthwise sums, from [`Unit::tap_pairs`](super::Unit::tap_pairs). Holding one
/// proves that the CPU has its instructions.
#[derive(Clone, Copy, Debug)]
pub struct TapPairs(());

/// The operands for 16 channels of some output pixels.
#[derive(Clone, Copy, Debug)]
pub struct Windows<'a> {
    /// The address from which the windows are counted. A pixel has an unsigned byte for each
    /// channel.
    pub pixels: *const u8,
    /// The offset in bytes of each output's window from `pixels`.
    pub window_offsets: &'a [usize],
    /// The offset in bytes of each tap within a window.
    pub taps: &'a [usize],
    /// The weights: a panel of [`Lane::I16`](super::Lane::I16), with all taps in one run.
    pub panel: *const u8,
    /// The value from which each channel's sums start.
    pub starts: *const i32,
    /// The sums of the first output.
    pub sums: *mut i32,
    /// The sums from one output to the next.
    pub pitch: usize,
}

impl TapPairs {
    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub(super) fn new(_: Pairs256) -> Self {
        Self(())
    }

    /// Computes and writes the sums of the windows.
    ///
    /// # Safety
    /// The 16 channels of every tap, the panel and the starts are readable, and the sums of each
    /// output are writable.
    #[inline]
    #[allow(unused_variables, reason = "only x86-64 has the kernel")]
    pub unsafe fn multiply(self, windows: &Windows<'_>) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `self` proves AVX2, and the caller vouches for the rest.
        unsafe {
            avx2::multiply(windows);
        }
    }
}
