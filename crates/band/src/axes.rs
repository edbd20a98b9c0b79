//! The four axes of a batch of images, `[images, channels, rows, columns]`.

pub(crate) const IMAGES: usize = 0;
pub(crate) const CHANNELS: usize = 1;
pub(crate) const ROWS: usize = 2;
pub(crate) const COLUMNS: usize = 3;

/// The number of axes in a batch of images.
pub(crate) const IMAGE_RANK: usize = 4;
