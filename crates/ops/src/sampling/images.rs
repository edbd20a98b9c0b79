//! The checked input of a sampling kernel.

use bandwise_view::View;

use crate::checks::{product, row_major};
use crate::error::{Result, refuse};

/// The most axes that are sampled. The work for each sample grows exponentially with them.
const MAX_AXES: usize = 4;

/// A row-major stack of channels-last images.
#[derive(Clone, Copy)]
pub(super) struct Images<'a> {
    pub(super) values: &'a [f32],
    pub(super) count: usize,
    /// The length of each axis that is sampled.
    pub(super) size: &'a [usize],
    pub(super) channels: usize,
}

impl<'a> Images<'a> {
    pub(super) fn new(operation: &'static str, view: &'a View<'_, f32>) -> Result<Self> {
        match view.shape() {
            &[count, ref size @ .., channels] if (1..=MAX_AXES).contains(&size.len()) => {
                Ok(Self { values: row_major(operation, "images", view)?, count, size, channels })
            }
            shape => refuse!(
                operation,
                "images {shape:?} must have 1 to {MAX_AXES} axes between their count and channels"
            ),
        }
    }

    /// The values of one image.
    pub(super) fn image(&self, index: usize) -> &'a [f32] {
        let image_len = product(self.size) * self.channels;
        &self.values[index * image_len..][..image_len]
    }
}
