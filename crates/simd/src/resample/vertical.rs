//! The pass that blends resized rows into one row of floats. Its registers run along the row.

use super::filter::Filter;
use super::instructions::{BLOCK_LANES, Instructions, Lanes, Pass, run_pass};
use super::transpose::MAX_CHANNELS;
use crate::{Isa, LANES};

/// The registers that are summed at once, which hides the latency of the additions.
const STRIP_REGISTERS: usize = 4;
/// The length of a row of a [`VerticalPass`]'s ring is a multiple of this number.
pub const PITCH_MULTIPLE: usize = STRIP_REGISTERS * LANES;
/// The number of elements after which both the strips and the channels of a row repeat, for any
/// number of channels from one to four.
const PERIOD: usize = 3 * PITCH_MULTIPLE;

/// The elements of a row that are summed at once.
type Strip<T, const BLOCKS: usize> = [Lanes<T, BLOCKS>; STRIP_REGISTERS];

/// The scale and the shift of each channel, repeated as the channels are along a row.
#[derive(Clone, Debug)]
#[repr(align(64))]
pub struct Normalization {
    scales: [f32; PERIOD],
    shifts: [f32; PERIOD],
}

impl Normalization {
    /// The normalisation that turns a byte of channel `c` into `byte * scales[c] + shifts[c]`.
    ///
    /// # Panics
    /// If the lists differ in length, or have no channels or more than [`MAX_CHANNELS`].
    #[must_use]
    pub fn new(scales: &[f32], shifts: &[f32]) -> Self {
        let channels = scales.len();
        assert!((1..=MAX_CHANNELS).contains(&channels) && shifts.len() == channels);
        let mut normalization = Self { scales: [0.0; PERIOD], shifts: [0.0; PERIOD] };
        for pixel in (0..PERIOD).step_by(channels) {
            normalization.scales[pixel..][..channels].copy_from_slice(scales);
            normalization.shifts[pixel..][..channels].copy_from_slice(shifts);
        }
        normalization
    }
}

/// Blends the results of [`HorizontalPass`](super::HorizontalPass)es into one row of bytes, and
/// writes each as `byte * scale + shift`, with one rounding.
#[derive(Debug)]
pub struct VerticalPass<'a> {
    /// The filter along a column.
    pub filter: &'a Filter,
    /// The index of the row among the filter's outputs.
    pub row: usize,
    /// A ring of rows of pairs.
    pub ring: &'a [u32],
    /// The length of a row of the ring, which is a multiple of [`PITCH_MULTIPLE`].
    pub pitch: usize,
    /// The pair of rows that was put first into the ring, at its start. Later pairs follow it, and
    /// wrap round at the ring's end.
    pub first_pair: usize,
    /// The scales and the shifts.
    pub normalization: &'a Normalization,
    /// The row of the result, which may be shorter than a row of the ring.
    pub output: &'a mut [f32],
}

impl VerticalPass<'_> {
    /// Runs the pass. Every instruction set gives the same bits.
    ///
    /// # Panics
    /// If the lengths of the slices do not suit each other, or the filter has no such row.
    pub fn run(self, isa: Isa) {
        let pitch = self.pitch;
        assert!(pitch.is_multiple_of(PITCH_MULTIPLE) && self.ring.len().is_multiple_of(pitch));
        assert!(self.output.len() <= pitch);
        run_pass(isa, self);
    }
}

impl Pass for VerticalPass<'_> {
    type Output = ();

    #[inline(always)]
    fn run<const BLOCKS: usize, I: Instructions<BLOCKS>>(self, cpu: I) {
        let ring = as_strips::<_, BLOCKS>(self.ring);
        let scales = as_strips(&self.normalization.scales);
        let shifts = as_strips(&self.normalization.shifts);
        let strip_len = STRIP_REGISTERS * BLOCKS * BLOCK_LANES;
        // From here on, positions in the ring count strips.
        let pitch = self.pitch / strip_len;
        let window = self.filter.window(self.row).expect("the filter has this row");
        let first_row = window.first_pair - self.first_pair;
        let first_row_start = first_row % (ring.len() / pitch) * pitch;

        for (strip, output) in self.output.chunks_mut(strip_len).enumerate() {
            let mut sums = [cpu.empty_sums(); STRIP_REGISTERS];
            let mut position = first_row_start + strip;
            for &weights in window.weights {
                if position >= ring.len() {
                    position = strip;
                }
                for (sum, pairs) in sums.iter_mut().zip(&ring[position]) {
                    *sum = cpu.add_products(*sum, cpu.load(pairs), weights);
                }
                position += pitch;
            }

            let scales = &scales[strip % scales.len()];
            let shifts = &shifts[strip % shifts.len()];
            let mut values = [[[0.0; BLOCK_LANES]; BLOCKS]; STRIP_REGISTERS];
            for register in 0..STRIP_REGISTERS {
                let levels = cpu.round(sums[register]);
                values[register] = cpu.normalize(levels, &scales[register], &shifts[register]);
            }
            // A copy of a constant length needs no call.
            if output.len() == strip_len {
                output.copy_from_slice(values.as_flattened().as_flattened());
            } else {
                copy_start(values, output);
            }
        }
    }
}

#[inline(always)]
fn as_strips<T, const BLOCKS: usize>(elements: &[T]) -> &[Strip<T, BLOCKS>] {
    let (blocks, _) = elements.as_chunks();
    let (registers, _) = blocks.as_chunks();
    let (strips, _) = registers.as_chunks();
    strips
}

/// Fills `output` from the start of a strip.
#[cold]
fn copy_start<const BLOCKS: usize>(strip: Strip<f32, BLOCKS>, output: &mut [f32]) {
    output.copy_from_slice(&strip.as_flattened().as_flattened()[..output.len()]);
}
