//! Pooling regions of interest, which are boxes in images, into a fixed grid of bins.

use std::num::NonZeroUsize;
use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_view::View;

use super::images::Images;
use super::sample::{Sample, SumSample};
use super::weights::{WeightedPixel, inside, linear};
use crate::checks::{WholeResult, product, row_major};
use crate::error::{Result, refuse};

const OPERATION: &str = "boxes";

/// The most samples along one side of a bin. Only a box far larger than any image has more.
const MAX_SAMPLES: usize = 1 << 10;

/// A pool of boxes that samples each bin in a regular grid, as ONNX's `RoiAlign` does.
#[derive(Clone, Copy, Debug)]
pub struct RoiAlign {
    /// The rows and columns of bins in each box.
    pub bins: [usize; 2],
    /// The samples along each side of a bin, or `None` for about one in each pixel.
    pub samples: Option<NonZeroUsize>,
    /// The factor from a box's coordinates to pixels.
    pub scale: f32,
    /// Whether boxes are moved back by half a pixel. If not, they are at least a pixel on each
    /// side.
    pub half_pixel: bool,
    /// Whether a bin is its largest weighted pixel, rather than the mean of its samples.
    pub largest: bool,
}

impl RoiAlign {
    /// Writes a row of channels for each bin from `first_bin` on, counted through all boxes.
    ///
    /// `images` is `[images, rows, columns, channels]`. Each row of `boxes` is
    /// `[left, top, right, bottom]`, and `image_indices` says which image each box is in.
    ///
    /// # Errors
    /// If a view is not row-major, the shapes are not those, `output` is not whole rows for bins
    /// that exist, a box's image does not exist, or a bin has over 1,024 samples along a side.
    pub fn compute(
        self,
        isa: Isa,
        images: View<'_, f32>,
        boxes: View<'_, f32>,
        image_indices: &[i64],
        first_bin: usize,
        output: &mut [f32],
    ) -> Result<()> {
        let images = Images::new(OPERATION, &images)?;
        let [height, width] = height_and_width(&images)?;
        let boxes = box_rows::<4>(&boxes)?;
        if image_indices.len() != boxes.len() {
            refuse!(OPERATION, "{} boxes have {} image indices", boxes.len(), image_indices.len());
        }
        whole_result(boxes.len(), self.bins, &images).check_part(
            OPERATION,
            first_bin,
            output.len(),
        )?;
        if output.is_empty() {
            return Ok(());
        }

        let mut grid = SampleGrid {
            rows: Side::new(height, width * images.channels),
            columns: Side::new(width, images.channels),
            sample: Sample::default(),
        };
        for (result, bin) in output.chunks_exact_mut(images.channels).zip(first_bin..) {
            let bin = Bin::new(bin, self.bins);
            let image = image_at(&images, image_indices[bin.box_index])?;
            let [left, top, right, bottom] = boxes[bin.box_index];
            // The bins of a row share its samples.
            if bin.column.index == 0 || grid.rows.samples.is_empty() {
                self.sample_side([top, bottom], bin.row, &mut grid.rows)?;
            }
            self.sample_side([left, right], bin.column, &mut grid.columns)?;
            if self.largest {
                grid.find_largest(image, result);
            } else {
                grid.average(isa, image, result);
            }
        }
        Ok(())
    }

    /// Finds the samples along one side of a bin, whose box has these `ends` on that axis.
    fn sample_side(self, ends: [f32; 2], bin: BinIndex, side: &mut Side) -> Result<()> {
        let shift = if self.half_pixel { 0.5 } else { 0.0 };
        let [start, end] = ends.map(|coordinate| coordinate * self.scale - shift);
        let box_size = if self.half_pixel { end - start } else { (end - start).max(1.0) };
        let bin_size = box_size / bin.count as f32;
        let count = self.samples.map_or(bin_size.ceil() as usize, NonZeroUsize::get);
        if count > MAX_SAMPLES {
            refuse!(
                OPERATION,
                "a box over {ends:?} takes {count} samples a bin; the limit is {MAX_SAMPLES}"
            );
        }

        let bin_start = start + bin.index as f32 * bin_size;
        side.samples.clear();
        side.mean_weights.clear();
        for sample in 0..count {
            let position = bin_start + (sample as f32 + 0.5) * bin_size / count as f32;
            side.push(linear_near_image(position, side.len), count);
        }
        Ok(())
    }
}

