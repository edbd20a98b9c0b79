//! Sampling the inputs of a deformable convolution.

use bandwise_simd::Isa;
use bandwise_view::View;

use super::images::Images;
use super::sample::{Sample, SumSample};
use super::weights::{inside, linear};
use crate::checks::{WholeResult, product, row_major};
use crate::error::{Result, refuse};
use crate::sliding::SlidingWindows;

const OPERATION: &str = "deform_conv";

/// The first half of a deformable convolution. It moves each tap of each window by an offset,
/// samples the image there linearly, with zeros outside, and multiplies the sample by a factor. A
/// matrix product of the result with the weights completes the convolution.
#[derive(Clone, Debug)]
pub struct Deformation {
    /// The windows before their taps are moved.
    pub sliding: SlidingWindows,
    /// The number of equal runs of channels that have offsets and factors of their own.
    pub groups: usize,
}

impl Deformation {
    /// Writes a row `[taps, channels]` for each window from `first_window` on, counted through all
    /// images.
    ///
    /// `images` has the windows' input size, of one to four axes, between its first axis and its
    /// channels. For each window in turn, `offsets` holds `[groups, taps, axes]` and `factors`
    /// holds `[groups, taps]`; their own shapes do not matter.
    ///
    /// # Errors
    /// If the windows do not give their output size, a view is not row-major or does not have those
    /// elements, the groups do not divide the channels, or `output` is not whole rows for windows
    /// that exist.
    pub fn compute(
        &self,
        isa: Isa,
        images: View<'_, f32>,
        offsets: View<'_, f32>,
        factors: View<'_, f32>,
        first_window: usize,
        output: &mut [f32],
    ) -> Result<()> {
        let images = Images::new(OPERATION, &images)?;
        let offsets = row_major(OPERATION, "offsets", &offsets)?;
        let factors = row_major(OPERATION, "factors", &factors)?;
        self.check(&images, offsets.len(), factors.len())?;

        let channels = images.channels;
        let taps = self.sliding.tap_count();
        let result = WholeResult {
            rows: self.window_count(&images),
            row_len: taps.saturating_mul(channels),
        };
        result.check_part(OPERATION, first_window, output.len())?;
        if output.is_empty() {
            return Ok(());
        }

        let axes = images.size.len();
        let channels_per_group = channels / self.groups;
        let windows_per_image = product(&self.sliding.output_size);
        let mut sample = Sample::default();
        for (row, window) in output.chunks_exact_mut(result.row_len).zip(first_window..) {
            let image = images.image(window / windows_per_image);
            for (tap, pixel) in row.chunks_exact_mut(channels).enumerate() {
                for (group, sums) in pixel.chunks_exact_mut(channels_per_group).enumerate() {
                    let index = (window * self.groups + group) * taps + tap;
                    sample.start(factors[index]);
                    self.spread(
                        &mut sample,
                        window,
                        tap,
                        &offsets[index * axes..][..axes],
                        channels,
                    );
                    // An image with no pixels has no values for any group.
                    let values = image.get(group * channels_per_group..).unwrap_or_default();
                    isa.run(SumSample { sample: &sample, values, sums });
                }
            }
        }
        Ok(())
    }

    fn check(&self, images: &Images<'_>, offset_count: usize, factor_count: usize) -> Result<()> {
        let Self { sliding, groups } = self;
        let Images { size, channels, .. } = *images;
        sliding.check(OPERATION)?;
        if size != &sliding.input_size[..] {
            refuse!(OPERATION, "the images have size {size:?}, not {:?}", sliding.input_size);
        }
        if *groups == 0 || !channels.is_multiple_of(*groups) {
            refuse!(OPERATION, "{channels} channels do not form {groups} equal groups");
        }
        let samples = product(&[self.window_count(images), *groups, sliding.tap_count()]);
        if factor_count != samples || offset_count != samples.saturating_mul(size.len()) {
            refuse!(
                OPERATION,
                "{samples} samples each need {} offsets and a factor, \
                 but there are {offset_count} and {factor_count} in all",
                size.len()
            );
        }
        Ok(())
    }

    /// The number of windows in all the images.
    fn window_count(&self, images: &Images<'_>) -> usize {
        images.count.saturating_mul(product(&self.sliding.output_size))
    }

    /// Spreads a sample over the pixels around one moved tap. `window_index` is counted through all
    /// images.
    fn spread(
        &self,
        sample: &mut Sample,
        window_index: usize,
        tap: usize,
        offset: &[f32],
        channels: usize,
    ) {
        let SlidingWindows { windows, input_size, output_size } = &self.sliding;
        // Each axis, from the last on, takes its coordinate off these row-major indices.
        let mut window_rest = window_index;
        let mut tap_rest = tap;
        let mut stride = channels;
        for (axis, window) in windows.iter().enumerate().rev() {
            let window_coordinate = window_rest % output_size[axis];
            let tap_coordinate = tap_rest % window.size;
            window_rest /= output_size[axis];
            tap_rest /= window.size;

            let unmoved = window_coordinate * window.stride + tap_coordinate * window.dilation;
            let position = unmoved as f32 - window.pad_before as f32 + offset[axis];
            let len = input_size[axis];
            sample.spread(linear(position, |whole_position| inside(whole_position, len)), stride);
            stride *= len;
        }
    }
}
