//! How large values are, to within a factor of two.

use bandwise_simd::{F32x16, Kernel, LANES, Simd, Vector};

/// The largest [magnitude](magnitudes) among some values, as a kernel.
pub(crate) struct LargestMagnitude<'a>(pub(crate) &'a [f32]);

impl Kernel for LargestMagnitude<'_> {
    type Output = f32;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> f32 {
        let mut largest = RunningMagnitude::new(simd);
        // SAFETY: the slice is readable.
        unsafe { largest.include_contiguous(self.0.as_ptr(), self.0.len()) };
        largest.finish()
    }
}

/// Each value's *magnitude*: the power of two at or below its absolute value. That is zero for a
/// subnormal number, and infinity for a NaN, so a plain maximum of magnitudes cannot lose a NaN.
#[inline(always)]
pub(super) fn magnitudes<V: F32x16>(values: V) -> V {
    // The bits of infinity are just those of the exponent.
    values.bits_and(values.filled(f32::INFINITY))
}

/// Reads some lanes, and zeroes the others.
///
/// # Safety
/// The CPU has the vector's instruction set, and `lanes` elements, at most 16, are readable.
#[inline(always)]
pub(super) unsafe fn read_lanes<V: F32x16>(from: *const f32, lanes: usize) -> V {
    // SAFETY: the caller vouches for the lanes.
    unsafe { if lanes == LANES { V::read(from) } else { V::read_partial(from, lanes) } }
}

/// The largest [magnitude](magnitudes) so far, in four vectors so that no step waits for the last.
pub(super) struct RunningMagnitude<S: Simd>([S::F32; 4]);

impl<S: Simd> RunningMagnitude<S> {
    #[inline(always)]
    pub(super) fn new(simd: S) -> Self {
        Self([simd.splat(0.0); 4])
    }

    /// Includes `count` runs of `lanes` values, which start `stride` elements apart.
    ///
    /// # Safety
    /// All those values are readable, and `lanes` is at most 16.
    #[inline(always)]
    pub(super) unsafe fn include(
        &mut self,
        first: *const f32,
        count: usize,
        stride: isize,
        lanes: usize,
    ) {
        let mut next = first;
        for _ in 0..count / self.0.len() {
            for largest in &mut self.0 {
                // SAFETY: this is one of the runs, and `self` exists only if the CPU has its
                // instructions.
                *largest = largest.at_least(magnitudes(unsafe { read_lanes(next, lanes) }));
                next = next.wrapping_offset(stride);
            }
        }
        for _ in 0..count % self.0.len() {
            // SAFETY: this is one of the runs, and `self` exists only if the CPU has its
            // instructions.
            self.0[0] = self.0[0].at_least(magnitudes(unsafe { read_lanes(next, lanes) }));
            next = next.wrapping_offset(stride);
        }
    }

    /// Includes `len` neighbouring values.
    ///
    /// # Safety
    /// All those values are readable.
    #[inline(always)]
    pub(super) unsafe fn include_contiguous(&mut self, first: *const f32, len: usize) {
        let tail = len % LANES;
        // SAFETY: the whole vectors and the tail together are the caller's values.
        unsafe {
            self.include(first, len / LANES, LANES as isize, LANES);
            if tail != 0 {
                self.include(first.add(len - tail), 1, 0, tail);
            }
        }
    }

    #[inline(always)]
    pub(super) fn finish(self) -> f32 {
        let [first, second, third, fourth] = self.0;
        largest_lane(first.at_least(second).at_least(third.at_least(fourth)))
    }
}

/// The largest lane of a vector of [`magnitudes`].
#[inline(always)]
pub(super) fn largest_lane<V: F32x16>(magnitudes: V) -> f32 {
    // Magnitudes are ordered as their bits are, and a maximum of integers vectorises.
    let mut largest = 0;
    for lane in magnitudes.to_array() {
        largest = lane.to_bits().max(largest);
    }
    f32::from_bits(largest)
}