/// The pixels of a linear sample along an axis of `len`. The image's edge reaches one pixel
/// outward, and zeros lie beyond that.
fn linear_near_image(position: f32, len: usize) -> [Option<WeightedPixel>; 2] {
    if !(-1.0..=len as f32).contains(&position) {
        return [None; 2];
    }
    let last = len as f32 - 1.0;
    linear(position.min(last).max(0.0), |whole_position| inside(whole_position.min(last), len))
}

/// The samples along one side of a bin.
struct Side {
    /// The image's length along this axis.
    len: usize,
    stride: usize,
    samples: Vec<[Option<WeightedPixel>; 2]>,
    /// The weight of each pixel in the mean of the samples. Neighbouring samples share pixels, which
    /// are then read only once.
    mean_weights: Vec<WeightedPixel>,
}

impl Side {
    fn new(len: usize, stride: usize) -> Self {
        Self { len, stride, samples: Vec::new(), mean_weights: Vec::new() }
    }

    /// Adds one of `count` samples.
    fn push(&mut self, sample: [Option<WeightedPixel>; 2], count: usize) {
        self.samples.push(sample);
        for WeightedPixel { pixel, weight } in sample.into_iter().flatten() {
            let weight = weight / count as f32;
            match self.mean_weights.iter_mut().rfind(|known| known.pixel == pixel) {
                Some(known) => known.weight += weight,
                None => self.mean_weights.push(WeightedPixel { pixel, weight }),
            }
        }
    }
}

/// The samples of one bin. There is one for each pair of a sample of `rows` and a sample of
/// `columns`.
struct SampleGrid {
    rows: Side,
    columns: Side,
    sample: Sample,
}

impl SampleGrid {
    /// Writes each channel's mean over the samples, or zero if there are none.
    fn average(&mut self, isa: Isa, image: &[f32], means: &mut [f32]) {
        self.sample.start(1.0);
        for side in [&self.columns, &self.rows] {
            self.sample.spread(side.mean_weights.iter().copied().map(Some), side.stride);
        }
        isa.run(SumSample { sample: &self.sample, values: image, sums: means });
    }

    /// Writes each channel's largest weighted pixel, or zero if there are no samples.
    fn find_largest(&mut self, image: &[f32], maxima: &mut [f32]) {
        let Self { rows, columns, sample } = self;
        let is_empty = rows.samples.is_empty() || columns.samples.is_empty();
        maxima.fill(if is_empty { 0.0 } else { f32::NEG_INFINITY });
        for &row in &rows.samples {
            for &column in &columns.samples {
                sample.start(1.0);
                sample.spread(column, columns.stride);
                sample.spread(row, rows.stride);
                sample.raise(image, maxima);
            }
        }
    }
}

/// A pool of boxes that takes the largest whole pixel of each bin, as ONNX's `MaxRoiPool` does. An
/// empty bin is zero.
#[derive(Clone, Copy, Debug)]
pub struct RoiMaxPool {
    /// The rows and columns of bins in each box.
    pub bins: [usize; 2],
    /// The factor from a box's coordinates to pixels, which are then rounded.
    pub scale: f32,
}

