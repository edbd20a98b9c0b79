//! Reading images between their pixels.
//!
//! Images are row-major `[images, .., channels]`, and each output is a row of channels. So the taps
//! of a position are worked out once, and vectors run across the channels.

use bandwise_simd::{Isa, Kernel, Simd};
use bandwise_view::{View, Window};
use smallvec::SmallVec;

use super::gather::product;
use crate::error::{Result, refuse};
use crate::{Boundary, Sampling};

/// Pixels and their weights.
type Taps = SmallVec<[(usize, f32); 16]>;

/// The most samples along one side of a bin. Only a box far larger than any image has more.
const MAX_SAMPLES: usize = 1 << 10;

/// Adds the weighted pixels to `sums`, in order. `pixels` starts at the first channel of `sums`.
struct Blend<'a> {
    pixels: &'a [f32],
    channels: usize,
    taps: &'a [(usize, f32)],
    sums: &'a mut [f32],
}

impl Kernel for Blend<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for &(pixel, weight) in self.taps {
            for (sum, value) in self.sums.iter_mut().zip(&self.pixels[pixel * self.channels..]) {
                *sum += weight * value;
            }
        }
    }
}

/// The taps of a block, from those of its earlier axes and those along one more, of `len`.
fn extended(taps: &Taps, along: &Taps, len: usize) -> Taps {
    let mut block = Taps::new();
    for &(outer, weight) in taps {
        block.extend(along.iter().map(|&(inner, own)| (outer * len + inner, weight * own)));
    }
    block
}

/// Consecutive taps from `first`, less those that `place` puts nowhere.
fn consecutive(first: f32, weights: &[f32], place: impl Fn(f32) -> Option<usize>) -> Taps {
    let taps = weights.iter().enumerate();
    taps.filter_map(|(tap, &weight)| Some((place(first + tap as f32)?, weight))).collect()
}

fn inside(pixel: f32, len: usize) -> Option<usize> {
    (pixel >= 0.0 && (pixel as usize) < len).then_some(pixel as usize)
}

fn linear(position: f32, place: impl Fn(f32) -> Option<usize>) -> Taps {
    let past = position - position.floor();
    consecutive(position.floor(), &[1.0 - past, past], place)
}

fn slice<'a, T>(view: &View<'a, T>) -> &'a [T] {
    view.as_slice().unwrap_or_default()
}

/// Samples at the points of a grid `[images, points, axes]`, whose coordinates run from -1 to 1 and
/// name the last axis first.
#[derive(Clone, Copy, Debug)]
pub struct GridSample {
    pub sampling: Sampling,
    pub boundary: Boundary,
    pub align_corners: bool,
}

