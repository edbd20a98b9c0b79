//! Sampling images at the points of a grid.

use bandwise_simd::{Isa, Kernel, Simd};
use bandwise_view::View;

use super::images::Images;
use super::sample::{Sample, sum_bilinear};
use super::weights::{WeightedPixel, consecutive, cubic, inside, linear};
use crate::checks::{WholeResult, check_shape, row_major};
use crate::dispatch::always_inline;
use crate::error::{Result, refuse};

const OPERATION: &str = "grid_sample";

/// How a value is found between pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sampling {
    /// The nearest pixel is taken, and the even one from halfway.
    Nearest,
    /// Two pixels on each axis are interpolated linearly.
    Linear,
    /// Four pixels on each axis go through a cubic convolution, with a coefficient of -0.75.
    Cubic,
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Boundary {
    /// Zeros lie outside the image.
    Zeros,
    /// The image's edge repeats.
    Border,
    /// The image is mirrored at its edges.
    Reflection,
}

/// A sampling of images at given points, as in PyTorch's `grid_sample`.
#[derive(Clone, Copy, Debug)]
pub struct GridSample {
    /// How a value is found between pixels.
    pub sampling: Sampling,
    /// What lies outside the image.
    pub boundary: Boundary,
    /// Whether -1 and 1 are the centres of the outer pixels, rather than their outer edges.
    pub align_corners: bool,
}

impl GridSample {
    /// Writes a row of channels for each point from `first_point` on, counted through all images.
    ///
    /// `images` has one to four axes between its first and its channels. `grid` is
    /// `[images, points, axes]`. A point's coordinates run from -1 to 1, and name the last axis
    /// first.
    ///
    /// # Errors
    /// If a view is not row-major or has another shape, or `output` is not whole rows for points
    /// that exist.
    pub fn compute(
        self,
        isa: Isa,
        images: View<'_, f32>,
        grid: View<'_, f32>,
        first_point: usize,
        output: &mut [f32],
    ) -> Result<()> {
        let images = Images::new(OPERATION, &images)?;
        let Images { count, size, channels, .. } = images;
        let &[_, points_per_image, _] = grid.shape() else {
            refuse!(OPERATION, "the grid must be [images, points, axes], not {:?}", grid.shape());
        };
        check_shape(OPERATION, "grid", grid.shape(), &[count, points_per_image, size.len()])?;
        let grid = row_major(OPERATION, "grid", &grid)?;
        let result = WholeResult { rows: count * points_per_image, row_len: channels };
        result.check_part(OPERATION, first_point, output.len())?;
        if output.is_empty() {
            return Ok(());
        }

        let all_points = first_point..first_point + output.len() / channels;
        let mut point = all_points.start;
        while point < all_points.end {
            let image = point / points_per_image;
            let end = all_points.end.min((image + 1) * points_per_image);
            let rows = point - first_point..end - first_point;
            isa.run(SamplePoints {
                options: self,
                image: images.image(image),
                size,
                channels,
                coordinates: &grid[point * size.len()..end * size.len()],
                output: &mut output[rows.start * channels..rows.end * channels],
            });
            point = end;
        }
        Ok(())
    }

    /// Spreads a sample over the pixels around one coordinate, along an axis of `len`.
    #[inline(always)]
    fn spread(self, sample: &mut Sample, coordinate: f32, len: usize, stride: usize) {
        let position = self.position(coordinate, len);
        let locate = always_inline!(|whole| self.locate(whole, len));
        match self.sampling {
            Sampling::Nearest => {
                let nearest = self.apply_boundary(position, len).round_ties_even();
                sample.spread(consecutive(nearest, [1.0], locate), stride);
            }
            Sampling::Linear => sample.spread(self.linear_pixels(coordinate, len), stride),
            Sampling::Cubic => sample.spread(cubic(position, locate), stride),
        }
    }

    /// The two pixels between which a coordinate lies, along an axis of `len`.
    #[inline(always)]
    fn linear_pixels(self, coordinate: f32, len: usize) -> [Option<WeightedPixel>; 2] {
        let position = self.apply_boundary(self.position(coordinate, len), len);
        linear(position, always_inline!(|whole| self.locate(whole, len)))
    }

    /// Turns a coordinate into a position in pixels, along an axis of `len`.
    #[inline(always)]
    fn position(self, coordinate: f32, len: usize) -> f32 {
        if self.align_corners {
            (coordinate + 1.0) / 2.0 * (len as f32 - 1.0)
        } else {
            ((coordinate + 1.0) * len as f32 - 1.0) / 2.0
        }
    }

    /// The pixel that stands at a whole position, or `None` for a zero.
    #[inline(always)]
    fn locate(self, whole_position: f32, len: usize) -> Option<usize> {
        inside(self.apply_boundary(whole_position, len), len)
    }

    /// Brings a position onto an axis of `len`, unless zeros lie outside it.
    #[inline(always)]
    fn apply_boundary(self, position: f32, len: usize) -> f32 {
        let last = len as f32 - 1.0;
        let unclipped = match self.boundary {
            Boundary::Zeros => return position,
            Boundary::Border => position,
            Boundary::Reflection => self.reflect(position, last),
        };
        unclipped.min(last).max(0.0)
    }

    /// Reflects a position until it lies between the mirrors of an axis whose pixels end at `last`.
    fn reflect(self, position: f32, last: f32) -> f32 {
        // The mirrors stand where the coordinates are -1 and 1.
        let margin = if self.align_corners { 0.0 } else { 0.5 };
        let between_mirrors = last + 2.0 * margin;
        if between_mirrors <= 0.0 || (0.0..=last).contains(&position) {
            return position;
        }
        let period = 2.0 * between_mirrors;
        let phase = (position + margin).abs() % period;
        phase.min(period - phase) - margin
    }
}

/// The kernel that samples one image at some points, and writes a row of channels for each.
struct SamplePoints<'a> {
    options: GridSample,
    image: &'a [f32],
    /// The image's length on each axis that is sampled.
    size: &'a [usize],
    channels: usize,
    coordinates: &'a [f32],
    output: &'a mut [f32],
}

impl Kernel for SamplePoints<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { options, image, size, channels, coordinates, output } = self;
        if let (&[height, width], Sampling::Linear) = (size, options.sampling) {
            let (points, _) = coordinates.as_chunks();
            for (sums, &[x, y]) in output.chunks_exact_mut(channels).zip(points) {
                let rows = options.linear_pixels(y, height);
                let columns = options.linear_pixels(x, width);
                sum_bilinear(simd, rows, columns, image, width, sums);
            }
            return;
        }

        let mut sample = Sample::default();
        let points = coordinates.chunks_exact(size.len());
        for (sums, point) in output.chunks_exact_mut(channels).zip(points) {
            sample.start(1.0);
            let mut stride = channels;
            // A point's coordinates name the last axis first.
            for (&len, &coordinate) in size.iter().rev().zip(point) {
                options.spread(&mut sample, coordinate, len, stride);
                stride *= len;
            }
            sample.sum(simd, image, sums);
        }
    }
}
