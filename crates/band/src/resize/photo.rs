//! From the bytes of a photo to a normalised input, as torchvision resizes: across and then down,
//! with each pass rounded to a byte.
//!
//! Vectors run across 16 rows in the first pass, so any filter and any number of channels fill
//! them. Its results go through a ring of a few rows, which the second pass reads.

use std::ops::Range;

use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector};
use bandwise_view::{View, ViewMut};

use super::axis::Axis;
use super::taps::{Taps, Weight};
use super::{Resize, ResizeOptions};
use crate::error::require;
use crate::{Call, Load, Operands, Result, Stage, WHOLE_AXIS};

const NAME: &str = "preprocess";
/// The bytes of each row that are transposed at once.
const CHUNK: usize = 4 * LANES;
/// The floats of a row that the second pass sums at once, which hides the latency of the sums.
const RUN: usize = 4 * LANES;
/// The channels that are summed together.
const TOGETHER: usize = 3;

/// Where the resized photo lies along one axis of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placing {
    /// The lengths of the photo, of the whole resized photo, and of the output.
    pub photo: usize,
    pub scaled: usize,
    pub output: usize,
    /// Where the resized photo starts. It is negative for a crop.
    pub offset: isize,
}

/// One channel of the output: `bytes[source] * scale + shift`.
#[derive(Clone, Copy, Debug)]
pub struct Channel {
    pub source: usize,
    pub scale: f32,
    pub shift: f32,
}

/// The taps of the outputs that show the photo, without those of no weight.
#[derive(Debug)]
struct Filter {
    shown: Range<usize>,
    /// The first pixel of each, and its part of `weights`.
    windows: Vec<(usize, Range<usize>)>,
    weights: Vec<f32>,
    widest: usize,
}

impl Filter {
    fn new(placing: Placing, options: ResizeOptions) -> Self {
        let Placing { photo, scaled, output, offset } = placing;
        let axis = Axis::new(0, [photo, scaled], options);
        let shown = offset.max(0).unsigned_abs()..output.min(scaled.saturating_add_signed(offset));
        let own = |at: usize| at.wrapping_add_signed(-offset);
        let taps = Taps::new(&axis, own(shown.start)..own(shown.end));
        let (mut windows, mut weights) = (Vec::new(), Vec::new());
        for at in shown.clone().map(own) {
            let all = if taps.count == 1 { &[1.0] } else { f32::weights(&taps, at..at + 1) };
            let first = all.iter().position(|&weight| weight != 0.0).unwrap_or(0);
            let last = all.iter().rposition(|&weight| weight != 0.0).unwrap_or(0);
            windows.push((
                taps.indices(at..at + 1)[first] as usize,
                weights.len()..weights.len() + last + 1 - first,
            ));
            weights.extend_from_slice(&all[first..=last]);
        }
        Self { shown, windows, weights, widest: taps.count.min(photo) }
    }

    #[inline(always)]
    fn window(&self, output: usize) -> (usize, &[f32]) {
        let (first, weights) = &self.windows[output - self.shown.start];
        (*first, &self.weights[weights.clone()])
    }

    /// The pixels that some outputs read.
    fn reach(&self, outputs: Range<usize>) -> Range<usize> {
        let windows = (outputs.start.max(self.shown.start)..outputs.end.min(self.shown.end))
            .map(|at| self.window(at));
        let reaches = windows.map(|(first, weights)| first..first + weights.len());
        reaches.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or(0..0)
    }
}

/// Its input is `[1, channels, rows, columns]` of `u8`, and its output the same of `f32`.
#[derive(Debug)]
pub struct Photo {
    down: Filter,
    across: Filter,
    /// The channels of the photo, and its width.
    depth: usize,
    width: usize,
    channels: Vec<Channel>,
    /// The byte that lies around the photo.
    border: f32,
}

impl Photo {
    pub fn new(
        placings: [Placing; 2],
        options: ResizeOptions,
        depth: usize,
        channels: Vec<Channel>,
        border: u8,
    ) -> Result<Self> {
        let sides = placings.map(|it| [it.photo, it.scaled, it.output]);
        let fits = sides.as_flattened().iter().all(|side| (1..=Resize::MAX_SIDE).contains(side));
        require!(
            fits,
            NAME,
            "the sides of the photo, resized and cut, {sides:?}, must be from 1 to 2^30"
        );
        let sources = Vec::from_iter(channels.iter().map(|channel| channel.source));
        let are_there = !sources.is_empty() && sources.iter().all(|&source| source < depth);
        require!(are_there, NAME, "channels {sources:?} are wanted of a photo that has {depth}");
        let [down, across] =
            placings.map(|it| Filter::new(it, options.antialias(true).exclude_outside(true)));
        Ok(Self { down, across, depth, width: placings[1].photo, channels, border: border.into() })
    }

    /// The floats in a row of the ring.
    fn pitch(&self) -> usize {
        (self.across.shown.len() * self.channels.len()).next_multiple_of(RUN)
    }

