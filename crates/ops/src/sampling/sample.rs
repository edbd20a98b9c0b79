//! A sample of an image, as a weighted sum of its pixels.

use bandwise_simd::{Kernel, LANES, Simd, Vector};

use super::weights::WeightedPixel;

/// The most vectors of channels whose sums stay in registers while the pixels go by.
const VECTORS_AT_A_TIME: usize = 4;

/// A pixel of a sample, as the offset of its first channel, and its weight.
#[derive(Clone, Copy)]
struct Term {
    offset: usize,
    weight: f32,
}

/// The weighted pixels of one sample. It starts as one pixel, and is then spread along one axis at a
/// time, from the last to the first. Its memory serves one sample after another.
#[derive(Default)]
pub(super) struct Sample {
    /// The terms from before each spreading, and then the present ones.
    terms: Vec<Term>,
    first_present: usize,
}

impl Sample {
    /// Begins a new sample, as an image's first pixel.
    #[inline(always)]
    pub(super) fn start(&mut self, weight: f32) {
        self.terms.clear();
        self.terms.push(Term { offset: 0, weight });
        self.first_present = 0;
    }

    /// Replaces each term by one for each of `pixels`, which lie along an axis of this `stride`. A
    /// pixel of `None` is a zero, and is left out.
    #[inline(always)]
    pub(super) fn spread(
        &mut self,
        pixels: impl IntoIterator<Item = Option<WeightedPixel>>,
        stride: usize,
    ) {
        let earlier = self.first_present..self.terms.len();
        self.first_present = earlier.end;
        for along_axis in pixels {
            let Some(WeightedPixel { pixel, weight }) = along_axis else { continue };
            for index in earlier.clone() {
                let term = self.terms[index];
                let offset = term.offset + pixel * stride;
                self.terms.push(Term { offset, weight: term.weight * weight });
            }
        }
    }

    /// Raises each of `maxima` to its channel's largest weighted pixel. A sample with no pixels
    /// counts as zero.
    pub(super) fn raise(&self, values: &[f32], maxima: &mut [f32]) {
        let terms = &self.terms[self.first_present..];
        for (channel, maximum) in maxima.iter_mut().enumerate() {
            let weighted = terms.iter().map(|term| term.weight * values[term.offset + channel]);
            *maximum = maximum.max(weighted.reduce(f32::max).unwrap_or(0.0));
        }
    }

    /// Writes the weighted sum of each of the first channels of the pixels in `values`.
    #[inline(always)]
    pub(super) fn sum<S: Simd>(&self, simd: S, values: &[f32], sums: &mut [f32]) {
        sum_terms(simd, &self.terms[self.first_present..], values, sums);
    }
}

/// Writes the channels of a bilinear sample of an image that is `width` pixels wide. The result is
/// that of a [`Sample`], whose loops would take most of the time where pixels have few channels.
#[inline(always)]
pub(super) fn sum_bilinear<S: Simd>(
    simd: S,
    rows: [Option<WeightedPixel>; 2],
    columns: [Option<WeightedPixel>; 2],
    image: &[f32],
    width: usize,
    sums: &mut [f32],
) {
    let mut terms = [Term { offset: 0, weight: 0.0 }; 4];
    let mut count = 0;
    for row in &rows {
        for column in &columns {
            if let (Some(row), Some(column)) = (row, column) {
                let offset = (row.pixel * width + column.pixel) * sums.len();
                terms[count] = Term { offset, weight: row.weight * column.weight };
                count += 1;
            }
        }
    }
    sum_terms(simd, &terms[..count], image, sums);
}

/// Adds up some terms, in their order, for as many channels as `sums` has.
#[inline(always)]
fn sum_terms<S: Simd>(simd: S, terms: &[Term], values: &[f32], sums: &mut [f32]) {
    const BLOCK: usize = VECTORS_AT_A_TIME * LANES;

    let mut channel = 0;
    let (blocks, rest) = sums.as_chunks_mut::<BLOCK>();
    for block in blocks {
        sum_vectors::<S, VECTORS_AT_A_TIME>(simd, terms, values, channel, block);
        channel += BLOCK;
    }
    let (vectors, rest) = rest.as_chunks_mut::<LANES>();
    for vector in vectors {
        sum_vectors::<S, 1>(simd, terms, values, channel, vector);
        channel += LANES;
    }
    if !rest.is_empty() {
        let mut total = simd.splat(0.0);
        for term in terms {
            let pixel = &values[term.offset + channel..][..rest.len()];
            total = total + simd.splat(term.weight) * simd.load_partial(pixel);
        }
        total.store_partial(rest);
    }
}

/// Writes the sums of `N` whole vectors of channels, from `channel` on.
#[inline(always)]
fn sum_vectors<S: Simd, const N: usize>(
    simd: S,
    terms: &[Term],
    values: &[f32],
    channel: usize,
    sums: &mut [f32],
) {
    let mut totals = [simd.splat(0.0); N];
    for term in terms {
        let pixel = &values[term.offset + channel..][..N * LANES];
        let weight = simd.splat(term.weight);
        for (index, total) in totals.iter_mut().enumerate() {
            *total = *total + weight * simd.load(&pixel[index * LANES..]);
        }
    }
    for (index, total) in totals.iter().enumerate() {
        total.store(&mut sums[index * LANES..]);
    }
}

/// The kernel that only [sums](Sample::sum) one sample.
pub(super) struct SumSample<'a> {
    pub(super) sample: &'a Sample,
    pub(super) values: &'a [f32],
    pub(super) sums: &'a mut [f32],
}

impl Kernel for SumSample<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        self.sample.sum(simd, self.values, self.sums);
    }
}
