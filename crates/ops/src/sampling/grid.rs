//! Sampling images at the points of a grid.

use bandwise_simd::Isa;
use bandwise_view::View;

use super::images::Images;
use super::weights::{
    AddPixels, WeightedPixels, consecutive, cubic, in_image, inside, linear, outer_product,
};
use crate::checks::{WholeResult, check_shape, row_major};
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
        let Images { values, count, size, channels } = images;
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

        for (sums, point) in output.chunks_exact_mut(channels).zip(first_point..) {
            let coordinates = &grid[point * size.len()..][..size.len()];
            let image = point / points_per_image;
            let mut pixels = in_image(image, 1.0);
            // A point's coordinates name the last axis first.
            for (&len, &coordinate) in size.iter().zip(coordinates.iter().rev()) {
                pixels = outer_product(&pixels, &self.pixels_along(coordinate, len), len);
            }
            sums.fill(0.0);
            isa.run(AddPixels { values, channels, pixels: &pixels, sums });
        }
        Ok(())
    }

    /// The weighted pixels for one coordinate, along an axis of `len`.
    fn pixels_along(self, coordinate: f32, len: usize) -> WeightedPixels {
        let position = if self.align_corners {
            (coordinate + 1.0) / 2.0 * (len as f32 - 1.0)
        } else {
            ((coordinate + 1.0) * len as f32 - 1.0) / 2.0
        };
        let locate = |whole_position: f32| inside(self.apply_boundary(whole_position, len), len);
        match self.sampling {
            Sampling::Nearest => {
                consecutive(self.apply_boundary(position, len).round_ties_even(), &[1.0], locate)
            }
            Sampling::Linear => linear(self.apply_boundary(position, len), locate),
            Sampling::Cubic => cubic(position, locate),
        }
    }

    /// Brings a position onto an axis of `len`, unless zeros lie outside it.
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
