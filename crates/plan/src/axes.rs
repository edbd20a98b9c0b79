//! The axes and the layouts of a batch of images, whose shape is always given in NCHW order.

pub(crate) const IMAGES: usize = 0;
pub(crate) const CHANNELS: usize = 1;
pub(crate) const ROWS: usize = 2;
pub(crate) const COLUMNS: usize = 3;

/// The strides of a dense, channels-last batch of images with this NCHW shape.
pub(crate) fn channels_last_strides(shape: [usize; 4]) -> [isize; 4] {
    let [_, channels, rows, columns] = shape.map(saturating_isize);
    let row_stride = columns.saturating_mul(channels);
    [rows.saturating_mul(row_stride), 1, row_stride, channels]
}

/// The strides of a dense, row-major batch of images with this NCHW shape.
pub(crate) fn row_major_strides(shape: [usize; 4]) -> [isize; 4] {
    let [_, channels, rows, columns] = shape.map(saturating_isize);
    let channel_stride = rows.saturating_mul(columns);
    [channels.saturating_mul(channel_stride), channel_stride, columns, 1]
}

fn saturating_isize(len: usize) -> isize {
    isize::try_from(len).unwrap_or(isize::MAX)
}