    /// The floats of the ring, of the transposed bytes, of one row of the output, of its scales and
    /// shifts, and of the rows of a photo whose pixels are not dense.
    fn rooms(&self, columns: usize) -> [usize; 5] {
        [
            (self.down.widest + 2 * LANES).next_multiple_of(LANES).saturating_mul(self.pitch()),
            (2 * (self.across.widest + 2) * self.depth + 3 * CHUNK) * LANES,
            columns * self.channels.len() + LANES,
            2 * self.pitch(),
            (LANES * self.width).saturating_mul(self.depth).div_ceil(4),
        ]
    }
}

impl Stage for Photo {
    fn name(&self) -> &'static str {
        NAME
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if axis == 2 { self.down.reach(outputs) } else { WHOLE_AXIS }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (axis == 2).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        let rows =
            self.down.reach(0..usize::MAX).len() as f64 / self.down.shown.len().max(1) as f64;
        let rows = size[2] as f64 * rows + (self.down.widest + LANES / 2) as f64;
        let across =
            (self.across.weights.len() + 8 * self.across.shown.len()) * self.channels.len();
        Load::new()
            .operations(rows * across as f64 + (size[2] * self.down.widest * self.pitch()) as f64)
    }

    fn scratch_bytes(&self, size: &[usize], _: Operands) -> usize {
        self.rooms(size[3])
            .into_iter()
            .fold(0, usize::saturating_add)
            .saturating_mul(size_of::<f32>())
    }

    fn compute(&self, mut call: Call<'_>) -> Result<()> {
        let (isa, mut output) =
            (call.isa(), call.output::<f32>()?.select(0, 0)?.permute(&[1, 2, 0])?);
        let (input, top) =
            (call.input::<u8>(0)?.select(0, 0)?.permute(&[1, 2, 0])?, call.input_start(0, 2));
        let (mut scratch, [columns, count]) =
            (call.scratch::<f32>(), [1, 2].map(|axis| output.shape()[axis]));
        let [ring, turned, line, affine, staged] =
            self.rooms(columns).map(|len| scratch.split_off_mut(..len).unwrap_or_default());
        let (scales, shifts) = affine.split_at_mut(self.pitch());
        for ((scale, shift), channel) in
            scales.iter_mut().zip(&mut *shifts).zip(self.channels.iter().cycle())
        {
            (*scale, *shift) = (channel.scale, channel.shift);
        }
        let borders =
            || self.channels.iter().map(|it| self.border.mul_add(it.scale, it.shift)).cycle();
        let (shown, mut done) = (self.across.shown.start * count..self.across.shown.end * count, 0);
        line.iter_mut().zip(borders()).for_each(|(value, border)| *value = border);
        for (at, row) in call.region()[2].clone().enumerate() {
            if self.down.shown.contains(&row) {
                let (first, weights) = self.down.window(row);
                while done < first - top + weights.len() {
                    let rows = input.clone().narrow(0, done..input.shape()[0].min(done + LANES))?;
                    let start = done * self.pitch() % ring.len();
                    let rows = dense_rows(isa, rows, staged)?;
                    isa.run(Across {
                        photo: self,
                        rows,
                        turned,
                        results: &mut ring[start..][..LANES * self.pitch()],
                    });
                    done += LANES;
                }
                isa.run(Down {
                    ring,
                    first: first - top,
                    weights,
                    scales,
                    shifts,
                    line: &mut line[shown.clone()],
                });
            } else if row == self.down.shown.end {
                line.iter_mut().zip(borders()).for_each(|(value, border)| *value = border);
            }
            let line = View::from_slice(&line[..columns * count], &[columns, count])?;
            bandwise_ops::copy(isa, line, output.reborrow().select(0, at)?)?;
        }
        Ok(())
    }
}

/// Each of up to 16 rows as one run, copied if it must be. The last stands in for those missing.
fn dense_rows<'a>(
    isa: Isa,
    mut rows: View<'a, u8>,
    room: &'a mut [f32],
) -> Result<[&'a [u8]; LANES]> {
    if rows.clone().select(0, 0)?.as_slice().is_none() {
        let room = &mut bytemuck::cast_slice_mut(room)[..rows.len()];
        let mut dense = ViewMut::from_slice(room, rows.shape())?;
        bandwise_ops::copy(isa, rows, dense.reborrow())?;
        rows = dense.into_view();
    }
    let mut runs = [&[][..]; LANES];
    for (at, run) in runs.iter_mut().enumerate() {
        *run = rows.clone().select(0, at.min(rows.shape()[0] - 1))?.as_slice().unwrap_or_default();
    }
    Ok(runs)
}

#[inline(always)]
fn nearest_byte<V: F32x16>(sum: V) -> V {
    (sum + sum.filled(0.5)).floor().at_least(sum.filled(0.0)).at_most(sum.filled(255.0))
}