impl GridSample {
    /// Writes the points from `first` on, counted through all images.
    pub fn compute(
        self,
        isa: Isa,
        [images, grid]: [View<'_, f32>; 2],
        first: usize,
        output: &mut [f32],
    ) {
        let (size, channels) =
            (&images.shape()[1..images.rank() - 1], images.shape()[images.rank() - 1]);
        let (pixels, points, grid) = (slice(&images), grid.shape()[1], slice(&grid));
        for (sums, point) in output.chunks_exact_mut(channels).zip(first..) {
            let mut taps = Taps::from_elem((point / points, 1.0), 1);
            for (&len, &coordinate) in
                size.iter().zip(grid[point * size.len()..][..size.len()].iter().rev())
            {
                taps = extended(&taps, &self.taps(coordinate, len), len);
            }
            sums.fill(0.0);
            isa.run(Blend { pixels, channels, taps: &taps, sums });
        }
    }

    fn taps(self, coordinate: f32, len: usize) -> Taps {
        let position = match self.align_corners {
            true => (coordinate + 1.0) / 2.0 * (len as f32 - 1.0),
            false => ((coordinate + 1.0) * len as f32 - 1.0) / 2.0,
        };
        let place = |pixel: f32| inside(self.folded(pixel, len), len);
        match self.sampling {
            Sampling::Nearest => {
                consecutive(self.folded(position, len).round_ties_even(), &[1.0], place)
            }
            Sampling::Linear => linear(self.folded(position, len), place),
            Sampling::Cubic => {
                const A: f32 = -0.75;
                let near = |d: f32| ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0;
                let far = |d: f32| ((A * d - 5.0 * A) * d + 8.0 * A) * d - 4.0 * A;
                let past = position - position.floor();
                let weights = [far(past + 1.0), near(past), near(1.0 - past), far(2.0 - past)];
                consecutive(position.floor() - 1.0, &weights, place)
            }
        }
    }

    /// Brings a position into the image, unless zeros lie outside it.
    fn folded(self, position: f32, len: usize) -> f32 {
        let (last, margin) = (len as f32 - 1.0, if self.align_corners { 0.0 } else { 0.5 });
        let span = last + 2.0 * margin;
        let position = match self.boundary {
            Boundary::Zeros => return position,
            Boundary::Reflection if span > 0.0 && !(0.0..=last).contains(&position) => {
                let turned = (position + margin).abs() % (2.0 * span);
                turned.min(2.0 * span - turned) - margin
            }
            _ => position,
        };
        position.min(last).max(0.0)
    }
}

/// Pools each of the boxes `[left, top, right, bottom]` into bins, from samples in a regular grid.
#[derive(Clone, Copy, Debug)]
pub struct RoiAlign {
    pub bins: [usize; 2],
    /// The samples along each side of a bin, or 0 for about one in each pixel.
    pub samples: usize,
    pub scale: f32,
    pub half_pixel: bool,
    /// Whether a bin is its largest weighted pixel, rather than the mean of its samples.
    pub largest: bool,
}

fn image_of(index: i64, images: usize) -> Result<usize> {
    match usize::try_from(index) {
        Ok(image) if image < images => Ok(image),
        _ => refuse!("boxes", "a box is in image {index}, but there are {images}"),
    }
}

impl RoiAlign {
    /// Writes the bins from `first` on, counted through all boxes. `owners` holds each box's image.
    pub fn compute(
        self,
        isa: Isa,
        [images, boxes]: [View<'_, f32>; 2],
        owners: &[i64],
        first: usize,
        output: &mut [f32],
    ) -> Result<()> {
        let (shape, pixels, channels) = (images.shape(), slice(&images), images.shape()[3]);
        let (mut down, mut across) = (Vec::new(), Vec::new());
        for (sums, bin) in output.chunks_exact_mut(channels).zip(first..) {
            let (roi, own) = (bin / product(&self.bins), bin % product(&self.bins));
            let (image, corners) = (image_of(owners[roi], shape[0])?, &slice(&boxes)[roi * 4..]);
            self.along(
                [corners[1], corners[3]],
                [own / self.bins[1], self.bins[0]],
                shape[1],
                &mut down,
            )?;
            self.along(
                [corners[0], corners[2]],
                [own % self.bins[1], self.bins[1]],
                shape[2],
                &mut across,
            )?;
            let (pixels, count) =
                (&pixels[image * product(&shape[1..])..], down.len() * across.len());
            sums.fill(if self.largest && count > 0 { f32::NEG_INFINITY } else { 0.0 });
            for (rows, columns) in
                down.iter().flat_map(|it| across.iter().map(move |other| (it, other)))
            {
                let taps = extended(rows, columns, shape[2]);
                if !self.largest {
                    isa.run(Blend { pixels, channels, taps: &taps, sums });
                    continue;
                }
                for (channel, best) in sums.iter_mut().enumerate() {
                    let terms =
                        taps.iter().map(|&(at, weight)| weight * pixels[at * channels + channel]);
                    *best = best.max(terms.reduce(f32::max).unwrap_or(0.0));
                }
            }
            if !self.largest {
                sums.iter_mut().for_each(|sum| *sum /= count.max(1) as f32);
            }
        }
        Ok(())
    }

    /// The taps of each sample along one side of a bin.
    fn along(
        self,
        ends: [f32; 2],
        [bin, bins]: [usize; 2],
        len: usize,
        samples: &mut Vec<Taps>,
    ) -> Result<()> {
        let [start, end] = ends.map(|it| it * self.scale - if self.half_pixel { 0.5 } else { 0.0 });
        let step = if self.half_pixel { end - start } else { (end - start).max(1.0) } / bins as f32;
        let count = if self.samples > 0 { self.samples } else { step.ceil() as usize };
        if count > MAX_SAMPLES {
            refuse!(
                "boxes",
                "a box over {ends:?} takes {count} samples a bin; the limit is {MAX_SAMPLES}"
            );
        }
        let last = len as f32 - 1.0;
        samples.clear();
        samples.extend((0..count).map(|sample| {
            let position = start + bin as f32 * step + (sample as f32 + 0.5) * step / count as f32;
            let place = |pixel: f32| inside(pixel.min(last), len);
            let is_near = (-1.0..=len as f32).contains(&position);
            if is_near { linear(position.min(last).max(0.0), place) } else { Taps::new() }
        }));
        Ok(())
    }
}

/// Writes the largest pixel of each bin from `first` on, for boxes `[image, left, top, right, bottom]`
/// that are scaled and rounded to whole pixels. An empty bin is zero.
pub fn roi_max(
    bins: [usize; 2],
    scale: f32,
    [images, boxes]: [View<'_, f32>; 2],
    first: usize,
    output: &mut [f32],
) -> Result<()> {
    let (shape, pixels, channels) = (images.shape(), slice(&images), images.shape()[3]);
    for (best, bin) in output.chunks_exact_mut(channels).zip(first..) {
        let (roi, own) = (&slice(&boxes)[bin / product(&bins) * 5..], bin % product(&bins));
        let image = image_of(roi[0] as i64, shape[0])?;
        let [rows, columns] = [(0, own / bins[1]), (1, own % bins[1])].map(|(axis, bin)| {
            let [start, end] = [2, 4].map(|corner| (roi[corner - axis] * scale).round());
            let step = (end - start + 1.0).max(1.0) / bins[axis] as f32;
            let clipped = |edge: f32| ((edge + start) as usize).min(shape[1 + axis]);
            clipped((bin as f32 * step).floor())..clipped(((bin + 1) as f32 * step).ceil())
        });
        best.fill(if rows.is_empty() || columns.is_empty() { 0.0 } else { f32::MIN });
        for pixel in rows
            .flat_map(|row| columns.clone().map(move |it| (image * shape[1] + row) * shape[2] + it))
        {
            best.iter_mut()
                .zip(&pixels[pixel * channels..])
                .for_each(|(best, &it)| *best = best.max(it));
        }
    }
    Ok(())
}

/// What each tap of a deformable convolution reads.
#[derive(Clone, Debug)]
pub struct Deformation {
    pub sliding: super::Sliding,
    /// The runs of channels that have offsets of their own.
    pub groups: usize,
}

impl Deformation {
    /// Writes rows `[taps, channels]` for the places from `first` on, counted through all images.
    /// Each place has offsets `[groups, taps, axes]` and factors `[groups, taps]`.
    pub fn compute(
        &self,
        isa: Isa,
        [images, offsets, factors]: [View<'_, f32>; 3],
        first: usize,
        output: &mut [f32],
    ) {
        let super::Sliding { windows, size, places } = &self.sliding;
        let (channels, axes) = (images.shape()[images.rank() - 1], size.len());
        let (kernel, width) =
            (windows.iter().map(|it| it.size).product::<usize>(), channels / self.groups);
        let (pixels, offsets, factors) = (slice(&images), slice(&offsets), slice(&factors));
        for (part, sums) in output.chunks_exact_mut(width).enumerate() {
            let (group, tap) = (part % self.groups, part / self.groups % kernel);
            let place = first + part / self.groups / kernel;
            let own = (place * self.groups + group) * kernel + tap;
            let (mut later_places, mut later_taps) = (product(places), kernel);
            let mut taps = Taps::from_elem((place / later_places, factors[own]), 1);
            for (axis, &Window { stride, dilation, pad_before, size: side, .. }) in
                windows.iter().enumerate()
            {
                (later_places, later_taps) = (later_places / places[axis], later_taps / side);
                let base = place / later_places % places[axis] * stride
                    + tap / later_taps % side * dilation;
                let position = base as f32 - pad_before as f32 + offsets[own * axes + axis];
                taps = extended(
                    &taps,
                    &linear(position, |pixel| inside(pixel, size[axis])),
                    size[axis],
                );
            }
            sums.fill(0.0);
            isa.run(Blend {
                pixels: pixels.get(group * width..).unwrap_or_default(),
                channels,
                taps: &taps,
                sums,
            });
        }
    }
}
