//! The operands of a low-precision convolution.

use bandwise_matmul::low_precision::Finish;
use bandwise_view::DynView;

/// The most rows of the output that are computed together.
pub(super) const MAX_HEIGHT: usize = 32;

/// A part of a batch of images.
#[derive(Clone, Debug)]
pub struct Piece<'a> {
    /// The elements, as `[images, channels, rows, columns]`. The rows are a ring: image rows past
    /// the view's end are in its first rows again.
    pub view: DynView<'a>,
    /// The `[row, column]` of the images at which the view starts.
    pub origin: [usize; 2],
}

impl Piece<'_> {
    /// The number of channels. The view must have four axes, as for all methods here.
    #[inline]
    pub(super) fn channels(&self) -> usize {
        self.view.shape()[1]
    }

    /// The elements from one channel to the next.
    #[inline]
    pub(super) fn channel_stride(&self) -> isize {
        self.view.layout().strides()[1]
    }

    /// The elements from one column to the next.
    #[inline]
    pub(super) fn column_stride(&self) -> isize {
        self.view.layout().strides()[3]
    }

    /// The address of an element, which need not exist. The row and column are the image's.
    #[inline]
    pub(super) fn address(&self, [image, channel, row, column]: [usize; 4]) -> *mut u8 {
        let [top, left] = self.origin;
        let ring_rows = self.view.shape()[2];
        let row = row - top;
        let row_in_ring = if row < ring_rows { row } else { row % ring_rows };

        let index = [image, channel, row_in_ring, column - left];
        let mut offset = 0isize;
        for (position, &stride) in index.into_iter().zip(self.view.layout().strides()) {
            offset = offset.wrapping_add((position as isize).wrapping_mul(stride));
        }
        let element_size = self.view.element_type().size() as isize;
        self.view.first().wrapping_offset(offset.wrapping_mul(element_size))
    }
}

/// What a region of the output is computed from.
#[derive(Debug)]
pub struct Request<'a> {
    /// The input, whose channels are those of the pieces, one after another. The pieces have one
    /// type: `u8` or `i8`.
    pub input: &'a [Piece<'a>],
    /// The zero point of an int8 input.
    pub zero_point: i32,
    /// The `[channel, row, column]` of the output at which the region starts.
    pub origin: [usize; 3],
    /// What becomes of each sum. Its scale and bias have just the region's channels.
    pub finish: Finish<'a>,
    /// What is added before the activation. It has just the region's channels.
    pub residual: Option<Piece<'a>>,
    /// What is added after the activation. It has just the region's channels.
    pub residual_after: Option<Piece<'a>>,
}