/// The first pass, for 16 rows.
struct Across<'a> {
    photo: &'a Photo,
    rows: [&'a [u8]; LANES],
    /// A vector for each of some consecutive bytes of a row.
    turned: &'a mut [f32],
    results: &'a mut [f32],
}

impl Kernel for Across<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (Photo { across, depth, channels, .. }, pitch) = (self.photo, self.photo.pitch());
        let (turned, zero) = (self.turned.as_chunks_mut::<LANES>().0, simd.splat(0.0));
        // The bytes that `turned` holds, and the results so far.
        let start = across.reach(across.shown.start..across.shown.start + 2).start * depth;
        let (mut held, mut square, mut done) = (start..start, [zero; LANES], 0);
        let total = across.shown.len() * channels.len();
        for column in across.shown.clone() {
            let (first, weights) = across.window(column);
            while held.end < (first + weights.len()) * depth {
                if held.len() + CHUNK > turned.len() {
                    // The next window may start a pixel before this one, where a weight was zero.
                    let kept = (first.saturating_sub(1) * depth).clamp(held.start, held.end);
                    turned.copy_within(kept - held.start..held.len(), 0);
                    held.start = kept;
                }
                transpose(simd, &self.rows, held.end, &mut turned[held.len()..][..CHUNK]);
                held.end += CHUNK;
            }
            let pixels = &turned[first * depth - held.start..][..weights.len() * depth];
            for channels in channels.chunks(TOGETHER) {
                let sources = [0, 1, 2].map(|at| channels[at.min(channels.len() - 1)].source);
                let mut sums = [zero; TOGETHER];
                for (pixel, &weight) in pixels.chunks_exact(*depth).zip(weights) {
                    for at in 0..TOGETHER {
                        sums[at] =
                            simd.load(&pixel[sources[at]]).mul_add(simd.splat(weight), sums[at]);
                    }
                }
                for &sum in &sums[..channels.len()] {
                    square[done % LANES] = nearest_byte(sum);
                    done += 1;
                    if done % LANES == 0 || done == total {
                        Vector::transpose(&mut square);
                        for (row, results) in
                            square.iter().zip(self.results.chunks_exact_mut(pitch))
                        {
                            row.store(&mut results[(done - 1) / LANES * LANES..]);
                        }
                    }
                }
            }
        }
    }
}

/// A vector for each of the rows' bytes from `start` on. They are transposed four at a time.
#[inline(always)]
fn transpose<S: Simd>(simd: S, rows: &[&[u8]; LANES], start: usize, vectors: &mut [[f32; LANES]]) {
    let mut square = [simd.splat(0.0); LANES];
    for (words, row) in square.iter_mut().zip(rows) {
        *words = match row[start..].first_chunk::<CHUNK>() {
            Some(&bytes) => simd.load(&bytemuck::cast::<_, [f32; LANES]>(bytes)),
            None => simd.load(&padded(&row[start..])),
        };
        bandwise_simd::prefetch(row.as_ptr().wrapping_add(start + 4 * CHUNK));
    }
    Vector::transpose(&mut square);
    for (words, vectors) in square.into_iter().zip(vectors.as_chunks_mut::<4>().0) {
        for (at, vector) in (0..).zip(vectors) {
            let shift = 8 * if cfg!(target_endian = "big") { 3 - at } else { at };
            words
                .bits_sar(shift)
                .bits_and(simd.splat(f32::from_bits(0xff)))
                .bits_to_float()
                .store(vector);
        }
    }
}

#[cold]
fn padded(bytes: &[u8]) -> [f32; LANES] {
    let mut words = [0.0; LANES];
    bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
    words
}

/// The second pass, for one row.
struct Down<'a> {
    ring: &'a [f32],
    first: usize,
    weights: &'a [f32],
    scales: &'a [f32],
    shifts: &'a [f32],
    line: &'a mut [f32],
}

impl Kernel for Down<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (pitch, first) = (self.scales.len(), self.first * self.scales.len() % self.ring.len());
        for (results, at) in self.line.chunks_mut(RUN).zip((0..).step_by(RUN)) {
            let (mut sums, mut row) = ([simd.splat(0.0); RUN / LANES], first);
            for &weight in self.weights {
                for (sum, values) in
                    sums.iter_mut().zip(self.ring[row + at..][..RUN].chunks_exact(LANES))
                {
                    *sum = simd.load(values).mul_add(simd.splat(weight), *sum);
                }
                row = if row + pitch == self.ring.len() { 0 } else { row + pitch };
            }
            for (vector, sum) in sums.into_iter().enumerate() {
                let (scale, shift) = (
                    simd.load(&self.scales[at + vector * LANES..]),
                    simd.load(&self.shifts[at + vector * LANES..]),
                );
                let values = nearest_byte(sum).mul_add(scale, shift);
                match results.get_mut(vector * LANES..) {
                    Some(whole) if whole.len() >= LANES => values.store(whole),
                    rest => values.store_partial(rest.unwrap_or_default()),
                }
            }
        }
    }
}