impl RoiMaxPool {
    /// Writes a row of channels for each bin from `first_bin` on, counted through all boxes.
    ///
    /// `images` is `[images, rows, columns, channels]`. Each row of `boxes` is
    /// `[image, left, top, right, bottom]`, and includes its last row and column.
    ///
    /// # Errors
    /// If a view is not row-major, the shapes are not those, `output` is not whole rows for bins
    /// that exist, or a box's image does not exist.
    pub fn compute(
        self,
        images: View<'_, f32>,
        boxes: View<'_, f32>,
        first_bin: usize,
        output: &mut [f32],
    ) -> Result<()> {
        let images = Images::new(OPERATION, &images)?;
        let [height, width] = height_and_width(&images)?;
        let boxes = box_rows::<5>(&boxes)?;
        whole_result(boxes.len(), self.bins, &images).check_part(
            OPERATION,
            first_bin,
            output.len(),
        )?;
        if output.is_empty() {
            return Ok(());
        }

        let channels = images.channels;
        for (maxima, bin) in output.chunks_exact_mut(channels).zip(first_bin..) {
            let bin = Bin::new(bin, self.bins);
            let [image_index, left, top, right, bottom] = boxes[bin.box_index];
            let image = image_at(&images, image_index as i64)?;
            let rows = self.pixels_along([top, bottom], bin.row, height);
            let columns = self.pixels_along([left, right], bin.column, width);

            maxima.fill(if rows.is_empty() || columns.is_empty() { 0.0 } else { f32::MIN });
            for row in rows {
                for column in columns.clone() {
                    let pixel = &image[(row * width + column) * channels..];
                    for (maximum, &value) in maxima.iter_mut().zip(pixel) {
                        *maximum = maximum.max(value);
                    }
                }
            }
        }
        Ok(())
    }

    /// The pixels that one side of a bin touches. The box has these `ends` on an axis of `len`.
    fn pixels_along(self, ends: [f32; 2], bin: BinIndex, len: usize) -> Range<usize> {
        let [first, last] = ends.map(|coordinate| (coordinate * self.scale).round());
        let bin_size = (last - first + 1.0).max(1.0) / bin.count as f32;
        let start = (bin.index as f32 * bin_size).floor() + first;
        let end = ((bin.index + 1) as f32 * bin_size).ceil() + first;
        // The casts turn negative positions into zero.
        (start as usize).min(len)..(end as usize).min(len)
    }
}

/// One bin of one box.
struct Bin {
    box_index: usize,
    row: BinIndex,
    column: BinIndex,
}

/// Which of a box's `count` bins along one axis is meant.
#[derive(Clone, Copy)]
struct BinIndex {
    index: usize,
    count: usize,
}

impl Bin {
    /// The bin at an index that is counted through all boxes.
    fn new(index: usize, [rows, columns]: [usize; 2]) -> Self {
        let row_through_boxes = index / columns;
        Self {
            box_index: row_through_boxes / rows,
            row: BinIndex { index: row_through_boxes % rows, count: rows },
            column: BinIndex { index: index % columns, count: columns },
        }
    }
}

fn whole_result(box_count: usize, bins: [usize; 2], images: &Images<'_>) -> WholeResult {
    WholeResult { rows: box_count.saturating_mul(product(&bins)), row_len: images.channels }
}

fn height_and_width(images: &Images<'_>) -> Result<[usize; 2]> {
    match *images.size {
        [height, width] => Ok([height, width]),
        _ => refuse!(OPERATION, "the images must have two axes, but have size {:?}", images.size),
    }
}

/// The rows of a matrix that has `N` numbers for each box.
fn box_rows<'a, const N: usize>(boxes: &View<'a, f32>) -> Result<&'a [[f32; N]]> {
    if !matches!(*boxes.shape(), [_, numbers] if numbers == N) {
        refuse!(OPERATION, "the boxes {:?} must be rows of {N}", boxes.shape());
    }
    let (rows, _) = row_major(OPERATION, "boxes", boxes)?.as_chunks();
    Ok(rows)
}

/// The values of the image that a box names.
fn image_at<'a>(images: &Images<'a>, index: i64) -> Result<&'a [f32]> {
    match usize::try_from(index) {
        Ok(index) if index < images.count => Ok(images.image(index)),
        _ => refuse!(OPERATION, "a box is in image {index}, but there are {}", images.count),
    }
}
